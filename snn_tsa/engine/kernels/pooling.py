"""Max pooling, compiled for the CPU. `MaxPool` itself has the plain twins."""

import numpy as np
from torch import Tensor

from snn_tsa.engine.kernels.compiling import compiled
from snn_tsa.engine.kernels.lanes import WIDTH, filled, load, store
from snn_tsa.engine.tensors import array, empty
from snn_tsa.values.network.operations import MaxPool


def forward(pool: MaxPool, x: Tensor) -> Tensor:
    """`pool.forward(x)`."""
    channels, height, width = pool.shape_after(x.shape[1:])
    best = empty(x, len(x), height, width, channels)
    _maxima(_cells(x), _members(pool, x), array(best.flatten(1)), channels)
    return best.permute(0, 3, 1, 2)


def backward_on_paths(pool: MaxPool, g: Tensor, x: Tensor) -> Tensor:
    """`pool.backward_on_paths(g, x)`."""
    spread = empty(x, len(x), *x.shape[2:], x.shape[1])
    _share(_cells(x), _members(pool, x), _cells(g), array(spread.flatten(1)), x.shape[1])
    return spread.permute(0, 3, 1, 2)


def _cells(images: Tensor) -> np.ndarray:
    """[rows, channels, height, width] as [rows, cells], with the channels of a pixel side by side."""
    return array(images.permute(0, 2, 3, 1).contiguous().flatten(1))


def _members(pool: MaxPool, x: Tensor) -> np.ndarray:
    """For each window, where in `_cells(x)` each of its pixels starts. A pixel in the padding is below 0."""
    return pool.members(x.shape[1:]) * x.shape[1]


@compiled
def _maxima(x: np.ndarray, members: np.ndarray, out: np.ndarray, channels: int) -> None:
    for row in range(len(x)):
        for window in range(len(members)):
            for i in range(0, channels, WIDTH):
                best = filled(x, -np.inf)
                for k in range(members.shape[1]):
                    pixel = members[window, k]
                    if pixel >= 0:
                        best = max(load(x, row, pixel + i, pixel + channels), best)
                store(out, row, window * channels + i, (window + 1) * channels, best)


@compiled
def _share(x: np.ndarray, members: np.ndarray, g: np.ndarray, out: np.ndarray, channels: int) -> None:
    best, shares = np.empty_like(g[:1]), np.empty_like(g[:1])
    for row in range(len(x)):
        _maxima(x[row : row + 1], members, best, channels)
        for window in range(len(members)):
            for i in range(0, channels, WIDTH):
                start, end = window * channels + i, (window + 1) * channels
                top, ties = load(best, 0, start, end), filled(x, 0)
                for k in range(members.shape[1]):
                    pixel = members[window, k]
                    if pixel >= 0:
                        ties = ties + (load(x, row, pixel + i, pixel + channels) == top)
                store(shares, 0, start, end, load(g, row, start, end) / ties)
        out[row] = 0
        for k in range(members.shape[1]):  # Outermost, so that no write is read back while it is under way.
            for window in range(len(members)):
                pixel = members[window, k]
                for i in range(0, channels if pixel >= 0 else 0, WIDTH):
                    start, end = window * channels + i, (window + 1) * channels
                    won = load(x, row, pixel + i, pixel + channels) == load(best, 0, start, end)
                    total = load(out, row, pixel + i, pixel + channels) + won * load(shares, 0, start, end)
                    store(out, row, pixel + i, pixel + channels, total)
