"""Figures of what differs: between an input and its Counterfactual, and between the two runs of a Comparison."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from snn_tsa.errors import InputError
from snn_tsa.plots.excerpts import Excerpt, Start, sample_excerpt
from snn_tsa.plots.maps import MapOptions, draw_panels, map_options, plot_explanations
from snn_tsa.plots.panels import Panel, drawable, is_image
from snn_tsa.plots.pixels import Blocks
from snn_tsa.plots.style import (
    BLUE,
    GREY,
    INK,
    RED,
    add_legend,
    figure_of,
    framed,
    panel_axes,
    public,
    set_heading,
    set_title,
    short,
)
from snn_tsa.values.arguments import Keywords
from snn_tsa.values.explanation import Explanation, map_of, predicted_text
from snn_tsa.values.network.operations import Shape
from snn_tsa.values.objectives import alike
from snn_tsa.values.recording import Recording, take
from snn_tsa.values.results import Comparison, Counterfactual, Difference, differing, first_difference, outcome

MOST_DOTS = 5000
STEPS_AROUND = 15
"""How many steps of the membrane are shown on each side of the first difference."""


@public
def plot_counterfactual(
    c: Counterfactual,
    *,
    sample: int = 0,
    steps: Any = None,
    start: Start = None,
    step: float | None = None,
    shape: Shape | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw one sample's input, with the added spikes in red and the removed ones in blue."""
    excerpt = sample_excerpt(c.inputs, sample, steps, start, step)
    changes = (c.inputs != c.original) * np.where(c.original, -1, 1).astype(np.int8)
    no_scores = np.zeros((len(c.at), 0))
    as_map = drawable(Explanation(changes, c.original, None, c.at, c.at, no_scores, None, "", "", c.channels), shape)
    m = map_of(as_map, excerpt.sample)
    heading = f"Sample {excerpt.sample}: {outcome(c, excerpt.sample)}"
    ax = draw_panels([[Panel(m, m.values, inputs=m.inputs)]], heading, MapOptions(colorbar=False, ax=ax), excerpt)
    keys = {RED: "added", BLUE: "removed"}
    if is_image(as_map):  # In a sum over steps and channels, an addition and a removal would cancel.
        shown = m.values[excerpt.shown]
        ax.images[0].remove()
        Blocks(ax, shown.shape[2:]).draw_changes(shown.max((0, 1)) > 0, shown.min((0, 1)) < 0)
        keys[INK] = "both"
    add_legend(ax, list(keys), list(keys.values()))
    return figure_of(ax)


def plot_comparison(c: Comparison, **options: Any) -> Figure:
    """Draw where one sample's two runs part, or what can be drawn instead, for `Comparison.plot`."""
    if not c._matches and (c._rates or c.explanations[0] is None):
        return _plot_rates(c, **options)
    before, after = (e.prediction for e in c.explanations)
    if before is not None and after is not None and c.decision_agreement != 1:
        options.setdefault("sample", alike(before, after).argmin())
    elif c.first_difference:
        options.setdefault("sample", c.first_difference.sample)
    view = map_options(**options)
    if not c._matches or not (view.ax is view.frames is view.targets is None):
        return plot_explanations(c.explanations, c._titles, **options)
    return _plot_runs(c, view.excerpt(c.recordings[0].inputs, view.sample), options)


def _plot_runs(c: Comparison, excerpt: Excerpt, options: Keywords) -> Figure:
    """Draw both explanations with those `options`, each layer's spikes, and the membrane where the runs part."""
    a, b = (take(recording, np.array([excerpt.sample])) for recording in c.recordings)
    first = first_difference(a, b, c._matches.items())
    rows = len(c._matches) + bool(first)
    figure = plt.figure(figsize=(10, 3.8 + 1.6 * rows), layout="constrained")
    top, bottom = figure.subfigures(2, 1, False, height_ratios=[3, 1.6 * rows]).flat
    try:
        plot_explanations(c.explanations, c._titles, **options | {"ax": top.subplots(1, 2)})
    except Exception:
        plt.close(figure)
        raise
    axes = framed(np.ravel(bottom.subplots(rows)))
    for ax, names in zip(axes, c._matches.items(), strict=False):
        in_a, in_b, differs = (mask[excerpt.shown, 0].T for mask in differing(a, b, names))
        missing = in_a & differs
        added = in_b & differs
        excerpt.raster(ax, len(in_a), None, "Neuron").draw_changes(added, missing)
        set_title(ax, f"Layer {names[0]}: {missing.sum():,} of {in_a.sum():,} spikes missing, {added.sum():,} added")
    add_legend(axes[0], [BLUE, RED, INK], [*(f"only {name}" for name in c._names), "some of each"])
    heading = f"Sample {excerpt.sample}"
    for name, e in zip(c._names, c.explanations, strict=True):
        heading += f"\n{name}: {predicted_text(map_of(e, excerpt.sample))}"
    set_heading(figure, heading)
    if first:
        _draw_parting(axes[-1], c, (a, b), first, excerpt)
    return figure


@public
def _plot_rates(c: Comparison, *, ax: Sequence[Axes] | None = None) -> Figure:
    """Draw each layer's rates in one model against the other's: a dot for each neuron in each sample, or for some."""
    if not c._rates:
        raise InputError("No layer of b matches an activation of the ANN, so there is nothing to draw.")
    axes = panel_axes(ax, 0.4, 2.5, len(c._rates), 4, each=2.9)
    measure = "Activation" if c.recordings[0] is None else "Rate"
    for panel, (name, (in_a, in_b)) in zip(axes, c._rates.items(), strict=True):
        shown = np.random.default_rng(0).permutation(in_a.size)[:MOST_DOTS]
        panel.plot(in_a.flat[shown], in_b.flat[shown], "o", color=INK, ms=2, mew=0, alpha=0.3)
        panel.set(xlabel=f"{measure} in {c._names[0]}", ylabel=f"Rate in {c._names[1]}")
        set_title(panel, f"Layer {short(name)}: correlation {c.layers['correlation'][name]:.3f}")
    return figure_of(panel)


def _draw_parting(ax: Axes, c: Comparison, runs: Sequence[Recording], first: Difference, excerpt: Excerpt) -> None:
    """Draw both membranes of the neuron that first fires differently, and move the `excerpt` around that step."""
    step, name, _, neuron = first
    shown = excerpt.shown = range(excerpt.count)[max(0, step - STEPS_AROUND) : step + STEPS_AROUND + 1]
    for run, layer, colour, dashes in zip(runs, (name, c._matches[name]), (BLUE, RED), ("-", "--"), strict=True):
        ax.plot(shown, run.membranes[layer].reshape(excerpt.count, -1)[shown, neuron], dashes, color=colour)
    keys = list(c._names)
    if (network := runs[0].network) and (own := network.layers[name]).neuron:
        ax.axhline(np.broadcast_to(own.neuron.threshold, own.shape).flat[neuron], color=GREY, ls=":")
        keys.append("threshold")
    add_legend(ax, ax.lines, keys)
    ax.set_ylabel("Membrane")
    excerpt.label(ax)
    set_title(ax, f"The runs part at step {step}, neuron {neuron} of layer {name}")
