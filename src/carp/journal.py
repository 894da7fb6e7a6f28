"""A job's durable record, in SQLite beside its output: what it is, what it has spent, and each finished text."""

import hashlib
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from carp.errors import CarpError

FORMAT = 1
SCHEMA = f"""
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value);
CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, failed INTEGER, result BLOB);
INSERT OR IGNORE INTO facts VALUES ('format', {FORMAT});
"""


def key_of(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()


class Journal:
    """Any thread may use it, and one process at a time."""

    def __init__(self, path: Path) -> None:
        self.path, self.keep = path, True
        self._lock = threading.Lock()
        self._database = sqlite3.connect(path, timeout=0.5, check_same_thread=False)

    @classmethod
    @contextmanager
    def beside(cls, out: Path) -> Iterator[Journal]:
        """It is removed at the end unless it holds work and `keep` is still set."""
        out = out.resolve()
        out.parent.mkdir(parents=True, exist_ok=True)
        path = out.with_name(f"{out.name}.journal")
        path.touch(0o600)
        journal = cls(path)
        try:
            with journal._transaction() as database:
                database.executescript(SCHEMA)
            if (version := journal.fact("format")) != FORMAT:
                raise CarpError(f"{path} has format {version}, and this release reads {FORMAT}. Upgrade dspy-carp.")
        except CarpError:
            journal._database.close()
            raise
        try:
            yield journal
        finally:
            with suppress(CarpError):
                journal.keep &= journal.has_work()
            with journal._lock:
                journal._database.close()
            if not journal.keep:
                path.unlink()

    def fact(self, name: str, default: Any = None) -> Any:
        with self._transaction() as database:
            return (database.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone() or [default])[0]

    def record(self, **facts: str | float | None) -> None:
        with self._transaction() as database:
            database.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", facts.items())

    def add(self, results: Iterable[tuple[bytes, bool, bytes]]) -> None:
        """Each is a text's key, whether it failed, and its result."""
        with self._transaction() as database:
            database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", results)

    def results(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        with self._transaction() as database:
            marks = ",".join("?" * len(keys))
            return dict(database.execute(f"SELECT key, result FROM results WHERE key IN ({marks})", keys))

    def has_work(self) -> bool:
        with self._transaction() as database:
            any_result = database.execute("SELECT 1 FROM results LIMIT 1").fetchone()
        return bool(any_result or self.fact("dollars"))

    def forget(self, failures_only: bool = False) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM results WHERE failed OR NOT ?", [failures_only])
            database.execute("DELETE FROM facts WHERE name != 'format' AND NOT ?", [failures_only])

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._database:
                yield self._database
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise CarpError(f"Another run is working on {self.path}. Wait for it, or stop it.") from error
            raise CarpError(
                f"{self.path} cannot be written ({error}). Free some disk space: the same command resumes."
            ) from error
        except sqlite3.DatabaseError as error:
            raise CarpError(f"{self.path} is no usable journal ({error}). Move it away to start again.") from error
