"""Read a table one record at a time, from a file, a folder for each class, or standard input."""

import csv
import functools
import json
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import chardet
from xopen import xopen

from carp.errors import CarpError, first_line

Record = dict[str, Any]
Numbered = Iterator[tuple[int, Record]]
Names = Callable[[object], bool]
"""Whether a cell is the name of a column that is being looked for."""

STANDARD_STREAM = "-"
DELIMITED = {".csv": ",", ".tsv": "\t"}
JSON_LINES = (".jsonl", ".ndjson")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
READABLE = (*DELIMITED, *JSON_LINES, ".json", ".parquet", *WORKBOOKS, ".txt")
MAX_TEXT = 10_000_000
"""Characters."""
MAX_ROW = 2 * MAX_TEXT
TITLE_ROWS = 20


def format_of(path: Path, known: Sequence[str] = READABLE) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in known:
        raise CarpError(f"The format of {path} is not supported. Use a file that ends in {', '.join(known)}.")
    return suffix


def open_text(path: Path) -> IO[str]:
    """Open a text file in whatever encoding it was saved, with its line ends untouched."""
    with xopen(existing(path), "rb", threads=0) as file:
        encoding = chardet.detect(file.read(1 << 22), max_bytes=1 << 22)["encoding"]
    return xopen(path, "rt", encoding="utf-8" if encoding in (None, "ascii") else encoding, newline="", threads=0)


def existing(path: Path) -> Path:
    if not path.is_file():
        raise CarpError(f"{path} does not exist, or is not a file.")
    return path


def read_records(path: Path, names: Names = lambda cell: False, sheet: str = "") -> Numbered:
    """Each record with its line or row. The header is the first row, or one below a title that `names` a column."""
    try:
        if str(path) == STANDARD_STREAM:
            yield from _standard_input(names)
        elif path.is_dir():
            yield from _folder(path)
        elif (suffix := format_of(path)) in WORKBOOKS:
            yield from _workbook(existing(path), sheet, names)
        elif suffix == ".parquet":
            yield from _parquet(existing(path))
        else:
            yield from _text_file(path, suffix, str(path), names)
    except (UnicodeError, EOFError, OSError) as error:
        mend = " Save it again as UTF-8 text." * isinstance(error, UnicodeError)
        raise CarpError(f"{path} cannot be read ({first_line(error)}).{mend}") from error


def _text_file(path: Path, suffix: str, name: str, names: Names) -> Numbered:
    with open_text(path) as file:
        lines = _lines(file, name)
        if suffix in DELIMITED:
            yield from _delimited(lines, DELIMITED[suffix], name, names)
        elif suffix == ".json":
            yield from _json(file, name)
        elif suffix in JSON_LINES:
            yield from _json_lines(lines, name)
        else:
            yield from ((number, {"text": line.strip()}) for number, line in enumerate(lines, 1) if line.strip())


def _lines(file: IO[str], name: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW + 1), ""), 1):
        if len(line) > MAX_ROW:
            raise CarpError(f"{name}, line {number}, is longer than the limit of {MAX_ROW:,} characters a row.")
        yield line


def _json_lines(lines: Iterable[str], name: str) -> Numbered:
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield number, _object(json.loads(line), f"{name}, line {number},")
            except (json.JSONDecodeError, RecursionError) as error:
                cause = getattr(error, "msg", "nested too deeply")
                raise CarpError(f"{name}, line {number}, is not one whole JSON object ({cause}).") from error


def _json(file: IO[str], name: str) -> Numbered:
    """An array of objects, or objects one after another."""
    import ijson

    array = file.read(4096).lstrip().startswith("[")
    file.seek(0)
    as_bytes = SimpleNamespace(read=lambda size: file.read(size).encode())
    number = 0
    try:
        items = ijson.items(as_bytes, "item" * array, use_float=True, multiple_values=True)
        for number, item in enumerate(items, 1):
            yield number, _object({"text": item} if isinstance(item, str) else item, f"{name}, item {number},")
    except ijson.JSONError as error:
        raise CarpError(f"{name} is not valid JSON after {number:,} items ({first_line(error)}).") from error


def _object(value: object, where: str) -> Record:
    if not isinstance(value, dict):
        raise CarpError(f'{where} must be an object such as {{"text": "..."}}.')
    return value


def _delimited(lines: Iterator[str], usual: str, name: str, names: Names) -> Numbered:
    csv.field_size_limit(MAX_TEXT)
    top = list(islice(lines, TITLE_ROWS))
    try:
        start, separator = _layout(top, usual, names)
    except csv.Error as error:
        raise CarpError(f"{name} is not valid CSV ({error}). A cell has at most {MAX_TEXT:,} characters.") from error
    reader = csv.reader(chain(top[start:], lines), delimiter=separator, strict=True)

    def rows() -> Iterator[tuple[int, list[str]]]:
        line = start + 1
        try:
            for cells in reader:
                yield line, cells
                line = start + reader.line_num + 1
        except csv.Error as error:
            raise CarpError(f"{name}, line {line}, is not valid CSV ({error}). Check its quotes.") from error

    return _under_header(rows(), name)


def _layout(top: list[str], usual: str, names: Names) -> tuple[int, str]:
    """The header's line, and its separator."""
    found: list[tuple[int, int, int, str]] = []
    for separator in dict.fromkeys(usual + ",;\t|"):
        rows = [next(csv.reader([line], delimiter=separator), []) for line in top]
        if (at := _header(rows, names)) is not None:
            found.append((at, -len(rows[at]), len(found), separator))
    if found:
        return min(found)[0], min(found)[-1]
    return 0, max(usual + ",;\t|", key=next((line for line in top if line.strip()), "").count)


def _header(rows: Sequence[Sequence[Any]], names: Names) -> int | None:
    """The first row that names a column and is wider than each one above it, which makes those a title."""
    widest = 0
    for at, cells in enumerate(rows):
        width = sum(map(_filled, cells))
        if width > widest and any(map(names, cells)):
            return at
        widest = max(widest, width)
    return None


def _filled(cell: object) -> bool:
    return cell is not None and str(cell).strip() != ""


def _under_header(rows: Iterable[tuple[int, Sequence[Any]]], name: str) -> Numbered:
    header: list[str] = []
    for line, cells in rows:
        if not header and any(map(_filled, cells)):
            header = [str(cell).strip() if _filled(cell) else f"column {at}" for at, cell in enumerate(cells, 1)]
            if repeated := [column for column, count in Counter(header).items() if count > 1]:
                raise CarpError(f"{name} has two columns named {repeated[0]!r}. Rename one of them.")
        elif any(map(_filled, cells[len(header) :])):
            raise CarpError(
                f"{name}, line {line}, has {len(cells)} cells, and the header has {len(header)}. Put quotes around "
                "a text that contains the separator. If the header is below a title, give --text-column."
            )
        elif header and (any(map(_filled, cells)) or len(cells) == len(header) == 1):
            yield line, dict(zip(header, [*cells, *[""] * (len(header) - len(cells))], strict=False))


def _workbook(path: Path, sheet: str, names: Names) -> Numbered:
    """The sheet that is named, or the only visible one that has the columns."""
    import python_calamine as calamine

    def value(cell: Any) -> Any:
        if isinstance(cell, float) and cell.is_integer():  # a workbook has only floats
            return int(cell)
        return cell.value if isinstance(cell, calamine.CellError) else cell

    try:
        book = calamine.CalamineWorkbook.from_path(path)
        visible = [meta.name for meta in book.sheets_metadata if meta.visible == calamine.SheetVisibleEnum.Visible]
        sheets = {
            title: book.get_sheet_by_name(title, load_merged_cells=False) for title in ([sheet] if sheet else visible)
        }
    except calamine.CalamineError as error:
        raise CarpError(f"{path} cannot be read as a workbook ({first_line(error)}).") from error
    starts = {title: _header(list(islice(s.iter_rows(), TITLE_ROWS)), names) for title, s in sheets.items() if s.height}
    fitting = [title for title, start in starts.items() if start is not None] or list(starts)
    if len(fitting) > 1:
        raise CarpError(f"{path} has the sheets {fitting}. Choose one, as in '{path}#{fitting[0]}'.")
    for title in fitting:
        rows = ([*map(value, cells)] for cells in sheets[title].iter_rows(preserve_errors=True, empty_as_none=True))
        yield from _under_header(islice(enumerate(rows, 1), starts[title], None), str(path))


def _parquet(path: Path) -> Numbered:
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(1024)
        yield from enumerate((record for batch in batches for record in batch.to_pylist()), 1)
    except pyarrow.ArrowException as error:
        raise CarpError(f"{path} cannot be read as Parquet ({first_line(error)}).") from error


def _folder(path: Path) -> Numbered:
    """Each file is a text, and the folder that it is in names its label."""
    files = (file.relative_to(path) for file in sorted(path.rglob("*")) if file.is_file())
    shown = (file for file in files if not any(part.startswith((".", "__MACOSX")) for part in file.parts))
    for number, file in enumerate((file for file in shown if file.name not in ("Thumbs.db", "desktop.ini")), 1):
        with open_text(path / file) as stream:
            text = stream.read(MAX_TEXT + 1)
        if "\0" in text or file.suffix in READABLE[:-1]:
            raise CarpError(f"{path / file} is not one plain text. Name that file, or a folder with a text a file.")
        yield number, {"file": file.as_posix(), "text": text, "label": file.parts[0] if file.parent.name else None}


def _standard_input(names: Names) -> Numbered:
    """JSON, JSON Lines, a delimited table whose header names a column, or else one text a line."""
    path = Path(_spooled(sys.stdin).name, "input")
    with open_text(path) as file:
        top = list(islice(_lines(file, "standard input"), TITLE_ROWS))
    start = "".join("".join(line[:100] for line in top).split())
    first = next((line[:MAX_TEXT] for line in top if line.strip()), "")
    table = any(names(cell) for separator in ",;\t|" for cell in next(csv.reader([first], delimiter=separator), []))
    suffix = ".json" if start.startswith(('{"', "[{", '["')) else ".csv" if table else ".txt"
    return _text_file(path, suffix, "standard input", names)


@functools.cache
def _spooled(stream: Any) -> tempfile.TemporaryDirectory[str]:
    """A private copy that lasts as long as this process, since a job reads its input more than once."""
    folder = tempfile.TemporaryDirectory()
    with Path(folder.name, "input").open("wb") as copy:
        shutil.copyfileobj(stream.buffer, copy)
    return folder
