"""Where a Network does what NIR has no word for."""

import numpy as np

from snn_tsa.errors import UnsupportedModelError
from snn_tsa.values.network import Network, Neuron
from snn_tsa.values.network.graph import sends_spikes
from snn_tsa.values.network.operations import MaxPool
from snn_tsa.values.readouts import FUNCTION, reads_spikes

UNREACHABLE = 1e6
"""A threshold that is there to keep a layer from firing."""
_OTHER_RESETS = {
    "subtract": "resets by subtraction",
    "zero-new": "stays at zero for the step after a spike",
    "none": "fires without a reset",
}


def integrates(network: Network, name: str) -> bool:
    """Whether a layer serves as an integrator: only its membranes are used, and nothing resets them."""
    layer = network.layers[name]
    assert layer.neuron is not None
    fires = layer.neuron.threshold.min() < UNREACHABLE
    read = reads_spikes(network, name) or (fires and name == network.output and network.readout == FUNCTION)
    return not (read or sends_spikes(network, name)) and not (fires and any(layer.neuron.terms))


def departures(network: Network) -> list[str]:
    """Each thing that NIR cannot say, with the nearest that it can in brackets."""
    found = []
    for name, layer in network.layers.items():
        if layer.neuron and not integrates(network, name) and (reset := _of_reset(network, name, layer.neuron)):
            found.append(f"layer {name!r} {reset} (a plain reset to zero)")
        if layer.neuron and layer.neuron.levels is not None:
            found.append(f"layer {name!r} rounds its state (no rounding)")
    found += [
        f"layer {name!r} has an initial state (zero)" for name, s in network.initial_state.items() if not s.at_rest
    ]
    for connection in network.connections:
        if MaxPool in map(type, connection.operations):
            found.append(f"max pooling feeds layer {connection.target!r} (average pooling)")
    if np.any(network.score_offset):
        found.append("a bias is added to the scores once, after the last step (no bias)")
    return found


def _of_reset(network: Network, name: str, neuron: Neuron) -> str | None:
    """What a layer that fires does in place of NIR's reset, or None if it has that."""
    if any(c.source == name and c.signal == "membranes" for c in network.connections):
        raise UnsupportedModelError(f"Layer {name!r} fires and sends its membranes. In NIR it can send only spikes.")
    if neuron.instant_reset != "zero":
        return _OTHER_RESETS.get("subtract" if neuron.instant_reset == "subtract" else neuron.reset)
    if np.any(neuron.threshold < 0):
        return "resets at once to a membrane above its threshold"
    if name == network.output and not reads_spikes(network, name):
        return "is read by its membranes after their reset"
    return None
