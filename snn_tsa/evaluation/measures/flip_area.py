"""Flip area: the mean share of decisions that survive when the cells of highest attribution are changed.

"flip" inverts the top 1, 2, 4 ... 64 cells. "remove" zeroes the top 1, 2, 5, 10, 20 and 40% of the nonzero cells,
rounded up. Ties are broken at random. Lower is better.
"""

from dataclasses import replace

import numpy as np

from snn_tsa.evaluation.batch import Batch, Settings, no_decision
from snn_tsa.evaluation.explainers import Explainer
from snn_tsa.evaluation.reruns import NEVER
from snn_tsa.evaluation.scores import Score, mean

AMOUNTS = {"flip": (1, 2, 4, 8, 16, 32, 64), "remove": (1, 2, 5, 10, 20, 40)}


def objection(settings: Settings) -> str | None:
    return no_decision(settings)


def observe(batch: Batch, values: np.ndarray, explainer: Explainer) -> list[np.ndarray]:
    flips, amounts = batch.settings.perturb == "flip", np.array(AMOUNTS[batch.settings.perturb])
    ranks, counts = np.full(values.shape, NEVER, np.int32), []
    for sample, end in enumerate(batch.ends):
        x = batch.cells[:end, sample].ravel()
        candidates = batch.generator("ties", sample).permutation(len(x) if flips else np.flatnonzero(x))
        counts.append(amounts if flips else -(-amounts * len(candidates) // 100))
        top = candidates[_largest(values[:end, sample].ravel()[candidates], counts[-1][-1])]
        step, channel = np.divmod(top, values.shape[2])
        ranks[step, sample, channel] = np.arange(len(top))
    return list(np.array(batch.reruns.after(ranks, counts)) == batch.decided[:, None])


def score(records: list[np.ndarray], settings: Settings) -> Score:
    curve = AMOUNTS[settings.perturb], tuple(np.mean(records, 0).tolist())
    return replace(mean(np.mean(records, 1), settings.seed), curve=curve)


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` largest values, largest first, and the earlier of equal ones first."""
    places = np.arange(len(values))
    if 0 < count < len(values):
        places = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return places[np.argsort(-values[places], kind="stable")[:count]]
