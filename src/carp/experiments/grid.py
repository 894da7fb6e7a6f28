"""An experiment is a list of cells, and a cell is some keywords of `carp.compile`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from carp.compiler.order import keywords_in, read_toml
from carp.errors import CarpError


@dataclass(frozen=True)
class Cell:
    series: str
    point: str
    options: Mapping[str, Any]
    paper: Mapping[str, float] = field(default_factory=dict)
    """The paper's accuracy, by task."""

    @property
    def name(self) -> str:
        return ", ".join(filter(None, (self.series, self.point)))


@dataclass(frozen=True)
class Grid:
    """Each cell is compared with the first of its series, or with the very first if it is the first of its own."""

    title: str
    cells: list[Cell]
    base: Mapping[str, Any] = field(default_factory=dict)
    """Keywords that the user's override, as the cells' override those."""
    judges_rationales: bool = False


def read_grid(path: Path) -> Grid:
    """Keywords at the top, lists of values under `[grid]`, and any further `[[cells]]`, each with a `name`."""
    table = read_toml(path)
    title, axes, listed = str(table.pop("title", path.stem)), table.pop("grid", {}), table.pop("cells", [])
    if not isinstance(axes, dict) or not all(isinstance(values, list) and values for values in axes.values()):
        raise CarpError(f"In {path}, each key under [grid] takes a list of values, such as k = [0, 4, 16].")
    cells = []
    for values in product(*axes.values()) if axes else ():
        *series, point = (f"{key} = {value}" for key, value in zip(axes, values, strict=True))
        cells.append(Cell(", ".join(series), point, keywords_in(dict(zip(axes, values, strict=True)), path)))
    for at, cell in enumerate(listed, 1):
        cells.append(Cell("", str(cell.pop("name", f"cell {at}")), keywords_in(cell, path)))
    if not cells or len({cell.name for cell in cells}) < len(cells):
        raise CarpError(f"{path} needs a [grid] table or some [[cells]], and no two cells of one name.")
    return Grid(title, cells, keywords_in(table, path))
