"""Figures 2 to 7 of the paper, drawn from the published networks."""

import warnings
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from snn_tsa.analysis.explain import explain
from snn_tsa.data import Task
from snn_tsa.errors import SnnTsaWarning
from snn_tsa.evaluation.report import Report
from snn_tsa.paper.windows import LENGTH, STEPS
from snn_tsa.plots import plot_explanations, style
from snn_tsa.plots.excerpts import excerpt_of
from snn_tsa.plots.maps import plot_explanation
from snn_tsa.plots.pixels import bar_spans
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.network import Network

BREAKFAST = 177_081
"""The end of the window of Figures 5 and 7 in house A's test split, from the names of the authors' image files."""
MISTAKEN = 81_860
"""The same for Figure 6, whose window is not published. The cupboard's last spike is 23 steps back, as there."""
LETTERS = "DBCA"
"""The paper's names of the synthetic classes."""


def synthetic_figures(task: Task, networks: dict[str, Network]) -> Iterator[tuple[str, Figure]]:
    """Figures 2 and 4, each with its file's name."""
    names = [f"{letter}: {name}" for letter, name in zip(LETTERS, task.classes, strict=True)]
    yield "figure2", _stretch(task, range(4000), [1, 2], names, "Figure 2. The synthetic task")

    ends = (end for end in STEPS["synthetic"] if LETTERS[task.labels[task.test][end]] == "C")
    end = next(end for end in ends if _explained(networks["1L"], task, end).target[0] == LETTERS.index("C"))
    maps = [
        _explained(networks["1L"], task, end, method=method, classes=names) for method in ("tsa-ns", "tsa-s", "sam")
    ]
    yield "figure4", _headed(plot_explanations(maps, steps=(-7, None)), "Figure 4. Synthetic 1L")


def adl_figures(task: Task, networks: dict[str, Network]) -> Iterator[tuple[str, Figure]]:
    """Figures 3 and 5 to 7, each with its file's name. `task` is house A."""
    basin, seat = (task.spikes[:, task.channels.index(name)] for name in ("Basin", "Seat"))
    sits = np.flatnonzero(np.diff(seat.astype(int)) > 0)
    middle = next(step for step in sits if basin[step - 30 : step].any())
    heading = "Figure 3. House A of the ADL data"
    yield "figure3", _stretch(task, range(middle - 60, middle + 60), range(len(task.channels)), task.classes, heading)

    shown = _last_seconds(task, BREAKFAST)
    maps = [_explained(networks["1L"], task, BREAKFAST, method=method) for method in ("tsa-s", "tsa-ns", "sam")]
    yield "figure5", _headed(plot_explanations(maps, **shown), "Figure 5. ADL 1L")

    every = _explained(networks["1L"], task, MISTAKEN, method="tsa-s", target="all")
    figure = plot_explanation(every, targets=["Lunch", "Breakfast"], **_last_seconds(task, MISTAKEN))
    for ax, name in zip(figure.axes, ("Lunch", "Breakfast"), strict=False):
        _number_peaks(ax, every.values[task.classes.index(name), :, 0])
    yield "figure6", _headed(figure, f"Figure 6. ADL 1L during {task.classes[task.labels[task.test][MISTAKEN]]}")

    maps = [_explained(networks[name], task, BREAKFAST, target="Breakfast") for name in ("2L", "3L")]
    yield "figure7", _headed(plot_explanations(maps, ["2L", "3L"], **shown), "Figure 7. ADL, tsa-ns")


def deletion_curves(reports: dict[str, Report]) -> Figure:
    """The curves behind correctness and flip area, with a row for each network."""
    axes = style.panel_axes(None, 12, 2.8, 2 * len(reports), 2)
    for number, (name, report) in enumerate(reports.items()):
        row = axes[2 * number : 2 * number + 2]
        figure = report.plot(["correctness", "flip-area"], ax=row)
        for ax in row:
            style.set_title(ax, f"{name}, {ax.get_title()}")
    return figure


def _explained(network: Network, task: Task, end: int, **options: Any) -> Explanation:
    """The Explanation of the window of the test split that ends before step `end`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SnnTsaWarning)  # That TSA is weak with hidden layers is what Figure 7 shows.
        return explain(network, task.spikes[task.test][end - LENGTH : end, None], **options)


def _number_peaks(ax: Axes, values: np.ndarray) -> None:
    """Write the largest and the smallest value of a map [time, channels] under their cells."""
    for place in (values.argmax(), values.argmin()):
        step, channel = np.unravel_index(place, values.shape)
        ax.text(step + 0.5, channel + 1.1, f"{values[step, channel]:+.4f}", ha="right", va="center", size=style.SMALL)


def _last_seconds(task: Task, end: int) -> dict[str, Any]:
    """The options of a plot that shows a window's last 40 steps in clock time."""
    assert task.start is not None
    return {"steps": (-40, None), "start": task.start + timedelta(seconds=task.test.start + end - LENGTH)}


def _headed(figure: Figure, words: str) -> Figure:
    style.set_heading(figure, f"{words}: {figure.get_suptitle()}")
    return figure


def _stretch(task: Task, steps: range, channels: Any, classes: Any, heading: str) -> Figure:
    """Some steps of a task: its inputs above, and below them the classes that occur."""
    spikes, labels = task.spikes[steps][:, channels], task.labels[steps]
    present = sorted(np.unique(labels), key=lambda label: classes[label])
    counts = spikes.shape[1], len(present)
    top, bottom = style.panel_axes(None, 8, 0.25 + sum(counts) / 8, 2, sharex=True, height_ratios=counts)
    _bands(top, spikes, steps, [task.channels[channel] for channel in channels], "Input", style.INK)
    _bands(bottom, labels[:, None] == present, steps, [classes[label] for label in present], "Class", style.BLUE)
    excerpt_of(len(task.labels), (steps.start, steps.stop), task.start, None).label(bottom)
    style.set_heading(top.figure, heading)
    return style.figure_of(top)


def _bands(ax: Axes, active: np.ndarray, steps: range, names: list[str], unit: str, colour: str) -> None:
    for row, column in enumerate(active.T):
        ax.broken_barh(bar_spans(column != 0, steps.start), (row - 0.3, 0.6), color=colour, linewidth=0)
    style.name_rows(ax, len(names), names, unit)
    ax.set_ylabel(unit)
