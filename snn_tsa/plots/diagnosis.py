"""Figures of tests: of a network's health, of its use of time, of a ranking of its neurons, and of methods."""

from collections.abc import Sequence
from itertools import cycle
from math import ceil, isnan
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from snn_tsa.capture.options import run_options, with_run_options
from snn_tsa.errors import InputError
from snn_tsa.plots.style import (
    FAINT,
    GREEN,
    GREY,
    INK,
    ORANGE,
    RED,
    SMALL,
    add_legend,
    figure_of,
    line_colour,
    name_rows,
    note_row,
    panel_axes,
    public,
    rows_size,
    rule_rows,
    set_heading,
    set_title,
    short,
    whole_ticks,
)
from snn_tsa.values.arguments import whole_number
from snn_tsa.values.results import Checkup, Timing

if TYPE_CHECKING:
    from snn_tsa.evaluation.measures import Score
    from snn_tsa.evaluation.report import Report
    from snn_tsa.runs.runner import Model

SHARES = (-0.03, 1.03)
"""The limits of an axis from 0 to 1."""
TIMING_TESTS = {
    "steps": ("How many steps are enough?", "Steps after which the input ends"),
    "memory": ("How far back does it look?", "Last steps that keep their input"),
    "shuffle": ("Does it use timing?", "Steps in each shuffled block"),
}
ORDERS = {
    "relevance": ("most relevant first", RED, "-"),
    "rate": ("most active first", INK, "--"),
    "chance": ("by chance", GREY, ":"),
}
PRUNING_ORDERS = {
    "importance": ("least important first", GREEN, "-"),
    "rate": ("least active first", INK, "--"),
    "chance": ORDERS["chance"],
}


@public
def plot_checkup(checkup: Checkup, *, axes: Any = None) -> Figure:
    """Draw a row for each layer. One with a finding is orange, and the finding's kind follows its name."""
    layers, kinds = checkup.layers, checkup.findings.groupby("layer")["kind"].agg(", ".join)
    rows, colours = np.arange(len(layers)), [ORANGE if name in kinds else GREY for name in layers["layer"]]
    rates, membranes, gradients = panels = panel_axes(axes, 9.5, 0.8 + 0.36 * len(layers), 3, 3)
    if axes is None:
        set_heading(rates.figure, repr(checkup).partition("\n")[0])

    rates.bar_label(rates.barh(rows, layers["rate"], 0.5, color=colours), fmt="%.2g", padding=3, size=SMALL)
    rates.set(xlim=(0, 1.15), xlabel="Share of neurons that fire in a step")

    membranes.set_xscale("symlog", linthresh=1, linscale=1.5)  # Linear up to the threshold.
    membranes.hlines(rows, layers["lowest"], layers["highest"], colours, lw=1)
    membranes.hlines(rows, layers["lower_quartile"], layers["upper_quartile"], colours, lw=8)
    membranes.plot(layers["median"], rows, "|", color=INK, ms=8)
    membranes.axvline(1, color=INK, ls="--", lw=1)
    membranes.locator_params("x", numticks=5)
    membranes.xaxis.set_major_formatter("{x:g}")
    membranes.set_xlabel("Range and quartiles, in thresholds")

    sizes = layers["gradient"].to_numpy()
    drawn = np.isfinite(sizes) & (sizes > 0)
    gradients.scatter(sizes[drawn], rows[drawn], 30, np.array(colours)[drawn])
    if drawn.any():
        gradients.set(xscale="log", xlim=(sizes[drawn].min() / 30, sizes[drawn].max() * 30))
    for row in rows[~drawn]:
        note_row(gradients, row, "none" if sizes[row] == 0 else "no figure")
    gradients.set_xlabel("Root mean square, by the layer's weights")

    for ax, title in zip(panels, ("Firing rate", "Membranes", "Training gradient"), strict=True):
        ax.set(ylim=(len(rows) - 0.5, -0.5), yticks=[])
        ax.minorticks_off()
        rule_rows(ax, len(rows))
        set_title(ax, title)
    name_rows(rates, len(rows), [f"{name} ({kinds[name]})" if name in kinds else name for name in layers["layer"]])
    return figure_of(rates)


@public
def plot_timing(timing: Timing, *, ax: Sequence[Axes] | None = None) -> Figure:
    """Draw the decisions kept and the accuracy against the size of each test."""
    tests = timing.table.groupby("test", sort=False)
    axes = panel_axes(ax, 0.6 + 3.2 * len(tests), 2.3, len(tests), len(tests))
    for panel, (test, rows) in zip(axes, tests, strict=True):
        curves = {"kept": ("decisions kept" if timing._decides else "variance kept", INK, "-")}
        if rows["accuracy"].notna().any():
            curves["accuracy"] = ("accuracy", GREEN, "--")
        _draw_shares(panel, rows.set_index("size"), curves)
        if test != "steps":
            panel.set_xscale("log", base=2)
            panel.xaxis.set_major_formatter("{x:g}")
        question, sizes = TIMING_TESTS[str(test)]
        set_title(panel, question)
        panel.set_xlabel(sizes)
    axes[0].legend(frameon=False, fontsize=SMALL)
    return figure_of(panel)


def _draw_shares(ax: Axes, table: pd.DataFrame, curves: dict[str, tuple[str, str, str]]) -> None:
    """Draw columns of shares against the table's index. `curves` has the label, colour and dashes of each."""
    for column, (label, colour, dashes) in curves.items():
        ax.plot(table[column], dashes, label=label, color=colour, marker="o" if len(table) <= 40 else "", ms=3)
    ax.set_ylim(SHARES)
    ax.yaxis.set_major_formatter("{x:.0%}")
    whole_ticks(ax.xaxis)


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
    from snn_tsa.analysis.neurons import decisions_kept  # This needs torch, which no other figure does.

    columns = set(ranking) if isinstance(ranking, pd.DataFrame) and len(ranking) else set()
    unit, curves = "channel" if "channel" in columns else "neuron", PRUNING_ORDERS if prune else ORDERS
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
    _draw_shares(ax, kept, curves)
    add_legend(ax, *ax.get_legend_handles_labels())
    ax.set(
        xlabel=f"{unit.capitalize()}s silenced, of {len(ranking):,}",
        ylabel="Decisions kept" if labels is None else "Accuracy",
    )
    return figure_of(ax)


@public
def plot_report(
    report: "Report", measures: str | Sequence[str] | None = None, *, ax: Axes | Sequence[Axes] | None = None
) -> Figure:
    """Draw a panel for each measure: deletion curves for correctness and flip area, else values with intervals."""
    from snn_tsa.evaluation.report import direction, with_details

    rows = {method: with_details(scores) for method, scores in report.items()}
    known = list(dict.fromkeys(name for row in rows.values() for name in row))
    names = list(report["random"]) if measures is None else np.ravel(measures).tolist()
    if not names or any(name not in known for name in names):
        raise InputError(f"measures must be some of this report's {known}, not {measures!r}.")
    columns, (across, down) = min(len(names), 2), rows_size(len(rows), list(rows))
    advice = "measures= chooses the measures to show."
    axes = panel_axes(ax, (5 + across) * columns, max(2.6, down), len(names), columns, advice)
    colours = {method: line_colour(n) for n, method in enumerate(rows)} | {"random": GREY}
    for panel, name in zip(axes, names, strict=True):
        scores = {method: row[name] for method, row in rows.items() if name in row}
        set_title(panel, f"{name}: {direction(name)} is better" if name in report["random"] else name)
        if not (curve := scores["random"].curve):
            _draw_intervals(panel, scores, colours)
            continue
        _draw_curves(panel, scores, colours)
        if name == "correctness":
            on = "labels" if report.settings["labels"] else "decisions"
            panel.set(xlabel="Segments inverted", ylabel=f"Balanced accuracy on {on}")
        else:
            what = "Cells flipped" if report.settings["perturb"] == "flip" else "Nonzero cells removed, %"
            panel.set(xlabel=what, ylabel="Decisions that survive", xticks=curve[0])
    return figure_of(panel)


def _draw_curves(ax: Axes, scores: dict[str, "Score"], colours: dict[str, str]) -> None:
    """Draw each method's deletion curve. Methods often share a curve, and dashes let the one below show through."""
    for (method, score), dashes in zip(scores.items(), cycle(["-", "--", "-."])):
        assert score.curve is not None
        look = (":" if method == "random" else dashes) + ("o" if len(score.curve[0]) == 1 else "")
        ax.plot(*score.curve, look, color=colours[method], lw=1.4, ms=3)
    add_legend(ax, ax.lines, [f"{short(method, 30)}  {score.value:.3f}" for method, score in scores.items()])
    ax.set(xscale="log", ylim=SHARES)
    ax.minorticks_off()
    ax.xaxis.set_major_formatter("{x:g}")


def _draw_intervals(ax: Axes, scores: dict[str, "Score"], colours: dict[str, str]) -> None:
    """Draw a row for each method, with its value and its interval."""
    for row, (method, score) in enumerate(scores.items()):
        if isnan(score.value):
            note_row(ax, row, "n/a")
        ax.plot(score.value, row, "o", color=colours[method], ms=5)
        if score.interval:
            ax.plot(score.interval, (row, row), color=colours[method])
    values = pd.Series([score.value for score in scores.values()])
    if values.max() <= 1:
        ax.set_xlim(SHARES)
    elif 0 < values.min() < values.max() / 100:
        ax.set_xscale("log")
    name_rows(ax, len(scores), list(scores))
    ax.grid(axis="y", color=FAINT, lw=0.5)
