"""An encoder program for texts that have any number of labels."""

import numpy as np
from scipy.special import expit

from carp.compiler import named
from carp.compiler.auto import FEW_ROWS
from carp.compiler.held_out import HeldOut
from carp.compiler.workshop import Workshop
from carp.data.task import hold_out
from carp.errors import CarpError
from carp.programs import MultiLabel
from carp.retrievers import Head, Lexicon, Retriever, finetune

FEWEST_FOR_THRESHOLD = 10
"""Held-out rows with a label, for it to get a threshold of its own and not the common one."""
THRESHOLDS = np.linspace(0.1, 0.9, 17)


def build(shop: Workshop) -> tuple[MultiLabel, HeldOut]:
    settings = shop.settings
    if settings.program not in ("auto", "encoder") or settings.optimizer or settings.target_accuracy:
        raise CarpError(
            "Rows with several labels get an encoder program, which takes no other --program, no --optimizer and no "
            "--target-accuracy. If each cell is one label, pass --label-separator none."
        )
    if not shop.task.train:
        raise CarpError("A multi-label program needs labelled rows. Pass --train FILE.")
    rows, shop.held = hold_out(shop.task, named.HELD_SHARE, named.MOST_HELD, settings.seed)
    texts, truth = [row.text for row in rows], shop.one_hot(rows)
    encoder, how = shop.pretrained(settings.sentence_encoder), "A head on"
    if len(rows) < FEW_ROWS:
        head = Head.fit(encoder.embed(texts), truth, independent=True)
    else:
        encoder, head = finetune(encoder, texts, truth, settings.training, settings.seed, independent=True)
        how = "Fine-tuned"
    lexicon = Lexicon.weigh([*texts, *shop.question.labels.wordings], encoder, head)
    program = MultiLabel(shop.question, Retriever(encoder, shop.index(rows, encoder)), head, lexicon)
    if shop.held:
        logits = head.logits(encoder.embed([row.text for row in shop.held], "Choosing thresholds"))
        program.thresholds = thresholds(expit(logits), shop.one_hot(shop.held) > 0)
    shop.findings.program = f"{how} {shop.name(settings.sentence_encoder)}, with a threshold for each label"
    return program, HeldOut.judged_by(program, shop.held)


def thresholds(probabilities: np.ndarray, truth: np.ndarray) -> list[float]:
    """For each label, the threshold with the best F1. A tie goes to the one nearest to a half."""
    said = probabilities >= THRESHOLDS[:, None, None]
    right, total = (said & truth).sum(1), said.sum(1) + truth.sum(0)
    distance = 1e-6 * np.abs(THRESHOLDS - 0.5)
    common = (2 * right.sum(1) / np.maximum(total.sum(1), 1) - distance).argmax()
    own = (2 * right / np.maximum(total, 1) - distance[:, None]).argmax(0)
    return THRESHOLDS[np.where(truth.sum(0) >= FEWEST_FOR_THRESHOLD, own, common)].round(2).tolist()
