"""Rows with several labels."""

import json
import random

import numpy as np
import pytest

import carp
from carp.compiler.multi_label import thresholds
from carp.data import Inputs, load_task
from carp.data.sources import records
from carp.data.writers import write_table

WORDS = {"money": "invoice", "post": "parcel", "login": "password"}


def rows_of(count, seed):
    rng = random.Random(seed)
    chosen = (sorted(rng.sample(list(WORDS), rng.choice([1, 1, 2]))) for _ in range(count))
    return [(f"{' and '.join(map(WORDS.get, labels))} {rng.randrange(1000)}", labels) for labels in chosen]


def test_delimited_cells_work_through_compile_predict_and_evaluate(cli, tiny, tmp_path):
    for name, rows in {"train": rows_of(700, 0), "test": rows_of(50, 1)}.items():
        write_table(tmp_path / f"{name}.csv", [{"text": text, "labels": "|".join(labels)} for text, labels in rows])
    carp.compile(train=tmp_path / "train.csv", encoder=tiny("bert"), out=tmp_path / "p")
    metrics = json.loads(cli("evaluate", tmp_path / "p", tmp_path / "test.csv", "--json")[1])
    assert min(metrics["micro_f1"], metrics["macro_f1"]) > 0.9
    prediction = carp.load(tmp_path / "p")(text="invoice and parcel 7")
    assert prediction.label == prediction.precedents[0]["label"] == ["money", "post"]
    cli("predict", tmp_path / "p", tmp_path / "test.csv", "--out", tmp_path / "out.csv")
    assert np.mean([row["labels"] == row["predicted_label"] for _, row in records(tmp_path / "out.csv")]) > 0.8


def test_the_estimator_answers_in_the_form_that_it_was_given(tiny):
    texts, labels = zip(*rows_of(200, 0), strict=True)
    matrix = np.array([[name in row for name in WORDS] for row in labels], dtype=int)
    estimator = carp.CarpClassifier(encoder=tiny("bert"))
    assert estimator.fit(texts, labels).predict(["invoice and parcel 7"]).tolist() == [["money", "post"]]
    assert estimator.fit(texts, matrix).predict(["invoice and parcel 7"]).tolist() == [[1, 1, 0]]
    assert estimator.score(texts, matrix) > 0.9


@pytest.mark.parametrize(
    ("cells", "count"), [(["a", "b", "a, b"], 2), (["Cards, lost", "Cards, new", "Other"], 3), (["a", "b;", "c"], 3)]
)
def test_a_comma_in_a_name_does_not_split_it(cells, count):
    assert len(load_task(Inputs(train=[(f"text {cell}", cell) for cell in cells])).question.labels) == count


def test_each_label_gets_its_own_threshold():
    truth = np.repeat([[True, True], [False, False]], 20, axis=0)
    low, high = thresholds(np.where(truth, [0.32, 0.9], [0.1, 0.72]), truth)
    assert (low, high) == (0.3, 0.75)
