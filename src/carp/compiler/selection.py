"""Choose who answers what: the cheapest program that is as accurate as the best, on held-out rows.

The candidates are few and fixed. The LM is asked about the encoder's least sure rows first, and about surer
ones only while it goes on helping.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from carp import metrics
from carp.calibration import FEWEST_TO_CALIBRATE, Calibration, cross_fitted
from carp.compiler import teachers
from carp.compiler.held_out import HeldOut
from carp.compiler.workshop import Workshop
from carp.consensus import Teacher
from carp.programs import Cascade, Classifier, EncoderClassifier, Prompted, Routing, Verdict
from carp.programs.prompted import HeldRow
from carp.report import Candidate
from carp.settings import Settings

SHARES = (0.09, 0.18, 0.4, 1.0)
"""Of the rows, those that a candidate sends to the LM."""
FEWEST = 16
FEW = 200
"""With fewer held-out rows, accuracy cannot show a gain of a few points, and the scores decide instead."""
DEFAULT_SHARE = 0.2
"""Of the rows, those that then go to an LM whose scores are the better ones."""
WORTHWHILE = 0.01
"""The gain in accuracy on one band of rows for which the LM is tried on the next, surer one."""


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

    def outcome(self, rows: int) -> HeldOut:
        """The held-out answers if the hardest `rows` go to the LM, under fusions that never saw them."""
        verdicts = [copy.copy(verdict) for verdict in self.held.verdicts]
        answered, sources = self.evidence()
        if len(answered) >= FEWEST_TO_CALIBRATE:
            for at, scores in zip(answered, cross_fitted(sources, self.held.targets[answered], bias=True), strict=True):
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


def first_trial(held: int, settings: Settings) -> int:
    """How many of the hardest rows both CARP and the direct score answer."""
    return min(held, max(FEWEST, min(settings.calibration_rows, held // 4)))


def choose(
    shop: Workshop, encoder: EncoderClassifier, held: HeldOut, carp: Prompted, taught: Routing | None = None
) -> tuple[Classifier, HeldOut]:
    """The winner and its held-out answers. Each candidate goes into the findings.

    Where the LM was the encoder's teacher, the `taught` routing stands unless the rows can tell otherwise.
    """
    held = held.hardest_first()
    total, settings = len(held.rows), shop.settings
    if total < FEWEST:
        shop.note(f"{total} held-out rows are too few to tell whether the LM helps, so it is not called.")
        return encoder, held

    direct, first = Trial(teachers.direct_program(shop), held), first_trial(total, settings)
    trial, rival = _ranked(shop, direct, Trial(carp, held), first)
    texts = [row.text for row in held.rows]
    most = teachers.affordable(texts, settings.teacher_tokens, settings.context) if trial is direct else 4 * first
    sizes = sorted({min(max(math.ceil(share * total), FEWEST), max(most, first)) for share in SHARES})
    rows, outcomes = (_likeliest if settings.prefer == "accuracy" and total >= FEW else _cheapest)(trial, sizes)

    measured = [*((trial, outcome) for outcome in outcomes.values()), (rival, rival.outcome(first))]
    cascade, answers = Cascade(encoder, trial.program, trial.routing(rows)) if rows else None, outcomes[rows]
    if not rows and total < FEW and (routing := taught or _by_separation(direct)):
        outcome = HeldOut.judged_by(default := Cascade(encoder, direct.program, routing), held.rows)
        measured.insert(1, (direct, outcome))
        if not metrics.clearly_better(held.right, outcome.right):
            cascade, answers = default, outcome
            shop.note(f"{total} held-out rows cannot show a gain. The LM is called, as it tells the labels apart well.")
    shop.findings.candidates = [_candidate(by, outcome, chosen=outcome is answers) for by, outcome in measured]
    if not cascade:
        shop.note("The LM did not clearly help on held-out rows, so it is called only to explain (--explain).")
        return encoder, held
    which = "all rows" if cascade.routing.gate > 1 else "its least sure rows"
    shop.findings.program += f"; {which} also go to {shop.describe(cascade.prompted)}"
    cascade.prompted.held = [
        HeldRow(text=row.text, label=label, encoder_scores=np.asarray(verdict.scores).tolist())
        for row, label, verdict in zip(held.rows, held.targets.tolist(), held.verdicts, strict=True)
    ]
    return cascade, answers


def _ranked(shop: Workshop, direct: Trial, reasoned: Trial, rows: int) -> tuple[Trial, Trial]:
    """Both answer the hardest `rows`. CARP leads, now with its whole pool, if it beats the other and the encoder."""
    held, carp = reasoned.held, reasoned.program
    for trial in (reasoned, direct):
        trial.extend(rows)
    shop.reasoned = list(zip(held.rows, reasoned.opinions, strict=False))
    for row, opinion in shop.reasoned:  # with few labels, a held-out row is also in the index
        opinion.precedents = [near for near in opinion.precedents if near.example.text != row.text]
    right = reasoned.outcome(rows).right
    if not all(metrics.clearly_better(right, other.right) for other in (held, direct.outcome(rows))):
        return direct, reasoned
    if shop.pool_is_partial and carp.retriever:
        shop.new_pool(carp.retriever)
        return Trial(carp, held), direct
    return reasoned, direct


def _cheapest(trial: Trial, sizes: Sequence[int]) -> tuple[int, dict[int, HeldOut]]:
    """The fewest rows for the LM that the best number does not clearly beat, and each number's outcome."""
    outcomes = {0: trial.held} | {rows: trial.outcome(rows) for rows in _explore(trial, sizes)}
    best = max(outcomes.values(), key=lambda outcome: outcome.right.sum())
    return min(rows for rows in outcomes if not metrics.clearly_better(best.right, outcomes[rows].right)), outcomes


def _likeliest(trial: Trial, sizes: Sequence[int]) -> tuple[int, dict[int, HeldOut]]:
    """The same whatever the cost. Likelihood shows smaller gains than accuracy can."""
    trial.extend(sizes[-1])
    outcomes = {0: trial.held} | {rows: trial.outcome(rows) for rows in sizes}
    return max(outcomes, key=lambda rows: outcomes[rows].log_likelihood), outcomes


def _explore(trial: Trial, sizes: Sequence[int]) -> list[int]:
    """The sizes worth measuring: the next one only if this one gained, and left errors enough to show more."""
    encoder = trial.held.right
    for at, (before, rows) in enumerate(zip([0, *sizes], sizes, strict=False)):
        trial.extend(rows)
        gained = trial.outcome(rows).right[before:rows].mean() > encoder[before:rows].mean() + WORTHWHILE
        if len(encoder) >= FEW and not (gained and (~encoder[rows:]).sum() > 2):
            return list(sizes[: at + 1])
    return list(sizes)


def _by_separation(trial: Trial) -> Routing | None:
    """A routing if the LM's scores tell the labels apart more clearly than the encoder's do.

    Every row's scores bear on that, while accuracy rests on the few rows that one side gets wrong.
    """
    answered, sources = trial.evidence()
    if trial.program.shortlists or len(answered) < FEWEST:
        return None
    truth = np.eye(len(trial.program.question.labels))[trial.held.targets[answered]]
    encoder, lm = (Teacher.fit(scores, truth) for scores in sources)
    gate = float(np.quantile(trial.held.confidence, DEFAULT_SHARE))
    return teachers.routing(trial.program, lm, gate) if lm.separation > encoder.separation else None


def _candidate(trial: Trial, outcome: HeldOut, chosen: bool) -> Candidate:
    gain, error = metrics.paired_difference(outcome.right, trial.held.right)
    return Candidate(
        name=f"encoder + {trial.name}" if outcome is not trial.held else "encoder",
        lm_share=outcome.lm_share,
        prompt_tokens=sum(verdict.prompt_tokens for verdict in outcome.verdicts) / len(outcome.rows),
        accuracy=outcome.right.mean(),
        gain_interval=(gain - metrics.Z * error, gain + metrics.Z * error),
        chosen=chosen,
    )
