"""The command line: a thin door onto the Python API."""

import io
import logging
import os
import sys

import typer

from carp.cli import building, using
from carp.errors import CarpError


def group(help: str) -> typer.Typer:
    return typer.Typer(
        help=help, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )


app = group("Compile accurate, explainable and cheap text classifiers out of language models.")
for command in building.compile, using.predict, using.evaluate, using.serve, building.audit, building.experiment:
    app.command()(command)
app.command()(building.retrofit)
rationales = group("Edit the demos' clues and reasoning in a spreadsheet.")
rationales.command("export")(using.export_rationales)
rationales.command("import")(using.import_rationales)
app.add_typer(rationales, name="rationales")


def main(args: list[str] | None = None) -> None:
    logging.getLogger("dspy.clients.lm").setLevel(logging.ERROR)  # a cut-off answer is handled, and said in its row
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        app(args, prog_name="carp")
    except (CarpError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except SystemExit as stop:
        if stop.code != 130:
            raise
        print("\nInterrupted. What is finished is kept: the same command resumes.", file=sys.stderr, flush=True)
        os._exit(130)  # requests in flight would hold the exit for minutes
