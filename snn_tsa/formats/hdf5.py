"""Our HDF5 files: a header, each array of a value as a dataset, and everything else as JSON in `structure`.

The names of the `TYPES`, and of their fields, are part of the file format. A field may be added if it has a default.
None may be renamed or removed. docs/files.md gives the layout.
"""

import json
import platform
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from functools import cache
from importlib import metadata
from inspect import getmembers
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from isal import isal_zlib

from snn_tsa import __version__
from snn_tsa.errors import InputError, SnnTsaError, check_cells
from snn_tsa.files import output, reason_of
from snn_tsa.values.arguments import Keywords
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.network import Connection, Layer, Network, Neuron, Scaling, State, operations
from snn_tsa.values.recording import Recording
from snn_tsa.values.results import Counterfactual

FORMAT_VERSION = 3

TYPES: dict[str, Any] = dict(getmembers(operations, is_dataclass)) | {
    kind.__name__: kind
    for kind in (Network, Recording, Explanation, Counterfactual, Layer, Neuron, State, Connection, Scaling)
}
"""The only classes that a file can name."""

CHUNK = 65_536
"""The values that are compressed together."""

NOT_HDF5 = (".png", ".pdf", ".svg", ".jpg", ".jpeg", ".csv", ".tsv", ".xlsx", ".json", ".html", ".htm", ".nir")
"""Endings that promise another format."""


@contextmanager
def writing(path: Path, kind: str, options: Keywords) -> Iterator[h5py.File]:
    """A new file with its header. It appears at `path` only once it is whole."""
    # From version 1.10 on, HDF5 keeps checksums of its own structures.
    with output(path) as stream, h5py.File(stream, "w", libver=("v110", "v110")) as file:
        # Text of a fixed length lies inside the checksummed header. A Python str would not.
        file.attrs.update(
            format=np.bytes_("snn_tsa"),
            format_version=FORMAT_VERSION,
            kind=np.bytes_(kind),
            versions=np.bytes_(_versions()),
            options=np.bytes_(json.dumps(options, default=str)),
        )
        yield file


@cache
def _versions() -> str:
    libraries = {
        name: found.version
        for name in ("numpy", "h5py", "torch", "snntorch")
        for found in metadata.distributions(name=name)
    }
    return json.dumps({"snn_tsa": __version__, "python": platform.python_version(), **libraries})


@contextmanager
def opened(path: Path, what: str = "a file that snn_tsa saved") -> Iterator[h5py.File]:
    """Any HDF5 file, open for reading. If the block fails on its content, an InputError says that it is not `what`."""
    try:
        with h5py.File(path) as file:
            yield file
    except (SnnTsaError, MemoryError):
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError, BlockingIOError) as error:
        raise InputError(f"Cannot read {path}: {reason_of(error)}.") from None
    except Exception as error:  # Damage can show as any error, in h5py and in the constructors that get its data.
        raise InputError(f"{path} is cut off or damaged, or it is not {what}. ({error!r})") from error


def kind_of(file: h5py.File) -> str:
    """The class of the value in one of our files, once it is known that this release can read the file."""
    if file.attrs["format_version"] > FORMAT_VERSION:
        raise InputError(f"{file.filename} is from a newer snn_tsa. Upgrade snn_tsa to open it.")
    return np.bytes_(file.attrs["kind"]).decode()


def write_value(group: h5py.Group, value: Any) -> None:
    """Fill an empty group with one of the `TYPES`, or with dicts, lists and tuples of those, arrays and plain data."""

    def described(item: Any, place: str) -> Any:
        """The node that stands for `item` in the structure. Its arrays are written on the way."""
        match item:
            case None | int() | float() | str():
                return item
            case np.ndarray() if item.dtype.kind in "biuf":
                _write_array(group, place, item)
                return {"type": "array", "dataset": place, "shape": item.shape}
            case np.bool_() | np.integer() | np.floating():
                return item.item()
            case list():
                return [described(part, posixpath.join(place, str(position))) for position, part in enumerate(item)]
            case tuple():
                return {"type": "tuple", "items": described(list(item), place)}
            case dict() if all(isinstance(key, str) for key in item):
                return {"type": "dict", "items": entries(item, place)}
            case _ if type(item) in TYPES.values():
                return {"type": type(item).__name__, "fields": entries(vars(item), place)}
        raise InputError(
            f"Cannot save {place} ({type(item).__name__}): a file holds only numeric arrays, numbers, text, "
            "and lists and text-keyed dicts of those."
        )

    def entries(parts: dict[str, Any], place: str) -> dict[str, Any]:
        """The nodes of named parts. A dataset has its part's name where HDF5 allows it, and otherwise its position."""
        nodes = {}
        for position, (key, part) in enumerate(parts.items()):
            is_plain = re.fullmatch(r"\w[\w.-]*", key, re.ASCII) and key != "structure"
            nodes[key] = described(part, posixpath.join(place, key if is_plain else f"#{position}"))
        return nodes

    structure = json.dumps(described(value, ""))
    _write_array(group, "structure", np.frombuffer(structure.encode(), np.uint8))


def _write_array(group: h5py.Group, name: str, array: np.ndarray) -> None:
    """Write a dataset with HDF5's usual shuffle and deflate filters. Each deflated chunk carries a checksum.

    We apply the filters ourselves, since ISA-L deflates three times as fast as the zlib inside HDF5. That takes a fifth
    off the time of `explain_dataset`. Chunks of whole rows are smaller than those that h5py would choose.
    """
    array = np.atleast_1d(array)  # HDF5 compresses no scalar.
    if not array.size:
        group[name] = array
        return
    rows = CHUNK // array[0].size
    chunks = array[:rows].shape if rows else None
    dataset = group.create_dataset(name, array.shape, array.dtype, chunks=chunks, compression=1, shuffle=True)
    for place in dataset.iter_chunks():
        part = array[place]
        chunk = np.zeros(dataset.chunks, array.dtype)
        chunk[tuple(map(slice, part.shape))] = part  # A chunk at the edge is padded.
        shuffled = chunk.view("uint8").reshape(-1, array.itemsize).T.copy().data
        dataset.id.write_direct_chunk([axis.start for axis in place], isal_zlib.compress(shuffled, 3))


def read_value(group: h5py.Group) -> Any:
    """The value that `write_value` wrote."""
    cells = 0

    def read(name: str) -> np.ndarray:
        """A dataset, unless it would take all that were read beyond the limit on cells."""
        nonlocal cells
        dataset = group[name]
        cells += dataset.size
        check_cells(cells, f"Loading {group.file.filename}")
        return dataset[()]

    def built(node: Any) -> Any:
        """The value of a node. It is read from the top down, since a user's own dict may look like a node."""
        match node:
            case list():
                return list(map(built, node))
            case {"dataset": name, "shape": shape}:
                return read(name).reshape(shape)
            case {"type": "tuple", "items": items}:
                return tuple(map(built, items))
            case {"type": "dict", "items": parts} | {"fields": parts}:
                return (TYPES | {"dict": dict})[node["type"]](**{key: built(part) for key, part in parts.items()})
        return node

    return built(json.loads(read("structure").tobytes()))
