"""Heavy parts of a program, which its copies have in common."""

from typing import Any, Self


class Shared:
    """DSPy's optimisers copy a program deeply for each candidate. This part stays the same object."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self
