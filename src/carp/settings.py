"""The settings of a compile. The command line, the Python API and the program folder share them."""

from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from carp.errors import CarpError

ProgramName = Literal["auto", "carp", "cot", "vanilla", "encoder", "concepts"]
PresetName = Literal["fast", "balanced", "paper"]
RetrieverName = Literal["finetuned", "simcse", "random"]
OptimizerName = Literal["gepa", "miprov2"]
VoteName = Literal["majority", "weighted"]
Preference = Literal["cost", "accuracy"]

LOCAL = "local/"
"""Starts the name of an LM that runs in this process."""


class Training(BaseModel):
    """How the encoder is fine-tuned."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    epochs: int = Field(2, ge=1)
    batch_size: int = Field(32, ge=1)
    learning_rate: float = Field(5e-5, gt=0)
    """For an encoder of width 768. A narrower one takes larger steps, and a wider one smaller."""
    frozen_share: float = Field(1 / 3, ge=0, lt=1)
    """The share of the layers, from the bottom, that stay as they are."""
    dropout: bool = False
    """On a CPU it takes a third of the time, and a short run does as well without it."""
    token_budget: int | None = Field(400_000, ge=1)
    """Training stops after reading this many tokens, so its time does not grow with the data."""

    def rate_for(self, width: int) -> float:
        return self.learning_rate * (768 / width) ** 1.5


class Settings(BaseModel):
    """The defaults are the `fast` preset."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    program: ProgramName = "auto"
    preset: PresetName = "fast"
    prefer: Preference = "cost"
    """What `auto` goes by among candidates that held-out accuracy cannot tell apart."""
    seed: int = Field(0, ge=0)
    per_class: int | None = Field(None, ge=0)
    limit: int | None = Field(None, ge=1)
    target_accuracy: float | None = Field(None, gt=0, lt=1)
    """Rows abstain below the confidence at which held-out rows certify this accuracy."""
    unfamiliar: float | None = Field(None, gt=0, lt=1)
    """Texts abstain if they are farther from every training row than all but this share of held-out rows."""

    lm: str = "local/HuggingFaceTB/SmolLM2-1.7B-Instruct"
    k: int = Field(3, ge=0)
    votes: int = Field(1, ge=1, le=100)
    vote: VoteName = "weighted"
    temperature: float = Field(0.7, ge=0, le=2)
    """For sampling several votes. A single vote is greedy."""
    max_tokens: int = Field(90, ge=8)
    context: int = Field(4096, ge=256)
    """The most tokens in a prompt and its answer, where the model would take more."""
    shortlist: int = Field(16, ge=2)
    """With more labels than this, a prompt offers only this many, or fewer."""
    threads: int = Field(64, ge=1, le=4096)
    """The most requests in flight."""

    retriever: RetrieverName = "finetuned"
    encoder: str = "FacebookAI/roberta-base"
    """Gets fine-tuned."""
    sentence_encoder: str = "intfloat/e5-base-v2"
    """Stays frozen: the `simcse` retriever, similarity to label names, and the concept method's weights."""
    encoder_tokens: int = Field(128, ge=8)
    training: Training = Training()

    pool: PositiveInt | Literal["all"] = 128
    """How many training rows get clues and reasoning."""
    demo_words: int = Field(60, ge=5)
    share_demos: bool = True
    """Texts with nearly the same neighbours get the same block of demos."""
    demo_order: Literal["low-to-high", "high-to-low", "random"] = "low-to-high"
    """By similarity to the text."""
    demos_without: Literal["text", "clues", "reasoning", "label"] | None = None
    calibration_rows: int = Field(32, ge=0)
    """Held-out rows on which an LM that writes is calibrated."""

    optimizer: OptimizerName | None = None
    optimizer_budget: int = Field(200, ge=10)
    """About how many rows the optimiser may have the program answer."""

    unlabelled_tokens: int = Field(200_000, ge=1)
    """How much unlabelled text a compile learns from."""
    teacher_tokens: int = Field(50_000, ge=0)
    """How much of it the LM may be asked about."""

    masked_lm: str = "FacebookAI/roberta-large"
    keywords: int = Field(50, ge=1)
    keyword_weights: Literal["similarity", "probability"] = "similarity"
    verbalizer: bool = False
    """The concept paper's baseline: the masked LM's probabilities of the labels' own words."""


PRESETS: dict[str, dict[str, Any]] = {
    "fast": {},
    "balanced": {
        "k": 8,
        "votes": 3,
        "max_tokens": 200,
        "encoder_tokens": 256,
        "training": Training(epochs=3, dropout=True, token_budget=2_000_000),
        "pool": 256,
        "unlabelled_tokens": 1_000_000,
        "teacher_tokens": 200_000,
        "demo_words": 120,
        "calibration_rows": 128,
    },
    "paper": {
        "k": 16,
        "votes": 5,
        "max_tokens": 200,
        "shortlist": 1000,
        "share_demos": False,
        "encoder": "FacebookAI/roberta-large",
        "sentence_encoder": "princeton-nlp/sup-simcse-roberta-large",
        "encoder_tokens": 200,
        "training": Training(epochs=5, learning_rate=3e-5, frozen_share=0, dropout=True, token_budget=None),
        "pool": "all",
        "demo_words": 200,
        "calibration_rows": 128,
    },
}


MULTILINGUAL = {
    "encoder": "FacebookAI/xlm-roberta-base",
    "sentence_encoder": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}


def resolve(preset: str, **overrides: Any) -> Settings:
    """A preset with the given settings in place of its own. None leaves a setting as it is."""
    if preset not in PRESETS:
        raise CarpError(f"There is no preset {preset!r}. Choose from {', '.join(get_args(PresetName))}.")
    given = {name: value for name, value in overrides.items() if value is not None}
    if "encoder" in given:
        given.setdefault("sentence_encoder", given["encoder"])
    return checked({**PRESETS[preset], "preset": preset, **given})


def checked(values: dict[str, Any]) -> Settings:
    try:
        return Settings(**values)
    except ValidationError as error:
        first = error.errors()[0]
        flag = "--" + str(first["loc"][0]).replace("_", "-")
        raise CarpError(f"{flag} cannot be {first['input']!r}: {first['msg']}.") from error
