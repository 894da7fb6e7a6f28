"""When a row gets no label: below a confidence that held-out rows certify, or far from every training row."""

import math

import numpy as np
from pydantic import BaseModel
from scipy.special import betaincinv

RISK = 0.05
"""The chance that a certified accuracy is not met."""
THRESHOLDS = 8


class Abstention(BaseModel):
    confidence: float = 0.0
    similarity: float | None = None
    """To the nearest training row."""

    def reason(self, confidence: float, similarity: float | None) -> str:
        """Why such a row abstains, or nothing if it does not."""
        if self.similarity is not None and similarity is not None and similarity < self.similarity:
            return "the text is unlike the training rows of every class"
        if confidence < self.confidence:
            return "the confidence is below the one that the target accuracy needs"
        return ""


def rows_needed(target: float, risk: float = RISK) -> int:
    """The fewest rows, all of them right, that can certify an accuracy."""
    return math.ceil(math.log(risk) / math.log(target))


def certified_confidence(confidence: np.ndarray, right: np.ndarray, target: float) -> float | None:
    """The lowest of a few thresholds above which accuracy is at least `target`, except with chance `RISK`.

    Each threshold gets an exact Clopper-Pearson bound and an equal share of the risk. They are chosen from the
    confidences alone, by the share of rows that they keep.
    """
    shares = [0.8**step for step in range(THRESHOLDS)]
    while shares and shares[-1] * len(right) < rows_needed(target, RISK / len(shares)):
        shares.pop()
    for share in shares:
        threshold = float(np.quantile(confidence, 1 - share, method="lower")) if share < 1 else 0.0
        kept = right[confidence >= threshold]
        if kept.any() and betaincinv(kept.sum(), len(kept) - kept.sum() + 1, RISK / len(shares)) >= target:
            return threshold
    return None
