"""Text to unit vectors, with a Hugging Face encoder."""

import copy
import functools
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor
from torch.nn.functional import normalize

from carp import hardware
from carp.batching import CHARACTERS_PER_TOKEN, padded, read_in_batches
from carp.models import pretrained, quietly
from carp.shared import Shared


class Reading(BaseModel):
    """How an encoder reads a text."""

    model_config = ConfigDict(frozen=True)

    max_tokens: int
    pooling: Literal["mean", "first", "pooler"] = "mean"
    prefix: str = ""

    @classmethod
    def usual_for(cls, name: str, max_tokens: int) -> Reading:
        """As the model's family was trained to."""
        family = re.split(r"[^a-z0-9]", Path(name).name.lower())
        pooling = "pooler" if "simcse" in family else "first" if "bge" in family else "mean"
        return cls.model_validate(
            {"max_tokens": max_tokens, "pooling": pooling, "prefix": "query: " * ("e5" in family)}
        )


class Encoder(Shared):
    """Reads at most `max_tokens` tokens of a text."""

    def __init__(self, weights: Any, tokenizer: Any, reading: Reading) -> None:
        self.weights, self.tokenizer, self.reading = weights, tokenizer, reading
        self._lock = threading.Lock()

    @classmethod
    def load(cls, name: str, reading: Reading, **options: Any) -> Encoder:
        weights = pretrained("AutoModel", name, flag="--encoder", **options)
        return cls(weights, pretrained("AutoTokenizer", name, flag="--encoder"), reading)

    def save(self, folder: Path) -> None:
        with quietly():
            self.weights.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)

    @functools.cached_property
    def model(self) -> Any:
        """The weights in this machine's arithmetic."""
        return hardware.for_inference(lambda: copy.deepcopy(self.weights), lambda _: hardware.encoder_layer())

    @property
    def max_tokens(self) -> int:
        return min(self.reading.max_tokens, self.capacity)

    @property
    def capacity(self) -> int:
        """The most tokens that are ever read of one text."""
        return min(
            512, self.tokenizer.model_max_length, getattr(self.weights.config, "max_position_embeddings", 512) - 2
        )

    def tokenize(self, texts: Sequence[str], most: int | None = None) -> list[list[int]]:
        """A text that is too long gives two thirds of its tokens from its start, and the rest from its end."""
        most = most or self.max_tokens
        reach, tail = most * CHARACTERS_PER_TOKEN, most // 3
        ends = (text if len(text) <= 2 * reach else f"{text[:reach]} {text[-reach:]}" for text in texts)
        cut = [self.reading.prefix + " ".join(text.split()) for text in ends]
        with self._lock:
            rows = self.tokenizer(cut, split_special_tokens=True, verbose=False)["input_ids"] if cut else []
        return [row if len(row) <= most else row[: most - tail] + row[-tail:] for row in rows]

    def run(self, model: Any, ids: Sequence[Sequence[int]]) -> Tensor:
        """Unit vectors for one batch of tokenised texts."""
        inputs = padded(ids, self.tokenizer.pad_token_id or 0)
        output = model(**inputs)
        states = output.last_hidden_state
        if self.reading.pooling == "mean":
            pooled = (states * inputs["attention_mask"][..., None]).sum(1, dtype=torch.float32)
        else:
            pooled = states[:, 0] if self.reading.pooling == "first" else output.pooler_output
        return normalize(pooled.float(), dim=-1)

    def embed(self, texts: Sequence[str], title: str | None = None) -> np.ndarray:
        """A unit vector for each text. Identical texts are read once."""
        places = {text: at for at, text in enumerate(dict.fromkeys(texts))}
        return self.embed_tokens(self.tokenize(list(places)), title)[[places[text] for text in texts]]

    def embed_tokens(self, ids: Sequence[Sequence[int]], title: str | None = None) -> np.ndarray:
        model = self.model
        vectors = np.zeros((len(ids), model.config.hidden_size), np.float32)

        def read(batch: list[int]) -> None:
            vectors[batch] = self.run(model, [ids[at] for at in batch]).cpu().numpy()

        read_in_batches(read, ids, title)
        return vectors
