"""Figures of `Explanation.summary`: the attribution averaged over samples."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from snn_tsa.errors import InputError
from snn_tsa.plots.excerpts import Excerpt
from snn_tsa.plots.maps import MapOptions, draw_panels
from snn_tsa.plots.outcomes import SampleSet, Source
from snn_tsa.plots.panels import (
    Panel,
    credit_text,
    is_image,
    method_text,
    row_unit,
    shortened,
)
from snn_tsa.plots.style import (
    GREY,
    AxesOption,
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
from snn_tsa.values.explanation import Explanation, class_name, joined, target_name
from snn_tsa.values.network.operations import Shape
from snn_tsa.values.results import counted
from snn_tsa.values.tables import groups_of, summary_keys, summary_of_parts


@public
def plot_summary(
    source: Source,
    *,
    by: str | Sequence[str],
    steps: Any = None,
    start: datetime | None = None,
    step: float | None = None,
    shape: Shape | None = None,
    credit: str | None = None,
    ax: AxesOption = None,
) -> Figure:
    """Draw `summary(by)`: bars by "channel", lines by "step", a heat map by "class" or "label", or images."""
    samples = SampleSet(source, shape, credit)
    e = shortened(samples.outline)
    (group, axis) = summary_keys(by)
    if axis != "step" and not (steps is start is step is None):
        raise InputError('steps=, start= and step= are only for by="step".')
    excerpt = Excerpt(samples.lengths.max(), steps, start, step)
    table = summary_of_parts(samples.parts(), by, samples.credit).to_numpy()
    means = table if group else table.T  # [groups, cells or steps]
    labels = _labels(e, group) if group or e.target.ndim == 2 else ()
    title = _title(e, group, samples.credit)
    view = MapOptions(ax=ax)

    if axis == "step" and group:
        return figure_of(draw_panels([[Panel(replace(e, channels=labels), means.T)]], title, view, excerpt))
    if axis != "step" and is_image(e):
        maps = means.reshape(-1, 1, *e.inputs.shape[2:])
        panels = [Panel(e, values, text) for values, text in zip(maps, labels or [""], strict=True)]
        return figure_of(draw_panels([panels], title, view, Excerpt(1)))

    across, down = rows_size(len(means.T), e.channels)
    (ax,) = panel_axes(ax, across + 7.5, 2.7 if axis == "step" else down + 1.6)
    if axis == "step":
        shown = excerpt.zoom(table)
        ax.axhline(0, color=GREY, lw=0.8)
        lines = draw_lines(ax, shown, table[shown], range(len(means)))
        if 0 < len(labels) <= 20:
            add_legend(ax, lines, labels)
        ax.set_ylabel("Attribution, summed over channels")
        excerpt.label(ax)
    elif labels:  # The groups take the place of a map's steps.
        draw_panels([[Panel(e, means)]], title, MapOptions(ax=ax), Excerpt(len(means)))
        name_columns(ax, labels)
        ax.set_xlabel("")
    else:
        draw_bars(ax, means[0])
        name_rows(ax, len(table), e.channels, row_unit(e))
        ax.set_xlabel("Attribution, summed over steps")
    set_title(ax, title)
    return figure_of(ax)


def _labels(e: Explanation, group: str | None) -> tuple[str, ...]:
    """Return the name of each group, with its number of samples."""
    numbers, counts = np.unique(groups_of(e, group), return_counts=True)
    name_of = class_name if group == "label" else target_name
    names = short_names([name_of(e, number) for number in numbers], 24)
    return tuple(f"{name}, {counted(count)}" for name, count in zip(names, counts, strict=True))


def _title(e: Explanation, group: str | None, credit: str) -> str:
    """Return what is averaged, and what the maps explain."""
    explained = "its own target"
    if e.target.ndim == 2 and group == "label":
        explained = "the true class"
    elif np.ptp(e.target) == 0:
        explained = target_name(e, e.target[0])
    elif not e.target_layer and np.array_equal(e.target, np.asarray(e.prediction)):
        explained = "the predicted class"
    mean = f"{method_text(e)}: mean of {counted(len(e))}" + (f", by {group}" if group else "")
    if e.against is not None:
        rival = "the true class" if np.array_equal(e.against, np.asarray(e.labels)) else "its rival"
        explained += f" against {rival}, where they differ"
    return f"{joined(mean, credit_text(credit), by='; ')}\neach map explains {explained}"
