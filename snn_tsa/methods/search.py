"""A greedy search for few changes that alter a decision.

Each round ranks the unchanged cells by the gradient of the decision's lead, runs the network on the best six one
by one, and keeps the one that lowers the lead most. Once the decision has changed, each change that it can do
without is taken back.
"""

import numpy as np

from snn_tsa.methods.explosions import guiding_gradient
from snn_tsa.methods.flips import by_sample, by_step, changeable, changed, effect, largest
from snn_tsa.runs.decision import Decision

CANDIDATES = 6


def search(
    decision: Decision, against: np.ndarray | None, max_flips: int, perturb: str | None, *, static: bool
) -> np.ndarray:
    """The cells [batch, cells] to change; none where the search failed. A `static` cell spans all steps."""
    x = decision.inputs[:1] if static else decision.inputs
    free = by_sample(changeable(perturb, x)).copy()
    chosen = np.zeros_like(free)

    def run(cells: np.ndarray, samples: np.ndarray) -> Decision:
        inputs = changed(x[:, samples], by_step(cells, x))
        return decision.on(np.broadcast_to(inputs, (len(decision.inputs), *inputs.shape[1:])), samples)

    def lead(trial: Decision, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What stands between a trial and its goal: the weights of that on the scores, its size, and if it is gone."""
        classes, rows = np.arange(trial.scores.shape[1]), np.arange(len(samples))
        ours = (decision.prediction if against is None else against)[samples]
        rival = np.where(classes == ours[:, None], -np.inf, trial.scores).argmax(1)
        sign = 1 if against is None else -1
        size = sign * (trial.scores[rows, ours] - trial.scores[rows, rival])
        return sign * trial.verdict.margin_weights(ours, None), size, (trial.prediction == ours) != (against is None)

    samples, found = np.arange(len(free)), np.zeros(len(free), bool)
    for flips in range(max_flips + 1):
        current = run(chosen[samples], samples)
        weights, _, done = lead(current, samples)
        found[samples] = done & (flips > 0)
        going = ~done & free[samples].any(1)
        if flips == max_flips or not going.any():
            break
        gradient = guiding_gradient(current, weights)
        promise = by_sample(effect(gradient.sum(0, keepdims=True) if static else gradient, x[:, samples]))[going]
        samples = samples[going]
        places = largest(np.where(free[samples], promise, -np.inf), CANDIDATES)
        leads = np.empty(places.shape)
        for rank, place in enumerate(places.T):
            cells = chosen[samples]
            cells[np.arange(len(samples)), place] = True
            leads[:, rank] = np.where(free[samples, place], lead(run(cells, samples), samples)[1], np.inf)
        best = places[np.arange(len(samples)), leads.argmin(1)]
        chosen[samples, best], free[samples, best] = True, False

    chosen[~found] = False
    untried = chosen.copy()
    while (samples := np.flatnonzero(untried.any(1) & (chosen.sum(1) > 1))).size:
        place, cells = untried[samples].argmax(1), chosen[samples]
        untried[samples, place] = cells[np.arange(len(samples)), place] = False
        chosen[samples, place] = ~lead(run(cells, samples), samples)[2]
    return chosen
