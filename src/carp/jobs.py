"""Label a file, a chunk at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import dspy

from carp.compiler.program import Program
from carp.data.files import DELIMITED, Record, format_of, write_records
from carp.data.sources import text_records
from carp.errors import CarpError
from carp.programs import Prompted
from carp.progress import bar
from carp.storage import check_new_file

COLUMNS = {
    "predicted_label": "label",
    **{name: name for name in ("confidence", "clues", "reasoning", "decided_by", "status", "detail")},
}
"""What a delimited file gets beside the user's own columns, and the prediction's field for each."""


@dataclass
class Tally:
    labels: Counter[str] = field(default_factory=Counter)
    decided_by: Counter[str] = field(default_factory=Counter)

    def add(self, prediction: dspy.Prediction) -> None:
        self.labels[str(prediction.label) if prediction.status == "ok" else f"({prediction.status})"] += 1
        self.decided_by[prediction.decided_by or "nothing"] += 1


def label_file(
    program: Program,
    source: Path,
    out: Path,
    text_column: str | None = None,
    explain: bool = False,
    overwrite: bool = False,
) -> Tally:
    """Write one record for each of the source's, in order. `out` appears only when it is whole."""
    flat = format_of(out) in DELIMITED
    check_new_file(out, overwrite)
    # A first pass finds a fault anywhere in the file before anything is spent.
    total, own = 0, dict[str, None]()
    for _, record in text_records(source, text_column):
        total += 1
        own |= dict.fromkeys(record)
    if not total:
        raise CarpError(f"{source} has no rows.")
    columns = {_free_name(column, own): name for column, name in COLUMNS.items()}
    tally = Tally()

    def labelled() -> Iterator[Record]:
        rows = text_records(source, text_column)
        size = (
            4 * program.explainer.asker.settings.threads
            if explain or program.classifier.part(Prompted) is program.classifier
            else 2048
        )
        with bar("Classifying", total) as progress:
            while chunk := list(islice(rows, size)):
                predictions = program.predict([text for text, _ in chunk], explain=explain)
                for (_, record), prediction in zip(chunk, predictions, strict=True):
                    tally.add(prediction)
                    if flat:
                        cells = {**prediction, "clues": "; ".join(prediction.clues)}
                        yield record | {column: cells[name] for column, name in columns.items()}
                    else:
                        yield {**prediction, "input": record}
                progress.update(len(chunk))

    write_records(out, labelled(), [*own, *columns])
    return tally


def _free_name(name: str, taken: dict[str, None]) -> str:
    return _free_name(f"carp_{name}", taken) if name in taken else name
