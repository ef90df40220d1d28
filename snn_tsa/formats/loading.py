"""`load`, which opens any file that we can read a value from."""

from os import PathLike
from pathlib import Path
from typing import Any

from snn_tsa.errors import InputError
from snn_tsa.files import as_path
from snn_tsa.formats.datasets import KIND as DATASET
from snn_tsa.formats.datasets import open_dataset, parts_folder
from snn_tsa.formats.hdf5 import header_text, reading
from snn_tsa.formats.values import read_value
from snn_tsa.values.network import Network
from snn_tsa.values.network.validation import check_network
from snn_tsa.values.recording import Recording, check_recording

KINDS = ("Network", "Recording", "Explanation", DATASET)


def load(path: str | PathLike[str], *, dt: float | None = None) -> Any:
    """Open any file that a `save` or `explain_dataset` wrote. Nothing in it is unpickled or run.

    Args:
        path: The file.
        dt: For a `.nir` graph, the length of a step in the graph's unit of time.
    """
    path = as_path(path)
    if path.suffix.lower() == ".nir":
        from snn_tsa.formats.nir import read_nir

        return read_nir(path, dt=dt)
    if dt is not None:
        raise InputError(f"dt= is only for a .nir graph, not for {path}.")
    if not path.exists() and parts_folder(path).is_dir():
        return open_dataset(path)
    with reading(path) as file:
        if (kind := header_text(file, "kind")) not in KINDS:
            raise InputError(f"{path} holds a {kind!r}, from a newer snn_tsa. Upgrade snn_tsa to open it.")
        return open_dataset(path) if kind == DATASET else _checked(read_value(file), path)


def _checked(value: Any, path: Path) -> Any:
    try:
        if isinstance(value, Network):
            check_network(value)
        elif isinstance(value, Recording):
            check_recording(value)
    except InputError as error:
        raise InputError(f"{path} is damaged or was edited. {error}") from None
    return value
