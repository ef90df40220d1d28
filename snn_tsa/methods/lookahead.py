"""Lookahead: the `gradient` map, corrected by trying out what it suggests.

A gradient cannot see the neurons that would begin or cease to fire after a few changes. So, starting from the
`gradient` map `S`, each further pass changes the `k` top cells of `S` and runs the network on the result:

    S = 0.8 S + (the gradient map there, for the original cells)

Each map is scaled to an absolute sum of 1. `k` doubles until the decision changes, and from then on is half of
the smallest `k` that changed it. In the end a cell gains twice the maximum of `S` for each changed decision that
it had a part in. The constants were chosen on windows of the validation splits.
"""

import numpy as np

from snn_tsa.methods.flips import by_sample, by_step, changeable, changed, effect, largest
from snn_tsa.methods.gradient import surrogate_slopes
from snn_tsa.methods.method import Attribution, Method, margin_of, whole_past
from snn_tsa.runs.run import Run
from snn_tsa.values.arguments import whole_number

MEMORY = 0.8
BONUS = 2
FIRST, LAST = 2, 64
"""The range of `k`. Where cells can only be removed, its unit is one in 160 of them, so that it ends at 40%."""


def lookahead(
    run: Run,
    target: np.ndarray,
    *,
    against: np.ndarray | None = None,
    passes: int = 8,
    perturb: str | None = None,
) -> Attribution:
    x = run.inputs
    allowed = by_sample(changeable(perturb, x))
    silences = (allowed & by_sample(x == 0)).any(1)
    unit = np.where(silences, 1, np.maximum(allowed.sum(1) / 160, 1))

    def scaled_map(trial: Run) -> np.ndarray:
        slopes = surrogate_slopes(trial, trial.objective.weights(trial.scores, target, against))
        return _unit_size(by_sample(effect(slopes, x)) * allowed)

    def leads(trial: Run) -> np.ndarray:
        return trial.objective.holds(trial.scores, target, against)

    total, wins = scaled_map(run), np.zeros(allowed.shape, x.dtype)
    k, fewest = np.full(len(target), FIRST), np.full(len(target), 2 * LAST)
    for _ in range(whole_number(passes, "passes") - 1):
        places = largest(total, int((k * unit).max()))
        chosen = np.zeros_like(allowed)
        np.put_along_axis(chosen, places, np.arange(places.shape[1]) < (k * unit).astype(int)[:, None], 1)
        chosen &= total > 0
        trial = run.rerun(changed(x, by_step(chosen, x)))
        won = leads(run) & ~leads(trial)
        wins += chosen & won[:, None]
        total = MEMORY * total + scaled_map(trial)
        fewest = np.where(won, np.minimum(fewest, k), fewest)
        k = np.where(fewest <= LAST, np.maximum(fewest // 2, 1), np.minimum(2 * k, LAST))
    return Attribution(
        by_step(_unit_size(total + BONUS * np.abs(total.max(1, keepdims=True)) * wins), x),
        margin_of(run, target, against)[1],
    )


def _unit_size(rows: np.ndarray) -> np.ndarray:
    size = np.abs(rows).sum(1, keepdims=True)
    return rows / np.where(size > 0, size, 1)


METHODS = {"lookahead": Method(lookahead, lead=whole_past)}
