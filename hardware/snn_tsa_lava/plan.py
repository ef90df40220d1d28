"""A Plan: a Network as the Lava processes that run it, in plain data.

Weights, thresholds and states are all counted in the units of a neuron's input current. In fixed point that current
is a whole number, and the state is a multiple of 1/64.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from snn_tsa.values.network import INPUT, Network, Neuron
from snn_tsa_lava.matrices import Matrix

CLOCK = "<clock>"
"""The source of biases. Its neuron `k` fires at every step from step `k` on."""

INPUT_BITS = 8
"""In fixed point the input is sent as graded spikes of 24 bits, with this many after the binary point."""

Mapping = Literal["in-u", "in-v", "refractory", "gated", "atrlif", "custom", "max"]
"""How a population is built. `rules.py` describes those for neurons, and "max" pools currents or passes them on."""

PROCESSES: dict[Mapping, str] = {
    "in-u": "LIF",
    "in-v": "LIF",
    "gated": "LIF",
    "refractory": "LIFRefractory",
    "atrlif": "ATRLIF",
    "custom": "RuleLIF",
    "max": "MaxPool",
}
"""The process behind each mapping. The last two are our own."""


@dataclass(frozen=True)
class Options:
    """The user's choices for the mapping. `snn_tsa_lava.run` describes them."""

    precision: str = "fixed"
    compact: bool = False
    approximate: bool = False
    headroom: float = 1

    @property
    def fixed(self) -> bool:
        return self.precision == "fixed"


class Decays(NamedTuple):
    """The share of `u` and of `v` that each neuron keeps from step to step."""

    u: np.ndarray
    v: np.ndarray


@dataclass(frozen=True, eq=False)
class Synapses:
    """One Sparse process. It delivers `weights @ spikes * 2 ** exponent` after `1 + delay` steps."""

    source: str
    weights: Matrix
    delay: int = 0
    exponent: int = 0


@dataclass(frozen=True, eq=False)
class Population:
    """One process of neurons: a layer of the model, or a helper such as a gate, a pooling or the clock.

        u = keep.u u + a;   v = keep.v v + u + bias;   s = v > vth

    Every array holds one value for each neuron.

    Attributes:
        layer: The layer of the model that it serves.
        lag: Step `t` of the model is Lava's step `t + lag`.
        scale: How many units stand for 1 in the model.
        start_u, start_v: The state before Lava's first step. It stands for a neuron at rest.
        lowered: Whether `vth` stands in for a threshold that is too high to hold, so that no neuron may reach it.
        keep_r: For ATRLIF, the share of past resets that each step keeps. It is None in a layer without a reset.
        neuron, drop: For "custom", the rule to follow, and what its reset subtracts in the model's units.
        windows: For "max", the inputs [outputs, window] of which each output is the largest.
        bits: For "max", how many bits of what it sends lie after the binary point.
    """

    mapping: Mapping
    layer: str
    lag: int
    synapses: tuple[Synapses, ...]
    scale: np.ndarray
    keep: Decays
    vth: np.ndarray
    bias: np.ndarray
    start_u: np.ndarray
    start_v: np.ndarray
    lowered: bool = False
    keep_r: np.ndarray | None = None
    neuron: Neuron | None = None
    windows: np.ndarray | None = None
    bits: int = 0
    drop: np.ndarray | None = None

    @property
    def size(self) -> int:
        return len(self.scale)

    @property
    def stock(self) -> bool:
        """Whether its process comes with Lava."""
        return self.mapping not in ("custom", "max")


@dataclass(frozen=True, eq=False)
class Plan:
    """The processes for one Network.

    Attributes:
        network: The Network that the processes really follow. Layers that feed no neurons stay on the host.
        unrounded: The same before its parameters were rounded.
        populations: By name. A layer of the model has its own name.
        changes: The words for each rule that was changed.
        zeroed: For each layer, the share of its nonzero weights that were rounded to zero.
        origins: The reset potentials from which both Networks count some layers' membranes, as Lava resets to zero.
    """

    network: Network
    unrounded: Network
    options: Options
    populations: dict[str, Population]
    changes: tuple[str, ...] = ()
    zeroed: dict[str, float] = field(default_factory=dict)
    origins: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def fixed(self) -> bool:
        return self.options.fixed

    @property
    def layers(self) -> dict[str, Population]:
        """The populations that are layers of the model."""
        return {name: self.populations[name] for name, layer in self.network.layers.items() if layer.neuron}

    @property
    def lag(self) -> int:
        """By how many steps a run must outlast its input."""
        return max(self.populations[self.sender(name)].lag for name in self.layers)

    def sender(self, layer: str) -> str:
        """The population that sends a layer's spikes."""
        return gate_of(layer) if self.populations[layer].mapping == "gated" else layer


def gate_of(layer: str) -> str:
    return f"{layer} <gate>"


def bits_of(populations: dict[str, Population], source: str) -> int:
    """How many bits of what a source sends in fixed point lie after the binary point."""
    return INPUT_BITS if source == INPUT else populations[source].bits
