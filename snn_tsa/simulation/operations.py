"""Each operation of a connection in torch, forward and backward, on [rows, ...] tensors."""

from collections.abc import Callable
from functools import partial
from itertools import product
from math import prod
from typing import NamedTuple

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
)
from snn_tsa.simulation.tensors import Device, tensor


class Pass(NamedTuple):
    """An operation on a device. `backward` is the transpose of its linear part; max pooling has none."""

    forward: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor], Tensor] | None


def prepare(operation: Operation, shape: Shape, dtype: str, device: Device) -> Pass:
    """Ready `operation` for rows of `shape`."""
    load = partial(tensor, dtype=dtype, device=device)
    match operation:
        case Linear():
            weight = load(operation.weight)
            return Pass(lambda x: F.linear(x, weight), lambda g: g @ weight)
        case Conv():
            return _conv(operation, load(operation.weight), shape)
        case AvgPool(kernel, stride, padding):
            return Pass(
                lambda x: F.avg_pool2d(x, kernel, stride, padding),
                lambda g: torch.ops.aten.avg_pool2d_backward(
                    g, g.new_empty(len(g), *shape), kernel, stride, padding, False, True, None
                ),
            )
        case MaxPool(kernel, stride, padding, dilation, ceil_mode):
            return Pass(lambda x: F.max_pool2d(x, kernel, stride, padding, dilation, ceil_mode), None)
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


def _conv(conv: Conv, weight: Tensor, shape: Shape) -> Pass:
    options = (conv.stride, conv.padding, conv.dilation, False, [0] * len(conv.stride), conv.groups)

    def backward(g: Tensor) -> Tensor:
        x = g.new_empty(1).expand(len(g), *shape)
        return torch.ops.aten.convolution_backward(g, x, weight, None, *options, (True, False, False))[0]

    return Pass(lambda x: torch.convolution(x, weight, None, *options), backward)


def _gather(index: np.ndarray, shape: Shape, device: Device) -> Pass:
    cells = tensor(index.ravel() + 1, "int64", device)  # Cell 0 is the padding.

    def forward(x: Tensor) -> Tensor:
        return F.pad(x.reshape(len(x), -1), (1, 0))[:, cells].reshape(len(x), *index.shape)

    def backward(g: Tensor) -> Tensor:
        spread = g.new_zeros(len(g), prod(shape) + 1).index_add_(1, cells, g.reshape(len(g), -1))
        return spread[:, 1:].reshape(len(g), *shape)

    return Pass(forward, backward)


def to_winners(pool: MaxPool, x: Tensor, g: Tensor, *, share_ties: bool) -> Tensor:
    """Pass `g` to the cell of `x` that won each window: in equal shares at a tie, or to the first as torch does."""
    options = (pool.kernel, pool.stride, pool.padding, pool.dilation, pool.ceil_mode)
    best, winners = F.max_pool2d(x, *options, return_indices=True)
    if not share_ties:
        return torch.ops.aten.max_pool2d_with_indices_backward(g, x, *options, winners)
    (top, left), (height, width) = pool.padding, x.shape[2:]
    margins = (left, left + pool.stride[1], top, top + pool.stride[0])
    padded = F.pad(x, margins, value=-torch.inf)
    offsets = [
        [slice(k * dilation, k * dilation + (count - 1) * stride + 1, stride) for k in range(kernel)]
        for kernel, stride, dilation, count in zip(
            pool.kernel, pool.stride, pool.dilation, g.shape[2:], strict=True
        )
    ]
    places = [(..., rows, columns) for rows, columns in product(*offsets)]
    won = [padded[place] == best for place in places]
    share = g / torch.stack(won).sum(0, dtype=g.dtype)
    spread = torch.zeros_like(padded)
    for place, mask in zip(places, won, strict=True):
        spread[place] += share * mask
    return spread[..., top : top + height, left : left + width]
