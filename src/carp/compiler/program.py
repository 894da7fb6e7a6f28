"""What `carp.compile` and `carp.load` return."""

import os
from collections.abc import Sequence
from pathlib import Path

import dspy

from carp.abstention import Abstention
from carp.compiler import folder
from carp.compiler.evaluation import evaluate
from carp.data.assemble import respell, unknown_labels
from carp.data.sources import Columns, Source, is_hub_id, labelled_rows
from carp.errors import CarpError, first_line
from carp.programs import Asker, Classifier, Explainer, Pending, Prompted, Verdict
from carp.programs.base import then
from carp.progress import note
from carp.report import Findings, Metrics
from carp.settings import LOCAL, checked
from carp.storage import digest


class Program(Classifier):
    """A compiled classifier, with the means to explain its answers and to save it.

    `findings` has what its compile measured.
    """

    def __init__(
        self, classifier: Classifier, explainer: Explainer, abstention: Abstention, findings: Findings
    ) -> None:
        super().__init__(classifier.question)
        self.classifier, self.explainer, self.abstention, self.findings = classifier, explainer, abstention, findings
        self.threads = explainer.asker.settings.threads

    def begin(self, texts: Sequence[str], title: str | None = None, explain: bool = False) -> list[Pending]:
        rows = [then(row, self.abstain) for row in self.classifier.begin(texts, title)]
        return list(map(self.explainer.explained, texts, rows, strict=True)) if explain else rows

    def abstain(self, verdict: Verdict) -> Verdict:
        if verdict.scores is not None and (reason := self.abstention.reason(verdict.confidence, verdict.similarity)):
            verdict.abstained, verdict.details = True, [*verdict.details, reason]
        return verdict

    def evaluate(
        self, rows: Source, text_column: str | Sequence[str] | None = None, label_column: str | None = None
    ) -> Metrics:
        """Score the program on labelled rows, through the same path as `predict`."""
        found, notes = labelled_rows(rows, self.columns(text_column, label_column), "test")
        found = respell(found, self.question)
        for message in notes + unknown_labels(found, self.question):
            note(message)
        return evaluate(self, found)[0]

    def columns(self, text: str | Sequence[str] | None, label: str | None = None) -> Columns:
        return Columns.named(text, label, self.question.text_columns)

    @property
    def asks_lm(self) -> bool:
        """Whether a prediction can call the LM without `explain`."""
        return self.classifier.part(Prompted) is not None

    @property
    def lm_name(self) -> str:
        bound = self.predictors()[0].lm
        return bound.model if bound else self.explainer.asker.name

    def get_lm(self) -> dspy.BaseLM:
        return self.explainer.asker.lm(self.predictors()[0])

    def identity(self) -> str:
        """Differs between two programs that may answer differently."""
        prompts = [folder.prompt_of(predictor) for predictor in self.predictors()]
        return digest(self.findings.model_dump_json(), self.abstention, prompts, self.lm_name, self.question)

    def save(self, path: str | os.PathLike[str], *args: object, overwrite: bool = False, **options: object) -> None:
        """Write a program folder. A path that ends in `.json` or `.pkl` gets DSPy's own state file instead."""
        if args or options or Path(path).suffix in (".json", ".pkl"):
            super().save(path, *args, **options)
        else:
            self.write(Path(path), overwrite)

    def write(self, path: Path, overwrite: bool) -> None:
        folder.write(path, self.classifier, self.explainer, self.abstention, self.findings, overwrite)


def load(
    path: str | os.PathLike[str],
    lm: str | dspy.BaseLM | None = None,
    api_base: str | None = None,
    masked_lm: str | None = None,
    threads: int | None = None,
) -> Program:
    """Open a program folder, or download one by its Hub id. Its LM loads when a row first needs it.

    `lm` replaces the LM, and `api_base` is the address of its server, which a folder never holds.
    """
    shared = is_hub_id(str(path))
    place = _download(str(path)) if shared else Path(path)
    manifest = folder.read_manifest(place)
    changes = {"masked_lm": masked_lm, "lm": lm if lm is None or isinstance(lm, str) else lm.model, "threads": threads}
    settings = checked(manifest.settings.model_dump() | {k: value for k, value in changes.items() if value is not None})
    asker = Asker.using(manifest.question.labels, settings, lm, api_base)
    if lm is None and manifest.needs_server:
        asker.needs = "server"
    elif lm is None and shared and not settings.lm.startswith(LOCAL):
        asker.needs = "consent"
    return Program(*folder.read(place, manifest, asker), manifest.abstention, manifest.findings)


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    note(f"Loading {name} from the Hub")
    try:
        return Path(snapshot_download(name, allow_patterns=["*.json", "*.jsonl", "*.safetensors", "encoder/*.txt"]))
    except Exception as error:  # the Hub's client and its transport share no base class
        raise CarpError(f"{name} is no folder here, and the Hub did not give it ({first_line(error)}).") from error
