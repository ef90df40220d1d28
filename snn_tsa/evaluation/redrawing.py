"""The model with the weights of one layer drawn anew, for each layer in turn."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from snn_tsa.capture.neurons import neurons_of
from snn_tsa.engine.tensors import array
from snn_tsa.runs.decision import Decision, Recorded
from snn_tsa.values.network import Network


@dataclass(frozen=True, eq=False)
class Redrawn:
    """`network` has the new weights, unless the model cannot be traced. A module gets them in `parameter`."""

    network: Network | None
    parameter: nn.Parameter | None
    seed: int

    @contextmanager
    def deciding(self, decision: Decision) -> Iterator[Decision]:
        """The decisions on the same inputs. Until the block ends, the user's module has the new weights too."""
        with _swapped(self.parameter, self.seed):
            if isinstance(decision, Recorded) and self.network is not None:
                decision = replace(decision, recording=replace(decision.recording, network=self.network), ran=None)
            yield decision.on(decision.inputs)


def redrawn_layers(model: Any, decision: Decision, trace: Callable[[], Network], seed: int) -> list[Redrawn]:
    """One entry for each weight matrix or kernel. `trace` describes a module as it is when called."""
    if not isinstance(model, nn.Module):
        assert isinstance(decision, Recorded)
        return [Redrawn(network, None, seed) for network in _networks(decision.recording.network, seed)]
    of_neurons = {id(p) for neuron in neurons_of(model).values() for p in neuron.parameters(recurse=False)}
    found = []
    for parameter in model.parameters():
        if parameter.ndim > 1 and parameter.numel() > 1 and id(parameter) not in of_neurons:
            with _swapped(parameter, seed):
                found.append(Redrawn(trace() if isinstance(decision, Recorded) else None, parameter, seed))
    return found


def _networks(network: Network, seed: int) -> Iterator[Network]:
    for connection in network.connections:
        for old in connection.operations:
            if old.learned:
                new = replace(old, weight=_drawn_like(old.weight, seed))
                altered = replace(connection, operations=tuple(new if o is old else o for o in connection.operations))
                yield replace(
                    network, connections=tuple(altered if c is connection else c for c in network.connections)
                )


def _drawn_like(weight: np.ndarray, seed: int) -> np.ndarray:
    """Normal values with the mean and deviation of `weight`, so that the layer goes on firing."""
    return (
        np.random.default_rng([seed, *weight.shape])
        .normal(weight.mean(), weight.std(), weight.shape)
        .astype(weight.dtype)
    )


@contextmanager
def _swapped(parameter: nn.Parameter | None, seed: int) -> Iterator[None]:
    if parameter is None:
        yield
        return
    original = array(parameter).copy()
    try:
        _write(parameter, _drawn_like(original, seed))
        yield
    finally:
        _write(parameter, original)


@torch.inference_mode()
def _write(parameter: nn.Parameter, values: np.ndarray) -> None:
    parameter.data.copy_(torch.from_numpy(values))  # Through `data`, so that a pending backward pass stays valid.
