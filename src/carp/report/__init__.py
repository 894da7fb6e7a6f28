"""What a compile found, for people: as a closing summary and as a web page."""

from carp.report.findings import Candidate, Case, Estimate, Findings, Metrics, Optimisation, PoolReport, Spread
from carp.report.page import model_card, render
from carp.report.text import describe_estimate, describe_metrics, describe_prediction, summarise

__all__ = [
    "Candidate",
    "Case",
    "Estimate",
    "Findings",
    "Metrics",
    "Optimisation",
    "PoolReport",
    "Spread",
    "describe_estimate",
    "describe_metrics",
    "describe_prediction",
    "model_card",
    "render",
    "summarise",
]
