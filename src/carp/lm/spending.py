"""What requests cost: a running count, and a hard cap that counts the requests in flight."""

import functools
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from dspy.clients.model_metadata import model_info, rate

from carp.errors import CarpError, ProviderStop
from carp.journal import Journal
from carp.settings import LOCAL

PIECE = re.compile(r"[A-Z]?[a-z]{1,9}|[A-Z]{1,4}|\d{1,3}|[!-/:-@\[-`{-~]{1,2}|[^\W\u2e80-\uffff]{1,3}|\S")


def likely_tokens(text: str) -> int:
    """About as many as the usual byte-pair vocabularies make of a text. A provider's own is not at hand."""
    return len(PIECE.findall(text))


@dataclass(frozen=True)
class Price:
    """Dollars for a million tokens."""

    prompt: float
    completion: float

    @classmethod
    @functools.cache
    def listed(cls, model: str) -> Price | None:
        """From the list that ships with DSPy. A model in this process is free."""
        if model.startswith(LOCAL):
            return cls(0, 0)
        provider, _, name = model.partition("/")
        known = model_info(provider, name) if name else model_info("openai", model)
        prompt, completion = rate(known, "input_cost_per_token"), rate(known, "output_cost_per_token")
        return None if prompt is None or completion is None else cls(prompt * 1e6, completion * 1e6)

    @classmethod
    def given(cls, price: str | tuple[float, float]) -> Price:
        try:
            prompt, completion = map(float, price.split(",") if isinstance(price, str) else price)
            if prompt >= 0 and completion >= 0:
                return cls(prompt, completion)
        except TypeError, ValueError:
            pass
        raise CarpError(f"--price is {price!r}. Give dollars for a million tokens in and out, such as 0.15,0.60.")

    def of(self, prompt_tokens: float, completion_tokens: float) -> float:
        return (self.prompt * prompt_tokens + self.completion * completion_tokens) / 1e6


@dataclass
class Usage:
    requests: float = 0
    prompt_tokens: float = 0
    completion_tokens: float = 0

    def add(self, other: Usage, times: float = 1) -> None:
        self.requests += times * other.requests
        self.prompt_tokens += times * other.prompt_tokens
        self.completion_tokens += times * other.completion_tokens


@dataclass
class Meter:
    """Counts the requests that are sent within `running`. Answers from the cache are free."""

    cap: float | None = None
    prices: dict[str, Price | None] = field(default_factory=dict)
    """By model, in place of the listed ones."""
    rehearsal: bool = False
    """Nothing is sent: each request is counted, and gets a stand-in answer."""
    dollars: float = 0.0
    usage: Usage = field(default_factory=Usage)

    def __post_init__(self) -> None:
        if self.cap is not None and not self.cap >= 0:
            raise CarpError(f"--max-cost is {self.cap}. Give the most dollars that may be spent.")
        self._recorded = 0.0
        self._changed = threading.Condition()
        self._journal: Journal | None = None
        self._held: list[float] = []
        self._excess: float | None = None
        """The most that a request has cost, over what was held for it: a provider may add hidden tokens."""

    @classmethod
    def for_model(cls, model: str, cap: float | None, price: str | tuple[float, float] | None) -> Meter:
        return cls(cap, {} if price is None else {model: Price.given(price)})

    def resume(self, journal: Journal) -> None:
        """Go on from what a journal has spent, and keep in it the most that may have been spent at any moment."""
        self._journal, self.dollars, self._excess = journal, journal.fact("dollars", 0.0), journal.fact("excess")

    @contextmanager
    def running(self) -> Iterator[Meter]:
        token = _meter.set(self)
        try:
            yield self
        finally:
            _meter.reset(token)

    @property
    def spent(self) -> float | None:
        """Dollars, unless a model has no price."""
        return None if None in self.prices.values() else self.dollars

    def price(self, model: str, flag: str = "--price") -> Price | None:
        if model not in self.prices:
            self.prices[model] = Price.listed(model)
        if self.cap is not None and self.prices[model] is None:
            raise CarpError(
                f"--max-cost needs the price of {model}, which is not known. Give it with {flag} IN,OUT, "
                "in dollars for a million tokens."
            )
        return self.prices[model]

    @contextmanager
    def request(self, model: str, most: Usage) -> Iterator[Usage]:
        """Hold the `most` that a request can cost while it is in flight. The caller fills in what it used."""
        price = self.price(model) or Price(0, 0)
        bound, used = price.of(most.prompt_tokens, most.completion_tokens), Usage()
        with self._changed:
            while self.cap is not None and bound and not self._fits(bound, self.cap):
                if not self._held:
                    raise ProviderStop(
                        f"Stopped at ${self.dollars:.4f}, as one more request could pass --max-cost {self.cap:g}. "
                        "What is finished is kept: with a higher --max-cost, the same command resumes."
                    )
                self._changed.wait()
            self._record(bound)
            self._held.append(bound)
        try:
            yield used
        finally:
            with self._changed:
                cost = price.of(used.prompt_tokens, used.completion_tokens)
                self._held.remove(bound)
                self.usage.add(used)
                self.dollars += cost
                if cost and bound:
                    self._excess = max(self._excess or 1.0, cost / bound)
                self._changed.notify_all()
                self._record()

    def _record(self, more: float = 0.0) -> None:
        if (
            self._journal
            and (most := self.dollars + (sum(self._held) + more) * (self._excess or 1.0)) != self._recorded
        ):
            self._journal.record(dollars=most, excess=self._excess)
            self._recorded = most

    def _fits(self, bound: float, cap: float) -> bool:
        """Until one bill has been seen, requests go one at a time."""
        if self._excess is None and self._held:
            return False
        return self.dollars + (sum(self._held) + bound) * (self._excess or 1.0) <= cap


_meter: ContextVar[Meter | None] = ContextVar("meter", default=None)


def meter() -> Meter:
    """The one that is running, or one that nobody reads."""
    return _meter.get() or Meter()
