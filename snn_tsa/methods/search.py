"""The two searches that try changes out: `lookahead`, which gives a map, and the one for a counterfactual.

Both hold a batch's cells as rows, [batch, cells].
"""

import numpy as np

from snn_tsa.methods.flips import by_sample, by_step, changed, effect, perturbation
from snn_tsa.methods.gradient import surrogate_slopes
from snn_tsa.methods.method import Attribution, Margin, Method, whole_past
from snn_tsa.progress import with_progress
from snn_tsa.runs.run import Run
from snn_tsa.values.arguments import whole_number
from snn_tsa.values.network.spikes import SpikeRule

MEMORY = 0.8
DOUBT = 0.5
"""The factor on a cell's chances after it has failed alone. `k` cells that fail together share it."""
MOST = 64
"""The largest `k`. Where cells can only be removed, its unit is one in 160 of them, so that it ends at 40%."""
CANDIDATES = 6


def lookahead(run: Run, margin: Margin, *, passes: int = 8, perturb: str | None = None) -> Attribution:
    """A map that is corrected by trying out what it suggests.

    One pass back cannot see the neurons that would begin or cease to fire after a few changes. So each further pass
    changes the `k` top cells of the map `S`, runs the network on the result, and adds what it finds there:

        S = 0.8 S + (the map of the lead over the strongest rival there, for the original cells)

    Each map is scaled to an absolute sum of 1. It is the gradient's, and for frames that of paths in every other pass.
    `k` begins where the first map promises a changed decision. It doubles until the decision does change, and from then
    on is half of the smallest `k` that changed it. Cells that failed are less likely to be tried again. In the end the
    cells of the smallest set that changed the decision rank first. The constants were chosen on validation samples.
    """
    x = run.inputs
    objective = run.objective
    target = margin.target
    against = margin.against
    allowed = _changeable(perturb, x)
    unit = np.where((allowed & by_sample(x == 0)).any(1), 1, np.maximum(allowed.sum(1) / 160, 1))[:, None]
    with_paths = x.ndim > 3 and perturb != "flip" and not run.without_paths

    def holds(trial: Run) -> np.ndarray:
        """Whether the decision is for the target, or it is ahead of the one output that it is held against."""
        ahead = objective.decides & (objective.lead(trial.scores, target, against) > 0)
        wins_tie = objective.exclusive & (against == target) & (trial.target == target)
        return (ahead | wins_tie)[:, None]

    def map_of(trial: Run, weights: np.ndarray, on_paths: bool) -> np.ndarray:
        if on_paths:
            slopes = trial.back(trial.slopes(weights, surrogate=False), SpikeRule(False, True)).slopes
        else:
            slopes = surrogate_slopes(trial, weights)
        return by_sample(effect(slopes, x)) * allowed

    first = map_of(run, margin.weights, with_paths)
    promised = np.take_along_axis(first, _largest(first, int(MOST * unit.max())), 1).clip(0).cumsum(1)
    too_few = promised < objective.lead(run.scores, target, against)[:, None]
    needed = np.where(too_few[:, -1:], MOST, (too_few.sum(1, keepdims=True) + 1) / unit)
    k = 2 ** np.ceil(np.log2(needed.clip(1, MOST)))

    held = holds(run)
    total = _unit_size(first)
    trust = np.ones_like(first)
    wins = np.zeros_like(first)
    fewest = np.full_like(k, 2 * MOST)
    for number in range(1, whole_number(passes, "passes")):
        chosen = _top_cells(total * trust, (k * unit).astype(int)) & (total > 0)
        trial = run.rerun(changed(x, by_step(chosen, x)))
        won = held & ~holds(trial)
        np.maximum(wins, np.log2(2 * MOST / k), out=wins, where=chosen & won)
        np.multiply(trust, DOUBT ** (1 / k), out=trust, where=chosen & held & ~won, dtype=x.dtype)
        weights = objective.weights(trial.scores, target, objective.rival(trial.scores, target, against))
        total = MEMORY * total + _unit_size(map_of(trial, weights, with_paths and number % 2 == 0))
        fewest = np.where(won, np.minimum(fewest, k), fewest)
        k = np.where(fewest <= MOST, fewest // 2, 2 * k).clip(1, MOST)
    values = _unit_size(total + 2 * abs(total).max(1, keepdims=True) * wins)
    return Attribution(by_step(values, x))


def search(
    run: Run, x: np.ndarray, target: np.ndarray, side: np.ndarray, max_flips: int, perturb: str | None
) -> np.ndarray:
    """Few cells [batch, cells] of the input `x` whose change alters a decision; none where the search failed.

    The lead of `target` is to fall below zero where `side` is 1, and to rise above it where that is -1. If `x` has one
    step, that stands for all.

    Each round ranks the unchanged cells by the gradient of the lead, runs the network on the best six one by one, and
    keeps the one that lowers the lead most. Once another decision leads, and not just ties, each change that it can do
    without is taken back.
    """
    objective = run.objective
    free = _changeable(perturb, x)
    chosen = np.zeros_like(free)

    def tried(places: np.ndarray | None = None) -> tuple[Run, np.ndarray, np.ndarray]:
        """The run of `samples` with their chosen cells changed, its lead, and whether that is gone.

        One more cell of each sample, at `places`, is changed too, or is changed back.
        """
        cells = chosen[samples]
        if places is not None:
            cells[range(len(cells)), places] ^= True
        trial = run.rerun(changed(run.inputs[:, samples], by_step(cells, x)), samples)
        lead = side[samples] * objective.lead(trial.scores, target[samples])
        return trial, lead, (lead < 0) & ~objective.ties(trial.scores)

    samples = np.arange(len(free))
    for flips in with_progress(range(max_flips + 1), "Searching"):
        current, _, done = tried()
        going = ~done & free[samples].any(1) & (flips < max_flips)
        chosen[samples[~(done | going)]] = False
        if not going.any():
            break
        gradient = surrogate_slopes(current, objective.weights(current.scores, target[samples]))
        if len(x) == 1:
            gradient = gradient.sum(0, keepdims=True)
        promise = side[samples, None] * by_sample(effect(gradient, x[:, samples]))
        samples = samples[going]
        places = _largest(np.where(free[samples], promise[going], -np.inf), CANDIDATES).T
        leads = np.where(free[samples, places], [tried(place)[1] for place in places], np.inf)
        best = leads.argmin(0).choose(places)
        chosen[samples, best] = True
        free[samples, best] = False

    untried = chosen.copy()
    while (samples := np.flatnonzero(untried.any(1) & (chosen.sum(1) > 1))).size:
        places = untried[samples].argmax(1)
        untried[samples, places] = False
        chosen[samples, places] = ~tried(places)[2]
    return chosen


def _changeable(perturb: str | None, inputs: np.ndarray) -> np.ndarray:
    """The cells that may be changed. The default of `perturb` is settled for each sample on its own."""
    flips = [[perturbation(perturb, sample) == "flip"] for sample in np.split(inputs, inputs.shape[1], 1)]
    return by_sample(inputs != 0) | flips


def _largest(rows: np.ndarray, count: int) -> np.ndarray:
    """The places [batch, count] of each row's largest values, the largest first."""
    count = min(count, rows.shape[1])
    places = np.sort(np.argpartition(-rows, count - 1)[:, :count])
    return np.take_along_axis(places, np.argsort(-np.take_along_axis(rows, places, 1), kind="stable"), 1)


def _top_cells(rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A mask of each row's largest values, of which `counts` [batch, 1] says how many."""
    places = _largest(rows, counts.max())
    mask = np.zeros(rows.shape, bool)
    np.put_along_axis(mask, places, np.arange(places.shape[1]) < counts, 1)
    return mask


def _unit_size(rows: np.ndarray) -> np.ndarray:
    """`rows`, each scaled to an absolute sum of 1."""
    size = abs(rows).sum(1, keepdims=True)
    return rows / (size + (size == 0))


METHODS = {"lookahead": Method(lookahead, lead=whole_past)}
