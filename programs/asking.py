"""How a program puts a question to its LM."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import dspy

from carp.data import Labels
from carp.errors import CarpError
from carp.lm import PlainAdapter, Run, Throttle, connect, disarm, server_of
from carp.settings import Settings
from carp.shared import Shared

ROUND = "carp_round"
"""A key for `dspy.context`. Each value draws new samples, where the cache would replay an invalid answer."""

_connecting = threading.Lock()


@dataclass
class Asker(Shared):
    """The LM that a program was compiled with. It answers unless `set_lm` bound another to the predictor.

    It is never DSPy's global LM, so a user's `dspy.configure` cannot send texts anywhere. It stays out of
    DSPy's saved state.
    """

    labels: Labels
    settings: Settings
    default: dspy.BaseLM | None = field(default=None, repr=False)
    needs: Literal["server", "consent"] | None = None
    """What only the user may give: the address of a folder's server, or leave to use a stranger's choice of API."""

    def __post_init__(self) -> None:
        self.throttle = Throttle(self.settings.threads)
        self.seconds_a_token = 0.0
        """Of a local model, once an estimate has timed it."""

    @property
    def name(self) -> str:
        return self.default.model if self.default else self.settings.lm

    @classmethod
    def using(cls, labels: Labels, settings: Settings, lm: str | dspy.BaseLM | None, api_base: str | None) -> Asker:
        """With the user's own LM object, or else the one that the settings name."""
        if isinstance(lm, dspy.BaseLM):
            return cls(labels, settings, lm)
        return cls(labels, settings, connect(settings.lm, api_base) if api_base else None)

    def lm(self, predictor: dspy.Predict) -> dspy.BaseLM:
        with _connecting:
            if predictor.lm is None and self.default is None:
                lm = connect(self.settings.lm)
                if self.needs == "consent":
                    raise CarpError(
                        f"This program from the Hub would send your texts to {self.settings.lm}. "
                        f"Allow that with --lm {self.settings.lm}, or name another LM."
                    )
                if self.needs == "server" and not server_of(lm):
                    raise CarpError(
                        f"This program was compiled against {self.settings.lm} on a server, and a program folder "
                        "never says where texts go. Give the address with --api-base URL, or another LM with --lm."
                    )
                self.default = lm
        return predictor.lm or self.default

    def ask(
        self,
        predictor: dspy.Predict,
        demos: Sequence[Mapping[str, Any]],
        inputs: Mapping[str, str],
        votes: int = 1,
        retry: int = 0,
        offered: Sequence[int] | None = None,
        among: range | None = None,
    ) -> list[Run]:
        """The runs of one call, or those `among` its votes. Demos that an optimiser chose go before the given ones."""
        settings, among = self.settings, among or range(votes)
        adapter = PlainAdapter(self.labels, settings.context, self.throttle, offered)
        temperature = settings.temperature if votes > 1 else 0.7 if retry else 0.0
        config = {
            "votes": among,
            "temperature": temperature,
            "max_tokens": settings.max_tokens,
            "seed": (settings.seed if temperature else 0, retry, dspy.settings.get(ROUND, 0)),
        }
        inputs = {name: disarm(value) for name, value in inputs.items()}  # optimisers put traces into their prompts
        with dspy.context(adapter=adapter):
            predictor(
                **inputs, demos=[*predictor.demos, *demos], config=config | predictor.config, lm=self.lm(predictor)
            )
        return adapter.runs
