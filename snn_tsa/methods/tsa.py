"""Temporal Spike Attribution (Nguyen et al.), and the paper's SAM baseline.

For each step `t` of the `T` up to the explained one, from the input through each hidden layer `l`:

    A[c, t, :] = prod_l ( diag(n_l[t]) . W_l . diag(beta_{l+1} ** (T - t)) ) [:, c] * P[c]

`n_l[t]` is the spike vector that reaches the next layer, `W_l` the linear part of the connection, `beta` the
membrane decay of the receiving neurons, and `P` the softmax of the scores. This is what the authors' program
computes. The printed form (`cumulative`) sums `beta ** (t - k) * n_l[k]` over `k <= t` in place of `n_l[t]`,
has no factor `beta ** (T - t)`, and takes `P` at step `t`. The product is evaluated from the output backwards.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snn_tsa.engine.tensors import advanced, array, or_silence, tensor
from snn_tsa.errors import InputError
from snn_tsa.methods.method import Attribution, Method
from snn_tsa.runs.run import Link, Run, padded
from snn_tsa.values.network import INPUT
from snn_tsa.values.readouts import covered


def tsa(
    silences: bool,
    weighted: bool,
    run: Run,
    target: np.ndarray,
    *,
    layer: str | None = None,
    gamma: float | None = None,
    cumulative: bool = False,
) -> Attribution:
    """With `silences`, each zero of `n_l` is `-1 / units`. Without `weighted`, every weight is 1."""
    betas, attributed, read = decays(run, gamma), run.source(layer), run.at
    if run.readout.one_step and not cumulative:
        direction = run.objective.direction(run.scores, target)
        read = run.readout.step_read(run.activity)[np.arange(len(target)), np.abs(direction).argmax(1)]
    end = read.max() + 1
    start = 0 if cumulative else max(0, read.min() - reach(betas[run.output], attributed.dtype))
    age = np.maximum(read + 1 - np.arange(start, end)[:, None], 0)

    seed = _output_weights(run, target, cumulative) * covered(end, read)[start:]
    relevance = {run.output: tensor(seed, str(attributed.dtype), run.device).unflatten(2, run.shapes[run.output])}
    shares = []
    for name in (name for name in list(run.shapes)[::-1] if name in relevance):
        received, beta = relevance.pop(name), betas[name]
        if not cumulative and (beta != 1).any():
            received = received * _powers(beta, age, received)
        for link in run.links(name, slice(start, end), weighted=weighted):
            share = _summed_share(link, received, beta, silences) if cumulative else share_of(link, received, silences)
            if link.source == (INPUT if layer is None else layer) and link.arriving is not None:
                shares.append(advanced(share, link.delay) if link.delay else share)
            elif link.source != INPUT:
                share = advanced(share, lag) if (lag := lag_of(link)) else share
                relevance[link.source] = share + relevance[link.source] if link.source in relevance else share
    if not shares:
        return Attribution(np.zeros_like(attributed))
    return Attribution(padded(array(sum(shares[1:], shares[0])), len(attributed), start))


def share_of(link: Link, received: Tensor, silences: bool) -> Tensor:
    """`diag(n_l) . W_l . received`. A membrane passes on what it got."""
    if link.arriving is None:
        return link.back(received, None)
    sparse = not silences and len(received) == len(link.arriving)
    weights = link.back(received, link.arriving if sparse else None)
    return _spikes(link.arriving, silences).mul_(weights) if silences else link.arriving * weights


def lag_of(link: Link) -> int:
    """How many steps earlier a hidden layer is looked at. TSA ignores the one step between the paper's layers."""
    return 0 if link.delay == 1 and link.arriving is not None else link.delay


def _summed_share(link: Link, received: Tensor, beta: np.ndarray, silences: bool) -> Tensor:
    """The printed form of `share_of`, for each group of receiving neurons with one decay in turn."""
    if link.arriving is None:
        return link.back(received, None)
    n = _spikes(link.arriving, silences)
    groups = ((rate, torch.from_numpy(np.asarray(beta == rate)).to(received)) for rate in np.unique(beta).tolist())
    return sum((running_sum(n, rate) * link.back(received * mask, None) for rate, mask in groups), torch.zeros_like(n))


def _spikes(n: Tensor, silences: bool) -> Tensor:
    return or_silence(n, -1 / n[0, 0].numel()) if silences else n


def probability(run: Run, scores: np.ndarray, steps: np.ndarray, target: np.ndarray) -> np.ndarray:
    """`P[c]` for `scores` [rows, outputs] over so many `steps`. A readout of all steps is taken for one step."""
    each_step = scores / steps[:, None] ** (1 + run.scaling.power)
    probabilities = run.objective.probabilities(scores if run.readout.one_step else each_step)
    return np.ones(len(target)) if probabilities is None else probabilities[np.arange(len(target)), target]


def _output_weights(run: Run, target: np.ndarray, cumulative: bool) -> np.ndarray:
    """`[:, c] * P[c]` on the output neurons: [1, batch, n], or [time, batch, n] for the printed form."""
    spread = run.readout.spread(run.activity, run.objective.direction(run.scores, target))
    runs = (run.until(np.minimum(run.at, t)) for t in range(run.first, run.at.max() + 1)) if cumulative else [run]
    factors = np.stack([probability(r, r.scores, r.at - r.first + 1, target) for r in runs])
    return spread * (padded(factors, len(factors) + run.first, run.first) if cumulative else factors)[..., None]


def decays(run: Run, gamma: float | None) -> dict[str, np.ndarray]:
    """Each layer's `beta`. Under a readout of all steps, every step counts alike, so nothing decays."""
    if gamma is not None:
        check_gamma(gamma)
    own = gamma is None and run.readout.one_step
    found = {name: run.decay(name) if own else np.exp(-(gamma or 0)) for name in run.layers}
    return {name: np.asarray(found.get(name, 1), np.float64) for name in run.shapes}


def check_gamma(gamma: float) -> None:
    if not (isinstance(gamma, int | float | np.number) and 0 <= gamma < np.inf):
        raise InputError(f"gamma must be a number of 0 or more, not {gamma!r}.")


def reach(beta: np.ndarray, dtype: np.dtype) -> int:
    """The age at which the slowest decay has underflowed to zero."""
    slowest = float(np.abs(beta).max())
    if slowest >= 1:
        return np.iinfo(np.int32).max
    return 2 + int(np.log(np.finfo(dtype).smallest_subnormal) / np.log(max(slowest, 1e-300)))


def _powers(beta: np.ndarray, age: np.ndarray, like: Tensor) -> Tensor:
    """`beta ** age`, for ages [time, batch], in a shape that broadcasts against `like`."""
    age = age[:, :1] if (age == age[:, :1]).all() else age
    return torch.from_numpy(beta ** age.reshape(*age.shape, *[1] * (like.ndim - 2))).to(like)


def running_sum(n: Tensor, rate: float) -> Tensor:
    total = n.clone()
    for t in range(1, len(n)):
        total[t] += rate * total[t - 1]
    return total


def _caveat(run: Run, layer: str | None) -> str | None:
    notes = ["TSA leaves recurrent connections out."] * run.recurrent
    if any(name not in (run.output, layer) for name in run.layers):
        notes.append("TSA links only spikes of the same step, so with hidden layers it is weak.")
    return f"{' '.join(notes)} The default method follows the routes through time." if notes else None


def _lead(run: Run, options: dict[str, Any]) -> int:
    """What is still on its way into a window. The printed form also sums over the past."""
    if not options.get("cumulative"):
        return run.delay
    betas = decays(run, options.get("gamma")).values()
    return max(reach(beta, run.inputs.dtype) for beta in betas) if run.readout.last_step_only else 0


METHODS = {
    name: Method(partial(tsa, silences, weighted), False, _caveat, _lead, {"silences": silences, "weighted": weighted})
    for name, silences, weighted in (("tsa-ns", True, True), ("tsa-s", False, True), ("sam", False, False))
}
