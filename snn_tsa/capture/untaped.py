"""Runs of a model as its owner makes them, for `check` and `compare`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from snn_tsa.capture.decision import Decision
from snn_tsa.capture.driver import Driver, Layout, results_in
from snn_tsa.capture.model import Copies, modules_of, tensors_of, walk
from snn_tsa.capture.options import RunOptions
from snn_tsa.capture.samples import series_at
from snn_tsa.capture.sandbox import Copy, seeded, set_mode
from snn_tsa.engine.tensors import array
from snn_tsa.errors import InputError, SnnTsaError
from snn_tsa.tape.entries import is_signal
from snn_tsa.tape.flow import Flow
from snn_tsa.tape.log import Stopped


class TrainingPass(NamedTuple):
    """What one pass forward and back in train mode gave.

    Attributes:
        sizes: The root mean square of each parameter's gradient, or None if the graph does not lead to it.
        statistics: The means and variances that were seen by batch norms which had seen no data before.
        error: Why autograd failed, if it did.
    """

    sizes: dict[str, float | None]
    statistics: dict[str, Tensor]
    error: str | None = None


@dataclass(frozen=True)
class Untaped:
    """Runs copies of a model whose `layout` and `decision` are known. `by_spikes` says if its readout reads spikes."""

    driver: Driver
    layout: Layout
    decision: Decision
    by_spikes: bool

    @property
    def cleared(self) -> list[str]:
        """Where state was left over, named as the layers are: without the variable of a function's only module."""
        driver = self.driver
        path = next((path for path, value in walk(driver.model) if value is driver.modules.get("", self)), ())
        return [name.removeprefix(".".join(map(str, path)) + ".") for name in driver.sandbox.cleared]

    def output(self, samples: np.ndarray, left: Any = None) -> np.ndarray:
        """The result [time, batch, outputs] that holds the decision: from rest, or from the state `left` in a model."""
        driver = self.driver if left is None else self._driver_of(left)
        with driver.running(self.layout, samples) as ran, seeded(driver.options.seed):
            return array(self._result(ran, samples).double())

    def discards(self, samples: np.ndarray, left: Any, names: Sequence[str]) -> bool:
        """Whether the model `left` is shown to discard the state in these modules by itself, which takes one step.

        That state is filled with NaN. It is discarded if each module is free of NaN after its first call.
        """
        waiting = set(names)

        def after(name: str, module: nn.Module, *_: Any) -> None:
            if any(state.isnan().any() for state in _states(module)):
                raise Stopped
            waiting.discard(name)
            if not waiting:
                raise Stopped

        with self._driver_of(left).running(self.layout, samples) as ran, seeded(0), suppress(Stopped):
            for name in names:
                for state in _states(ran.modules[name]):
                    state.fill_(torch.nan)
                ran.modules[name].register_forward_hook(partial(after, name))
            self._result(ran, samples)
        return not waiting

    def _driver_of(self, left: Any) -> Driver:
        """A Driver whose copies of the model are in eval mode, but not at rest."""
        driver = copy(self.driver)
        sandbox = driver.sandbox = copy(driver.sandbox)
        with torch.inference_mode(False):
            sandbox.model, sandbox.states = Copies().of_model(left), {}
        sandbox.modules = modules_of(sandbox.model)
        set_mode(sandbox.modules, training=False)
        return driver

    def training_pass(self, samples: np.ndarray) -> TrainingPass:
        """The gradient of a random mix of each sample's outputs, which stands for any loss on them."""
        seed = self.driver.options.seed
        with self.driver.running(self.layout, samples) as ran, seeded(seed), torch.enable_grad():
            set_mode(ran.modules, training=True)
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
                if result.requires_grad:
                    (result.mean(0) * torch.randn(result.shape[1:]).to(result)).mean().backward()
            except RuntimeError as error:
                return TrainingPass({}, statistics, str(error))
        return TrainingPass({name: _size(values.grad) for name, values in parameters.items()}, statistics)

    def _result(self, ran: Copy, samples: np.ndarray) -> Tensor:
        driver, decision = self.driver, self.decision
        assert decision.result is not None
        inputs = driver.inputs(self.layout)[:, samples]
        results = driver.call_model(ran.model, self.layout, inputs, samples, driver.options.scores)
        marks = results[decision.result]
        if decision.signal == "spikes" and not self.by_spikes:  # The membranes come after the spikes.
            shape = marks[0].operand.place.shape
            marks = [other for other in results if other[0].operand.place.shape == shape][-1]
        return series_at(marks, decision.place, len(samples), decision.time).values.flatten(2)


def _states(module: nn.Module) -> list[Tensor]:
    """The tensors in a module that could be state."""
    tensors = (value for _, value in walk(module) if isinstance(value, Tensor) and not isinstance(value, nn.Parameter))
    return [value for value in tensors if value.ndim > 1 and value.is_floating_point() and not value.is_sparse]


def _is_new_norm(module: nn.Module) -> bool:
    """Whether this is a batch norm that still has the statistics that it was made with."""
    means, variances = (module._buffers.get(name) for name in ("running_mean", "running_var"))
    return means is not None and variances is not None and not means.any() and bool((variances == 1).all())


def _size(gradient: Tensor | None) -> float | None:
    return None if gradient is None else float(gradient.to_dense().double().square().mean().sqrt())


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
