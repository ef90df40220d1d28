"""A Network cut into the pieces that Lava has: populations, and links between them that are one sparse matrix each.

What has no exact counterpart in Lava is refused here, by name, before Lava starts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np
from scipy import sparse

from snn_tsa.errors import UnsupportedModelError, check_cells
from snn_tsa.values.network import INPUT, Connection, Network, Neuron
from snn_tsa.values.network.graph import incoming, is_recurrent, leading_to, shapes_along, upstream
from snn_tsa.values.network.operations import (
    AvgPool,
    Bias,
    Conv,
    Gather,
    Linear,
    MaxPool,
    Operation,
    Reshape,
    Scale,
    Shape,
)
from snn_tsa_lava.loihi import DECAY_UNITS, INPUT_BITS, Matrix

MAPPED_FIELDS = tuple("kind alpha beta gain threshold inclusive spike_size reset instant_reset levels".split())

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
    target: Population
    operations: Sequence[Operation]
    shape: Shape
    delay: int
    matrix: Matrix
    bias: np.ndarray
    by_gate: bool = False
    weights: Matrix | None = None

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
            gain = flat(neuron.gain, layer.shape)
            sources[name] = Population(name, name, sends, shape=layer.shape, gain=gain, neuron=neuron)
        elif served := _served_by(network, name):
            sources[name] = passing_on(name, served, layer.shape)

    found: list[Population] = []
    for target in list(sources.values())[1:]:
        for connection in incoming(network, target.name):
            shapes, source, first = shapes_along(network, connection), sources[connection.source], 0
            for place, operation in enumerate(connection.operations):
                if isinstance(operation, MaxPool):
                    pool = passing_on(f"{target.name} <pooling {len(found)}>", target.layer, shapes[place])
                    pool.pooling = operation
                    pool.windows = pooling_windows(operation, pool.shape)
                    pool.sends = np.ones(len(pool.windows))
                    link = _link(connection, source, pool, slice(first, place), shapes)
                    only_moves = all(isinstance(step, Reshape | Gather) for step in link.operations)
                    if only_moves and not source.graded and 0 < source.sends.min() == source.sends.max():
                        pool.mapping = "in-v"  # The largest of equal spikes is their OR.
                        pool.sends *= source.sends[0]
                    found.append(pool)
                    source = pool
                    first = place + 1
            _link(connection, source, target, slice(first, None), shapes)
        found.append(target)
    return found


def passing_on(name: str, layer: str, shape: Shape) -> Population:
    """A population that sends on the current that it gets."""
    return Population(name, layer, flat(1, shape), "max", shape=shape, windows=np.arange(prod(shape))[:, None])


def _link(
    connection: Connection, source: Population, target: Population, stretch: slice, shapes: list[Shape]
) -> Projection:
    """Projection `source` to `target` by a `stretch` of the operations of `connection`."""
    operations = connection.operations[stretch]
    shape = shapes[stretch.start]
    matrix, bias = as_matrix(operations, shape)
    gain = np.ones_like(bias) * target.gain
    delay = 0 if stretch.start else connection.delay
    link = Projection(connection, source, target, operations, shape, delay, diagonal(gain) @ matrix, gain * bias)
    if not np.isfinite(link.matrix.sum() + link.bias.sum()):
        _refuse(connection.target, "its weights hold NaN or infinity")
    target.links.append(link)
    return link


def set_lags(populations: list[Population]) -> None:
    """Give each population the least lag at which every link has the steps that it takes in Lava."""
    links = [link for population in populations for link in population.links]
    edges = [(link.source.name, link.target.name) for link in links]
    before = {link.source: leading_to(link.source.name, edges) for link in links}
    for link in links:  # Inside a loop there is no step to spare for a gate.
        link.by_gate = link.source.gate is not None and link.target.name not in before[link.source]
    for _ in range(len(populations) + 2):
        early = [link for link in links if link.wait < 0]
        if not early:
            return
        for link in early:
            link.target.lag -= min(link.wait, 0)
    _refuse(
        next(link.target.layer for link in early if link.target.name in before[link.source]),
        "its loop would take more steps than in the model, since in Lava every connection, pooling and sum takes one",
    )


def check_mappable(network: Network, fixed: bool) -> None:
    """Refuse a Network that Lava cannot follow exactly."""
    if not any(layer.neuron for layer in network.layers.values()):
        _refuse(network.output, "the network has no layer of neurons")
    for connection in network.connections:
        source = connection.source
        target = connection.target
        for name in (source, target):
            if is_recurrent(network, connection) and not network.layers[name].neuron:
                _refuse(name, "it has no neurons and lies in a loop")
        sends_membranes = source != INPUT and network.layers[source].neuron and connection.signal == "membranes"
        if sends_membranes and (served := _served_by(network, target)):
            _refuse(served, f"it is fed by the membranes of {source!r}, and Lava's neurons send only spikes")
    for name, layer in network.layers.items():
        if (state := network.initial_state.get(name)) and not state.at_rest:
            _refuse(name, "it has an initial state, and only a start from rest is mapped")
        if INPUT not in upstream(network.connections, name):
            _refuse(name, "the input never reaches it")
        if neuron := layer.neuron:
            if unknown := neuron.beyond((*MAPPED_FIELDS, "drop") if neuron.reset == "subtract" else MAPPED_FIELDS):
                _refuse(name, f"Lava's neurons have nothing like its {unknown[0]}")
            if neuron.threshold.min() <= 0:
                _refuse(name, "it has a threshold of zero or below")
            decays = np.append(neuron.alpha, neuron.beta)
            if fixed and not 0 <= decays.min() <= decays.max() <= 1:
                _refuse(name, "it has a decay outside 0 to 1, which fixed point cannot hold")


def _served_by(network: Network, name: str) -> str | None:
    """The layer of neurons that `name` is, or else the first that it feeds."""
    fed = (other for other in network.layers if name in upstream(network.connections, other))
    return next((layer for layer in (name, *fed) if network.layers[layer].neuron), None)


def _refuse(layer: str, reason: str) -> NoReturn:
    raise UnsupportedModelError(f"Layer {layer!r} cannot run on Lava: {reason}.")


def as_matrix(operations: Sequence[Operation], shape: Shape) -> tuple[Matrix, np.ndarray]:
    """The `matrix` [outputs, inputs] and the `bias` for which `operations(x) = matrix @ x + bias`, with `x` flat."""
    matrix = diagonal(flat(1, shape))
    bias = flat(0, shape)
    for operation in operations:
        if isinstance(operation, Bias):
            bias += flat(operation.offset, shape)
        elif not isinstance(operation, Reshape):
            step = _matrix_of(operation, shape)
            matrix = step @ matrix
            bias = step @ bias
        shape = operation.shape_after(shape)
    return matrix.sorted_indices(), bias


def _matrix_of(operation: Any, shape: Shape) -> Matrix:
    match operation:
        case Linear(weight):
            return _side_by_side(weight, prod(shape[:-1]))
        case Scale(factor):
            return diagonal(flat(factor, shape))
        case Gather(index):
            return _picking(index, shape)
        case AvgPool(kernel, stride, padding):
            weight = np.full((shape[0], 1, *kernel), 1 / prod(kernel))
            operation = Conv(weight, stride, padding, (1, 1), groups=shape[0])

    # A convolution picks each channel's patches, and then applies the same weights at each position.
    weight = operation.weight
    after = operation.shape_after(shape)[1:]
    check_cells(weight.size * prod(after), "A convolution as separate synapses")
    read = operation.members(shape)
    patches = _side_by_side(_picking(read.T, shape[1:]), shape[0])
    groups = sparse.block_diag(np.split(weight.reshape(len(weight), -1), operation.groups))
    return sparse.kron(groups, sparse.eye(len(read)), "csr") @ patches


def _side_by_side(matrix: Any, times: int) -> Matrix:
    return sparse.kron(sparse.eye(times), matrix, "csr")


def _picking(index: np.ndarray, shape: Shape) -> Matrix:
    """The matrix that picks the cells `index` out of `shape`. For -1 it has its last row, which is empty."""
    return sparse.eye(prod(shape) + 1, prod(shape), format="csr")[index.ravel()]


def pooling_windows(pooling: MaxPool, shape: Shape) -> np.ndarray:
    """The cells [outputs, window] that each output of `pooling` reads. One in the padding repeats one that is not."""
    cells = pooling.members(shape)
    cells = np.where(cells >= 0, cells, cells.max(1, keepdims=True))
    return np.concatenate(np.arange(prod(shape)).reshape(shape[0], -1)[:, cells])


def flat(values: PerNeuron, shape: Shape) -> np.ndarray:
    """One float64 for each cell of `shape`."""
    return np.full(shape, values, float).ravel()


def diagonal(values: np.ndarray) -> Matrix:
    return sparse.diags(values, format="csr", dtype=float)
