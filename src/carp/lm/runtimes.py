"""Run a Hugging Face model one step at a time, for many continuations of many prompts at once.

A `Cursor` is a place in the text that follows a prompt. Cursors never change, so any number of votes and
candidate labels can carry on from the same one.
"""

import copy
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence

Cursor = Any

ALIKE = 32
"""Prompts that start with this many tokens in common have the same instructions."""


@dataclass(frozen=True)
class Feed:
    """Append `tokens` at `cursor`, and return the logits that follow the last `wanted` of them."""

    cursor: Cursor
    tokens: Sequence[int]
    wanted: int = 1


Step = tuple[Cursor, Tensor]


def shared_length(one: Sequence[int], other: Sequence[int]) -> int:
    """How many tokens two prompts start with in common."""
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


class Runtime(Protocol):
    def start(self, prompt: tuple[int, ...], room: int) -> tuple[Cursor, list[int]]:
        """A cursor for a prompt, and the tokens to feed there first. About `room` more will follow."""

    def advance(self, feeds: Sequence[Feed]) -> list[Step]:
        """For each feed, the cursor after it and its logits."""


@dataclass(eq=False)
class Tree:
    """The keys and values of one prompt and of all its continuations, each token in a slot of its own."""

    prompt: tuple[int, ...]
    room: int
    positions: list[int] = field(default_factory=list)
    blocks: dict[tuple[int, int], Tensor] = field(default_factory=dict)
    """All layers' slots in one allocation for each shape of head, so that freeing a tree leaves no holes."""
    lender: "Tree | None" = None
    """An earlier tree whose prompt starts the same way. Its first slots are copied, not computed."""

    def store(self, layer: int, layers: int, key: Tensor, value: Tensor) -> Tensor:
        """Put this step's keys and values in the last slots, and return all that are in use."""
        (_, heads, new, width), used = key.shape, len(self.positions)
        before = used - new
        block = old = self.blocks.get((heads, width))
        if block is None or block.shape[3] < used:
            block = self.blocks[heads, width] = key.new_empty(layers, 2, heads, used + self.room, width)
            if old is not None:
                block[..., :before, :] = old[..., :before, :]
        if self.lender:
            block[layer, ..., :before, :] = self.lender.blocks[heads, width][layer, ..., :before, :]
        block[layer, 0, :, before:used], block[layer, 1, :, before:used] = key[0], value[0]
        return block[layer, ..., :used, :]


@dataclass(frozen=True)
class Span:
    """One tree's tokens in a packed step, and which of its slots each of them may see."""

    tree: Tree
    tokens: slice
    visible: Tensor


def tree_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, spans: list[Span], **options: Any
) -> tuple[Tensor, None]:
    outputs, layers = [], module.config.num_hidden_layers
    exact = query.float() if query.is_cpu else query  # a CPU attends three times as fast in fp32 as in bf16
    for span in spans:
        held = span.tree.store(module.layer_idx, layers, key[:, :, span.tokens], value[:, :, span.tokens]).to(exact)
        visible = span.visible
        if window := options.get("sliding_window"):
            positions = torch.tensor(span.tree.positions, device=visible.device)
            visible = visible & (positions[-len(visible) :, None] - positions < window)
        output = scaled_dot_product_attention(
            exact[:, :, span.tokens], held[:1], held[1:], visible, scale=options.get("scaling"), enable_gqa=True
        )
        outputs.append(output.transpose(1, 2))
    return torch.cat(outputs, dim=1).to(query), None


class PackedRuntime:
    """For ordinary decoders. A step packs all feeds into one row with no padding, a prompt is read once for
    all its continuations, and the start that it shares with a recent prompt is not read again."""

    def __init__(self, model: Any) -> None:
        from transformers import AttentionInterface

        AttentionInterface.register("carp_tree", tree_attention)
        model.set_attn_implementation("carp_tree")
        self.model = model
        self.recent: deque[Tree] = deque(maxlen=3)

    @staticmethod
    def suits(model: Any) -> bool:
        config = model.config
        return (
            model._supports_attention_backend
            and model._supports_sdpa
            and set(getattr(config, "layer_types", None) or ()) <= {"full_attention", "sliding_attention"}
            and not any(getattr(config, name, None) for name in ("attn_logit_softcapping", "kv_lora_rank"))
            and not getattr(model, "_is_stateful", False)
        )

    def start(self, prompt: tuple[int, ...], room: int) -> tuple[Cursor, list[int]]:
        return (Tree(prompt[:-1], room), ()), [prompt[-1]]

    def advance(self, feeds: Sequence[Feed]) -> list[Step]:
        by_tree: dict[Tree, list[int]] = {}
        for at, feed in enumerate(feeds):
            by_tree.setdefault(feed.cursor[0], []).append(at)
        tokens: list[int] = []
        positions: list[int] = []
        spans, cursors, wanted = [], {}, {}
        for tree, members in by_tree.items():
            first, stem = len(tokens), len(tree.prompt)
            if not tree.positions:
                tokens += tree.prompt[self._plant(tree) :]
            paths = []
            for at in members:
                feed, path, slot = feeds[at], feeds[at].cursor[1], len(tree.positions)
                tree.positions += range(stem + len(path), stem + len(path) + len(feed.tokens))
                tokens += feed.tokens
                cursors[at] = tree, (*path, *range(slot, len(tree.positions)))
                wanted[at] = range(len(tokens) - feed.wanted, len(tokens))
                paths.append((slot, cursors[at][1]))
            before = len(tree.positions) - (len(tokens) - first)
            visible = torch.zeros(len(tokens) - first, len(tree.positions), dtype=torch.bool)
            visible[:, :stem] = True
            for slot, path in paths:
                visible[slot - before : path[-1] + 1 - before, list(path)] = True
            positions += tree.positions[before:]
            spans.append(Span(tree, slice(first, len(tokens)), visible.tril(before).to(self.model.device)))

        keep = [index for at in range(len(feeds)) for index in wanted[at]]
        ids, places, rows = (torch.tensor(x, device=self.model.device) for x in ([tokens], [positions], keep))
        try:
            logits = self.model(ids, position_ids=places, logits_to_keep=rows, use_cache=False, spans=spans).logits
        except BaseException:
            self.recent.clear()  # a half-written tree must not lend
            raise
        for tree in by_tree:
            tree.lender = None
        parts = logits[0].float().cpu().split([feed.wanted for feed in feeds])
        return [(cursors[at], part) for at, part in enumerate(parts)]

    def _plant(self, tree: Tree) -> int:
        """Give a new tree its prompt's slots, and return how many of them a recent tree can fill."""
        shared = {other: shared_length(other.prompt, tree.prompt) for other in self.recent}
        tree.lender = max(shared, key=shared.__getitem__, default=None)
        tree.positions += range(len(tree.prompt))
        # The new tree takes its lender's place if they are alike, so that each kind of prompt keeps a lender.
        if tree.lender and shared[tree.lender] >= ALIKE:
            self.recent.remove(tree.lender)
        self.recent.append(tree)
        return max(shared.values(), default=0)


class PlainRuntime:
    """For any other decoder, such as one with recurrent layers: each feed runs alone, on the model's cache."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def start(self, prompt: tuple[int, ...], room: int) -> tuple[Cursor, list[int]]:
        return self._run(None, prompt[:-1])[0], [prompt[-1]]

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

    def start(self, prompt: tuple[int, ...], room: int) -> tuple[Cursor, list[int]]:
        states = self.model.get_encoder()(torch.tensor([prompt], device=self.model.device)).last_hidden_state
        return (states[0], ()), [self.model.generation_config.decoder_start_token_id]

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


def runtime_for(model: Any) -> Runtime:
    if model.config.is_encoder_decoder:
        return EncoderDecoderRuntime(model)
    return PackedRuntime(model) if PackedRuntime.suits(model) else PlainRuntime(model)
