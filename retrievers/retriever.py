"""The paper's three ways to choose demos. They differ only in the vectors that they search."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from carp.retrievers.encoder import Encoder
from carp.retrievers.index import Index
from carp.storage import seed_from


@dataclass(frozen=True)
class RandomEncoder:
    """Gives each text a random direction of its own, so that its nearest rows are a random sample."""

    seed: int

    def embed(self, texts: Sequence[str], title: str | None = None) -> np.ndarray:
        draws = [np.random.default_rng(seed_from(self.seed, text)).standard_normal(64) for text in texts]
        vectors = np.reshape(draws, (len(texts), 64))
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


@dataclass
class Retriever:
    encoder: Encoder | RandomEncoder
    rows: Index
    """All training rows: the precedents, and the demos of a prompt that needs no rationales."""
    pool: Index | None = None
    """The rows that have clues and reasoning."""

    def nearness(self, vectors: np.ndarray, labels: int) -> np.ndarray | None:
        """For each vector and label, the similarity of that label's nearest row. Random rows tell nothing."""
        if isinstance(self.encoder, RandomEncoder):
            return None
        similarities, places = self.rows.search(vectors, 1024)
        nearest = np.full((len(vectors), labels), -np.inf)
        np.maximum.at(nearest, (np.arange(len(vectors))[:, None], self.rows.labels[places]), similarities)
        return nearest
