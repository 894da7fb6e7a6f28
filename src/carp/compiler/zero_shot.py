"""Classifiers from label names alone: the concept paper's, and our default, which learns from teachers."""

import random
from collections.abc import Sequence

import numpy as np

from carp import consensus
from carp.compiler import teachers
from carp.compiler.workshop import Workshop
from carp.data import fold
from carp.errors import Unavailable
from carp.programs import Cascade, Classifier, Routing
from carp.retrievers import Encoder, Example, Head, Index, finetune

TRIAL_ROWS = 100
"""A random sample on which each costly teacher is tried."""
UNSURE_SHARE = 0.35
"""The most texts that a costly teacher is asked about, beyond its trial."""
ADAPTING_ROWS = 300
FAITHFUL = 0.97
"""A head on frozen vectors is student enough if it agrees with the teachers on this share of unseen texts."""
GATE = 0.9
"""With nothing to fit on, the LM is asked where similarity to the names is less sure than this."""


def build_concepts(shop: Workshop) -> Classifier:
    """The concept method. Except with the `paper` preset, it adapts to unlabelled text where there is some."""
    settings = shop.settings
    program = teachers.concept_program(shop, shop.pretrained(settings.sentence_encoder))
    shop.findings.program = (
        f"The concept method: {settings.keywords} keywords from {shop.name(settings.masked_lm)} "
        f"with {len(program.templates)} templates, in {shop.name(str(shop.vectors or 'Numberbatch'))}"
    )
    texts = _unlabelled(shop)
    if settings.preset != "paper" and len(texts) >= _fewest(shop):
        texts = texts[: max(ADAPTING_ROWS, _fewest(shop))]
        program.adapt(texts, "Adapting to the unlabelled texts")
        shop.findings.program += f", adapted on {len(texts):,} unlabelled texts"
    return program


def build_default(shop: Workshop) -> Classifier:
    """Teachers label the unlabelled texts, and an encoder learns from them. It alone predicts."""
    settings, labels = shop.settings, shop.question.labels
    encoder = shop.pretrained(settings.sentence_encoder)
    names = teachers.name_head(encoder, labels)
    texts = _unlabelled(shop)
    if len(texts) < _fewest(shop):
        shop.note(f"With {_fewest(shop):,} or more texts in --unlabelled, this would be more accurate and need no LM.")
        return _from_names(shop, encoder, names)

    texts = texts[: max(_fewest(shop), _affordable(texts, settings.unlabelled_tokens, settings.encoder_tokens))]
    vectors = encoder.embed(texts, "Reading the unlabelled texts")
    beliefs, taught_by = teach(shop, encoder, texts, vectors, names(vectors))
    student, head = encoder, Head.fit(vectors, beliefs)
    how = f"A head on {shop.name(settings.sentence_encoder)}"
    if "the LM" in taught_by and _agreement(vectors, beliefs) < FAITHFUL:
        student, head = finetune(shop.pretrained(settings.encoder), texts, beliefs, settings.training, settings.seed)
        vectors, how = student.embed(texts, "Indexing"), f"{shop.name(settings.encoder)}, fine-tuned and"
    shop.findings.program = f"{how} taught on {len(texts):,} unlabelled texts by {', '.join(taught_by)}"
    examples = [
        Example(text, int(label), model_labelled=True) for text, label in zip(texts, beliefs.argmax(1), strict=True)
    ]
    return shop.encoder_classifier(student, head, Index(examples, vectors))


def teach(
    shop: Workshop, encoder: Encoder, texts: Sequence[str], vectors: np.ndarray, names: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """The teachers' joint beliefs about shuffled texts, and who took part.

    The costly teachers see a random trial, and then the texts that the others are least sure of. The LM goes
    on after its trial only if it separates the classes better than the encoder does.
    """
    others: dict[str, np.ndarray] = {}
    beliefs = consensus.agree(vectors, names, others)
    trial = np.arange(min(TRIAL_ROWS, len(texts)))

    def unsure(tokens: int) -> np.ndarray:
        order = len(trial) + np.argsort(beliefs[len(trial) :].max(1), kind="stable")[: int(UNSURE_SHARE * len(texts))]
        return order[: _affordable([texts[at] for at in order], tokens, teachers.TEACHER_WORDS * 4 // 3)]

    def hear(teacher: str, places: np.ndarray, scores: np.ndarray) -> np.ndarray:
        if not np.isnan(scores).all():
            others.setdefault(teacher, np.full(names.shape, np.nan))[places] = scores
        return consensus.agree(vectors, names, others)

    try:
        concepts = teachers.concept_program(shop, encoder)
    except Unavailable as error:
        shop.note(f"Going on without the concept method. {error}")
    else:
        concepts.templates = concepts.templates[:2]
        places = np.r_[trial, unsure(shop.settings.teacher_tokens // 4)]
        scores = concepts.adapt(teachers.openings([texts[at] for at in places]), "Asking the concept method")
        beliefs = hear("the concept method", places, scores)
        del concepts

    direct = teachers.direct_program(shop)

    def ask_lm(places: np.ndarray, title: str) -> np.ndarray:
        hints = np.log(beliefs[places] + 1e-9)
        return hear("the LM", places, teachers.lm_scores(direct, [texts[at] for at in places], hints, title))

    beliefs = ask_lm(trial, "Trying the LM")
    bar = consensus.Teacher.fit(names, beliefs).separation
    if "the LM" in others and consensus.Teacher.fit(others["the LM"], beliefs).separation > bar:
        beliefs = ask_lm(unsure(shop.settings.teacher_tokens), "Asking the LM about the unsure texts")
    else:
        shop.note("In a trial the LM told these labels apart less clearly than the encoder, so it was asked no more.")
        others.pop("the LM", None)
        beliefs = consensus.agree(vectors, names, others)
    return beliefs, ["similarity to the label names", *others]


def _from_names(shop: Workshop, encoder: Encoder, names: Head) -> Classifier:
    """Needs no text at all: similarity to the names, fused with the LM's score where it is unsure."""
    direct = teachers.direct_program(shop)
    shop.findings.program = (
        f"Similarity to the label names in {shop.name(shop.settings.sentence_encoder)}, "
        f"and where that is unsure, {shop.describe(direct)}"
    )
    no_rows = Index([], np.zeros((0, names.weight.shape[1])))
    return Cascade(shop.encoder_classifier(encoder, names, no_rows), direct, Routing(gate=GATE))


def _unlabelled(shop: Workshop) -> list[str]:
    """The distinct texts to fit on, shuffled. Labelled training rows give their texts alone."""
    texts = {fold(text): text for text in [*shop.task.unlabelled, *(row.text for row in shop.task.train)]}
    return random.Random(shop.settings.seed).sample(list(texts.values()), len(texts))


def _fewest(shop: Workshop) -> int:
    return consensus.ROWS_PER_LABEL * len(shop.question.labels)


def _affordable(texts: Sequence[str], tokens: int, most: int) -> int:
    """How many of the first texts fit in a budget, if each is read up to `most` tokens of four bytes."""
    sizes = np.cumsum([min(len(text[: most * 4].encode()) // 4, most) + 4 for text in texts])
    return int(np.searchsorted(sizes, tokens, side="right"))


def _agreement(vectors: np.ndarray, beliefs: np.ndarray) -> float:
    """How often a head that is fitted on two thirds of the texts agrees with the teachers on the rest."""
    cut = len(vectors) * 2 // 3
    return float((Head.fit(vectors[:cut], beliefs[:cut])(vectors[cut:]).argmax(1) == beliefs[cut:].argmax(1)).mean())
