"""The `nir` package, and its files."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from numbers import Real
from pathlib import Path
from typing import Any

import h5py

from snn_tsa.errors import InputError, SnnTsaError, check_cells

USUAL_DT = 1e-4
"""The step, in seconds, that snnTorch assumes in its own NIR export and import."""

LEAST_LEAK = 1e-15
"""Stands for no leak, which would need an infinite time constant. The difference is lost in rounding."""

NOTES = "snn_tsa"
"""The key in a graph's metadata under which we keep, as JSON, what NIR has no place for."""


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


def read_graph(path: Path) -> tuple[Any, str]:
    """The graph in a file, and the version of nir that wrote it.

    nir's type check refuses grouped and oblong convolutions, and `nir.read` cannot turn it off in subgraphs.
    """

    def unchecked(node: dict[str, Any]) -> dict[str, Any]:
        if node["type"] != "NIRGraph":
            return node
        return node | {"nodes": {name: unchecked(inner) for name, inner in node["nodes"].items()}, "type_check": False}

    nir = library()
    with h5py.File(path, "r") as file:
        content = nir.serialization.hdf2dict(file)
    return nir.dict2NIRNode(unchecked(content["node"])), str(content.get("version", ""))


def seconds_in(dt: float | None) -> float | None:
    """The seconds in a step of `dt`. A graph whose `dt` is 1 or more counts steps or milliseconds, and not seconds."""
    return dt if dt and dt < 1 else None


def checked_dt(dt: Any) -> float:
    if isinstance(dt, bool) or not isinstance(dt, Real) or not 0 < float(dt) < inf:
        raise InputError(f"dt must be a positive number, the length of one step, not {dt!r}.")
    return float(dt)
