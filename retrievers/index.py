"""Nearest training rows, by exact inner product in FAISS."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch  # noqa: F401 - its OpenMP runtime must load before that of FAISS

from carp.data import fold

if sys.platform == "darwin":
    # The wheels of torch and FAISS each bring an OpenMP runtime, and on macOS the second one aborts. Letting
    # it load and keeping FAISS on one thread avoids the crash (faiss-wheels 73, pytorch 149201).
    os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")

import faiss


@dataclass(frozen=True, slots=True)
class Example:
    """A training text and the column of its label. As a demo it has a rationale as well."""

    text: str
    label: int
    clues: tuple[str, ...] = ()
    reasoning: str = ""
    model_labelled: bool = False


@dataclass(frozen=True, slots=True)
class Neighbour:
    example: Example
    similarity: float


class Index:
    """Examples and their unit vectors. It is shared, never copied."""

    def __init__(self, examples: Sequence[Example], vectors: np.ndarray) -> None:
        self.examples = list(examples)
        self.labels = np.array([example.label for example in examples], dtype=int)
        self._faiss = faiss.IndexFlatIP(vectors.shape[1])
        self._faiss.add(np.ascontiguousarray(vectors, dtype=np.float32))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Index":
        return self

    def __len__(self) -> int:
        return len(self.examples)

    def __add__(self, other: "Index") -> "Index":
        return Index(self.examples + other.examples, np.vstack([self.vectors, other.vectors]))

    def subset(self, places: list[int]) -> "Index":
        return Index([self.examples[at] for at in places], self.vectors[places])

    @property
    def vectors(self) -> np.ndarray:
        return self._faiss.reconstruct_n(0, len(self))

    def search(self, vectors: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The similarities and places of each vector's `k` nearest examples, nearest first."""
        if sys.platform == "darwin":
            faiss.omp_set_num_threads(1)  # the setting belongs to the calling thread
        return self._faiss.search(np.ascontiguousarray(vectors, dtype=np.float32), min(k, len(self)))

    def nearest(self, vectors: np.ndarray, k: int) -> list[list[Neighbour]]:
        if not k or not self.examples:
            return [[] for _ in vectors]
        similarities, places = (part.tolist() for part in self.search(vectors, k))
        return [
            [Neighbour(self.examples[at], similarity) for similarity, at in zip(*row, strict=True)]
            for row in zip(similarities, places, strict=True)
        ]

    def demos(self, texts: Sequence[str], vectors: np.ndarray, k: int) -> list[list[Example]]:
        """Each text's `k` nearest examples other than itself, from least to most similar."""
        return [
            [near.example for near in found if fold(near.example.text) != folded][:k][::-1]
            for folded, found in zip(map(fold, texts), self.nearest(vectors, k + 1), strict=True)
        ]
