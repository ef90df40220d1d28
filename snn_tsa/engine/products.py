"""Kernels for what torch does slowly on the CPU: narrow matrices, inputs that are mostly zero, and max pooling.

The tests hold them to torch's own operations. An *event* is a cell that is not zero. A kernel marks in `crowded` the
rows with too many events, and leaves those to torch. Each row is judged on its own, so that the way a sample is
computed does not depend on its batch.

Innermost loops run over neighbouring cells with indices that cannot be negative, so that LLVM makes vector code.
"""

from functools import partial
from typing import Any

import numpy as np

from snn_tsa.engine.compiling import REORDERED, ZERO, compiled, each, inlined
from snn_tsa.values.network.spikes import ONE

CROWDED = 0.25
"""The share of events above which a dense product is faster."""

summing = partial(compiled, fastmath=REORDERED)


@summing
def linear(x: np.ndarray, weights: np.ndarray, most: float, out: np.ndarray, crowded: np.ndarray) -> None:
    """`out = x @ weights`, for the rows in which events have at `most` this share."""
    places = np.empty(x.shape[1] + 4, np.uint32)
    for row in range(len(x)):
        count = _find_events(x, row, most, places, crowded)
        out[row] = 0
        for k in range(0, count, 4):  # Four events share each load and store of the sums.
            a, b, c, d = places[k], places[k + 1], places[k + 2], places[k + 3]
            xa, xb, xc, xd = (
                x[row, a],
                x[row, b] * (k + 1 < count),
                x[row, c] * (k + 2 < count),
                x[row, d] * (k + 3 < count),
            )
            for j in range(out.shape[1]):
                out[row, j] += xa * weights[a, j] + xb * weights[b, j] + xc * weights[c, j] + xd * weights[d, j]


@summing
def linear_backward(x: np.ndarray, g: np.ndarray, weights: np.ndarray, out: np.ndarray, crowded: np.ndarray) -> None:
    """`out = g @ weights.T` at the events of `x`, and zero elsewhere."""
    places = np.empty(x.shape[1] + 4, np.uint32)
    for row in range(len(x)):
        out[row] = 0
        for k in range(_find_events(x, row, CROWDED, places, crowded)):
            total = ZERO
            for j in range(g.shape[1]):
                total += g[row, j] * weights[places[k], j]
            out[row, places[k]] = total


@summing
def dots(x: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """`out = x @ weights.T`, in blocks of four rows and four outputs whose sums stay in registers."""
    for row in range(0, len(x), 4):
        a, b, c, d = _four_from(row, len(x))
        for column in range(0, len(weights), 4):
            columns = _four_from(column, len(weights))
            p = q = r = s = ZERO, ZERO, ZERO, ZERO
            for j in range(x.shape[1]):
                p, q = _added(p, x[a, j], weights, columns, j), _added(q, x[b, j], weights, columns, j)
                r, s = _added(r, x[c, j], weights, columns, j), _added(s, x[d, j], weights, columns, j)
            _store(p, out, a, columns)
            _store(q, out, b, columns)
            _store(r, out, c, columns)
            _store(s, out, d, columns)


@compiled
def add_feedback(sent: np.ndarray, weights: np.ndarray, transposed: bool, total: np.ndarray) -> None:
    """Add to `total` what the cells `sent` give through a layer's own loop, or on the way back if it is `transposed`.

    `weights` is [neurons, neurons], or [1, neurons] if each neuron feeds only itself.
    """
    x = sent.reshape(-1, weights.shape[1])
    product = np.empty_like(x)
    if len(weights) == 1:
        for sample in range(len(x)):
            for i in range(x.shape[1]):
                product[sample, i] = x[sample, i] * weights[0, i]
    elif transposed:
        dots(x, weights, product)
    else:
        linear(x, weights, 1.0, product, np.empty(len(x), np.bool_))
    for i, value in enumerate(product.ravel()):
        total[i] += value


@summing
def conv(x: np.ndarray, weights: np.ndarray, runs: np.ndarray, out: np.ndarray, crowded: np.ndarray) -> None:
    """A convolution from `x` [rows, channels * pixels] to `out` [rows, pixels * outputs].

    `weights` has a row for each channel. `runs` is [pixels, lines of the kernel, 3]: an event adds a run of its
    channel's weights to a run of `out`, and these are where each of the two begins, and their length.
    """
    places = np.empty(x.shape[1] + 4, np.uint32)
    for row in range(len(x)):
        out[row] = 0
        for k in range(_find_events(x, row, CROWDED, places, crowded)):
            channel, pixel = divmod(places[k], np.uint32(len(runs)))
            value = x[row, places[k]]
            for line in range(runs.shape[1]):
                source, target = runs[pixel, line, 0], runs[pixel, line, 1]
                for j in range(runs[pixel, line, 2]):
                    out[row, target + j] += value * weights[channel, source + j]


@summing
def conv_backward(
    x: np.ndarray, g: np.ndarray, weights: np.ndarray, runs: np.ndarray, out: np.ndarray, crowded: np.ndarray
) -> None:
    """The transpose of `conv` at the events of `x`, and zero elsewhere."""
    places = np.empty(x.shape[1] + 4, np.uint32)
    for row in range(len(x)):
        out[row] = 0
        for k in range(_find_events(x, row, CROWDED, places, crowded)):
            channel, pixel = divmod(places[k], np.uint32(len(runs)))
            total = ZERO
            for line in range(runs.shape[1]):
                source, target = runs[pixel, line, 0], runs[pixel, line, 1]
                for j in range(runs[pixel, line, 2]):
                    total += g[row, target + j] * weights[channel, source + j]
            out[row, places[k]] = total


@compiled
def maxima(x: np.ndarray, members: np.ndarray, out: np.ndarray) -> None:
    """Max pooling of `x` [rows, pixels, channels]. `members` has the pixels of each window, and -1 for the padding."""
    for row in range(len(x)):
        out[row] = -np.inf
        for k in range(members.shape[1]):  # Outermost, so that no write is read back while it is under way.
            for window in range(len(members)):
                pixel = members[window, k]
                for i in range(x.shape[2] if pixel >= 0 else 0):
                    out[row, window, i] = max(out[row, window, i], x[row, pixel, i])


@compiled
def share_among_maxima(x: np.ndarray, members: np.ndarray, g: np.ndarray, out: np.ndarray) -> None:
    """Give each window's gradient `g` to the cells that hold its maximum, in equal shares."""
    best, ties = np.empty_like(g[:1]), np.empty_like(g[0])
    for row in range(len(x)):
        maxima(x[row : row + 1], members, best)
        ties[:], out[row] = 0, 0
        for k in range(members.shape[1]):
            for window in range(len(members)):
                pixel = members[window, k]
                for i in each(x.shape[2] if pixel >= 0 else 0):
                    ties[window, i] += ONE if x[row, pixel, i] == best[0, window, i] else ZERO
        for k in range(members.shape[1]):
            for window in range(len(members)):
                pixel = members[window, k]
                for i in each(x.shape[2] if pixel >= 0 else 0):
                    share = g[row, window, i] / ties[window, i]
                    out[row, pixel, i] += share * (ONE if x[row, pixel, i] == best[0, window, i] else ZERO)


def weighed(slopes: np.ndarray, x: np.ndarray, silence: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`slopes * x` [time, batch, ...], with `silence` for each zero of `x`. It may take the place of `slopes`.

    Also gives for each sample the largest size of `slopes * x`, and the sum of the sizes.
    """
    values = np.ascontiguousarray(slopes, x.dtype)
    largest, sums = np.zeros((2, x[0].size), x.dtype)
    rows = (part.reshape(len(x), -1) for part in (values, np.require(x, requirements=("C", "W"))))
    _weigh(*rows, x.dtype.type(silence), largest, sums)
    return values, largest.reshape(x.shape[1], -1).max(1), sums.reshape(x.shape[1], -1).sum(1)


@compiled
def _weigh(values: np.ndarray, x: np.ndarray, silence: float, largest: np.ndarray, sums: np.ndarray) -> None:
    for t in range(len(x)):
        for i in range(x.shape[1]):
            slope, given = values[t, i], x[t, i]
            largest[i] = max(abs(slope * given), largest[i])
            sums[i] += abs(slope * given)
            values[t, i] = slope * (given if given else silence)


@inlined()
def _find_events(x: np.ndarray, row: int, most: float, places: np.ndarray, crowded: np.ndarray) -> int:
    """Write the `places` of a row's events, and give their number, or 0 if the row is crowded.

    The last place is repeated, so that they can be taken four at a time.
    """
    count = np.uintp(0)
    for i in range(x.shape[1]):
        places[count] = i
        count += np.uintp(x[row, i] != 0)
    found: Any = np.intp(count)
    for k in range(3):
        places[found + k] = places[found - 1]
    crowded[row] = found > most * x.shape[1]
    return 0 if crowded[row] else found


@inlined()
def _four_from(first: int, stop: int) -> tuple[int, ...]:
    return first, min(first + 1, stop - 1), min(first + 2, stop - 1), min(first + 3, stop - 1)


@inlined(fastmath=REORDERED)
def _added(sums: Any, value: float, weights: np.ndarray, rows: Any, j: int) -> Any:
    """Four `sums`, each with `value` times the weight `j` in one of four `rows` added."""
    return (
        sums[0] + value * weights[rows[0], j],
        sums[1] + value * weights[rows[1], j],
        sums[2] + value * weights[rows[2], j],
        sums[3] + value * weights[rows[3], j],
    )


@inlined()
def _store(sums: Any, out: np.ndarray, row: int, columns: Any) -> None:
    for k in range(4):
        out[row, columns[k]] = sums[k]
