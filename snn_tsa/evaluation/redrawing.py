"""The model with the weights of one layer drawn anew, for each layer in turn."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from operator import methodcaller

import numpy as np
import torch
from torch import Tensor

from snn_tsa.capture.neurons import neurons_of
from snn_tsa.engine.tensors import array
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import ModuleRunner, Runner
from snn_tsa.values.network import Network


@dataclass(frozen=True, eq=False)
class Redrawn:
    """`repeat` gives a Run again with the new weights. For a module, `weights` holds them by the parameter's name."""

    repeat: Callable[[Run], Run]
    weights: dict[str, Tensor] = field(default_factory=dict)


def redrawn_layers(runner: Runner, run: Run, seed: int) -> list[Redrawn]:
    """One entry for each weight matrix or kernel."""
    if not isinstance(runner, ModuleRunner):
        assert run.network is not None
        return [Redrawn(methodcaller("on_network", network)) for network in _networks(run.network, seed)]
    model = runner.driver.model
    with runner.driver.sandbox.lock:
        of_neurons = {id(p) for neuron in neurons_of(model).values() for p in neuron.parameters(recurse=False)}
        changes = [
            {name: torch.from_numpy(_drawn_like(array(p), seed)).to(p.device)}
            for name, p in model.named_parameters()
            if p.ndim > 1 and p.numel() > 1 and id(p) not in of_neurons
        ]
    return [Redrawn(runner.with_weights(weights), weights) for weights in changes]


def _networks(network: Network, seed: int) -> Iterator[Network]:
    for connection in network.connections:
        for old in connection.operations:
            if old.learned:
                new = old.with_fields(weight=_drawn_like(old.weight, seed))
                altered = replace(connection, operations=tuple(new if o is old else o for o in connection.operations))
                connections = tuple(altered if c is connection else c for c in network.connections)
                yield replace(network, connections=connections)


def _drawn_like(weight: np.ndarray, seed: int) -> np.ndarray:
    """Normal values with the mean and deviation of `weight`, so that the layer goes on firing."""
    random = np.random.default_rng([seed, *weight.shape])
    return random.normal(weight.mean(), weight.std(), weight.shape).astype(weight.dtype)
