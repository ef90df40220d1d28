"""`save`, to which a value's `save()` hands over. The file's name chooses the format."""

from typing import Any

from snn_tsa.errors import InputError
from snn_tsa.files import FileName, as_path, write_text
from snn_tsa.formats.datasets import ExplainedDataset
from snn_tsa.formats.hdf5 import NOT_HDF5, write_value, writing
from snn_tsa.formats.nir_writing import write_nir
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.network import Network

MADE_WITH = ("method", "readout", "layer", "dtype", "time_axis", "rounded")
"""The fields that a file's header shows, of those that its value has. `load` takes them from the value itself."""


def save(value: Any, path: FileName, **options: Any) -> None:
    """Write a value to an HDF5 file that `load` opens. An older file stays until the new one is whole.

    Under a `.html` name, explained samples become a page, with the `options` of `plots.explanation_page`.
    """
    path = as_path(path)
    kind = type(value).__name__
    suffix = path.suffix.lower()
    if suffix in (".html", ".htm") and isinstance(value, Explanation | ExplainedDataset):
        from snn_tsa.plots import explanation_page

        write_text(path, explanation_page(value, **options).html)
    elif suffix == ".nir" and isinstance(value, Network):
        write_nir(value, path, **options)
    elif suffix in NOT_HDF5 or isinstance(value, ExplainedDataset):
        raise InputError(
            f"Cannot save this {kind} as {path}. Name the file .h5, or .nir for a Network, or .html for a page of "
            "explained samples. An explained dataset is in its .h5 file already. For a picture use "
            ".plot().savefig(path), and for a table an Explanation's .to_frame()."
        )
    elif options:
        raise InputError(f"An HDF5 file takes no options, but got {', '.join(options)}.")
    else:
        header = {name: getattr(value, name) for name in MADE_WITH if hasattr(value, name)}
        with writing(path, kind, header | getattr(value, "options", {})) as file:
            write_value(file, value)
