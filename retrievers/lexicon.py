"""Which words of a text weigh most for a label, by what the encoder makes of each word alone."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from carp.retrievers.encoder import Encoder
from carp.retrievers.head import Head
from carp.shared import Shared

WORD = re.compile(r"[^\W\d_\u3040-\u9fff]{2,}(?:['’-][^\W\d_]+)*|[\u3040-\u9fff]{1,2}")
MOST_WORDS = 4000
CLUES = 4


@dataclass(frozen=True)
class Lexicon(Shared):
    """The commonest training words, weighed once so that a prediction need not run the encoder again."""

    words: dict[str, int]
    weights: np.ndarray
    """For each word and label, the word's logit above that of an average word."""

    @classmethod
    def weigh(cls, texts: Iterable[str], encoder: Encoder, head: Head) -> Lexicon:
        counts = Counter(word for text in texts for word in set(WORD.findall(text[:2000].lower())))
        words = sorted(counts, key=lambda word: (-counts[word], word))[:MOST_WORDS]
        logits = encoder.embed(words, "Weighing words") @ (head.weight - head.weight.mean(0)).T
        return cls(
            {word: at for at, word in enumerate(words)},
            (logits - logits.sum(0) / max(len(words), 1)).astype(np.float16),
        )

    def clues(self, text: str, label: int) -> list[str]:
        """The text's words that speak for the label, heaviest first, down to half the weight of the first."""
        spelled = {word.lower(): word for word in WORD.findall(text)}
        weights = {
            word: float(self.weights[at, label])
            for low, word in spelled.items()
            if (at := self.words.get(low)) is not None
        }
        ranked = sorted(weights, key=weights.__getitem__, reverse=True)[:CLUES]
        return ranked[:1] + [word for word in ranked[1:] if weights[word] > max(weights[ranked[0]] / 2, 0)]
