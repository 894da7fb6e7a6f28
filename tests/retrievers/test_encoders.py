"""Encoders, fine-tuning and the index."""

import copy

import numpy as np
import pytest
import torch

import carp.retrievers.index
from carp.retrievers import Blocks, Encoder, Example, Index, RandomEncoder, Reading, finetune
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


def clustered(rows, spread, seed):
    rng = np.random.default_rng(seed)
    vectors = np.eye(16)[np.arange(rows) % 4] + spread * rng.standard_normal((rows, 16))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize(("spread", "shared"), [(0.03, True), (3, False)])
def test_texts_share_demos_only_where_their_neighbourhoods_are_alike(spread, shared):
    index = Index([Example(str(n), n % 4) for n in range(128)], clustered(128, spread, 0))
    texts, vectors, blocks = [f"query {n}" for n in range(100)], clustered(100, spread, 1), Blocks.of(index, 8)
    demos = blocks.demos(texts, vectors)
    assert (len(set(map(tuple, demos))) == 4) if shared else demos == index.demos(texts, vectors, 8)
    assert blocks.demos(texts[7:8], vectors[7:8]) == demos[7:8]
    own = blocks.demos([example.text for example in index.examples], index.vectors)
    assert all(example not in found for example, found in zip(index.examples, own, strict=True))


def test_a_large_index_finds_nearly_the_same_neighbours(monkeypatch):
    examples, vectors, queries = [Example("", 0)] * 5000, clustered(5000, 0.3, 0), clustered(100, 0.3, 1)
    exact = Index(examples, vectors).search(queries, 1)[1]
    monkeypatch.setattr(carp.retrievers.index, "MOST_EXACT", 1000)
    found = Index(examples, vectors).search(queries, 2000)[1]
    assert (found[:, :1] == exact).mean() > 0.9
    assert found.min() >= 0


def test_running_out_of_memory_shrinks_the_batch(encoder, tickets, monkeypatch):
    texts, run = [text for text, _ in tickets[:16]], Encoder.run

    def work():
        tuned, head = finetune(encoder, texts, np.eye(2)[np.arange(16) % 2], Training(), seed=0)
        return np.exp(head(tuned.embed(texts)))

    def cramped(self, model, ids):
        if len(ids) > 3:
            raise torch.OutOfMemoryError
        return run(self, model, ids)

    roomy = work()
    monkeypatch.setattr(Encoder, "run", cramped)
    assert work() == pytest.approx(roomy, abs=0.05)
