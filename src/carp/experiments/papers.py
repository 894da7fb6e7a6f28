"""The two papers' tables. Their figures are accuracies in percent, with text-davinci-003 in the CARP paper."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from carp.experiments.grid import Cell, Grid
from carp.progress import note

Asked = Mapping[str, Any]

PROMPTS = {"vanilla": "Vanilla", "cot": "CoT", "carp": "CARP"}
SAMPLERS = {"random": "random", "simcse": "frozen", "finetuned": "fine-tuned"}
EXACT: Asked = {"share_demos": False}
ONE_RUN = {**EXACT, "program": "carp", "votes": 1}
CLUE_TYPES = ("keywords and phrases", "contextual information", "semantic relations", "tones", "references")


def _figures(figures: Sequence[float], tasks: str = "sst2 agnews r8 r52 mr") -> dict[str, float]:
    return dict(zip(tasks.split(), figures, strict=False))


TABLE_2 = {
    "zero-shot": [
        (91.55, 90.72, 90.19, 89.06, 88.69),
        (92.11, 91.25, 90.48, 91.24, 89.37),
        (93.01, 92.60, 91.75, 91.80, 89.94),
    ],
    "random": [
        (92.36, 91.74, 91.58, 91.56, 89.15),
        (94.56, 95.02, 92.49, 92.03, 89.91),
        (96.20, 95.18, 97.60, 96.19, 90.03),
    ],
    "simcse": [
        (93.90, 93.50, 94.36, 92.40, 89.59),
        (94.21, 94.28, 95.07, 92.98, 90.27),
        (95.69, 95.25, 97.83, 96.27, 90.74),
    ],
    "finetuned": [
        (94.01, 94.14, 95.57, 95.79, 90.90),
        (95.48, 94.89, 95.59, 95.89, 90.17),
        (96.80, 95.99, 98.29, 96.82, 91.90),
    ],
}
TABLE_4 = {
    "encoder": [
        (51.52, 21.87, 11.29, 38.29, 51.20),
        (52.31, 38.19, 48.19, 39.10, 52.11),
        (53.89, 40.08, 60.18, 59.18, 53.58),
        (70.49, 50.18, 70.70, 67.19, 68.29),
        (90.30, 78.09, 88.68, 81.53, 88.37),
    ],
    "vanilla": [
        (90.15, 89.47, 89.15, 89.15, 86.04),
        (90.36, 89.63, 90.27, 90.04, 88.68),
        (91.70, 90.54, 91.70, 90.29, 88.99),
        (93.86, 93.02, 94.00, 91.88, 89.80),
        (94.68, 94.79, 94.91, 92.06, 90.18),
    ],
    "cot": [
        (89.66, 89.66, 90.49, 89.46, 86.26),
        (90.19, 90.16, 90.88, 90.02, 89.00),
        (90.80, 91.70, 91.81, 90.73, 90.01),
        (94.42, 94.86, 95.42, 93.20, 90.16),
        (94.89, 95.28, 95.75, 94.12, 90.89),
    ],
    "carp": [
        (90.48, 90.16, 90.23, 90.82, 86.54),
        (91.07, 90.94, 91.03, 91.00, 87.19),
        (91.77, 91.07, 91.77, 95.85, 89.63),
        (94.03, 94.08, 95.56, 94.36, 90.01),
        (95.20, 95.48, 96.67, 96.27, 91.20),
    ],
}
TABLE_11 = {
    "sst2": {"reliability": 96.18, "perplexity": 3.89, "entailment": 95.20},
    "r8": {"reliability": 95.34, "perplexity": 3.29, "entailment": 94.55},
}


def main(asked: Asked) -> Grid:
    cells = []
    for sampler, rows in TABLE_2.items():
        demos = {"retriever": sampler} if sampler in SAMPLERS else {"k": 0}
        series = f"{SAMPLERS[sampler]} sampler" if sampler in SAMPLERS else sampler
        for (program, name), figures in zip(PROMPTS.items(), rows, strict=True):
            cells.append(Cell(series, name, {"program": program, "votes": 1, **demos}, _figures(figures)))
    voting = {"program": "carp", "retriever": "finetuned", "votes": 5}
    weighted, baseline = _figures((97.39, 96.40, 98.78, 96.95, 92.39)), _figures((95.99, 95.55, 97.76, 96.42, 91.16))
    cells += [
        Cell(series, "CARP, majority vote", voting | {"vote": "majority"}),
        Cell(series, "CARP, weighted vote", voting | {"vote": "weighted"}, weighted),
        Cell("supervised", "encoder", {"program": "encoder"}, baseline),
    ]
    return Grid("Prompts and samplers (CARP, Table 2)", cells, EXACT)


def low_resource(asked: Asked) -> Grid:
    cells = [
        Cell(PROMPTS.get(program, program), str(size), {"program": program, "per_class": size}, _figures(figures))
        for program, rows in TABLE_4.items()
        for size, figures in zip((16, 128, 256, 512, 1024), rows, strict=True)
    ]
    return Grid("Labelled rows a class (CARP, Table 4)", cells, ONE_RUN | {"retriever": "simcse"})


def domain(asked: Asked) -> Grid:
    """The user's task or files, and another built-in task with the same labels."""
    own = asked.get("task")
    other = asked.get("other_task") or ("sst2" if own == "yelp" else "yelp")
    foreign = {"task": other, "train": None, "dev": None}
    runs = {
        (own, own): {},
        (other, own): foreign | ({} if asked.get("test") else {"test_task": own}),
        (other, other): foreign | {"test": None},
        (own, other): {"test": None, "test_task": other},
    }
    pairs: list[tuple[Any, Any]] = [("sst2", "sst2"), ("yelp", "sst2"), ("yelp", "yelp"), ("sst2", "yelp")]
    table = {"encoder": (95.99, 88.78, 96.04, 92.38), "carp": (96.80, 96.29, 96.32, 95.94)}
    cells = [
        Cell(
            f"{PROMPTS.get(program, program)} on {tested or 'your rows'}",
            f"from {learnt or 'your rows'}",
            {"program": program, **options},
            {str(own): figures[pairs.index((learnt, tested))]} if (learnt, tested) in pairs else {},
        )
        for program, figures in table.items()
        for (learnt, tested), options in runs.items()
    ]
    return Grid("Learning in one domain and testing in another (CARP, Table 5)", cells, ONE_RUN)


def demos(asked: Asked) -> Grid:
    """The paper gives these as plots; its figures for 0 and 16 demos are those of Table 2."""
    cells = [
        Cell(
            f"{PROMPTS[program]}, {name} sampler",
            str(k),
            {"program": program, "retriever": sampler, "k": k},
            _figures(TABLE_2[sampler if k else "zero-shot"][at] if k in (0, 16) else ()),
        )
        for at, program in ((0, "vanilla"), (2, "carp"))
        for sampler, name in SAMPLERS.items()
        for k in (0, 2, 4, 8, 16)
    ]
    return Grid("The number of demos (CARP, Figures 3 and 4)", cells, ONE_RUN)


def _ablation(title: str, option: str, rows: Mapping[str, tuple[Any, ...]], **base: Any) -> Callable[[Asked], Grid]:
    """Each row has the option's value, then the paper's figures for SST-2 and R8."""
    cells = [Cell("", name, {option: value}, _figures(rest, "sst2 r8")) for name, (value, *rest) in rows.items()]
    return lambda asked: Grid(title, cells, ONE_RUN | base)


def order(asked: Asked) -> Grid:
    table = {"low-to-high": (96.39, 96.80), "high-to-low": (95.22, 96.71), "random": (95.39, 95.99)}
    cells = [
        Cell(f"{SAMPLERS[sampler]} sampler", name, {"retriever": sampler, "demo_order": name}, {"sst2": figures[at]})
        for at, sampler in enumerate(("simcse", "finetuned"))
        for name, figures in table.items()
    ]
    return Grid("The order of demos (CARP, Table 10)", cells, ONE_RUN)


def rationale_quality(asked: Asked) -> Grid:
    title = "The quality of bootstrapped reasoning, model-judged (CARP, Table 11)"
    return Grid(title, [Cell("", "CARP", {"program": "carp"})], ONE_RUN | {"retriever": "random"}, True)


def concepts(asked: Asked) -> Grid:
    tasks = "sst2 yelp agnews dbpedia"
    cells = [
        Cell("", "the concept method", {}, _figures((80.62, 89.69, 81.86, 73.77), tasks)),
        Cell("", "probabilities as weights", {"keyword_weights": "probability"}, _figures(WITHOUT_WEIGHTS, tasks)),
        Cell("", "plain verbalizer", {"verbalizer": True}, _figures((64.56, 72.63, 69.52, 56.32), tasks)),
    ]
    if glove := asked.get("glove"):
        cells.append(Cell("", "GloVe for the graph", {"vectors": glove}, _figures((77.58, 86.61, 62.35, 58.19), tasks)))
    else:
        note("The ablation with GloVe is left out. Give its vectors with --glove FILE.")
    title = "The concept method: the mean over templates (its Tables 2 and 3)"
    return Grid(title, cells, {"program": "concepts", "preset": "paper"})


WITHOUT_WEIGHTS = (79.42, 88.82, 81.65, 72.59)
TABLE_9 = ((96.21, 96.91), (96.23, 97.10), (96.30, 97.38), (96.40, 97.35), (96.50, 97.19))

EXPERIMENTS: dict[str, Callable[[Asked], Grid]] = {
    "main": main,
    "low-resource": low_resource,
    "domain": domain,
    "demos": demos,
    "components": _ablation(
        "The parts of a demo (CARP, Table 7)",
        "demos_without",
        {
            "all parts": (None, 96.80, 98.29),
            "without text": ("text", 92.28, 94.18),
            "without clues": ("clues", 95.48, 95.29),
            "without reasoning": ("reasoning", 95.72, 97.82),
            "without label": ("label", 96.53, 98.18),
        },
    ),
    "label-words": _ablation(
        "Label words (CARP, Table 8)",
        "label_words",
        {
            "the labels' names": ("names", 96.86),
            "positions": ("positions", 95.66),
            "synonyms": ("synonyms", 96.27),
            "flipped": ("flipped", 64.63),
            "random words": ("random", 95.06),
            "special tokens": ("special", 96.65),
        },
        calibration_rows=0,  # removing each label's bias would hide what its word does
    ),
    "clue-types": _ablation(
        "The kinds of clue that a prompt names (CARP, Table 9)",
        "clue_types",
        {"all kinds": (CLUE_TYPES, 96.80, 98.29)}
        | {
            f"without {kind}": (tuple(other for other in CLUE_TYPES if other != kind), *figures)
            for kind, figures in zip(CLUE_TYPES, TABLE_9, strict=True)
        },
    ),
    "order": order,
    "temperature": _ablation(
        "The temperature of three votes (CARP, appendix B.2)",
        "temperature",
        {str(step / 5): (step / 5, figure) for step, figure in enumerate((96.39, 96.48, 96.40, 96.59, 96.68, 96.70))},
        votes=3,
    ),
    "rationale-quality": rationale_quality,
    "concepts": concepts,
}
