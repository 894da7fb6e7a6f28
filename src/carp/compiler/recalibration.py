"""Fit a program's calibration again, on the held-out rows that it keeps for that."""

import time

import numpy as np

from carp.compiler import named
from carp.compiler.held_out import HeldOut, abstention
from carp.compiler.program import Program
from carp.compiler.scorecard import record_score
from carp.compiler.selection import FEWEST
from carp.compiler.trial import Trial
from carp.compiler.workshop import Workshop
from carp.data import Row, Task
from carp.errors import CarpError
from carp.programs import Cascade, Prompted, Verdict


def recalibrate(program: Program) -> None:
    """After its LM, its instruction or its demos changed. Its score becomes that on the held-out rows."""
    started = time.perf_counter()
    if not (prompted := program.part(Prompted)) or not prompted.held:
        raise CarpError("This program calls no LM, or was compiled with no held-out rows to calibrate one on.")
    shop = Workshop(Task(program.findings.task, program.question), prompted.asker)
    shop.findings, program.findings.candidates = program.findings, []
    rows = [Row(row.text, program.question.labels[row.label].value) for row in prompted.held]
    if cascade := program.part(Cascade):
        verdicts = [Verdict("encoder", np.array(row.encoder_scores), "encoder") for row in prompted.held]
        trial = Trial(prompted, HeldOut(rows, np.array([row.label for row in prompted.held]), verdicts))
        asked = max(FEWEST, trial.below(cascade.routing.gate))
        trial.extend(asked)
        cascade.routing, held = trial.routing(asked), trial.outcome(asked)
    else:
        held = named.calibrated(prompted, rows)
    if shop.settings.target_accuracy:
        program.abstention.confidence = abstention(shop, held).confidence
    record_score(program, shop, held, time.perf_counter() - started)
