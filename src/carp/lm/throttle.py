"""As many requests in flight as a provider takes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from dspy.utils.exceptions import LMRateLimitError


class Throttle:
    """Like TCP's window: a rate limit halves it, and each window of answers widens it by one, up to `most`."""

    def __init__(self, most: int) -> None:
        self.most, self.window = most, float(most)
        self.answered = 0
        self._flying = self._cuts = 0
        self._freed = threading.Condition()

    @contextmanager
    def slot(self) -> Iterator[None]:
        with self._freed:
            self._freed.wait_for(lambda: self._flying < int(self.window))
            self._flying += 1
            cuts = self._cuts
        try:
            yield
        except LMRateLimitError:
            with self._freed:
                if cuts == self._cuts:  # requests that were already in flight tell nothing new
                    self.window, self._cuts = max(1.0, self.window / 2), cuts + 1
            raise
        else:
            with self._freed:
                self.window, self.answered = min(self.most, self.window + 1 / self.window), self.answered + 1
        finally:
            with self._freed:
                self._flying -= 1
                self._freed.notify(2)
