"""A NIR file as a Network.

NIR states its neurons in continuous time. A step of length `dt` is one of forward Euler, the current first:

    I += dt / tau_syn (w_in x - I)          CubaLIF and CubaLI; in the others, I = x
    v += dt / tau (v_leak - v + r I)        in IF and I, v += dt r I
    a spike if v > v_threshold, and then v = v_reset

Our rule resets to zero, so the membrane is `v - v_reset`. The pull towards `v_leak` is then a constant current.
Neurons start at `v_leak`, unless the node was given a `v_start`. A Threshold is a neuron that keeps nothing.
"""

import json
from dataclasses import replace
from functools import partial
from itertools import chain
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from snn_tsa.errors import InputError, UnsupportedModelError, check_cells, check_choice
from snn_tsa.formats.hdf5 import read_value
from snn_tsa.formats.nir_exporters import RESTATE, restate
from snn_tsa.formats.nir_graph import (
    NOTES,
    USUAL_DT,
    Graph,
    checked_dt,
    checksum,
    ends,
    kind,
    opened_nir,
    seconds_in,
)
from snn_tsa.values.arguments import as_array, checked_names
from snn_tsa.values.network import INPUT, Connection, Layer, Network, Neuron, Scaling, State
from snn_tsa.values.network.graph import check_network, edges_of, leading_to, neurons_of, reached_from, stages, upstream
from snn_tsa.values.network.neurons import NEVER
from snn_tsa.values.network.operations import (
    AvgPool,
    Bias,
    Conv,
    Linear,
    Operation,
    Reshape,
    Scale,
    Shape,
    by_channel,
)

RESETTING = ("LIF", "CubaLIF", "IF")
SPIKING = (*RESETTING, "Threshold")
NEURONS = (*SPIKING, "LI", "CubaLI", "I")
LONGEST_DELAY = 32


def read_nir(
    path: Path, dt: float | None, reset: str | None, reset_delay: bool | None, exporter: str | None
) -> Network:
    """The graph in a file as a Network. `load` describes the options."""
    if reset not in (None, "zero", "subtract") or reset_delay not in (None, True, False):
        raise InputError("reset must be 'zero' or 'subtract', and reset_delay True or False.")
    check_choice(exporter, "exporter", (None, "nir", *RESTATE))
    with opened_nir(path, "a NIR graph") as file:
        graph = Graph(file, dt, reset, reset_delay)
        notes = json.loads(graph.metadata.get(NOTES, "{}"))
        if notes.get("approximate") and not exporter:
            return _original(file, graph)
        step = seconds_in(graph.dt)
        if notes:
            graph.reset = reset or "zero"
            if not dt:  # We write the usual dt where the Network has no step.
                step = checked_dt(notes.get("step", None if step == USUAL_DT else step))
        else:
            restate(graph, exporter)
        network = _network(graph, notes.get("dtype", "float32"))
        check_network(network)
        return replace(
            network,
            readout=notes.get("readout", network.readout),
            channels=checked_names(notes.get("channels"), network.input_shape[0], "channels"),
            classes=checked_names(notes.get("classes"), None, "classes"),
            step=step,
            scaling=Scaling(**notes.get("scaling", {})),
            task=notes.get("task", "auto"),
            traced_on=notes.get("traced_on") and tuple(notes["traced_on"]),
            reset=_reset_text(graph),
        )


def _original(file: h5py.File, graph: Graph) -> Network:
    """The Network that we saved beside a graph which only approximates it."""
    advice = 'To read the graph as other tools do, with NIR\'s equations, pass exporter="nir".'
    if NOTES not in file or file[NOTES].attrs["checksum"] != checksum(file):
        raise InputError(f"{file.filename} approximates a Network, and was changed after snn_tsa saved it. {advice}")
    network = read_value(file[NOTES])
    check_network(network)
    agrees = graph.dt == graph.metadata["dt"]
    for neuron in neurons_of(network).values():
        if any(neuron.terms):
            agrees &= neuron.reset.startswith(graph.reset or "")
            agrees &= graph.reset_delay in (None, neuron.instant_reset == "none")
    if not agrees:
        raise InputError(f"{file.filename} holds a Network with another step or reset. Leave out the options. {advice}")
    return network


def _reset_text(graph: Graph) -> str | None:
    """The reset that the graph's neurons were given, in words."""
    if graph.kinds.isdisjoint(RESETTING):
        return None
    text = repr(graph.reset) if graph.reset else "'zero' (NIR's own, as the file records no other; see reset=)"
    return f"{text}, delayed by a step" if graph.reset_delay else text


def _network(graph: Graph, dtype: str) -> Network:
    """The graph's layers and connections.

    Each node of neurons becomes a layer, and so does each place where signals must be summed or held.
    """
    nodes = graph.nodes
    first, last = ends(nodes)
    needed = leading_to(last, graph.edges)
    edges = [(source, target) for source, target in graph.edges if target in needed]
    order = reached_from(first, edges)
    if unfed := set(needed).difference(order):
        raise UnsupportedModelError(f"No route leads from the input to the node {min(unfed)!r}.")
    if any(source == last or target == first for source, target in edges):
        raise InputError("An edge leads into the graph's Input node, or out of its Output node.")

    input_shape = tuple(map(int, nodes[first].input_type["input"]))
    layers = {}
    states = {}
    leaks = {}
    connections = []
    leaving = {first: (Connection(INPUT, ""), input_shape)}  # For each node, a connection that has no target yet.
    for name in order[1:]:
        node = nodes[name]
        sources = [source for source, target in edges if target == name]
        route, shape = next(leaving[source] for source in sources if source in leaving)
        steps = _delay_of(name, node, graph.dt) if kind(node) == "Delay" else 0
        # A connection delays before its operations, so a bias among those would arrive too early.
        must_hold = steps and Bias in map(type, route.operations)
        if kind(node) in NEURONS:
            neuron, leaks[name], states[name] = _in_steps(name, node, shape, graph.dt, dtype)
            layers[name] = Layer(shape, neuron)
            route = Connection(name, "", signal="spikes" if kind(node) in SPIKING else "membranes")
        elif len(sources) > 1 or must_hold or (name == last and (route.operations or route.delay)):
            layers[name] = Layer(shape)
            route = Connection(name, "")
        route = replace(route, delay=route.delay + steps)
        for operation in _operations_of(name, node, shape, dtype):
            route = route.then(operation)
            shape = operation.shape_after(shape)
        leaving[name] = route, shape
    if not states:
        raise UnsupportedModelError("The graph has no spiking layer, and no integrator.")

    for source, target in edges:
        if target in layers:
            route = replace(leaving[source][0], target=target)
            leak = leaks.pop(target, 0)
            connections.append(route.then(Bias(leak)) if np.any(leak) else route)
    output = leaving[last][0].source
    _delay_loops(connections, output)
    names = sorted(chain(*stages(layers, connections)), key=lambda name: name == output)
    readout = "membrane" if output in states else "mean"
    return Network(
        input_shape,
        {name: _with_reset(layers[name], graph, (name, name) in edges_of(connections)) for name in names},
        tuple(connections),
        "count" if kind(nodes[output]) in SPIKING else readout,
        initial_state={name: state for name, state in states.items() if not state.at_rest},
        dtype=dtype,
    )


def _delay_loops(connections: list[Connection], output: str) -> None:
    """Give each loop without a delay one step, on the connection that leads furthest back towards the input."""
    edges = edges_of(connections)
    forward = reached_from(INPUT, edges)
    backward = leading_to(output, edges)
    place = {name: forward.index(name) - backward.index(name) for name in forward}
    for c in sorted(connections, key=lambda c: place[c.target] - place[c.source]):
        if not c.delay and c.target in upstream((other for other in connections if not other.delay), c.source):
            connections[connections.index(c)] = replace(c, delay=1)


def _with_reset(layer: Layer, graph: Graph, recurrent: bool) -> Layer:
    """The layer with the reset that the user gave, which follows snnTorch's rule for the same settings."""
    neuron = layer.neuron
    if neuron and neuron.kind in RESETTING:
        if graph.reset == "subtract":  # Without a leak, it makes no difference when the threshold is taken off.
            late = graph.reset_delay or neuron.kind == "IF"
            neuron = replace(neuron, reset="subtract", instant_reset="none" if late else "subtract")
        elif graph.reset_delay and (recurrent or neuron.kind == "CubaLIF"):
            neuron = replace(neuron, reset="zero-new")
    return Layer(layer.shape, neuron)


def _in_steps(name: str, node: Any, shape: Shape, dt: float, dtype: str) -> tuple[Neuron, Any, State]:
    """A node's rule for steps of `dt`, the constant to add to its input, and the state that it starts from."""
    given = partial(_numbers, name, node, shape=shape)

    def share_lost(field: str, default: float) -> Any:
        """The share of a state that the time constant `field` takes in a step."""
        if not hasattr(node, field):
            return default
        tau = given(field)
        if tau.min() < 0.99999 * dt:
            raise InputError(
                f"dt={dt:g} is longer than {field}={tau.min():g} of node {name!r}. "
                "Pass the step that the network was made for, in the graph's unit of time."
            )
        return np.minimum(dt / tau, 1)

    if kind(node) == "Threshold":
        vars(node).update(tau=dt, r=1, v_threshold=node.threshold)
    has_current = hasattr(node, "tau_syn")
    membrane_tau = "tau_mem" if has_current else "tau"
    synaptic = share_lost("tau_syn", 1)
    lost = share_lost(membrane_tau, 0)
    gain = share_lost(membrane_tau, dt) * given("r") * synaptic * given("w_in", 1)
    threshold = given("v_threshold", NEVER) - given("v_reset")
    pull = lost * (given("v_leak") - given("v_reset"))
    start = given("v_start", given("v_leak")) - given("v_reset")
    # Our rule takes a membrane above the threshold for one that has just fired, so such a start enters as a current.
    above = start * (start > threshold.astype(dtype))
    if pull[gain == 0].any() or (has_current and above.any()):
        raise UnsupportedModelError(
            f"Node {name!r} is a CubaLIF whose v_leak lies above its v_threshold, or it has neurons that take no input "
            "and whose v_leak is not v_reset."
        )
    beta, threshold, alpha, factor = (np.array(part, dtype) for part in (1 - lost, threshold, 1 - synaptic, gain))
    neuron = Neuron(kind(node), beta, threshold, alpha, factor, reset="zero-old" if kind(node) in SPIKING else "none")
    gain[gain == 0] = 1
    state = np.array([start - above, pull * has_current, (1 - lost) * above / gain], dtype)
    return neuron, np.asarray(pull * synaptic / gain, dtype), State(*state[:, None])


def _delay_of(name: str, node: Any, dt: float) -> int:
    """The steps by which a Delay node delays."""
    steps = _numbers(name, node, "delay") / dt
    whole = round(steps.max())
    if np.any(abs(steps - whole) > 1e-3) or not 0 <= whole <= LONGEST_DELAY:
        raise UnsupportedModelError(
            f"Node {name!r} must delay all channels by one whole number of steps of dt={dt:g}, up to {LONGEST_DELAY}."
        )
    return whole


def _operations_of(name: str, node: Any, shape: Shape, dtype: str) -> list[Operation]:
    """What a node does to a signal of `shape`, apart from neurons and delays."""

    def sizes(field: str) -> Shape:
        """A field's size along each axis of an image, which the node may give as one number."""
        return tuple(np.full(len(shape) - 1, getattr(node, field), int).tolist())

    def numbers(field: str, shape: Shape | None = None) -> np.ndarray:
        return _numbers(name, node, field, shape=shape).astype(dtype)

    operation: Operation
    match kind(node):
        case other if other in (*NEURONS, "Delay", "Output"):
            return []
        case "Scale":
            return [Scale(numbers("scale", shape))]
        case "Flatten":
            dropped = max(0, np.size(node.input_type["input"]) - len(shape))  # The node may count batch axes.
            first, last = (
                max(0, axis - dropped if axis >= 0 else axis + len(shape)) for axis in (node.start_dim, node.end_dim)
            )
            return [Reshape((*shape[:first], prod(shape[first : last + 1]), *shape[last + 1 :]))]
        case "SumPool2d" | "AvgPool2d":
            if np.any(np.multiply(2, node.padding) > node.kernel_size):
                raise UnsupportedModelError(f"Node {name!r} pads by more than half of its kernel.")
            pool = AvgPool(sizes("kernel_size"), sizes("stride"), sizes("padding"))
            return [pool, Scale(np.array(prod(pool.kernel), dtype))] if kind(node) == "SumPool2d" else [pool]
        case "Linear" | "Affine":
            operation = Linear(numbers("weight"))
        case "Conv1d" | "Conv2d":
            weight = numbers("weight")
            if isinstance(node.padding, str):
                node.padding = np.subtract(weight.shape[2:], 1) * node.dilation * (node.padding == "same") / 2
                if np.any(node.padding % 1) or (node.padding.any() and np.max(node.stride) > 1):
                    raise UnsupportedModelError(
                        f"Node {name!r} has padding='same' with an even kernel or a stride, which platforms pad "
                        "differently."
                    )
            operation = Conv(weight, sizes("stride"), sizes("padding"), sizes("dilation"), int(node.groups))
        case other:
            raise UnsupportedModelError(f"Node {name!r} is a {other}, which is not supported.")
    bias = numbers("bias")
    return [operation, Bias(by_channel(bias, operation.weight.ndim - 1))] if bias.any() else [operation]


def _numbers(name: str, node: Any, field: str, default: Any = 0, shape: Shape | None = None) -> np.ndarray:
    """A node's field as finite floats. With the `shape` of the node's input, there is one for each cell of that."""
    value = getattr(node, field, default)
    if field == "v_threshold":
        value = np.clip(value, -NEVER, NEVER, dtype=float)
    array = as_array(value, f"The {field} of node {name!r}").astype(float)
    if shape is None:
        return array
    check_cells(8 * prod(shape), f"Node {name!r}")
    return array.reshape(shape) if array.size == prod(shape) else np.full(shape, array)
