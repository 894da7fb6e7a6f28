"""What `carp.compile` and `carp.load` return."""

import os
from collections.abc import Sequence
from pathlib import Path

import dspy

from carp.abstention import Abstention
from carp.compiler import folder
from carp.compiler.evaluation import evaluate
from carp.data.assemble import respell, unknown_labels
from carp.data.sources import Source, labelled_rows
from carp.programs import Asker, Classifier, Explainer, Verdict
from carp.progress import note
from carp.report import Findings, Metrics


class Program(Classifier):
    """A compiled classifier, with the means to explain its answers and to save it.

    `findings` has what its compile measured.
    """

    def __init__(
        self, classifier: Classifier, explainer: Explainer, abstention: Abstention, findings: Findings
    ) -> None:
        super().__init__(classifier.question)
        self.classifier, self.explainer, self.abstention, self.findings = classifier, explainer, abstention, findings

    def judge(self, texts: Sequence[str], title: str | None = None, explain: bool = False) -> list[Verdict]:
        verdicts = self.classifier.judge(texts, title)
        self.abstain(verdicts)
        if explain:
            self.explainer.complete(texts, verdicts, title and "Explaining")
        return verdicts

    def abstain(self, verdicts: Sequence[Verdict]) -> None:
        for verdict in verdicts:
            if verdict.scores is not None and (
                reason := self.abstention.reason(verdict.confidence, verdict.similarity)
            ):
                verdict.abstained = True
                verdict.details = [*verdict.details, reason]

    def evaluate(self, rows: Source, text_column: str | None = None, label_column: str | None = None) -> Metrics:
        """Score the program on labelled rows, through the same path as `predict`."""
        found, notes = labelled_rows(rows, text_column, label_column, to_score=True)
        for message in notes + unknown_labels(found, self.question):
            note(message)
        return evaluate(self, respell(found, self.question.labels))[0]

    def get_lm(self) -> dspy.BaseLM:
        return self.explainer.asker.lm(self.predictors()[0])

    def save(self, path: str | os.PathLike[str], *args: object, overwrite: bool = False, **options: object) -> None:
        """Write a program folder. A path that ends in `.json` or `.pkl` gets DSPy's own state file instead."""
        if args or options or Path(path).suffix in (".json", ".pkl"):
            super().save(path, *args, **options)
        else:
            folder.write(Path(path), self.classifier, self.explainer, self.abstention, self.findings, overwrite)


def load(
    path: str | os.PathLike[str],
    lm: str | dspy.BaseLM | None = None,
    api_base: str | None = None,
    masked_lm: str | None = None,
) -> Program:
    """Open a program folder. Its LM loads when a row first needs it.

    `lm` replaces the LM, and `api_base` is the address of its server, which a folder never holds.
    """
    manifest = folder.read_manifest(Path(path))
    changes = {"masked_lm": masked_lm, "lm": lm if isinstance(lm, str) else None}
    settings = manifest.settings.model_copy(update={name: value for name, value in changes.items() if value})
    asker = Asker.using(manifest.question.labels, settings, lm, api_base)
    asker.needs_server = manifest.needs_server and lm is None
    return Program(*folder.read(Path(path), manifest, asker), manifest.abstention, manifest.findings)
