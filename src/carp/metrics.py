"""Scores and their intervals. A predicted column of -1 is a row with no label, which counts as wrong."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

Z = 1.959964
"""The normal quantile of a two-sided 95% interval."""


def correct(targets: Sequence[int], predicted: Sequence[int]) -> np.ndarray:
    return (np.asarray(targets) == np.asarray(predicted)) & (np.asarray(predicted) >= 0)


def f1(gold: Sequence[set[Any]], said: Sequence[set[Any]]) -> tuple[float, float]:
    """Micro F1, and the mean F1 of the labels that occur on either side. Each row has a set of labels."""
    right = Counter(label for truth, labels in zip(gold, said, strict=True) for label in truth & labels)
    if not (total := Counter(label for labels in (*gold, *said) for label in labels)):
        return 1.0, 1.0
    return 2 * right.total() / total.total(), float(np.mean([2 * right[label] / total[label] for label in total]))


def wilson_interval(right: float, rows: int) -> tuple[float, float]:
    centre = (right + Z**2 / 2) / (rows + Z**2)
    half = Z * (right * (rows - right) / rows + Z**2 / 4) ** 0.5 / (rows + Z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def reliability(confidence: Sequence[float], right: np.ndarray, bins: int = 10) -> list[tuple[float, float, int]]:
    """The mean confidence, the accuracy and the rows of each bin that has some. Bins have equal width."""
    sure = np.asarray(confidence)
    where = np.minimum((sure * bins).astype(int), bins - 1)
    return [
        (float(sure[b].mean()), float(right[b].mean()), int(b.sum())) for b in (where == at for at in sorted({*where}))
    ]


def calibration_error(confidence: Sequence[float], right: np.ndarray) -> float:
    """Expected calibration error."""
    return sum(rows * abs(sure - accuracy) for sure, accuracy, rows in reliability(confidence, right)) / len(right)


def paired_difference(right: np.ndarray, baseline: np.ndarray) -> tuple[float, float]:
    """The gain in accuracy over a baseline on the same rows, and its standard error if there were none."""
    gains = right.astype(float) - baseline
    return float(gains.mean()), float(np.sqrt((gains**2).sum()) / len(gains))


def clearly_better(right: np.ndarray, baseline: np.ndarray) -> bool:
    """McNemar's test, one-sided at 5%."""
    gain, error = paired_difference(right, baseline)
    return gain > 1.645 * error
