"""The CARP paper's three programs: retrieve demos, sample runs, and vote."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

import dspy
import numpy as np
from pydantic import BaseModel

from carp.calibration import FEWEST_TO_CALIBRATE, Calibration
from carp.data import Question
from carp.data.task import first_words
from carp.lm import Run, identity, local_engine
from carp.programs.asking import Asker
from carp.programs.base import PRECEDENTS, Classifier, Pending, Verdict, finish
from carp.programs.evidence import backs, quotations, whole_sentences
from carp.programs.explainer import Explainer
from carp.programs.voting import vote, votes_wanted
from carp.retrievers import Blocks, Example, Index, Neighbour, Retriever
from carp.signatures import ClueReasonLabel, Direct, StepByStep, list_options, specialise
from carp.storage import digest, seed_from

PLAUSIBLE = np.log(1e-3)


def shortlist(scores: np.ndarray, most: int) -> list[int]:
    """The labels worth offering: up to `most`, and beyond three only those that are plausible beside the best."""
    best = np.argsort(-scores, kind="stable")[:most]
    return sorted(best[: max(3, (scores[best] >= scores.max() + PLAUSIBLE).sum())].tolist())


@dataclass
class Brief:
    """What retrieval found for one text."""

    text: str
    offered: list[int]
    demos: list[Example] = field(default_factory=list)
    precedents: list[Neighbour] = field(default_factory=list)


class Fit(BaseModel):
    """What held-out rows showed about one LM under one prompt. It holds for that pair alone."""

    fingerprint: str = ""
    runs: Calibration = Calibration()
    """Removes the label bias of each run."""
    vote: Calibration = Calibration()


class HeldRow(BaseModel):
    """A row that calibrated a program, kept so that it can do so again."""

    text: str
    label: int
    encoder_scores: list[float] = []


class Prompted(Classifier):
    SIGNATURE: ClassVar[type[dspy.Signature]]

    def __init__(self, question: Question, asker: Asker, retriever: Retriever | None, k: int, votes: int) -> None:
        super().__init__(question)
        self.asker, self.retriever, self.k, self.votes = asker, retriever, k, votes
        self.shortlists = len(question.labels) > asker.settings.shortlist
        self.classify = dspy.Predict(specialise(self.SIGNATURE, question, listed=not self.shortlists))
        self.explainer = Explainer(question, asker) if self.writes else None
        self.fit, self.threads = Fit(), asker.settings.threads
        self.held: list[HeldRow] = []
        self._blocks: Blocks | None = None

    @property
    def writes(self) -> bool:
        return "reasoning" in self.SIGNATURE.output_fields

    def fingerprint(self) -> str:
        predictor = self.classify
        return digest(identity(self.asker.lm(predictor)), predictor.signature.instructions, len(predictor.demos))

    def begin(self, texts: Sequence[str], title: str | None = None) -> list[Pending]:
        rows = self.consult(texts, None)
        return list(map(self.explainer.explained, texts, rows, strict=True)) if self.explainer else rows

    def consult(self, texts: Sequence[str], hints: np.ndarray | None) -> list[Pending]:
        """Verdicts with the runs' own reasoning alone. With many labels, scores in `hints` shortlist them."""
        return [partial(self._answer, brief) for brief in self.retrieve(texts, hints)]

    def opinions(self, texts: Sequence[str], hints: np.ndarray | None, title: str | None = None) -> list[Verdict]:
        return finish(self.consult(texts, hints), self.threads, title)

    def retrieve(self, texts: Sequence[str], hints: np.ndarray | None) -> list[Brief]:
        labels = len(self.question.labels)
        briefs = [Brief(text, list(range(labels))) for text in texts]
        if retriever := self.retriever:
            vectors = retriever.encoder.embed(texts)
            for brief, nearest in zip(briefs, retriever.rows.nearest(vectors, PRECEDENTS), strict=True):
                brief.precedents = nearest
            if source := retriever.pool if self.writes else retriever.rows:
                for brief, demos in zip(briefs, self._demos(source, texts, vectors), strict=True):
                    brief.demos = demos
            if self.shortlists and hints is None:
                hints = retriever.nearness(vectors, labels)
        if self.shortlists and hints is not None:
            for brief, scores in zip(briefs, hints, strict=True):
                brief.offered = shortlist(scores, self.asker.settings.shortlist)
        return briefs

    def sample(self, brief: Brief) -> list[Run]:
        """The runs on one text. Outside the `paper` preset, they stop once the rest could not change the vote."""
        settings = self.asker.settings
        inputs = {"text": brief.text, "options": list_options(self.question, brief.offered) if self.shortlists else ""}
        shown = [self.shown(demo) for demo in brief.demos][:: -1 if settings.demo_order == "high-to-low" else 1]
        if settings.demo_order == "random":
            random.Random(seed_from(settings.seed, brief.text)).shuffle(shown)
        ask = partial(self.asker.ask, self.classify, shown, inputs, self.votes, offered=brief.offered)
        runs = ask(among=range(self.votes if settings.preset == "paper" else self.votes // 2 + 1))
        while len(runs) < self.votes:
            scores = np.reshape([run.scores for run in runs if run.scores is not None], (-1, len(self.question.labels)))
            if not (more := votes_wanted(np.exp(self._fit().runs(scores)), self.votes - len(runs), settings.vote)):
                break
            runs += ask(among=range(len(runs), len(runs) + more))
        return runs

    def decide(self, brief: Brief, runs: list[Run]) -> Verdict:
        """Vote among the valid runs, and take the clues and reasoning of one that voted for the winner."""
        verdict = Verdict("lm", precedents=brief.precedents, prompt_tokens=sum(run.prompt_tokens for run in runs))
        verdict.details += ["the text was cut to fit the LM's context"] * any(run.text_was_cut for run in runs)
        valid = [run for run in runs if run.scores is not None]
        if failed := [run.error for run in runs if run.scores is None]:
            verdict.details.append(f"{len(failed)} of {len(runs)} votes failed: " * bool(valid) + failed[0])
        if not valid:
            return verdict
        fit = self._fit()
        verdict.calibrated = fit is self.fit
        verdict.scores, verdict.basis = fit.vote(self._tally(valid, fit.runs)), valid[0].basis
        verdict.votes = dict(Counter(run.label for run in valid if run.label is not None))
        for run in (run for run in valid if run.label == verdict.label):
            reasoning = whole_sentences(run.fields.get("reasoning", ""))
            if not verdict.clues and backs(reasoning, verdict.label, self.question.labels):
                verdict.clues, verdict.reasoning = quotations(run.fields.get("clues", ""), brief.text), reasoning
        return verdict

    def calibrate(self, answers: Sequence[list[Run]], targets: Sequence[int]) -> None:
        """Fit on the runs of held-out rows. Only a local model's whole-label scores have their bias removed:
        an API's answer keeps its label, and gets a temperature."""
        rows = [([run for run in runs if run.scores is not None], y) for runs, y in zip(answers, targets, strict=True)]
        rows = [(runs, y) for runs, y in rows if runs]
        if len(rows) < FEWEST_TO_CALIBRATE:
            return
        per_run = Calibration()
        if local_engine(self.asker.lm(self.classify)):
            scores = np.array([run.scores for runs, _ in rows for run in runs])
            per_run = Calibration.fit([scores], [y for runs, y in rows for _ in runs], bias=True)
        tallies = np.array([self._tally(runs, per_run) for runs, _ in rows])
        self.fit = Fit(
            fingerprint=self.fingerprint(), runs=per_run, vote=Calibration.fit([tallies], [y for _, y in rows])
        )

    def _demos(self, source: Index, texts: Sequence[str], vectors: np.ndarray) -> list[list[Example]]:
        if not self.asker.settings.share_demos:
            return source.demos(texts, vectors, self.k)
        if not self._blocks or self._blocks.index is not source:
            self._blocks = Blocks.of(source, self.k)
        return self._blocks.demos(texts, vectors)

    def _answer(self, brief: Brief) -> Verdict:
        return self.decide(brief, self.sample(brief))

    def _fit(self) -> Fit:
        return self.fit if self.fit.fingerprint == self.fingerprint() else Fit()

    def _tally(self, runs: list[Run], unbiased: Calibration) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(vote(np.exp(unbiased(np.array([run.scores for run in runs]))), self.asker.settings.vote))

    def shown(self, demo: Example) -> dict[str, str]:
        parts = {
            "text": first_words(demo.text, self.asker.settings.demo_words),
            "clues": "; ".join(demo.clues),
            "reasoning": demo.reasoning,
            "label": self.question.labels[demo.label].wording,
        }
        return {name: part for name, part in parts.items() if name != self.asker.settings.demos_without}


class Vanilla(Prompted):
    """The label, straight away."""

    SIGNATURE = Direct


class CoT(Prompted):
    """Reasoning, then the label."""

    SIGNATURE = StepByStep


class CARP(Prompted):
    """Clues, then reasoning, then the label."""

    SIGNATURE = ClueReasonLabel


PROMPTED: dict[str, type[Prompted]] = {"vanilla": Vanilla, "cot": CoT, "carp": CARP}
