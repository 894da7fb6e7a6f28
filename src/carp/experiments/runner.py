"""Run a grid's cells over several seeds. Each finished run is a line of `rows.jsonl`, so a rerun resumes."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from carp.compiler.estimate import estimate
from carp.compiler.order import open_workshop, take, with_task_file
from carp.compiler.pipeline import build, spending
from carp.compiler.shelf import Shelf
from carp.compiler.workshop import Workshop
from carp.data.sources import listed
from carp.errors import CarpError
from carp.experiments import quality
from carp.experiments.comparison import Run, compare
from carp.experiments.grid import Cell, Grid, read_grid
from carp.experiments.papers import EXPERIMENTS
from carp.programs import Prompted
from carp.progress import note
from carp.report import Estimate
from carp.report.table import Table
from carp.storage import atomically, contents_digest, digest

ROWS = "rows.jsonl"
OUTPUTS = {ROWS, "shelf", "table.md", "table.tex", "plot.svg", "report.html", ".DS_Store"}
NO_EFFECT = ("max_cost", "price", "reflection_price", "threads")
"""On a run's result."""


def run_experiment(name: str, out: str | Path, seeds: int = 3, **options: Any) -> Table:
    """`name` is one of `EXPERIMENTS` or a TOML file. The other keywords are those of `carp.compile`."""
    out = Path(out)
    grid, options = _grid(name, options)
    if out.is_file() or (out.is_dir() and {p.name for p in out.iterdir() if ".draft-" not in p.name} - OUTPUTS):
        raise CarpError(f"{out} holds other files than an experiment's. Choose another --out.")
    planned, done, shelf = list(_plan(grid, seeds, options)), _finished(out), Shelf(out / "shelf")
    order, inputs, settings = take(planned[0][2])
    with spending(order.meter(open_workshop(order, inputs, settings, quiet=True)), out):
        for at, (cell, key, keywords) in enumerate(planned, 1):
            if key not in done:
                note(f"[{at}/{len(planned)}] {cell.name}, seed {keywords['seed']}")
                shop = open_workshop(*take(keywords), quiet=at > 1)
                shop.shelf = shelf
                done[key] = _run(grid, cell, key, shop, keywords)
                with atomically(out / ROWS) as draft:
                    draft.write_text("".join(run.model_dump_json() + "\n" for run in done.values()), encoding="utf-8")
    task = str(options.get("task", "your rows"))
    model = Path(settings.masked_lm if settings.program == "concepts" else settings.lm).name
    lines = compare(grid, [(cell, done[key]) for cell, key, _ in planned], task)
    table = Table(title=grid.title, method=f"On {task}, with {model} and {seeds} seed{'s' * (seeds > 1)}", lines=lines)
    table.write(out)
    return table


def estimate_experiment(name: str, out: str | Path, seeds: int = 3, **options: Any) -> Estimate:
    """For the runs that are not finished. Cells share encoders and answers, so they take less than this."""
    grid, options = _grid(name, options)
    done, cells = _finished(Path(out)), defaultdict[str, list[dict[str, Any]]](list)
    for cell, key, keywords in _plan(grid, seeds, options):
        cells[cell.name] += [keywords] * (key not in done)
    parts = [
        part
        for runs in filter(None, cells.values())
        for part in [estimate(open_workshop(*take(runs[0]), quiet=True), options.get("price"))] * len(runs)
    ]
    priced = [part.dollars for part in parts if part.dollars is not None]
    return Estimate(
        basis=f"{len(parts)} runs, if they shared nothing",
        **{
            name: sum(getattr(part, name) for part in parts)
            for name in ("requests", "prompt_tokens", "completion_tokens", "seconds")
        },
        dollars=sum(priced) if len(priced) == len(parts) else None,
    )


def _grid(name: str, options: dict[str, Any]) -> tuple[Grid, dict[str, Any]]:
    """The grid, and the keywords that all its cells start from."""
    options = with_task_file(options)
    if name.lower().endswith(".toml"):
        grid = read_grid(Path(name))
    elif name in EXPERIMENTS:
        grid = EXPERIMENTS[name](options if {"task", "train", "labels"} & set(options) else options | {"task": "sst2"})
    else:
        raise CarpError(
            f"There is no experiment {name!r}. Choose from {listed(list(EXPERIMENTS), 20)}, or a TOML file."
        )
    options = {**grid.base, **{key: value for key, value in options.items() if key not in ("other_task", "glove")}}
    return grid, options if {"task", "train", "labels"} & set(options) else options | {"task": "sst2"}


def _plan(grid: Grid, seeds: int, options: dict[str, Any]) -> Iterator[tuple[Cell, str, dict[str, Any]]]:
    """Each run's cell, key and keywords. A mistake in any cell shows before the first one starts."""
    if seeds < 1:
        raise CarpError(f"--seeds is {seeds}. Give 1 or more.")
    for seed in range(options.get("seed", 0), options.get("seed", 0) + seeds):
        for cell in grid.cells:
            keywords = {**options, "seed": seed, **cell.options}
            take(keywords)
            named = {key: _identity(value) for key, value in sorted(keywords.items()) if key not in NO_EFFECT}
            yield cell, digest(named, grid.judges_rationales), keywords


def _identity(value: Any) -> Any:
    """A file counts by what it holds, and an LM by its name."""
    if isinstance(value, str | Path) and len(str(value)) < 200 and Path(value).is_file():
        return contents_digest(Path(value))
    return value.to_json() if hasattr(value, "iloc") else getattr(value, "model", value)


def _finished(out: Path) -> dict[str, Run]:
    lines = (out / ROWS).read_bytes().splitlines() if (out / ROWS).is_file() else []
    try:
        return {run.key: run for run in map(Run.model_validate_json, lines)}
    except ValueError as error:
        raise CarpError(f"{out / ROWS} is not an experiment's. Choose another --out.") from error


def _run(grid: Grid, cell: Cell, key: str, shop: Workshop, keywords: dict[str, Any]) -> Run:
    if grid.judges_rationales:
        prompted = shop.prompted("carp", shop.retriever(shop.task.train)) if shop.task.train else None
        if not (isinstance(prompted, Prompted) and prompted.retriever and prompted.retriever.pool):
            raise CarpError("There are no rationales to judge. They need labelled rows, and --k above 0.")
        demos, described = prompted.retriever.pool.examples, shop.describe(prompted)
        judged = quality.judge(demos, shop.question.labels.wordings, keywords)
        measures = {
            name: {f"{shop.settings.seed}:{at}": v for at, v in enumerate(values)} for name, values in judged.items()
        }
    elif not shop.task.test:
        raise CarpError("An experiment needs rows to score. Pass --test FILE.")
    else:
        described = build(shop).findings.program
        # The concept paper reports the mean over templates, each taken alone.
        right = {
            digest(row.text)[:10]: fmean(label == row.label for label in said.by_template.values() or [said.label])
            if not shop.question.multi_label
            else float(said.label == list(row.labels))
            for row, said in shop.scored
        }
        measures = {"accuracy": right}
    return Run(
        key=key,
        cell=cell.name,
        seed=shop.settings.seed,
        program=described,
        metrics=shop.findings.metrics,
        measures=measures,
    )
