"""Temporal Spike Attribution (Nguyen et al.), the paper's SAM baseline, and the original SAM.

For each step `t` of the `T` up to the explained one, from the input through each hidden layer `l`:

    A[c, t, :] = prod_l ( diag(n_l[t]) . W_l . diag(beta_{l+1} ** (T - t)) ) [:, c] * P[c]

`n_l[t]` is the spike vector that reaches the next layer, `W_l` the linear part of the connection, `beta` the
membrane decay of the receiving neurons, and `P` the softmax of the scores. This is what the authors' program
computes. The printed form (`cumulative`) sums `beta ** (t - k) * n_l[k]` over `k <= t` in place of `n_l[t]`,
has no factor `beta ** (T - t)`, and takes `P` at step `t`. The product is evaluated from the output backwards.
"""

from collections import defaultdict
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from snn_tsa.engine.tensors import advanced, array, tensor
from snn_tsa.errors import InputError
from snn_tsa.methods.method import Attribution, Margin, Method
from snn_tsa.runs.run import Link, Run
from snn_tsa.values.arguments import Keywords, nonnegative, padded
from snn_tsa.values.network import INPUT
from snn_tsa.values.network.graph import ByLayer
from snn_tsa.values.readouts import covered

SAM_GAMMA = 0.5
INTERPOLATIONS = {2: "linear", 3: "bilinear", 4: "trilinear"}
"""How the map of a layer with so many axes is resized."""


def tsa(
    silences: bool,
    weighted: bool,
    run: Run,
    margin: Margin,
    *,
    layer: str | None = None,
    gamma: float | None = None,
    cumulative: bool = False,
) -> Attribution:
    """The map `A`. With `silences`, each zero of `n_l` is `-1 / units`. Without `weighted`, every weight is 1."""
    target = margin.target
    betas = decays(run, gamma)
    source = run.source(layer)
    direction = run.objective.direction(run.scores, target)
    read = run.at
    start = 0
    if cumulative:
        runs = [run.until(run.at.clip(max=t)) for t in range(run.first, read.max() + 1)]
    else:
        runs = [run]
        if run.readout.one_step:
            read = run.readout.step_read(run.activity)[range(len(target)), abs(direction).argmax(1)]
        start = max(0, read.min() - reach(betas[run.output], source.dtype))
    end = read.max() + 1
    ages = (read + 1 - np.arange(start, end)[:, None]).clip(0)
    if (read == read[0]).all():
        ages = ages[:, :1]  # The samples then share their powers of `beta`.

    chances = np.stack([probability(each, each.scores, each.at - each.first + 1, target) for each in runs])
    if cumulative:
        chances = padded(chances, end, run.first)
    seed = run.readout.spread(run.activity, direction) * chances[..., None] * covered(end, read)[start:]
    shares: dict[str | None, list[Tensor]] = defaultdict(list)
    """What each layer has got so far. Those of the map itself are under None."""
    shares[run.output].append(tensor(seed, source.dtype.name, run.device).unflatten(2, run.shapes[run.output]))
    for name in filter(shares.get, reversed(list(run.shapes))):
        received = reduce(torch.add, shares.pop(name))
        beta = betas[name]
        if not cumulative and (beta != 1).any():
            received = received * received.new_tensor(beta ** ages.reshape(ages.shape + (1,) * len(run.shapes[name])))
        for link in run.links(name, slice(start, end), weighted=weighted):
            spiking = link.arriving is not None
            if cumulative and spiking:
                share = _summed_share(link, received, beta, silences)
            else:
                share = share_of(link, received, silences)
            mapped = spiking and link.source == (layer or INPUT)
            lag = link.delay if mapped else lag_of(link)
            shares[None if mapped else link.source].append(advanced(share, lag) if lag else share)
    if None not in shares:
        return Attribution(np.zeros_like(source))
    return Attribution(padded(array(reduce(torch.add, shares[None])), len(source), start))


def share_of(link: Link, received: Tensor, silences: bool) -> Tensor:
    """`diag(n_l) . W_l . received`. A membrane passes on what it got."""
    if link.arriving is None:
        return link.back(received, None)
    if silences:
        return _with_silences(link.arriving).mul_(link.back(received, None))
    return link.arriving * link.back(received, link.arriving if len(received) == len(link.arriving) else None)


def lag_of(link: Link) -> int:
    """How many steps earlier a hidden layer is looked at. TSA ignores the one step between the paper's layers."""
    return 0 if link.delay == 1 and link.arriving is not None else link.delay


def _summed_share(link: Link, received: Tensor, beta: np.ndarray, silences: bool) -> Any:
    """The printed form of `share_of`, for each group of receiving neurons with one decay in turn."""
    n = _with_silences(link.arriving) if silences else link.arriving
    return sum(
        _running_sum(n, rate) * link.back(received * received.new_tensor(beta == rate), None)
        for rate in np.unique(beta)
    )


def _with_silences(n: Any) -> Tensor:
    return n.add(n.clone().eq_(0), alpha=-1 / n[0, 0].numel())


def _running_sum(n: Any, rate: float) -> Tensor:
    """`sum_{k <= t} rate ** (t - k) * n[k]` for each step `t`."""
    total = n.clone()
    for t in range(1, len(n)):
        total[t].add_(total[t - 1], alpha=rate)
    return total


def probability(run: Run, scores: np.ndarray, steps: np.ndarray, target: np.ndarray) -> np.ndarray:
    """`P[c]` for `scores` [rows, outputs] over so many `steps`. A readout of all steps is taken for one step."""
    if not run.readout.one_step:
        scores = scores / steps[:, None] ** (1 + run.scaling.power)
    probabilities = run.objective.probabilities(scores)
    return np.ones(len(target)) if probabilities is None else probabilities[range(len(target)), target]


def decays(run: Run, gamma: float | None) -> ByLayer:
    """Each layer's `beta`. Under a readout of all steps, every step counts alike, so nothing decays."""
    betas: ByLayer = dict.fromkeys(run.shapes, np.ones(()))
    if gamma is not None:
        return betas | {name: np.exp(-nonnegative(gamma, "gamma")) for name in run.layers}
    return betas | {name: run.decay(name).astype(float) for name in run.layers if run.readout.one_step}


def reach(beta: np.ndarray, dtype: np.dtype) -> int:
    """The age at which the slowest decay has underflowed to zero."""
    slowest = max(float(abs(beta).max()), 1e-300)
    return 2 + int(np.log(np.finfo(dtype).smallest_subnormal) / np.log(slowest)) if slowest < 1 else 2**31 - 1


def _caveat(run: Run, layer: str | None) -> str | None:
    note = "TSA leaves recurrent connections out. " if run.recurrent else ""
    if run.layers.keys() - {run.output, layer}:
        note += "TSA links only spikes of the same step, so with hidden layers it is weak. "
    return note and note + "The default method follows the routes through time."


def _lead(run: Run, options: Keywords) -> int:
    """What is still on its way into a window. The printed form also sums over the past."""
    if not options.get("cumulative"):
        return run.delay
    betas = decays(run, options.get("gamma")).values()
    return max(reach(beta, run.inputs.dtype) for beta in betas) if run.readout.last_step_only else 0


def sam_layer(run: Run, margin: Margin, *, layer: str | None = None, gamma: float = SAM_GAMMA) -> Attribution:
    """Kim and Panda's Spike Activation Map of a convolutional layer, resized to the input. It ignores the class.

    M[t] = sum_channels s[t] * sum_{k <= t} exp(-gamma (t - k)) s[k]
    """
    x = run.inputs
    suitable = [name for name, own in run.layers.items() if len(own) in INTERPOLATIONS and x.ndim - len(own) in (1, 2)]
    if layer not in suitable:
        choices = suitable or "none"
        raise InputError(f"sam-layer needs layer=, a convolutional layer over the input. This network has: {choices}.")
    s = tensor(run.spikes(layer)[: run.end], x.dtype.name, run.device)
    activation = (s * _running_sum(s, np.exp(-nonnegative(gamma, "gamma")))).sum(2)
    size = x.shape[3 - s.ndim :]
    resized = array(F.interpolate(activation, size, mode=INTERPOLATIONS[s.ndim - 2]))  # It takes samples for channels.
    resized[~covered(len(s), run.at)[..., 0]] = 0
    if len(x) == 1:
        resized = resized.sum(0, keepdims=True)
    return Attribution(
        np.zeros(x.shape, x.dtype) + padded(resized[:, :, None] if x.ndim == s.ndim else resized, len(x))
    )


def _sam_lead(run: Run, options: Keywords) -> int:
    return reach(np.exp(-options.get("gamma", SAM_GAMMA)), run.inputs.dtype)


METHODS = {
    name: Method(
        partial(tsa, silences, weighted),
        contrasts=False,
        caveat=_caveat,
        lead=_lead,
        window_sums={"silences": silences, "weighted": weighted},
    )
    for name, silences, weighted in (("tsa-ns", True, True), ("tsa-s", False, True), ("sam", False, False))
} | {"sam-layer": Method(sam_layer, contrasts=False, maps_input=True, lead=_sam_lead)}
