"""Our own Lava processes. They lie apart, since Lava executes every file beside a process.

This file has the rule of their neurons, which needs only NumPy.
"""

from collections.abc import Sequence

import numpy as np


def advance(
    step: int,
    u: np.ndarray,
    v: np.ndarray,
    x: np.ndarray,
    *,
    lag: int,
    alpha: np.ndarray,
    beta: np.ndarray,
    threshold: np.ndarray,
    drop: np.ndarray,
    scale: np.ndarray,
    bias: np.ndarray,
    reset: Sequence[float],
    levels: list[float] | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The synaptic current `u`, the membrane `v` and the spikes after one step of any of snnTorch's reset rules.

    The state is in the model's units, which the input `x` holds `scale` times. With `levels`, which are sorted, the
    state is rounded to the nearest of them. The neurons rest for the first `lag` steps.
    """
    if step < lag:
        return u, v, 0 * x
    subtract, clear_old, clear_new, subtract_now, clear_now = reset
    r = v > threshold
    u = alpha * u + (x + bias) / scale
    v = (beta * ((1 - clear_old * r) * v) + u - subtract * r * drop) * (1 - clear_new * r)
    if levels:
        u, v = np.take(levels, np.searchsorted(np.add(levels[1:], levels[:-1]) / 2, [u, v]))
    s = (v > threshold).astype(float)
    return u, v - (s - r) * (subtract_now * threshold + clear_now * v), s
