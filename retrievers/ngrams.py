"""A linear classifier on counts of words and word pairs.

It reads a whole text and knows a task's own jargon, so its errors differ from an encoder's, and fusing the two
gains most on long texts and rare classes.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from carp.shared import Shared

TOKEN = re.compile(r"[^\W\u3040-\u9fff]+|[\u3040-\u9fff]")
CHARACTERS = 10_000
"""Read of each text."""
MOST_WEIGHTS = 4_000_000
"""Terms times labels."""


def terms_of(text: str) -> Counter[str]:
    words = TOKEN.findall(text[:CHARACTERS].lower())
    return Counter([*words, *map(" ".join, pairwise(words))])


@dataclass(frozen=True)
class Ngrams(Shared):
    terms: dict[str, int]
    rarity: np.ndarray
    """Each term's inverse document frequency."""
    weights: np.ndarray
    """For each term and label. The last row is the bias."""

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Each label's margin."""
        return _features(texts, self.terms, self.rarity) @ self.weights[:-1] + self.weights[-1]

    @classmethod
    def fit(cls, texts: Sequence[str], targets: Sequence[int], labels: int) -> Ngrams | None:
        """A support vector machine for each label against the rest, if the texts share any term."""
        from sklearn.svm import LinearSVC

        counts = Counter(term for text in texts for term in terms_of(text))
        common = {term: count for term, count in counts.most_common(min(100_000, MOST_WEIGHTS // labels)) if count > 1}
        if not common or len(set(targets)) < 2:
            return None
        terms = {term: at for at, term in enumerate(common)}
        rarity = (1 + np.log(len(texts) / np.array(list(common.values())))).astype(np.float32)
        machine = LinearSVC(C=1.0, dual=True, tol=1e-2, random_state=0).fit(_features(texts, terms, rarity), targets)
        fitted = np.vstack([machine.coef_.T, machine.intercept_])
        weights = np.zeros((len(terms) + 1, labels), np.float32)
        weights[-1] = -1
        weights[:, machine.classes_] = np.c_[-fitted, fitted] if len(machine.classes_) == 2 else fitted
        return cls(terms, rarity, weights)


def _features(texts: Sequence[str], terms: dict[str, int], rarity: np.ndarray) -> csr_array:
    """TF-IDF, with logarithmic counts and rows of unit length."""
    rows = [[(terms[term], count) for term, count in terms_of(text).items() if term in terms] for text in texts]
    columns, counts = np.array([cell for row in rows for cell in row], np.int32).reshape(-1, 2).T
    row_of = np.repeat(np.arange(len(rows), dtype=np.int32), list(map(len, rows)))
    values = (1 + np.log(counts, dtype=np.float32)) * rarity[columns]
    values /= np.sqrt(np.bincount(row_of, values**2, len(rows)))[row_of]
    return csr_array((values, (row_of, columns)), shape=(len(rows), len(terms)))
