"""A job's journal, its output and its faults."""

import json
import os
import random
import resource
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from collections import Counter

import dspy
import pandas as pd
import pytest
from scripted import Reply

import carp
from carp.data.sources import records
from carp.errors import ProviderStop
from carp.jobs.running import CHUNK_ROWS
from carp.journal import Journal

TEXTS = [f"text {n}" for n in range(30)]


def parity(asked):
    return "LABEL: " + ("yes", "no")[int(asked.text.split()[-1]) % 2]


@pytest.fixture
def stopped(scripted, tmp_path):
    """A job that an outage stopped, with DSPy's cache gone."""
    outage = Reply("later", 429, {"Retry-After": "3600"})
    program, server = scripted(lambda asked: outage if asked.text == "text 20" else parity(asked), threads=1)
    with pytest.raises(ProviderStop):
        carp.label_file(program, TEXTS, tmp_path / "out.jsonl")
    dspy.configure_cache(enable_disk_cache=False)
    server.script = parity
    return program, server, tmp_path / "out.jsonl"


def test_a_stopped_job_resumes_from_its_journal(stopped):
    program, server, out = stopped
    assert not out.exists()
    assert carp.label_file(program, TEXTS, out).labels == {"yes": 15, "no": 15}
    assert [asked.text for asked in server.requests] == TEXTS[:21] + TEXTS[20:]
    assert list(out.parent.iterdir()) == [out]


def test_a_changed_input_or_program_is_refused(stopped, scripted):
    program, _, out = stopped
    with pytest.raises(carp.CarpError, match="input was different"):
        carp.label_file(program, TEXTS[1:], out)
    with pytest.raises(carp.CarpError, match="program was different"):
        carp.label_file(scripted(parity, description="Another task.")[0], TEXTS, out)


def test_two_runs_cannot_share_a_job(stopped):
    program, _, out = stopped
    with Journal.beside(out), pytest.raises(carp.CarpError, match="Another run"):
        carp.label_file(program, TEXTS, out)


def test_errors_are_retried_alone_unless_the_output_was_edited(scripted, tmp_path):
    program, server = scripted(lambda asked: "banana" if asked.text == "text 7" else parity(asked))
    out = tmp_path / "out.csv"
    assert carp.label_file(program, [*TEXTS, ""], out).failed == 1
    server.script, server.requests[:], written = parity, [], out.read_bytes()
    out.write_bytes(written + b"mine")
    with pytest.raises(carp.CarpError, match="--overwrite"):
        carp.label_file(program, [*TEXTS, ""], out, retry_errors=True)
    out.write_bytes(written)
    assert carp.label_file(program, [*TEXTS, ""], out, retry_errors=True).failed == 0
    assert [asked.text for asked in server.requests] == ["text 7"]


def test_identical_texts_are_paid_for_once(scripted, tmp_path):
    dspy.configure_cache(enable_disk_cache=False, enable_memory_cache=False)
    program, server = scripted(parity)
    assert carp.label_file(program, TEXTS * 100, tmp_path / "out.csv").rows == 3000
    assert len(server.requests) == 30


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "tsv"])
def test_the_users_columns_are_kept(scripted, tmp_path, suffix):
    program, _ = scripted(parity, text_column=["subject", "body"])
    frame = pd.DataFrame({"id": ["007", "008"], "subject": ["NA", "Hi"], "body": ["text 1", "text 2"]})
    frame.to_parquet(tmp_path / "in.parquet")
    carp.label_file(program, tmp_path / "in.parquet", tmp_path / f"out.{suffix}")
    written = pd.DataFrame([record for _, record in records(tmp_path / f"out.{suffix}")])
    assert written[[*frame, "predicted_label"]].equals(carp.label_table(program, frame)[[*frame, "predicted_label"]])
    assert list(written.predicted_label) == ["no", "yes"]


def test_a_full_disk_stops_a_job_that_then_resumes(scripted, tmp_path):
    program, server = scripted(parity, threads=1)
    texts, limits = [f"text {n}" for n in range(100)], resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, limits[1]))
    try:
        with pytest.raises(carp.CarpError, match="disk space"):
            carp.label_file(program, texts, tmp_path / "out.jsonl")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert carp.label_file(program, texts, tmp_path / "out.jsonl").rows == len(server.requests) == 100


def test_memory_does_not_grow_with_the_rows(tiny, tickets, tmp_path):
    program, peaks = carp.compile(train=tickets, program="encoder", encoder=tiny("bert")), []
    for rows in (2 * CHUNK_ROWS, 8 * CHUNK_ROWS):
        (tmp_path / "in.txt").write_text("".join(f"parcel {n}\n" for n in range(rows)))
        tracemalloc.start()
        carp.label_file(program, tmp_path / "in.txt", tmp_path / f"{rows}.jsonl")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


KILLER = """
import os, sys, dspy, carp.cli, carp.jobs.labelling
for _ in sys.stdin:  # each line starts the command again, without the cost of importing
    if not (child := os.fork()):
        dspy.configure_cache(enable_disk_cache=False)
        carp.cli.main(sys.argv[1:])
    print("pid", child, flush=True)
    print("exit", os.waitpid(child, 0)[1], flush=True)
"""


def test_a_job_killed_at_20_random_moments_has_every_row_once(scripted, tmp_path):
    rng, asked_now, threads = random.Random(0), threading.Semaphore(0), 4

    def script(asked):
        asked_now.release()
        time.sleep(0.01)
        return parity(asked)

    program, server = scripted(script, threads=threads)
    program.save(tmp_path / "program")
    texts = [f"text {n}" for n in range(800)]
    (tmp_path / "in.txt").write_text("\n".join(texts))
    args = [
        "predict",
        tmp_path / "program",
        tmp_path / "in.txt",
        "--out",
        tmp_path / "out.jsonl",
        "--api-base",
        server.url,
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", KILLER, *args], **pipes) as runner:
        for attempt in range(21):
            while asked_now.acquire(blocking=False):
                pass
            print(file=runner.stdin)
            pid = int(runner.stdout.readline().split()[1])
            if attempt < 20:
                assert all(asked_now.acquire(timeout=60) for _ in range(rng.randrange(1, 25)))
                time.sleep(rng.random() / 100)
                os.kill(pid, signal.SIGKILL)
            status = next(line for line in runner.stdout if line.startswith("exit")).split()[1]
            assert status == ("9" if attempt < 20 else "0")
        runner.stdin.close()
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [(row["input"]["text"], row["label"]) for row in rows] == list(zip(texts, ["yes", "no"] * 400, strict=True))
    assert set(Counter(asked.text for asked in server.requests)) == set(texts)
    assert len(server.requests) <= len(texts) + 20 * threads


def test_a_task_file_repeats_a_compile(cli, serve, tmp_path):
    server = serve(lambda asked: "LABEL: yes")
    (tmp_path / "gold.csv").write_text("text,label\na,yes\nb,no\n")
    toml = 'labels = ["yes", "no"]\ntest = "gold.csv"\nout = "built"\nprogram = "cot"\n[describe]\nno = "a refusal"\n'
    (tmp_path / "task.toml").write_text(toml)
    flags = ["--task", tmp_path / "task.toml", "--program", "vanilla", "--lm", "scripted", "--api-base", server.url]
    assert "Nothing was paid" in cli("compile", *flags, "--dry-run")[1]
    assert "50.0% on 2 test rows" in cli("compile", *flags)[1]
    assert ("a refusal" in server.requests[0].prompt, server.requests[0].reasons) == (True, False)
    assert (tmp_path / "built" / "program.json").exists()
    (tmp_path / "task.toml").write_text("vots = 3")
    assert "'vots'" in cli("compile", *flags)[2]
