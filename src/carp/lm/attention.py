"""Attention over part of a sequence. With each result comes the log of its sum of weights, so parts merge exactly.

A query is `(1, heads, tokens, width)`, and `pairs` stacks the keys and values: `(2, key heads, slots, width)`.
"""

import torch
from torch import Tensor

HIDDEN = -1e9
"""Added to a score. Unlike minus infinity, it leaves a finite result where a token sees nothing of a part."""
LONG = 256
"""Slots. From here on, a CPU's bf16 products beat its fused kernel, which gains nothing from bf16."""
CHUNK = 128
"""Tokens whose scores are held at once."""

Attended = tuple[Tensor, Tensor]


def attend(query: Tensor, pairs: Tensor, mask: Tensor | None, causal: bool, scale: float) -> Attended:
    """In fp32. Without a mask, `causal` tokens are the slots themselves, and each sees those before it."""
    # oneDNN would compile a product for each new shape, and masked parts grow with every step.
    if query.is_cpu and (pairs.dtype == torch.float32 or pairs.shape[2] < LONG or mask is not None):
        key, value = pairs.float().chunk(2)
        return torch._scaled_dot_product_flash_attention_for_cpu(
            query.float(), key, value, is_causal=causal and mask is None, attn_mask=mask, scale=scale
        )
    return in_chunks(query, pairs, mask, causal, scale)


def in_chunks(query: Tensor, pairs: Tensor, mask: Tensor | None, causal: bool, scale: float) -> Attended:
    """With plain products, on any device. Heads that share their keys go through them together."""
    outputs, totals = [], []
    for start in range(0, query.shape[2], CHUNK):
        chunk = query[:, :, start : start + CHUNK]
        end = start + chunk.shape[2]
        key, value = pairs[:, :, :end] if causal and mask is None else pairs
        scores = ((chunk * scale).reshape(len(key), -1, key.shape[2]) @ key.mT).view(*chunk.shape[:3], -1)
        if mask is not None:
            scores += mask[start:end]
        elif causal:
            scores[..., start:] += scores.new_full((end - start,) * 2, HIDDEN).triu(1)
        weights = scores.softmax(-1)
        outputs.append((weights.view(len(key), -1, key.shape[1]) @ value).view(*chunk.shape[:3], -1))
        totals.append(scores.amax(-1).float() - weights.amax(-1).float().log())
    return torch.cat(outputs, 2).float(), torch.cat(totals, 2)
