"""The fine-tuned encoder as a classifier: the CARP paper's supervised baseline, with evidence."""

from collections.abc import Sequence

import numpy as np

from carp.calibration import Calibration
from carp.data import Question
from carp.data.task import first_words
from carp.programs.base import PRECEDENTS, Classifier, Verdict
from carp.retrievers import Encoder, Head, Index, Lexicon, Ngrams, Retriever

NEIGHBOURS = 16
SETTLED = 0.95
"""The confidence above which part of a long text is enough."""


def neighbour_vote(rows: Index, vectors: np.ndarray, labels: int, places: np.ndarray | None = None) -> np.ndarray:
    """The log of each label's share among a vector's nearest rows, smoothed by one row's worth.

    `places` saves the search for those rows.
    """
    places = rows.search(vectors, NEIGHBOURS)[1] if places is None else places
    votes = np.full((len(vectors), labels), 1 / labels)
    np.add.at(votes, (np.arange(len(vectors))[:, None], rows.labels[places]), 1)
    return np.log(votes / votes.sum(1, keepdims=True))


class EncoderClassifier(Classifier):
    """Fuses the encoder's head with its nearest rows' vote and any `ngrams`, as `calibration` weighs them."""

    def __init__(self, question: Question, retriever: Retriever, head: Head, lexicon: Lexicon) -> None:
        super().__init__(question)
        assert isinstance(retriever.encoder, Encoder)
        self.encoder, self.retriever, self.head = retriever.encoder, retriever, head
        self.lexicon = lexicon
        self.ngrams: Ngrams | None = None
        self.calibration: Calibration | None = None

    def sources(self, texts: Sequence[str], vectors: np.ndarray, places: np.ndarray | None = None) -> list[np.ndarray]:
        neighbours = neighbour_vote(self.retriever.rows, vectors, len(self.question.labels), places)
        return [self.head(vectors), neighbours, *([self.ngrams(texts)] if self.ngrams else [])]

    def scores(self, texts: Sequence[str], vectors: np.ndarray, places: np.ndarray | None = None) -> np.ndarray:
        return self.calibration(*self.sources(texts, vectors, places)) if self.calibration else self.head(vectors)

    def clues(self, text: str, label: int) -> list[str]:
        return self.lexicon.clues(first_words(text, self.encoder.max_tokens), label)

    def begin(self, texts: Sequence[str], title: str | None = None) -> list[Verdict]:
        """Most long texts are settled by a part. One that is not is read again, as far as the encoder can."""
        most, capacity = self.encoder.max_tokens, self.encoder.capacity
        ids = self.encoder.tokenize(texts)
        vectors = self.encoder.embed_tokens(ids, title)
        similarities, places = self.retriever.rows.search(vectors, NEIGHBOURS)
        scores, limits = self.scores(texts, vectors, places), np.full(len(texts), most)
        unsure = np.flatnonzero(scores.max(1) < np.log(SETTLED)).tolist()
        if most < capacity and (again := [at for at in unsure if len(ids[at]) == most]):
            for at, tokens in zip(again, self.encoder.tokenize([texts[at] for at in again], capacity), strict=True):
                ids[at], limits[at] = tokens, capacity
            vectors[again] = self.encoder.embed_tokens([ids[at] for at in again])
            similarities[again], places[again] = self.retriever.rows.search(vectors[again], NEIGHBOURS)
            scores[again] = self.scores([texts[at] for at in again], vectors[again], places[again])
        verdicts = []
        for at, nearest in enumerate(
            self.retriever.rows.neighbours(similarities[:, :PRECEDENTS], places[:, :PRECEDENTS])
        ):
            verdict = Verdict("encoder", scores[at], "encoder", self.calibration is not None, precedents=nearest)
            verdict.clues = self.clues(texts[at], verdict.label)
            verdict.details += [f"the text was cut to {limits[at]} tokens for the encoder"] * (
                len(ids[at]) == int(limits[at])
            )
            verdicts.append(verdict)
        return verdicts
