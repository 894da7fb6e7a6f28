"""Encoders, fine-tuning and the index."""

import copy

import numpy as np
import pytest

from carp.retrievers import Encoder, Example, Index, RandomEncoder, Reading, finetune
from carp.settings import Training


@pytest.fixture
def encoder(tiny):
    return Encoder.load(tiny("bert"), Reading(max_tokens=32))


def test_a_vector_does_not_depend_on_its_batch(encoder, tickets):
    texts = [text for text, _ in tickets[:9]] + ["word " * 50_000]
    assert np.vstack([encoder.embed([text]) for text in texts]) == pytest.approx(encoder.embed(texts), abs=0.01)


def test_fine_tuning_draws_a_class_together_and_leaves_the_original(encoder, tickets):
    texts = [text for text, _ in tickets]
    _, labels = np.unique([label for _, label in tickets], return_inverse=True)

    def purity(model):
        vectors = model.embed(texts)
        index = Index([Example(*row) for row in zip(texts, labels, strict=True)], vectors)
        return (index.labels[index.search(vectors, 6)[1][:, 1:]] == labels[:, None]).mean()

    before = purity(encoder)
    tuned, head = finetune(encoder, texts, np.eye(5)[labels], Training(frozen_share=0), seed=0)
    assert purity(tuned) > before + 0.3
    assert purity(Encoder(encoder.weights, encoder.tokenizer, encoder.reading)) == before
    assert (head(tuned.embed(texts)).argmax(1) == labels).mean() > 0.9


def test_random_demos_are_spread_over_the_rows_and_depend_on_the_text_alone():
    encoder = RandomEncoder(seed=0)
    index = Index([Example(str(n), 0) for n in range(20)], encoder.embed([str(n) for n in range(20)]))
    texts = [f"query {n}" for n in range(500)]
    demos = index.demos(texts, encoder.embed(texts), 4)
    counts = np.bincount([int(demo.text) for found in demos for demo in found])
    assert 60 < counts.min() <= counts.max() < 140
    assert index.demos(texts[7:8], encoder.embed(texts[7:8]), 4) == demos[7:8]


def test_copies_share_the_encoder_and_the_index(encoder):
    parts = [encoder, Index([], np.zeros((0, 4)))]
    assert list(map(id, copy.deepcopy(parts))) == list(map(id, parts))
