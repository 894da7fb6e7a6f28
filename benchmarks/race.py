"""Time several ways of doing the same work, in turn, over rounds of texts that none has seen."""

import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence

from carp.data import Row

Side = Callable[[list[str]], Sequence[object]]
"""From texts to their labels."""
ROUNDS = 3


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def spread(ratios: Sequence[float]) -> str:
    return f"{statistics.median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})"


def race(title: str, sides: Mapping[str, Side], rows: Sequence[Row], most: Mapping[str, int] = {}) -> None:
    """Print each side's time beside the first's. A slow side gets only the `most` first texts of each round."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    right: dict[str, dict[Row, bool]] = {name: {} for name in sides}
    for start in range(ROUNDS):
        for name, side in sides.items():
            own = rows[start::ROUNDS][: most.get(name)]
            started = time.perf_counter()
            labels = side([row.text for row in own])
            times[name].append((time.perf_counter() - started) / len(own))
            print(f"{name}: {times[name][-1]:.3f} s a text", file=sys.stderr, flush=True)
            right[name] |= {row: label == row.label for row, label in zip(own, labels, strict=True)}
    ours = next(iter(sides))
    print(f"\n{title}\n| Side | ms a text | Ours is faster by | Rows | Right | Ours, on those |\n{'|---' * 6}|")
    for name in sides:
        ratio = spread([slow / fast for slow, fast in zip(times[name], times[ours], strict=True)]) * (name != ours)
        scores = (statistics.fmean(right[side][row] for row in right[name]) for side in (name, ours))
        cells = [
            name,
            f"{1000 * statistics.median(times[name]):,.2f}",
            ratio,
            len(right[name]),
            *map("{:.1%}".format, scores),
        ]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
