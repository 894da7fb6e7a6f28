"""`report.html`: one page that needs no other file and runs no script."""

import re
from collections.abc import Sequence

import jinja2

from carp.data import Question
from carp.report.findings import Findings
from carp.report.text import describe_pool


def render(question: Question, findings: Findings) -> str:
    pages = jinja2.Environment(loader=jinja2.PackageLoader("carp.report", "."), autoescape=True, trim_blocks=True)
    pages.filters |= {"percent": "{:.1%}".format, "passages": passages, "pool": describe_pool}
    return pages.get_template("report.html").render(question=question, found=findings)


def passages(text: str, clues: Sequence[str]) -> list[str]:
    """The text in pieces, of which every second one is a clue."""
    longest_first = sorted(filter(None, clues), key=len, reverse=True)
    return (
        re.split(rf"(?<![a-z])({'|'.join(map(re.escape, longest_first))})(?![a-z])", text) if longest_first else [text]
    )
