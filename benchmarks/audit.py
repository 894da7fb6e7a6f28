"""How well `carp audit` and cleanlab rank flipped labels: 4,000 rows of AG News, a tenth of them flipped.

pip install cleanlab
python benchmarks/audit.py --data-dir DIR
"""

import argparse

import numpy as np
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale

import carp
from carp.data import Inputs, load_task, sample
from carp.retrievers import Encoder, Reading
from carp.settings import Settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir")
    parser.add_argument("--encoder", default=Settings().sentence_encoder)
    args = parser.parse_args()
    task, rng = load_task(Inputs(task="agnews", data_dir=args.data_dir)), np.random.default_rng(0)
    rows, count = sample(task.train, 4000, seed=0), len(task.question.labels)
    texts, flipped = [row.text for row in rows], rng.permutation(len(rows)) < len(rows) // 10
    noisy = (np.array(task.question.targets(rows)) + flipped * rng.integers(1, count, len(rows))) % count

    found = carp.audit(
        [(text, task.question.labels[at].value) for text, at in zip(texts, noisy, strict=True)], encoder=args.encoder
    )
    print(f"Ours: {average_precision_score([flipped[s.row - 1] for s in found], [s.suspicion for s in found]):.3f}")
    vectors = scale(Encoder.load(args.encoder, Reading.usual_for(args.encoder, 128)).embed(texts))
    for strength in (0.0003, 0.001, 0.003, 0.01):
        model = LogisticRegression(C=strength, max_iter=1000)
        quality = get_label_quality_scores(noisy, cross_val_predict(model, vectors, noisy, method="predict_proba"))
        print(f"cleanlab, C = {strength}: {average_precision_score(flipped, -quality):.3f}")


if __name__ == "__main__":
    main()
