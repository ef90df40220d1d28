"""What each of torch's operations means for labelled tensors.

A rule takes the symbols and the call, then the operation's own arguments, and gives its result's labels.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map

from snn_tsa.capture.tracing import algebra
from snn_tsa.capture.tracing.algebra import add, blockwise, by_matrix, constant, matmul, moved, multiply
from snn_tsa.capture.tracing.symbols import Indescribable, Labelled, Pooling, Symbols
from snn_tsa.tape.log import Call
from snn_tsa.values.network.operations import AvgPool, Conv, MaxPool, Operation
from snn_tsa.values.network.shapes import Shape

Rule = Callable[..., np.ndarray]
RULES: dict[str, Rule] = {}
_POOLINGS: dict[str, Pooling] = {"sum": "sum", "mean": "mean", "amax": "max", "max": "max"}


def _rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


@_rule("clone _to_copy lift_fresh_copy alias_copy")
def _same(s: Symbols, call: Call, x: Labelled, **_: Any) -> np.ndarray:
    return _copy(s, call, x, x)


@_rule("copy")
def _copy(s: Symbols, call: Call, _: Labelled, x: Labelled, non_blocking: bool = False) -> np.ndarray:
    result = call.results[0].place
    if not result.is_floating_point() and (call.results[0].values.cpu().numpy() != x.values).any():
        raise Indescribable(f"rounds to {result.dtype}")
    return np.broadcast_to(x.labels, result.shape)


@_rule("zero fill")
def _fill(s: Symbols, call: Call, x: Labelled, value: Labelled | float = 0.0) -> np.ndarray:
    return np.broadcast_to(value.labels if isinstance(value, Labelled) else 0, x.labels.shape)


@_rule(
    "cat stack repeat flip roll index index_select gather take index_put _index_put_impl index_copy index_fill "
    "masked_fill where tril triu constant_pad_nd reflection_pad1d reflection_pad2d replication_pad1d "
    "replication_pad2d pixel_shuffle pixel_unshuffle channel_shuffle im2col select_scatter slice_scatter "
    "upsample_nearest1d upsample_nearest2d _upsample_nearest_exact1d _upsample_nearest_exact2d"
)
def _rearrange(s: Symbols, call: Call, *args: Any, **kwargs: Any) -> np.ndarray:
    """An operation that only moves cells: run it on the cells' numbers, and see where they end up."""
    if call.name.strip("_").startswith("index_put") and (kwargs.get("accumulate") or args[3:4] == (True,)):
        raise Indescribable("accumulates")

    def run(sign: int) -> tuple[np.ndarray, np.ndarray]:
        pool = [np.zeros(1, np.int64)]

        def numbered(x: Any) -> Any:
            if not isinstance(x, Labelled):
                return x
            if x.values.dtype.kind != "f" and not x.labels.any():  # An index or a mask.
                return torch.from_numpy(x.values.copy())
            start = sum(map(len, pool))
            pool.append(x.labels.ravel())
            return sign * torch.arange(start, start + x.labels.size, dtype=torch.float64).reshape(x.labels.shape)

        stand_ins = tree_map(numbered, (args, kwargs), is_leaf=lambda x: isinstance(x, Labelled))
        try:
            return call.function(*stand_ins[0], **stand_ins[1]).numpy(), np.concatenate(pool)
        except (RuntimeError, IndexError):
            raise Indescribable("selects cells by the value of a signal") from None

    (places, labels), (mirrored, _) = run(1), run(-1)
    return labels[np.where(places == -mirrored, places, 0).astype(np.int64)]  # A fill value keeps its sign.


@_rule("add sub rsub")
def _add(s: Symbols, call: Call, a: Labelled, b: Labelled | float, alpha: float = 1) -> np.ndarray:
    first, second = (b, a) if call.name == "rsub" else (a, b)
    return add(s, first, multiply(s, second, alpha if call.name == "add" else -alpha)).labels


@_rule("mul neg")
def _multiply(s: Symbols, call: Call, a: Labelled, b: Labelled | float = -1) -> np.ndarray:
    return multiply(s, a, b).labels


@_rule("div")
def _divide(s: Symbols, call: Call, a: Labelled, b: Labelled | float, rounding_mode: Any = None) -> np.ndarray:
    if rounding_mode:
        raise Indescribable("rounds")
    factor = np.asarray(1 / constant(b).astype(np.float64))
    return multiply(s, a, Labelled(np.zeros(factor.shape, np.int64), factor)).labels


@_rule("addcmul")
def _add_product(s: Symbols, call: Call, x: Labelled, a: Labelled, b: Labelled, value: float = 1) -> np.ndarray:
    return add(s, x, multiply(s, multiply(s, a, b), value)).labels


@_rule("lerp")
def _blend(s: Symbols, call: Call, a: Labelled, b: Labelled, weight: Labelled | float) -> np.ndarray:
    return add(s, multiply(s, a, add(s, multiply(s, weight, -1), 1)), multiply(s, b, weight)).labels


@_rule("mm bmm")
def _product(s: Symbols, call: Call, a: Labelled, b: Labelled) -> np.ndarray:
    return matmul(s, a, b).labels


@_rule("mv")
def _vector_product(s: Symbols, call: Call, a: Labelled, b: Labelled) -> np.ndarray:
    return matmul(s, a, moved(b, lambda part: part[:, None])).labels


@_rule("addmm baddbmm")
def _affine(
    s: Symbols, call: Call, bias: Labelled, a: Labelled, b: Labelled, beta: float = 1, alpha: float = 1
) -> np.ndarray:
    return add(s, multiply(s, matmul(s, a, b), alpha), multiply(s, bias, beta)).labels


@_rule("convolution")
def _convolution(s: Symbols, call: Call, x: Labelled, weight: Labelled, bias: Any, *options: Any) -> np.ndarray:
    kernel, axes = constant(weight), weight.values.ndim - 1
    stride, padding, dilation = (_each(option, axes - 1) for option in options[:3])
    transposed, _, groups = options[3:]
    result = call.results[0].place

    def operation(n: int) -> tuple[Shape, Operation]:
        channels, *size = x.labels.shape[1:]
        return (n * channels, *size), Conv(np.concatenate([kernel] * n), stride, padding, dilation, n * groups)

    if transposed:
        weights = torch.from_numpy(kernel.astype(np.float64))
        labels = by_matrix(s, x, axes, lambda cells: call.function(cells, weights, None, *options), learned=True)
    else:
        labels = blockwise(s, x, axes, result.shape[1:], operation)
    if bias is None:
        return labels
    return add(s, Labelled(labels, np.zeros(labels.shape, kernel.dtype)), _per_channel(bias, labels.ndim)).labels


@_rule("native_batch_norm cudnn_batch_norm _native_batch_norm_legit")
def _batch_norm(s: Symbols, call: Call, x: Labelled, weight: Any, bias: Any, *rest: Any) -> np.ndarray:
    if len(rest) != 5 or rest[2]:
        raise Indescribable("normalizes by the statistics of its own input (is the model in train mode?)")
    mean, variance, _, _, eps = rest
    factor = (1 if weight is None else constant(weight)) / np.sqrt(constant(variance).astype(np.float64) + eps)
    offset = (0 if bias is None else constant(bias)) - constant(mean) * factor
    scale, shift = (_per_channel(Labelled(mean.labels, part), x.labels.ndim) for part in (factor, offset))
    return add(s, multiply(s, x, scale), shift).labels


@_rule("avg_pool2d")
def _average_pool(
    s: Symbols,
    call: Call,
    x: Labelled,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> np.ndarray:
    padding = _each(padding, 2)
    if ceil_mode or (any(padding) and not (counts_padding or divisor)):
        return _resample(s, call, x, kernel, stride, padding, ceil_mode, counts_padding, divisor)
    labels = _planewise(s, call, x, AvgPool(_each(kernel, 2), _each(stride or kernel, 2), padding))
    size = int(np.prod(_each(kernel, 2)))
    return multiply(s, Labelled(labels, np.zeros(labels.shape, s.dtype)), size / (divisor or size)).labels


@_rule("max_pool2d_with_indices")
def _max_pool(
    s: Symbols,
    call: Call,
    x: Labelled,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil: Any = 0,
) -> np.ndarray:
    pool = MaxPool(_each(kernel, 2), _each(stride or kernel, 2), _each(padding, 2), _each(dilation, 2), bool(ceil))
    return _planewise(s, call, x, pool)


@_rule("_adaptive_avg_pool2d adaptive_max_pool2d")
def _adaptive_pool(s: Symbols, call: Call, x: Labelled, size: list[int]) -> np.ndarray:
    kernel, rest = np.divmod(x.labels.shape[-2:], size)
    if not rest.any():
        return (_max_pool if "max" in call.name else _average_pool)(s, call, x, kernel.tolist())
    if "max" in call.name:
        raise Indescribable("has windows of uneven size")
    return _resample(s, call, x, size)


@_rule("upsample_linear1d upsample_bilinear2d upsample_bicubic2d avg_pool3d _adaptive_avg_pool3d")
def _resample(s: Symbols, call: Call, x: Labelled, *args: Any) -> np.ndarray:
    """A linear operation on each channel, such as a resize."""
    axes = int(call.name[-2])
    return by_matrix(s, x, axes, lambda cells: call.function(cells[:, None], *args)[:, 0], learned=False)


@_rule("cumsum")
def _running_sum(s: Symbols, call: Call, x: Labelled, axis: int, **_: Any) -> np.ndarray:
    x = moved(x, lambda part: np.moveaxis(part, axis, -1))
    return np.moveaxis(by_matrix(s, x, 1, lambda cells: cells.cumsum(1), learned=False), -1, axis)


@_rule("sum mean amax max")
def _reduce(s: Symbols, call: Call, x: Labelled, axes: Any = None, *_: Any, **__: Any) -> np.ndarray:
    chosen = range(x.labels.ndim) if axes in (None, []) else np.atleast_1d(axes) % x.labels.ndim
    return algebra.reduce(s, x, list(chosen), _POOLINGS[call.name])


@_rule("_softmax _log_softmax sigmoid")
def _softmax(s: Symbols, call: Call, x: Labelled, axis: int | None = None, _: bool = False) -> np.ndarray:
    return algebra.squash(s, x, axis, call.name.lstrip("_"))


def _planewise(s: Symbols, call: Call, x: Labelled, pool: Operation) -> np.ndarray:
    return blockwise(s, x, 2, call.results[0].place.shape[-2:], lambda n: ((n, *x.labels.shape[-2:]), pool))


def _per_channel(x: Labelled, ndim: int) -> Labelled:
    return moved(x, lambda part: part.reshape(-1, *[1] * (ndim - 2)))


def _each(option: Any, axes: int) -> Shape:
    return tuple(np.broadcast_to(option, axes).tolist())
