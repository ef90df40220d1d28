"""The named readouts at every step at once, each over the window that ends at that step."""

from typing import NamedTuple

import numpy as np

from snn_tsa.engine.kernels.compiling import compiled
from snn_tsa.runs.verdict import Verdict


class Readings(NamedTuple):
    """`scores` [time, classes], and for `max` and `first-spike` the step that gave each."""

    scores: np.ndarray
    steps: np.ndarray | None = None


def readings(verdict: Verdict, window: int) -> Readings:
    """Read the one sample of `verdict`. The first windows are cut off at step 0."""
    signal, readout = verdict.signal[:, 0], verdict.readout
    now = np.arange(len(signal))[:, None]
    if readout == "membrane":
        return Readings(signal)
    if readout == "mean":
        return Readings((_sums(signal, window) / np.minimum(now + 1, window)).astype(signal.dtype))
    if readout == "count":
        return Readings(_sums(signal, window).astype(signal.dtype) + (0 if verdict.offset is None else verdict.offset))
    steps = _first_largest(signal if readout == "max" else (signal != 0).astype(signal.dtype), window)
    values = np.take_along_axis(signal, steps, 0)
    if readout == "max":
        return Readings(values, steps)
    return Readings(np.where(values != 0, now + 1 - steps, 0).astype(signal.dtype), np.where(values != 0, steps, now))


@compiled
def _sums(signal: np.ndarray, window: int) -> np.ndarray:
    """A window is one block's end and the next one's start. Subtracting running sums would lose small values."""
    sums = np.zeros(signal.shape)
    for block in range(0, len(signal), window):
        total = np.zeros(signal.shape[1])
        for t in range(block, min(block + window, len(signal))):
            for i in range(len(total)):
                total[i] += signal[t, i]
                sums[t, i] += total[i]
        total[:] = 0
        for t in range(min(block + window, len(signal)) - 1, block, -1):
            for i in range(len(total)):
                total[i] += signal[t, i]
                if t + window - 1 < len(signal):
                    sums[t + window - 1, i] += total[i]
    return sums


@compiled
def _first_largest(signal: np.ndarray, window: int) -> np.ndarray:
    """The earliest step of each window's maximum. `queue` holds the steps that no later one has beaten."""
    steps, queue = np.empty(signal.shape, np.int64), np.empty(len(signal), np.int64)
    for i in range(signal.shape[1]):
        front = back = 0
        for t in range(len(signal)):
            while back > front and signal[queue[back - 1], i] < signal[t, i]:
                back -= 1
            queue[back] = t
            back += 1
            if queue[front] <= t - window:
                front += 1
            steps[t, i] = queue[front]
    return steps
