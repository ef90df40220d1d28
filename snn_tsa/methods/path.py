"""Path attribution: the margin, split along the routes that the spikes really took.

Once its spikes are known a network is linear: a spike is its membrane times a gain, and a reset is a factor on
the membrane. One backward pass through that system gives `m = d margin / d x`, and

    (m * x).sum() + bias_share + residual == margin

`path-s` is `m * x`. `path-ns` also gives each zero input `-m`, what a spike there would have cost.

Where a sample's shares explode into huge values that cancel, a second pass tames them, as `spikes.py` describes.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from snn_tsa.errors import UnsupportedModelError
from snn_tsa.methods.flips import effect
from snn_tsa.methods.method import Attribution, LinearForm, Margin, Method
from snn_tsa.runs.run import Run
from snn_tsa.values.arguments import by_cell
from snn_tsa.values.network.spikes import PATHS, SpikeRule
from snn_tsa.values.readouts import Slopes, covered

CELL_LIMIT, TOTAL_LIMIT = 5, 40
"""How many times the whole output one cell may claim, and all cells together, before the shares count as exploded."""
BEYOND_TAMING = 20
"""How many times those limits the tamed shares of a recurrent network may reach. Any others need only be finite."""


def along_paths(rule: SpikeRule, silences: bool, run: Run, margin: Margin, *, layer: str | None = None) -> Attribution:
    """The map `m * x` from one pass back under `rule`, or from a tamed one. With `silences`, each zero gets `-m`."""
    slopes = seeds_of(run, margin)
    x = np.asarray(run.source(layer), run.inputs.dtype)
    size = _largest_output(run)
    # The second round tames the samples that exploded in the first, and has a looser limit.
    for limit in (1, BEYOND_TAMING if run.recurrent else 1e38):
        by_input, *shares_left_out = run.shared_back(slopes, rule, layer, silences=silences)
        with np.errstate(all="ignore"):  # Shares that explode may overflow.
            shares = np.multiply(by_input, x, dtype=x.dtype)
            sizes = by_cell(abs(shares))
            sound = np.maximum(sizes.max((0, 2)) / CELL_LIMIT, sizes.sum((0, 2)) / TOTAL_LIMIT) / size <= limit
        if sound.all():
            return Attribution(
                effect(by_input, x) if silences else shares, *np.array(shares_left_out, margin.value.dtype)
            )
        rule = replace(rule, tamed=~sound)
    raise UnsupportedModelError(
        "The shares along this network's paths explode into huge values that cancel, even when they are tamed. "
        "Use method='gradient', or explain fewer steps."
    )


def _largest_output(run: Run) -> np.ndarray:
    """The largest output that each sample had, or infinity if it had none."""
    activity = run.activity
    size = abs(run.scores).max(1)
    if not run.reads_spikes:
        largest = abs(activity.membranes).max((0, 2), where=covered(len(activity.membranes), activity.at), initial=0)
        size = np.maximum(size, largest * abs(run.scaling.factor))
    return np.where(size > 0, size, np.inf)


def seeds_of(run: Run, margin: Margin) -> Slopes:
    """The margin as a linear form of the output layer's activity.

    An output that never fired has no route, so a map would not depend on it. Where it is the target or the rival, or
    where no output fired, its mean membrane stands in for its spikes. The largest membrane of the layer is worth the
    highest score, or one spike. A constant takes that amount back.
    """
    slopes = run.slopes(margin.weights, surrogate=False)
    activity = run.activity
    if not run.reads_spikes:
        return slopes
    steps = activity.span
    silent = ~np.any(activity.spikes, 0, where=steps)
    weights = run.on_readout(margin.weights)[0]
    has_one_rival = margin.against != margin.target
    is_target = (weights > 0) & run.objective.decides
    silent &= (has_one_rival | silent.all(1))[:, None] | is_target
    if not silent.any():
        return slopes
    largest = abs(activity.membranes).max((0, 2), where=steps, initial=0)[:, None]
    worth = run.readout.scores(activity).max(1, keepdims=True).clip(1) / np.where(largest > 0, largest, np.inf)
    membranes = steps / steps.sum(0) * silent * weights * worth
    return Slopes(slopes.spikes, membranes, slopes.constant - (membranes * activity.membranes).sum((0, 2)))


METHODS = {
    name: Method(partial(along_paths, PATHS, silences), linear_form=LinearForm(PATHS, silences))
    for name, silences in (("path-s", False), ("path-ns", True))
}
