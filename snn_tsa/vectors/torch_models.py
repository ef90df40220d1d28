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
from snn_tsa.values.arguments import to_numpy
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

    @torch.inference_mode(False)
    def gradient(self, x: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """A gradient is zero if it is no larger than its change within the rounding of `x`."""
        eps = torch.finfo(self._like.dtype).eps
        jitter = 4 * eps * abs(x) * np.random.default_rng(0).uniform(0.5, 1, x.shape[1])
        try:
            found, above, below = (
                self._in_blocks(self._autograd, near, chosen) for near in (x, x + jitter, x - jitter)
            )
        except Exception:  # It leaves torch on the way, or detaches. Any other fault shows in a plain call.
            return super().gradient(x, chosen)
        self.eps = eps
        noise = np.minimum(abs(above - found).max(1), abs(below - found).max(1))
        found[abs(found).max(1) <= noise] = 0
        return np.where(np.isfinite(found), found, np.nan)

    def _autograd(self, x: Tensor, chosen: Tensor) -> Tensor:
        y = self._forward(x.requires_grad_()).reshape(len(x), -1).double()
        if self.output != "values" and y.shape[1] == 1:
            y = torch.cat([0 * y if self.output == "logits" else 1 - y, y], 1)
        if self.output == "logits":
            y = y.softmax(1)
        return torch.autograd.grad((y * chosen).sum(), x)[0].double()

    @torch.no_grad()
    def _call(self, x: np.ndarray) -> np.ndarray:
        return self._in_blocks(self._forward, x)

    def _in_blocks(self, work: Any, x: np.ndarray, *more: np.ndarray) -> np.ndarray:
        """What `work` gives for a few rows of the arrays at a time, which it gets as tensors."""
        parts = []
        for rows in blocks(len(x), BLOCK_CELLS // x.shape[1]):
            part = work(*(self._like.new_tensor(values[rows]) for values in (x, *more)))
            parts.append(np.atleast_1d(to_numpy(part)))
        return np.concatenate(parts)

    def _as_given(self, x: np.ndarray) -> np.ndarray:
        return x

    def _forward(self, x: Tensor) -> Any:
        with ExitStack() as stack:
            for module in self._root.modules():
                stack.callback(setattr, module, "training", module.training)
                module.training = False
            return self.model(x.reshape(-1, *self.points.shape).clone())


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
    known = np.array(names) if names and len(set(names)) == len(names) else np.arange(run.width)
    points = Points(np.concatenate(values), columns=features if run.inputs.ndim == 3 else None)
    return points, known[np.concatenate(labels)]
