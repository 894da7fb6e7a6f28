"""Keep one team of computing threads on the cores at a time."""

import ctypes
import functools
import sys
from typing import Any

SOFT_PAUSE = 1


def give_way() -> None:
    """Dismiss this thread's OpenMP workers, before it waits for another thread to compute.

    GNU OpenMP counts idle workers too. With more of them than cores, a team sleeps between operations, and
    waking it takes longer than most operations of a step of decoding do.
    """
    if sys.platform == "linux" and (pause := getattr(_process(), "omp_pause_resource_all", None)):
        pause(SOFT_PAUSE)


@functools.cache
def _process() -> Any:
    return ctypes.CDLL(None)
