"""The linear system of a pass back, run forward: what each input cell adds to the output at every step."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np
import torch

from snn_tsa.engine.cells import flat
from snn_tsa.engine.chain import Chain
from snn_tsa.engine.forward import parts_of, signals_of
from snn_tsa.engine.kernels import neurons as kernels
from snn_tsa.engine.kernels.lanes import WIDTH
from snn_tsa.engine.operations import prepare
from snn_tsa.engine.replay import history_of
from snn_tsa.engine.tensors import array
from snn_tsa.values.network import Connection, Network
from snn_tsa.values.network.graph import is_recurrent, shape_of
from snn_tsa.values.network.operations import Linear, Nonlinear
from snn_tsa.values.network.spikes import SpikeRule
from snn_tsa.values.recording import Recording

LARGEST_MATRIX = 1 << 22
CELLS_AT_ONCE = 1 << 19

Matrices = dict[Connection, Linear]


def matrices_of(network: Network) -> Matrices | None:
    """Each connection as one matrix between flat layers. Loops, maxima and unusual neurons have no such form."""

    def size(name: str) -> int:
        return prod(shape_of(network, name))

    def matrix(c: Connection) -> Linear:
        units = torch.eye(size(c.target), dtype=getattr(torch, network.dtype))
        rows = Chain(network, c, "cpu").backward(units.view(-1, 1, *shape_of(network, c.target)), {})
        return Linear(array(rows.flatten(1)))

    if any(not replace(layer.neuron, levels=None).has_kernel for layer in network.layers.values() if layer.neuron):
        return None
    for c in network.connections:
        large = size(c.target) * max(size(c.source), size(c.target)) > LARGEST_MATRIX
        if large or is_recurrent(network, c) or any(isinstance(operation, Nonlinear) for operation in c.operations):
            return None
    return {connection: matrix(connection) for connection in network.connections}


class Tangents:
    """One sample's recording under `rule`, as a linear map from the spikes of `source` to the output's `signal`."""

    def __init__(self, recording: Recording, matrices: Matrices, rule: SpikeRule, source: str, signal: str) -> None:
        network, signals = recording.network, signals_of(recording, "cpu")
        self._network, self._matrices, self._source, self._signal = network, matrices, source, signal
        self._neurons = {}
        for name in signals.spikes:
            history, _ = history_of(recording, name, signals)
            cells = parts_of(network, name, signals, recording.initial_state.get(name)).cells
            assert cells is not None
            crossings = history[2][:, None]
            scales = flat(rule.scales(crossings, cells.named.threshold).expand_as(crossings))
            given = cells.start, scales, cells.parameters
            self._neurons[name] = tuple(map(array, history)), *map(array, given), cells.kernel_terms, rule.surrogate

    def shares(self, amounts: np.ndarray, start: int) -> Iterator[np.ndarray]:
        """What the source's `amounts` [time, cells] from step `start` on add to the output, each cell for itself.

        The result is [steps, cells, outputs], and comes in pieces.
        """
        return self._carried(amounts, start, self._matrices, 0.0)

    def bound(self, amounts: np.ndarray, start: int, growth: float) -> np.ndarray:
        """At least the sum of the sizes of all single shares [steps, outputs], each times `growth ** its age`."""
        sizes = {c: replace(m, weight=np.abs(m.weight) * growth**c.delay) for c, m in self._matrices.items()}
        with np.errstate(all="ignore"):
            return np.concatenate(list(self._carried(np.abs(amounts), start, sizes, growth)))[:, 0]

    def _carried(self, amounts: np.ndarray, start: int, matrices: Matrices, growth: float) -> Iterator[np.ndarray]:
        """With a `growth`, every slope counts by its size, and the cells are added up."""
        network, dtype, rows = self._network, amounts.dtype, 1 if growth else amounts.shape[1]
        sizes = {name: layer.size for name, layer in network.layers.items()}
        products = {c: prepare(matrix, (), network.dtype, "cpu").forward for c, matrix in matrices.items()}
        under_way = {c: np.zeros((c.delay, rows, sizes[c.target]), dtype) for c in matrices if c.delay}
        states = {name: np.zeros((2 * rows, size + -size % WIDTH), dtype) for name, size in sizes.items()}
        stride = max(1, CELLS_AT_ONCE // (rows * max(sizes.values())))
        for first in range(start, len(amounts), stride):
            given, sent = amounts[first : first + stride], dict[tuple[str, str], np.ndarray]()
            for name in sizes:
                arriving = []
                for c in (c for c in matrices if c.target == name):
                    if c.source == self._source and (c.signal == "spikes" or c.source not in sizes):
                        weights = matrices[c].weight.T
                        current = (given @ weights)[:, None] if growth else given[:, :, None] * weights
                    elif (c.source, c.signal) in sent:
                        current = array(products[c](torch.from_numpy(sent[c.source, c.signal])))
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
                    tables = (part.reshape(-1, sizes[name]) for part in (spikes, membranes))
                    kernels.tangents(*self._neurons[name], dtype.type(growth), first, states[name], *tables)
                sent[name, "spikes"], sent[name, "membranes"] = spikes, membranes
            nothing = np.broadcast_to(dtype.type(0), (len(given), rows, sizes[network.output]))
            yield sent.get((network.output, self._signal), nothing)
