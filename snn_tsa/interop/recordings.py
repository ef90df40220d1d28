"""A Recording from the spikes that another platform recorded."""

from collections.abc import Mapping
from dataclasses import replace
from math import ceil, isclose, prod
from os import PathLike
from typing import Any

import numpy as np

from snn_tsa.datasets.samples import prefixed
from snn_tsa.engine.cells import fire
from snn_tsa.engine.forward import Signals, fill, signals_of
from snn_tsa.errors import InputError, check_cells, check_type, warn
from snn_tsa.files import as_path
from snn_tsa.formats.nir_graph import checked_dt, kind, library, opened_nir
from snn_tsa.formats.nir_writing import integrates
from snn_tsa.values.arguments import as_array, network_input, whole_number
from snn_tsa.values.network import Network
from snn_tsa.values.network.graph import cells_per_step, neurons_of
from snn_tsa.values.network.operations import Shape
from snn_tsa.values.recording import Recording

LEAST_FIT = 0.8
"""The F1 score under which recorded spikes are said to fit a layer poorly."""
NO_SPIKES = ((), (), ())


def recording_from_spikes(
    network: Network, x: Any, spikes: Any, *, dt: float | None = None, lag: int | Mapping[str, int] = 0
) -> Recording:
    """Make a run on another platform explainable. The membranes are those that its spikes imply in `network`.

    Args:
        network: The Network that ran.
        x: The input, as `explain` takes it for this Network. With None it is the entry "input" of NIR graph data.
        spikes: NIR graph data or its file; or a dict that gives, for each layer that fires, an array
            [time, batch, ...] or a tuple `(times, neurons)` or `(times, neurons, samples)`.
        dt: The length of a step in the unit of the spike times. Without it, plain times are steps.
        lag: How many steps late the platform reports spikes, for all layers or for each. The Recording is
            shorter than `x` by the largest.
    """
    check_type(network, Network, "network must be a Network, from trace or load")
    data = _by_node(spikes)
    dt = _one_step_length(data, checked_dt(dt))
    if x is not None:
        inputs, _ = network_input(network, x, "auto")
    elif hasattr(data.get("input"), "t_max"):
        grid = _from_nir(data["input"], dt)
        inputs = _gridded(grid, "input", grid.shape[:2], network.input_shape, dt)
    else:
        raise InputError('x is missing, and spikes holds no NIR data for a node "input".')
    check_cells(prod(inputs.shape[:2]) * cells_per_step(network), "The recording", "Pass fewer samples.")

    neurons = neurons_of(network)
    firing = [name for name in neurons if name in data or not integrates(network, name, neurons[name])]
    if missing := [name for name in firing if name not in data]:
        raise InputError(f"Every layer that fires needs its spikes. Missing are {missing}; given are {list(data)}.")
    lags = lag if isinstance(lag, Mapping) else dict.fromkeys(firing, lag)
    steps = len(inputs) - max((whole_number(late, "lag", 0) for late in lags.values()), default=0)
    if steps < 1 or lags.keys() - firing:
        raise InputError(f"lag must be less than the steps of x, and can name only the layers {firing}.")

    sent = {}
    for name, neuron in neurons.items():
        late = lags.get(name, 0)
        grid = _gridded(data.get(name, NO_SPIKES), name, inputs.shape[:2], network.layers[name].shape, dt)
        if not np.all((grid == 0) | (grid == 1) | np.isclose(grid, neuron.spike_size)):
            raise InputError(f"A neuron fires 0 or 1 times a step, but the spikes of {name!r} have other counts.")
        if grid[:late].any():
            raise InputError(f"Layer {name!r} fires within its first {late} steps, so its lag must be less.")
        sent[name] = (grid[late : late + steps] != 0) * neuron.spike_size
    signals = fill(signals_of(Recording(network, inputs[:steps].copy(), sent, {}, network.initial_state)))
    for name in firing:
        if (fit := _fit(signals, name)) < LEAST_FIT:
            warn(
                f"The recorded spikes fit the network poorly in {name!r}: their F1 score is {fit:.2f} against those "
                "that the membranes call for. Check lag= and dt=, and that this is the network that ran."
            )
    return replace(signals.recording(), rounded=True)


def _fit(signals: Signals, name: str) -> float:
    """The F1 score of a layer's recorded spikes against those that its membranes call for."""
    history = signals.history(name, cells := signals.cells(name))
    due = fire(history.crossings, history.thresholds, cells.rare) != 0
    fired = history.spikes != 0
    total = due.sum() + fired.sum()
    return 2 * (due & fired).sum() / total if total else 1.0


def _by_node(spikes: Any, prefix: str = "") -> dict[str, Any]:
    """Each node's spikes, from a dict, from NIR's graph data or from a file of that."""
    if isinstance(spikes, Mapping):
        return dict(spikes)
    if isinstance(spikes, str | PathLike):
        with opened_nir(as_path(spikes), "NIR graph data") as file:
            spikes = library().read_data(file.filename)
    if kind(spikes) != "NIRGraphData":
        raise InputError(f"spikes must map layer names to spikes, or be NIR graph data, not {kind(spikes)}.")
    found = {}
    for name, node in spikes.nodes.items():
        if kind(node) == "NIRGraphData":
            found.update(_by_node(node, f"{prefix}{name}."))
        elif "spikes" in node.observables:
            found[prefix + name] = node.observables["spikes"]
    return found


def _one_step_length(data: dict[str, Any], dt: float | None) -> float | None:
    """The length of a step that `dt` and all time-gridded data agree on."""
    for spikes in data.values():
        if hasattr(spikes, "dt"):
            dt = dt or spikes.dt
            if not isclose(dt, spikes.dt, rel_tol=1e-6):
                raise InputError(f"The spikes and dt= must have one length of step, but have {dt} and {spikes.dt}.")
    return dt


def _gridded(spikes: Any, name: str, rows: Shape, layer: Shape, dt: float | None) -> np.ndarray:
    """The spikes of `name`, in whatever form they came, as [*rows, *layer]. `rows` are the steps and the samples."""
    shape = rows + layer
    flat_shape = *rows, prod(layer)
    with prefixed(f"Cannot read the spikes of {name!r}."):
        if hasattr(spikes, "t_max"):
            spikes = _from_nir(spikes, dt)
        elif isinstance(spikes, tuple):
            if len(spikes) != 3 and (len(spikes) != 2 or rows[1] > 1):
                raise InputError("A tuple must be (times, neurons, samples), or (times, neurons) for a batch of one.")
            spikes = _counted(flat_shape, dt or 1, *spikes)
        grid = as_array(spikes, "Each array")
        if grid.shape not in (shape, flat_shape):
            raise InputError(f"They must have the shape {shape} of steps, samples and neurons, not {grid.shape}.")
    return grid.reshape(shape)


def _from_nir(spikes: Any, dt: float | None) -> np.ndarray:
    """NIR's gridded data or its events as [time, batch, neurons]."""
    if hasattr(spikes, "data"):
        return spikes.data.swapaxes(0, 1)
    if dt is None:
        raise InputError("Events in time need dt=, the length of a step.")
    shape = ceil(spikes.t_max / dt * 0.9999999), spikes.n_samples, spikes.n_neurons
    real = spikes.idx != -1
    values = spikes.value[real] if hasattr(spikes, "value") else 1
    return _counted(shape, dt, spikes.time[real], spikes.idx[real], real.nonzero()[0], values)


def _counted(shape: Shape, dt: float, times: Any, neurons: Any, samples: Any = 0, values: Any = 1) -> np.ndarray:
    """The sum of the events' `values` in each cell of the `shape` [time, batch, neurons]."""
    check_cells(prod(shape), "A grid of the events")
    grid = np.zeros(shape, "float32")
    if not np.size(times):
        return grid
    times = as_array(times, "times")
    # A time on the border of two steps starts the later one, even if it was stored a little short.
    slack = 2 * float(np.finfo("float32" if times.dtype == "float32" else float).eps)
    steps = np.floor(times.astype(float) / dt * (1 + slack))
    index = steps, as_array(samples, "samples"), as_array(neurons, "neurons")
    for found, size in zip(index, shape, strict=True):
        if found.shape not in ((), times.shape) or not np.isin(found, np.arange(size)).all():
            raise InputError(
                f"Events need a sample and a neuron for each time, and must lie within the {shape} steps, samples and "
                "neurons. Check dt=."
            )
    np.add.at(grid, tuple(found.astype(int) for found in index), values)
    return grid
