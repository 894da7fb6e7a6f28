"""The accuracy of plain similarity to the label names, with no bias removal and no self-training.

python benchmarks/names_alone.py r8 --data-dir DIR
"""

import argparse

from carp import metrics
from carp.compiler.teachers import name_head
from carp.data import Inputs, load_task, sample
from carp.retrievers import Encoder, Reading
from carp.settings import Settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task")
    parser.add_argument("--data-dir")
    args = parser.parse_args()
    task, settings = load_task(Inputs(task=args.task, data_dir=args.data_dir)), Settings()
    name = settings.sentence_encoder
    encoder = Encoder.load(name, Reading.usual_for(name, settings.encoder_tokens))
    rows = sample(task.test, 1000, seed=0)
    scores = name_head(encoder, task.question.labels)(encoder.embed([row.text for row in rows]))
    print(f"Names alone: {metrics.correct(task.question.targets(rows), scores.argmax(1).tolist()).mean():.1%}")


if __name__ == "__main__":
    main()
