"""Plots as SVG. matplotlib loads only when one is drawn."""

import io
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Concatenate

import numpy as np

from carp.report.findings import Findings

STYLE: Any = {
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "carp",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
LONGEST_NAME = 40


def plot[**P](draw: Callable[Concatenate[Any, P], None]) -> Callable[P, str]:
    """From a function that draws on axes, one that returns the picture."""

    @wraps(draw)
    def picture(*args: P.args, **options: P.kwargs) -> str:
        from matplotlib import figure, rc_context

        with rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            canvas, svg = figure.Figure((4.2, 3.1)), io.StringIO()
            draw(canvas.subplots(), *args, **options)
            canvas.savefig(svg, format="svg", bbox_inches="tight", metadata=dict.fromkeys(["Creator", "Date", "Type"]))
        return svg.getvalue()

    return picture


def _short(name: object) -> str:
    return "".join(filter(str.isprintable, str(name)))[:LONGEST_NAME]


@plot
def candidates(axes: Any, found: Findings, along: str, title: str) -> None:
    for name in dict.fromkeys(candidate.name for candidate in found.candidates):
        own = [candidate for candidate in found.candidates if candidate.name == name]
        axes.plot([getattr(c, along) for c in own], [100 * c.accuracy for c in own], "o-", label=name)
    for chosen in (candidate for candidate in found.candidates if candidate.chosen):
        axes.plot(getattr(chosen, along), 100 * chosen.accuracy, "ko", markersize=13, fillstyle="none", label="chosen")
    axes.set(xlabel=title, ylabel="Held-out accuracy (%)")
    axes.margins(0.1)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, columnspacing=0.8, handlelength=1.2)


@plot
def calibration(axes: Any, found: Findings) -> None:
    confidence, accuracy, rows = np.transpose(found.reliability)
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.scatter(confidence, accuracy, 15 + 250 * rows / rows.sum(), zorder=2)
    axes.set(xlabel="Confidence (larger dots have more rows)", ylabel="Accuracy")


@plot
def confusion(axes: Any, found: Findings) -> None:
    """Each row is shaded by its shares, on a scale that keeps rare mistakes visible."""
    names = list(dict.fromkeys(cell[side] for side in (0, 1) for cell in found.confusion))
    counts = np.zeros((len(names), len(names)), int)
    for gold, said, count in found.confusion:
        counts[names.index(gold), names.index(said)] = count
    counts = counts[: len({gold for gold, _, _ in found.confusion})]
    shades = np.sqrt(counts / counts.sum(1, keepdims=True))
    side = max(2.6, min(0.45 * len(names), 3 + 0.13 * len(names)))
    axes.figure.set_size_inches(side, side)
    axes.imshow(shades, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    axes.set_xticks(range(len(names)), map(_short, names), rotation=90)
    axes.set_yticks(range(len(counts)), map(_short, names[: len(counts)]))
    axes.set(xlabel="Predicted", ylabel="Gold")
    axes.tick_params(length=0, labelsize=9 if len(names) <= 20 else 7)
    for row, column in np.argwhere(counts):
        colour, size = "white" if shades[row, column] > 0.6 else "black", 9 if len(names) <= 20 else 5
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, fontsize=size)


@plot
def keyword_map(axes: Any, found: Findings) -> None:
    axes.figure.set_size_inches(9, 8)
    for at, label in enumerate(dict.fromkeys(label for _, label, _, _ in found.keyword_map)):
        own = [(word, x, y) for word, other, x, y in found.keyword_map if other == label]
        marker = "os^D"[at // 10 % 4]
        axes.scatter([x for _, x, _ in own], [y for _, _, y in own], 14, marker=marker, label=_short(label))
    axes.autoscale_view()
    written: list[Any] = []
    for word, _, x, y in found.keyword_map:  # each label's heaviest first, and only where there is room
        text = axes.annotate(_short(word), (x, y), (3, 2), textcoords="offset points", fontsize=8)
        if (box := text.get_window_extent()).count_overlaps(written):
            text.remove()
        else:
            written.append(box)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    axes.set_axis_off()


@plot
def intervals(axes: Any, rows: Sequence[tuple[str, str, float, float, float, float | None]]) -> None:
    """Each row has a name, a series, our value with its interval, and the paper's."""
    axes.figure.set_size_inches(5, 0.7 + 0.26 * len(rows))
    series = list(dict.fromkeys(row[1] for row in rows))
    for at, (_, own, value, low, high, _) in enumerate(rows):
        axes.plot([low, high], [at, at], color=f"C{series.index(own)}")
        axes.plot(value, at, "o", color=f"C{series.index(own)}", label="ours, with its 95% interval" * (at == 0))
    if papers := [(row[5], at) for at, row in enumerate(rows) if row[5]]:
        axes.plot(*zip(*papers, strict=True), "kx", label="the paper's")
    axes.set_yticks(range(len(rows)), [row[0][: 2 * LONGEST_NAME] for row in rows])
    axes.set(xlabel="%", ylim=(len(rows) - 0.5, -0.5))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
