"""The named readouts: how an output layer's [time, batch, n] activity gives class scores."""

from collections.abc import Callable
from typing import Any

import numpy as np

from snn_tsa.errors import InputError
from snn_tsa.values.network import Layer

READOUTS = ("membrane", "count", "mean", "max", "first-spike")
FUNCTION = "function"
"""Stands for a readout function where only a name can be kept."""
NOT_TO_BE_REACHED = 100
"""A threshold from which a layer is taken for an integrator that is not meant to fire."""
Readout = str | Callable[..., Any]


def reads_spikes(readout: str, layer: Layer) -> bool:
    """Whether `readout` reads spikes, not membranes. On a head, `count` sums the head's output."""
    return readout in ("count", "first-spike") and layer.neuron is not None


def read(readout: str, signal: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The scores [batch, n] that `signal` [time, batch, n] gives over steps 0 to `at` [batch]."""
    if readout in ("count", "mean"):
        total = signal.sum(0, where=covered(len(signal), at), dtype=np.float64)
        return (total / (at[:, None] + 1) if readout == "mean" else total).astype(signal.dtype)
    if readout == "membrane":
        return signal[at, np.arange(len(at))]
    step = step_read(readout, signal, at)
    value = np.take_along_axis(signal, step[None], 0)[0]
    if readout == "first-spike":
        return np.where(value != 0, at[:, None] + 1 - step, 0).astype(signal.dtype)
    return value


def step_read(readout: str, signal: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The one step [batch, n] that gives each score under `membrane`, `max` or `first-spike`."""
    last = np.broadcast_to(at[:, None], signal.shape[1:])
    if readout == "max":
        return np.where(covered(len(signal), at), signal, -np.inf).argmax(0)
    if readout == "first-spike":
        fired = (signal != 0) & covered(len(signal), at)
        return np.where(fired.any(0), fired.argmax(0), last)
    return last


def covered(steps: int, at: np.ndarray) -> np.ndarray:
    """Which steps [time, batch, 1] lie at or before `at`."""
    return (np.arange(steps)[:, None] <= at)[..., None]


def default_readout(layer: Layer) -> str:
    """The readout that an output layer suggests, when the model's own output does not tell."""
    neuron = layer.neuron
    if neuron is None:
        return "mean"
    never_resets = neuron.reset == "none" and neuron.instant_reset == "none"
    return "membrane" if never_resets or np.all(neuron.threshold >= NOT_TO_BE_REACHED) else "count"


def softmax(scores: np.ndarray) -> np.ndarray:
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def check_readout(readout: object) -> None:
    if not callable(readout) and not (isinstance(readout, str) and readout in ("auto", *READOUTS)):
        raise InputError(
            f"Unknown readout {readout!r}. Choose 'auto', {', '.join(map(repr, READOUTS))}, or a function of the "
            "output layer's spikes and membranes."
        )
