"""A NIR file as a Network."""

import json
from dataclasses import replace
from os import PathLike
from typing import Any

from snn_tsa.errors import warn
from snn_tsa.files import as_path
from snn_tsa.formats.nir.files import NOTES, USUAL_DT, checked_dt, library, opening
from snn_tsa.formats.nir.nodes import kind
from snn_tsa.formats.nir.wiring import flattened, network_of
from snn_tsa.values.arguments import checked_names
from snn_tsa.values.network import Network
from snn_tsa.values.readouts import FUNCTION, READOUTS


def read_nir(path: str | PathLike[str], *, dt: float | None = None) -> Network:
    """The graph in steps of length `dt`, which is in the graph's own unit of time."""
    path, nir = as_path(path), library()
    dt = None if dt is None else checked_dt(dt)
    with opening(path, "a NIR graph"):
        graph = nir.read(path, type_check=False)  # Its check refuses grouped and oblong convolutions.
        nodes, edges = flattened(graph)
        notes = json.loads(graph.metadata.get(NOTES, "{}"))
        dtype = "float64" if notes.get("dtype") == "float64" else "float32"
        network = network_of(nodes, edges, dt or _step(graph, nodes), dtype)
        return replace(
            network,
            readout=notes["readout"] if notes.get("readout") in (*READOUTS, FUNCTION) else network.readout,
            channels=checked_names(notes.get("channels"), network.input_shape[0], "channels"),
            classes=tuple(map(str, notes.get("classes") or ())) or None,
        )


def _step(graph: Any, nodes: dict[str, Any]) -> float:
    if "dt" in graph.metadata:
        return checked_dt(graph.metadata["dt"])
    timed = any(kind(node) in ("LIF", "LI", "CubaLIF", "CubaLI") for node in nodes.values())
    dt, reason = (USUAL_DT, "as snnTorch does") if timed else (1.0, "so its IF neurons add r * input each step")
    warn(f"The graph does not say how long a step is. Took dt={dt:g}, {reason}. Pass dt= to settle it.")
    return dt
