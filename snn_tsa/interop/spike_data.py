"""The forms in which other platforms give spikes, each brought to [time, batch, ...]."""

from collections.abc import Mapping
from math import prod
from os import PathLike
from typing import Any

import numpy as np

from snn_tsa.errors import InputError, check_cells
from snn_tsa.files import as_path
from snn_tsa.formats.nir.files import library, opening
from snn_tsa.values.arguments import as_array
from snn_tsa.values.network.operations import Shape


def by_node(spikes: Any, prefix: str = "") -> dict[str, Any]:
    """Each node's spikes, from a dict, from NIR's graph data or from a file of that."""
    if isinstance(spikes, str | PathLike):
        nir, path = library(), as_path(spikes)
        with opening(path, "NIR graph data"):
            spikes = nir.read_data(path)
    if isinstance(spikes, Mapping):
        return dict(spikes)
    if type(spikes).__name__ != "NIRGraphData":
        raise InputError(f"spikes must map layer names to spikes, or be NIR graph data, not {type(spikes).__name__}.")
    found: dict[str, Any] = {}
    for name, node in spikes.nodes.items():
        if not hasattr(node, "observables"):
            found |= by_node(node, f"{prefix}{name}.")
        elif "spikes" in node.observables:
            found[prefix + name] = node.observables["spikes"]
    return found


def grid_step(data: dict[str, Any], dt: float | None) -> float | None:
    """The one length of a step that `dt` and all time-gridded data agree on."""
    steps = [step for step in (dt, *(getattr(spikes, "dt", None) for spikes in data.values())) if step is not None]
    if steps and not np.allclose(steps, steps[0], rtol=1e-6, atol=0):
        raise InputError(f"The spikes and dt= must have one length of step, but have {sorted(set(steps))}.")
    return steps[0] if steps else None


def extent(spikes: Any, dt: float | None, name: str) -> tuple[int, int]:
    """The steps and the samples that NIR data covers."""
    if dt is None:
        raise InputError(f"The spikes of {name!r} are events in time. Pass dt=, the length of a step.")
    return int(np.ceil(spikes.t_max / dt * (1 - 1e-7))), spikes.n_samples


def gridded(spikes: Any, name: str, shape: Shape, dt: float | None) -> np.ndarray:
    """The spikes of `name` in the `shape` [time, batch, ...]."""
    what, cells = f"The spikes of {name!r}", (*shape[:2], prod(shape[2:]))
    check_cells(prod(shape), what)
    if isinstance(spikes, tuple):
        if len(spikes) != 3 and (len(spikes) != 2 or shape[1] > 1):
            raise InputError(f"{what} must be (times, neurons, samples), or (times, neurons) for a batch of one.")
        return _counted(what, cells, dt or 1.0, *spikes).reshape(shape)
    if not hasattr(spikes, "t_max"):
        grid = as_array(spikes, what)
        if grid.shape not in (shape, cells):
            raise InputError(f"{what} must have the shape {shape}, or be a tuple (times, neurons), not {grid.shape}.")
        return grid.reshape(shape)
    if (found := (*extent(spikes, dt, name), spikes.n_neurons)) != cells:
        raise InputError(f"{what} must cover {cells} steps, samples and neurons, not {found}.")
    if hasattr(spikes, "data"):
        return as_array(spikes.data, what).swapaxes(0, 1).reshape(shape)
    real = spikes.idx != -1
    values = spikes.value[real] if hasattr(spikes, "value") else 1
    grid = _counted(what, cells, dt or 1.0, spikes.time[real], spikes.idx[real], real.nonzero()[0], values)
    return grid.reshape(shape)


def _counted(
    what: str, shape: Shape, dt: float, times: Any, neurons: Any, samples: Any = 0, values: Any = 1
) -> np.ndarray:
    grid = np.zeros(shape, np.float32)
    if not np.size(times):
        return grid
    times = as_array(times, what)
    # A time on the border of two steps starts the later one, even if it was stored a little short.
    slack = 2 * float(np.finfo(times.dtype if times.dtype == np.float32 else np.float64).eps)
    steps = np.floor(times.astype(np.float64) / dt * (1 + slack))
    index = {"step": steps, "sample": as_array(samples, what), "neuron": as_array(neurons, what)}
    for (axis, found), size in zip(index.items(), shape, strict=True):
        if found.shape not in ((), times.shape):
            raise InputError(f"{what} have times of shape {times.shape}, but {axis}s of shape {found.shape}.")
        if (wrong := found[(found < 0) | (found >= size) | (found % 1 != 0)]).size:
            advice = " Check dt=." if axis == "step" else ""
            raise InputError(f"{what} must lie in {axis}s 0 to {size - 1}, but one has {wrong.flat[0]:g}.{advice}")
    np.add.at(grid, tuple(found.astype(np.int64) for found in index.values()), values)
    return grid
