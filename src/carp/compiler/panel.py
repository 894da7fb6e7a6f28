"""Teachers label unlabelled texts together, and a student learns from them."""

import random
from collections.abc import Sequence

import numpy as np

from carp import consensus
from carp.compiler import teachers
from carp.compiler.workshop import Workshop
from carp.data import fold
from carp.errors import Unavailable
from carp.lm import local_engine
from carp.programs import EncoderClassifier, Routing
from carp.retrievers import Encoder, Example, Head, Index, finetune

TRIAL_ROWS = 100
"""A random sample on which each costly teacher is tried."""
UNSURE_SHARE = 0.35
"""The most texts that a costly teacher is asked about, beyond its trial."""
FAITHFUL = 0.97
"""A head on frozen vectors is student enough if it agrees with the teachers on this share of unseen texts."""
ASKED_AGAIN = 0.12
"""Of the texts that a student has learnt. It is less sure of new ones, so more of those go to the LM."""
LM = "the LM"


def fewest_texts(shop: Workshop) -> int:
    return consensus.ROWS_PER_LABEL * len(shop.question.labels)


def texts_to_learn(shop: Workshop, texts: Sequence[str]) -> list[str]:
    """As many distinct texts as the settings allow, shuffled. If they are too few to learn from, none."""
    settings, distinct = shop.settings, list({fold(text): text for text in texts}.values())
    random.Random(settings.seed).shuffle(distinct)
    count = max(fewest_texts(shop), teachers.affordable(distinct, settings.unlabelled_tokens, settings.encoder_tokens))
    return distinct[:count] if len(distinct) >= count else []


class Panel:
    """Starts from an encoder's view. Costly teachers see a random trial, then the texts that are least sure."""

    def __init__(self, shop: Workshop, encoder: Encoder, head: Head, texts: Sequence[str]) -> None:
        self.shop, self.encoder, self.texts = shop, encoder, texts
        self.vectors = encoder.embed(texts, "Reading the unlabelled texts")
        self.first = head(self.vectors)
        self.others: dict[str, np.ndarray] = {}
        self.beliefs = consensus.agree(self.vectors, self.first, self.others)
        self.trial = np.arange(min(TRIAL_ROWS, len(texts)))

    def consult_concepts(self) -> None:
        try:
            concepts = teachers.concept_program(self.shop, self.encoder)
        except Unavailable as error:
            self.shop.note(f"Going on without the concept method. {error}")
            return
        concepts.templates = concepts.templates[:2]
        places = np.r_[self.trial, self._unsure(self.shop.settings.teacher_tokens // 4)]
        self._hear("the concept method", places, concepts.adapt(self._excerpts(places), "Asking the concept method"))

    def consult_lm(self) -> bool:
        """Whether the LM joined. It does if, in its trial, it separates the classes better than the encoder."""
        direct, before = teachers.direct_program(self.shop), self.beliefs
        if direct.shortlists and local_engine(self.shop.asker.lm(direct.classify)):
            # A shortlist is the encoder's own view, so any LM that picks from one would pass the trial.
            self.shop.note("With this many labels, a local LM cannot be judged as a teacher, so it taught nothing.")
            return False

        def ask(places: np.ndarray, title: str) -> None:
            hints = np.log(self.beliefs[places] + 1e-9)
            self._hear(LM, places, teachers.lm_scores(direct, self._excerpts(places), hints, title))

        def separation(scores: np.ndarray) -> float:
            return consensus.Teacher.fit(scores, self.beliefs).separation

        ask(self.trial, "Trying the LM")
        if LM in self.others and separation(self.others[LM]) > separation(self.first):
            tokens = self.shop.settings.teacher_tokens // (4 if direct.shortlists else 1)  # options cost tokens too
            ask(self._unsure(tokens), "Asking the LM about the unsure texts")
            return True
        self.shop.note("In a trial the LM told these labels apart less clearly than the encoder, so it taught nothing.")
        self.others.pop(LM, None)
        self.beliefs = before
        return False

    def student(self, first_view: str) -> EncoderClassifier:
        """A head on the frozen encoder, or a fine-tuned encoder if the LM taught what such a head cannot hold."""
        shop, settings = self.shop, self.shop.settings
        encoder, head, vectors = self.encoder, Head.fit(self.vectors, self.beliefs), self.vectors
        how = f"A head on {shop.name(settings.sentence_encoder)},"
        if LM in self.others and not head_suffices(self.vectors, self.beliefs):
            name = shop.encoder_for(self.texts)
            encoder, head = finetune(shop.pretrained(name), self.texts, self.beliefs, settings.training, settings.seed)
            vectors, how = encoder.embed(self.texts, "Indexing"), f"{shop.name(name)}, fine-tuned and"
        taught_by = ", ".join([first_view, *self.others])
        shop.findings.program = f"{how} taught on {len(self.texts):,} unlabelled texts by {taught_by}"
        labels = self.beliefs.argmax(1).tolist()
        examples = [Example(text, label, model_labelled=True) for text, label in zip(self.texts, labels, strict=True)]
        return shop.encoder_classifier(encoder, head, Index(examples, vectors))

    def routing(self, student: EncoderClassifier) -> Routing:
        """For sending a student's least sure texts back to the LM, with the say and the bias that it had here."""
        confidence = np.exp(student.scores(self.texts, student.retriever.rows.vectors).max(1))
        teacher = consensus.Teacher.fit(self.others[LM], self.beliefs)
        gate = float(np.quantile(confidence, ASKED_AGAIN))
        return teachers.routing(teachers.direct_program(self.shop), teacher, gate)

    def _unsure(self, tokens: int) -> np.ndarray:
        rest = len(self.trial) + np.argsort(self.beliefs[len(self.trial) :].max(1), kind="stable")
        rest = rest[: int(UNSURE_SHARE * len(self.texts))]
        return rest[: teachers.affordable(self._excerpts(rest), tokens, self.shop.settings.context)]

    def _excerpts(self, places: np.ndarray) -> list[str]:
        return [teachers.excerpt(self.texts[at]) for at in places]

    def _hear(self, teacher: str, places: np.ndarray, scores: np.ndarray) -> None:
        if not np.isnan(scores).all():
            self.others.setdefault(teacher, np.full(self.first.shape, np.nan))[places] = scores
            self.beliefs = consensus.agree(self.vectors, self.first, self.others)


def head_suffices(vectors: np.ndarray, beliefs: np.ndarray) -> bool:
    """Whether a head that is fitted on two thirds of the texts agrees with the teachers on the rest."""
    cut = len(vectors) * 2 // 3
    head = Head.fit(vectors[:cut], beliefs[:cut])
    return bool((head(vectors[cut:]).argmax(1) == beliefs[cut:].argmax(1)).mean() >= FAITHFUL)
