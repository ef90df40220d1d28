"""A connection's operations as NIR nodes.

NIR has no node for a bias, an index or a reshape other than Flatten. So scales and biases are folded into the
weights before them, and a signal that has been rearranged stays flat from there on.
"""

from math import prod
from typing import Any

import numpy as np

from snn_tsa.errors import UnsupportedModelError, check_cells
from snn_tsa.formats.nir.files import library
from snn_tsa.formats.nir.nodes import kind
from snn_tsa.values.network import Connection, Network
from snn_tsa.values.network.graph import shapes_along
from snn_tsa.values.network.operations import AvgPool, Bias, Conv, Gather, Linear, MaxPool, Operation, Reshape, Scale
from snn_tsa.values.network.shapes import Shape


def nodes_along(network: Network, connection: Connection, *, flat: bool) -> list[Any]:
    """With `flat`, the target takes a flat signal whatever its shape."""
    shapes = shapes_along(network, connection)
    chain = _Chain(shapes[0], network.dtype, connection.target)
    for operation, before, after in zip(connection.operations, shapes, shapes[1:], strict=False):
        chain.add(operation, before, after)
    if flat:
        chain.flatten()
    else:
        chain.require(shapes[-1])
    nir = library()
    return [nir.Linear(node.weight) if kind(node) == "Affine" and not node.bias.any() else node for node in chain.nodes]


class _Chain:
    """`shape` is that of the signal in NIR, where it may be flat while the Network's is not."""

    def __init__(self, shape: Shape, dtype: str, target: str) -> None:
        self.nodes: list[Any] = []
        self.shape, self._dtype, self._target, self._nir = shape, dtype, target, library()

    def add(self, operation: Operation, before: Shape, after: Shape) -> None:
        match operation:
            case Linear(weight):
                self._check_matrix(before, after)
                self._matrix(np.kron(np.eye(prod(before[:-1]), dtype=self._dtype), weight))
            case Gather(index):
                self._check_matrix(before, after)
                self._matrix(index.reshape(-1, 1) == np.arange(prod(before)))
            case Conv():
                self.require(before)
                self._conv(operation, after)
            case MaxPool() if max(operation.dilation) > 1 or operation.ceil_mode:
                raise self._refusal("max pooling with a dilation or ceil_mode")
            case AvgPool(kernel, stride, padding) | MaxPool(kernel, stride, padding):
                self.require(before)
                self.nodes.append(self._nir.AvgPool2d(np.array(kernel), np.array(stride), np.array(padding)))
                self.shape = after
            case Scale(factor):
                self._scale(np.full(before, factor, self._dtype).reshape(self.shape))
            case Bias(offset):
                self._bias(np.full(before, offset, self._dtype).reshape(self.shape))
            case Reshape():
                if after != self.shape:
                    self.flatten()
            case _:
                raise self._refusal(f"the operation {operation}")

    def require(self, shape: Shape) -> None:
        if shape != self.shape:
            raise self._refusal(f"a signal that is reshaped, padded or rearranged into {shape}")

    def _scale(self, factor: np.ndarray) -> None:
        if self._ends_in_weights() and (each := _by_channel(factor)) is not None:
            last = self.nodes[-1]
            last.weight, last.bias = (last.weight.T * each).T, last.bias * each
        else:
            self.nodes.append(self._nir.Scale(factor))

    def _bias(self, offset: np.ndarray) -> None:
        each, axes = _by_channel(offset), offset.ndim - 1
        if each is None or not (self._ends_in_weights() or axes in (1, 2)):
            each = offset.ravel()
            self._check_matrix(self.shape, self.shape)
            self._matrix(np.eye(len(each), dtype=self._dtype))
        elif not self._ends_in_weights():
            ones = (1,) * axes
            same = np.eye(len(each), dtype=self._dtype).reshape(len(each), len(each), *ones)
            self._conv(Conv(same, ones, (0,) * axes, ones), self.shape)
        self.nodes[-1].bias = self.nodes[-1].bias + each

    def _conv(self, conv: Conv, after: Shape) -> None:
        sizes = [self.shape[1:], conv.stride, conv.padding, conv.dilation]
        if len(conv.stride) > 2:
            raise self._refusal("a convolution in three dimensions")
        node = self._nir.Conv1d if len(conv.stride) == 1 else self._nir.Conv2d
        shape, stride, padding, dilation = (size[0] if len(size) == 1 else size for size in sizes)
        bias = np.zeros(len(conv.weight), self._dtype)
        self.nodes.append(node(shape, conv.weight, stride, padding, dilation, conv.groups, bias))
        self.shape = after

    def _matrix(self, weight: np.ndarray) -> None:
        self.flatten()
        self.nodes.append(self._nir.Affine(weight.astype(self._dtype), np.zeros(len(weight), self._dtype)))
        self.shape = (len(weight),)

    def flatten(self) -> None:
        if len(self.shape) != 1:
            self.nodes.append(self._nir.Flatten(np.array(self.shape), start_dim=0))
            self.shape = (prod(self.shape),)

    def _ends_in_weights(self) -> bool:
        return bool(self.nodes) and hasattr(self.nodes[-1], "weight")

    def _check_matrix(self, before: Shape, after: Shape) -> None:
        check_cells(prod(before) * prod(after), f"The matrix that NIR needs before layer {self._target!r}")

    def _refusal(self, what: str) -> UnsupportedModelError:
        return UnsupportedModelError(f"NIR has nothing like {what}, which feeds layer {self._target!r}. Save as .h5.")


def _by_channel(values: np.ndarray) -> np.ndarray | None:
    """One value for each index of the first axis, if there are no more than that."""
    rows = values.reshape(len(values), -1)
    return rows[:, 0] if (rows == rows[:, :1]).all() else None
