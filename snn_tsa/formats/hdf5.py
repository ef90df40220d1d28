"""What every HDF5 file of ours shares: the header, and errors that say what is wrong with a file."""

import json
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import cache
from importlib import metadata
from inspect import getmembers
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from snn_tsa import __version__
from snn_tsa.errors import InputError, SnnTsaError, check_cells
from snn_tsa.files import output, reason_of
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.network import Connection, Layer, Network, Neuron, Scaling, State, operations
from snn_tsa.values.recording import Recording
from snn_tsa.values.results import Counterfactual

FORMAT = "snn_tsa"
FORMAT_VERSION = 3
LIBRARIES = ("numpy", "h5py", "torch", "snntorch")
HDF5_VERSIONS = ("v110", "v110")
"""From this version on, HDF5 keeps checksums of its own structures."""

NOT_HDF5 = {
    **dict.fromkeys((".png", ".pdf", ".svg", ".jpg", ".jpeg"), "For a picture, use .plot().savefig(path)."),
    **dict.fromkeys((".csv", ".tsv", ".xlsx", ".json"), "For a table, use an Explanation's .to_frame()."),
    **dict.fromkeys((".html", ".htm"), "Only an Explanation or an explained dataset can be saved as a page."),
    ".nir": "Only a Network can be saved as NIR.",
}
"""Endings that promise another format, and what to do instead."""


@contextmanager
def writing(path: Path, kind: str, options: dict[str, Any]) -> Iterator[h5py.File]:
    """A new file with its header. It appears at `path` only once it is whole."""
    with output(path) as stream, h5py.File(stream, "w", libver=HDF5_VERSIONS) as file:
        _write_header(file, kind, options)
        yield file


@contextmanager
def reading(path: Path) -> Iterator[h5py.File]:
    """An open file whose header has been checked. Damage that the block runs into becomes an InputError."""
    try:
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {reason_of(error)}.") from None
    if not h5py.is_hdf5(path):
        raise InputError(f"{path} is not a file that snn_tsa saved: it is not HDF5, or it is empty or cut off.")
    try:
        with h5py.File(path, "r") as file:
            _check_header(file, path)
            yield file
    except SnnTsaError:
        raise
    except BlockingIOError:
        raise InputError(f"Cannot read {path}: another program has it open for writing.") from None
    except (OSError, RuntimeError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is cut off or damaged. Copy or save it again. ({error})") from error


@cache
def _versions() -> dict[str, str]:
    versions = {"snn_tsa": __version__, "python": platform.python_version()}
    return versions | {name: found.version for name in LIBRARIES for found in metadata.distributions(name=name)}


def _write_header(file: h5py.File, kind: str, options: dict[str, Any]) -> None:
    # Text of a fixed length lies inside the checksummed header; a Python str would not.
    file.attrs["format"] = np.bytes_(FORMAT)
    file.attrs["format_version"] = FORMAT_VERSION
    file.attrs["kind"] = np.bytes_(kind)
    file.attrs["versions"] = np.bytes_(json.dumps(_versions()))
    file.attrs["options"] = np.bytes_(json.dumps(options, default=str))


def _check_header(file: h5py.File, path: Path) -> None:
    if "format" not in file.attrs or header_text(file, "format") != FORMAT:
        raise InputError(f"{path} is an HDF5 file, but not one that snn_tsa saved.")
    if (version := int(file.attrs["format_version"])) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, from a newer snn_tsa. This one ({__version__}) reads "
            f"up to version {FORMAT_VERSION}. Upgrade snn_tsa to open it."
        )


def header_text(file: h5py.File, name: str) -> str:
    """One of "format", "kind", "versions" and "options". The last two are JSON."""
    value = file.attrs[name]
    return value.decode() if isinstance(value, bytes) else str(value)


OPERATIONS: list[Any] = [kind for _, kind in getmembers(operations, is_dataclass)]
PARTS = (Layer, Neuron, State, Connection, Scaling, *OPERATIONS)
TYPES: dict[str, Any] = {kind.__name__: kind for kind in (Network, Recording, Explanation, Counterfactual, *PARTS)}
"""The only classes that a file can name."""

STRUCTURE = "structure"
CHUNK = 1 << 16
"""The values that are compressed together."""


def write_value(group: h5py.Group, value: Any) -> None:
    """Fill an empty group with one of `TYPES`, or a dict, list or tuple of those, arrays and plain data."""
    structure = json.dumps(_write(group, value, ""))
    _write_array(group, STRUCTURE, np.frombuffer(structure.encode(), np.uint8))


def read_value(group: h5py.Group) -> Any:
    """What `write_value` wrote."""
    what = f"Loading {group.file.filename}"
    check_cells(group[STRUCTURE].size, what)
    structure = json.loads(group[STRUCTURE][()].tobytes())
    check_cells(_cells(group, structure), what)
    return _read(group, structure)


def _cells(group: h5py.Group, node: Any) -> int:
    """The arrays are found by the structure, since listing a damaged group can crash HDF5 before version 2."""
    match node:
        case {"type": "array", "dataset": str(name)}:
            return group[name].size
        case dict() | list():
            return sum(_cells(group, item) for item in (node.values() if isinstance(node, dict) else node))
    return 0


def _write(group: h5py.Group, value: Any, place: str) -> Any:
    def inner(name: Any, item: Any) -> Any:
        return _write(group, item, f"{place}/{name}".lstrip("/"))

    match value:
        case np.ndarray() if value.dtype.kind in "biuf":
            _write_array(group, place, value)
            return {"type": "array", "dataset": place, "shape": value.shape}
        case np.generic() if value.dtype.kind in "biuf":
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case list() | tuple():
            items = [inner(position, item) for position, item in enumerate(value)]
            return items if isinstance(value, list) else {"type": "tuple", "items": items}
        case dict() if all(isinstance(key, str) for key in value):
            entries = {key: inner(_dataset_name(key, n), item) for n, (key, item) in enumerate(value.items())}
            return {"type": "dict", "items": entries}
        case _ if type(value) in TYPES.values():
            entries = {field.name: inner(field.name, getattr(value, field.name)) for field in fields(value)}
            return {"type": type(value).__name__, "fields": entries}
    raise InputError(
        f"Cannot save {place} ({type(value).__name__}): a file holds only numeric arrays, numbers, text, "
        "and lists and text-keyed dicts of those."
    )


def _write_array(group: h5py.Group, name: str, array: np.ndarray) -> None:
    """Write a compressed dataset with a checksum. HDF5 compresses no scalar, so that gets one axis.

    Chunks of whole rows are faster and smaller than those that h5py would choose.
    """
    array = np.atleast_1d(array)
    chunks = None
    if array.size > CHUNK >= array[0].size:
        chunks = (CHUNK // array[0].size, *array.shape[1:])
    group.create_dataset(name, data=array, chunks=chunks, compression=1, shuffle=True, fletcher32=True)


def _dataset_name(key: str, position: int) -> str:
    """The key itself where HDF5 allows it, so that the file reads well in other programs."""
    plain = re.fullmatch(r"\w[\w.-]*", key, re.ASCII) and key != STRUCTURE
    return key if plain else f"#{position}"


def _read(group: h5py.Group, node: Any) -> Any:
    match node:
        case list():
            return [_read(group, item) for item in node]
        case {"type": "array"}:
            return group[node["dataset"]][()].reshape(node["shape"])
        case {"type": "tuple"}:
            return tuple(_read(group, node["items"]))
        case {"type": "dict"}:
            return {key: _read(group, item) for key, item in node["items"].items()}
        case {"type": name} if name in TYPES:
            return TYPES[name](**{key: _read(group, item) for key, item in node["fields"].items()})
        case dict():
            raise InputError(
                f"{group.file.filename} holds a {node['type']!r}, which this snn_tsa does not know. "
                "If a newer snn_tsa saved it, upgrade to open it."
            )
    return node
