"""What reading and writing NIR share: the `nir` package, a file's graph without subgraphs, and the length of a step.

No NIR module needs torch to be imported, and none needs the package `nir` until it is called.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from snn_tsa.errors import SnnTsaError, UnsupportedModelError, check_cells
from snn_tsa.formats.hdf5 import opened
from snn_tsa.values.arguments import positive
from snn_tsa.values.network.graph import Edges

USUAL_DT = 1e-4
"""The step, in seconds, that snnTorch assumes in its own NIR export and import."""

LEAST_LEAK = 1e-15
"""Stands for no leak, which would need an infinite time constant. The difference is lost in rounding."""

NOTES = "snn_tsa"
"""The key in a graph's metadata under which we keep, as JSON, what NIR has no place for.

If the graph only approximates its Network, a group of this name beside it holds the Network whole.
"""


class Graph:
    """The nodes and edges of a file, with the settings that NIR leaves out.

    Attributes:
        is_old: Whether a release of nir before 1.0 wrote the file.
        from_tensors: Whether nir was handed the neurons' parameters as torch's tensors, which it alone leaves
            uncompressed.
        dt: The length of a step, once the user, the metadata or the exporter has told it.
        reset: As in `load`, and so is `reset_delay`.
    """

    def __init__(self, file: h5py.File, dt: float | None, reset: str | None, reset_delay: bool | None) -> None:
        # `nir.read` does not serve, since its type check refuses grouped and oblong convolutions.
        content = library().serialization.hdf2dict(file)
        self.nodes, self.edges = _flattened(content["node"], "")
        self.metadata = content["node"].get("metadata", {})
        self.is_old = content.get("version", "").startswith("0.")
        self.from_tensors = any("r" in node and not node["r"].compression for node in file["node/nodes"].values())
        self.dt: Any = checked_dt(self.metadata.get("dt") if dt is None else dt)
        self.reset = reset
        self.reset_delay = reset_delay

    @property
    def kinds(self) -> set[str]:
        return set(map(kind, self.nodes.values()))

    @property
    def neurons(self) -> list[Any]:
        return [node for node in self.nodes.values() if hasattr(node, "r")]


def library() -> Any:
    """The package `nir`, which is optional."""
    try:
        import nir
    except ImportError:
        raise SnnTsaError("NIR files need the package nir: pip install nir.") from None
    return nir


def kind(node: Any) -> str:
    """The name of a node's class, such as "LIF"."""
    return type(node).__name__


@contextmanager
def opened_nir(path: Path, what: str) -> Iterator[h5py.File]:
    """A file that nir wrote, open for reading, once its size is known to be sane."""
    with opened(path, what) as file:
        sizes: list[int] = []
        file.visititems(lambda _, item: sizes.append(getattr(item, "size", 0)))
        check_cells(sum(sizes), f"Loading {path}")
        yield file


def _flattened(graph: dict[str, Any], prefix: str) -> tuple[dict[str, Any], Edges]:
    """The nodes and edges, with each subgraph's own in its place under dotted names."""
    nodes = {}
    edges = [(prefix + source.decode(), prefix + target.decode()) for source, target in graph["edges"]]
    for key, node in graph["nodes"].items():
        name = prefix + key
        if node["type"] != "NIRGraph":
            nodes[name] = library().dict2NIRNode(node)
            continue
        inner_nodes, inner_edges = _flattened(node, f"{name}.")
        first, last = ends(inner_nodes)
        nodes |= inner_nodes
        edges = [(last if a == name else a, first if b == name else b) for a, b in edges] + inner_edges
        for port in (first, last):
            through = [(a, d) for a, b in edges for c, d in edges if b == port == c]
            edges = [edge for edge in edges if port not in edge] + through
            del nodes[port]
    return nodes, edges


def ends(nodes: dict[str, Any]) -> list[str]:
    """The names of the Input and the Output."""
    inputs, outputs = ([name for name in nodes if kind(nodes[name]) == end] for end in ("Input", "Output"))
    if not len(inputs) == len(outputs) == 1:
        raise UnsupportedModelError(f"A graph must have one Input and one Output, but has {inputs} and {outputs}.")
    return inputs + outputs


def checksum(file: h5py.File) -> int:
    """A checksum of all parameters of a graph that has no subgraphs."""
    fields = (field for node in file["node/nodes"].values() for field in node.values())
    return zlib.crc32(b"".join(field[()].tobytes() for field in fields if field.dtype.kind == "f"))


def seconds_in(dt: float | None) -> float | None:
    """The seconds in a step of `dt`. A graph whose `dt` is 1 or more counts steps or milliseconds, and not seconds."""
    return dt if dt and dt < 1 else None


def checked_dt(dt: Any) -> float | None:
    """The length of a step as a float, or None if it was not given."""
    return None if dt is None else positive(dt, "dt, the length of one step,")
