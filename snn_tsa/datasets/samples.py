"""A user's dataset, read one sample at a time, and samples as one batch."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from snn_tsa.errors import InputError, SnnTsaError, check_cells
from snn_tsa.runs.tracing import batch_for, leaves
from snn_tsa.values.arguments import as_array, padded, to_numpy


class Sample(NamedTuple):
    """`inputs` is [time, ...], or [...] if static. `label` is a number, a list of numbers, a name or None.

    `asked` holds this sample's entry of each option that was given for each sample.
    """

    inputs: np.ndarray
    label: Any
    asked: dict[str, Any]


def checksum(value: Any) -> str:
    """A short text by which a later run knows a Sample, a Network or an option again."""
    digest = sha256()
    for leaf in leaves(value):
        if isinstance(leaf, np.ndarray):
            digest.update(f"{leaf.dtype}{leaf.shape}".encode() + leaf.tobytes())
        else:
            digest.update(f"{leaf},".encode())
    return digest.hexdigest()[:16]


@contextmanager
def prefixed(text: str) -> Iterator[None]:
    """Put `text` before the message of any of our errors."""
    try:
        yield
    except SnnTsaError as error:
        error.args = (f"{text} {error.args[0]}",)
        raise


def is_dataset(x: Any) -> bool:
    """Whether `x` gives samples by index, and is not one array."""
    if isinstance(x, list | tuple):
        return bool(x) and hasattr(_input_and_label(x[0])[0], "shape")
    return hasattr(x, "__getitem__") and not (hasattr(x, "shape") or isinstance(x, str | Mapping))


def checked_length(dataset: Any) -> int:
    """The number of samples, once `dataset` is known to be one."""
    unfit = isinstance(dataset, np.ndarray | Tensor | str | Mapping) or not hasattr(dataset, "__getitem__")
    if unfit or not length_hint(dataset):
        raise InputError(
            "dataset must have a length, give samples by index as a torch Dataset or a list does, and not be empty. "
            "For a DataLoader, pass its .dataset. For an array x of [samples, time, ...] pass list(x), and for "
            "[time, samples, ...] pass list(x.swapaxes(0, 1))."
        )
    return len(dataset)


def for_each(value: Any, name: str, count: int) -> Any:
    """An option such as `at` as one value for all of `count` samples, or as an array of one for each."""
    if value is None or isinstance(value, str):
        return value
    array = to_numpy(value)
    if array.shape not in ((), (1,), (count,)):
        raise InputError(f"{name} must be one value, or one for each of {count} samples, not {array.shape}.")
    return array.item() if array.size == 1 else array


def read_sample(dataset: Any, index: int) -> tuple[np.ndarray, Any]:
    """An item's input and label. The input is a copy, since a dataset may fill the same buffer again."""
    with prefixed(f"Cannot explain sample {index}."):
        try:
            x, label = _input_and_label(dataset[index])
        except Exception as error:
            raise InputError(f"Reading it failed with {error!r}.") from error
        if isinstance(x, np.ndarray) and x.dtype.names:
            raise InputError("It is a list of events. Cut it into steps first, as tonic.transforms.ToFrame does.")
        inputs = as_array(x, "Its input").copy()
        if not inputs.ndim:
            raise InputError("Its input must be [time, channels], but is a single number.")
    return inputs, _plain(label)


def _plain(label: Any) -> Any:
    """A label as a number, a list of numbers or a name, or None if it is something else."""
    if hasattr(label, "item") and np.prod(label.shape) == 1:
        label = label.item()
    elif hasattr(label, "tolist") and np.ndim(label) == 1:
        return label.tolist()
    return label if isinstance(label, int | float | str) else None


def _input_and_label(item: Any) -> tuple:
    """An item is the input, or a tuple or list of the input and its label. Anything after those is left out."""
    return (*item, None, None)[:2] if isinstance(item, tuple | list) else (item, None)


def as_one_batch(samples: list[Sample], axis: Any, at: Any) -> tuple[np.ndarray, Any]:
    """The inputs with time on `axis`, padded with zeros to the longest, and the steps `at` in those.

    A negative step counts from its sample's own end.
    """
    lengths = [len(sample.inputs) for sample in samples]
    steps = max(lengths)
    check_cells(len(samples) * steps * samples[0].inputs[0].size, "These samples together", "Use fewer of them.")
    inputs = np.stack([padded(sample.inputs, steps) for sample in samples])
    if axis is not None and not isinstance(at, str):
        at = np.mod(at, lengths)
    return batch_for(inputs, axis), at
