"""Maps of image-like input: summed over time, and as a few frames."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from scipy.ndimage import zoom

from snn_tsa.plots.excerpts import Excerpt
from snn_tsa.plots.panels import Panel, colour_limits
from snn_tsa.plots.pixels import BLACK, LEAST_POINTS, Blocks
from snn_tsa.plots.style import panel_axes, short

PICTURE = "picture"
"""The group of the panels that show the input, and no map."""
FINEST = 0.1
"""The points down to which each pixel of a photograph's map is drawn, for print."""
PHOTOGRAPH_QUANTILE = 0.995
POLARITY_INKS = np.array([[0.5, 0.8, 0.3], [0.85, 0.35, 0.65]])
"""What each of two channels takes away from white: the first is purple, the second green."""


def during(panel: Panel, steps: range) -> Panel:
    """Return the part of a panel that lies in `steps`."""
    part = slice(steps.start, steps.stop)
    return replace(panel, values=panel.values[part], inputs=None if panel.inputs is None else panel.inputs[part])


def picture_of(panel: Panel) -> Panel:
    """Return a panel that shows the input of `panel`, with a title that explains its colours."""
    e = panel.source
    title = "Input"
    if panel.under is not None:
        return replace(panel, inputs=panel.under[None], title=title, group=PICTURE)
    if e.layer is not None:
        return replace(panel, inputs=panel.inputs.sum(1, keepdims=True), title="Spikes", group=PICTURE)
    if panel.inputs.shape[1] == 2:
        title += " ({} purple, {} green)".format(*(short(name, 12) for name in e.channels or "01"))
    return replace(panel, title=title, group=PICTURE)


def film(panels: list[Panel], excerpt: Excerpt, zoomed: range, frames: int) -> list[list[Panel]]:
    """Return a row for the input and for each map: the whole `excerpt`, and then the `zoomed` steps in `frames`.

    Frames may differ by a step in length, so each shows its mean.
    """
    cuts = np.linspace(zoomed.start, zoomed.stop, min(frames, len(zoomed)) + 1).round().astype(int)
    rows = [[during(panel, excerpt.shown)] for panel in (picture_of(panels[0]), *panels)]
    for span in map(range, cuts[:-1], cuts[1:]):
        rows[0].append(replace(picture_of(during(panels[0], span)), title=excerpt.span_text(span)))
        for row, panel in zip(rows[1:], panels, strict=True):
            frame = during(panel, span)
            row.append(replace(frame, values=frame.values / len(span), title="", group=(panel.group, "frames")))
    return rows


def image_axes(given: Any, shape: tuple[int, ...], count: int, columns: int) -> list[Axes]:
    """Return `count` bare Axes for images of `shape`."""
    aspect = np.clip(shape[-2] / shape[-1], 1 / 3, 2)  # Cells are square, unless that would make a sliver of the image.
    axes = panel_axes(given, max(1.5 + 2.2 * columns, 8), 2.1 * aspect + 0.5, count, columns)
    for ax in axes:
        ax.set(xticks=[], yticks=[], box_aspect=aspect)
        ax.apply_aspect()
    return axes


def draw_images(axes: list[Axes], panels: list[Panel], cmap: Any) -> list[AxesImage]:
    """Draw and return each picture of an input, and each map summed over its steps and channels."""
    sums = [panel.values.sum((0, 1), float) for panel in panels]
    # A few pixels of a photograph's map are far stronger than the rest, and a scale that reached them would fade it.
    sizes = [
        (np.quantile(np.abs(values), PHOTOGRAPH_QUANTILE) if _is_photograph(panel) else 0) or values
        for panel, values in zip(panels, sums, strict=True)
    ]
    drawn = []
    for ax, panel, values, limit in zip(axes, panels, sums, colour_limits(panels, sizes), strict=True):
        if panel.group == PICTURE:
            drawn.append(ax.imshow(_colours(panel.inputs), origin="upper", aspect="auto"))
        elif panel.under is not None:
            drawn.append(_draw_over(ax, panel.under, values, limit, cmap))
        else:
            least = FINEST if _is_photograph(panel) else LEAST_POINTS
            drawn.append(Blocks(ax, values.shape, least=least).draw_map(values, limit, cmap))
    return drawn


def _is_photograph(panel: Panel) -> bool:
    """Return whether the input of a panel is dense, as that of events is not."""
    return panel.inputs is not None and np.mean(panel.inputs[0] != 0) > 0.9


def _draw_over(ax: Axes, image: np.ndarray, values: np.ndarray, limit: float, cmap: Any) -> AxesImage:
    """Draw and return `values`, enlarged to the size of an `image` that shows through them in grey."""
    values = zoom(values, np.divide(image.shape[1:], values.shape), order=1, mode="nearest", grid_mode=True)
    drawn = Blocks(ax, values.shape, least=FINEST).draw_map(values, limit, cmap)
    darkness = 1 - _colours(image[None]).mean(-1)
    strength = np.minimum(np.abs(values) / (limit or 1), 1)  # Strong colours stay nearly as they are.
    ax.imshow((darkness * (0.55 - 0.25 * strength))[..., None] * BLACK, origin="upper", aspect="auto")
    return drawn


def _colours(inputs: np.ndarray) -> np.ndarray:
    """Return [height, width, RGB] for the mean of `inputs` over time: three channels as RGB, two as inks, or grey."""
    levels = inputs.mean(0, float).transpose(1, 2, 0)
    levels -= min(levels.min(), 0)
    if levels.shape[-1] == 3:
        return levels / (levels.max() or 1)
    inks = POLARITY_INKS
    if levels.shape[-1] != 2:
        levels = levels.sum(-1, keepdims=True)
        inks = np.full(3, 0.9)
    full = np.quantile(levels[levels > 0], 0.98) if levels.any() else 1  # So that one hot pixel does not dim the rest.
    return (1 - np.minimum(levels / full, 1)[..., None] * inks).prod(-2)
