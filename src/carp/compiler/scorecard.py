"""Put a finished program's score, and the rows worth showing, into its findings."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import dspy
import numpy as np

from carp import metrics
from carp.compiler.evaluation import evaluate, measure
from carp.compiler.held_out import HeldOut
from carp.compiler.program import Program
from carp.compiler.workshop import Workshop
from carp.data import Row, sample
from carp.lm import Meter
from carp.programs import ConceptZeroShot
from carp.report import Case
from carp.settings import LOCAL

SHOWN = 8
MAPPED = 160
REHEARSED = 200


def record_score(program: Program, shop: Workshop, held: HeldOut, seconds: float) -> None:
    """On the test rows. Without any, the held-out answers that the compile already has are reported."""
    findings = program.findings
    reasoned = [(row, program.prediction(verdict)) for row, verdict in shop.reasoned if verdict.reasoning]
    findings.reasoned = _best_first([_case(*pair) for pair in reasoned])[:SHOWN]
    rows: Sequence[Row] = sample(shop.task.test, shop.settings.limit, shop.settings.seed)
    if rows:
        (findings.metrics, predictions), findings.scored_on = evaluate(program, rows), "test rows"
    elif rows := held.rows:
        predictions = [program.prediction(program.abstain(verdict)) for verdict in held.verdicts]
        findings.metrics = measure(shop.question, rows, predictions, seconds)
        findings.scored_on = "held-out rows that also tuned it"
    else:
        return
    shop.scored = list(zip(rows, predictions, strict=True))
    cases = [_case(*pair) for pair in shop.scored]
    answered = [case for case in cases if case.prediction["status"] == "ok"]
    right = np.array([case.prediction["label"] == case.gold for case in answered])
    findings.reliability = metrics.reliability([case.prediction["confidence"] for case in answered], right)
    if not shop.question.multi_label:
        pairs = Counter(
            (str(row.label), str(p.label) if p.status == "ok" else f"({p.status})") for row, p in shop.scored
        )
        findings.confusion = sorted((*pair, count) for pair, count in pairs.items())
    asked = sample([(row.text, p.prompt_tokens) for row, p in shop.scored if p.prompt_tokens], REHEARSED, seed=0)
    if asked and not program.lm_name.startswith(LOCAL):
        findings.token_ratio = {program.lm_name: _token_ratio(program, dict(asked))}
    if concepts := program.part(ConceptZeroShot):
        findings.keyword_map = _keyword_map(concepts, cases)
    findings.examples = _best_first(cases)[:SHOWN]
    wrong = [
        case for case in cases if case.prediction["label"] != case.gold and case.prediction["status"] != "abstained"
    ]
    findings.errors = sorted(wrong, key=lambda case: -(case.prediction["confidence"] or 0))[:SHOWN]


def _token_ratio(program: Program, used: dict[str, int]) -> float:
    with Meter(rehearsal=True).running():
        pairs = [(real, p.prompt_tokens) for real, p in zip(used.values(), program.predict(used), strict=True)]
    expected = sum(rehearsed for _, rehearsed in pairs)
    return sum(real for real, rehearsed in pairs if rehearsed) / expected if expected else 1.0


def _keyword_map(program: ConceptZeroShot, cases: list[Case]) -> list[tuple[str, str, float, float]]:
    """The concept paper's Figure 4. A keyword belongs to the label whose texts weigh it most."""
    from sklearn.manifold import TSNE

    weights: dict[str, Counter[str]] = defaultdict(Counter)
    rows = Counter(str(case.gold) for case in cases)
    for case in cases:
        for word, weight in case.prediction["keywords"].items():
            weights[word][str(case.gold)] += weight / rows[str(case.gold)]
    leads: dict[str, Counter[str]] = defaultdict(Counter)
    for word, by_label in weights.items():
        (label, first), (_, second) = [*by_label.most_common(2), ("", 0)][:2]
        leads[label][word] = first - second
    chosen = [
        (word, label) for label in sorted(leads) for word, _ in leads[label].most_common(MAPPED // len(leads) + 1)
    ]
    if len(chosen) < 10:
        return []
    vectors = program.space.words.unit([word for word, _ in chosen])
    places = TSNE(perplexity=min(15, len(chosen) // 3), init="random", random_state=0).fit_transform(vectors)
    return [(*pair, round(x, 2), round(y, 2)) for pair, (x, y) in zip(chosen, places.tolist(), strict=True)]


def _case(row: Row, prediction: dspy.Prediction) -> Case:
    return Case(
        text=row.text[:1000],
        gold=list(row.label) if isinstance(row.label, tuple) else row.label,
        prediction={**prediction},
    )


def _best_first(cases: list[Case]) -> list[Case]:
    return sorted(cases, key=lambda case: (case.prediction["label"] != case.gold, not case.prediction["reasoning"]))
