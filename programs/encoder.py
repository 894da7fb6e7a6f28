"""The fine-tuned encoder as a classifier: the CARP paper's supervised baseline, with evidence."""

from collections.abc import Sequence

import numpy as np

from carp.calibration import Calibration
from carp.data import Question
from carp.data.task import first_words
from carp.programs.base import PRECEDENTS, Classifier, Verdict
from carp.retrievers import Encoder, Head, Index, Lexicon, Retriever

NEIGHBOURS = 16


def neighbour_vote(rows: Index, vectors: np.ndarray, labels: int) -> np.ndarray:
    """The log of each label's share among a vector's nearest rows, smoothed by one row's worth."""
    votes = np.full((len(vectors), labels), 1 / labels)
    if len(rows):
        _, places = rows.search(vectors, NEIGHBOURS)
        np.add.at(votes, (np.arange(len(vectors))[:, None], rows.labels[places]), 1)
    return np.log(votes / votes.sum(1, keepdims=True))


class EncoderClassifier(Classifier):
    """Fuses the encoder's head with the vote of its nearest training rows, as `calibration` weighs them."""

    def __init__(self, question: Question, retriever: Retriever, head: Head, lexicon: Lexicon) -> None:
        super().__init__(question)
        assert isinstance(retriever.encoder, Encoder)
        self.encoder, self.retriever, self.head = retriever.encoder, retriever, head
        self.lexicon = lexicon
        self.calibration: Calibration | None = None

    def sources(self, vectors: np.ndarray) -> list[np.ndarray]:
        """Log-probabilities from the head, and from the neighbours."""
        return [self.head(vectors), neighbour_vote(self.retriever.rows, vectors, len(self.question.labels))]

    def scores(self, vectors: np.ndarray) -> np.ndarray:
        return self.calibration(*self.sources(vectors)) if self.calibration else self.head(vectors)

    def clues(self, text: str, label: int) -> list[str]:
        return self.lexicon.clues(first_words(text, self.encoder.max_tokens), label)

    def judge(self, texts: Sequence[str], title: str | None = None) -> list[Verdict]:
        ids = self.encoder.tokenize(texts)
        vectors = self.encoder.embed_tokens(ids, title)
        precedents = self.retriever.rows.nearest(vectors, PRECEDENTS)
        verdicts = []
        for text, tokens, scores, nearest in zip(texts, ids, self.scores(vectors), precedents, strict=True):
            verdict = Verdict("encoder", scores, "encoder", self.calibration is not None, precedents=nearest)
            verdict.clues = self.clues(text, verdict.label)
            if len(tokens) == self.encoder.max_tokens:
                verdict.details.append(f"the text was cut to the encoder's {len(tokens)} tokens")
            verdicts.append(verdict)
        return verdicts
