"""The figure of a Timing: the decisions kept and the accuracy, against the size of each test."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from snn_tsa.plots import style
from snn_tsa.values.results import Timing

TESTS = {
    "steps": ("How many steps are enough?", "Steps after which the input ends"),
    "memory": ("How far back does it look?", "Last steps that keep their input"),
    "shuffle": ("Does it use timing?", "Steps in each shuffled block"),
}


@style.plot
def plot_timing(timing: Timing, *, ax: Sequence[Axes] | None = None) -> Figure:
    tests = list(timing.table.groupby("test", sort=False))
    count = len(tests)
    axes = style.new_grid(count, count, 0.6 + 3.2 * count, 2.3) if ax is None else style.given_axes(ax, count)
    for panel, (test, rows) in zip(axes, tests, strict=True):
        marks: dict[str, Any] = {"marker": "o" if len(rows) <= 40 else "", "markersize": 3}
        kept = "decisions kept" if timing._decides else "variance kept"
        panel.plot("size", "kept", data=rows, color=style.INK, label=kept, **marks)
        if rows["accuracy"].notna().any():
            panel.plot("size", "accuracy", "--", data=rows, color=style.GREEN, label="accuracy", **marks)
        if test == "steps":
            panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        else:
            panel.set_xscale("log", base=2)
            panel.xaxis.set_major_formatter("{x:g}")
        question, sizes = TESTS[str(test)]
        style.set_title(panel, question)
        panel.set(xlabel=sizes, ylim=(-0.03, 1.03))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    axes[0].legend(frameon=False, fontsize=style.SMALL)
    return style.figure_of(axes[0])
