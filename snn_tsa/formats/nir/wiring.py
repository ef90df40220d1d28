"""A NIR graph's nodes and edges as layers and connections."""

from collections.abc import Iterable
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

from snn_tsa.errors import InputError, UnsupportedModelError, check_cells
from snn_tsa.formats.nir.files import Graph, ends
from snn_tsa.formats.nir.nodes import NEURONS, SPIKING, SUPPORTED, delay_of, kind, operations_of, stepped
from snn_tsa.values.network import INPUT, Connection, Layer, Network, State
from snn_tsa.values.network.graph import stages
from snn_tsa.values.network.operations import Bias, Shape
from snn_tsa.values.readouts import COUNT, default_readout


class Signal(NamedTuple):
    """What leaves a node: a connection that has no target yet."""

    connection: Connection
    shape: Shape


def network_of(graph: Graph, dt: float, dtype: str) -> Network:
    nodes, edges = graph.nodes, graph.edges
    first, last = ends(nodes)
    needed = _reached(last, [(b, a) for a, b in edges])
    edges = [edge for edge in edges if edge[1] in needed]
    order = _reached(first, edges)
    if unfed := set(needed) - set(order):
        raise UnsupportedModelError(f"No route leads from the input to the node {min(unfed)!r}.")
    if any(b == first or a == last for a, b in edges):
        raise InputError("An edge leads into the graph's Input node, or out of its Output node.")
    for name in order:
        if name not in (first, last) and kind(nodes[name]) not in SUPPORTED:
            raise UnsupportedModelError(
                f"Node {name!r} is a {kind(nodes[name])}. Supported are {', '.join(SUPPORTED)}."
            )
    if not any(kind(nodes[name]) in NEURONS for name in order):
        raise UnsupportedModelError(f"The graph has no spiking layer: no node is one of {', '.join(NEURONS)}.")

    input_shape = tuple(int(size) for size in nodes[first].input_type["input"])
    built = _Builder(nodes, dt, dtype)
    signals = {first: Signal(Connection(INPUT, ""), _checked(first, input_shape))}
    for name in order[1:]:
        arriving = [a for a, b in edges if b == name]
        signals[name] = built.after(name, next(signals[a] for a in arriving if a in signals), len(arriving) > 1)
    for source, target in edges:
        if target in built.layers:
            built.connect(signals[source], target)
    output = signals[last].connection.source
    connections = _with_loops_delayed(built.with_leaks(), output)
    names = [name for stage in stages(built.layers, connections) for name in stage if name != output]
    layers = {name: built.layers[name] for name in [*names, output]}
    readout = default_readout(layers[output])
    if kind(nodes[output]) in SPIKING:
        readout = COUNT  # A spiking node puts out its spikes, however high its threshold.
    return Network(input_shape, layers, tuple(connections), readout.name, initial_state=built.start, dtype=dtype)


class _Builder:
    """Gathers layers: the neuron nodes, and one without neurons wherever a signal must be summed or held."""

    def __init__(self, nodes: dict[str, Any], dt: float, dtype: str) -> None:
        self.nodes, self.dt, self.dtype = nodes, dt, dtype
        self.layers: dict[str, Layer] = {}
        self.start: dict[str, State] = {}
        self._connections: list[Connection] = []
        self._leaks: dict[str, Bias] = {}

    def after(self, name: str, signal: Signal, sums: bool) -> Signal:
        """What leaves the node `name`. `signal` is one of those that arrive, and `sums` says there are more."""
        node, (connection, shape) = self.nodes[name], signal
        if kind(node) in NEURONS:
            neuron, leak, start = stepped(name, node, shape, self.dt, self.dtype)
            self.layers[name] = Layer(shape, neuron)
            self.start |= {name: start} if start else {}
            self._leaks |= {name: Bias(leak)} if leak.any() else {}
            return Signal(Connection(name, "", signal="spikes" if kind(node) in SPIKING else "membranes"), shape)
        if sums or (kind(node) == "Output" and (connection.operations or connection.delay)):
            connection = self._plain_layer(name, shape)
        if kind(node) == "Delay":
            steps = delay_of(name, node, self.dt)
            # A connection delays before its operations, so a bias among those would arrive too early.
            if steps and any(isinstance(operation, Bias) for operation in connection.operations):
                held, connection = connection, self._plain_layer(f"{name}[0]", shape)
                self.connect(Signal(held, shape), connection.source)
            connection = replace(connection, delay=connection.delay + steps)
        elif kind(node) != "Output":
            for operation in operations_of(name, node, shape, self.dtype):
                if not operation.takes(shape):
                    raise InputError(f"Node {name!r} ({kind(node)}) does not fit its input, of the shape {shape}.")
                connection = replace(connection, operations=(*connection.operations, operation))
                shape = _checked(name, operation.shape_after(shape))
        return Signal(connection, shape)

    def connect(self, signal: Signal, target: str) -> None:
        if signal.shape != self.layers[target].shape:
            raise InputError(f"Node {target!r} sums signals of shapes {signal.shape} and {self.layers[target].shape}.")
        self._connections.append(replace(signal.connection, target=target))

    def with_leaks(self) -> list[Connection]:
        """The connections, with each layer's leak on the first that feeds it."""
        leaks = dict(self._leaks)
        return [
            replace(c, operations=(*c.operations, leaks.pop(c.target))) if c.target in leaks else c
            for c in self._connections
        ]

    def _plain_layer(self, name: str, shape: Shape) -> Connection:
        self.layers[name] = Layer(shape)
        return Connection(name, "")


def _with_loops_delayed(connections: list[Connection], output: str) -> list[Connection]:
    """Give each loop without a delay one step, on the connection that leads furthest back towards the input."""
    edges = [(c.source, c.target) for c in connections]
    forward, backward = _reached(INPUT, edges), _reached(output, [(b, a) for a, b in edges])
    place = {name: forward.index(name) - backward.index(name) for name in forward}
    result = list(connections)
    for index, c in sorted(enumerate(connections), key=lambda item: place[item[1].target] - place[item[1].source]):
        undelayed = [(other.source, other.target) for other in result if not other.delay]
        if c.source in _reached(c.target, undelayed):
            result[index] = replace(c, delay=1)
    return result


def _reached(start: str, edges: Iterable[tuple[str, str]]) -> list[str]:
    """The nodes that `start` leads to, nearest first."""
    found, ordered = [start], sorted(set(edges))
    for name in found:
        found += [b for a, b in ordered if a == name and b not in found]
    return found


def _checked(name: str, shape: Shape) -> Shape:
    if min(shape, default=0) < 1:
        raise InputError(f"Node {name!r} gives a signal of shape {shape}, which is empty.")
    check_cells(8 * prod(shape), f"Node {name!r}")
    return shape
