"""A classification task: what is asked, and the rows to learn from and to be scored on."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pydantic import BaseModel, ConfigDict

from carp.data.labels import Labels, Value, fold


@dataclass(frozen=True, slots=True)
class Row:
    text: str
    label: Value | tuple[Value, ...]
    """A tuple in a multi-label task."""

    @property
    def labels(self) -> tuple[Value, ...]:
        return self.label if isinstance(self.label, tuple) else (self.label,)


class Question(BaseModel):
    """What a program is asked about each text. Unlike the rows, it is saved with every program."""

    model_config = ConfigDict(frozen=True)

    labels: Labels
    description: str = ""
    templates: tuple[str, ...] = ()
    """For the concept method: sentences with `{text}` and `{mask}`."""
    out_of_scope: Value | None = None
    """The label of rows that belong to no class. The right answer for them is to abstain."""
    clue_types: tuple[str, ...] = ()
    """The kinds of clue that prompts name, if any."""
    multi_label: bool = False
    separator: str | None = None
    """Between the labels in one cell."""
    text_columns: tuple[str, ...] = ()
    """Those that the user named for the compile."""

    def is_out_of_scope(self, label: object) -> bool:
        return self.out_of_scope is not None and fold(label) == fold(self.out_of_scope)

    def targets(self, rows: Sequence[Row]) -> list[int]:
        """The column of each row's label, or -1 for a label outside the table."""
        return [self.labels.spellings.get(fold(row.label), -1) for row in rows]


@dataclass(frozen=True)
class Task:
    name: str
    question: Question
    train: list[Row] = field(default_factory=list)
    dev: list[Row] = field(default_factory=list)
    test: list[Row] = field(default_factory=list)
    unlabelled: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the checks found in the rows."""

    def with_few_labels(self, per_class: int, seed: int) -> Task:
        """Keep `per_class` labels of each class and no dev labels. Other training texts become unlabelled."""
        kept = [row for rows in by_class(self.train, seed) for row in rows[:per_class]]
        labelled = {row.text for row in kept}
        rest = [row.text for row in self.train if row.text not in labelled]
        return replace(self, train=kept, dev=[], unlabelled=rest + self.unlabelled)


def sample[T](items: Sequence[T], limit: int | None, seed: int) -> list[T]:
    """A seeded sample of at most `limit` items, in their own order."""
    if limit is None or limit >= len(items):
        return list(items)
    return [items[at] for at in sorted(random.Random(seed).sample(range(len(items)), limit))]


def by_class(rows: Sequence[Row], seed: int) -> list[list[Row]]:
    """The rows of each class, shuffled."""
    classes = defaultdict(list)
    for row in random.Random(seed).sample(rows, len(rows)):
        classes[row.label].append(row)
    return list(classes.values())


def distinct(rows: Sequence[Row]) -> list[Row]:
    """One row for each text. A text with several labels keeps its most frequent one."""
    groups = defaultdict(list)
    for row in rows:
        groups[fold(row.text)].append(row)
    return [Row(same[0].text, Counter(r.label for r in same).most_common(1)[0][0]) for same in groups.values()]


def hold_out(task: Task, share: float, most: int, seed: int) -> tuple[list[Row], list[Row]]:
    """Split into rows to learn from and rows to calibrate on, with no text on both sides.

    The task's dev rows are used where it has some. Otherwise each class gives `share` of its rows, up to
    about `most` in all, and always keeps one for training.
    """
    train = distinct(task.train)
    seen = {fold(row.text) for row in train}
    if dev := [row for row in distinct(task.dev) if fold(row.text) not in seen]:
        return train, dev
    share = min(share, most / max(len(train), 1))
    groups = [random.Random(seed).sample(train, len(train))] if task.question.multi_label else by_class(train, seed)
    held = {row for rows in groups for row in rows[1 : 1 + round(len(rows) * share)]}
    return [row for row in train if row not in held], [row for row in train if row in held]


def first_words(text: str, count: int) -> str:
    """The start of a text. Where a script has no spaces, eight characters count as a word."""
    return " ".join(text[: count * 8].split()[:count])
