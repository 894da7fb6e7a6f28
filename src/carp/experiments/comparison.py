"""From the runs of a grid to the lines of its table."""

from collections import defaultdict
from statistics import fmean

import numpy as np
from pydantic import BaseModel

from carp import metrics
from carp.experiments.grid import Cell, Grid
from carp.experiments.papers import TABLE_11
from carp.report import Metrics
from carp.report.table import Line


class Run(BaseModel):
    """One cell with one seed."""

    key: str
    cell: str
    seed: int
    program: str
    metrics: Metrics | None
    measures: dict[str, dict[str, float]]
    """For each measure, its value on each row, by a digest of the row's text."""


def compare(grid: Grid, runs: list[tuple[Cell, Run]], task: str) -> list[Line]:
    """A row that several seeds scored counts once, with its mean."""
    scores: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for cell, run in runs:
        for measure, rows in run.measures.items():
            for row, value in rows.items():
                scores[cell.name, measure][row].append(value)
    means = {key: {row: fmean(values) for row, values in rows.items()} for key, rows in scores.items()}
    lines = []
    for cell in grid.cells:
        first = next(other for other in grid.cells if other.series == cell.series)
        baseline = grid.cells[0] if first is cell else first
        own = [run for other, run in runs if other is cell]
        for measure in own[0].measures:
            values = np.array(list(means[cell.name, measure].values()))
            line = Line(series=cell.series, point=cell.point, value=values.mean(), rows=len(values))
            if grid.judges_rationales:
                line.point, line.paper = measure, TABLE_11.get(task, {}).get(measure)
            else:
                line.paper = cell.paper.get(task)
                line.tokens = fmean(run.metrics.prompt_tokens / run.metrics.rows for run in own if run.metrics)
            if measure == "perplexity":
                half = metrics.Z * values.std() / len(values) ** 0.5
                line.interval, line.percent = (line.value - half, line.value + half), False
            else:
                line.interval = metrics.wilson_interval(values.sum(), len(values))
            ours, theirs = means[cell.name, measure], means[baseline.name, measure]
            if baseline is not cell and (shared := [row for row in ours if row in theirs]):
                gain, error = metrics.paired_difference(*(np.array([s[row] for row in shared]) for s in (ours, theirs)))
                line.baseline, line.gain = baseline.name, (gain, metrics.Z * error)
            lines.append(line)
    return lines
