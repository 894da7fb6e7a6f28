"""The flags that several commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from carp.errors import CarpError
from carp.settings import OptimizerName, Preference, PresetName, ProgramName, RetrieverName, VoteName

Command = Callable[..., None]


def flag(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


Folder = Annotated[str, typer.Argument(metavar="DIR", help="A program folder, or its Hub id.")]
TextColumn = Annotated[list[str] | None, flag("The column of texts. Repeat to join several.", "NAME")]
LabelColumn = Annotated[str | None, flag("The column of labels.", "NAME")]
LM = Annotated[str | None, flag("local/HUB_ID_OR_FOLDER, a DSPy model string, or a server's model.", "MODEL", "--lm")]
ApiBase = Annotated[str | None, flag("The address of a chat-completions server.", "URL")]
Encoder = Annotated[str | None, flag("The encoder: a Hub id or a folder.", "ID")]
MaskedLM = Annotated[str | None, flag("The concept method's masked LM.", "ID")]
Threads = Annotated[int | None, flag("The most requests in flight. Default: 64.", "N")]
MaxCost = Annotated[float | None, flag("Stop before the job costs more than this.", "USD")]
Price = Annotated[str | None, flag("Dollars for a million tokens in and out, if not known.", "IN,OUT")]
DryRun = Annotated[bool, flag("Estimate tokens, dollars and time, with no paid call.", None, "--dry-run")]
Overwrite = Annotated[bool, flag("Replace what is at --out.", None, "--overwrite")]
Json = Annotated[bool, flag("Print JSON.", None, "--json")]


def compile_flags(
    task: Annotated[
        str | None,
        flag("tickets, sst2, mr, r8, r52, agnews, yelp, dbpedia, banking77, clinc150, or a task file.", "NAME|TOML"),
    ] = None,
    train: Annotated[str | None, flag("Labelled rows to learn from: a file, a folder, a Hub id or -.", "FILE")] = None,
    dev: Annotated[str | None, flag("Labelled rows to calibrate on, instead of a share of --train.", "FILE")] = None,
    test: Annotated[str | None, flag("Labelled rows to score. They choose nothing.", "FILE")] = None,
    unlabelled: Annotated[str | None, flag("Texts without labels to learn from.", "FILE")] = None,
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
    label_separator: Annotated[str | None, flag("Between several labels in a cell, or none.", "TEXT")] = None,
    data_dir: Annotated[Path | None, flag("Built-in tasks as TASK/SPLIT.jsonl.gz (or CARP_DATA_DIR).", "DIR")] = None,
    program: Annotated[ProgramName | None, flag("What to build. Default: auto.")] = None,
    preset: Annotated[PresetName | None, flag("Default: fast on a CPU, balanced on CUDA or an API.")] = None,
    prefer: Annotated[Preference | None, flag("What auto goes by where candidates are close. Default: cost.")] = None,
    lm: LM = None,
    api_base: ApiBase = None,
    encoder: Encoder = None,
    retriever: Annotated[RetrieverName | None, flag("How demos are chosen. Default: finetuned.")] = None,
    k: Annotated[int | None, flag("Demos in a prompt; 0 for none.", "N", "--k")] = None,
    votes: Annotated[int | None, flag("Sampled runs for each text.", "N")] = None,
    vote: Annotated[VoteName | None, flag("How the runs are combined. Default: weighted.")] = None,
    pool: Annotated[str | None, flag("Training rows that get clues and reasoning.", "N|all")] = None,
    calibration_rows: Annotated[int | None, flag("Held-out rows that calibrate an LM that writes.", "N")] = None,
    context: Annotated[int | None, flag("The most tokens in a prompt and its answer.", "N")] = None,
    threads: Threads = None,
    optimizer: Annotated[OptimizerName | None, flag("Optimise the instruction.")] = None,
    optimizer_budget: Annotated[int | None, flag("Rows that the optimiser may try. Default: 200.", "N")] = None,
    reflection_lm: Annotated[str | None, flag("The LM that proposes instructions. Default: --lm.", "MODEL")] = None,
    reflection_api_base: Annotated[str | None, flag("Its server.", "URL")] = None,
    reflection_price: Annotated[str | None, flag("Its price.", "IN,OUT")] = None,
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
    max_cost: MaxCost = None,
    price: Price = None,
) -> None:
    """Only a signature."""


def takes_compile_flags(command: Command) -> Command:
    """Give a command that ends in `**flags` those of a compile, after its own."""
    *own, _ = inspect.signature(command).parameters.values()
    command.__signature__ = inspect.Signature([*own, *inspect.signature(compile_flags).parameters.values()])  # type: ignore[attr-defined]
    command.__annotations__ |= compile_flags.__annotations__
    return command


def keywords(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were given, as keywords of `carp.compile`."""
    parsed = {
        "labels": None if flags["labels"] is None else flags["labels"].split(","),
        "describe": pairs(flags["describe"], "--describe") or None,
        "synonyms": {key: words.split(",") for key, words in pairs(flags["synonyms"], "--synonyms").items()} or None,
    }
    return {name: value for name, value in (flags | parsed).items() if value is not None}


def pairs(values: list[str] | None, name: str) -> dict[str, str]:
    if wrong := [value for value in values or () if "=" not in value]:
        raise CarpError(f"{name} takes NAME=VALUE, and got {wrong[0]!r}.")
    return dict(value.split("=", 1) for value in values or ())
