"""A layer's neurons for a whole batch, flattened to cells, as the loops over time take them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from snn_tsa.engine.tensors import Device, tensor
from snn_tsa.values.network import Network, State
from snn_tsa.values.network.neurons import Parameters


@dataclass(frozen=True)
class Cells:
    """`parameters` holds a row for each of the `Parameters`, and `start` rows of `U` and `I`.

    Some neurons send nothing if the layer is `silenced`.
    """

    parameters: Tensor
    terms: tuple[float, ...]
    levels: Tensor | None
    start: Tensor
    silenced: bool

    @cached_property
    def named(self) -> Parameters:
        return Parameters(*self.parameters)

    @property
    def has_kernel(self) -> bool:
        return self.parameters.is_cpu and self.levels is None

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

    return Cells(
        parameters=rows(*(getattr(neuron, name) for name in Parameters._fields)),
        terms=tuple(neuron.terms),
        levels=None if neuron.levels is None else tensor(np.sort(neuron.levels), network.dtype, device),
        start=rows(state.membrane, state.current) if state else rows(0.0, 0.0),
        silenced=not np.all(neuron.spike_size),
    )


def flat(values: Tensor) -> Tensor:
    """[time, batch, ...] as [time, cells]."""
    return values.flatten(1).contiguous()
