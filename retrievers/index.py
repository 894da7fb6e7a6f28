"""Nearest training rows, by inner product in FAISS."""

import functools
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch  # noqa: F401 - its OpenMP runtime must load before that of FAISS

from carp.data import fold
from carp.shared import Shared

if sys.platform == "darwin":
    # The wheels of torch and FAISS each bring an OpenMP runtime, and on macOS the second one aborts. Letting
    # it load and keeping FAISS on one thread avoids the crash (faiss-wheels 73, pytorch 149201).
    os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")

import faiss

MOST_EXACT = 50_000

faiss.cvar.distance_compute_blas_threshold = 2048  # queries times width; its own scans one query at a time


@dataclass(frozen=True, slots=True)
class Example:
    """A training text and the column of its label. As a demo it has a rationale as well."""

    text: str
    label: int
    clues: tuple[str, ...] = ()
    reasoning: str = ""
    model_labelled: bool = False
    labels: tuple[int, ...] | None = None
    """In a multi-label task, these in place of `label`."""


@dataclass(frozen=True, slots=True)
class Neighbour:
    example: Example
    similarity: float


def searchable(vectors: np.ndarray) -> Any:
    """Exact, up to `MOST_EXACT` rows. Beyond that, a search looks only in the nearest clusters."""
    rows, width = vectors.shape
    index: Any = faiss.index_factory(
        width, "Flat" if rows <= MOST_EXACT else f"IVF{int(rows**0.5)},SQfp16", faiss.METRIC_INNER_PRODUCT
    )
    if not index.is_trained:
        index.nprobe, index.cp.max_points_per_centroid = 12, 40
        index.train(vectors)
    index.add(vectors)
    return index


def search(index: Any, vectors: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    if sys.platform == "darwin":
        faiss.omp_set_num_threads(1)  # the setting belongs to the calling thread
    similarities, places = index.search(vectors, min(k, index.ntotal))
    lacking = places < 0  # the clusters held fewer than k rows
    return np.where(lacking, similarities[:, :1], similarities), np.where(lacking, places[:, :1], places)


class Index(Shared):
    """Examples and their unit vectors."""

    def __init__(self, examples: Sequence[Example], vectors: np.ndarray) -> None:
        self.examples = list(examples)
        self.labels = np.array([example.label for example in examples], dtype=int)
        self.vectors = np.asarray(vectors, dtype=np.float32)

    def __len__(self) -> int:
        return len(self.examples)

    def __add__(self, other: Index) -> Index:
        return Index(self.examples + other.examples, np.vstack([self.vectors, other.vectors]))

    def subset(self, places: list[int]) -> Index:
        return Index([self.examples[at] for at in places], self.vectors[places])

    @functools.cached_property
    def _faiss(self) -> Any:
        return searchable(self.vectors)

    def search(self, vectors: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The similarities and places of each vector's `k` nearest examples, nearest first."""
        if not (k and self.examples):
            return np.zeros((len(vectors), 0)), np.zeros((len(vectors), 0), int)
        return search(self._faiss, vectors, k)

    def nearest(self, vectors: np.ndarray, k: int) -> list[list[Neighbour]]:
        return self.neighbours(*self.search(vectors, k))

    def neighbours(self, similarities: np.ndarray, places: np.ndarray) -> list[list[Neighbour]]:
        return [
            [Neighbour(self.examples[at], similarity) for similarity, at in zip(*row, strict=True)]
            for row in zip(similarities.tolist(), places.tolist(), strict=True)
        ]

    def demos(self, texts: Sequence[str], vectors: np.ndarray, k: int) -> list[list[Example]]:
        """Each text's `k` nearest examples other than itself, from least to most similar."""
        return [
            [near.example for near in found if fold(near.example.text) != folded][:k][::-1]
            for folded, found in zip(map(fold, texts), self.nearest(vectors, k + 1), strict=True)
        ]
