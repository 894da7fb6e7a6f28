"""A program compiled without labels, beside `bart-large-mnli`: accuracy on the same rows, and speed in one run.

python compile.py --task sst2 --per-class 0 --limit 1000 --data-dir DIR --out runs/sst2-zero
python benchmarks/zero_shot.py sst2 runs/sst2-zero --data-dir DIR
"""

import argparse
import statistics

from entailment_peer import EntailmentPeer
from race import seconds

import carp
from carp import hardware, metrics
from carp.data import Inputs, load_task, sample


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task")
    parser.add_argument("program")
    parser.add_argument("--data-dir")
    parser.add_argument("--rows", type=int, default=1000, help="test rows to score; 0 times the two sides only")
    parser.add_argument("--timed", type=int, default=200, help="texts in each of the three timed rounds")
    args = parser.parse_args()
    task = load_task(Inputs(task=args.task, data_dir=args.data_dir))
    program, peer = carp.load(args.program), EntailmentPeer(task.question.labels.wordings, hardware.float_type())

    if rows := sample(task.test, args.rows, seed=0):
        texts, targets = [row.text for row in rows], task.question.targets(rows)
        ours = metrics.correct(targets, [task.question.labels.values.index(p.label) for p in program.predict(texts)])
        theirs = metrics.correct(targets, peer.predict(texts))
        gain, error = metrics.paired_difference(ours, theirs)
        print(
            f"{len(rows)} rows: ours {ours.mean():.1%}, peer {theirs.mean():.1%}, {gain:+.1%} ± {metrics.Z * error:.1%}"
        )

    texts = [row.text for row in sample(task.test, args.timed, seed=1)]
    program.predict(texts[:4])
    peer.predict(texts[:4])
    rounds = [(seconds(lambda: program.predict(texts)), seconds(lambda: peer.predict(texts))) for _ in range(3)]
    rates = [len(texts) / statistics.median(side) for side in zip(*rounds, strict=True)]
    low, middle, high = sorted(slow / fast for fast, slow in rounds)
    print(f"Texts a second: ours {rates[0]:.1f}, peer {rates[1]:.2f} ({hardware.float_type()})")
    print(f"Ratio {middle:.1f}x ({low:.1f} to {high:.1f})")


if __name__ == "__main__":
    main()
