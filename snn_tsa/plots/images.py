"""Maps of image-like input: summed over time, and as a few frames."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from snn_tsa.plots.excerpts import Excerpt
from snn_tsa.plots.panels import EMPTY, Panel, colour_limits, scale_text
from snn_tsa.plots.pixels import Blocks, where_pale
from snn_tsa.plots.style import add_colourbar, note, panel_axes, set_title, short

POLARITY_INKS = np.array([[0.5, 0.8, 0.3], [0.85, 0.35, 0.65]])
"""What each of two channels takes away from white: the first is purple, the second green."""


def image_axes(given: Any, shape: tuple[int, ...], count: int, columns: int, bars: int = 1) -> list[Axes]:
    """Return `count` bare Axes for images of `shape`. A new figure has room for `bars` colour bars in a row."""
    aspect = _aspect(shape)
    side = (2.6 if columns <= 3 else 1.9) / max(1, aspect)
    width = max(0.3 + columns * side + 0.75 * bars, 4.5 if count == 1 else 6)
    return [bare(ax, shape) for ax in panel_axes(given, width, side * aspect + 0.3, count, columns)]


def bare(ax: Axes, shape: tuple[int, ...]) -> Axes:
    """Return `ax` without ticks, and in the proportions of an image of `shape`."""
    ax.set(xticks=[], yticks=[], box_aspect=_aspect(shape))
    ax.apply_aspect()
    return ax


def _aspect(shape: tuple[int, ...]) -> float:
    """Return the height of an image over its width. Cells are square, unless that would make a sliver of it."""
    return np.clip(shape[-2] / shape[-1], 1 / 3, 2)


def draw_sums(axes: list[Axes], panels: list[Panel], steps: range, shaded: bool) -> list[AxesImage]:
    """Draw and return each map, summed over `steps` and channels. If `shaded`, its input shows where it is pale."""
    sums = [panel.values[steps].sum((0, 1), float) for panel in panels]
    images = []
    for ax, panel, values, limit in zip(axes, panels, sums, colour_limits(panels, sums), strict=True):
        blocks = Blocks(ax, values.shape)
        images.append(blocks.draw_map(values, limit))
        if shaded:
            inputs = panel.inputs[steps].sum((0, 1), float)
            blocks.draw_shade(inputs - inputs.min(), where_pale(images[-1]))
        if not values.any():
            note(ax, "Every cell\nsums to zero" if panel.values.any() else EMPTY)
    return images


def draw_inputs(axes: list[Axes], panel: Panel, spans: list[range]) -> str:
    """Draw the input's mean over each of `spans`, all on one scale. Return a title that explains the colours."""
    e = panel.source
    means = np.stack([panel.inputs[span].mean(0, float) for span in spans]).transpose(0, 2, 3, 1)
    title = "Input" if e.layer is None else "Spikes"
    if e.layer is not None or means.shape[-1] > 3:
        means = means.sum(-1, keepdims=True)
    means -= min(means.min(), 0)
    if means.shape[-1] == 3:
        pictures = means / (means.max() or 1)
    else:
        inks = np.full((1, 3), 0.9)
        if means.shape[-1] == 2:
            inks = POLARITY_INKS
            title += " ({} purple, {} green)".format(*(short(name, 12) for name in e.channels or "01"))
        full = np.quantile(means[means > 0], 0.98) if means.any() else 1  # So that one hot pixel does not dim the rest.
        pictures = (1 - np.minimum(means / full, 1)[..., None] * inks).prod(-2)
    for ax, picture in zip(axes, pictures, strict=True):
        ax.imshow(picture, origin="upper", aspect="auto", interpolation="antialiased")
    return title


def draw_film(panels: list[Panel], excerpt: Excerpt, zoomed: range, frames: int, bars: bool) -> list[Axes]:
    """Draw a row for the input and for each map: the sum over the `excerpt`, then the `zoomed` steps in `frames`.

    Frames may differ by a step in length, so each shows its mean. Return all the Axes.
    """
    cuts = np.linspace(zoomed.start, zoomed.stop, min(frames, len(zoomed)) + 1).round().astype(int)
    spans, columns = list(map(range, cuts[:-1], cuts[1:])), len(cuts)
    axes = image_axes(None, panels[0].values.shape, (1 + len(panels)) * columns, columns, 2 * bars)
    top, *rows = np.reshape(axes, (-1, columns)).tolist()
    top[0].set_ylabel(draw_inputs(top[:1], panels[0], [excerpt.shown]))
    draw_inputs(top[1:], panels[0], spans)
    for ax, span in zip(top, [excerpt.shown, *spans], strict=True):
        set_title(ax, _span_text(span, excerpt))
    totals = draw_sums([row[0] for row in rows], panels, excerpt.shown, shaded=False)
    films = [np.stack([panel.values[span].mean(0, float).sum(0) for span in spans]) for panel in panels]
    for row, panel, total, film, limit in zip(rows, panels, totals, films, colour_limits(panels, films), strict=True):
        row[0].set_ylabel(panel.title or "Attribution")
        for ax, values in zip(row[1:], film, strict=True):
            image = Blocks(ax, values.shape).draw_map(values, limit)
        if bars and limit:
            add_colourbar(total, row[:1])
            add_colourbar(image, row[-1:], f"mean per step\n{scale_text(panel.source)}")
    return axes


def _span_text(span: range, excerpt: Excerpt) -> str:
    if len(span) == excerpt.count:
        return "All steps"
    if len(span) == 1:
        return excerpt.text(span[0]).capitalize()
    if excerpt.start is excerpt.step is None:
        return f"Steps {span[0]} to {span[-1]}"
    return f"{excerpt.text(span.start).removesuffix(' s')} to {excerpt.text(span.stop)}"
