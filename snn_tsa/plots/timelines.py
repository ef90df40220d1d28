"""Figures of what happens over time: a Recording's layers, a Timeline's scores, and a stream's decisions."""

from collections.abc import Sequence
from datetime import datetime
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D

from snn_tsa.errors import InputError
from snn_tsa.plots.excerpts import Excerpt, Start, excerpt_of, sample_excerpt
from snn_tsa.plots.panels import (
    OUTPUT_WORDS,
    as_mask,
    capital,
    chosen_outputs,
    counted,
    largest,
    method_text,
    row_unit,
    scale_text,
    shortened,
    shown_outputs,
)
from snn_tsa.plots.pixels import Blocks, bar_spans
from snn_tsa.plots.style import (
    COLOURS,
    FAINT,
    GREEN,
    GREY,
    INK,
    add_colourbar,
    add_legend,
    draw_bars,
    draw_lines,
    figure_of,
    line_colour,
    name_rows,
    note,
    note_row,
    panel_axes,
    public,
    rows_size,
    rule_rows,
    set_title,
    short_names,
)
from snn_tsa.values.arguments import as_array
from snn_tsa.values.explanation import Explanation, class_name, is_regression
from snn_tsa.values.network import INPUT
from snn_tsa.values.readouts import reads_spikes
from snn_tsa.values.recording import Recording, signal_of
from snn_tsa.values.results import Timeline

MOST_LINES = 12


# A Recording


@public
def plot_recording(
    recording: Recording,
    *,
    sample: int = 0,
    layers: Sequence[str] | None = None,
    steps: Any = "all",
    start: Start = None,
    step: float | None = None,
) -> Figure:
    """Draw the input and each layer as a raster with firing rates, or as membranes where those give the scores."""
    excerpt, network = sample_excerpt(recording.inputs, sample, steps, start, step), recording.network
    rows = _recorded_rows(recording, layers, excerpt)
    signals = [excerpt.of(signal_of(recording, *row)).reshape(len(excerpt.shown), -1) for row in rows]
    heights = [np.clip(0.17 * values.shape[1], 1.1, 2.4) for values in signals]
    axes = panel_axes(None, 9.5, np.mean(heights) + 0.5, 2 * len(rows), 2, width_ratios=[6, 1], height_ratios=heights)
    for ax, side, (layer, signal), values in zip(axes[::2], axes[1::2], rows, signals, strict=True):
        names = network and {INPUT: network.channels, network.output: network.classes}.get(layer)
        names = names if names and len(names) == values.shape[1] else None
        if signal == "membranes":
            _draw_membranes(ax, side, values, names, excerpt.shown)
            what = signal
        else:
            what = _draw_raster(ax, side, values.T, excerpt.shown.start)
            name_rows(ax, values.shape[1], names, "Channel" if layer == INPUT else "Neuron")
            side.set(ylim=ax.get_ylim(), yticks=[])
        # The layers of a Sequential are named by numbers, which alone would read as counts.
        title = f"Layer {layer}" if layer.isdigit() else {INPUT: "Input", "": "Output"}.get(layer, layer)
        set_title(ax, f"{title}: {what}", loc="left")
        excerpt.label(ax, named=side is axes[-1])
    return figure_of(ax)


def _recorded_rows(recording: Recording, layers: Any, excerpt: Excerpt) -> list[tuple[str, str]]:
    """Return the layer and the signal of each row."""
    network, known = recording.network, list({**recording.membranes, **recording.spikes})
    chosen = known if layers is None else np.ravel(layers).tolist()
    if any(name not in known for name in chosen):
        raise InputError(f"layers must be a list from {known}, not {layers!r}.")
    rows = [(INPUT, "spikes")]
    for name in chosen:
        gives_scores = network and name == network.output and not reads_spikes(network, name)
        if name in recording.spikes and (not gives_scores or excerpt.of(recording.spikes[name]).any()):
            rows.append((name, "spikes"))
        if gives_scores or name not in recording.spikes:
            rows.append((name, "membranes"))
    return rows


def _draw_raster(ax: Axes, side: Axes, values: np.ndarray, first: int) -> str:
    """Draw `values` [neurons, time], with their means at the `side`. Return how much activity they hold, in words."""
    Blocks(ax, values.shape, first).draw_input(values)
    if not values.any():
        note(ax, "No spikes")
    rates = values.mean(1, float)
    draw_bars(side, rates, colour=GREY)
    side.locator_params("x", nbins=2)
    if values.min() < 0 or (values % 1).any():
        set_title(side, "Mean")
        return f"values from {values.min():.3g} to {values.max():.3g}"
    set_title(side, "Firing rate")
    return f"{counted(values.sum(dtype=float), 'spike')}, firing rate {rates.mean():.3g}"


def _draw_membranes(ax: Axes, side: Axes, values: np.ndarray, names: Any, shown: range) -> None:
    """Draw lines for the neurons that end highest, with their legend at the `side`."""
    chosen = largest(values[-1], MOST_LINES)
    labels = [names[neuron] if names else f"neuron {neuron}" for neuron in chosen]
    add_legend(side, draw_lines(ax, shown, values, chosen), labels, loc="center left")
    ax.set_ylabel("Membrane")
    side.set_axis_off()


# A Timeline


@public
def plot_timeline(
    timeline: Timeline,
    *,
    sample: int = 0,
    steps: Any = "all",
    start: Start = None,
    step: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw a line for each output. Classes get strips of the decision and the label, and a regression its truth."""
    excerpt = sample_excerpt(timeline.scores, sample, steps, start, step)
    sample, shown, scores = excerpt.sample, excerpt.shown, excerpt.of(timeline.scores)
    (_, batch, outputs), (one, several) = timeline.scores.shape, OUTPUT_WORDS[timeline.task]
    names = short_names(timeline.classes or [f"{one} {index}" for index in range(outputs)])
    strips = {}
    if timeline.prediction is not None:
        strips["decided"] = as_mask(excerpt.of(timeline.prediction), outputs)
        if timeline.labels is not None:
            strips["true"] = as_mask(excerpt.of(timeline.labels), outputs)
    chosen = shown_outputs(scores[-1], list(strips.values()))
    (ax,) = panel_axes(ax, 8.5, 2.9)
    lines, keys = draw_lines(ax, shown, scores, chosen), [names[index] for index in chosen]

    if timeline.prediction is None or timeline.settled is None:
        title = "the outputs over time" if outputs > 1 else "the output over time"
        if timeline.labels is not None:
            truth = excerpt.of(timeline.labels).reshape(scores.shape)
            for index in chosen:
                ax.plot(shown, truth[:, index], ":", color=line_colour(index), lw=1)
            lines.append(Line2D([], [], color=INK, lw=1, ls=":"))
            keys.append("true value")
    else:
        final, settled = chosen_outputs(timeline.prediction[-1, sample]), timeline.settled[sample]
        decision = ", ".join(names[index] for index in final) if 0 < len(final) < 4 else counted(len(final), "label")
        title = f"the decision for {decision} holds from {excerpt.text(settled)}"
        exclusive = timeline.task == "classes"
        if exclusive:
            all_scores = timeline.scores[:, sample]
            tied = (all_scores == all_scores.max(1, keepdims=True)).sum(1) > 1
            strips["decided"] &= ~tied[shown, None]
            title += ", but ends in a tie" if tied[-1] else ""
        else:
            ax.axhline(0, color=GREY, lw=0.8)
        _draw_strips(ax, strips, shown.start, chosen, exclusive)
        if settled in shown:
            ax.axvline(settled, color=INK, lw=0.8, ls="--")
    add_legend(ax, lines, keys)
    some = f" ({len(chosen)} of {outputs} {several})" if len(chosen) < outputs else ""
    ax.set_ylabel(("Score" if strips else "Output") + some)
    excerpt.label(ax)
    set_title(ax, f"Sample {sample}: {title}" if batch > 1 else capital(title))
    return figure_of(ax)


def _draw_strips(ax: Axes, strips: dict[str, np.ndarray], first: int, chosen: list[int], exclusive: bool) -> None:
    """Draw masks [time, outputs] under the lines, in the colours of the `chosen` ones.

    Classes are `exclusive`, and so share a row. Several labels get a thin row each.
    """
    top, high = ax.get_ylim()
    ticks = [tick for tick in ax.get_yticks() if top < tick <= high]
    rows = 1 if exclusive else len(chosen)
    height = (high - top) * max(0.06, 0.025 * rows)
    for name, on in strips.items():
        note_row(ax, top - height / 2, name, -0.01, "right")
        for row, index in enumerate(np.flatnonzero(on.any(0)).tolist() if exclusive else chosen):
            band = (top - height * (row % rows + 1) / rows, height / rows)
            colour = line_colour(index) if index in chosen else FAINT
            ax.broken_barh(bar_spans(on[:, index], first), band, color=colour, lw=0)
        top -= 1.25 * height
    ax.set(yticks=ticks, ylim=(top, high))


# A stream


@public
def plot_stream(
    sums: np.ndarray,
    prediction: np.ndarray,
    example: Explanation,
    target: int | None,
    /,
    *,
    steps: Any = "all",
    start: datetime | None = None,
    step: float | None = None,
    labels: Any = None,
    ax: Axes | Sequence[Axes] | None = None,
) -> Figure:
    """Draw a stream's `prediction` [time] above its `sums` [time, channels, ...], or for a regression the sums alone.

    The sums explain `target`, or else the prediction. `example` is any Explanation from the stream, for its names.
    Steps that share a column of pixels are averaged, and an image is summed over its positions.
    """
    e, excerpt = shortened(example), excerpt_of(len(prediction), steps, start, step)
    shown, classes = excerpt.shown, e.scores.shape[1]
    rows = [(classes, e.classes, "Class"), (sums.shape[1], e.channels, row_unit(e))]
    if is_regression(e):
        if labels is not None:
            raise InputError("labels= holds classes, and this network is a regression.")
        rows, target = rows[1:], target or 0
    elif labels is not None:
        labels = as_array(labels, "labels")
        if labels.shape != prediction.shape or not np.isin(labels, range(classes)).all():
            raise InputError(f"labels must hold a class from 0 to {classes - 1} for each of the {len(sums):,} steps.")
    across, down = np.transpose([rows_size(count, names) for count, names, _ in rows])
    axes = panel_axes(ax, across.max() + 10, down.mean() + 0.3, len(rows), height_ratios=down)
    top, bottom = axes[0], axes[-1]

    blocks = Blocks(bottom, (1, len(shown)), shown.start)
    block, part = blocks.size[1], slice(shown.start, shown.stop)
    cells = sums[part].reshape(len(shown), sums.shape[1], -1)
    means = np.stack([cells[edge : edge + block].mean(0, float).sum(1) for edge in range(0, len(cells), block)], 1)
    limit = np.abs(means).max() or 1
    image = blocks.show(means, cmap=COLOURS, clim=(-limit, limit))
    title = f"Attribution to {'the predicted class' if target is None else class_name(e, target)}"
    if e.against is not None:
        title += f" against {class_name(e, e.against[0])}"
    set_title(bottom, f"{title} by {method_text(e)}" + (f", mean of {block:,} steps a column" if block > 1 else ""))
    if means.any():
        add_colourbar(image, [bottom], scale_text(e))
    else:
        note(bottom, "No attribution\nin these steps")

    if labels is not None:
        _draw_classes(top, prediction[part], classes, image, block, INK, slice(1, 4))
        _draw_classes(top, labels[part].astype(int), classes, image, block, GREEN, slice(4, 7))
        set_title(top, "Prediction (black) and label (green)")
    elif top is not bottom:
        _draw_classes(top, prediction[part], classes, image, block, INK, slice(1, 7))
        set_title(top, "Prediction")
    for panel, row in zip(axes, rows, strict=True):
        name_rows(panel, *row)
        rule_rows(panel, row[0])
        excerpt.label(panel, named=panel is bottom)
    return figure_of(top)


def _draw_classes(ax: Axes, held: np.ndarray, count: int, below: AxesImage, block: int, ink: str, band: slice) -> None:
    """Draw the class `held` at each step, in the columns of `block` steps that the image `below` has.

    Each of `count` classes has a row of eight stripes. Those in `band` are as dark as its share of the steps.
    """
    columns = ceil(len(held) / block)
    counts = np.bincount(held * columns + np.arange(len(held)) // block, None, count * columns).reshape(count, 1, -1)
    stripes = np.tile(to_rgba(ink, 0), (count, 8, columns, 1))
    stripes[:, band, :, 3] = np.where(counts, 0.08 + 0.92 * counts / counts.sum(0), 0)
    extent = (*below.get_extent()[:2], count - 0.5, -0.5)
    ax.imshow(np.concatenate(stripes), extent=extent, origin="upper", aspect="auto", interpolation="none")
