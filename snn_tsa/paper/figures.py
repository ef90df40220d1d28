"""Figures 2 to 7 of the paper, drawn from the published networks."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from snn_tsa.analysis.explain import explain
from snn_tsa.data import Task
from snn_tsa.evaluation.report import Report
from snn_tsa.paper.chosen_windows import LENGTH
from snn_tsa.plots import plot_explanations, style
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.network import Network

PAPER_METHODS = ("tsa-s", "tsa-ns", "sam")
LAST_STEPS = (-40, None)
BREAKFAST = 177_081
"""The end of the window of Figures 5 and 7 in house A's test split, from the names of the authors' image files."""
MISTAKEN = 81_860
"""The same for Figure 6, whose window is not published. The cupboard's last spike is 23 steps back, as there."""
BOTH_ON = 10_852
"""The same for Figure 4: the first of the authors' synthetic windows in which 1L rightly predicts class C."""
BASIN_THEN_SEAT = range(30_161, 30_281)
"""The steps of Figure 3: the first time that the seat is used within 30 seconds of the basin."""
LETTERS = "DBCA"
"""The paper's names of the synthetic classes."""


def synthetic_figures(task: Task, networks: dict[str, Network]) -> dict[str, Figure]:
    """Figures 2 and 4, by the names of their files."""
    names = [f"{letter}: {name}" for letter, name in zip(LETTERS, task.classes, strict=True)]
    maps = [_explained(networks["1L"], task, BOTH_ON, method=method, classes=names) for method in PAPER_METHODS]
    return {
        "figure2": _stretch(task, range(4000), names, "Figure 2. The synthetic task"),
        "figure4": _headed(plot_explanations(maps, steps=(-7, None)), "Figure 4. Synthetic 1L"),
    }


def adl_figures(task: Task, networks: dict[str, Network]) -> dict[str, Figure]:
    """Figures 3 and 5 to 7, by the names of their files. `task` is house A."""
    by_method = [_explained(networks["1L"], task, BREAKFAST, method=method) for method in PAPER_METHODS]
    every_class = _explained(networks["1L"], task, MISTAKEN, method="tsa-s", target="all")
    by_depth = [_explained(networks[name], task, BREAKFAST, target="Breakfast") for name in ("2L", "3L")]
    mistake = every_class.plot(targets=["Lunch", "Breakfast"], steps=LAST_STEPS)
    return {
        "figure3": _stretch(task, BASIN_THEN_SEAT, task.classes, "Figure 3. House A of the ADL data"),
        "figure5": _headed(plot_explanations(by_method, steps=LAST_STEPS), "Figure 5. ADL 1L"),
        "figure6": _headed(mistake, "Figure 6. ADL 1L during Breakfast"),
        "figure7": _headed(plot_explanations(by_depth, ["2L", "3L"], steps=LAST_STEPS), "Figure 7. ADL, tsa-ns"),
    }


def deletion_curves(reports: dict[str, Report]) -> Figure:
    """The curves behind correctness and flip area, with a row for each network."""
    rows = np.array(style.panel_axes(None, 12, 2.8, 2 * len(reports), 2)).reshape(-1, 2)
    for row, (name, report) in zip(rows, reports.items(), strict=True):
        figure = report.plot(["correctness", "flip-area"], ax=row)
        row[0].set_title(name, loc="left")
    return figure


def _explained(network: Network, task: Task, end: int, **options: Any) -> Explanation:
    """The Explanation of the window of the test split that ends before step `end`."""
    return explain(network, task.spikes[task.test][end - LENGTH : end, None], **options)


def _headed(figure: Figure, words: str) -> Figure:
    style.set_heading(figure, f"{words}: {figure.get_suptitle()}")
    return figure


def _stretch(task: Task, steps: range, classes: Any, heading: str) -> Figure:
    """Some steps of a task: its inputs above, and its classes below."""
    active = task.spikes[steps], task.labels[steps, None] == range(len(classes))
    axes = style.panel_axes(None, 8, 0.5 + len(task.channels) / 6, 2, sharex=True)
    for ax, cells, names in zip(axes, active, (task.channels, classes), strict=True):
        ax.pcolormesh(steps, range(len(names)), cells.T, cmap="Greys")
        style.name_rows(ax, len(names), names)
    axes[0].set_ylabel("Input")
    ax.set(xlabel="Step", ylabel="Class")
    style.set_heading(ax.figure, heading)
    return style.figure_of(ax)
