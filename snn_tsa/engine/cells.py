"""A layer's neurons for a whole batch, flattened to cells, as the loops over time take them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snn_tsa.engine.tensors import Device, tensor
from snn_tsa.values.network import Network, Neuron, State
from snn_tsa.values.network.neurons import Parameters


@dataclass(frozen=True)
class Cells:
    """`parameters` holds a row for each of the `Parameters`, and `start` rows of `U` and `I`, or of all states.

    Some neurons send nothing if the layer is `silenced`.
    """

    parameters: Tensor
    terms: tuple[float, ...]
    levels: Tensor | None
    start: Tensor
    silenced: bool
    neuron: Neuron
    lowest: Tensor | None

    @cached_property
    def dynamics(self) -> Tensor:
        """The Neuron's, as [2, n, n + 2, cells]."""
        own = torch.tensor(self.neuron.dynamics).to(self.start).flatten(3)
        return own.repeat(1, 1, 1, self.start.shape[1] // own.shape[3])

    @cached_property
    def named(self) -> Parameters:
        return Parameters(*self.parameters)

    def raised(self, membranes: Tensor) -> Tensor:
        return membranes if self.lowest is None else membranes.maximum(self.lowest)

    @property
    def has_kernel(self) -> bool:
        return self.parameters.is_cpu and self.neuron.has_kernel

    @property
    def kernel_terms(self) -> tuple[np.float32, ...]:
        return tuple(np.array(self.terms, np.float32))


def cells_of(network: Network, name: str, batch: int, state: State | None, device: Device) -> Cells:
    layer = network.layers[name]
    neuron = layer.neuron
    assert neuron is not None

    def rows(*values: np.ndarray | float) -> Tensor:
        stacked = np.empty((len(values), batch, *layer.shape), network.dtype)
        for index, value in enumerate(values):
            stacked[index] = value
        return torch.from_numpy(stacked.reshape(len(values), -1)).to(device)

    start: Any = (state.membrane, state.current) if state else (0.0, 0.0)
    if neuron.dynamics is not None:
        start = (state.membrane, *state.current.swapaxes(0, 1)) if state else [0.0] * neuron.dynamics.shape[1]
    return Cells(
        parameters=rows(*neuron.parameters(network.dtype)),
        terms=tuple(neuron.terms),
        levels=None if neuron.levels is None else tensor(np.sort(neuron.levels), network.dtype, device),
        start=rows(*start),
        silenced=not np.all(neuron.spike_size),
        neuron=neuron,
        lowest=None if neuron.lowest is None else rows(neuron.lowest)[0],
    )


def flat(values: Tensor) -> Tensor:
    """[time, batch, ...] as [time, cells]."""
    return values.flatten(1).contiguous()
