"""Calibration and metrics."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from carp import metrics
from carp.calibration import Calibration


def noisy_scores(rng, targets, strength, size=3):
    return np.eye(size)[targets] * strength + rng.standard_normal((len(targets), size))


def test_label_bias_is_removed_without_assuming_balanced_classes():
    rng = np.random.default_rng(0)
    targets = rng.choice(3, 2000, p=[0.8, 0.15, 0.05])
    scores = 5 * noisy_scores(rng, targets, 2.0) + [0, 0, 30]
    probabilities = np.exp(Calibration.fit([scores[:300]], targets[:300], bias=True)(scores[300:]))
    right = probabilities.argmax(1) == targets[300:]
    assert (scores.argmax(1) == targets).mean() < 0.1
    assert right.mean() > 0.9
    assert metrics.calibration_error(probabilities.max(1), right) < 0.04


def test_fusion_ignores_a_useless_source():
    rng = np.random.default_rng(0)
    targets = rng.choice(3, 500)
    weights = Calibration.fit([noisy_scores(rng, targets, 2.0), noisy_scores(rng, targets, 0.0)], targets).weights
    assert weights == pytest.approx((2.0, 0.0), abs=0.3)


@given(st.integers(0, 1000))
def test_a_temperature_changes_no_label_and_revives_none(seed):
    rng = np.random.default_rng(seed)
    scores = rng.standard_normal((12, 3))
    scores[0, 1] = -np.inf
    calibrated = Calibration.fit([scores], rng.choice(3, 12))(scores)
    assert (calibrated.argmax(1) == scores.argmax(1)).all()
    assert calibrated[0, 1] == -np.inf


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-1, 3)), min_size=1))
def test_macro_f1_is_scikit_learns_with_no_label_as_wrong(pairs):
    targets, predicted = zip(*pairs, strict=True)
    expected = f1_score(targets, predicted, labels=sorted({*targets, *predicted} - {-1}), average="macro")
    assert metrics.f1([{t} for t in targets], [{p} - {-1} for p in predicted])[1] == pytest.approx(expected)


def test_wilsons_interval():
    assert metrics.wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
