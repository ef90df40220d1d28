"""Which Lava process follows a neuron's rule exactly, and at which scale.

Lava's LIF is `u = keep_u u + a; v = keep_v v + u; s = v > vth; v[s] = 0`. The mappings are:

- "in-u": a LIF with the membrane in `u`, which no spike clears. A self-loop subtracts the threshold.
- "in-v": a LIF as it is meant to be used, with a reset to zero.
- "refractory": LIFRefractory, which also ignores the step after a spike. It has only a float model.
- "gated": the same rule in fixed point. A self-loop forces a second spike, which clears `v` in that step. A second
  LIF, the gate, passes on the first spike of each pair, and takes the forcing current back.
- "atrlif": ATRLIF, which never clears `v`. It keeps the decaying sum of its resets in `r`, and fires on `v - r`.
- "custom": our own process, which follows any rule but cannot run on a chip.

In fixed point each neuron's scale is as fine as its registers allow. A finer scale rounds weights and currents less,
and leaves less room for the state. The rule sees only the weights and the decays, never an input, so a sample's result
does not depend on its batch, and an export runs as `run` does.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from snn_tsa.values.network import Connection, Network, Neuron
from snn_tsa.values.network.neurons import NEVER
from snn_tsa.values.network.operations import Conv, Scale
from snn_tsa.values.network.portable import diagonal, flat
from snn_tsa.values.readouts import NOT_TO_BE_REACHED
from snn_tsa_lava.loihi import CURRENT_LIMIT, POOLED_BITS, STATE_LIMIT, TOP_ATRLIF_THRESHOLD, TOP_THRESHOLD
from snn_tsa_lava.populations import Mapping, Population

FORCING = 16384
"""The current that forces a gated neuron to fire. With its decayed remainder, it just fits a weight."""
STEADY_STEPS = 100
"""A neuron that leaks more slowly than in this many steps gets room for only this many steps of its strongest input."""
FINE_ENOUGH = 2048
"""If every neuron of a layer can have this many units for its threshold, they all share one scale. Where a spike does
not clear the membrane, a threshold gets no more, which leaves room for 64 of them."""
FINEST = 8192
"""The most units that a threshold gets in the other mappings."""
LARGEST_SHIFT = 4096
"""The most units for a threshold that a neuron's bias sets."""


def mapping_of(neuron: Neuron, fixed: bool) -> Mapping:
    """The mapping that follows a neuron's rule exactly."""
    if neuron.levels is not None or neuron.instant_reset == "subtract":
        return "custom"
    if neuron.instant_reset == "zero" or neuron.reset == "zero-old":
        return "in-v"
    if neuron.reset == "zero-new":
        return "gated" if fixed else "refractory"
    if not neuron.alpha.any():
        return "in-u"
    # At a lower decay ATRLIF's threshold gets too large, and at a higher one its `r`.
    suits = neuron.beta.min() >= 0.125 and neuron.beta.max() <= neuron.beta.dtype.type(0.99)
    suits &= fixed or neuron.threshold.max() < 1e6  # It is added to `v`, where a huge one would drown the membrane.
    suits &= drop_of(neuron).min() > 0
    return "atrlif" if suits or neuron.reset == "none" else "custom"


def drop_of(neuron: Neuron) -> np.ndarray:
    """What a reset subtracts, in thresholds."""
    return np.ones(()) if neuron.drop is None else neuron.drop / neuron.threshold.astype(float)


def with_stock_rules(network: Network) -> tuple[Network, list[str]]:
    """The nearest Network whose neurons are all stock processes, and the words for each change that this took."""
    layers = dict(network.layers)
    connections = network.connections
    changes = []
    for name, layer in layers.items():
        if (neuron := layer.neuron) is None:
            continue
        if neuron.levels is not None:
            neuron = replace(neuron, levels=None)
            changes.append(f"{name}: state_quant is left out")
        if neuron.instant_reset == "subtract":
            if neuron.alpha.any():
                neuron = replace(neuron, reset="subtract", instant_reset="none")
                changes.append(f"{name}: reset_delay=False becomes reset_delay=True")
            else:
                weight = -neuron.beta * neuron.threshold * reciprocal(neuron.gain * neuron.spike_size)
                connections += (Connection(name, name, (Scale(weight),), delay=1),)
                neuron = replace(neuron, reset="none", instant_reset="none")
                changes.append(f"{name}: reset_delay=False becomes a self-loop of -beta * threshold, one step later")
        if mapping_of(neuron, fixed=True) == "custom":
            neuron = replace(neuron, reset="zero-old", drop=None)
            changes.append(f"{name}: the reset by subtraction becomes a reset to zero")
        layers[name] = replace(layer, neuron=neuron)
    return replace(network, layers=layers, connections=connections), changes


def set_mapping(p: Population, fixed: bool, headroom: float) -> None:
    """Choose the process and the scale of a population. Any sum or pooling that feeds it must have its own."""
    neuron = p.neuron
    if neuron is None:
        p.scale = flat(1, p.shape)
        if fixed and p.graded:
            peak = 2 * _power_of_two_below(_strongest_current(p).max() * headroom or 1)
            p.sends *= peak
            p.scale *= 2**POOLED_BITS / peak
            p.bits = POOLED_BITS
        return

    p.mapping = mapping_of(neuron, fixed)
    threshold = flat(neuron.threshold, p.shape).clip(max=NEVER)
    alpha = flat(neuron.alpha, p.shape)
    beta = flat(neuron.beta, p.shape)
    p.keep_u, p.keep_v = (beta, alpha) if p.mapping == "in-u" else (alpha, beta)
    if not fixed:  # A stock process has one threshold, so each neuron's input is scaled by how far its own lies below.
        p.threshold = flat(threshold.max(), p.shape) if p.stock else threshold
        p.scale = p.threshold / threshold
        return

    current = _strongest_current(p)
    highest = headroom * np.maximum(_highest_membrane(p, current), STATE_LIMIT / CURRENT_LIMIT * current).max()
    if neuron.levels is None and threshold.min() >= max(NOT_TO_BE_REACHED, highest):
        # The threshold is there not to be reached, so no reset matters, and the membrane gets all the room.
        p.mapping = "in-u" if p.mapping == "in-u" else "in-v"
        p.scale = flat(_power_of_two_below(TOP_THRESHOLD / (1.01 * highest or 1)), p.shape)
        p.threshold = flat(TOP_THRESHOLD, p.shape)
        p.lowered = True
        return
    p.threshold = _shared(p, _threshold_units(p, neuron, current / threshold, headroom))
    p.scale = p.threshold / threshold
    p.sensitivity = _highest_membrane(p, 1 / p.threshold).max()
    if p.mapping == "gated":
        p.gate = Population(f"{p.name} <gate>", p.name, p.sends)


def _strongest_current(p: Population) -> np.ndarray:
    """An estimate of the largest current that each neuron gets, when no source sends more than 1.

    Four times the length of a neuron's weights bounds the sum of any 16 of them. The estimate is that, or what a
    quarter of all sources give, but no more than all weights of one sign can give.
    """
    weights = sparse.hstack([link.matrix @ diagonal(link.source.sends) for link in p.links], "csr")
    total, size, squares = (abs(values.sum(1).A1) for values in (weights, abs(weights), weights.power(2)))
    bias = sum(link.bias for link in p.links)
    return np.maximum(4 * np.sqrt(squares), total / 4).clip(max=(size + total) / 2) + abs(bias)


def _threshold_units(p: Population, neuron: Neuron, current: np.ndarray, headroom: float) -> np.ndarray:
    """The most units that each neuron's threshold can have, given its strongest `current` in thresholds.

    That current must fit 16 bits, and `u`, which would wrap around, must hold what it builds up to. `v` only
    saturates, which in a layer that resets costs fewer decisions than the coarser scale that would prevent it.
    """
    forcing = FORCING if p.mapping == "gated" else 0
    integrates = neuron.threshold.min() >= NOT_TO_BE_REACHED
    limits = [(CURRENT_LIMIT - forcing) / (current + 1)]
    if not integrates:
        limits.append(np.full_like(current, FINE_ENOUGH if p.mapping in ("in-u", "atrlif") else FINEST))
    if p.stock:
        limits.append((STATE_LIMIT - forcing) / (current * _steady_gain(p.keep_u) + 1))
        if integrates or neuron.reset == neuron.instant_reset == "none":
            limits.append(STATE_LIMIT / (_highest_membrane(p, current) + 1))
    if p.mapping == "atrlif" and neuron.reset == "subtract":
        # Its `v` must hold the sum of its resets, and its own threshold has 12 bits.
        limits += [STATE_LIMIT / (2 * _steady_gain(p.keep_v)), 2 * TOP_ATRLIF_THRESHOLD * p.keep_v]
    most = (np.min(limits, 0) / headroom).clip(1)
    # Rounding down leaves a margin against wrapping. With the membrane in `v`, which only saturates, less will do.
    step = (_power_of_two_below(most) / (4 if p.mapping == "in-v" else 1)).clip(1)
    return most // step * step


def _shared(p: Population, units: np.ndarray) -> np.ndarray:
    """`units` lowered to the least among the neurons that must share a scale.

    A process has one threshold. In a plain LIF each neuron's bias can move it, so that a neuron with large weights
    need not make its neighbours coarse. The neurons of a convolution's channel keep one scale, as they share weights.
    """
    groups = 1
    if p.mapping in ("in-u", "in-v") and units.min() < FINE_ENOUGH:
        units = units.clip(max=LARGEST_SHIFT)
        groups = p.size
        if any(isinstance(step, Conv) for link in p.links for step in link.operations):
            groups = p.shape[0] if p.shape[1:] else 1
    return units.reshape(groups, -1).min(1).repeat(p.size // groups)


def _steady_gain(keep: np.ndarray) -> np.ndarray:
    """How many times a steady input builds up in a state that keeps this share at each step."""
    return 1 / (1 - keep).clip(1 / STEADY_STEPS)


def _highest_membrane(p: Population, current: np.ndarray) -> np.ndarray:
    """What a steady `current` builds up to without a reset."""
    return current * _steady_gain(p.keep_u) * _steady_gain(p.keep_v)


def _power_of_two_below(values: np.ndarray | float) -> np.ndarray:
    """Scales are powers of two or small multiples of one, so that a weight such as 0.5 is held exactly."""
    return 2 ** np.floor(np.log2(values))


def reciprocal(values: np.ndarray) -> np.ndarray:
    """`1 / values`, and 0 where they are 0."""
    return 1 / np.where(values, values, np.inf)
