"""The default for label names alone, with a real sentence encoder and a scripted LM."""

import pytest

import carp

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def rows(tickets):
    return [(opening + text, label) for opening in ("", "Hello. ") for text, label in tickets]


def compiled(server, rows, **options):
    labels = sorted({label for _, label in rows})
    return carp.compile(labels=labels, encoder=ENCODER, preset="fast", **server.lm, **options)


def test_a_good_lm_teaches_an_encoder_that_then_answers_alone(serve, rows, tmp_path):
    gold = dict(rows)
    server = serve(lambda asked: f"LABEL: {gold[asked.text]}")
    program = compiled(server, rows, unlabelled=list(gold), out=tmp_path / "program")
    assert "the LM" in program.findings.program
    assert any("without the concept method" in note and "--vectors" in note for note in program.findings.notes)
    loaded = carp.load(tmp_path / "program")
    metrics = loaded.evaluate(rows)
    assert (metrics.accuracy > 0.95, metrics.lm_share) == (True, 0)
    assert loaded(text="Where is my parcel?").precedents[0]["model_labelled"]


@pytest.mark.parametrize("reply", [lambda seed: "LABEL: " + ("billing", "account")[seed % 2], lambda seed: "banana"])
def test_a_useless_lm_is_tried_and_dropped_and_no_test_row_is_fitted_on(serve, rows, reply):
    server = serve(lambda asked: reply(asked.body["seed"]))
    program = compiled(
        server, rows, unlabelled=[text for text, _ in rows], test=[("A parcel went missing", "delivery")]
    )
    assert "the LM" not in program.findings.program
    assert len({asked.text for asked in server.requests}) == 100
    assert not any("went missing" in asked.prompt for asked in server.requests)
    assert program.evaluate(rows).accuracy > 0.6


def test_a_label_that_the_vectors_lack_does_not_stop_the_default(serve, rows, tiny, tmp_path):
    (tmp_path / "few.txt").write_text("billing 1 0\n")
    options = {"unlabelled": [text for text, _ in rows], "vectors": tmp_path / "few.txt", "masked_lm": tiny("bert")}
    program = compiled(serve(lambda asked: "LABEL: billing"), rows, **options)
    assert any("'account', 'delivery'" in note for note in program.findings.notes)


def test_without_any_text_the_lm_gets_only_the_unsure_rows(serve, rows, tmp_path):
    server = serve(lambda asked: "LABEL: returns")
    compiled(server, rows, out=tmp_path / "program")
    assert not server.requests
    sure, unsure = carp.load(tmp_path / "program", api_base=server.url).predict(
        ["billing", "These shoes are too small"]
    )
    assert [(p.label, p.decided_by) for p in (sure, unsure)] == [("billing", "encoder"), ("returns", "fusion")]
    assert len(server.requests) == 1
