"""The figures of a Comparison: where one sample's two runs part, or one model's rates against the other's."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from snn_tsa.errors import InputError
from snn_tsa.plots import style
from snn_tsa.plots.cells import draw_changes, draw_shade
from snn_tsa.plots.maps import plot_explanations
from snn_tsa.plots.panels import checked_sample
from snn_tsa.plots.timing import Clock, checked_steps, label_time, sample_clock
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.objectives import alike
from snn_tsa.values.recording import Recording, take
from snn_tsa.values.results import Comparison, Difference, differing, first_difference

MOST_DOTS = 5000
STEPS_AROUND = 15
"""How many steps of the membrane are shown on each side of the first difference."""
_LEGEND: dict[str, Any] = {
    "frameon": False,
    "fontsize": style.SMALL - 1,
    "borderaxespad": 0,
    "loc": "lower right",
    "bbox_to_anchor": (1, 0.96),
}
_RING: dict[str, Any] = {"mfc": "none", "mec": style.GREEN, "mew": 1.8, "ms": 13, "clip_on": False}


def plot_comparison(c: Comparison, **options: Any) -> Figure:
    if not c._matches and (c._rates or c.explanations[0] is None):
        return _plot_rates(c, **options)
    before, after = (e.prediction for e in c.explanations)
    if before is not None and after is not None and not (kept := alike(before, after)).all():
        options.setdefault("sample", int(kept.argmin()))
    options.setdefault("sample", c.first_difference.sample if c.first_difference else 0)
    if not c._matches or any(options.get(name) is not None for name in ("ax", "frames", "targets")):
        return plot_explanations(c.explanations, c._titles, **options)
    return _plot_runs(c, **options)


@style.plot
def _plot_rates(c: Comparison, *, ax: Sequence[Axes] | None = None) -> Figure:
    """For each layer, a dot for each neuron in each sample, or for some of them."""
    count, columns = len(c._rates), min(len(c._rates), 4)
    if not count:
        raise InputError("No layer of b matches an activation of the ANN, so there is nothing to draw.")
    axes = style.new_grid(count, columns, 0.4 + 2.9 * columns, 2.5) if ax is None else style.given_axes(ax, count)
    for panel, (name, rates) in zip(axes, c._rates.items(), strict=True):
        shown = np.random.default_rng(0).permutation(rates[0].size)[:MOST_DOTS]
        panel.plot(*(values.flat[shown] for values in rates), "o", color=style.INK, markersize=2, mew=0, alpha=0.3)
        panel.set_xlabel(f"{'Activation' if c.recordings[0] is None else 'Rate'} in {c._names[0]}")
        panel.set_ylabel(f"Rate in {c._names[1]}")
        style.set_title(panel, f"Layer {style.short(name)}: correlation {c.layers['correlation'][name]:.3f}")
    return style.figure_of(axes[0])


def _plot_runs(c: Comparison, *, sample: int, **options: Any) -> Figure:
    count, batch = c.recordings[0].inputs.shape[:2]
    sample = checked_sample(sample, batch)
    a, b = (take(recording, slice(sample, sample + 1)) for recording in c.recordings)
    shown = checked_steps("all" if options.get("steps") is None else options["steps"], count)
    clock = sample_clock(options.get("start"), options.get("step"), sample, batch)
    first = first_difference(a, b, c._matches.items())

    heights = [2.6] + [1.5] * len(c._matches) + [1.7] * bool(first)
    figure = plt.figure(figsize=(10, 0.5 + sum(heights)), layout="constrained")
    grid = figure.add_gridspec(2, 1, height_ratios=[heights[0], sum(heights[1:])])
    top, bottom = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    try:
        plot_explanations(c.explanations, c._titles, sample=sample, **options | {"ax": top.subplots(1, 2)})
    except Exception:
        plt.close(figure)
        raise
    axes = style.framed(bottom.subplots(len(heights) - 1, 1, squeeze=False, height_ratios=heights[1:]).flat)
    inks = {"both": style.GREY, f"only {c._names[0]}": style.BLUE, f"only {c._names[1]}": style.RED}
    for ax, (name, match) in zip(axes, c._matches.items(), strict=False):
        if _spikes(ax, name, differing(a, b, (name, match)), shown, first):
            inks["some of each"] = style.INK
        label_time(ax, shown, count, clock)
        ax.set_xlabel(ax.get_xlabel() if name == list(c._matches)[-1] else "")
    patches = [Patch(color=ink, label=label) for label, ink in inks.items()]
    axes[0].legend(handles=patches, ncols=4, **_LEGEND)
    if first:
        _membranes(axes[-1], c, (a, b), first, clock)
    style.set_heading(axes[0], f"Sample {sample}: {_outcome(c, sample)}")
    return figure


def _spikes(ax: Axes, name: str, masks: Sequence[np.ndarray], shown: range, first: Difference | None) -> bool:
    """Draw the `masks` that `differing` gives for one sample. Returns whether a cell holds both kinds of difference."""
    in_a, in_b, differs = (mask[shown.start : shown.stop, 0].T for mask in masks)
    draw_shade(ax, in_a & ~differs, shown.start, 0.5)
    missing, added = in_a & differs, in_b & differs
    mixed = draw_changes(ax, added, missing, shown.start)
    style.name_rows(ax, len(in_a), None, "Neuron")
    if first and first.layer == name and first.step in shown:
        ax.plot(first.step, first.neuron, "o", **_RING)
    words = f"{missing.sum():,} of {in_a.sum():,} spikes missing, {added.sum():,} added"
    words = words if in_a.any() or in_b.any() else "no spikes in either run"
    style.set_title(ax, f"Layer {name}: {words}", loc="left")
    return mixed


def _membranes(ax: Axes, c: Comparison, runs: Sequence[Recording], first: Difference, clock: Clock) -> None:
    """The membrane of the neuron that first fires differently, around that step."""
    count, network = len(runs[0].spikes[first.layer]), runs[0].network
    shown = range(max(0, first.step - STEPS_AROUND), min(count, first.step + STEPS_AROUND + 1))
    if network and (neuron := network.layers[first.layer].neuron):
        threshold = np.broadcast_to(neuron.threshold, network.layers[first.layer].shape).flat[first.neuron]
        ax.axhline(threshold, color=style.GREY, linewidth=0.8, linestyle=":", label="threshold")
    values, layers = [], (first.layer, c._matches[first.layer])
    for run, layer, label, ink, width in zip(runs, layers, c._names, (style.BLUE, style.RED), (2.4, 1.2), strict=True):
        membrane = run.membranes[layer].reshape(count, -1)[:, first.neuron]
        ax.plot(shown, membrane[shown.start : shown.stop], color=ink, linewidth=width, label=label)
        values.append(membrane[first.step])
    ax.plot(first.step, max(values), "o", **_RING)
    ax.set_ylabel("Membrane")
    ax.legend(ncols=3, **_LEGEND)
    label_time(ax, shown, count, clock)
    where = f"step {first.step}, neuron {first.neuron} of layer {first.layer}"
    title = f"The runs part at {where}: {values[0]:.5g} against {values[1]:.5g}"
    style.set_title(ax, title, loc="left")


def _outcome(c: Comparison, sample: int) -> str:
    (a, b), (before, after) = c._names, (_decision(e, sample) for e in c.explanations)
    if c.explanations[0].prediction is None:
        return f"{a} gives {before}, and {b} {after}"
    return f"both predict {before}" if before == after else f"{a} predicts {before}, and {b} {after}"


def _decision(e: Explanation, sample: int) -> str:
    if e.prediction is None:
        return f"{e.scores[sample, e.target[sample]]:.4g}"
    chosen = np.flatnonzero(e.prediction[sample]) if e.prediction.ndim > 1 else [e.prediction[sample]]
    return " and ".join(repr(e.classes[i]) if e.classes else f"class {i}" for i in chosen) or "no class"
