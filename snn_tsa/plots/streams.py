"""The figure of a stream: its predictions, and its attribution by channel, along days."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from snn_tsa.errors import InputError
from snn_tsa.plots import style
from snn_tsa.plots.cells import block_of
from snn_tsa.plots.panels import method_text, row_unit, scale_text
from snn_tsa.plots.timing import checked_clock, checked_steps, label_time
from snn_tsa.values.arguments import as_array
from snn_tsa.values.explanation import Explanation, class_name, is_regression


@dataclass(frozen=True, eq=False)
class Course:
    """`sums` [time, channels, ...] explain `target`, or else `prediction` [time]. `example` gives the names."""

    sums: np.ndarray
    prediction: np.ndarray
    example: Explanation
    target: int | None = None


@style.plot
def plot_stream(
    course: Course,
    *,
    steps: Any = "all",
    start: datetime | None = None,
    step: float | None = None,
    labels: Any = None,
    ax: Axes | Sequence[Axes] | None = None,
) -> Figure:
    """Steps that share a column of pixels are averaged. An image is summed over its positions.

    A regression has no classes to predict, so it gets the attribution alone.
    """
    e, total = course.example, len(course.prediction)
    shown, clock, count = checked_steps(steps, total), checked_clock(start, step), e.scores.shape[1]
    if is_regression(e) and labels is not None:
        raise InputError("labels= holds classes, and this network is a regression.")
    labels = None if labels is None else _checked_labels(labels, total, count)
    part = slice(shown.start, shown.stop)
    sums = course.sums[part].reshape(len(shown), course.sums.shape[1], -1)
    strips = [(count, e.classes, "Class")] * (not is_regression(e)) + [(sums.shape[1], e.channels, row_unit(e))]
    axes = _new_axes(strips) if ax is None else style.given_axes(ax, len(strips))
    top, bottom = axes[0], axes[-1]
    block = block_of(bottom, (1, len(shown)))[1]

    if labels is not None:
        _draw_classes(top, course.prediction[part], count, block, shown, style.INK, (0, 0))
        _draw_classes(top, labels[part], count, block, shown, style.GREEN, (1, 1))
        style.set_title(top, "Prediction (black) and label (green)")
    elif not is_regression(e):
        _draw_classes(top, course.prediction[part], count, block, shown, style.INK, (0, 1))
        style.set_title(top, "Prediction")

    edges = np.arange(0, len(shown), block)
    means = np.stack([sums[edge : edge + block].mean(0, dtype=float).sum(1) for edge in edges], 1)
    limit = np.abs(means).max()
    image = _show(bottom, means, len(means), block, shown, cmap=style.COLOURS, vmin=-limit or -1, vmax=limit or 1)
    target = course.target or 0 if is_regression(e) else course.target
    explained = "the predicted class" if target is None else style.short(class_name(e, target))
    if e.against is not None:
        explained += f" against {style.short(class_name(e, e.against[0]))}"
    averaged = f", mean of {block:,} steps a column" if block > 1 else ""
    style.set_title(bottom, f"Attribution to {explained} by {method_text(e)}{averaged}")
    if limit:
        style.add_colourbar(image, [bottom], scale_text(e))
    else:
        style.note(bottom, "No attribution\nin these steps")

    for panel, (rows, names, unit) in zip(axes, strips, strict=True):
        style.name_rows(panel, rows, names, unit)
        label_time(panel, shown, total, clock)
        style.rule_rows(panel, rows)
        if panel is not bottom:
            panel.set_xlabel("")
            panel.tick_params(labelbottom=False)
    return style.figure_of(top)


def _checked_labels(labels: Any, total: int, count: int) -> np.ndarray:
    found = as_array(labels, "labels")
    if found.shape != (total,) or found.dtype.kind not in "iu" or not 0 <= found.min() <= found.max() < count:
        raise InputError(f"labels must hold a class from 0 to {count - 1} for each of the {total:,} steps.")
    return found.astype(np.int64)


def _new_axes(strips: list[tuple[int, tuple[str, ...] | None, str]]) -> list[Axes]:
    across, down = zip(*(style.rows_size(rows, names) for rows, names, _ in strips), strict=True)
    return list(style.new_axes(len(strips), 1, max(across) + 10, sum(down) + 1.3, height_ratios=down).flat)


def _draw_classes(
    ax: Axes, classes: np.ndarray, count: int, block: int, shown: range, colour: str, halves: tuple[int, int]
) -> None:
    """A row for each class, as dark as the share of steps that it holds. It fills the `halves` of its row, 0 or 1."""
    columns = -(-len(classes) // block)
    counts = np.bincount(classes * columns + np.arange(len(classes)) // block, minlength=count * columns)
    share = counts.reshape(count, 1, columns) / counts.reshape(count, columns).sum(0)
    bands = np.zeros((count, 8, columns, 4))
    bands[..., :3] = to_rgb(colour)
    bands[:, 1 + 3 * halves[0] : 4 + 3 * halves[1], :, 3] = np.where(share > 0, 0.08 + 0.92 * share, 0)
    _show(ax, bands.reshape(-1, columns, 4), count, block, shown)


def _show(ax: Axes, image: np.ndarray, rows: int, block: int, shown: range, **options: Any) -> AxesImage:
    extent = (shown.start - 0.5, shown.start + image.shape[1] * block - 0.5, rows - 0.5, -0.5)
    return ax.imshow(image, extent=extent, origin="upper", aspect="auto", interpolation="none", **options)
