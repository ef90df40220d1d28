"""The rule that sets each neuron's scale in fixed point: as fine as its registers allow.

A finer scale rounds weights and currents less, and leaves less room for the state. The rule sees only the weights and
the decays, never an input, so a sample's result does not depend on its batch, and an export runs as `run` does.
"""

from math import prod
from typing import NamedTuple

import numpy as np
from scipy import sparse

from snn_tsa.values.network import INPUT, Neuron
from snn_tsa.values.network.neurons import NEVER
from snn_tsa.values.network.operations import Conv
from snn_tsa.values.readouts import NOT_TO_BE_REACHED
from snn_tsa_lava.fixed import CURRENT_LIMIT, POOLED_BITS, STATE_LIMIT, TOP_THRESHOLD
from snn_tsa_lava.layout import Layout, Link, Node
from snn_tsa_lava.matrices import Matrix, diagonal, flat
from snn_tsa_lava.plan import Decays, Mapping, Options
from snn_tsa_lava.rules import decays_of, mapping_of

FORCING = 16384
"""The current that forces a gated neuron to fire. With its decayed remainder, it just fits a weight."""
STEADY_STEPS = 100
"""A neuron that leaks more slowly than in this many steps gets room for only this many steps of its strongest input."""
FINEST = {"in-u": 2048, "atrlif": 2048, "in-v": 8192, "gated": 8192, "custom": 8192}
"""The most units that a threshold gets. Where a spike does not clear the membrane, they leave room for 64 of them."""
FINE_ENOUGH = 2048
"""If every neuron of a layer can have this many units for its threshold, they all share one scale."""
LARGEST_SHIFT = 4096
"""The most units for a threshold that a neuron's bias sets."""
MANY_INPUTS = 64
"""Rounding each weight costs 0.29 units times the root of the number of inputs that fire, and rounding their sum costs
at most half a unit. From this many inputs on, of which one in twenty fires, the sum is the better one to round."""


class NodeScale(NamedTuple):
    """The mapping of one node, and its units.

    Attributes:
        units: For each neuron, how many units stand for 1 in the model.
        threshold: For each neuron, its threshold in those units.
        gain: By how many thresholds a steady current of one unit can move a membrane.
        lowered: Whether `threshold` stands in for a threshold that is too high to hold, so that no neuron may reach it.
        peak: For a sum or a pooling of currents, the value in the model for which it sends 1.
    """

    mapping: Mapping
    units: np.ndarray
    threshold: np.ndarray
    gain: float = np.inf
    lowered: bool = False
    peak: float = 1.0


def scales_of(layout: Layout, options: Options) -> dict[str, NodeScale]:
    """The NodeScale of each layer and of each sum or pooling of currents."""
    scales: dict[str, NodeScale] = {}
    for name, node in layout.nodes.items():
        if node.neuron is None and node.spike_size is not None:
            continue
        if not options.fixed:
            scales[name] = _float_scale(node)
            continue
        matrices = []
        for link in layout.into(name):
            size = layout.nodes[link.source].spike_size if link.source != INPUT else np.ones(link.matrix.shape[1])
            matrices.append(link.matrix * scales[link.source].peak if size is None else link.matrix @ diagonal(size))
        current = strongest_current(matrices, layout.bias(name))
        if node.neuron:
            scales[name] = _layer_scale(layout, name, node.neuron, current, options.headroom)
        else:
            peak = 2 * float(power_of_two_below(current.max() * options.headroom or 1))
            scales[name] = NodeScale("max", np.full_like(current, 2**POOLED_BITS / peak), 0 * current, peak=peak)
    return scales


def _float_scale(node: Node) -> NodeScale:
    """A process has one threshold, so each neuron's input is scaled by how far its own lies below that."""
    ones = np.ones(prod(node.shape))
    if node.neuron is None:
        return NodeScale("max", ones, 0 * ones)
    mapping, threshold = mapping_of(node.neuron, False), np.minimum(flat(node.neuron.threshold, node.shape), NEVER)
    if mapping == "custom":
        return NodeScale(mapping, ones, threshold)
    return NodeScale(mapping, threshold.max() / threshold, threshold.max() * ones)


def _layer_scale(layout: Layout, name: str, neuron: Neuron, current: np.ndarray, headroom: float) -> NodeScale:
    shape, mapping = layout.nodes[name].shape, mapping_of(neuron, True)
    threshold, keep = np.minimum(flat(neuron.threshold, shape), NEVER), decays_of(neuron, shape, mapping)
    highest = headroom * np.maximum(highest_membrane(current, keep), STATE_LIMIT / CURRENT_LIMIT * current).max()
    if neuron.levels is None and threshold.min() >= max(NOT_TO_BE_REACHED, highest):
        # The threshold is there not to be reached, so no reset matters, and the membrane gets all the room.
        units = np.full_like(current, power_of_two_below(TOP_THRESHOLD / (1.01 * highest or 1)))
        mapping = "in-u" if mapping == "in-u" else "in-v"
        return NodeScale(mapping, units, np.full_like(units, TOP_THRESHOLD), lowered=True)
    units = shared(threshold_units(neuron, mapping, current / threshold, keep, headroom), layout, name, mapping)
    return NodeScale(mapping, units / threshold, units, highest_membrane(1 / units, keep).max())


def rounds_sums(link: Link, scale: NodeScale) -> bool:
    """Whether a link's weights keep their fractions of a unit, so that only their sum is rounded.

    Lava rounds that sum down. The neuron's bias gives back the half unit that this loses on average, but it does so
    in silence too. So the half unit must be small against the threshold.
    """
    return bool(link.matrix.getnnz(1).mean() >= MANY_INPUTS and scale.gain / 2 < 1 / 32)


def strongest_current(matrices: list[Matrix], bias: np.ndarray) -> np.ndarray:
    """An estimate of the largest current that each neuron gets, when no source sends more than 1.

    Four times the length of a neuron's weights bounds the sum of any 16 of them. The estimate is that, or what a
    quarter of all sources give, but no more than all weights of one sign can give.
    """
    weights = sparse.hstack(matrices, format="csr")
    total, size, squares = (np.ravel(values.sum(1)) for values in (weights, abs(weights), weights.power(2)))
    return np.minimum(np.maximum(4 * np.sqrt(squares), abs(total) / 4), (size + abs(total)) / 2) + abs(bias)


def steady_gain(keep: np.ndarray) -> np.ndarray:
    """How many times a steady input builds up in a state that keeps this share at each step."""
    return 1 / np.maximum(1 - keep, 1 / STEADY_STEPS)


def threshold_units(neuron: Neuron, mapping: Mapping, current: np.ndarray, keep: Decays, headroom: float) -> np.ndarray:
    """The most units that each neuron's threshold can have, given its strongest `current` in thresholds.

    That current must fit 16 bits, and `u`, which would wrap around, must hold what it builds up to. `v` only
    saturates, which in a layer that resets costs fewer decisions than the coarser scale that would prevent it.
    """
    forcing, integrates = FORCING * (mapping == "gated"), neuron.threshold.min() >= NOT_TO_BE_REACHED
    limits = [(CURRENT_LIMIT - forcing) / (current + 1)]
    if not integrates:
        limits.append(np.full_like(current, FINEST[mapping]))
    if mapping != "custom":
        limits.append((STATE_LIMIT - forcing) / (current * steady_gain(keep.u) + 1))
        if integrates or neuron.reset == neuron.instant_reset == "none":
            limits.append(STATE_LIMIT / (highest_membrane(current, keep) + 1))
    if mapping == "atrlif" and neuron.reset == "subtract":
        # Its `v` must hold the sum of its resets, and its own threshold has 12 bits.
        limits += [STATE_LIMIT / (2 * steady_gain(keep.v)), 2 * 4095 * keep.v]
    most = np.maximum(np.min(limits, 0) / headroom, 1)
    # Rounding down leaves a margin against wrapping. With the membrane in `v`, which only saturates, less will do.
    step = np.maximum(power_of_two_below(most) / (4 if mapping == "in-v" else 1), 1)
    return most // step * step


def highest_membrane(current: np.ndarray, keep: Decays) -> np.ndarray:
    """What a steady `current` builds up to without a reset."""
    return current * steady_gain(keep.u) * steady_gain(keep.v)


def power_of_two_below(values: np.ndarray | float) -> np.ndarray:
    """Scales are powers of two or small multiples of one, so that a weight such as 0.5 is held exactly."""
    return 2.0 ** np.floor(np.log2(values))


def shared(units: np.ndarray, layout: Layout, name: str, mapping: Mapping) -> np.ndarray:
    """`units` lowered to the least among the neurons that must share a scale.

    A process has one threshold. In a plain LIF each neuron's bias can move it, so that a neuron with large weights
    need not make its neighbours coarse. The neurons of a convolution's channel keep one scale, as they share weights.
    """
    shape = layout.nodes[name].shape
    if mapping not in ("in-u", "in-v") or units.min() >= FINE_ENOUGH:
        return np.full_like(units, units.min())
    units = np.minimum(units, LARGEST_SHIFT)
    if any(isinstance(step, Conv) for link in layout.into(name) for step in link.operations):
        channels = shape[0] if len(shape) > 1 else 1
        return np.repeat(units.reshape(channels, -1).min(1), prod(shape) // channels)
    return units
