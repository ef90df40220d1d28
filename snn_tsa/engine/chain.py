"""A connection on a device: its operations over all steps at once, forward and backward.

On the CPU, the kernels of `products.py` take over where they are faster than torch.
"""

from copy import copy
from functools import cached_property, lru_cache, partial
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snn_tsa.engine import products
from snn_tsa.engine.tensors import Device, array, empty, flat, full_precision, tensor
from snn_tsa.values.network import Connection, Network
from snn_tsa.values.network.graph import shapes_along
from snn_tsa.values.network.operations import Bias, Conv, Linear, MaxPool, Operation, Reshape, Shape

WIDE = 32
"""The inputs and outputs from which a matrix is not narrow."""

Operands = dict[int, Tensor]
"""What each max pooling of a chain was given, by its place in the chain. The way back needs it."""

_members_of = lru_cache(8)(MaxPool.members)  # A loop over time asks for them at every step.


class Chain:
    """A connection that is ready to run on [time, batch, ...] tensors. Its delay is left to the caller."""

    def __init__(self, network: Network, connection: Connection, device: Device) -> None:
        self.connection = connection
        self._tensor = partial(tensor, dtype=network.dtype, device=device)
        self._shapes = shapes_along(network, connection)
        self._steps = [on_device(operation, network.dtype, device) for operation in connection.operations]

    def forward(self, arriving: Tensor, operands: Operands | None = None) -> Tensor:
        """The current that the signal `arriving` gives. `operands` is filled, if it is given."""
        x = arriving.flatten(0, 1)
        lead = arriving.shape[:2]
        with full_precision(x):
            for i, step in enumerate(self._steps):
                if operands is not None and isinstance(step, MaxPool):
                    operands[i] = x.unflatten(0, lead)
                if isinstance(step, Linear) and x.is_cpu:
                    x = _linear(step.weight, x)
                elif isinstance(step, Bias) and x.data_ptr() != arriving.data_ptr():
                    x += step.offset  # type: ignore[arg-type]
                else:
                    x = step.forward(x)
        return x.unflatten(0, lead)

    @cached_property
    def of_silence(self) -> Tensor:
        """The current [1, 1, ...] that the biases give while the source is silent."""
        return self.forward(self._tensor(np.zeros((1, 1, *self._shapes[0]))))

    def operands(self, arriving: Tensor) -> Operands:
        """The Operands for the signal `arriving`. An affine chain has none."""
        found: Operands = {}
        if not self.connection.is_affine:
            self.forward(arriving, found)
        return found

    def backward(
        self,
        gradient: Tensor,
        operands: Operands,
        *,
        first: int = 0,
        surrogate: bool = False,
        bias_share: np.ndarray | None = None,
        events: Tensor | None = None,
    ) -> Tensor:
        """The gradient by the arriving signal, from the `gradient` by the current.

        It begins at step `first` of the `operands`, and follows paths unless it is the `surrogate` gradient.
        On paths each bias, times the gradient where it enters, is added to `bias_share` [batch] if that is given.
        Given the arriving signal as `events`, the result need only be right where that is nonzero.
        """
        g = gradient.flatten(0, 1)
        lead = gradient.shape[:2]
        with full_precision(g):
            for i, step in reversed(list(enumerate(self._steps))):
                shape = (len(g), *self._shapes[i])
                if isinstance(step, Bias) and not surrogate and bias_share is not None:
                    total = torch.empty_like(g[: lead[1]])  # A sum is faster if it lies in memory as its terms do.
                    torch.sum(g.unflatten(0, lead), 0, out=total).mul_(step.offset)  # type: ignore[arg-type]
                    bias_share += array(flat(total)).sum(1)
                if i in operands:
                    x = operands[i].narrow(0, first, len(gradient)).flatten(0, 1)
                    g = step.backward(g, x) if surrogate else _through_maxima(step, g, x)
                elif isinstance(step, Linear) and g.is_cpu and shape[-1] < WIDE:
                    g = _linear(step.weight.T, g)
                elif events is not None and g.is_cpu and all(isinstance(before, Reshape) for before in self._steps[:i]):
                    g = _back_to_events(step, g, events.reshape(shape))
                else:
                    g = step.backward(g, g.new_empty(()).expand(shape))
        return g.unflatten(0, lead)

    @cached_property
    def matrix(self) -> np.ndarray:
        """An affine chain on the CPU as one matrix [inputs, outputs], without its biases."""
        after = self._shapes[-1]
        units = self._tensor(np.eye(prod(after))).view(1, -1, *after)
        return array(flat(self.backward(units, {})[0]).T.contiguous())


def on_device(operation: Operation, dtype: str, device: Device) -> Any:
    """A copy of `operation` whose arrays are tensors."""
    loaded = copy(operation)
    for name, value in vars(operation).items():
        if isinstance(operation, Linear) and name == "weight":  # It lies transposed in memory, and stays so.
            vars(loaded)[name] = tensor(value.T, dtype, device).T
        elif isinstance(value, np.ndarray | np.floating):
            vars(loaded)[name] = tensor(value, "int64" if name == "index" else dtype, device)
    return loaded


def _linear(weight: Any, x: Tensor) -> Tensor:
    """`x @ weight.T` on the CPU."""
    rows = flat(x.flatten(0, -2))
    outputs = len(weight)
    if outputs < WIDE:
        result = empty(rows, len(rows), outputs)
        products.dots(array(rows), array(flat(weight)), array(result))
    else:
        result = _by_events(products.linear, (rows, weight.T, products.CROWDED), outputs, rows, lambda x: x @ weight.T)
    return result.view(*x.shape[:-1], outputs)


def _back_to_events(step: Any, g: Tensor, x: Tensor) -> Tensor:
    """`step.backward` on the CPU, which need only be right where `x` is nonzero."""
    match step:
        case Linear(weight) if len(weight) >= WIDE:  # It is a convolution of one pixel.
            g = by_pixel = g.flatten(0, -2)
            weights: Any = weight.T
            runs = np.array([[[0, 0, len(weight)]]], np.uintp)
        case Conv(weight, stride=(1, 1), dilation=(1, 1), groups=1):
            by_pixel = flat(_pixels(g))
            # Mirrored in width, the part of a kernel's line that meets a line of the result is one run of memory.
            weights = flat(weight.flip(3).permute(1, 2, 3, 0))  # type: ignore[attr-defined]
            runs = _runs(step, x.shape[2:], *g.shape[1:])
        case _:
            return step.backward(g, x)
    rows = x.reshape(len(g), -1)
    arguments = rows, by_pixel, weights, runs
    found = _by_events(products.back_to_events, arguments, rows.shape[1], g, lambda g: step.backward(g, x[: len(g)]))
    return found.view_as(x)


def _runs(conv: Conv, image: Shape, outputs: int, height: int, width: int) -> np.ndarray:
    """The `runs` of `back_to_events`, for a convolution from an `image` to a result of this size."""
    lines, span = conv.kernel
    row, column, line = np.indices((*image, lines)).reshape(3, -1, lines)
    row = row + conv.padding[0] - line
    left = column + conv.padding[1] - span + 1
    start = left.clip(0)
    stop = (left + span).clip(max=width)
    length = (stop - start) * (row >= 0) * (row < height)
    return (outputs * np.stack([line * span + start - left, row * width + start, length], 2)).astype(np.uintp)


def _through_maxima(pool: MaxPool, g: Tensor, x: Tensor) -> Tensor:
    """`pool.backward_on_paths`."""
    if not x.is_cpu:
        return pool.backward_on_paths(g, x)
    pixels = _pixels(x)
    shares = empty(pixels)
    products.share_among_maxima(array(pixels), _members_of(pool, x.shape[1:]), array(_pixels(g)), array(shares))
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
