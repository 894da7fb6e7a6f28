"""Build one of the CARP paper's programs, as the user named it."""

import numpy as np

from carp.compiler.held_out import HeldOut, check_certifiable
from carp.compiler.workshop import Workshop
from carp.data import Row, sample
from carp.data.task import hold_out
from carp.programs import EncoderClassifier, Prompted

HELD_SHARE = 0.2
MOST_HELD = 1000


def build_encoder(shop: Workshop) -> tuple[EncoderClassifier, HeldOut]:
    rows = _split(shop)
    encoder, head = shop.finetuned(rows, shop.settings.training)
    shop.findings.program = f"{shop.name(shop.encoder_for(rows))}, fine-tuned on {len(rows):,} rows"
    program = shop.encoder_classifier(encoder, head, shop.index(rows, encoder))
    return program, HeldOut.judged_by(program, shop.held)


def build_prompted(shop: Workshop, kind: str) -> tuple[Prompted, HeldOut]:
    settings = shop.settings
    rows = _split(shop)
    program = shop.prompted(kind, shop.retriever(rows) if rows and settings.k else None)
    held = sample(shop.held, MOST_HELD if settings.target_accuracy else settings.calibration_rows, settings.seed)
    texts, targets = [row.text for row in held], shop.question.targets(held)
    runs, verdicts = program.sample(texts, None, "Calibrating the LM")
    program.calibrate(runs, targets)
    shop.findings.program = shop.describe(program)
    return program, HeldOut(
        held, np.array(targets), [program.decide(*row) for row in zip(texts, runs, verdicts, strict=True)]
    )


def _split(shop: Workshop) -> list[Row]:
    rows, shop.held = hold_out(shop.task, HELD_SHARE, MOST_HELD, shop.settings.seed)
    check_certifiable(shop, len(shop.held))
    return rows
