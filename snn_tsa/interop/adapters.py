"""Captum's methods in the form that `evaluate` takes, and ours in the form that Quantus takes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from snn_tsa.engine.tensors import array
from snn_tsa.errors import InputError
from snn_tsa.interop.batch_first import BatchFirst
from snn_tsa.methods import METHODS, chosen_for, method_named
from snn_tsa.values.arguments import as_array, indices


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
    _check_options(method, options)

    def explain_func(model: Any, inputs: Any, targets: Any, device: Any = None, **more: Any) -> np.ndarray:
        # `quantus.evaluate` passes the user's label for this function as `method`.
        if (label := more.pop("method", method)) != method and label in METHODS:
            raise InputError(f"This function explains by {method!r}. For {label!r}, use for_quantus({label!r}).")
        _check_options(method, given := options | more)
        module = _required(model, "Give Quantus")
        run = module._decide(module._time_first(_floats(inputs)))
        name = chosen_for(method, run, None, module._runner.is_static)
        target = indices(targets, "targets", len(inputs), run.scores.shape[1])
        values = METHODS[name].attribute(run, target, **given).values
        values = values.sum(0) if module._time_axis is None else np.moveaxis(values, 0, module._time_axis or 1)
        return values.reshape(np.shape(inputs))

    return explain_func


def _check_options(method: str, options: dict[str, Any]) -> None:
    if {"layer", "against"} & options.keys():
        raise InputError("Quantus scores a map of the input for one class, so layer= and against= do not apply.")
    method_named(method, options)


def _floats(x: Any) -> torch.Tensor:
    values = as_array(x)
    return torch.tensor(values, dtype=torch.float64 if values.dtype == np.float64 else torch.float32)


def _required(module: Any, advice: str) -> BatchFirst:
    if not isinstance(module, BatchFirst):
        raise InputError(f"{advice} snn_tsa.interop.BatchFirst(model, x), or it takes the steps for samples.")
    return module
