"""Zero-shot classification through ConceptNet: keywords (1), their weights (2), the nearest label (4)."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from carp import consensus
from carp.calibration import Calibration
from carp.data import Question
from carp.knowledge.keywords import MaskedLM, fill
from carp.knowledge.space import ConceptSpace
from carp.programs.base import Classifier, Verdict
from carp.retrievers import Encoder
from carp.settings import Settings

ANY_TASK = ("{text} This topic is about {mask}.", "{text} All in all, it was {mask}.")
SHARPNESS = 20.0
"""Turns cosines into probabilities where nothing has been fitted. It changes no label."""
COMMON = 0.7
"""A keyword that this share of all texts has tells nothing about any of them."""
CLUES = 8


class ConceptZeroShot(Classifier):
    """With several templates, a label's score is its mean similarity over them."""

    def __init__(
        self, question: Question, masked_lm: MaskedLM, encoder: Encoder, space: ConceptSpace, settings: Settings
    ) -> None:
        super().__init__(question)
        self.masked_lm, self.encoder, self.space, self.settings = masked_lm, encoder, space, settings
        self.templates = question.templates or ANY_TASK
        self.calibration = Calibration(weights=(SHARPNESS,))
        self.ignored: dict[str, list[str]] = {}
        """For each template, the keywords that it draws whatever the text."""
        self._phrases: dict[str, np.ndarray] = {}

    def begin(self, texts: Sequence[str], title: str | None = None) -> list[Verdict]:
        readings = [self.read(texts, template, title) for template in self.templates]
        return [self._verdict(row) for row in zip(*readings, strict=True)]

    def adapt(self, texts: Sequence[str], title: str | None = None) -> np.ndarray:
        """Beyond the paper: fit on unlabelled texts which keywords to ignore, and each label's bias.

        Returns those texts' similarities to the labels, NaN for a text without any.
        """
        readings = [self.read(texts, template, title) for template in self.templates]
        for template, found in zip(self.templates, readings, strict=True):
            counts = Counter(word for keywords in found for word in keywords)
            self.ignored[template] = [word for word, count in counts.items() if count > COMMON * len(texts)]
        nothing = np.full(len(self.question.labels), np.nan)
        scores = np.array(
            [np.mean(list(self._by_template(row).values()) or [nothing], 0) for row in zip(*readings, strict=True)]
        )
        if len(known := scores[~np.isnan(scores[:, 0])]):
            beliefs = consensus.alone(known)
            teacher = consensus.Teacher.fit(known, beliefs)
            bias = consensus.log_prior(beliefs) - teacher.weight * teacher.bias
            self.calibration = Calibration(weights=(teacher.weight,), bias=tuple(bias))
        return scores

    def read(self, texts: Sequence[str], template: str, title: str | None = None) -> list[Counter[str]]:
        """Each text's keywords and their weights. Tokens that name the same term add up."""
        settings, terms = self.settings, self.masked_lm.terms
        among = [token for token, term in enumerate(terms) if term in self.space.words] if settings.verbalizer else []
        count = len(among) or settings.keywords
        tokens, probabilities = self.masked_lm.fillers(texts, template, count, title, among)  # equation 1
        keywords = [[terms[token] for token in row] for row in tokens.tolist()]
        if settings.verbalizer or settings.keyword_weights == "probability":
            weights = list(probabilities / probabilities.sum(1, keepdims=True))
        else:
            filled = {word: fill(template, "", word) for row in keywords for word in row}
            new = [phrase for phrase in filled.values() if phrase not in self._phrases]
            self._phrases |= zip(new, self.encoder.embed(new), strict=True)
            weights = [
                softmax(np.array([self._phrases[filled[word]] for word in row]) @ vector)  # equation 2
                for row, vector in zip(keywords, self.encoder.embed(texts), strict=True)
            ]
        readings: list[Counter[str]] = [Counter() for _ in texts]
        for reading, row, row_weights in zip(readings, keywords, weights, strict=True):
            for word, weight in zip(row, row_weights.tolist(), strict=True):
                reading[word] += weight
        return readings

    def _by_template(self, readings: Sequence[Counter[str]]) -> dict[str, np.ndarray]:
        """The cosine of each label with the weighted sum of the keywords, for templates that gave a usable one."""
        found = {}
        for template, keywords in zip(self.templates, readings, strict=True):
            if usable := self._usable(template, keywords):
                concept = np.array(list(usable.values())) @ self.space.words.unit(list(usable))
                found[template] = self.space.labels @ concept / max(np.linalg.norm(concept), 1e-12)  # equation 4
        return found

    def _usable(self, template: str, keywords: Counter[str]) -> Counter[str]:
        ignored = self.ignored.get(template, ())
        return Counter(
            {word: weight for word, weight in keywords.items() if word in self.space.words and word not in ignored}
        )

    def _verdict(self, readings: Sequence[Counter[str]]) -> Verdict:
        verdict = Verdict("concepts", basis="concept similarity")
        usable: Counter[str] = sum(map(self._usable, self.templates, readings, strict=True), Counter())
        verdict.keywords = {word: round(weight / len(readings), 5) for word, weight in usable.most_common()}
        verdict.clues = list(verdict.keywords)[:CLUES]
        verdict.unknown_keywords = len(
            {word for keywords in readings for word in keywords if word not in self.space.words}
        )
        if found := self._by_template(readings):
            verdict.by_template = {template: int(self.calibration(s).argmax()) for template, s in found.items()}
            verdict.scores = self.calibration(np.mean(list(found.values()), axis=0))
        else:
            verdict.details.append("none of the text's keywords has a vector")
        return verdict
