"""`rank_neurons`: which hidden neurons a decision owes most to, and a test of that ranking by silencing them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from typing_extensions import Unpack

from snn_tsa.analysis.explain import explain_batch
from snn_tsa.analysis.request import Checks, Request
from snn_tsa.capture.options import RunArguments, RunOptions, run_options, with_run_options
from snn_tsa.errors import InputError
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import Model, open_runner
from snn_tsa.values.arguments import neuron_mask
from snn_tsa.values.readouts import covered
from snn_tsa.values.tables import Table


@with_run_options()
def rank_neurons(
    model: Model,
    x: Any = None,
    *,
    layer: str | None = None,
    method: str = "auto",
    target: Any = None,
    against: Any = None,
    labels: Any = None,
    at: Any = -1,
    classes: Sequence[str] | None = None,
    batch_size: int | None = None,
    **options: Unpack[RunArguments],
) -> pd.DataFrame:
    """A row for each hidden neuron, the most relevant first: `layer`, `neuron`, `relevance` and `rate`.

    `neuron` is the flat index that `silence=` takes. `relevance` is the attribution of the target to the neuron's
    spikes, summed over steps and averaged over samples. `rate` is its mean number of spikes in a step.

    Args:
        layer: The one layer to rank. By default all hidden ones.

    The other arguments are those of `explain`. `snn_tsa.plots.plot_silencing` puts a ranking to the test.
    """
    request = Request(method, target, against, layer or "", labels, classes=classes)
    if request.all_targets:
        raise InputError("Neurons are ranked for one target at a time, so target='all' does not apply.")
    running = run_options(options, request.labels)
    runner, totals = open_runner(model, x, running, batch_size), dict[str, np.ndarray]()
    checks = Checks()
    for samples, run in runner.runs(at):
        if (truth := request.true_labels(runner, run)) is not None:
            checks.note_labels(run, truth[samples], runner.rule_is_known or request.of_mistakes)
        for name in _hidden_layers(run) if layer is None else [layer]:
            e = explain_batch(runner, replace(request, layer=name), samples, run)
            values, fired = (part.reshape(*part.shape[:2], -1) for part in (e.values, e.inputs != 0))
            rates = fired.mean(0, where=covered(len(fired), run.at))
            totals[name] = totals.get(name, 0) + np.stack([(values * fired).sum((0, 1), float), rates.sum(0)])
    checks.check_readout()
    tables = [
        pd.DataFrame({"layer": name, "neuron": range(len(rate)), "relevance": relevance, "rate": rate})
        for name, (relevance, rate) in ((name, sums / runner.batch) for name, sums in totals.items())
    ]
    return Table(pd.concat(tables).sort_values("relevance", ascending=False, kind="stable", ignore_index=True))


def _hidden_layers(run: Run) -> list[str]:
    if not (names := [name for name in run.layers if name != run.output]):
        raise InputError("This model has no hidden layer of neurons.")
    return names


def decisions_kept(
    model: Model,
    x: Any,
    ranking: pd.DataFrame,
    counts: Sequence[int],
    options: RunOptions,
    at: Any,
    batch_size: int | None,
) -> pd.DataFrame:
    """The share of decisions that are kept when so many of a ranking's neurons are silenced, for each of `counts`.

    Its columns are three orders of the neurons: by "relevance", by firing "rate", and by "chance".
    """
    orders = {
        "relevance": [ranking.sort_values("relevance", ascending=False, kind="stable")],
        "rate": [ranking.sort_values("rate", ascending=False, kind="stable")],
        "chance": [ranking.sample(frac=1, random_state=options.seed + draw) for draw in range(3)],
    }
    runner, kept = open_runner(model, x, options, batch_size), pd.DataFrame(0.0, list(counts), list(orders))
    for _, run in runner.runs(at):
        if not run.objective.decides:
            raise InputError("A regression has no decisions to keep.")
        for name in ranking["layer"].unique():
            run.check_layer(name, hidden=True)
        before = run.objective.decision(run.scores, run.target)
        for count, (order, draws) in ((count, item) for count in counts for item in orders.items()):
            for chosen in (draw[:count].groupby("layer")["neuron"] for draw in draws):
                masks = {name: ~neuron_mask(neurons.to_numpy(), name, run.layers[name]) for name, neurons in chosen}
                after = run.objective.decision(run.silenced(masks).scores, run.target) if masks else before
                kept.loc[count, order] += (after == before).sum() / len(draws) / runner.batch
    return kept.rename_axis("silenced")
