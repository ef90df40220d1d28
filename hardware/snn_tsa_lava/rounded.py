"""The Network that a fixed-point Plan really runs: the model with its weights, biases and decays rounded."""

from dataclasses import replace

import numpy as np

from snn_tsa.values.network import Connection, Layer, Network
from snn_tsa.values.network.operations import Bias, Operation
from snn_tsa_lava.layout import Layout, Link
from snn_tsa_lava.matrices import Matrix, as_operations, diagonal, reciprocal
from snn_tsa_lava.plan import Population


def rounded_network(
    network: Network,
    layout: Layout,
    populations: dict[str, Population],
    matrices: dict[Link, Matrix],
    biases: dict[str, np.ndarray],
) -> Network:
    """`network` with the decays of `populations`, with `matrices` for its links and with `biases` for its nodes."""
    chains: dict[Connection, list[Operation]] = {}
    for link in layout.links:
        node, chain = layout.nodes[link.target], chains.setdefault(link.connection, [])
        if link in matrices:
            ungained = reciprocal(node.gain)
            chain += as_operations(diagonal(ungained) @ matrices[link], link.operations, link.shape, node.shape)
            if link is layout.into(link.target)[0] and biases[link.target].any():
                chain.append(Bias((ungained * biases[link.target]).reshape(node.shape)))
        else:
            chain += link.operations
        if node.pooling:
            chain.append(node.pooling)
    connections = tuple(
        replace(c, operations=tuple(_cast(step, network.dtype) for step in chains[c])) if c in chains else c
        for c in network.connections
    )
    layers = {
        name: _layer(layer, populations[name], network.dtype) if layer.neuron else layer
        for name, layer in network.layers.items()
    }
    return replace(network, layers=layers, connections=connections)


def _layer(layer: Layer, population: Population, dtype: str) -> Layer:
    def shaped(values: np.ndarray) -> np.ndarray:
        values = values.astype(dtype)
        return values.reshape(layer.shape) if np.ptp(values) else np.array(values[0])

    assert layer.neuron is not None
    keep = population.keep
    alpha, beta = (0 * keep.v, keep.u) if population.mapping == "in-u" else keep
    return replace(layer, neuron=replace(layer.neuron, alpha=shaped(alpha), beta=shaped(beta)))


def _cast(operation: Operation, dtype: str) -> Operation:
    arrays = {key: value for key, value in vars(operation).items() if key in ("weight", "factor", "offset")}
    return operation.with_fields(**{key: value.astype(dtype) for key, value in arrays.items()})
