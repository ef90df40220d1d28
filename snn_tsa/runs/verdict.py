"""From the output layer's activity to class scores, and from weights on those scores back to that activity."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from snn_tsa.capture.readout_names import FUNCTION, Readout, covered, read, softmax, step_read
from snn_tsa.engine.tensors import array
from snn_tsa.errors import InputError


class Seeds(NamedTuple):
    """A weighted sum of scores as `<spikes, s> + <membranes, m> + constant`. None stands for zeros."""

    spikes: np.ndarray | None
    membranes: np.ndarray | None
    constant: np.ndarray | float = 0.0


@dataclass(frozen=True)
class Verdict:
    """An output layer's [time, batch, n] activity, read at the steps `at` [batch]. A head has no `spikes`."""

    readout: Readout
    spikes: np.ndarray | None
    membranes: np.ndarray
    at: np.ndarray
    offset: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.readout == FUNCTION:
            raise InputError("This network was traced with a readout function, which it cannot keep. Pass readout=.")
        if self.readout == "first-spike" and self.spikes is None:
            raise InputError("The output is a Linear head, which has no spikes, so 'first-spike' cannot read it.")

    @property
    def reads_spikes(self) -> bool:
        return self.readout in ("count", "first-spike") and self.spikes is not None

    @property
    def signal(self) -> np.ndarray:
        """What a named readout reads."""
        return self.spikes if self.reads_spikes and self.spikes is not None else self.membranes

    @cached_property
    def scores(self) -> np.ndarray:
        """[batch, classes]."""
        if isinstance(self.readout, str):
            return read(self.readout, self.signal, self.at) + self._offset
        parts = [(samples, array(scores)) for samples, _, scores in self._calls(differentiable=False)]
        scores = np.empty((len(self.at), parts[0][1].shape[1]), self.membranes.dtype)
        for samples, values in parts:
            scores[samples] = values
        return scores

    def margin_weights(self, target: np.ndarray, against: np.ndarray | None) -> np.ndarray:
        """The weights [batch, classes] that make `scores` the target's lead over the other classes."""
        classes = np.arange(self.scores.shape[1])
        chosen = classes == target[:, None]
        if against is not None:
            return chosen - (classes == against[:, None]).astype(self.scores.dtype)
        if len(classes) == 1:
            return chosen.astype(self.scores.dtype)
        return chosen - softmax(np.where(chosen, -np.inf, self.scores))

    def seeds(self, weights: np.ndarray, *, surrogate: bool) -> Seeds:
        """Write `(weights * scores).sum(1)` as a linear form of the activity."""
        if not isinstance(self.readout, str):
            return self._tangent(weights)
        signal, at = self.signal, self.at
        if self.readout in ("count", "mean"):
            seed = covered(len(signal), at) * (weights / (at[:, None] + 1) if self.readout == "mean" else weights)
        elif self.readout == "first-spike":
            seed = weights * self._first_spike_slopes(surrogate)
        else:
            seed = np.zeros_like(signal)
            np.put_along_axis(seed, step_read(self.readout, signal, at)[None], weights[None], 0)
        constant = (weights * self._offset).sum(1)
        return Seeds(seed, None, constant) if self.reads_spikes else Seeds(None, seed, constant)

    @property
    def _offset(self) -> np.ndarray | int:
        return self.offset if self.readout == "count" and self.offset is not None else 0

    def _first_spike_slopes(self, surrogate: bool) -> np.ndarray:
        """On paths the first spike carries the whole score. A gradient is what one spike more or less would change."""
        steps = covered(len(self.signal), self.at)
        fired = (self.signal != 0) & steps
        so_far = fired.cumsum(0)
        first = fired & (so_far == 1)
        size = np.where(fired.any(0), (self.signal * first).sum(0), 1)
        if not surrogate:
            return first * self.scores / size
        still_silent = ((so_far == 0) & steps)[::-1].cumsum(0)[::-1]
        return (still_silent + first * ((so_far == 1) & steps).sum(0)) / size

    def _tangent(self, weights: np.ndarray) -> Seeds:
        """A readout function, linearized. Where it is not linear, the constant is its tangent's intercept."""
        seeds = np.zeros((2, *self.membranes.shape), self.membranes.dtype)
        constant = np.zeros(len(self.at))
        for samples, activity, scores in self._calls(differentiable=True):
            if not scores.requires_grad:
                raise InputError("The readout function must compute its scores by differentiable torch operations.")
            slopes = torch.autograd.grad(scores, activity, torch.from_numpy(weights[samples]).to(scores))[0]
            seeds[:, : activity.shape[1], samples] = array(slopes)
            constant[samples] = (array(scores) * weights[samples]).sum(1) - array((slopes * activity).nansum((0, 1, 3)))
        return Seeds(None if self.spikes is None else seeds[0], seeds[1], constant)

    def _calls(self, *, differentiable: bool) -> list[tuple[np.ndarray, torch.Tensor, torch.Tensor]]:
        """Call the readout function on steps 0 to `at`, once for each group of samples that share their `at`."""
        assert callable(self.readout)
        spikes = np.full_like(self.membranes, np.nan) if self.spikes is None else self.spikes
        calls = []
        for at in np.unique(self.at):
            samples = np.flatnonzero(self.at == at)
            with torch.inference_mode(False), torch.enable_grad():
                both = np.stack([spikes[: at + 1, samples], self.membranes[: at + 1, samples]])
                activity = torch.from_numpy(both).requires_grad_(differentiable)
                try:
                    scores = torch.as_tensor(self.readout(*activity.clone()))
                except Exception as error:
                    raise InputError(
                        f"The readout function failed on torch tensors of spikes and membranes, each of shape "
                        f"{both.shape[1:]}: {type(error).__name__}: {error}"
                    ) from error
            if self.spikes is None and scores.isnan().any():
                raise InputError(
                    "The output is a head, which has no spikes. The readout function must read its membranes."
                )
            if scores.ndim != 2 or len(scores) != len(samples) or not scores.isfinite().all():
                raise InputError(
                    f"The readout function must return finite scores of shape [batch, classes]. For a batch of "
                    f"{len(samples)} it returned the shape {tuple(scores.shape)}."
                )
            calls.append((samples, activity, scores))
        return calls
