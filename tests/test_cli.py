"""The command line, from compile to evaluate."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from scripted import answer

FIELDS = {"label", "confidence", "probabilities", "clues", "reasoning", "precedents", "decided_by", "status", "detail"}


@pytest.fixture
def compiled(cli, serve, tiny, tickets, tmp_path):
    gold = dict(tickets)
    server = serve(lambda asked: answer(asked, gold.get(asked.text, "delivery")))
    flags = ["--lm", "scripted", "--api-base", server.url, "--encoder", tiny("bert"), "--votes", 1]
    code, out, _ = cli("compile", "--task", "tickets", "--program", "carp", "--out", tmp_path / "program", *flags)
    assert code == 0
    return tmp_path / "program", ["--api-base", server.url], out


def test_a_compile_closes_with_its_score_an_example_and_the_next_command(compiled):
    folder, _, out = compiled
    assert all(part in out for part in ("20.0% on 20 test rows", "Clues", "Reasoning", f"carp predict {folder}"))
    metrics = json.loads((folder / "metrics.json").read_text())
    assert [metrics[name] for name in ("accuracy", "rows", "lm_share", "prompt_tokens")] == [0.2, 20, 1, 200]
    assert metrics["macro_f1"] == pytest.approx(1 / 15)


def test_predict_one_text(cli, compiled):
    folder, server, _ = compiled
    prediction = json.loads(cli("predict", folder, "--text", "Where is my parcel?", "--json", *server)[1])
    assert set(prediction) >= FIELDS
    assert (prediction["label"], prediction["clues"], prediction["decided_by"]) == ("delivery", ["parcel?"], "lm")


def test_predict_a_file_keeps_rows_columns_and_order(cli, compiled, tmp_path):
    folder, server, _ = compiled
    (tmp_path / "in.csv").write_text("id,text,status\n007,Where is it?,open\n008,,open\n009,NA,shut\n")
    for name in ("out.jsonl", "out.csv"):
        assert cli("predict", folder, tmp_path / "in.csv", "--out", tmp_path / name, *server)[0] == 0
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [(row["input"]["id"], row["status"]) for row in rows] == [("007", "ok"), ("008", "error"), ("009", "ok")]
    table = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert [table[2][name] for name in ("text", "status", "carp_status", "predicted_label")] == [
        "NA",
        "shut",
        "ok",
        "delivery",
    ]
    code, _, error = cli("predict", folder, tmp_path / "in.csv", "--out", tmp_path / "out.csv", *server)
    assert (code, "--overwrite" in error) == (2, True)


def test_evaluate(cli, compiled, tmp_path):
    folder, server, _ = compiled
    (tmp_path / "gold.csv").write_text("text,label\na,Delivery\nb,billing\nc,unheard of\n,delivery\n")
    metrics = json.loads(cli("evaluate", folder, tmp_path / "gold.csv", "--json", *server)[1])
    assert (metrics["accuracy"], metrics["rows"]) == (0.25, 4)


def test_texts_stay_text_in_the_report(cli, serve, tmp_path):
    (tmp_path / "test.csv").write_text("text,label\n<script>alert(1)</script>,<b>\n<img src=x>,c\n")
    server = serve(lambda asked: answer(asked, "<b>"))
    flags = ["--lm", "scripted", "--api-base", server.url, "--out", tmp_path / "program"]
    cli("compile", "--labels", "<b>,c", "--test", tmp_path / "test.csv", "--program", "carp", *flags)
    page = (tmp_path / "program" / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "<img src=x" not in page


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "--task"),
        (["--task", "sst3"], "sst2"),
        (["--train", "missing.csv"], "missing.csv does not exist"),
        (["--task", "tickets", "--votes", "0"], "--votes"),
        (["--task", "tickets", "--pool", "some"], "--pool"),
        (["--task", "tickets", "--api-base", "http://localhost:1"], "--lm"),
        (["--labels", "a,A"], "named twice"),
        (["--labels", "a,b", "--describe", "c=third"], "'c' is described"),
        (["--labels", "a,b", "--template", "no blank"], "{mask}"),
        (["--labels", "a,b", "--program", "encoder"], "needs labelled rows"),
    ],
)
def test_a_mistake_exits_2_with_one_message(cli, tmp_path, args, message):
    code, out, error = cli("compile", *args, "--out", tmp_path / "program")
    assert (code, out, len(error.splitlines())) == (2, "", 1)
    assert message in error


def test_help_imports_neither_torch_nor_dspy():
    command = [sys.executable, "-X", "importtime", Path(__file__).parents[1] / "compile.py", "--help"]
    result = subprocess.run(command, capture_output=True, check=True, text=True)
    imported = {line.rsplit("|", 1)[-1].strip() for line in result.stderr.splitlines()}
    assert "--task" in result.stdout
    assert "carp.cli" in imported
    assert not imported & {"torch", "dspy"}
