"""Clues and then reasoning for a text whose label is known (section 4.2.1 of the CARP paper)."""

from dataclasses import dataclass, field
from functools import partial

import dspy

from carp.data import Question
from carp.programs.asking import Asker
from carp.programs.base import Pending, Verdict, then
from carp.programs.evidence import backs, quotations, whole_sentences
from carp.signatures import WORKED_EXAMPLES, FindClues, GiveReasoning, specialise

TRIES = 3
UNEXPLAINED = "the LM wrote no reasoning that backs this label"


@dataclass
class Rationale:
    """Usable if it has both clues and reasoning. `faults` names what had to be mended or written again."""

    clues: list[str] = field(default_factory=list)
    reasoning: str = ""
    faults: list[str] = field(default_factory=list)
    prompt_tokens: int = 0


class Explainer(dspy.Module):
    def __init__(self, question: Question, asker: Asker) -> None:
        super().__init__()
        self.labels, self.asker = question.labels, asker
        self.find_clues = dspy.Predict(specialise(FindClues, question))
        self.give_reasoning = dspy.Predict(specialise(GiveReasoning, question))

    def explain(self, text: str, label: int) -> Rationale:
        rationale = Rationale()
        inputs = {"text": text, "label": self.labels[label].wording}

        def write(predictor: dspy.Predict, name: str, retry: int) -> str:
            [run] = self.asker.ask(predictor, WORKED_EXAMPLES, inputs, retry=retry)
            rationale.prompt_tokens += run.prompt_tokens
            return run.fields.get(name, "")

        for retry in range(TRIES):
            quoted = quotations(write(self.find_clues, "clues", retry), text)
            rationale.clues = [clue for clue in quoted if self.labels.meant_by(clue) != label]
            if rationale.clues != quoted or not quoted:
                rationale.faults.append("gave the label as a clue" if quoted else "no clue from the text")
            if rationale.clues:
                break
        inputs["clues"] = "; ".join(rationale.clues)
        for retry in range(TRIES if rationale.clues else 0):
            written = write(self.give_reasoning, "reasoning", retry)
            reasoning = whole_sentences(written)
            if reasoning != " ".join(written.split()) or not written:
                rationale.faults.append("reasoning cut off" if written else "no reasoning")
            if backs(reasoning, label, self.labels):
                rationale.reasoning = reasoning
                break
            if reasoning:
                rationale.faults.append("argued for another label")
        return rationale

    def explained(self, text: str, row: Pending) -> Pending:
        """If a row gets a label and no reasoning, write clues and reasoning for it, and mark them so.

        Of several labels, the likeliest is explained.
        """
        return then(row, partial(self._complete, text))

    def _complete(self, text: str, verdict: Verdict) -> Pending:
        scores = verdict.scores
        if scores is None or verdict.chosen == [] or verdict.reasoning or UNEXPLAINED in verdict.details:
            return verdict

        def write() -> Verdict:
            rationale = self.explain(text, max(verdict.chosen or [verdict.label], key=scores.__getitem__))
            verdict.prompt_tokens += rationale.prompt_tokens
            verdict.clues = rationale.clues or verdict.clues
            verdict.reasoning, verdict.explained_afterwards = rationale.reasoning, bool(rationale.reasoning)
            if not rationale.reasoning:
                verdict.details.append(UNEXPLAINED)
            return verdict

        return write
