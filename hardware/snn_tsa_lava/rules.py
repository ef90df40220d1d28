"""Which Lava process follows a neuron's rule, and the nearest stock rule where none does.

Lava's LIF is `u = (1 - du) u + a; v = (1 - dv) v + u; s = v > vth; v[s] = 0`.
"""

from dataclasses import replace
from typing import Literal

import numpy as np

from snn_tsa.values.network import Connection, Network, Neuron
from snn_tsa.values.network.graph import sends_spikes
from snn_tsa.values.network.neurons import NEVER
from snn_tsa.values.network.operations import Scale
from snn_tsa.values.readouts import reads_spikes

Mapping = Literal["in-u", "in-v", "refractory", "custom"]
"""`in-u` keeps the membrane in `u`, which no spike clears, and subtracts by a self-loop. `in-v` is plain."""


def mapping_of(neuron: Neuron) -> Mapping:
    if neuron.levels is not None or neuron.instant_reset == "subtract":
        return "custom"
    if neuron.instant_reset == "zero" or neuron.reset == "zero-old":
        return "in-v"
    if neuron.reset == "zero-new":
        return "refractory"
    return "custom" if neuron.alpha.any() else "in-u"


def spikes_matter(network: Network, name: str) -> bool:
    """Whether a layer's spikes reach another layer or the scores."""
    read = reads_spikes(network, name)
    return read or sends_spikes(network, name)


def with_stock_rules(network: Network) -> tuple[Network, list[str]]:
    """The nearest Network that Lava's fixed-point LIF can run, and each change that this took."""
    layers, connections, changes = dict(network.layers), list(network.connections), []
    for name, layer in network.layers.items():
        if (neuron := layer.neuron) is None:
            continue
        if neuron.levels is not None:
            neuron = replace(neuron, levels=None)
            changes.append(f"{name}: state_quant is left out; the state has Loihi's 24 bits")
        if neuron.instant_reset == "subtract" and not neuron.alpha.any():
            size = np.where(neuron.gain * neuron.spike_size == 0, np.inf, neuron.gain * neuron.spike_size)
            connections.append(Connection(name, name, (Scale(-neuron.beta * neuron.threshold / size),), delay=1))
            neuron = replace(neuron, reset="none", instant_reset="none")
            changes.append(f"{name}: reset_delay=False becomes a self-loop of -beta * threshold, one step later")
        elif mapping_of(neuron) == "refractory":
            neuron = replace(neuron, reset="zero-old")
            changes.append(f"{name}: the step after a zero reset takes input, so neurons fire up to twice as often")
        elif mapping_of(neuron) == "custom":
            if neuron.reset == neuron.instant_reset == "none" and not spikes_matter(network, name):
                neuron = replace(neuron, threshold=np.array(NEVER))
                changes.append(f"{name}: never fires, so that no reset disturbs the membrane that is read")
            else:
                changes.append(f"{name}: the reset {neuron.reset!r} becomes a reset to zero")
            neuron = replace(neuron, reset="zero-old", instant_reset="none")
        layers[name] = replace(layer, neuron=neuron)
    return replace(network, layers=layers, connections=tuple(connections)), changes
