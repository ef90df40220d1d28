"""From slopes to a map, in one pass over memory."""

import numpy as np

from snn_tsa.engine.kernels.compiling import lean
from snn_tsa.engine.kernels.lanes import WIDTH, load, store


def weighed(slopes: np.ndarray, x: np.ndarray, silence: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`slopes * x` [time, batch, ...], with `silence` for each zero of `x`. It may take the place of `slopes`.

    Also gives for each sample the largest size of `slopes * x`, and the sum of the sizes.
    """
    values, (steps, batch) = np.ascontiguousarray(slopes, x.dtype), x.shape[:2]
    largest, sums = np.zeros((2, batch, WIDTH), x.dtype)
    rows = (part.reshape(steps * batch, -1) for part in (values, np.require(x, requirements=("C", "W"))))
    _weigh(*rows, x.dtype.type(silence), largest, sums)
    return values, largest.max(1), sums.sum(1)


@lean
def _weigh(values: np.ndarray, x: np.ndarray, silence: float, largest: np.ndarray, sums: np.ndarray) -> None:
    n = x.shape[1]
    for first in range(0, len(x), len(sums)):
        for sample in range(len(sums)):
            row, top, total = first + sample, load(largest, sample, 0, WIDTH), load(sums, sample, 0, WIDTH)
            for i in range(0, n, WIDTH):
                slope, given = load(values, row, i, n), load(x, row, i, n)
                size = abs(slope * given)
                top, total = max(size, top), total + size
                store(values, row, i, n, slope * (given + silence * (given == 0)))
            store(largest, sample, 0, WIDTH, top)
            store(sums, sample, 0, WIDTH, total)
