"""What every HDF5 file of ours shares: the header, and errors that say what is wrong with a file."""

import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from snn_tsa.errors import InputError, SnnTsaError
from snn_tsa.files import output, reason_of
from snn_tsa.version import __version__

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
