"""`rank_neurons`: which hidden neurons a decision owes most to, and a test of that ranking by silencing them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from snn_tsa.analysis.explain import explain_batch
from snn_tsa.analysis.request import Request
from snn_tsa.capture.options import RunOptions, run_options, with_run_options
from snn_tsa.errors import InputError, check_choice
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import Model, open_runner
from snn_tsa.values.arguments import channels_in, neuron_mask
from snn_tsa.values.readouts import covered
from snn_tsa.values.tables import Table


@with_run_options(but=("channels",))
def rank_neurons(
    model: Model,
    x: Any = None,
    *,
    layer: str | None = None,
    by: str = "neuron",
    method: str = "auto",
    target: Any = None,
    against: Any = None,
    labels: Any = None,
    at: Any = -1,
    **options: Any,
) -> pd.DataFrame:
    """A row for each hidden neuron, the most relevant first: `layer`, `neuron`, `relevance`, `importance` and `rate`.

    `neuron` is the flat index that `silence=` takes. `relevance` is the attribution of the target to the neuron's
    spikes, summed over steps and averaged over samples. `importance` is the mean size of that sum, so it is the order
    in which to prune. `rate` is the neuron's mean number of spikes in a step.

    Args:
        layer: The one layer to rank. By default all hidden ones.
        by: With "channel", there is a row for each `channel` of the convolutional layers. Its relevance is the sum of
            its neurons', and its rate their mean.

    The other arguments are those of `explain`. `snn_tsa.plots.plot_silencing` puts a ranking to the test.
    """
    check_choice(by, "by", ("neuron", "channel"))
    request = Request(method, target, against, layer or "", labels)
    if request.all_targets:
        raise InputError("Neurons are ranked for one target at a time, so target='all' does not apply.")
    runner = open_runner(model, x, run_options(options, request.labels))
    totals: dict[str, Any] = defaultdict(int)
    for samples, run in request.runs(runner, at):
        shared = replace(run, passes={}) if layer is None else run
        for name in _hidden_layers(run, by) if layer is None else [layer]:
            e = explain_batch(runner, replace(request, layer=name), samples, shared)
            units = channels_in(name, run.layers[name]) if by == "channel" else e.inputs[0, 0].size
            values, fired = (part.reshape(*part.shape[:2], units, -1) for part in (e.values, e.inputs != 0))
            relevance = (values * fired).sum((0, 3), float)
            rates = fired.mean((0, 3), where=covered(len(fired), run.at)[..., None])
            columns = {"relevance": relevance.sum(0), "importance": abs(relevance).sum(0), "rate": rates.sum(0)}
            totals[name] += pd.DataFrame(columns) / runner.batch
    ranking = pd.concat(totals, names=["layer", by]).reset_index()
    return Table(ranking.sort_values("relevance", ascending=False, kind="stable", ignore_index=True))


def _hidden_layers(run: Run, by: str) -> list[str]:
    """The layers that have units to rank."""
    names = [name for name, shape in run.layers.items() if name != run.output and (by == "neuron" or len(shape) > 1)]
    if not names:
        raise InputError(f"This model has no hidden layer of {by}s.")
    return names


def decisions_kept(
    model: Model,
    x: Any,
    ranking: pd.DataFrame,
    counts: Sequence[int],
    options: RunOptions,
    at: Any,
    *,
    prune: bool = False,
    labels: Any = None,
) -> pd.DataFrame:
    """The share of decisions that are kept when so many of a ranking's neurons or channels are silenced.

    It has a row for each of `counts`. Its columns are three orders: by "relevance", by firing "rate", and by "chance".
    To `prune`, the first is by "importance", and the lowest go first. With `labels`, it gives the accuracy.
    """
    measures = "importance" if prune else "relevance", "rate"
    orders = {name: [ranking.sort_values(name, ascending=prune, kind="stable")] for name in measures}
    orders["chance"] = [ranking.sample(frac=1, random_state=options.seed + draw) for draw in range(3)]
    runner = open_runner(model, x, options)
    kept = pd.DataFrame(0.0, list(counts), list(orders))
    for samples, run in runner.runs(at):
        objective = run.objective
        truth = Request(labels=labels).true_labels(runner, run, samples)
        if not objective.decides:
            raise InputError("A regression has no decisions to keep.")
        for name in ranking["layer"].unique():
            run.check_layer(name, hidden=True)
        for count, (order, draws) in product(counts, orders.items()):
            for draw in draws:
                masks = {name: ~_mask_of(rows, name, run) for name, rows in draw[:count].groupby("layer")}
                scores = run.silenced(masks).scores if masks else run.scores
                if truth is None:
                    right = objective.decision(scores, run.target) == objective.decision(run.scores, run.target)
                else:
                    right = objective.prediction(scores) == truth
                kept.loc[count, order] += right.mean() * len(right) / len(draws) / runner.batch
    return kept.rename_axis("silenced")


def _mask_of(rows: pd.DataFrame, layer: Any, run: Run) -> np.ndarray:
    """The neurons of a layer that some `rows` of a ranking name."""
    units = {"channel": rows["channel"]} if "channel" in rows else rows["neuron"]
    return neuron_mask(units, layer, run.layers[layer])
