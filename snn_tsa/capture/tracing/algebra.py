"""Linear algebra on labelled tensors: each function gives the labels of its result."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np
import scipy.linalg
import torch

from snn_tsa.capture.tracing.frames import assemble, compact, natural_shape, per_frame
from snn_tsa.capture.tracing.symbols import Indescribable, Labelled, Pooling, Signal, Symbols, refuse_if_finished
from snn_tsa.values.network.operations import Bias, Linear, MaxPool, Operation, Scale
from snn_tsa.values.network.shapes import Shape

LARGEST_MATRIX = 50_000_000


def constant(x: Labelled | float) -> np.ndarray:
    """The values of an operand that must not depend on the input, such as a weight."""
    if not isinstance(x, Labelled):
        return np.asarray(x, np.float64)
    if x.labels.any():
        raise Indescribable("combines two signals in a way that is not linear")
    return x.values


def moved(x: Labelled, change: Callable[[np.ndarray], np.ndarray]) -> Labelled:
    return Labelled(change(x.labels), change(x.values))


def add(symbols: Symbols, a: Labelled | float, b: Labelled | float) -> Labelled:
    def combine(signal: Signal, other: Labelled) -> Signal:
        if other.labels.any():
            return symbols.plus(signal, assemble(symbols, other, signal.shape))
        return symbols.then(signal, Bias(compact(other.values.reshape(signal.shape))))

    return _pairwise(symbols, a, b, combine, np.add)


def multiply(symbols: Symbols, a: Labelled | float, b: Labelled | float) -> Labelled:
    if isinstance(a, Labelled) and not isinstance(b, Labelled) and b == 1:
        return a

    def combine(signal: Signal, other: Labelled) -> Signal:
        return symbols.then(signal, Scale(compact(constant(other).reshape(signal.shape))))

    return _pairwise(symbols, a, b, combine, np.multiply)


def _pairwise(
    symbols: Symbols,
    a: Labelled | float,
    b: Labelled | float,
    combine: Callable[[Signal, Labelled], Signal],
    compute: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> Labelled:
    x, y = (v if isinstance(v, Labelled) else Labelled(np.zeros((), np.int64), constant(v)) for v in (a, b))
    values = np.asarray(compute(x.values, y.values))
    pairs = Labelled(*(np.stack(np.broadcast_arrays(*both), -1).reshape(-1, 2) for both in zip(x, y, strict=True)))

    def build(frame: Labelled) -> Signal:
        first, second = moved(frame, lambda part: part[:, 0]), moved(frame, lambda part: part[:, 1])
        if not first.labels.any():
            first, second = second, first
        return combine(assemble(symbols, first, natural_shape(symbols, first.labels)), second)

    return Labelled(per_frame(symbols, pairs, build, 1).reshape(values.shape), values)


def blockwise(
    symbols: Symbols, x: Labelled, axes: int, result: Shape, operation: Callable[[int], tuple[Shape, Operation]]
) -> np.ndarray:
    """Apply an operation that turns each block of the last `axes` axes of `x` into a block of shape `result`.

    `operation(n)` gives the shape in which it takes a frame of `n` blocks, and the operation itself.
    """
    lead = x.labels.shape[: x.labels.ndim - axes]

    def build(frame: Labelled) -> Signal:
        shape, step = operation(len(frame.labels))
        return symbols.then(assemble(symbols, frame, shape), step)

    rows = moved(x, lambda part: part.reshape(prod(lead), -1))
    return per_frame(symbols, rows, build, prod(result)).reshape(*lead, *result)


def linear(symbols: Symbols, x: Labelled, weight: np.ndarray, *, learned: bool = True) -> np.ndarray:
    """`x @ weight.T`."""
    outputs, inputs = weight.shape
    step = Linear(weight, learned)
    return blockwise(symbols, x, 1, (outputs,), lambda n: ((n, inputs) if n > 1 else (inputs,), step))


def matmul(symbols: Symbols, a: Labelled, b: Labelled) -> Labelled:
    """The product of two matrices, or of two stacks of them, of which one is constant."""

    def transposed(x: Labelled) -> Labelled:
        return moved(x, lambda part: part.swapaxes(-1, -2))

    if not a.labels.any() and b.labels.any():
        return transposed(matmul(symbols, transposed(b), transposed(a)))
    weights = constant(transposed(b))
    weights = weights.reshape(-1, *weights.shape[-2:])
    if len(weights) == 1 or (weights == weights[0]).all():
        labels = linear(symbols, a, weights[0])
    else:
        _check_size(len(weights) * weights.size)
        rows = moved(a, lambda part: part.swapaxes(0, 1).reshape(part.shape[1], -1))
        labels = linear(symbols, rows, scipy.linalg.block_diag(*weights))
        labels = labels.reshape(len(labels), len(weights), -1).swapaxes(0, 1)
    # Only rows without any signal keep a value that matters.
    return Labelled(labels, np.zeros(labels.shape, a.values.dtype) if labels.all() else a.values @ b.values)


def by_matrix(
    symbols: Symbols, x: Labelled, axes: int, function: Callable[[torch.Tensor], torch.Tensor], *, learned: bool
) -> np.ndarray:
    """Describe any linear `function` of the last `axes` axes by the matrix of its answers to single cells."""
    lead, block = x.labels.shape[:-axes], x.labels.shape[-axes:]
    _check_size(prod(block) * max(prod(block), function(torch.zeros(1, *block, dtype=torch.float64)).numel()))
    answers = function(torch.eye(prod(block), dtype=torch.float64).reshape(-1, *block))
    rows = moved(x, lambda part: part.reshape(*lead, -1))
    labels = linear(symbols, rows, answers.flatten(1).T.numpy(), learned=learned)
    return labels.reshape(*lead, *answers.shape[1:])


def reduce(symbols: Symbols, x: Labelled, axes: list[int], how: Pooling) -> np.ndarray:
    """The "sum", "mean" or "max" over `axes`, each of which may run over neurons or over time."""
    for axis in sorted(axes, reverse=True):
        rows = Labelled(*(np.moveaxis(part, axis, -1) for part in x))
        x = Labelled(_reduce_last(symbols, rows, how), getattr(rows.values, how)(-1))
    return x.labels


def _reduce_last(symbols: Symbols, x: Labelled, how: Pooling) -> np.ndarray:
    count = x.labels.shape[-1]
    if count == 1:
        return x.labels[..., 0]
    if (np.diff(x.labels) == symbols.frame(1, 0) - symbols.frame(0, 0)).all():
        return _over_time(symbols, moved(x, lambda part: part[..., -1]), count, how)
    if how == "max":
        pool = MaxPool((1, count), (1, count), (0, 0), (1, 1))
        return blockwise(symbols, x, 1, (), lambda n: ((n, 1, count), pool))
    return linear(symbols, x, np.full((1, count), 1 / count if how == "mean" else 1.0), learned=False)[..., 0]


def _over_time(symbols: Symbols, last: Labelled, count: int, how: Pooling) -> np.ndarray:
    def build(frame: Labelled) -> Signal:
        signal = assemble(symbols, frame, natural_shape(symbols, frame.labels))
        refuse_if_finished(signal)
        if any(term.span > 1 for term in signal.terms):
            raise Indescribable("pools over time twice")
        return replace(signal, terms=tuple(replace(t, span=count, pool=how) for t in signal.terms))

    rows = moved(last, lambda part: part.reshape(-1, 1))
    return per_frame(symbols, rows, build, 1).reshape(last.labels.shape)


def squash(symbols: Symbols, x: Labelled, axis: int | None, name: str) -> np.ndarray:
    """A softmax along `axis`, or a sigmoid. It keeps the order of scores, so it may end a model, and nothing else."""

    def build(frame: Labelled) -> Signal:
        if axis is not None and len(frame.labels) > 1:
            raise Indescribable("is not linear")
        signal = assemble(symbols, frame, (frame.labels.size,))
        if signal.squash:
            refuse_if_finished(signal)
        return replace(signal, squash=name)

    rows = moved(x, lambda part: part[..., None] if axis is None else np.moveaxis(part, axis, -1))
    width = rows.labels.shape[-1]
    labels = per_frame(symbols, moved(rows, lambda part: part.reshape(-1, width)), build, width)
    return labels if axis is None else np.moveaxis(labels.reshape(rows.labels.shape), -1, axis)


def _check_size(cells: int) -> None:
    if cells > LARGEST_MATRIX:
        raise Indescribable(f"would need a matrix of {cells:,} cells to describe")
