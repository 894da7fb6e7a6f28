"""The encoder answers what it is sure of. The rest goes to the LM, and their scores are fused."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from pydantic import BaseModel

from carp.calibration import Calibration
from carp.programs.base import Classifier, Pending, Verdict, then
from carp.programs.encoder import EncoderClassifier
from carp.programs.prompted import Prompted


class Routing(BaseModel):
    gate: float
    """The encoder's confidence below which a row goes to the LM."""
    fusion: Calibration = Calibration(weights=(1.0, 1.0))
    """Of the encoder's scores and the LM's."""
    fingerprint: str = ""
    """Of the LM and the prompt that the fusion was fitted for."""


class Cascade(Classifier):
    def __init__(self, encoder: EncoderClassifier, prompted: Prompted, routing: Routing) -> None:
        super().__init__(encoder.question)
        self.encoder, self.prompted, self.routing = encoder, prompted, routing
        self.threads = prompted.threads

    def begin(self, texts: Sequence[str], title: str | None = None) -> list[Pending]:
        verdicts = self.encoder.begin(texts, title)
        rows: list[Pending] = [*verdicts]
        if unsure := [at for at, verdict in enumerate(verdicts) if verdict.confidence < self.routing.gate]:
            hints = np.array([verdicts[at].scores for at in unsure])
            for at, opinion in zip(unsure, self.prompted.consult([texts[at] for at in unsure], hints), strict=True):
                rows[at] = then(opinion, partial(self._fuse, texts[at], verdicts[at]))
                if self.prompted.explainer:
                    rows[at] = self.prompted.explainer.explained(texts[at], rows[at])
        return rows

    def _fuse(self, text: str, verdict: Verdict, opinion: Verdict) -> Verdict:
        """Where the LM gives no answer, the encoder's stands."""
        verdict.prompt_tokens += opinion.prompt_tokens
        verdict.details += opinion.details
        if verdict.scores is None or opinion.scores is None:
            return verdict
        fitted = self.routing.fingerprint == self.prompted.fingerprint()
        fusion = self.routing.fusion if fitted else Routing(gate=0).fusion
        verdict.scores, verdict.calibrated = fusion(verdict.scores, opinion.scores), fitted and verdict.calibrated
        verdict.decided_by, verdict.basis, verdict.votes = "fusion", f"encoder and {opinion.basis}", opinion.votes
        verdict.clues = self.encoder.clues(text, verdict.label)
        if opinion.label == verdict.label and opinion.reasoning:
            verdict.clues, verdict.reasoning = opinion.clues or verdict.clues, opinion.reasoning
        return verdict
