"""The decisions of a model that cannot be traced, with gradients from autograd and the model's own surrogate."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from snn_tsa.capture.driver import Driver, ModelFailed
from snn_tsa.capture.model import own_readout
from snn_tsa.capture.neurons import kind_of, neurons_of
from snn_tsa.capture.watch import results_in
from snn_tsa.decisions.decision import Decision
from snn_tsa.decisions.verdict import Verdict
from snn_tsa.errors import InputError, UnsupportedModelError, warn
from snn_tsa.network.readouts import Readout
from snn_tsa.simulation.tensors import array

WHOLE_SEQUENCE = {"LeakyParallel", "StateLeaky", "LinearLeaky", "AssociativeLeaky"}
"""snnTorch's neurons that take all steps in one call."""


@dataclass(frozen=True)
class _Run:
    """One run with gradients. `calls` holds each neuron's outputs call by call, in the order of last calls."""

    x: Tensor
    outputs: list[Any]
    calls: dict[nn.Module, list[tuple[Tensor, ...]]]


@dataclass(frozen=True)
class Untraced(Decision):
    """`given` is the input as [time, batch, ...]. A static input to a model's own loop is one step."""

    driver: Driver
    stepwise: bool
    given: np.ndarray
    readout: Readout
    at: np.ndarray

    @property
    def inputs(self) -> np.ndarray:
        return self.given

    @property
    def verdict(self) -> Verdict:
        return self._outcome[0]

    def gradient(self, weights: np.ndarray, layer: str | None = None) -> np.ndarray:
        if layer is not None:
            raise UnsupportedModelError("layer= needs a model that can be traced, and this one cannot be.")
        verdict, x, activity = self._outcome
        seeds = verdict.seeds(weights, surrogate=True)[:2]
        with torch.inference_mode(False), torch.enable_grad():
            total = sum(
                (values * torch.from_numpy(np.array(seed)).to(values)).sum()
                for values, seed in zip(activity, seeds, strict=True)
                if values is not None and seed is not None
            )
            assert isinstance(total, Tensor)
            found = (
                torch.autograd.grad(total, x, retain_graph=True, allow_unused=True)[0] if total.requires_grad else None
            )
        causes = "Drawing spikes inside forward, a hard threshold and surrogate_disable=True all cut the gradient."
        if found is None:
            raise UnsupportedModelError(f"The model cannot be traced, and has no gradient by its input. {causes}")
        if not found.any():
            warn(f"The gradient is zero everywhere, so the map is empty. {causes}")
        return array(found)

    def on(self, inputs: np.ndarray, samples: np.ndarray | None = None) -> "Untraced":
        return replace(self, given=inputs, at=self.at if samples is None else self.at[samples])

    @cached_property
    @torch.inference_mode(False)
    @torch.enable_grad()
    def _outcome(self) -> tuple[Verdict, Tensor, tuple[Tensor | None, Tensor]]:
        run = _run(self.driver, self.given, self.stepwise)
        batch, static = self.given.shape[1], self.driver.calling.time_axis is None and not self.stepwise
        neuron, last = list(run.calls.items())[-1]
        steps = min(map(len, run.calls.values())) if static else len(self.given)
        sequences = [s for module, calls in run.calls.items() for s in _sequences(module, calls, steps)]
        own = _sequences(neuron, last, steps)
        spikes, membranes = own[0], own[-1]
        readout = self.readout if self.readout != "auto" else own_readout(self.driver.model)
        resets = int(getattr(neuron, "reset_mechanism_val", 0)) != 2
        fires = resets and bool(torch.as_tensor(getattr(neuron, "threshold", 1.0)).min() < 100)
        default, at = "count" if fires else "membrane", np.full(batch, steps - 1) if static else self.at

        # A result that is no neuron's own activity is a head, or the scores themselves.
        results = _results(run.outputs, self.stepwise, steps, batch, self.driver.calling.time_axis)
        extra = next((r for r in results if not _is_state(r, sequences, first=r is results[0])), None)
        head: Tensor | None = None
        if extra is not None and len(extra) == steps:
            head, default = extra, "mean"
        elif extra is not None and (readout is None or extra.shape[2] != membranes.shape[2]):
            if readout is not None or (at != steps - 1).any():
                raise InputError(
                    "This model cannot be traced and returns its scores, so readout= and at= do not apply."
                )
            head, default, at = extra, "membrane", np.zeros_like(at)
        activity = (spikes[: at.max() + 1], membranes[: at.max() + 1]) if head is None else (None, head[: at.max() + 1])
        verdict = Verdict(
            readout or default, None if activity[0] is None else array(activity[0]), array(activity[1]), at
        )
        return verdict, run.x, activity


def takes_steps(driver: Driver, given: np.ndarray) -> bool:
    """Whether the model wants one step a call."""
    if driver.calling.loop is not None:
        return driver.calling.loop
    try:
        calls = _run(driver, given, False).calls
    except ModelFailed:
        if driver.steps is None:
            raise
        return True
    fewest = min((len(c) for module, c in calls.items() if kind_of(module) not in WHOLE_SEQUENCE), default=None)
    return fewest is not None and driver.steps is not None and fewest <= 2 and fewest < driver.steps


def _run(driver: Driver, given: np.ndarray, stepwise: bool) -> _Run:
    def work() -> _Run:
        calls: dict[nn.Module, list[tuple[Tensor, ...]]] = defaultdict(list)

        def keep(module: nn.Module, args: Any, output: Any) -> None:
            parts = [result[0] for result in results_in(output, 0)]
            if len(parts) == 1 and isinstance(getattr(module, "mem", None), Tensor):
                parts.append(module.mem)  # type: ignore[arg-type]
            calls[module] = [*calls.pop(module, []), tuple(part.clone() for part in parts)]

        for neuron in neurons_of(driver.model).values():
            neuron.register_forward_hook(keep)  # The loan takes the hook away.
        with torch.inference_mode(False), torch.enable_grad():
            x = driver.tensor(given).requires_grad_()
            if stepwise:
                outputs = [driver.call(frame.clone()) for frame in x]
            else:
                axis = driver.calling.time_axis
                outputs = [
                    driver.call(
                        (x[0] if axis is None else x.movedim(0, axis)).clone(memory_format=torch.contiguous_format)
                    )
                ]
        if not calls:
            raise UnsupportedModelError("The model has no spiking layer: no snnTorch neuron was called.")
        return _Run(x, outputs, dict(calls))

    return driver.run(work, given.shape[1], stepwise)


def _sequences(module: nn.Module, calls: list[tuple[Tensor, ...]], steps: int) -> list[Tensor]:
    """A neuron's outputs as [time, batch, n]. Of a module that serves several layers, the last layer's."""
    if kind_of(module) in WHOLE_SEQUENCE:
        return [part.flatten(2) for part in calls[-1]]
    if len(calls) % steps:
        raise UnsupportedModelError(
            f"A {type(module).__name__} neuron was called {len(calls)} times for {steps} steps."
        )
    each = len(calls) // steps
    return [torch.stack(parts).flatten(2) for parts in zip(*calls[each - 1 :: each], strict=True)]


def _results(outputs: list[Any], stepwise: bool, steps: int, batch: int, time_axis: int | None) -> list[Tensor]:
    """What the model returned, each as [time, batch, n], with one step if it has no time axis."""
    if stepwise:
        each = [[result[0] for result in results_in(output, 0)] for output in outputs]
        found = [torch.stack(parts) for parts in zip(*each, strict=False)]
    else:
        found = [torch.stack(result) if len(result) > 1 else result[0] for result in results_in(outputs[0], steps)]
        found = [r[None] if r.ndim == 2 else r for r in found if r.ndim > 1]
        moves = [(0, r) if r.shape[:2] in ((steps, batch), (1, batch)) else (time_axis or 1, r) for r in found]
        found = [r.movedim(min(axis, r.ndim - 1), 0) for axis, r in moves]
    return [r.flatten(2) for r in found if r.ndim > 2 and r.shape[1] == batch and r.is_floating_point()]


def _is_state(result: Tensor, sequences: list[Tensor], *, first: bool) -> bool:
    """Whether a result is a neuron's activity, or its last state handed back after the output proper."""
    return any(torch.equal(result, s) or (not first and torch.equal(result, s[-1:])) for s in sequences)
