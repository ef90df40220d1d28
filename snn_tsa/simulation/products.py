"""Compiled products that visit only the nonzero inputs. Their plain twins are torch's dense products.

Each row is judged on its own, so that the way a sample is computed does not depend on its batch. A kernel
marks in `dense` the rows that have too many events, and leaves those to torch.
"""

import numba
import numpy as np
from numba.extending import register_jitable

compiled = numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})

CROWDED = 0.25
"""The share of nonzero inputs above which a dense product is faster."""
WIDE = 32
"""The length from which a row keeps the vector units busy."""


@register_jitable(forceinline=True)
def _events(row: np.ndarray, places: np.ndarray) -> int:
    """Put the places of the nonzero cells at the start of `places`, and count them."""
    count = np.uintp(0)
    for i in range(len(row)):
        places[count] = i
        count += np.uintp(row[i] != 0)
    return int(count)


@compiled
def linear(x: np.ndarray, weights: np.ndarray, out: np.ndarray, dense: np.ndarray) -> None:
    """`out = x @ weights`. A short row is never too crowded."""
    places = np.empty(x.shape[1] + 1, np.uint32)
    for row in range(len(x)):
        count = _events(x[row], places)
        dense[row] = count > max(CROWDED * x.shape[1], WIDE)
        if dense[row]:
            continue
        out[row] = 0
        for k in range(0, count - 3, 4):  # Four at a time spares loads and stores of the sum.
            a, b, c, d = places[k], places[k + 1], places[k + 2], places[k + 3]
            p, q, r, s = x[row, a], x[row, b], x[row, c], x[row, d]
            for j in range(out.shape[1]):
                out[row, j] += p * weights[a, j] + q * weights[b, j] + r * weights[c, j] + s * weights[d, j]
        for k in range(count - count % 4, count):
            a = places[k]
            p = x[row, a]
            for j in range(out.shape[1]):
                out[row, j] += p * weights[a, j]


@compiled
def narrow(x: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """`out = x @ weights.T` for few outputs, where BLAS is slow. Four sums at a time share each load of `x`."""
    last = len(weights) - 1
    for row in range(len(x)):
        for a in range(0, last + 1, 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            p = q = r = s = x.dtype.type(0)
            for i in range(x.shape[1]):
                value = x[row, i]
                p, q = p + value * weights[a, i], q + value * weights[b, i]
                r, s = r + value * weights[c, i], s + value * weights[d, i]
            out[row, d], out[row, c], out[row, b], out[row, a] = s, r, q, p


@compiled
def linear_backward(x: np.ndarray, g: np.ndarray, weights: np.ndarray, out: np.ndarray, dense: np.ndarray) -> None:
    """`out = g @ weights.T` where `x` is nonzero. `out` starts as zeros."""
    places = np.empty(x.shape[1] + 1, np.uint32)
    for row in range(len(x)):
        count = _events(x[row], places)
        dense[row] = count > CROWDED * x.shape[1]
        for k in range(0, 0 if dense[row] else count, 4):
            last = count - 1
            a, b, c, d = places[k], places[min(k + 1, last)], places[min(k + 2, last)], places[min(k + 3, last)]
            p = q = r = s = g.dtype.type(0)
            for j in range(g.shape[1]):
                value = g[row, j]
                p, q = p + value * weights[a, j], q + value * weights[b, j]
                r, s = r + value * weights[c, j], s + value * weights[d, j]
            out[row, d], out[row, c], out[row, b], out[row, a] = s, r, q, p


@compiled
def conv_backward(
    x: np.ndarray, g: np.ndarray, weights: np.ndarray, padding: tuple[int, int], out: np.ndarray, dense: np.ndarray
) -> None:
    """The transpose of a convolution of stride 1, where `x` [rows, channels, height, width] is nonzero.

    `g` is [rows, height, width * outputs]. `weights` is [channels, height, width, outputs], mirrored in width, so
    that the part of a kernel's line that meets a line of `g` is one run of memory. `out` starts as zeros.
    """
    _, channels, height, width = x.shape
    _, kernel_height, kernel_width, outputs = weights.shape
    lines, cells, found = weights.reshape(channels, kernel_height, -1), x.reshape(len(x), -1), out.reshape(len(x), -1)
    places = np.empty(cells.shape[1] + 1, np.uint32)
    for row in range(len(x)):
        count = _events(cells[row], places)
        dense[row] = count > CROWDED * cells.shape[1]
        for k in range(0 if dense[row] else count):
            channel, place = divmod(int(places[k]), height * width)
            y, last = place // width + padding[0], place % width + padding[1]
            first = max(0, last - kernel_width + 1)
            run = np.uintp(max(0, min(g.shape[2], (last + 1) * outputs) - first * outputs))
            in_g, in_line = np.uintp(first * outputs), np.uintp((first - last + kernel_width - 1) * outputs)
            total = found[row, places[k]]
            for line in range(max(0, y - kernel_height + 1), min(g.shape[1], y + 1)):
                for j in range(run):
                    total += g[row, line, in_g + j] * lines[channel, y - line, in_line + j]
            found[row, places[k]] = total
