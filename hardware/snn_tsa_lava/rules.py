"""Which Lava process follows a neuron's rule exactly, and the nearest stock rule where none does.

Lava's LIF is `u = keep_u u + a; v = keep_v v + u; s = v > vth; v[s] = 0`. The mappings are:

- "in-u": a LIF with the membrane in `u`, which no spike clears. A self-loop subtracts the threshold.
- "in-v": a LIF as it is meant to be used, with a reset to zero.
- "refractory": LIFRefractory, which also ignores the step after a spike. It has only a float model.
- "gated": the same rule in fixed point. A self-loop forces a second spike, which clears `v` in that step. A second
  LIF, the gate, passes on the first spike of each pair, and takes the forcing current back.
- "atrlif": ATRLIF, which never clears `v`. It keeps the decaying sum of its resets in `r`, and fires on `v - r`.
- "custom": our own process, which follows any rule but cannot run on a chip.
"""

from dataclasses import replace

import numpy as np

from snn_tsa.values.network import Connection, Network, Neuron
from snn_tsa.values.network.operations import Scale, Shape
from snn_tsa_lava.matrices import flat
from snn_tsa_lava.plan import Decays, Mapping

ATRLIF_BETAS = 0.125, 0.99
"""The decays for which ATRLIF can subtract. Below them its threshold gets too large, and above them its `r`."""


def mapping_of(neuron: Neuron, fixed: bool) -> Mapping:
    if neuron.levels is not None or neuron.instant_reset == "subtract":
        return "custom"
    if neuron.instant_reset == "zero" or neuron.reset == "zero-old":
        return "in-v"
    if neuron.reset == "zero-new":
        return "gated" if fixed else "refractory"
    if not neuron.alpha.any():
        return "in-u"
    suits = ATRLIF_BETAS[0] <= neuron.beta.min() and neuron.beta.max() <= neuron.beta.dtype.type(ATRLIF_BETAS[1])
    suits &= fixed or neuron.threshold.max() < 1e6  # It is added to `v`, where a huge one would drown the membrane.
    suits &= drop_of(neuron).min() > 0
    return "atrlif" if suits or neuron.reset == "none" else "custom"


def drop_of(neuron: Neuron) -> np.ndarray:
    """What a reset subtracts, in thresholds."""
    return np.ones(()) if neuron.drop is None else neuron.drop / neuron.threshold.astype(float)


def decays_of(neuron: Neuron, shape: Shape, mapping: Mapping) -> Decays:
    alpha, beta = flat(neuron.alpha, shape), flat(neuron.beta, shape)
    return Decays(beta, alpha) if mapping == "in-u" else Decays(alpha, beta)


def with_stock_rules(network: Network) -> tuple[Network, list[str]]:
    """The nearest Network whose neurons are all stock processes, and the words for each change that this took."""
    layers, connections, changes = dict(network.layers), list(network.connections), []
    for name, layer in network.layers.items():
        if (neuron := layer.neuron) is None:
            continue
        if neuron.levels is not None:
            neuron = replace(neuron, levels=None)
            changes.append(f"{name}: state_quant is left out")
        if neuron.instant_reset == "subtract" and not neuron.alpha.any():
            size = np.where(neuron.gain * neuron.spike_size == 0, np.inf, neuron.gain * neuron.spike_size)
            connections.append(Connection(name, name, (Scale(-neuron.beta * neuron.threshold / size),), delay=1))
            neuron = replace(neuron, reset="none", instant_reset="none")
            changes.append(f"{name}: reset_delay=False becomes a self-loop of -beta * threshold, one step later")
        elif neuron.instant_reset == "subtract":
            neuron = replace(neuron, reset="subtract", instant_reset="none")
            changes.append(f"{name}: reset_delay=False becomes reset_delay=True")
        if mapping_of(neuron, fixed=True) == "custom":
            neuron = replace(neuron, reset="zero-old", drop=None)
            changes.append(f"{name}: the reset by subtraction becomes a reset to zero")
        layers[name] = replace(layer, neuron=neuron)
    return replace(network, layers=layers, connections=tuple(connections)), changes
