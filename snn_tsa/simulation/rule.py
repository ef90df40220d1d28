"""One step of the rule in `Neuron`, forward and backward.

The functions use arithmetic alone, so they serve tensors in the plain engine and Lanes in the kernels.
After a change here, clear the kernels' cache as `compiling.py` says.
"""

from typing import Any

import numpy as np

ONE = np.float32(1)  # A Python 1 would widen the kernels' arithmetic to float64.
PI = np.float32(np.pi)


def crossing(old: Any, current: Any, r: Any, beta: Any, threshold: Any, terms: Any) -> Any:
    """The membrane `u` that is held against the threshold, in snnTorch's order of operations."""
    subtract, clear_old, clear_new, _, _ = terms
    return (beta * ((ONE - clear_old * r) * old) + current - subtract * r * threshold) * (ONE - clear_new * r)


def settled(u: Any, s: Any, r: Any, threshold: Any, terms: Any) -> Any:
    """The membrane `V` after an instant reset, if there is one."""
    _, _, _, subtract_now, clear_now = terms
    return u - (s - r) * (subtract_now * threshold + clear_now * u)


def departure(u: Any, r: Any, sent: Any, new: Any, threshold: Any, size: Any, terms: Any) -> Any:
    """How far a recorded spike and membrane lie from what `u` implies. A wrong spike counts its distance."""
    s = (sent != 0) * ONE
    wrong = abs(s - (u > threshold) * ONE) * (size != 0)
    return abs(new - settled(u, s, r, threshold, terms)) + wrong * abs(u - threshold) + abs(sent - s * size)


def path_gain(membrane: Any, spike: Any, threshold: Any) -> tuple[Any, Any]:
    """Write a spike as `gain * membrane + constant`. Only a spike that no input need cause is a constant."""
    caused = spike * (membrane > 0) * (threshold > 0)
    return caused / (caused * membrane + (ONE - caused)), spike - caused


def surrogate_gain(membrane: Any, threshold: Any) -> Any:
    """The slope of the arctangent surrogate."""
    distance = PI * (membrane - threshold)
    return ONE / (ONE + distance * distance)


def backward(
    d_spike: Any,
    d_new: Any,
    old: Any,
    u: Any,
    s: Any,
    r: Any,
    beta: Any,
    threshold: Any,
    terms: Any,
    surrogate: bool,
) -> tuple[Any, Any, Any, Any]:
    """From the gradients by the spike and by `V`, those by `u`, `I` and `U`, and the share of constants.

    On paths, a spike is its membrane times a gain, and so is the threshold that a reset subtracts. With the
    surrogate, the delayed reset is detached and the instant one is not, as in snnTorch.
    """
    subtract, clear_old, clear_new, subtract_now, clear_now = terms
    taken = subtract_now * threshold
    if surrogate:
        gain, constant = surrogate_gain(u, threshold), s - s
        taken_now = taken + clear_now * u
    else:
        gain, constant = path_gain(u, s, threshold)
        taken_now = taken
    d_u = d_new * (ONE - clear_now * (s - r) - taken_now * gain) + d_spike * gain
    d_current = d_u * (ONE - clear_new * r)
    d_old, share = d_current * beta * (ONE - clear_old * r), (d_spike - d_new * taken) * constant
    if surrogate or not (subtract or subtract_now):
        return d_u, d_current, d_old, share
    old_gain, old_constant = path_gain(old, r, threshold)
    d_reset = d_new * taken - d_current * subtract * threshold
    return d_u, d_current, d_old + d_reset * old_gain, share + d_reset * old_constant
