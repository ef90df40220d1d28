"""A NIR file as a Network."""

import json
from dataclasses import replace
from os import PathLike
from typing import Any

from snn_tsa.errors import InputError
from snn_tsa.files import as_path
from snn_tsa.formats.nir import exporters
from snn_tsa.formats.nir.files import NOTES, USUAL_DT, checked_dt, opening, read_graph, seconds_in
from snn_tsa.formats.nir.nodes import SPIKING
from snn_tsa.formats.nir.wiring import flattened, network_of
from snn_tsa.values.arguments import checked_names
from snn_tsa.values.network import Network, Neuron
from snn_tsa.values.readouts import FUNCTION, READOUTS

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
        ("exporter", exporter, ("nir", "norse")),
    ):
        if value is not None and value not in allowed:
            raise InputError(f"{name} must be {allowed[0]!r} or {allowed[1]!r}, not {value!r}.")
    path, given = as_path(path), None if dt is None else checked_dt(dt)
    with opening(path, "a NIR graph"):
        graph, version = read_graph(path)
        nodes, edges = flattened(graph)
        notes = json.loads(graph.metadata.get(NOTES, "{}"))
        dt = given or (checked_dt(graph.metadata["dt"]) if "dt" in graph.metadata else None)
        step = seconds_in(dt) if given or not notes else notes.get("step", seconds_in(dt) if dt != USUAL_DT else None)
        # The marks are those of the exporters for nir 1.0 and later. The NIR paper's older files follow its equations.
        exported = not graph.metadata and not version.startswith("0.")
        if not graph.metadata and exporter is None and exporters.is_snntorch(nodes):
            dt = _snntorch_dt(given)
            exporters.from_snntorch(nodes)
            if exported:
                exporters.check_snntorch_reset(nodes, reset, reset_delay)
        elif exporter == "norse" or (exported and exporters.is_norse_or_sinabs(nodes)):
            batched = exporters.drop_batch_axis(nodes, edges)
            exporter = exporter or exporters.which_of_the_two(nodes, batched, dt)
        elif exporter is None and not graph.metadata and exporters.is_norse_or_sinabs(nodes):
            exporters.check_whole_steps(nodes, dt)
        if dt is None:
            raise InputError(
                f"{path} does not say how long a step is. Pass dt=, in seconds. It is 0.001 in Norse unless the model "
                "set it, and 1 for IF neurons that add r * input at each step."
            )
        if exporter == "norse":
            exporters.from_norse(nodes, dt, reset)
        network = network_of(nodes, edges, dt, "float64" if notes.get("dtype") == "float64" else "float32")
        return replace(
            _with_reset(network, reset, bool(reset_delay), known=bool(notes)),
            readout=notes["readout"] if notes.get("readout") in (*READOUTS, FUNCTION) else network.readout,
            channels=checked_names(notes.get("channels"), network.input_shape[0], "channels"),
            classes=tuple(map(str, notes.get("classes") or ())) or None,
            step=None if step is None else checked_dt(step),
        )


def _snntorch_dt(given: float | None) -> float:
    if given is not None and abs(given / USUAL_DT - 1) > 1e-4:
        raise InputError(
            f"This graph is from snnTorch, which writes its decays for dt={USUAL_DT:g} whatever the real step was. "
            'Leave out dt=, and give the real step when you read the input. To use another anyway, pass exporter="nir".'
        )
    return USUAL_DT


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
        if layer.neuron and layer.neuron.kind in SPIKING
    }
    words = f"{reset or 'zero'!r}{', delayed by a step' * delayed}" if reset or delayed or known else ASSUMED_RESET
    return replace(network, layers=network.layers | firing, reset=words if firing else None)
