"""An experiment's result, as Markdown, LaTeX, a plot and a page."""

import re
from pathlib import Path

from pydantic import BaseModel

from carp.report import plots
from carp.report.page import pages, plain_markdown
from carp.storage import atomically

LATEX = {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "<": "$<$", ">": "$>$", "±": r"$\pm$"}


class Line(BaseModel):
    series: str
    point: str
    value: float
    rows: int
    interval: tuple[float, float] = (0.0, 1.0)
    percent: bool = True
    paper: float | None = None
    """As the paper prints it."""
    baseline: str = ""
    gain: tuple[float, float] | None = None
    """Over the baseline on the same rows, and half of its 95% interval."""
    tokens: float | None = None

    @property
    def name(self) -> str:
        return ", ".join(filter(None, (self.series, self.point)))

    @property
    def scaled(self) -> tuple[float, float, float]:
        """The value and its interval, as they are printed."""
        scale = 100 if self.percent else 1
        return scale * self.value, scale * self.interval[0], scale * self.interval[1]


class Table(BaseModel):
    title: str
    method: str
    lines: list[Line]

    def cells(self) -> list[list[str]]:
        """With a header, and without columns that are empty."""
        columns = {
            "Setting": [line.name for line in self.lines],
            "Ours (95% interval)": ["{:.1f} ({:.1f} to {:.1f})".format(*line.scaled) for line in self.lines],
            "The paper's": [f"{line.paper:.2f}" if line.paper else "" for line in self.lines],
            "Paired difference": [
                f"{100 * line.gain[0]:+.1f} ± {100 * line.gain[1]:.1f}" if line.gain else "" for line in self.lines
            ],
            "From": [line.baseline for line in self.lines],
            "Rows": [f"{line.rows:,}" for line in self.lines],
            "Prompt tokens a row": [f"{line.tokens:,.0f}" if line.tokens else "" for line in self.lines],
        }
        return [
            list(row) for row in zip(*([name, *cells] for name, cells in columns.items() if any(cells)), strict=True)
        ]

    def markdown(self) -> str:
        header, *rows = [" | ".join(map(plain_markdown, row)) for row in self.cells()]
        table = "".join(f"| {row} |\n" for row in (header, " | ".join(["---"] * len(self.cells()[0])), *rows))
        return f"## {plain_markdown(self.title)}\n\n{plain_markdown(self.method)}.\n\n{table}"

    def latex(self) -> str:
        def plain(text: str) -> str:
            return re.sub(r"[\\^~<>±&%$#_{}]", lambda found: LATEX.get(found[0], f"\\{found[0]}"), text)

        header, *rows = [" & ".join(map(plain, row)) + r" \\" for row in self.cells()]
        columns = "l" + "r" * (len(self.cells()[0]) - 1)
        body = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
        caption = rf"\caption{{{plain(self.title)}. {plain(self.method)}.}}"
        return "\n".join([r"\begin{table}", r"\centering", *body, caption, r"\end{table}", ""])

    def write(self, folder: Path) -> None:
        shown = [line for line in self.lines if line.percent]
        plot = plots.intervals([(line.name, line.series, *line.scaled, line.paper) for line in shown])
        page = pages().get_template("experiment.html").render(table=self, plot=plot)
        files = {"table.md": self.markdown(), "table.tex": self.latex(), "plot.svg": plot, "report.html": page}
        for name, text in files.items():
            with atomically(folder / name) as draft:
                draft.write_text(text, encoding="utf-8")
