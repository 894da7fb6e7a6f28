"""An encoder program from a few labels a class. None can be spared, so each row is scored out of fold."""

import numpy as np
from scipy.special import softmax

from carp.calibration import FEWEST_TO_CALIBRATE, Calibration, folds
from carp.compiler import teachers
from carp.compiler.held_out import HeldOut, check_certifiable
from carp.compiler.panel import Panel, texts_to_learn
from carp.compiler.workshop import Workshop
from carp.data import Row
from carp.data.sources import listed
from carp.data.task import hold_out
from carp.programs import EncoderClassifier, Verdict
from carp.programs.encoder import neighbour_vote
from carp.retrievers import Head, Index

NAMES_SAY = 0.4
"""The weight of similarity to the label names, beside a head that is fitted on the labels."""
GOLD_WEIGHT = 3.0
"""Of a labelled row, beside a text that the head labelled itself."""


def build(shop: Workshop) -> tuple[EncoderClassifier, HeldOut]:
    """A head on frozen vectors, which also learns from the label names and from any unlabelled texts."""
    rows, shop.held = hold_out(shop.task, share=0, most=0, seed=0)  # dev rows, if there are any
    check_certifiable(shop, len(shop.held or rows))
    encoder = shop.pretrained(shop.settings.sentence_encoder)
    index, truth = shop.index(rows, encoder), shop.one_hot(rows)
    vectors, names = index.vectors, teachers.name_head(encoder, shop.question.labels).weight * NAMES_SAY
    unlabelled = vectors[:0]

    def fit(kept: np.ndarray) -> Head:
        head = Head.fit(vectors[kept], truth[kept])
        head = Head(head.weight + names, head.bias - names @ vectors.mean(0))
        if not len(unlabelled):
            return head
        guesses = softmax(2 * head(unlabelled), axis=1)
        return Head.fit(np.vstack([vectors[kept], unlabelled]), np.vstack([GOLD_WEIGHT * truth[kept], guesses]))

    everything = np.ones(len(rows), bool)
    if texts := texts_to_learn(shop, shop.task.unlabelled):
        panel = Panel(shop, encoder, fit(everything), texts)
        if panel.consult_lm():
            shop.held = shop.held or rows
            program = panel.student(f"a head on {len(rows):,} labelled rows")
            return program, HeldOut.judged_by(program, shop.held)
        unlabelled = panel.vectors

    program = shop.encoder_classifier(encoder, fit(everything), index)
    shop.findings.program = (
        f"A head on {shop.name(shop.settings.sentence_encoder)}, fitted on {len(rows):,} rows and the label names"
        + f", and self-trained on {len(texts):,} unlabelled texts" * bool(texts)
    )
    if shop.held:
        return program, HeldOut.judged_by(program, shop.held)
    alone = truth.sum(0)[index.labels] == 1
    if alone.any():
        lone = [rows[at].label for at in np.flatnonzero(alone)]
        shop.note(f"These labels have one row each, so they are learnt but could not be scored: {listed(lone)}.")
    heads = [
        (fit(kept | alone), kept | alone) for kept, scored in folds(index.labels.tolist()) if (scored & ~alone).any()
    ]
    return program, _out_of_fold(program, rows, index, heads)


def _out_of_fold(
    program: EncoderClassifier, rows: list[Row], index: Index, heads: list[tuple[Head, np.ndarray]]
) -> HeldOut:
    """Score the rows that each head was not fitted on, and calibrate the program on them all."""
    places: list[int] = []
    sources: list[tuple[np.ndarray, np.ndarray]] = []
    precedents = []
    for head, kept in heads:
        seen, unseen = index.subset(np.flatnonzero(kept).tolist()), index.vectors[~kept]
        places += np.flatnonzero(~kept).tolist()
        sources += zip(head(unseen), neighbour_vote(seen, unseen, len(program.question.labels)), strict=True)
        precedents += seen.nearest(unseen, 1)
    targets, calibration = index.labels[places], Calibration(weights=(1.0, 0.0))
    if len(places) >= FEWEST_TO_CALIBRATE:
        calibration = program.calibration = Calibration.fit(list(np.swapaxes(sources, 0, 1)), targets.tolist())
    verdicts = [
        Verdict("encoder", calibration(*scores), "encoder", precedents=nearest)
        for scores, nearest in zip(sources, precedents, strict=True)
    ]
    return HeldOut([rows[at] for at in places], targets, verdicts)
