"""What a job keeps of each prediction, and how that sits beside the user's own columns."""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Any

from carp.data import Question
from carp.data.readers import Record
from carp.data.writers import Shape

FLAT = ("label", "confidence", "clues", "reasoning", "decided_by", "status", "detail")
"""The fields of a prediction that a table gets."""


@dataclass
class Tally:
    labels: Counter[str] = field(default_factory=Counter)
    """A row without one counts under its status, in brackets."""
    decided_by: Counter[str] = field(default_factory=Counter)
    failed: int = 0
    """Rows with an error that another try might mend."""
    dollars: float | None = None

    @property
    def rows(self) -> int:
        return self.decided_by.total()

    def add(self, text: str, result: Mapping[str, Any]) -> None:
        self.labels.update(map(str, labels_of(result)))
        self.decided_by[result["decided_by"] or "nothing"] += 1
        self.failed += bool(text) and result["status"] == "error"

    def describe(self, out: str) -> str:
        lines = [f"Wrote {self.rows:,} rows to {out}"]
        for title, counts in {"Labels": self.labels, "Decided by": self.decided_by}.items():
            lines.append(f"  {title:<10} " + ", ".join(f"{name} {count:,}" for name, count in counts.most_common()))
        lines += [f"  Spent      ${self.dollars or 0:,.4f}"] * bool(self.dollars)
        lines += [f"Failed rows: {self.failed:,}. To ask about those alone again, add --retry-errors."] * bool(
            self.failed
        )
        return "\n".join(lines)


def labels_of(result: Mapping[str, Any]) -> list[Any]:
    if result["status"] != "ok":
        return [f"({result['status']})"]
    return (result["label"] or ["(none)"]) if isinstance(result["label"], list) else [result["label"]]


def free_name(name: str, taken: Container[str]) -> str:
    return free_name(f"carp_{name}", taken) if name in taken else name


class Cells:
    """A prediction as more columns of a table, under names that the table does not have."""

    def __init__(self, question: Question, taken: Container[str]) -> None:
        self.question = question
        self.names = {name: free_name("predicted_label" if name == "label" else name, taken) for name in FLAT}

    def __call__(self, result: Mapping[str, Any]) -> Record:
        cells = {**result, "clues": "; ".join(result["clues"])}
        if isinstance(result["label"], list):
            cells["label"] = (self.question.separator or "; ").join(map(str, result["label"]))
        return {column: cells[name] for name, column in self.names.items()}

    def widen(self, shape: Shape) -> None:
        labels: set[type] = {str} if self.question.multi_label else set(map(type, self.question.labels.values))
        types: dict[str, set[type]] = {"label": labels, "confidence": {float}}
        shape.columns |= {column: types.get(name, {str}) for name, column in self.names.items()}
