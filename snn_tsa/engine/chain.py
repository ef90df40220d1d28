"""A connection on a device: its operations over all steps at once, forward and backward.

On the CPU, the kernels of `products.py` take over where they are faster than torch.
"""

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from snn_tsa.engine import products
from snn_tsa.engine.tensors import Device, array, delayed, empty, flat, full_precision, tensor
from snn_tsa.values.network import Connection, Network
from snn_tsa.values.network.graph import shapes_along
from snn_tsa.values.network.operations import Bias, Conv, Linear, MaxPool, Nonlinear, Operation, Reshape, Shape

WIDE = 32
"""The inputs and outputs from which a matrix is not narrow."""

Backward = Callable[[Tensor, Tensor], Tensor]
Operands = dict[int, Tensor]
"""What each nonlinear operation of a chain was given, by its place in the chain. The way back needs it."""


class Transfer(NamedTuple):
    """The rules of an `Operation` on a device. Only a nonlinear one has a way back `on_paths` of its own.

    `at_events`, where there is one, is a faster `backward` that is right only where `x` is nonzero.
    """

    forward: Callable[[Tensor], Tensor]
    backward: Backward
    on_paths: Backward | None = None
    at_events: Backward | None = None


class Chain:
    """A connection that is ready to run on [time, batch, ...] tensors."""

    def __init__(self, network: Network, connection: Connection, device: Device) -> None:
        self.connection, self._dtype, self._shapes = connection, network.dtype, shapes_along(network, connection)
        self.has_bias = any(isinstance(operation, Bias) for operation in connection.operations)
        self._steps = [
            (operation, prepare(operation, shape, network.dtype, device))
            for operation, shape in zip(connection.operations, self._shapes, strict=False)
        ]

    def forward(self, arriving: Tensor, operands: Operands | None = None) -> Tensor:
        """The current that the signal `arriving` gives. `operands` is filled, if it is given."""
        x = arriving.flatten(0, 1)
        is_own = False
        with full_precision(x):
            for i, (operation, step) in enumerate(self._steps):
                if operands is not None and step.on_paths:
                    operands[i] = x.unflatten(0, arriving.shape[:2])
                x = x.add_(_bias(step, x)) if is_own and isinstance(operation, Bias) else step.forward(x)
                is_own = is_own or not isinstance(operation, Reshape)
        return x.unflatten(0, arriving.shape[:2])

    def of_silence(self, sent: Tensor) -> Tensor:
        """The current [1, 1, ...] that the biases give while a source like `sent` is silent."""
        return self.forward(torch.zeros_like(sent[:1, :1]))

    def current(self, sent: Tensor, operands: Operands | None = None) -> Tensor:
        """The current that the source's signal gives, after the connection's delay."""
        current = self.forward(sent, operands)
        if not self.connection.delay:
            return current
        return delayed(current, self.of_silence(sent) if self.has_bias else 0.0, self.connection.delay)

    def operands(self, arriving: Tensor) -> Operands:
        """The Operands for the signal `arriving`. An affine chain has none."""
        found: Operands = {}
        if any(step.on_paths for _, step in self._steps):
            self.forward(arriving, found)
        return found

    def backward(
        self,
        gradient: Tensor,
        operands: Operands,
        *,
        on_paths: bool = True,
        bias_share: np.ndarray | None = None,
        events: Tensor | None = None,
    ) -> Tensor:
        """The gradient by the arriving signal, from the `gradient` by the current.

        Each bias, times the gradient where it enters, is added to `bias_share` [batch] if that is given. Given the
        arriving signal as `events`, the result need only be right where that is nonzero.
        """
        g = gradient.flatten(0, 1)
        lead = gradient.shape[:2]
        with full_precision(g):
            for i, (operation, step) in reversed(list(enumerate(self._steps))):
                shape = (len(g), *self._shapes[i])
                is_first = all(type(o) is Reshape for o, _ in self._steps[:i])
                if isinstance(operation, Bias) and bias_share is not None:
                    total = torch.sum(g.unflatten(0, lead), 0, out=torch.empty_like(g[: lead[1]]))
                    bias_share += array(total.mul_(_bias(step, g))).sum(tuple(range(1, g.ndim)))
                if step.on_paths:
                    g = (step.on_paths if on_paths else step.backward)(g, operands[i].flatten(0, 1))
                elif step.at_events and events is not None and is_first:
                    g = step.at_events(g, events.reshape(shape))
                else:
                    g = step.backward(g, g.new_empty(()).expand(shape))
        return g.unflatten(0, lead)

    @cached_property
    def matrix(self) -> np.ndarray:
        """An affine chain on the CPU as one matrix [inputs, outputs], without its biases."""
        after = self._shapes[-1]
        units = tensor(np.eye(prod(after)), self._dtype).view(1, -1, *after)
        return array(flat(self.backward(units, {})[0]).T.contiguous())


def _bias(step: Transfer, rows: Tensor) -> Tensor:
    """A bias as one row that lies in memory as `rows` do, which torch works through several times faster."""
    return step.forward(torch.zeros_like(rows[:1]))


def on_device(operation: Operation, dtype: str, device: Device) -> Any:
    """A copy of `operation` whose arrays are tensors."""
    loaded = copy(operation)
    for name, value in vars(operation).items():
        if isinstance(value, np.ndarray | np.floating):
            vars(loaded)[name] = tensor(np.asarray(value), "int64" if name == "index" else dtype, device)
    return loaded


def prepare(operation: Operation, shape: Shape, dtype: str, device: Device) -> Transfer:
    """The fastest rules for `operation` on rows of `shape`."""
    match operation if torch.device(device).type == "cpu" else None:
        case Linear(weight):
            return _linear(tensor(weight.T, dtype))
        case Conv(stride=(1, 1), dilation=(1, 1), groups=1) as conv:
            return _conv(conv, on_device(conv, dtype, device), shape)
        case MaxPool() as pool:
            return Transfer(pool.forward, pool.backward, partial(_through_maxima, pool.members(shape)))
    plain = on_device(operation, dtype, device)
    return Transfer(plain.forward, plain.backward, plain.backward_on_paths if isinstance(plain, Nonlinear) else None)


def _linear(weights: Tensor) -> Transfer:
    """The rules of a matrix of `weights` [inputs, outputs]. For the way back, it is a convolution of one pixel."""
    inputs, outputs = weights.shape

    def forward(x: Tensor) -> Tensor:
        if outputs < WIDE:
            return _dots(weights.T, x)
        rows = x.reshape(-1, inputs)
        result = _by_events(products.linear, (rows, weights, products.CROWDED), outputs, rows, lambda x: x @ weights)
        return result.view(*x.shape[:-1], outputs)

    def backward(g: Tensor, _: object = None) -> Tensor:
        return _dots(weights, g) if inputs < WIDE else g @ weights.T

    def at_events(g: Tensor, x: Tensor) -> Tensor:
        g = g.reshape(-1, outputs)
        arguments = x.reshape(-1, inputs), g, weights, np.array([[[0, 0, outputs]]], np.uintp)
        return _by_events(products.back_to_events, arguments, inputs, g, backward).view_as(x)

    return Transfer(forward, backward, at_events=at_events if min(inputs, outputs) >= WIDE else None)


def _dots(weights: Tensor, x: Tensor) -> Tensor:
    """`x @ weights.T`, for a matrix of few rows."""
    result = empty(x, *x.shape[:-1], len(weights))
    products.dots(array(flat(x.flatten(0, -2))), array(flat(weights)), array(result.flatten(0, -2)))
    return result


def _conv(conv: Conv, plain: Any, shape: Shape) -> Transfer:
    """The rules of a convolution of stride 1, which torch runs as `plain`."""
    outputs, height, width = conv.shape_after(shape)
    # Mirrored in width, the part of a kernel's line that meets a line of the result is one run of memory.
    weights = flat(plain.weight.flip(3).permute(1, 2, 3, 0))
    (lines, span) = conv.weight.shape[2:]
    row, column, line = np.indices((*shape[1:], lines)).reshape(3, -1, lines)
    row = row + conv.padding[0] - line
    left = column + conv.padding[1] - span + 1
    start = left.clip(0)
    stop = (left + span).clip(max=width)
    length = (stop - start) * (row >= 0) * (row < height)
    runs = (outputs * np.stack([line * span + start - left, row * width + start, length], 2)).astype(np.uintp)

    def at_events(g: Tensor, x: Tensor) -> Tensor:
        arguments = flat(x), flat(_pixels(g)), weights, runs
        cells = _by_events(products.back_to_events, arguments, prod(shape), g, lambda g: plain.backward(g, x[: len(g)]))
        return cells.view_as(x)

    return Transfer(plain.forward, plain.backward, at_events=at_events)


def _through_maxima(members: np.ndarray, g: Tensor, x: Tensor) -> Tensor:
    """`MaxPool.backward_on_paths`, for windows of these `members`."""
    pixels = _pixels(x)
    shares = empty(pixels, *pixels.shape)
    products.share_among_maxima(array(pixels), members, array(_pixels(g)), array(shares))
    return shares.mT.view_as(x)


def _pixels(images: Tensor) -> Tensor:
    """[rows, channels, height, width] as [rows, pixels, channels]."""
    return images.flatten(2).mT.contiguous()


def _by_events(kernel: Any, arguments: tuple[Any, ...], width: int, rows: Tensor, otherwise: Any) -> Tensor:
    """Flat rows of this `width` from `kernel`, and from `otherwise(rows)` where the kernel finds a row crowded."""
    result = empty(rows, len(rows), width)
    crowded = np.empty(len(rows), bool)
    kernel(*(array(part.contiguous()) if isinstance(part, Tensor) else part for part in (*arguments, result)), crowded)
    if crowded.all():
        return flat(otherwise(rows))
    if crowded.any():
        result[crowded] = otherwise(rows[crowded]).flatten(1)
    return result
