"""A program's answers on labelled rows that it has not learnt from, and the abstention that they set."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from carp.abstention import Abstention, certified_confidence, rows_needed
from carp.compiler.workshop import Workshop
from carp.data import Row
from carp.errors import CarpError
from carp.programs import Classifier, Verdict


@dataclass(frozen=True)
class HeldOut:
    rows: Sequence[Row]
    targets: np.ndarray
    verdicts: Sequence[Verdict]

    @classmethod
    def judged_by(cls, program: Classifier, rows: Sequence[Row]) -> HeldOut:
        verdicts = program.judge([row.text for row in rows], "Scoring held-out rows") if rows else []
        return cls(rows, np.array(program.question.targets(rows), dtype=int), verdicts)

    def subset(self, places: list[int]) -> HeldOut:
        return HeldOut([self.rows[at] for at in places], self.targets[places], [self.verdicts[at] for at in places])

    def hardest_first(self) -> HeldOut:
        return self.subset(np.argsort(self.confidence, kind="stable").tolist())

    @property
    def right(self) -> np.ndarray:
        return np.array([verdict.label for verdict in self.verdicts]) == self.targets

    @property
    def log_likelihood(self) -> float:
        """Of the gold labels. A floor keeps a mislabelled row from outweighing many others."""
        scores = np.array([verdict.scores for verdict in self.verdicts])
        return float(np.maximum(scores[range(len(scores)), self.targets], -7).sum())

    @property
    def lm_share(self) -> float:
        return float(np.mean([verdict.prompt_tokens > 0 for verdict in self.verdicts]))

    @property
    def confidence(self) -> np.ndarray:
        return np.array([verdict.confidence for verdict in self.verdicts])


def check_certifiable(shop: Workshop, rows: int) -> None:
    """Refuse a target that so few held-out rows cannot certify, before anything is spent."""
    if (target := shop.settings.target_accuracy) and rows < rows_needed(target):
        raise CarpError(
            f"Certifying --target-accuracy {target} needs at least {rows_needed(target)} held-out labelled rows, "
            f"and there are {rows}. Add rows to --dev, or five times as many to --train, or lower the target."
        )


def abstention(shop: Workshop, held: HeldOut) -> Abstention:
    rule, settings = Abstention(), shop.settings
    if share := settings.unfamiliar:
        if similarities := [v.similarity for v in held.verdicts if v.similarity is not None]:
            rule.similarity = float(np.quantile(similarities, share, method="lower"))
        else:
            shop.note("No text abstains as unfamiliar: that needs held-out labelled rows and an encoder.")
    if target := settings.target_accuracy:
        familiar = np.array([not rule.reason(1.0, verdict.similarity) for verdict in held.verdicts])
        threshold = certified_confidence(held.confidence[familiar], held.right[familiar], target)
        rule.confidence = 2.0 if threshold is None else threshold
        share = float((familiar & (held.confidence >= rule.confidence)).mean())
        shop.note(
            f"{len(held.rows):,} held-out rows certify no confidence at which accuracy is {target:.1%}, so every row "
            "abstains. Lower --target-accuracy, or add labelled rows."
            if threshold is None
            else f"Rows abstain below a confidence of {threshold:.3f}. The others, {share:.0%} of the held-out rows, "
            f"are at least {target:.1%} right, with 95% confidence."
        )
    return rule
