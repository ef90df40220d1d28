"""Connections between layers, each a chain of operations on one sample at one step.

Shapes here leave out the time and batch axes.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from snn_tsa.network.memory import aligned

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Linear:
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


@dataclass(frozen=True, eq=False)
class Conv:
    """torch's convolution of [channels, ...] in 1 to 3 dimensions, padded with zeros, without a bias."""

    weight: np.ndarray
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int = 1


@dataclass(frozen=True, eq=False)
class AvgPool:
    """The mean of each window of [channels, height, width]. Padding counts as zeros."""

    kernel: Shape
    stride: Shape
    padding: Shape


@dataclass(frozen=True, eq=False)
class MaxPool:
    """The maximum of each window of [channels, height, width]. It is the one operation that is not affine."""

    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    ceil_mode: bool = False


@dataclass(frozen=True, eq=False)
class Scale:
    """`y = factor * x`, with `factor` broadcast to the shape of `x`."""

    factor: np.ndarray


@dataclass(frozen=True, eq=False)
class Bias:
    """`y = x + offset`, with `offset` broadcast to the shape of `x`."""

    offset: np.ndarray


@dataclass(frozen=True, eq=False)
class Reshape:
    """The same cells in the same order, in another shape."""

    shape: Shape


@dataclass(frozen=True, eq=False)
class Gather:
    """`y = x.flat[index]`, and 0 where `index` is -1: any slicing, padding, joining or permuting."""

    index: np.ndarray


Operation = Linear | Conv | AvgPool | MaxPool | Scale | Bias | Reshape | Gather


@dataclass(frozen=True, eq=False)
class Connection:
    """Adds `operations(source[t - delay])` to the input current of `target` at step `t`.

    `source` is a layer's name or `INPUT`. It is silent before step 0. `signal` says which of a layer's two
    values is sent; the input and a layer without neurons have only one.
    """

    source: str
    target: str
    operations: tuple[Operation, ...] = ()
    delay: int = 0
    signal: Literal["spikes", "membranes"] = "spikes"

    def __str__(self) -> str:
        parts = [self.source + (".membranes" if self.signal == "membranes" else "")]
        parts += [_label(operation) for operation in self.operations if not isinstance(operation, Reshape)]
        return " -> ".join([*parts, "delay"] if self.delay else parts)


def shape_after(operation: Operation, shape: Shape) -> Shape:
    """The shape that `operation` makes of `shape`."""
    match operation:
        case Linear(weight):
            return (*shape[:-1], len(weight))
        case Conv(weight, stride, padding, dilation):
            return (len(weight), *map(_windows, shape[1:], weight.shape[2:], stride, padding, dilation))
        case AvgPool(kernel, stride, padding):
            return (shape[0], *map(_windows, shape[1:], kernel, stride, padding))
        case MaxPool(kernel, stride, padding, dilation, ceil_mode):
            return (shape[0], *map(_windows, shape[1:], kernel, stride, padding, dilation, [ceil_mode] * 2))
        case Reshape(new_shape):
            return new_shape
        case Gather(index):
            return index.shape
    return shape


def _windows(size: int, kernel: int, stride: int, padding: int, dilation: int = 1, ceil: bool = False) -> int:
    room = size + 2 * padding - dilation * (kernel - 1) - 1
    if not ceil:
        return room // stride + 1
    count = -(-room // stride) + 1
    return count - ((count - 1) * stride >= size + padding)  # No window starts in the padding.


def _label(operation: Operation) -> str:
    name = type(operation).__name__
    match operation:
        case Linear(weight):
            return f"{name}({weight.shape[1]}, {weight.shape[0]})"
        case Conv(weight, groups=groups):
            return f"{name}({weight.shape[1] * groups}, {len(weight)}, {shape_text(weight.shape[2:])})"
        case AvgPool(kernel) | MaxPool(kernel):
            return f"{name}({shape_text(kernel)})"
    return name


def shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "1"
