"""The figure of a Comparison: both explanations of one sample, and where its two runs part."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from snn_tsa.plots import plot_explanations, style
from snn_tsa.plots.cells import draw_changes, draw_shade
from snn_tsa.plots.panels import checked_sample
from snn_tsa.plots.timing import Clock, checked_steps, label_time, sample_clock
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.recording import Recording, take
from snn_tsa_lava.differences import Difference, first_difference
from snn_tsa_lava.matrices import flat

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


def plot_comparison(
    recordings: tuple[Recording, Recording],
    explanations: tuple[Explanation, Explanation],
    titles: tuple[str, str],
    *,
    sample: int,
    **options: Any,
) -> Figure:
    if any(options.get(name) is not None for name in ("ax", "frames", "targets")):
        return plot_explanations(explanations, titles, sample=sample, **options)
    count, batch = recordings[0].inputs.shape[:2]
    sample = checked_sample(sample, batch)
    model, lava = (take(recording, slice(sample, sample + 1)) for recording in recordings)
    shown = checked_steps("all" if options.get("steps") is None else options["steps"], count)
    clock = sample_clock(options.get("start"), options.get("step"), sample, batch)
    first = first_difference(model, lava)

    heights = [2.6] + [1.5] * len(model.spikes) + [1.7] * bool(first)
    figure = plt.figure(figsize=(10, 0.5 + sum(heights)), layout="constrained")
    grid = figure.add_gridspec(2, 1, height_ratios=[heights[0], sum(heights[1:])])
    top, bottom = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    try:
        plot_explanations(explanations, titles, sample=sample, **options | {"ax": top.subplots(1, 2)})
    except Exception:
        plt.close(figure)
        raise
    axes = style.framed(bottom.subplots(len(heights) - 1, 1, squeeze=False, height_ratios=heights[1:]).flat)
    inks = {"both": style.GREY, "only the model": style.BLUE, "only Lava": style.RED}
    for ax, name in zip(axes, model.spikes, strict=False):
        expected, found = (run.spikes[name].reshape(count, -1).T != 0 for run in (model, lava))
        if _spikes(ax, name, expected, found, shown, first):
            inks["some of each"] = style.INK
        label_time(ax, shown, count, clock)
        ax.set_xlabel(ax.get_xlabel() if name == list(model.spikes)[-1] else "")
    patches = [Patch(color=ink, label=label) for label, ink in inks.items()]
    axes[0].legend(handles=patches, ncols=4, **_LEGEND)
    if first:
        _membranes(axes[-1], model, lava, first, clock)
    style.set_heading(axes[0], f"Sample {sample}: {_outcome(explanations, sample)}")
    return figure


def _spikes(ax: Axes, name: str, model: np.ndarray, lava: np.ndarray, shown: range, first: Difference | None) -> bool:
    """One layer's spikes [neurons, time] in both runs. Returns whether a cell holds both kinds of difference."""
    model, lava = model[:, shown.start : shown.stop], lava[:, shown.start : shown.stop]
    draw_shade(ax, model & lava, shown.start, 0.5)
    missing, added = model & ~lava, lava & ~model
    mixed = draw_changes(ax, added, missing, shown.start)
    style.name_rows(ax, len(model), None, "Neuron")
    if first and first.layer == name and first.step in shown:
        ax.plot(first.step, first.neuron, "o", **_RING)
    words = f"{missing.sum():,} of {model.sum():,} spikes missing, {added.sum():,} added"
    words = words if model.any() or lava.any() else "no spikes in either run"
    style.set_title(ax, f"Layer {name}: {words}", loc="left")
    return mixed


def _membranes(ax: Axes, model: Recording, lava: Recording, first: Difference, clock: Clock) -> None:
    """The membrane of the neuron that first fires differently, around that step."""
    count, layer = len(model.inputs), model.network.layers[first.layer]
    assert layer.neuron is not None
    shown = range(max(0, first.step - STEPS_AROUND), min(count, first.step + STEPS_AROUND + 1))
    threshold = flat(layer.neuron.threshold, layer.shape)[first.neuron]
    ax.axhline(threshold, color=style.GREY, linewidth=0.8, linestyle=":", label="threshold")
    values = []
    for run, label, ink, width in ((model, "model", style.BLUE, 2.4), (lava, "Lava", style.RED, 1.2)):
        membrane = run.membranes[first.layer].reshape(count, -1)[:, first.neuron]
        ax.plot(shown, membrane[shown.start : shown.stop], color=ink, linewidth=width, label=label)
        values.append(membrane[first.step])
    ax.plot(first.step, threshold, "o", **_RING)
    ax.set_ylabel("Membrane")
    ax.legend(ncols=3, **_LEGEND)
    label_time(ax, shown, count, clock)
    where = f"step {first.step}, neuron {first.neuron} of layer {first.layer}"
    title = f"The runs part at {where}: {values[0]:.5g} against {values[1]:.5g}"
    style.set_title(ax, title, loc="left")


def _outcome(explanations: tuple[Explanation, Explanation], sample: int) -> str:
    before, after = (_decision(e, sample) for e in explanations)
    if explanations[0].prediction is None:
        return f"the model gives {before}, and Lava {after}"
    return f"both predict {before}" if before == after else f"the model predicts {before}, and Lava {after}"


def _decision(e: Explanation, sample: int) -> str:
    if e.prediction is None:
        return f"{e.scores[sample, e.target[sample]]:.4g}"
    chosen = np.flatnonzero(e.prediction[sample]) if e.prediction.ndim > 1 else [e.prediction[sample]]
    return " and ".join(repr(e.classes[i]) if e.classes else f"class {i}" for i in chosen) or "no class"
