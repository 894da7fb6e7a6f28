"""Each format in and out."""

import datetime
import io
import json
import sys

import datasets
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from carp import CarpError
from carp.data import Inputs, Row, load_task, readers, sources
from carp.data.sources import Columns, labelled_rows, records, text_records
from carp.data.writers import write_table

TABLE = [{"id": "007", "text": "Café\nau lait", "label": "NA"}, {"id": "8", "text": "退款", "label": "b"}]
ROWS = [Row(record["text"], record["label"]) for record in TABLE]


def read(source):
    return [record for _, record in records(source)]


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
    return path


@pytest.mark.parametrize("suffix", ["csv", "tsv", "csv.gz", "jsonl", "json", "xlsx", "parquet"])
def test_what_is_written_reads_back(tmp_path, suffix):
    write_table(tmp_path / f"rows.{suffix}", TABLE)
    assert read(tmp_path / f"rows.{suffix}") == TABLE


@given(st.lists(st.text('aé退 ,;"\n\t|', min_size=1).filter(str.strip), min_size=1, max_size=5))
def test_any_texts_survive_a_csv_file(tmp_path_factory, texts):
    path, table = tmp_path_factory.getbasetemp() / "any.csv", [{"text": text, "label": "x"} for text in texts]
    write_table(path, table)
    assert read(path) == table


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_typed_formats_keep_types(tmp_path, suffix):
    table = [{"text": "a", "n": 3, "x": 0.5, "yes": True, "day": datetime.date(2024, 2, 1), "huge": 10**30}]
    write_table(tmp_path / f"rows.{suffix}", table)
    assert repr(read(tmp_path / f"rows.{suffix}")) == repr([table[0] | {"huge": str(10**30)}])


def test_formulas_stay_text(tmp_path):
    cells = ['=HYPERLINK("x")', " @cmd", "+1+1", "{=A1}", "-12.5", "http://example.org"]
    for suffix in ("csv", "xlsx"):
        write_table(tmp_path / f"out.{suffix}", [{"text": cell} for cell in cells])
    assert [record["text"] for record in read(tmp_path / "out.csv")] == [f"'{cell}" for cell in cells[:3]] + cells[3:]
    assert [record["text"] for record in read(tmp_path / "out.xlsx")] == cells


def test_a_workbook_that_would_cut_a_cell_is_refused(tmp_path):
    with pytest.raises(CarpError, match="32,767 characters"):
        write_table(tmp_path / "out.xlsx", [{"text": "x" * 40_000}])


def test_a_workbooks_title_and_other_sheets_are_passed_over(tmp_path):
    table = [["Tickets of May"], [], ["Text", "Label"], *([row.text, row.label] for row in ROWS)]
    assert labelled_rows(workbook(tmp_path / "a.xlsx", notes=[["Read me"]], data=table))[0] == ROWS
    twice = workbook(tmp_path / "b.xlsx", may=table[:-1], june=table)
    with pytest.raises(CarpError, match=r"b\.xlsx#may"):
        labelled_rows(twice)
    assert labelled_rows(f"{twice}#june")[0] == ROWS


def test_a_label_that_is_a_usual_column_name_is_no_header(tmp_path):
    (tmp_path / "rows.csv").write_text("what,kind\nHow much?,question\nToo much,comment\n")
    with pytest.raises(CarpError, match="'what'"):
        labelled_rows(tmp_path / "rows.csv")


def test_a_folder_for_each_class_in_and_out(tmp_path):
    write_table(f"{tmp_path}/out/", [*TABLE, {"text": "up", "label": "../.."}])
    (tmp_path / "out" / ".DS_Store").write_bytes(b"\0")
    assert set(labelled_rows(tmp_path / "out")[0]) == {*ROWS, Row("up", "%2E%2E%2F%2E%2E")}


@pytest.mark.parametrize(
    "content",
    ["id,Text\n1,a b\n2,c\n", '{"text": "a b"}\n{"text": "c"}\n', '[{"text": "a b"}, {"text": "c"}]', "a b\nc\n"],
)
def test_standard_input_can_be_read_twice(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    assert [[text for text, _ in text_records("-")] for _ in range(2)] == [["a b", "c"]] * 2


def test_a_hub_id_gives_the_split_for_its_role(monkeypatch):
    def load(name, split):
        return datasets.Dataset.from_dict({"text": [f"{name} {split}", "other"], "label": ["a", "b"]})

    monkeypatch.setattr(datasets, "load_dataset", load)
    task = load_task(Inputs(train="acme/tickets", test="acme/tickets", dev="acme/tickets#extra"))
    assert [rows[0].text.split()[1] for rows in (task.train, task.test, task.dev)] == ["train", "test", "extra"]


@pytest.mark.parametrize("named", [["subject", "Body"], "subject,body"])
def test_text_columns_are_joined(named):
    assert next(text_records([{"subject": "Hi", "body": "there"}], Columns.named(named)))[0] == "Hi\nthere"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", json.dumps({"text": "x" * 300}), "200 characters a row"),
        ("a.jsonl", json.dumps({"text": "x" * 150}), "100 characters"),
        ("a.json", json.dumps({"data": TABLE}), "no plain text"),
        ("a.json", "[{", "not valid JSON"),
        ("a.xlsx", "text", "workbook"),
        ("a.parquet", "text", "Parquet"),
    ],
)
def test_a_bad_or_oversized_file_is_refused(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(readers, "MAX_ROW", 200)
    monkeypatch.setattr(sources, "MAX_TEXT", 100)
    (tmp_path / name).write_text(content)
    with pytest.raises(CarpError, match=message):
        list(text_records(tmp_path / name))
