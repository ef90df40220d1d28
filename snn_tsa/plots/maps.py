"""Figures of one or several explanations. Each chooses its panels and their words, and `draw_panels` lays them out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from textwrap import fill
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.offsetbox import AnchoredText
from matplotlib.patches import Patch

from snn_tsa.errors import InputError
from snn_tsa.plots.excerpts import Excerpt, Start, checked_sample, sample_excerpt
from snn_tsa.plots.images import PICTURE, draw_images, image_rows
from snn_tsa.plots.panels import (
    Grid,
    Panel,
    checked_images,
    chosen_maps,
    colour_limit,
    columns_of,
    credit_text,
    decision_text,
    drawable,
    is_image,
    method_text,
    question_text,
    row_unit,
    scale_text,
    target_text,
    title_text,
)
from snn_tsa.plots.pixels import HATCH
from snn_tsa.plots.style import (
    FAINTEST,
    GREY,
    INK,
    SMALL,
    AxesOption,
    add_colourbar,
    add_legend,
    figure_of,
    panel_axes,
    public,
    rows_size,
    set_heading,
    set_title,
)
from snn_tsa.values.arguments import as_array, checked_names, indices, time_first, whole_number
from snn_tsa.values.explanation import OUTPUT_WORDS, Explanation, Map, bias_text, credit_to, joined
from snn_tsa.values.network.operations import Shape

MOST_CLASSES = 12
FRAMES = 5
CREDITS = ("credit to a spike", "credit to a silence, where no spike came")


@dataclass(kw_only=True)
class MapOptions:
    """The options of a figure of maps, which `Explanation.plot` describes."""

    sample: Any = 0
    targets: Any = None
    steps: Any = None
    start: Start = None
    step: float | None = None
    shape: Shape | None = None
    frames: int | None = None
    channel: int | str | None = None
    credit: str | None = None
    over: Any = None
    cmap: str | Colormap | None = None
    shared_scale: bool = True
    colorbar: bool = True
    ax: AxesOption = None

    def __post_init__(self) -> None:
        if not isinstance(self.cmap, Colormap | None) and str(self.cmap) not in matplotlib.colormaps:
            raise InputError(f"cmap must be one of matplotlib's colour maps or its name, not {self.cmap!r}.")

    def excerpt(self, array: np.ndarray, sample: Any) -> Excerpt:
        """Return the part of an `array` [time, batch, ...] that is asked for."""
        return sample_excerpt(array, sample, self.steps, self.start, self.step)

    def panels(self, e: Explanation, sample: int, most: int) -> list[Panel]:
        """Return an untitled Panel for each of a sample's maps that is asked for, or else for the `most` highest."""
        if not (is_image(e) or self.frames is self.channel is None):
            raise InputError("frames= and channel= are for image-like input; for a flattened one, pass shape=.")
        maps = chosen_maps(e, sample, self.targets, most)
        credit = self.credit
        if credit is None:  # An image is a sum, in which the many silences would drown the few spikes.
            credit = "spikes" if is_image(e) and any(m.values.any(where=m.inputs == 0) for m in maps) else "all"
        under = None if self.over is None else checked_images(self.over, e)[sample]
        panels = []
        for m in maps:
            if self.channel is not None:
                index = indices(self.channel, "channel", 1, e.inputs.shape[2], e.channels)
                m = replace(m, values=m.values[:, index], inputs=m.inputs[:, index])
            group = maps[0] if self.shared_scale else m
            panels.append(Panel(m, credit_to(credit, m.values, m.inputs), "", group, m.inputs, credit, under))
        return panels


map_options = public(MapOptions)
"""Return the MapOptions that a user gave by name."""


@public
def plot_explanation(e: Explanation, **options: Any) -> Figure:
    """Draw one sample's maps with its input, for `Explanation.plot`."""
    view = map_options(**options)
    e = drawable(e, view.shape)
    excerpt = view.excerpt(e.inputs, view.sample)
    panels = view.panels(e, excerpt.sample, MOST_CLASSES)
    first = panels[0]
    m = Map(first.source)
    method = joined(method_text(e), credit_text(first.credit), by=", ")
    decision = decision_text(m, excerpt)
    if len(panels) > 1:
        if view.targets is None and len(panels) < len(e.target):
            method += f", the {len(panels)} highest of {len(e.target)} {OUTPUT_WORDS[e.task][1]}"
        for panel in panels:
            m = Map(panel.source)
            panel.title = joined(target_text(m), bias_text(m, brief=True))
        heading = joined(method, decision)
    else:
        if is_image(e) and view.ax is None:  # A figure of its own has room for frames, and for the silences.
            first.title = "Attribution"
            if view.frames is view.over is None and e.time_axis is not None and excerpt.count > 1:
                view.frames = FRAMES
            if view.credit is None and first.credit == "spikes":
                method = method_text(e)
                first.title = "Credit to spikes"
                rest = m.values - first.values
                panels.append(replace(first, values=rest, title="Credit to silences", group="silences"))
        heading = joined(f"{method}: {title_text(m)}", decision, bias_text(m))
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
    view = map_options(**options)
    if not isinstance(explanations, list | tuple) or not explanations:
        raise InputError("explanations must be a list of one Explanation or more.")
    explanations = [drawable(_as_explanation(each, explanations), view.shape) for each in explanations]
    names = checked_names(titles, len(explanations), "titles") or list(map(method_text, explanations))
    samples = np.ravel(view.sample).tolist()
    if not samples or (len(samples) > 1 and view.start is not None):
        raise InputError("sample must hold at least one number, and with start= only one, since rows share a clock.")
    if len({(len(e.inputs), is_image(e)) for e in explanations}) > 1:
        raise InputError("Explanations side by side need the same number of steps, and all images or none.")
    excerpt = view.excerpt(explanations[0].inputs, samples[0])
    rows: Grid = []
    decisions = set()
    for sample in samples:
        columns = [view.panels(e, checked_sample(sample, len(e)), 1) for e in explanations]
        for name, column in zip(names, columns, strict=True):
            for panel in column:
                m = Map(panel.source)
                head = f"{name}, sample {m.samples}" if len(samples) > 1 else name
                panel.title = joined(head, question_text(m), credit_text(panel.credit), bias_text(m, brief=True))
            decisions.add(decision_text(m, excerpt))
        rows += zip(*columns, strict=True)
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
    columns = []
    for channel in indices(chosen, "channels", len(chosen), len(importance)):
        excess = np.maximum(rates[:, channel] - rates[:, channel].mean(), 0)
        strongest = np.argsort(-excess.sum((1, 2)), kind="stable")[: whole_number(top, "top")]
        columns.append(
            [
                Panel(e, excess[None, None, n], f"Channel {channel}, sample {e.samples[n]}", channel, under=images[n])
                for n in strongest
            ]
        )
    heading = f"Layer {e.layer}: red where a channel fires above its mean rate"
    return figure_of(draw_panels(list(zip(*columns, strict=True)), heading, MapOptions(colorbar=False), Excerpt(1)))


def draw_panels(rows: Grid, heading: str, view: MapOptions, excerpt: Excerpt) -> Axes:
    """Draw a grid of panels under a `heading`, and return the last one's Axes. A long single row is wrapped."""
    if rows[0][0].values.ndim > 2:
        if view.channel is not None:
            heading += f"\nchannel {view.channel}"
        if len(excerpt.shown) < excerpt.count:
            heading += f"\n{excerpt.span_text(excerpt.shown)}"
        drawn = draw_images(image_rows(rows, excerpt, view.frames, view.ax is None), view.ax, view.cmap)
        letters = 26
    else:
        drawn = _draw_over_time(rows, view, excerpt)
        letters = 60

    scales = defaultdict(list)
    for panel, image in drawn.items():
        lines = [fill(line, letters) for line in panel.title.splitlines()]
        set_title(image.axes, joined(*lines) if len(drawn) > 1 else joined(heading, panel.title))
        if panel.group != PICTURE:
            scales[panel.group].append(image)
    if len(drawn) > 1 and view.ax is None:
        set_heading(image.figure, heading)
    words = ("mean per step\n" if view.frames else "") + scale_text(panel.source)
    if view.colorbar and np.size(view.sample) > 1:  # A bar for each map would crowd the grid.
        add_colourbar(list(drawn.values()), f"{words}\na scale for each method and sample").set_ticks([])
    elif view.colorbar:
        for group, images in scales.items():
            add_colourbar(images, words if group == panel.group else "")
    return image.axes


def _draw_over_time(rows: Grid, view: MapOptions, excerpt: Excerpt) -> dict[Panel, AxesImage]:
    """Draw and return maps with a row for each channel and a column for each step, with the input over them."""
    panels = list(chain(*rows))
    columns = columns_of(rows, 4)
    shown = excerpt.zoom(*(panel.values for panel in panels))
    channels = [(panel.values.shape[1], panel.source.channels, row_unit(panel.source)) for panel in panels]
    across, down = np.max([rows_size(count, names) for count, names, _ in channels], 0)
    axes = panel_axes(view.ax, across + max(7.8, 1.1 + 3.7 * columns), down + 0.8, len(panels), columns)
    sizes = {panel: max(abs(panel.values[shown]).max(), FAINTEST * abs(panel.values).max()) for panel in panels}
    drawn = {}
    for n, (ax, panel) in enumerate(zip(axes, panels, strict=True)):
        values = panel.values[shown].T
        blocks = excerpt.raster(ax, *channels[n])
        drawn[panel] = image = blocks.draw_map(values, colour_limit(panel, sizes), view.cmap)
        if panel.inputs is not None:
            inputs = panel.inputs[shown].T
            if panel.credit and blocks.hatch_silences(image, values, inputs) and not ax.figure.legends:
                keys = [Patch(color=GREY), Patch(facecolor=GREY, **HATCH)]
                add_legend(ax.figure, keys, CREDITS, loc="outside lower center", ncols=2)
            strength = np.abs(np.asarray(image.get_array())) / image.norm.vmax
            blocks.draw_input(inputs, 0.12 * np.maximum(1 - 6 * strength, 0))  # A shade shows where the map is pale.
            if panel.source.at in shown[:-1]:
                ax.axvline(panel.source.at + 0.5, color=GREY, lw=0.8, ls="--")
        if len(values) <= 32:
            ax.hlines(np.arange(0.5, len(values)), shown.start - 1, shown.stop, color=INK, alpha=0.1, lw=0.5)
        if not values.any():
            ax.add_artist(AnchoredText("Every value is zero\nin these steps", "center", prop={"size": SMALL}))
        ax.axis(image.get_extent())
        if view.ax is None and n % columns and channels[n] == channels[n - 1]:  # A grid names its channels once a row.
            ax.set(yticks=[], ylabel="")
    return drawn
