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
    # A gold label that the program lacks is a class of its own, which it always gets wrong.
    columns = {value: at for at, value in enumerate(dict.fromkeys([*question.labels.values, *(r.label for r in rows)]))}
    targets = [columns[row.label] for row in rows]
    predicted = [columns.get(p.label, -1) for p in predictions]
    outside = np.array([question.is_out_of_scope(row.label) for row in rows])
    abstained = np.array([p.status == "abstained" for p in predictions])
    predicted = np.where(outside & abstained, targets, predicted).tolist()
    right, scoped = metrics.correct(targets, predicted), outside.any() and not outside.all()
    answered = [at for at, p in enumerate(predictions) if p.status == "ok"]
    confidence = [predictions[at].confidence for at in answered]
    by_template = {
        template: statistics.fmean(
            p.by_template.get(template) == row.label for p, row in zip(predictions, rows, strict=True)
        )
        for template in dict.fromkeys(template for p in predictions for template in p.by_template)
    }
    once = {row.text: p for row, p in zip(rows, predictions, strict=True)}.values()
    return Metrics(
        accuracy=right.mean(),
        accuracy_interval=metrics.wilson_interval(int(right.sum()), len(rows)),
        macro_f1=metrics.macro_f1(targets, predicted),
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
