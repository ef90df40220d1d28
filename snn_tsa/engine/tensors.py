"""Between the NumPy data of our values and the tensors that the engine works on."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from math import prod

import numpy as np
import torch
from numpy.typing import ArrayLike

from snn_tsa.values.network.operations import aligned

Device = torch.device | str
LayerTensors = dict[str, torch.Tensor]
"""A tensor for each of some layers, by the layer's name."""
LARGE = 1 << 18


def tensor(array: ArrayLike, dtype: str, device: Device = "cpu") -> torch.Tensor:
    """`array` as a contiguous tensor. It may share the array's memory, so it is never written to."""
    values = np.require(array, dtype, ("C_CONTIGUOUS", "WRITEABLE"))
    values = values.ravel().reshape(values.shape)  # NumPy ignores the stride of an axis of one, but torch does not.
    return torch.from_numpy(values).to(device)


def array(values: torch.Tensor) -> np.ndarray:
    return values.numpy(force=True)


def empty(like: torch.Tensor, *shape: int) -> torch.Tensor:
    """A new contiguous tensor, by default in the shape of `like`.

    A large one comes from NumPy, which asks for huge pages: they fill several times faster.
    """
    shape = shape or like.shape
    if not like.is_cpu or prod(shape) < LARGE:
        return like.new_empty(shape)
    return torch.from_numpy(aligned(shape, np.float32 if like.element_size() == 4 else np.float64))


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep each torch operation on one thread, in this thread and in those that start meanwhile."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def delayed(values: torch.Tensor, first: torch.Tensor | float = 0.0, steps: int = 1) -> torch.Tensor:
    """`values` [time, ...] so many `steps` later, with `first` before them."""
    result = empty(values)
    result[:steps] = first
    result[steps:] = values[: max(0, len(values) - steps)]
    return result


def advanced(values: torch.Tensor, steps: int = 1) -> torch.Tensor:
    """`values` [time, ...] so many `steps` earlier, with zeros after them."""
    result = empty(values)
    result[:-steps] = values[steps:]
    result[-steps:] = 0
    return result


def full_precision(like: torch.Tensor) -> AbstractContextManager[object]:
    """Turns the user's autocast off, since a Network computes in its own type."""
    kind = like.device.type
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()


def flat(values: torch.Tensor) -> torch.Tensor:
    """[rows, ...] as contiguous [rows, cells]. For a contiguous tensor this is a view."""
    return values.flatten(1).contiguous()
