"""Experiments, as grids over the compiler."""

import gzip
import json
import re

import pytest
from scripted import answer

import carp.compiler.workshop
from carp.experiments import quality, run_experiment
from carp.experiments.papers import EXPERIMENTS


@pytest.fixture
def data_dir(tmp_path, tickets):
    sides = {"billing": "negative", "delivery": "positive"}
    rows = [{"text": text, "label": name} for side, name in sides.items() for text, label in tickets if label == side]
    pairs = [
        {"premise": "A dog runs.", "hypothesis": f"It is {n}.", "label": ("entailment", "neutral")[n % 2]}
        for n in range(6)
    ]
    files = {
        "sst2/train": rows[::2],
        "sst2/test": rows[1::6],
        "yelp/train": rows[1::2],
        "yelp/test": rows[::6],
        "snli/train": pairs,
    }
    for name, records in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, records)).encode()))
    return tmp_path


def first_option(asked):
    return answer(asked, asked.turns[0].rpartition("one of ")[2].split(",")[0])


@pytest.fixture
def run(serve, tiny, data_dir):
    server = serve(first_option)
    options = {"data_dir": data_dir, "encoder": tiny("bert"), "pool": 4, "k": 2, "calibration_rows": 0, **server.lm}
    return lambda name, **more: run_experiment(name, data_dir / "out", **{"seeds": 1} | options | more), server


@pytest.mark.parametrize("name", sorted(set(EXPERIMENTS) - {"concepts", "rationale-quality"}))
def test_each_cell_of_an_experiment_is_scored_beside_the_paper(run, name):
    table = run[0](name)
    assert next((line.value, line.rows) for line in table.lines if "encoder" not in line.name) == (0.5, 4)
    assert table.lines[0].paper > 50
    assert len(table.lines) == len(EXPERIMENTS[name]({"task": "sst2"}).cells)


@pytest.mark.parametrize(("name", "prompts"), [("components", 5), ("label-words", 6), ("clue-types", 6)])
def test_an_ablation_changes_the_prompt(run, name, prompts):
    run[0](name)
    asked = [asked for asked in run[1].requests if "LABEL" not in asked.fields]
    assert len({other.prompt for other in asked if other.text == asked[0].text}) == prompts


def test_flipped_label_words_are_read_as_flipped(scripted):
    assert scripted(lambda asked: "LABEL: yes", label_words="flipped")[0](text="anything").label == "no"


def test_rationales_are_judged_three_ways(run, tiny, monkeypatch):
    monkeypatch.setattr(quality, "FLUENCY_MODEL", tiny("gpt2"))

    def critic(asked):
        case = re.search(r"points to (\w+)\. \| CONCLUSION: (\w+)", asked.text)
        return answer(asked, "no") if case and case[1] != case[2] else first_option(asked)

    run[1].script = critic
    lines = run[0]("rationale-quality").lines
    assert [(line.point, line.paper) for line in lines] == [
        ("reliability", 96.18),
        ("reliability, control", None),
        ("perplexity", 3.89),
        ("entailment", 95.2),
        ("entailment, control", None),
    ]
    assert (lines[0].value, lines[1].value, lines[2].value > 100, lines[3].value) == (1, 0, True, 1)
    assert "A dog runs" in run[1].requests[-1].prompt


def test_the_concept_method_has_a_verbalizer_beside_it(run, tiny, tmp_path):
    words = {"synonyms": {"negative": ["order"], "positive": ["parcel", "a"]}, "vectors": tmp_path / "vectors.txt"}
    (tmp_path / "vectors.txt").write_text("order 1 0\nparcel 0 1\nthe 1 1\n")
    lines = run[0]("concepts", masked_lm=tiny("bert"), **words).lines
    assert [line.name for line in lines][2:] == ["plain verbalizer"]


def test_a_users_grid_shares_its_encoder_resumes_and_has_a_dry_run(cli, serve, tiny, data_dir, monkeypatch):
    server, trained, finetune = serve(first_option), [], carp.compiler.workshop.finetune
    monkeypatch.setattr(carp.compiler.workshop, "finetune", lambda *args: trained.append(1) or finetune(*args))
    (data_dir / "grid.toml").write_text('title = "<b>&$_"\nprogram = "vanilla"\n[grid]\nk = [1, 2]\nvotes = [1, 3]\n')
    flags = ["--data-dir", data_dir, "--encoder", tiny("bert"), "--lm", "scripted", "--api-base", server.url]
    command = ["experiment", data_dir / "grid.toml", "--out", data_dir / "out", *flags]
    assert "8 runs" in cli(*command, "--seeds", 2, "--dry-run")[1]
    assert (server.requests, trained) == ([], [])
    assert "| k = 2, votes = 3 | 50.0" in cli(*command, "--seeds", 1)[1]
    assert "4 runs" in cli(*command, "--seeds", 2, "--dry-run")[1]
    assert cli(*command, "--seeds", 2)[2].count("seed ") == 4
    assert (len(trained), len((data_dir / "out" / "rows.jsonl").read_text().splitlines())) == (2, 8)
    assert r"$<$b$>$\&\$\_" in (data_dir / "out" / "table.tex").read_text()
    assert "<b>" not in (data_dir / "out" / "report.html").read_text()
