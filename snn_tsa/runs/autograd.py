"""The decisions of a model that cannot be traced, with gradients from autograd and the model's own surrogate."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from snn_tsa.capture.driver import Driver
from snn_tsa.capture.model import readout_for
from snn_tsa.capture.readout_names import NOT_TO_BE_REACHED, Readout
from snn_tsa.engine.tensors import array
from snn_tsa.errors import InputError, UnsupportedModelError, warn
from snn_tsa.runs.decision import Decision
from snn_tsa.runs.free_run import run_freely
from snn_tsa.runs.verdict import Verdict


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
        driver, batch = self.driver, self.given.shape[1]
        run, time_axis = run_freely(driver, self.given, self.stepwise), driver.calling.time_axis
        static = time_axis is None and not self.stepwise
        steps = min(map(len, run.calls.values())) if static else len(self.given)
        own, head = run.activity(steps), run.head(steps, time_axis)
        readout, at = readout_for(driver.model, self.readout), np.full(batch, steps - 1) if static else self.at

        spikes: Tensor | None = own[0]
        membranes, default = own[-1], _default_readout(list(run.calls)[-1])
        if head is not None and len(head) == steps:
            spikes, membranes, default = None, head, "mean"
        elif head is not None and (readout == "auto" or head.shape[2] != membranes.shape[2]):
            if len(head) > 1:
                raise UnsupportedModelError(f"The model returns {len(head)} of its {steps} steps. Pass readout=.")
            if readout != "auto" or (at != steps - 1).any():
                raise InputError(
                    "This model cannot be traced and returns its scores, so readout= and at= do not apply."
                )
            spikes, membranes, default, at = None, head, "membrane", np.zeros_like(at)
        spikes, membranes = None if spikes is None else spikes[: at.max() + 1], membranes[: at.max() + 1]
        sent = None if spikes is None else array(spikes)
        return (
            Verdict(default if readout == "auto" else readout, sent, array(membranes), at),
            run.x,
            (spikes, membranes),
        )


def _default_readout(neuron: nn.Module) -> str:
    resets = int(getattr(neuron, "reset_mechanism_val", 0)) != 2
    fires = torch.as_tensor(getattr(neuron, "threshold", 1.0)).min() < NOT_TO_BE_REACHED
    return "count" if resets and fires else "membrane"
