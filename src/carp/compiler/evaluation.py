"""Score a program on labelled rows."""

import statistics
import time
from collections import Counter
from collections.abc import Sequence

import dspy
import numpy as np

from carp import metrics
from carp.data import Question, Row
from carp.programs import Classifier
from carp.report import Metrics, Spread


def evaluate(program: Classifier, rows: Sequence[Row]) -> tuple[Metrics, list[dspy.Prediction]]:
    started = time.perf_counter()
    predictions = program.predict([row.text for row in rows], progress=True)
    return measure(program.question, rows, predictions, time.perf_counter() - started), predictions


def measure(question: Question, rows: Sequence[Row], predictions: Sequence[dspy.Prediction], seconds: float) -> Metrics:
    outside = np.array([question.is_out_of_scope(row.label) for row in rows])
    abstained = np.array([p.status == "abstained" for p in predictions])
    gold = [set(row.labels) for row in rows]
    said = [set(p.label if isinstance(p.label, list) else [p.label] * (p.status == "ok")) for p in predictions]
    said = [
        truth if rightly else labels for truth, labels, rightly in zip(gold, said, outside & abstained, strict=True)
    ]
    right = np.array([a == b and p.status != "error" for a, b, p in zip(gold, said, predictions, strict=True)])
    scoped = outside.any() and not outside.all()
    answered = [at for at, p in enumerate(predictions) if p.status == "ok"]
    confidence = [predictions[at].confidence for at in answered]
    by_template = {
        template: statistics.fmean(
            p.by_template.get(template) == row.label for p, row in zip(predictions, rows, strict=True)
        )
        for template in dict.fromkeys(template for p in predictions for template in p.by_template)
    }
    once = {row.text: p for row, p in zip(rows, predictions, strict=True)}.values()
    micro_f1, macro_f1 = metrics.f1(gold, said)
    return Metrics(
        accuracy=right.mean(),
        accuracy_interval=metrics.wilson_interval(int(right.sum()), len(rows)),
        macro_f1=macro_f1,
        micro_f1=micro_f1 if question.multi_label else None,
        calibration_error=metrics.calibration_error(confidence, right[answered]) if answered else None,
        rows=len(rows),
        statuses=Counter(p.status for p in predictions),
        decided_by=Counter(p.decided_by for p in predictions if p.decided_by),
        lm_share=statistics.fmean(p.prompt_tokens > 0 for p in predictions),
        prompt_tokens=sum(p.prompt_tokens for p in once),
        seconds=seconds,
        answered_accuracy=right[answered].mean() if answered and abstained.any() else None,
        in_scope_accuracy=right[~outside].mean() if scoped else None,
        out_of_scope_abstained=abstained[outside].mean() if scoped else None,
        templates=Spread.of(by_template) if by_template else None,
    )
