"""What labelling a table would take, from a sample of its distinct texts."""

import heapq
import time
from collections.abc import Sequence
from functools import partial

from carp.compiler.estimate import Cost, rehearse
from carp.compiler.program import Program
from carp.data.sources import Source, text_records
from carp.journal import key_of
from carp.lm import Meter
from carp.programs.base import finish
from carp.report import Estimate

MOST_SAMPLED = 2000
STEP = 250
ENOUGH_REQUESTS = 400
"""With so many, the share of rows that go to the LM is known to about a twentieth of itself."""


def estimate_labelling(
    program: Program,
    source: Source,
    text_column: str | Sequence[str] | None = None,
    *,
    explain: bool = False,
    price: str | tuple[float, float] | None = None,
) -> Estimate:
    """Makes no paid call."""
    keys: set[bytes] = set()
    kept: list[tuple[bytes, str]] = []
    for text, _ in text_records(source, program.columns(text_column)):
        if text and (key := key_of(text)) not in keys:  # the highest keys are a random sample
            keys.add(key)
            (heapq.heappush if len(kept) < MOST_SAMPLED else heapq.heappushpop)(kept, (key, text))
    texts, cost, sampled = [text for _, text in sorted(kept)], Cost(), 0
    with Meter(rehearsal=True).running():
        program.predict(texts[:2])  # loading is no part of the time for a row
    while sampled < len(texts) and cost.usage.requests < ENOUGH_REQUESTS:
        step = texts[sampled : sampled + STEP]
        started = time.perf_counter()
        rows = program.begin(step, explain=explain)
        cost.seconds += time.perf_counter() - started
        sampled += len(step)
        if not (program.asks_lm or explain):
            break
        if asked := [text for text, row in zip(step, rows, strict=True) if callable(row)]:
            trial = partial(program.predict, asked[:8], explain=explain)
            cost.add(rehearse(program.explainer.asker, partial(finish, rows, 1), trial))
    total = Cost()
    total.add(cost, len(keys) / max(sampled, 1))
    ratio = program.findings.token_ratio.get(program.lm_name, 1.0)
    total.usage.prompt_tokens *= ratio
    total.usage.completion_tokens *= ratio
    basis = f"{len(keys):,} distinct texts, from a sample of {sampled:,}"
    return total.estimate(basis, program.lm_name, price)
