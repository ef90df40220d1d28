"""Path attribution: the margin, split along the routes that the spikes really took.

Once its spikes are known a network is linear: a spike is its membrane times a gain, and a reset is a factor on
the membrane. One backward pass through that system gives `m = d margin / d x`, and

    (m * x).sum() + bias_share + residual == margin

`path-s` is `m * x`. `path-ns` also gives each zero input `-m`, what a spike there would have cost.

Where a sample's shares explode into huge values that cancel, a second pass tames them, as `spikes.py` describes.
"""

from functools import partial

import numpy as np
import torch

from snn_tsa.engine.tensors import or_silence, tensor
from snn_tsa.errors import UnsupportedModelError
from snn_tsa.methods.method import Attribution, Method, margin_of
from snn_tsa.runs.run import Run
from snn_tsa.values.network.spikes import PATHS, SpikeRule
from snn_tsa.values.readouts import Slopes, covered

CELL_LIMIT, TOTAL_LIMIT = 5, 40
"""How many times the whole output one cell may claim, and all cells together, before the shares count as exploded."""
BEYOND_TAMING = 20


def path(
    silences: bool, run: Run, target: np.ndarray, *, against: np.ndarray | None = None, layer: str | None = None
) -> Attribution:
    weights, margin = margin_of(run, target, against)
    slopes = run.slopes(weights, surrogate=False)
    if run.readout.reads_spikes(run.activity):
        slopes = _with_silent_outputs(run, slopes, weights, contrast=against is not None)
    x = tensor(run.source(layer), str(run.inputs.dtype))

    def shares(rule: SpikeRule) -> tuple[torch.Tensor, np.ndarray, np.ndarray, np.ndarray]:
        m, bias_share, residual = run.back(slopes, rule, layer, silences=silences)
        values = torch.from_numpy(m) * x if silences else torch.from_numpy(m).mul_(x)
        excess = _excess(run, values)
        return torch.from_numpy(m).mul_(or_silence(x, -1)) if silences else values, excess, bias_share, residual

    values, excess, bias_share, residual = shares(PATHS)
    if (exploded := ~(excess <= 1)).any():
        values, excess, bias_share, residual = shares(SpikeRule(False, exploded))
        if not (excess <= (BEYOND_TAMING if run.recurrent else np.finfo(np.float32).max)).all():
            raise UnsupportedModelError(
                "The shares along this network's paths explode into huge values that cancel, even when they are tamed. "
                "Use method='gradient', or explain fewer steps."
            )
    return Attribution(values.numpy(), margin, bias_share.astype(margin.dtype), residual.astype(margin.dtype))


def _excess(run: Run, values: torch.Tensor) -> np.ndarray:
    """How far each sample's shares exceed the limits, beside the largest output that it had."""
    activity, size = run.activity, np.abs(run.scores).max(1)
    if not run.readout.reads_spikes(activity):
        largest = np.abs(activity.membranes).max((0, 2), where=covered(len(activity.membranes), activity.at), initial=0)
        size = np.maximum(size, largest * abs(run.scaling.factor))
    cells = values.reshape(*values.shape[:2], -1).abs()
    claims = torch.maximum(cells.amax(0).amax(1) / CELL_LIMIT, cells.sum(0).sum(1) / TOTAL_LIMIT).numpy()
    return claims / np.where(size > 0, size, np.inf)


def _with_silent_outputs(run: Run, slopes: Slopes, weights: np.ndarray, *, contrast: bool) -> Slopes:
    """An output that never fired has no route, so a `contrast` with it would not depend on which one it is.

    Its highest membrane stands in for a spike, as a share of the layer's largest, and a constant takes that back. The
    same is done for a sample in which no output fired at all, whose map would be empty.
    """
    activity = run.activity
    assert activity.spikes is not None
    steps = (
        covered(len(activity.spikes), activity.at) & (np.arange(len(activity.spikes)) >= activity.first)[:, None, None]
    )
    silent = ~(activity.spikes != 0).any(0, where=steps)
    silent = silent if contrast else silent & silent.all(1, keepdims=True)
    if not silent.any():
        return slopes
    highest = np.arange(len(steps))[:, None, None] == np.where(steps, activity.membranes, -np.inf).argmax(0)
    largest = np.abs(activity.membranes).max((0, 2), where=steps, initial=0)[:, None]
    membranes = highest * silent * run.on_readout(weights)[0] / np.where(largest > 0, largest, np.inf)
    return Slopes(slopes.spikes, membranes, slopes.constant - (membranes * activity.membranes).sum((0, 2)))


METHODS = {"path-s": Method(partial(path, False)), "path-ns": Method(partial(path, True))}
