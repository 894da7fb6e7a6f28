"""All prompt wording: the three ways to classify, and the two steps that explain a known label."""

from carp.signatures.classify import ClueReasonLabel, Direct, StepByStep
from carp.signatures.rationales import ENTAILMENT, RELIABILITY, WORKED_EXAMPLES, FindClues, GiveReasoning
from carp.signatures.specialise import list_options, specialise

__all__ = [
    "ENTAILMENT",
    "RELIABILITY",
    "WORKED_EXAMPLES",
    "ClueReasonLabel",
    "Direct",
    "FindClues",
    "GiveReasoning",
    "StepByStep",
    "list_options",
    "specialise",
]
