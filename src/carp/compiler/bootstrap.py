"""Choose the training rows that serve as demos, and have the LM write their clues and reasoning."""

from collections import Counter
from collections.abc import Callable, Container
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np

from carp.data.task import first_words
from carp.programs.explainer import Rationale
from carp.progress import in_threads
from carp.report import PoolReport
from carp.retrievers import Example, Index
from carp.settings import Settings

CANDIDATES = 4000
"""Rows of one class that the choice looks at."""


def choose_pool(rows: Index, size: int, seed: int) -> list[int]:
    """Places of `size` rows, shared evenly among the classes.

    In a class, three in four stand for a cluster of its texts each. The others are its hard cases: the rows
    nearest to another class whose own neighbours still mostly agree with them, so they are not just mislabelled.
    """
    if size >= len(rows):
        return list(range(len(rows)))
    from sklearn.cluster import kmeans_plusplus

    rng, vectors = np.random.default_rng(seed), rows.vectors
    counts = Counter(rows.labels.tolist())
    quota = next(q for q in range(1, size + 1) if sum(min(q, count) for count in counts.values()) >= size)
    classes = []
    for label in counts:
        members = rng.permutation(np.flatnonzero(rows.labels == label))[:CANDIDATES]
        agreement = (rows.labels[rows.search(vectors[members], 17)[1]] == label).mean(1)
        hard = members[np.argsort(np.where(agreement > 0.5, agreement, 2 - agreement), kind="stable")]
        plain = members[agreement > 0.5] if (agreement > 0.5).sum() >= quota else members
        _, typical = kmeans_plusplus(vectors[plain], min(quota - quota // 4, len(plain)), random_state=seed)
        classes.append(list(dict.fromkeys([*plain[typical].tolist(), *hard.tolist()]))[:quota])
    return [at for at in chain(*zip_longest(*classes)) if at is not None][: max(size, len(classes))]


def bootstrap(
    rows: Index,
    size: int,
    explain: Callable[[str, int], Rationale],
    settings: Settings,
    report: PoolReport,
    retrieved: Callable[[Index], Container[Example]] | None = None,
) -> Index:
    """About `size` demos, or only those of them that would be `retrieved`. They are counted in `report`.

    Every finished call is cached, so an interrupted run resumes.
    """
    # A tenth more are lined up, to take the place of rows that are left out.
    places = choose_pool(rows, size + size // 10, settings.seed)
    size = max(size, len(set(rows.labels)))
    if retrieved:
        wanted = retrieved(rows.subset(places[:size]))
        places = [at for at in places if rows.examples[at] in wanted]
    demos: dict[int, Example] = {}
    faults = Counter(report.faults)
    tried = 0
    while batch := places[tried : tried + size - len(demos)]:
        examples = [rows.examples[at] for at in batch]
        rationales = in_threads(
            lambda row: explain(first_words(row.text, settings.demo_words), row.label),
            examples,
            settings.threads,
            "Writing clues and reasoning",
        )
        tried += len(batch)
        for at, example, rationale in zip(batch, examples, rationales, strict=True):
            faults.update(set(rationale.faults))
            if rationale.reasoning:
                demos[at] = replace(example, clues=tuple(rationale.clues), reasoning=rationale.reasoning)
                report.repaired += bool(rationale.faults)
    report.demos, report.left_out, report.faults = (
        report.demos + len(demos),
        report.left_out + tried - len(demos),
        dict(faults),
    )
    return Index(list(demos.values()), rows.vectors[list(demos)])
