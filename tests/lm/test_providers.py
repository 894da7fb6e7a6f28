"""Providers' faults, keys and the cache."""

import time

import dspy
import pytest
from scripted import Reply

from carp.errors import ProviderStop


def test_two_rate_limits_are_waited_out(scripted):
    replies = iter([Reply("slow down", 429, {"Retry-After": "0.1"})] * 2 + ["LABEL: yes"])
    program, _ = scripted(lambda asked: next(replies))
    started = time.monotonic()
    assert program(text="anything").label == "yes"
    assert time.monotonic() - started >= 0.2


def test_an_hours_wait_stops_the_run_and_a_rerun_pays_only_for_the_rest(scripted):
    limited = {"b"}
    wait = Reply("slow down", 429, {"Retry-After": "3600"})
    program, server = scripted(lambda asked: wait if asked.text in limited else "LABEL: yes", threads=1)
    with pytest.raises(ProviderStop, match=r"3600 seconds.*resumes"):
        program.predict(["a", "b"])
    limited.clear()
    assert [p.label for p in program.predict(["a", "b"])] == ["yes", "yes"]
    assert [asked.text for asked in server.requests] == ["a", "b", "b"]


def test_a_refused_key_stops_at_once_and_is_named(scripted):
    program, server = scripted(lambda asked: Reply("bad key", 401), threads=2)
    with pytest.raises(ProviderStop, match="CARP_API_KEY"):
        program.predict([f"text {n}" for n in range(200)])
    assert len(server.requests) < 10


def test_a_refused_row_leaves_the_others(scripted):
    program, _ = scripted(lambda asked: Reply("content policy", 400) if asked.text == "b" else "LABEL: yes")
    predictions = program.predict(["a", "b", "c"])
    assert [p.status for p in predictions] == ["ok", "error", "ok"]
    assert "content policy" in predictions[1].detail


def test_a_provider_that_refuses_log_probabilities_is_asked_without(scripted):
    program, server = scripted(
        lambda a: Reply("logprobs is not supported", 400) if "logprobs" in a.body else "LABEL: yes"
    )
    assert [program(text=text).basis for text in "ab"] == ["vote shares"] * 2
    assert len(server.requests) == 3


def test_five_votes_are_five_samples_and_a_rerun_is_free(scripted):
    program, server = scripted(lambda asked: "LABEL: " + ("yes", "no")[asked.body["seed"] % 2], votes=5, preset="paper")
    first = program(text="anything")
    assert len({asked.body["seed"] for asked in server.requests}) == 5
    assert {asked.body["temperature"] for asked in server.requests} == {0.7}
    assert dict(program(text="anything").items()) == dict(first.items())
    assert len(server.requests) == 5


def test_two_servers_with_one_model_name_share_no_answers(scripted):
    programs = [scripted(lambda asked, label=label: f"LABEL: {label}")[0] for label in ("yes", "no")]
    assert [program(text="anything").label for program in programs] == ["yes", "no"]


def test_another_providers_key_never_goes_to_a_server(scripted, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai")
    program, server = scripted(lambda asked: "LABEL: yes")
    program(text="anything")
    assert "sk-for-openai" not in str(server.requests[0].headers)
    assert server.requests[0].body["model"] == "scripted"


def test_dspys_global_lm_gets_no_text(scripted, serve):
    other = serve(lambda asked: "LABEL: no")
    program, _ = scripted(lambda asked: "LABEL: yes")
    with dspy.context(lm=dspy.LM("hosted_vllm/other", api_base=other.url)):
        assert program(text="anything").label == "yes"
    assert not other.requests
