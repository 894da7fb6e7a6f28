"""Keep one team of computing threads on the cores at a time."""

import ctypes
import sys

SOFT_PAUSE = 1


def give_way() -> None:
    """Dismiss this thread's OpenMP workers, before it waits for another thread to compute.

    GNU OpenMP counts idle workers too. With more of them than cores, a team sleeps between operations, and
    waking it takes longer than most operations of a step of decoding do.
    """
    if sys.platform == "linux" and (pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)):
        pause(SOFT_PAUSE)
