"""How often a certified accuracy is met. Test rows stand for the population, and each trial draws held-out rows.

python benchmarks/certificate.py PROGRAM TASK --data-dir DIR
"""

import argparse

import numpy as np

import carp
from carp.abstention import RISK, certified_confidence
from carp.calibration import Calibration
from carp.compiler.named import MOST_HELD
from carp.data import Inputs, load_task
from carp.programs import EncoderClassifier


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program")
    parser.add_argument("task")
    parser.add_argument("--data-dir")
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--targets", type=float, nargs="+", default=[0.95, 0.97, 0.99])
    args = parser.parse_args()
    program = carp.load(args.program).part(EncoderClassifier)
    rows = load_task(Inputs(task=args.task, data_dir=args.data_dir)).test
    texts, truth = [row.text for row in rows], np.array(program.question.targets(rows))
    sources, rng = np.array(program.sources(texts, program.encoder.embed(texts))), np.random.default_rng(0)
    met, kept = np.zeros((2, len(args.targets)))
    for _ in range(args.trials):
        held = rng.choice(len(rows), MOST_HELD)  # as in a compile, the same rows calibrate and certify
        scores = Calibration.fit(list(sources[:, held]), truth[held].tolist())(*sources)
        confidence, right = np.exp(scores.max(1)), scores.argmax(1) == truth
        for at, target in enumerate(args.targets):
            threshold = certified_confidence(confidence[held], right[held], target)
            answered = right[confidence >= (2.0 if threshold is None else threshold)]
            met[at] += answered.sum() >= target * len(answered)
            kept[at] += len(answered) / len(rows) / args.trials
    for target, times, share in zip(args.targets, met, kept, strict=True):
        print(f"{target}: met in {times:.0f} of {args.trials} trials ({1 - RISK:.0%} promised); {share:.0%} answered")


if __name__ == "__main__":
    main()
