"""Drawing [rows, columns] of cells, however many there are for the pixels at hand.

Cells that would be too small to see are drawn in blocks. Column 0 lies at x = `first`.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle

from snn_tsa.plots.style import BLUE, COLOURS, INK, RED, inches
from snn_tsa.values.network.operations import Shape

LEAST_POINTS = 1.5
"""No block is drawn smaller: about two pixels on a screen."""
HATCH: dict[str, Any] = {"hatch": "/////", "edgecolor": "white", "linewidth": 0}
"""The credit to a silence is drawn under this."""
BLACK = (0, 0, 0, 1)
MOST_COUNTS = 20
"""Whole numbers that swing by more than this are readings, and no counts."""


class Blocks:
    """The blocks in which cells of some `shape` fit on `ax`."""

    def __init__(self, ax: Axes, shape: Shape, first: int = 0, least: float = LEAST_POINTS) -> None:
        self.ax = ax
        self.first = first
        self.cell_points = inches(ax)[::-1] * 72 / shape
        """The height and width of one cell."""
        self.size = np.ceil(least / self.cell_points).astype(int)
        """The rows and columns of cells in one block."""

    def pool(self, combine: np.ufunc, cells: np.ndarray) -> np.ndarray:
        """Return one number for each block."""
        for axis in (1, 0):
            cells = combine.reduceat(cells, range(0, cells.shape[axis], self.size[axis]), axis, float)
        return cells

    def peaks(self, cells: np.ndarray) -> np.ndarray:
        """Return the value of largest size in each block, with its sign. A mean would hide a lone strong cell."""
        high = self.pool(np.maximum, cells)
        low = self.pool(np.minimum, cells)
        return np.where(high >= -low, high, low)

    def means(self, cells: np.ndarray) -> np.ndarray:
        """Return the mean of each block."""
        return self.pool(np.add, cells) / self.pool(np.add, np.broadcast_to(1.0, cells.shape))

    def density(self, activity: np.ndarray) -> np.ndarray:
        """Return the mean size of the cells in each block, as a share of the largest such mean."""
        means = self.means(np.abs(activity))
        return means / (means.max() or 1)

    def show(self, pooled: np.ndarray, **look: Any) -> AxesImage:
        """Draw a value or a colour for each block. The last blocks are drawn whole, even if they hold fewer cells."""
        rows, columns = self.size * pooled.shape[:2]
        extent = (self.first - 0.5, self.first + columns - 0.5, rows - 0.5, -0.5)
        return self.ax.imshow(pooled, extent=extent, origin="upper", aspect="auto", interpolation="none", **look)

    def draw_map(self, values: np.ndarray, limit: float, cmap: Any = None) -> AxesImage:
        """Draw cells on a scale from `-limit` to `limit`, by default from blue to red."""
        limit = limit or 1
        return self.show(self.peaks(values), cmap=cmap or COLOURS, clim=(-limit, limit))

    def draw_density(self, activity: np.ndarray, shade: Any = 1) -> None:
        """Draw the active blocks in grey, of the strength `shade` where the `activity` is densest."""
        level = self.density(activity)
        self.show((shade * np.where(level, 0.2 + 0.8 * level, 0))[..., None] * BLACK)

    def hatch_silences(self, image: AxesImage, values: np.ndarray, inputs: np.ndarray) -> bool:
        """Hatch the blocks of a map's `image` that show the credit to a silence. Return whether there are any."""
        shown = np.asarray(image.get_array())
        silent = self.peaks(np.where(inputs, values, 0)) != shown
        if silent.any():  # One hatch covers the whole map, and the other blocks are drawn again on top of it.
            self.ax.add_artist(Rectangle((0, 0), 1, 1, transform=self.ax.transAxes, fill=False, zorder=0, **HATCH))
            self.show(np.where(silent[..., None], 0, image.to_rgba(shown)))
        return bool(silent.any())

    def draw_changes(self, added: np.ndarray, removed: np.ndarray) -> None:
        """Draw red where `added`, blue where `removed` and black where both."""
        kinds = (self.peaks(added) + 2 * self.peaks(removed)).astype(int)
        self.show(to_rgba_array(["none", RED, BLUE, INK])[kinds])

    def draw_input(self, inputs: np.ndarray, shade: Any = 1) -> None:
        """Draw `inputs` [channels, time]: signals as traces, and the rest as ticks, or bands where ticks would merge.

        Rows that are too thin for marks get grey cells of the strength `shade`.
        """
        height, width = self.cell_points
        if height < 4:
            self.draw_density(inputs, shade)
            return
        inputs = inputs.astype(float)
        for row in analog_rows(inputs):  # Each signal fills its own row, since channels may differ in unit.
            signal = inputs[row]
            level = (signal - (signal.min() + signal.max()) / 2) / (np.ptp(signal) or 1)
            self.ax.plot(self.first + np.arange(len(level)), row - 0.7 * level, color=INK, lw=0.6)
            inputs[row] = 0
        level = self.density(inputs)
        steps = self.size[1]
        row, column = np.nonzero(level)
        level = level[row, column]
        x = self.first + column * steps
        if steps > 1:  # A band is darker where spikes are denser.
            inks = [(0, 0, 0, 0.25 + 0.4 * share) for share in level]
            self.ax.hlines(row, x - 0.5, x - 0.5 + steps, inks, lw=min(3, 0.3 * height), antialiased=False)
        else:  # A tick is longer for a larger value. Where the input has both signs, it points up or down.
            half = min(0.25, 9 / height) * (0.2 + 0.8 * level)
            ends = (row - half, row + half)
            if inputs.min() < 0:
                ends = (row, row - 1.5 * half * np.sign(inputs[row, column]))
            self.ax.vlines(x, *ends, color=INK, lw=np.clip(width / 4, 0.5, 1.2), snap=bool(width > 4))


def analog_rows(inputs: np.ndarray) -> np.ndarray:
    """Return the numbers of the rows of [channels, time] that are a signal, and not spikes, counts or static.

    A signal varies, takes values that are no counts, and is mostly on for several steps in a row. Beside it, a steady
    reading is a signal too.
    """
    inputs, on = inputs.astype(float), inputs != 0
    swing = inputs.max(1, where=on, initial=-np.inf) - inputs.min(1, where=on, initial=np.inf)
    readings = (swing > MOST_COUNTS) | (inputs % 1).any(1)
    unbroken = 2 * (on[:, 1:] & on[:, :-1]).sum(1) > on.sum(1)
    signals = readings & unbroken & (swing > 0)
    return np.flatnonzero(signals | (readings & on.all(1) & signals.any()))
