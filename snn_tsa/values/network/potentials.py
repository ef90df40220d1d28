"""A neuron that resets to some potential is one that resets to zero, if its membrane is counted from there."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from snn_tsa.values.network.graph import Network, incoming
from snn_tsa.values.network.neurons import State
from snn_tsa.values.network.operations import Bias
from snn_tsa.values.readouts import reads_spikes


def reset_potentials(network: Network) -> dict[str, np.ndarray]:
    """The potential that each layer resets to, where that is not zero and nothing reads its membranes."""
    found = {}
    read = {connection.source for connection in network.connections if connection.signal == "membranes"}
    for name, layer in network.layers.items():
        neuron = layer.neuron
        if neuron is None or neuron.reset != "zero-old" or neuron.drop is None or not np.all(neuron.beta * neuron.gain):
            continue
        if neuron.lowest is None and name not in read and (name != network.output or reads_spikes(network, name)):
            found[name] = -neuron.drop / neuron.beta
    return found


def counted_from(network: Network, origins: Mapping[str, np.ndarray]) -> Network:
    """The Network with the same spikes in which some layers that clear their membranes count those from `origins`."""
    if not origins:
        return network
    layers, connections, states = dict(network.layers), list(network.connections), dict(network.initial_state)
    for name, origin in origins.items():
        layer, noise = layers[name], 1e-4 * np.abs(origin).max()
        neuron, zeros = layer.neuron, np.zeros((1, *layer.shape), network.dtype)
        assert neuron is not None
        drop, leak = neuron.beta * origin + (0 if neuron.drop is None else neuron.drop), (neuron.beta - 1) * origin
        threshold = np.asarray(neuron.threshold - origin, network.dtype)
        moved = replace(neuron, threshold=threshold, drop=np.asarray(drop) if np.abs(drop).max() > noise else None)
        layers[name] = replace(layer, neuron=moved)
        if np.any(leak):
            first, bias = incoming(network, name)[0], np.asarray(leak * (1 - neuron.alpha) / neuron.gain, network.dtype)
            connections[connections.index(first)] = replace(first, operations=(*first.operations, Bias(bias)))
        state = states.pop(name, State(zeros, zeros, zeros))
        membrane, current = state.membrane - origin, state.current + leak * (neuron.alpha != 0)
        membrane, current = (part * (np.abs(part) > noise) for part in (membrane, current))
        if not (state := replace(state, membrane=membrane, current=current)).at_rest:
            states[name] = state
    return replace(network, layers=layers, connections=tuple(connections), initial_state=states)
