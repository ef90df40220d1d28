"""`save`, to which each value's own `save()` hands over. The file's name chooses the format."""

from os import PathLike
from typing import Any

from snn_tsa.errors import InputError
from snn_tsa.files import as_path, write_text
from snn_tsa.formats.datasets import ExplainedDataset
from snn_tsa.formats.hdf5 import NOT_HDF5, write_value, writing
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.network import Network
from snn_tsa.values.recording import Recording
from snn_tsa.values.results import Counterfactual

Value = Network | Recording | Explanation | Counterfactual


def save(value: Value | ExplainedDataset, path: str | PathLike[str], **options: Any) -> None:
    """Write a value to an HDF5 file that `load` opens. An older file stays until the new one is whole.

    Under a `.html` name, explained samples become a page, with the `options` of `plots.explanation_page`.
    """
    path, kind = as_path(path), type(value).__name__
    suffix = path.suffix.lower()
    if suffix in (".html", ".htm") and isinstance(value, Explanation | ExplainedDataset):
        from snn_tsa.plots import explanation_page

        write_text(path, explanation_page(value, **options).html)
        return
    if isinstance(value, ExplainedDataset):
        raise InputError("An explained dataset is in its HDF5 file already. To write a page, name the file .html.")
    if suffix == ".nir" and isinstance(value, Network):
        from snn_tsa.formats.nir import write_nir

        write_nir(value, path, **options)
        return
    if suffix in NOT_HDF5:
        raise InputError(f"Cannot save this {kind} as {suffix}: name the file .h5. {NOT_HDF5[suffix]}")
    if options:
        raise InputError(f"An HDF5 file takes no options, but got {', '.join(options)}.")
    with writing(path, kind, _made_with(value)) as file:
        write_value(file, value)


def _made_with(value: Value) -> dict[str, Any]:
    """The options that the header shows. `load` takes them from the value itself."""
    if isinstance(value, Explanation):
        return {"method": value.method, "readout": value.readout, "layer": value.layer, **value.options}
    if isinstance(value, Counterfactual):
        return {}
    if isinstance(value, Recording):
        return {
            **(_made_with(value.network) if value.network else {}),
            "time_axis": value.time_axis,
            "rounded": value.rounded,
        }
    return {"readout": value.readout, "dtype": value.dtype}
