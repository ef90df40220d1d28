"""Kernels for what torch does slowly on the CPU: narrow matrices, inputs that are mostly zero, and tied maxima.

The tests hold them to torch's own operations. An *event* is a cell that is not zero. A kernel marks in `crowded` the
rows with too many events, and leaves those to torch. Each row is judged on its own, so that the way a sample is
computed does not depend on its batch.

Innermost loops run over neighbouring cells with indices that cannot be negative, so that LLVM makes vector code.
"""

from functools import partial

import numpy as np

from snn_tsa.engine.compiling import REORDERED, ZERO, compiled, inlined, lean

CROWDED = 0.25
"""The share of events above which a dense product is faster."""

summing = partial(compiled, fastmath=REORDERED)


@summing
def linear(x: np.ndarray, weights: np.ndarray, most: float, out: np.ndarray, crowded: np.ndarray) -> None:
    """`out = x @ weights`, for the rows in which events have at `most` this share."""
    places = np.zeros(x.shape[1] + 4, np.uint32)
    for row in range(len(x)):
        count = _find_events(x, row, most, places, crowded)
        out[row] = 0
        for k in range(0, count, 4):  # Four events share each load and store of the sums.
            a, b, c, d = places[k : k + 4]
            xa = x[row, a]
            xb = x[row, b] * (k + 1 < count)
            xc = x[row, c] * (k + 2 < count)
            xd = x[row, d] * (k + 3 < count)
            for j in range(out.shape[1]):
                out[row, j] += xa * weights[a, j] + xb * weights[b, j] + xc * weights[c, j] + xd * weights[d, j]


@summing
def dots(x: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """`out = x @ weights.T`."""
    for row in range(len(x)):
        for column in range(len(weights)):
            total = ZERO
            for j in range(x.shape[1]):
                total += x[row, j] * weights[column, j]
            out[row, column] = total


@compiled
def add_feedback(sent: np.ndarray, weights: np.ndarray, transposed: bool, total: np.ndarray) -> None:
    """Add to `total` what the cells `sent` give through a loop's `weights` [neurons, neurons], or the way back."""
    x = sent.reshape(-1, len(weights))
    product = np.empty_like(x)
    if transposed:
        dots(x, weights, product)
    else:
        linear(x, weights, 1.0, product, np.empty(len(x), np.bool_))
    total += product.ravel()


@summing
def back_to_events(
    x: np.ndarray, g: np.ndarray, weights: np.ndarray, runs: np.ndarray, out: np.ndarray, crowded: np.ndarray
) -> None:
    """The way back through a convolution or a matrix to the events of `x` [rows, channels * pixels]. The rest is zero.

    `g` is [rows, pixels * outputs], and `weights` has a row for each channel. An event meets some runs of its channel's
    weights with runs of `g`. `runs` [pixels, lines of the kernel, 3] has where each begins, and their length.
    """
    places = np.zeros(x.shape[1] + 4, np.uint32)
    for row in range(len(x)):
        out[row] = 0
        for k in range(_find_events(x, row, CROWDED, places, crowded)):
            channel, pixel = divmod(places[k], np.uint32(len(runs)))
            total = ZERO
            for source, target, length in runs[pixel]:
                for j in range(length):
                    total += g[row, target + j] * weights[channel, source + j]
            out[row, places[k]] = total


@lean
def share_among_maxima(x: np.ndarray, members: np.ndarray, g: np.ndarray, out: np.ndarray) -> None:
    """Give each window's gradient `g` to the cells of `x` that hold its maximum, in equal shares.

    All are [rows, pixels, channels]. `members` has the pixels of each window, and -1 for the padding.
    """
    for row in range(len(x)):
        out[row] = 0
        for window in range(len(members)):
            for i in range(x.shape[2]):
                if not g[row, window, i]:  # Most neurons pass nothing on.
                    continue
                best = -np.inf
                ties = 0
                for pixel in members[window]:
                    value = x[row, pixel, i] if pixel >= 0 else -np.inf
                    ties = ties * (value <= best) + (value >= best)
                    best = max(value, best)
                for pixel in members[window]:
                    if pixel >= 0:
                        out[row, pixel, i] += g[row, window, i] / ties * (x[row, pixel, i] == best)


@inlined
def _find_events(x: np.ndarray, row: int, most: float, places: np.ndarray, crowded: np.ndarray) -> int | np.intp:
    """Write the `places` of a row's events, and give their number, or 0 if the row is crowded.

    The places behind them stay within the row, so that they can be taken four at a time.
    """
    count = np.uintp(0)
    for i in range(x.shape[1]):
        places[count] = i
        count += np.uintp(x[row, i] != 0)
    crowded[row] = count > most * x.shape[1]
    return 0 if crowded[row] else np.intp(count)
