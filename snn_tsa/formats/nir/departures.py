"""Where a Network does what NIR has no word for."""

import numpy as np

from snn_tsa.errors import UnsupportedModelError
from snn_tsa.values.network import Network, Neuron
from snn_tsa.values.network.graph import sends_spikes
from snn_tsa.values.network.operations import MaxPool
from snn_tsa.values.readouts import FUNCTION, reads_spikes

UNREACHABLE = 1e6
"""A threshold that is there to keep a layer from firing."""


def integrates(network: Network, name: str) -> bool:
    """Whether a layer serves as an integrator: only its membranes are used, and nothing resets them."""
    layer = network.layers[name]
    assert layer.neuron is not None
    fires = layer.neuron.threshold.min() < UNREACHABLE
    read = reads_spikes(network, name) or (fires and name == network.output and network.readout == FUNCTION)
    return not (read or sends_spikes(network, name)) and not (fires and any(layer.neuron.terms))


def departures(network: Network) -> list[tuple[str, str]]:
    """Each thing that NIR cannot say, with what an approximation does about it."""
    found = []
    for name, layer in network.layers.items():
        if neuron := layer.neuron:
            if not integrates(network, name):
                found += _in_firing(network, name, neuron)
            if neuron.levels is not None:
                found.append((f"layer {name!r} rounds its state", "not rounded"))
        if name in network.initial_state and not network.initial_state[name].at_rest:
            found.append((f"layer {name!r} has an initial state", "starts at zero"))
    for connection in network.connections:
        if any(isinstance(operation, MaxPool) for operation in connection.operations):
            found.append((f"max pooling feeds layer {connection.target!r}", "written as average pooling"))
    if network.score_offset is not None and network.score_offset.any():
        found.append(("a bias is added to the scores once, after the last step", "left out"))
    return found


def _in_firing(network: Network, name: str, neuron: Neuron) -> list[tuple[str, str]]:
    if any(c.source == name and c.signal == "membranes" for c in network.connections):
        raise UnsupportedModelError(f"Layer {name!r} fires and sends its membranes. In NIR it can send only spikes.")
    if neuron.instant_reset == "zero":
        if np.any(neuron.threshold < 0):
            reason = "resets at once to a membrane above its threshold"
        elif name == network.output and not reads_spikes(network, name):
            return [(f"the readout takes the membranes of {name!r} after their reset", "read back as before it")]
        else:
            return []
    elif "subtract" in (neuron.reset, neuron.instant_reset):
        reason = "resets by subtraction"
    elif neuron.reset == "zero-new":
        reason = "stays at zero for the step after a spike"
    elif neuron.reset == "none":
        reason = "fires without a reset"
    else:
        return []
    return [(f"layer {name!r} {reason}", "written as a plain reset to zero")]
