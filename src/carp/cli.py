"""The command line: a thin door onto the Python API."""

import io
import json
import logging
import os
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import carp
from carp.errors import CarpError
from carp.settings import PresetName, ProgramName, RetrieverName, VoteName

app = typer.Typer(
    help="Compile accurate, explainable and cheap text classifiers out of language models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def flag(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A program folder.")]
TextColumn = Annotated[str | None, flag("The column of texts.", "NAME")]
LabelColumn = Annotated[str | None, flag("The column of labels.", "NAME")]
LM = Annotated[str | None, flag("local/HUB_ID_OR_FOLDER, a DSPy model string, or a server's model.", "MODEL", "--lm")]
ApiBase = Annotated[str | None, flag("The address of a chat-completions server.", "URL")]
MaskedLM = Annotated[str | None, flag("The concept method's masked LM.", "ID")]
Overwrite = Annotated[bool, flag("Replace what is at --out.", None, "--overwrite")]
Json = Annotated[bool, flag("Print JSON.", None, "--json")]


@app.command()
def compile(
    context: typer.Context,
    task: Annotated[
        str | None, flag("tickets, sst2, mr, r8, r52, agnews, yelp, dbpedia, banking77 or clinc150.", "NAME")
    ] = None,
    train: Annotated[Path | None, flag("Labelled rows to learn from: CSV, TSV or JSON Lines.", "FILE")] = None,
    dev: Annotated[Path | None, flag("Labelled rows to calibrate on, instead of a share of --train.", "FILE")] = None,
    test: Annotated[Path | None, flag("Labelled rows to score. They choose nothing.", "FILE")] = None,
    unlabelled: Annotated[Path | None, flag("Texts without labels to learn from.", "FILE")] = None,
    labels: Annotated[str | None, flag("The class names, with commas between them.", "A,B,C")] = None,
    description: Annotated[str | None, flag("What to classify, in a sentence for the LM.", "TEXT")] = None,
    describe: Annotated[list[str] | None, flag("What a label means. Repeat for others.", "LABEL=TEXT")] = None,
    synonyms: Annotated[list[str] | None, flag("Other words for a label. Repeat for others.", "LABEL=A,B")] = None,
    templates: Annotated[
        list[str] | None,
        flag("For concepts: a sentence with {text} and {mask}. Repeat for more.", "TEXT", "--template"),
    ] = None,
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    data_dir: Annotated[Path | None, flag("Built-in tasks as TASK/SPLIT.jsonl.gz (or CARP_DATA_DIR).", "DIR")] = None,
    out: Annotated[Path | None, flag("The program folder to write. Default: runs/NAME.", "DIR")] = None,
    overwrite: Overwrite = False,
    program: Annotated[ProgramName | None, flag("What to build. Default: auto.")] = None,
    preset: Annotated[PresetName | None, flag("Default: fast on a CPU, balanced on CUDA or an API.")] = None,
    lm: LM = None,
    api_base: ApiBase = None,
    encoder: Annotated[str | None, flag("The encoder: a Hub id or a folder.", "ID")] = None,
    retriever: Annotated[RetrieverName | None, flag("How demos are chosen. Default: finetuned.")] = None,
    k: Annotated[int | None, flag("Demos in a prompt; 0 for none.", "N", "--k")] = None,
    votes: Annotated[int | None, flag("Sampled runs for each text.", "N")] = None,
    vote: Annotated[VoteName | None, flag("How the runs are combined. Default: weighted.")] = None,
    pool: Annotated[str | None, flag("Training rows that get clues and reasoning.", "N|all")] = None,
    context_tokens: Annotated[int | None, flag("The most tokens in a prompt and its answer.", "N", "--context")] = None,
    threads: Annotated[int | None, flag("Texts at the LM at once.", "N")] = None,
    masked_lm: MaskedLM = None,
    vectors: Annotated[
        Path | None, flag("Word vectors as word2vec or GloVe text. Default: Numberbatch.", "FILE")
    ] = None,
    keyword_weights: Annotated[
        str | None, flag("For concepts: how keywords are weighed.", "similarity|probability")
    ] = None,
    target_accuracy: Annotated[float | None, flag("Abstain where this accuracy cannot be certified.", "0.97")] = None,
    unfamiliar: Annotated[float | None, flag("Abstain on texts stranger than all but this share.", "0.02")] = None,
    out_of_scope: Annotated[str | None, flag("The label of rows that belong to no class.", "LABEL")] = None,
    per_class: Annotated[
        int | None, flag("Keep N labels a class; other training texts count as unlabelled.", "N")
    ] = None,
    limit: Annotated[int | None, flag("Score a seeded sample of N test rows.", "N")] = None,
    seed: Annotated[int | None, flag("Default: 0.", "N")] = None,
) -> None:
    """Build a classifier, score it and save it."""
    from carp.report import summarise

    out = out or Path("runs", task or (train.name.split(".")[0] if train else "classifier"))
    options: dict[str, Any] = {name: value for name, value in context.params.items() if value is not None} | {
        "out": out,
        "labels": labels.split(",") if labels is not None else None,
        "describe": _pairs(describe, "--describe"),
        "synonyms": {label: words.split(",") for label, words in _pairs(synonyms, "--synonyms").items()},
    }
    options["context"] = options.pop("context_tokens", None)
    print(summarise(carp.compile(**options).findings))
    following = ["carp", "predict", str(out), "--text", "Your text here", *["--api-base", "URL"] * bool(api_base)]
    print(f"\nSaved in {out}, with {out / 'report.html'}. Next:\n  {shlex.join(following)}")


@app.command()
def predict(
    folder: Folder,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="CSV, TSV, JSON Lines or one text a line.")
    ] = None,
    out: Annotated[Path | None, flag("Where FILE's labels go: .jsonl, .csv or .tsv.", "FILE")] = None,
    text: Annotated[str | None, flag("One text to classify.", "TEXT", "--text")] = None,
    as_json: Json = False,
    explain: Annotated[bool, flag("Have the LM write clues and reasoning for every row.", None, "--explain")] = False,
    text_column: TextColumn = None,
    overwrite: Overwrite = False,
    lm: LM = None,
    api_base: ApiBase = None,
    masked_lm: MaskedLM = None,
) -> None:
    """Classify a file, or one text."""
    if (file is None) == (text is None) or (file is None) != (out is None):
        raise CarpError('Give either FILE and --out FILE, or --text "…".')
    program = carp.load(folder, lm, api_base, masked_lm)
    if file and out:
        from carp.jobs import label_file

        tally = label_file(program, file, out, text_column, explain, overwrite)
        print(f"Wrote {tally.labels.total():,} rows to {out}")
        for title, counts in {"Labels": tally.labels, "Decided by": tally.decided_by}.items():
            print(f"  {title:<10}", ", ".join(f"{name} {count:,}" for name, count in counts.most_common()))
    else:
        from carp.report import describe_prediction

        prediction = {**program.predict([str(text)], explain=explain)[0]}
        print(json.dumps(prediction) if as_json else describe_prediction(str(text), prediction))


@app.command()
def evaluate(
    folder: Folder,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Labelled rows.")],
    as_json: Json = False,
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    lm: LM = None,
    api_base: ApiBase = None,
    masked_lm: MaskedLM = None,
) -> None:
    """Score a program on labelled rows."""
    from carp.report import describe_metrics

    metrics = carp.load(folder, lm, api_base, masked_lm).evaluate(file, text_column, label_column)
    print(metrics.model_dump_json() if as_json else describe_metrics(metrics))


@app.command()
def retrofit(
    vectors: Annotated[Path, flag("Word vectors as word2vec or GloVe text.", "FILE")],
    edges: Annotated[list[Path], flag("An edge list, or ConceptNet's assertions. Repeat for more.", "FILE")],
    out: Annotated[Path, flag("The vectors to write, as word2vec text (.txt or .txt.gz).", "FILE")],
    relation: Annotated[list[str] | None, flag("A relation's weight. Repeat for others.", "NAME=WEIGHT")] = None,
    eta: Annotated[float, flag("How firmly a word keeps its own vector. Default: 1.", "X")] = 1.0,
    overwrite: Overwrite = False,
) -> None:
    """Build a concept space from word vectors and a knowledge graph."""
    from carp.knowledge.retrofit import retrofit_files

    try:
        weights = {name: float(weight) for name, weight in _pairs(relation, "--relation").items()}
    except ValueError as error:
        raise CarpError("--relation takes a name and a number, such as IsA=0.5.") from error
    result = retrofit_files(vectors, edges, out, weights, eta, overwrite)
    print(f"Wrote {len(result.vectors.terms):,} vectors to {out}, fitted to {result.edges:,} edges.")
    print(
        f"The objective fell from {result.objective[0]:,.0f} to {result.objective[-1]:,.0f}. Use them with --vectors."
    )


def _pairs(values: list[str] | None, name: str) -> dict[str, str]:
    if wrong := [value for value in values or () if "=" not in value]:
        raise CarpError(f"{name} takes NAME=VALUE, and got {wrong[0]!r}.")
    return dict(value.split("=", 1) for value in values or ())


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
        print("\nInterrupted. Finished LM calls are cached: the same command resumes.", file=sys.stderr, flush=True)
        os._exit(130)  # requests in flight would hold the exit for minutes
