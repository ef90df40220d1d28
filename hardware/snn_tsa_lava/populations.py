"""A Network cut into the pieces that Lava has: populations, and links between them that are one sparse matrix each.

What has no exact counterpart in Lava is refused here, by name, before Lava starts.
"""

from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np

from snn_tsa.errors import UnsupportedModelError
from snn_tsa.values.network import INPUT, Connection, Network, Neuron
from snn_tsa.values.network.graph import incoming, is_recurrent, neurons_of, shapes_along, upstream
from snn_tsa.values.network.operations import Gather, MaxPool, Operation, Reshape, Scale, Shape
from snn_tsa.values.network.portable import Matrix, as_matrix, flat
from snn_tsa_lava.loihi import DECAY_UNITS, INPUT_BITS

Mapping = Literal["in-u", "in-v", "refractory", "gated", "atrlif", "custom", "max", "input"]
"""How a population is built. `mappings.py` describes those for neurons, and "max" pools currents or passes them on."""

PerNeuron = Any
"""An array with one value for each neuron, or one number for all."""


@dataclass(eq=False)
class Population:
    """One process of Lava: a layer of the model, a sum or a max pooling on the way to one, or a helper such as a gate.

        u = keep_u u + a;   v = keep_v v + u + bias;   s = v > vth

    Weights, thresholds and states are all counted in the units of the input current `a`. In fixed point that current
    is a whole number, and the state is a multiple of 1/64. With the defaults, a neuron fires whenever `a` is above 1.

    This file says what a population is in the model, `mappings.py` chooses its process and its scale, and
    `planning.py` fills in the rest.

    Attributes:
        layer: The layer of neurons that it is, or that it serves.
        sends: What a 1 from each of its neurons stands for in the model.
        lag: Step `t` of the model is Lava's step `t + lag`.
        shape, gain: The shape of the model's current into it, and the factor on that current.
        windows: For a sum or a pooling, the inputs [outputs, window] of which each output is the largest.
        gate: For "gated", the population that sends its spikes.
        scale: How many units stand for 1 in the model.
        threshold: The model's threshold in those units.
        lowered: Whether `threshold` stands in for one that is too high to hold, so that no neuron may reach it.
        sensitivity: By how many thresholds a steady current of one unit can move a membrane.
        bits: For "max" and "input", how many bits of what it sends lie after the binary point.
        offset: The constant part of its current, after rounding.
        start_u, start_v: The state before Lava's first step. It stands for a neuron at rest.
        keep_r: For "atrlif", the share of past resets that each step keeps.
        rule: For "custom", the keywords of `custom.advance`.
    """

    name: str
    layer: str
    sends: np.ndarray
    mapping: Mapping = "in-v"
    lag: int = 1
    shape: Shape = ()
    gain: PerNeuron = 1.0
    neuron: Neuron | None = None
    pooling: MaxPool | None = None
    windows: Any = None
    links: list["Projection"] = field(default_factory=list)

    gate: "Population | None" = None
    scale: PerNeuron = 1.0
    threshold: PerNeuron = 0.0
    lowered: bool = False
    sensitivity: float = np.inf
    bits: int = 0

    synapses: list["Synapses"] = field(default_factory=list)
    offset: PerNeuron = 0.0
    keep_u: PerNeuron = 0.0
    keep_v: PerNeuron = 1 / DECAY_UNITS  # The least that Loihi's `v` can keep.
    keep_r: PerNeuron = 0.0
    vth: PerNeuron = 1.0
    bias: PerNeuron = 0.0
    start_u: PerNeuron = 0.0
    start_v: PerNeuron = 0.0
    rule: Any = None

    @property
    def size(self) -> int:
        return len(self.sends)

    @property
    def stock(self) -> bool:
        """Whether its process comes with Lava."""
        return self.mapping not in ("custom", "max")

    @property
    def graded(self) -> bool:
        """Whether it sends any values, and not only 0 and 1."""
        return self.mapping in ("max", "input")

    @property
    def sender(self) -> "Population":
        """The population that sends its spikes."""
        return self.gate or self


@dataclass(eq=False)
class Projection:
    """An affine stretch of `connection`. It adds `matrix @ source[t - delay] + bias` to its target's current.

    Attributes:
        operations: That stretch, which takes the shape `shape`. `matrix` and `bias` also include the target's gain.
        by_gate: Whether the spikes come from the source's gate, which takes a step more.
        weights: What its synapses add up to, in the target's units.
    """

    connection: Connection
    source: Population
    shape: Shape
    delay: int = 0
    operations: tuple[Operation, ...] = ()
    by_gate: bool = False
    weights: Matrix | None = None

    def end_at(self, target: Population) -> None:
        """Make it a link into `target`, now that it has all its operations."""
        self.target = target
        self.matrix, self.bias = as_matrix((*self.operations, Scale(target.gain)), self.shape)
        if not np.isfinite(self.matrix.sum() + self.bias.sum()):
            _refuse(self.connection.target, "its weights hold NaN or infinity")
        target.links.append(self)

    @property
    def wait(self) -> int:
        """By how many steps its synapses must hold a spike back, beyond the one step that they always take."""
        return self.target.lag + self.delay - self.source.lag - self.by_gate - 1


class Synapses(NamedTuple):
    """One Sparse process. It delivers `weights @ spikes * 2 ** exponent` after `1 + delay` steps."""

    source: Population
    weights: Matrix
    exponent: int = 0
    delay: int = 0


def populations_of(network: Network) -> list[Population]:
    """The populations that the model itself calls for, in signal order and with their links.

    A max pooling cuts its connection into two links. A layer without neurons that feeds none stays on the host.
    """
    sources = {INPUT: Population(INPUT, INPUT, flat(1, network.input_shape), "input", lag=0, bits=INPUT_BITS)}
    for name, layer in network.layers.items():
        if neuron := layer.neuron:
            sends = flat(neuron.spike_size, layer.shape)
            sources[name] = Population(name, name, sends, shape=layer.shape, gain=neuron.gain, neuron=neuron)
        elif fed := [other for other in neurons_of(network) if name in upstream(network.connections, other)]:
            sources[name] = passing_on(name, fed[0], layer.shape)

    found: list[Population] = []
    for target in list(sources.values())[1:]:
        for connection in incoming(network, target.name):
            shapes = shapes_along(network, connection)
            link = Projection(connection, sources[connection.source], shapes[0], connection.delay)
            if link.source.neuron and connection.signal == "membranes":
                _refuse(
                    target.layer, f"it is fed by the membranes of {connection.source!r}, and Lava sends only spikes"
                )
            for operation, shape in zip(connection.operations, shapes, strict=False):
                if isinstance(operation, MaxPool):
                    pool = passing_on(f"{target.name} <pooling {len(found)}>", target.layer, shape, operation)
                    sizes = link.source.sends
                    only_moves = all(isinstance(step, Reshape | Gather) for step in link.operations)
                    if only_moves and not link.source.graded and 0 < sizes.min() == sizes.max():
                        pool.mapping = "in-v"  # The largest of equal spikes is their OR.
                        pool.sends *= sizes[0]
                    link.end_at(pool)
                    found.append(pool)
                    link = Projection(connection, pool, operation.shape_after(shape))
                else:
                    link.operations += (operation,)
            link.end_at(target)
        found.append(target)
    return found


def passing_on(name: str, layer: str, shape: Shape, pooling: MaxPool | None = None) -> Population:
    """A population that sends on the current of `shape` that it gets, perhaps after a `pooling`."""
    windows = pooling_windows(pooling, shape) if pooling else np.arange(prod(shape))[:, None]
    return Population(name, layer, np.ones(len(windows)), "max", shape=shape, pooling=pooling, windows=windows)


def set_lags(network: Network, populations: list[Population]) -> None:
    """Give each population the least lag at which every link has the steps that it takes in Lava."""
    loops = [c for c in network.connections if c.target in upstream(network.connections, c.source)]
    links = [link for population in populations for link in population.links]
    for link in links:  # Inside a loop there is no step to spare for a gate.
        link.by_gate = link.source.gate is not None and link.connection not in loops
    for link in links * len(populations):  # So many rounds settle all lags, unless a loop is too short.
        link.target.lag -= min(link.wait, 0)
    for link in links:
        if link.wait < 0 and link.connection in loops:
            _refuse(
                link.target.layer,
                "its loop would take more steps than in the model, since in Lava every connection, pooling and sum "
                "takes one",
            )
    for population in populations:
        if population.gate:
            population.gate.lag = population.lag + 1


def check_mappable(network: Network, fixed: bool) -> None:
    """Refuse a Network whose layers Lava cannot follow exactly."""
    neurons = neurons_of(network)
    if not neurons:
        _refuse(network.output, "the network has no layer of neurons")
    for c in network.connections:
        if is_recurrent(network, c) and (sums := {c.source, c.target}.difference(neurons)):
            _refuse(min(sums), "it has no neurons and lies in a loop")
    for name, state in network.initial_state.items():
        if not state.at_rest:
            _refuse(name, "it has an initial state, and only a start from rest is mapped")
    for name in network.layers:
        if INPUT not in upstream(network.connections, name):
            _refuse(name, "the input never reaches it")
    for name, neuron in neurons.items():
        if unknown := neuron.unportable():
            _refuse(name, f"Lava's neurons have nothing like its {unknown[0]}")
        if neuron.threshold.min() <= 0:
            _refuse(name, "it has a threshold of zero or below")
        decays = np.append(neuron.alpha, neuron.beta)
        if fixed and not 0 <= decays.min() <= decays.max() <= 1:
            _refuse(name, "it has a decay outside 0 to 1, which fixed point cannot hold")


def _refuse(layer: str, reason: str) -> NoReturn:
    raise UnsupportedModelError(f"Layer {layer!r} cannot run on Lava: {reason}.")


def pooling_windows(pooling: MaxPool, shape: Shape) -> np.ndarray:
    """The cells [outputs, window] that each output of `pooling` reads. One in the padding repeats one that is not."""
    cells = pooling.members(shape)
    cells = np.where(cells >= 0, cells, cells.max(1, keepdims=True))
    return np.concatenate(np.arange(prod(shape)).reshape(shape[0], -1)[:, cells])
