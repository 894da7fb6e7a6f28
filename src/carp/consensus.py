"""Labels for unlabelled texts, from several teachers' scores and no gold label.

Each teacher is modelled as `scores = strength · onehot(label) + bias + noise`. Expectation maximisation fits
every teacher's strength, bias and noise together with the labels and how common each one is. So a teacher's
say follows from how clearly it separates the classes, and removing its bias assumes no balance among them.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

ROWS_PER_LABEL = 15
"""With fewer texts than this for each label, what is fitted on them does more harm than good."""
ROUNDS = 5
SHRINKAGE = 2.0
"""Mean variances that whitening adds to each one, so that it does not blow up noise."""


@dataclass(frozen=True)
class Teacher:
    weight: float
    bias: np.ndarray
    separation: float
    """Strength over noise."""

    @classmethod
    def fit(cls, scores: np.ndarray, beliefs: np.ndarray) -> Teacher:
        """On the rows that the teacher scored; the others are NaN. `beliefs` are distributions over labels."""
        scored = ~np.isnan(scores[:, 0])
        scores, beliefs = scores[scored] - scores[scored].mean(1, keepdims=True), beliefs[scored]
        shares, deviations = beliefs.mean(0), scores - scores.mean(0)
        spread, variance = max(shares @ (1 - shares), 1e-6), max((deviations**2).sum(1).mean(), 1e-12)
        strength = max((deviations * beliefs).sum(1).mean() / spread, 0.0)
        noise = max(variance - strength**2 * spread, variance / 20) / (scores.shape[1] - 1)
        return cls(float(strength / noise), scores.mean(0) - strength * shares, float(strength / noise**0.5))

    def evidence(self, scores: np.ndarray) -> np.ndarray:
        """The log-likelihood of each label, up to a constant in each row; zero where there is no score."""
        return np.nan_to_num(self.weight * (scores - self.bias))


def log_prior(beliefs: np.ndarray) -> np.ndarray:
    """How common each label is, smoothed so that none can vanish."""
    return np.log(beliefs.mean(0) + 0.1 / beliefs.shape[1])


def alone(scores: np.ndarray) -> np.ndarray:
    """Beliefs from one teacher, with its bias removed."""
    centred = scores - scores.mean(1, keepdims=True)
    beliefs = softmax(2 * centred / max(centred.std(), 1e-9), axis=1)
    for _ in range(3):
        beliefs = softmax(log_prior(beliefs) + Teacher.fit(scores, beliefs).evidence(scores), axis=1)
    return beliefs


def recentred(vectors: np.ndarray) -> np.ndarray:
    """Unit vectors without the direction that all of a task's texts share."""
    centred = vectors - vectors.mean(0)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)


def whitened(vectors: np.ndarray, beliefs: np.ndarray) -> np.ndarray:
    """Unit vectors in which the ways that texts of one label differ, such as their phrasing, count for less."""
    centred, beliefs = recentred(vectors), beliefs.astype(vectors.dtype)
    centroids = beliefs.T @ centred / np.maximum(beliefs.sum(0), 1e-6)[:, None]
    residuals = centred - beliefs @ centroids
    variances, axes = np.linalg.eigh(residuals.T @ residuals)
    return recentred(centred @ (axes / np.sqrt(variances.clip(0) + SHRINKAGE * variances.mean() + 1e-9)))


def agree(vectors: np.ndarray, names: np.ndarray, others: Mapping[str, np.ndarray]) -> np.ndarray:
    """Beliefs from an encoder and any `others`, with self-training.

    The encoder gives two views, which count less than a teacher each: `names`, each text's similarity to the
    label names, and its similarity to the other texts now believed to have each label.
    """
    centred, beliefs = recentred(vectors), alone(names)
    for _ in range(ROUNDS):
        views = [(0.5, names), (0.7, _to_centroids(centred, beliefs)), *((1.0, scores) for scores in others.values())]
        evidence = sum(say * Teacher.fit(scores, beliefs).evidence(scores) for say, scores in views)
        beliefs = softmax(log_prior(beliefs) + evidence, axis=1)
    return beliefs


def propagate(known: np.ndarray, scores: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Beliefs about unlabelled texts, from their own log-probabilities and their neighbours' beliefs.

    `neighbours` has places among the `known` rows, which keep their labels, followed by those texts.
    """
    beliefs = np.vstack([known, softmax(scores, axis=1)])
    for _ in range(ROUNDS):
        beliefs[len(known) :] = softmax(0.7 * scores + np.log(beliefs[neighbours].mean(1) + 0.01), axis=1)
    return beliefs[len(known) :]


def _to_centroids(vectors: np.ndarray, beliefs: np.ndarray) -> np.ndarray:
    """The cosine of each unit vector with each label's centroid, leaving that vector out of it."""
    sums = beliefs.T @ vectors
    dots = vectors @ sums.T
    lengths = (sums**2).sum(1) - 2 * beliefs * dots + beliefs**2
    return (dots - beliefs) / np.sqrt(np.maximum(lengths, 1e-6))
