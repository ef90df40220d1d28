"""A spiking model as the plain classifier that Captum and Quantus expect."""

from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import Tensor, nn

from snn_tsa.analysis.explain import on_any
from snn_tsa.capture.driver import Calling
from snn_tsa.capture.readout_names import Readout
from snn_tsa.engine import simulate
from snn_tsa.engine.tensors import array
from snn_tsa.errors import InputError, UnsupportedModelError
from snn_tsa.runs.decision import Decision, Recorded
from snn_tsa.runs.subjects import Subject, check_call
from snn_tsa.values.arguments import as_array, indices, time_first
from snn_tsa.values.network import Network
from snn_tsa.values.network.operations import Conv, Linear, Operation


class BatchFirst(nn.Module):
    """A module that takes a batch-first input and gives class scores [batch, classes], from zero state each time.

    Time-first input becomes [batch, time, ...]; any other layout stays as it is. The gradient is that of the method
    "gradient". The weights are copies, so no tool can change `model`.

    It also takes the input with an axis of size 1 after the batch, which Quantus reads as a picture of one channel.

    Args:
        model: A torch module or a Network.
        x: An input as `explain` takes it. The other arguments are also those of `explain`, with one `at` for all.
    """

    def __init__(
        self,
        model: nn.Module | Network,
        x: Any,
        *,
        readout: Readout = "auto",
        at: int = -1,
        time_axis: int | None = 0,
        steps: int | None = None,
        loop: bool | None = None,
        forward_kwargs: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        calling = Calling(time_axis, steps, loop, forward_kwargs)
        check_call(model, calling, readout)
        if np.ndim(at):
            raise InputError("at must be one step for all samples, because Captum and Quantus regroup them.")

        def first(subject: Subject) -> tuple[Decision, int | None]:
            return subject.decide(subject.batches(2)[0], at), subject.time_axis

        self._example, self._time_axis = on_any(first, model, x, calling, readout)
        seen = self._example.inputs
        given = time_first(as_array(x), self._time_axis, len(seen))[:, : seen.shape[1]]
        if not np.array_equal(given.astype(seen.dtype), seen):
            raise UnsupportedModelError(
                "The model draws its spikes inside forward. Take r = snn_tsa.record(model, x), and pass r.network "
                "and r.inputs."
            )
        self._at, self._steps = at, len(seen)
        self._shape = self._from_layout(torch.empty(np.shape(x), device="meta")).shape[1:]
        connections = self._example.recording.network.connections if isinstance(self._example, Recorded) else ()
        self.weights = nn.ModuleList(
            _Weight(step.weight) for c in connections for step in c.operations if _learned(step)
        )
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
                f"This module takes the batch first, as in {(self._example.inputs.shape[1], *self._shape)}, but got "
                f"{tuple(x.shape)}. For time-first input pass x.transpose(0, 1); in Quantus, channel_first=True too."
            )
        return x.expand(self._steps, *x.shape) if self._time_axis is None else x.movedim(self._time_axis or 1, 0)

    def _decide(self, inputs: Tensor) -> Decision:
        """The decisions on `inputs` [time, batch, ...], with the weights as they are now."""
        values, example = as_array(inputs).astype(self._example.inputs.dtype), self._example
        if not isinstance(example, Recorded):
            return example.on(values, np.zeros(values.shape[1], int))
        weights, network = self.weights.parameters(), example.recording.network

        def current(step: Operation) -> Operation:
            return replace(step, weight=array(next(weights))) if _learned(step) else step

        connections = tuple(replace(c, operations=tuple(map(current, c.operations))) for c in network.connections)
        recording = simulate(replace(network, connections=connections), values, device=example.device)
        return Recorded(
            recording, example.readout, indices(self._at, "at", values.shape[1], len(values)), example.device
        )


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, module: BatchFirst) -> Tensor:
        ctx.decision = module._decide(inputs)
        return torch.tensor(ctx.decision.scores, device=inputs.device)

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor, None]:
        return torch.tensor(ctx.decision.gradient(array(weights)), device=weights.device), None


class _Weight(nn.Module):
    """One learned weight, where Quantus's randomisation can find it and draw it anew, as torch would."""

    def __init__(self, weight: np.ndarray) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(weight), requires_grad=False)

    def reset_parameters(self) -> None:
        nn.init.kaiming_uniform_(self.weight, a=5**0.5)


def _learned(operation: Operation) -> TypeGuard[Conv | Linear]:
    return operation.learned
