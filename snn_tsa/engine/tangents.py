"""The linear system of a pass back, run forward: what each input cell adds to the output at every step."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from snn_tsa.engine.adjoints import History, slopes_of_step
from snn_tsa.engine.cells import Cells
from snn_tsa.engine.chain import Chain
from snn_tsa.engine.compiling import ZERO, each, flushed, lean
from snn_tsa.engine.forward import signals_of
from snn_tsa.engine.tensors import array, empty, flat
from snn_tsa.values.network import Connection, Network
from snn_tsa.values.network.graph import incoming, is_recurrent, shape_of
from snn_tsa.values.network.operations import Nonlinear
from snn_tsa.values.network.spikes import ONE, SpikeRule
from snn_tsa.values.recording import Recording

LARGEST_MATRIX = 1 << 22
CELLS_AT_ONCE = 1 << 19

Matrices = dict[Connection, np.ndarray]


def matrices_of(network: Network) -> Matrices | None:
    """Each connection as one matrix [inputs, outputs]. Loops, maxima and unusual neurons have no such form."""
    for layer in network.layers.values():
        if layer.neuron and not (replace(layer.neuron, levels=None).is_usual and layer.neuron.dynamics is None):
            return None
    for c in network.connections:
        inputs = prod(shape_of(network, c.source))
        outputs = network.layers[c.target].size
        is_large = outputs * max(inputs, outputs) > LARGEST_MATRIX
        if is_large or is_recurrent(network, c) or any(isinstance(operation, Nonlinear) for operation in c.operations):
            return None
    return {connection: Chain(network, connection, "cpu").matrix for connection in network.connections}


class Tangents:
    """One sample's recording under `rule`, as a linear map from the spikes of `source` to the output's `signal`."""

    def __init__(self, recording: Recording, matrices: Matrices, rule: SpikeRule, source: str, signal: str) -> None:
        self._network, self._matrices, self._source, self._signal = recording.network, matrices, source, signal
        signals = signals_of(recording)
        self._neurons = {}
        for name in signals.spikes:
            cells = signals.cells(name)
            history = signals.history(name, cells)
            (alpha, _, gain, threshold, *_) = cells.parameters
            crossings = history.crossings[:, None]
            scales = flat(rule.scales(crossings, threshold).expand_as(crossings))
            slopes = empty(scales, len(scales), 4, len(gain))
            cells.loop(_find_slopes, history, rule.surrogate, scales, slopes)(0, len(slopes))
            self._neurons[name] = array(slopes), array(alpha), array(gain)

    def shares(self, amounts: np.ndarray, start: int) -> Iterator[np.ndarray]:
        """What the source's `amounts` [time, cells] from step `start` on add to the output, each cell for itself.

        The result is [steps, cells, outputs], and comes in pieces.
        """
        return self._carried(amounts, start, self._matrices, 0.0)

    def bound(self, amounts: np.ndarray, start: int, growth: float) -> np.ndarray:
        """At least the sum of the sizes of all single shares [steps, outputs], each times `growth ** its age`."""
        sizes = {c: np.abs(matrix) * growth**c.delay for c, matrix in self._matrices.items()}
        with np.errstate(all="ignore"):
            return np.concatenate(list(self._carried(np.abs(amounts), start, sizes, growth)))[:, 0]

    def _carried(self, amounts: np.ndarray, start: int, matrices: Matrices, growth: float) -> Iterator[np.ndarray]:
        """With a `growth`, every slope counts by its size, and the cells are added up."""
        network, dtype, rows = self._network, amounts.dtype, 1 if growth else amounts.shape[1]
        sizes = {name: layer.size for name, layer in network.layers.items()}
        under_way = {c: np.zeros((c.delay, rows, sizes[c.target]), dtype) for c in matrices if c.delay}
        states = {name: np.zeros((2, rows, size), dtype) for name, size in sizes.items()}
        stride = max(1, CELLS_AT_ONCE // (rows * max(sizes.values())))
        for first in range(start, len(amounts), stride):
            given = amounts[first : first + stride]
            sent = dict[tuple[str, str], np.ndarray]()
            for name in sizes:
                arriving = []
                for c in incoming(network, name):
                    if c.source == self._source and (c.signal == "spikes" or c.source not in sizes):
                        current = (given @ matrices[c])[:, None] if growth else given[:, :, None] * matrices[c]
                    elif (c.source, c.signal) in sent:
                        current = sent[c.source, c.signal] @ matrices[c]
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
                    _carry(*self._neurons[name], dtype.type(growth), first, states[name], spikes, membranes)
                sent[name, "spikes"] = spikes
                sent[name, "membranes"] = membranes
            nothing = np.broadcast_to(dtype.type(0), (len(given), rows, sizes[network.output]))
            yield sent.get((network.output, self._signal), nothing)


@lean
def _find_slopes(
    cells: Cells, history: History, surrogate: bool, scales: np.ndarray, slopes: np.ndarray, first: int, stop: int
) -> None:
    """Fill `slopes` [time, 4, cells]: those of the spike by `I` and by `U`, and then those of the new membrane."""
    for t in range(first, stop):
        for row in range(2):
            given = (ZERO, ONE) if row else (ONE, ZERO)
            for i in each(slopes.shape[2]):
                found = slopes_of_step(cells, None, history, given, surrogate, True, (scales[t, i], ZERO), t, i)
                slopes[t, 2 * row, i], slopes[t, 2 * row + 1, i] = found[1:3]


@lean
def _carry(
    slopes: np.ndarray,
    alpha: np.ndarray,
    gain: np.ndarray,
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
            for i in range(len(gain)):
                a, b, c, d, decay, factor = at[0, i], at[1, i], at[2, i], at[3, i], alpha[i], gain[i]
                if growth:
                    a, b, c, d = abs(a), abs(b) * growth, abs(c), abs(d) * growth
                    decay = abs(decay) * growth
                    factor = abs(factor)
                current = state[1, k, i] = flushed(decay * state[1, k, i] + factor * values[step, k, i], ONE)
                spikes[step, k, i] = a * current + b * state[0, k, i]
                values[step, k, i] = state[0, k, i] = flushed(c * current + d * state[0, k, i], ONE)
