"""Run an ordinary decoder on many continuations of many prompts, packed into one row with no padding.

Prompts and answers form a tree of segments: instructions, demos, and each text with all that is written after it.
A segment is read and held once, and all tokens below it attend to it together.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from carp.lm.attention import HIDDEN
from carp.lm.runtimes import Cursor, Feed, Parts, Step
from carp.lm.tree import Apart, Segment, Span, Together


def tree_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, tree: Apart | Together, **options: Any
) -> tuple[Tensor, None]:
    scale, window = options.get("scaling") or query.shape[-1] ** -0.5, options.get("sliding_window")
    output = tree(module.layer_idx, query, torch.cat([key, value]), scale, window)
    return output.transpose(1, 2).to(query.dtype, memory_format=torch.contiguous_format), None


@dataclass
class Row:
    """One step's tokens, laid out so that all those below a segment are side by side."""

    feeds: Sequence[Feed]

    def __post_init__(self) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.cursors: dict[int, Cursor] = {}
        self.ends: dict[int, int] = {}
        self.fed: dict[Segment, list[int]] = defaultdict(list)
        self.below: dict[Segment | None, dict[Segment, None]] = defaultdict(dict)
        for at, feed in enumerate(self.feeds):
            self.fed[segment := feed.cursor[0]].append(at)
            while segment:
                self.below[segment.above][segment] = None
                segment = segment.above
        self.spans = [span for root in self.below[None] for span in self._lay(root)]

    def _lay(self, segment: Segment) -> Iterator[Span]:
        first, before = len(self.tokens), len(segment.positions)
        if not before:
            self.tokens += segment.tokens
            segment.positions += range(segment.start, segment.end)
        mask = self._feed(segment, before) if segment in self.fed else None
        self.positions += segment.positions[before:]
        if (last := len(self.tokens)) > first:
            yield Span(segment, slice(first, last), own=True, mask=mask)
        for child in self.below[segment]:
            yield from self._lay(child)
        if len(self.tokens) > last:
            yield Span(segment, slice(last, len(self.tokens)), own=False)

    def _feed(self, segment: Segment, before: int) -> Tensor:
        """Give each feed its slots, and return a mask that hides the other continuations from it."""
        paths = []
        for at in self.fed[segment]:
            feed, slot = self.feeds[at], len(segment.positions)
            path = feed.cursor[1]
            segment.positions += range(segment.end + len(path), segment.end + len(path) + len(feed.tokens))
            self.tokens += feed.tokens
            self.cursors[at], self.ends[at] = (segment, (*path, *range(slot, len(segment.positions)))), len(self.tokens)
            paths.append((slot, self.cursors[at][1]))
        visible = torch.zeros(len(segment.positions) - before, len(segment.positions), dtype=torch.bool)
        visible[:, : len(segment.tokens)] = True
        for slot, path in paths:
            visible[slot - before : path[-1] + 1 - before, list(path)] = True
        return HIDDEN * ~visible.tril(before)


class PackedRuntime:
    """Keeps up to `spare` tokens of the latest instructions and demos, for prompts that are yet to come."""

    def __init__(self, model: Any, spare: int) -> None:
        from transformers import AttentionInterface

        AttentionInterface.register("carp_tree", tree_attention)
        model.set_attn_implementation("carp_tree")
        self.model, self.spare = model, spare
        self.attention = Apart if model.device.type == "cpu" else Together
        self.shared: WeakValueDictionary[tuple[Segment | None, tuple[int, ...]], Segment] = WeakValueDictionary()
        self.recent: dict[Segment, None] = {}

    @staticmethod
    def suits(model: Any) -> bool:
        config = model.config
        return (
            not config.is_encoder_decoder
            and model._supports_attention_backend
            and model._supports_sdpa
            and set(getattr(config, "layer_types", None) or ()) <= {"full_attention", "sliding_attention"}
            and not any(getattr(config, name, None) for name in ("attn_logit_softcapping", "kv_lora_rank"))
            and not getattr(model, "_is_stateful", False)
        )

    def start(self, prompt: Parts, room: int) -> tuple[Cursor, list[int]]:
        *common, own = prompt
        segment = None
        for tokens in common:
            segment = self.shared.setdefault((segment, tokens), Segment(segment, tokens))
            self.recent[segment] = self.recent.pop(segment, None)
        while len(self.recent) > len(common) and sum(len(kept.tokens) for kept in self.recent) > self.spare:
            del self.recent[next(iter(self.recent))]
        return (Segment(segment, own[:-1], room), ()), [own[-1]]

    def advance(self, feeds: Sequence[Feed]) -> list[Step]:
        try:
            row = Row(feeds)
            keep = [place for at, feed in enumerate(feeds) for place in range(row.ends[at] - feed.wanted, row.ends[at])]
            ids, places, rows = (torch.tensor(x, device=self.model.device) for x in (row.tokens, row.positions, keep))
            tree = self.attention(row.spans, places, self.model.config.get_text_config().num_hidden_layers)
            options = {"logits_to_keep": rows, "use_cache": False, "tree": tree}
            logits = self.model(ids[None], position_ids=places[None], **options).logits
        except BaseException:  # half-written segments must not be found again
            self.shared.clear()
            self.recent.clear()
            raise
        parts = logits[0].float().cpu().split([feed.wanted for feed in feeds])
        return [(row.cursors[at], part) for at, part in enumerate(parts)]
