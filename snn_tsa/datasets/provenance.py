"""What decides a dataset's result, in a form that a file can hold and a later run can compare."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from hashlib import sha256
from itertools import zip_longest
from typing import Any

import numpy as np
from torch import Tensor

from snn_tsa.capture.model import modules_of, tensors_of
from snn_tsa.formats.datasets import Provenance
from snn_tsa.values.arguments import to_numpy

CAUSES = {"model": "another model", "samples": "a dataset of another length"}
NEURON_STATE = ("mem", "syn", "spk")


def leaves(value: Any) -> Iterator[Any]:
    """Every array and plain value inside `value`, in a fixed order. A module's are its weights."""
    if callable(value):
        value = {name: t for name, t in tensors_of(modules_of(value)) if name.rpartition(".")[2] not in NEURON_STATE}
    elif is_dataclass(value):
        value = [type(value).__name__, *(getattr(value, field.name) for field in fields(value))]
    if isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value.detach().cpu().to_dense().numpy() if isinstance(value, Tensor) else value


def checksum(value: Any) -> str:
    digest = sha256()
    for leaf in leaves(value):
        if isinstance(leaf, np.ndarray):
            digest.update(f"{leaf.dtype}{leaf.shape}".encode())
            digest.update(leaf.tobytes())
        else:
            digest.update(f"{leaf},".encode())
    return digest.hexdigest()[:16]


def alike(first: Any, second: Any) -> bool:
    """Whether two values are the same but for rounding."""
    return all(
        a.shape == b.shape and np.allclose(a, b, rtol=1e-3, atol=1e-5 * np.abs(a[np.isfinite(a)]).max(initial=0))
        if isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
        else type(a) is type(b) and a == b
        for a, b in zip_longest(leaves(first), leaves(second))
    )


def entry(value: Any) -> Any:
    """An option as JSON can hold it. A list stands as its checksum, since a header is small."""
    if isinstance(value, tuple) and value and isinstance(value[0], str) and not isinstance(value[-1], str):
        return str(value)  # A hidden neuron as the target.
    array = to_numpy(value)
    return checksum(array.tolist()) if array.ndim else array.item()


def difference(saved: Provenance, wanted: Provenance) -> str | None:
    """What `saved` was made with, where `wanted` asks for something else."""
    for name in {**wanted, **saved}:
        if saved.get(name) != wanted.get(name):
            return CAUSES.get(name) or f"other options ({name}={saved.get(name)!r}, not {wanted.get(name)!r})"
    return None
