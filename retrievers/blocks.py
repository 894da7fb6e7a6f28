"""Blocks of demos that many texts can share, so that their prompts start alike and that start is read once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from carp.data import fold
from carp.retrievers.index import Example, Index
from carp.shared import Shared

FEWEST_DEMOS = 8
"""A shorter block saves too little."""
MOST_BLOCKS = 16
CANDIDATES = 256
KEPT = 0.8
"""Of the similarity that a text's own neighbours have beyond an average row's, the share that a block must have."""


@dataclass(frozen=True)
class Blocks(Shared):
    """They follow from the index alone, so a text's demos never depend on its batch."""

    index: Index
    places: np.ndarray
    """Each block's rows, from least to most similar to its centre."""
    means: np.ndarray
    """Each block's mean vector, and last that of all rows."""

    @classmethod
    def of(cls, index: Index, k: int) -> Blocks:
        """Greedily, the neighbourhoods that serve most other rows, while one serves a twentieth of them."""
        if k < FEWEST_DEMOS or len(index) < 8 * k:
            return cls(index, np.zeros((0, k), int), index.vectors[:0])
        centres = index.vectors[:: max(1, len(index) // CANDIDATES)]
        places = index.search(centres, k)[1][:, ::-1]
        every = cls(index, places, np.vstack([index.vectors[places].mean(1), index.vectors.mean(0)]))
        unserved, chosen = every._closeness(centres) >= KEPT, list[int]()
        while len(chosen) < MOST_BLOCKS:
            best = int(unserved.sum(0).argmax())
            if unserved[:, best].sum() < len(centres) / 20:
                break
            chosen.append(best)
            unserved = unserved[~unserved[:, best]]
        return cls(index, places[chosen], every.means[[*chosen, -1]])

    def demos(self, texts: Sequence[str], vectors: np.ndarray) -> list[list[Example]]:
        """For each text, the closest block if that is close enough and lacks the text, else its own neighbours."""
        found = self.index.demos(texts, vectors, self.places.shape[1])
        for at, closeness in enumerate(self._closeness(vectors) if len(self.places) else ()):
            block = [self.index.examples[place] for place in self.places[closeness.argmax()]]
            if closeness.max() >= KEPT and fold(texts[at]) not in (fold(demo.text) for demo in block):
                found[at] = block
        return found

    def _closeness(self, vectors: np.ndarray) -> np.ndarray:
        own, blocks = self.index.search(vectors, self.places.shape[1])[0].mean(1, keepdims=True), vectors @ self.means.T
        return (blocks[:, :-1] - blocks[:, -1:]) / np.maximum(own - blocks[:, -1:], 1e-9)
