"""Get a result for each text of a stream into a journal, with memory that does not grow."""

import contextvars
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from pydantic_core import to_json
from tqdm import tqdm

from carp.compiler.program import Program
from carp.journal import Journal, key_of
from carp.lm import meter
from carp.programs import Verdict

Result = tuple[bytes, bool, bytes]

CHUNK_ROWS = 4096
CHUNK_CHARACTERS = 4_000_000


def chunks[T](items: Iterable[T], size: Callable[[T], int], rows: int = CHUNK_ROWS) -> Iterator[list[T]]:
    chunk: list[T] = []
    characters = 0
    for item in items:
        chunk.append(item)
        characters += size(item)
        if len(chunk) == rows or characters >= CHUNK_CHARACTERS * rows / CHUNK_ROWS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk


@dataclass(frozen=True)
class Work:
    """What is done to each text."""

    program: Program
    explain: bool
    fields: Sequence[str] | None
    """Those of a prediction that are kept, or all."""

    def result(self, text: str, verdict: Verdict) -> Result:
        found = self.program.fields(verdict)
        kept = {name: found[name] for name in self.fields} if self.fields else found
        return key_of(text), found["status"] == "error", to_json(kept)


def unfinished(texts: Sequence[str], journal: Journal) -> list[str]:
    """The distinct texts that have no result yet."""
    keyed = {key_of(text): text for text in texts if text}
    known = journal.results(list(keyed))
    return [text for key, text in keyed.items() if key not in known]


def run(work: Work, texts: Iterable[str], journal: Journal, progress: tqdm) -> None:
    """Batches go on while earlier rows wait for the LM. Each of those is journalled as soon as it is answered."""
    waiting: set[str] = set()
    failures: list[Exception] = []
    changed = threading.Condition()

    def ask(text: str, pending: Callable[[], Verdict]) -> None:
        try:
            if not failures:
                journal.add([work.result(text, pending())])
        except Exception as error:
            failures.append(error)
        with changed:
            waiting.remove(text)
            progress.set_postfix_str(f"${spent:.2f}" if (spent := meter().spent) else "", refresh=False)
            progress.update(not failures)
            changed.notify()

    pool = ThreadPoolExecutor(work.program.threads)
    try:
        for chunk in chunks(texts, len):
            with changed:
                changed.wait_for(lambda: len(waiting) <= 4 * work.program.threads)
                if failures:
                    break
                new = unfinished([text for text in chunk if text not in waiting], journal)
            rows = dict(zip(new, work.program.begin(new, explain=work.explain) if new else (), strict=True))
            journal.add([work.result(text, row) for text, row in rows.items() if not callable(row)])
            later = {text: row for text, row in rows.items() if callable(row)}
            with changed:
                waiting.update(later)
                progress.update(len(chunk) - len(later))
            for text, row in later.items():
                pool.submit(contextvars.copy_context().run, ask, text, row)
        pool.shutdown()  # what is in flight is paid for, so even a failure waits for it
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    if failures:
        raise failures[0]
