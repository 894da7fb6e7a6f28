"""The part of a concept space that one task needs: the masked LM's words, and the labels."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from carp.data import Label, Labels
from carp.data.sources import listed
from carp.errors import Unavailable
from carp.knowledge.vectors import Vectors, as_term
from carp.shared import Shared

FUNCTION_WORD = re.compile("an?|the|and|or|of|to|in|on|at|by|for|from|with|about|as|is|are|be|its?|this|that|my|y?our")


@dataclass(frozen=True)
class ConceptSpace(Shared):
    words: Vectors
    labels: np.ndarray
    """A unit vector for each label."""

    @classmethod
    def cut_from(cls, vectors: Vectors, terms: Iterable[str], labels: Labels) -> ConceptSpace:
        found = [_label_vector(label, vectors) for label in labels.classes]
        if missing := [value for value, vector in zip(labels.values, found, strict=True) if vector is None]:
            raise Unavailable(
                f"The concept vectors have no word for the label {listed(missing)}. "
                "Give it words that they have with --synonyms LABEL=word,word, or pass other --vectors."
            )
        kept = [term for term in dict.fromkeys(terms) if term in vectors]
        return cls(Vectors(kept, vectors.unit(kept).astype(np.float16)), np.array(found))

    @classmethod
    def of_label_words(cls, terms: Iterable[str], labels: Labels) -> ConceptSpace:
        """A plain verbalizer as a space: each label is an axis, and only its own words have vectors."""
        known = Vectors(list(terms), np.empty(0))
        own = [
            {t for name in (label.wording, *label.synonyms) for t in _terms(name, known)} for label in labels.classes
        ]
        if missing := [value for value, words in zip(labels.values, own, strict=True) if not words]:
            raise Unavailable(f"The masked LM has no word for {listed(missing)}. Give one with --synonyms LABEL=word.")
        words = sorted(set().union(*own))
        axes = np.array([[word in some for some in own] for word in words], np.float16)
        return cls(Vectors(words, axes), np.eye(len(labels), dtype=np.float32))


def _label_vector(label: Label, vectors: Vectors) -> np.ndarray | None:
    """The mean of a label's name, its synonyms and its description, each counting alike."""
    phrases = [
        terms for phrase in (label.wording, *label.synonyms, label.description) if (terms := _terms(phrase, vectors))
    ]
    return _unit(sum(_unit(vectors.unit(terms).sum(0)) for terms in phrases)) if phrases else None


def _terms(phrase: str, vectors: Vectors) -> list[str]:
    """The phrase as one term if the graph has it. Otherwise its words, or their singulars."""
    if (whole := as_term(phrase)) and whole in vectors:
        return [whole]
    words = [word for word in re.findall(r"[^\W_]+", phrase.lower()) if not FUNCTION_WORD.fullmatch(word)]
    forms = (word if word in vectors else word.removesuffix("s") for word in words)
    return [form for form in forms if form in vectors]


def _unit(vector: Any) -> np.ndarray:
    return vector / max(np.linalg.norm(vector), 1e-12)
