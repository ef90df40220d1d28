"""A NIR file as a Network."""

import json
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import h5py

from snn_tsa.errors import InputError, UnsupportedModelError
from snn_tsa.files import as_path
from snn_tsa.formats.hdf5 import read_value
from snn_tsa.formats.nir import exporters
from snn_tsa.formats.nir.files import NOTES, USUAL_DT, Graph, checked_dt, checksum, opening, read_graph, seconds_in
from snn_tsa.formats.nir.nodes import RESETTING
from snn_tsa.formats.nir.wiring import network_of
from snn_tsa.values.arguments import checked_names
from snn_tsa.values.network import Network, Neuron, Scaling
from snn_tsa.values.network.graph import check_network

ASSUMED_RESET = "'zero' (NIR's own, as the file records no other; see reset=)"


def read_nir(
    path: str | PathLike[str],
    *,
    dt: float | None = None,
    reset: str | None = None,
    reset_delay: bool | None = None,
    exporter: str | None = None,
) -> Network:
    """The graph as a Network. `load` describes the options."""
    for name, value, allowed in (
        ("reset", reset, ("zero", "subtract")),
        ("reset_delay", reset_delay, (True, False)),
        ("exporter", exporter, exporters.EXPORTERS),
    ):
        if value is not None and value not in allowed:
            raise InputError(f"{name} must be {' or '.join(map(repr, allowed))}, not {value!r}.")
    path, given = as_path(path), None if dt is None else checked_dt(dt)
    with opening(path, "a NIR graph"):
        graph = read_graph(path)
        notes = json.loads(graph.metadata.get(NOTES, "{}"))
        dt = given or (checked_dt(graph.metadata["dt"]) if "dt" in graph.metadata else None)
        if notes.get("approximate") and exporter is None:
            return _original(path, dt == graph.metadata["dt"], reset, reset_delay)
        step = seconds_in(dt) if given or not notes else notes.get("step", seconds_in(dt) if dt != USUAL_DT else None)
        if not notes:
            exporter, dt = _restate(graph, exporter, dt, reset, reset_delay)
        if exporter == "spyx" and reset is None:
            reset, reset_delay = "subtract", True
        network = network_of(graph, checked_dt(dt), "float64" if notes.get("dtype") == "float64" else "float32")
        return replace(
            _with_reset(network, reset, bool(reset_delay), known=bool(notes) or exporter == "spikingjelly"),
            readout=notes.get("readout", network.readout),
            channels=checked_names(notes.get("channels"), network.input_shape[0], "channels"),
            classes=checked_names(notes.get("classes"), None, "classes"),
            step=step and checked_dt(step),
            scaling=Scaling(**notes.get("scaling", {})),
            task=notes.get("task", "auto"),
            traced_on=tuple(notes["traced_on"]) if notes.get("traced_on") else None,
        )


def _original(path: Path, same_step: bool, reset: str | None, reset_delay: bool | None) -> Network:
    """The Network that we saved beside a graph which only approximates it."""
    advice = 'To read the graph as other tools do, with NIR\'s equations, pass exporter="nir".'
    with h5py.File(path, "r") as file:
        if NOTES not in file or file[NOTES].attrs["checksum"] != checksum(file):
            raise InputError(f"{path} approximates a Network, and was changed after snn_tsa saved it. {advice}")
        network = read_value(file[NOTES])
    check_network(network)
    rules = [layer.neuron for layer in network.layers.values() if layer.neuron and any(layer.neuron.terms)]
    same = (
        rule.reset.startswith(reset or "") and reset_delay in (None, rule.instant_reset == "none") for rule in rules
    )
    if not (same_step and all(same)):
        raise InputError(f"{path} holds a Network with another step or reset. Leave out the options. {advice}")
    return network


def _restate(
    graph: Graph, exporter: str | None, dt: float | None, reset: str | None, reset_delay: bool | None
) -> tuple[str, float]:
    """Change another tool's graph into one that follows NIR's equations. Return the exporter and the step."""
    batched = exporters.drop_batch_axes(graph)
    found = exporter or exporters.exporter_of(graph, dt, batched)
    dt = exporters.step_of(graph, found, dt)
    if exporter is None:
        exporters.check_whole_steps(graph, dt)
    if found == "snntorch" and not graph.is_old:
        exporters.check_snntorch_reset(graph, reset, reset_delay)
    if found == "norse" and reset == "subtract":
        raise UnsupportedModelError(f"No Network resets by subtraction as Norse does. {exporters.OWN_MODEL}.")
    if found != "nir":
        exporters.RESTATE[found](graph, dt)
    return found, dt


def _with_reset(network: Network, reset: str | None, delayed: bool, *, known: bool) -> Network:
    """The network with the reset that the user gave, which follows snnTorch's rule for the same settings."""

    def changed(name: str, neuron: Neuron) -> Neuron:
        if reset == "subtract":  # Without a leak, it makes no difference when the threshold is taken off.
            instant: Any = "none" if delayed or neuron.kind == "IF" else "subtract"
            return replace(neuron, reset="subtract", instant_reset=instant)
        recurrent = any(connection.source == name == connection.target for connection in network.connections)
        return replace(neuron, reset="zero-new") if delayed and (recurrent or neuron.kind == "CubaLIF") else neuron

    firing = {
        name: replace(layer, neuron=changed(name, layer.neuron))
        for name, layer in network.layers.items()
        if layer.neuron and layer.neuron.kind in RESETTING
    }
    words = f"{reset or 'zero'!r}{', delayed by a step' * delayed}" if reset or delayed or known else ASSUMED_RESET
    return replace(network, layers=network.layers | firing, reset=words if firing else None)
