"""Figures of one or several explanations. Each chooses its panels and their words, and `draw_panels` lays them out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from snn_tsa.errors import InputError
from snn_tsa.plots.excerpts import Excerpt, Start, busy_steps, checked_sample, sample_excerpt
from snn_tsa.plots.images import PICTURE, draw_images, during, film, picture_of
from snn_tsa.plots.panels import (
    EMPTY,
    OUTPUT_WORDS,
    Panel,
    capital,
    chosen_maps,
    colour_limits,
    credit_text,
    decision_text,
    drawable,
    is_image,
    joined,
    method_text,
    panel_of,
    question_text,
    row_unit,
    scale_text,
    shortened,
    summed_credit,
    target_text,
    title_text,
)
from snn_tsa.plots.pixels import Blocks, where_pale
from snn_tsa.plots.style import (
    FAINTEST,
    GREY,
    add_colourbar,
    check_options,
    figure_of,
    name_rows,
    note,
    panel_axes,
    public,
    rows_size,
    rule_rows,
    set_heading,
    set_title,
)
from snn_tsa.values.arguments import checked_names, indices, whole_number
from snn_tsa.values.explanation import Explanation, bias_text, by_target

MOST_CLASSES = 12
FRAMES = 5


@dataclass(frozen=True)
class MapOptions:
    """The options of a figure of maps, which `Explanation.plot` describes."""

    sample: Any = 0
    targets: Any = None
    steps: Any = None
    start: Start = None
    step: float | None = None
    shape: tuple[int, ...] | None = None
    frames: int | None = None
    channel: int | str | None = None
    credit: str | None = None
    shared_scale: bool = True
    colorbar: bool = True
    ax: Axes | Sequence[Axes] | None = None

    def excerpt(self, array: np.ndarray) -> Excerpt:
        """Return the part of an `array` [time, batch, ...] that is asked for."""
        return sample_excerpt(array, self.sample, self.steps, self.start, self.step)

    def zoom(self, panels: list[Panel], excerpt: Excerpt) -> range:
        """Return the steps that are asked for, or else those in which the `panels` hold their attribution."""
        return busy_steps(*(panel.values for panel in panels)) if self.steps is None else excerpt.shown

    def credit_in(self, e: Explanation, sample: int) -> str:
        """Return which cells of a sample's maps are shown."""
        if is_image(e):
            return summed_credit(self.credit, by_target(e)[0][:, :, sample], e.inputs[:, sample])
        return "all" if self.credit is None else self.credit


def map_options(options: dict[str, Any]) -> MapOptions:
    check_options(MapOptions, options)
    return MapOptions(**options)


@public
def plot_explanation(e: Explanation, **options: Any) -> Figure:
    """Draw one sample's maps with its input, for `Explanation.plot`."""
    view = map_options(options)
    e = drawable(e, view.shape)
    excerpt = view.excerpt(e.inputs)
    sample = excerpt.sample
    places, credit = chosen_maps(e, sample, view.targets, MOST_CLASSES), view.credit_in(e, sample)
    e = shortened(e)
    method, decision = joined(method_text(e), credit_text(credit), by=", "), decision_text(e, sample, excerpt)
    panels = []
    if len(places) > 1:
        if view.targets is None and len(places) < len(e.target):
            method += f", the {len(places)} highest of {len(e.target)} {OUTPUT_WORDS[e.task][1]}"
        for place in places:
            title = joined(target_text(e, sample, place), bias_text(e, sample, place, brief=True))
            panels.append(panel_of(e, sample, place, credit, title, view.shared_scale or str(place)))
        return figure_of(draw_panels([panels], joined(method, decision), view, excerpt))

    (place,) = places
    panels = [panel_of(e, sample, place, credit, "")]
    if is_image(e) and view.ax is None:  # A figure of its own has room for frames, and for the silences.
        if view.frames is None and e.time_axis is not None and excerpt.count > 1:
            view = replace(view, frames=FRAMES)
        if view.credit is None and credit == "spikes":
            method = method_text(e)
            panels = [panel_of(e, sample, place, part, f"Credit to {part}", part) for part in ("spikes", "silences")]
    heading = joined(f"{method}: {title_text(e, sample, place)}", decision, capital(bias_text(e, sample, place)))
    return figure_of(draw_panels([panels], heading, view, excerpt))


@public
def plot_explanations(
    explanations: Sequence[Explanation], titles: Sequence[str] | None = None, **options: Any
) -> Figure:
    """Draw explanations side by side, over the same steps, each on its own colour scale.

    Args:
        explanations: One for each column.
        titles: They replace the methods' names.

    Keyword Args:
        targets (int | str | list): With `target="all"`, the classes that get a row. By default the predicted one.
        ax (list): Where to draw: one Axes for each panel, row by row.

    The other options are those of `Explanation.plot`, without `by`.
    """
    view = map_options(options)
    if not isinstance(explanations, list | tuple) or not explanations:
        raise InputError("explanations must be a list of one Explanation or more.")
    explanations = [drawable(e, view.shape) for e in explanations]
    names = checked_names(titles, len(explanations), "titles") or list(map(method_text, explanations))
    excerpt = view.excerpt(explanations[0].inputs)
    chosen = [(e, checked_sample(view.sample, len(e))) for e in explanations]
    columns = [[(shortened(e), n, place) for place in chosen_maps(e, n, view.targets, 1)] for e, n in chosen]

    # What all panels have in common goes into the heading, which a user's own Axes do not get.
    question = _only({question_text(*each) for each in chain(*columns)})
    decision = _only({decision_text(e, sample, excerpt) for e, sample, _ in chain(*columns)})
    rows: list[list[Panel]] = [[] for _ in columns[0]]
    for number, column in enumerate(columns):
        for row, (e, sample, place) in zip(rows, column, strict=True):
            title, credit = names[number], view.credit_in(e, sample)
            if not question or (view.ax is not None and titles is None):
                title += f": {question_text(e, sample, place)}"
            title = joined(title, credit_text(credit), bias_text(e, sample, place, brief=True))
            row.append(panel_of(e, sample, place, credit, title, (number, view.shared_scale or str(place))))
    return figure_of(draw_panels(rows, joined(capital(question), decision), view, excerpt))


def _only(texts: set[str]) -> str:
    return texts.pop() if len(texts) == 1 else ""


def draw_panels(rows: list[list[Panel]], heading: str, view: MapOptions, excerpt: Excerpt) -> list[Axes]:
    """Draw a grid of panels under a `heading`, and return their Axes. A single row is wrapped if it is long."""
    panels = list(chain(*rows))
    if len({(len(panel.values), panel.values.ndim) for panel in panels}) > 1:
        raise InputError("Explanations side by side need the same number of steps, and all images or none.")
    if panels[0].values.ndim > 2:
        if view.channel is not None:
            rows = [[_one_channel(panel, view.channel) for panel in row] for row in rows]
            heading += f"; channel {view.channel}"
        if len(excerpt.shown) < excerpt.count:
            heading += f"; {excerpt.span_text(excerpt.shown)}"
        rows = _image_rows(rows, view, excerpt)
        panels = list(chain(*rows))
        bars = len({panel.group for panel in rows[-1]} - {PICTURE}) if view.colorbar else 0
        drawn = draw_images(panels, _columns(rows, 6), bars, view.ax)
    elif view.frames is view.channel is None:
        drawn = _draw_over_time(panels, _columns(rows, 4), view.ax, replace(excerpt, shown=view.zoom(panels, excerpt)))
    else:
        raise InputError("frames= and channel= are for image-like input; for a flattened one, pass shape=.")

    axes: list[Any] = [image.axes for image in drawn]
    if len(panels) == 1:
        set_title(axes[0], joined(heading, panels[0].title))
    else:
        for ax, panel in zip(axes, panels, strict=True):
            set_title(ax, panel.title or "Attribution")
        if view.ax is None:
            set_heading(ax.figure, heading)
    if view.colorbar:
        _add_colourbars(panels, drawn, ("mean per step\n" if view.frames else "") + scale_text(panels[0].source))
    return axes


def _columns(rows: list[list[Panel]], most: int) -> int:
    """Return the columns of a grid. A single row of more than `most` panels is wrapped evenly, or into a square."""
    count = len(rows[0])
    return count if len(rows) > 1 else ceil(count / ceil(count / max(most, count**0.5)))


def _one_channel(panel: Panel, channel: int | str) -> Panel:
    index = indices(channel, "channel", 1, panel.values.shape[1], panel.source.channels)
    return replace(panel, values=panel.values[:, index], inputs=panel.inputs[:, index])


def _image_rows(rows: list[list[Panel]], view: MapOptions, excerpt: Excerpt) -> list[list[Panel]]:
    """Return the rows of a film, or else the maps in the `excerpt`, after a picture of an input that they share."""
    panels = list(chain(*rows))
    inputs = panels[0].inputs
    one_input = view.ax is None and inputs is not None and all(np.array_equal(p.inputs, inputs) for p in panels)
    if view.frames is not None and whole_number(view.frames, "frames", 0):
        if not one_input:
            raise InputError("frames= needs explanations of the same input, and a figure of its own, without ax=.")
        return film(panels, excerpt, view.zoom(panels, excerpt), view.frames)
    rows = [[during(panel, excerpt.shown) for panel in row] for row in rows]
    return [[picture_of(row[0]), *row] for row in rows] if one_input else rows


def _draw_over_time(panels: list[Panel], columns: int, given: Any, excerpt: Excerpt) -> list[AxesImage]:
    """Draw and return maps with a row for each channel and a column for each step, with the input over them."""
    shown = excerpt.shown
    channels = [(panel.values.shape[1], panel.source.channels, row_unit(panel.source)) for panel in panels]
    across, down = np.max([rows_size(count, names) for count, names, _ in channels], 0)
    width = across + max(7.8, 1.1 + 3.7 * columns)
    axes = panel_axes(given, width, down + 0.4, len(panels), columns, "targets= chooses the classes to show.")
    maps = [panel.values[shown].T for panel in panels]
    least = FAINTEST * colour_limits(panels, [panel.values for panel in panels])
    limits, drawn = np.maximum(colour_limits(panels, maps), least), []
    for n, (ax, panel, values) in enumerate(zip(axes, panels, maps, strict=True)):
        blocks = Blocks(ax, values.shape, shown.start)
        drawn.append(image := blocks.draw_map(values, limits[n]))
        if panel.inputs is not None:
            blocks.draw_input(panel.inputs[shown].T, where_pale(image))
        rule_rows(ax, len(values))
        if panel.at in shown[:-1]:
            ax.axvline(panel.at + 0.5, color=GREY, lw=0.8, ls="--")
        if not values.any():
            note(ax, "No attribution\nin these steps" if panel.values.any() else EMPTY)
        name_rows(ax, *channels[n])
        excerpt.label(ax, named=given is not None or n + columns >= len(axes))
        ax.axis(image.get_extent())
        if given is None and n % columns and channels[n] == channels[n - 1]:  # A grid names its channels once a row.
            ax.set(yticks=[], ylabel="")
    return drawn


def _add_colourbars(panels: list[Panel], drawn: list[AxesImage], words: str) -> None:
    """Add a colour bar for each group of maps that has anything to show. The last one gets the `words`."""
    groups: dict[Any, list[Any]] = {}
    for panel, image in zip(panels, drawn, strict=True):
        groups.setdefault(panel.group, []).append(image)
    groups.pop(PICTURE, None)
    for images in groups.values():
        if any(image.get_array().any() for image in images):
            add_colourbar(images[0], [image.axes for image in images], words if drawn[-1] in images else "")
