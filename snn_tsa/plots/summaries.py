"""Figures of `Explanation.summary`: the attribution averaged over samples."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from snn_tsa.errors import InputError
from snn_tsa.plots.excerpts import Excerpt, busy_steps, excerpt_of
from snn_tsa.plots.maps import MapOptions, draw_panels
from snn_tsa.plots.outcomes import SampleSet, Source
from snn_tsa.plots.panels import (
    OUTPUT_WORDS,
    Panel,
    counted,
    is_image,
    joined,
    method_text,
    row_unit,
    shortened,
    target_text,
)
from snn_tsa.plots.style import (
    BLUE,
    GREY,
    INK,
    RED,
    add_legend,
    draw_bars,
    draw_lines,
    figure_of,
    name_columns,
    name_rows,
    panel_axes,
    public,
    rows_size,
    set_title,
    short_names,
)
from snn_tsa.values.explanation import Explanation, class_name, target_name
from snn_tsa.values.tables import groups_of, summary_keys, summary_of_parts


@public
def plot_summary(
    source: Source,
    *,
    by: str | Sequence[str],
    steps: Any = None,
    start: datetime | None = None,
    step: float | None = None,
    shape: tuple[int, ...] | None = None,
    credit: str | None = None,
    ax: Axes | Sequence[Axes] | None = None,
) -> Figure:
    """Draw `summary(by)`: bars by "channel", lines by "step", a heat map by "class" or "label", or images."""
    samples = SampleSet(source, shape, credit)
    e, (group, axis) = shortened(samples.outline), summary_keys(by)
    if axis != "step" and not (steps is start is step is None):
        raise InputError('steps=, start= and step= are only for by="step".')
    excerpt = excerpt_of(samples.lengths.max(), steps, start, step)
    table = summary_of_parts(samples.parts(), by, samples.credit).to_numpy()
    means = table if group else table.T  # [groups, cells or steps]
    names, counts = [], np.array([], int)
    if group or e.target.ndim == 2:
        numbers, counts = np.unique(groups_of(e, group or "class"), return_counts=True)
        names = [(class_name if group == "label" else target_name)(e, number) for number in numbers]
    labels = [f"{name}, {counted(count)}" for name, count in zip(short_names(names, 24), counts, strict=True)]
    title, view = _title(e, group, samples.remark), MapOptions(steps="all", ax=ax)

    if axis == "step" and group:
        return figure_of(draw_panels([[Panel(replace(e, channels=tuple(labels)), means.T)]], title, view, excerpt))
    if axis != "step" and is_image(e):
        maps = means.reshape(-1, 1, *e.inputs.shape[2:])
        titles = ["\n".join(label.rsplit(", ", 1)) for label in labels] or [""]
        panels = [Panel(e, values, text) for values, text in zip(maps, titles, strict=True)]
        return figure_of(draw_panels([panels], title, view, Excerpt(1, range(1))))

    if axis == "step":
        (ax,) = panel_axes(ax, 8, 2.7)
        _draw_steps(ax, table, names, replace(excerpt, shown=busy_steps(table)) if steps is None else excerpt)
    else:
        across, down = rows_size(len(means.T), e.channels)
        (ax,) = panel_axes(ax, across + np.clip(2.3 + 0.45 * len(means), 6.8, 13), down + 1.2)
        if labels:  # The groups take the place of a map's steps.
            draw_panels([[Panel(e, means)]], title, replace(view, ax=ax), Excerpt(len(means), range(len(means))))
            name_columns(ax, labels)
        else:
            draw_bars(ax, means[0])
            name_rows(ax, len(table), e.channels, row_unit(e))
        ax.set_xlabel("" if labels else "Attribution, summed over steps")
    set_title(ax, title)
    return figure_of(ax)


def _draw_steps(ax: Axes, table: np.ndarray, classes: list[str], excerpt: Excerpt) -> None:
    """Draw a line for each column of [time, classes]. A single one is filled in red and blue."""
    shown = excerpt.shown
    ax.axhline(0, color=GREY, lw=0.8)
    lines = draw_lines(ax, shown, table[shown], range(table.shape[1]))
    if len(lines) == 1:
        lines[0].set_color(INK)
        for colour, side in ((RED, np.maximum), (BLUE, np.minimum)):
            ax.fill_between(shown, side(table[shown, 0], 0), color=colour, alpha=0.45, lw=0)
    elif len(lines) <= 20:
        add_legend(ax, lines, classes)
    ax.set_ylabel("Attribution, summed over channels")
    excerpt.label(ax)


def _title(e: Explanation, group: str | None, remark: str) -> str:
    title = f"{method_text(e)}: mean of {counted(len(e))}"
    if group == "label":
        title += ", by true class"
    elif group:
        title += f", by the {e.target_unit if e.target_layer else OUTPUT_WORDS[e.task][0]} explained"
    return joined(joined(title, remark, by="; "), _targets_text(e, group))


def _targets_text(e: Explanation, group: str | None) -> str:
    """Return what the maps explain, or "" where the names of the groups tell."""
    against = e.target if e.against is None else e.against
    contrasted = against != e.target
    if not (group == "label" or contrasted.any() or (e.target_layer and not group)):
        return ""
    if e.target.ndim == 2:
        text = "the true class" if group == "label" else "its own class"
    elif np.ptp(e.target) == np.ptp(against) == 0:
        return f"each map explains {target_text(e, 0, 0)}"
    elif e.target_layer:
        text = f"a {e.target_unit} of {e.target_layer}"
    else:
        text = _role(e, e.target) or "its own target"
    if contrasted.any():
        text += f" against {_role(e, against) or 'another'}{'' if contrasted.all() else ', where they differ'}"
    return f"each map explains {text}"


def _role(e: Explanation, classes: np.ndarray) -> str:
    """Return what a class for each sample is, if it is the true or the predicted one throughout."""
    if (classes == e.labels).all():
        return "the true class"
    return "the predicted class" if (classes == e.prediction).all() else ""
