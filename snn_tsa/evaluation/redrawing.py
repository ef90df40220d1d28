"""The model with the weights of one layer drawn anew, for each layer in turn."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from snn_tsa.capture.model import neurons_of, tensors_of
from snn_tsa.engine.tensors import array
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import ModelRunner, Runner


@dataclass(frozen=True, eq=False)
class Redrawn:
    """`repeat` gives a Run again with the new weights. For a module, `weights` holds them by the parameter's name."""

    repeat: Callable[[Run], Run]
    weights: dict[str, Tensor] = field(default_factory=dict)


def redrawn_layers(runner: Runner, run: Run, seed: int) -> list[Redrawn]:
    """One entry for each weight matrix or kernel."""
    if not isinstance(runner, ModelRunner):
        return [Redrawn(partial(_with_weight, n, _drawn_like(weight, seed))) for n, weight in enumerate(run.weights)]
    modules = runner.driver.modules
    known, changes = {id(p) for _, p in tensors_of(neurons_of(modules))}, []
    for name, p in tensors_of(modules):
        if isinstance(p, nn.Parameter) and p.ndim > 1 and p.numel() > 1 and id(p) not in known:
            known.add(id(p))
            changes.append({name: torch.from_numpy(_drawn_like(array(p), seed)).to(p.device)})
    return [Redrawn(runner.with_weights(weights), weights) for weights in changes]


def _with_weight(number: int, weight: np.ndarray, run: Run) -> Run:
    return run.with_weights([*run.weights[:number], weight, *run.weights[number + 1 :]]).rerun(run.inputs)


def _drawn_like(weight: np.ndarray, seed: int) -> np.ndarray:
    """Normal values with the mean and deviation of `weight`, so that the layer goes on firing."""
    random = np.random.default_rng([seed, *weight.shape])
    return random.normal(weight.mean(), weight.std(), weight.shape).astype(weight.dtype)
