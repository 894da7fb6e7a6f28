"""Three judgements of bootstrapped reasoning (section 6.6 of the CARP paper). Models make all three."""

import math
import os
import random
from collections.abc import Iterable, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

import torch

from carp.compiler.order import open_workshop, take
from carp.compiler.pipeline import build
from carp.compiler.program import Program
from carp.data import sample
from carp.data.sources import records
from carp.data.task import first_words
from carp.models import pretrained
from carp.retrievers import Example
from carp.signatures import ENTAILMENT, RELIABILITY

FLUENCY_MODEL = "openai-community/gpt2"
JUDGED = 500
SNLI_DEMOS = 16
SHARED = ("lm", "api_base", "threads", "seed", "context")


def judge(demos: Sequence[Example], wordings: Sequence[str], options: dict[str, Any]) -> dict[str, list[float]]:
    """For each measure, its value on each demo. The two that ask the LM are programs of this compiler.

    Each of those has a control, in which a text gets reasoning written for another label. A judge that passes
    as much of that says nothing about the reasoning.
    """
    demos, rng = sample(demos, JUDGED, seed=0), random.Random(0)
    texts, own = [first_words(demo.text, 200) for demo in demos], [demo.reasoning for demo in demos]
    foreign = [rng.choice([d for d in demos if d.label != demo.label] or demos).reasoning for demo in demos]
    asking = {name: options[name] for name in SHARED if name in options}
    asking |= {"program": "vanilla", "labels": ["yes", "no"], "votes": 1, "calibration_rows": 0}
    critic = _program(description=RELIABILITY, k=0, **asking)
    logician = _program(
        description=ENTAILMENT, train=_snli(options.get("data_dir")), retriever="random", k=SNLI_DEMOS, **asking
    )

    def reliable(reasonings: Sequence[str]) -> list[float]:
        cases = zip(texts, reasonings, (wordings[demo.label] for demo in demos), strict=True)
        return _passed(critic, starmap("{} | REASONING: {} | CONCLUSION: {}".format, cases))

    return {
        "reliability": reliable(own),
        "reliability, control": reliable(foreign),
        "perplexity": _perplexities(own),
        "entailment": _passed(logician, map(_pair, texts, own, strict=True)),
        "entailment, control": _passed(logician, map(_pair, texts, foreign, strict=True)),
    }


def _passed(program: Program, texts: Iterable[str]) -> list[float]:
    return [float(prediction.label == "yes") for prediction in program.predict(texts)]


def _program(**options: Any) -> Program:
    return build(open_workshop(*take(options)))


def _pair(premise: str, hypothesis: str) -> str:
    return f"PREMISE: {premise} | HYPOTHESIS: {hypothesis}"


def _snli(data_dir: str | Path | None) -> list[tuple[str, str]]:
    """As many pairs that are entailed as are not."""
    folder = data_dir or os.environ.get("CARP_DATA_DIR")
    source = Path(folder, "snli", "train.jsonl.gz") if folder else "stanfordnlp/snli#train[:500]"
    rows = [record for _, record in records(source) if record["label"]]
    sides = {
        "yes": [r for r in rows if r["label"] == "entailment"],
        "no": [r for r in rows if r["label"] != "entailment"],
    }
    return [(_pair(r["premise"], r["hypothesis"]), label) for label, side in sides.items() for r in side[:SNLI_DEMOS]]


@torch.inference_mode()
def _perplexities(texts: Sequence[str]) -> list[float]:
    tokenizer, model = (pretrained(kind, FLUENCY_MODEL) for kind in ("AutoTokenizer", "AutoModelForCausalLM"))
    rows = (torch.tensor([[tokenizer.eos_token_id, *tokenizer.encode(text)[:1000]]]) for text in texts)
    return [math.exp(model(ids, labels=ids).loss) for ids in rows]
