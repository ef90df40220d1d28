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
from snn_tsa.values.network.graph import neurons_of, sends, shape_of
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
from snn_tsa.values.network.portable import counted_from, flat, matrix_of, reads_membranes, reset_potentials
from snn_tsa.values.readouts import FUNCTION, readout_of, reads_spikes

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
    content = io.BytesIO()  # HDF5's many small writes are faster in memory.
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
    if reads_spikes(network, name) or sends(network, name, "spikes"):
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
    if sends(network, name, "membranes"):
        raise UnsupportedModelError(f"Layer {name!r} fires and sends its membranes. In NIR it can send only spikes.")
    match neuron.instant_reset, neuron.reset:
        case "zero", _ if neuron.threshold.min() < 0:
            return "resets at once to a membrane above its threshold"
        case "zero", _ if reads_membranes(network, name):
            return "is read by its membranes after their reset"
        case ("subtract", _) | ("none", "subtract"):
            return "resets by subtraction"
        case "none", "zero-new":
            return "stays at zero for the step after a spike"
        case "none", "none":
            return "fires without a reset"
    return None


def _graph(network: Network, dt: float, *flattened: str) -> Any:
    """The NIRGraph of a Network, without its notes.

    A layer must be flat if any signal reaches it flat. `flattened` are the layers for which that is already known.
    """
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

    # The Output node itself can stand for a last layer that has no neurons and feeds nothing.
    head = {network.output}.difference(neurons_of(network), (c.source for c in network.connections))
    shapes = {INPUT: network.input_shape}
    for name, layer in network.layers.items():
        shapes[name] = (layer.size,) if name in head.union(flattened) else layer.shape
    outlet = nir.Output(np.array(shapes[network.output]))
    entries = {}
    for name, layer in network.layers.items():
        if layer.neuron:
            entries[name] = add(name, _neuron_node(network, name, layer.neuron, shapes[name], dt))
        else:
            entries[name] = add(name, outlet if name in head else scale(name))
    exits = entries | {INPUT: add("input", nir.Input(np.array(network.input_shape)))}
    for name, neuron in neurons_of(network).items():
        size_counts = sends(network, name, "spikes") or (
            reads_spikes(network, name) and not readout_of(network).one_step
        )
        if size_counts and np.any(neuron.spike_size != 1):
            exits[name] = add(f"{name}.size", scale(name, neuron.spike_size), entries[name])
    for connection in network.connections:
        source = connection.source
        target = connection.target
        chain, shape = _nodes_of(network, connection, shapes)
        if shape != shapes[target]:
            return _graph(network, dt, *flattened, target)
        last = exits[source]
        is_loop = source == target
        if connection.delay > int(is_loop):  # A loop takes one step by itself.
            chain.insert(0, nir.Delay(np.full(shapes[source], connection.delay * dt)))
        if not chain and (is_loop or (last, entries[target]) in edges):  # NIR has no such edge.
            chain.append(scale(source))
        for node in chain:
            if kind(node) == "Affine" and not node.bias.any():
                node = nir.Linear(node.weight)
            last = add(f"{target}.{kind(node).lower()}", node, last)
        edges.append((last, entries[target]))
    if not head:
        add("output", outlet, exits[network.output])
    return nir.NIRGraph(nodes, edges, {"dt": dt}, type_check=False)


def _neuron_node(network: Network, name: str, neuron: Neuron, shape: Shape, dt: float) -> Any:
    """The node whose steps of forward Euler, as `nir_reading` takes them, are those of `neuron`."""
    if unknown := neuron.unportable():
        raise UnsupportedModelError(f"NIR has nothing like the {unknown[0]} of layer {name!r}. Save as .h5.")
    alpha, beta, gain, threshold = (
        flat(values, shape_of(network, name)).reshape(shape)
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


def _nodes_of(network: Network, connection: Connection, shapes: dict[str, Shape]) -> tuple[list[Any], Shape]:
    """The nodes for a connection's operations and the shape that they give, if the layers have these `shapes` in NIR.

    An operation that NIR lacks is replaced, in the list of those that wait, by some that it has.
    """
    nir = library()
    dtype = network.dtype
    nodes: list[Any] = []
    before = shape_of(network, connection.source)
    shape = shapes[connection.source]  # That of the signal in NIR, which is `before` or flat.
    waiting = [*connection.operations, Reshape(shapes[connection.target])]
    while waiting:
        operation = waiting.pop(0)
        after = operation.shape_after(before)
        match operation:
            case Gather(index) if padded := _padded_conv(index, waiting[0], before):
                waiting[0] = padded
                continue
            case MaxPool(kernel, stride, padding, (1, 1), ceil_mode) if not ceil_mode:
                waiting.insert(0, AvgPool(kernel, stride, padding))
                continue
            case Conv(weight, stride, padding, dilation, groups) if before == shape and len(shape) < 4:
                size, *window = (pair[0] if len(pair) == 1 else pair for pair in (shape[1:], stride, padding, dilation))
                conv = nir.Conv1d if len(stride) == 1 else nir.Conv2d
                nodes.append(conv(size, weight, *window, groups, np.zeros(len(weight), dtype)))
                shape = after
            case AvgPool(kernel, stride, padding) if before == shape:
                nodes.append(nir.AvgPool2d(*np.array([kernel, stride, padding])))
                shape = after
            case Scale(values) | Bias(values):
                cells = np.full(before, values, dtype).reshape(shape)
                channels = cells.reshape(len(cells), -1)
                by_channel = not np.ptp(channels, 1).any()
                each = channels[:, 0]
                if by_channel and nodes and hasattr(last := nodes[-1], "weight"):
                    if isinstance(operation, Bias):
                        last.bias += each
                    else:
                        last.weight = (last.weight.T * each).T
                        last.bias *= each
                elif isinstance(operation, Scale):
                    nodes.append(nir.Scale(cells))
                else:
                    waiting[:0] = _identity(before, dtype, by_channel and len(shape) in (2, 3)), operation
            case Reshape() if after == shape:
                pass
            case Reshape() | Linear() | Gather() | Conv() | AvgPool():
                if len(shape) != 1:
                    nodes.append(nir.Flatten(np.array(shape), start_dim=0))
                shape = (prod(after),)
                if not isinstance(operation, Reshape):
                    check_cells(prod(before + after), f"NIR's matrix for layer {connection.target!r}", "Save as .h5.")
                    if isinstance(operation, Linear):
                        weight = np.kron(np.eye(prod(before[:-1]), dtype=dtype), operation.weight)
                    else:
                        weight = matrix_of(operation, before).toarray()
                    nodes.append(nir.Affine(weight.astype(dtype), np.zeros(shape, dtype)))
            case _:
                raise UnsupportedModelError(
                    f"NIR has nothing like the {operation} that feeds layer {connection.target!r}, such as pooling "
                    "with a dilation or ceil_mode. Save as .h5."
                )
        before = after
    return nodes, shape


def _identity(shape: Shape, dtype: str, as_conv: bool) -> Operation:
    """An operation that changes nothing, and that NIR writes as weights, which can carry a bias."""
    if not as_conv:
        return Gather(np.arange(prod(shape)).reshape(shape))
    ones = (1,) * len(shape[1:])
    return Conv(np.eye(shape[0], dtype=dtype).reshape(shape[0], -1, *ones), ones, (0,) * len(ones), ones)


def _padded_conv(index: np.ndarray, conv: Operation, shape: Shape) -> Conv | None:
    """One Conv for a Gather and a Conv, if the `index` only pads `shape` with as many zeros on both sides."""
    if not (isinstance(conv, Conv) and index.ndim == len(shape)):
        return None
    margins = np.subtract(index.shape, shape).clip(0) // 2
    padded = np.pad(np.arange(prod(shape)).reshape(shape), margins[:, None], constant_values=-1)
    if margins[0] or not np.array_equal(padded, index):
        return None
    return replace(conv, padding=tuple(margins[1:] + conv.padding))
