"""Optimise a program's instruction with DSPy's optimisers, while its demos are still retrieved."""

import contextlib
import logging
import random
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import dspy
import numpy as np

from carp import metrics
from carp.compiler.workshop import Workshop
from carp.data import Row, fold
from carp.data.sources import Columns, Source, labelled_rows
from carp.errors import CarpError
from carp.lm import disarm
from carp.lm.prose import ProseAdapter
from carp.programs import Prompted
from carp.progress import in_threads, note
from carp.report import Optimisation

FEWEST = 6
"""Held-out rows."""
LONGEST_INSTRUCTION = 1500
BRIEF = "Write at most 100 words. Do not describe the answer's form or quote examples: both are added separately."


def examples(
    source: Source, text_column: str | Sequence[str] | None = None, label_column: str | None = None
) -> list[dspy.Example]:
    """Labelled rows as DSPy's optimisers take them, with the markers that DSPy would act on disarmed."""
    rows, _ = labelled_rows(source, Columns.named(text_column, label_column))
    return [dspy.Example(text=disarm(row.text), label=row.label).with_inputs("text") for row in rows]


def metric(gold: Any, prediction: Any, trace: Any = None, pred_name: str | None = None, pred_trace: Any = None) -> Any:
    """One for the right label, else zero. When GEPA asks, it adds the gold label, the clues and the precedents."""

    def labels(value: Any) -> set[str]:
        return set(map(fold, value if isinstance(value, list | tuple) else [value]))

    score = float(prediction.status == "ok" and labels(prediction.label) == labels(gold.label))
    if pred_name is None:
        return score
    said = f"The answer was {prediction.label!r}" if prediction.status == "ok" else "There was no answer"
    similar = "; ".join(f"{near['text'][:200]!r} is {near['label']!r}" for near in prediction.precedents)
    feedback = [
        f"{'Right' if score else 'Wrong'}. {said}, and the gold label is {gold.label!r}.",
        f"Its clues were: {'; '.join(prediction.clues)}." * bool(prediction.clues),
        f"Precedents: {similar}." * bool(similar),
    ]
    return dspy.Prediction(score=score, feedback=disarm(" ".join(filter(None, feedback))))


def optimise(shop: Workshop, program: Prompted, held: Sequence[Row]) -> list[Row]:
    """Give the program a new instruction if that wins on rows that the optimiser did not see.

    Returns the rows that it did see, which can judge nothing any more.
    """
    settings = shop.settings
    if not settings.optimizer:
        return []
    if len(held) < FEWEST:
        raise CarpError(f"--optimizer needs {FEWEST} held-out rows and has {len(held)}. Add rows to --dev or --train.")
    rows = random.Random(settings.seed).sample(held, len(held))
    size = min(len(rows) // 2, max(FEWEST, settings.optimizer_budget // 3))
    seen, unseen = rows[:size], rows[size : size + max(2 * FEWEST, settings.optimizer_budget // 2)]
    before = program.classify.signature
    found = shop.findings.optimisation = Optimisation(optimizer=settings.optimizer, before=before.instructions)
    note(f"Optimising the instruction with {settings.optimizer}")
    proposed = _propose(shop, program, examples([(row.text, row.label) for row in seen])).strip()
    if proposed in ("", before.instructions) or len(proposed) > LONGEST_INSTRUCTION:
        shop.note(
            f"{settings.optimizer} proposed nothing usable that did better on its own rows; the instruction stays."
        )
        return seen

    baseline = _right(program, seen, unseen)
    program.classify.signature = before.with_instructions(proposed)
    right = _right(program, seen, unseen)
    gain, error = metrics.paired_difference(right, baseline)
    found.after, found.rows, found.accuracy, found.kept = (
        proposed,
        len(unseen),
        (baseline.mean(), right.mean()),
        gain > 0,
    )
    found.gain_interval = (gain - metrics.Z * error, gain + metrics.Z * error)
    if not found.kept:
        program.classify.signature = before
    return seen


def _propose(shop: Workshop, program: Prompted, rows: list[dspy.Example]) -> str:
    settings, lm = shop.settings, program.asker.lm(program.classify)
    student, adapter, reflection = program.deepcopy(), ProseAdapter(settings.seed), shop.reflection_lm or lm
    student.explainer = None  # only the instruction that decides is optimised
    train, validation = (rows[::2], rows[1::2]) if len(rows) >= 4 * FEWEST else (rows, rows)
    shared = {"metric": metric, "num_threads": settings.threads, "seed": settings.seed}
    if settings.optimizer == "gepa" and not (train := _instructive(student, rows)):
        shop.note(f"gepa learns from mistakes, and its {len(rows)} rows show none. A larger budget gives it more rows.")
        return ""
    try:
        with _quietly(), dspy.context(adapter=adapter, trace=[], disable_history=False):
            if settings.optimizer == "gepa":
                from dspy.teleprompt.gepa import InstructionProposer

                best = dspy.GEPA(
                    max_metric_calls=settings.optimizer_budget,
                    reflection_lm=reflection,
                    instruction_proposer=InstructionProposer(additional_instructions=BRIEF, adapter=adapter),
                    **shared,
                ).compile(student, trainset=train, valset=validation)
            else:
                trials = max(2, min(12, settings.optimizer_budget // len(validation) - 1))
                best = dspy.MIPROv2(
                    prompt_model=reflection,
                    task_model=lm,
                    auto=None,
                    num_candidates=max(2, trials * 2 // 3),
                    max_bootstrapped_demos=0,
                    max_labeled_demos=0,
                    **shared,
                ).compile(
                    student,
                    trainset=train,
                    valset=validation,
                    num_trials=trials,
                    minibatch=False,
                    program_aware_proposer=False,
                )
    except Exception:
        program.opinions([row.text for row in rows], None)  # raises a stop of the LM, which the optimiser hid
        if not adapter.stop:
            raise
    if adapter.stop:
        raise adapter.stop
    return best.classify.signature.instructions


def _instructive(program: Prompted, rows: list[dspy.Example]) -> list[dspy.Example]:
    """The program's mistakes, and as many other rows. GEPA spends its budget on right answers and learns nothing."""
    scores = list(map(metric, rows, program.predict([row.text for row in rows]), strict=True))
    wrong, right = ([row for row, score in zip(rows, scores, strict=True) if score == side] for side in (0, 1))
    return wrong + right[: len(wrong)]


def _right(program: Prompted, seen: Sequence[Row], unseen: Sequence[Row]) -> np.ndarray:
    """On the `unseen` rows, once the label bias that this instruction causes is removed on the `seen` ones."""
    trial, targets = program.deepcopy(), program.question.targets
    runs = in_threads(trial.sample, trial.retrieve([row.text for row in seen], None), trial.threads)
    trial.calibrate(runs, targets(seen))
    verdicts = trial.opinions([row.text for row in unseen], None, "Checking the instruction")
    return metrics.correct(targets(unseen), [verdict.label for verdict in verdicts])


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The optimisers print their progress where results go, and log whole prompts."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        logging.disable(level)
