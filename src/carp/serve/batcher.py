"""Concurrent requests share the encoder's batches. Rows for the LM wait in a lane of their own."""

import contextvars
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import dspy

from carp.compiler.program import Program
from carp.data.sources import as_text
from carp.lm import Meter
from carp.programs import Pending, Verdict
from carp.programs.base import EMPTY

BATCH = 256
LINGER = 0.002
"""Seconds. Taking requests in and encoding them both need the interpreter, so they go faster in turns."""
LANE_ROWS = 10_000
LANE_CHARACTERS = 100_000_000
"""What may wait for the encoder, and as much again for the LM."""


class Busy(Exception):
    """A lane is full."""


@dataclass
class Lane:
    rows: int = 0
    characters: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def enter(self, texts: list[str]) -> None:
        with self.lock:
            rows, characters = self.rows + len(texts), self.characters + sum(map(len, texts))
            if rows > LANE_ROWS or characters > LANE_CHARACTERS:
                raise Busy
            self.rows, self.characters = rows, characters

    def leave(self, texts: list[str]) -> None:
        with self.lock:
            self.rows, self.characters = self.rows - len(texts), self.characters - sum(map(len, texts))


@dataclass
class Request:
    texts: list[str]
    explain: bool
    answer: Future[list[dict[str, Any]]] = field(default_factory=Future)
    verdicts: dict[str, Verdict] = field(default_factory=lambda: {"": EMPTY})

    def __post_init__(self) -> None:
        self.distinct = [text for text in dict.fromkeys(self.texts) if text]


class Batcher:
    def __init__(self, program: Program, meter: Meter) -> None:
        self.program, self.meter = program, meter
        self.encoder_lane, self.lm_lane = Lane(), Lane()
        self._crowded = False
        self._waiting: deque[Request] = deque()
        self._encoder, self._lm = ThreadPoolExecutor(1), ThreadPoolExecutor(program.threads)
        # In its own thread: OpenMP slows down once a second thread has started workers of its own.
        self._encoder.submit(program.begin, ["Loads the encoder."]).result()

    def submit(self, texts: list[str], explain: bool) -> Future[list[dict[str, Any]]]:
        request = Request([as_text(text).strip() for text in texts], explain)
        self.encoder_lane.enter(request.distinct)
        self._waiting.append(request)
        self._encoder.submit(self._batch)
        return request.answer

    def close(self) -> None:
        """Finish what has been accepted."""
        self._encoder.shutdown()
        self._lm.shutdown()

    def _batch(self) -> None:
        """Whatever gathered while the last batch ran, and what follows it closely if that had company."""
        seen = 0
        while (self._crowded or len(self._waiting) > 1) and seen < len(self._waiting) < BATCH:
            seen = len(self._waiting)
            time.sleep(LINGER)
        requests: list[Request] = []
        texts: list[str] = []
        while self._waiting and len(texts) < BATCH:
            requests.append(self._waiting.popleft())
            texts += requests[-1].distinct
        if not requests:
            return
        self._crowded = len(requests) > 1
        try:
            with self.meter.running(), dspy.context(disable_history=True, trace=None):
                rows = iter(self.program.begin(texts) if texts else ())
                for request in requests:
                    self._dispatch(request, {text: next(rows) for text in request.distinct})
        except Exception as error:
            for request in requests:
                _fail(request, error)
        finally:
            self.encoder_lane.leave(texts)

    def _dispatch(self, request: Request, rows: dict[str, Pending]) -> None:
        if request.explain:
            rows = {text: self.program.explainer.explained(text, row) for text, row in rows.items()}
        request.verdicts |= {text: row for text, row in rows.items() if not callable(row)}
        later = {text: row for text, row in rows.items() if callable(row)}
        try:
            self.lm_lane.enter(list(later))
        except Busy as error:
            return _fail(request, error)
        for text, row in later.items():
            self._lm.submit(contextvars.copy_context().run, self._ask, request, text, row)
        self._answer_if_whole(request)

    def _ask(self, request: Request, text: str, pending: Callable[[], Verdict]) -> None:
        try:
            if not request.answer.done():
                request.verdicts[text] = pending()
                self._answer_if_whole(request)
        except Exception as error:
            _fail(request, error)
        finally:
            self.lm_lane.leave([text])

    def _answer_if_whole(self, request: Request) -> None:
        if len(request.verdicts) > len(request.distinct):
            with suppress(InvalidStateError):
                request.answer.set_result([self.program.fields(request.verdicts[text]) for text in request.texts])


def _fail(request: Request, error: Exception) -> None:
    with suppress(InvalidStateError):
        request.answer.set_exception(error)
