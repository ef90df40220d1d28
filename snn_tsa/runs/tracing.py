"""The Network of a module, from one sample, so that the rest of the work needs no hooks."""

import numpy as np
from torch import nn

from snn_tsa.capture.driver import Calling
from snn_tsa.capture.readout_names import Readout
from snn_tsa.errors import InputError
from snn_tsa.runs.subjects import traced
from snn_tsa.values.arguments import time_first
from snn_tsa.values.network import Network


def batch_for(samples: np.ndarray, time_axis: int | None) -> np.ndarray:
    """`samples` [batch, time, ...], or static ones [batch, ...], in the layout that the model takes."""
    if time_axis is None:
        return samples
    if not -samples.ndim <= time_axis < samples.ndim:
        raise InputError(f"time_axis={time_axis} is not an axis of the model's input, which has {samples.ndim}.")
    return np.moveaxis(samples, 1, time_axis)


def variety(inputs: np.ndarray) -> int:
    """0 for silence, 1 for zeros and ones, 2 for other whole numbers, and 3 for any values.

    A trace vouches only for inputs of no more variety than its own. On zeros and ones, a model that draws its
    spikes or rounds its input looks like one that does not.
    """
    if inputs.dtype.kind == "f" and (inputs != np.rint(inputs)).any():
        return 3
    return 2 if inputs.min() < 0 else int(min(inputs.max(), 2))


def telling(inputs: np.ndarray) -> tuple[int, int]:
    """Ranks inputs by how hard they put a trace to the test."""
    return variety(inputs), int(np.count_nonzero(inputs))


def network_of(model: nn.Module, sample: np.ndarray, calling: Calling, readout: Readout) -> Network | None:
    """The Network, checked against the model's run on `sample`. None if the model draws its own input spikes."""
    x = batch_for(sample[None], calling.time_axis)
    recording = traced(model, x, calling, readout).record(slice(0, 1))
    given = time_first(x, calling.time_axis, len(recording.inputs)).astype(recording.network.dtype)
    return recording.network if np.array_equal(recording.inputs, given) else None
