"""`report.html`, one page that needs no other file and runs no script, and a program folder's model card."""

import base64
import functools
import re
from collections.abc import Sequence

import jinja2

from carp.data import Question
from carp.report import plots
from carp.report.findings import Findings
from carp.report.text import describe_optimisation, describe_pool


@functools.cache
def pages() -> jinja2.Environment:
    loader = jinja2.PackageLoader("carp.report", "templates")
    environment = jinja2.Environment(loader=loader, autoescape=jinja2.select_autoescape(), trim_blocks=True)
    environment.globals["plots"] = plots
    environment.filters |= {
        "percent": "{:.1%}".format,
        "passages": passages,
        "pool": describe_pool,
        "optimisation": describe_optimisation,
        "plain": plain_markdown,
        "named": lambda label: ", ".join(map(str, label)) or "none" if isinstance(label, list) else label,
        "data_url": lambda svg: "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode(),
    }
    return environment


def render(question: Question, findings: Findings) -> str:
    return pages().get_template("report.html").render(question=question, found=findings)


def model_card(question: Question, findings: Findings, holds_texts: bool) -> str:
    return pages().get_template("card.md").render(question=question, found=findings, holds_texts=holds_texts)


def plain_markdown(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|#&~$])", r"\\\1", " ".join(str(text).split()))


def passages(text: str, clues: Sequence[str]) -> list[str]:
    """The text in pieces, of which every second one is a clue."""
    any_clue = "|".join(map(re.escape, sorted(filter(None, clues), key=len, reverse=True)))
    return re.split(rf"(?<![a-z])({any_clue})(?![a-z])", text) if any_clue else [text]
