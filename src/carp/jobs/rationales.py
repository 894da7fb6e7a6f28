"""The demos' clues and reasoning as a spreadsheet that a person can edit (section 4.1 of the CARP paper)."""

from dataclasses import replace
from pathlib import Path

from carp.compiler.program import Program
from carp.compiler.recalibration import recalibrate
from carp.data import fold
from carp.data.sources import Columns, Source, as_text, name_of, records
from carp.data.writers import write_table
from carp.errors import CarpError
from carp.programs import EncoderClassifier, Prompted
from carp.retrievers import Example, Index, Retriever
from carp.storage import check_new_file, digest

EDITED = ("id", "label", "clues", "reasoning")


def export_rationales(program: Program, out: str | Path, overwrite: bool = False) -> int:
    """Returns the number of demos."""
    check_new_file(Path(out), overwrite)
    values = program.question.labels.values
    rows = [
        {"id": _id(d), "text": d.text, "label": values[d.label], "clues": "; ".join(d.clues), "reasoning": d.reasoning}
        for d in _pool(program)[1].examples
    ]
    write_table(out, [row | {"text": str(row["text"])[:10_000]} for row in rows])
    return len(rows)


def import_rationales(program: Program, source: Source) -> None:
    """Give each demo its row's label, clues and reasoning, drop those without a row, and calibrate again."""
    retriever, pool = _pool(program)
    places = {_id(demo): at for at, demo in enumerate(pool.examples)}
    demos: dict[int, Example] = {}
    for number, record in records(source, Columns.named("reasoning")):
        where, cells = f"{name_of(source)}, row {number},", {fold(key): value for key, value in record.items()}
        if missing := [column for column in EDITED if column not in cells]:
            raise CarpError(f"{name_of(source)} has no column {missing[0]!r}. Edit a file from carp rationales export.")
        name, label, clues, reasoning = (_as_typed(cells[column]) for column in EDITED)
        if (at := places.get(name)) is None or at in demos:
            raise CarpError(f"{where} has the id {name!r}, which is repeated or is no demo of this program.")
        if (column := program.question.labels.index(label)) is None:
            raise CarpError(f"{where} has the label {label!r}, which the program does not have.")
        if not (clues and reasoning):
            raise CarpError(f"{where} lacks clues or reasoning. Write them, or delete the row to drop the demo.")
        demo = pool.examples[at]
        parts = demo.clues if clues == "; ".join(demo.clues) else tuple(filter(None, map(str.strip, clues.split(";"))))
        demos[at] = replace(demo, label=column, clues=parts, reasoning=reasoning)
    if not demos:
        raise CarpError(f"{name_of(source)} has no rows.")

    edited = sum(demo != pool.examples[at] for at, demo in demos.items())
    retriever.pool = Index([demos[at] for at in sorted(demos)], pool.vectors[sorted(demos)])
    program.findings.notes.append(f"{edited} demos were edited and {len(pool) - len(demos)} dropped.")
    if program.findings.pool:
        program.findings.pool.demos = len(demos)
    if (prompted := program.part(Prompted)) and prompted.writes:
        recalibrate(program)
    else:
        program.findings.notes.append("This program's answers use no demos; those of --program carp do.")


def _pool(program: Program) -> tuple[Retriever, Index]:
    part = program.part(EncoderClassifier) or program.part(Prompted)
    if not (part and part.retriever and part.retriever.pool):
        raise CarpError("This program has no demos with clues and reasoning. Compile one with --program carp.")
    return part.retriever, part.retriever.pool


def _id(demo: Example) -> str:
    return f"demo-{digest(demo.text)[:10]}"


def _as_typed(cell: object) -> str:
    """Without the apostrophe that kept a spreadsheet from running it."""
    text = as_text(cell).strip()
    return text[1:] if text.startswith(("'=", "'+", "'-", "'@")) else text
