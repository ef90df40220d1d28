"""The Network: layers, the connections between them, and the check that they fit together."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from math import prod
from typing import Any, Literal

import numpy as np

from snn_tsa.errors import InputError, UnsupportedModelError
from snn_tsa.files import Saveable
from snn_tsa.values.network.neurons import NEVER, Neuron, Parameters, State
from snn_tsa.values.network.operations import (
    Gather,
    MaxPool,
    Operation,
    Reshape,
    Shape,
    are_sizes,
    broadcasts,
    shape_text,
)

INPUT = "<input>"
"""The source of connections that start at the input."""

Names = tuple[str, ...] | None
"""The names of channels or of classes, if they have any."""

ByLayer = dict[str, np.ndarray]
"""An array for each of some layers, by the layer's name."""

States = dict[str, State]
"""The State of each layer that is not at rest."""

Edges = list[tuple[str, str]]
"""The source and the target of each edge of a graph."""


@dataclass(frozen=True, eq=False)
class Layer:
    """Neurons that follow one rule. Without a `neuron` (a Linear head), the membrane is the input current."""

    shape: Shape
    neuron: Neuron | None = None

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def has_spikes(self) -> bool:
        """False for a head, and for neurons without a threshold, which only integrate."""
        return self.neuron is not None and bool(np.min(self.neuron.threshold) < NEVER / 2)

    @property
    def has_further_states(self) -> bool:
        return self.neuron is not None and self.neuron.dynamics is not None


@dataclass(frozen=True, eq=False)
class Connection:
    """Adds `operations(source[t - delay])` to the input current of `target` at step `t`.

    `source` is a layer's name or `INPUT`. It is silent before step 0. `signal` says which of a layer's two
    values is sent; the input and a layer without neurons have only one.
    """

    source: str
    target: str
    operations: tuple[Operation, ...] = ()
    delay: int = 0
    signal: Literal["spikes", "membranes"] = "spikes"

    @property
    def is_affine(self) -> bool:
        return not any(isinstance(operation, MaxPool) for operation in self.operations)

    def then(self, operation: Operation) -> "Connection":
        """The connection with one more operation at its end."""
        return replace(self, operations=(*self.operations, operation))

    def __str__(self) -> str:
        parts = [self.source + (".membranes" if self.signal == "membranes" else "")]
        parts += [str(operation) for operation in self.operations if not isinstance(operation, Reshape)]
        if self.delay:
            parts.append("delay" if self.delay == 1 else f"delay of {self.delay} steps")
        return " -> ".join(parts)


@dataclass(frozen=True)
class Scaling:
    """What a model does to its readout before it returns it: `squash(factor * steps ** power * readout)`.

    A firing rate is a count with the `power` -1. `squash` is "softmax", "log_softmax", "sigmoid" or None.
    """

    factor: float = 1.0
    power: int = 0
    squash: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Network(Saveable):
    """What a model is, as plain NumPy data. `snn_tsa.trace` makes one.

    Attributes:
        input_shape: The shape of one sample at one step.
        layers: The layers by name, in signal order. The last is the output. Each has a `shape` and a `size`.
        readout: How the output layer gives class scores.
        channels: Names of the input channels, or None.
        classes: Names of the classes, or None.
        dtype: The precision that the model computes in.
        step: The seconds in one step, or None if they are not known. Pass it to `read_events`.
        reset: For a network from a NIR graph, the reset that its neurons were given, in words. Otherwise None.
    """

    input_shape: Shape
    layers: dict[str, Layer]
    connections: tuple[Connection, ...]
    readout: str = "count"
    channels: Names = None
    classes: Names = None
    initial_state: States = field(default_factory=dict)
    score_offset: np.ndarray | None = None  # What a head after the time loop adds to the `count` scores once.
    dtype: str = "float32"
    scaling: Scaling = Scaling()
    task: str = "auto"
    traced_on: tuple[int | None, int, int] | None = None  # The time axis, steps and batch of x, unless time was first.
    step: float | None = None
    reset: str | None = None

    @property
    def output(self) -> str:
        """The last layer's name."""
        return list(self.layers)[-1]

    def __repr__(self) -> str:
        lines = [f"Network: input {shape_text(self.input_shape)}, readout {self.readout!r}"]
        if self.step:
            lines[0] += f", steps of {self.step:g} s"
        if self.reset:
            lines[0] += f", reset {self.reset}"
        for name, layer in self.layers.items():
            lines.append(f"  {name}: {shape_text(layer.shape)} {layer.neuron or 'without neurons'}")
            lines += [f"    from {connection}" for connection in incoming(self, name)]
        return "\n".join(lines)


def in_order_of(network: Network, channels: Sequence[str] | None) -> Network:
    """`network` for an input that has its named channels in the order of `channels`, if these are the same names."""
    own = network.channels
    if not (channels and own and is_reordering(tuple(channels), own)):
        return network
    cells = np.arange(prod(network.input_shape)).reshape(network.input_shape)
    gather = Gather(cells[list(map(channels.index, own))])
    connections = (
        replace(c, operations=(gather, *c.operations)) if c.source == INPUT else c for c in network.connections
    )
    return replace(network, connections=tuple(connections), channels=tuple(channels))


def is_reordering(names: Names, own: Names) -> bool:
    """Whether `names` are the distinct names `own` in another order."""
    return bool(names and own and names != own and sorted(names) == sorted(own) == sorted(set(own)))


def neurons_of(network: Network) -> dict[str, Neuron]:
    """The rule of each layer that has neurons."""
    return {name: layer.neuron for name, layer in network.layers.items() if layer.neuron}


def incoming(network: Network, layer: str) -> list[Connection]:
    """The connections that feed a layer."""
    return [connection for connection in network.connections if connection.target == layer]


def weights_of(network: Network) -> list[np.ndarray]:
    """The learned weights of all connections."""
    return [step.weight for connection in network.connections for step in connection.operations if step.learned]


def sends(network: Network, layer: str, signal: str) -> bool:
    """Whether any connection carries that `signal` of `layer`."""
    return any(c.source == layer and c.signal == signal for c in network.connections)


def shape_of(network: Network, source: str) -> Shape:
    """The shape of a layer or of the input."""
    return network.input_shape if source == INPUT else network.layers[source].shape


def shapes_along(network: Network, connection: Connection) -> list[Shape]:
    """The shape before each of a connection's operations, and after the last."""
    shapes = [shape_of(network, connection.source)]
    for operation in connection.operations:
        shapes.append(operation.shape_after(shapes[-1]))
    return shapes


def is_recurrent(network: Network, connection: Connection) -> bool:
    """Whether a connection leads back to its own layer or to an earlier one."""
    order = [INPUT, *network.layers]
    return order.index(connection.source) >= order.index(connection.target)


def cells_per_step(network: Network) -> int:
    """The values that a Recording holds for one sample at one step."""
    return prod(network.input_shape) + sum(2 * layer.size for layer in network.layers.values())


def edges_of(connections: Iterable[Any]) -> Edges:
    """The edges of anything that has a `source` and a `target`."""
    return [(connection.source, connection.target) for connection in connections]


def reached_from(start: str, edges: Edges) -> list[str]:
    """`start` and the nodes that it leads to, nearest first."""
    found = [start]
    edges = sorted(set(edges))
    for name in found:
        found += [target for source, target in edges if source == name and target not in found]
    return found


def leading_to(end: str, edges: Edges) -> list[str]:
    """`end` and the nodes that lead to it, nearest first."""
    return reached_from(end, [(target, source) for source, target in edges])


def upstream(connections: Iterable[Any], layer: str) -> list[str]:
    """`layer`, and every source from which a signal can reach it."""
    return leading_to(layer, edges_of(connections))


def stages(names: Iterable[str], connections: Sequence[Connection]) -> list[list[str]]:
    """Layers in signal order, with the layers of each loop together in one stage."""
    loops: dict[frozenset[str], list[str]] = {}
    for name in names:
        loops.setdefault(frozenset(upstream(connections, name)), []).append(name)
    return [_within_a_step(loops[sources], connections) for sources in sorted(loops, key=len)]


def _within_a_step(loop: list[str], connections: Sequence[Connection]) -> list[str]:
    """Order a loop's layers from where the signal enters, but each after those that feed it undelayed."""
    feeding = [c for c in connections if c.target in loop]
    order: list[str] = []
    while front := {c.target for c in feeding if c.source in order or c.source not in loop}.difference(order):
        order += sorted(front, key=loop.index)
    sorter = TopologicalSorter(
        {
            name: [c.source for c in feeding if c.target == name and c.source in loop and not c.delay]
            for name in order + loop
        }
    )
    try:
        return list(sorter.static_order())
    except CycleError:
        raise UnsupportedModelError(f"The layers {', '.join(loop)} form a loop with no delay.") from None


def check_network(network: Network) -> None:
    """Refuse a Network that `trace` cannot have made, such as one from an edited file.

    The kernels check no bounds, and rely on this.
    """
    layers = network.layers
    _require(network.dtype in ("float32", "float64") and are_sizes(network.input_shape), "its dtype or its input")
    for name, layer in layers.items():
        _require(are_sizes(layer.shape) and _rule_fits(layer), f"layer {name!r}")
    for connection in network.connections:
        _require(_connects(network, connection), f"the connection to {connection.target!r}")
    _require(layers and broadcasts(network.score_offset, (layers[network.output].size,)), "its output")
    check_states(network, network.initial_state, 1)


def check_states(network: Network, states: States, batch: int) -> None:
    """Refuse initial states that do not fit the Network's layers and a `batch` of so many samples."""
    for name, state in states.items():
        _require(name in network.layers and _state_fits(network.layers[name], state, batch), "an initial state")


def _state_fits(layer: Layer, state: State, batch: int) -> bool:
    """Whether a State has as many parts as the layer's neurons, and each in its shape."""
    currents = [state.current]
    if layer.has_further_states:
        currents = list(state.current.swapaxes(0, 1))
        if 1 + len(currents) != layer.neuron.dynamics.shape[1]:  # type: ignore[union-attr]
            return False
    return all(broadcasts(part, (batch, *layer.shape)) for part in (state.membrane, *currents, *state.under_way))


def _rule_fits(layer: Layer) -> bool:
    """Whether a layer's neurons have a known reset, and parameters of its shape."""
    neuron = layer.neuron
    if neuron is None:
        return True
    if neuron.dynamics is not None:
        count = neuron.dynamics.shape[1]
        if count < 2 or neuron.dynamics.shape != (2, count, count + 2, *layer.shape):
            return False
    return (
        neuron.reset in ("none", "subtract", "zero-old", "zero-new")
        and neuron.instant_reset in ("none", "subtract", "zero")
        and all(broadcasts(getattr(neuron, part), layer.shape) for part in (*Parameters._fields, "lowest"))
    )


def _connects(network: Network, connection: Connection) -> bool:
    """Whether a connection is well formed, and leads from the shape of its source to that of its target."""
    if not (
        connection.source in (INPUT, *network.layers)
        and connection.target in network.layers
        and connection.signal in ("spikes", "membranes")
        and are_sizes((connection.delay,), 0)
    ):
        return False
    shape = shape_of(network, connection.source)
    for operation in connection.operations:
        if not (operation.takes(shape) and are_sizes(shape := operation.shape_after(shape))):
            return False
    return shape == shape_of(network, connection.target)


def _require(holds: object, place: str) -> None:
    if not holds:
        raise InputError(
            f"The parts of this Network do not fit together, at {place}. If it comes from a file, that was damaged or "
            "edited, or its input has another shape."
        )
