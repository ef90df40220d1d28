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
from snn_tsa.plots.panels import channel_names, checked_explanation, drawn_shape, method_text, row_unit, scale_text
from snn_tsa.plots.timing import Clock, busy_steps, checked_clock, checked_steps, label_time
from snn_tsa.values.explanation import Explanation, class_name


@style.plot
def plot_summary(
    e: Explanation,
    *,
    by: str,
    steps: Any = None,
    start: datetime | None = None,
    step: float | None = None,
    shape: tuple[int, ...] | None = None,
    ax: Axes | Sequence[Axes] | None = None,
) -> Figure:
    """Draw `e.summary(by)`: bars by "channel", a line by "step", or a heat map by "class". Images stay images."""
    e = checked_explanation(e, shape)
    table, clock = e.summary(by).to_numpy(), checked_clock(start, step)
    title = f"{method_text(e)}: " + (f"mean of {len(e):,} samples" if len(e) > 1 else "one sample")
    classes = [class_name(e, target) for target in np.unique(e.target)]
    if by == "step":
        shown = busy_steps([table], len(table)) if steps is None else checked_steps(steps, len(table))
        axes = [_one(ax, 8, 3.4)]
        _steps(axes[0], table, classes, shown, clock)
    elif steps is not None or clock != Clock():
        raise InputError('steps=, start= and step= are only for by="step".')
    else:
        maps = table if by == "class" else table.T
        names = classes if by == "class" or e.target.ndim == 2 else None
        if len(shape := drawn_shape(e.inputs.shape[2:])) > 1:
            axes = _images(maps.reshape(-1, *shape).sum(1), names, ax, scale_text(e))
        else:
            across, height = style.rows_size(shape[0], channel_names(e))
            axes = [_one(ax, across + np.clip(2.3 + 0.45 * len(maps), 5.8, 13), height + (1.7 if names else 1))]
            style.frame(axes[0])
            if names:
                _heat_map(axes[0], maps, names, scale_text(e))
            else:
                _bars(axes[0], maps[0])
            style.name_rows(axes[0], shape[0], channel_names(e), row_unit(e))
    if len(axes) == 1:
        style.set_title(axes[0], f"{title}\n{axes[0].get_title()}".strip())
    elif ax is None:
        style.set_heading(axes[0], title)
    if not table.any():
        style.note(axes[0], "Every mean is zero" if e.values.any() else style.EMPTY)
    return style.figure_of(axes[0])


def _one(ax: Any, width: float, height: float) -> Axes:
    return style.new_axes(1, 1, width, height)[0, 0] if ax is None else style.given_axes(ax, 1)[0]


def _bars(ax: Axes, values: np.ndarray) -> None:
    rows, colours = np.arange(len(values)), style.colours_of(values)
    if len(values) <= 100:
        ax.barh(rows, values, 0.7, color=colours)
    else:
        ax.hlines(rows, 0, values, colors=colours, linewidth=1)
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    ax.use_sticky_edges = False
    ax.set_xlabel("Attribution, summed over steps", fontsize=style.SMALL)


def _heat_map(ax: Axes, maps: np.ndarray, classes: list[str], words: str) -> None:
    image = draw_map(ax, maps.T, np.abs(maps).max())
    every = -(-len(classes) // 40)
    names = [style.short(name) for name in classes[::every]]
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(0, len(classes), every), names, **slant, **style.LITERAL)
    if maps.any():
        style.add_colourbar(image, [ax], words)


def _steps(ax: Axes, table: np.ndarray, classes: list[str], shown: range, clock: Clock) -> None:
    style.frame(ax)
    values = table[shown.start : shown.stop]
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    lines = style.draw_lines(ax, np.array(shown), values)
    if len(lines) == 1:
        lines[0].set(color=style.INK, linewidth=1)
        for colour, side in ((style.RED, values[:, 0] > 0), (style.BLUE, values[:, 0] < 0)):
            ax.fill_between(shown, values[:, 0], where=side, interpolate=True, color=colour, alpha=0.45, lw=0)
    elif len(lines) <= 20:
        style.add_legend(ax, lines, classes, loc="center left", bbox_to_anchor=(1, 0.5), labelspacing=0.3)
    ax.set_ylabel("Attribution, summed over channels", fontsize=style.SMALL)
    label_time(ax, shown, len(table), clock)


def _images(maps: np.ndarray, classes: list[str] | None, given: Any, words: str) -> list[Axes]:
    if given is None:
        axes = image_axes(len(maps), min(len(maps), max(5, int(len(maps) ** 0.5))), maps.shape)
    else:
        axes = style.given_axes(given, len(maps))
    for ax, values, name in zip(axes, maps, classes or [""], strict=True):
        image = draw_image(ax, values, np.abs(maps).max(), style.short(name, 24))
    if maps.any():
        style.add_colourbar(image, axes, words)
    return axes
