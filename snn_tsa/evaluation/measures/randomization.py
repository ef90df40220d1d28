"""Randomization (Adebayo et al., 2018): whether a map depends on the weights at all. Lower is better.

The weights of one layer at a time are drawn anew. The measure is the absolute rank correlation between the maps
before and after, on the nonzero inputs, averaged over layers and then over samples.
"""

from dataclasses import replace

import numpy as np
from scipy.stats import rankdata

from snn_tsa.evaluation.batch import Batch, Settings, on_a_layer
from snn_tsa.evaluation.explainers import Explainer, Function
from snn_tsa.evaluation.scores import Score, for_some, mean
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import ModelRunner


def objection(settings: Settings) -> str | None:
    return on_a_layer(settings)


def observe(batch: Batch, values: np.ndarray, explainer: Explainer) -> list[float]:
    """One correlation for each sample, or none at all if the new weights cannot reach `explainer`."""
    if isinstance(explainer, Function) and not isinstance(batch.settings.runner, ModelRunner):
        return []
    totals, layers = np.zeros((2, len(batch)))
    for draw, redrawn in enumerate(batch.settings.redrawn, 1):
        run = redrawn.repeat(batch.run)
        others, affected = explainer(replace(batch, run=run), draw, redrawn.weights), _differ(run, batch)
        for sample in np.flatnonzero(affected):
            spikes = np.nonzero(batch.cells[: batch.ends[sample], sample])
            if len(spikes[0]) > 1:
                totals[sample] += _correlation(values[:, sample][spikes], others[:, sample][spikes])
                layers[sample] += 1
        batch.settings.pulse()
    return list(totals / np.where(layers, layers, np.nan))


def score(records: list[float], settings: Settings) -> Score:
    if not records:
        return Score(np.nan, note="A function sees redrawn weights only in a torch module. Pass the module it uses.")
    note = for_some(
        np.isnan(records), "there are under two nonzero inputs, or no weight has an effect. They are left out."
    )
    return replace(mean(np.array(records), settings.seed), note=note)


def _differ(run: Run, batch: Batch) -> np.ndarray:
    """The samples whose output changed. For the others a map has no reason to."""
    return (run.activity.membranes != batch.run.activity.membranes).any((0, 2))


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Spearman's, in size. Two constant maps count as alike, and one constant map as unlike any other."""
    a, b = rankdata(first), rankdata(second)
    if np.array_equal(a, b):
        return 1.0
    return abs(float(np.corrcoef(a, b)[0, 1])) if np.ptp(a) and np.ptp(b) else 0.0
