"""Figures of a Report: the deletion curves, and each other measure with its intervals."""

from collections.abc import Sequence
from itertools import cycle
from math import isnan
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from snn_tsa.errors import InputError
from snn_tsa.evaluation.report import Report, direction, with_details
from snn_tsa.evaluation.scores import Score
from snn_tsa.plots import style

DASHES = ("-", (0, (5, 1.5)), (0, (4, 1.5, 1, 1.5)))
"""Methods often share a curve. Dashes let the one below show through."""


@style.plot
def plot_report(
    report: Report, measures: str | Sequence[str] | None = None, *, ax: Axes | Sequence[Axes] | None = None
) -> Figure:
    """Draw a panel for each measure: deletion curves for correctness and flip area, else values with intervals."""
    rows = {method: with_details(scores) for method, scores in report.items()}
    known = list(dict.fromkeys(name for row in rows.values() for name in row))
    asked: Any = list(report["random"]) if measures is None else measures
    names = list(asked) if isinstance(asked, list | tuple) else [asked]
    if not names or any(name not in known for name in names):
        raise InputError(f"measures must be some of this report's {', '.join(map(repr, known))}, not {measures!r}.")
    if ax is None:
        columns, labels = min(len(names), 2), style.rows_size(len(rows), list(rows))[0]
        axes = style.new_grid(len(names), columns, (5 + labels) * columns, max(2.6, 0.24 * len(rows)))
    else:
        axes = style.given_axes(ax, len(names), "measures= chooses the measures to show.")
    palette = cycle(matplotlib.colormaps["tab10"]([0, 1, 2, 3, 4, 5, 6, 8, 9]))
    colours = {method: style.GREY if method == "random" else next(palette) for method in rows}
    for panel, name in zip(axes, names, strict=True):
        scores = {method: row[name] for method, row in rows.items() if name in row}
        style.set_title(panel, f"{name}: {direction(name)} is better" if name in report["random"] else name)
        if scores["random"].curve:
            _curves(panel, scores, colours)
            _label_curves(panel, name, scores["random"].curve[0], report.settings)
        else:
            _values(panel, scores, colours)
    return style.figure_of(axes[0])


def _curves(ax: Axes, scores: dict[str, Score], colours: dict[str, Any]) -> None:
    lines, dashes = [], cycle(DASHES)
    marked = any(len(score.curve[0]) == 1 for score in scores.values() if score.curve)  # One point makes no line.
    for method, score in scores.items():
        assert score.curve is not None
        look = {"color": colours[method], "linestyle": ":" if method == "random" else next(dashes), "linewidth": 1.4}
        lines += ax.plot(*score.curve, marker="o" if marked else "", markersize=3, **look)
    names = [f"{style.short(method, 30)}  {score.value:.3f}" for method, score in scores.items()]
    style.add_legend(ax, lines, names, loc="center left", bbox_to_anchor=(1, 0.5))
    ax.set(xscale="log", ylim=(-0.03, 1.03))


def _label_curves(ax: Axes, measure: str, amounts: Sequence[float], settings: dict[str, Any]) -> None:
    ax.minorticks_off()
    if measure == "correctness":
        ax.xaxis.set_major_formatter("{x:,.0f}")
        ax.set_xlim(left=0.9)
        across, up = "Segments inverted", f"Balanced accuracy on {'labels' if settings['labels'] else 'decisions'}"
    else:
        ax.set_xticks(amounts, [str(amount) for amount in amounts])
        across = "Cells flipped" if settings["perturb"] == "flip" else "Nonzero cells removed, %"
        up = "Decisions that survive"
    ax.set_xlabel(across)
    ax.set_ylabel(up)


def _values(ax: Axes, scores: dict[str, Score], colours: dict[str, Any]) -> None:
    for row, (method, score) in enumerate(scores.items()):
        if isnan(score.value):
            ax.text(0.02, row, "n/a", transform=ax.get_yaxis_transform(), va="center", size=style.SMALL, c=style.GREY)
        ax.plot(score.value, row, "o", color=colours[method], markersize=5)
        if score.interval:
            ax.plot(score.interval, (row, row), color=colours[method], linewidth=1.5)
    sizes = [score.value for score in scores.values() if not isnan(score.value)]
    if sizes and 0 < min(sizes) < max(sizes) / 100 and max(sizes) > 1:
        ax.set_xscale("log")
    elif sizes and max(sizes) <= 1:
        ax.set_xlim(-0.03, 1.03)
    style.name_rows(ax, len(scores), list(scores), "")
    ax.grid(axis="y", color=style.FAINT, linewidth=0.5)
