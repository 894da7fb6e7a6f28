"""The cap, the estimate and the rate limit."""

import threading
import time

import pytest
from scripted import Reply, answer
from transformers import AutoTokenizer

import carp
from carp.errors import ProviderStop
from carp.lm import Meter, Price

TEXTS = [f"text number {n}" for n in range(400)]
PRICE = (1000, 1000)


class Gauge:
    """A script that takes a while, and counts the requests in flight."""

    def __init__(self, reply, most=1000):
        self.reply, self.most, self.now, self.peak, self.refused, self.lock = reply, most, 0, 0, 0, threading.Lock()

    def __call__(self, asked):
        with self.lock:
            if self.now >= self.most:
                self.refused += 1
                return Reply("slow down", 429, {"Retry-After": "0.05"})
            self.now += 1
            self.peak = max(self.peak, self.now)
        time.sleep(0.3 if self.most == 1000 else 0.03)
        with self.lock:
            self.now -= 1
        return self.reply


@pytest.mark.parametrize("usage", [(60, 8), (5000, 900)], ids=["usual", "hidden tokens"])
def test_the_cap_holds_with_32_requests_in_flight_and_across_reruns(scripted, tmp_path, usage):
    gauge, each = Gauge(Reply("LABEL: yes", usage=usage)), sum(usage) / 1000
    program, server = scripted(gauge, threads=32, max_tokens=8)
    for _ in range(2):
        with pytest.raises(ProviderStop, match="higher --max-cost"):
            carp.label_file(program, TEXTS, tmp_path / "out.csv", max_cost=150.5 * each, price=PRICE)
        assert 145 <= len(server.requests) <= 150
    assert gauge.peak == 32
    tally = carp.label_file(program, TEXTS, tmp_path / "out.csv", max_cost=1000 * each, price=PRICE)
    assert (len(server.requests), tally.dollars) == (400, pytest.approx(400 * each))


def test_a_provider_that_reports_no_usage_is_still_capped(scripted):
    program, server = scripted(lambda asked: Reply("LABEL: yes", usage=None))
    with Meter.for_model(program.lm_name, 2.0, PRICE).running(), pytest.raises(ProviderStop):
        program.predict(TEXTS)
    assert 0 < len(server.requests) < 100


def test_a_compiles_cap_counts_its_earlier_tries(serve, tickets, tmp_path):
    server = serve(lambda asked: Reply(answer(asked, "billing"), usage=(500, 500)))
    options = {"train": tickets, "program": "carp", "retriever": "random", "out": tmp_path / "p", "price": PRICE}
    for _ in range(2):
        with pytest.raises(ProviderStop):
            carp.compile(max_cost=30, **options, **server.lm)
        assert 20 < len(server.requests) <= 30
    assert carp.compile(max_cost=1000, **options, **server.lm).findings.dollars == pytest.approx(len(server.requests))
    assert [path.name for path in tmp_path.iterdir()] == ["p"]


def test_only_a_cap_needs_a_price(scripted, tmp_path):
    program, server = scripted(lambda asked: "LABEL: yes")
    with pytest.raises(carp.CarpError, match="--price IN,OUT"):
        carp.label_file(program, TEXTS, tmp_path / "out.csv", max_cost=1)
    assert carp.estimate_labelling(program, TEXTS).dollars is None
    assert not server.requests
    assert Price.listed("openai/gpt-4o-mini").prompt > 0


def test_requests_in_flight_shrink_to_a_rate_limit(scripted):
    gauge = Gauge("LABEL: yes", most=4)
    program, _ = scripted(gauge)
    assert {prediction.label for prediction in program.predict(TEXTS)} == {"yes"}
    assert 0 < gauge.refused < len(TEXTS) / 2


def test_estimates_are_within_15_percent_and_send_nothing(serve, tickets):
    """The provider counts with a real tokenizer, and writes as much as small models do."""
    tokenizer, used = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct"), []
    why = "The customer describes a problem with an order and asks the shop to look into it, so that is the label."

    def script(asked):
        reply = f"CLUES: {' '.join(asked.text.split()[:6])}\nREASONING: {why}\nLABEL: billing"
        used.append((sum(len(tokenizer.encode(turn)) + 4 for turn in asked.turns), len(tokenizer.encode(reply))))
        return Reply(reply, usage=used[-1])

    def check(estimate, work):
        assert not used
        result = work()
        assert estimate.prompt_tokens + estimate.completion_tokens == pytest.approx(sum(map(sum, used)), rel=0.15)
        used.clear()
        return result

    options = {"task": "tickets", "program": "carp", "retriever": "random", **serve(script).lm}
    program = check(carp.estimate_compile(**options), lambda: carp.compile(**options))
    texts = [f"{text} Thanks." for text, _ in tickets] * 2
    check(carp.estimate_labelling(program, texts), lambda: program.predict(texts))
