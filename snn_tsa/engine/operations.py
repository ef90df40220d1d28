"""Operations made ready to run on a device. On the CPU, compiled kernels take over where they are faster."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from snn_tsa.engine.kernels import pooling, products
from snn_tsa.engine.tensors import Device, array, empty, tensor
from snn_tsa.values.network.operations import Conv, Linear, MaxPool, Nonlinear, Operation, Shape

Backward = Callable[[Tensor, Tensor], Tensor]


class Pass(NamedTuple):
    """The rules of an `Operation` on a device. Only a nonlinear one has a way back `on_paths` of its own.

    `at_events`, where there is one, is a faster `backward` that is right only where `x` is nonzero.
    """

    forward: Callable[[Tensor], Tensor]
    backward: Backward
    on_paths: Backward | None = None
    at_events: Backward | None = None


def prepare(operation: Operation, shape: Shape, dtype: str, device: Device) -> Pass:
    """Ready `operation` for rows of `shape`."""
    match operation if torch.device(device).type == "cpu" else None:
        case Linear(weight) if min(weight.shape) < products.WIDE:
            return Pass(partial(_narrow, weight.T, dtype), partial(_narrow, weight, dtype))
        case Linear(weight):
            return _linear(tensor(weight.T, dtype))
        case Conv(stride=(1, 1), dilation=(1, 1), groups=1) as conv:
            return _conv(conv, on_device(conv, dtype, device), shape)
        case MaxPool() as pool:
            return Pass(partial(pooling.forward, pool), pool.backward, partial(pooling.backward_on_paths, pool))
    plain = on_device(operation, dtype, device)
    return Pass(plain.forward, plain.backward, plain.backward_on_paths if isinstance(plain, Nonlinear) else None)


def on_device(operation: Operation, dtype: str, device: Device) -> Any:
    """A copy of `operation` whose arrays are tensors."""
    loaded = copy(operation)
    for name, value in vars(operation).items():
        if isinstance(value, np.ndarray | np.floating):
            vars(loaded)[name] = tensor(np.asarray(value), "int64" if name == "index" else dtype, device)
    return loaded


def _linear(weights: Tensor) -> Pass:
    """`weights` is [inputs, outputs]."""
    inputs, outputs = weights.shape

    def forward(x: Tensor) -> Tensor:
        rows = x.reshape(-1, inputs).contiguous()
        result = _by_events(products.linear, (rows, weights), (outputs,), rows, lambda dense: dense @ weights)
        return result.view(*x.shape[:-1], outputs)

    def backward(g: Tensor, _: object = None) -> Tensor:
        return g @ weights.T

    def at_events(g: Tensor, x: Tensor) -> Tensor:
        rows, g = x.reshape(-1, inputs).contiguous(), g.reshape(-1, outputs).contiguous()
        return _by_events(products.linear_backward, (rows, g, weights), (inputs,), g, backward).view(x.shape)

    return Pass(forward, backward, at_events=at_events)


def _narrow(weights: np.ndarray, dtype: str, x: Tensor, _: object = None) -> Tensor:
    """`x @ weights` on the CPU."""
    inputs, outputs = weights.shape
    rows = np.ascontiguousarray(array(x)).reshape(-1, inputs)
    result = np.empty((len(rows), outputs), dtype)
    products.narrow(rows, np.ascontiguousarray(weights, dtype), result)
    return torch.from_numpy(result.reshape(*x.shape[:-1], outputs))


def _conv(conv: Conv, plain: Any, shape: Shape) -> Pass:
    kernel = plain.weight.flip(3).permute(1, 2, 3, 0).contiguous(), tuple(map(int, conv.padding))
    outputs, *image = conv.shape_after(shape)

    def forward(x: Tensor) -> Tensor:
        arguments, pixels = (x.contiguous(), *kernel), (*image, outputs)
        maps = _by_events(products.conv, arguments, pixels, x, lambda dense: plain.forward(dense).permute(0, 2, 3, 1))
        return maps.permute(0, 3, 1, 2)

    def at_events(g: Tensor, x: Tensor) -> Tensor:
        arguments = x.contiguous(), g.permute(0, 2, 3, 1).contiguous(), *kernel
        return _by_events(products.conv_backward, arguments, shape, g, lambda g: plain.backward(g, x[: len(g)]))

    return Pass(forward, plain.backward, at_events=at_events)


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
