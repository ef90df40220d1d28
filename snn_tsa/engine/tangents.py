"""The linear system of a pass back, run forward: what each input cell adds to the output at every step."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from snn_tsa.engine.adjoints import History, slopes_of_step
from snn_tsa.engine.cells import Cells
from snn_tsa.engine.compiling import ZERO, each, flushed, lean
from snn_tsa.engine.forward import signals_of
from snn_tsa.engine.tensors import array, empty, flat
from snn_tsa.values.network import Network
from snn_tsa.values.network.graph import is_recurrent, neurons_of, shape_of
from snn_tsa.values.network.spikes import ONE, SpikeRule
from snn_tsa.values.recording import Recording

LARGEST_MATRIX = 1 << 22
CELLS_AT_ONCE = 1 << 19


def has_tangents(network: Network) -> bool:
    """Whether each connection is one matrix of a modest size. Loops, maxima and unusual neurons have no such form."""
    for c in network.connections:
        outputs = network.layers[c.target].size
        is_large = outputs * max(prod(shape_of(network, c.source)), outputs) > LARGEST_MATRIX
        if is_large or is_recurrent(network, c) or not c.is_affine:
            return False
    return all(
        replace(neuron, levels=None).is_usual and neuron.dynamics is None for neuron in neurons_of(network).values()
    )


class Tangents:
    """One sample's recording under `rule`, as a linear map from the spikes of `source` to the output's `signal`."""

    def __init__(self, recording: Recording, rule: SpikeRule, source: str, signal: str) -> None:
        self._source = source
        self._signal = signal
        self._neurons = {}
        signals = self._signals = signals_of(recording)
        for name in signals.spikes:
            cells = signals.cells(name)
            history = signals.history(name, cells)
            alpha = cells.parameters[0]
            crossings = history.crossings[:, None]
            scales = flat(rule.scales(crossings, history.thresholds).expand_as(crossings))
            slopes = empty(scales, len(scales), 4, len(alpha))
            cells.loop(_find_slopes, history, rule.surrogate, scales, slopes)(0, len(slopes))
            self._neurons[name] = array(slopes), array(alpha)

    def bound(self, amounts: np.ndarray, growth: float) -> np.ndarray:
        """At least the sum of the sizes of all single shares [time, outputs], each times `growth ** its age`."""
        return np.concatenate(list(self.shares(abs(amounts), growth)))[:, 0]

    def shares(self, amounts: np.ndarray, growth: float = 0) -> Iterator[np.ndarray]:
        """What each cell of the source's `amounts` [time, cells] adds to the output, as [steps, cells, outputs].

        The steps come a few at a time. With a `growth`, every slope counts by its size, and the cells are added up.
        """
        network = self._signals.network
        growth = amounts.dtype.type(growth)
        rows = 1 if growth else amounts.shape[1]
        sizes = {name: layer.size for name, layer in network.layers.items()}
        under_way = {c: np.zeros((c.delay, rows, sizes[c.target]), amounts.dtype) for c in network.connections}
        states = {name: np.zeros((2, rows, size), amounts.dtype) for name, size in sizes.items()}
        stride = max(1, CELLS_AT_ONCE // (rows * max(sizes.values())))
        for first in range(0, len(amounts), stride):
            given = amounts[first : first + stride]
            sent = dict[tuple[str, str], np.ndarray]()
            for name in sizes:
                arriving = []
                for chain in self._signals.chains(name):
                    c = chain.connection
                    matrix = abs(chain.matrix) * growth**c.delay if growth else chain.matrix
                    if c.source == self._source and (c.signal == "spikes" or c.source not in sizes):
                        current = (given @ matrix)[:, None] if growth else given[:, :, None] * matrix
                    elif (c.source, c.signal) in sent:
                        current = sent[c.source, c.signal] @ matrix
                    else:
                        continue
                    if c.delay:
                        current, under_way[c] = np.split(np.concatenate([under_way[c], current]), [len(given)])
                    arriving.append(current)
                if not arriving:
                    continue
                spikes = membranes = sum(arriving[1:], arriving[0])
                if name in self._neurons:
                    spikes = np.empty_like(membranes)
                    _carry(*self._neurons[name], growth, first, states[name], spikes, membranes)
                sent[name, "spikes"] = spikes
                sent[name, "membranes"] = membranes
            nothing = np.broadcast_to(0, (len(given), rows, sizes[network.output]))
            yield sent.get((network.output, self._signal), nothing)


@lean
def _find_slopes(
    cells: Cells, history: History, surrogate: bool, scales: np.ndarray, slopes: np.ndarray, first: int, stop: int
) -> None:
    """Fill `slopes` [time, 4, cells]: those of the spike by `I` and by `U`, and then those of the new membrane.

    Here `I` is taken before its gain.
    """
    for t in range(first, stop):
        for row in range(2):
            given = (ZERO, ONE) if row else (ONE, ZERO)
            for i in each(slopes.shape[2]):
                p, by_current, by_old, _ = slopes_of_step(
                    cells, None, history, given, surrogate, True, (scales[t, i], ZERO), t, i
                )
                slopes[t, 2 * row, i] = p.gain * by_current
                slopes[t, 2 * row + 1, i] = by_old


@lean
def _carry(
    slopes: np.ndarray,
    alpha: np.ndarray,
    growth: float,
    first: int,
    state: np.ndarray,
    spikes: np.ndarray,
    values: np.ndarray,
) -> None:
    """Fill `spikes` [steps, tangents, cells] from step `first` on, and replace the currents in `values` by membranes.

    `state` has each tangent's `U` and `I`. With a `growth`, each slope counts by its size, and the state grows so much
    in a step.
    """
    for step in range(len(values)):
        at = slopes[first + step]
        for k in range(values.shape[1]):
            for i in range(len(alpha)):
                a, b, c, d, decay = at[0, i], at[1, i], at[2, i], at[3, i], alpha[i]
                if growth:
                    a, b, c, d = abs(a), abs(b) * growth, abs(c), abs(d) * growth
                    decay = abs(decay) * growth
                current = state[1, k, i] = flushed(decay * state[1, k, i] + values[step, k, i], ONE)
                spikes[step, k, i] = a * current + b * state[0, k, i]
                values[step, k, i] = state[0, k, i] = flushed(c * current + d * state[0, k, i], ONE)
