"""Checks of the arrays and names that users pass in. The inside works on [time, batch, ...] NumPy arrays."""

from collections.abc import Iterable
from math import prod
from numbers import Real
from typing import Any, Literal

import numpy as np

from snn_tsa.errors import InputError, check_cells
from snn_tsa.values.network import Network
from snn_tsa.values.network.graph import Names
from snn_tsa.values.network.operations import Shape
from snn_tsa.values.objectives import Objective

Keywords = dict[str, Any]
"""The keyword arguments of a call."""
TimeAxis = int | Literal["auto"] | None


def as_array(x: Any, name: str = "x") -> np.ndarray:
    """`x` as a NumPy array of finite real numbers, not copied if it need not be."""
    if hasattr(x, "detach"):
        check_cells(x.numel(), name, "Pass fewer samples at once.")  # A sparse tensor is not yet of this size.
    try:
        array = to_numpy(x)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a tensor or an array of one shape: {error}") from None
    if array.dtype.kind not in "biuf" or not array.size:
        raise InputError(f"{name} must be a tensor or an array of real or boolean values, and not empty.")
    check_cells(array.size, name, "Pass fewer samples at once.")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity. Values must be finite.")
    return array


def to_numpy(value: Any) -> np.ndarray:
    """A tensor on any device, or whatever NumPy takes, as an array. Nothing is checked."""
    if hasattr(value, "detach"):
        value = value.detach().cpu().to_dense()
        if value.is_floating_point() and value.element_size() < 4:  # NumPy has no bfloat16.
            value = value.float()
    return np.asarray(value)


def whole_number(value: Any, name: str, least: int = 1) -> int:
    """`value`, once it is known to be a whole number of `least` or more."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number of {least} or more, not {value!r}.")
    return int(value)


def nonnegative(value: Any, name: str) -> float:
    """`value`, once it is known to be a finite number of 0 or more."""
    if not (isinstance(value, int | float | np.number) and 0 <= value < np.inf):
        raise InputError(f"{name} must be a number of 0 or more, not {value!r}.")
    return float(value)


def positive(value: Any, name: str, *, finite: bool = True) -> float:
    """`value`, once it is known to be a number above 0."""
    if isinstance(value, bool) or not (isinstance(value, Real) and float(value) > 0) or (finite and value == np.inf):
        raise InputError(f"{name} must be a number above 0, not {value!r}.")
    return float(value)


def checked_axis(x: np.ndarray, time_axis: Any, steps: int | None) -> int | None:
    """`time_axis` counted from the front, once it is known to suit `x` and `steps`."""
    if steps is not None:
        whole_number(steps, "steps")
    if x.ndim < (2 if time_axis is None else 3):
        raise InputError(
            f"x must have a time axis, a batch axis and channels, such as [time, batch, channels], but its "
            f"shape is {x.shape}. For one sample pass x[:, None]. A static x must be [batch, ...], with "
            "time_axis=None."
        )
    if time_axis is None:
        return None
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


def padded(values: np.ndarray, steps: int, start: int = 0) -> np.ndarray:
    """`values`, which begin at step `start`, with zeros at all other `steps`."""
    if len(values) == steps:
        return values
    result = np.zeros((steps, *values.shape[1:]), values.dtype)
    result[start : start + len(values)] = values
    return result


def repeated(values: np.ndarray, steps: int) -> np.ndarray:
    """A view of `values` [time, ...] with so many `steps`. One step stands for all."""
    return np.broadcast_to(values, (steps, *values.shape[1:]))


def by_cell(values: np.ndarray) -> np.ndarray:
    """[time, batch, ...] as [time, batch, cells]."""
    return values.reshape(*values.shape[:2], -1)


def network_input(
    network: Network, x: Any, time_axis: TimeAxis = 0, steps: int | None = None
) -> tuple[np.ndarray, int | None]:
    """A user's `x` as [time, batch, *input_shape], and its time axis counted from the front."""
    array = as_array(x)
    if time_axis == "auto":
        time_axis, steps = _layout_for(network, array.shape, steps)
    time_axis = checked_axis(array, time_axis, steps)
    inputs = time_first(array, time_axis, steps)
    if inputs.shape[2:] != network.input_shape:
        lacks_one = network.input_shape == (1, *inputs.shape[2:])
        advice = " Its axis of 1 is a channel, or the batch axis of an exported graph. Give x that axis too."
        raise InputError(
            f"The network takes {network.input_shape} for each sample at each step, but x of shape "
            f"{array.shape} with time_axis={time_axis} gives {inputs.shape[2:]}.{advice if lacks_one else ''}"
        )
    return inputs, time_axis


def _layout_for(network: Network, shape: Shape, steps: int | None) -> tuple[int | None, int | None]:
    """The time axis and the steps of an input. Time is first, unless the shape or the traced model says otherwise."""
    axis, traced_steps, traced_batch = network.traced_on or (0, None, None)
    if shape[1:] == network.input_shape:
        if axis is None:
            return None, steps or traced_steps
        if len(shape) > 2 or steps is not None:
            return None, steps
    if not axis or axis >= len(shape) or shape[1:axis] + shape[axis + 1 :] != network.input_shape:
        return 0, steps  # It does not have the model's layout.
    could_be_time_first = shape[2:] == network.input_shape
    if not could_be_time_first or shape[axis] == traced_steps != shape[0]:
        return axis, steps
    if shape[:2] == (traced_steps, traced_batch) and shape[axis] != traced_steps:  # As in a Recording's `inputs`.
        return 0, steps
    raise InputError(
        f"This Network comes from a model that takes time on axis {axis}, and x of shape {shape} can be read in two "
        f"ways. Pass time_axis={axis} for the model's layout, or time_axis=0 for [time, batch, ...]."
    )


def checked_names(names: Iterable[Any] | None, count: int | None, what: str) -> Names:
    """The names as text. There must be `count` of them, if that is known."""
    if names is None:
        return None
    if isinstance(names, str | dict | set) or not isinstance(names, Iterable):
        raise InputError(f"{what} must be a list of names, not {names!r}.")
    found = tuple(map(str, names.tolist() if hasattr(names, "tolist") else names))
    if count not in (None, len(found)):
        raise InputError(f"{what} must hold {count} names, but it holds {len(found)}.")
    return found


def label_array(labels: Any) -> np.ndarray | None:
    """The user's `labels` as an array of numbers or of names."""
    if labels is None:
        return None
    array = to_numpy(labels)
    return array if array.dtype.kind in "UO" else as_array(array, "labels")


def checked_labels(labels: np.ndarray, objective: Objective, batch: int, outputs: int, classes: Names) -> np.ndarray:
    """A class [batch] for each sample, or for other tasks a value for each output."""
    if labels.shape[:1] != (batch,) and (labels.ndim or batch > 1):
        raise InputError(
            f"labels must have one entry for each of {batch} samples, not the shape {labels.shape}. If x has its "
            "samples on another axis, pass time_axis=."
        )
    rows = labels.reshape(batch, -1)
    are_numbers = rows.dtype.kind in "biuf"
    if objective.exclusive:
        if are_numbers and rows.shape[1] == outputs:
            labels = rows.argmax(1)
        elif rows.shape[1] == 1:
            labels = rows[:, 0]
        if are_numbers and not np.any(labels % 1):
            labels = labels.astype(int)
        return indices(labels, "labels", batch, outputs, classes)
    if not are_numbers or rows.shape[1] != outputs:
        raise InputError(f"labels must be numbers of the shape {(batch, outputs)}, not {labels.shape}.")
    return rows.astype(bool) if objective.decides else np.atleast_1d(labels).astype(float)


def unit_in(neurons: Any) -> tuple[str, Any]:
    """Whether the user names a layer's units by "neuron", or as in `{"channel": 3}` by "channel", and which ones."""
    if not isinstance(neurons, dict):
        return "neuron", neurons
    if list(neurons) != ["channel"]:
        raise InputError(f"A layer's channels are named as in {{'channel': 3}}, not {neurons!r}.")
    return "channel", neurons["channel"]


def channels_in(layer: str, shape: Shape) -> int:
    """The number of channels in a convolutional layer of this `shape`."""
    if len(shape) < 2:
        raise InputError(f"Layer {layer!r} is a row of {shape[0]} neurons, and has no channels.")
    return shape[0]


def neuron_mask(neurons: Any, layer: str, shape: Shape) -> np.ndarray:
    """A mask in the `shape` of a layer, from a mask, from flat indices, or from channels as in `unit_in`."""
    unit, chosen = unit_in(neurons)
    array = to_numpy(chosen)
    size = prod(shape)
    if unit == "channel":
        channels: Any = indices(array.ravel(), "A channel", array.size, channels_in(layer, shape)) if array.size else []
        return np.isin(np.indices(shape)[0], channels)
    if array.shape in (shape, (size,)) and (array.dtype == bool or (size > 2 and np.isin(array, (0, 1)).all())):
        return array.reshape(shape).astype(bool)
    if array.size and (array.dtype.kind not in "iu" or array.ndim > 1 or array.min() < 0 or array.max() >= size):
        raise InputError(
            f"The neurons of {layer!r} must be flat indices from 0 to {size - 1}, or a mask of the shape {shape}."
        )
    return np.isin(np.arange(size), array).reshape(shape)


def indices(value: Any, name: str, batch: int, count: int, names: Names = None) -> np.ndarray:
    """One index below `count` for each sample, from one number or name, or from one for each sample."""
    array = to_numpy(value)
    if names and array.dtype.kind in "UO" and all(item in names for item in array.flat):
        array = np.vectorize(names.index, [int])(array)
    if array.dtype.kind not in "iu" or array.shape not in ((), (1,), (batch,)):
        named = f" or one of {names}" if names else ""
        raise InputError(f"{name} must be a whole number{named}, or one for each of {batch} samples, not {value!r}.")
    array = array.astype(np.int64)
    lowest = -count if name == "at" else 0
    if (outside := array[(array < lowest) | (array >= count)]).size:
        raise InputError(f"{name} must lie between {lowest} and {count - 1}, not {outside[0]}.")
    return np.full(batch, array % count)
