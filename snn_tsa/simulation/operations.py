"""Each operation of a connection in torch, forward and backward, on [rows, ...] tensors."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from snn_tsa.network.connections import (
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
    shape_after,
)
from snn_tsa.simulation import products
from snn_tsa.simulation.pooling import pooled
from snn_tsa.simulation.tensors import Device, array, empty, tensor


class Pass(NamedTuple):
    """An operation on a device. `backward` is the transpose of its linear part; max pooling has none.

    `at_events(g, x)`, where there is one, is a faster `backward` that is right only where `x` is nonzero.
    """

    forward: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor], Tensor] | None
    at_events: Callable[[Tensor, Tensor], Tensor] | None = None


def prepare(operation: Operation, shape: Shape, dtype: str, device: Device) -> Pass:
    """Ready `operation` for rows of `shape`."""
    load = partial(tensor, dtype=dtype, device=device)
    match operation:
        case Linear(weight) if min(weight.shape) < products.WIDE and torch.device(device).type == "cpu":
            return Pass(partial(_narrow, weight.T, dtype), partial(_narrow, weight, dtype))
        case Linear(weight):
            return _linear(load(weight.T))
        case Conv():
            return _conv(operation, load(operation.weight), shape)
        case AvgPool(kernel, stride, padding):
            return Pass(
                lambda x: F.avg_pool2d(x, kernel, stride, padding),
                lambda g: torch.ops.aten.avg_pool2d_backward(
                    g, g.new_empty(len(g), *shape), kernel, stride, padding, False, True, None
                ),
            )
        case MaxPool():
            return Pass(partial(pooled, operation), None)
        case Scale():
            factor = load(operation.factor)
            return Pass(lambda x: x * factor, lambda g: g * factor)
        case Bias():
            offset = load(operation.offset)
            return Pass(lambda x: x + offset, lambda g: g)
        case Reshape(new_shape):
            return Pass(lambda x: x.reshape(len(x), *new_shape), lambda g: g.reshape(len(g), *shape))
        case Gather(index):
            return _gather(index, shape, device)


def _linear(weights: Tensor) -> Pass:
    """`weights` is [inputs, outputs]."""
    inputs, outputs = weights.shape
    if not weights.is_cpu:
        return Pass(lambda x: x @ weights, lambda g: g @ weights.T)

    def forward(x: Tensor) -> Tensor:
        rows = x.reshape(-1, inputs).contiguous()
        result = _by_events(products.linear, (rows, weights), (outputs,), rows, lambda dense: dense @ weights)
        return result.view(*x.shape[:-1], outputs)

    def backward(g: Tensor) -> Tensor:
        return g @ weights.T

    def at_events(g: Tensor, x: Tensor) -> Tensor:
        rows, g = x.reshape(-1, inputs).contiguous(), g.reshape(-1, outputs).contiguous()
        return _by_events(products.linear_backward, (rows, g, weights), (inputs,), g, backward).view(x.shape)

    return Pass(forward, backward, at_events)


def _narrow(weights: np.ndarray, dtype: str, x: Tensor) -> Tensor:
    """`x @ weights` on the CPU."""
    inputs, outputs = weights.shape
    rows = np.ascontiguousarray(array(x)).reshape(-1, inputs)
    result = np.empty((len(rows), outputs), dtype)
    products.narrow(rows, np.ascontiguousarray(weights, dtype), result)
    return torch.from_numpy(result.reshape(*x.shape[:-1], outputs))


def _conv(conv: Conv, weight: Tensor, shape: Shape) -> Pass:
    options = (conv.stride, conv.padding, conv.dilation, False, [0] * len(conv.stride), conv.groups)

    def forward(x: Tensor) -> Tensor:
        layout = torch.channels_last if x.ndim == 4 else torch.contiguous_format  # As pooling takes it.
        return torch.convolution(x.contiguous(memory_format=layout), weight, None, *options)

    def backward(g: Tensor) -> Tensor:
        x = g.new_empty(1).expand(len(g), *shape)
        return torch.ops.aten.convolution_backward(g, x, weight, None, *options, (True, False, False))[0]

    if not (weight.is_cpu and tuple(conv.stride) == tuple(conv.dilation) == (1, 1) and conv.groups == 1):
        return Pass(forward, backward)
    kernel = weight.flip(3).permute(1, 2, 3, 0).contiguous(), tuple(map(int, conv.padding))
    outputs, *image = shape_after(conv, shape)

    def from_events(x: Tensor) -> Tensor:
        arguments, pixels = (x.contiguous(), *kernel), (*image, outputs)
        maps = _by_events(products.conv, arguments, pixels, x, lambda dense: forward(dense).permute(0, 2, 3, 1))
        return maps.permute(0, 3, 1, 2)

    def at_events(g: Tensor, x: Tensor) -> Tensor:
        arguments = x.contiguous(), g.permute(0, 2, 3, 1).contiguous(), *kernel
        return _by_events(products.conv_backward, arguments, shape, g, backward)

    return Pass(from_events, backward, at_events)


def _by_events(kernel: Any, arguments: tuple[Any, ...], shape: Shape, rows: Tensor, otherwise: Any) -> Tensor:
    """Rows of `shape` from `kernel`, and from `otherwise(rows)` where the kernel finds a row crowded."""
    result, crowded = empty(rows, len(rows), *shape), np.empty(len(rows), bool)
    kernel(*(array(part) if isinstance(part, Tensor) else part for part in (*arguments, result)), crowded)
    if crowded.all():
        return otherwise(rows).contiguous()
    if crowded.any():
        chosen = torch.from_numpy(crowded)
        result[chosen] = otherwise(rows[chosen])
    return result


def _gather(index: np.ndarray, shape: Shape, device: Device) -> Pass:
    cells = tensor(index.ravel() + 1, "int64", device)  # Cell 0 is the padding.

    def forward(x: Tensor) -> Tensor:
        return F.pad(x.reshape(len(x), -1), (1, 0))[:, cells].reshape(len(x), *index.shape)

    def backward(g: Tensor) -> Tensor:
        spread = g.new_zeros(len(g), prod(shape) + 1).index_add_(1, cells, g.reshape(len(g), -1))
        return spread[:, 1:].reshape(len(g), *shape)

    return Pass(forward, backward)
