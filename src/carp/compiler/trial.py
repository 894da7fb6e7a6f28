"""What an LM would add to an encoder, measured on held-out rows."""

import copy
from dataclasses import dataclass, field, replace

import numpy as np

from carp import metrics
from carp.calibration import FEWEST_TO_CALIBRATE, Calibration, cross_fitted
from carp.compiler.held_out import HeldOut
from carp.programs import Prompted, Routing, Verdict
from carp.report import Candidate


@dataclass
class Trial:
    """One LM program's opinions of the hardest held-out rows so far, hardest first."""

    program: Prompted
    held: HeldOut
    opinions: list[Verdict] = field(default_factory=list)

    @property
    def name(self) -> str:
        return "CARP" if self.program.writes else "direct LM score"

    def extend(self, rows: int) -> None:
        new = slice(len(self.opinions), rows)
        if texts := [row.text for row in self.held.rows[new]]:
            hints = np.array([verdict.scores for verdict in self.held.verdicts[new]])
            self.opinions += self.program.opinions(texts, hints, f"Trying hard rows: {self.name}")

    def evidence(self) -> tuple[list[int], list[np.ndarray]]:
        """The rows that the LM answered, and both sides' scores there."""
        answered = [at for at, opinion in enumerate(self.opinions) if opinion.scores is not None]
        sources = [np.array([side[at].scores for at in answered]) for side in (self.held.verdicts, self.opinions)]
        return answered, sources

    def below(self, gate: float) -> int:
        """How many rows a gate sends to the LM."""
        return int((self.held.confidence < gate).sum())

    def outcome(self, rows: int, fusion: Calibration | None = None) -> HeldOut:
        """The held-out answers if the hardest `rows` go to the LM. Without a `fusion`, one is fitted out of fold."""
        self.extend(rows)
        verdicts = [copy.copy(verdict) for verdict in self.held.verdicts]
        answered, sources = self.evidence()
        if len(answered) >= FEWEST_TO_CALIBRATE:
            fused = fusion(*sources) if fusion else cross_fitted(sources, self.held.targets[answered], bias=True)
            for at, scores in zip(answered, fused, strict=True):
                if at < rows:
                    verdicts[at].scores, verdicts[at].decided_by = scores, "fusion"
        for verdict, opinion in zip(verdicts, self.opinions[:rows], strict=False):
            verdict.prompt_tokens = opinion.prompt_tokens
        return replace(self.held, verdicts=verdicts)

    def routing(self, rows: int) -> Routing:
        answered, sources = self.evidence()
        edge = self.held.confidence[rows - 1 : rows + 1]
        return Routing(
            gate=edge.mean() if len(edge) > 1 else 2.0,
            fusion=Calibration.fit(sources, self.held.targets[answered].tolist(), bias=True),
            fingerprint=self.program.fingerprint(),
        )

    def candidate(self, outcome: HeldOut, chosen: bool) -> Candidate:
        gain, error = metrics.paired_difference(outcome.right, self.held.right)
        return Candidate(
            name=f"encoder + {self.name}" if outcome is not self.held else "encoder",
            lm_share=outcome.lm_share,
            prompt_tokens=sum(verdict.prompt_tokens for verdict in outcome.verdicts) / len(outcome.rows),
            accuracy=outcome.right.mean(),
            gain_interval=(gain - metrics.Z * error, gain + metrics.Z * error),
            chosen=chosen,
        )
