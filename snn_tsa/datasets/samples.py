"""A user's dataset, read one checked sample at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from snn_tsa.datasets.provenance import checksum
from snn_tsa.errors import InputError, check_cells
from snn_tsa.values.arguments import as_array, to_numpy


@dataclass(frozen=True)
class Sample:
    """`inputs` is [time, ...], or [...] if static. `label` is a number, a list of numbers, a name or None.

    `asked` holds this sample's entry of each option that was given for each sample.
    """

    inputs: np.ndarray
    label: Any
    asked: dict[str, Any] = field(default_factory=dict)

    @property
    def checksum(self) -> str:
        return checksum([self.inputs, self.label, self.asked])


def is_dataset(x: Any) -> bool:
    """Whether `x` gives samples by index, and is not one array."""
    if isinstance(x, list | tuple):
        return bool(x) and hasattr(x[0][0] if isinstance(x[0], list | tuple) and x[0] else x[0], "shape")
    return hasattr(x, "__getitem__") and not (hasattr(x, "shape") or isinstance(x, str | Mapping))


def checked_length(dataset: Any) -> int:
    if isinstance(dataset, np.ndarray) or hasattr(dataset, "detach"):
        raise InputError(
            "dataset must hold samples, and an array does not say which of its axes they lie along. For x of "
            "[samples, time, ...] pass list(x), and for [time, samples, ...] pass list(x.swapaxes(0, 1))."
        )
    if isinstance(dataset, str | Mapping) or not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        advice = " For a DataLoader, pass its .dataset." if hasattr(dataset, "dataset") else ""
        raise InputError(
            f"dataset must have a length and give samples by index, as a torch Dataset or a list does, and a "
            f"{type(dataset).__name__} does not.{advice}"
        )
    if not len(dataset):
        raise InputError("dataset is empty.")
    return len(dataset)


def for_each(value: Any, name: str, count: int) -> Any:
    """An option such as `at` as one value for all of `count` samples, or as an array of one for each."""
    if value is None or (isinstance(value, str) and (name != "at" or value == "settled")):
        return value
    array = to_numpy(value)
    if array.shape not in ((), (1,), (count,)):
        raise InputError(f"{name} must be one value, or one for each of {count} samples, not {array.shape}.")
    if name == "at" and array.dtype.kind not in "iu":
        raise InputError(f"at must be a whole number, or one for each sample, not {value!r}.")
    return array.item() if array.size == 1 else array


def read_sample(dataset: Any, index: int, static: bool = True) -> Sample:
    """An item is the input, or a tuple or list of the input and its label. Anything after those is left out."""
    try:
        item = dataset[index]
    except Exception as error:
        raise InputError(f"Reading it failed with {type(error).__name__}: {error}.") from error
    x, label = (*item, None, None)[:2] if isinstance(item, tuple | list) else (item, None)
    if getattr(getattr(x, "dtype", None), "names", None):
        raise InputError("It is a list of events. Cut it into steps first, as tonic.transforms.ToFrame does.")
    inputs = as_array(x, "Its input")
    if inputs.ndim < 2 - static:
        raise InputError(
            f"Its input must be [time, channels], but has the shape {inputs.shape}. For static samples pass "
            "time_axis=None."
        )
    return Sample(inputs.copy(), _plain(label))  # A dataset may fill the same buffer again.


def _plain(label: Any) -> Any:
    if hasattr(label, "item") and np.prod(label.shape) == 1:
        label = label.item()
    elif hasattr(label, "tolist") and np.ndim(label) == 1:
        return label.tolist()
    return label if isinstance(label, int | float | str) else None


def side_by_side(samples: list[Sample]) -> np.ndarray:
    """The inputs as [batch, time, ...], padded with zeros to the longest, or as [batch, ...] if they are static."""
    shape = (len(samples), max(len(sample.inputs) for sample in samples), *samples[0].inputs.shape[1:])
    check_cells(np.prod(shape, dtype=float), "These samples together", "Use fewer of them.")
    inputs = np.zeros(shape, np.result_type(*{sample.inputs.dtype for sample in samples}))
    for row, sample in zip(inputs, samples, strict=True):
        row[: len(sample.inputs)] = sample.inputs
    return inputs
