"""A spiking model as the classifier that Captum and Quantus expect, and adapters for the methods."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from snn_tsa.capture.options import RunOptions, with_run_options
from snn_tsa.engine.tensors import array
from snn_tsa.errors import InputError, UnsupportedModelError
from snn_tsa.methods import METHODS, chosen_for, method_named
from snn_tsa.methods.gradient import surrogate_slopes
from snn_tsa.methods.method import Margin
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import Model, check_model, open_runner
from snn_tsa.values.arguments import as_array, indices
from snn_tsa.values.network.spikes import SNNTORCHS_GRADIENT


class BatchFirst(nn.Module):
    """A module that takes a batch-first input and gives class scores [batch, classes], from zero state each time.

    Time-first input becomes [batch, time, ...]; any other layout stays as it is. The gradient is snnTorch's, with its
    arctangent surrogate. The weights are copies, so no tool can change `model`.

    It also takes the input with an axis of size 1 after the batch, which Quantus reads as a picture of one channel.

    Args:
        model: A torch module or a Network.
        x: An input as `explain` takes it. The other arguments are also those of `explain`, with one `at` for all.
    """

    @with_run_options(but=("seed", "silence", "channels", "classes", "batch_size"))
    def __init__(
        self,
        model: Model,
        x: Any,
        *,
        at: int = -1,
        **options: Any,
    ) -> None:
        super().__init__()
        running = RunOptions(batch_size=3, **options)
        check_model(model, running)
        if np.ndim(at) or isinstance(at, str):
            raise InputError("at must be one step for all samples, because Captum and Quantus regroup them.")
        runner = open_runner(model, x, running)
        example = runner.run(runner.batches[0], at)
        if runner.draws:
            raise UnsupportedModelError(
                "The model draws its spikes inside forward. Take r = snn_tsa.record(model, x), and pass r.network "
                "and r.inputs."
            )
        self._steps = len(example.inputs)
        self._time_axis = runner.time_axis
        self._example = _Shared(example)
        self._shape = self._from_layout(torch.empty(np.shape(x), device="meta")).shape[1:]
        self.weights = nn.ModuleList(map(_Weight, example.weights))
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        return _Scores.apply(self._time_first(x), self)

    def _from_layout(self, x: Tensor) -> Tensor:
        """From the model's layout to this module's, or back."""
        return x.transpose(0, 1) if self._time_axis == 0 else x

    def _time_first(self, x: Tensor) -> Tensor:
        """A batch-first input as [time, batch, ...]."""
        if x.shape[1:] == (1, *self._shape):
            x = x[:, 0]
        if x.shape[1:] != self._shape:
            raise InputError(
                f"This module takes the batch first, with samples of {self._shape}, but got {x.shape}. For "
                "time-first input pass x.transpose(0, 1); in Quantus, channel_first=True too."
            )
        return x.expand(self._steps, *x.shape) if self._time_axis is None else x.movedim(self._time_axis or 1, 0)

    def _decide(self, inputs: Tensor) -> Run:
        """The decisions on `inputs` [time, batch, ...], with the weights as they are now."""
        example = self._example.run.with_weights([array(weight) for weight in self.weights.parameters()])
        return example.rerun(as_array(inputs).astype(example.inputs.dtype), np.zeros(inputs.shape[1], int))


class _Shared(NamedTuple):
    """A Run that all copies of a BatchFirst share. Quantus's randomisation makes those, and must not copy the model."""

    run: Run

    def __deepcopy__(self, memo: object) -> "_Shared":
        return self


class _Scores(torch.autograd.Function):
    """The scores of a BatchFirst, with snnTorch's gradient by the input."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, module: BatchFirst) -> Tensor:
        ctx.run = module._decide(inputs)
        return torch.tensor(ctx.run.scores, device=inputs.device)

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor, None]:
        slopes = surrogate_slopes(ctx.run, array(weights), rule=SNNTORCHS_GRADIENT)
        return torch.tensor(slopes, device=weights.device), None


class _Weight(nn.Module):
    """One learned weight, where Quantus's randomisation can find it and draw it anew, as torch would."""

    def __init__(self, weight: np.ndarray) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(weight), requires_grad=False)

    def reset_parameters(self) -> None:
        nn.init.kaiming_uniform_(self.weight, a=5**0.5)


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

    def explain_func(model: Any, inputs: Any, targets: Any, device: Any = None, **more: Any) -> np.ndarray:
        # `quantus.evaluate` passes the user's label for this function as `method`.
        if (label := more.pop("method", method)) != method and label in METHODS:
            raise InputError(f"This function explains by {method!r}. For {label!r}, use for_quantus({label!r}).")
        given = options | more
        if {"layer", "against"} & given.keys():
            raise InputError("Quantus scores a map of the input for one class, so layer= and against= do not apply.")
        method_named(method, given)
        module = _required(model, "Give Quantus")
        run = module._decide(module._time_first(_floats(inputs)))
        name = chosen_for(method, run, None, module._time_axis is None)
        target = indices(targets, "targets", len(inputs), run.scores.shape[1])
        values = METHODS[name].attribute(run, Margin(run, target), **given).values
        values = values.sum(0) if module._time_axis is None else np.moveaxis(values, 0, module._time_axis or 1)
        return values.reshape(np.shape(inputs))

    return explain_func


def _floats(x: Any) -> Tensor:
    """A copy of `x` in float32, or in float64 if it has that."""
    values = as_array(x)
    return torch.tensor(values, dtype=torch.float64 if values.dtype == np.float64 else torch.float32)


def _required(module: Any, advice: str) -> BatchFirst:
    """`module`, once it is known to be a BatchFirst."""
    if not isinstance(module, BatchFirst):
        raise InputError(f"{advice} snn_tsa.interop.BatchFirst(model, x), or it takes the steps for samples.")
    return module
