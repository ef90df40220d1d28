"""A Network in the terms that NIR and Lava share: neurons that reset to zero, and operations as matrices.

A neuron that resets to some potential is one that resets to zero, if its membrane is counted from there.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csr_matrix as Matrix  # Lava takes no sparse arrays, only matrices.

from snn_tsa.errors import check_cells
from snn_tsa.values.network.graph import ByLayer, Layer, Network, incoming, neurons_of, sends
from snn_tsa.values.network.neurons import State
from snn_tsa.values.network.operations import AvgPool, Bias, Conv, Gather, Linear, Operation, Reshape, Scale, Shape
from snn_tsa.values.readouts import reads_spikes


def reads_membranes(network: Network, layer: str) -> bool:
    """Whether a connection or the readout may use the membranes of `layer`."""
    return sends(network, layer, "membranes") or (layer == network.output and not reads_spikes(network, layer))


def reset_potentials(network: Network) -> ByLayer:
    """The potential that each layer resets to, where that is not zero and nothing reads its membranes."""
    return {
        name: -neuron.drop / neuron.beta
        for name, neuron in neurons_of(network).items()
        if neuron.reset == "zero-old" and neuron.drop is not None
        if not reads_membranes(network, name) and neuron.lowest is None and np.all(neuron.beta * neuron.gain)
    }


def counted_from(network: Network, origins: ByLayer) -> Network:
    """The Network with the same spikes in which some layers that clear their membranes count those from `origins`."""
    for name, origin in origins.items():
        shape = network.layers[name].shape
        neuron = neurons_of(network)[name]
        noise = 1e-4 * abs(origin).max()
        drop = np.asarray(neuron.beta * origin + (0 if neuron.drop is None else neuron.drop))
        threshold = np.asarray(neuron.threshold - origin, network.dtype)
        moved = replace(neuron, threshold=threshold, drop=drop if abs(drop).max() > noise else None)

        # The membrane now leaks towards another value, which a constant current makes up for.
        leak = (neuron.beta - 1) * origin
        connections = network.connections
        if leak.any():
            first = incoming(network, name)[0]
            bias = Bias(np.asarray(leak * (1 - neuron.alpha) / neuron.gain, network.dtype))
            connections = tuple(first.then(bias) if other is first else other for other in connections)

        states = dict(network.initial_state)
        state = states.pop(name, State(*np.zeros((3, 1, *shape), network.dtype)))
        starts = state.membrane - origin, state.current + leak * (neuron.alpha != 0)
        membrane, current = (part * (abs(part) > noise) for part in starts)
        state = replace(state, membrane=membrane, current=current)
        if not state.at_rest:
            states[name] = state
        layers = network.layers | {name: Layer(shape, moved)}
        network = replace(network, layers=layers, connections=connections, initial_state=states)
    return network


def as_matrix(operations: Sequence[Operation], shape: Shape) -> tuple[Matrix, np.ndarray]:
    """The `matrix` [outputs, inputs] and the `bias` for which `operations(x) = matrix @ x + bias`, with `x` flat."""
    matrix = diagonal(flat(1, shape))
    bias = flat(0, shape)
    for operation in operations:
        if isinstance(operation, Bias):
            bias += flat(operation.offset, shape)
        elif not isinstance(operation, Reshape):
            step = matrix_of(operation, shape)
            matrix = step @ matrix
            bias = step @ bias
        shape = operation.shape_after(shape)
    return matrix.sorted_indices(), bias


def matrix_of(operation: Any, shape: Shape) -> Matrix:
    """The matrix that a linear operation applies to a signal of `shape`, once that is flat."""
    match operation:
        case Linear(weight):
            return sparse.kron(sparse.eye(prod(shape[:-1])), weight, "csr")
        case Scale(factor):
            return diagonal(flat(factor, shape))
        case Gather(index):
            return _picking(index, prod(shape))
        case AvgPool(kernel):
            weight = np.full((shape[0], prod(kernel)), 1 / prod(kernel))
            groups = shape[0]
        case Conv(weight, groups=groups):
            weight = weight.reshape(len(weight), -1)

    # Both pick each channel's patches, and then apply the same weights at each position.
    check_cells(weight.size * prod(operation.shape_after(shape)[1:]), "A convolution as separate synapses")
    read = operation.members(shape)
    patches = sparse.block_diag([_picking(read.T, prod(shape[1:]))] * shape[0])
    return sparse.kron(sparse.block_diag(np.split(weight, groups)), sparse.eye(len(read)), "csr") @ patches


def _picking(index: np.ndarray, cells: int) -> Matrix:
    """The matrix that picks `index` out of so many `cells`. For -1 it has its last row, which is empty."""
    return sparse.eye(cells + 1, cells, format="csr")[index.ravel()]


def flat(values: Any, shape: Shape) -> np.ndarray:
    """One float64 for each cell of `shape`."""
    return np.full(shape, values, float).ravel()


def diagonal(values: np.ndarray) -> Matrix:
    return sparse.diags(values, format="csr", dtype=float)
