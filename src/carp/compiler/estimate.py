"""What a compile would take. Each kind of request is rehearsed on a sample, and counted as the compile would."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import dspy
import numpy as np

from carp.compiler import named, panel, selection, teachers
from carp.compiler.auto import has_few_labels
from carp.compiler.workshop import Workshop
from carp.data import sample
from carp.data.task import distinct, hold_out
from carp.lm import Meter, Usage, local_engine
from carp.programs import PROMPTED, Asker, Prompted
from carp.programs.asking import ROUND
from carp.report import Estimate
from carp.retrievers import RandomEncoder, Retriever

SAMPLED = 200
API_SECONDS, API_TOKENS_A_SECOND = 0.7, 60.0
"""Assumed of a provider, as timing one would cost money."""
TRAINING_COST = 3.3
"""Of a token, beside only reading it."""


@dataclass
class Cost:
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0

    def add(self, other: Cost, times: float = 1) -> None:
        self.usage.add(other.usage, times)
        self.seconds += times * other.seconds

    def estimate(
        self, basis: str, model: str, price: str | tuple[float, float] | None, most: Cost | None = None
    ) -> Estimate:
        known = Meter.for_model(model, None, price).price(model)
        dollars = [known and known.of(c.usage.prompt_tokens, c.usage.completion_tokens) for c in (self, most or self)]
        return Estimate(
            basis=basis,
            **{name: round(count) for name, count in vars(self.usage).items()},
            dollars=dollars[0] if self.usage.requests else 0.0,
            most_dollars=dollars[1] if most else None,
            seconds=self.seconds,
        )


def rehearse(asker: Asker, work: Callable[[], object], trial: Callable[[], object]) -> Cost:
    """The cost of `work`, with nothing sent. A local model is free, so its speed is measured once, on `trial`."""
    with Meter(rehearsal=True).running() as meter:
        work()
    usage = meter.usage
    if not (usage.requests and asker.default and (engine := local_engine(asker.default))):
        waited = usage.requests * API_SECONDS + usage.completion_tokens / API_TOKENS_A_SECOND
        return Cost(usage, waited / asker.settings.threads)
    if not asker.seconds_a_token:
        engine.load()
        with Meter().running() as timed, dspy.context(**{ROUND: time.time()}):  # or the cache would answer
            started = time.perf_counter()
            trial()
        asker.seconds_a_token = (time.perf_counter() - started) / (timed.usage.prompt_tokens or np.inf)
    return Cost(usage, usage.prompt_tokens * asker.seconds_a_token)


def estimate(shop: Workshop, price: str | tuple[float, float] | None) -> Estimate:
    settings, task = shop.settings, shop.task
    test = [row.text for row in sample(task.test, settings.limit, settings.seed)]
    cost, most = Cost(seconds=_encoder_seconds(shop, test)), None
    if settings.program in PROMPTED or (task.train and settings.retriever != "finetuned"):
        program, pool = _prompted(shop, settings.program if settings.program in PROMPTED else "carp")
        held = [row.text for row in hold_out(task, named.HELD_SHARE, named.MOST_HELD, settings.seed)[1]]
        calibrating = named.MOST_HELD if settings.target_accuracy else settings.calibration_rows
        for step in (pool, _asking(program, held[:calibrating]), _asking(program, test), _optimising(shop, program)):
            cost.add(step)
    elif settings.program == "auto" and not task.question.multi_label:
        most = Cost()
        for usually, at_most in _auto(shop, test):
            cost.add(usually)
            most.add(at_most)
    basis = f"{len(task.train):,} training rows and {len(test):,} test rows"
    return cost.estimate(basis, settings.lm, price, most)


def _auto(shop: Workshop, test: list[str]) -> list[tuple[Cost, Cost]]:
    """Each step's usual cost, and its cost if the compile finds that the LM helps wherever it is tried."""
    settings, task, direct = shop.settings, shop.task, teachers.direct_program(shop)
    steps = []
    if texts := panel.texts_to_learn(shop, task.unlabelled):
        texts = [teachers.excerpt(text) for text in texts[: panel.TRIAL_ROWS + int(panel.UNSURE_SHARE * len(texts))]]
        taught = _asking(direct, texts[: teachers.affordable(texts, settings.teacher_tokens, settings.context)])
        steps.append((taught, taught))
    if not task.train:
        return steps or [(_asking(direct, test, 0.5), _asking(direct, test))]
    carp, pool = _prompted(shop, "carp")
    rows, held = hold_out(task, 0 if has_few_labels(shop) else named.HELD_SHARE, named.MOST_HELD, settings.seed)
    texts, optimising = [row.text for row in held or rows], _optimising(shop, carp)
    first = selection.first_trial(len(texts), settings)
    share = 1.0 if selection.wants_the_best(settings, len(texts)) else selection.SHARES[1]
    # The share of the pool that the first trial would draw, if its demos were random.
    drawn, size = Cost(), len(rows) if settings.pool == "all" else min(len(rows), settings.pool)
    drawn.add(pool, 1 if settings.optimizer else 1 - max(0, 1 - settings.k / size) ** first)
    return [
        *steps,
        (drawn, pool),
        (optimising, optimising),
        (_asking(carp, texts[:first]), _asking(carp, texts[: 4 * first])),
        (_asking(direct, texts, share), _asking(direct, texts)),
        (_asking(direct, test, share), _asking(carp, test)),
    ]


def _prompted(shop: Workshop, kind: str) -> tuple[Prompted, Cost]:
    """A program with random demos and made-up rationales, and the cost of writing real ones for its pool."""
    settings, rows = shop.settings, distinct(shop.task.train)
    index = shop.index(sample(rows, SAMPLED // 2, settings.seed), RandomEncoder(settings.seed))
    retriever = Retriever(RandomEncoder(settings.seed), index) if rows else None
    programs: list[Prompted] = []
    sampled = rehearse(
        shop.asker,
        lambda: programs.append(shop.prompted(kind, retriever)),
        lambda: [shop.explainer.explain(row.text[:300], row.label) for row in index.examples[:4]],
    )
    pool = Cost()
    if retriever and retriever.pool:
        pool.add(sampled, min(len(rows), len(rows) if settings.pool == "all" else settings.pool) / len(retriever.pool))
    return programs[0], pool


def _asking(program: Prompted, texts: Sequence[str], share: float = 1.0) -> Cost:
    cost, tried = Cost(), sample(texts, SAMPLED, seed=0)
    if tried:
        hints = np.zeros((len(tried), len(program.question.labels)))
        work, trial = partial(program.opinions, tried, hints), partial(program.opinions, tried[:8], hints[:8])
        cost.add(rehearse(program.asker, work, trial), share * len(texts) / len(tried))
    return cost


def _optimising(shop: Workshop, program: Prompted) -> Cost:
    """The budget, and about half as much again to check the result. Reflection is left out."""
    texts = [row.text for row in (shop.task.dev or shop.task.train)[:SAMPLED]] if shop.settings.optimizer else []
    return _asking(program, texts, 1.5 * shop.settings.optimizer_budget / max(len(texts), 1))


def _encoder_seconds(shop: Workshop, test: list[str]) -> float:
    settings, train = shop.settings, [row.text for row in shop.task.train]
    texts = [*train, *panel.texts_to_learn(shop, shop.task.unlabelled), *test]
    if not texts or (settings.program in PROMPTED and (settings.retriever == "random" or not settings.k or not train)):
        return 0.0
    encoder = shop.pretrained(shop.encoder_for(train))
    ids = encoder.tokenize(sample(texts, 64, seed=0))
    encoder.embed_tokens(ids[:1])
    started = time.perf_counter()
    encoder.embed_tokens(ids)
    seconds = (time.perf_counter() - started) / len(ids)
    learnt = 0.0
    if settings.retriever == "finetuned" and not (settings.program == "auto" and has_few_labels(shop)):
        affordable = (settings.training.token_budget or np.inf) / np.mean(list(map(len, ids)))
        learnt = min(settings.training.epochs * len(train), float(affordable))
    return seconds * (len(texts) + TRAINING_COST * learnt)
