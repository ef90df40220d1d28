"""Maps of image-like input: summed over time, and as a few frames."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from snn_tsa.plots import style
from snn_tsa.plots.cells import draw_map, shade_under
from snn_tsa.plots.panels import Panel, channel_names, colour_limits, scale_text
from snn_tsa.plots.timing import Clock

POLARITY_INKS = np.array([[0.5, 0.8, 0.3], [0.85, 0.35, 0.65]])
"""What each of two channels takes away from white: the first is purple, the second green."""


def image_axes(count: int, columns: int, shape: tuple[int, ...], bars: int = 1) -> list[Axes]:
    """A new figure with `count` Axes for images of `shape`, and room for `bars` scales in a row."""
    side = (2.6 if columns <= 3 else 1.9) / max(1, _box_aspect(shape))
    width = 0.3 + columns * side + 0.75 * bars
    axes = style.new_grid(count, columns, max(width, 4.5 if count == 1 else 6), side * _box_aspect(shape) + 0.3)
    style.figure_of(axes[0]).set_layout_engine("compressed", h_pad=0.06, w_pad=0.06)
    return axes


def draw_image(ax: Axes, values: np.ndarray, limit: float, title: str) -> AxesImage:
    """One map [height, width]."""
    _bare(ax, values.shape, title)
    return draw_map(ax, values, limit)


def draw_sums(axes: Sequence[Axes], panels: list[Panel], shown: range, shaded: bool) -> list[AxesImage]:
    """Each map summed over `shown` and over channels; if `shaded`, on top of its input."""
    sums = [_total(panel.values, shown).sum(0) for panel in panels]
    images = []
    for ax, panel, values, limit in zip(axes, panels, sums, colour_limits(panels, sums), strict=True):
        images.append(draw_image(ax, values, limit, panel.title))
        if shaded:
            summed = _total(panel.inputs, shown).sum(0)
            shade_under(ax, summed - summed.min(), images[-1])
        if not values.any():
            style.note(ax, "Every cell\nsums to zero" if panel.values.any() else style.EMPTY)
    return images


def draw_input(ax: Axes, panel: Panel, shown: range) -> None:
    (picture,) = _pictures(panel, [shown])
    _draw_picture(ax, picture, _input_text(panel))


def film(panels: list[Panel], whole: range, shown: range, frames: int, clock: Clock, bars: bool) -> Figure:
    """A row for the input and for each map: the sum over `whole`, then `shown` cut into frames.

    Frames may differ by a step in length, so each shows its mean.
    """
    cuts = np.linspace(shown.start, shown.stop, min(frames, len(shown)) + 1).round().astype(int)
    spans = list(map(range, cuts[:-1], cuts[1:]))
    columns = 1 + len(spans)
    axes = image_axes((1 + len(panels)) * columns, columns, panels[0].values.shape, 2 * bars)
    top, *rows = (axes[first : first + columns] for first in range(0, len(axes), columns))
    pictures = _pictures(panels[0], [whole]) + _pictures(panels[0], spans)
    for ax, picture, span in zip(top, pictures, [whole, *spans], strict=True):
        _draw_picture(ax, picture, _span_text(span, clock))
    if len(whole) == len(panels[0].values):
        style.set_title(top[0], "All steps")
    top[0].set_ylabel(_input_text(panels[0]), **style.LITERAL)
    sums = draw_sums([row[0] for row in rows], panels, whole, shaded=False)
    parts = [np.stack([_total(panel.values, span).sum(0) / len(span) for span in spans]) for panel in panels]
    for row, panel, total, maps, limit in zip(rows, panels, sums, parts, colour_limits(panels, parts), strict=True):
        images = [draw_image(ax, values, limit, "") for ax, values in zip(row[1:], maps, strict=True)]
        style.set_title(row[0], "")
        row[0].set_ylabel(panel.title or "Attribution", **style.LITERAL)
        if bars and limit:
            style.add_colourbar(total, row[:1])
            style.add_colourbar(images[0], row[-1:], f"mean per step\n{scale_text(panel.source)}")
    return style.figure_of(axes[0])


def _total(array: np.ndarray, span: range) -> np.ndarray:
    return array[span.start : span.stop].sum(0, dtype=float)


def _pictures(panel: Panel, spans: list[range]) -> list[np.ndarray]:
    """The input's mean over each span as [height, width, RGB], all on one scale."""
    stack = np.stack([_total(panel.inputs, span) / len(span) for span in spans]).transpose(0, 2, 3, 1)
    kind = _input_kind(panel)
    if kind == "grey":
        stack = stack.sum(-1, keepdims=True)
    stack -= min(stack.min(), 0)
    if kind == "colour":
        return list(stack / (stack.max() or 1))
    level = np.minimum(stack / np.quantile(stack[stack > 0], 0.98), 1) if stack.any() else stack
    if kind == "polarity":
        return list(np.prod(1 - level[..., None] * POLARITY_INKS, -2))
    return list(np.repeat(1 - 0.9 * level, 3, -1))


def _input_kind(panel: Panel) -> str:
    if panel.source.layer is not None:
        return "grey"
    return {2: "polarity", 3: "colour"}.get(panel.inputs.shape[1], "grey")


def _input_text(panel: Panel) -> str:
    if panel.source.layer is not None:
        return "Spikes"
    if _input_kind(panel) != "polarity":
        return "Input"
    first, second = (style.short(name, 12) for name in channel_names(panel.source) or "01")
    return f"Input ({first} purple, {second} green)"


def _span_text(span: range, clock: Clock) -> str:
    if len(span) == 1:
        return clock.text(span[0]).capitalize()
    if clock == Clock():
        return f"Steps {span[0]} to {span[-1]}"
    return f"{clock.text(span.start).removesuffix(' s')} to {clock.text(span.stop)}"


def _draw_picture(ax: Axes, picture: np.ndarray, title: str) -> None:
    _bare(ax, picture.shape[:2], title)
    ax.imshow(picture, origin="upper", aspect="auto", interpolation="antialiased")


def _bare(ax: Axes, shape: tuple[int, ...], title: str) -> None:
    style.set_title(ax, title)
    ax.set(xticks=[], yticks=[], box_aspect=_box_aspect(shape))
    ax.apply_aspect()


def _box_aspect(shape: tuple[int, ...]) -> float:
    """Cells are square, unless that would make a sliver of the image."""
    return float(np.clip(shape[-2] / shape[-1], 1 / 3, 2))
