"""Each way of calling an encoder program, beside the Python API under it, on a task's texts made distinct.

python benchmarks/doors.py PROGRAM --data-dir DIR [--task banking77] [--rows 1 1000 100000] [--job 50000 500000]
"""

import argparse
import asyncio
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import aiohttp
import dspy
import numpy as np
from pydantic_core import from_json
from race import seconds

import carp
from carp.data import Inputs, load_task
from carp.data.writers import write_table

CLIENTS = 64


async def post(url: str, batches: list[list[str]], clients: int) -> tuple[list[str], list[float]]:
    """The labels in order, and each request's seconds."""
    labels, waits, places = [[] for _ in batches], [], iter(range(len(batches)))

    async def client(session: aiohttp.ClientSession) -> None:
        for at in places:
            started = time.perf_counter()
            async with session.post(url, json={"texts": batches[at]}, raise_for_status=True) as reply:
                labels[at] = [prediction["label"] for prediction in from_json(await reply.read())["predictions"]]
            waits.append(time.perf_counter() - started)

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    return list(itertools.chain(*labels)), waits


class Pipeline(dspy.Module):
    """A user's own module around a program."""

    def __init__(self, program: carp.Program) -> None:
        super().__init__()
        self.classify = program

    def forward(self, texts: list[str]) -> dspy.Prediction:
        predictions = self.classify.predict(texts) if len(texts) > 1 else [self.classify(text=texts[0])]
        return dspy.Prediction(labels=[prediction.label for prediction in predictions])


def doors(folder: str, texts: list[str], sizes: list[int], scratch: Path) -> None:
    program, estimator = carp.load(folder), carp.CarpClassifier()
    pipeline = Pipeline(program)
    estimator.program_, estimator.indicators_ = program, False
    estimator.classes_ = np.array(program.question.labels.values)
    with subprocess.Popen(
        [sys.executable, "-m", "carp", "serve", folder, "--port", "0"], stderr=subprocess.PIPE
    ) as server:
        url = next(line for line in server.stderr if b"Serving" in line).split()[-1].decode() + "/predict"
        sides = {
            "API": program.predict,
            "scikit-learn": estimator.predict,
            "DSPy": lambda own: pipeline(texts=own),
            "server": lambda own: asyncio.run(post(url, [own[at : at + 2000] for at in range(0, len(own), 2000)], 2)),
            "file job": lambda own: carp.label_file(program, scratch / "in.csv", scratch / "out.csv", overwrite=True),
        }
        print("| Rows | " + " | ".join(sides) + " |\n" + "|---" * (len(sides) + 1) + "|")
        for size in sizes:
            own = texts[:size]
            write_table(scratch / "in.csv", [{"text": text} for text in own])
            rounds = [[seconds(partial(side, own)) for side in sides.values()] for _ in range(1 if size > 5000 else 5)]
            api, *others = np.median(rounds, axis=0)
            print(f"| {size:,} | {api:.3f} s | " + " | ".join(f"{t / api - 1:+.0%}" for t in others) + " |", flush=True)

        calls = (lambda text: program.predict([text]), lambda text: pipeline(texts=[text]))
        api, door = np.sum([[seconds(partial(call, text)) for call in calls] for text in texts[:1000]], axis=0)
        print(f"1,000 texts, one a call: the API {api:.1f} s, DSPy {door / api - 1:+.0%}")

        own = texts[:5000]
        started = time.perf_counter()
        expected = [prediction.label for prediction in program.predict(own)]
        batched = time.perf_counter() - started
        labels, waits = asyncio.run(post(url, [[text] for text in own], CLIENTS))
        served = time.perf_counter() - started - batched
        print(
            f"{CLIENTS} clients, {len(labels):,} single texts: {len(own) / served:,.0f} a second, "
            f"{batched / served:.0%} of the library's; {np.mean(np.array(labels) == expected):.2%} the same label; "
            f"median {1000 * statistics.median(waits):.0f} ms, 99th percentile {1000 * np.quantile(waits, 0.99):.0f} ms"
        )
        server.terminate()


def job(folder: str, texts: list[str], scratch: Path) -> None:
    write_table(scratch / "in.csv", [{"id": at, "text": text} for at, text in enumerate(texts)])
    command = [
        sys.executable,
        "-m",
        "carp",
        "predict",
        folder,
        scratch / "in.csv",
        "--out",
        scratch / f"{len(texts)}.csv",
    ]
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    print(f"carp predict, {len(texts):,} rows: {time.perf_counter() - started:.0f} s, {usage.ru_maxrss / 1024:,.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program")
    parser.add_argument("--data-dir")
    parser.add_argument("--task", default="banking77")
    parser.add_argument("--rows", type=int, nargs="*", default=[1, 1000, 100_000])
    parser.add_argument("--job", type=int, nargs="*", default=[50_000, 500_000])
    args = parser.parse_args()
    real = [row.text for row in load_task(Inputs(task=args.task, data_dir=args.data_dir)).train]
    np.random.default_rng(0).shuffle(real)
    texts = [f"{real[at % len(real)]} {at // len(real)}" for at in range(max([5000, *args.rows, *args.job]))]
    with tempfile.TemporaryDirectory() as scratch:
        for size in args.job:
            job(args.program, texts[:size], Path(scratch))
        if args.rows:
            doors(args.program, texts, args.rows, Path(scratch))


if __name__ == "__main__":
    main()
