"""Each operation of a connection in torch, forward and backward, on [rows, ...] tensors."""

from collections.abc import Callable
from functools import partial
from itertools import product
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
)
from snn_tsa.simulation import events, kernels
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
        case Linear():
            return _linear(load(operation.weight.T))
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
            return Pass(lambda x: F.max_pool2d(_channels_last(x), kernel, stride, padding, dilation, ceil_mode), None)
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

    def backward(g: Tensor) -> Tensor:
        return _product(g, weights.T) if min(inputs, outputs) < events.WIDE else g @ weights.T

    def at_events(g: Tensor, x: Tensor) -> Tensor:
        rows, g = x.reshape(-1, inputs).contiguous(), g.reshape(-1, outputs).contiguous()
        result = _by_events(events.linear_backward, (rows, g, weights), empty(g, *rows.shape).zero_(), g, backward)
        return result.view(x.shape)

    sparse = weights.is_cpu and outputs >= events.WIDE
    return Pass(partial(_product, weights=weights), backward, at_events if sparse else None)


def _product(x: Tensor, weights: Tensor) -> Tensor:
    """`x @ weights`."""
    inputs, outputs = weights.shape
    if not x.is_cpu or max(inputs, outputs) < events.WIDE:
        return x @ weights
    rows = x.reshape(-1, inputs).contiguous()
    result = empty(rows, len(rows), outputs)
    if outputs < events.WIDE:
        events.narrow(array(rows), array(weights.T.contiguous()), array(result))
    else:
        result = _by_events(events.linear, (rows, weights.contiguous()), result, rows, lambda dense: dense @ weights)
    return result.view(*x.shape[:-1], outputs)


def _conv(conv: Conv, weight: Tensor, shape: Shape) -> Pass:
    options = (conv.stride, conv.padding, conv.dilation, False, [0] * len(conv.stride), conv.groups)

    def forward(x: Tensor) -> Tensor:
        return torch.convolution(_channels_last(x), weight, None, *options)

    def backward(g: Tensor) -> Tensor:
        x = g.new_empty(1).expand(len(g), *shape)
        return torch.ops.aten.convolution_backward(g, x, weight, None, *options, (True, False, False))[0]

    def at_events(g: Tensor, x: Tensor) -> Tensor:
        x, lines = x.contiguous(), g.permute(0, 2, 3, 1).flatten(2).contiguous()
        arguments = x, lines, weight.flip(3).permute(1, 2, 3, 0).contiguous(), tuple(map(int, conv.padding))
        return _by_events(events.conv_backward, arguments, torch.zeros_like(x), g, backward)

    simple = weight.is_cpu and tuple(conv.stride) == tuple(conv.dilation) == (1, 1) and conv.groups == 1
    return Pass(forward, backward, at_events if simple else None)


def _by_events(kernel: Any, arguments: tuple[Any, ...], result: Tensor, rows: Tensor, otherwise: Any) -> Tensor:
    """Fill `result` by `kernel`, and with `otherwise(rows)` in the rows that the kernel finds crowded."""
    crowded = np.empty(len(rows), bool)
    kernel(*(array(part) if isinstance(part, Tensor) else part for part in (*arguments, result)), crowded)
    if crowded.all():
        return otherwise(rows).contiguous()
    if crowded.any():
        chosen = torch.from_numpy(crowded)
        result[chosen] = otherwise(rows[chosen])
    return result


def _channels_last(x: Tensor) -> Tensor:
    """Images in the layout in which torch pools several times faster."""
    return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x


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
    x, g = _channels_last(x), _channels_last(g)
    if not share_ties:
        winners = F.max_pool2d(x, *options, return_indices=True)[1]
        return torch.ops.aten.max_pool2d_with_indices_backward(g, x, *options, winners)
    if not x.is_cpu:
        return shared_plainly(pool, x, g)
    x, g = (part.permute(0, 2, 3, 1).contiguous() for part in (x, g))
    result = torch.zeros_like(x)
    kernels.share_among_winners(array(x), array(g), array(result), np.array(options[:4]))
    return result.permute(0, 3, 1, 2)


def shared_plainly(pool: MaxPool, x: Tensor, g: Tensor) -> Tensor:
    """The plain twin of `kernels.share_among_winners`."""
    best = F.max_pool2d(x, pool.kernel, pool.stride, pool.padding, pool.dilation, pool.ceil_mode)
    (top, left), (height, width) = pool.padding, x.shape[2:]
    margins = (left, left + pool.stride[1], top, top + pool.stride[0])
    padded = F.pad(x, margins, value=-torch.inf)
    offsets = [
        [slice(k * dilation, k * dilation + (count - 1) * stride + 1, stride) for k in range(kernel)]
        for kernel, stride, dilation, count in zip(pool.kernel, pool.stride, pool.dilation, g.shape[2:], strict=True)
    ]
    places = [(..., rows, columns) for rows, columns in product(*offsets)]
    won = [padded[place] == best for place in places]
    share = g / torch.stack(won).sum(0, dtype=g.dtype)
    spread = torch.zeros_like(padded)
    for place, mask in zip(places, won, strict=True):
        spread[place] += share * mask
    return spread[..., top : top + height, left : left + width]
