"""The one label table: each class's order, type, wording and description."""

import random
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from pydantic import BaseModel, ConfigDict

from carp.errors import CarpError

Value = str | bool | int | float
"""A label as the user spells and types it."""

MAX_LABELS = 1000
NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


def fold(value: object) -> str:
    """The form in which two labels, or two texts, are the same: letter case and spacing do not count."""
    return " ".join(unicodedata.normalize("NFKC", str(value)).casefold().split())


def spell_out(value: Value) -> str:
    """`MeanOfTransportation` and `card_not_working` as plain words."""
    text = str(value).replace("_", " ")
    words = re.sub(r"(?<=[A-Za-z][a-z])(?=[A-Z][a-z])", " ", text)
    return " ".join((words if words == text else words.lower()).split())


class Label(BaseModel):
    model_config = ConfigDict(frozen=True)

    value: Value
    wording: str
    """What models read and write for this class."""
    description: str = ""
    synonyms: tuple[str, ...] = ()


class Labels(BaseModel):
    """The classes of a task. Every array of scores has its columns in this order."""

    model_config = ConfigDict(frozen=True)

    classes: tuple[Label, ...]

    @classmethod
    def named(cls, values: Iterable[Value]) -> Labels:
        """A table of the given labels, in the given order."""
        values = [value.strip() if isinstance(value, str) else value for value in values]
        if repeated := [name for name, count in Counter(map(fold, values)).items() if count > 1 or not name]:
            raise CarpError(f"The label {repeated[0]!r} is empty or named twice. Name each class once.")
        if len(values) < 2:
            raise CarpError(f"A classifier needs at least two labels, and there is only {values}.")
        if len(values) > MAX_LABELS:
            raise CarpError(
                f"There are {len(values):,} different labels, and the limit is {MAX_LABELS:,}. "
                "Check that --label-column names the column of classes."
            )
        wordings = [spell_out(value) for value in values]
        if len({fold(wording) for wording in wordings if wording}) < len(values):
            wordings = [" ".join(str(value).split()) for value in values]
        return cls(classes=tuple(Label(value=v, wording=w) for v, w in zip(values, wordings, strict=True)))

    def explained(self, meanings: Mapping[Value, str | Sequence[str]]) -> Labels:
        """The same table with a description (a string) or synonyms (a list) for some labels."""
        classes = list(self.classes)
        for value, meaning in meanings.items():
            if (at := self.index(value)) is None:
                raise CarpError(f"{value!r} is described, but the labels are {self.values}.")
            update = {"description": meaning} if isinstance(meaning, str) else {"synonyms": tuple(meaning)}
            classes[at] = classes[at].model_copy(update=update)
        return Labels(classes=tuple(classes))

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, index: int) -> Label:
        return self.classes[index]

    @cached_property
    def values(self) -> list[Value]:
        return [label.value for label in self.classes]

    @cached_property
    def wordings(self) -> list[str]:
        return [label.wording for label in self.classes]

    @cached_property
    def spellings(self) -> dict[str, int]:
        """Each folded value and wording, with its column."""
        return {fold(name): at for names in (self.wordings, self.values) for at, name in enumerate(names)}

    @cached_property
    def spoken(self) -> dict[str, int]:
        """The same for an LM's answer, where a wording counts before another label's value."""
        return self.spellings | {fold(wording): at for at, wording in enumerate(self.wordings)}

    def meant_by(self, answer: object) -> int | None:
        return self.spoken.get(fold(answer))

    def reworded(self, kind: str) -> Labels:
        """With one of the kinds of label words that the CARP paper compares (its Table 8)."""
        count, rng = len(self), random.Random(0)
        letters = [a + b + c for a in "BCDFGKMPQVXZ" for b in "bcdfgkmpqvxz" for c in "bcdfgkmpqvxz"]
        kinds = {
            "names": self.wordings,
            "positions": [NUMBERS[at] if count <= len(NUMBERS) else str(at + 1) for at in range(count)],
            "synonyms": [next(iter(label.synonyms), label.wording) for label in self.classes],
            "flipped": [*self.wordings[1:], self.wordings[0]],
            "random": rng.sample(letters, count),
            "special": [f"<{wording.upper().replace(' ', '_')}>" for wording in self.wordings],
        }
        if kind not in kinds:
            raise CarpError(f"There are no label words {kind!r}. Choose from {', '.join(kinds)}.")
        pairs = zip(self.classes, kinds[kind], strict=True)
        return Labels(classes=tuple(label.model_copy(update={"wording": wording}) for label, wording in pairs))

    def index(self, value: object) -> int | None:
        """The column of a label, given whole in any letter case. Never matches by substring."""
        return self.spellings.get(fold(value))
