"""Captum's methods in the form that `evaluate` takes, and ours in the form that Quantus takes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from snn_tsa.analysis.request import Question, explain_batch
from snn_tsa.engine.tensors import array
from snn_tsa.errors import InputError, UnsupportedModelError
from snn_tsa.interop.batch_first import BatchFirst
from snn_tsa.methods import METHODS, method_named
from snn_tsa.runs.decision import Recorded
from snn_tsa.values.arguments import as_array


def from_captum(attribution: Any, **options: Any) -> Callable[[Any, Any], np.ndarray]:
    """A function `(x, target) -> values`, both in the model's own layout.

    Args:
        attribution: One of Captum's methods on a `BatchFirst`, such as `IntegratedGradients(BatchFirst(model, x))`.
        **options: Passed to its `attribute`. Baselines, masks and windows are batch first.
    """
    module = _required(getattr(attribution, "forward_func", None), "Build the Captum method on")

    def method(x: Any, target: Any) -> np.ndarray:
        inputs = module._from_layout(_floats(x)).contiguous().requires_grad_()
        values = attribution.attribute(inputs, target=torch.as_tensor(target, dtype=torch.int64), **options)
        # Captum adds a second result for `return_convergence_delta`, which is no part of the map.
        return array(module._from_layout(values[0] if isinstance(values, tuple) else values))

    return method


def for_quantus(method: str, **options: Any) -> Callable[..., np.ndarray]:
    """One of our methods as Quantus's `explain_func`. `options` are the method's own, as in `explain`."""
    needs_network = _checked(method, options).needs_network

    def explain_func(model: Any, inputs: Any, targets: Any, device: Any = None, **more: Any) -> np.ndarray:
        # `quantus.evaluate` passes the user's label for this function as `method`.
        if (label := more.pop("method", method)) != method and label in METHODS:
            raise InputError(f"This function explains by {method!r}. For {label!r}, use for_quantus({label!r}).")
        _checked(method, given := options | more)
        module = _required(model, "Give Quantus")
        decision = module._decide(module._time_first(_floats(inputs)))
        if needs_network and not isinstance(decision, Recorded):
            raise UnsupportedModelError(f"The method {method!r} needs a model that can be traced. Use 'gradient'.")
        e = explain_batch(decision, Question(method, targets, options=given), slice(None), len(inputs))
        return (
            replace(e, time_axis=1 if module._time_axis == 0 else module._time_axis)
            .like_input()
            .reshape(np.shape(inputs))
        )

    return explain_func


def _checked(method: str, options: dict[str, Any]) -> Any:
    if {"layer", "against"} & options.keys():
        raise InputError("Quantus scores a map of the input for one class, so layer= and against= do not apply.")
    return method_named(method, options)


def _floats(x: Any) -> torch.Tensor:
    values = as_array(x)
    return torch.tensor(values, dtype=torch.float64 if values.dtype == np.float64 else torch.float32)


def _required(module: Any, advice: str) -> BatchFirst:
    if not isinstance(module, BatchFirst):
        raise InputError(f"{advice} snn_tsa.interop.BatchFirst(model, x), or it takes the steps for samples.")
    return module
