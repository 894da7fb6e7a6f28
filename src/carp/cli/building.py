"""The commands that start from data."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

import carp
from carp.cli import flags
from carp.cli.flags import flag, keywords, pairs, takes_compile_flags
from carp.errors import CarpError


@takes_compile_flags
def compile(
    out: Annotated[Path | None, flag("The program folder to write. Default: runs/NAME.", "DIR")] = None,
    overwrite: flags.Overwrite = False,
    dry_run: flags.DryRun = False,
    as_json: flags.Json = False,
    **given: Any,
) -> None:
    """Build a classifier, score it and save it."""
    from carp.compiler.order import with_task_file
    from carp.report import describe_estimate, summarise

    options = with_task_file(keywords(given | {"out": out, "overwrite": overwrite or None}))
    name = Path(given["task"] or given["train"] or "").name.split(".")[0].strip("-")
    out = Path(options.setdefault("out", Path("runs", name or "classifier")))
    if dry_run:
        estimate = carp.estimate_compile(**options)
        print(estimate.model_dump_json() if as_json else describe_estimate(estimate))
    elif as_json:
        print(carp.compile(**options).findings.model_dump_json())
    else:
        print(summarise(carp.compile(**options).findings))
        server = ["--api-base", "URL"] * ("api_base" in options)
        following = shlex.join(["carp", "predict", str(out), "--text", "Your text here", *server])
        print(f"\nSaved in {out}, with {out / 'report.html'}. Next:\n  {following}")


@takes_compile_flags
def experiment(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME|TOML",
            help="main, low-resource, domain, demos, components, label-words, clue-types, order, temperature, "
            "rationale-quality, concepts, or a grid of your own.",
        ),
    ],
    out: Annotated[Path | None, flag("The folder to write. Default: runs/experiments/NAME.", "DIR")] = None,
    seeds: Annotated[int, flag("How many seeds each cell runs with. Default: 3.", "N")] = 3,
    other_task: Annotated[str | None, flag("For domain: the second built-in task. Default: yelp.", "NAME")] = None,
    glove: Annotated[Path | None, flag("For concepts: the vectors that stand in for the graph's.", "FILE")] = None,
    dry_run: flags.DryRun = False,
    **given: Any,
) -> None:
    """Run a grid of compiles, and write its table and plot. It resumes."""
    from carp.experiments import estimate_experiment, run_experiment
    from carp.report import describe_estimate

    out = out or Path("runs", "experiments", Path(name).stem)
    options = keywords(given | {"other_task": other_task, "glove": glove})
    if dry_run:
        print(describe_estimate(estimate_experiment(name, out, seeds, **options)))
    else:
        print(f"{run_experiment(name, out, seeds, **options).markdown()}\nSaved in {out}, with {out / 'report.html'}.")


def audit(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Labelled rows.")],
    out: Annotated[Path, flag("The same rows, likeliest mistakes first: .xlsx, .csv and so on.", "FILE")],
    text_column: flags.TextColumn = None,
    label_column: flags.LabelColumn = None,
    encoder: flags.Encoder = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Rank labelled rows by how likely their label is wrong."""
    found = carp.audit(file, out, text_column, label_column, encoder, overwrite)
    doubted = sum(suspect.suggested != suspect.label for suspect in found)
    print(f"Wrote {out}. For {doubted:,} of {len(found):,} rows another label is likelier.")
    print(f"Correct the labels there, then:\n  {shlex.join(['carp', 'compile', '--train', str(out)])}")


def retrofit(
    vectors: Annotated[Path, flag("Word vectors as word2vec or GloVe text.", "FILE")],
    edges: Annotated[list[Path], flag("An edge list, or ConceptNet's assertions. Repeat for more.", "FILE")],
    out: Annotated[Path, flag("The vectors to write, as word2vec text (.txt or .txt.gz).", "FILE")],
    relation: Annotated[list[str] | None, flag("A relation's weight. Repeat for others.", "NAME=WEIGHT")] = None,
    eta: Annotated[float, flag("How firmly a word keeps its own vector. Default: 1.", "X")] = 1.0,
    overwrite: flags.Overwrite = False,
) -> None:
    """Build a concept space from word vectors and a knowledge graph."""
    from carp.knowledge.retrofit import retrofit_files

    named = pairs(relation, "--relation")
    try:
        weights = {name: float(weight) for name, weight in named.items()}
    except ValueError as error:
        raise CarpError("--relation takes a name and a number, such as IsA=0.5.") from error
    result = retrofit_files(vectors, edges, out, weights, eta, overwrite)
    first, last = result.objective[0], result.objective[-1]
    print(f"Wrote {len(result.vectors.terms):,} vectors to {out}, fitted to {result.edges:,} edges.")
    print(f"The objective fell from {first:,.0f} to {last:,.0f}. Use them with --vectors.")
