"""A Network as a NIR file.

NIR has no node for a bias, an index or a reshape other than Flatten. So scales and biases are folded into the
weights before them, and symmetric zero padding into the convolution after it. Whatever else rearranges a signal leaves
it flat, and from there on each operation is written as a matrix.
"""

import io
import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from snn_tsa.errors import InputError, UnsupportedModelError, check_cells, warn
from snn_tsa.files import output
from snn_tsa.formats.hdf5 import write_value
from snn_tsa.formats.nir_graph import LEAST_LEAK, NOTES, USUAL_DT, checked_dt, checksum, kind, library, seconds_in
from snn_tsa.values.network import INPUT, Connection, Network, Neuron
from snn_tsa.values.network.graph import neurons_of, sends_spikes, shape_of, shapes_along
from snn_tsa.values.network.operations import (
    AvgPool,
    Bias,
    Conv,
    Gather,
    Linear,
    MaxPool,
    Operation,
    Reshape,
    Scale,
    Shape,
)
from snn_tsa.values.network.potentials import counted_from, reset_potentials
from snn_tsa.values.readouts import FUNCTION, readout_of, reads_spikes

KNOWN_FIELDS = tuple("kind alpha beta gain threshold inclusive spike_size reset instant_reset levels".split())
"""The fields of a Neuron that are written here or accounted for in `_departures`. Any other is refused."""
NOTED = ("readout", "channels", "classes", "dtype", "step", "scaling", "task", "traced_on")
"""The fields of a Network that go into the graph's metadata."""
UNREACHABLE = 1e6
"""A threshold that is there to keep a layer from firing."""


def write_nir(
    network: Network, path: Path, *, dt: float | None = None, approximate: bool = False, **unknown: Any
) -> None:
    """Write the graph whose steps of length `dt` are the Network's.

    What NIR cannot say is refused by name. With `approximate`, its nearest equal is written, with a warning.
    The file then holds the Network too, for `load`.
    """
    if unknown:
        raise InputError(f"A .nir file takes the options dt and approximate, not {', '.join(unknown)}.")
    dt = checked_dt(dt)
    network = replace(network, step=network.step or seconds_in(dt))
    written = counted_from(network, reset_potentials(network))
    graph = _graph(written, dt or network.step or USUAL_DT)
    departures = "; ".join(_departures(written))
    if departures and not approximate:
        raise UnsupportedModelError(
            f"NIR cannot say this exactly: {departures}. Save as .h5, or pass approximate=True for what is in brackets."
        )
    notes = {name: getattr(network, name) for name in NOTED}
    graph.metadata[NOTES] = json.dumps(notes | {"approximate": bool(departures)}, default=asdict)
    content = io.BytesIO()
    library().write(content, graph)
    if departures:
        with h5py.File(content, "r+") as file:
            write_value(file.create_group(NOTES), network)
            file[NOTES].attrs["checksum"] = checksum(file)
    with output(path) as stream:
        stream.write(content.getbuffer())
    if departures:
        warn(f"To other tools, {path} only approximates the network, and may decide differently: {departures}.")


def integrates(network: Network, name: str, neuron: Neuron) -> bool:
    """Whether the layer `name` serves as an integrator: only its membranes are used, and nothing resets them."""
    if reads_spikes(network, name) or sends_spikes(network, name):
        return False
    function_reads_it = name == network.output and network.readout == FUNCTION
    return neuron.threshold.min() >= UNREACHABLE or not (function_reads_it or any(neuron.terms))


def _departures(network: Network) -> Iterator[str]:
    """Each thing that NIR cannot say, with the nearest that it can in brackets."""
    for name, neuron in neurons_of(network).items():
        if not integrates(network, name, neuron) and (reset := _other_reset(network, name, neuron)):
            yield f"layer {name!r} {reset} (a plain reset to zero)"
        if neuron.levels is not None:
            yield f"layer {name!r} rounds its state (no rounding)"
    for name, state in network.initial_state.items():
        if not state.at_rest:
            yield f"layer {name!r} has an initial state (zero)"
    for connection in network.connections:
        if MaxPool in map(type, connection.operations):
            yield f"max pooling feeds layer {connection.target!r} (average pooling)"
    if np.any(network.score_offset):
        yield "a bias is added to the scores once, after the last step (no bias)"


def _other_reset(network: Network, name: str, neuron: Neuron) -> str | None:
    """What a layer that fires does in place of NIR's reset, or None if it has that."""
    if any(c.source == name and c.signal == "membranes" for c in network.connections):
        raise UnsupportedModelError(f"Layer {name!r} fires and sends its membranes. In NIR it can send only spikes.")
    match neuron.instant_reset, neuron.reset:
        case "zero", _ if neuron.threshold.min() < 0:
            return "resets at once to a membrane above its threshold"
        case "zero", _ if name == network.output and not reads_spikes(network, name):
            return "is read by its membranes after their reset"
        case ("subtract", _) | ("none", "subtract"):
            return "resets by subtraction"
        case "none", "zero-new":
            return "stays at zero for the step after a spike"
        case "none", "none":
            return "fires without a reset"
    return None


def _graph(network: Network, dt: float) -> Any:
    """The NIRGraph of a Network, without its notes."""
    nir = library()
    nodes: dict[str, Any] = {}
    edges = []

    def add(name: str, node: Any, after: str = "") -> str:
        """Add a node that follows the node `after`, under a name like `name` that is free. Return that name."""
        name = name.replace("/", "_") or "layer"
        while name in (*nodes, "metadata"):
            name += "_"
        nodes[name] = node
        if after:
            edges.append((after, name))
        return name

    def scale(source: str, factor: Any = 1) -> Any:
        return nir.Scale(np.full(shape_of(network, source), factor, network.dtype).reshape(shapes[source]))

    senders = {connection.source for connection in network.connections}
    head = {network.output}.difference(neurons_of(network), senders)  # The Output node itself can stand for this layer.
    shapes, chains = _laid_out(network, head)
    outlet = nir.Output(np.array(shapes[network.output]))
    entries = {}
    for name, layer in network.layers.items():
        if layer.neuron:
            entries[name] = add(name, _neuron_node(network, name, layer.neuron, shapes[name], dt))
        else:
            entries[name] = add(name, outlet if name in head else scale(name))
    exits = entries | {INPUT: add("input", nir.Input(np.array(network.input_shape)))}
    for name, neuron in neurons_of(network).items():
        size_counts = name in senders or (reads_spikes(network, name) and not readout_of(network).one_step)
        if size_counts and np.any(neuron.spike_size != 1) and not integrates(network, name, neuron):
            exits[name] = add(f"{name}.size", scale(name, neuron.spike_size), entries[name])
    for connection, chain in zip(network.connections, chains, strict=True):
        source = connection.source
        target = connection.target
        last = exits[source]
        is_loop = source == target
        if connection.delay > int(is_loop):  # A loop takes one step by itself.
            chain.nodes.insert(0, nir.Delay(np.full(shapes[source], connection.delay * dt)))
        if not chain.nodes and (is_loop or (last, entries[target]) in edges):  # NIR has no such edge.
            chain.nodes.append(scale(source))
        for node in chain.nodes:
            if kind(node) == "Affine" and not node.bias.any():
                node = nir.Linear(node.weight)
            last = add(f"{target}.{kind(node).lower()}", node, last)
        edges.append((last, entries[target]))
    if not head:
        add("output", outlet, exits[network.output])
    return nir.NIRGraph(nodes, edges, {"dt": dt}, type_check=False)


def _laid_out(network: Network, flat: set[str]) -> tuple[dict[str, Shape], list["NodeChain"]]:
    """Each source's shape in NIR, and each connection's nodes, if at least the layers `flat` are flat.

    A layer is also flat if any signal reaches it flat.
    """
    shapes = {INPUT: network.input_shape}
    for name, layer in network.layers.items():
        shapes[name] = (layer.size,) if name in flat else layer.shape
    chains = [NodeChain(network, connection, shapes[connection.source]) for connection in network.connections]
    for chain in chains:
        if len(shapes[chain.target]) == 1:
            chain.flatten()
    more = {chain.target for chain in chains if chain.shape != shapes[chain.target]}
    return _laid_out(network, flat | more) if more else (shapes, chains)


def _neuron_node(network: Network, name: str, neuron: Neuron, shape: Shape, dt: float) -> Any:
    """The node whose steps of forward Euler, as `nir_reading` takes them, are those of `neuron`."""
    if unknown := neuron.beyond((*KNOWN_FIELDS, "drop") if neuron.reset == "subtract" else KNOWN_FIELDS):
        raise UnsupportedModelError(f"NIR has nothing like the {unknown[0]} of layer {name!r}. Save as .h5.")
    alpha, beta, gain, threshold = (
        np.full(shape_of(network, name), values, float).reshape(shape)
        for values in (neuron.alpha, neuron.beta, neuron.gain, neuron.parameters(network.dtype).threshold)
    )
    decays = np.array([alpha, beta])
    if decays.min() < 0 or decays.max() > 1:
        raise UnsupportedModelError(f"Layer {name!r} has a decay outside 0 to 1, which no time constant gives.")
    tau_syn, tau = dt / np.maximum(1 - decays, LEAST_LEAK)
    zeros = np.zeros(shape)
    fires = not integrates(network, name, neuron)
    leaky = {"r": gain * tau / dt, "v_leak": zeros}
    if alpha.any():
        stem = "CubaLI"
        fields = dict(leaky, tau_syn=tau_syn, tau_mem=tau, w_in=tau_syn / dt)
    elif beta.min() == 1 and (neuron.kind == "IF" or not fires):  # snnTorch reads IF as leaky.
        stem = "I"
        fields = {"r": gain / dt}
    else:
        stem = "LI"
        fields = dict(leaky, tau=tau)
    if fires:
        stem += "F"
        fields |= {"v_threshold": threshold, "v_reset": zeros}
    return getattr(library(), stem)(**fields)


class NodeChain:
    """The `nodes` of a connection whose source has the given shape in NIR.

    `shape` is that of the signal after them, which may be flat while the Network's is not.
    """

    def __init__(self, network: Network, connection: Connection, shape: Shape) -> None:
        self.nodes: list[Any] = []
        self.shape, self.dtype, self.target = shape, network.dtype, connection.target
        operations = list(connection.operations)
        shapes = shapes_along(network, connection)
        while operations:
            operation = operations.pop(0)
            before = shapes.pop(0)
            if operations and (both := _padded_conv(operation, operations[0], before)):
                operation = both
                del operations[0], shapes[0]
            self._add(operation, before)

    def flatten(self) -> None:
        if len(self.shape) != 1:
            self.nodes.append(library().Flatten(np.array(self.shape), start_dim=0))
            self.shape = (prod(self.shape),)

    def _add(self, operation: Operation, before: Shape) -> None:
        """Add an operation which in the Network takes the shape `before`."""
        nir = library()
        after = operation.shape_after(before)
        last: Any = self.nodes[-1] if self.nodes else None
        match operation:
            case MaxPool(kernel, stride, padding, (1, 1), ceil_mode) if not ceil_mode:
                self._add(AvgPool(kernel, stride, padding), before)
            case Conv(weight, stride, padding, dilation, groups) if before == self.shape and len(before) < 4:
                size, *window = (
                    pair[0] if len(pair) == 1 else pair for pair in (before[1:], stride, padding, dilation)
                )
                conv = nir.Conv1d if len(stride) == 1 else nir.Conv2d
                self.nodes.append(conv(size, weight, *window, groups, np.zeros(len(weight), self.dtype)))
                self.shape = after
            case AvgPool(kernel, stride, padding) if before == self.shape:
                self.nodes.append(nir.AvgPool2d(*np.array([kernel, stride, padding])))
                self.shape = after
            case Linear() | Gather() | Conv() | AvgPool():
                self._add_matrix(operation, before)
            case Scale(factor):
                factor, each = self._spread(factor, before)
                if hasattr(last, "weight") and each is not None:
                    last.weight = (last.weight.T * each).T
                    last.bias *= each
                else:
                    self.nodes.append(nir.Scale(factor))
            case Bias(offset):  # If no weights come before it, it gets some that change nothing.
                offset, each = self._spread(offset, before)
                if each is None or not (hasattr(last, "weight") or offset.ndim in (2, 3)):
                    each = offset.ravel()
                    self._add_matrix(Reshape(before), before)
                elif not hasattr(last, "weight"):
                    ones = (1,) * (offset.ndim - 1)
                    identity = np.eye(len(each), dtype=self.dtype).reshape(len(each), -1, *ones)
                    self._add(Conv(identity, ones, (0,) * len(ones), ones), before)
                self.nodes[-1].bias += each
            case Reshape():
                if after != self.shape:
                    self.flatten()
            case _:
                raise UnsupportedModelError(
                    f"NIR has nothing like the {operation} that feeds layer {self.target!r}, such as pooling with a "
                    "dilation or ceil_mode. Save as .h5."
                )

    def _spread(self, values: np.ndarray, before: Shape) -> tuple[np.ndarray, np.ndarray | None]:
        """A value for each cell of the signal, and one for each of its channels if there are no more than that."""
        cells = np.full(before, values, self.dtype).reshape(self.shape)
        rows = cells.reshape(len(cells), -1)
        return cells, None if np.ptp(rows, 1).any() else rows[:, 0]

    def _add_matrix(self, operation: Operation, before: Shape) -> None:
        """Add a linear operation as the matrix that it applies to the flat signal."""
        what = f"The matrix that NIR needs before layer {self.target!r}"
        inputs = prod(before)
        outputs = prod(operation.shape_after(before))
        if isinstance(operation, Linear):
            check_cells(inputs * outputs, what, "Save as .h5.")
            weight = np.kron(np.eye(prod(before[:-1]), dtype=self.dtype), operation.weight)
        else:
            import torch

            check_cells(4 * inputs * (inputs + outputs), what, "Save as .h5.")
            if isinstance(operation, Conv):
                operation = operation.with_fields(weight=torch.tensor(operation.weight))
            cells = torch.from_numpy(np.eye(inputs, dtype=self.dtype).reshape(-1, *before))
            weight = operation.forward(cells).reshape(inputs, outputs).numpy().T
        self.flatten()
        self.nodes.append(library().Affine(weight.astype(self.dtype), np.zeros(outputs, self.dtype)))
        self.shape = (outputs,)


def _padded_conv(gather: Operation, conv: Operation, shape: Shape) -> Conv | None:
    """One Conv for a Gather and a Conv, if the first only pads a signal of `shape` with as many zeros on both sides."""
    if not (isinstance(gather, Gather) and isinstance(conv, Conv) and gather.index.ndim == len(shape)):
        return None
    margins = np.subtract(gather.index.shape, shape).clip(0) // 2
    padded = np.pad(np.arange(prod(shape)).reshape(shape), margins[:, None], constant_values=-1)
    if margins[0] or not np.array_equal(padded, gather.index):
        return None
    return replace(conv, padding=tuple(margins[1:] + conv.padding))
