"""A run with gradients of a model that cannot be traced, and what in it is the model's output."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from snn_tsa.capture.driver import Driver, ModelFailed
from snn_tsa.capture.hooks import results_in
from snn_tsa.capture.neurons import kind_of, neurons_of
from snn_tsa.capture.wiring import STATE_HINT
from snn_tsa.errors import InputError, UnsupportedModelError

WHOLE_SEQUENCE = {"LeakyParallel", "StateLeaky", "LinearLeaky", "AssociativeLeaky"}
"""snnTorch's neurons that take all steps in one call."""


@dataclass(frozen=True)
class FreeRun:
    """`x` is [time, batch, ...]. `calls` holds copies of each neuron's outputs, with the last neuron called last.

    `origins` are the nodes of autograd's graph that stand for that last neuron's outputs.
    """

    x: Tensor
    outputs: list[Any]
    calls: dict[nn.Module, list[tuple[Tensor, ...]]]
    origins: list[Any]
    stepwise: bool

    def activity(self, steps: int) -> list[Tensor]:
        """The last neuron's outputs as [time, batch, n]. Of a module that serves several layers, the last layer's."""
        module, calls = list(self.calls.items())[-1]
        if kind_of(module) in WHOLE_SEQUENCE:
            return [part.flatten(2) for part in calls[-1]]
        if len(calls) % steps:
            raise UnsupportedModelError(f"A {type(module).__name__} was called {len(calls)} times for {steps} steps.")
        each = len(calls) // steps
        return [torch.stack(parts).flatten(2) for parts in zip(*calls[each - 1 :: each], strict=True)]

    def head(self, steps: int, time_axis: int | None) -> Tensor | None:
        """The result that is computed from the last neuron's activity, if there is one, as [time, batch, n].

        Scores have one step. A result that covers only some of the steps is given as it is.
        """
        each = [results_in(output, 0 if self.stepwise else steps) for output in self.outputs]
        results = [[part for result in parts for part in result] for parts in zip(*each, strict=False)]
        own, plain = self.activity(steps), False
        others: list[tuple[Tensor, list[Tensor]]] = []
        for parts in results:
            whole = torch.stack(parts) if self.stepwise or len(parts) > 1 else parts[0]
            result = self._laid_out(whole, steps, time_axis) if _made_from(whole, self.origins) else None
            if result is None:
                continue
            follows = plain or bool(others)  # Then a last step is a state that is handed back.
            if any(torch.equal(result, s) or (follows and torch.equal(result, s[-1:])) for s in own):
                plain = True
            else:
                others.append((result, parts))
        # One number for each sample, beside wider results, is a statistic.
        others = [other for other in others if other[0].shape[2] > 1] or ([] if plain else others)
        final = (r for r, parts in others if not any(o is not r and _made_from(o, parts) for o, _ in others))
        return next(final, others[0][0] if others else None)

    def _laid_out(self, result: Tensor, steps: int, time_axis: int | None) -> Tensor | None:
        batch = self.x.shape[1]
        if result.ndim <= 2 and not self.stepwise:
            return result.reshape(1, batch, -1) if len(result) == batch else None
        time_first = result.shape[1] == batch
        if time_first and len(result) == batch > 1 and time_axis != 0 and not self.stepwise:
            # The shape cannot tell, but a sample depends on itself alone.
            (slope,) = torch.autograd.grad(result[0].sum(), self.x, retain_graph=True, allow_unused=True)
            time_first = slope is None or bool(slope[:, 1:].any())
        if not time_first:
            result = result.movedim(min(time_axis or 1, result.ndim - 1), 0)
        return result.reshape(len(result), batch, -1) if result.shape[1] == batch else None


def _made_from(result: Tensor, sources: list[Any]) -> bool:
    if not result.requires_grad or not sources:
        return False
    slopes = torch.autograd.grad(result.sum(), sources, retain_graph=True, allow_unused=True)
    return any(slope is not None for slope in slopes)


def run_freely(driver: Driver, given: np.ndarray, stepwise: bool) -> FreeRun:
    """Run `given` [time, batch, ...]. Call this with gradients enabled."""

    def work() -> FreeRun:
        calls: dict[nn.Module, list[tuple[Tensor, ...]]] = {}
        origins: dict[nn.Module, list[Any]] = {}

        def keep(module: Any, args: Any, output: Any) -> None:
            parts = [result[0] for result in results_in(output, 0)]
            if len(parts) == 1 and isinstance(getattr(module, "mem", None), Tensor):
                parts.append(module.mem)
            calls[module] = [*calls.pop(module, []), tuple(part.clone() for part in parts)]
            edges = [torch.autograd.graph.get_gradient_edge(part) for part in parts if part.requires_grad]
            origins.setdefault(module, []).extend(edges)

        for neuron in neurons_of(driver.model).values():
            neuron.register_forward_hook(keep)  # The loan takes the hook away.
        x, axis = driver.tensor(given).requires_grad_(), driver.calling.time_axis
        arguments = x if stepwise else [x[0] if axis is None else x.movedim(0, axis)]
        outputs = [driver.call(argument.clone(memory_format=torch.contiguous_format)) for argument in arguments]
        if not calls:
            raise UnsupportedModelError("The model has no spiking layer: no snnTorch neuron was called.")
        return FreeRun(x, outputs, calls, origins[list(calls)[-1]], stepwise)

    return driver.run(work, given.shape[1], stepwise)


@torch.inference_mode(False)
@torch.enable_grad()
def takes_steps(driver: Driver, given: np.ndarray) -> bool:
    """Whether the model wants one step a call. If so, it must carry its state from call to call by itself."""
    stepwise = _loops_outside(driver, given) if driver.calling.loop is None else driver.calling.loop
    if stepwise:
        run = run_freely(driver, np.ones_like(given[[0, 0]]), True)
        membranes = [(calls[len(calls) // 2 - 1][-1], calls[-1][-1]) for calls in run.calls.values()]
        if all(torch.equal(*pair) for pair in membranes) and any(first.any() for first, _ in membranes):
            raise InputError(f"The model's neurons start afresh at each call. {STATE_HINT}")
    return stepwise


def _loops_outside(driver: Driver, given: np.ndarray) -> bool:
    try:
        calls = run_freely(driver, given, False).calls
    except ModelFailed:
        if driver.steps is None:
            raise
        return True
    fewest = min((len(c) for module, c in calls.items() if kind_of(module) not in WHOLE_SEQUENCE), default=None)
    return fewest is not None and driver.steps is not None and fewest <= 2 and fewest < driver.steps
