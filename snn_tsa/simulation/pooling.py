"""Max pooling, forward and backward: compiled for the CPU, and in plain torch."""

from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from snn_tsa.network.connections import MaxPool, shape_after
from snn_tsa.simulation.compiling import compiled
from snn_tsa.simulation.lanes import WIDTH, filled, load, store
from snn_tsa.simulation.tensors import array, empty


def pooled(pool: MaxPool, x: Tensor) -> Tensor:
    """The maximum of each window of `x` [rows, channels, height, width]."""
    if not x.is_cpu:
        return F.max_pool2d(x, *_options(pool))
    channels, height, width = shape_after(pool, x.shape[1:])
    best = empty(x, len(x), height, width, channels)
    _maxima(_cells(x), _members(pool, x), array(best.flatten(1)), channels)
    return best.permute(0, 3, 1, 2)


def to_winners(pool: MaxPool, x: Tensor, g: Tensor, *, share_ties: bool) -> Tensor:
    """Pass `g` to the cell of `x` that won each window: in equal shares at a tie, or to the first as torch does."""
    if not share_ties:
        x, g = (part.contiguous(memory_format=torch.channels_last) for part in (x, g))
        winners = F.max_pool2d(x, *_options(pool), return_indices=True)[1]
        return torch.ops.aten.max_pool2d_with_indices_backward(g, x, *_options(pool), winners)
    if not x.is_cpu:
        return shared_plainly(pool, x, g)
    spread = empty(x, len(x), *x.shape[2:], x.shape[1])
    _share(_cells(x), _members(pool, x), _cells(g), array(spread.flatten(1)), x.shape[1])
    return spread.permute(0, 3, 1, 2)


def shared_plainly(pool: MaxPool, x: Tensor, g: Tensor) -> Tensor:
    """The plain twin of `_share`."""
    best = F.max_pool2d(x, *_options(pool))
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


def _options(pool: MaxPool) -> tuple:
    return pool.kernel, pool.stride, pool.padding, pool.dilation, pool.ceil_mode


def _cells(images: Tensor) -> np.ndarray:
    """[rows, channels, height, width] as [rows, cells], with the channels of a pixel side by side."""
    return array(images.permute(0, 2, 3, 1).contiguous().flatten(1))


def _members(pool: MaxPool, x: Tensor) -> np.ndarray:
    """For each window, where in `_cells(x)` each of its pixels starts. A pixel in the padding has -1."""
    (channels, height, width), windows = x.shape[1:], shape_after(pool, x.shape[1:])[1:]
    lines, columns = (
        np.arange(count)[:, None] * stride - padding + np.arange(kernel) * dilation
        for count, kernel, stride, padding, dilation in zip(windows, *_options(pool)[:4], strict=True)
    )
    lines, columns = lines[:, None, :, None], columns[:, None]
    inside = (lines >= 0) & (lines < height) & (columns >= 0) & (columns < width)
    return np.where(inside, (lines * width + columns) * channels, -1).reshape(windows[0] * windows[1], -1)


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
