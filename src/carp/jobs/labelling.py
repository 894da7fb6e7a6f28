"""Label a table of any size: survey it, journal a result for each text, and write the output whole."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import dspy
from pydantic_core import from_json

from carp.compiler.program import Program
from carp.data.readers import STANDARD_STREAM, Record
from carp.data.sources import Columns, Source, name_of, text_records
from carp.data.writers import FOLDERS, NESTED, Shape, output_format, write_records
from carp.errors import CarpError
from carp.jobs.results import FLAT, Cells, Tally, labels_of
from carp.jobs.running import Work, chunks, run
from carp.journal import Journal, key_of
from carp.lm import Meter
from carp.programs.asking import ROUND
from carp.progress import bar
from carp.storage import atomically, contents_digest, digest, drafts_of


def label_file(
    program: Program,
    source: Source,
    out: str | Path,
    text_column: str | Sequence[str] | None = None,
    *,
    explain: bool = False,
    overwrite: bool = False,
    max_cost: float | None = None,
    price: str | tuple[float, float] | None = None,
    retry_errors: bool = False,
    ray: str | None = None,
) -> Tally:
    """Write one record for each of the source's, in order. After any interruption, the same call resumes.

    The keywords mirror the flags of `carp predict`.
    """
    kind, piped = output_format(out), str(out) == STANDARD_STREAM
    table = Table(list(source) if isinstance(source, Iterator) else source, program.columns(text_column))
    work = Work(program, explain, None if kind in NESTED else FLAT)
    meter = Meter.for_model(program.lm_name, max_cost, price)
    if program.asks_lm or explain:
        meter.price(program.lm_name)
    with ExitStack() as stack:
        target = Path(stack.enter_context(tempfile.TemporaryDirectory()), "out") if piped else Path(out)
        journal = stack.enter_context(Journal.beside(target))
        _check_output(target, kind, journal, overwrite, retry_errors)
        shape = table.survey()
        cells = Cells(program.question, shape.columns)
        cells.widen(shape)
        shape.check_fits(out)
        _claim(journal, {"input": table.digest, "program": program.identity(), "--explain": str(explain)})
        if retry_errors and journal.fact("finished"):
            journal.forget(failures_only=True)
            journal.record(round=journal.fact("round", 0) + 1, finished=False)

        meter.resume(journal)
        with meter.running(), dspy.context(disable_history=True, trace=None, **{ROUND: journal.fact("round", 0)}):
            if ray:
                from carp.jobs.cluster import run_on_ray

                run_on_ray(work, table.texts(), journal, ray, shape.rows)
            with bar("Classifying", shape.rows) as progress:
                run(work, table.texts(), journal, progress)

        tally = Tally(dollars=meter.spent)
        records = _labelled(table, program, journal, kind, cells, tally)
        if piped:
            write_records(Path(out), kind, records, shape)
        else:
            for draft in drafts_of(target):
                shutil.rmtree(draft)
            with atomically(target) as draft:
                write_records(draft, kind, records, shape)
                journal.record(output=contents_digest(draft))
        journal.record(finished=True)
        journal.keep = bool(tally.failed)
    return tally


def label_table(program: Program, table: Any, text_column: str | Sequence[str] | None = None, **options: Any) -> Any:
    """A copy of a DataFrame or a Dataset with the predictions' columns added. `options` are those of `predict`."""
    texts = [text for text, _ in text_records(table, program.columns(text_column))]
    cells = Cells(program.question, table.columns if hasattr(table, "iloc") else table.column_names)
    rows = [cells({**prediction}) for prediction in program.predict(texts, **options)]
    added = {column: [row[column] for row in rows] for column in cells.names.values()}
    if hasattr(table, "iloc"):
        return table.assign(**added)
    for column, values in added.items():
        table = table.add_column(column, values)
    return table


class Table:
    """A source that is read several times, and must be the same each time."""

    def __init__(self, source: Source, columns: Columns) -> None:
        self.source, self.columns, self.digest = source, columns, ""

    def __iter__(self) -> Iterator[tuple[str, Record]]:
        read = hashlib.sha256()
        for row in text_records(self.source, self.columns):
            read.update(repr(row).encode())
            yield row
        if self.digest not in ("", read.hexdigest()):
            raise self.changed()
        self.digest = read.hexdigest()

    def changed(self) -> CarpError:
        return CarpError(f"{name_of(self.source)} changed while it was being labelled. Put it back, or start again.")

    def texts(self) -> Iterator[str]:
        return (text for text, _ in self)

    def survey(self) -> Shape:
        """A first pass finds a fault anywhere in the source before anything is spent."""
        shape = Shape()
        with bar("Checking", None) as progress:
            for _, record in self:
                shape.add(record)
                progress.update()
        if not shape.rows:
            raise CarpError(f"{name_of(self.source)} has no rows.")
        if name_of(self.source).lower().endswith(".parquet"):
            import pyarrow.parquet

            shape.schema = pyarrow.parquet.read_schema(self.source)
        return shape


def _check_output(out: Path, kind: str, journal: Journal, overwrite: bool, retry_errors: bool) -> None:
    """Without `overwrite`, only what this very job wrote, and nobody has touched since, may be replaced."""
    if retry_errors and not journal.has_work():
        raise CarpError(f"There is nothing to retry: no job that wrote {out} had errors.")
    if journal.fact("finished") and not retry_errors and (overwrite or not out.exists()):
        journal.forget()
    if not out.exists() or (out.is_dir() and kind == FOLDERS and not any(out.iterdir())):
        return
    written = journal.fact("output") if retry_errors or not journal.fact("finished") else None
    ours = written is not None and written == contents_digest(out)
    if not ours and (out.is_dir() or not overwrite):
        raise CarpError(f"{out} already exists. Choose another --out, or pass --overwrite to replace a file.")


def _claim(journal: Journal, job: dict[str, str]) -> None:
    for name, value in job.items():
        if journal.fact(name) != digest(value) and journal.has_work():
            raise CarpError(
                f"{journal.path} holds a job whose {name} was different. Go back to that {name} to resume it, "
                "choose another --out, or delete the journal to start again."
            )
    journal.record(**{name: digest(value) for name, value in job.items()})


def _labelled(
    table: Table, program: Program, journal: Journal, kind: str, cells: Cells, tally: Tally
) -> Iterator[Record]:
    empty = {**program.predict([""])[0]}
    for chunk in chunks(table, lambda row: len(row[0])):
        keys = [key_of(text) for text, _ in chunk]
        results = journal.results(keys)
        for key, (text, record) in zip(keys, chunk, strict=True):
            if text and key not in results:
                raise table.changed()
            result = from_json(results[key]) if text else empty
            tally.add(text, result)
            if kind == FOLDERS:
                yield from ({"text": text, "label": str(label)} for label in labels_of(result))
            else:
                yield result | {"input": record} if kind in NESTED else record | cells(result)
