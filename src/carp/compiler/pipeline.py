"""From data and settings to a scored program."""

import dataclasses
import os
import time
from pathlib import Path
from typing import Any

import dspy

from carp import hardware
from carp.compiler import auto, folder, named, zero_shot
from carp.compiler.held_out import HeldOut, abstention, check_certifiable
from carp.compiler.program import Program
from carp.compiler.scorecard import record_score
from carp.compiler.workshop import Workshop
from carp.data import Inputs, Task, load_task
from carp.data.language import other_language
from carp.data.task import distinct
from carp.errors import CarpError
from carp.lm import LOCAL
from carp.programs import PROMPTED, Asker, Classifier, EncoderClassifier, Prompted
from carp.settings import MULTILINGUAL, Settings, resolve

UNFAMILIAR = 0.025
"""The share of in-scope rows that may abstain, where a task has rows that are out of scope."""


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
    settings, notes = _suited(settings, task, own_encoder=bool(options.get("encoder")))
    shop = Workshop(task, Asker.using(task.question.labels, settings, lm, api_base), vectors)
    for message in task.notes + notes:
        shop.note(message)

    classifier, held = _build(shop)
    program = Program(classifier, shop.explainer, abstention(shop, held), shop.findings)
    part = program.part(EncoderClassifier) or program.part(Prompted)
    if part and part.retriever:
        shop.take_in(part.retriever)
    record_score(program, shop, held, time.perf_counter() - started)
    shop.findings.seconds = time.perf_counter() - started
    if out is not None:
        folder.write(Path(out), classifier, shop.explainer, program.abstention, shop.findings, overwrite)
    return program


def _settings(
    preset: str | None, lm: str | dspy.BaseLM | None, api_base: str | None, options: dict[str, Any]
) -> Settings:
    name = lm if lm is None or isinstance(lm, str) else lm.model
    if api_base and not isinstance(lm, str):
        raise CarpError("With --api-base, name the server's model with --lm.")
    roomy = (name and not name.startswith(LOCAL)) or hardware.device().type == "cuda"
    return resolve(preset or ("balanced" if roomy else "fast"), lm=name, **options)


def _suited(settings: Settings, task: Task, own_encoder: bool) -> tuple[Settings, list[str]]:
    """The settings as this task's texts need them, and what to tell the user about that."""
    if task.question.out_of_scope is not None and not settings.unfamiliar:
        settings = settings.model_copy(update={"unfamiliar": UNFAMILIAR})
    if own_encoder or not (language := other_language([*(row.text for row in task.train), *task.unlabelled])):
        return settings, []
    note = f"The texts are not all English (much is {language!r}), so the encoders are multilingual ones."
    return settings.model_copy(update=MULTILINGUAL), [note]


def _build(shop: Workshop) -> tuple[Classifier, HeldOut]:
    program, labelled = shop.settings.program, bool(shop.task.train)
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
    shop.held = distinct(shop.task.dev)
    check_certifiable(shop, len(shop.held))
    classifier = (zero_shot.build_concepts if program == "concepts" else zero_shot.build_default)(shop)
    return classifier, HeldOut.judged_by(classifier, shop.held)
