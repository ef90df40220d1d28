"""Runs of a model as its owner makes them, for `check` and `compare`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from snn_tsa.capture.decision import SQUASHES, Decision
from snn_tsa.capture.model import Weights, contents_of, tensors_of
from snn_tsa.capture.options import RunOptions
from snn_tsa.capture.rest import Copy, in_mode
from snn_tsa.capture.sandbox import Layout, Sandbox
from snn_tsa.capture.settings import seeded
from snn_tsa.engine.tensors import array
from snn_tsa.errors import InputError, SnnTsaError
from snn_tsa.tape.entries import Call, Operand
from snn_tsa.tape.flow import Flow
from snn_tsa.tape.log import Stopped
from snn_tsa.tape.torch_internals import buffers_of


class TrainingPass(NamedTuple):
    """What one pass forward and back in train mode gave.

    Attributes:
        sizes: The root mean square of each parameter's gradient, or None if the graph does not lead to it.
        statistics: The means and variances that were seen by batch norms which had seen no data before.
        error: Why autograd failed, if it did.
    """

    sizes: dict[str, float | None]
    statistics: Weights
    error: str | None = None


@dataclass(frozen=True)
class Untaped:
    """Runs copies of a model whose `layout` and `decision` are known. `by_spikes` says if its readout reads spikes."""

    sandbox: Sandbox
    layout: Layout
    decision: Decision
    by_spikes: bool

    def output(self, samples: np.ndarray, at_rest: bool) -> np.ndarray:
        """The result [time, batch, outputs] that holds the decision: from rest, or from the state that was left."""
        with self.sandbox.running(self.layout, samples, at_rest) as ran, seeded(self.sandbox.options.seed):
            return array(self._result(ran, samples).double())

    def discards(self, samples: np.ndarray, names: Sequence[str]) -> bool:
        """Whether the model is shown to discard the state in these modules by itself, which takes one step.

        That state is filled with NaN. It is discarded if each module is free of NaN after its first call.
        """
        is_clean: dict[nn.Module, bool] = {}

        def after(module: nn.Module, *_: Any) -> None:
            is_clean.setdefault(module, not any(state.isnan().any() for state in _states(module)))
            if len(is_clean) == len(names):
                raise Stopped

        with self.sandbox.running(self.layout, samples, at_rest=False) as ran, seeded(0), suppress(Stopped):
            for name in names:
                for state in _states(ran.modules[name]):
                    state.fill_(torch.nan)
                ran.modules[name].register_forward_hook(after)
            self._result(ran, samples)
        return sum(is_clean.values()) == len(names)

    def training_pass(self, samples: np.ndarray) -> TrainingPass:
        """The gradient of a random mix of each sample's outputs, which stands for any loss on them."""
        with self.sandbox.running(self.layout, samples) as ran, seeded(self.sandbox.options.seed), torch.enable_grad():
            in_mode(ran.modules, training=True)
            new = {name: module for name, module in ran.modules.items() if _is_new_norm(module)}
            for norm in new.values():
                vars(norm)["momentum"] = None  # It then keeps the plain average.
            parameters = {
                name: values.requires_grad_()
                for name, values in tensors_of(ran.modules)
                if isinstance(values, nn.Parameter) and values.is_floating_point()
            }
            result = self._result(ran, samples)
            statistics = {name: values for name, values in tensors_of(new) if ".running_" in name}
            try:
                if parameters and result.requires_grad:
                    (result.mean(0) * torch.randn(result.shape[1:]).to(result)).mean().backward()
            except RuntimeError as error:
                return TrainingPass({}, statistics, str(error))
        return TrainingPass({name: _size(values.grad) for name, values in parameters.items()}, statistics)

    def _result(self, ran: Copy, samples: np.ndarray) -> Tensor:
        sandbox = self.sandbox
        decision = self.decision
        assert decision.result is not None
        inputs = sandbox.inputs(self.layout, samples)
        results = sandbox.call_model(ran.model, self.layout, inputs, samples, sandbox.options.scores)
        snapshots = results[decision.result]
        if decision.signal == "spikes" and not self.by_spikes:  # The membranes come after the spikes.
            shape = snapshots[0].operand.shape
            snapshots = [other for other in results if other[0].operand.shape == shape][-1]
        return decision.series(snapshots, len(samples)).values.flatten(2)


def _states(module: nn.Module) -> list[Tensor]:
    """The tensors in a module that could be state."""
    return [
        value
        for _, value in contents_of(module)
        if type(value) is Tensor and value.ndim > 1 and value.is_floating_point() and not value.is_sparse
    ]


def _is_new_norm(module: nn.Module) -> bool:
    """Whether this is a batch norm that still has the statistics that it was made with."""
    means, variances = map(buffers_of(module).get, ("running_mean", "running_var"))
    return means is not None and variances is not None and not means.any() and bool((variances == 1).all())


def _size(gradient: Tensor | None) -> float | None:
    return None if gradient is None else float(gradient.to_dense().double().square().mean().sqrt())


RECTIFIERS = ("relu", "hardtanh", "clamp", "clamp_min")
"""The operations that a conversion replaces by neurons."""
TRIAL_STEPS = 4
"""A spiking model of one step may need some calls before its input reaches a threshold."""


def is_ann(model: Any, x: np.ndarray) -> bool:
    """Whether `model` takes `x` as a plain batch, and holds nothing that depends on it against a threshold."""
    if not callable(model) or isinstance(model, type) or x.ndim < 2:
        return False
    sandbox = Sandbox(model, x, RunOptions())
    layout = Layout(None, True, TRIAL_STEPS)
    try:
        taped = sandbox.taped(layout, sandbox.inputs(layout, slice(2)), np.arange(len(x))[:2], calls=TRIAL_STEPS)
    except SnnTsaError:
        return False
    return taped.returns_signal and not Flow(taped.tape.entries, getattr(torch, sandbox.dtype)).crossings


def activations_of(model: Any, x: np.ndarray, samples: slice) -> list[np.ndarray]:
    """Run some `samples` of `x`. Gives the activations in order, the output, and the output before a final squash.

    Each is [batch, neurons].
    """
    numbers = np.arange(len(x))[samples]
    taped = Sandbox(model, x, RunOptions()).taped(Layout(None, False, 1), x[None, samples], numbers)
    results = [snapshots[0].operand for snapshots in taped.results]
    if len(results) != 1 or len(results[0].place) != len(numbers):
        raise InputError("A model without spikes must return one tensor, with the scores [batch, outputs].")
    output = logits = results[0]
    activations: dict[Operand, None] = {}
    for call in taped.tape.entries:
        if type(call) is not Call:
            continue
        if call.name in RECTIFIERS and call.result.shape[:1] == numbers.shape:
            activations.pop(call.args[0], None)  # A ReLU that is then clipped is one activation.
            activations[call.result] = None
        elif call.name in SQUASHES and call.result.values.ravel().equal(output.values.ravel()):
            logits = call.args[0]
    return [array(each.values).reshape(len(numbers), -1) for each in (*activations, output, logits)]
