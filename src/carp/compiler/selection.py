"""Choose who answers what: the cheapest program that is as accurate as the best, on held-out rows.

The candidates are few and fixed. The LM is asked about the encoder's least sure rows first, and about surer
ones only while it goes on helping.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from carp import metrics
from carp.compiler import teachers
from carp.compiler.held_out import HeldOut
from carp.compiler.trial import Trial
from carp.compiler.workshop import Workshop
from carp.consensus import Teacher
from carp.programs import Cascade, Classifier, EncoderClassifier, Prompted, Routing
from carp.programs.prompted import HeldRow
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
TOLERANCE = 0.005
"""The held-out accuracy that `match` may fall short by."""


def first_trial(held: int, settings: Settings) -> int:
    """How many of the hardest rows both CARP and the direct score answer."""
    return min(held, max(FEWEST, min(settings.calibration_rows, held // 4)))


def wants_the_best(settings: Settings, held: int) -> bool:
    return settings.prefer == "accuracy" and held >= FEW


def choose(
    shop: Workshop, encoder: EncoderClassifier, held: HeldOut, carp: Prompted, taught: Routing | None = None
) -> tuple[Classifier, HeldOut]:
    """The winner and its held-out answers. Each candidate goes into the findings.

    Where the LM was the encoder's teacher, the `taught` routing stands unless the rows can tell otherwise.
    """
    held = held.hardest_first()
    total, settings = len(held.rows), shop.settings
    if settings.prefer == "accuracy" and total < FEW:
        shop.note(f"--prefer accuracy has no effect: it needs {FEW} held-out rows, and there are {total}.")
    if total < FEWEST:
        shop.note(f"{total} held-out rows are too few to tell whether the LM helps, so it is not called.")
        return encoder, held

    direct, first = Trial(teachers.direct_program(shop), held), first_trial(total, settings)
    trial, rival = _ranked(shop, direct, Trial(carp, held), first)
    texts = [row.text for row in held.rows]
    most = teachers.affordable(texts, settings.teacher_tokens, settings.context) if trial is direct else 4 * first
    sizes = sorted({min(max(math.ceil(share * total), FEWEST), max(most, first)) for share in SHARES})
    outcomes = _explore(trial, sizes, best := wants_the_best(settings, total))
    # Likelihood shows smaller gains than accuracy can.
    rows = max(outcomes, key=lambda rows: outcomes[rows].log_likelihood) if best else _cheapest(outcomes)

    measured = [*((trial, outcome) for outcome in outcomes.values()), (rival, rival.outcome(first))]
    cascade, answers = Cascade(encoder, trial.program, trial.routing(rows)) if rows else None, outcomes[rows]
    if not rows and total < FEW and (routing := taught or _by_separation(direct)):
        outcome = direct.outcome(direct.below(routing.gate), routing.fusion)
        measured.insert(1, (direct, outcome))
        if not metrics.clearly_better(held.right, outcome.right):
            cascade, answers = Cascade(encoder, direct.program, routing), outcome
            shop.note(f"{total} held-out rows cannot show a gain. The LM is called, as it tells the labels apart well.")
    if not cascade:
        shop.note("The LM did not clearly help on held-out rows, so it is called only to explain (--explain).")
    return _settle(shop, encoder, cascade, answers, measured)


def match(shop: Workshop, encoder: EncoderClassifier, lm: Prompted, goal: HeldOut) -> tuple[Classifier, HeldOut] | None:
    """The program that sends `lm` the fewest rows and is as accurate as `goal`, if one needs no more rows than it."""
    trial = Trial(lm, HeldOut.judged_by(encoder, goal.rows).hardest_first())
    trial.extend(max(FEWEST, most := round(goal.lm_share * len(goal.rows))))
    outcomes = {0: trial.held} | {rows: trial.outcome(rows) for rows in (most // 4, most // 2, most) if rows}
    if not (enough := [rows for rows in outcomes if outcomes[rows].right.mean() >= goal.right.mean() - TOLERANCE]):
        return None
    best = wants_the_best(shop.settings, len(goal.rows))
    rows = max(enough, key=lambda rows: outcomes[rows].log_likelihood) if best else enough[0]
    cascade = Cascade(encoder, lm, trial.routing(rows)) if rows else None
    return _settle(shop, encoder, cascade, outcomes[rows], [(trial, outcome) for outcome in outcomes.values()])


def _settle(
    shop: Workshop,
    encoder: EncoderClassifier,
    cascade: Cascade | None,
    answers: HeldOut,
    measured: Sequence[tuple[Trial, HeldOut]],
) -> tuple[Classifier, HeldOut]:
    """Record the choice. The first of the `measured` is the encoder alone."""
    held = measured[0][1]
    shop.findings.candidates = [by.candidate(outcome, chosen=outcome is answers) for by, outcome in measured]
    if not cascade:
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
    right = reasoned.outcome(rows).right
    shop.reasoned = list(zip(held.rows, reasoned.opinions, strict=False))
    for row, opinion in shop.reasoned:  # with few labels, a held-out row is also in the index
        opinion.precedents = [near for near in opinion.precedents if near.example.text != row.text]
    if not all(metrics.clearly_better(right, other.right) for other in (held, direct.outcome(rows))):
        return direct, reasoned
    if shop.pool_is_partial and carp.retriever:
        shop.new_pool(carp.retriever)
        return Trial(carp, held), direct
    return reasoned, direct


def _explore(trial: Trial, sizes: Sequence[int], whatever_the_cost: bool) -> dict[int, HeldOut]:
    """The outcome of each size worth measuring: the next only if this one gained, and left errors to show more."""
    encoder = trial.held.right
    for before, rows in pairwise([0, *sizes]):
        trial.extend(rows)
        if whatever_the_cost or len(encoder) < FEW:
            continue
        gained = trial.outcome(rows).right[before:rows].mean() > encoder[before:rows].mean() + WORTHWHILE
        if not (gained and (~encoder[rows:]).sum() > 2):
            break
    return {0: trial.held} | {size: trial.outcome(size) for size in sizes if size <= rows}


def _cheapest(outcomes: dict[int, HeldOut]) -> int:
    """The fewest rows for the LM that the best number does not clearly beat."""
    best = max(outcomes.values(), key=lambda outcome: outcome.right.sum())
    return min(rows for rows in outcomes if not metrics.clearly_better(best.right, outcomes[rows].right))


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
