"""The share of a dev row's 16 nearest training rows that have its label, for the paper's three retrievers.

python benchmarks/neighbours.py --task sst2 --data-dir DIR
"""

import argparse

import numpy as np

import carp
from carp.compiler.bootstrap import choose_pool
from carp.compiler.workshop import Workshop
from carp.data import Inputs, load_task
from carp.data.task import hold_out
from carp.programs import Asker
from carp.settings import resolve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", default="sst2")
    parser.add_argument("--data-dir")
    parser.add_argument("--program", help="a compiled folder whose fine-tuned retriever saves training another")
    args = parser.parse_args()
    task = load_task(Inputs(task=args.task, data_dir=args.data_dir))
    rows, dev = hold_out(task, 0.2, 1000, seed=0)
    targets = np.array(task.question.targets(dev))
    print(f"{len(dev)} dev rows\n| Retriever | Pool of 128 | All {len(rows):,} rows |\n|---|---|---|")
    for name in ("random", "simcse", "finetuned"):
        if name == "finetuned" and args.program:
            retriever = carp.load(args.program).classifier.retriever
        else:
            retriever = Workshop(task, Asker(task.question.labels, resolve("fast", retriever=name))).retriever(rows)
        pool = retriever.rows.subset(choose_pool(retriever.rows, 128, seed=0))
        queries = retriever.encoder.embed([row.text for row in dev])
        shares = [
            (index.labels[index.search(queries, 16)[1]] == targets[:, None]).mean() for index in (pool, retriever.rows)
        ]
        print(f"| {name} | {shares[0]:.1%} | {shares[1]:.1%} |", flush=True)


if __name__ == "__main__":
    main()
