"""Figures of what differs: between an input and its Counterfactual, and between the two runs of a Comparison."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from snn_tsa.errors import InputError
from snn_tsa.plots.excerpts import Excerpt, Start, sample_excerpt
from snn_tsa.plots.maps import MapOptions, draw_panels, map_options, plot_explanations
from snn_tsa.plots.panels import capital, chosen_outputs, drawable, is_image, panel_of
from snn_tsa.plots.pixels import Blocks
from snn_tsa.plots.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    RED,
    add_legend,
    figure_of,
    framed,
    name_rows,
    panel_axes,
    public,
    set_heading,
    set_title,
    short,
)
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.objectives import alike
from snn_tsa.values.recording import Recording, take
from snn_tsa.values.results import Comparison, Counterfactual, Difference, differing, first_difference, outcome

MOST_DOTS = 5000
STEPS_AROUND = 15
"""How many steps of the membrane are shown on each side of the first difference."""
_ABOVE: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 0.96), "borderaxespad": 0, "ncols": 4}
_RING: dict[str, Any] = {"mfc": "none", "mec": GREEN, "mew": 1.8, "ms": 13, "clip_on": False}


@public
def plot_counterfactual(
    c: Counterfactual,
    *,
    sample: int = 0,
    steps: Any = None,
    start: Start = None,
    step: float | None = None,
    shape: tuple[int, ...] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw one sample's input, with the added spikes in red and the removed ones in blue."""
    excerpt = sample_excerpt(c.inputs, sample, steps, start, step)
    changes = (c.inputs != c.original) * np.where(c.original, -1, 1).astype(np.int8)
    no_scores = np.zeros((len(c.at), 0))
    as_map = drawable(Explanation(changes, c.original, None, c.at, c.at, no_scores, None, "", "", c.channels), shape)
    panel = replace(panel_of(as_map, excerpt.sample, 0, "all", "Changes" if is_image(as_map) else ""), is_credit=False)
    if steps is None and not is_image(as_map):  # From a little before the first change to the decision.
        first = np.flatnonzero(panel.values.any(1)).min(initial=panel.at)
        excerpt = replace(excerpt, shown=range(max(0, min(first - 5, panel.at - 19)), panel.at + 1))
    heading = outcome(c, excerpt.sample)
    heading = f"Sample {excerpt.sample}: {heading}" if len(c.at) > 1 else capital(heading)
    ax = draw_panels([[panel]], heading, MapOptions(steps="all", colorbar=False, ax=ax), excerpt)[-1]
    plt.setp(ax.texts, visible=False)  # "The map is empty" says less than the heading does.
    keys = {RED: "added", BLUE: "removed"}
    if is_image(as_map):  # In a sum over steps and channels, an addition and a removal would cancel.
        shown = panel.values[excerpt.shown]
        ax.images[0].remove()
        if Blocks(ax, shown.shape[2:]).draw_changes(shown.max((0, 1)) > 0, shown.min((0, 1)) < 0):
            keys[INK] = "both"
    add_legend(ax, list(keys), keys.values())
    return figure_of(ax)


def plot_comparison(c: Comparison, **options: Any) -> Figure:
    """Draw where one sample's two runs part, or what can be drawn instead, for `Comparison.plot`."""
    if not c._matches and (c._rates or c.explanations[0] is None):
        return _plot_rates(c, **options)
    before, after = (e.prediction for e in c.explanations)
    if before is not None and after is not None and not (kept := alike(before, after)).all():
        options.setdefault("sample", kept.argmin())
    options.setdefault("sample", c.first_difference.sample if c.first_difference else 0)
    view = map_options(options)
    if not c._matches or not (view.ax is view.frames is view.targets is None):
        return plot_explanations(c.explanations, c._titles, **options)
    return _plot_runs(c, view.excerpt(c.recordings[0].inputs), options)


def _plot_runs(c: Comparison, excerpt: Excerpt, options: dict[str, Any]) -> Figure:
    """Draw both explanations with those `options`, each layer's spikes, and the membrane where the runs part."""
    a, b = (take(recording, slice(excerpt.sample, excerpt.sample + 1)) for recording in c.recordings)
    first = first_difference(a, b, c._matches.items())
    rows = len(c._matches) + bool(first)
    figure = plt.figure(figsize=(10, 3.1 + 1.6 * rows), layout="constrained")
    top, bottom = figure.subfigures(2, 1, False, height_ratios=[2.6, 1.6 * rows]).flat
    try:
        plot_explanations(c.explanations, c._titles, **options | {"ax": top.subplots(1, 2)})
    except Exception:
        plt.close(figure)
        raise
    axes = framed(np.ravel(bottom.subplots(rows)))
    keys = {GREY: "both", BLUE: f"only {c._names[0]}", RED: f"only {c._names[1]}"}
    for ax, (name, match) in zip(axes, c._matches.items(), strict=False):
        in_a, in_b, differs = (mask[excerpt.shown, 0].T for mask in differing(a, b, (name, match)))
        missing, added = in_a & differs, in_b & differs
        blocks = Blocks(ax, in_a.shape, excerpt.shown.start)
        blocks.draw_shade(in_a & ~differs, 0.5)
        if blocks.draw_changes(added, missing):
            keys[INK] = "some of each"
        if first and first.layer == name and first.step in excerpt.shown:
            ax.plot(first.step, first.neuron, "o", **_RING)
        name_rows(ax, len(in_a), None, "Neuron")
        excerpt.label(ax, named=ax is axes[len(c._matches) - 1])
        set_title(
            ax, f"Layer {name}: {missing.sum():,} of {in_a.sum():,} spikes missing, {added.sum():,} added", "left"
        )
    add_legend(axes[0], list(keys), keys.values(), **_ABOVE)
    if first:
        _draw_parting(axes[-1], c, (a, b), first, excerpt)
    set_heading(figure, f"Sample {excerpt.sample}: {_outcome(c, excerpt.sample)}")
    return figure


@public
def _plot_rates(c: Comparison, *, ax: Sequence[Axes] | None = None) -> Figure:
    """Draw each layer's rates in one model against the other's: a dot for each neuron in each sample, or for some."""
    if not c._rates:
        raise InputError("No layer of b matches an activation of the ANN, so there is nothing to draw.")
    columns = min(len(c._rates), 4)
    axes = panel_axes(ax, 0.4 + 2.9 * columns, 2.5, len(c._rates), columns)
    measure = "Activation" if c.recordings[0] is None else "Rate"
    for panel, (name, (in_a, in_b)) in zip(axes, c._rates.items(), strict=True):
        shown = np.random.default_rng(0).permutation(in_a.size)[:MOST_DOTS]
        panel.plot(in_a.flat[shown], in_b.flat[shown], "o", color=INK, ms=2, mew=0, alpha=0.3)
        panel.set(xlabel=f"{measure} in {c._names[0]}", ylabel=f"Rate in {c._names[1]}")
        set_title(panel, f"Layer {short(name)}: correlation {c.layers['correlation'][name]:.3f}")
    return figure_of(panel)


def _draw_parting(ax: Axes, c: Comparison, runs: Sequence[Recording], first: Difference, excerpt: Excerpt) -> None:
    """Draw both membranes of the neuron that first fires differently, around that step."""
    step, name, _, neuron = first
    a, b = (
        run.membranes[layer].reshape(len(run.membranes[layer]), -1)[:, neuron]
        for run, layer in zip(runs, (name, c._matches[name]), strict=True)
    )
    shown = range(max(0, step - STEPS_AROUND), min(len(a), step + STEPS_AROUND + 1))
    lines, keys = ax.plot(shown, a[shown], BLUE, lw=2.4) + ax.plot(shown, b[shown], RED, lw=1.2), list(c._names)
    if (network := runs[0].network) and (layer := network.layers[name]).neuron:
        threshold = np.broadcast_to(layer.neuron.threshold, layer.shape).flat[neuron]
        lines.append(ax.axhline(threshold, color=GREY, lw=0.8, ls=":"))
        keys.append("threshold")
    ax.plot(step, max(a[step], b[step]), "o", **_RING)
    ax.set_ylabel("Membrane")
    add_legend(ax, lines, keys, **_ABOVE)
    replace(excerpt, shown=shown).label(ax)
    where = f"step {step}, neuron {neuron} of layer {name}"
    set_title(ax, f"The runs part at {where}: {a[step]:.5g} against {b[step]:.5g}", "left")


def _outcome(c: Comparison, sample: int) -> str:
    """Return what the two models make of a sample."""
    (a, b), (before, after) = c._names, (_decision(e, sample) for e in c.explanations)
    if c.explanations[0].prediction is None:
        return f"{a} gives {before}, and {b} {after}"
    return f"both predict {before}" if before == after else f"{a} predicts {before}, and {b} {after}"


def _decision(e: Explanation, sample: int) -> str:
    if e.prediction is None:
        return f"{e.scores[sample, e.target[sample]]:.4g}"
    chosen = chosen_outputs(e.prediction[sample])
    return " and ".join(repr(e.classes[n]) if e.classes else f"class {n}" for n in chosen) or "no class"
