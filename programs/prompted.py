"""The CARP paper's three programs: retrieve demos, sample runs, and vote."""

from collections import Counter
from collections.abc import Sequence
from typing import ClassVar

import dspy
import numpy as np
from pydantic import BaseModel

from carp.calibration import FEWEST_TO_CALIBRATE, Calibration
from carp.data import Question
from carp.data.task import first_words
from carp.lm import Run, identity, local_engine
from carp.programs.asking import Asker
from carp.programs.base import PRECEDENTS, Classifier, Verdict
from carp.programs.evidence import backs, quotations, whole_sentences
from carp.programs.explainer import Explainer
from carp.programs.voting import vote
from carp.progress import in_threads
from carp.retrievers import Example, Retriever
from carp.signatures import ClueReasonLabel, Direct, StepByStep, list_options, specialise
from carp.storage import digest

PLAUSIBLE = np.log(1e-3)


def shortlist(scores: np.ndarray, most: int) -> list[int]:
    """The labels worth offering: up to `most`, and beyond three only those that are plausible beside the best."""
    best = np.argsort(-scores, kind="stable")[:most]
    return sorted(best[: max(3, (scores[best] >= scores.max() + PLAUSIBLE).sum())].tolist())


class Fit(BaseModel):
    """What held-out rows showed about one LM under one prompt. It holds for that pair alone."""

    fingerprint: str = ""
    runs: Calibration = Calibration()
    """Removes the label bias of each run."""
    vote: Calibration = Calibration()


class Prompted(Classifier):
    SIGNATURE: ClassVar[type[dspy.Signature]]

    def __init__(self, question: Question, asker: Asker, retriever: Retriever | None, k: int, votes: int) -> None:
        super().__init__(question)
        self.asker, self.retriever, self.k, self.votes = asker, retriever, k, votes
        self.shortlists = len(question.labels) > asker.settings.shortlist
        self.classify = dspy.Predict(specialise(self.SIGNATURE, question, listed=not self.shortlists))
        self.explainer = Explainer(question, asker) if self.writes else None
        self.fit = Fit()

    @property
    def writes(self) -> bool:
        return "reasoning" in self.SIGNATURE.output_fields

    def fingerprint(self) -> str:
        predictor = self.classify
        return digest(identity(self.asker.lm(predictor)), predictor.signature.instructions, len(predictor.demos))

    def judge(self, texts: Sequence[str], title: str | None = None) -> list[Verdict]:
        verdicts = self.opinions(texts, None, title)
        if self.explainer:
            self.explainer.complete(texts, verdicts, title and "Rewriting reasoning that backs another label")
        return verdicts

    def opinions(self, texts: Sequence[str], hints: np.ndarray | None, title: str | None = None) -> list[Verdict]:
        """Verdicts with the runs' own reasoning alone. With many labels, scores in `hints` shortlist them."""
        return [self.decide(*asked) for asked in zip(texts, *self.sample(texts, hints, title), strict=True)]

    def sample(
        self, texts: Sequence[str], hints: np.ndarray | None, title: str | None = None
    ) -> tuple[list[list[Run]], list[Verdict]]:
        """Each text's runs, and a verdict that has its precedents so far."""
        verdicts = [Verdict("lm") for _ in texts]
        demos: Sequence[Sequence[Example]] = [()] * len(texts)
        if retriever := self.retriever:
            vectors = retriever.encoder.embed(texts)
            for verdict, nearest in zip(verdicts, retriever.rows.nearest(vectors, PRECEDENTS), strict=True):
                verdict.precedents = nearest
            if source := retriever.pool if self.writes else retriever.rows:
                demos = source.demos(texts, vectors, self.k)
            if self.shortlists and hints is None:
                hints = retriever.nearness(vectors, len(self.question.labels))

        def ask(at: int) -> list[Run]:
            offered = list(range(len(self.question.labels)))
            if self.shortlists and hints is not None:
                offered = shortlist(hints[at], self.asker.settings.shortlist)
            options = list_options(self.question, offered) if self.shortlists else ""
            shown = [self._shown(demo) for demo in demos[at]]
            inputs = {"text": texts[at], "options": options}
            return self.asker.ask(self.classify, shown, inputs, self.votes, offered=offered)

        return in_threads(ask, range(len(texts)), self.asker.settings.threads, title), verdicts

    def decide(self, text: str, runs: list[Run], verdict: Verdict) -> Verdict:
        """Vote among the valid runs, and take the clues and reasoning of one that voted for the winner."""
        verdict.prompt_tokens += sum(run.prompt_tokens for run in runs)
        verdict.details += ["the text was cut to fit the LM's context"] * any(run.text_was_cut for run in runs)
        valid = [run for run in runs if run.scores is not None]
        if failed := [run.error for run in runs if run.scores is None]:
            verdict.details.append(f"{len(failed)} of {len(runs)} votes failed: " * bool(valid) + failed[0])
        if not valid:
            return verdict
        verdict.calibrated = self.fit.fingerprint == self.fingerprint()
        fit = self.fit if verdict.calibrated else Fit()
        verdict.scores, verdict.basis = fit.vote(self._tally(valid, fit.runs)), valid[0].basis
        verdict.votes = dict(Counter(run.label for run in valid if run.label is not None))
        for run in (run for run in valid if run.label == verdict.label):
            reasoning = whole_sentences(run.fields.get("reasoning", ""))
            if not verdict.clues and backs(reasoning, verdict.label, self.question.labels):
                verdict.clues, verdict.reasoning = quotations(run.fields.get("clues", ""), text), reasoning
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

    def _tally(self, runs: list[Run], unbiased: Calibration) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(vote(np.exp(unbiased(np.array([run.scores for run in runs]))), self.asker.settings.vote))

    def _shown(self, demo: Example) -> dict[str, str]:
        return {
            "text": first_words(demo.text, self.asker.settings.demo_words),
            "clues": "; ".join(demo.clues),
            "reasoning": demo.reasoning,
            "label": self.question.labels[demo.label].wording,
        }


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
