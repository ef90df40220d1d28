"""Checks of the arrays and names that users pass in. The inside works on [time, batch, ...] NumPy arrays."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from snn_tsa.errors import InputError, check_cells
from snn_tsa.values.network import Network


def as_array(x: Any, name: str = "x") -> np.ndarray:
    """`x` as a NumPy array of finite real numbers, not copied if it need not be."""
    if hasattr(x, "detach"):
        x = x.detach().cpu().to_dense()
        x = x.float() if x.is_floating_point() and x.element_size() < 4 else x
    try:
        array = np.asarray(x)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a tensor or an array of one shape: {error}") from None
    if array.dtype.kind not in "biuf":
        found = type(x).__name__ if array.dtype == object else array.dtype
        raise InputError(f"{name} must be a tensor or an array of real or boolean values, not {found}.")
    if array.size == 0:
        raise InputError(f"{name} is empty: its shape is {array.shape}.")
    check_cells(array.size, name, "Pass fewer samples at once.")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        where = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise InputError(f"{name} holds NaN or infinity, first at index {where}. Values must be finite.")
    return array


def whole_number(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number of {least} or more, not {value!r}.")
    return int(value)


def checked_axis(x: np.ndarray, time_axis: int | None, steps: int | None) -> int | None:
    """`time_axis` counted from the front, once it is known to suit `x` and `steps`."""
    if steps is not None:
        whole_number(steps, "steps")
    if time_axis is None:
        if x.ndim < 2:
            raise InputError(f"A static x must be [batch, ...], but its shape is {x.shape}.")
        return None
    if x.ndim < 3:
        raise InputError(
            f"x must have a time axis, a batch axis and channels, such as [time, batch, channels], but its "
            f"shape is {x.shape}. For one sample pass x[:, None]. For a static [batch, ...] input pass "
            "time_axis=None."
        )
    if not isinstance(time_axis, int | np.integer) or not -x.ndim <= time_axis < x.ndim:
        raise InputError(f"time_axis must be None or an axis of x, of shape {x.shape}, not {time_axis!r}.")
    if steps is not None and steps != x.shape[time_axis]:
        raise InputError(
            f"steps={steps}, but x has {x.shape[time_axis]} steps on axis {time_axis}. "
            "To show a static input for that many steps, pass time_axis=None."
        )
    return int(time_axis) % x.ndim


def time_first(x: np.ndarray, time_axis: int | None, steps: int | None) -> np.ndarray:
    """A view of `x` as [time, batch, ...]. A static input is shown for `steps` steps."""
    if time_axis is not None:
        return np.moveaxis(x, time_axis, 0)
    if steps is None:
        raise InputError("A static input (time_axis=None) needs steps=, the number of steps to show it for.")
    check_cells(steps * x.size, f"Showing x for {steps:,} steps")
    return np.broadcast_to(x, (steps, *x.shape))


def network_input(
    network: Network, x: Any, time_axis: int | None = 0, steps: int | None = None
) -> tuple[np.ndarray, int | None]:
    """A user's `x` as [time, batch, *input_shape], and its time axis counted from the front."""
    array = as_array(x)
    time_axis = checked_axis(array, time_axis, steps)
    inputs = time_first(array, time_axis, steps)
    if inputs.shape[2:] != network.input_shape:
        raise InputError(
            f"The network takes {network.input_shape} for each sample at each step, but x of shape "
            f"{array.shape} with time_axis={time_axis} gives {inputs.shape[2:]}."
        )
    return inputs, time_axis


def checked_names(names: Iterable[Any] | None, count: int | None, what: str) -> tuple[str, ...] | None:
    """The names as text. There must be `count` of them, if that is known."""
    if names is None:
        return None
    if isinstance(names, str | dict | set) or not isinstance(names, Iterable):
        raise InputError(f"{what} must be a list of names, not {names!r}.")
    found = tuple(str(name) for name in (names.tolist() if hasattr(names, "tolist") else names))
    if count is not None and len(found) != count:
        raise InputError(f"{what} must hold {count} names, but it holds {len(found)}.")
    return found


def indices(value: Any, name: str, batch: int, count: int, names: tuple[str, ...] | None = None) -> np.ndarray:
    """One index below `count` for each sample, from one number or name, or from one for each sample."""
    array = np.asarray(value.cpu() if hasattr(value, "cpu") else value)
    if array.dtype.kind in "UO" and names and all(item in names for item in array.flat):
        array = np.array([names.index(item) for item in array.flat]).reshape(array.shape)
    if array.dtype.kind not in "iu":
        known = f" or one of {', '.join(map(repr, names))}" if names else ""
        if array.dtype.kind == "U" and not names and name != "at":
            raise InputError(f"{name} is {value!r}, but the classes have no names. Give a number, or pass classes=.")
        raise InputError(f"{name} must be a whole number{known}, or one for each sample, not {value!r}.")
    if array.shape not in ((), (1,), (batch,)):
        raise InputError(f"{name} must be one value, or one for each of {batch} samples, not {array.shape}.")
    array = array.astype(np.int64)
    lowest = -count if name == "at" else 0
    if (outside := array[(array < lowest) | (array >= count)]).size:
        raise InputError(f"{name} must lie between {lowest} and {count - 1}, not {outside[0]}.")
    return np.full(batch, array % count)
