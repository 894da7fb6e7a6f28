"""The pool of demos and their rationales."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import Reply, answer

import carp
from carp.compiler.bootstrap import choose_pool
from carp.data import Labels
from carp.errors import ProviderStop
from carp.programs.evidence import argued_label
from carp.retrievers import Example, Index


@given(st.lists(st.integers(1, 40), min_size=2, max_size=6), st.integers(6, 60))
def test_the_pool_has_its_size_and_shares_it_among_the_classes(sizes, wanted):
    labels = [label for label, size in enumerate(sizes) for _ in range(size)]
    vectors = np.random.default_rng(0).standard_normal((len(labels), 8))
    places = choose_pool(Index([Example(str(n), y) for n, y in enumerate(labels)], vectors), wanted, 0)
    assert len(set(places)) == len(places) == min(wanted, len(labels))
    counts = Counter(labels[at] for at in places)
    assert all(counts[label] >= min(size, wanted // len(sizes)) for label, size in enumerate(sizes))


ROWS = [(f"this message {n} is about {label} matters", label) for n in range(3) for label in ("rent", "food")]
LABELS = Labels.named(["food", "rent"])


def pool_of(server, **options):
    program = carp.compile(train=ROWS, program="carp", retriever="random", votes=1, **server.lm, **options)
    return program.classifier.retriever.pool.examples, program.findings.pool


@pytest.mark.parametrize(
    ("bad", "fault"),
    [
        (lambda label: f"CLUES: {label}\nREASONING: So it is {label}.", "gave the label as a clue"),
        (lambda label: f"CLUES: invented words\nREASONING: So it is {label}.", "no clue from the text"),
        (lambda label: "CLUES: message\nREASONING:", "no reasoning"),
        (lambda label: Reply("CLUES: message\nREASONING: It says that", finish_reason="length"), "reasoning cut off"),
        (
            lambda label: f"CLUES: message\nREASONING: So it is {({'rent', 'food'} - {label}).pop()}.",
            "argued for another label",
        ),
    ],
)
@pytest.mark.parametrize("mends", [True, False])
def test_a_faulty_rationale_is_repaired_or_left_out_and_counted(serve, bad, fault, mends):
    def script(asked):
        faulty = " 0 " in asked.text and "LABEL" in asked.fields and not (mends and asked.body["temperature"])
        return bad(asked.fields["LABEL"]) if faulty else answer(asked, "rent")

    demos, report = pool_of(serve(script))
    assert (report.demos, report.repaired, report.left_out) == ((6, 2, 0) if mends else (4, 0, 2))
    assert report.faults == {fault: 2}
    assert all(demo.clues == ("message",) and argued_label(demo.reasoning, LABELS) == demo.label for demo in demos)


def test_an_interrupted_bootstrap_resumes(serve):
    stop = Reply("later", 429, {"Retry-After": "3600"})
    server = serve(lambda asked: stop if len(server.requests) == 6 else answer(asked, "rent"))
    with pytest.raises(ProviderStop):
        pool_of(server, threads=1)
    demos, _ = pool_of(server, threads=1)
    paid = Counter(asked.prompt for asked in server.requests)
    assert len(demos) == len(ROWS)
    assert sorted(paid.values())[-2:] == [1, 2]
