"""Keys and values as a tree of segments, and two ways for a step's tokens to attend to them.

Shapes are as in `carp.lm.attention`. `places` has the position of each token of the step.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from carp.lm.attention import HIDDEN, Attended, attend, in_chunks

GROUP = 128
"""Tokens of different texts that attend in one call on a GPU. Each is scored against the keys of them all."""

Layers = tuple[Tensor, ...]


@dataclass(eq=False)
class Segment:
    """Keys and values, each token in a slot of its own. Its tokens see all of the segments above it."""

    above: Segment | None
    tokens: tuple[int, ...]
    """Of the prompt. Written tokens take the slots after them."""
    room: int = 0
    positions: list[int] = field(default_factory=list)
    blocks: dict[tuple[int, int], Tensor] = field(default_factory=dict)
    """All layers' slots in one allocation for each shape of head, so that freeing them leaves no holes."""

    def __post_init__(self) -> None:
        self.start: int = self.above.end if self.above else 0
        self.end: int = self.start + len(self.tokens)

    def slots(self, layers: int, like: Tensor) -> Tensor:
        """Every layer's slots for such pairs. Those of this step's tokens come last."""
        (_, heads, _, width), used = like.shape, len(self.positions)
        block = old = self.blocks.get((heads, width))
        if block is None or block.shape[3] < used:
            block = self.blocks[heads, width] = like.new_empty(layers, 2, heads, used + self.room, width)
            if old is not None:
                block[..., : old.shape[3], :] = old
        return block[..., :used, :]


@dataclass(frozen=True)
class Span:
    """Tokens of a step that attend to one segment: its own, or those below it."""

    segment: Segment
    tokens: slice
    own: bool
    mask: Tensor | None = None
    """Without one, own tokens see those before them, and the others see all."""

    @property
    def size(self) -> int:
        return self.tokens.stop - self.tokens.start


def _outside(window: int, places: Tensor, positions: list[int]) -> Tensor:
    distance = places[:, None] - places.new_tensor(positions)
    return HIDDEN * ((distance < 0) | (distance >= window))


@dataclass
class Apart:
    """One call for each segment, and an exact merge. It does the least arithmetic, which suits a CPU."""

    spans: Sequence[Span]
    places: Tensor
    layers: int

    def __call__(self, layer: int, query: Tensor, pairs: Tensor, scale: float, window: int | None) -> Tensor:
        def read(span: Span) -> Attended:
            held, mask = span.segment.slots(self.layers, pairs)[layer], span.mask
            if span.own:
                held[:, :, -span.size :] = pairs[:, :, span.tokens]
            if window:
                outside = _outside(window, self.places[span.tokens], span.segment.positions)
                mask = outside if mask is None else outside + mask
            return attend(query[:, :, span.tokens], held, mask, span.own, scale)

        own = (read(span) for span in self.spans if span.own)
        output, total = (torch.cat(parts, 2) for parts in zip(*own, strict=True))
        for span in (span for span in self.spans if not span.own):
            (more, weight), so_far = read(span), total[:, :, span.tokens]
            output[:, :, span.tokens].lerp_(more, (weight - so_far).sigmoid_()[..., None])
            so_far.copy_(so_far.logaddexp(weight))
        return output


@dataclass
class Group:
    """Neighbouring tokens of a step. They attend in one call, to the slots of all their segments in a row."""

    tokens: slice
    spans: Sequence[Span]
    """Those that hold any of the tokens, each after the spans of the segments above it."""
    places: Tensor
    masks: dict[int | None, Tensor] = field(default_factory=dict)
    """For each window."""

    def __post_init__(self) -> None:
        self.segments = list(dict.fromkeys(span.segment for span in self.spans))

    def __call__(self, query: Tensor, pairs: Tensor, scale: float, window: int | None) -> Tensor:
        if len(self.places) > GROUP and self.spans[-1].mask is None and not window:
            from torch.nn.attention.bias import causal_lower_right

            # One long segment, such as the demos, goes through the fused kernel and needs no mask in memory.
            causal = causal_lower_right(query.shape[2], pairs.shape[2])
            return scaled_dot_product_attention(query, pairs[:1], pairs[1:], causal, scale=scale, enable_gqa=True)
        if window not in self.masks:
            self.masks[window] = self._mask(window).to(query.dtype)
        return in_chunks(query, pairs, self.masks[window], False, scale)[0].to(query.dtype)

    def _mask(self, window: int | None) -> Tensor:
        seen = {part: torch.zeros(len(self.places), len(part.positions), dtype=torch.bool) for part in self.segments}
        for span in self.spans:
            first, last = span.tokens.start - self.tokens.start, span.tokens.stop - self.tokens.start
            rows = seen[span.segment][max(first, 0) : last].fill_(True)
            if span.own:
                rows &= rows.tril() if span.mask is None else span.mask == 0
        mask = HIDDEN * ~torch.cat([*seen.values()], 1).to(self.places.device)
        return mask + _outside(window, self.places, [at for part in seen for at in part.positions]) if window else mask


@dataclass
class Together:
    """One call for each group of texts. It makes the fewest calls, which suits a GPU."""

    spans: Sequence[Span]
    places: Tensor
    layers: int
    views: dict[torch.Size, tuple[dict[Segment, Layers], list[Layers]]] = field(default_factory=dict)
    """For each shape of pairs: all the slots of each segment, and the new ones of each own span."""

    def __post_init__(self) -> None:
        self.own, cuts = [span for span in self.spans if span.own], [0]
        for span in self.own[1:]:  # a segment's own tokens are never parted
            if span.tokens.stop > cuts[-1] + GROUP:
                cuts.append(span.tokens.start)
        self.groups = []
        for start, stop in pairwise([*cuts, len(self.places)]):
            spans = [span for span in reversed(self.spans) if span.tokens.start < stop and span.tokens.stop > start]
            self.groups.append(Group(slice(start, stop), spans, self.places[start:stop]))

    def __call__(self, layer: int, query: Tensor, pairs: Tensor, scale: float, window: int | None) -> Tensor:
        if pairs.shape not in self.views:
            slots = {span.segment: span.segment.slots(self.layers, pairs) for span in self.spans}
            new = [slots[span.segment][..., -span.size :, :].unbind() for span in self.own]
            self.views[pairs.shape] = {segment: block.unbind() for segment, block in slots.items()}, new
        held, new = self.views[pairs.shape]
        torch._foreach_copy_([views[layer] for views in new], pairs.split([span.size for span in self.own], 2))
        outputs = [
            group(query[:, :, group.tokens], torch.cat([held[at][layer] for at in group.segments], 2), scale, window)
            for group in self.groups
        ]
        return torch.cat(outputs, 2)
