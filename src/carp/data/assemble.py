"""Put a `Task` together from what the user names, and check its rows before anything is spent."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from carp.data.builtin import TASKS, builtin_rows
from carp.data.labels import Labels, Value, fold
from carp.data.sources import Source, labelled_rows, listed, text_records
from carp.data.task import Question, Row, Task
from carp.errors import CarpError


@dataclass(frozen=True)
class Inputs:
    """The data that a compile is given. The names mirror the command line's flags."""

    task: str | None = None
    train: Source | None = None
    dev: Source | None = None
    test: Source | None = None
    unlabelled: Source | None = None
    labels: Sequence[Value] | None = None
    description: str | None = None
    describe: Mapping[Value, str] = field(default_factory=dict)
    synonyms: Mapping[Value, Sequence[str]] = field(default_factory=dict)
    templates: Sequence[str] = ()
    out_of_scope: Value | None = None
    text_column: str | None = None
    label_column: str | None = None
    data_dir: str | os.PathLike[str] | None = None


def load_task(inputs: Inputs) -> Task:
    if inputs.task is None and inputs.train is None and inputs.labels is None:
        raise CarpError("Say what to compile: --task NAME (try tickets), --train FILE or --labels a,b,c.")
    data_dir = inputs.data_dir or os.environ.get("CARP_DATA_DIR")
    splits = builtin_rows(inputs.task, Path(data_dir) if data_dir else None) if inputs.task else {}
    notes = []
    for split, source in {"train": inputs.train, "dev": inputs.dev, "test": inputs.test}.items():
        if source is not None:
            columns = inputs.text_column, inputs.label_column
            splits[split], found = labelled_rows(source, *columns, to_score=split == "test")
            notes += found

    outsider = TASKS[inputs.task].out_of_scope if inputs.task and inputs.out_of_scope is None else inputs.out_of_scope
    for split in {"train", "dev"} & set(splits) if outsider is not None else ():
        splits[split] = [row for row in splits[split] if fold(row.label) != fold(outsider)]
    question = _question(inputs, splits.get("train", []), notes).model_copy(update={"out_of_scope": outsider})
    train, dev, test = (respell(splits.get(s, []), question.labels) for s in ("train", "dev", "test"))
    if outside := _outside(train, question):
        raise CarpError(f"The training rows have labels that --labels does not name: {listed(outside)}.")
    if outside := _outside(dev, question):
        notes.append(f"Dev rows are left out where training has no such label: {listed(outside)}.")
        dev = [row for row in dev if row.label not in outside]
    notes += unknown_labels(test, question) + _duplicates(train, test)
    texts = text_records(inputs.unlabelled, inputs.text_column) if inputs.unlabelled is not None else ()
    unlabelled = [text.strip() for text, _ in texts if text.strip()]
    file = Path(inputs.train).name.split(".")[0] if isinstance(inputs.train, str | os.PathLike) else None
    return Task(inputs.task or file or "classifier", question, train, dev, test, unlabelled, notes)


def respell(rows: Sequence[Row], labels: Labels) -> list[Row]:
    """The rows with each known label in the table's own spelling and type."""
    columns = (labels.index(row.label) for row in rows)
    return [row if at is None else Row(row.text, labels[at].value) for row, at in zip(rows, columns, strict=True)]


def unknown_labels(test: Sequence[Row], question: Question) -> list[str]:
    outside = [value for value in _outside(test, question) if not question.is_out_of_scope(value)]
    return [f"Test rows count as wrong where the program has no such label: {listed(outside)}."] * bool(outside)


def _question(inputs: Inputs, train: list[Row], notes: list[str]) -> Question:
    spellings: dict[str, Counter[Value]] = defaultdict(Counter)
    for row in train:
        spellings[fold(row.label)][row.label] += 1
    usual = [counts.most_common(1)[0][0] for counts in spellings.values()]
    for value, counts in zip(usual, spellings.values(), strict=True):
        if len(counts) > 1:
            notes.append(f"The labels {listed(list(counts))} are merged into one class, {value!r}.")
    if isinstance(inputs.labels, str):
        raise CarpError("labels must be a list of names, not one string.")
    in_order = sorted(usual, key=lambda value: (isinstance(value, str), value))
    labels = Labels.named(in_order if inputs.labels is None else inputs.labels)
    question = TASKS[inputs.task].question(labels) if inputs.task else Question(labels=labels)
    for template in inputs.templates:
        if template.count("{mask}") != 1 or template.count("{text}") != 1:
            raise CarpError(f"The template {template!r} needs one {{text}} and one {{mask}}.")
    return Question(
        labels=question.labels.explained(inputs.describe).explained(inputs.synonyms),
        description=inputs.description or question.description,
        templates=tuple(inputs.templates) or question.templates,
    )


def _outside(rows: Sequence[Row], question: Question) -> list[Value]:
    return [value for value in dict.fromkeys(row.label for row in rows) if question.labels.index(value) is None]


def _duplicates(train: Sequence[Row], test: Sequence[Row]) -> list[str]:
    labels = defaultdict(set)
    for row in train:
        labels[fold(row.text)].add(row.label)
    found = {
        "Training texts with more than one label keep their most frequent one": [
            text[:60] for text, values in labels.items() if len(values) > 1
        ],
        "Test texts that are also in training": [row.text[:60] for row in test if fold(row.text) in labels],
    }
    return [f"{what} ({len(texts)}): {listed(texts, 3)}." for what, texts in found.items() if texts]
