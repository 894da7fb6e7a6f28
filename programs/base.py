"""What all programs share: a verdict for each text, and the prediction that users get from it."""

import asyncio
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import dspy
import numpy as np

from carp.data import Question
from carp.data.sources import as_text
from carp.errors import CarpError
from carp.progress import in_threads
from carp.retrievers import Neighbour

PRECEDENTS = 3
PRECEDENT_CHARACTERS = 500


@dataclass
class Verdict:
    """One program's view of one text. Without scores it has no label, and `details` says why."""

    decided_by: str | None = None
    scores: np.ndarray | None = None
    """Log-probabilities of the labels."""
    basis: str = ""
    """What the scores were made from."""
    calibrated: bool = False
    clues: list[str] = field(default_factory=list)
    reasoning: str = ""
    explained_afterwards: bool = False
    precedents: list[Neighbour] = field(default_factory=list)
    keywords: dict[str, float] = field(default_factory=dict)
    unknown_keywords: int = 0
    by_template: dict[str, int] = field(default_factory=dict)
    votes: dict[int, int] = field(default_factory=dict)
    chosen: list[int] | None = None
    """In a multi-label task, the columns of the text's labels. Their scores are then independent."""
    abstained: bool = False
    details: list[str] = field(default_factory=list)
    prompt_tokens: int = 0

    @property
    def label(self) -> int:
        """The column of the best label, the first of them in a tie, or -1."""
        return -1 if self.scores is None else int(self.scores.argmax())

    @property
    def confidence(self) -> float:
        """With several labels, that every one of them is rightly given or withheld."""
        if self.scores is None or self.chosen is None:
            return 0.0 if self.scores is None else math.exp(self.scores.max())
        given = np.isin(range(len(self.scores)), self.chosen)
        return float(np.where(given, np.exp(self.scores), -np.expm1(self.scores)).prod())

    @property
    def similarity(self) -> float | None:
        """To the nearest training row."""
        return self.precedents[0].similarity if self.precedents else None


EMPTY = Verdict(details=["the text is empty"])

Pending = Verdict | Callable[[], Verdict]
"""A verdict, or the calls to the LM that will give it."""


def finish(pending: Sequence[Pending], threads: int, title: str | None = None) -> list[Verdict]:
    asked = iter(in_threads(lambda ask: ask(), [row for row in pending if callable(row)], threads, title))
    return [next(asked) if callable(row) else row for row in pending]


def then(row: Pending, step: Callable[[Verdict], Pending]) -> Pending:
    """A row with one more step, which is taken as soon as its verdict is there."""
    return (lambda: finish([step(row())], 1)[0]) if callable(row) else step(row)


class Classifier(dspy.Module):
    """A program answers `begin`; this class makes predictions of it."""

    threads = 1
    """Rows that may wait for the LM at once."""

    def __init__(self, question: Question) -> None:
        super().__init__()
        self.question = question

    def begin(self, texts: Sequence[str], title: str | None = None) -> Sequence[Pending]:
        """Do what is done in batches, and leave each row's calls to the LM, so that no row waits for another's.

        No text is empty, and `title` names the progress bar.
        """
        raise NotImplementedError

    def judge(self, texts: Sequence[str], title: str | None = None, **options: Any) -> list[Verdict]:
        return finish(self.begin(texts, title, **options), self.threads, title and f"{title}, with the LM")

    def part[Part: dspy.Module](self, kind: type[Part]) -> Part | None:
        """This program or the first of its submodules that is of the given kind."""
        return next((module for _, module in self.named_sub_modules(kind)), None)

    def forward(self, text: str) -> dspy.Prediction:
        return self.predict([text])[0]

    async def aforward(self, text: str) -> dspy.Prediction:
        return (await asyncio.to_thread(self.predict, [text]))[0]

    def predict(self, texts: Iterable[str], *, progress: bool = False, **options: Any) -> list[dspy.Prediction]:
        """A prediction for each text, in order. Identical texts are judged once."""
        if isinstance(texts, str):
            raise CarpError("predict takes a list of texts. For one text, call program(text=...).")
        cleaned = [as_text(text).strip() for text in texts]
        distinct = [text for text in dict.fromkeys(cleaned) if text]
        judged = self.judge(distinct, "Classifying" if progress else None, **options) if distinct else []
        verdicts = dict(zip(distinct, judged, strict=True)) | {"": EMPTY}
        return [self.prediction(verdicts[text]) for text in cleaned]

    def prediction(self, verdict: Verdict) -> dspy.Prediction:
        return dspy.Prediction(**self.fields(verdict))

    def fields(self, verdict: Verdict) -> dict[str, Any]:
        values = self.question.labels.values

        def named(column: int, columns: Sequence[int] | None) -> Any:
            return values[column] if columns is None else [values[at] for at in columns]

        status = "error" if verdict.scores is None else "abstained" if verdict.abstained else "ok"
        probabilities = [] if verdict.scores is None else np.exp(verdict.scores, dtype=float).tolist()
        return {
            "label": named(verdict.label, verdict.chosen) if status == "ok" else None,
            "confidence": max(probabilities, default=None) if verdict.chosen is None else verdict.confidence,
            "probabilities": dict(zip(values, probabilities, strict=False)),
            "clues": list(verdict.clues),
            "reasoning": verdict.reasoning,
            "precedents": [
                {
                    "text": near.example.text[:PRECEDENT_CHARACTERS],
                    "label": named(near.example.label, near.example.labels),
                    "similarity": round(near.similarity, 4),
                    "model_labelled": near.example.model_labelled,
                }
                for near in verdict.precedents
            ],
            "decided_by": verdict.decided_by if verdict.scores is not None else None,
            "status": status,
            "detail": "; ".join(verdict.details),
            "basis": verdict.basis,
            "calibrated": verdict.calibrated,
            "explained_afterwards": verdict.explained_afterwards,
            "keywords": dict(verdict.keywords),
            "unknown_keywords": verdict.unknown_keywords,
            "by_template": {template: values[column] for template, column in verdict.by_template.items()},
            "votes": {values[column]: count for column, count in verdict.votes.items()},
            "prompt_tokens": verdict.prompt_tokens,
        }
