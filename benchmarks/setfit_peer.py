"""SetFit on the examples and test rows that `carp compile --task TASK --per-class N --limit 1500 --seed S` draws.

python benchmarks/setfit_peer.py agnews 16 --data-dir DIR
"""

import argparse
import statistics
import tempfile

import torch
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments

from carp import hardware, metrics
from carp.data import Inputs, Task, load_task, sample


def accuracy(task: Task, body: str, iterations: int, rows: int, seed: int) -> float:
    train = {"text": [row.text for row in task.train], "label": task.question.targets(task.train)}
    model, test = SetFitModel.from_pretrained(body), sample(task.test, rows, seed)
    fast = torch.autocast(
        hardware.device().type, torch.bfloat16, enabled=hardware.float_type() == torch.bfloat16, cache_enabled=False
    )
    with tempfile.TemporaryDirectory() as folder, fast:
        arguments = TrainingArguments(
            folder, num_iterations=iterations, seed=seed, save_strategy="no", report_to="none"
        )
        Trainer(model, arguments, train_dataset=Dataset.from_dict(train)).train()
    said = model.predict([row.text for row in test], as_numpy=True)
    return float(metrics.correct(task.question.targets(test), said).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task")
    parser.add_argument("per_class", type=int)
    parser.add_argument("--data-dir")
    parser.add_argument("--body", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--iterations", type=int, default=20, help="pairs of each kind for each example")
    parser.add_argument("--rows", type=int, default=1500, help="test rows to score")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    task, scores = load_task(Inputs(task=args.task, data_dir=args.data_dir)), []
    for seed in range(args.seeds):
        scores.append(accuracy(task.with_few_labels(args.per_class, seed), args.body, args.iterations, args.rows, seed))
        print(f"Seed {seed}: {scores[-1]:.1%}", flush=True)
    print(f"Mean {statistics.fmean(scores):.1%}")


if __name__ == "__main__":
    main()
