"""Agreeing on labels without gold ones."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from carp import consensus


def world(seed, shares, rows=1200):
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(shares), rows, p=shares)

    def scores(strength, bias=0.0):
        return np.eye(len(shares))[labels] * strength + rng.standard_normal((rows, len(shares))) + bias

    return labels, scores


@settings(max_examples=15)
@given(st.integers(0, 1000))
def test_removing_bias_does_not_flatten_skewed_classes(seed):
    labels, scores = world(seed, [0.7, 0.2, 0.05, 0.05])
    fair = scores(3.0)
    beliefs = consensus.alone(fair)
    assert (beliefs.argmax(1) == labels).mean() >= (fair.argmax(1) == labels).mean()
    assert beliefs.mean(0)[0] == pytest.approx(0.7, abs=0.06)


@settings(max_examples=15)
@given(st.integers(0, 1000))
def test_a_biased_expert_gets_its_say_and_a_random_teacher_none(seed):
    labels, scores = world(seed, [0.5, 0.3, 0.2])
    vectors, names = np.c_[scores(1.5), scores(0.0)], scores(1.5)
    expert = 7 * scores(4.0, bias=[0, 9, 0])
    expert[600:] = np.nan
    beliefs = consensus.agree(vectors, names, {"expert": expert, "random": 50 * scores(0.0)})
    right = beliefs.argmax(1) == labels
    assert right[:600].mean() > 0.97
    assert right[600:].mean() > (names.argmax(1) == labels).mean()


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_whitening_makes_texts_of_one_label_neighbours_whatever_their_phrasing(seed):
    labels, scores = world(seed, [0.5, 0.3, 0.2], rows=300)
    vectors = np.hstack([scores(4.0), 12 * scores(0.0), *(scores(0.0) / 2 for _ in range(30))])

    def purity(space):
        return (labels[np.argsort(-space @ space.T)[:, 1:11]] == labels[:, None]).mean()

    assert purity(consensus.whitened(vectors, np.eye(3)[labels])) > purity(consensus.recentred(vectors)) + 0.1


def test_whitening_texts_that_are_all_alike_gives_finite_vectors():
    assert np.isfinite(consensus.whitened(np.ones((40, 4), np.float32), np.tile([1.0, 0.0], (40, 1)))).all()


def test_teachers_that_say_the_same_of_every_text_leave_valid_beliefs():
    beliefs = consensus.agree(np.ones((40, 4)), np.ones((40, 2)), {"stuck": np.tile([0.0, -9.0], (40, 1))})
    assert beliefs == pytest.approx(np.full((40, 2), 0.5))
