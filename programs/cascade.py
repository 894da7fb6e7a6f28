"""The encoder answers what it is sure of. The rest goes to the LM, and their scores are fused."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from carp.calibration import Calibration
from carp.programs.base import Classifier, Verdict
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

    def judge(self, texts: Sequence[str], title: str | None = None) -> list[Verdict]:
        verdicts = self.encoder.judge(texts, title)
        unsure = [at for at, verdict in enumerate(verdicts) if verdict.confidence < self.routing.gate]
        if not unsure:
            return verdicts
        hard, first = [texts[at] for at in unsure], [verdicts[at] for at in unsure]
        second = self.prompted.opinions(hard, np.array([v.scores for v in first]), title and "Asking the LM")
        fitted = self.routing.fingerprint == self.prompted.fingerprint()
        for text, verdict, opinion in zip(hard, first, second, strict=True):
            self._fuse(text, verdict, opinion, fitted)
        if explainer := self.prompted.explainer:
            explainer.complete(hard, first)
        return verdicts

    def _fuse(self, text: str, verdict: Verdict, opinion: Verdict, fitted: bool) -> None:
        """Where the LM gives no answer, the encoder's stands."""
        verdict.prompt_tokens += opinion.prompt_tokens
        verdict.details += opinion.details
        if verdict.scores is None or opinion.scores is None:
            return
        fusion = self.routing.fusion if fitted else Routing(gate=0).fusion
        verdict.scores, verdict.calibrated = fusion(verdict.scores, opinion.scores), fitted and verdict.calibrated
        verdict.decided_by, verdict.basis, verdict.votes = "fusion", f"encoder and {opinion.basis}", opinion.votes
        verdict.clues = self.encoder.clues(text, verdict.label)
        if opinion.label == verdict.label and opinion.reasoning:
            verdict.clues, verdict.reasoning = opinion.clues or verdict.clues, opinion.reasoning
