"""A Recording from the spikes that another platform recorded."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from snn_tsa.engine import dynamics, infer_membranes, plain
from snn_tsa.engine.cells import cells_of, flat
from snn_tsa.engine.forward import signals_of
from snn_tsa.engine.replay import crossings_and_errors, currents_from
from snn_tsa.errors import InputError, check_cells, warn
from snn_tsa.formats.nir.departures import integrates
from snn_tsa.formats.nir.files import checked_dt
from snn_tsa.interop.spike_data import by_node, extent, grid_step, gridded
from snn_tsa.values.arguments import network_input, whole_number
from snn_tsa.values.network import Network
from snn_tsa.values.network.graph import cells_per_step
from snn_tsa.values.recording import Recording

LEAST_FIT = 0.8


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
    if not isinstance(network, Network):
        raise InputError(f"network must be a Network, from trace or load, not {type(network).__name__}.")
    data = by_node(spikes)
    dt = grid_step(data, None if dt is None else checked_dt(dt))
    if in_data := x is None:
        if not hasattr(data.get("input"), "t_max"):
            raise InputError('x is missing, and spikes holds no NIR data for a node "input".')
        x = gridded(data["input"], "input", (*extent(data["input"], dt, "input"), *network.input_shape), dt)
    inputs, _ = network_input(network, x, 0 if in_data else "auto")
    check_cells(len(inputs) * inputs.shape[1] * cells_per_step(network), "The recording", "Pass fewer samples.")

    neurons = {name: layer.neuron for name, layer in network.layers.items() if layer.neuron}
    firing = [name for name in neurons if name in data or not integrates(network, name)]
    if missing := [name for name in firing if name not in data]:
        raise InputError(f"Every layer that fires needs its spikes. Missing are {missing}; given are {list(data)}.")
    if extra := [name for name in data if name not in (*neurons, "input", "output")]:
        warn(f"The network has no layer of neurons for the spikes of {extra}, so they are left out.")
    lags = _lags(lag, firing, len(inputs))
    steps = len(inputs) - max(lags.values(), default=0)
    sent = {}
    for name, neuron in neurons.items():
        shape = (*inputs.shape[:2], *network.layers[name].shape)
        grid = gridded(data[name], name, shape, dt) if name in firing else np.zeros(shape, bool)
        if not ((grid == 0) | (grid == 1) | np.isclose(grid, neuron.spike_size)).all():
            raise InputError(f"A neuron fires 0 or 1 times a step, but {name!r} has {grid.min():g} to {grid.max():g}.")
        if grid[: lags.get(name, 0)].any():
            raise InputError(f"Layer {name!r} fires within its first {lags[name]} steps, so its lag must be less.")
        sent[name] = (grid[lags.get(name, 0) :][:steps] != 0) * neuron.spike_size
    recording = replace(infer_membranes(network, inputs[:steps].copy(), sent), rounded=True)
    if poor := [f"{name!r} ({fit:.2f})" for name in firing if (fit := _fit(recording, name)) < LEAST_FIT]:
        warn(
            f"The recorded spikes fit the network poorly in {', '.join(poor)}, by F1 against the spikes that the "
            "membranes call for. Check lag= and dt=, and that this is the network that ran."
        )
    return recording


def _lags(lag: int | Mapping[str, int], names: list[str], steps: int) -> dict[str, int]:
    given = lag if isinstance(lag, Mapping) else dict.fromkeys(names, lag)
    if unknown := [name for name in given if name not in names]:
        raise InputError(f"lag names {unknown}, but the layers that fire are {names}.")
    lags = {name: whole_number(given.get(name, 0), "lag", 0) for name in names}
    if max(lags.values(), default=0) >= steps:
        raise InputError(f"lag must be less than the {steps} steps of x.")
    return lags


def _fit(recording: Recording, name: str) -> float:
    network, signals = recording.network, signals_of(recording, "cpu")
    state, spikes = recording.initial_state.get(name), flat(signals.spikes[name])
    cells = cells_of(network, name, recording.inputs.shape[1], state, "cpu")
    currents = flat(currents_from(network, name, signals, state))
    crossings, threshold = flat(signals.membranes[name]), cells.named.threshold
    if cells.neuron.dynamics is None:
        crossings, _ = crossings_and_errors(cells, currents, spikes, crossings)
    else:
        threshold = dynamics.states(currents, cells, spikes)[:, -1]
    due, fired = plain.fire(crossings, threshold, cells.neuron) != 0, spikes != 0
    total = int(due.sum() + fired.sum())
    return 2 * int((due & fired).sum()) / total if total else 1.0
