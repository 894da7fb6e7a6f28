"""What the user asks of a compile, from keywords and a task file, checked and turned into a workshop."""

import dataclasses
import os
import tomllib
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import dspy

from carp import hardware
from carp.compiler.workshop import Workshop
from carp.data import Inputs, Task, load_task
from carp.data.language import other_language
from carp.data.readers import open_text
from carp.errors import CarpError, require
from carp.lm import Meter, Price, connect
from carp.programs import Asker
from carp.settings import LOCAL, MULTILINGUAL, Settings, resolve

UNFAMILIAR = 0.025
"""The share of in-scope rows that may abstain, where a task has rows that are out of scope."""
PATHS = ("train", "dev", "test", "unlabelled", "vectors", "data_dir", "encoder", "masked_lm")
"""In a task file, these are relative to the file."""


@dataclass(frozen=True)
class Order:
    """The keywords of a compile that are neither its data nor its saved settings."""

    preset: str | None = None
    lm: str | dspy.BaseLM | None = None
    api_base: str | None = None
    reflection_lm: str | dspy.BaseLM | None = None
    reflection_api_base: str | None = None
    vectors: str | os.PathLike[str] | None = None
    out: str | os.PathLike[str] | None = None
    overwrite: bool = False
    max_cost: float | None = None
    price: str | tuple[float, float] | None = None
    reflection_price: str | tuple[float, float] | None = None

    def meter(self, shop: Workshop) -> Meter:
        """A cap with no price is refused here, before anything is spent."""
        model = shop.asker.name
        meter = Meter.for_model(model, self.max_cost, self.price)
        if shop.settings.program not in ("encoder", "concepts"):
            meter.price(model)
        if shop.reflection_lm:
            if self.reflection_price:
                meter.prices[shop.reflection_lm.model] = Price.given(self.reflection_price)
            meter.price(shop.reflection_lm.model, "--reflection-price")
        return meter


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with open_text(path) as file:
            return tomllib.loads(file.read())
    except tomllib.TOMLDecodeError as error:
        raise CarpError(f"{path} is not valid TOML: {error}.") from error


def keywords_in(table: dict[str, Any], file: Path) -> dict[str, Any]:
    """A table of a TOML file as keywords of a compile."""
    options = {key.replace("-", "_"): value for key, value in table.items()}
    known = {*Settings.model_fields, *(field.name for kind in (Order, Inputs) for field in dataclasses.fields(kind))}
    if unknown := sorted(set(options) - known):
        raise CarpError(f"{file} has the key {unknown[0]!r}, which is no flag of carp compile.")
    for key, value in options.items():
        if isinstance(value, str) and (key == "out" or (key in PATHS and (file.parent / value.split("#")[0]).exists())):
            options[key] = str(file.parent / value)
    return options


def with_task_file(options: dict[str, Any]) -> dict[str, Any]:
    """If `task` names a TOML file, its keywords, under those that are given."""
    if not str(task := options.get("task")).lower().endswith(".toml"):
        return options
    given = {name: value for name, value in options.items() if value is not None and name != "task"}
    return keywords_in(read_toml(Path(str(task))), Path(str(task))) | given


def take(options: dict[str, Any]) -> tuple[Order, Inputs, Settings]:
    options = dict(with_task_file(options))
    order, inputs = Order(**_popped(options, Order)), Inputs(**_popped(options, Inputs))
    name = order.lm if order.lm is None or isinstance(order.lm, str) else order.lm.model
    if order.api_base and not isinstance(order.lm, str):
        raise CarpError("With --api-base, name the server's model with --lm.")
    roomy = (name and not name.startswith(LOCAL)) or hardware.device().type == "cuda"
    settings = resolve(order.preset or ("balanced" if roomy else "fast"), lm=name, **options)
    if settings.optimizer and settings.program in ("encoder", "concepts"):
        raise CarpError(f"--program {settings.program} has no prompt for --optimizer to work on.")
    if settings.optimizer == "gepa" and not find_spec("gepa"):
        raise CarpError("--optimizer gepa needs gepa, which DSPy installs only on Python 3.14. Use that, or miprov2.")
    if settings.optimizer == "miprov2":
        require("optuna", "--optimizer miprov2", extra="miprov2")
    return order, inputs, settings


def _popped(options: dict[str, Any], kind: type) -> dict[str, Any]:
    given = {field.name: options.pop(field.name, None) for field in dataclasses.fields(kind)}
    return {name: value for name, value in given.items() if value is not None}


def open_workshop(order: Order, inputs: Inputs, settings: Settings, quiet: bool = False) -> Workshop:
    task = load_task(inputs)
    if settings.per_class is not None:
        task = task.with_few_labels(settings.per_class, settings.seed)
    settings, notes = _suited(settings, task)
    shop = Workshop(task, Asker.using(task.question.labels, settings, order.lm, order.api_base), order.vectors)
    if isinstance(reflection := order.reflection_lm, str):
        # A bare name can only be another model on the same server.
        server = order.reflection_api_base or (None if "/" in reflection else order.api_base)
        reflection = connect(reflection, server)
    shop.reflection_lm = reflection
    for message in () if quiet else task.notes + notes:
        shop.note(message)
    return shop


def _suited(settings: Settings, task: Task) -> tuple[Settings, list[str]]:
    """The settings as this task's texts need them, and what to tell the user about that."""
    if task.question.out_of_scope is not None and not settings.unfamiliar:
        settings = settings.model_copy(update={"unfamiliar": UNFAMILIAR})
    own_encoder = settings.encoder == settings.sentence_encoder
    if own_encoder or not (language := other_language([*(row.text for row in task.train), *task.unlabelled])):
        return settings, []
    note = f"The texts are not all English (much is {language!r}), so the encoders are multilingual ones."
    return settings.model_copy(update=MULTILINGUAL), [note]
