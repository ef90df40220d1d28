"""Maps with a row for each channel and a column for each step, with the input drawn over them."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from snn_tsa.plots import style
from snn_tsa.plots.cells import draw_map, draw_marks, has_room_for_marks, shade_under
from snn_tsa.plots.panels import Panel, channel_names, colour_limits, row_unit
from snn_tsa.plots.timing import Clock, label_time


def row_axes(panels: list[Panel], columns: int) -> list[Axes]:
    """A new figure with one Axes for each panel, as tall as its channels need."""
    sizes = [style.rows_size(panel.values.shape[1], channel_names(panel.source)) for panel in panels]
    names, height = np.max(sizes, 0)
    width = names + (7.8 if columns == 1 else 1.1 + 3.7 * columns)
    return style.new_grid(len(panels), columns, width, height + 0.4)


def draw_rows(axes: Sequence[Axes], panels: list[Panel], shown: range, clock: Clock) -> list[AxesImage]:
    limits = colour_limits(panels, [panel.values[shown.start : shown.stop] for panel in panels])
    least = style.FAINTEST * np.array(colour_limits(panels, [panel.values for panel in panels]))
    limits = np.maximum(limits, least).tolist()
    return [_draw(*panel, shown, clock) for panel in zip(axes, panels, limits, strict=True)]


def drop_repeated_labels(axes: Sequence[Axes], panels: list[Panel], columns: int) -> None:
    """In a grid, name the channels once a row and the time once a column."""
    rows = [(p.values.shape[1], channel_names(p.source), p.source.layer) for p in panels]
    last_row = (len(axes) - 1) // columns * columns
    for place, ax in enumerate(axes):
        if place % columns and rows[place] == rows[place - 1]:
            ax.tick_params(labelleft=False)
            ax.set_ylabel("")
        if place + columns < len(axes):
            ax.tick_params(labelbottom=False)
        if place != (last_row + len(axes) - 1) // 2:
            ax.set_xlabel("")


def _draw(ax: Axes, panel: Panel, limit: float, shown: range, clock: Clock) -> AxesImage:
    values, inputs = (array[shown.start : shown.stop].T for array in (panel.values, panel.inputs))
    image = draw_map(ax, values, limit, shown.start)
    if has_room_for_marks(ax, values.shape):
        draw_marks(ax, inputs, shown.start)
    else:
        shade_under(ax, inputs, image, shown.start)
    style.rule_rows(ax, len(values))
    if panel.at in shown[:-1]:
        ax.axvline(panel.at + 0.5, color=style.GREY, linewidth=0.8, linestyle="--")
    if not values.any():
        style.note(ax, "No attribution\nin these steps" if panel.values.any() else style.EMPTY)
    style.name_rows(ax, len(values), channel_names(panel.source), row_unit(panel.source))
    label_time(ax, shown, len(panel.values), clock)
    _, right, bottom, _ = image.get_extent()
    ax.set(xlim=(None, right), ylim=(bottom, None))
    style.set_title(ax, panel.title)
    return image
