"""A connection's operations as NIR nodes.

NIR has no node for a bias, an index or a reshape other than Flatten. So scales and biases are folded into the
weights before them, and symmetric zero padding into the convolution after it. Whatever else rearranges a signal leaves
it flat, and from there on each operation is written as a matrix.
"""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from snn_tsa.errors import UnsupportedModelError, check_cells
from snn_tsa.formats.nir.files import library
from snn_tsa.formats.nir.nodes import kind
from snn_tsa.values.network import Connection, Network
from snn_tsa.values.network.graph import shapes_along
from snn_tsa.values.network.operations import (
    AvgPool,
    Bias,
    Conv,
    Gather,
    Linear,
    MaxPool,
    Operation,
    Reshape,
    Scale,
    Shape,
)


class Chain:
    """The `nodes` of a connection whose source has the given shape in NIR.

    `shape` is that of the signal after them, which may be flat while the Network's is not.
    """

    def __init__(self, network: Network, connection: Connection, shape: Shape) -> None:
        self._nodes: list[Any] = []
        self.shape, self._dtype, self._target, self._nir = shape, network.dtype, connection.target, library()
        operations, shapes = list(connection.operations), shapes_along(network, connection)
        while operations:
            operation, before = operations.pop(0), shapes.pop(0)
            follows = operations[0] if operations and before == self.shape else None
            if (
                isinstance(operation, Gather)
                and isinstance(follows, Conv)
                and (both := _padded(operation, follows, before))
            ):
                operation = both
                del operations[0], shapes[0]
            self._add(operation, before, shapes[0])

    @property
    def nodes(self) -> list[Any]:
        return [self._nir.Linear(n.weight) if kind(n) == "Affine" and not n.bias.any() else n for n in self._nodes]

    def flatten(self) -> None:
        if len(self.shape) != 1:
            self._nodes.append(self._nir.Flatten(np.array(self.shape), start_dim=0))
            self.shape = (prod(self.shape),)

    def _add(self, operation: Operation, before: Shape, after: Shape) -> None:
        match operation:
            case MaxPool() if max(operation.dilation) > 1 or operation.ceil_mode:
                raise self._refusal("max pooling with a dilation or ceil_mode")
            case MaxPool(kernel, stride, padding):
                self._add(AvgPool(kernel, stride, padding), before, after)
            case Conv() if before == self.shape and len(before) < 4:
                self._conv(operation, after)
            case AvgPool(kernel, stride, padding) if before == self.shape:
                self._nodes.append(self._nir.AvgPool2d(np.array(kernel), np.array(stride), np.array(padding)))
                self.shape = after
            case Linear() | Gather() | Conv() | AvgPool():
                self._matrix(operation, before, after)
            case Scale(factor):
                self._scale(np.full(before, factor, self._dtype).reshape(self.shape))
            case Bias(offset):
                self._bias(np.full(before, offset, self._dtype).reshape(self.shape))
            case Reshape():
                if after != self.shape:
                    self.flatten()
            case _:
                raise self._refusal(f"the operation {operation}")

    def _scale(self, factor: np.ndarray) -> None:
        last = self._nodes[-1] if self._nodes else None
        if last and kind(last) == "AvgPool2d" and (factor == last.kernel_size.prod()).all():
            self._nodes[-1] = self._nir.SumPool2d(last.kernel_size, last.stride, last.padding)
        elif last and hasattr(last, "weight") and (each := _by_channel(factor)) is not None:
            last.weight, last.bias = (last.weight.T * each).T, last.bias * each
        else:
            self._nodes.append(self._nir.Scale(factor))

    def _bias(self, offset: np.ndarray) -> None:
        each, has_weights = _by_channel(offset), bool(self._nodes) and hasattr(self._nodes[-1], "weight")
        if each is None or not (has_weights or offset.ndim in (2, 3)):
            each = offset.ravel()
            self._matrix(Reshape(self.shape), self.shape, self.shape)
        elif not has_weights:
            self._conv(self._identity(), self.shape)
        self._nodes[-1].bias = self._nodes[-1].bias + each

    def _identity(self) -> Conv:
        channels, ones = self.shape[0], (1,) * (len(self.shape) - 1)
        weight = np.eye(channels, dtype=self._dtype).reshape(channels, channels, *ones)
        return Conv(weight, stride=ones, padding=(0,) * len(ones), dilation=ones)

    def _conv(self, conv: Conv, after: Shape) -> None:
        node = self._nir.Conv1d if len(conv.stride) == 1 else self._nir.Conv2d
        sizes = [self.shape[1:], conv.stride, conv.padding, conv.dilation]
        shape, stride, padding, dilation = (size[0] if len(size) == 1 else size for size in sizes)
        bias = np.zeros(len(conv.weight), self._dtype)
        self._nodes.append(node(shape, conv.weight, stride, padding, dilation, conv.groups, bias))
        self.shape = after

    def _matrix(self, operation: Operation, before: Shape, after: Shape) -> None:
        """Write a linear operation as the matrix that it applies to the flat signal."""
        what = f"The matrix that NIR needs before layer {self._target!r}"
        if isinstance(operation, Linear):
            check_cells(prod(before) * prod(after), what, "Save as .h5.")
            weight = np.kron(np.eye(prod(before[:-1]), dtype=self._dtype), operation.weight)
        else:
            import torch

            check_cells(4 * prod(before) * (prod(before) + prod(after)), what, "Save as .h5.")
            arrays = {
                name: torch.tensor(part) for name, part in vars(operation).items() if isinstance(part, np.ndarray)
            }
            cells = torch.from_numpy(np.eye(prod(before), dtype=self._dtype).reshape(-1, *before))
            weight = operation.with_fields(**arrays).forward(cells).reshape(len(cells), -1).numpy().T
        self.flatten()
        self._nodes.append(self._nir.Affine(weight.astype(self._dtype), np.zeros(len(weight), self._dtype)))
        self.shape = (len(weight),)

    def _refusal(self, what: str) -> UnsupportedModelError:
        return UnsupportedModelError(f"NIR has nothing like {what}, which feeds layer {self._target!r}. Save as .h5.")


def _padded(gather: Gather, conv: Conv, shape: Shape) -> Conv | None:
    """One Conv for both, if all that `gather` does to a signal of `shape` is to add as many zeros before as after."""
    if gather.index.ndim != len(shape):
        return None
    margins = np.subtract(gather.index.shape, shape).clip(0)[:, None] // 2
    padded = np.pad(np.arange(prod(shape)).reshape(shape), margins, constant_values=-1)
    if margins[0] or not np.array_equal(padded, gather.index):
        return None
    return replace(conv, padding=tuple(margins[1:, 0] + conv.padding))


def _by_channel(values: np.ndarray) -> np.ndarray | None:
    """One value for each index of the first axis, if there are no more than that."""
    rows = values.reshape(len(values), -1)
    return rows[:, 0] if (rows == rows[:, :1]).all() else None
