"""The `nir` package, and its files."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf
from numbers import Real
from pathlib import Path
from typing import Any

import h5py

from snn_tsa.errors import InputError, SnnTsaError, UnsupportedModelError, check_cells
from snn_tsa.formats.nir.nodes import kind

USUAL_DT = 1e-4
"""The step, in seconds, that snnTorch assumes in its own NIR export and import."""

LEAST_LEAK = 1e-15
"""Stands for no leak, which would need an infinite time constant. The difference is lost in rounding."""

NOTES = "snn_tsa"
"""The key in a graph's metadata under which we keep, as JSON, what NIR has no place for.

If the graph only approximates its Network, a group of this name beside it holds the Network whole.
"""

Edges = list[tuple[str, str]]


@dataclass(frozen=True)
class Graph:
    """The graph of a file, without subgraphs.

    `is_old` says that a release of nir before 1.0 wrote it. `from_tensors` says that nir was handed the neurons'
    parameters as torch's tensors, which it alone leaves uncompressed.
    """

    nodes: dict[str, Any]
    edges: Edges
    metadata: dict[str, Any]
    is_old: bool
    from_tensors: bool

    @property
    def kinds(self) -> set[str]:
        return set(map(kind, self.nodes.values()))


def library() -> Any:
    try:
        import nir
    except ImportError:
        raise SnnTsaError("NIR files need the package nir: pip install nir.") from None
    return nir


@contextmanager
def opening(path: Path, what: str) -> Iterator[None]:
    """Let the block read `path`, once its size is known to be sane. Any failure becomes an InputError."""
    if not path.is_file():
        raise InputError(f"Cannot read {path}: there is no such file.")
    try:
        sizes: list[int] = []
        with h5py.File(path, "r") as file:
            file.visititems(lambda _, item: sizes.append(getattr(item, "size", 0)))
        check_cells(sum(sizes), f"Loading {path}")
        yield
    except SnnTsaError:
        raise
    except Exception as error:  # nir checks by assertions, and by whatever its constructors run into.
        raise InputError(
            f"{path} is not {what} that nir {library().version} can read, or it is cut off or damaged. "
            f"({type(error).__name__}: {error})"
        ) from error


def read_graph(path: Path) -> Graph:
    """The graph in a file.

    nir's type check refuses grouped and oblong convolutions, and `nir.read` cannot turn it off in subgraphs.
    """

    def unchecked(node: dict[str, Any]) -> dict[str, Any]:
        if node["type"] != "NIRGraph":
            return node
        return node | {"nodes": {name: unchecked(inner) for name, inner in node["nodes"].items()}, "type_check": False}

    nir = library()
    with h5py.File(path, "r") as file:
        graph = nir.dict2NIRNode(unchecked(nir.serialization.hdf2dict(file["node"])))
        is_old = "version" in file and file["version"][()].startswith(b"0.")
        from_tensors = any("r" in node and not node["r"].compression for node in file["node/nodes"].values())
    return Graph(*_flattened(graph), graph.metadata, is_old, from_tensors)


def _flattened(graph: Any, prefix: str = "") -> tuple[dict[str, Any], Edges]:
    """The nodes and edges, with each subgraph's own in its place under dotted names."""
    nodes = {prefix + name: node for name, node in graph.nodes.items()}
    edges = [(prefix + source, prefix + target) for source, target in graph.edges]
    if unknown := {name for edge in edges for name in edge} - nodes.keys():
        raise InputError(f"An edge names the node {min(unknown)!r}, which the graph lacks.")
    for name in [name for name, node in nodes.items() if kind(node) == "NIRGraph"]:
        inner, inner_edges = _flattened(nodes.pop(name), f"{name}.")
        first, last = ends(inner, f"The subgraph {name!r}")
        edges = [(last if a == name else a, first if b == name else b) for a, b in edges] + inner_edges
        for port in (first, last):
            through = [(a, d) for a, b in edges if b == port for c, d in edges if c == port]
            edges = [edge for edge in edges if port not in edge] + through
        nodes |= {key: node for key, node in inner.items() if key not in (first, last)}
    return nodes, edges


def ends(nodes: dict[str, Any], what: str = "The graph") -> tuple[str, str]:
    """The names of the Input and the Output."""
    inputs, outputs = ([name for name, node in nodes.items() if kind(node) == end] for end in ("Input", "Output"))
    if len(inputs) != 1 or len(outputs) != 1:
        raise UnsupportedModelError(f"{what} must have one Input and one Output node, but has {inputs} and {outputs}.")
    return inputs[0], outputs[0]


def checksum(file: h5py.File) -> int:
    """Of all parameters of a graph that has no subgraphs."""
    fields = (field for node in file["node/nodes"].values() for field in node.values())
    return zlib.crc32(b"".join(field[()].tobytes() for field in fields if field.dtype.kind == "f"))


def seconds_in(dt: float | None) -> float | None:
    """The seconds in a step of `dt`. A graph whose `dt` is 1 or more counts steps or milliseconds, and not seconds."""
    return dt if dt and dt < 1 else None


def checked_dt(dt: Any) -> float:
    if isinstance(dt, bool) or not isinstance(dt, Real) or not 0 < float(dt) < inf:
        raise InputError(f"dt must be a positive number, the length of one step, not {dt!r}.")
    return float(dt)
