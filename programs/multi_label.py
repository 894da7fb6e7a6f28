"""An encoder that gives a text every label whose probability reaches that label's threshold."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_expit

from carp.data import Question
from carp.programs.base import Verdict
from carp.programs.encoder import EncoderClassifier
from carp.retrievers import Head, Lexicon, Retriever


class MultiLabel(EncoderClassifier):
    def __init__(self, question: Question, retriever: Retriever, head: Head, lexicon: Lexicon) -> None:
        super().__init__(question, retriever, head, lexicon)
        self.thresholds = [0.5] * len(question.labels)

    def scores(self, texts: Sequence[str], vectors: np.ndarray, places: np.ndarray | None = None) -> np.ndarray:
        return log_expit(self.head.logits(vectors))

    def begin(self, texts: Sequence[str], title: str | None = None) -> list[Verdict]:
        verdicts = super().begin(texts, title)
        for text, verdict in zip(texts, verdicts, strict=True):
            assert verdict.scores is not None
            verdict.chosen = np.flatnonzero(verdict.scores >= np.log(self.thresholds)).tolist()
            verdict.clues = list(dict.fromkeys(clue for label in verdict.chosen for clue in self.clues(text, label)))
        return verdicts
