"""Multi-label beside one-against-rest logistic regression, on Banking77's texts, half of them joined in pairs.

python benchmarks/multi_label.py --data-dir DIR
"""

import argparse
import random
from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler

import carp
from carp import metrics
from carp.data import Inputs, Row, load_task
from carp.retrievers import Encoder, Reading
from carp.settings import Settings


def joined(rows: Sequence[Row], count: int) -> list[tuple[str, list]]:
    unused = iter(random.Random(0).sample(rows, len(rows)))
    groups = [[next(unused) for _ in range(1 + at % 2)] for at in range(count)]
    return [(" ".join(row.text for row in group), sorted({row.label for row in group})) for group in groups]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir")
    parser.add_argument("--encoder", default=Settings().sentence_encoder)
    args = parser.parse_args()
    task = load_task(Inputs(task="banking77", data_dir=args.data_dir))
    train, test = joined(task.train, 4000), joined(task.test, 1000)
    ours = carp.compile(train=train, test=test, encoder=args.encoder).findings.metrics
    print(f"Ours: micro F1 {ours.micro_f1:.1%}, macro F1 {ours.macro_f1:.1%}")

    encoder = Encoder.load(args.encoder, Reading.usual_for(args.encoder, 128))
    learn, check = (encoder.embed([text for text, _ in rows]) for rows in (train, test))
    scaler, binarizer = StandardScaler().fit(learn), MultiLabelBinarizer()
    truth = binarizer.fit_transform([labels for _, labels in train])
    for strength in (0.03, 0.1, 1):
        model = OneVsRestClassifier(LogisticRegression(C=strength, max_iter=500)).fit(scaler.transform(learn), truth)
        said = binarizer.inverse_transform(np.asarray(model.predict(scaler.transform(check))))
        micro, macro = metrics.f1([set(labels) for _, labels in test], list(map(set, said)))
        print(f"One against rest, C = {strength}: micro F1 {micro:.1%}, macro F1 {macro:.1%}")


if __name__ == "__main__":
    main()
