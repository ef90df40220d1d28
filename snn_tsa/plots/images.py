"""Maps of image-like input: summed over time, and as a few frames."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from matplotlib.image import AxesImage
from scipy.ndimage import zoom

from snn_tsa.errors import InputError
from snn_tsa.plots.excerpts import Excerpt
from snn_tsa.plots.panels import Grid, Panel, colour_limit, columns_of
from snn_tsa.plots.pixels import BLACK, LEAST_POINTS, Blocks
from snn_tsa.plots.style import panel_axes, short
from snn_tsa.values.arguments import whole_number

PICTURE = "picture"
"""The group of the panels that show the input, and no map. Their values are colours, [height, width, RGB]."""
FINEST = 0.1
"""The points down to which each pixel of a photograph's map is drawn, for print."""
PHOTOGRAPH_QUANTILE = 0.995
POLARITY_INKS = np.array([[0.5, 0.8, 0.3], [0.85, 0.35, 0.65]])
"""What each of two channels takes away from white: the first is purple, the second green."""


def image_rows(rows: Grid, excerpt: Excerpt, frames: int | None, has_room: bool) -> Grid:
    """Return panels whose values are [height, width]: a film of so many `frames`, or else each map's sum.

    Where the figure `has_room`, maps that share an input follow a picture of that.
    """
    if frames is not None and whole_number(frames, "frames", 0):
        panels = list(chain(*rows))
        if not (has_room and _share_input(panels)):
            raise InputError("frames= needs explanations of the same input, and a figure of its own, without ax=.")
        return _film(panels, excerpt, frames)
    pictured = has_room and all(map(_share_input, rows))
    return [_summed(row, excerpt.shown, pictured) for row in rows]


def _share_input(panels: Sequence[Panel]) -> bool:
    """Return whether a picture of the first panel's input serves them all. That of the network serves its layers."""
    first = panels[0]
    layer = first.source.layer
    of_network = layer is None or first.under is not None
    return first.inputs is not None and all(
        np.array_equal(panel.inputs, first.inputs) if panel.source.layer == layer else of_network for panel in panels
    )


def _summed(panels: Sequence[Panel], steps: range | np.ndarray, pictured: bool = True) -> list[Panel]:
    """Return the maps summed over `steps` and channels. If they are `pictured`, their input comes first."""
    sums = [replace(panel, values=panel.values[steps].sum((0, 1), float)) for panel in panels]
    return [_picture(panels[0], steps), *sums] if pictured else sums


def _picture(panel: Panel, steps: range | np.ndarray) -> Panel:
    """Return a panel that shows the input of `panel` during `steps`, with a title that explains its colours."""
    e = panel.source
    inputs = panel.inputs[steps]
    title = "Input"
    if panel.under is not None:
        inputs = panel.under[None]
    elif e.layer is not None:
        inputs = inputs.sum(1, keepdims=True)
        title = "Spikes"
    elif inputs.shape[1] == 2:
        title += " ({} purple, {} green)".format(*(short(name, 12) for name in e.channels or "01"))
    return Panel(e, _colours(inputs), title, PICTURE)


def _film(panels: list[Panel], excerpt: Excerpt, frames: int) -> Grid:
    """Return a row for the input and for each map: the whole `excerpt`, and then its zoomed steps in `frames`.

    Frames may differ by a step in length, so each shows its mean.
    """
    columns = [_summed(panels, excerpt.shown)]
    zoomed = excerpt.zoom(*(panel.values for panel in panels))
    for span in np.array_split(zoomed, min(frames, len(zoomed))):
        picture, *sums = _summed(panels, span)
        picture.title = excerpt.span_text(span)
        means = [replace(each, values=each.values / len(span), title="", group=(each.group, "frames")) for each in sums]
        columns.append([picture, *means])
    return list(zip(*columns, strict=True))


def draw_images(rows: Grid, given: Any, cmap: Any) -> dict[Panel, AxesImage]:
    """Draw and return what `image_rows` gave, on the Axes that are `given` or in a new figure."""
    panels = list(chain(*rows))
    columns = columns_of(rows, 6)
    # Cells are square, unless that would make a sliver of the image.
    aspect = np.clip(np.divide(*panels[0].values.shape[:2]), 1 / 3, 2)
    axes = panel_axes(given, max(1.5 + 2.2 * columns, 8), 2.1 * aspect + 0.5, len(panels), columns)
    # A few pixels of a photograph's map are far stronger than the rest, and a scale that reached them would fade it.
    sizes = {
        panel: np.quantile(abs(panel.values), PHOTOGRAPH_QUANTILE if _is_photograph(panel) else 1)
        or abs(panel.values).max()
        for panel in panels
    }
    drawn = {}
    for ax, panel in zip(axes, panels, strict=True):
        ax.set(xticks=[], yticks=[], box_aspect=aspect)
        ax.apply_aspect()
        values = panel.values
        limit = colour_limit(panel, sizes)
        if panel.group == PICTURE:
            drawn[panel] = ax.imshow(values, origin="upper", aspect="auto")
        elif panel.under is None:
            least = FINEST if _is_photograph(panel) else LEAST_POINTS
            drawn[panel] = Blocks(ax, values.shape, least=least).draw_map(values, limit, cmap)
        else:  # The map is enlarged to the size of the image, which shows through it in grey.
            darkness = 1 - _colours(panel.under[None]).mean(-1)
            values = zoom(values, np.divide(darkness.shape, values.shape), order=1, mode="nearest", grid_mode=True)
            drawn[panel] = Blocks(ax, values.shape, least=FINEST).draw_map(values, limit, cmap)
            strength = np.minimum(np.abs(values) / (limit or 1), 1)  # Strong colours stay nearly as they are.
            ax.imshow((darkness * (0.55 - 0.25 * strength))[..., None] * BLACK, origin="upper", aspect="auto")
    return drawn


def _is_photograph(panel: Panel) -> bool:
    """Return whether the input of a panel is dense, as that of events is not."""
    return panel.inputs is not None and np.mean(panel.inputs[0] != 0) > 0.9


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
