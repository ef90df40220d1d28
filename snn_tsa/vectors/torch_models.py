"""The models that need torch: modules and functions of tensors, and spiking networks as classifiers of firing rates."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from snn_tsa.analysis.request import Checks, channel_names, class_names
from snn_tsa.capture.options import RunOptions, with_run_options
from snn_tsa.errors import InputError
from snn_tsa.runs.runner import open_runner
from snn_tsa.values.readouts import covered
from snn_tsa.values.recording import Recording
from snn_tsa.vectors.classifiers import Points, UserSurface
from snn_tsa.vectors.surfaces import blocks

BLOCK_CELLS = 1 << 18


class TorchFunction(UserSurface):
    """Calls the model in eval mode, with tensors like its own or else like the points, and leaves it as it was.

    Its slopes come from autograd where that can follow it.
    """

    def __init__(self, model: Any, points: Any) -> None:
        super().__init__(model, points)
        self._root = model if isinstance(model, nn.Module) else nn.Module()
        examples = *self._root.parameters(), *self._root.buffers(), points, torch.zeros(())
        self._like = next(values for values in examples if torch.is_tensor(values) and values.is_floating_point())
        self._differentiates = self._try_autograd()
        if self._differentiates:
            self.eps = torch.finfo(self._like.dtype).eps

    def gradient(self, x: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """A gradient is zero if it is no larger than its change within the rounding of `x`."""
        if not self._differentiates:
            return super().gradient(x, chosen)
        jitter = 4 * self.eps * abs(x) * np.random.default_rng(0).uniform(0.5, 1, x.shape[1])
        found, above, below = (self._autograd(near, chosen) for near in (x, x + jitter, x - jitter))
        noise = np.minimum(abs(above - found).max(1), abs(below - found).max(1))
        found[abs(found).max(1) <= noise] = 0
        return np.where(np.isfinite(found), found, np.nan)

    @torch.inference_mode(False)
    def _try_autograd(self) -> bool:
        x = self._like.new_tensor(self.points.values[:2]).requires_grad_()
        try:
            torch.autograd.grad(self._forward(x).sum(), x)
        except Exception:  # It leaves torch on the way, or detaches. Any other fault shows in a plain call.
            return False
        return True

    @torch.inference_mode(False)
    def _autograd(self, x: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        found = np.empty_like(x)
        for rows in blocks(len(x), BLOCK_CELLS // x.shape[1]):
            block = self._like.new_tensor(x[rows]).requires_grad_()
            y = self._forward(block).reshape(len(block), -1).double()
            if self.output != "values" and y.shape[1] == 1:
                y = torch.cat([0 * y if self.output == "logits" else 1 - y, y], 1)
            if self.output == "logits":
                y = y.softmax(1)
            found[rows] = _numbers(torch.autograd.grad(y, block, y.new_tensor(chosen[rows]))[0])
        return found

    @torch.no_grad()
    def _call(self, x: np.ndarray) -> np.ndarray:
        parts = (self._forward(self._like.new_tensor(x[rows])) for rows in blocks(len(x), BLOCK_CELLS // x.shape[1]))
        return np.concatenate([np.atleast_1d(_numbers(part)) for part in parts])

    def _as_given(self, x: np.ndarray) -> np.ndarray:
        return x

    def _forward(self, x: Tensor) -> Any:
        with ExitStack() as stack:
            for module in self._root.modules():
                stack.callback(setattr, module, "training", module.training)
                module.training = False
            return self.model(x.reshape(-1, *self.points.shape).clone())


def _numbers(result: Any) -> Any:
    """A tensor as an array. NumPy has no bfloat16."""
    if not isinstance(result, Tensor):
        return result
    return (result.float() if result.dtype == torch.bfloat16 else result).numpy(force=True)


@with_run_options()
def firing_rates(
    model: Any,
    x: Any,
    *,
    at: Any = -1,
    **running: Any,
) -> tuple[Points, np.ndarray]:
    """Each sample's mean input up to the step of its decision, and that decision.

    A Recording as `x` gives its own decisions. Other input runs on `model`, or on its Network.
    """
    if isinstance(x, Recording):
        model, x, running = x, None, running | {"forward_kwargs": None, "scores": None}
    elif isinstance(model, Recording) and x is not None:
        model = model.network
    runner = open_runner(model, x, RunOptions(**running))
    checks = Checks()
    values = []
    labels = []
    for _, run in runner.runs(at):
        if not run.objective.exclusive:
            raise InputError(
                "For a spiking network, explanation_vectors needs a classifier with two classes or more. Use explain, "
                "or for one output that is a logit pass task='classes'."
            )
        inputs = run.inputs.reshape(len(run.inputs), len(run.at), -1)
        values.append(inputs.mean(0, np.float64, where=covered(len(inputs), run.at)))
        labels.append(run.target)
        checks.note(run)
    checks.report()
    features = channel_names(runner, run)
    names = class_names(runner, run)
    known = np.array(names) if names and len(set(names)) == len(names) else np.arange(run.scores.shape[1])
    points = Points(np.concatenate(values), columns=features if run.inputs.ndim == 3 else None)
    return points, known[np.concatenate(labels)]
