"""Figures of one or several explanations. Each chooses its panels and their words, and `draw_panels` lays them out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from math import ceil
from textwrap import fill
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Patch

from snn_tsa.errors import InputError
from snn_tsa.plots.excerpts import Excerpt, Start, busy_steps, checked_sample, sample_excerpt
from snn_tsa.plots.images import PICTURE, draw_images, during, film, image_axes, picture_of
from snn_tsa.plots.panels import (
    OUTPUT_WORDS,
    Panel,
    checked_images,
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
from snn_tsa.plots.pixels import HATCH, Blocks
from snn_tsa.plots.style import (
    FAINTEST,
    GREY,
    INK,
    add_colourbar,
    add_legend,
    check_options,
    figure_of,
    name_rows,
    note,
    panel_axes,
    public,
    rows_size,
    set_heading,
    set_title,
)
from snn_tsa.values.arguments import as_array, checked_names, indices, time_first, whole_number
from snn_tsa.values.explanation import Explanation, bias_text, by_target

MOST_CLASSES = 12
FRAMES = 5
CREDITS = ("credit to a spike", "credit to a silence, where no spike came")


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
    over: Any = None
    cmap: str | Colormap | None = None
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
    view = MapOptions(**options)
    if not isinstance(view.cmap, Colormap | None) and str(view.cmap) not in matplotlib.colormaps:
        raise InputError(f"cmap must be one of matplotlib's colour maps or its name, not {view.cmap!r}.")
    return view


@public
def plot_explanation(e: Explanation, **options: Any) -> Figure:
    """Draw one sample's maps with its input, for `Explanation.plot`."""
    view = map_options(options)
    e = drawable(e, view.shape)
    excerpt = view.excerpt(e.inputs)
    sample = excerpt.sample
    places = chosen_maps(e, sample, view.targets, MOST_CLASSES)
    credit = view.credit_in(e, sample)
    e = shortened(e)
    method = joined(method_text(e), credit_text(credit), by=", ")
    decision = decision_text(e, sample, excerpt)
    panels = []
    if len(places) > 1:
        if view.targets is None and len(places) < len(e.target):
            method += f", the {len(places)} highest of {len(e.target)} {OUTPUT_WORDS[e.task][1]}"
        for place in places:
            title = joined(target_text(e, sample, place), bias_text(e, sample, place, brief=True))
            panels.append(panel_of(e, sample, place, credit, title, view.shared_scale or str(place), view.over))
        return figure_of(draw_panels([panels], joined(method, decision), view, excerpt))

    (place,) = places
    panels = [panel_of(e, sample, place, credit, "", 0, view.over)]
    if is_image(e) and view.ax is None:  # A figure of its own has room for frames, and for the silences.
        panels = [replace(panels[0], title="Attribution")]
        if view.frames is view.over is None and e.time_axis is not None and excerpt.count > 1:
            view = replace(view, frames=FRAMES)
        if view.credit is None and credit == "spikes":
            method = method_text(e)
            parts = ("spikes", "silences")
            panels = [panel_of(e, sample, place, part, f"Credit to {part}", part, view.over) for part in parts]
    heading = joined(f"{method}: {title_text(e, sample, place)}", decision, bias_text(e, sample, place))
    return figure_of(draw_panels([panels], heading, view, excerpt))


@public
def plot_explanations(explanations: Sequence[Any], titles: Sequence[str] | None = None, **options: Any) -> Figure:
    """Draw explanations side by side, over the same steps, each on its own colour scale.

    Args:
        explanations: One for each column. Beside an Explanation there may be tensors in the layout of `x`, such as
            Captum's maps of the same targets. They may be coarser than an image, as Grad-CAM's are.
        titles: They replace the methods' names.

    Keyword Args:
        sample (int | list): The sample, or several, which each get a row and scales of their own.
        targets (int | str | list): With `target="all"`, the classes that get a row. By default the predicted one.
        ax (list): Where to draw: one Axes for each panel, row by row.

    The other options are those of `Explanation.plot`, without `by`.
    """
    view = map_options(options)
    if not isinstance(explanations, list | tuple) or not explanations:
        raise InputError("explanations must be a list of one Explanation or more.")
    explanations = [drawable(_as_explanation(each, explanations), view.shape) for each in explanations]
    names = checked_names(titles, len(explanations), "titles") or list(map(method_text, explanations))
    samples = np.ravel(view.sample).tolist()
    if not samples or (len(samples) > 1 and view.start is not None):
        raise InputError("sample must hold at least one number, and with start= only one, since rows share a clock.")
    excerpt = replace(view, sample=samples[0]).excerpt(explanations[0].inputs)
    rows: list[list[Panel]] = []
    decisions = set()
    for asked in samples:
        columns = []
        for column, (e, name) in enumerate(zip(explanations, names, strict=True)):
            sample = checked_sample(asked, len(e))
            places, credit, e = chosen_maps(e, sample, view.targets, 1), view.credit_in(e, sample), shortened(e)
            decisions.add(decision_text(e, sample, excerpt))
            if len(samples) > 1:
                name += f", sample {e.samples[sample]}"
            panels = []
            for place in places:
                remarks = credit_text(credit), bias_text(e, sample, place, brief=True)
                title = joined(name, question_text(e, sample, place), *remarks)
                group = (column, sample, view.shared_scale or str(place))
                panels.append(panel_of(e, sample, place, credit, title, group, view.over))
            columns.append(panels)
        rows += map(list, zip(*columns, strict=True))
    return figure_of(draw_panels(rows, decisions.pop() if len(decisions) == 1 else "", view, excerpt))


def _as_explanation(given: Any, beside: Sequence[Any]) -> Explanation:
    """Return an Explanation as it is, and a tensor as a map of the decisions that one `beside` it explains."""
    if isinstance(given, Explanation):
        return given
    e = next((e for e in beside if isinstance(e, Explanation) and e.layer is None and e.target.ndim == 1), None)
    if e is None:
        raise InputError("A tensor needs an Explanation beside it, of the same input and for one target.")
    values = as_array(given, "Each map")
    if values.ndim == e.inputs.ndim - (e.time_axis is None):
        values = time_first(values / (len(e.inputs) if e.time_axis is None else 1), e.time_axis, len(e.inputs))
    e = replace(e, values=values, method="tensor", bias_share=None, residual=None)
    if values.shape == e.inputs.shape:
        return e
    if values.shape[:2] == e.inputs.shape[:2] and values.ndim == e.inputs.ndim == 5:  # As if of a hidden layer.
        return replace(e, inputs=np.broadcast_to(1, values.shape), layer="", channels=None)
    raise InputError(f"A map of the shape {tuple(np.shape(given))} is not in the layout of the explained input.")


@public
def plot_channels(e: Explanation, images: Any, channels: Sequence[int] | None = None, *, top: int = 3) -> Figure:
    """Draw what the channels of a convolutional layer respond to.

    Each channel gets a column with the samples in which it fires most. They are red where it fires more than it does
    on average.

    Args:
        e: What `explain` gave with `layer=`, for one target.
        images: The samples, [batch, channels, height, width]. If the input has steps, sum over them first.
        channels: The numbers of the channels. By default the six most important to the decisions, in that order.
        top: The samples to show for each channel.
    """
    e = drawable(e)
    if e.layer is None or e.target.ndim > 1:
        raise InputError("This needs the maps of a hidden layer for one target. Pass layer= to explain.")
    images = checked_images(images, e)
    rates = np.abs(e.inputs.mean(0, float))
    importance = np.abs(e.values.sum((0, 3, 4), where=e.inputs != 0)).mean(0)
    chosen = np.argsort(-importance, kind="stable")[:6] if channels is None else np.ravel(channels)
    rows: list[list[Panel]] = [[] for _ in range(min(whole_number(top, "top"), len(e)))]
    for channel in indices(chosen, "channels", len(chosen), len(importance)):
        excess = np.maximum(rates[:, channel] - rates[:, channel].mean(), 0)
        strongest = np.argsort(-excess.sum((1, 2)), kind="stable")
        for row, sample in zip(rows, strongest, strict=False):
            title = f"Channel {channel}, sample {e.samples[sample]}"
            row.append(Panel(e, excess[None, None, sample], title, channel, under=images[sample]))
    heading = f"Layer {e.layer}: red where a channel fires above its mean rate"
    return figure_of(draw_panels(rows, heading, MapOptions(colorbar=False), Excerpt(1, range(1))))


def draw_panels(rows: list[list[Panel]], heading: str, view: MapOptions, excerpt: Excerpt) -> list[Axes]:
    """Draw a grid of panels under a `heading`, and return their Axes. A single row is wrapped if it is long."""
    panels = list(chain(*rows))
    if len({(len(panel.values), panel.values.ndim) for panel in panels}) > 1:
        raise InputError("Explanations side by side need the same number of steps, and all images or none.")
    of_images = panels[0].values.ndim > 2
    if of_images:
        if view.channel is not None:
            rows = [[_one_channel(panel, view.channel) for panel in row] for row in rows]
            heading += f"\nchannel {view.channel}"
        if len(excerpt.shown) < excerpt.count:
            heading += f"\n{excerpt.span_text(excerpt.shown)}"
        rows = _image_rows(rows, view, excerpt)
        panels = list(chain(*rows))
        axes = image_axes(view.ax, panels[0].values.shape, len(panels), _columns(rows, 6))
        drawn = draw_images(axes, panels, view.cmap)
    elif view.frames is view.channel is None:
        drawn = _draw_over_time(panels, _columns(rows, 4), view, replace(excerpt, shown=view.zoom(panels, excerpt)))
    else:
        raise InputError("frames= and channel= are for image-like input; for a flattened one, pass shape=.")

    axes = [image.axes for image in drawn]
    if len(panels) == 1:
        set_title(axes[0], joined(heading, panels[0].title))
    else:
        for ax, panel in zip(axes, panels, strict=True):
            set_title(ax, joined(*(fill(line, 26 if of_images else 60) for line in panel.title.splitlines())))
        if view.ax is None:
            set_heading(ax.figure, heading)
    words = ("mean per step\n" if view.frames else "") + scale_text(panels[0].source)
    if view.colorbar and np.size(view.sample) > 1:  # A bar for each map would crowd the grid.
        add_colourbar(drawn[-1], axes, f"{words}\na scale for each method and sample").set_ticks([])
    elif view.colorbar:
        _add_colourbars(panels, drawn, words)
    return axes


def _columns(rows: list[list[Panel]], most: int) -> int:
    """Return the columns of a grid. A single row of more than `most` panels is wrapped evenly."""
    count = len(rows[0])
    return count if len(rows) > 1 else ceil(count / ceil(count / most))


def _one_channel(panel: Panel, channel: int | str) -> Panel:
    index = indices(channel, "channel", 1, panel.values.shape[1], panel.source.channels)
    return replace(panel, values=panel.values[:, index], inputs=panel.inputs[:, index])


def _image_rows(rows: list[list[Panel]], view: MapOptions, excerpt: Excerpt) -> list[list[Panel]]:
    """Return the rows of a film, or else the maps in the `excerpt`, after a picture of an input that they share."""
    if view.frames is not None and whole_number(view.frames, "frames", 0):
        panels = list(chain(*rows))
        if view.ax is not None or not _share_input(panels):
            raise InputError("frames= needs explanations of the same input, and a figure of its own, without ax=.")
        return film(panels, excerpt, view.zoom(panels, excerpt), view.frames)
    rows = [[during(panel, excerpt.shown) for panel in row] for row in rows]
    if view.ax is None and all(map(_share_input, rows)):
        return [[picture_of(row[0]), *row] for row in rows]
    return rows


def _share_input(panels: list[Panel]) -> bool:
    """Return whether a picture of the first panel's input serves them all. That of the network serves its layers."""
    first = panels[0]
    of_layer = [panel for panel in panels if panel.source.layer == first.source.layer]
    of_network = first.source.layer is None or first.under is not None
    same = all(np.array_equal(panel.inputs, first.inputs) for panel in of_layer)
    return first.inputs is not None and same and (of_network or of_layer == panels)


def _draw_over_time(panels: list[Panel], columns: int, view: MapOptions, excerpt: Excerpt) -> list[AxesImage]:
    """Draw and return maps with a row for each channel and a column for each step, with the input over them."""
    shown = excerpt.shown
    channels = [(panel.values.shape[1], panel.source.channels, row_unit(panel.source)) for panel in panels]
    across, down = np.max([rows_size(count, names) for count, names, _ in channels], 0)
    width = across + max(7.8, 1.1 + 3.7 * columns)
    axes = panel_axes(view.ax, width, down + 0.8, len(panels), columns)
    maps = [panel.values[shown].T for panel in panels]
    least = FAINTEST * colour_limits(panels, [panel.values for panel in panels])
    limits = np.maximum(colour_limits(panels, maps), least)
    drawn = []
    for n, (ax, panel, values) in enumerate(zip(axes, panels, maps, strict=True)):
        blocks = Blocks(ax, values.shape, shown.start)
        drawn.append(image := blocks.draw_map(values, limits[n], view.cmap))
        if panel.inputs is not None:
            inputs = panel.inputs[shown].T
            if panel.is_credit and blocks.hatch_silences(image, values, inputs) and not ax.figure.legends:
                keys = [Patch(color=GREY), Patch(facecolor=GREY, **HATCH)]
                add_legend(ax.figure, keys, CREDITS, loc="outside lower center", ncols=2)
            strength = np.abs(np.asarray(image.get_array())) / image.get_clim()[1]
            blocks.draw_input(inputs, 0.12 * np.maximum(1 - 6 * strength, 0))  # A shade shows where the map is pale.
        if len(values) <= 32:
            ax.hlines(np.arange(0.5, len(values)), shown.start - 1, shown.stop, color=INK, alpha=0.1, lw=0.5)
        if panel.at in shown[:-1]:
            ax.axvline(panel.at + 0.5, color=GREY, lw=0.8, ls="--")
        if not values.any():
            note(ax, "Every value is zero\nin these steps")
        name_rows(ax, *channels[n])
        excerpt.label(ax)
        ax.axis(image.get_extent())
        if view.ax is None and n % columns and channels[n] == channels[n - 1]:  # A grid names its channels once a row.
            ax.set(yticks=[], ylabel="")
    return drawn


def _add_colourbars(panels: list[Panel], drawn: list[AxesImage], words: str) -> None:
    """Add a colour bar for each group of maps. The last one gets the `words`."""
    for group in dict.fromkeys(panel.group for panel in panels if panel.group != PICTURE):
        images = [image for panel, image in zip(panels, drawn, strict=True) if panel.group == group]
        add_colourbar(images[0], [image.axes for image in images], words if group == panels[-1].group else "")
