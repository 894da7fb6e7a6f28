"""What a compile found, for people: as a closing summary and as a web page."""

from carp.report.findings import Candidate, Case, Findings, Metrics, PoolReport, Spread
from carp.report.page import render
from carp.report.text import describe_metrics, describe_prediction, summarise

__all__ = [
    "Candidate",
    "Case",
    "Findings",
    "Metrics",
    "PoolReport",
    "Spread",
    "describe_metrics",
    "describe_prediction",
    "render",
    "summarise",
]
