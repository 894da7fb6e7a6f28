"""An encoder program from a few labels a class. None can be spared, so each row is scored out of fold."""

from dataclasses import dataclass

import numpy as np

from carp import consensus
from carp.calibration import FEWEST_TO_CALIBRATE, Calibration, folds
from carp.compiler import teachers
from carp.compiler.held_out import HeldOut, check_certifiable
from carp.compiler.panel import Panel, head_suffices, texts_to_learn
from carp.compiler.workshop import Workshop
from carp.data import Row
from carp.data.sources import listed
from carp.data.task import hold_out
from carp.programs import EncoderClassifier, Routing, Verdict
from carp.programs.encoder import neighbour_vote
from carp.progress import track
from carp.retrievers import Head, Index, finetune
from carp.retrievers.index import search, searchable

NAMES_SAY = 0.4
"""The weight of similarity to the label names, beside a head that is fitted on the labels."""
GRAPH_NEIGHBOURS = 10
ROUNDS = 3
GOLD_WEIGHT = 3.0
"""Of a labelled row, beside a text that the head labelled itself."""


@dataclass
class Lesson:
    """What a head on frozen vectors learns from: labelled rows, the label names, and any unlabelled texts."""

    rows: Index
    truth: np.ndarray
    names: np.ndarray
    unlabelled: np.ndarray

    def head(self, kept: np.ndarray) -> Head:
        """From the `kept` rows. It then labels the unlabelled texts with their neighbours' help, and learns them.

        After each round, the labels so far show better which texts are neighbours.
        """
        vectors, truth = self.rows.vectors[kept], self.truth[kept]
        head = Head.fit(vectors, truth)
        head = Head(head.weight + self.names, head.bias - self.names @ vectors.mean(0))
        if len(self.unlabelled):
            both = np.vstack([vectors, self.unlabelled])
            space = consensus.recentred(both)
            for left in reversed(range(ROUNDS)):
                neighbours = search(searchable(space), space[len(vectors) :], GRAPH_NEIGHBOURS + 1)[1][:, 1:]
                self.beliefs = consensus.propagate(truth, head(self.unlabelled), neighbours)
                head = Head.fit(both, np.vstack([GOLD_WEIGHT * truth, self.beliefs]))
                if left:
                    space = consensus.whitened(both, np.vstack([truth, self.beliefs]))
        return head


def build(shop: Workshop) -> tuple[EncoderClassifier, HeldOut, Routing | None]:
    """There is a routing to the LM if that was a teacher."""
    settings = shop.settings
    rows, shop.held = hold_out(shop.task, share=0, most=0, seed=0)  # dev rows, if there are any
    check_certifiable(shop, len(shop.held or rows))
    encoder, name = shop.pretrained(settings.sentence_encoder), shop.name(settings.sentence_encoder)
    index, everything = shop.index(rows, encoder), np.ones(len(rows), bool)
    names = teachers.name_head(encoder, shop.question.labels).weight * NAMES_SAY
    lesson = Lesson(index, shop.one_hot(rows), names, index.vectors[:0])
    certifying = settings.target_accuracy and not shop.held  # only a head can be scored out of fold
    if texts := texts_to_learn(shop, shop.task.unlabelled):
        panel = Panel(shop, encoder, lesson.head(everything), texts)
        if not certifying and panel.consult_lm():
            shop.held = shop.held or rows
            program = panel.student(f"a head on {len(rows):,} labelled rows")
            return program, HeldOut.judged_by(program, shop.held), panel.routing(program)
        lesson.unlabelled = panel.vectors

    held, calibration = (None, None) if shop.held else _out_of_fold(shop, rows, lesson)
    head, how = lesson.head(everything), f"A head on {name}, fitted"
    if texts and not certifying and not head_suffices(lesson.unlabelled, lesson.beliefs):
        taught = [*(row.text for row in rows), *texts]
        targets = np.vstack([lesson.truth, lesson.beliefs])
        encoder, head = finetune(encoder, taught, targets, settings.training, settings.seed)
        index, how = shop.index(rows, encoder), f"{name}, fine-tuned"
        if held:  # it cannot be scored out of fold, so it is taken to be as accurate as the head that taught it
            matched = Calibration.matching(head(encoder.embed(texts[:1000])), held.right.mean())
            calibration = Calibration(weights=(*matched.weights, 0.0))
            shop.note("The held-out scores are those of the head that labelled the unlabelled texts.")
    program = shop.encoder_classifier(encoder, head, index)
    program.calibration = program.calibration or calibration
    shop.findings.program = f"{how} on {len(rows):,} rows and the label names"
    shop.findings.program += f", and self-trained on {len(texts):,} unlabelled texts" * bool(texts)
    return program, held or HeldOut.judged_by(program, shop.held), None


def _out_of_fold(shop: Workshop, rows: list[Row], lesson: Lesson) -> tuple[HeldOut, Calibration | None]:
    """Score each row with a head that was not fitted on it, and calibrate on them all."""
    index = lesson.rows
    alone = lesson.truth.sum(0)[index.labels] == 1
    if lone := [rows[at].label for at in np.flatnonzero(alone)]:
        shop.note(f"These labels have one row each, so they are learnt but could not be scored: {listed(lone)}.")
    places: list[int] = []
    sources: list[tuple[np.ndarray, np.ndarray]] = []
    precedents = []
    for kept in track([kept | alone for kept, _ in folds(index.labels.tolist())], "Cross-fitting", "fold"):
        if not kept.all():
            seen, unseen = index.subset(np.flatnonzero(kept).tolist()), index.vectors[~kept]
            places += np.flatnonzero(~kept).tolist()
            votes = neighbour_vote(seen, unseen, len(shop.question.labels))
            sources += zip(lesson.head(kept)(unseen), votes, strict=True)
            precedents += seen.nearest(unseen, 1)
    targets, calibration = index.labels[places], None
    if len(places) >= FEWEST_TO_CALIBRATE:
        calibration = Calibration.fit(list(np.swapaxes(sources, 0, 1)), targets.tolist())
    verdicts = [
        Verdict("encoder", calibration(*scores) if calibration else scores[0], "encoder", precedents=nearest)
        for scores, nearest in zip(sources, precedents, strict=True)
    ]
    return HeldOut([rows[at] for at in places], targets, verdicts), calibration
