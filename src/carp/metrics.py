"""Scores and their intervals. A predicted column of -1 is a row with no label, which counts as wrong."""

from collections.abc import Sequence

import numpy as np

Z = 1.959964
"""The normal quantile of a two-sided 95% interval."""


def correct(targets: Sequence[int], predicted: Sequence[int]) -> np.ndarray:
    return (np.asarray(targets) == np.asarray(predicted)) & (np.asarray(predicted) >= 0)


def macro_f1(targets: Sequence[int], predicted: Sequence[int]) -> float:
    """The mean F1 of the classes that occur among the targets or the predictions."""
    gold, guess, right = np.asarray(targets), np.asarray(predicted), correct(targets, predicted)
    classes = {*targets} | {*predicted} - {-1}
    scores = [2 * right[gold == c].sum() / ((gold == c).sum() + (guess == c).sum()) for c in classes]
    return float(np.mean(scores))


def wilson_interval(right: int, rows: int) -> tuple[float, float]:
    centre = (right + Z**2 / 2) / (rows + Z**2)
    half = Z * (right * (rows - right) / rows + Z**2 / 4) ** 0.5 / (rows + Z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def calibration_error(confidence: Sequence[float], right: np.ndarray, bins: int = 10) -> float:
    """Expected calibration error, over bins of equal width."""
    where = np.minimum((np.asarray(confidence) * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(where, weights=np.asarray(confidence) - right)).sum() / len(right))


def paired_difference(right: np.ndarray, baseline: np.ndarray) -> tuple[float, float]:
    """The gain in accuracy over a baseline on the same rows, and its standard error if there were none."""
    gains = right.astype(float) - baseline
    return float(gains.mean()), float(np.sqrt(np.abs(gains).sum()) / len(gains))


def clearly_better(right: np.ndarray, baseline: np.ndarray) -> bool:
    """McNemar's test, one-sided at 5%."""
    gain, error = paired_difference(right, baseline)
    return gain > 1.645 * error
