"""`load`, which opens any file that we can read a value from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from snn_tsa.errors import InputError
from snn_tsa.files import FileName, as_path
from snn_tsa.formats.datasets import KIND, ExplainedDataset, parts_folder
from snn_tsa.formats.hdf5 import kind_of, opened, read_value
from snn_tsa.formats.netx import read_netx
from snn_tsa.formats.nir_reading import read_nir
from snn_tsa.values.network import Network
from snn_tsa.values.network.graph import check_network
from snn_tsa.values.recording import Recording, check_recording


def load(
    path: FileName,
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
    if path.suffix.lower() == ".nir":
        _refuse(path, input_shape=input_shape)
        return read_nir(path, dt, reset, reset_delay, exporter)
    _refuse(path, dt=dt, reset=reset, reset_delay=reset_delay, exporter=exporter)
    if not path.exists() and parts_folder(path).is_dir():
        return ExplainedDataset(path)
    with opened(path, "a netx file or one that snn_tsa saved") as file:
        if "layer" in file:
            loaded: Any = read_netx(file, input_shape)
        else:
            _refuse(path, input_shape=input_shape)
            loaded = ExplainedDataset(path) if kind_of(file) == KIND else read_value(file)
        if isinstance(loaded, Network):
            check_network(loaded)
        elif isinstance(loaded, Recording):
            check_recording(loaded)
        return loaded


def _refuse(path: Path, **options: Any) -> None:
    """Refuse those of the `options` that were given, since they are for another kind of file."""
    for name, value in options.items():
        if value is not None:
            raise InputError(f"{name}= is for another kind of file than {path}. Leave it out.")
