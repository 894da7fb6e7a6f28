"""The program folder's format. It holds JSON, JSON Lines and safetensors: no pickle, key, address or path."""

import json
import os
from pathlib import Path

import dspy
import numpy as np
from pydantic import BaseModel, TypeAdapter, ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from carp.abstention import Abstention
from carp.calibration import Calibration
from carp.data import Question
from carp.data.sources import listed
from carp.errors import CarpError, first_line
from carp.knowledge.keywords import MaskedLM
from carp.knowledge.space import ConceptSpace
from carp.knowledge.vectors import Vectors
from carp.lm import is_private, portable_name
from carp.models import portable
from carp.programs import (
    PROMPTED,
    Asker,
    Cascade,
    Classifier,
    ConceptZeroShot,
    EncoderClassifier,
    Explainer,
    MultiLabel,
    Prompted,
    Routing,
)
from carp.programs.prompted import Fit, HeldRow
from carp.report import Findings, model_card, render
from carp.retrievers import Encoder, Example, Head, Index, Lexicon, Ngrams, RandomEncoder, Reading, Retriever
from carp.settings import Settings
from carp.storage import atomically

FORMAT = 1
MANIFEST = "program.json"
ENTRIES = {
    MANIFEST,
    "prompts.json",
    "metrics.json",
    "report.html",
    "README.md",
    "rows.jsonl",
    "pool.jsonl",
    "arrays.safetensors",
    "encoder",
}
EXAMPLE = TypeAdapter(Example)

Arrays = dict[str, np.ndarray]


class EncoderPart(BaseModel):
    calibration: Calibration | None
    words: list[str]
    ngrams: list[str] = []
    thresholds: list[float] = []


class PromptedPart(BaseModel):
    kind: str
    k: int
    votes: int
    fit: Fit
    held: list[HeldRow] = []


class ConceptsPart(BaseModel):
    calibration: Calibration
    ignored: dict[str, list[str]]
    terms: list[str]


class Manifest(BaseModel):
    format: int = FORMAT
    question: Question
    settings: Settings
    needs_server: bool = False
    reading: Reading | None = None
    encoder: EncoderPart | None = None
    prompted: PromptedPart | None = None
    concepts: ConceptsPart | None = None
    routing: Routing | None = None
    abstention: Abstention = Abstention()
    findings: Findings


def check_target(path: Path, overwrite: bool) -> None:
    """Refuse a place where writing would destroy something, or could not succeed."""
    nearest = next(place for place in (path.absolute(), *path.absolute().parents) if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise CarpError(f"{nearest} is not a folder that can be written to. Choose another --out.")
    held = {entry.name for entry in path.iterdir() if entry.name != ".DS_Store"} if path.is_dir() else set()
    if others := held - ENTRIES if held >= {MANIFEST, "arrays.safetensors"} else held:
        raise CarpError(
            f"{path} holds other files than a program's: {listed(sorted(others), 3)}. Choose another --out."
        )
    if held and not overwrite:
        raise CarpError(f"{path} already holds a program. Choose another --out, or pass --overwrite.")


def write(
    path: Path,
    classifier: Classifier,
    explainer: Explainer,
    abstention: Abstention,
    findings: Findings,
    overwrite: bool,
) -> None:
    check_target(path, overwrite)
    prompted = classifier.part(Prompted)
    manifest = _manifest(
        classifier.question, explainer.asker, prompted.classify if prompted else explainer.find_clues, findings
    )
    manifest.abstention = abstention
    arrays: Arrays = {}
    retriever, encoder = None, None
    if prompted:
        kind = next(name for name, kind in PROMPTED.items() if isinstance(prompted, kind))
        manifest.prompted = PromptedPart(
            kind=kind, k=prompted.k, votes=prompted.votes, fit=prompted.fit, held=prompted.held
        )
        retriever = prompted.retriever
    if supervised := classifier.part(EncoderClassifier):
        manifest.encoder = EncoderPart(calibration=supervised.calibration, words=list(supervised.lexicon.words))
        arrays |= {
            "head.weight": supervised.head.weight,
            "head.bias": supervised.head.bias,
            "lexicon": supervised.lexicon.weights,
        }
        if isinstance(supervised, MultiLabel):
            manifest.encoder.thresholds = supervised.thresholds
        if ngrams := supervised.ngrams:
            manifest.encoder.ngrams = list(ngrams.terms)
            arrays |= {"ngrams.rarity": ngrams.rarity, "ngrams.weights": ngrams.weights}
        retriever = supervised.retriever
    if cascade := classifier.part(Cascade):
        manifest.routing = cascade.routing
    if concepts := classifier.part(ConceptZeroShot):
        manifest.concepts = ConceptsPart(
            calibration=concepts.calibration, ignored=concepts.ignored, terms=list(concepts.space.words.terms)
        )
        arrays |= {"concepts.words": concepts.space.words.matrix, "concepts.labels": concepts.space.labels}
        encoder = concepts.encoder

    with atomically(path) as draft:
        draft.mkdir()
        if retriever:
            encoder = retriever.encoder if isinstance(retriever.encoder, Encoder) else None
            for name, index in {"rows": retriever.rows, "pool": retriever.pool}.items():
                if index is not None:
                    arrays[name] = index.vectors
                    lines = (EXAMPLE.dump_json(example, exclude_defaults=True) + b"\n" for example in index.examples)
                    (draft / f"{name}.jsonl").write_bytes(b"".join(lines))
        if encoder:
            manifest.reading = encoder.reading
            encoder.save(draft / "encoder")
        save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, draft / "arrays.safetensors")
        prompts = {name: prompt_of(predictor) for name, predictor in _predictors(classifier, explainer).items()}
        files = {
            MANIFEST: manifest.model_dump_json(indent=1),
            "prompts.json": json.dumps(prompts, indent=1, ensure_ascii=False),
            "report.html": render(manifest.question, findings),
            "README.md": model_card(manifest.question, findings, holds_texts=retriever is not None),
        }
        if findings.metrics:
            files["metrics.json"] = findings.metrics.model_dump_json(indent=1)
        for name, text in files.items():
            (draft / name).write_text(text + "\n", encoding="utf-8")


def read_manifest(path: Path) -> Manifest:
    if not (path / MANIFEST).is_file():
        raise CarpError(f"{path} is not a program folder: it has no {MANIFEST}. Make one with carp compile.")
    try:
        saved = json.loads((path / MANIFEST).read_bytes())
        if (version := saved["format"]) != FORMAT:
            raise CarpError(f"{path} has format {version}, and this release reads {FORMAT}. Upgrade dspy-carp.")
        return Manifest.model_validate(saved)
    except (json.JSONDecodeError, UnicodeError, ValidationError, KeyError, TypeError) as error:
        raise _damaged(path, error) from error


def read(path: Path, manifest: Manifest, asker: Asker) -> tuple[Classifier, Explainer]:
    try:
        classifier = _classifier(path, manifest, asker)
        explainer = classifier.part(Explainer) or Explainer(manifest.question, asker)
        prompts = json.loads((path / "prompts.json").read_bytes())
        for name, predictor in _predictors(classifier, explainer).items():
            predictor.signature = predictor.signature.load_state(prompts[name]["signature"])
            predictor.demos = prompts[name]["demos"]
    except CarpError:
        raise
    except (OSError, KeyError, ValueError, SafetensorError) as error:
        raise _damaged(path, error) from error
    return classifier, explainer


def _classifier(path: Path, manifest: Manifest, asker: Asker) -> Classifier:
    question, settings = manifest.question, asker.settings
    arrays = load_file(path / "arrays.safetensors")
    encoder = None
    if manifest.reading:  # the path must exist, or it could be taken for a Hub id
        encoder = Encoder.load(str((path / "encoder").resolve(strict=True)), manifest.reading, use_safetensors=True)
    if manifest.concepts and encoder:
        space = ConceptSpace(Vectors(manifest.concepts.terms, arrays["concepts.words"]), arrays["concepts.labels"])
        concepts = ConceptZeroShot(
            question, MaskedLM(settings.masked_lm, settings.encoder_tokens), encoder, space, settings
        )
        concepts.calibration, concepts.ignored = manifest.concepts.calibration, manifest.concepts.ignored
        return concepts

    indexes = [_index(path / f"{name}.jsonl", arrays[name]) for name in ("rows", "pool") if name in arrays]
    retriever = Retriever(encoder or RandomEncoder(settings.seed), *indexes) if indexes else None
    supervised = prompted = None
    if manifest.encoder and retriever:
        lexicon = Lexicon({word: at for at, word in enumerate(manifest.encoder.words)}, arrays["lexicon"])
        kind = MultiLabel if question.multi_label else EncoderClassifier
        supervised = kind(question, retriever, Head(arrays["head.weight"], arrays["head.bias"]), lexicon)
        if isinstance(supervised, MultiLabel):
            supervised.thresholds = manifest.encoder.thresholds
        supervised.calibration = manifest.encoder.calibration
        if terms := {term: at for at, term in enumerate(manifest.encoder.ngrams)}:
            supervised.ngrams = Ngrams(terms, arrays["ngrams.rarity"], arrays["ngrams.weights"])
    if part := manifest.prompted:
        prompted = PROMPTED[part.kind](
            question, asker, retriever if part.k or not supervised else None, part.k, part.votes
        )
        prompted.fit, prompted.held = part.fit, part.held
    if supervised and prompted and manifest.routing:
        return Cascade(supervised, prompted, manifest.routing)
    if classifier := supervised or prompted:
        return classifier
    raise ValueError(f"{MANIFEST} names no classifier")


def _index(file: Path, vectors: np.ndarray) -> Index:
    examples = [EXAMPLE.validate_json(line) for line in file.read_bytes().splitlines()]
    if len(examples) != len(vectors):
        raise ValueError(f"{file.name} has {len(examples)} rows for {len(vectors)} vectors")
    return Index(examples, vectors)


def _manifest(question: Question, asker: Asker, predictor: dspy.Predict, findings: Findings) -> Manifest:
    """With the LM that answers now, and with no model's path."""
    settings, lm = asker.settings, predictor.lm or asker.default
    names = {name: portable(getattr(settings, name)) for name in ("encoder", "sentence_encoder", "masked_lm")}
    settings = settings.model_copy(update=names | {"lm": portable_name(lm.model if lm else settings.lm)})
    needs_server = is_private(lm) if lm else asker.needs == "server"
    return Manifest(question=question, settings=settings, needs_server=needs_server, findings=findings)


def _predictors(classifier: Classifier, explainer: Explainer) -> dict[str, dspy.Predict]:
    prompted = classifier.part(Prompted)
    return dict(explainer.named_predictors()) | ({"classify": prompted.classify} if prompted else {})


def prompt_of(predictor: dspy.Predict) -> dict[str, object]:
    """A predictor's wording and fixed demos. DSPy's own state would add its LM's headers and address."""
    return {"signature": predictor.signature.dump_state(), "demos": [dict(demo.items()) for demo in predictor.demos]}


def _damaged(path: Path, error: Exception) -> CarpError:
    return CarpError(f"The program folder {path} is damaged ({first_line(error)}). Copy or compile it again.")
