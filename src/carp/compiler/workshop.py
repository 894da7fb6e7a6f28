"""The steps that every way of compiling shares."""

import functools
import os
from collections.abc import Sequence, Sized
from dataclasses import dataclass, field
from itertools import chain
from pathlib import PurePath

import dspy
import numpy as np

from carp.calibration import FEWEST_TO_CALIBRATE, Calibration
from carp.compiler.bootstrap import bootstrap
from carp.compiler.shelf import Shelf
from carp.data import Row, Task, fold
from carp.data.task import distinct, first_words
from carp.lm import local_engine
from carp.programs import PROMPTED, Asker, EncoderClassifier, Explainer, Prompted, Verdict
from carp.progress import note
from carp.report import Findings, PoolReport
from carp.retrievers import Encoder, Example, Head, Index, Lexicon, Ngrams, RandomEncoder, Reading, Retriever, finetune
from carp.settings import Training

PLENTY = 200
"""Rows a label."""
LONG_TRAINING = 2000
"""Rows."""
ROWS_FOR_NGRAMS = 100
"""To learn from, and as many held out to weigh them by."""


@dataclass
class Workshop:
    """One compile's task, LM and findings so far."""

    task: Task
    asker: Asker
    vectors: str | os.PathLike[str] | None = None
    held: list[Row] = field(default_factory=list)
    """Labelled rows that the encoder and the index have not seen."""
    reflection_lm: dspy.BaseLM | None = None
    shelf: Shelf = field(default_factory=Shelf)

    def __post_init__(self) -> None:
        self.question, self.settings = self.task.question, self.asker.settings
        self.findings = Findings(task=self.task.name)
        self.explainer = Explainer(self.question, self.asker)
        self._explain = functools.cache(self.explainer.explain)
        self.pool_is_partial = False
        self.reasoned: list[tuple[Row, Verdict]] = []
        """CARP's answers on held-out rows, to show whichever program wins."""
        self.scored: list[tuple[Row, dspy.Prediction]] = []

    def note(self, message: str) -> None:
        note(message)
        self.findings.notes.append(message)

    def check_lm(self) -> None:
        """Fail on a mistyped name now, and on a refused key before minutes of training, at the cost of one call."""
        lm = self.asker.lm(self.explainer.find_clues)
        if len(self.task.train) > LONG_TRAINING and not local_engine(lm):
            row = self.task.train[0]
            inputs = {"text": first_words(row.text, self.settings.demo_words), "label": str(row.label)}
            self.asker.ask(self.explainer.find_clues, (), inputs)

    def pretrained(self, name: str) -> Encoder:
        encoder = Encoder.load(name, Reading.usual_for(name, self.settings.encoder_tokens))
        self.shelf.names[encoder] = name
        return encoder

    def one_hot(self, rows: Sequence[Row]) -> np.ndarray:
        truth = np.zeros((len(rows), len(self.question.labels)), np.float32)
        for ones, row in zip(truth, rows, strict=True):
            ones[[self.question.labels.spellings[fold(label)] for label in row.labels]] = 1
        return truth

    def encoder_for(self, rows: Sized) -> str:
        """The model to fine-tune. With few rows a label, one that already places like texts together wins."""
        plenty = len(rows) >= PLENTY * len(self.question.labels) or self.settings.preset == "paper"
        return self.settings.encoder if plenty else self.settings.sentence_encoder

    def finetuned(self, rows: Sequence[Row], training: Training) -> tuple[Encoder, Head]:
        encoder = self.pretrained(self.encoder_for(rows))
        if self.settings.preset == "paper":
            encoder.reading = encoder.reading.model_copy(update={"pooling": "first"})
        texts, seed = [row.text for row in rows], self.settings.seed
        recipe = texts, self.question.targets(rows), training, seed
        return self.shelf.finetuned(
            encoder, recipe, lambda: finetune(encoder, texts, self.one_hot(rows), training, seed)
        )

    def index(self, rows: Sequence[Row], encoder: Encoder | RandomEncoder) -> Index:
        examples = [Example(row.text, label) for row, label in zip(rows, self.question.targets(rows), strict=True)]
        if self.question.multi_label:
            columns = (tuple(np.flatnonzero(ones).tolist()) for ones in self.one_hot(rows))
            examples = [Example(row.text, -1, labels=labels) for row, labels in zip(rows, columns, strict=True)]
        texts = [row.text for row in rows]
        return Index(examples, self.shelf.vectors(encoder, texts, lambda: encoder.embed(texts, "Indexing")))

    def retriever(self, rows: Sequence[Row]) -> Retriever:
        """The kind of retriever that the settings name."""
        encoder: Encoder | RandomEncoder
        match self.settings.retriever:
            case "random":
                encoder = RandomEncoder(self.settings.seed)
            case "simcse":
                encoder = self.pretrained(self.settings.sentence_encoder)
            case "finetuned":
                training = self.settings.training
                if training.token_budget:  # an encoder that only picks demos gains little from a second half
                    training = training.model_copy(update={"token_budget": training.token_budget // 2})
                encoder, _ = self.finetuned(rows, training)
        return Retriever(encoder, self.index(rows, encoder))

    def encoder_classifier(self, encoder: Encoder, head: Head, rows: Index) -> EncoderClassifier:
        """Calibrated on the held-out rows, if there are some."""
        texts = [
            *(example.text for example in rows.examples),
            *self.task.unlabelled[:20_000],
            *self.question.labels.wordings,
        ]
        classifier = EncoderClassifier(
            self.question, Retriever(encoder, rows), head, Lexicon.weigh(texts, encoder, head)
        )
        gold = [example for example in rows.examples if not example.model_labelled]
        if min(len(self.held), len(gold)) >= ROWS_FOR_NGRAMS and self.settings.preset != "paper":
            classifier.ngrams = Ngrams.fit([e.text for e in gold], [e.label for e in gold], len(self.question.labels))
        if len(held := [row.text for row in self.held]) >= FEWEST_TO_CALIBRATE:
            sources = classifier.sources(held, encoder.embed(held, "Calibrating the encoder"))
            classifier.calibration = Calibration.fit(sources, self.question.targets(self.held))
        return classifier

    def prompted(self, kind: str, retriever: Retriever | None, trial: Sequence[str] = ()) -> Prompted:
        """One of the paper's programs. Given the texts of a `trial`, its pool has only the demos that they draw."""
        program = PROMPTED[kind](self.question, self.asker, retriever, self.settings.k, self.settings.votes)
        if program.explainer:
            program.explainer = self.explainer
            if retriever and program.k:
                self.new_pool(retriever, trial)
        return program

    def new_pool(self, retriever: Retriever, trial: Sequence[str] = ()) -> None:
        taught = any(example.model_labelled for example in retriever.rows.examples)
        gold = self.index(distinct(self.task.train), retriever.encoder) if taught else retriever.rows
        retriever.pool, self.findings.pool, self.pool_is_partial = None, None, bool(trial)
        self._fill_pool(retriever, gold, trial)

    def _fill_pool(self, retriever: Retriever, rows: Index, trial: Sequence[str] = ()) -> None:
        """Bootstrap demos from `rows` until the pool has the size that the settings ask for."""

        def retrieved(pool: Index) -> set[Example]:
            return set(chain(*pool.demos(trial, retriever.encoder.embed(trial), self.settings.k)))

        report = self.findings.pool = self.findings.pool or PoolReport()
        room = len(rows) if self.settings.pool == "all" else self.settings.pool - report.demos
        if room > 0:
            demos = bootstrap(rows, room, self._explain, self.settings, report, retrieved if trial else None)
            retriever.pool = demos if retriever.pool is None else retriever.pool + demos

    def take_in(self, retriever: Retriever) -> None:
        """Give the retriever the training rows that were held out, once they have served their purpose."""
        training = {row.text for row in self.task.train}
        if rows := [row for row in self.held if row.text in training]:
            index = self.index(rows, retriever.encoder)
            if retriever.pool is not None and self.settings.program != "auto":
                self._fill_pool(retriever, index)
            retriever.rows += index

    def name(self, model: str) -> str:
        """A model's name without the folders or the account before it."""
        return PurePath(model).name

    def describe(self, program: Prompted) -> str:
        model = self.name(self.asker.lm(program.classify).model)
        if self.settings.program == "auto" and not program.writes:
            return f"{model} for a direct label score"
        has_demos = program.retriever and program.k and (program.retriever.pool or not program.writes)
        demos = f"{program.k} demos" if has_demos else "no demos"
        if has_demos and self.settings.program != "auto":
            demos += f" ({self.settings.retriever} retriever)"
        votes = f" and a {self.settings.vote} vote of {program.votes}" * (program.votes > 1)
        return f"{type(program).__name__} on {model} with {demos}{votes}"
