"""A Network as a NIR file."""

import io
import json
from dataclasses import asdict, replace
from os import PathLike
from typing import Any

import h5py
import numpy as np

from snn_tsa.errors import InputError, UnsupportedModelError, warn
from snn_tsa.files import as_path, output
from snn_tsa.formats.hdf5 import write_value
from snn_tsa.formats.nir.chains import Chain
from snn_tsa.formats.nir.departures import departures, integrates
from snn_tsa.formats.nir.files import LEAST_LEAK, NOTES, USUAL_DT, checked_dt, checksum, library, seconds_in
from snn_tsa.formats.nir.nodes import kind
from snn_tsa.values.network import INPUT, Network
from snn_tsa.values.network.graph import shape_of
from snn_tsa.values.network.operations import Shape
from snn_tsa.values.network.potentials import counted_from, reset_potentials
from snn_tsa.values.readouts import readout_of, reads_spikes

KNOWN_FIELDS = tuple("kind alpha beta gain threshold inclusive spike_size reset instant_reset levels".split())
"""The fields of a Neuron that are written here or accounted for in `departures`. Any other is refused."""
NOTED = ("readout", "channels", "classes", "dtype", "step", "scaling", "task", "traced_on")
"""The fields of a Network that go into the graph's metadata."""


def write_nir(
    network: Network, path: str | PathLike[str], *, dt: float | None = None, approximate: bool = False, **unknown: Any
) -> None:
    """Write the graph whose steps of length `dt` are the Network's.

    What NIR cannot say is refused by name. With `approximate`, its nearest equal is written, with a warning.
    The file then holds the Network too, for `load`.
    """
    if unknown:
        raise InputError(f"A .nir file takes the options dt and approximate, not {', '.join(unknown)}.")
    dt = None if dt is None else checked_dt(dt)
    network = replace(network, step=network.step or seconds_in(dt))
    path, dt, nir = as_path(path), dt or network.step or USUAL_DT, library()
    written = counted_from(network, reset_potentials(network))
    graph, found = _graph(written, dt), "; ".join(departures(written))
    if found and not approximate:
        raise UnsupportedModelError(
            f"NIR cannot say this exactly: {found}. Save as .h5, or pass approximate=True for what is in brackets."
        )
    notes = {name: getattr(network, name) for name in NOTED}
    graph.metadata[NOTES] = json.dumps(notes | {"approximate": bool(found)}, default=asdict)
    nir.write(content := io.BytesIO(), graph)
    if found:
        with h5py.File(content, "r+") as file:
            write_value(file.create_group(NOTES), network)
            file[NOTES].attrs["checksum"] = checksum(file)
    with output(path) as stream:
        stream.write(content.getbuffer())
    if found:
        warn(f"To other tools, {path} only approximates the network, and may decide differently: {found}.")


def _graph(network: Network, dt: float) -> Any:
    nir = library()
    nodes: dict[str, Any] = {}
    edges: list[tuple[str, str]] = []

    def add(name: str, node: Any, after: str | None = None) -> str:
        name = name.replace("/", "_") or "layer"
        while name in nodes or name == "metadata":
            name += "_"
        nodes[name] = node
        edges.extend([(after, name)] if after else [])
        return name

    def scale(source: str, factor: Any = 1) -> Any:
        return nir.Scale(np.full(shape_of(network, source), factor, network.dtype).reshape(shapes[source]))

    final, senders = network.layers[network.output], {connection.source for connection in network.connections}
    head = network.output if final.neuron is None and network.output not in senders else None
    shapes, chains = _laid_out(network, head)
    outlet = nir.Output(np.array(shapes[network.output]))
    entries = {}
    for name, layer in network.layers.items():
        passing = outlet if name == head else scale(name)
        entries[name] = add(name, _neurons(network, name, shapes[name], dt) if layer.neuron else passing)
    exits = entries | {INPUT: add("input", nir.Input(np.array(network.input_shape)))}
    for name, layer in network.layers.items():
        if layer.neuron is None or np.all(layer.neuron.spike_size == 1) or integrates(network, name):
            continue
        if name in senders or (reads_spikes(network, name) and not readout_of(network).one_step):
            exits[name] = add(f"{name}.size", scale(name, layer.neuron.spike_size), entries[name])
    for connection, chain in zip(network.connections, chains, strict=True):
        last = exits[connection.source]
        if connection.delay > (connection.source == connection.target):  # A loop takes one step by itself.
            chain.insert(0, nir.Delay(np.full(shapes[connection.source], connection.delay * dt)))
        if not chain and (connection.source == connection.target or (last, entries[connection.target]) in edges):
            chain = [scale(connection.source)]
        for node in chain:
            last = add(f"{connection.target}.{kind(node).lower()}", node, last)
        edges.append((last, entries[connection.target]))
    if head is None:
        add("output", outlet, exits[network.output])
    return nir.NIRGraph(nodes, edges, {"dt": dt}, type_check=False)


def _laid_out(network: Network, head: str | None) -> tuple[dict[str, Shape], list[list[Any]]]:
    """Each source's shape in NIR, and each connection's nodes. A layer is flat if any signal reaches it flat."""
    shapes = {name: shape_of(network, name) for name in (INPUT, *network.layers)}
    flat = {head} if head else set()
    while True:
        shapes |= {name: (network.layers[name].size,) for name in flat}
        chains = [(c.target, Chain(network, c, shapes[c.source])) for c in network.connections]
        for target, chain in chains:
            if len(shapes[target]) == 1:
                chain.flatten()
        if not (flat := {target for target, chain in chains if chain.shape != shapes[target]}):
            return shapes, [chain.nodes for _, chain in chains]


def _neurons(network: Network, name: str, shape: Shape, dt: float) -> Any:
    """The inverse of `nodes.stepped`."""
    nir, layer = library(), network.layers[name]
    neuron = layer.neuron
    assert neuron is not None
    if unknown := neuron.beyond(KNOWN_FIELDS + ("drop",) * (neuron.reset == "subtract")):
        raise UnsupportedModelError(f"NIR has nothing like the {unknown[0]} of layer {name!r}. Save as .h5.")
    alpha, beta, gain, threshold = (
        np.full(layer.shape, values, np.float64).reshape(shape)
        for values in (neuron.alpha, neuron.beta, neuron.gain, neuron.parameters(network.dtype).threshold)
    )
    if min(alpha.min(), beta.min()) < 0 or max(alpha.max(), beta.max()) > 1:
        raise UnsupportedModelError(f"Layer {name!r} has a decay outside 0 to 1, which no time constant gives.")
    tau_syn, tau = (dt / np.maximum(1 - decay, LEAST_LEAK) for decay in (alpha, beta))
    leaky = {"r": gain * tau / dt, "v_leak": np.zeros(shape)}
    if alpha.any():
        stem, fields = "CubaLI", {"tau_syn": tau_syn, "tau_mem": tau, "w_in": tau_syn / dt, **leaky}
    elif (beta == 1).all() and (neuron.kind == "IF" or integrates(network, name)):  # snnTorch reads IF as leaky.
        stem, fields = "I", {"r": gain / dt}
    else:
        stem, fields = "LI", {"tau": tau, **leaky}
    if integrates(network, name):
        return getattr(nir, stem)(**fields)
    return getattr(nir, f"{stem}F")(**fields, v_threshold=threshold, v_reset=np.zeros(shape))
