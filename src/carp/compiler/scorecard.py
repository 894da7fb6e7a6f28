"""Put a finished program's score, and the rows worth showing, into its findings."""

from collections.abc import Sequence

import dspy

from carp.compiler.evaluation import evaluate, measure
from carp.compiler.held_out import HeldOut
from carp.compiler.program import Program
from carp.compiler.workshop import Workshop
from carp.data import Row, sample
from carp.report import Case

SHOWN = 8


def record_score(program: Program, shop: Workshop, held: HeldOut, seconds: float) -> None:
    """On the test rows. Without any, the held-out answers that the compile already has are reported."""
    findings = program.findings
    reasoned = [(row, program.prediction(verdict)) for row, verdict in shop.reasoned if verdict.reasoning]
    findings.reasoned = _best_first([_case(*pair) for pair in reasoned])[:SHOWN]
    rows: Sequence[Row] = sample(shop.task.test, shop.settings.limit, shop.settings.seed)
    if rows:
        (findings.metrics, predictions), findings.scored_on = evaluate(program, rows), "test rows"
    elif rows := held.rows:
        program.abstain(held.verdicts)
        predictions = [program.prediction(verdict) for verdict in held.verdicts]
        findings.metrics = measure(shop.question, rows, predictions, seconds)
        findings.scored_on = "held-out rows that also tuned it"
    else:
        return
    cases = [_case(*pair) for pair in zip(rows, predictions, strict=True)]
    findings.examples = _best_first(cases)[:SHOWN]
    wrong = [
        case for case in cases if case.prediction["label"] != case.gold and case.prediction["status"] != "abstained"
    ]
    findings.errors = sorted(wrong, key=lambda case: -(case.prediction["confidence"] or 0))[:SHOWN]


def _case(row: Row, prediction: dspy.Prediction) -> Case:
    return Case(text=row.text[:1000], gold=row.label, prediction={**prediction})


def _best_first(cases: list[Case]) -> list[Case]:
    return sorted(cases, key=lambda case: (case.prediction["label"] != case.gold, not case.prediction["reasoning"]))
