"""`load`, which opens any file that we can read a value from."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

from snn_tsa.errors import InputError
from snn_tsa.files import as_path
from snn_tsa.formats.datasets import ExplainedDataset, parts_folder
from snn_tsa.formats.hdf5 import TYPES, header_text, read_value, reading
from snn_tsa.formats.netx import is_netx, read_netx
from snn_tsa.formats.nir_reading import read_nir
from snn_tsa.values.network import Network
from snn_tsa.values.network.graph import check_network
from snn_tsa.values.recording import Recording, check_recording


def load(
    path: str | PathLike[str],
    *,
    dt: float | None = None,
    reset: str | None = None,
    reset_delay: bool | None = None,
    exporter: str | None = None,
    input_shape: Sequence[int] | None = None,
) -> Any:
    """Open any file that a `save` or `explain_dataset` wrote, a NIR graph, or a netx file of lava-dl.

    Nothing in it is unpickled or run. The options give what a `.nir` or netx file does not record, and a message names
    the one that is needed.

    Args:
        path: The file.
        dt: The seconds in a step, or 1 for a graph that counts time in steps.
        reset: How the neurons reset after a spike: "zero", which is NIR's own way, or "subtract".
        reset_delay: Whether the reset comes a step after the spike, as it does by default in snnTorch.
        exporter: Which tool wrote the graph: "snntorch", "norse", "spikingjelly" or "spyx". With "nir", it follows
            NIR's equations whoever wrote it.
        input_shape: For a netx file that starts with a convolution, the input's channels, height and width.
            With it, a dense network takes images too.
    """
    path = as_path(path)
    netx = is_netx(path)
    if input_shape is not None and not netx:
        raise InputError(f"input_shape= is only for a netx file, not for {path}.")
    if path.suffix.lower() == ".nir":
        return read_nir(path, dt, reset, reset_delay, exporter)
    for name, value in {"dt": dt, "reset": reset, "reset_delay": reset_delay, "exporter": exporter}.items():
        if value is not None:
            raise InputError(f"{name}= is only for a .nir graph, not for {path}.")
    if netx:
        return read_netx(path, input_shape)
    if not path.exists() and parts_folder(path).is_dir():
        return ExplainedDataset(path)
    with reading(path) as file:
        kind = header_text(file, "kind")
        if kind == "ExplainedDataset":
            return ExplainedDataset(path)
        if kind not in TYPES:
            raise InputError(f"{path} holds a {kind!r}, from a newer snn_tsa. Upgrade snn_tsa to open it.")
        loaded = read_value(file)
        try:
            if isinstance(loaded, Network):
                check_network(loaded)
            elif isinstance(loaded, Recording):
                check_recording(loaded)
        except InputError as error:
            raise InputError(f"{path} is damaged or was edited. {error}") from None
    return loaded
