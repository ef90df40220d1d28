"""Relevance propagation with the gamma rule (Montavon and others, 2019).

A hidden neuron's current `I` is a sum of contributions `z = w * x`, and a bias. Paths share its relevance in proportion
to `z`. The gamma rule shares it by `z + gamma * z+`, where `z+` has only the contributions of the same sign as `I`:

    R_i = sum_j (z_ij + gamma z+_ij) / (sum_i (z_ij + gamma z+_ij) + (1 + gamma / 2) bias_j) R_j

Through time, that is done at each step, and all else is as in `path.py`. No denominator is smaller than its `|I|`.

On a static input of many steps, the same rule is applied once, to each neuron's mean rate and mean current. That holds
only if the mean rates give the mean currents, so that all between the layers must be linear and alike at each step.
A neuron may have fired although its mean current is so negative that its denominator is near zero. Its relevance
is then withheld, as the residual.
"""

from math import prod
from typing import Any

import numpy as np
import torch

from snn_tsa.engine.tensors import array
from snn_tsa.errors import UnsupportedModelError
from snn_tsa.methods.method import Attribution, Margin, Method
from snn_tsa.methods.path import along_paths, seeds_of
from snn_tsa.runs.run import Rates, Run
from snn_tsa.values.arguments import nonnegative
from snn_tsa.values.network import INPUT
from snn_tsa.values.network.spikes import SpikeRule, size_weight
from snn_tsa.values.readouts import Slopes

LARGEST_GAMMA = 6
"""The default in the largest layer. It was chosen on validation samples."""
LEAST_GAMMA = 0.25
"""The least gamma on counts, where a mean current may be near zero."""


def lrp(run: Run, margin: Margin, *, layer: str | None = None, gamma: float | None = None) -> Attribution:
    """The map `R` of the input or of `layer`. A `gamma` holds for every hidden layer."""
    if run.recurrent:
        raise UnsupportedModelError("The method 'lrp' is for networks without recurrent connections. Use 'path-s'.")
    rule = SpikeRule(False, gammas=_gammas(run, gamma))
    at_end = run.at == run.steps - 1  # Only a decision on all steps is explained on counts.
    counted: Any = None
    if at_end.any():
        counted = _on_counts(run.until(np.full_like(run.at, run.steps - 1)), margin, layer, rule)
    if counted and at_end.all():
        return counted
    found: Any = along_paths(rule, False, run, margin, layer=layer)
    if counted:
        for through_time, on_counts in zip(found, counted, strict=True):
            samples = np.s_[:, at_end] if on_counts.ndim > 1 else at_end
            through_time[samples] = on_counts[samples]
    return found


def _gammas(run: Run, gamma: float | None) -> dict[str, float]:
    """Each hidden layer's gamma. By default it falls with the square of the layer's size.

    In the large, early layers it removes noise among near pixels. In the late ones it would blur which class is meant.
    """
    sizes = {name: prod(shape) for name, shape in run.layers.items()}
    largest = max(sizes.values())
    sizes.pop(run.output, None)
    if gamma is None:
        return {name: LARGEST_GAMMA * (size / largest) ** 2 for name, size in sizes.items()}
    return dict.fromkeys(sizes, nonnegative(gamma, "gamma"))


def _on_counts(run: Run, margin: Margin, layer: str | None, rule: SpikeRule) -> Attribution | None:
    """The map from one pass over the mean rates, or None where that does not hold."""
    slopes = seeds_of(run, margin)
    parts = run.kept_pass("counts", slopes, lambda: [_back(rates, slopes, run, rule) for rates in run.rates()])
    if not parts or None in parts:
        return None
    source = run.source(layer)
    by_mean = np.zeros(source.shape[1:], source.dtype)
    residual = np.zeros_like(margin.value)
    for rows, found in parts:
        if (layer or INPUT) in found:
            by_mean.reshape(len(residual), -1)[rows], residual[rows] = found[layer or INPUT]
    values = source * (by_mean / len(source))
    return Attribution(values, margin.value - values.sum((0, *range(2, values.ndim))) - residual, residual)


@torch.inference_mode(False)
@torch.enable_grad()
def _back(rates: Rates, slopes: Slopes, run: Run, rule: SpikeRule) -> tuple[np.ndarray, dict] | None:
    """The rows of `rates`, and for the input and each layer the margin's slopes by its means, with the residual.

    Each rate is written as a constant gain times its denominator, so that autograd shares by the gamma rule.
    """
    sent = {INPUT: rates.means[INPUT].clone().requires_grad_()}
    withheld = {}
    for name in run.shapes:
        if (found := rates.into(name, sent)) is None:
            return None
        current, size = found
        if name in rates.means:
            added = size_weight(max(rule.gammas.get(name, 0), LEAST_GAMMA)) * size
            denominator = current + added
            gain = torch.where(denominator > added / 2, rates.means[name] / denominator.detach(), 0)
            withheld[name] = rates.means[name] - gain * denominator.detach()
            sent[name] = gain * denominator + withheld[name]
        if name == run.output:
            break

    current = current.flatten(1)[rates.taken]
    terms = current * current.new_tensor(0 if slopes.membranes is None else slopes.membranes.sum(0)[rates.rows])
    if slopes.spikes is not None:
        # For an output that never fired, the layer's largest current takes the place of its largest membrane.
        largest = current.new_tensor(abs(run.activity.membranes).max((0, 2))[rates.rows])
        terms = terms * (largest / current.detach().abs().amax(1)).nan_to_num(0, 0)[:, None]
        on_rate = (slopes.spikes * np.any(run.activity.spikes, 0)).sum(0)[rates.rows]  # Silenced outputs get none.
        terms = terms + current.new_tensor(on_rate) * sent[run.output].flatten(1)[rates.taken]

    by_means = torch.autograd.grad(terms.sum(), list(sent.values()), materialize_grads=True)
    result = {}
    residual = np.zeros(len(rates.rows))
    for name, by_mean in zip(reversed(sent), reversed(by_means), strict=True):
        result[name] = array(by_mean.flatten(1))[rates.taken], residual
        residual = residual + array((by_mean * withheld.get(name, 0)).flatten(1).sum(1))[rates.taken]
    return rates.rows, result


METHODS = {"lrp": Method(lrp)}
