"""Write a table whole or not at all, in a form where a user's text stays text."""

import csv
import datetime
import json
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from xopen import xopen

from carp.data.readers import DELIMITED, JSON_LINES, STANDARD_STREAM, Record, format_of
from carp.errors import CarpError
from carp.storage import atomically

FOLDERS = "/"
"""A folder for each class."""
NESTED = (*JSON_LINES, ".json")
SHEET_ROWS, SHEET_COLUMNS, SHEET_CELL = 1_048_575, 16_384, 32_767
SHEET_DIGITS = 15


def output_format(out: str | Path) -> str:
    if str(out) == STANDARD_STREAM:
        return JSON_LINES[0]
    return FOLDERS if str(out).endswith(FOLDERS) else format_of(Path(out), (*NESTED, *DELIMITED, ".xlsx", ".parquet"))


@dataclass
class Shape:
    """What a writer must know before the first record."""

    columns: dict[str, set[type]] = field(default_factory=dict)
    """The types that each one has."""
    rows: int = 0
    longest: int = 0
    """Characters in a cell."""
    schema: Any = None
    """Of a Parquet file that the records come from."""

    def add(self, record: Record) -> None:
        self.rows += 1
        for column, value in record.items():
            self.columns.setdefault(column, set()).add(
                Decimal if type(value) is int and abs(value) >= 1 << 63 else type(value)
            )
            if isinstance(value, str | list | dict):
                self.longest = max(self.longest, len(_flat(value)))

    def check_fits(self, out: str | Path) -> None:
        sizes = {"rows": (self.rows, SHEET_ROWS), "columns": (len(self.columns), SHEET_COLUMNS)}
        for what, (size, most) in (sizes | {"characters in a cell": (self.longest, SHEET_CELL)}).items():
            if size > most and output_format(out) == ".xlsx":
                raise CarpError(f"A workbook holds {most:,} {what}, and this has {size:,}. Write .csv or .jsonl.")


def write_table(out: str | Path, records: list[Record]) -> None:
    shape = Shape()
    for record in records:
        shape.add(record)
    shape.check_fits(out)
    with nullcontext(out) if str(out) == STANDARD_STREAM else atomically(Path(out)) as draft:
        write_records(Path(draft), output_format(out), records, shape)


def write_records(path: Path, kind: str, records: Iterable[Record], shape: Shape) -> None:
    """For `FOLDERS`, a record has a `text` and a `label`."""
    if str(path) == STANDARD_STREAM:
        sys.stdout.writelines(json.dumps(record, default=_plain) + "\n" for record in records)
    elif kind == FOLDERS:
        _folders(path, records, shape)
    elif kind == ".xlsx":
        _workbook(path, records, list(shape.columns))
    elif kind == ".parquet":
        _parquet(path, records, shape)
    else:
        # Spreadsheets take a CSV file for UTF-8 only if it starts with a byte-order mark.
        encoding = "utf-8-sig" if kind in DELIMITED else "utf-8"
        with xopen(path, "wt", encoding=encoding, errors="backslashreplace", newline="", threads=0) as file:
            _text(file, kind, records, list(shape.columns))


def _text(file: IO[str], kind: str, records: Iterable[Record], columns: list[str]) -> None:
    lines = map(json.JSONEncoder(ensure_ascii=False, default=_plain).encode, records)
    if kind in DELIMITED:
        writer = csv.writer(file, delimiter=DELIMITED[kind])
        writer.writerow(map(_inert, columns))
        writer.writerows([_inert(_flat(record.get(column))) for column in columns] for record in records)
    elif kind in JSON_LINES:
        file.writelines(line + "\n" for line in lines)
    else:
        file.write("[")
        file.writelines(("," if at else "") + "\n" + line for at, line in enumerate(lines))
        file.write("\n]\n")


def _plain(value: Any) -> Any:
    """What JSON has no type for."""
    return value.tolist() if hasattr(value, "tolist") else getattr(value, "isoformat", value.__str__)()


def _flat(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False, default=_plain) if isinstance(value, list | dict) else value


def _inert(value: object) -> object:
    """A value that a spreadsheet will show and not run: a would-be formula gets a leading apostrophe."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return value if value.lstrip("+-").replace(".", "", 1).isdecimal() else f"'{value}"
    return value


def _as_string(value: Any) -> str:
    return str(_flat(value)).encode(errors="backslashreplace").decode()


def _workbook(path: Path, records: Iterable[Record], columns: list[str]) -> None:
    import xlsxwriter

    options = {"constant_memory": True, "use_zip64": True, "tmpdir": path.parent, "nan_inf_to_errors": True}
    book = xlsxwriter.Workbook(path, options)
    sheet = book.add_worksheet()
    layouts = {datetime.date: "yyyy-mm-dd", datetime.datetime: "yyyy-mm-dd hh:mm:ss", datetime.time: "hh:mm:ss"}
    formats = {kind: book.add_format({"num_format": layout}) for kind, layout in layouts.items()}
    sheet.freeze_panes(1, 0)
    sheet.set_column(0, len(columns) - 1, 20)
    for at, column in enumerate(columns):
        sheet.write_string(0, at, _as_string(column), book.add_format({"bold": True}))
    for row, record in enumerate(records, 1):
        for at, value in enumerate(map(record.get, columns)):
            if isinstance(value, float) or (isinstance(value, int) and abs(value) < 10**SHEET_DIGITS):
                sheet.write(row, at, value)
            elif type(value) in formats and not getattr(value, "tzinfo", None):
                sheet.write_datetime(row, at, value, formats[type(value)])
            elif value is not None:
                sheet.write_string(row, at, _as_string(value))
    try:
        book.close()
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None


def _parquet(path: Path, records: Iterable[Record], shape: Shape) -> None:
    """A column keeps its type if it has just one, and is text otherwise."""
    import pyarrow as arrow
    import pyarrow.parquet

    types = {bool: arrow.bool_(), int: arrow.int64(), float: arrow.float64(), datetime.date: arrow.date32()}
    kept = {column.name: column.type for column in shape.schema or ()}
    for column, kinds in shape.columns.items():
        [kind, *others] = (kinds - {type(None), int} if float in kinds else kinds - {type(None)}) or {str}
        if kind in types and not others:
            kept.setdefault(column, types[kind])
    schema = arrow.schema((column, kept.get(column, arrow.string())) for column in shape.columns)
    rows = (
        {key: value if key in kept or value is None else _as_string(value) for key, value in record.items()}
        for record in records
    )
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        while chunk := list(islice(rows, 8192)):
            writer.write_table(arrow.Table.from_pylist(chunk, schema))


def _folders(path: Path, records: Iterable[Record], shape: Shape) -> None:
    for number, record in enumerate(records, 1):
        name = "".join(
            c if c.isalnum() or c in " ()-_" else quote(c, safe="").replace(".", "%2E") for c in record["label"]
        )
        (path / name).mkdir(parents=True, exist_ok=True)
        (path / name / f"{number:0{len(str(shape.rows))}}.txt").write_bytes(record["text"].encode())
