"""Draw [rows, columns] of cells, however many there are for the pixels at hand."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.image import AxesImage

from snn_tsa.plots.style import BLUE, COLOURS, INK, RED, figure_of

LEAST_POINTS = 1.5
"""No cell is drawn smaller: about two pixels on a screen."""
MOST_COUNTS = 20
"""Whole numbers that swing by more than this are readings, and no counts."""


def peaks(values: np.ndarray, block: tuple[int, int]) -> np.ndarray:
    """The value of largest size in each block, with its sign. A mean would hide a lone strong cell."""
    high, low = _pool(np.maximum, values, block), _pool(np.minimum, values, block)
    return np.where(high >= -low, high, low)


def means(values: np.ndarray, block: tuple[int, int]) -> np.ndarray:
    return _pool(np.add, values, block) / _pool(np.add, np.broadcast_to(1.0, values.shape), block)


def _pool(combine: np.ufunc, values: np.ndarray, block: tuple[int, int]) -> np.ndarray:
    for axis in (1, 0):
        values = combine.reduceat(values, np.arange(0, values.shape[axis], block[axis]), axis, dtype=float)
    return values


def cell_points(ax: Axes, shape: tuple[int, ...]) -> np.ndarray:
    """The height and width of one cell, in points."""
    return np.array([ax.bbox.height, ax.bbox.width]) * 72 / figure_of(ax).dpi / shape[:2]


def block_of(ax: Axes, shape: tuple[int, ...]) -> tuple[int, int]:
    """How many rows and columns are drawn as one."""
    rows, columns = np.ceil(LEAST_POINTS / cell_points(ax, shape)).astype(int)
    return rows, columns


def draw_map(ax: Axes, values: np.ndarray, limit: float, first: int = 0) -> AxesImage:
    """Red and blue cells, from `-limit` to `limit`. Column 0 lies at x = `first`."""
    block, limit = block_of(ax, values.shape), limit or 1
    return _show(ax, peaks(values, block), values.shape, first, cmap=COLOURS, vmin=-limit, vmax=limit)


def draw_changes(ax: Axes, added: np.ndarray, removed: np.ndarray, first: int = 0) -> bool:
    """Red where `added`, blue where `removed`, and black where both. Returns whether any cell is black."""
    block = block_of(ax, added.shape)
    kinds = (peaks(added, block) + 2 * peaks(removed, block)).astype(int)
    _show(ax, to_rgba_array(["none", RED, BLUE, INK])[kinds], added.shape, first)
    return bool((kinds == 3).any())


def draw_shade(ax: Axes, activity: np.ndarray, first: int = 0, strength: float | np.ndarray = 1) -> None:
    """Grey cells, darker with more activity. A block with any activity at all stays visible."""
    level = means(np.abs(activity, dtype=float), block_of(ax, activity.shape))
    shade = np.zeros((*level.shape, 4))
    shade[..., 3] = strength * np.where(level > 0, 0.2 + 0.8 * (level / (level.max() or 1)), 0)
    _show(ax, shade, activity.shape, first)


def shade_under(ax: Axes, activity: np.ndarray, image: AxesImage, first: int = 0) -> None:
    """Show the input in light grey where the map is pale, and leave its colours alone elsewhere."""
    size = np.abs(np.asarray(image.get_array())) / image.get_clim()[1]
    draw_shade(ax, activity, first, 0.12 * np.clip(1 - 6 * size, 0, 1))


def _show(ax: Axes, pooled: np.ndarray, shape: tuple[int, ...], first: int, **options: Any) -> AxesImage:
    rows, columns = np.multiply(pooled.shape[:2], block_of(ax, shape))
    # The last block may hold fewer cells. It is drawn whole, so that it is as visible as the others.
    extent = (first - 0.5, first + columns - 0.5, rows - 0.5, -0.5)
    return ax.imshow(pooled, extent=extent, origin="upper", aspect="auto", interpolation="none", **options)


def bar_spans(on: np.ndarray, first: int) -> list[tuple[float, float]]:
    """The left edge and the width of each stretch in which a mask over the steps from `first` is `on`."""
    ends = np.flatnonzero(np.diff(on, prepend=False, append=False)).reshape(-1, 2)
    return [(first + start - 0.5, stop - start) for start, stop in ends]


def has_room_for_marks(ax: Axes, shape: tuple[int, ...]) -> bool:
    return bool(cell_points(ax, shape)[0] >= 4)


def analog_rows(inputs: np.ndarray) -> np.ndarray:
    """Which rows of [channels, time] are a signal, rather than spikes, counts or a static input.

    A signal varies, takes values that are no counts, and is mostly on for several steps in a row. Beside it, a steady
    reading is a signal too.
    """
    inputs, on = inputs.astype(float), inputs != 0
    swing = inputs.max(1, where=on, initial=-np.inf) - inputs.min(1, where=on, initial=np.inf)
    readings = (swing > MOST_COUNTS) | (inputs % 1).any(1)
    unbroken = 2 * (on[:, 1:] & on[:, :-1]).sum(1) > on.sum(1)
    signals = readings & unbroken & (swing > 0)
    return signals | (readings & on.all(1) & signals.any())


def draw_marks(ax: Axes, inputs: np.ndarray, first: int = 0) -> None:
    """The input [channels, time] inside its rows: traces of signals, and ticks, or bands where ticks would merge."""
    inputs, analog = inputs.astype(float), analog_rows(inputs)
    _traces(ax, inputs[analog], np.flatnonzero(analog), first)
    draw = _bands if block_of(ax, inputs.shape)[1] > 1 else _ticks
    draw(ax, np.where(analog[:, None], 0, inputs), first)


def _traces(ax: Axes, signals: np.ndarray, rows: np.ndarray, first: int) -> None:
    """Each signal fills its own row, since channels may differ in unit."""
    low, high = signals.min(1, keepdims=True), signals.max(1, keepdims=True)
    levels = (signals - (low + high) / 2) / np.where(high > low, high - low, 1)
    for row, level in zip(rows, levels, strict=True):
        ax.plot(first + np.arange(len(level)), row - 0.7 * level, color=INK, lw=0.6)


def _ticks(ax: Axes, inputs: np.ndarray, first: int) -> None:
    """A tick's length shows the count. Where the input has negative values, ticks point up or down."""
    row, step = np.nonzero(inputs)
    level = inputs[row, step] / (np.abs(inputs).max() or 1)
    height, width = cell_points(ax, inputs.shape)
    half = min(0.28 if width > 4 else 0.2, 9 / height) * (0.2 + 0.8 * np.abs(level))
    ends = (row - half, row + half) if inputs.min() >= 0 else (row, row - 1.5 * half * np.sign(level))
    ax.vlines(first + step, *ends, color=INK, linewidth=np.clip(width / 4, 0.5, 1.2), snap=bool(width > 4))


def _bands(ax: Axes, inputs: np.ndarray, first: int) -> None:
    """A band is darker where spikes are denser."""
    steps = block_of(ax, inputs.shape)[1]
    level = means(np.abs(inputs), (1, steps))
    row, column = np.nonzero(level)
    colours = [(0.0, 0.0, 0.0, 0.25 + 0.4 * share) for share in level[row, column] / (level.max() or 1)]
    left, thickness = first - 0.5 + column * steps, min(3, 0.3 * cell_points(ax, inputs.shape)[0])
    ax.hlines(row, left, left + steps, colors=colours, linewidth=thickness, antialiased=False)
