"""Build one of the CARP paper's programs, as the user named it."""

from carp.compiler.workshop import Workshop
from carp.data import sample
from carp.data.task import hold_out
from carp.programs import Classifier

HELD_SHARE = 0.2
MOST_HELD = 600


def build_encoder(shop: Workshop) -> Classifier:
    rows, shop.held = hold_out(shop.task, HELD_SHARE, MOST_HELD, shop.settings.seed)
    encoder, head = shop.finetuned(rows, shop.settings.training)
    shop.findings.program = f"{shop.name(shop.encoder_for(rows))}, fine-tuned on {len(rows):,} rows"
    return shop.encoder_classifier(encoder, head, shop.index(rows, encoder))


def build_prompted(shop: Workshop, kind: str) -> Classifier:
    settings = shop.settings
    rows, shop.held = hold_out(shop.task, HELD_SHARE, MOST_HELD, settings.seed)
    program = shop.prompted(kind, shop.retriever(rows) if rows and settings.k else None)
    if held := sample(shop.held, settings.calibration_rows, settings.seed):
        runs, _ = program.sample([row.text for row in held], None, "Calibrating the LM")
        program.calibrate(runs, shop.question.targets(held))
    shop.findings.program = shop.describe(program)
    return program
