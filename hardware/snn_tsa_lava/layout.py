"""A Network cut into the pieces that Lava has: nodes, and links between them that are one matrix each.

A node is a layer of neurons, a sum of currents on its way to one, or a max pooling, which cuts its connection into two
links.
"""

from dataclasses import dataclass
from math import prod

import numpy as np

from snn_tsa.values.network import INPUT, Connection, Network, Neuron
from snn_tsa.values.network.graph import shapes_along, upstream
from snn_tsa.values.network.operations import Gather, MaxPool, Operation, Reshape, Shape
from snn_tsa_lava.matrices import Matrix, diagonal, flat, lower, pooling_windows
from snn_tsa_lava.refusals import refuse, served_by


@dataclass(frozen=True, eq=False)
class Node:
    """A layer with its `neuron`, or a sum or a max `pooling` on the way to `layer`. It receives `shape`.

    A node that sends spikes has their `spike_size`, and one that sends currents has None.
    """

    layer: str
    shape: Shape
    spike_size: np.ndarray | None
    neuron: Neuron | None = None
    pooling: MaxPool | None = None

    @property
    def windows(self) -> np.ndarray:
        """The inputs of which each output is the largest. A sum passes each input on."""
        return pooling_windows(self.pooling, self.shape) if self.pooling else np.arange(prod(self.shape))[:, None]

    @property
    def gain(self) -> np.ndarray:
        return flat(self.neuron.gain, self.shape) if self.neuron else np.ones(prod(self.shape))


@dataclass(frozen=True, eq=False)
class Link:
    """An affine stretch of `connection`. It adds `matrix @ source[t - delay] + bias` to its target's current.

    `operations` are that stretch, and take `shape`. `matrix` and `bias` include the target's gain.
    """

    connection: Connection
    source: str
    target: str
    operations: tuple[Operation, ...]
    shape: Shape
    delay: int
    matrix: Matrix
    bias: np.ndarray


@dataclass(frozen=True, eq=False)
class Layout:
    """The nodes in signal order, and the links in the order of their connections."""

    nodes: dict[str, Node]
    links: list[Link]

    def into(self, name: str) -> list[Link]:
        return [link for link in self.links if link.target == name]

    def bias(self, name: str) -> np.ndarray:
        return np.sum([link.bias for link in self.into(name)], 0)

    def reaches(self, source: str, target: str) -> bool:
        """Whether a signal can get from one node to another."""
        return source == target or source in upstream(self.links, target)


def layout_of(network: Network) -> Layout:
    layout = Layout({}, [])
    layers = {}
    for name, layer in network.layers.items():
        if served := served_by(network, name):
            spike_size = flat(layer.neuron.spike_size, layer.shape) if layer.neuron else None
            layers[name] = Node(served, layer.shape, spike_size, layer.neuron)
    for name, node in layers.items():
        for connection in network.connections:
            if connection.target == name:
                _add(layout, layers, connection, shapes_along(network, connection))
        layout.nodes[name] = node
    return layout


def _add(layout: Layout, layers: dict[str, Node], connection: Connection, shapes: list[Shape]) -> None:
    operations, source, first = connection.operations, connection.source, 0
    sizes = None if source == INPUT else layers[source].spike_size
    poolings = {index: step for index, step in enumerate(operations) if isinstance(step, MaxPool)}
    for stop in [*poolings, len(operations)]:
        stretch, target, node = operations[first:stop], connection.target, layers[connection.target]
        if pooling := poolings.get(stop):
            if sizes is not None and 0 < sizes.min() == sizes.max() and all(map(_only_moves, stretch)):
                sizes = np.full(prod(shapes[stop + 1]), sizes[0])  # The largest of equal spikes is their OR.
            else:
                sizes = None
            target = f"{target} <pooling {len(layout.links)}>"
            node = layout.nodes[target] = Node(node.layer, shapes[stop], sizes, pooling=pooling)
        matrix, bias = lower(stretch, shapes[first])
        matrix, bias = diagonal(node.gain) @ matrix, node.gain * bias
        if not np.isfinite(matrix.sum() + bias.sum()):
            refuse(connection.target, "its weights hold NaN or infinity")
        delay = 0 if first else connection.delay
        layout.links.append(Link(connection, source, target, stretch, shapes[first], delay, matrix, bias))
        source, first = target, stop + 1


def _only_moves(operation: Operation) -> bool:
    return isinstance(operation, Reshape | Gather)


def lags_of(layout: Layout, steps: dict[Link, int]) -> dict[str, int]:
    """The least lag of each node at which every link has the `steps` that it takes in Lava. The input's is 0."""
    lags = {INPUT: 0} | dict.fromkeys(layout.nodes, 1)
    for _ in range(len(lags) + 1):
        early = [link for link in layout.links if lags[link.target] + link.delay < lags[link.source] + steps[link]]
        if not early:
            return lags
        for link in early:
            lags[link.target] = max(lags[link.target], lags[link.source] + steps[link] - link.delay)
    inside = next(link.target for link in early if layout.reaches(link.target, link.source))
    loop = [name for name in layout.nodes if layout.reaches(inside, name) and layout.reaches(name, inside)]
    first, *rest = dict.fromkeys(layout.nodes[name].layer for name in loop)
    refuse(
        first,
        f"its loop through {', '.join(map(repr, rest)) or 'max pooling'} would take more steps than in the model, "
        "since in Lava every connection, pooling and sum takes one",
    )
