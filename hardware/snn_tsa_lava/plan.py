"""A Network laid out for Lava, as plain data: what each process gets, and when it starts."""

from dataclasses import dataclass, field

import numpy as np

from snn_tsa.values.network import INPUT, Connection, Network, Neuron
from snn_tsa.values.network.graph import incoming, shape_of, stages
from snn_tsa_lava.matrices import Matrix, diagonal, flat, lower
from snn_tsa_lava.refusals import refuse
from snn_tsa_lava.rules import NEVER, Mapping, mapping_of

CLOCK = "<clock>"
"""The source of biases: one neuron for each layer, which fires at every step from that layer's first."""


@dataclass(frozen=True, eq=False)
class Synapses:
    """One Sparse process. It delivers `weights @ spikes * 2 ** exponent` after `1 + delay` steps."""

    source: str
    weights: Matrix
    delay: int = 0
    exponent: int = 0


@dataclass(frozen=True, eq=False)
class Population:
    """One layer's neurons, with `du`, `dv` and `vth` as Lava's LIF takes them.

    `scale` [neurons] turns the model's units into those of `vth`. Step `t` of the model is Lava's `t + lag`.
    """

    mapping: Mapping
    du: np.ndarray
    dv: np.ndarray
    vth: float
    scale: np.ndarray
    lag: int
    synapses: tuple[Synapses, ...]


@dataclass(frozen=True, eq=False)
class Plan:
    """`network` is the one that the populations really follow. Layers without neurons stay on the host."""

    network: Network
    populations: dict[str, Population]
    fixed: bool = False
    approximations: tuple[str, ...] = ()
    zeroed: dict[str, float] = field(default_factory=dict)

    @property
    def lag(self) -> int:
        return max(population.lag for population in self.populations.values())


def float_plan(network: Network) -> Plan:
    lags = lags_of(network)
    return Plan(network, {name: _population(network, name, lags) for name in lags})


def neuron_of(network: Network, name: str) -> Neuron:
    neuron = network.layers[name].neuron
    assert neuron is not None
    return neuron


def lags_of(network: Network) -> dict[str, int]:
    """The least lag of each layer of neurons at which every connection has the one step that Lava needs."""
    lags = {name: 1 for name, layer in network.layers.items() if layer.neuron}
    links = [c for c in network.connections if c.target in lags and c.source in lags]
    for _ in range(len(lags) + 1):
        early = [c for c in links if _slack(c, lags) < 0]
        if not early:
            return lags
        for connection in early:
            lags[connection.target] += max(0, -_slack(connection, lags))
    loop = next(s for s in stages(lags, links) if any(c.source in s and c.target in s for c in early))
    refuse(
        loop[0],
        f"its loop through {', '.join(map(repr, loop[1:]))} would take more steps than in the model, "
        "since in Lava every connection takes one",
    )


def _slack(connection: Connection, lags: dict[str, int]) -> int:
    return lags[connection.target] + connection.delay - lags.get(connection.source, 0) - 1


def spike_sizes(network: Network, source: str) -> np.ndarray:
    size = np.ones(()) if source == INPUT else neuron_of(network, source).spike_size
    return flat(size, shape_of(network, source))


def feeds(network: Network, name: str, lags: dict[str, int]) -> tuple[list[Synapses], np.ndarray]:
    """A layer's connections in their order, and its bias: in the model's units, with gains folded in."""
    gain = flat(neuron_of(network, name).gain, network.layers[name].shape)
    synapses, total = [], np.zeros_like(gain)
    for c in incoming(network, name):
        matrix, bias = lower(c.operations, shape_of(network, c.source))
        weights = diagonal(gain) @ matrix @ diagonal(spike_sizes(network, c.source))
        synapses.append(Synapses(c.source, weights, _slack(c, lags)))
        total += gain * bias
    if not np.isfinite([total.sum(), *(s.weights.sum() for s in synapses)]).all():
        refuse(name, "its weights hold NaN or infinity")
    return synapses, total


def decays(neuron: Neuron, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The share of `u` and of `v` that each step keeps."""
    alpha, beta = flat(neuron.alpha, shape), flat(neuron.beta, shape)
    return (beta, alpha) if mapping_of(neuron) == "in-u" else (alpha, beta)


def _population(network: Network, name: str, lags: dict[str, int]) -> Population:
    neuron, shape = neuron_of(network, name), network.layers[name].shape
    mapping, threshold = mapping_of(neuron), np.minimum(flat(neuron.threshold, shape), NEVER)
    vth = float(threshold.max())
    scale = np.ones_like(threshold) if mapping == "custom" else vth / threshold
    synapses, bias = feeds(network, name, lags)
    if bias.any():
        synapses.append(Synapses(CLOCK, Matrix(bias[:, None])))
    if mapping == "in-u" and neuron.reset == "subtract":
        synapses.append(Synapses(name, diagonal(-threshold)))
    synapses = [Synapses(s.source, diagonal(scale) @ s.weights, s.delay) for s in synapses]
    keep_u, keep_v = decays(neuron, shape)
    return Population(mapping, 1 - keep_u, 1 - keep_v, vth, scale, lags[name], tuple(synapses))
