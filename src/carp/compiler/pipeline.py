"""From data and settings to a scored program."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from carp.compiler import auto, folder, multi_label, named, zero_shot
from carp.compiler.estimate import estimate
from carp.compiler.held_out import HeldOut, abstention, check_certifiable
from carp.compiler.order import open_workshop, take
from carp.compiler.program import Program
from carp.compiler.scorecard import record_score
from carp.compiler.workshop import Workshop
from carp.data.task import distinct
from carp.errors import CarpError
from carp.journal import Journal
from carp.lm import Meter
from carp.programs import PROMPTED, Classifier, EncoderClassifier, Prompted
from carp.report import Estimate


def compile(**options: Any) -> Program:
    """Compile a classifier, score it, and save it in `out` if that is given.

    The keywords mirror the flags of `carp compile`. Data may also be a DataFrame, a Dataset, examples or pairs,
    and `lm` a `dspy.LM`. Any field of `carp.settings.Settings` overrides the preset.
    """
    started = time.perf_counter()
    order, inputs, settings = take(options)
    out = None if order.out is None else Path(order.out)
    if out:
        folder.check_target(out, order.overwrite)
    shop = open_workshop(order, inputs, settings)
    with spending(order.meter(shop), out) as meter:
        program = build(shop)
        program.findings.seconds, program.findings.dollars = time.perf_counter() - started, meter.spent
        if out:
            program.write(out, order.overwrite)
    return program


def estimate_compile(**options: Any) -> Estimate:
    """What `compile` would take with these keywords. Makes no paid call, and trains nothing."""
    order, inputs, settings = take(options)
    return estimate(open_workshop(order, inputs, settings), order.price)


@contextmanager
def spending(meter: Meter, out: Path | None) -> Iterator[Meter]:
    """Run under the meter. A cap also counts what earlier, unfinished tries at the same `out` spent."""
    with meter.running():
        if out is None or meter.cap is None:
            yield meter
            return
        with Journal.beside(out) as journal:
            meter.resume(journal)
            yield meter
            journal.keep = False


def build(shop: Workshop) -> Program:
    started = time.perf_counter()
    classifier, held = _classifier(shop)
    program = Program(classifier, shop.explainer, abstention(shop, held), shop.findings)
    part = program.part(EncoderClassifier) or program.part(Prompted)
    if part and part.retriever and not shop.settings.target_accuracy:  # a certificate holds for what earned it
        shop.take_in(part.retriever)
    record_score(program, shop, held, time.perf_counter() - started)
    return program


def _classifier(shop: Workshop) -> tuple[Classifier, HeldOut]:
    program, labelled = shop.settings.program, bool(shop.task.train)
    if shop.question.multi_label:
        return multi_label.build(shop)
    if program == "encoder":
        if not labelled:
            raise CarpError("--program encoder needs labelled rows. Pass --train FILE, or use --program auto.")
        return named.build_encoder(shop)
    if program != "concepts":
        shop.check_lm()
    if program == "auto" and labelled and shop.settings.retriever != "finetuned":
        shop.note(f"--retriever {shop.settings.retriever} trains no encoder to choose against, so the program is CARP.")
        program = "carp"
    if program in PROMPTED:
        return named.build_prompted(shop, program)
    if program == "auto" and labelled:
        return auto.build(shop)
    if shop.settings.optimizer:
        raise CarpError("With no training rows, --optimizer needs --dev rows and --program carp, cot or vanilla.")
    shop.held = distinct(shop.task.dev)
    check_certifiable(shop, len(shop.held))
    classifier = (zero_shot.build_concepts if program == "concepts" else zero_shot.build_default)(shop)
    return classifier, HeldOut.judged_by(classifier, shop.held)
