"""A text's keywords: what a masked LM would put in a template's blank (equation 1 of the concept paper)."""

import functools
import re
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from carp import hardware
from carp.batching import CHARACTERS_PER_TOKEN, padded, read_in_batches
from carp.errors import CarpError
from carp.knowledge.vectors import as_term
from carp.models import as_plain_text, pretrained
from carp.shared import Shared


def fill(template: str, text: str, mask: str) -> str:
    """In one pass, so that braces in the text stay as they are."""
    return re.sub(r"\{text\}|\{mask\}", lambda slot: text if slot[0] == "{text}" else mask, template).strip()


class MaskedLM(Shared):
    """Reads the first `max_tokens` tokens of a text, and all of the template."""

    def __init__(self, name: str, max_tokens: int) -> None:
        self.name, self.max_tokens = name, max_tokens
        self.tokenizer = pretrained("AutoTokenizer", name, "--masked-lm")
        if self.tokenizer.mask_token is None:
            raise CarpError(f"{name} is not a masked LM. Name one such as FacebookAI/roberta-base with --masked-lm.")
        self._lock = threading.Lock()

    @functools.cached_property
    def terms(self) -> list[str]:
        """Each token under the graph's name for it: no word-start mark, and lower case (the paper's Figure 3)."""
        tokens = [[token] for token in range(len(self.tokenizer))]
        return [as_term(name) or "" for name in self.tokenizer.batch_decode(tokens, skip_special_tokens=True)]

    @functools.cached_property
    def model(self) -> Any:
        return hardware.for_inference(
            lambda: pretrained("AutoModelForMaskedLM", self.name, "--masked-lm"), lambda _: None
        )

    def fillers(
        self, texts: Sequence[str], template: str, count: int, title: str | None = None, among: Sequence[int] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each text, the `count` likeliest tokens for the blank and their probabilities, `among` some if given."""
        count = min(count, len(among or self.terms))
        allowed = torch.from_numpy(np.isin(range(len(self.terms)), among) | (not among))
        tokens, probabilities = np.zeros((len(texts), count), int), np.zeros((len(texts), count))

        def read(batch: list[int]) -> None:
            found = self._at_mask([ids[at] for at in batch])[:, : len(self.terms)].softmax(-1).cpu()
            probabilities[batch], tokens[batch] = (found * allowed).topk(count)

        with self._lock:
            ids = self._prompts(texts, as_plain_text(template, self.tokenizer))
            read_in_batches(read, ids, title)
        return tokens, probabilities

    def _prompts(self, texts: Sequence[str], template: str) -> list[list[int]]:
        tokenizer = self.tokenizer
        frame = len(tokenizer.encode(fill(template, "", tokenizer.mask_token)))
        room = min(self.max_tokens, min(tokenizer.model_max_length, 512) - frame - 4)
        if room < 4:
            raise CarpError(f"The template {template[:60]!r} leaves {self.name} no room for the text. Shorten it.")
        plain = [as_plain_text(" ".join(text[: room * CHARACTERS_PER_TOKEN].split()), tokenizer) for text in texts]
        read = tokenizer(plain, add_special_tokens=False, truncation=True, max_length=room).encodings
        cut = [text[: tokens.offsets[-1][1] if tokens.offsets else 0] for text, tokens in zip(plain, read, strict=True)]
        return tokenizer([fill(template, text, tokenizer.mask_token) for text in cut])["input_ids"]

    def _at_mask(self, ids: list[list[int]]) -> torch.Tensor:
        """Logits at each row's mask. Only that position goes through the vocabulary-wide head."""
        masks = [row.index(self.tokenizer.mask_token_id) for row in ids]

        def keep_masks(_module: Any, _inputs: Any, output: Any) -> None:
            output["last_hidden_state"] = output.last_hidden_state[range(len(ids)), masks][:, None]

        with self.model.base_model.register_forward_hook(keep_masks):
            return self.model(**padded(ids, self.tokenizer.pad_token_id)).logits[:, 0].float()
