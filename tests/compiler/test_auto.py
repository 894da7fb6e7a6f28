"""`auto` chooses who answers what. The encoder is tiny: it learns the plain rows, and cannot know the coded ones."""

import random

import dspy
import numpy as np
import pytest
from scripted import answer

import carp
from carp.abstention import certified_confidence, rows_needed
from carp.data.language import other_language
from carp.programs import Routing

WORDS = {"money": ["invoice", "payment", "card"], "post": ["parcel", "driver", "courier"]}


def rows_of(count, seed, coded=0.3):
    """A plain row has a word of its class. A coded one has none: only its number tells, and only to the LM."""
    rng = random.Random(seed)
    rows = []
    for _ in range(count):
        number = rng.randrange(10**7)
        label = truth(number)
        rows.append((f"about my {'order' if rng.random() < coded else rng.choice(WORDS[label])} {number}", label))
    return rows


def truth(number):
    return random.Random(int(number)).choice(list(WORDS))


def knowing(asked):
    return answer(asked, truth(asked.text.split()[-1]))


def guessing(asked):
    return answer(asked, random.Random(asked.body["seed"]).choice(list(WORDS)))


@pytest.fixture
def auto(serve, tiny):
    def build(script, rows=1000, **options):
        server = serve(script)
        usual = {"train": rows_of(rows, 0), "test": rows_of(200, 1), "encoder": tiny("bert"), "pool": 8, "votes": 1}
        return carp.compile(preset="fast", training={"frozen_share": 0}, **server.lm, **usual | options), server

    return build


@pytest.mark.parametrize("train", [100, 1000])
def test_a_random_lm_is_routed_around(auto, train):
    program, _ = auto(guessing, train)
    assert program.findings.metrics.lm_share == 0
    assert any("did not clearly help" in note for note in program.findings.notes)
    assert any("CARP" in candidate.name for candidate in program.findings.candidates)
    [case, *_] = program.findings.reasoned
    assert case.prediction["reasoning"]
    assert case.text not in [near["text"] for near in case.prediction["precedents"]]


def test_an_accurate_lm_gets_the_hard_rows_also_after_loading(auto, tmp_path):
    program, server = auto(knowing, out=tmp_path / "program")
    metrics = program.findings.metrics
    assert metrics.accuracy > 0.95
    assert 0.15 < metrics.lm_share < 0.5
    loaded = carp.load(tmp_path / "program", api_base=server.url)
    assert loaded.evaluate(rows_of(200, 1)).decided_by == metrics.decided_by
    assert not server.requests[-1].reasons


def test_preferring_accuracy_buys_a_gain_too_small_for_held_out_accuracy_to_show(auto):
    coded = [row for label in WORDS for row in [row for row in rows_of(20, 4, coded=1) if row[1] == label][:2]]
    data = {"train": rows_of(500, 0, coded=0), "dev": [*rows_of(200, 3, coded=0), *coded]}
    cheap, best = (auto(knowing, prefer=prefer, **data)[0].findings.metrics for prefer in ("cost", "accuracy"))
    assert cheap.lm_share == 0 < best.lm_share
    assert best.accuracy > cheap.accuracy


def test_with_few_labels_an_accurate_lm_is_used_too(auto):
    assert auto(knowing, rows=100)[0].findings.metrics.accuracy > 0.9


def test_with_too_few_rows_to_show_a_gain_the_lms_scores_decide(auto):
    data = {"train": [*rows_of(22, 0, coded=0), *rows_of(2, 4, coded=1)], "test": rows_of(300, 1, 0.1)}
    data["encoder"] = "sentence-transformers/all-MiniLM-L6-v2"
    good, random_lm = (auto(script, **data)[0].findings for script in (knowing, guessing))
    assert any("tells the labels apart well" in note for note in good.notes)
    assert random_lm.metrics.lm_share == 0 < good.metrics.lm_share < 0.4
    assert good.metrics.accuracy > random_lm.metrics.accuracy


def test_a_cascade_from_few_labels_is_scored_on_rows_that_its_head_has_not_learnt(auto, monkeypatch):
    """The head can only learn coded rows by heart, and no row passes this gate."""
    monkeypatch.setattr("carp.compiler.selection._by_separation", lambda trial: Routing(gate=0))
    options = {"train": rows_of(30, 0, coded=1), "encoder": "sentence-transformers/all-MiniLM-L6-v2"}
    encoder, default, *_ = auto(guessing, **options)[0].findings.candidates
    assert default.chosen
    assert default.accuracy == encoder.accuracy < 0.8


def test_with_few_labels_an_lm_that_taught_gets_the_unsure_rows_and_one_that_guessed_none(auto, tmp_path):
    data = {"rows": 16, "unlabelled": [text for text, _ in rows_of(600, 7, coded=0.1)], "test": rows_of(300, 1, 0.1)}
    data["encoder"] = "sentence-transformers/all-MiniLM-L6-v2"
    program, server = auto(knowing, out=tmp_path / "program", **data)
    metrics, loaded = program.findings.metrics, carp.load(tmp_path / "program", api_base=server.url)
    assert any("tells the labels apart well" in note for note in program.findings.notes)
    assert 0.05 < metrics.lm_share < 0.3
    alone = program.classifier.encoder.predict([text for text, _ in data["test"]])
    assert metrics.accuracy > np.mean([p.label == label for p, (_, label) in zip(alone, data["test"], strict=True)])
    assert loaded.evaluate(data["test"]).accuracy == metrics.accuracy
    carp.recalibrate(loaded)
    assert loaded.evaluate(data["test"]).accuracy > 0.9
    assert auto(guessing, **data)[0].findings.metrics.lm_share == 0
    assert "taught" in program.findings.program
    assert "taught" not in auto(knowing, target_accuracy=0.8, **data)[0].findings.program


def test_an_lm_that_is_right_only_after_reasoning_makes_carp_the_choice(auto, tmp_path):
    program, server = auto(lambda asked: (knowing if asked.reasons else guessing)(asked), out=tmp_path / "program")
    assert [candidate.name for candidate in program.findings.candidates if candidate.chosen] == ["encoder + CARP"]
    assert program.findings.metrics.accuracy > 0.95
    predictions = carp.load(tmp_path / "program", api_base=server.url).predict([text for text, _ in rows_of(40, 2)])
    assert {(p.decided_by, bool(p.reasoning)) for p in predictions} == {("encoder", False), ("fusion", True)}
    assert len(server.requests[-1].demos) == 3


def test_the_whole_pool_is_written_only_if_carp_wins_and_no_demo_twice(auto):
    dspy.configure_cache(enable_disk_cache=False, enable_memory_cache=False)
    lost, _ = auto(knowing, pool=100, calibration_rows=16)
    assert 3 <= lost.findings.pool.demos == len(lost.classifier.encoder.retriever.pool) <= 16 * 3
    won, server = auto(lambda asked: (knowing if asked.reasons else guessing)(asked), pool=100)
    assert won.findings.pool.demos == len(won.classifier.prompted.retriever.pool) == 100
    assert sum("List the clues" in asked.body["messages"][0]["content"] for asked in server.requests) == 100


def test_where_the_lm_fails_the_encoders_answer_stands_and_the_row_says_so(auto):
    program, server = auto(knowing)
    server.script = lambda asked: "banana"
    predictions = program.predict([text for text, _ in rows_of(20, 2, coded=1)])
    assert {(p.status, p.decided_by) for p in predictions} == {("ok", "encoder")}
    assert any("banana" in p.detail for p in predictions)


def test_explain_has_the_lm_write_for_the_encoders_rows(auto):
    program, _ = auto(guessing, rows=100)
    [prediction] = program.predict(["about my parcel 12"], explain=True)
    assert (prediction.decided_by, prediction.explained_afterwards) == ("encoder", True)
    assert prediction.reasoning == f"That points to {prediction.label}."


def test_distilling_unlabelled_texts_lowers_the_lms_share(auto):
    """The LM knows words that the labelled rows lack, and that dev and unlabelled texts have."""
    known = {"refund": "money", "statement": "money", "depot": "post", "tracking": "post"}

    def with_new_words(count, seed):
        rng = random.Random(seed)
        words = [rng.choice(list(known)) for _ in range(count)]
        return [(f"about my {word} {rng.randrange(10**7)}", known[word]) for word in words]

    def script(asked):
        word = asked.text.split()[2]
        return answer(asked, known[word]) if word in known else knowing(asked)

    data = {"dev": rows_of(150, 3, 0) + with_new_words(100, 4), "test": rows_of(120, 5, 0) + with_new_words(80, 6)}
    data["train"] = rows_of(500, 0, coded=0)
    before = auto(script, **data)[0].findings.metrics
    after = auto(script, unlabelled=[text for text, _ in with_new_words(300, 7)], **data)[0].findings.metrics
    assert after.lm_share < before.lm_share / 2
    assert after.accuracy >= before.accuracy - 0.02


def test_labels_a_a_b_compile_and_the_report_says_what_was_not_scored(serve, tiny, tmp_path):
    rows = [("one text", "a"), ("another text", "a"), ("a third", "b")]
    server = serve(lambda asked: answer(asked, "a"))
    program = carp.compile(train=rows, encoder=tiny("bert"), out=tmp_path / "program", **server.lm)
    assert program(text="a third").precedents[0]["label"] == "b"
    assert "could not be scored: &#39;b&#39;" in (tmp_path / "program" / "report.html").read_text()


def test_a_target_accuracy_makes_the_unsure_rows_abstain(auto, tmp_path):
    auto(guessing, program="encoder", target_accuracy=0.9, out=tmp_path / "program")
    metrics = carp.load(tmp_path / "program").evaluate(rows_of(400, 9))
    assert metrics.answered_accuracy >= 0.9
    assert 0 < metrics.statuses["abstained"] < 240


def test_too_few_rows_for_a_target_is_said_before_anything_is_spent(serve, tickets):
    server = serve(guessing)
    with pytest.raises(carp.CarpError, match=r"at least 99 .* there are 60"):
        carp.compile(train=tickets, target_accuracy=0.97, **server.lm)
    assert not server.requests


def test_a_certified_accuracy_holds_as_often_as_promised():
    """A row with confidence c, uniform from 0.5 to 1, is right with chance c."""
    rng, accuracies = np.random.default_rng(0), []
    for _ in range(400):
        confidence = rng.uniform(0.5, 1, 500)
        if (threshold := certified_confidence(confidence, rng.random(500) < confidence, 0.85)) is not None:
            accuracies.append((max(threshold, 0.5) + 1) / 2)
    assert len(accuracies) > 200
    assert (np.array(accuracies) < 0.85).sum() <= 0.05 * 400
    assert [rows_needed(target) for target in (0.95, 0.97, 0.99)] == [59, 99, 299]


def test_a_text_unlike_every_class_abstains(serve, tickets):
    strange = [("Who won the battle of Hastings?", "other"), ("Whisk three eggs with the sugar", "other")]
    data = {"train": [*tickets, ("What is a quasar?", "other")], "test": [*strange, ("My parcel is late", "delivery")]}
    server = serve(lambda asked: answer(asked, "billing"))
    program = carp.compile(out_of_scope="other", encoder="sentence-transformers/all-MiniLM-L6-v2", **data, **server.lm)
    assert "other" not in program.question.labels.values
    assert (program.findings.metrics.out_of_scope_abstained, program.findings.metrics.in_scope_accuracy) == (1, 1)
    assert "unlike" in program(text=strange[0][0]).detail


def test_text_in_another_language_is_noticed(tickets):
    english = [text for text, _ in tickets]
    assert other_language(english) is None
    assert other_language(["Mein Paket ist immer noch nicht angekommen.", "Die Rechnung ist falsch."] * 10) == "de"
    assert other_language(["我的包裹还没有到，请帮我查一下物流信息。"] * 30) == "zh"


def test_dev_rows_are_never_demos_or_precedents(auto):
    dev = rows_of(40, 3)
    program, server = auto(knowing, rows=100, dev=dev)
    texts = [text for text, _ in dev]
    shown = {demo for asked in server.requests for demo in asked.demos}
    shown |= {near["text"] for prediction in program.predict(texts) for near in prediction.precedents}
    assert shown
    assert not shown & set(texts)
