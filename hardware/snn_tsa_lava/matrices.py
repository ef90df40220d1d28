"""A connection as one sparse matrix and one bias, on flat [cells] vectors."""

from collections.abc import Sequence
from math import prod

import numpy as np
from scipy import sparse
from scipy.sparse import csr_matrix as Matrix  # Lava takes no sparse arrays, only matrices.

from snn_tsa.errors import check_cells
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
    taps,
)


def flat(values: np.ndarray, shape: Shape) -> np.ndarray:
    """One float64 for each cell of `shape`."""
    return np.broadcast_to(values, shape).astype(np.float64).ravel()


def lower(operations: Sequence[Operation], shape: Shape) -> tuple[Matrix, np.ndarray]:
    """The `matrix` [outputs, inputs] and `bias` for which `operations(x) = matrix @ x + bias`."""
    matrix, bias = sparse.identity(prod(shape), format="csr"), np.zeros(prod(shape))
    for operation in operations:
        if isinstance(operation, Bias):
            bias = bias + flat(operation.offset, shape)
        elif not isinstance(operation, Reshape):
            step = _matrix(operation, shape)
            matrix, bias = step @ matrix, step @ bias
        shape = operation.shape_after(shape)
    matrix.sort_indices()
    return matrix, bias


def diagonal(values: np.ndarray) -> Matrix:
    return sparse.diags(values, format="csr", dtype=values.dtype)


def reciprocal(values: np.ndarray) -> np.ndarray:
    """`1 / values`, and 0 where they are 0."""
    return np.divide(1, values, out=np.zeros_like(values), where=values != 0)


def pooling_windows(pooling: MaxPool, shape: Shape) -> np.ndarray:
    """The cells [outputs, window] that each output of `pooling` reads. One in the padding repeats one that is not."""
    cells = pooling.members(shape)
    cells = np.where(cells >= 0, cells, cells.max(1, keepdims=True))
    return (cells + prod(shape[1:]) * np.arange(shape[0])[:, None, None]).reshape(-1, cells.shape[1])


def window_sums(windows: np.ndarray, inputs: int) -> Matrix:
    """The matrix that adds up each of the `windows`."""
    starts = np.arange(0, windows.size + 1, windows.shape[1])
    return Matrix((np.ones(windows.size), windows.ravel(), starts), shape=(len(windows), inputs))


def as_operations(matrix: Matrix, like: Sequence[Operation], shape: Shape, to: Shape) -> list[Operation]:
    """Operations from `shape` to `to` that apply `matrix`, which is `like` with its entries rounded.

    They are those of `like` with other weights if that can be, so that a convolution stays one.
    """
    chain = [operation for operation in like if not isinstance(operation, Bias)]
    weighted = [i for i, step in enumerate(chain) if isinstance(step, Linear | Conv)]
    if not weighted:
        chain += [Reshape(to), Scale(np.ones(to))]
    place = weighted[-1] if weighted else len(chain) - 1
    operation = chain[place]
    assert isinstance(operation, Linear | Conv | Scale)
    field = "factor" if isinstance(operation, Scale) else "weight"
    weights = np.zeros(getattr(operation, field).shape)

    def with_weights(values: np.ndarray) -> list[Operation]:
        changed = operation.with_fields(**{field: values.reshape(weights.shape)})
        return [*chain[:place], changed, *chain[place + 1 :]]

    def entries(values: np.ndarray) -> np.ndarray:
        return np.asarray(lower(with_weights(values), shape)[0][wanted.row, wanted.col]).ravel()

    # Where each entry is one weight times a factor, numbering the weights shows which it is.
    wanted = matrix.tocoo()
    if not wanted.nnz:
        return with_weights(weights)
    factor = entries(np.ones(weights.size))
    if factor.all():
        which = np.rint(entries(np.arange(weights.size)) / factor).clip(0, weights.size - 1).astype(int)
        weights.flat[which] = wanted.data / factor
        if abs(lower(with_weights(weights), shape)[0] - matrix).max() <= 1e-9 * abs(matrix).max():
            return with_weights(weights)
    check_cells(prod(matrix.shape), "The rounded weights of one connection")
    return [Reshape((prod(shape),)), Linear(matrix.toarray()), Reshape(to)]


def _matrix(operation: Operation, shape: Shape) -> Matrix:
    match operation:
        case Linear(weight):
            return sparse.block_diag([Matrix(weight.astype(np.float64))] * prod(shape[:-1]), "csr")
        case Scale(factor):
            return diagonal(flat(factor, shape))
        case Gather(index):
            (rows,) = np.nonzero(index.ravel() >= 0)
            return Matrix((np.ones(len(rows)), (rows, index.ravel()[rows])), shape=(index.size, prod(shape)))
        case AvgPool(kernel, stride, padding):
            weight = np.full((shape[0], 1, *kernel), 1 / prod(kernel))
            return _convolution(Conv(weight, stride, padding, (1,) * len(kernel), groups=shape[0]), shape)
    assert isinstance(operation, Conv)
    return _convolution(operation, shape)


def _convolution(conv: Conv, shape: Shape) -> Matrix:
    outputs, inputs, *kernel = conv.weight.shape
    before, after = shape[1:], conv.shape_after(shape)[1:]
    check_cells(conv.weight.size * prod(after), "A convolution as separate synapses")
    read = taps(before, after, tuple(kernel), conv.stride, conv.padding, conv.dilation)
    position, tap = np.nonzero(read >= 0)

    output, channel = np.indices((outputs, inputs, 1))[:2]
    channel = channel + output // (outputs // conv.groups) * inputs
    rows, columns = output * prod(after) + position, channel * prod(before) + read[position, tap]
    values = conv.weight.reshape(outputs, inputs, -1)[:, :, tap].astype(np.float64)
    return Matrix((values.ravel(), (rows.ravel(), columns.ravel())), shape=(outputs * prod(after), prod(shape)))
