"""The compiler as a scikit-learn estimator."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import dspy
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

import carp
from carp.data.sources import Columns, as_text, text_records
from carp.errors import CarpError
from carp.storage import pack, unpack


@dataclass(repr=False, eq=False)
class CarpClassifier(ClassifierMixin, BaseEstimator):
    """The keywords mirror the flags of `carp compile`, and `options` takes any other keyword of `carp.compile`.

    `X` is a sequence of texts, a single column of them, or a DataFrame. `y` has a label for each row; for
    several, it has a list of them or a row of zeros and ones. After `fit`, `program_` is the compiled program.
    """

    program: str = "auto"
    preset: str | None = None
    lm: Any = None
    api_base: str | None = None
    encoder: str | None = None
    retriever: str | None = None
    k: int | None = None
    votes: int | None = None
    vote: str | None = None
    pool: int | str | None = None
    masked_lm: str | None = None
    vectors: str | None = None
    description: str | None = None
    describe: dict[Any, str] | None = None
    text_column: str | Sequence[str] | None = None
    label_separator: str = "none"
    unlabelled: Any = None
    per_class: int | None = None
    optimizer: str | None = None
    target_accuracy: float | None = None
    max_cost: float | None = None
    price: str | tuple[float, float] | None = None
    threads: int | None = None
    seed: int = 0
    options: dict[str, Any] | None = None

    def fit(self, X: Any, y: Any) -> Self:
        if y is None:
            raise CarpError("CarpClassifier requires y to be passed, but the target y is None.")
        texts, flags = self._texts(X), {k: v for k, v in self.get_params(deep=False).items() if v is not None}
        y = y.toarray() if hasattr(y, "toarray") else y
        labels = y.tolist() if hasattr(y, "tolist") else np.asarray(y).tolist() if hasattr(y, "iloc") else list(y)
        if len(labels) != len(texts):
            raise CarpError(f"X has {len(texts)} texts and y has {len(labels)} labels.")
        widths = {len(row) if isinstance(row, list) else 0 for row in labels}
        self.indicators_ = len(widths) == 1 and min(widths) > 1 and all(set(row) <= {0, 1} for row in labels)
        if self.indicators_:
            flags["labels"] = list(range(min(widths)))
            labels = [np.flatnonzero(row).tolist() for row in labels]
        elif widths == {1} and hasattr(y, "shape") and len(y.shape) == 2:
            labels = [row[0] for row in labels]
        if all(isinstance(label, float) for label in labels):
            check_classification_targets(labels)
        flags.pop("text_column", None)
        self.program_ = carp.compile(train=list(zip(texts, labels, strict=True)), **flags.pop("options", {}) | flags)
        values = self.program_.question.labels.values
        self.classes_ = np.array(values, dtype=None if len(set(map(type, values))) == 1 else object)
        return self

    def explain(self, X: Any, **options: Any) -> list[dspy.Prediction]:
        """The whole predictions, with their evidence."""
        check_is_fitted(self)
        return self.program_.predict(self._texts(X), **options)

    def predict(self, X: Any) -> np.ndarray:
        """A row that abstains or has an error is None, never a guess."""
        labels = [prediction.label for prediction in self.explain(X)]
        if self.indicators_:
            return np.array([np.isin(self.classes_, row or []) for row in labels], dtype=int)
        if self.program_.question.multi_label or None in labels:
            return np.fromiter(labels, dtype=object)
        return np.array(labels, dtype=self.classes_.dtype)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The columns follow `classes_`. A row with an error is NaN."""
        rows = [list(prediction.probabilities.values()) for prediction in self.explain(X)]
        found = np.reshape([row or [np.nan] * len(self.classes_) for row in rows], (-1, len(self.classes_)))
        return found if self.program_.question.multi_label else found / found.sum(1, keepdims=True)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. A row with no label is wrong, and so is a set of labels with any mistake."""
        said = self.predict(X)
        if self.indicators_:
            return float(super().score(X, y, sample_weight))
        if self.program_.question.multi_label:
            right = [labels is not None and set(labels) == set(gold) for labels, gold in zip(said, y, strict=True)]
        else:
            right = said == np.ravel(y)
        return float(np.average(right, weights=sample_weight))

    def _texts(self, X: Any) -> list[str]:
        if hasattr(X, "columns") or hasattr(X, "column_names"):
            return [text for text, _ in text_records(X, Columns.named(self.text_column))]
        cells = None if isinstance(X, str) or hasattr(X, "toarray") else np.array(list(X), dtype=object)
        if cells is None or cells.shape[1:] not in ((), (1,)):
            raise CarpError("X must be a sequence of raw texts, one column of them, or a DataFrame.")
        missing = X.isna() if hasattr(X, "isna") else np.zeros(len(cells), bool)
        return ["" if absent else as_text(cell) for cell, absent in zip(cells.ravel(), missing, strict=True)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.string, tags.input_tags.one_d_array = False, True, True
        tags.classifier_tags.multi_label = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """The program is pickled as the files of its folder."""
        state = dict(super().__getstate__())
        if "program_" in state:
            with tempfile.TemporaryDirectory() as folder:
                self.program_.save(folder)
                state["program_"] = pack(folder)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "program_" in state:
            self._folder = unpack(state["program_"])
            self.program_ = carp.load(self._folder.name, self.lm, self.api_base, self.masked_lm)
