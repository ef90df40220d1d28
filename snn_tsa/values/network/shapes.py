"""Shapes of one sample at one step."""

from collections.abc import Iterable
from typing import Any

import numpy as np

Shape = tuple[int, ...]


def shape_text(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape)) or "1"


def are_sizes(sizes: Any, least: int = 1) -> bool:
    return isinstance(sizes, tuple) and all(isinstance(size, int | np.integer) and size >= least for size in sizes)


def broadcasts(values: np.ndarray, shape: Shape) -> bool:
    """Whether `values` broadcast to `shape`."""
    if (own := np.shape(values)) in ((), shape):
        return True
    return len(own) <= len(shape) and all(a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))
