"""The compiled loops over time for a layer that feeds only itself, as RLeaky and RSynaptic do.

They call `neurons.py` once a step. Every other loop takes its steps in Python, and that is their plain twin.
"""

import numpy as np

from snn_tsa.engine.kernels import neurons as kernels
from snn_tsa.engine.kernels.compiling import compiled, inlined
from snn_tsa.engine.kernels.products import narrow
from snn_tsa.values.network import Network
from snn_tsa.values.network.operations import Bias, Linear, Reshape, Scale
from snn_tsa.values.network.spikes import loop_factor

inlined(loop_factor)

LARGEST = 512
"""The neurons above which a step's product takes so long that BLAS gains more than Python loses."""


def feeds_only_itself(network: Network, stage: list[str]) -> bool:
    """Whether a stage is one layer that gets its last spikes back, through one matrix or one factor a neuron."""
    loops = [c for c in network.connections if c.source in stage and c.target in stage]
    layer = network.layers[stage[0]]
    if (
        len(loops) != 1
        or (loops[0].signal, loops[0].delay) != ("spikes", 1)
        or layer.neuron is None
        or not layer.neuron.has_kernel
    ):
        return False
    match [operation for operation in loops[0].operations if not isinstance(operation, Bias | Reshape)]:
        case [Linear(weight)]:
            return len(weight) == weight.shape[1] == layer.size <= LARGEST
        case [] | [Scale()]:
            return True
    return False


@compiled
def forward(
    weights: np.ndarray,
    offset: np.ndarray,
    currents: np.ndarray,
    parameters: np.ndarray,
    terms: kernels.Terms,
    state: np.ndarray,
    spikes: np.ndarray,
    membranes: np.ndarray,
) -> None:
    """As `kernels.forward`, with the loop's current added to `currents`."""
    total = np.zeros_like(currents[:1])
    by_sample = total.reshape(-1, len(offset))
    for t in range(len(currents)):
        if t:
            _around(spikes[t - 1], weights, by_sample)
        x = currents[t].reshape(by_sample.shape)
        for sample in range(len(x)):
            for i in range(len(offset)):
                by_sample[sample, i] = x[sample, i] + (by_sample[sample, i] + offset[i])
        kernels.forward(total, parameters, terms, state, spikes[t : t + 1], membranes[t : t + 1])


@compiled
def backward(
    weights: np.ndarray,
    loop_shares: np.ndarray,
    history: tuple[np.ndarray, np.ndarray, np.ndarray],
    start: np.ndarray,
    d_spikes: np.ndarray,
    d_membranes: np.ndarray,
    parameters: np.ndarray,
    terms: kernels.Terms,
    surrogate: bool,
    scaled: bool,
    adjoint: np.ndarray,
    d_currents: np.ndarray,
    first: int,
    stop: int,
) -> None:
    """As `kernels.backward`, and what comes back around the loop is added to `d_spikes`.

    `loop_shares` has the `SpikeRule`'s for each sample, or 0 where it is not tamed.
    """
    transposed = weights.T.copy() if len(weights) > 1 else weights
    returning, bounds, size = np.empty_like(d_currents[0]), np.zeros(len(loop_shares)), weights.shape[1]
    for t in range(stop - 1, first - 1, -1):
        kernels.backward(
            history, start, d_spikes, d_membranes, parameters, terms, surrogate, scaled, adjoint, d_currents, t, t + 1
        )
        if t:
            _around(d_currents[t], transposed, returning.reshape(-1, weights.shape[1]))
            for sample, share in enumerate(loop_shares):
                cells, factor = range(sample * size, (sample + 1) * size), 1.0
                if share:
                    direct, looped = _norm(d_spikes[t - 1], cells), _norm(returning, cells)
                    factor, bounds[sample] = loop_factor(direct, looped, bounds[sample], share)
                for i in cells:
                    d_spikes[t - 1, i] += factor * returning[i]
                if factor < 1 and not surrogate:
                    for i in cells:
                        adjoint[3, i] += (1 - factor) * returning[i] * history[0][t - 1, i]


@compiled
def _norm(values: np.ndarray, cells: range) -> float:
    total = 0.0
    for i in cells:
        total += np.float64(values[i]) ** 2
    return np.sqrt(total)


@compiled
def _around(cells: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    x = cells.reshape(out.shape)
    if len(weights) > 1:
        narrow(x, weights, out)
        return
    for sample in range(len(x)):
        for i in range(weights.shape[1]):
            out[sample, i] = x[sample, i] * weights[0, i]
