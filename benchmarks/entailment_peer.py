"""The usual zero-shot choice, `bart-large-mnli`, at its best: length-sorted batches, in bf16 where fast."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

MODEL = "facebook/bart-large-mnli"
HYPOTHESIS = "This example is {}."  # the default of transformers' zero-shot pipeline
BATCH_TOKENS = 2048


class EntailmentPeer:
    def __init__(self, names: Sequence[str], dtype: torch.dtype) -> None:
        self.names = names
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.model = AutoModelForSequenceClassification.from_pretrained(MODEL, dtype=dtype).eval()

    @torch.inference_mode()
    def predict(self, texts: Sequence[str]) -> list[int]:
        """The index of the name that each text entails most."""
        pairs = [(text, HYPOTHESIS.format(name)) for text in texts for name in self.names]
        ids = self.tokenizer(pairs, truncation="only_first", max_length=1024)["input_ids"]
        order = sorted(range(len(ids)), key=lambda at: -len(ids[at]))
        scores = np.zeros(len(ids))
        while order:
            size = max(1, BATCH_TOKENS // len(ids[order[0]]))
            batch, order = order[:size], order[size:]
            inputs = self.tokenizer.pad({"input_ids": [ids[at] for at in batch]}, return_tensors="pt")
            logits = self.model(**inputs, use_cache=False).logits
            scores[batch] = logits[:, self.model.config.label2id["entailment"]].float().numpy()
        return scores.reshape(len(texts), -1).argmax(1).tolist()
