"""Progress bars and notes, on standard error."""

import contextvars
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from tqdm import tqdm

from carp.cores import give_way


def note(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def bar(title: str | None, total: int | None, unit: str = "row") -> tqdm:
    """A bar with the time left. It shows only for a titled step that lasts, and rarely in a log file."""
    return tqdm(
        desc=title,
        total=total,
        unit=unit,
        disable=title is None,
        delay=2,
        smoothing=0.05,
        mininterval=0.2 if sys.stderr.isatty() else 15,
        maxinterval=60,
    )


def track[T](items: Sequence[T], title: str | None, unit: str = "batch") -> Iterable[T]:
    with bar(title, len(items), unit) as progress:
        for item in items:
            yield item
            progress.update()


def in_threads[T, R](work: Callable[[T], R], items: Sequence[T], threads: int, title: str | None = None) -> list[R]:
    """Map `work` over `items`, in order and in the caller's context.

    After a failure nothing new starts. What is under way finishes, as it may have been paid for.
    """
    if items:
        give_way()
    if len(items) <= 1:
        return [work(item) for item in items]
    failures: list[BaseException] = []

    def attempt(item: T) -> Any:
        try:
            return None if failures else work(item)
        except Exception as error:
            failures.append(error)

    pool = ThreadPoolExecutor(threads)
    try:
        futures = [pool.submit(contextvars.copy_context().run, attempt, item) for item in items]
        with bar(title, len(items)) as progress:
            for _ in as_completed(futures):
                progress.update(not failures)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    if failures:
        raise failures[0]
    return [future.result() for future in futures]
