"""A neuron that resets to some potential is one that resets to zero, if its membrane is counted from there."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from snn_tsa.values.network.graph import Layer, Network, incoming, neurons_of
from snn_tsa.values.network.neurons import State
from snn_tsa.values.network.operations import Bias
from snn_tsa.values.readouts import reads_spikes


def reset_potentials(network: Network) -> dict[str, np.ndarray]:
    """The potential that each layer resets to, where that is not zero and nothing reads its membranes."""
    read = {connection.source for connection in network.connections if connection.signal == "membranes"}
    if not reads_spikes(network, network.output):
        read.add(network.output)
    return {
        name: -neuron.drop / neuron.beta
        for name, neuron in neurons_of(network).items()
        if neuron.reset == "zero-old" and neuron.drop is not None
        if name not in read and neuron.lowest is None and np.all(neuron.beta * neuron.gain)
    }


def counted_from(network: Network, origins: Mapping[str, np.ndarray]) -> Network:
    """The Network with the same spikes in which some layers that clear their membranes count those from `origins`."""
    for name, origin in origins.items():
        shape = network.layers[name].shape
        neuron = neurons_of(network)[name]
        noise = 1e-4 * abs(origin).max()
        drop = np.asarray(neuron.beta * origin + (0 if neuron.drop is None else neuron.drop))
        threshold = np.asarray(neuron.threshold - origin, network.dtype)
        moved = replace(neuron, threshold=threshold, drop=drop if abs(drop).max() > noise else None)

        # The membrane now leaks towards another value, which a constant current makes up for.
        leak = (neuron.beta - 1) * origin
        connections = network.connections
        if leak.any():
            first = incoming(network, name)[0]
            bias = Bias(np.asarray(leak * (1 - neuron.alpha) / neuron.gain, network.dtype))
            connections = tuple(first.then(bias) if other is first else other for other in connections)

        states = dict(network.initial_state)
        state = states.pop(name, State(*np.zeros((3, 1, *shape), network.dtype)))
        starts = state.membrane - origin, state.current + leak * (neuron.alpha != 0)
        membrane, current = (part * (abs(part) > noise) for part in starts)
        state = replace(state, membrane=membrane, current=current)
        if not state.at_rest:
            states[name] = state
        layers = network.layers | {name: Layer(shape, moved)}
        network = replace(network, layers=layers, connections=connections, initial_state=states)
    return network
