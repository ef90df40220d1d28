"""The readout that a user gives as a torch function of the output layer's spikes and membranes."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snn_tsa.engine.tensors import array
from snn_tsa.errors import InputError
from snn_tsa.values.readouts import FUNCTION, Activity, Readout, Slopes


class FunctionReadout(Readout):
    """Where the function is not linear, its tangent stands for it, and the intercept is a constant."""

    name = FUNCTION

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def scores(self, activity: Activity) -> np.ndarray:
        samples, parts = zip(*((rows, array(scores)) for rows, _, scores in self._calls(activity, False)), strict=True)
        return np.concatenate(parts).astype(activity.membranes.dtype)[np.argsort(np.concatenate(samples))]

    def slopes(self, activity: Activity, weights: np.ndarray, *, surrogate: bool) -> Slopes:
        both = np.zeros((2, *activity.membranes.shape), activity.membranes.dtype)
        constant = np.zeros(len(weights))
        for rows, given, scores in self._calls(activity, True):
            if not scores.requires_grad:
                raise InputError("The readout function must compute its scores by differentiable torch operations.")
            (slopes,) = torch.autograd.grad(scores, given, torch.from_numpy(weights[rows]).to(scores))
            both[:, activity.first : activity.first + given.shape[1], rows] = array(slopes)
            constant[rows] = (array(scores) * weights[rows]).sum(1) - array((slopes * given).nansum((0, 1, 3)))
        return Slopes(None if activity.spikes is None else both[0], both[1], constant)

    def spread(self, activity: Activity, weights: np.ndarray) -> np.ndarray:
        """The function's gradient, summed over steps and scaled to a maximum of 1."""
        totals = sum(part.sum(0) for part in self.slopes(activity, weights, surrogate=False)[:2] if part is not None)
        return totals / np.maximum(np.abs(totals).max(1, keepdims=True), np.finfo(np.float32).tiny)

    def _calls(self, activity: Activity, differentiable: bool) -> Iterator[tuple[np.ndarray, Tensor, Tensor]]:
        """Call the function once for each group of samples that share their `at`."""
        spikes = np.full_like(activity.membranes, np.nan) if activity.spikes is None else activity.spikes
        for at in np.unique(activity.at):
            rows = np.flatnonzero(activity.at == at)
            steps = slice(activity.first, at + 1)
            with torch.inference_mode(False), torch.enable_grad():
                both = np.stack([spikes[steps, rows], activity.membranes[steps, rows]])
                given = torch.from_numpy(both).requires_grad_(differentiable)
                try:
                    scores = torch.as_tensor(self.function(*given.clone()))
                except Exception as error:
                    raise InputError(
                        f"The readout function failed on torch tensors of spikes and membranes, each of shape "
                        f"{both.shape[1:]}: {type(error).__name__}: {error}"
                    ) from error
            if activity.spikes is None and scores.isnan().any():
                raise InputError(
                    "The output is a head, which has no spikes. The readout function must read its membranes."
                )
            if scores.ndim != 2 or len(scores) != len(rows) or not scores.isfinite().all():
                raise InputError(
                    f"The readout function must return finite scores of shape [batch, classes]. For a batch of "
                    f"{len(rows)} it returned the shape {tuple(scores.shape)}."
                )
            yield rows, given, scores
