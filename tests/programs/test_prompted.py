"""Demos, votes and evidence in the CARP paper's programs."""

import asyncio
import itertools

import dspy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scripted import answer

import carp
from carp.data import Labels
from carp.programs.evidence import argued_label, quotations, whole_sentences
from carp.programs.voting import vote, votes_wanted


def test_the_two_votes_can_differ():
    runs = np.array([[0.55, 0.45], [0.55, 0.45], [0.01, 0.99]])
    assert (vote(runs, "majority").argmax(), vote(runs, "weighted").argmax()) == (0, 1)


def test_a_tied_majority_goes_to_the_surer_side():
    assert vote(np.array([[0.6, 0.4], [0.1, 0.9]]), "majority").argmax() == 1


@given(arrays(float, (5, 3), elements=st.floats(0.01, 1)), st.sampled_from(["majority", "weighted"]))
def test_a_vote_is_a_distribution_in_any_order_of_runs(weights, rule):
    runs = weights / weights.sum(1, keepdims=True)
    assert vote(runs, rule).sum() == pytest.approx(1)
    assert vote(runs[::-1], rule) == pytest.approx(vote(runs, rule))


@given(arrays(float, (5, 3), elements=st.floats(0.01, 1)), st.sampled_from(["majority", "weighted"]), st.integers(0, 4))
def test_a_vote_that_wants_no_more_runs_has_its_final_winner(weights, rule, done):
    runs = weights**8 / (weights**8).sum(1, keepdims=True)
    if not votes_wanted(runs[:done], 5 - done, rule):
        assert vote(runs[:done], rule).argmax() == vote(runs, rule).argmax()


@pytest.mark.parametrize(("replies", "asked"), [("yyyyy", 3), ("yynyy", 4), ("yynny", 5)])
def test_voting_stops_once_the_winner_cannot_change(scripted, replies, asked):
    said = iter(replies)
    program, server = scripted(lambda _: "LABEL: " + next(said), ["y", "n"], votes=5)
    assert (program(text="anything").label, len(server.requests)) == ("y", asked)


def test_votes_keep_labels_apart_and_are_named_as_shares(scripted):
    replies = iter(["A", "A", "C", "C++", "A"])
    program, _ = scripted(lambda asked: f"LABEL: {next(replies)}", ["C", "C++", "A"], votes=5, preset="paper")
    prediction = program(text="anything")
    assert (prediction.label, prediction.basis, prediction.calibrated) == ("A", "vote shares", False)
    assert prediction.votes == {"A": 3, "C": 1, "C++": 1}
    assert prediction.probabilities == pytest.approx({"A": 0.6, "C": 0.2, "C++": 0.2}, abs=1e-3)


def test_a_failed_vote_leaves_the_others(scripted):
    calls = itertools.count()
    program, _ = scripted(lambda asked: "LABEL: yes" if next(calls) < 4 else "banana", votes=5, preset="paper")
    prediction = program(text="anything")
    assert (prediction.label, prediction.votes) == ("yes", {"yes": 4})
    assert "1 of 5 votes failed" in prediction.detail


def test_a_clue_that_is_not_in_the_text_is_not_shown(scripted):
    reply = 'CLUES: "GREAT fun"; superb acting; eat\nREASONING: It is praise.\nLABEL: yes'
    program, _ = scripted(lambda asked: reply, program="carp")
    assert program(text="Great fun all round").clues == ["Great fun"]


@given(st.text('ab ,;"-', max_size=30), st.text("abAB ,-", max_size=30))
def test_a_quotation_always_occurs_in_the_text(written, text):
    assert all(clue and clue in text for clue in quotations(written, text))


@pytest.mark.parametrize(
    ("reasoning", "expected"),
    [
        ("It starts positive but turns negative.", 1),
        ("The tone is positive rather than negative.", 0),
        ("It is negative, not at all positive.", 1),
        ('So the label is "positive".', 0),
        ('It is positive, despite "a negative start".', 0),
        ("It is positively dull.", None),
    ],
)
def test_reasoning_arrives_at_the_last_label_that_it_does_not_deny(reasoning, expected):
    assert argued_label(reasoning, Labels.named(["positive", "negative"])) == expected


def test_a_cut_off_sentence_is_dropped():
    assert whole_sentences("It is dull. The plot, however …") == "It is dull."
    assert whole_sentences("The plot, however …") == ""


def test_reasoning_for_another_label_is_written_again_and_marked(scripted):
    contrary = "CLUES: fine\nREASONING: This is spam.\nLABEL: ham"
    program, _ = scripted(lambda a: answer(a, "") if "LABEL" in a.fields else contrary, ["spam", "ham"], "carp")
    prediction = program(text="all fine")
    assert (prediction.label, prediction.reasoning, prediction.explained_afterwards) == (
        "ham",
        "That points to ham.",
        True,
    )


def test_an_empty_text_has_an_error_and_keeps_its_place(scripted):
    program, server = scripted(lambda asked: "LABEL: yes")
    predictions = program.predict(["a", " ", None, float("nan"), "a"])
    assert [p.status for p in predictions] == ["ok", "error", "error", "error", "ok"]
    assert len(server.requests) == 1


@pytest.fixture
def few_shot(serve, tiny, tickets):
    def build(program="carp", **options):
        gold = dict(tickets)
        server = serve(lambda asked: answer(asked, gold.get(asked.text, "billing")))
        options = {"encoder": tiny("bert"), "retriever": "simcse", "votes": 1, "k": 4} | options
        return carp.compile(train=tickets, program=program, **server.lm, **options), server

    return build


@pytest.mark.parametrize("kind", ["vanilla", "cot", "carp"])
def test_each_program_has_its_own_fields(few_shot, kind):
    program, server = few_shot(kind)
    prediction = program(text="Where is my parcel?")
    prompt = server.requests[-1].prompt
    assert [prompt.count(field) for field in ("CLUES:", "REASONING:", "LABEL:")] == [
        5 * (kind == "carp"),
        5 * (kind != "vanilla"),
        5,
    ]
    assert (bool(prediction.clues), bool(prediction.reasoning)) == (kind == "carp", kind != "vanilla")


def test_demos_go_from_least_to_most_similar(few_shot):
    program, server = few_shot()
    prediction = program(text="Where is my parcel?")
    assert server.requests[-1].demos[:0:-1] == [precedent["text"] for precedent in prediction.precedents]


@pytest.mark.parametrize("retriever", ["random", "simcse", "finetuned"])
def test_a_text_is_never_its_own_demo(few_shot, tickets, retriever):
    program, server = few_shot(retriever=retriever)
    program.predict([f" {text.upper()}" for text, _ in tickets])
    assert all(asked.text.lower() not in map(str.lower, asked.demos) for asked in server.requests)
    assert {len(asked.demos) for asked in server.requests[-len(tickets) :]} == {4}


def test_the_farthest_demos_go_before_the_text_is_cut(few_shot):
    text = "Where is my parcel? " * 20
    prompts = []
    for context in (4096, 600):
        program, server = few_shot(context=context)
        assert program(text=text).detail == ""
        prompts.append(server.requests[-1].demos)
    assert 0 < len(prompts[1]) < 4
    assert prompts[1] == prompts[0][-len(prompts[1]) :]


def test_with_many_labels_a_prompt_offers_a_few(few_shot):
    program, server = few_shot("vanilla", shortlist=2)
    prediction = program(text="Where is my parcel?")
    offered = server.requests[-1].fields["OPTIONS"].split(", ")
    assert len(offered) == 2
    assert prediction.precedents[0]["label"] in offered


def test_a_new_instruction_is_sent_beside_the_demos_also_after_loading(few_shot, tmp_path):
    program, server = few_shot()
    program = program.deepcopy()
    for predictor in program.predictors():
        predictor.signature = predictor.signature.with_instructions("Think like a clerk.")
    program.save(tmp_path / "program")
    prediction = carp.load(tmp_path / "program", api_base=server.url)(text="Where is my parcel?")
    assert server.requests[-1].turns[0].startswith("Think like a clerk.")
    assert len(server.requests[-1].demos) == 4
    assert not prediction.calibrated


def test_calibration_belongs_to_one_lm(few_shot):
    program, server = few_shot()
    assert program(text="Where is my parcel?").calibrated
    program.set_lm(carp.connect("another", server.url))
    assert not program(text="Where is my parcel?").calibrated
    assert server.requests[-1].body["model"] == "another"


def test_a_program_works_with_dspys_own_tools(few_shot, tickets, tmp_path):
    program, _ = few_shot()
    examples = [dspy.Example(text=text, label=label).with_inputs("text") for text, label in tickets[:5]]

    def metric(gold, prediction, trace=None):
        return gold.label == prediction.label

    tuned = dspy.BootstrapFewShot(metric, max_labeled_demos=0).compile(program, trainset=examples)
    tuned.save(tmp_path / "state.json")
    program.load(tmp_path / "state.json")
    assert program.predictors()[0].demos
    assert dspy.Evaluate(devset=examples, metric=metric)(program).score == 100
    assert asyncio.run(program.acall(text=tickets[1][0])).label == tickets[1][1]
