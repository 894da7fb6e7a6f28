"""Turn scores into probabilities that mean what they say."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, ConfigDict
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax

FEWEST_TO_CALIBRATE = 8
ROWS_FOR_BIAS = 4
"""With fewer rows than this for each label, no bias is fitted."""
LEAST_WEIGHT = 0.02
"""A lone source always counts for something, so that calibration cannot reverse or ignore it."""


class Calibration(BaseModel):
    """log p = Σ weight · scores + bias. With one source it sets a temperature and removes label bias; with
    several it fuses them. Scores of minus infinity rule a label out."""

    model_config = ConfigDict(frozen=True)

    weights: tuple[float, ...] = (1.0,)
    bias: tuple[float, ...] = ()

    def __call__(self, *sources: np.ndarray) -> np.ndarray:
        """Log-probabilities, from one array of scores for each weight."""
        scores, allowed = _finite(sources)
        logits = np.einsum("s,s...->...", self.weights, scores) + (self.bias or 0.0)
        return log_softmax(np.where(allowed, logits, -np.inf), axis=-1)

    @classmethod
    def fit(cls, sources: Sequence[np.ndarray], targets: Sequence[int], *, bias: bool = False) -> Calibration:
        """Maximum likelihood on held-out rows, whatever the balance of their classes.

        Targets are smoothed by one row's worth, as Platt did, so that a few rows that are all right do not
        make every answer certain.
        """
        scores, allowed = _finite(sources)
        count, rows, size = scores.shape
        bias = bias and rows >= ROWS_FOR_BIAS * size
        # A label's bias starts from its mean score where it is wrong, which no imbalance of classes moves.
        wrong = allowed & (np.arange(size) != np.array(targets)[:, None])
        centre = (scores * wrong).sum(1) / np.maximum(wrong.sum(0), 1) * bias
        scores = scores - centre[:, None]
        truth = np.eye(size)[list(targets)] * rows / (rows + 1) + allowed / allowed.sum(1, keepdims=True) / (rows + 1)
        truth = truth * allowed
        ridge = np.r_[np.full(count, 0.01), np.full(size * bias, 0.1 if size == 2 else 0.5)]

        def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
            logits = np.where(allowed, np.tensordot(x[:count], scores, 1) + (x[count:] if bias else 0.0), -1e9)
            error = softmax(logits, axis=1) * truth.sum(1, keepdims=True) - truth
            gradient = np.r_[(scores * error).sum((1, 2)), error.sum(0)[: size * bias]]
            return -(truth * log_softmax(logits, axis=1)).sum() + ridge @ x**2 / 2, gradient + ridge * x

        bounds = [(LEAST_WEIGHT if count == 1 else 0.0, None)] * count + [(None, None)] * (size * bias)
        best = minimize(loss, np.r_[np.full(count, 1 / count), np.zeros(size * bias)], jac=True, bounds=bounds).x
        return cls(weights=tuple(best[:count]), bias=tuple(best[count:] - best[:count] @ centre) if bias else ())

    @classmethod
    def matching(cls, scores: np.ndarray, accuracy: float) -> Calibration:
        """The temperature at which the mean confidence on unlabelled rows is a known accuracy."""

        def gap(weight: float) -> float:
            return abs(softmax(weight * scores, axis=1).max(1).mean() - accuracy)

        return cls(weights=(minimize_scalar(gap, bounds=(LEAST_WEIGHT, 10)).x,))


def _finite(sources: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The scores with zero where they are not finite, and the labels that no source rules out."""
    scores = np.array(sources)
    finite = np.isfinite(scores)
    return np.where(finite, scores, 0.0), finite.all(0)


def folds(targets: Sequence[int], count: int = 5) -> list[tuple[np.ndarray, np.ndarray]]:
    """Rows to fit on and rows to score, with each class spread over the folds."""
    fold = np.argsort(np.argsort(targets, kind="stable")) % count
    return [(fold != at, fold == at) for at in range(min(count, len(fold)))]


def cross_fitted(sources: Sequence[np.ndarray], targets: np.ndarray, *, bias: bool = False) -> np.ndarray:
    """Each row's log-probabilities under a calibration that was fitted on other rows."""
    scores = np.zeros(sources[0].shape)
    for fit, scored in folds(targets.tolist()):
        calibration = Calibration.fit([source[fit] for source in sources], targets[fit].tolist(), bias=bias)
        scores[scored] = calibration(*(source[scored] for source in sources))
    return scores
