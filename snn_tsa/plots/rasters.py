"""The figure of a Recording: each layer's spikes and firing rates, and the output's membranes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from snn_tsa.errors import InputError
from snn_tsa.plots import style
from snn_tsa.plots.cells import draw_marks, draw_shade, has_room_for_marks
from snn_tsa.plots.panels import checked_sample, largest
from snn_tsa.plots.timing import Start, checked_steps, label_time, sample_clock
from snn_tsa.values.network import INPUT
from snn_tsa.values.readouts import reads_spikes
from snn_tsa.values.recording import Recording, signal_of

MOST_LINES = 12


@style.plot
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
    count, batch = recording.inputs.shape[:2]
    sample, shown = checked_sample(sample, batch), checked_steps(steps, count)
    clock, network = sample_clock(start, step, sample, batch), recording.network
    rows = _rows(recording, layers, sample, shown)
    signals = [signal_of(recording, *row)[shown.start : shown.stop, sample].reshape(len(shown), -1) for row in rows]
    heights = [np.clip(0.17 * values.shape[1], 0.9, 2.4) for values in signals]
    heights = [max(h, 1.6) if kind == "membranes" else h for h, (_, kind) in zip(heights, rows, strict=True)]
    grid = style.new_axes(
        len(rows), 2, 9.5, 0.6 + sum(heights) + 0.5 * len(rows), width_ratios=[6, 1], height_ratios=heights
    )
    for (ax, side), (name, kind), values in zip(grid, rows, signals, strict=True):
        names = network and {INPUT: network.channels, network.output: network.classes}.get(name)
        names = names if names and len(names) == values.shape[1] else None
        style.frame(ax)
        if kind == "membranes":
            _membranes(ax, side, values, names, shown)
            title = f"{_row_name(name)}: membranes"
        else:
            _raster(ax, side, values, names, shown, "Channel" if name == INPUT else "Neuron")
            title = f"{_row_name(name)}: {_activity_text(values)}"
        style.set_title(ax, title, loc="left")
        label_time(ax, shown, count, clock)
    for ax in grid[:-1, 0]:
        ax.set_xlabel("")
    return style.figure_of(grid[0, 0])


def _rows(recording: Recording, layers: Any, sample: int, shown: range) -> list[tuple[str, str]]:
    """The layer and the signal of each row."""
    network, known = recording.network, list({**recording.membranes, **recording.spikes})
    chosen = known if layers is None else [layers] if isinstance(layers, str) else layers
    if not isinstance(chosen, list | tuple) or any(name not in known for name in chosen):
        raise InputError(f"layers must be a list from {', '.join(map(repr, known))}, not {layers!r}.")
    rows = [(INPUT, "spikes")]
    for name in chosen:
        scored = network is not None and name == network.output and not reads_spikes(network, name)
        if name in recording.spikes and (not scored or recording.spikes[name][shown, sample].any()):
            rows.append((name, "spikes"))
        if scored or name not in recording.spikes:
            rows.append((name, "membranes"))
    return rows


def _row_name(name: str) -> str:
    """The layers of a Sequential are named by numbers, which alone would read as counts."""
    if name == INPUT:
        return "Input"
    return f"Layer {name}" if name.isdigit() else name or "Output"


def _is_spikes(values: np.ndarray) -> bool:
    return bool(values.min() >= 0 and (values == np.round(values.astype(float))).all())


def _activity_text(values: np.ndarray) -> str:
    if not _is_spikes(values):
        return f"values from {values.min():.3g} to {values.max():.3g}"
    total = float(values.sum(dtype=float))
    return f"{total:,.0f} spike{'s' * (total != 1)}, firing rate {total / values.size:.3g}"


def _raster(ax: Axes, side: Axes, values: np.ndarray, names: Any, shown: range, unit: str) -> None:
    draw = draw_marks if has_room_for_marks(ax, values.T.shape) else draw_shade
    draw(ax, values.T, shown.start)
    if not values.any():
        style.note(ax, "No spikes")
    style.name_rows(ax, values.shape[1], names, unit)
    style.frame(side)
    rates = values.mean(0, dtype=float)
    if len(rates) <= 50:
        side.barh(range(len(rates)), rates, 0.7, color=style.GREY)
    else:
        side.hlines(np.flatnonzero(rates), 0, rates[rates != 0], color=style.GREY, linewidth=0.7)
    side.set(ylim=ax.get_ylim(), yticks=[], xlim=(min(0, rates.min()), 1.05 * max(0, rates.max()) or None))
    side.locator_params(axis="x", nbins=2)
    side.set_title("Firing rate" if _is_spikes(values) else "Mean", fontsize=style.SMALL)


def _membranes(ax: Axes, side: Axes, values: np.ndarray, names: Any, shown: range) -> None:
    """Lines for the neurons that end highest, in front of the range of all."""
    chosen = largest(values[-1], MOST_LINES)
    if len(chosen) < values.shape[1]:
        ax.fill_between(shown, values.min(1), values.max(1), color=style.FAINT, alpha=0.5, linewidth=0)
    lines = style.draw_lines(ax, np.array(shown), values, chosen)
    ax.set_ylabel("Membrane", fontsize=style.SMALL)
    side.set_axis_off()
    labels = [names[neuron] if names else f"neuron {neuron}" for neuron in chosen]
    style.add_legend(side, lines, labels, loc="center left", borderaxespad=0, labelspacing=0.2, handlelength=1)
