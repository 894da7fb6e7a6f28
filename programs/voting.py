"""Combine sampled runs (section 4.3 of the CARP paper). Rows are runs, and columns are labels."""

import numpy as np

from carp.settings import VoteName

TIE_BREAK = 1e-3


def vote(probabilities: np.ndarray, rule: VoteName) -> np.ndarray:
    """Each label's share of the vote.

    The weighted vote sums the runs' distributions; the paper gives no formula, so this one is ours. A tie in
    the majority vote goes to the greater sum. A tie that remains goes to the first label in the table.
    """
    weighted = probabilities.mean(0)
    if rule == "weighted":
        return weighted
    counts = np.bincount(probabilities.argmax(1), minlength=len(weighted))
    return (1 - TIE_BREAK) * counts / len(probabilities) + TIE_BREAK * weighted


def votes_wanted(probabilities: np.ndarray, left: int, rule: VoteName) -> int:
    """The fewest of the `left` runs that could settle the vote: none if they cannot change its winner."""
    ballots = probabilities if rule == "weighted" else np.eye(probabilities.shape[1])[probabilities.argmax(1)]
    second, first = np.sort(ballots.sum(0))[-2:]
    return 0 if first - second > left else min(left, int((left - first + second) // 2) + 1)
