"""Sources of label scores that need no labelled row."""

from collections.abc import Sequence

import numpy as np

from carp.calibration import Calibration
from carp.compiler.workshop import Workshop
from carp.consensus import Teacher
from carp.data import Labels
from carp.data.task import first_words
from carp.knowledge.keywords import MaskedLM
from carp.knowledge.space import ConceptSpace
from carp.knowledge.vectors import load_vectors
from carp.programs import ConceptZeroShot, Prompted, Routing, Vanilla
from carp.retrievers import Encoder, Head

NAME_SHARPNESS = 8.0
TEACHER_WORDS = 70


def name_head(encoder: Encoder, labels: Labels) -> Head:
    """Scores a text by its similarity to each label's name, synonyms and description."""
    vectors = []
    for label in labels.classes:
        names = [name for name in (label.wording, *label.synonyms, label.description) if name]
        vectors.append(encoder.embed([*names, *(f"This text is about {name}." for name in names)]).sum(0))
    unit = np.array(vectors) / np.linalg.norm(vectors, axis=1, keepdims=True)
    unit -= unit.mean(0)
    # Encoders differ in how far apart their vectors lie; the labels' own spread sets the scale.
    return Head(NAME_SHARPNESS * unit / max((unit**2).sum(1).mean(), 1e-6), np.zeros(len(labels), np.float32))


def concept_program(shop: Workshop, encoder: Encoder | None = None) -> ConceptZeroShot:
    settings, labels = shop.settings, shop.question.labels
    masked_lm = MaskedLM(settings.masked_lm, settings.encoder_tokens)
    if settings.verbalizer:
        space = ConceptSpace.of_label_words(masked_lm.terms, labels)
    else:
        space = ConceptSpace.cut_from(load_vectors(shop.vectors), masked_lm.terms, labels)
    return ConceptZeroShot(
        shop.question, masked_lm, encoder or shop.pretrained(settings.sentence_encoder), space, settings
    )


def direct_program(shop: Workshop) -> Vanilla:
    """The LM's own view, without the encoder's demos, so that it is independent evidence."""
    return Vanilla(shop.question, shop.asker, None, k=0, votes=1)


def routing(program: Prompted, teacher: Teacher, gate: float) -> Routing:
    """Adds a teacher's evidence to an encoder's scores, at half weight, as the two are not independent."""
    weight = teacher.weight / 2
    fusion = Calibration(weights=(1.0, weight), bias=tuple(-weight * teacher.bias))
    return Routing(gate=gate, fusion=fusion, fingerprint=program.fingerprint())


def lm_scores(program: Vanilla, texts: Sequence[str], hints: np.ndarray, title: str) -> np.ndarray:
    """A row without an answer is NaN. A label that was not offered scores just below those that were."""
    scores = np.full(hints.shape, np.nan)
    for row, verdict in zip(scores, program.opinions(texts, hints, title), strict=True):
        if verdict.scores is not None:
            row[:] = np.maximum(verdict.scores, verdict.scores[np.isfinite(verdict.scores)].min() - 1)
    return scores


def excerpt(text: str) -> str:
    """Like the encoder, a costly teacher reads a long text's start and its end, where a verdict often is."""
    if first_words(text, TEACHER_WORDS) == " ".join(text.split()):
        return text
    tail = TEACHER_WORDS // 3
    return f"{first_words(text, TEACHER_WORDS - tail)} ... {first_words(text[::-1], tail)[::-1]}"


def affordable(texts: Sequence[str], tokens: int, most: int) -> int:
    """How many of the first texts fit in a budget, if each is read up to `most` tokens of four bytes."""
    sizes = np.cumsum([min(len(text[: most * 4].encode()) // 4, most) + 4 for text in texts])
    return int(np.searchsorted(sizes, tokens, side="right"))
