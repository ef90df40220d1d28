"""The activations of an ordinary network without spikes, to hold against the rates of one that was made from it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from snn_tsa.capture.driver import Driver, Layout, results_in
from snn_tsa.capture.options import RunOptions
from snn_tsa.engine.tensors import array
from snn_tsa.errors import InputError, SnnTsaError
from snn_tsa.tape.flow import Flow, is_signal

RECTIFIERS = ("relu", "relu6", "hardtanh", "clamp", "clamp_min", "clip")
"""The functions of torch that a conversion replaces by neurons."""
SQUASHES = ("sigmoid", "softmax", "log_softmax")
TRIAL_STEPS = 4
"""A spiking model of one step may need some calls before its input reaches a threshold."""


class _Activations(TorchFunctionMode):
    """Keeps what each rectifier gives, whether a module calls it or the model's own code, and the last squash."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[np.ndarray] = []
        self.squash: tuple[Tensor, Tensor] | None = None
        self._latest: Tensor | None = None

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "").rstrip("_")
        logits = args[0].clone() if name in SQUASHES and args else None
        result = func(*args, **kwargs or {})
        if logits is not None:
            self.squash = logits, result
        elif name in RECTIFIERS and args:
            if args[0] is self._latest:  # A ReLU that is then clipped is one activation.
                self.found.pop()
            self.found.append(array(result).copy())
            self._latest = result
        return result


def is_ann(model: Any, x: np.ndarray) -> bool:
    """Whether `model` takes `x` as a plain batch, and holds nothing that depends on it against a threshold."""
    if not callable(model) or isinstance(model, type) or x.ndim < 2:
        return False
    driver, layout = Driver(model, x, RunOptions()), Layout(None, True, TRIAL_STEPS)
    try:
        taped = driver.taped(layout, x[None, :2], np.arange(len(x))[:2], calls=TRIAL_STEPS)
    except SnnTsaError:
        return False
    returns_signal = any(is_signal(marks[-1].operand) for marks in taped.results)
    return returns_signal and not Flow(taped.tape.entries, getattr(torch, driver.dtype)).crossings


def activations_of(model: Any, x: np.ndarray, samples: slice) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Run some `samples` of `x`. Gives the activations in order, the output, and the output before a final squash.

    Each is [batch, neurons].
    """
    driver, batch = Driver(model, x, RunOptions()), len(x[samples])
    inputs = driver.tensor(x[samples])
    with driver.running(Layout(None, False, 1), np.arange(len(x))[samples]) as copy, _Activations() as seen:
        returned = copy.model(inputs)
    results = [parts[0] for parts in results_in(returned, 0)]
    if len(results) != 1 or len(results[0]) != batch:
        raise InputError("A model without spikes must return one tensor, with the scores [batch, outputs].")
    output = logits = results[0]
    if seen.squash and seen.squash[1].flatten().equal(output.flatten()):
        logits = seen.squash[0]
    activations = [values.reshape(batch, -1) for values in seen.found if values.shape[:1] == (batch,)]
    return activations, array(output).reshape(batch, -1), array(logits).reshape(batch, -1)
