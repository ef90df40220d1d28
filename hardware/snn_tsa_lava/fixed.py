"""Loihi's fixed point: each layer's scale, its integer parameters, and the rounded Network that results."""

from dataclasses import replace
from math import ceil, floor, log2

import numpy as np

from snn_tsa.values.network import INPUT, Connection, Layer, Network
from snn_tsa.values.network.graph import incoming, shape_of
from snn_tsa.values.network.operations import Bias, Operation
from snn_tsa.values.readouts import NOT_TO_BE_REACHED
from snn_tsa_lava.matrices import Matrix, as_operations, diagonal, flat
from snn_tsa_lava.plan import (
    CLOCK,
    Plan,
    Population,
    Synapses,
    decays,
    feeds,
    lags_of,
    neuron_of,
    spike_sizes,
)
from snn_tsa_lava.rules import mapping_of, spikes_matter, with_stock_rules

WEIGHT = 254
"""The largest weight. Where signs are mixed, Loihi's weights are even."""
LOOP_WEIGHT = 255
"""The largest size of a weight where all are negative, as in a reset's self-loop."""
UNITY = 4096
"""Decays count in 1/4096."""
STATE_SHIFT = 6
"""The state has 6 bits more than the input current and the threshold."""
STATE_LIMIT = 2**23
TOP_THRESHOLD = LOOP_WEIGHT << 9
"""The largest threshold that fits in 17 bits and that a self-loop can match."""
USUAL_THRESHOLD = 2048
"""No firing layer gets a larger threshold, so that its state has room for 64 thresholds either way."""
INPUT_BITS = 8
"""The input is sent as graded spikes of 24 bits, with this many after the binary point."""


def fixed_plan(model: Network) -> Plan:
    network, changes = with_stock_rules(model)
    lags = lags_of(network)
    populations, zeroed = {}, {}
    layers, connections = dict(network.layers), [c for c in network.connections if c.target not in lags]
    for name in lags:
        synapses, bias = feeds(network, name, lags)
        population = populations[name] = _population(network, name, synapses, bias, lags[name])
        before, after = (
            sum(s.weights.nnz for s in group[: len(synapses)]) for group in (synapses, population.synapses)
        )
        zeroed[name] = 1 - after / before if before else 0.0
        layers[name] = _rounded_layer(network, name, population)
        connections += _rounded_connections(network, name, population)
    connections.sort(key=lambda connection: list(layers).index(connection.target))
    rounded = replace(network, layers=layers, connections=tuple(connections))
    return Plan(rounded, populations, True, tuple(changes), zeroed)


def _population(network: Network, name: str, synapses: list[Synapses], bias: np.ndarray, lag: int) -> Population:
    """The connection with the most weights sets the scale. Each other one gets an exponent of its own."""
    neuron, shape = neuron_of(network, name), network.layers[name].shape
    threshold = flat(neuron.threshold, shape)
    main = max(synapses, key=lambda s: s.weights.nnz).weights
    if not main.nnz:
        main = diagonal(np.minimum(threshold, 1))
    lowest, highest = threshold.min(), TOP_THRESHOLD / WEIGHT * abs(main).max()
    read_only = lowest >= NOT_TO_BE_REACHED and (lowest > highest or not spikes_matter(network, name))
    if read_only:  # Its threshold is there not to be reached, so the weights get all the room.
        threshold = np.minimum(threshold, highest)
    ideal = WEIGHT / abs(diagonal(1 / threshold) @ main).max()
    shift = 0 if read_only else max(min(0, floor(log2(USUAL_THRESHOLD / ideal))), ceil(-log2(ideal)))
    ideal *= 2.0**shift
    exponent = _exponent(ideal, LOOP_WEIGHT, least=0)
    mantissa = floor(ideal / 2**exponent + 1e-9)
    vth = mantissa << exponent
    scale = vth / threshold

    rounded = [_rounded(s, scale, least=shift) for s in synapses]
    if bias.any():
        rounded.append(_rounded(Synapses(CLOCK, Matrix(bias[:, None])), scale, least=0))
    if mapping_of(neuron) == "in-u" and neuron.reset == "subtract":
        rounded.append(Synapses(name, diagonal(np.full(len(scale), -mantissa, np.int32)), exponent=exponent))
    lose_u, lose_v = (np.rint(UNITY * (1 - keep)).astype(np.int64) for keep in decays(neuron, shape))
    du, dv = np.maximum(lose_u - 1, 0), np.minimum(lose_v, UNITY - 1)  # Loihi adds 1 to `du`.
    return Population(mapping_of(neuron), du, dv, vth, scale, lag, tuple(rounded))


def _exponent(largest: float, limit: int, least: int) -> int:
    return max(least, ceil(log2(largest / limit) - 1e-9)) if largest else least


def _rounded(synapses: Synapses, scale: np.ndarray, least: int) -> Synapses:
    weights = diagonal(scale) @ synapses.weights
    exponent = _exponent(abs(weights).max(), WEIGHT, least)
    weights.data = 2 * np.rint(weights.data / 2.0 ** (exponent + 1))
    weights.eliminate_zeros()
    return replace(synapses, weights=weights.astype(np.int32), exponent=exponent)


def shift_of(synapses: Synapses) -> int:
    """Lava's `weight_exp`, which also takes the input's binary point away."""
    return synapses.exponent - INPUT_BITS * (synapses.source == INPUT)


def _rounded_layer(network: Network, name: str, population: Population) -> Layer:
    layer, neuron = network.layers[name], neuron_of(network, name)
    keep_u, keep_v = 1 - (population.du + 1) / UNITY, 1 - population.dv / UNITY
    alpha, beta = (0 * keep_v, keep_u) if population.mapping == "in-u" else (keep_u, keep_v)

    def shaped(values: np.ndarray) -> np.ndarray:
        values = values.astype(network.dtype)
        return values.reshape(layer.shape) if np.ptp(values) else np.array(values[0])

    threshold = shaped(population.vth / population.scale)
    return replace(layer, neuron=replace(neuron, alpha=shaped(alpha), beta=shaped(beta), threshold=threshold))


def _rounded_connections(network: Network, name: str, population: Population) -> list[Connection]:
    shape = network.layers[name].shape
    unit = _inverse(population.scale * flat(neuron_of(network, name).gain, shape))
    chains = []
    for connection, synapses in zip(incoming(network, name), population.synapses, strict=False):
        sizes = spike_sizes(network, connection.source)
        matrix = diagonal(unit * 2.0**synapses.exponent) @ synapses.weights @ diagonal(_inverse(sizes))
        chains.append(as_operations(matrix, connection.operations, shape_of(network, connection.source), shape))
    for bias in (s for s in population.synapses if s.source == CLOCK):
        offset = unit * 2.0**bias.exponent * bias.weights.toarray()[:, 0]
        chains[0].append(Bias(offset.reshape(shape)))
    return [
        replace(connection, operations=tuple(_cast(operation, network.dtype) for operation in chain))
        for connection, chain in zip(incoming(network, name), chains, strict=True)
    ]


def _inverse(values: np.ndarray) -> np.ndarray:
    return np.divide(1, values, out=np.zeros_like(values), where=values != 0)


def _cast(operation: Operation, dtype: str) -> Operation:
    arrays = {key: value for key, value in vars(operation).items() if key in ("weight", "factor", "offset")}
    return replace(operation, **{key: value.astype(dtype) for key, value in arrays.items()})


def as_graded(inputs: np.ndarray) -> np.ndarray:
    """The integers that stand for the input."""
    return np.rint(inputs * np.float64(2**INPUT_BITS)).astype(np.int64)


def decayed(state: np.ndarray, loss: np.ndarray) -> np.ndarray:
    """What is left of an integer state after a step: Loihi truncates toward zero."""
    return np.trunc(state * (1 - loss / UNITY))
