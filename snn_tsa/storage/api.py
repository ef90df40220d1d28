"""`save` and `load`."""

from os import PathLike
from pathlib import Path
from typing import Any

from snn_tsa.errors import InputError
from snn_tsa.explanation import Explanation
from snn_tsa.network import Network
from snn_tsa.network.fit import check_network, check_recording
from snn_tsa.recording import Recording
from snn_tsa.storage.datasets import KIND as DATASET
from snn_tsa.storage.datasets import open_dataset, parts_folder
from snn_tsa.storage.files import as_path, atomic, header_text, reading, writing
from snn_tsa.storage.values import read_value, write_value

KINDS = ("Network", "Recording", "Explanation", DATASET)

NOT_HDF5 = {
    **dict.fromkeys((".png", ".pdf", ".svg", ".jpg", ".jpeg"), "For a picture, use .plot().savefig(path)."),
    **dict.fromkeys((".csv", ".tsv", ".xlsx", ".json"), "For a table, use an Explanation's .to_frame()."),
    **dict.fromkeys((".html", ".htm"), "Only an Explanation can be saved as a page."),
    ".nir": "Only a Network can be saved as NIR.",
}
"""Endings that promise another format, and what to do instead."""


def save(value: Network | Recording | Explanation, path: str | PathLike[str], **options: Any) -> None:
    """Write a value to an HDF5 file that `load` opens. An older file stays until the new one is whole.

    An Explanation under a `.html` name becomes a page, with the `options` of `plots.explanation_page`.
    """
    path, kind = as_path(path), type(value).__name__
    if not isinstance(value, Network | Recording | Explanation):
        raise InputError(f"save takes a Network, a Recording or an Explanation, not {kind}.")
    suffix = path.suffix.lower()
    if suffix in (".html", ".htm") and isinstance(value, Explanation):
        from snn_tsa.plots import explanation_page

        with atomic(path) as temporary:
            temporary.write_text(explanation_page(value, **options).html, "utf-8")
        return
    if suffix == ".nir" and isinstance(value, Network):
        from snn_tsa.interop.nir import write_nir

        write_nir(value, path, **options)
        return
    if suffix in NOT_HDF5:
        raise InputError(f"Cannot save this {kind} as {suffix}: name the file .h5. {NOT_HDF5[suffix]}")
    if options:
        raise InputError(f"An HDF5 file takes no options, but got {', '.join(options)}.")
    with writing(path, kind, _made_with(value)) as file:
        write_value(file, value)


def load(path: str | PathLike[str], *, dt: float | None = None) -> Any:
    """Open any file that a `save` or `explain_dataset` wrote. Nothing in it is unpickled or run.

    Args:
        path: The file.
        dt: For a `.nir` graph, the length of a step in the graph's unit of time.
    """
    path = as_path(path)
    if path.suffix.lower() == ".nir":
        from snn_tsa.interop.nir import read_nir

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


def _made_with(value: Network | Recording | Explanation) -> dict[str, Any]:
    """The options that the header shows. `load` takes them from the value itself."""
    if isinstance(value, Explanation):
        return {"method": value.method, "readout": value.readout, "layer": value.layer, **value.options}
    if isinstance(value, Recording):
        return {**_made_with(value.network), "time_axis": value.time_axis, "rounded": value.rounded}
    return {"readout": value.readout, "dtype": value.dtype}
