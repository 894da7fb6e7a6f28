"""Rank labelled rows by how likely their label is wrong. No row is judged by a model that learnt from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from carp.calibration import Calibration, folds
from carp.compiler.order import open_workshop, take
from carp.data import Value, fold
from carp.data.sources import Columns, Source, is_missing, labelled_records
from carp.data.writers import output_format, write_table
from carp.errors import CarpError
from carp.jobs.results import free_name
from carp.programs.encoder import neighbour_vote
from carp.progress import track
from carp.retrievers import Head, Index, Lexicon, Ngrams
from carp.storage import check_new_file

RIDGES = (0.5, 2.0, 8.0)
"""For the head. The more labels are wrong and the fewer classes there are, the firmer the best one is."""


@dataclass(frozen=True)
class Suspect:
    row: int
    """Its line in the source."""
    text: str
    label: Value
    suspicion: float
    """The probability of any other label."""
    suggested: Value
    clues: list[str]
    precedents: list[str]


def audit(
    source: Source,
    out: str | Path | None = None,
    text_column: str | Sequence[str] | None = None,
    label_column: str | None = None,
    encoder: str | None = None,
    overwrite: bool = False,
) -> list[Suspect]:
    """The labelled rows, likeliest mistakes first. `out` gets all the source's rows and columns in that order."""
    if out is not None:
        output_format(out)
        check_new_file(Path(out), overwrite)
    table, column = labelled_records(source, Columns.named(text_column, label_column))
    usable = [(n, text, record[column]) for n, text, record in table if text and not is_missing(record.get(column))]
    shop = open_workshop(*take({"train": [row[1:] for row in usable], "encoder": encoder, "program": "encoder"}))
    if shop.question.multi_label:
        raise CarpError("The audit takes one label for each row.")
    values, model = shop.question.labels.values, shop.pretrained(shop.settings.sentence_encoder)
    index = shop.index(shop.task.train, model)
    given = np.arange(len(values)) == index.labels[:, None]
    scores, ridge = _out_of_fold(index, len(values))
    suspicion = -np.expm1(scores[given])

    head = Head.fit(index.vectors, given.astype(float), ridge)
    lexicon = Lexicon.weigh((example.text for example in index.examples), model, head)
    suspects = []
    for at, nearest in enumerate(index.nearest(index.vectors, 4)):
        example, best = index.examples[at], int(scores[at].argmax())
        others = [near.example for near in nearest if near.example is not example][:3]
        suspects.append(
            Suspect(
                usable[at][0],
                example.text,
                values[example.label],
                round(float(suspicion[at]), 6),
                values[best],
                lexicon.clues(example.text[:2000], best),
                [f"[{values[other.label]}] {other.text[:200]}" for other in others],
            )
        )
    suspects.sort(key=lambda suspect: -suspect.suspicion)
    if out is not None:
        records = {number: record for number, _, record in table}
        taken = {name for record in records.values() for name in record}
        added = [free_name(name, taken) for name in ("row", "suspicion", "suggested_label", "clues", "precedents")]
        ranked = []
        for s in suspects:
            cells = s.row, s.suspicion, s.suggested, "; ".join(s.clues), "\n".join(s.precedents)
            ranked.append(records.pop(s.row) | dict(zip(added, cells, strict=True)))
        write_table(out, ranked + [record | {added[0]: number} for number, record in records.items()])
    return suspects


def _out_of_fold(index: Index, labels: int) -> tuple[np.ndarray, float]:
    """Log-probabilities from a head, the neighbours and word counts, and the head's ridge.

    A text's copies share its fold.
    """
    texts, vectors = [example.text for example in index.examples], index.vectors
    _, first, copy_of = np.unique(np.array(list(map(fold, texts)), object), return_index=True, return_inverse=True)
    *heads, neighbours, words = np.zeros((len(RIDGES) + 2, len(texts), labels))
    for learnt, scored in track(folds(index.labels[first].tolist()), "Cross-fitting", "fold"):
        learnt, scored = np.flatnonzero(learnt[copy_of]), np.flatnonzero(scored[copy_of])
        if not len(learnt):
            continue
        targets = index.labels[learnt]
        for ridge, scores in zip(RIDGES, heads, strict=True):
            scores[scored] = Head.fit(vectors[learnt], np.eye(labels)[targets], ridge)(vectors[scored])
        neighbours[scored] = neighbour_vote(index.subset(learnt.tolist()), vectors[scored], labels)
        if ngrams := Ngrams.fit([texts[at] for at in learnt], targets.tolist(), labels):
            words[scored] = ngrams([texts[at] for at in scored])
    candidates = ([head, neighbours, words] for head in heads)
    fused = [Calibration.fit(sources, index.labels.tolist())(*sources) for sources in candidates]
    return max(zip(fused, RIDGES, strict=True), key=lambda pair: pair[0][range(len(texts)), index.labels].sum())
