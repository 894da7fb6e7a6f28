"""From data and settings to a scored program."""

import dataclasses
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dspy

from carp import hardware
from carp.compiler import folder, named, zero_shot
from carp.compiler.evaluation import evaluate
from carp.compiler.program import Program
from carp.compiler.workshop import Workshop
from carp.data import Inputs, Row, load_task, sample
from carp.errors import CarpError
from carp.lm import LOCAL, check_lm
from carp.programs import Asker, Classifier, EncoderClassifier, Prompted
from carp.report import Case
from carp.settings import Settings, resolve

SHOWN = 8


def compile(
    *,
    preset: str | None = None,
    lm: str | dspy.BaseLM | None = None,
    api_base: str | None = None,
    vectors: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Program:
    """Compile a classifier, score it, and save it in `out` if that is given.

    The keywords mirror the command line's flags: those of `Inputs` name the data, and those of `Settings`
    override the preset. `lm` may also be a `dspy.LM`.
    """
    started = time.perf_counter()
    inputs = Inputs(**{f.name: options.pop(f.name) for f in dataclasses.fields(Inputs) if f.name in options})
    settings = _settings(preset, lm, api_base, options)
    if out is not None:
        folder.check_target(Path(out), overwrite)
    task = load_task(inputs)
    if settings.per_class is not None:
        task = task.with_few_labels(settings.per_class, settings.seed)
    shop = Workshop(task, Asker.using(task.question.labels, settings, lm, api_base), vectors)
    for message in task.notes:
        shop.note(message)

    program = Program(_build(shop), shop.explainer, shop.findings)
    if not task.test and shop.held:
        most = settings.calibration_rows or None if program.part(Prompted) is program.classifier else None
        _score(program, sample(shop.held, most, settings.seed), "held-out rows, which also calibrated it")
    part = program.part(EncoderClassifier) or program.part(Prompted)
    if part and part.retriever:
        shop.take_in(part.retriever)
    if task.test:
        _score(program, sample(task.test, settings.limit, settings.seed), "test rows")
    shop.findings.seconds = time.perf_counter() - started
    if out is not None:
        folder.write(Path(out), program.classifier, shop.explainer, shop.findings, overwrite)
    return program


def _settings(
    preset: str | None, lm: str | dspy.BaseLM | None, api_base: str | None, options: dict[str, Any]
) -> Settings:
    name = lm if lm is None or isinstance(lm, str) else lm.model
    if api_base and not isinstance(lm, str):
        raise CarpError("With --api-base, name the server's model with --lm.")
    roomy = (name and not name.startswith(LOCAL)) or hardware.device().type == "cuda"
    return resolve(preset or ("balanced" if roomy else "fast"), lm=name, **options)


def _build(shop: Workshop) -> Classifier:
    program, labelled = shop.settings.program, bool(shop.task.train)
    if program == "concepts":
        return zero_shot.build_concepts(shop)
    if program == "encoder":
        if not labelled:
            raise CarpError("--program encoder needs labelled rows. Pass --train FILE, or use --program auto.")
        return named.build_encoder(shop)
    check_lm(shop.asker.lm(shop.explainer.find_clues))
    if program != "auto":
        return named.build_prompted(shop, program)
    return named.build_prompted(shop, "carp") if labelled else zero_shot.build_default(shop)


def _score(program: Program, rows: Sequence[Row], scored_on: str) -> None:
    findings = program.findings
    findings.metrics, predictions = evaluate(program, rows)
    findings.scored_on = scored_on
    cases = [
        Case(text=row.text[:1000], gold=row.label, prediction=dict(p.items()))
        for row, p in zip(rows, predictions, strict=True)
    ]
    right = [case for case in cases if case.prediction["label"] == case.gold]
    wrong = [case for case in cases if case.prediction["label"] != case.gold]
    findings.examples = sorted(right or cases, key=lambda case: not case.prediction["reasoning"])[:SHOWN]
    findings.errors = sorted(wrong, key=lambda case: -(case.prediction["confidence"] or 0))[:SHOWN]
