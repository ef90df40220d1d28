"""Arrays that start at a cache line, so that no vector of a kernel has to be read from two."""

from math import prod

import numpy as np
from numpy.typing import DTypeLike

LINE = 64


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """As `np.empty`."""
    room = np.empty(prod(shape) * np.dtype(dtype).itemsize + LINE, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % LINE)
