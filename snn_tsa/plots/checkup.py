"""The figure of a Checkup: a row for each layer, with its rate, its membranes and its gradient."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from snn_tsa.plots import style
from snn_tsa.values.results import Checkup

LINEAR_RANGE = 2
"""Beyond so many thresholds, membranes are drawn on a logarithmic scale."""


@style.plot
def plot_checkup(checkup: Checkup, *, axes: Any = None) -> Figure:
    """A layer with a finding is orange, and the finding's kind follows its name."""
    layers, kinds = checkup.layers, checkup.findings.groupby("layer")["kind"].agg(", ".join)
    if axes is None:
        panels = list(style.new_axes(1, 3, 9.5, 1.5 + 0.36 * len(layers))[0])
        style.set_heading(panels[0], repr(checkup).partition("\n")[0])
    else:
        panels = style.given_axes(axes, 3)
    colours = [style.ORANGE if name in kinds else style.GREY for name in layers["layer"]]
    for ax, draw in zip(panels, (_draw_rates, _draw_membranes, _draw_gradients), strict=True):
        draw(ax, layers, colours)
        ax.set(ylim=(len(layers) - 0.5, -0.5), yticks=[])
        style.rule_rows(ax, len(layers))
    names = zip(style.short_names(list(layers["layer"])), layers["layer"].map(kinds), strict=True)
    texts = [name if pd.isna(kind) else f"{name} ({kind})" for name, kind in names]
    panels[0].set_yticks(range(len(layers)), texts, **style.LITERAL)
    return style.figure_of(panels[0])


def _draw_rates(ax: Axes, layers: pd.DataFrame, colours: list[str]) -> None:
    bars = ax.barh(range(len(layers)), layers["rate"], 0.5, color=colours)
    ax.bar_label(bars, fmt="%.2g", padding=3, fontsize=style.SMALL - 1)
    ax.set(xlim=(0, 1.15), xticks=np.linspace(0, 1, 5), xlabel="Share of neurons that fire in a step")
    style.set_title(ax, "Firing rate")


def _draw_membranes(ax: Axes, layers: pd.DataFrame, colours: list[str]) -> None:
    rows = range(len(layers))
    ax.set_xscale("symlog", linthresh=LINEAR_RANGE, linscale=2)
    ax.hlines(rows, layers["lowest"], layers["highest"], colors=colours, linewidth=1)
    ax.hlines(rows, layers["lower_quartile"], layers["upper_quartile"], colors=colours, linewidth=8)
    ax.scatter(layers["median"], rows, 70, style.INK, marker="|", linewidths=1, zorder=3)
    ax.axvline(1, color=style.INK, linestyle="--", linewidth=1)
    low, high = ax.get_xlim()
    most = int(np.log10(max(-low, high, 10)))
    ticks = {-1.0: "\N{MINUS SIGN}1", 0.0: "0", 1.0: "1"} if most < 3 else {0.0: "0"}
    for power in {most, -(-most // 2)}:
        ticks |= {10.0**power: f"$10^{{{power}}}$", -(10.0**power): f"$-10^{{{power}}}$"}
    ax.minorticks_off()
    ax.set_xticks(list(ticks), list(ticks.values()))
    ax.set(xlim=(min(low, -0.1), max(high, 1.2)), xlabel="Range and quartiles, in thresholds")
    style.set_title(ax, "Membranes")


def _draw_gradients(ax: Axes, layers: pd.DataFrame, colours: list[str]) -> None:
    sizes = layers["gradient"].to_numpy()
    drawn = np.isfinite(sizes) & (sizes > 0)
    if drawn.any():
        ax.set(xscale="log", xlim=(sizes[drawn].min() / 30, sizes[drawn].max() * 30))
        ax.scatter(sizes[drawn], np.flatnonzero(drawn), 30, np.array(colours)[drawn])
        ax.minorticks_off()
    else:
        ax.set_xticks([])
    for row in np.flatnonzero(~drawn).tolist():
        text = "none" if sizes[row] == 0 else "no figure"
        ax.text(0.03, row, text, transform=ax.get_yaxis_transform(), va="center", size=style.SMALL, c=colours[row])
    ax.set_xlabel("Root mean square, by the layer's weights")
    style.set_title(ax, "Training gradient")
