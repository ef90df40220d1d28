"""Lookahead: a map that is corrected by trying out what it suggests.

One pass back cannot see the neurons that would begin or cease to fire after a few changes. So each further pass
changes the `k` top cells of the map `S`, runs the network on the result, and adds what it finds there:

    S = 0.8 S + (the map of the lead over the strongest rival there, for the original cells)

Each map is scaled to an absolute sum of 1. It is the gradient's, and for frames that of paths in every other pass.
`k` begins where the first map promises a changed decision. It doubles until the decision does change, and from then on
is half of the smallest `k` that changed it. Cells that failed are less likely to be tried again. In the end the
cells of the smallest set that changed the decision rank first. The constants were chosen on validation samples.
"""

import numpy as np

from snn_tsa.methods.flips import by_sample, by_step, changeable, changed, effect, largest
from snn_tsa.methods.gradient import surrogate_slopes
from snn_tsa.methods.method import Attribution, Method, margin_of, whole_past
from snn_tsa.runs.run import Run
from snn_tsa.values.arguments import whole_number
from snn_tsa.values.network.spikes import SpikeRule

MEMORY = 0.8
DOUBT = 0.5
"""The factor on a cell's chances after it has failed alone. `k` cells that fail together share it."""
MOST = 64
"""The largest `k`. Where cells can only be removed, its unit is one in 160 of them, so that it ends at 40%."""


def lookahead(
    run: Run,
    target: np.ndarray,
    *,
    against: np.ndarray | None = None,
    passes: int = 8,
    perturb: str | None = None,
) -> Attribution:
    x, objective = run.inputs, run.objective
    allowed = by_sample(changeable(perturb, x))
    unit = np.where((allowed & by_sample(x == 0)).any(1), 1, np.maximum(allowed.sum(1) / 160, 1))
    with_paths = x.ndim > 3 and perturb != "flip" and not run.without_paths

    def map_of(trial: Run, number: int) -> np.ndarray:
        rival = objective.rival(trial.scores, target) if number and against is None else against
        weights = objective.weights(trial.scores, target, rival)
        if with_paths and not number % 2:
            slopes = trial.back(trial.slopes(weights, surrogate=False), SpikeRule(False, True)).slopes
        else:
            slopes = surrogate_slopes(trial, weights)
        return by_sample(effect(slopes, x)) * allowed

    first, held = map_of(run, 0), objective.holds(run.scores, target, against)
    k = _promising_size(first, objective.lead(run.scores, target, against), unit)
    total, trust, wins = _unit_size(first), np.ones_like(first), np.zeros_like(first)
    fewest = np.full(len(target), 2 * MOST)
    for number in range(1, whole_number(passes, "passes")):
        chosen = _top(total * trust, (k * unit).astype(int)) & (total > 0)
        trial = run.rerun(changed(x, by_step(chosen, x)))
        won = held & ~objective.holds(trial.scores, target, against)
        wins = np.maximum(wins, chosen * (won * np.log2(2 * MOST / k)).astype(x.dtype)[:, None])
        trust = np.where(chosen & (held & ~won)[:, None], trust * (DOUBT ** (1 / k)).astype(x.dtype)[:, None], trust)
        total = MEMORY * total + _unit_size(map_of(trial, number))
        fewest = np.where(won, np.minimum(fewest, k), fewest)
        k = np.where(fewest <= MOST, np.maximum(fewest // 2, 1), np.minimum(2 * k, MOST))
    values = _unit_size(total + 2 * np.abs(total).max(1, keepdims=True) * wins)
    return Attribution(by_step(values, x), margin_of(run, target, against)[1])


def _promising_size(rows: np.ndarray, lead: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """The power of two for which so many units of top cells add up to the `lead`."""
    sums = np.take_along_axis(rows, largest(rows, int(MOST * unit.max())), 1).clip(0).cumsum(1)
    needed = ((sums < lead[:, None]).sum(1) + 1) / unit
    return 2 ** np.ceil(np.log2(np.where(sums[:, -1] < lead, MOST, needed).clip(1, MOST))).astype(int)


def _top(rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A mask of each row's `counts` largest values."""
    places, mask = largest(rows, counts.max()), np.zeros(rows.shape, bool)
    np.put_along_axis(mask, places, np.arange(places.shape[1]) < counts[:, None], 1)
    return mask


def _unit_size(rows: np.ndarray) -> np.ndarray:
    size = np.abs(rows).sum(1, keepdims=True)
    return rows / np.where(size > 0, size, 1)


METHODS = {"lookahead": Method(lookahead, lead=whole_past)}
