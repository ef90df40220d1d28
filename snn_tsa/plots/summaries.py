"""Figures of `Explanation.summary`: the attribution averaged over samples."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from snn_tsa.errors import InputError
from snn_tsa.plots import style
from snn_tsa.plots.cells import draw_map
from snn_tsa.plots.frames import draw_image, image_axes
from snn_tsa.plots.panels import channel_names, drawn_shape, is_image, lines, row_unit, samples_text, scale_text
from snn_tsa.plots.sets import Means, Source, means_of, sample_set
from snn_tsa.plots.timing import Clock, busy_steps, checked_clock, checked_steps, label_time
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.tables import summary_keys


@style.plot
def plot_summary(
    e: Source,
    *,
    by: str | Sequence[str],
    steps: Any = None,
    start: datetime | None = None,
    step: float | None = None,
    shape: tuple[int, ...] | None = None,
    credit: str | None = None,
    ax: Axes | Sequence[Axes] | None = None,
) -> Figure:
    """Draw `e.summary(by)`: bars by "channel", a line by "step", a heat map by "class" or "label", or images."""
    samples, clock = sample_set(e, shape), checked_clock(start, step)
    e, means = samples.outline, means_of(samples, by, credit)
    group, axis = summary_keys(by)
    if group and axis == "step":
        names = _counted(means, 40, ", ")
        across, height = style.rows_size(len(names), names)
        axes = [style.one_axes(ax, 7.5 + across, 1.3 + height)]
        shown = checked_steps("all" if steps is None else steps, means.maps.shape[1])
        image = draw_map(axes[0], means.maps[:, shown.start : shown.stop], np.abs(means.maps).max(), shown.start)
        style.name_rows(axes[0], len(names), names, "")
        label_time(axes[0], shown, means.maps.shape[1], clock)
        style.add_colourbar(image, axes, scale_text(e))
        _note_if_empty(axes[0], means)
    elif axis == "step":
        table = means.maps.T
        shown = busy_steps([table], len(table)) if steps is None else checked_steps(steps, len(table))
        axes = [style.one_axes(ax, 8, 3.4)]
        _steps(axes[0], table, means.names, shown, clock)
        _note_if_empty(axes[0], means)
    elif steps is not None or clock != Clock():
        raise InputError('steps=, start= and step= are only for by="step".')
    else:
        if not is_image(e):
            axes = [style.one_axes(ax, *_chart_size(e, means))]
        elif ax is None:
            axes = image_axes(len(means.maps), image_columns(len(means.maps)), drawn_shape(e.inputs.shape[2:]))
        else:
            axes = style.given_axes(ax, len(means.maps))
        _draw_means(axes, e, means)
    if len(axes) == 1:
        style.set_title(axes[0], lines(means.title, axes[0].get_title()))
    elif ax is None:
        style.set_heading(axes[0], means.title)
    return style.figure_of(axes[0])


def _chart_size(e: Explanation, means: Means) -> tuple[float, float]:
    """The inches for the means of an input that is no image."""
    across, height = style.rows_size(means.maps.shape[1], channel_names(e))
    return across + np.clip(2.3 + 0.45 * len(means.maps), 5.8, 13), height + (2 if means.names else 1.2)


def image_columns(count: int) -> int:
    return min(count, max(5, int(count**0.5)))


def _draw_means(axes: Sequence[Axes], e: Explanation, means: Means) -> None:
    """An image on each of `axes`, or else bars or a heat map on the one."""
    maps, limit = means.maps, np.abs(means.maps).max()
    if is_image(e):
        maps = maps.reshape(-1, *drawn_shape(e.inputs.shape[2:])).sum(1)
        limit = np.abs(maps).max()
        for ax, values, title in zip(axes, maps, _counted(means, 24, "\n") or [""], strict=True):
            image = draw_image(ax, values, limit, title)
    else:
        if means.names:
            image = draw_map(axes[0], maps.T, limit)
            style.name_columns(axes[0], _counted(means, 40, ", "))
        else:
            _bars(axes[0], maps[0])
        style.name_rows(axes[0], maps.shape[1], channel_names(e), row_unit(e))
    if limit and (means.names or is_image(e)):
        style.add_colourbar(image, axes, scale_text(e))
    _note_if_empty(axes[0], means)


def _counted(means: Means, most: int, between: str) -> list[str]:
    names = style.short_names(means.names, most)
    return [f"{name}{between}{samples_text(count)}" for name, count in zip(names, means.counts, strict=True)]


def _note_if_empty(ax: Axes, means: Means) -> None:
    if not means.maps.any():
        style.note(ax, "Every mean is zero")


def _bars(ax: Axes, values: np.ndarray) -> None:
    rows, colours = np.arange(len(values)), style.colours_of(values)
    if len(values) <= 100:
        ax.barh(rows, values, 0.7, color=colours)
    else:
        ax.hlines(rows, 0, values, colors=colours, linewidth=1)
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    ax.use_sticky_edges = False
    ax.set_xlabel("Attribution, summed over steps")


def _steps(ax: Axes, table: np.ndarray, classes: list[str], shown: range, clock: Clock) -> None:
    values = table[shown.start : shown.stop]
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    drawn = style.draw_lines(ax, shown, values, range(values.shape[1]))
    if len(drawn) == 1:
        drawn[0].set(color=style.INK, linewidth=1)
        for colour, side in ((style.RED, values[:, 0] > 0), (style.BLUE, values[:, 0] < 0)):
            ax.fill_between(shown, values[:, 0], where=side, interpolate=True, color=colour, alpha=0.45, lw=0)
    elif len(drawn) <= 20:
        style.add_legend(ax, drawn, classes, loc="center left", bbox_to_anchor=(1, 0.5), labelspacing=0.3)
    ax.set_ylabel("Attribution, summed over channels")
    label_time(ax, shown, len(table), clock)
