"""End to end on small real models, which are downloaded on first use."""

import pytest

import carp

MODELS = {"encoder": "sentence-transformers/all-MiniLM-L6-v2", "lm": "local/HuggingFaceTB/SmolLM2-135M-Instruct"}


@pytest.fixture(scope="module")
def encoder_program():
    return carp.compile(task="tickets", program="encoder", **MODELS)


def test_the_encoder_learns_the_example(encoder_program):
    assert encoder_program.findings.metrics.accuracy >= 0.8


def test_the_encoder_shows_its_evidence(encoder_program):
    prediction = encoder_program(text="The courier has lost my parcel")
    assert (prediction.label, prediction.decided_by, prediction.calibrated) == ("delivery", "encoder", True)
    assert prediction.clues[0] in ("courier", "parcel")
    assert prediction.precedents[0]["label"] == "delivery"


def test_a_real_lm_answers_every_row_with_evidence():
    program = carp.compile(task="tickets", program="carp", retriever="simcse", pool=15, k=3, limit=8, **MODELS)
    assert program.findings.metrics.statuses == {"ok": 8}
    assert program.findings.metrics.accuracy >= 0.5
    case = program.findings.examples[0]
    assert case.prediction["reasoning"]
    assert case.prediction["clues"]
    assert all(clue in case.text for clue in case.prediction["clues"])
