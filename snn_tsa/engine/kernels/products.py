"""Compiled products for what BLAS does slowly: narrow matrices, and inputs that are mostly zero.

Their plain twins are torch's dense products. Each row is judged on its own, so that the way a sample is computed
does not depend on its batch. A kernel marks in `crowded` the rows with too many events, and leaves those to torch.
"""

from typing import Any

import numpy as np

from snn_tsa.engine.kernels.compiling import compiled, inlined, lean
from snn_tsa.engine.kernels.lanes import WIDTH, filled, load, lowest_bit, multiply_add, nonzero, store, total

CROWDED = 0.25
"""The share of nonzero inputs above which a dense product is faster."""
WIDE = 32
"""The inputs and outputs from which a matrix is not narrow."""
TILE_INPUTS, TILE_OUTPUTS = 256, 512
"""All rows pass one tile of a matrix before the next, so that its weights stay in the cache."""


@lean
def narrow(x: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """`out = x @ weights`. Four rows at a time share each load of the weights."""
    last, n = len(x) - 1, out.shape[1]
    for a in range(0, last + 1, 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        xa, xb, xc, xd = x[a], x[b], x[c], x[d]
        for j in range(0, n, WIDTH):
            p = q = r = s = filled(out, 0)
            for i in range(len(weights)):
                w = load(weights, i, j, n)
                p, q = multiply_add(w, xa[i], p), multiply_add(w, xb[i], q)
                r, s = multiply_add(w, xc[i], r), multiply_add(w, xd[i], s)
            store(out, a, j, n, p)
            store(out, b, j, n, q)
            store(out, c, j, n, r)
            store(out, d, j, n, s)


@compiled
def linear(x: np.ndarray, weights: np.ndarray, out: np.ndarray, crowded: np.ndarray) -> None:
    """`out = x @ weights`."""
    places, values, bounds = _events(x, TILE_INPUTS, crowded)
    n, zeros = out.shape[1], filled(out, 0)
    for left in range(0, n, TILE_OUTPUTS):
        for tile in range(bounds.shape[1] - 1):
            for row in range(len(x)):
                for j in range(left, min(left + TILE_OUTPUTS, n), WIDTH):
                    sums = load(out, row, j, n) if tile else zeros
                    for k in range(bounds[row, tile], bounds[row, tile + 1]):
                        sums = multiply_add(load(weights, places[k], j, n), values[k], sums)
                    store(out, row, j, n, sums)


@compiled
def linear_backward(x: np.ndarray, g: np.ndarray, weights: np.ndarray, out: np.ndarray, crowded: np.ndarray) -> None:
    """`out = g @ weights.T` where `x` is nonzero, and zero elsewhere."""
    places, found, bounds = _events(x, TILE_INPUTS, crowded)
    found[: bounds[-1, -1]], n = 0, g.shape[1]
    for left in range(0, n, TILE_OUTPUTS):
        for tile in range(bounds.shape[1] - 1):
            for row in range(len(x)):
                last = np.intp(bounds[row, tile + 1]) - 1
                for a in range(np.intp(bounds[row, tile]), last + 1, 4):  # Four events share each load of `g`.
                    b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
                    p = q = r = s = filled(g, 0)
                    for j in range(left, min(left + TILE_OUTPUTS, n), WIDTH):
                        slope = load(g, row, j, n)
                        p = multiply_add(load(weights, places[a], j, n), slope, p)
                        q = multiply_add(load(weights, places[b], j, n), slope, q)
                        r = multiply_add(load(weights, places[c], j, n), slope, r)
                        s = multiply_add(load(weights, places[d], j, n), slope, s)
                    sums = found[a] + total(p), found[b] + total(q), found[c] + total(r), found[d] + total(s)
                    found[a], found[b], found[c], found[d] = sums
    _scatter(places, found, bounds, out)


@compiled
def conv(x: np.ndarray, weights: np.ndarray, padding: tuple[int, int], out: np.ndarray, crowded: np.ndarray) -> None:
    """A convolution of stride 1, from `x` [rows, channels, height, width] to `out` [rows, height, width, outputs].

    `weights` is [channels, height, width, outputs], mirrored in width, so that the part of a kernel's line that meets
    a line of `out` is one run of memory.
    """
    places, values, bounds = _events(x.reshape(len(x), -1), x[0].size, crowded)
    kernel, maps = weights.reshape(-1, weights[0, 0].size), out.reshape(-1, out[0, 0].size)
    for row in range(len(x)):
        out[row] = 0
        for k in range(bounds[row, 0], bounds[row, 1]):
            lines, mirror, start, end, shift = _reach(row, places[k], x.shape, weights.shape, padding, out.shape)
            for line in lines:
                for j in range(start, end, WIDTH):
                    w = load(kernel, mirror - line, j + shift, end + shift)
                    store(maps, line, j, end, multiply_add(w, values[k], load(maps, line, j, end)))


@compiled
def conv_backward(
    x: np.ndarray, g: np.ndarray, weights: np.ndarray, padding: tuple[int, int], out: np.ndarray, crowded: np.ndarray
) -> None:
    """The transpose of `conv` where `x` is nonzero, and zero elsewhere."""
    places, found, bounds = _events(x.reshape(len(x), -1), x[0].size, crowded)
    kernel, maps = weights.reshape(-1, weights[0, 0].size), g.reshape(-1, g[0, 0].size)
    for row in range(len(x)):
        for k in range(bounds[row, 0], bounds[row, 1]):
            lines, mirror, start, end, shift = _reach(row, places[k], x.shape, weights.shape, padding, g.shape)
            sums = filled(g, 0)
            for line in lines:
                part = filled(g, 0)
                for j in range(start, end, WIDTH):
                    w = load(kernel, mirror - line, j + shift, end + shift)
                    part = multiply_add(w, load(maps, line, j, end), part)
                sums = sums + part
            found[k] = total(sums)
    _scatter(places, found, bounds, out.reshape(len(x), -1))


@compiled
def _events(x: np.ndarray, span: int, crowded: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The places and values of the nonzero cells, and where in those each row's spans of inputs begin and end."""
    rows, n = x.shape
    most = int(CROWDED * n)
    places, values = np.empty(rows * most + n + 1, np.uint32), np.empty(rows * most, x.dtype)
    bounds, count = np.empty((rows, -(-n // span) + 1), np.uintp), np.uintp(0)
    for row in range(rows):
        first = bounds[row, 0] = count
        for tile in range(1, bounds.shape[1]):
            end = min(tile * span, n)
            for i in range((tile - 1) * span, end, 4 * WIDTH):
                bits = np.uint64(0)
                for shift in range(0, 4 * WIDTH, WIDTH):
                    bits |= nonzero(load(x, row, i + shift, end)) << np.uint64(shift)
                while bits:
                    places[count] = i + lowest_bit(bits)
                    count, bits = count + np.uintp(1), bits & (bits - np.uint64(1))
            bounds[row, tile] = count
        crowded[row] = count - first > most
        if crowded[row]:
            bounds[row] = count = first
        for k in range(first, count):
            values[k] = x[row, places[k]]
    return places, values, bounds


@inlined
def _scatter(places: np.ndarray, values: np.ndarray, bounds: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        out[row] = 0
        for k in range(bounds[row, 0], bounds[row, -1]):
            out[row, places[k]] = values[k]


@inlined
def _reach(row: int, place: int, inputs: Any, kernel: Any, padding: tuple[int, int], outputs: Any) -> tuple[Any, ...]:
    """The lines of the output maps that an input cell reaches, and the run from `start` to `end` in each.

    Cell `j` of line `line` meets cell `j + shift` of the kernel's line `mirror - line`.
    """
    above, column = divmod(np.uint32(place), np.uint32(inputs[3]))
    channel, y = divmod(above, np.uint32(inputs[2]))
    bottom, right, top = np.intp(y) + padding[0], np.intp(column) + padding[1], row * outputs[1]
    lines = range(top + max(0, bottom - kernel[1] + 1), top + min(outputs[1], bottom + 1))
    left, depth = right - kernel[2] + 1, outputs[3]
    mirror = np.intp(channel) * kernel[1] + bottom + top
    return lines, mirror, max(0, left) * depth, min(outputs[2], right + 1) * depth, -left * depth
