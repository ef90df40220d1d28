"""A greedy search for few changes that alter a decision.

Each round ranks the unchanged cells by the gradient of the decision's lead, runs the network on the best six one
by one, and keeps the one that lowers the lead most. Once another decision leads, and not just ties, each change
that it can do without is taken back.
"""

import numpy as np

from snn_tsa.methods.flips import by_sample, by_step, changeable, changed, effect, largest
from snn_tsa.methods.gradient import surrogate_slopes
from snn_tsa.runs.run import Run

CANDIDATES = 6


def search(
    run: Run, target: np.ndarray, side: np.ndarray, max_flips: int, perturb: str | None, *, static: bool
) -> np.ndarray:
    """The cells [batch, cells] to change; none where the search failed. A `static` cell spans all steps.

    The lead of `target` is to fall below zero where `side` is 1, and to rise above it where that is -1.
    """
    x = run.inputs[:1] if static else run.inputs
    free = by_sample(changeable(perturb, x)).copy()
    chosen = np.zeros_like(free)

    def rerun(cells: np.ndarray, samples: np.ndarray) -> Run:
        inputs = changed(x[:, samples], by_step(cells, x))
        return run.rerun(np.broadcast_to(inputs, (len(run.inputs), *inputs.shape[1:])), samples)

    def lead(trial: Run, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What stands between a trial and its goal: the weights of that on the scores, its size, and if it is gone."""
        objective, scores, sign = trial.objective, trial.scores, side[samples]
        size = sign * objective.lead(scores, target[samples])
        weights = sign[:, None].astype(scores.dtype) * objective.weights(scores, target[samples])
        return weights, size, (size < 0) & ~objective.ties(scores)

    samples, found = np.arange(len(free)), np.zeros(len(free), bool)
    for flips in range(max_flips + 1):
        current = rerun(chosen[samples], samples)
        weights, _, done = lead(current, samples)
        found[samples] = done & (flips > 0)
        going = ~done & free[samples].any(1)
        if flips == max_flips or not going.any():
            break
        gradient = surrogate_slopes(current, weights)
        promise = by_sample(effect(gradient.sum(0, keepdims=True) if static else gradient, x[:, samples]))[going]
        samples = samples[going]
        places = largest(np.where(free[samples], promise, -np.inf), CANDIDATES)
        leads = np.empty(places.shape)
        for rank, place in enumerate(places.T):
            cells = chosen[samples]
            cells[np.arange(len(samples)), place] = True
            leads[:, rank] = np.where(free[samples, place], lead(rerun(cells, samples), samples)[1], np.inf)
        best = places[np.arange(len(samples)), leads.argmin(1)]
        chosen[samples, best], free[samples, best] = True, False

    chosen[~found] = False
    untried = chosen.copy()
    while (samples := np.flatnonzero(untried.any(1) & (chosen.sum(1) > 1))).size:
        place, cells = untried[samples].argmax(1), chosen[samples]
        untried[samples, place] = cells[np.arange(len(samples)), place] = False
        chosen[samples, place] = ~lead(rerun(cells, samples), samples)[2]
    return chosen
