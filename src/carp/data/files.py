"""Read and write tables, one record at a time: CSV, TSV and JSON Lines, compressed or not."""

import csv
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import chardet
from xopen import xopen

from carp.errors import CarpError, first_line
from carp.storage import atomically

Record = dict[str, Any]

DELIMITED = {".csv": ",", ".tsv": "\t"}
JSON_LINES = (".jsonl", ".ndjson")
MAX_CELL = 10_000_000
"""Characters in one cell of a delimited file."""


def format_of(path: Path, also: tuple[str, ...] = ()) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in (known := (*DELIMITED, *JSON_LINES, *also)):
        raise CarpError(f"The format of {path} is not supported. Use a file that ends in {', '.join(known)}.")
    return suffix


def open_text(path: Path) -> IO[str]:
    """Open a text file in whatever encoding it was saved, with its line ends untouched."""
    if not path.is_file():
        raise CarpError(f"{path} does not exist, or is not a file.")
    with xopen(path, "rb", threads=0) as file:
        encoding = chardet.detect(file.read(1 << 22), max_bytes=1 << 22)["encoding"]
    return xopen(path, "rt", encoding="utf-8" if encoding in (None, "ascii") else encoding, newline="", threads=0)


def read_records(path: Path) -> Iterator[tuple[int, Record]]:
    """Each record of a file, with the line that it starts on. A `.txt` file has one text a line."""
    suffix = format_of(path, also=(".txt",))
    try:
        with open_text(path) as file:
            if suffix in DELIMITED:
                yield from _delimited(file, path)
            elif suffix in JSON_LINES:
                yield from _json_lines(file, path)
            else:
                yield from ((n, {"text": line.strip()}) for n, line in enumerate(file, 1) if line.strip())
    except (UnicodeError, EOFError, OSError) as error:
        raise CarpError(f"{path} cannot be read ({first_line(error)}). Save it again as UTF-8 text.") from error


def _json_lines(file: IO[str], path: Path) -> Iterator[tuple[int, Record]]:
    for number, line in enumerate(file, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except json.JSONDecodeError as error:
            raise CarpError(f"{path}, line {number}, is not valid JSON: {error.msg}.") from error
        if not isinstance(record, dict):
            raise CarpError(f'{path}, line {number}, must be an object such as {{"text": "..."}}.')
        yield number, record


def _delimited(file: IO[str], path: Path) -> Iterator[tuple[int, Record]]:
    csv.field_size_limit(MAX_CELL)
    head = next((line for line in file if line.strip()), "")
    file.seek(0)
    reader = csv.reader(file, delimiter=max(DELIMITED[format_of(path)] + ",;\t|", key=head.count), strict=True)
    header: list[str] = []
    line = 1
    try:
        for cells in reader:
            if not header:
                header = _column_names(cells, path) if "".join(cells).strip() else []
            elif "".join(cells[len(header) :]).strip():
                raise CarpError(
                    f"{path}, line {line}, has {len(cells)} cells, and the header has {len(header)}. "
                    "Put the header on the first line, and quotes around a text that contains the separator."
                )
            elif cells:
                yield line, dict(zip(header, cells + [""] * len(header), strict=False))
            line = reader.line_num + 1
    except csv.Error as error:
        raise CarpError(f"{path}, line {line}, is not valid CSV ({error}). Check its quotes.") from error


def _column_names(cells: list[str], path: Path) -> list[str]:
    names = [cell.strip() or f"column {at}" for at, cell in enumerate(cells, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise CarpError(f"{path} has two columns named {repeated[0]!r}. Rename one of them.")
    return names


def write_records(path: Path, records: Iterable[Record], columns: list[str]) -> None:
    """Write a whole table or none of it. `columns` is the header of a delimited file."""
    suffix = format_of(path)
    # Spreadsheets take a CSV file for UTF-8 only if it starts with a byte-order mark.
    encoding = "utf-8-sig" if suffix in DELIMITED else "utf-8"
    with (
        atomically(path) as draft,
        xopen(draft, "wt", encoding=encoding, errors="backslashreplace", newline="", threads=0) as file,
    ):
        if suffix in DELIMITED:
            writer = csv.writer(file, delimiter=DELIMITED[suffix])
            writer.writerow(map(_cell, columns))
            writer.writerows([_cell(record.get(column)) for column in columns] for record in records)
        else:
            file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def _cell(value: object) -> object:
    """A value that a spreadsheet will show and not run: a would-be formula gets a leading apostrophe."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return value if value.lstrip("+-").replace(".", "", 1).isdecimal() else f"'{value}"
    return value
