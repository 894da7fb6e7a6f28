"""Texts and labels out of whatever holds them: a file, a DataFrame, a Dataset, examples or pairs."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from carp.data.files import Record, read_records
from carp.data.labels import Value, fold
from carp.data.task import Row
from carp.errors import CarpError

Source = str | os.PathLike[str] | Iterable[Any]

USUAL_NAMES = {
    "text": ("text", "sentence", "message", "body", "content", "review", "utterance", "comment", "question"),
    "label": ("label", "category", "class", "intent", "topic", "sentiment", "target", "type"),
}


def name_of(source: Source) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else "the data"


def records(source: Source) -> Iterator[tuple[int, Record]]:
    """Each record with its number: a file's line, or a place counted from 1."""
    if isinstance(source, str | os.PathLike):
        yield from read_records(Path(source))
        return
    frame: Any = source
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        source = frame.astype(object).where(frame.notna(), None).to_dict("records")
    names = {key: kind.names for key, kind in getattr(frame, "features", {}).items() if hasattr(kind, "names")}
    for number, item in enumerate(source, 1):
        if isinstance(item, str):
            item = (item,)
        record = dict(item.items() if hasattr(item, "items") else zip(("text", "label"), item, strict=False))
        yield number, record | {key: names[key][record[key]] if record[key] >= 0 else None for key in names}


def find_column(role: str, record: Mapping[str, Any], asked: str | None, source: Source) -> str:
    """The column that holds the text or the label: the one asked for, or the only one with a usual name."""
    if asked in record:
        return str(asked)
    for names in [(fold(asked),)] if asked else [(role,), USUAL_NAMES[role]]:
        if len(found := [column for column in record if fold(column) in names]) == 1:
            return found[0]
    if role == "text" and not asked and len(record) == 1:
        return next(iter(record))
    problem = f"has no column {asked!r}" if asked else f"has no obvious {role} column"
    columns = ", ".join(f"{column!r} (such as {str(value)[:40]!r})" for column, value in record.items())
    raise CarpError(f"{name_of(source)} {problem}. Its columns are {columns}. Name one with --{role}-column.")


def as_text(value: object) -> str:
    """A cell as text that any tokenizer or provider can take. A missing value is empty."""
    return "" if _is_missing(value) else str(value).encode(errors="replace").decode()


def text_records(source: Source, text_column: str | None = None) -> Iterator[tuple[str, Record]]:
    """Each record with its text, which may be empty."""
    column = None
    for _, record in records(source):
        column = column or find_column("text", record, text_column, source)
        yield as_text(record.get(column)), record


def labelled_rows(
    source: Source, text_column: str | None = None, label_column: str | None = None, *, to_score: bool = False
) -> tuple[list[Row], list[str]]:
    """The usable rows, and notes that name the others. Rows `to_score` stay even if their text is empty."""
    table = [(n, record) for n, record in records(source) if not all(map(_is_missing, record.values()))]
    if not table:
        raise CarpError(f"{name_of(source)} has no rows.")
    columns = {key: value for _, record in reversed(table) for key, value in record.items()}
    text_column = find_column("text", columns, text_column, source)
    label_column = find_column("label", columns, label_column, source)
    if text_column == label_column:
        raise CarpError(f"{name_of(source)} needs a column of texts beside {label_column!r}, the labels.")
    rows, no_label, no_text = [], [], []
    for number, record in table:
        text, label = as_text(record.get(text_column)).strip(), record.get(label_column)
        if _is_missing(label):
            no_label.append(number)
            continue
        if not text:
            no_text.append(number)
        if text or to_score:
            rows.append(Row(text, _as_label(label, f"{name_of(source)}, row {number},")))
    problems = {"no label, left out": no_label, f"no text, {'counted as wrong' if to_score else 'left out'}": no_text}
    notes = [f"{name_of(source)}: {what}: row {listed(numbers)}." for what, numbers in problems.items() if numbers]
    if not rows:
        raise CarpError(f"{name_of(source)} has no row with both a text and a label.")
    return rows, notes


def listed(items: Sequence[object], most: int = 10) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(repr, items[:most])) + more


def _as_label(value: Any, where: str) -> Value:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, Value):
        raise CarpError(f"{where} has the label {value!r}. A label is one string, number or boolean.")
    return as_text(value).strip() if isinstance(value, str) else value


def _is_missing(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))
