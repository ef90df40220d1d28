"""Figures of tests: of a network's health, of its use of time, of a ranking of its neurons, and of methods."""

from collections.abc import Sequence
from itertools import cycle
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from snn_tsa.capture.options import run_options, with_run_options
from snn_tsa.errors import InputError, check_choice
from snn_tsa.plots.style import (
    GREY,
    INK,
    ORANGE,
    AxesOption,
    add_legend,
    figure_of,
    name_rows,
    panel_axes,
    public,
    set_title,
    whole_ticks,
)
from snn_tsa.values.arguments import whole_number
from snn_tsa.values.results import Checkup, Timing

if TYPE_CHECKING:
    from snn_tsa.evaluation.report import Report
    from snn_tsa.runs.runner import Model

SHARES = (-0.03, 1.03)
"""The limits of an axis from 0 to 1."""
TIMING_TESTS = {
    "steps": ("How many steps are enough?", "Steps after which the input ends"),
    "memory": ("How far back does it look?", "Last steps that keep their input"),
    "shuffle": ("Does it use timing?", "Steps in each shuffled block"),
}
ORDERS = {"relevance": "most relevant first", "rate": "most active first", "chance": "by chance"}
PRUNING_ORDERS = {"importance": "least important first", "rate": "least active first", "chance": "by chance"}
DASHES = ["-", "--", ":"]
"""Curves often lie on each other, and dashes let the one below show through."""


@public
def plot_checkup(checkup: Checkup, *, axes: Any = None) -> Figure:
    """Draw a row for each layer. One with a finding is orange, and the finding's kind follows its name."""
    layers = checkup.layers
    kinds = checkup.findings.groupby("layer")["kind"].agg(", ".join)
    rows = range(len(layers))
    colours = [ORANGE if name in kinds else GREY for name in layers["layer"]]
    rates, membranes, gradients = panel_axes(axes, 10, 0.8 + 0.36 * len(layers), 3, 3)

    rates.bar_label(rates.barh(rows, layers["rate"], 0.5, color=colours), fmt=" %.2g")
    rates.set(xlim=(0, 1.15), title="Firing rate", xlabel="Share of neurons that fire in a step")
    name_rows(rates, len(rows), [f"{name} ({kinds[name]})" if name in kinds else name for name in layers["layer"]])

    membranes.set_xscale("symlog", linthresh=1)  # Linear up to the threshold.
    membranes.xaxis.set_major_formatter("{x:g}")
    membranes.set(title="Membranes", xlabel="Range and quartiles, in thresholds")
    membranes.hlines(rows, layers["lowest"], layers["highest"], colours)
    membranes.hlines(rows, layers["lower_quartile"], layers["upper_quartile"], colours, lw=8)
    membranes.plot(layers["median"], rows, "|", color=INK)
    membranes.axvline(1, color=INK, ls="--")

    # Gradients differ by powers of ten, so their sizes are written out.
    gradients.set(title="Training gradient", xlabel="Root mean square, by the layer's weights", xticks=[])
    bars = gradients.barh(rows, np.nan_to_num(layers["gradient"], posinf=0), 0.5, color=colours)
    gradients.bar_label(bars, [f" {size:.2g}" for size in layers["gradient"]])
    gradients.margins(x=0.4)
    for ax in (membranes, gradients):
        ax.set(ylim=rates.get_ylim(), yticks=[])
    return figure_of(rates)


@public
def plot_timing(timing: Timing, *, ax: Sequence[Axes] | None = None) -> Figure:
    """Draw the decisions kept and the accuracy against the size of each test."""
    tests = timing.table.groupby("test", sort=False)
    axes = panel_axes(ax, 0.6, 2.3, len(tests), 3, each=3.2)
    names = {"kept": "decisions kept" if timing._decides else "variance kept", "accuracy": "accuracy"}
    for panel, (test, rows) in zip(axes, tests, strict=True):
        question, sizes = TIMING_TESTS[str(test)]
        _draw_shares(panel, rows.set_index("size"), names, title=question, xlabel=sizes)
        if test != "steps":
            _doubling_axis(panel)
    return figure_of(panel)


def _draw_shares(ax: Axes, table: pd.DataFrame, names: dict[str, str], **look: Any) -> None:
    """Draw those columns of shares that have `names` and values, against the table's index."""
    curves = table[list(names)].rename(columns=names).dropna(axis=1, how="all")
    curves.plot(ax=ax, style=DASHES, marker=".", ylim=SHARES, **look)
    ax.yaxis.set_major_formatter("{x:.0%}")
    whole_ticks(ax.xaxis)


def _doubling_axis(ax: Axes) -> None:
    """Make the x axis logarithmic, with ticks at 1, 2, 4 and so on."""
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter("{x:g}")


@public
@with_run_options(but=("channels", "classes"))
def plot_silencing(
    model: "Model",
    x: Any,
    ranking: pd.DataFrame,
    *,
    prune: bool = False,
    labels: Any = None,
    counts: Sequence[int] | None = None,
    at: Any = -1,
    ax: Axes | None = None,
    **options: Any,
) -> Figure:
    """Draw the share of the decisions on `x` that are kept as ever more of a ranking's rows are silenced.

    The neurons or channels are taken by relevance, by firing rate, and by chance, as a mean of three draws. A good
    ranking makes its curve fall first. Each count takes five runs of the model.

    Args:
        ranking: What `rank_neurons` gave, or some of its rows. It may come from other samples than `x`.
        prune: Take the least important and the least active first. A good ranking then makes its curve fall last.
        labels: The true classes, to draw the accuracy in place of the decisions kept.
        counts: The numbers of rows to silence. By default up to eight from none to half, or with `prune` nine to all.
        ax: Where to draw.

    The other arguments are those of `explain`.
    """
    from snn_tsa.analysis.ranking import decisions_kept  # This needs torch, which no other figure does.

    columns = set(ranking) if isinstance(ranking, pd.DataFrame) and len(ranking) else set()
    unit = "channel" if "channel" in columns else "neuron"
    curves = PRUNING_ORDERS if prune else ORDERS
    if {"layer", unit, *curves} - {"chance", *columns}:
        raise InputError("ranking must be what rank_neurons gave, or some of its rows.")
    if counts is None:
        spaced = np.linspace(0, len(ranking), 9) if prune else np.geomspace(1, ceil(len(ranking) / 2), 7)
        counts = [0, *spaced.round().astype(int)]
    counts = sorted({whole_number(count, "Each of counts", 0) for count in np.ravel(counts)})
    if not counts or counts[-1] > len(ranking):
        raise InputError(f"counts must hold numbers from 0 to {len(ranking)}, the rows of the ranking, not {counts}.")
    kept = decisions_kept(model, x, ranking, counts, run_options(options), at, prune=prune, labels=labels)
    (ax,) = panel_axes(ax, 6.5, 2.7)
    silenced = f"{unit.capitalize()}s silenced, of {len(ranking):,}"
    _draw_shares(ax, kept, curves, xlabel=silenced, ylabel="Decisions kept" if labels is None else "Accuracy")
    return figure_of(ax)


@public
def plot_report(report: "Report", measures: str | Sequence[str] | None = None, *, ax: AxesOption = None) -> Figure:
    """Draw a panel for each measure: deletion curves for correctness and flip area, else values with intervals."""
    from snn_tsa.evaluation.report import heading, with_details

    table = pd.DataFrame({method: with_details(scores) for method, scores in report.items()})
    names: list = list(report["random"]) if measures is None else np.ravel(measures).tolist()
    for name in names or [measures]:  # An empty list is refused too.
        check_choice(name, "Each of measures", table.index)
    axes = panel_axes(ax, 0, max(2.6, 0.22 * len(report)), len(names), 2, each=6)
    for panel, name in zip(axes, names, strict=True):
        scores = table.loc[name].dropna()
        set_title(panel, heading(name))
        keys = [f"{method}  {score.value:.3g}" for method, score in scores.items()]
        if not scores["random"].curve:  # Each method gets a row.
            for row, score in enumerate(scores):
                panel.plot(score.value, row, "o", color=INK)
                if score.interval:
                    panel.plot(score.interval, (row, row), color=INK)
            name_rows(panel, len(keys), keys)
            continue

        for score, dashes in zip(scores, cycle(DASHES)):
            panel.plot(*score.curve, dashes, marker=".", ms=3)
        add_legend(panel, panel.lines, keys)
        _doubling_axis(panel)
        panel.set_ylim(SHARES)
        if name == "correctness":
            on = "labels" if report.settings["labels"] else "decisions"
            panel.set(xlabel="Segments inverted", ylabel=f"Balanced accuracy on {on}")
        else:
            what = "Cells flipped" if report.settings["perturb"] == "flip" else "Nonzero cells removed, %"
            panel.set(xlabel=what, ylabel="Decisions that survive")
    return figure_of(panel)
