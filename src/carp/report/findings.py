"""What a compile measured: the records behind the summary, `metrics.json` and `report.html`."""

import statistics
from typing import Any

from pydantic import BaseModel

from carp.data import Value


class Spread(BaseModel):
    """Accuracy with each template alone, as the concept paper reports it."""

    accuracy: dict[str, float]
    mean: float
    deviation: float

    @classmethod
    def of(cls, accuracy: dict[str, float]) -> Spread:
        values = list(accuracy.values())
        return cls(accuracy=accuracy, mean=statistics.fmean(values), deviation=statistics.pstdev(values))


class Metrics(BaseModel):
    """For the scored rows alone. A row with no label counts as wrong, unless it is out of scope and abstains."""

    accuracy: float
    accuracy_interval: tuple[float, float]
    macro_f1: float
    micro_f1: float | None = None
    """In a multi-label task, where `accuracy` is that of whole sets of labels."""
    calibration_error: float | None
    rows: int
    statuses: dict[str, int]
    decided_by: dict[str, int]
    lm_share: float
    prompt_tokens: int
    """In all, whether or not the cache answered."""
    seconds: float
    templates: Spread | None = None
    answered_accuracy: float | None = None
    """Among the rows that got a label, if some abstained."""
    in_scope_accuracy: float | None = None
    out_of_scope_abstained: float | None = None


class Candidate(BaseModel):
    """A program that `auto` measured on held-out rows."""

    name: str
    lm_share: float
    prompt_tokens: float
    """For each row."""
    accuracy: float
    gain_interval: tuple[float, float]
    """The paired 95% interval of its gain over the encoder alone."""
    chosen: bool


class Optimisation(BaseModel):
    optimizer: str
    before: str
    after: str = ""
    """Empty if nothing usable was proposed."""
    rows: int = 0
    """That the optimiser did not see."""
    accuracy: tuple[float, float] = (0.0, 0.0)
    """On those, before and after."""
    gain_interval: tuple[float, float] = (0.0, 0.0)
    kept: bool = False


class PoolReport(BaseModel):
    demos: int = 0
    repaired: int = 0
    left_out: int = 0
    faults: dict[str, int] = {}
    """For each kind of fault, the rows that had it."""


class Case(BaseModel):
    """A scored row, to show."""

    text: str
    gold: Value | list[Value] | None
    prediction: dict[str, Any]


class Findings(BaseModel):
    task: str
    program: str = ""
    """What was built, in words."""
    notes: list[str] = []
    pool: PoolReport | None = None
    optimisation: Optimisation | None = None
    candidates: list[Candidate] = []
    reasoned: list[Case] = []
    """CARP's own answers on some hard held-out rows."""
    scored_on: str = ""
    metrics: Metrics | None = None
    examples: list[Case] = []
    errors: list[Case] = []
    seconds: float = 0.0
    dollars: float | None = None
    token_ratio: dict[str, float] = {}
    """For an API model, the tokens that the scored rows took over those that a dry run expected of them."""
    confusion: list[tuple[str, str, int]] = []
    """A gold label, a predicted one, and their rows."""
    reliability: list[tuple[float, float, int]] = []
    """The confidence, accuracy and rows of each bin of confidence."""
    keyword_map: list[tuple[str, str, float, float]] = []
    """A keyword, the label of the texts that draw it, and its place."""

    def worst_confusions(self, count: int) -> list[tuple[str, str, int]]:
        return sorted((cell for cell in self.confusion if cell[0] != cell[1]), key=lambda cell: -cell[2])[:count]


class Estimate(BaseModel):
    """What a compile or a job would take, if no answer is in the cache."""

    basis: str
    requests: int
    prompt_tokens: int
    completion_tokens: int
    dollars: float | None
    """None for a model with no known price."""
    most_dollars: float | None = None
    """If `auto` finds that the LM helps wherever it is tried."""
    seconds: float
