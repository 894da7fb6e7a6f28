"""From files and objects to a checked task."""

import gzip
import json

import datasets
import dspy
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from carp import CarpError
from carp.data import Inputs, Labels, Question, Row, Task, builtin, fold, load_task
from carp.data.task import hold_out

CLEAN = 'text,label\n"Café au lait, très bien, déjà vu",good\n"two\nlines",bad\n'
ROWS = [Row("Café au lait, très bien, déjà vu", "good"), Row("two\nlines", "bad")]


def task_of(tmp_path, content, name="rows.csv", **inputs):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_task(Inputs(train=tmp_path / name, **inputs))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace('",', '";').replace("text,", "text;"),
        CLEAN.replace("text,label", " Text ,LABEL,,"),
        "Export of May, by Ann\n\n" + CLEAN.replace("text,label", "text,label,id"),
        "sep=;\nTickets;\n" + CLEAN.replace('",', '";').replace("text,", "text;"),
        CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("good\n", "good\r\n,\r\n\r\n"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    assert task_of(tmp_path, content).train == ROWS


@pytest.mark.parametrize(
    "source",
    [
        [(row.text, row.label) for row in ROWS],
        [dspy.Example(text=row.text, label=row.label) for row in ROWS],
        pd.DataFrame({"Message": [row.text for row in ROWS], "Category": ["good", "bad"]}),
        datasets.Dataset.from_dict({"text": [row.text for row in ROWS], "label": [1, 0]}).cast_column(
            "label", datasets.ClassLabel(names=["bad", "good"])
        ),
    ],
)
def test_python_objects_read_like_a_file(source):
    assert load_task(Inputs(train=source)).train == ROWS


def test_cells_are_kept_as_typed(tmp_path):
    task = task_of(tmp_path, "text,label\nNA,None\nnull,007\n")
    assert task.train == [Row("NA", "None"), Row("null", "007")]


def test_unusable_rows_are_named(tmp_path):
    task = task_of(tmp_path, "text,label\na,x\nb,\n,y\nc,y\n")
    assert [note.split(": ", 1)[1] for note in task.notes[:2]] == [
        "no label, left out: row 3.",
        "no text, left out: row 4.",
    ]


def test_spellings_of_one_label_are_merged_and_it_is_said(tmp_path):
    task = task_of(tmp_path, "text,label\na,Spam\nb,spam\nc,spam \nd,ham\n")
    assert [row.label for row in task.train] == ["spam", "spam", "spam", "ham"]
    assert "'Spam', 'spam' are merged" in task.notes[0]


def test_conflicts_and_overlap_are_reported():
    task = load_task(Inputs(train=[("same", "a"), ("Same", "b"), ("other", "b")], test=[("OTHER", "b"), ("new", "c")]))
    assert [note.split()[-1] for note in task.notes] == ["'c'.", "'same'.", "'OTHER'.", "'b'."]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("rows.csv", "a,b\n1,2\n", r"'a' \(such as '1'\).*--text-column"),
        ("rows.csv", "label\nx\ny\n", "needs a column of texts"),
        ("rows.csv", "text,label\n", "no rows"),
        ("rows.csv", "text,label\none, two,x\n", "line 2"),
        ("rows.csv", 'text,label\n"open,x\nb,y\n', "line 2.*quotes"),
        ("rows.csv", "text,label\na,x\nb,x\n", "at least two labels"),
        ("rows.jsonl", '{"text": "a", "label": "x"}\n{oops\n', "line 2"),
        ("rows.jsonl", '{"text": "a", "label": {"x": 1}}\n', "a string, a number or a boolean"),
        ("rows.docx", "", "not supported"),
    ],
)
def test_a_bad_file_is_an_error_that_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(CarpError, match=message):
        task_of(tmp_path, content, name)


def test_a_built_in_task_reads_a_data_folder(tmp_path):
    (tmp_path / "r8").mkdir()
    rows = "".join(json.dumps({"text": label, "label": label}) + "\n" for label in ("earn", "acq"))
    (tmp_path / "r8" / "train.jsonl.gz").write_bytes(gzip.compress(rows.encode()))
    labels = load_task(Inputs(task="r8", data_dir=tmp_path)).question.labels
    assert (labels.values, labels.wordings) == (["acq", "earn"], ["acquisitions", "earnings"])


def test_a_built_in_task_maps_the_hubs_splits_and_numbers(monkeypatch):
    rows = datasets.Dataset.from_dict({"text": ["dull", "fun"], "label": [0, 1]})
    monkeypatch.setattr(datasets, "load_dataset", lambda *args: {"train": rows, "validation": rows.select([1])})
    assert load_task(Inputs(task="sst2")).dev == [Row("fun", "positive")]


def test_the_papers_splits_are_read_from_their_repository(monkeypatch, tmp_path):
    (tmp_path / "mr").mkdir()
    for split in ("train", "test"):
        (tmp_path / "mr" / f"text_{split}.txt").write_bytes(b"clich\xe9s \x85 dull\nfun\n")
        (tmp_path / "mr" / f"label_{split}.txt").write_text("0\n1\n")
    monkeypatch.setattr(builtin.downloads, "TEXT_GCN", str(tmp_path))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    assert load_task(Inputs(task="mr")).test == [Row("clichés … dull", "negative"), Row("fun", "positive")]


def test_with_neither_network_nor_folder_one_message_says_what_to_do(monkeypatch):
    def unreachable(*args):
        raise ConnectionError("no route")

    monkeypatch.setattr(datasets, "load_dataset", unreachable)
    with pytest.raises(CarpError, match=r"no route.*--data-dir.*--task tickets"):
        load_task(Inputs(task="agnews"))


@given(
    st.lists(st.builds(Row, st.text("abAB ", min_size=1, max_size=4), st.sampled_from("xyz")), min_size=1),
    st.integers(0, 9),
)
def test_a_holdout_shares_no_text_and_takes_no_whole_class(rows, seed):
    task = Task("any", Question(labels=Labels.named("xyz")), rows)
    learn, held = hold_out(task, 0.5, 100, seed)
    assert sorted(fold(row.text) for row in learn + held) == sorted({fold(row.text) for row in rows})
    assert {row.label for row in held} <= {row.label for row in learn}
