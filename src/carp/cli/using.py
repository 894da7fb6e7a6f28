"""The commands that start from a compiled program."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

import carp
from carp.cli import flags
from carp.cli.flags import flag
from carp.errors import CarpError


def predict(
    folder: flags.Folder,
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="A table, one text a line, a folder, a Hub id or -.")
    ] = None,
    out: Annotated[str | None, flag(".csv, .tsv, .xlsx, .jsonl, .json, .parquet, FOLDER/ or -.", "FILE")] = None,
    text: Annotated[str | None, flag("One text to classify.", "TEXT", "--text")] = None,
    as_json: flags.Json = False,
    explain: Annotated[bool, flag("Have the LM write clues and reasoning for every row.", None, "--explain")] = False,
    text_column: flags.TextColumn = None,
    overwrite: flags.Overwrite = False,
    retry_errors: Annotated[bool, flag("Ask again about a finished job's errors.", None, "--retry-errors")] = False,
    dry_run: flags.DryRun = False,
    max_cost: flags.MaxCost = None,
    price: flags.Price = None,
    threads: flags.Threads = None,
    ray: Annotated[str | None, flag("Compute on a Ray cluster: its address, auto or local.", "ADDRESS")] = None,
    lm: flags.LM = None,
    api_base: flags.ApiBase = None,
    masked_lm: flags.MaskedLM = None,
) -> None:
    """Classify a file, or one text. A file's job resumes after any interruption."""
    if (file is None) == (text is None) or ((file is None) != (out is None) and not dry_run):
        raise CarpError('Give either FILE and --out FILE, or --text "…".')
    from carp.lm import Meter
    from carp.report import describe_estimate, describe_prediction

    program = carp.load(folder, lm, api_base, masked_lm, threads)
    if dry_run:
        estimate = carp.estimate_labelling(program, file or [text], text_column, explain=explain, price=price)
        print(estimate.model_dump_json() if as_json else describe_estimate(estimate))
    elif file and out:
        _keep_no_answers_in_memory()
        tally = carp.label_file(
            program,
            file,
            out,
            text_column,
            explain=explain,
            overwrite=overwrite,
            max_cost=max_cost,
            price=price,
            retry_errors=retry_errors,
            ray=ray,
        )
        print(tally.describe(out), file=sys.stderr if out == "-" else sys.stdout)
    else:
        with Meter.for_model(program.lm_name, max_cost, price).running():
            prediction = {**program.predict([str(text)], explain=explain)[0]}
        print(json.dumps(prediction) if as_json else describe_prediction(str(text), prediction))


def evaluate(
    folder: flags.Folder,
    file: Annotated[str, typer.Argument(metavar="FILE", help="Labelled rows.")],
    as_json: flags.Json = False,
    text_column: flags.TextColumn = None,
    label_column: flags.LabelColumn = None,
    max_cost: flags.MaxCost = None,
    price: flags.Price = None,
    threads: flags.Threads = None,
    lm: flags.LM = None,
    api_base: flags.ApiBase = None,
    masked_lm: flags.MaskedLM = None,
) -> None:
    """Score a program on labelled rows."""
    from carp.lm import Meter
    from carp.report import describe_metrics

    program = carp.load(folder, lm, api_base, masked_lm, threads)
    with Meter.for_model(program.lm_name, max_cost, price).running():
        metrics = program.evaluate(file, text_column, label_column)
    print(metrics.model_dump_json() if as_json else describe_metrics(metrics))


def serve(
    folder: flags.Folder,
    port: Annotated[int, flag("Default: 8000.", "N")] = 8000,
    host: Annotated[str, flag("Any address but loopback needs CARP_SERVE_TOKEN.", "ADDRESS")] = "127.0.0.1",
    token: Annotated[str | None, typer.Option(envvar="CARP_SERVE_TOKEN", help="The bearer token.")] = None,
    max_cost: flags.MaxCost = None,
    price: flags.Price = None,
    threads: flags.Threads = None,
    lm: flags.LM = None,
    api_base: flags.ApiBase = None,
    masked_lm: flags.MaskedLM = None,
) -> None:
    """Answer POST /predict, and show a page for trying texts."""
    from carp.serve import serve

    _keep_no_answers_in_memory()
    serve(carp.load(folder, lm, api_base, masked_lm, threads), host, port, token, max_cost, price)


def export_rationales(
    folder: flags.Folder,
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="The spreadsheet to write.")] = None,
    out: Annotated[Path | None, flag("The same, as a flag. Default: rationales.xlsx.", "FILE")] = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Write each demo's text, label, clues and reasoning."""
    out = file or out or Path("rationales.xlsx")
    count = carp.export_rationales(carp.load(folder), out, overwrite)
    print(f"Wrote {count:,} demos to {out}. Edit or delete rows, then: carp rationales import {folder} {out}")


def import_rationales(
    folder: flags.Folder,
    file: Annotated[str, typer.Argument(metavar="FILE", help="The edited spreadsheet.")],
    out: Annotated[Path | None, flag("Where the program goes. Default: back into DIR.", "DIR")] = None,
    overwrite: flags.Overwrite = False,
    lm: flags.LM = None,
    api_base: flags.ApiBase = None,
) -> None:
    """Take the edits back, and calibrate the program again."""
    from carp.compiler.folder import check_target
    from carp.report import summarise

    program, target = carp.load(folder, lm, api_base), out or Path(folder)
    check_target(target, overwrite or not out)
    carp.import_rationales(program, file)
    program.write(target, overwrite=True)
    print(f"{summarise(program.findings)}\n\nSaved in {target}.")


def _keep_no_answers_in_memory() -> None:
    """DSPy would keep up to a million of them there, beside those on the disk."""
    import dspy

    dspy.cache.enable_memory_cache = not dspy.cache.enable_disk_cache
