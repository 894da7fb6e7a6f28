"""Batch tokenised texts so that little work goes into padding."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from carp import hardware
from carp.progress import bar

CHARACTERS_PER_TOKEN = 20
"""More than any real text has, so that a huge text can be cut before it is tokenised."""


def batches_by_length(ids: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    """Places in `ids`, longest first. A batch ends when it is full, or before it wastes too much on padding."""
    tokens = 1024 if hardware.device().type == "cpu" else 16384
    batch: list[int] = []
    padding = 0
    for at in sorted(range(len(ids)), key=lambda at: -len(ids[at])):
        width = len(ids[batch[0] if batch else at])
        padding += width - len(ids[at])
        if batch and ((len(batch) + 1) * width > tokens or padding > tokens // 12):
            yield batch
            batch, padding = [], 0
        batch.append(at)
    if batch:
        yield batch


def in_halves_if_needed(work: Callable[[list[int]], None], batch: list[int]) -> None:
    """Work on a batch, or on smaller parts of it if the GPU runs out of memory."""
    try:
        return work(batch)
    except torch.OutOfMemoryError:
        if len(batch) == 1:
            raise
    for half in batch[: len(batch) // 2], batch[len(batch) // 2 :]:  # outside the handler, which holds the tensors
        in_halves_if_needed(work, half)


def read_in_batches(read: Callable[[list[int]], None], ids: Sequence[Sequence[int]], title: str | None) -> None:
    """Call `read` with the places of each batch."""
    with bar(title, len(ids)) as progress, torch.inference_mode():
        for batch in batches_by_length(ids):
            in_halves_if_needed(read, batch)
            progress.update(len(batch))


def padded(ids: Sequence[Sequence[int]], pad: int) -> dict[str, Tensor]:
    """A model's inputs for one batch, on this machine's device."""
    width = max(map(len, ids))
    inputs = {
        "input_ids": [[*row, *[pad] * (width - len(row))] for row in ids],
        "attention_mask": [[1] * len(row) + [0] * (width - len(row)) for row in ids],
    }
    return {name: torch.tensor(rows, device=hardware.device()) for name, rows in inputs.items()}
