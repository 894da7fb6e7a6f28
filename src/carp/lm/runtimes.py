"""Run a Hugging Face model one step at a time, for many continuations of many prompts at once.

A `Cursor` is a place in the text that follows a prompt. Cursors never change, so any number of votes and
candidate labels can carry on from the same one.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

Cursor = Any
Parts = tuple[tuple[int, ...], ...]
"""A prompt's tokens, in runs that other prompts may start with too, and last its own."""


@dataclass(frozen=True)
class Feed:
    """Append `tokens` at `cursor`, and return the logits that follow the last `wanted` of them."""

    cursor: Cursor
    tokens: Sequence[int]
    wanted: int = 1


Step = tuple[Cursor, Tensor]


class Runtime(Protocol):
    def start(self, prompt: Parts, room: int) -> tuple[Cursor, list[int]]:
        """A cursor for a prompt, and the tokens to feed there first. About `room` more will follow."""

    def advance(self, feeds: Sequence[Feed]) -> list[Step]:
        """For each feed, the cursor after it and its logits."""


class PlainRuntime:
    """For a decoder that cannot be packed, such as one with recurrent layers: each feed runs alone."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def start(self, prompt: Parts, room: int) -> tuple[Cursor, list[int]]:
        *tokens, last = chain(*prompt)
        return self._run(None, tokens)[0], [last]

    def advance(self, feeds: Sequence[Feed]) -> list[Step]:
        steps = []
        for feed in feeds:
            cache, rows = copy.deepcopy(feed.cursor), []
            for token in feed.tokens:  # recurrent layers continue by one token at a time
                cache, logits = self._run(cache, [token])
                rows.append(logits)
            steps.append((cache, torch.stack(rows[-feed.wanted :])))
        return steps

    def _run(self, cache: Any, tokens: Sequence[int]) -> Step:
        output = self.model(torch.tensor([tokens], device=self.model.device), cache=cache, use_cache=True)
        return output.cache, output.logits[0, -1].float().cpu()


class EncoderDecoderRuntime:
    """For models such as T5. A prompt is encoded once; the short answers are decoded anew in each batch."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def start(self, prompt: Parts, room: int) -> tuple[Cursor, list[int]]:
        states = self.model.get_encoder()(torch.tensor([[*chain(*prompt)]], device=self.model.device))
        return (states.last_hidden_state[0], ()), [self.model.generation_config.decoder_start_token_id]

    def advance(self, feeds: Sequence[Feed]) -> list[Step]:
        cursors = [(feed.cursor[0], (*feed.cursor[1], *feed.tokens)) for feed in feeds]
        states = [states for states, _ in cursors]
        logits = self.model(
            encoder_outputs=(pad_sequence(states, batch_first=True),),
            attention_mask=pad_sequence([torch.ones_like(s[:, 0]) for s in states], batch_first=True).long(),
            decoder_input_ids=pad_sequence(
                [torch.tensor(answer, device=self.model.device) for _, answer in cursors], batch_first=True
            ),
            use_cache=False,
        ).logits
        return [
            (cursor, row[len(cursor[1]) - feed.wanted : len(cursor[1])].float().cpu())
            for feed, cursor, row in zip(feeds, cursors, logits, strict=True)
        ]
