"""Figures of what happens over time: a Recording's layers, a Timeline's scores, and a stream's decisions."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cbook import contiguous_regions
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from snn_tsa.errors import InputError, check_choice
from snn_tsa.plots.excerpts import Excerpt, Start, sample_excerpt
from snn_tsa.plots.panels import (
    as_mask,
    largest,
    method_text,
    row_unit,
    scale_text,
    shortened,
    shown_outputs,
)
from snn_tsa.plots.style import (
    COLOURS,
    FAINT,
    GREEN,
    GREY,
    INK,
    SMALL,
    AxesOption,
    add_colourbar,
    add_legend,
    draw_bars,
    draw_lines,
    figure_of,
    line_colour,
    panel_axes,
    public,
    rows_size,
    set_title,
    short_names,
)
from snn_tsa.values.arguments import as_array
from snn_tsa.values.explanation import OUTPUT_WORDS, Explanation, class_name, decision_name, is_regression
from snn_tsa.values.network import INPUT
from snn_tsa.values.objectives import OBJECTIVES
from snn_tsa.values.readouts import reads_spikes
from snn_tsa.values.recording import Recording, signal_of
from snn_tsa.values.results import Timeline, counted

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
    excerpt = sample_excerpt(recording.inputs, sample, steps, start, step)
    network = recording.network
    rows = _recorded_rows(recording, layers, excerpt)
    axes = panel_axes(None, 9.5, 2.2, 2 * len(rows), 2, width_ratios=[6, 1])
    for ax, side, (layer, signal) in zip(axes[::2], axes[1::2], rows, strict=True):
        values = excerpt.of(signal_of(recording, layer, signal)).reshape(len(excerpt.shown), -1)
        names = network and {INPUT: network.channels, network.output: network.classes}.get(layer)
        names = names if names and len(names) == values.shape[1] else None
        if signal == "membranes":
            chosen = largest(values[-1], MOST_LINES)
            keys = [names[neuron] if names else f"neuron {neuron}" for neuron in chosen]
            add_legend(side, draw_lines(ax, excerpt.shown, values, chosen), keys, loc="center left")
            side.set_axis_off()
            excerpt.label(ax)
        else:
            excerpt.raster(ax, values.shape[1], names, "Channel" if layer == INPUT else "Neuron").draw_input(values.T)
            draw_bars(side, values.mean(0, float), colour=GREY)
            side.set(ylim=ax.get_ylim(), yticks=[], xlabel="Mean in a step")
            signal = f"{np.count_nonzero(values):,} of {values.size:,} cells are active"
        set_title(ax, f"{'Input' if layer == INPUT else f'Layer {layer}'}: {signal}")
    return figure_of(ax)


def _recorded_rows(recording: Recording, layers: Any, excerpt: Excerpt) -> list[tuple[str, str]]:
    """Return the layer and the signal of each row."""
    network = recording.network
    known = list({**recording.membranes, **recording.spikes})
    chosen = known if layers is None else np.ravel(layers).tolist()
    rows = [(INPUT, "spikes")]
    for name in chosen:
        check_choice(name, "Each of layers", known)
        gives_scores = network and name == network.output and not reads_spikes(network, name)
        if name in recording.spikes and (not gives_scores or excerpt.of(recording.spikes[name]).any()):
            rows.append((name, "spikes"))
        if gives_scores or name not in recording.spikes:
            rows.append((name, "membranes"))
    return rows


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
    shown = excerpt.shown
    scores = excerpt.of(timeline.scores)
    outputs = scores.shape[1]
    one, several = OUTPUT_WORDS[timeline.task]
    names = short_names(timeline.classes or [f"{one} {index}" for index in range(outputs)])
    strips = {}
    if timeline.prediction is not None:
        strips["decided"] = as_mask(excerpt.of(timeline.prediction), outputs)
        if timeline.labels is not None:
            strips["true"] = as_mask(excerpt.of(timeline.labels), outputs)
    chosen = shown_outputs(scores[-1], list(strips.values()))
    (ax,) = panel_axes(ax, 8.5, 2.9)
    add_legend(ax, draw_lines(ax, shown, scores, chosen), [names[index] for index in chosen])

    if timeline.prediction is None or timeline.settled is None:
        title = "outputs over time"
        if timeline.labels is not None:
            truth = excerpt.of(timeline.labels).reshape(scores.shape)
            for index in chosen:
                ax.plot(shown, truth[:, index], ":", color=line_colour(index))
            title += ", with the true values dotted"
    else:
        decision = decision_name(timeline.prediction[-1, sample], names, 3)
        settled = timeline.settled[sample]
        title = f"the decision for {decision} holds from {excerpt.text(settled)}"
        tied = OBJECTIVES[timeline.task].ties(timeline.scores[:, sample])
        strips["decided"] &= ~tied[shown, None]
        if tied[-1]:
            title += ", but ends in a tie"
        _draw_strips(ax, strips, shown.start, chosen, 1 if timeline.task == "classes" else len(chosen))
        ax.axvline(settled, color=INK, lw=0.8, ls="--")
    ax.set_ylabel(f"Scores of {len(chosen)} of {outputs} {several}" if len(chosen) < outputs else "Score")
    excerpt.label(ax)
    set_title(ax, f"Sample {excerpt.sample}: {title}")
    return figure_of(ax)


def _draw_strips(ax: Axes, strips: dict[str, np.ndarray], first: int, chosen: list[int], rows: int) -> None:
    """Draw masks [time, outputs] under the lines, in the colours of the `chosen` outputs, which share so many `rows`.

    Behind them, a strip is grey where any other output is on.
    """
    top, high = ax.get_ylim()
    height = (high - top) * max(0.06, 0.025 * rows)
    for name, on in strips.items():
        ax.text(1.01, top, name, transform=ax.get_yaxis_transform(), va="top", size=SMALL)
        ax.broken_barh(_spans(np.delete(on, chosen, 1).sum(1) > 0, first), (top, -height), color=FAINT, lw=0)
        for row, index in enumerate(chosen):
            band = (top - height * (row % rows) / rows, -height / rows)
            ax.broken_barh(_spans(on[:, index], first), band, color=line_colour(index), lw=0)
        top -= 1.25 * height
    ax.set_ylim(top, high)


def _spans(on: np.ndarray, first: int) -> list[tuple[float, float]]:
    """Return the left edge and the width of each stretch in which a mask over the steps from `first` is `on`."""
    return [(first + start - 0.5, stop - start) for start, stop in contiguous_regions(on)]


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
    ax: AxesOption = None,
) -> Figure:
    """Draw a stream's `prediction` [time] above its `sums` [time, channels, ...], or for a regression the sums alone.

    The sums explain `target`, or else the prediction. `example` is any Explanation from the stream, for its names.
    Steps that share a column of pixels are averaged, and an image is summed over its positions.
    """
    e = shortened(example)
    excerpt = Excerpt(len(prediction), steps, start, step)
    shown = excerpt.shown
    classes = e.scores.shape[1]
    if labels is not None:
        if is_regression(e):
            raise InputError("labels= holds classes, and this network is a regression.")
        labels = as_array(labels, "labels")
        if labels.shape != prediction.shape or not np.isin(labels, range(classes)).all():
            raise InputError(f"labels must hold a class from 0 to {classes - 1} for each of the {len(sums):,} steps.")
    axes = panel_axes(ax, 11, rows_size(sums.shape[1], e.channels)[1] + 0.8, 1 if is_regression(e) else 2)
    top = axes[0]
    bottom = axes[-1]

    part = slice(shown.start, shown.stop)
    cells = sums[part].reshape(len(shown), sums.shape[1], -1).sum(2).T
    blocks = excerpt.raster(bottom, len(cells), e.channels, row_unit(e))
    add_colourbar([blocks.show(blocks.means(cells), cmap=COLOURS, norm=CenteredNorm())], scale_text(e))
    explained = "the predicted class" if target is None and top is not bottom else class_name(e, target or 0)
    if e.against is not None:
        explained += f" against {class_name(e, e.against[0])}"
    set_title(
        bottom,
        f"Attribution to {explained} by {method_text(e)}, mean of {counted(blocks.size[1], 'step')} a column\n"
        "Any credit to silences is added to that to spikes",
    )

    if top is not bottom:  # A cell is as dark as the share of its steps at which that class is predicted.
        excerpt.raster(top, classes, e.classes, "Class").draw_density(as_mask(prediction[part], classes).T)
        if labels is not None:
            top.plot(shown, labels[part], "_", color=GREEN, ms=3, mew=3, rasterized=True)
        set_title(top, "Prediction" if labels is None else "Prediction (black) and label (green)")
    return figure_of(top)
