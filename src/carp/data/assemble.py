"""Put a `Task` together from what the user names, and check its rows before anything is spent."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from carp.data.builtin import TASKS, builtin_rows
from carp.data.labels import Labels, Value, fold
from carp.data.sources import Columns, Source, labelled_rows, listed, text_records
from carp.data.task import Question, Row, Task
from carp.errors import CarpError

TINY_CLASS = 5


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
    label_words: str = "names"
    clue_types: Sequence[str] = ()
    test_task: str | None = None
    """Another built-in task, whose test rows are scored."""
    out_of_scope: Value | None = None
    label_separator: str | None = None
    text_column: str | Sequence[str] | None = None
    label_column: str | None = None
    data_dir: str | os.PathLike[str] | None = None


def load_task(inputs: Inputs) -> Task:
    if inputs.task is None and inputs.train is None and inputs.labels is None:
        raise CarpError("Say what to compile: --task NAME (try tickets), --train FILE or --labels a,b,c.")
    data_dir = inputs.data_dir or os.environ.get("CARP_DATA_DIR")
    splits = builtin_rows(inputs.task, Path(data_dir) if data_dir else None) if inputs.task else {}
    if inputs.test_task:
        splits["test"] = builtin_rows(inputs.test_task, Path(data_dir) if data_dir else None)["test"]
    notes, columns = [], Columns.named(inputs.text_column, inputs.label_column)
    for split, source in {"train": inputs.train, "dev": inputs.dev, "test": inputs.test}.items():
        if source is not None:
            splits[split], found = labelled_rows(source, columns, "validation" if split == "dev" else split)
            notes += found
    separator = _separator(inputs, splits.get("train", []), notes)
    several = bool(separator) or any(isinstance(row.label, tuple) for rows in splits.values() for row in rows)
    if several:
        splits = {split: _split_cells(rows, separator) for split, rows in splits.items()}

    outsider = TASKS[inputs.task].out_of_scope if inputs.task and inputs.out_of_scope is None else inputs.out_of_scope
    for split in {"train", "dev"} & set(splits) if outsider is not None else ():
        splits[split] = [row for row in splits[split] if fold(row.label) != fold(outsider)]
    asked = {"out_of_scope": outsider, "multi_label": several, "separator": separator, "text_columns": columns.text}
    question = _question(inputs, splits.get("train", []), notes).model_copy(update=asked)
    train, dev, test = (respell(splits.get(s, []), question) for s in ("train", "dev", "test"))
    if outside := _outside(train, question):
        raise CarpError(f"The training rows have labels that --labels does not name: {listed(outside)}.")
    if outside := _outside(dev, question):
        notes.append(f"Dev rows are left out where training has no such label: {listed(outside)}.")
        dev = [row for row in dev if set(row.labels).isdisjoint(outside)]
    notes += unknown_labels(test, question) + _duplicates(train, test) + _tiny_classes(train, question)
    texts = () if inputs.unlabelled is None else text_records(inputs.unlabelled, Columns(learnt=columns.text))
    unlabelled = [text for text, _ in texts if text]
    file = Path(inputs.train).name.split(".")[0] if isinstance(inputs.train, str | os.PathLike) else None
    return Task(inputs.task or file or "classifier", question, train, dev, test, unlabelled, notes)


def respell(rows: Sequence[Row], question: Question) -> list[Row]:
    """The rows with each known label in the table's own spelling, type and order."""
    table = question.labels

    def spelled(label: Value) -> Value:
        return label if (at := table.index(label)) is None else table[at].value

    if not question.multi_label:
        if any(isinstance(row.label, tuple) for row in rows):
            raise CarpError("Some rows have a list of labels, and this program gives each text one.")
        return [Row(row.text, spelled(row.labels[0])) for row in rows]
    return [
        Row(row.text, tuple(sorted(set(map(spelled, row.labels)), key=lambda label: table.index(label) or 0)))
        for row in _split_cells(rows, question.separator)
    ]


def _split_cells(rows: Sequence[Row], separator: str | None) -> list[Row]:
    def parts(label: Value) -> list[Value]:
        if not (separator and isinstance(label, str)):
            return [label]
        return [part.strip() for part in label.split(separator) if part.strip()]

    return [Row(row.text, tuple(part for label in row.labels for part in parts(label))) for row in rows]


def _separator(inputs: Inputs, train: Sequence[Row], notes: list[str]) -> str | None:
    """The one that was named, or one around which most cells have parts that other cells have too."""
    if inputs.label_separator:
        return None if inputs.label_separator == "none" else inputs.label_separator
    cells = {fold(row.label) for row in train if isinstance(row.label, str)} - set(map(fold, inputs.labels or ()))
    for separator in ";|,":
        joined = [parts for cell in cells if len(parts := set(map(str.strip, cell.split(separator))) - {""}) > 1]
        counts = Counter([*(part for parts in joined for part in parts), *cells, *map(fold, inputs.labels or ())])
        if sum(min(counts[part] for part in parts) > 1 for parts in joined) > len(joined) / 2:
            notes.append(f"Labels are split at {separator!r}. If a cell is one label, pass --label-separator none.")
            return separator
    return None


def unknown_labels(test: Sequence[Row], question: Question) -> list[str]:
    outside = [value for value in _outside(test, question) if not question.is_out_of_scope(value)]
    return [f"Test rows count as wrong where the program has no such label: {listed(outside)}."] * bool(outside)


def _question(inputs: Inputs, train: list[Row], notes: list[str]) -> Question:
    spellings: dict[str, Counter[Value]] = defaultdict(Counter)
    for label in (label for row in train for label in row.labels):
        spellings[fold(label)][label] += 1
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
        labels=question.labels.explained(inputs.describe).explained(inputs.synonyms).reworded(inputs.label_words),
        clue_types=tuple(inputs.clue_types),
        description=inputs.description or question.description,
        templates=tuple(inputs.templates) or question.templates,
    )


def _outside(rows: Sequence[Row], question: Question) -> list[Value]:
    values = dict.fromkeys(label for row in rows for label in row.labels)
    return [value for value in values if question.labels.index(value) is None]


def _tiny_classes(train: Sequence[Row], question: Question) -> list[str]:
    counts = Counter(label for row in train for label in row.labels)
    tiny = [label for label in question.labels.values if counts[label] < TINY_CLASS] if train else []
    return [f"Classes with under {TINY_CLASS} training rows will be weak: {listed(tiny)}."] * bool(tiny)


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
