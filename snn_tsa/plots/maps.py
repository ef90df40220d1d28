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
from snn_tsa.plots.images import draw_film, draw_inputs, draw_sums, image_axes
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

    def credit_in(self, e: Explanation, sample: int) -> str:
        """Return which cells of a sample's maps are shown."""
        if is_image(e):
            return summed_credit(self.credit, by_target(e)[0][:, :, sample], e.inputs[:, sample])
        return "all" if self.credit is None else self.credit


def map_options(options: dict[str, Any]) -> MapOptions:
    check_options(MapOptions, options)
    return MapOptions(**options)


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
        return draw_panels([panels], joined(method, decision), view, excerpt)

    (place,) = places
    panels = [panel_of(e, sample, place, credit, "")]
    if is_image(e) and view.ax is None:  # A figure of its own has room for frames, and for the silences.
        if view.frames is None and e.time_axis is not None and excerpt.count > 1:
            view = replace(view, frames=FRAMES)
        if view.credit is None and credit == "spikes":
            method = method_text(e)
            panels = [panel_of(e, sample, place, part, f"Credit to {part}", part) for part in ("spikes", "silences")]
    heading = joined(f"{method}: {title_text(e, sample, place)}", decision, capital(bias_text(e, sample, place)))
    return draw_panels([panels], heading, view, excerpt)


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
    maps = []  # The column, the Explanation, the sample and the place of each.
    for column, e in enumerate(explanations):
        sample = checked_sample(view.sample, len(e))
        maps += [(column, shortened(e), sample, place) for place in chosen_maps(e, sample, view.targets, 1)]

    # What all panels have in common goes into the heading, which a user's own Axes do not get.
    question = _only({question_text(*each) for _, *each in maps})
    decision = _only({decision_text(e, sample, excerpt) for _, e, sample, _ in maps})
    panels = []
    for column, e, sample, place in maps:
        title, credit = names[column], view.credit_in(e, sample)
        if not question or (view.ax is not None and titles is None):
            title += f": {question_text(e, sample, place)}"
        title = joined(title, credit_text(credit), bias_text(e, sample, place, brief=True))
        panels.append(panel_of(e, sample, place, credit, title, (column, view.shared_scale or str(place))))
    rows = np.reshape(panels, (len(names), -1)).T.tolist()
    return draw_panels(rows, joined(capital(question), decision), view, excerpt)


def _only(texts: set[str]) -> str:
    return texts.pop() if len(texts) == 1 else ""


@public
def draw_panels(rows: Sequence[Sequence[Panel]], heading: str, view: MapOptions, excerpt: Excerpt) -> Figure:
    """Draw a grid of panels under a `heading`. A single row is wrapped if it is long."""
    panels = list(chain(*rows))
    if len({(len(panel.values), panel.values.ndim) for panel in panels}) > 1:
        raise InputError("Explanations side by side need the same number of steps, and all images or none.")
    images = is_image(panels[0].source)
    if not images and (view.frames is not None or view.channel is not None):
        raise InputError("frames= and channel= are for image-like input; for a flattened one, pass shape=.")
    if view.channel is not None:
        panels = [_one_channel(panel, view.channel) for panel in panels]
        heading += f"; channel {view.channel}"
    zoomed = busy_steps(*(panel.values for panel in panels)) if view.steps is None else excerpt.shown

    if view.frames is not None and whole_number(view.frames, "frames", 0):
        if view.ax is not None:
            raise InputError("frames= needs a figure of its own: leave out the Axes.")
        if not _same_input(panels):
            raise InputError("frames= needs explanations of the same input.")
        axes = draw_film(panels, excerpt, zoomed, view.frames, view.colorbar)
        set_heading(axes[0].figure, heading)
        return figure_of(axes[0])
    if images:
        if len(excerpt.shown) < excerpt.count:
            heading += f"; steps {excerpt.shown[0]} to {excerpt.shown[-1]}"
        axes, drawn = _draw_images(panels, len(rows), view, excerpt.shown)
    else:
        axes, drawn = _draw_over_time(panels, len(rows), view.ax, replace(excerpt, shown=zoomed))

    # One panel that fills its figure, or lies in the user's, carries the heading itself.
    alone = view.ax is not None or not images
    for ax, panel in zip(axes, panels, strict=True):
        set_title(ax, panel.title or (heading if alone else "Attribution"))
    if view.ax is None and (images or panels[0].title):
        set_heading(axes[0].figure, heading)
    if view.colorbar:
        _add_colourbars(panels, drawn)
    return figure_of(axes[0])


def _columns(count: int, rows: int, most: int) -> int:
    """Return the columns for `count` panels. One row of more than `most` is wrapped into rows of even length."""
    return ceil(count / (rows if rows > 1 else ceil(count / most)))


def _same_input(panels: list[Panel]) -> bool:
    return all(np.array_equal(panel.inputs, panels[0].inputs) for panel in panels)


def _one_channel(panel: Panel, channel: int | str) -> Panel:
    index = indices(channel, "channel", 1, panel.values.shape[1], panel.source.channels)
    return replace(panel, values=panel.values[:, index], inputs=panel.inputs[:, index])


def _draw_images(panels: list[Panel], rows: int, view: MapOptions, steps: range) -> tuple[list[Axes], list[AxesImage]]:
    """Draw the summed maps after their input, or each on top of its own where no one picture serves them all."""
    input_first = view.ax is None and rows == 1 and _same_input(panels)
    count = len(panels) + input_first
    columns = _columns(count, rows, 6)
    bars = min(columns, len({panel.group for panel in panels})) if view.colorbar else 0
    axes = image_axes(view.ax, panels[0].values.shape, count, columns, bars)
    if input_first:
        ax = axes.pop(0)
        set_title(ax, draw_inputs([ax], panels[0], [steps]))
    return axes, draw_sums(axes, panels, steps, shaded=not input_first)


def _draw_over_time(panels: list[Panel], rows: int, given: Any, excerpt: Excerpt) -> tuple[list[Axes], list[AxesImage]]:
    """Draw maps with a row for each channel and a column for each step, with the input over them."""
    columns, shown = _columns(len(panels), rows, 4), excerpt.shown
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
        blocks.draw_input(panel.inputs[shown].T, where_pale(image))
        rule_rows(ax, len(values))
        if panel.at in shown[:-1]:
            ax.axvline(panel.at + 0.5, color=GREY, lw=0.8, ls="--")
        if not values.any():
            note(ax, "No attribution\nin these steps" if panel.values.any() else EMPTY)
        name_rows(ax, *channels[n])
        excerpt.label(ax)
        ax.axis(image.get_extent())
        if given is None:  # A grid names the channels once a row, and the time once a column.
            if n % columns and channels[n] == channels[n - 1]:
                ax.set(yticks=[], ylabel="")
            if n + columns < len(axes):
                ax.set(xticks=[], xlabel="")
    return axes, drawn


def _add_colourbars(panels: list[Panel], drawn: list[AxesImage]) -> None:
    """Add a colour bar for each group that has anything to show."""
    groups: dict[Any, list[Any]] = {}
    for panel, image in zip(panels, drawn, strict=True):
        groups.setdefault(panel.group, []).append(image)
    for images in groups.values():
        if any(image.get_array().any() for image in images):
            words = scale_text(panels[-1].source) if drawn[-1] in images else ""
            add_colourbar(images[0], [image.axes for image in images], words)
