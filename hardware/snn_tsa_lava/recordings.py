"""A Recording from what a Plan's layers did, on Lava or in the emulator."""

from dataclasses import replace

import numpy as np

from snn_tsa.values.network.potentials import counted_from
from snn_tsa.values.recording import Recording
from snn_tsa_lava.matrices import flat
from snn_tsa_lava.plan import Plan


def recording_of(
    plan: Plan, inputs: np.ndarray, spikes: dict[str, np.ndarray], crossings: dict[str, np.ndarray]
) -> Recording:
    """`spikes` and `crossings` as snnTorch would return them. A layer without neurons is computed here, from those."""
    network = plan.network
    recording = Recording(network, inputs.astype(network.dtype), {}, {}, rounded=plan.fixed)
    for name, layer in network.layers.items():
        shape = (*inputs.shape[:2], *layer.shape)
        if layer.neuron is None:
            recording.membranes[name] = _head(recording, name)
            continue
        fired = spikes[name]
        membranes = np.divide(crossings[name], plan.populations[name].scale, out=np.empty(fired.shape, network.dtype))
        if layer.neuron.instant_reset == "none":  # Rounding must not carry a membrane to the threshold's other side.
            threshold = flat(layer.neuron.parameters(network.dtype).threshold, layer.shape).astype(network.dtype)
            np.maximum(membranes, np.nextafter(threshold, np.inf), out=membranes, where=fired)
            np.minimum(membranes, threshold, out=membranes, where=~fired)
        elif plan.populations[name].stock:
            membranes *= ~fired
        recording.spikes[name] = fired.reshape(shape) * layer.neuron.spike_size.astype(network.dtype)
        recording.membranes[name] = membranes.reshape(shape)
    for name, origin in plan.origins.items():
        recording.membranes[name] += origin
    own = counted_from(network, {name: -origin for name, origin in plan.origins.items()})
    return replace(recording, network=own, initial_state=own.initial_state)


def _head(recording: Recording, name: str) -> np.ndarray:
    # The engine imports torch, which takes seconds, and which Lava's worker and most runs can do without.
    from snn_tsa.engine.forward import signals_of
    from snn_tsa.engine.replay import currents_from
    from snn_tsa.engine.tensors import array

    return array(currents_from(recording.network, name, signals_of(recording, "cpu"), None)).copy()
