"""Build one of the CARP paper's programs, as the user named it."""

import numpy as np

from carp.calibration import FEWEST_TO_CALIBRATE
from carp.compiler.held_out import HeldOut, check_certifiable
from carp.compiler.optimise import optimise
from carp.compiler.workshop import Workshop
from carp.data import Row, sample
from carp.data.task import hold_out
from carp.programs import EncoderClassifier, Prompted
from carp.programs.prompted import HeldRow
from carp.progress import in_threads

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
    seen = set(optimise(shop, program, shop.held))
    most = MOST_HELD if settings.target_accuracy else settings.calibration_rows
    held = [row for row in shop.held if row not in seen or len(shop.held) - len(seen) < FEWEST_TO_CALIBRATE]
    shop.findings.program = shop.describe(program)
    return program, calibrated(program, sample(held, most, settings.seed))


def calibrated(program: Prompted, rows: list[Row]) -> HeldOut:
    """Calibrate a program on held-out rows, and return its answers there."""
    briefs, targets = program.retrieve([row.text for row in rows], None), program.question.targets(rows)
    runs = in_threads(program.sample, briefs, program.threads, "Calibrating the LM")
    program.calibrate(runs, targets)
    program.held = [HeldRow(text=row.text, label=label) for row, label in zip(rows, targets, strict=True)]
    return HeldOut(rows, np.array(targets), list(map(program.decide, briefs, runs, strict=True)))


def _split(shop: Workshop) -> list[Row]:
    rows, shop.held = hold_out(shop.task, HELD_SHARE, MOST_HELD, shop.settings.seed)
    check_certifiable(shop, len(shop.held))
    return rows
