"""The usual ways to fine-tune an encoder and to run one."""

import copy
import tempfile
import time
from collections.abc import Sequence

import numpy as np
import torch
import transformers
from race import Side

from carp import hardware
from carp.batching import batches_by_length
from carp.data import Question, Row
from carp.programs import EncoderClassifier
from carp.settings import Training


def sorted_pass(ours: EncoderClassifier) -> Side:
    """The same weights and head in fp32, in batches of like length, with no evidence."""
    model, values = (
        copy.deepcopy(ours.encoder.weights).to(hardware.device(), torch.float32),
        ours.question.labels.values,
    )

    @torch.inference_mode()
    def classify(texts: list[str]) -> list[object]:
        ids, columns = ours.encoder.tokenize(texts), np.zeros(len(texts), int)
        for batch in batches_by_length(ids):
            columns[batch] = ours.head(ours.encoder.run(model, [ids[at] for at in batch]).cpu().numpy()).argmax(1)
        return [values[column] for column in columns]

    return classify


def setfit(ours: EncoderClassifier, dtype: torch.dtype) -> Side:
    """With the same encoder as its body."""
    from sentence_transformers import SentenceTransformer
    from setfit import SetFitModel
    from sklearn.linear_model import LogisticRegression

    with tempfile.TemporaryDirectory() as folder:
        ours.encoder.save(folder)
        body = SentenceTransformer(folder).to(dtype)
    rows, values = ours.retriever.rows, ours.question.labels.values
    model = SetFitModel(body, LogisticRegression().fit(rows.vectors, rows.labels), normalize_embeddings=True)
    return lambda texts: [values[at] for at in model.predict(texts, as_numpy=True)]


def trainer(
    name: str, question: Question, train: Sequence[Row], dev: Sequence[Row], goal: float, seed: int
) -> tuple[float, float]:
    """Seconds of training until dev accuracy reaches `goal`, or for three epochs, and the accuracy then.

    It has bf16 where that is fast, batches of like length and our learning rate. Checks are not timed.
    """
    transformers.set_seed(seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=len(question.labels))
    learn, check = (
        [
            {**tokenizer(row.text, truncation=True, max_length=128), "label": label}
            for row, label in zip(rows, question.targets(rows), strict=True)
        ]
        for rows in (train, dev)
    )
    checks: list[dict[str, float]] = []

    class Stop(transformers.TrainerCallback):
        def on_evaluate(self, args, state, control, metrics, **_):
            checks.append(metrics)
            control.should_training_stop |= metrics["eval_accuracy"] >= goal

    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=32,
            per_device_eval_batch_size=64,
            learning_rate=Training().rate_for(model.config.hidden_size),
            warmup_steps=0.06,
            bf16=hardware.float_type() == torch.bfloat16,
            use_cpu=hardware.device().type == "cpu",
            train_sampling_strategy="group_by_length",
            eval_strategy="steps",
            eval_steps=1 / 9,
            save_strategy="no",
            disable_tqdm=True,
            seed=seed,
        )
        job = transformers.Trainer(
            model,
            arguments,
            train_dataset=learn,
            eval_dataset=check,
            processing_class=tokenizer,
            compute_metrics=lambda said: {"accuracy": (said.predictions.argmax(1) == said.label_ids).mean()},
            callbacks=[Stop()],
        )
        job.remove_callback(transformers.PrinterCallback)
        started = time.perf_counter()
        job.train()
    return time.perf_counter() - started - sum(c["eval_runtime"] for c in checks), checks[-1]["eval_accuracy"]
