"""Write one answer with a local model: each field on a line of its own, then the score of every label.

An answer is a generator that asks for steps of the model. The engine runs many of them in one batch.
"""

import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from carp.lm.parsing import CUT_OFF
from carp.lm.runtimes import Cursor, Feed, Step
from carp.models import as_plain_text

CANDIDATES = 64
"""Tokens that sampling and quoting choose among."""


@dataclass(frozen=True)
class Line:
    """One field of an answer. The model never writes the prefix, so it cannot get the layout wrong."""

    prefix: str
    max_tokens: int = 0
    quotes: str | None = None
    """If set, the line can only be a list of passages from this text."""
    choices: Sequence[str] = ()
    """If set, the line is whichever of these scores best as a whole."""


@dataclass
class Answer:
    text: str = ""
    tokens: int = 0
    cut_off: bool = False
    scores: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Writer:
    tokenizer: Any
    end_tokens: frozenset[int]
    temperature: float
    generator: torch.Generator

    def free_text(self, cursor: Cursor, pending: list[int], most: int) -> Generator[list[Feed], list[Step], Answer]:
        """A plain completion, for callers such as optimisers that bring their own layout."""
        tokens: list[int] = []
        while len(tokens) < most:
            [(cursor, logits)] = yield [Feed(cursor, pending)]
            pending = self._ranked(logits[-1])[:1]
            if pending[0] in self.end_tokens:
                break
            tokens += pending
        return Answer(self._decode(tokens), len(tokens), cut_off=len(tokens) == most)

    def form(
        self, cursor: Cursor, pending: list[int], lines: Sequence[Line]
    ) -> Generator[list[Feed], list[Step], Answer]:
        answer = Answer()
        for line in lines:
            prefix = f"\n{line.prefix}" if answer.text else line.prefix
            pending = pending + (self._continuing if answer.text else self._encode)(prefix)
            if line.choices:
                answer.scores = yield from self._score(cursor, pending, line)
                answer.text += f"{prefix} {max(answer.scores, key=answer.scores.__getitem__)}"
                answer.tokens += 1
                continue
            tokens: list[int] = []
            while len(tokens) < line.max_tokens:
                [(cursor, logits)] = yield [Feed(cursor, pending)]
                pending = self._next(logits[-1], tokens, line)
                tokens += pending
                if not pending or self._ends_late(tokens, line):
                    break
            ran_out = len(tokens) >= line.max_tokens
            answer.text += f"{prefix} {self._decode(tokens).strip()}{CUT_OFF * ran_out}"
            answer.tokens += len(tokens)
        return answer

    def _score(
        self, cursor: Cursor, pending: list[int], line: Line
    ) -> Generator[list[Feed], list[Step], dict[str, float]]:
        """The log-probability of each whole choice and then an end, so `time` gains nothing from `timer`."""
        [(cursor, first)] = yield [Feed(cursor, pending)]
        spelled = [self._continuing(f" {choice}", line.prefix) for choice in line.choices]
        steps = yield [Feed(cursor, tokens, wanted=len(tokens)) for tokens in spelled]
        ends = list({*self.end_tokens, *self._continuing("\n"), *self._continuing(".")})
        scores = {}
        for choice, tokens, (_, logits) in zip(line.choices, spelled, steps, strict=True):
            logprobs = torch.cat([first, logits]).log_softmax(-1)
            scores[choice] = float(logprobs[range(len(tokens)), tokens].sum() + logprobs[-1, ends].logsumexp(0))
        return scores

    def _next(self, logits: Tensor, tokens: list[int], line: Line) -> list[int]:
        """The best token that the line allows, or none to end it."""
        written = self._decode(tokens)
        for token in self._ranked(logits):
            text = self._decode([*tokens, token])
            if token in self.end_tokens or "\n" in text:
                kept = text.split("\n")[0]
                if kept.strip() and (line.quotes is None or is_quoting(f"{kept};", line.quotes)):
                    return self._continuing(kept[len(written) :])
            elif text != written and (line.quotes is None or is_quoting(text, line.quotes)):
                return [token]
        return []

    def _ends_late(self, tokens: list[int], line: Line) -> bool:
        """Past half of its tokens, a line stops at the first full stop or passage, before it can be cut off."""
        ending = self._decode(tokens[-2:]).rstrip("\"'")
        return len(tokens) > line.max_tokens // 2 and ending.endswith(";" if line.quotes else ".")

    def _ranked(self, logits: Tensor) -> list[int]:
        """The likeliest tokens, best first. With Gumbel noise, that order is a sample without replacement."""
        values, tokens = logits.topk(min(CANDIDATES, len(logits)))
        if self.temperature > 0:
            noise = -torch.empty(len(values)).exponential_(generator=self.generator).log()
            tokens = tokens[(values / self.temperature + noise).argsort(descending=True)]
        return tokens.tolist()

    def _encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(as_plain_text(text, self.tokenizer), add_special_tokens=False)

    def _continuing(self, text: str, after: str = "a") -> list[int]:
        """The tokens of `text` in mid-answer, where some tokenizers spell it otherwise than at the start."""
        return self._encode(after + text)[len(self._encode(after)) :]

    def _decode(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)


def is_quoting(written: str, text: str) -> bool:
    """Whether `written` can grow into different passages of `text`, set apart by semicolons."""
    *whole, last = [part.strip().lower() for part in written.rstrip("\ufffd").split(";")]
    text = text.lower()
    start, end = r"(?<![a-z0-9])", r"(?![a-z0-9])"
    return (
        all(re.search(r"\w", part) and re.search(start + re.escape(part) + end, text) for part in whole)
        and len(set(whole)) == len(whole)
        and "  " not in written
        and re.search(start + re.escape(last), text) is not None
    )
