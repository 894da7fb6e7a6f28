"""Texts and labels out of whatever holds them: a file, a Hub id, a DataFrame, a Dataset, examples or pairs."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from carp.data.labels import Value, fold
from carp.data.readers import MAX_TEXT, READABLE, STANDARD_STREAM, Numbered, Record, read_records
from carp.data.task import Row
from carp.errors import CarpError, first_line
from carp.progress import note

Source = str | os.PathLike[str] | Iterable[Any]

USUAL_NAMES = {
    "text": ("text", "sentence", "message", "body", "content", "review", "utterance", "comment", "question"),
    "label": ("label", "labels", "category", "class", "intent", "topic", "sentiment", "target", "type", "tags"),
}


@dataclass(frozen=True)
class Columns:
    """The columns that the user named. Several text columns are joined, each on a line."""

    text: tuple[str, ...] = ()
    label: str | None = None
    learnt: tuple[str, ...] = ()
    """The text columns that a program was compiled on, which are taken where a table has them."""

    @classmethod
    def named(cls, text: str | Sequence[str] | None, label: str | None = None, learnt: Sequence[str] = ()) -> Columns:
        return cls((text,) if isinstance(text, str) else tuple(text or ()), label, tuple(learnt))

    def names(self, cell: object) -> bool:
        names = self.text or (*self.learnt, *USUAL_NAMES["text"])
        return any(fold(cell) == fold(part) for name in names for part in (name, *name.split(",")))

    def of_texts(self, record: Mapping[str, Any], source: Source) -> list[str]:
        present = set(map(fold, record))
        asked, learnt = (
            [part for name in names for part in ([name] if fold(name) in present else name.split(","))]
            for names in (self.text, self.learnt)
        )
        if not asked and present.issuperset(map(fold, learnt)):
            asked = learnt
        return [find_column("text", record, name, source) for name in asked or [""]]


OBVIOUS = Columns()


def name_of(source: Source) -> str:
    if not isinstance(source, str | os.PathLike):
        return "the data"
    return "standard input" if str(source) == STANDARD_STREAM else str(source)


def is_hub_id(name: str) -> bool:
    """Whether this is `owner/name`, and does not look like the path of something missing."""
    return (
        re.fullmatch(r"(?!runs/|data/)\w[\w-]*/\w[\w.-]*", name) is not None
        and not Path(name).parent.exists()
        and not name.lower().removesuffix(".gz").endswith(READABLE)
    )


def records(source: Source, columns: Columns = OBVIOUS, split: str = "train") -> Numbered:
    """Each record with its number: a file's line, or a place counted from 1. `#NAME` picks a sheet or a split."""
    if isinstance(source, str | os.PathLike):
        name, part = str(source), ""
        if "#" in name and not Path(name).exists():
            name, _, part = name.rpartition("#")
        if not is_hub_id(name):
            yield from read_records(Path(name), columns.names, part)
            return
        source = _from_hub(name, part or split)
    frame: Any = source
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        source = frame.astype(object).where(frame.notna(), None).to_dict("records")
    elif isinstance(frame, Mapping):
        raise CarpError(f"The data is a mapping of {listed(list(frame), 5)}. Pass one split, or a list of rows.")
    names = {key: kind.names for key, kind in getattr(frame, "features", {}).items() if hasattr(kind, "names")}
    for number, item in enumerate(source, 1):
        if isinstance(item, str) or not (isinstance(item, Iterable) or hasattr(item, "items")):
            item = (item,)
        record = dict(item.items() if hasattr(item, "items") else zip(("text", "label"), item, strict=False))
        yield number, record | {key: names[key][record[key]] if record[key] >= 0 else None for key in names}


def _from_hub(name: str, split: str) -> Any:
    import datasets

    note(f"Reading {name} from the Hub")
    try:
        return datasets.load_dataset(name, split=split)
    except Exception as error:  # datasets and its HTTP client share no base class for "unreachable"
        raise CarpError(
            f"{name} does not exist here, and the Hub gave no split {split!r} of such a data set "
            f"({first_line(error)}). Check the path, or name a split as in '{name}#validation'."
        ) from error


def find_column(role: str, record: Mapping[str, Any], asked: str | None, source: Source) -> str:
    """The column that holds the text or the label: the one asked for, or the only one with a usual name."""
    if asked and asked in record:
        return asked
    for names in [(fold(asked),)] if asked else [(role,), USUAL_NAMES[role]]:
        if len(found := [column for column in record if fold(column) in names]) == 1:
            return found[0]
    if role == "text" and not asked and len(record) == 1:
        return next(iter(record))
    problem = f"has no column {asked!r}" if asked else f"has no obvious {role} column"
    columns = ", ".join(f"{str(key)[:60]!r} (such as {str(value)[:40]!r})" for key, value in [*record.items()][:50])
    raise CarpError(f"{name_of(source)} {problem}. Its columns are {columns}. Name one with --{role}-column.")


def as_text(value: object) -> str:
    """A cell as text that any tokenizer or provider can take. A missing value is empty."""
    return "" if is_missing(value) else str(value).encode(errors="replace").decode()


def text_records(source: Source, columns: Columns = OBVIOUS, split: str = "train") -> Iterator[tuple[str, Record]]:
    """Each record with its text, which may be empty."""
    found: list[str] = []
    for number, record in records(source, columns, split):
        found = found or columns.of_texts(record, source)
        yield _text(record, found, source, number), record


def labelled_records(
    source: Source, columns: Columns, split: str = "train"
) -> tuple[list[tuple[int, str, Record]], str]:
    """Each record that is not empty with its number and its text, and the column of labels."""
    table = [row for row in records(source, columns, split) if not all(map(is_missing, row[1].values()))]
    if not table:
        raise CarpError(f"{name_of(source)} has no rows.")
    first = {key: value for _, record in reversed(table) for key, value in record.items()}
    texts, label = columns.of_texts(first, source), find_column("label", first, columns.label, source)
    if label in texts:
        raise CarpError(f"{name_of(source)} needs a column of texts beside {label!r}, the labels.")
    return [(number, _text(record, texts, source, number), record) for number, record in table], label


def labelled_rows(source: Source, columns: Columns = OBVIOUS, split: str = "train") -> tuple[list[Row], list[str]]:
    """The usable rows, and notes that name the others. Test rows stay even if their text is empty."""
    table, column = labelled_records(source, columns, split)
    rows, no_label, no_text, scored = [], [], [], split == "test"
    for number, text, record in table:
        if is_missing(label := record.get(column)):
            no_label.append(number)
            continue
        if not text:
            no_text.append(number)
        if text or scored:
            rows.append(Row(text, as_label(label, f"{name_of(source)}, row {number},")))
    problems = {"no label, left out": no_label, f"no text, {'counted as wrong' if scored else 'left out'}": no_text}
    notes = [f"{name_of(source)}: {what}: row {listed(numbers)}." for what, numbers in problems.items() if numbers]
    if not rows:
        raise CarpError(f"{name_of(source)} has no row with both a text and a label.")
    return rows, notes


def listed(items: Sequence[object], most: int = 10) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(repr, items[:most])) + more


def as_label(value: Any, where: str) -> Value | tuple[Value, ...]:
    value = value.tolist() if hasattr(value, "tolist") else value
    several = isinstance(value, list | tuple | set | frozenset)
    labels = [part.item() if hasattr(part, "item") else part for part in (value if several else [value])]
    if not all(isinstance(label, Value) for label in labels):
        raise CarpError(f"{where} has the label {value!r}. A label is a string, a number or a boolean.")
    labels = [as_text(label).strip() if isinstance(label, str) else label for label in labels if not is_missing(label)]
    return tuple(labels) if several else labels[0]


def _text(record: Record, columns: list[str], source: Source, number: int) -> str:
    cells = [record.get(column) for column in columns]
    if any(isinstance(cell, list | dict) for cell in cells):
        raise CarpError(f"{name_of(source)}, row {number}, has no plain text in {listed(columns)}. Save it as rows.")
    text = "\n".join(filter(None, (as_text(cell).strip() for cell in cells)))
    if len(text) > MAX_TEXT:
        raise CarpError(f"{name_of(source)}, row {number}, has a text beyond the limit of {MAX_TEXT:,} characters.")
    return text.replace("\r\n", "\n")


def is_missing(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))
