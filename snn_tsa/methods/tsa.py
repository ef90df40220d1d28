"""Temporal Spike Attribution (Nguyen et al.), and the paper's SAM baseline.

For each step `t` of the `T` up to the explained one, from the input through each hidden layer `l`:

    A[c, t, :] = prod_l ( diag(n_l[t]) . W_l . diag(beta_{l+1} ** (T - t)) ) [:, c] * P[c]

`n_l[t]` is the spike vector that reaches the next layer, `W_l` the linear part of the connection, `beta` the
membrane decay of the receiving neurons, and `P` the softmax of the scores. This is what the authors' program
computes. The printed form (`cumulative`) sums `beta ** (t - k) * n_l[k]` over `k <= t` in place of `n_l[t]`,
has no factor `beta ** (T - t)`, and takes `P` at step `t`. The product is evaluated from the output backwards.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from snn_tsa.capture.readout_names import covered, softmax, step_read
from snn_tsa.engine.chain import Chain
from snn_tsa.engine.forward import signals_of
from snn_tsa.engine.tensors import advanced, delayed, or_silence, tensor
from snn_tsa.errors import InputError
from snn_tsa.methods.attribution import Attribution
from snn_tsa.runs.decision import Recorded
from snn_tsa.runs.verdict import Verdict
from snn_tsa.values.network import INPUT, Connection, Network
from snn_tsa.values.network.graph import incoming, is_recurrent
from snn_tsa.values.network.operations import Operation, Scale

AT_ONE_STEP = ("membrane", "max", "first-spike")
"""The readouts that read one step. Under the others every step counts alike, so nothing decays."""


def tsa(
    silences: bool,
    weighted: bool,
    decision: Recorded,
    target: np.ndarray,
    *,
    layer: str | None = None,
    gamma: float | None = None,
    cumulative: bool = False,
) -> Attribution:
    """With `silences`, each zero of `n_l` is `-1 / units`. Without `weighted`, every weight is 1."""
    if gamma is not None:
        check_gamma(gamma)
    network, verdict, device = decision.recording.network, decision.verdict, decision.device
    betas = {name: decay_of(network, name, verdict, gamma) for name in network.layers}
    read = decision.at
    if verdict.readout in AT_ONE_STEP and not cumulative:
        read = step_read(str(verdict.readout), verdict.signal, decision.at)[np.arange(len(target)), target]
    end = read.max() + 1
    start = 0 if cumulative else max(0, read.min() - reach(betas[network.output], network.dtype))
    signals = signals_of(decision.recording, device, slice(start, end))
    age = np.maximum(read + 1 - np.arange(start, end)[:, None], 0)

    seed = _output_weights(verdict, target, cumulative) * covered(end, read)[start:]
    relevance = {network.output: tensor(seed, network.dtype, device).view_as(signals.membranes[network.output])}
    source = INPUT if layer is None else layer
    values = torch.zeros_like(signals.inputs if layer is None else signals.spikes[layer])
    for name in (name for name in reversed(network.layers) if name in relevance):
        received, beta = relevance.pop(name), betas[name]
        if not cumulative and (beta != 1).any():
            received = received * _powers(beta, age, received)
        for connection in (c for c in incoming(network, name) if not is_recurrent(network, c)):
            sent = signals.sent(connection)
            n = delayed(sent) if connection.delay else sent
            operands = Chain(network, connection, device).operands(n)
            chain = Chain(network, connection if weighted else unweighted(connection), device)
            back = partial(chain.backward, operands=operands)
            spiking = connection.source == INPUT or sent is signals.spikes.get(connection.source)
            if silences:
                n = or_silence(n, -1 / n[0, 0].numel())
            if not spiking:  # A membrane passes on what it got.
                share = back(received)
            elif cumulative:
                share = torch.zeros_like(n)
                for rate in np.unique(beta).tolist():
                    share += running_sum(n, rate) * back(received * tensor(beta == rate, network.dtype, device))
            else:
                share = n * back(received, events=None if silences else n)
            if connection.source == source and spiking:
                values += advanced(share) if connection.delay else share
            elif connection.source != INPUT:
                earlier = relevance.get(connection.source)
                relevance[connection.source] = share if earlier is None else earlier + share
    return Attribution(decision.padded(values, start))


def caveat(network: Network, layer: str | None) -> str | None:
    """What limits TSA on this network."""
    notes = []
    if any(is_recurrent(network, connection) for connection in network.connections):
        notes.append("Recurrent connections lie outside the definition of TSA, so it leaves them out.")
    if any(spec.neuron and name not in (network.output, layer) for name, spec in network.layers.items()):
        notes.append("TSA links only spikes of the same step, so with hidden layers it is weak.")
    return f"{' '.join(notes)} method='path-ns' and 'path-s' follow the real routes through time." if notes else None


def check_gamma(gamma: float) -> None:
    if not (isinstance(gamma, int | float | np.number) and 0 <= gamma < np.inf):
        raise InputError(f"gamma must be a number of 0 or more, not {gamma!r}.")


def decay_of(network: Network, name: str, verdict: Verdict, gamma: float | None) -> np.ndarray:
    neuron = network.layers[name].neuron
    if neuron is None or (gamma is None and verdict.readout not in AT_ONE_STEP):
        return np.ones(())
    return np.asarray(neuron.beta if gamma is None else np.exp(-gamma), np.float64)


def reach(beta: np.ndarray, dtype: str) -> int:
    """The age at which the slowest decay has underflowed to zero."""
    slowest = float(np.abs(beta).max())
    if slowest >= 1:
        return np.iinfo(np.int32).max
    return 2 + int(np.log(np.finfo(dtype).smallest_subnormal) / np.log(max(slowest, 1e-300)))


def _powers(beta: np.ndarray, age: np.ndarray, like: Tensor) -> Tensor:
    """`beta ** age`, for ages [time, batch], in a shape that broadcasts against `like`."""
    age = age[:, :1] if (age == age[:, :1]).all() else age
    return torch.from_numpy(beta ** age.reshape(*age.shape, *[1] * (like.ndim - 2))).to(like)


def _output_weights(verdict: Verdict, target: np.ndarray, cumulative: bool) -> np.ndarray:
    """`[:, c] * P[c]` on the output neurons: [1, batch, n], or [time, batch, n] for the printed form."""
    chosen = (np.arange(verdict.scores.shape[1]) == target[:, None]).astype(verdict.scores.dtype)
    spread = chosen
    if callable(verdict.readout):
        slopes = sum(seed.sum(0) for seed in verdict.seeds(chosen, surrogate=False)[:2] if seed is not None)
        spread = slopes / np.maximum(np.abs(slopes).max(1, keepdims=True), np.finfo(np.float32).tiny)
    steps = [np.minimum(verdict.at, t) for t in range(len(verdict.membranes))] if cumulative else [verdict.at]
    scores = np.stack([replace(verdict, at=at).scores for at in steps]) if cumulative else verdict.scores[None]
    if verdict.readout not in AT_ONE_STEP:
        scores = scores / (np.stack(steps)[..., None] + 1)
    return spread * (softmax(scores) * chosen).sum(-1, keepdims=True)


def running_sum(n: Tensor, rate: float) -> Tensor:
    total = n.clone()
    for t in range(1, len(n)):
        total[t] += rate * total[t - 1]
    return total


def unweighted(connection: Connection) -> Connection:
    def ones(operation: Operation) -> Operation:
        if operation.learned:
            return replace(operation, weight=np.ones_like(operation.weight))
        return Scale(np.ones(())) if isinstance(operation, Scale) else operation

    return replace(connection, operations=tuple(map(ones, connection.operations)))
