"""Read an LM's answer: its fields, its label and that label's probability. Nothing here guesses."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np
from dspy import lm15

from carp.data import Labels, fold

CUT_OFF = " …"
"""Ends a field that ran out of tokens."""

MARKER = re.compile(r"(?P<line>^[ \t*_#>\d.)-]*)?\b(?P<name>input|clues|reasoning|label)[*_ ]*:[*_]*", re.I | re.M)
DECORATION = " \t*_`\"'“”‘’«»[]()<>.,;:!。！"


def read_fields(completion: str, text: str) -> dict[str, tuple[int, int]]:
    """Where each field's value starts and ends in a completion. A later field of a name replaces an earlier.

    A marker counts at the start of a line, and in capitals within one. The model may be echoing a marker that
    is in `text`, so such a one never counts within a line, and never replaces another.
    """
    folded = fold(text)
    markers = [
        marker
        for marker in MARKER.finditer(completion)
        if marker["line"] is not None or (marker["name"].isupper() and f"{fold(marker['name'])}:" not in folded)
    ]
    spans: dict[str, tuple[int, int]] = {}
    for marker, end in zip(markers, [*(m.start() for m in markers[1:]), len(completion)], strict=False):
        name = marker["name"].lower()
        if name == "input" and "label" in spans:
            break  # the model went on to invent another example
        if name not in spans or fold(completion[marker.start() : end]) not in folded:
            spans[name] = marker.end(), end
    return spans


def read_label(answer: str, labels: Labels) -> int | None:
    """The label that an answer's first line names in full, apart from emphasis, punctuation or an aside."""
    line = next(iter(answer.strip().splitlines()), "")
    for candidate in (line, re.sub(r"\s+\([^()]*\)\W*$", "", line)):
        spare = (len(candidate) - len(candidate.lstrip(DECORATION)), len(candidate) - len(candidate.rstrip(DECORATION)))
        cuts = sorted(((a, b) for a in range(min(spare[0], 8) + 1) for b in range(min(spare[1], 8) + 1)), key=sum)
        for left, right in cuts:  # the least first, as a label may itself end in punctuation
            if (column := labels.meant_by(candidate[left : len(candidate) - right])) is not None:
                return column
    return None


def label_probabilities(
    tokens: Sequence[lm15.TokenLogprob], tail: str, chosen: int, spellings: Mapping[str, int], size: int
) -> np.ndarray | None:
    """A distribution over labels from a provider's token probabilities, or None if they miss the label.

    `tail` is the completion from the label on. At each of the label's tokens, an alternative gives its
    probability to the labels that it would have begun to spell.
    """
    start = "".join(token.token for token in tokens).rfind(tail.strip())
    if start < 0:
        return None
    shares, written, mass, offset = np.zeros(size), "", 1.0, 0
    for token in tokens:
        offset += len(token.token)
        if offset <= start:
            continue
        so_far = fold(written.lstrip(DECORATION + "\n"))
        if so_far and not any(name != so_far and name.startswith(so_far) for name in spellings):
            break
        for other in token.top:
            begun = fold((written + other.token).strip(DECORATION + "\n"))
            if other.token != token.token and begun:
                whole = {spellings[begun]} if begun in spellings else None
                columns = list(whole or {at for name, at in spellings.items() if name.startswith(begun)})
                shares[columns] += mass * math.exp(other.logprob) / max(len(columns), 1)
        mass *= math.exp(token.logprob)
        written += token.token
    shares[chosen] += mass
    return shares / shares.sum() if shares.sum() > 0 else None
