"""The operations that a connection is made of. Each knows its own shape, its forward and its way back.

An operation works on one sample at one step, so its shapes leave out the time and batch axes. It is plain NumPy
data. To run it, the engine makes a copy whose arrays are torch tensors, and calls that on [rows, ...] tensors.

The names of these classes and of their fields are part of the file format.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import ceil, floor, prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

Shape = tuple[int, ...]
CACHE_LINE = 64


def shape_text(shape: Iterable[int]) -> str:
    """A shape as text, such as "2x34x34"."""
    return "x".join(map(str, shape)) or "1"


def are_sizes(sizes: Any, least: int = 1) -> bool:
    """Whether `sizes` is a tuple of whole numbers of `least` or more."""
    return isinstance(sizes, tuple) and all(isinstance(size, int | np.integer) and size >= least for size in sizes)


def broadcasts(values: Any, shape: Shape) -> bool:
    """Whether `values` broadcast to `shape`."""
    try:
        return np.shape(values) in ((), shape) or np.broadcast_shapes(np.shape(values), shape) == shape
    except ValueError:
        return False


def by_channel(values: np.ndarray, axes: int) -> np.ndarray:
    """A value for each channel, in the shape that broadcasts against [channels, ...] of so many `axes`."""
    return np.expand_dims(values.ravel(), tuple(range(1, axes)))


def aligned(shape: Shape, dtype: DTypeLike) -> np.ndarray:
    """An empty array that starts at a cache line, so that no vector of a kernel has to be read from two."""
    room = np.empty(prod(shape) + CACHE_LINE, dtype)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % CACHE_LINE)


class Operation(ABC):
    """One link of a connection. It is affine, unless it is a `MaxPool`."""

    learned = False
    """Whether it applies trained weights, which are then its field `weight`."""
    weight: np.ndarray

    @abstractmethod
    def takes(self, shape: Shape) -> bool:
        """Whether the operation is well formed and can be applied to `shape`."""

    def shape_after(self, shape: Shape) -> Shape:
        """The shape of the result, for an input of `shape`."""
        return shape

    @abstractmethod
    def forward(self, x: Any) -> Any:
        """The result for the rows `x`."""

    @abstractmethod
    def backward(self, g: Any, x: Any) -> Any:
        """From the gradient `g` by the result to the gradient by `x`. An affine operation uses only the shape of x."""

    def with_fields(self, **fields: Any) -> "Operation":
        """A copy with other values in some fields, such as another `weight`."""
        return replace(self, **fields)  # type: ignore[type-var]

    def unweighted(self) -> "Operation":
        """The same wiring with every weight and gain set to 1."""
        return self.with_fields(weight=np.ones_like(self.weight)) if self.learned else self

    def __str__(self) -> str:
        return type(self).__name__


@dataclass(frozen=True, eq=False)
class Linear(Operation):
    """`y = x weight^T` along the last axis, with `weight` [outputs, inputs].

    `learned` is false where the matrix only spells out a fixed operation, such as a sum or a resize.
    """

    weight: np.ndarray
    learned: bool = True

    def __post_init__(self) -> None:
        # Each input's weights lie together in memory, which is how a spike reads them.
        weight = aligned(self.weight.shape[::-1], self.weight.dtype).T
        weight[...] = self.weight
        object.__setattr__(self, "weight", weight)

    def takes(self, shape: Shape) -> bool:
        return self.weight.ndim == 2 and self.weight.shape[1:] == shape[-1:]

    def shape_after(self, shape: Shape) -> Shape:
        return (*shape[:-1], len(self.weight))

    def forward(self, x: Any) -> Any:
        return x @ self.weight.T

    def backward(self, g: Any, x: Any) -> Any:
        return g @ self.weight

    def __str__(self) -> str:
        return f"Linear({self.weight.shape[1]}, {self.weight.shape[0]})"


class Sliding(Operation):
    """An operation that slides a window over each channel of [channels, ...]."""

    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    ceil_mode = False
    """Whether a last window may reach beyond the padding."""

    @property
    def window(self) -> tuple[Shape, ...]:
        """Each part has a size for every axis after the channels."""
        return self.kernel, self.stride, self.padding, self.dilation

    def takes(self, shape: Shape) -> bool:
        fits = all(len(sizes) + 1 == len(shape) for sizes in self.window)
        return fits and are_sizes(self.kernel + self.stride + self.dilation) and are_sizes(self.padding, 0)

    def shape_after(self, shape: Shape) -> Shape:
        after = shape[:1]
        rounded = ceil if self.ceil_mode else floor
        for size, kernel, stride, padding, dilation in zip(shape[1:], *self.window, strict=False):
            last_start = size + 2 * padding - dilation * (kernel - 1) - 1
            count = rounded(last_start / stride) + 1
            if self.ceil_mode and (count - 1) * stride >= size + padding:  # No window starts in the padding.
                count -= 1
            after += (count,)
        return after

    def members(self, shape: Shape) -> np.ndarray:
        """The flat places [windows, kernel positions] that are read in one channel of `shape`. -1 is the padding."""
        axes = len(shape) - 1
        _, stride, padding, dilation, size = np.array([*self.window, shape[1:]])[..., None, None]
        corner = np.indices(self.shape_after(shape)[1:]).reshape(axes, -1, 1) * stride - padding
        read = corner + np.indices(self.kernel).reshape(axes, 1, -1) * dilation
        inside = np.all((read >= 0) & (read < size), 0)
        return np.where(inside, np.ravel_multi_index(tuple(read), shape[1:], "clip"), -1)

    def __str__(self) -> str:
        return f"{super().__str__()}({shape_text(self.kernel)})"


@dataclass(frozen=True, eq=False)
class Conv(Sliding):
    """torch's convolution of [channels, ...] in 1 to 3 dimensions, padded with zeros, without a bias."""

    weight: np.ndarray
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int = 1
    learned = True

    @property
    def kernel(self) -> Shape:  # type: ignore[override]
        return self.weight.shape[2:]

    def takes(self, shape: Shape) -> bool:
        return (
            2 <= len(shape) <= 4
            and super().takes(shape)
            and self.weight.shape[1] * self.groups == shape[0]
            and len(self.weight) % self.groups == 0
        )

    def shape_after(self, shape: Shape) -> Shape:
        return super().shape_after((len(self.weight), *shape[1:]))

    def forward(self, x: Any) -> Any:
        torch = _torch()
        layout = torch.channels_last if x.ndim == 4 else torch.contiguous_format  # As pooling takes it.
        return torch.convolution(x.contiguous(memory_format=layout), self.weight, None, *self.options)

    def backward(self, g: Any, x: Any) -> Any:
        return _torch().ops.aten.convolution_backward(g, x, self.weight, None, *self.options, (True, False, False))[0]

    @property
    def options(self) -> tuple[Any, ...]:
        """What `torch.convolution` takes after the bias."""
        return self.stride, self.padding, self.dilation, False, [0] * len(self.stride), self.groups


@dataclass(frozen=True, eq=False)
class AvgPool(Sliding):
    """The mean of each window of [channels, height, width]. Padding counts as zeros."""

    kernel: Shape
    stride: Shape
    padding: Shape
    dilation = (1, 1)

    def forward(self, x: Any) -> Any:
        return _torch().nn.functional.avg_pool2d(x, *self.window[:3])

    def backward(self, g: Any, x: Any) -> Any:
        return _torch().ops.aten.avg_pool2d_backward(g, x.new_empty(x.shape), *self.window[:3], False, True, None)


@dataclass(frozen=True, eq=False)
class MaxPool(Sliding):
    """The maximum of each window of [channels, height, width].

    At a tie the gradient goes to the first cell, as in torch. On paths the tied cells share equally.
    """

    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    ceil_mode: bool = False

    def takes(self, shape: Shape) -> bool:
        return len(shape) == 3 and super().takes(shape)

    def forward(self, x: Any) -> Any:
        return _torch().max_pool2d(x, *self.window, self.ceil_mode)

    def backward(self, g: Any, x: Any) -> Any:
        torch = _torch()
        options = (*self.window, self.ceil_mode)
        x, g = (part.contiguous(memory_format=torch.channels_last) for part in (x, g))
        _, winners = torch.ops.aten.max_pool2d_with_indices(x, *options)
        return torch.ops.aten.max_pool2d_with_indices_backward(g, x, *options, winners)

    def backward_on_paths(self, g: Any, x: Any) -> Any:
        """Slopes for which `(slopes * x).sum() == (g * forward(x)).sum()`, for windows of any number of axes."""
        cells = _torch().nn.functional.pad(x.flatten(2), (1, 0), value=-np.inf)  # The first stands for the padding.
        members = _torch().as_tensor(self.members(x.shape[1:]).T + 1, device=x.device)
        read = members.flatten().expand(*x.shape[:2], -1)
        windows = cells.gather(2, read).unflatten(2, members.shape)
        shares = windows.eq_(windows.amax(2, keepdim=True))
        shares *= g.flatten(2)[:, :, None] / shares.sum(2, keepdim=True)
        return cells.zero_().scatter_add_(2, read, shares.flatten(2))[..., 1:].reshape(x.shape)


@dataclass(frozen=True, eq=False)
class Scale(Operation):
    """`y = factor * x`, with `factor` broadcast to the shape of `x`."""

    factor: np.ndarray

    def takes(self, shape: Shape) -> bool:
        return broadcasts(self.factor, shape)

    def forward(self, x: Any) -> Any:
        return x * self.factor

    def backward(self, g: Any, x: Any) -> Any:
        return g * self.factor

    def unweighted(self) -> Operation:
        return Scale(np.ones(()))


@dataclass(frozen=True, eq=False)
class Bias(Operation):
    """`y = x + offset`, with `offset` broadcast to the shape of `x`."""

    offset: np.ndarray

    def takes(self, shape: Shape) -> bool:
        return broadcasts(self.offset, shape)

    def forward(self, x: Any) -> Any:
        return x + self.offset

    def backward(self, g: Any, x: Any) -> Any:
        return g


@dataclass(frozen=True, eq=False)
class Reshape(Operation):
    """The same cells in the same order, in another shape."""

    shape: Shape

    def takes(self, shape: Shape) -> bool:
        return prod(self.shape) == prod(shape)

    def shape_after(self, shape: Shape) -> Shape:
        return self.shape

    def forward(self, x: Any) -> Any:
        return x.reshape(len(x), *self.shape)

    def backward(self, g: Any, x: Any) -> Any:
        return g.reshape(x.shape)


@dataclass(frozen=True, eq=False)
class Gather(Operation):
    """`y = x.flat[index]`, and 0 where `index` is -1: any slicing, padding, joining or permuting."""

    index: np.ndarray

    def takes(self, shape: Shape) -> bool:
        index = self.index
        return index.dtype.kind == "i" and index.min(initial=0) >= -1 and index.max(initial=0) < prod(shape)

    def shape_after(self, shape: Shape) -> Shape:
        return self.index.shape

    def forward(self, x: Any) -> Any:
        return _torch().nn.functional.pad(x.reshape(len(x), -1), (0, 1))[:, self.index]

    def backward(self, g: Any, x: Any) -> Any:
        spread = g.new_zeros(len(g), prod(x.shape[1:]) + 1)  # Its first cell takes what the padding gets.
        return spread.index_add_(1, self.index.flatten() + 1, g.reshape(len(g), -1))[:, 1:].reshape(x.shape)


def _torch() -> Any:
    """torch is imported only when an operation runs, so that a Network loads without it."""
    import torch

    return torch
