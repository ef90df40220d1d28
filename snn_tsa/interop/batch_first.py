"""A spiking model as the plain classifier that Captum and Quantus expect."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from typing_extensions import Unpack

from snn_tsa.capture.options import RunArguments, run_options, with_run_options
from snn_tsa.engine.tensors import array
from snn_tsa.errors import InputError, UnsupportedModelError
from snn_tsa.methods.gradient import surrogate_slopes
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import Model, check_model, open_runner
from snn_tsa.values.arguments import as_array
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

    @with_run_options(but=("seed", "silence"))
    def __init__(
        self,
        model: Model,
        x: Any,
        *,
        at: int = -1,
        **options: Unpack[RunArguments],
    ) -> None:
        super().__init__()
        running = run_options(options)
        check_model(model, running)
        if np.ndim(at) or isinstance(at, str):
            raise InputError("at must be one step for all samples, because Captum and Quantus regroup them.")
        self._runner = open_runner(model, x, running, 3)
        self._example, self._time_axis = self._runner.run(self._runner.batches[0], at), self._runner.time_axis
        if self._runner.draws:
            raise UnsupportedModelError(
                "The model draws its spikes inside forward. Take r = snn_tsa.record(model, x), and pass r.network "
                "and r.inputs."
            )
        self._steps = len(self._example.inputs)
        self._shape = self._from_layout(torch.empty(np.shape(x), device="meta")).shape[1:]
        self.weights = nn.ModuleList(map(_Weight, self._example.weights))
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        return _Scores.apply(self._time_first(x), self)

    def __deepcopy__(self, memo: dict[int, Any]) -> "BatchFirst":
        """A copy with weights of its own, as Quantus's randomisation needs. The user's model is not copied."""
        memo |= {id(shared): shared for shared in (self._runner, self._example)}
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(deepcopy(vars(self), memo))
        return twin

    def _from_layout(self, x: Tensor) -> Tensor:
        """From the model's layout to this module's, or back."""
        return x.transpose(0, 1) if self._time_axis == 0 else x

    def _time_first(self, x: Tensor) -> Tensor:
        """A batch-first input as [time, batch, ...]."""
        if x.shape[1:] == (1, *self._shape):
            x = x[:, 0]
        if x.shape[1:] != self._shape:
            raise InputError(
                f"This module takes the batch first, as in {(self._example.inputs.shape[1], *self._shape)}, but got "
                f"{tuple(x.shape)}. For time-first input pass x.transpose(0, 1); in Quantus, channel_first=True too."
            )
        return x.expand(self._steps, *x.shape) if self._time_axis is None else x.movedim(self._time_axis or 1, 0)

    def _decide(self, inputs: Tensor) -> Run:
        """The decisions on `inputs` [time, batch, ...], with the weights as they are now."""
        example = self._example.with_weights([array(weight) for weight in self.weights.parameters()])
        return example.rerun(as_array(inputs).astype(example.inputs.dtype), np.zeros(inputs.shape[1], int))


class _Scores(torch.autograd.Function):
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
