"""Every speed ratio, on SST-2's dev rows, with cold caches. The peers are installed for this alone:

pip install setfit ctranslate2 accelerate
python compile.py --task sst2 --data-dir DIR
python compile.py --task sst2 --data-dir DIR --program carp --limit 100 --out runs/carp
python benchmarks/speed.py runs/sst2 runs/carp --data-dir DIR --llama-server PATH --gguf SmolLM2-360M-Instruct-Q8_0.gguf

Build llama.cpp for this processor: a portable build can be several times slower.
"""

import argparse
import contextlib
import platform
import statistics
import subprocess
import sys
import time
from dataclasses import replace

import api_peer
import dspy
import encoder_peers
import generation_peers
import numpy as np
import torch
from race import ROUNDS, Side, race, seconds, spread

import carp
from carp import hardware, metrics
from carp.compiler.order import open_workshop, take
from carp.data import Inputs, Task, load_task, sample
from carp.programs import CARP, Classifier, EncoderClassifier
from carp.retrievers import Example, Index

SMALL_LM = "HuggingFaceTB/SmolLM2-360M-Instruct"
SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
RECIPE = {"program": "carp", "preset": "fast", "k": 16, "votes": 5, "encoder": SMALL_ENCODER}


def labels_from(program: Classifier) -> Side:
    return lambda texts: [prediction.label for prediction in program.predict(texts)]


def papers_recipe(folder: str, lm: str, share_demos: bool) -> CARP:
    """A compiled CARP program's retriever and pool, with 16 demos and 5 votes, and no calibration."""
    compiled = carp.load(folder, lm).part(CARP)
    settings = compiled.asker.settings.model_copy(update={"share_demos": share_demos, "max_tokens": 200})
    return CARP(compiled.question, replace(compiled.asker, settings=settings), compiled.retriever, 16, 5)


def local(task: Task, args: argparse.Namespace) -> None:
    program, exact = (papers_recipe(args.carp, f"local/{SMALL_LM}", share) for share in (True, False))
    program.opinions(["Loads the LM."], None)
    with contextlib.ExitStack() as stack:
        peers = {"CTranslate2, int8": generation_peers.ctranslate2(SMALL_LM)}
        if args.gguf:
            peers["llama.cpp, Q8_0"] = stack.enter_context(generation_peers.llama_cpp(args.llama_server, args.gguf))
        peers["generate, fp32"] = generation_peers.generate(SMALL_LM, torch.float32)
        if hardware.device().type == "cuda":
            peers["generate, bf16"] = generation_peers.generate(SMALL_LM, torch.bfloat16)
        sides = {"ours": labels_from(program), "ours, exact neighbours": labels_from(exact)}
        sides |= {name: generation_peers.recipe(exact, sampler) for name, sampler in peers.items()}
        most = dict.fromkeys(peers, 1) | {"llama.cpp, Q8_0": 2, "ours, exact neighbours": 8}
        race(f"CARP, 16 demos, 5 votes, {SMALL_LM}", sides, sample(task.dev, 144, seed=0), most)
    texts, targets = [row.text for row in task.dev], task.question.targets(task.dev)
    for name, side in {"shared blocks": program, "exact neighbours": exact}.items():
        demos = [tuple(brief.demos) for brief in side.retrieve(texts, None)]
        right = np.mean([demo.label == target for own, target in zip(demos, targets, strict=True) for demo in own])
        print(f"With {name}, {len(texts)} texts get {len(set(demos))} sets of demos; {right:.1%} have the gold label")


def default(task: Task, args: argparse.Namespace) -> None:
    program = carp.load(args.program)
    paper = papers_recipe(args.carp, program.lm_name, share_demos=False)
    sampler = generation_peers.generate(program.lm_name.removeprefix("local/"), torch.float32)
    program.predict(["Loads the LM."], explain=True)
    sides = {"ours": labels_from(program), "the paper's recipe on generate": generation_peers.recipe(paper, sampler)}
    race("The default program", sides, sample(task.dev, 300, seed=0), {"the paper's recipe on generate": 1})


def encoder(task: Task, args: argparse.Namespace) -> None:
    ours = carp.load(args.program).part(EncoderClassifier)
    sides = {
        "ours, with evidence": labels_from(ours),
        "a length-sorted fp32 pass": encoder_peers.sorted_pass(ours),
        "SetFit": encoder_peers.setfit(ours, torch.float32),
        "SetFit, bf16": encoder_peers.setfit(ours, torch.bfloat16),
    }
    for side in sides.values():
        side(["Loads the model."])
    race("Prediction by the default program's encoder", sides, task.dev)
    single = statistics.median(seconds(lambda row=row: ours(text=row.text)) for row in task.dev[:100])
    print(f"One text: {1000 * single:.1f} ms")


def finetuning(task: Task, args: argparse.Namespace) -> None:
    train, ratios = sample(task.train, 3000, seed=0), []
    print(f"\nFine-tuning {SMALL_ENCODER} on {len(train):,} rows, Trainer until within half a point of ours")
    for seed in range(ROUNDS):
        shop = open_workshop(
            *take({"train": [(r.text, r.label) for r in train], "encoder": SMALL_ENCODER, "seed": seed})
        )
        started = time.perf_counter()
        model, head = shop.finetuned(train, shop.settings.training)
        ours = time.perf_counter() - started
        said = head(model.embed([row.text for row in task.dev])).argmax(1)
        accuracy = metrics.correct(task.question.targets(task.dev), said).mean()
        theirs, reached = encoder_peers.trainer(SMALL_ENCODER, task.question, train, task.dev, accuracy - 0.005, seed)
        print(f"Ours {accuracy:.1%} in {ours:.0f} s; Trainer {reached:.1%} in {theirs:.0f} s", flush=True)
        ratios.append(theirs / ours)
    print(f"Ours is faster by {spread(ratios)}")


def api(task: Task, args: argparse.Namespace) -> None:
    train, threads, billed = sample(task.train, 1000, seed=0), 32, {}
    with api_peer.provider([*train, *task.dev]) as (url, tokens):
        options = {"lm": "scripted", "api_base": url, "threads": threads, "description": task.question.description}
        program = carp.compile(train=[(row.text, row.label) for row in train], **options, **RECIPE)
        peer = api_peer.knn_few_shot(program.get_lm(), program.part(CARP).retriever.encoder, train, threads)

        def counted(name: str, side: Side) -> Side:
            def classify(texts: list[str]) -> list[object]:
                before, labels = tokens.value, side(texts)
                billed.setdefault(name, []).append((tokens.value - before) / len(texts))
                return labels

            return classify

        sides = {name: counted(name, side) for name, side in {"ours": labels_from(program), "KNNFewShot": peer}.items()}
        race(
            f"CARP through a scripted API with 300 ms latency, {threads} threads", sides, sample(task.dev, 288, seed=0)
        )
    print("Tokens a text: " + ", ".join(f"{name} {statistics.fmean(counts):,.0f}" for name, counts in billed.items()))


def latency(task: Task, args: argparse.Namespace) -> None:
    command = [sys.executable, "-m", "carp", "--help"]
    print(
        f"\ncarp --help: {statistics.median(seconds(lambda: subprocess.check_output(command)) for _ in range(5)):.2f} s"
    )
    rng = np.random.default_rng(0)
    vectors = np.tile(carp.load(args.program).part(EncoderClassifier).retriever.rows.vectors, (1000, 1))[:1_000_000]
    for block in np.array_split(vectors, 100):
        block += 0.01 * rng.standard_normal(block.shape, np.float32)
    index = Index([Example("", 0)] * len(vectors), vectors)
    built = seconds(lambda: index.search(vectors[:1], 16))
    query = statistics.median(seconds(lambda at=at: index.search(vectors[at : at + 1], 16)) for at in range(100))
    print(
        f"An index of {len(vectors):,} perturbed training rows: built in {built:.0f} s, {1000 * query:.1f} ms a query"
    )


def limits() -> str:
    """The processor's own limit in each arithmetic, on a layer's shape."""

    def rate(dtype: torch.dtype, int8: bool = False) -> str:
        layer, x = (
            torch.nn.Linear(2048, 8192, False, dtype=dtype).requires_grad_(False),
            torch.ones(1024, 2048, dtype=dtype),
        )
        model = hardware.Int8Linear(layer) if int8 else layer
        return f"{2 * x.numel() * 8192 / min(seconds(lambda: model(x)) for _ in range(4)) / 1e9:,.0f}"

    int8 = f", int8 {rate(hardware.float_type(), True)}" if hardware.has_int8() else ""
    return f"GFLOPS on the CPU: fp32 {rate(torch.float32)}, bf16 {rate(torch.bfloat16)}{int8}"


PARTS = {part.__name__: part for part in (local, default, encoder, finetuning, api, latency)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", help="the default program for SST-2")
    parser.add_argument("carp", help="a CARP program for SST-2")
    parser.add_argument("--data-dir")
    parser.add_argument("--llama-server", default="llama-server")
    parser.add_argument("--gguf", help=f"{SMALL_LM} for llama.cpp, which is left out without it")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    dspy.configure_cache(enable_disk_cache=False, enable_memory_cache=False)
    print(f"{platform.machine()}, {torch.get_num_threads()} threads, {hardware.device()}. {limits()}")
    for name in args.only:
        PARTS[name](load_task(Inputs(task="sst2", data_dir=args.data_dir)), args)


if __name__ == "__main__":
    main()
