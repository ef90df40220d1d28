"""`cost`: the spikes and synaptic operations of a run, as NeuroBench (Yik et al., 2025) defines them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from snn_tsa.engine.chain import on_device
from snn_tsa.engine.tensors import delayed, tensor
from snn_tsa.errors import InputError, UnsupportedModelError, check_type
from snn_tsa.runs.batching import slices
from snn_tsa.tape.counting import convolution_count, product_count
from snn_tsa.values.arguments import as_array
from snn_tsa.values.network.graph import incoming
from snn_tsa.values.network.operations import Bias, Conv, Operation, Reshape
from snn_tsa.values.recording import Recording, check_recording, signal_of
from snn_tsa.values.tables import Table

CELLS_AT_ONCE = 4_000_000


Route = tuple[Tensor, tuple[Operation, ...]]
"""A signal [rows, ...], and the operations that it passes."""


def cost(recording: Recording, *, joules_per_operation: float | tuple[float, float] | None = None) -> pd.DataFrame:
    """A row for each `layer`, with the work that it does for one sample, as a mean over the recording's samples.

    `spikes` counts the layer's nonzero outputs, and `sparsity` is the share of its outputs that are zero.
    `synaptic_operations` counts how often a nonzero value meets a nonzero weight on its way into the layer. It is the
    sum of `accumulates`, where the weights get a vector or an image of only 0, 1 and -1, and `multiply_accumulates`.
    If no Network describes the model, these are counted as its own code ran, with the products of two signals in
    attention. What it computes behind its last layer is then in the row "<output>".

    Args:
        recording: What `snn_tsa.record` or `snn_tsa_lava.run` returned.
        joules_per_operation: What a synaptic operation takes on your hardware, or a pair for an accumulate and a
            multiply-accumulate. It adds the column `energy`, in joules.
    """
    check_type(recording, Recording, "cost takes a Recording", "Pass snn_tsa.record(model, x).")
    check_recording(recording)
    rows = []
    batch = recording.inputs.shape[1]
    for name in recording.network.layers if recording.network else recording.spikes | (recording.operations or {}):
        spikes = recording.spikes.get(name, np.zeros((0, 0)))
        fired = np.count_nonzero(spikes)
        counts = _operations_into(recording, name) / batch
        row = {
            "layer": name,
            "neurons": spikes[:1, :1].size,
            "spikes": fired / batch,
            "sparsity": 1 - fired / spikes.size if spikes.size else np.nan,
            "synaptic_operations": counts.sum(),
            "accumulates": counts[0],
            "multiply_accumulates": counts[1],
        }
        if joules_per_operation is not None:
            row["energy"] = _energy(name, counts, joules_per_operation)
        rows.append(row)
    return Table(rows)


def _energy(layer: str, counts: np.ndarray, given: Any) -> float:
    """The joules that a layer's two `counts` take, at the user's `joules_per_operation`."""
    joules = as_array(given, "joules_per_operation")
    if joules.shape not in ((), (2,)) or joules.min() < 0:
        raise InputError(f"joules_per_operation must be a number of 0 or more, or a pair of them, not {given!r}.")
    if np.isnan(counts).any():
        raise UnsupportedModelError(
            f"The operations into {layer!r} were not counted, so the energy is not known. Record the model again if "
            "the Recording is from an earlier release. Otherwise, write its weights as matrix products or convolutions."
        )
    return np.sum(counts * joules)


def _operations_into(recording: Recording, layer: str) -> np.ndarray:
    """The accumulates and the multiply-accumulates of all samples. They are NaN if they were not counted."""
    network = recording.network
    counts = np.zeros(2)
    if network is None:
        return counts + (np.nan if recording.operations is None else recording.operations.get(layer, 0))
    sent = {c: signal_of(recording, c.source, c.signal) for c in incoming(network, layer)}
    cells = max(values[:, 0].size for values in (recording.membranes[layer], *sent.values()))
    for samples in slices(recording.inputs.shape[1], cells, CELLS_AT_ONCE, None):
        for delay in {connection.delay for connection in sent}:
            routes = [
                (delayed(tensor(values[:, samples], network.dtype), steps=delay).flatten(0, 1), connection.operations)
                for connection, values in sent.items()
                if connection.delay == delay
            ]
            _summed(routes, counts)
    return counts


def _summed(routes: Sequence[Route], counts: np.ndarray) -> Tensor:
    """What `routes` deliver together. Their operations are added to `counts`.

    A Network holds `weights(a + b)` as two routes that end alike. These are joined again, so that the weights count
    once where both `a` and `b` are nonzero.
    """
    delivered = []
    by_ending = dict[Any, tuple[tuple[Operation, ...], list[Route]]]()
    for signal, operations in routes:
        if weights := [place for place, operation in enumerate(operations) if operation.learned]:
            ending = operations[weights[-1] :]
            by_ending.setdefault(_identity(ending), (ending, []))[1].append((signal, operations[: weights[-1]]))
        else:
            delivered.append(_through(signal, operations))
    for ending, beginnings in by_ending.values():
        arriving = _summed(beginnings, counts)
        counts += _count(arriving, ending[0])
        delivered.append(_through(arriving, ending))
    return torch.stack(delivered).sum(0)


def _count(arriving: Tensor, weights: Operation) -> np.ndarray:
    weight = torch.tensor(weights.weight)
    if isinstance(weights, Conv):
        return convolution_count(arriving, weight, *weights.options)
    return product_count(arriving, weight.T, (True, False))


def _through(signal: Tensor, operations: Sequence[Operation]) -> Tensor:
    for operation in operations:
        signal = on_device(operation, str(signal.dtype).removeprefix("torch."), "cpu").forward(signal)
    return signal


def _identity(operations: Sequence[Operation]) -> tuple[Any, ...]:
    """What routes share if they end alike. Of those that share a bias, only the first holds it."""
    return tuple(
        (type(operation), *(np.asarray(field).tobytes() for field in vars(operation).values()))
        for operation in operations
        if not isinstance(operation, Bias | Reshape)
    )
