"""The tools whose graphs do not mean what NIR's equations say: how to know them, and how to restate their neurons.

No file names its exporter, but each has a form:

    snnTorch      r = tau / 1e-4, whatever the real step was. The reset is left out.
    Norse 1.1     float32, r = 1 and tau = dt / tau_inv. Its current jumps by the whole input.
    Norse, later  The same with tau in seconds, and the names of torch.fx.
    SpikingJelly  float64, one value for all neurons of a layer, and the names of torch.fx. Neurons fire at v_threshold.
    Sinabs        As Norse 1.1, with tau in steps. Its neurons fire several spikes at once.
    Rockpool      float32, and an Output with axes for batch and time. Biases and recurrent weights are left out.
    Spyx          Nodes named layer_0 and so on, and r = beta. Its neurons add their whole input, and fire a step late.
"""

import re
from math import isclose
from typing import Any

import numpy as np

from snn_tsa.errors import InputError, UnsupportedModelError
from snn_tsa.formats.nir_graph import LEAST_LEAK, USUAL_DT, Graph, ends, kind, library

ANOTHER_STEP = 'Give the real step when you read the input. To use another anyway, pass exporter="nir".'
GAINS = {"tau": "r", "tau_mem": "r", "tau_syn": "w_in"}
"""Each time constant, and the gain that goes with it."""
NORSE_OR_SINABS = set("Input Output Affine Conv1d Conv2d SumPool2d Flatten LIF CubaLIF LI IF".split())
"""The nodes that these two write."""
AXES = {"Linear": 1, "Affine": 1, "Conv1d": 2, "Conv2d": 3, "Flatten": 3}
"""How many axes a node takes for one sample."""


def restate(graph: Graph, exporter: str | None) -> None:
    """Change another tool's graph into one that means the same by NIR's equations, and settle its `dt`."""
    batched = _drop_batch_axes(graph)
    found = exporter or _exporter_of(graph, batched)
    graph.dt = _step_of(graph, found)
    if not exporter and graph.dt != 1 and graph.is_old and _has_gains_of_one(graph) and not _constants(graph):
        raise InputError(
            "The IF neurons of this graph add their whole input at each step, so it counts time in steps. "
            f"Pass dt=1. {ANOTHER_STEP}"
        )
    if found != "nir":
        RESTATE[found](graph)


def _drop_batch_axes(graph: Graph) -> bool:
    """Remove the leading axes that the Input has from the sample it was exported with. Return whether it had any."""
    start = ends(graph.nodes)[0]
    types = graph.nodes[start].input_type
    first = next((graph.nodes[target] for source, target in graph.edges if source == start), None)
    own_axes = AXES.get(kind(first)) or np.ndim(getattr(first, "r", 0))
    extra = types["input"][:-own_axes]
    if np.all(extra == 1) or _is_norse_or_sinabs(graph):
        types["input"] = types["input"][-own_axes:]
    return len(extra) > 0


def _exporter_of(graph: Graph, batched: bool) -> str:
    """The `exporter` that the graph's form shows. If that leaves it open, the error asks."""
    tools = _tools_that_fit(graph, batched) if graph.neurons else {}
    if len(tools) <= 1 and all(tools.values()):
        return next(iter(tools), "nir").lower()
    raise UnsupportedModelError(
        f"This graph may be an export from {' or '.join(tools)}, which does not follow NIR's equations. Pass the tool "
        'that wrote it: exporter="norse", exporter="spikingjelly" or exporter="spyx". Neurons of Sinabs and Rockpool '
        "fire several spikes at once, which no file records, so explain such a model itself, with "
        'snn_tsa.explain(model, x). If the graph was made to follow the equations, pass exporter="nir".'
    )


def _tools_that_fit(graph: Graph, batched: bool) -> dict[str, bool]:
    """The tools that write graphs of this form, each with whether a graph that is built by hand would not have it."""
    nodes = graph.nodes
    gains = [node.r for node in graph.neurons]
    learned = any(node.weight.dtype == np.float32 for node in nodes.values() if hasattr(node, "weight"))
    named_by_fx = "input" not in nodes and "output" in nodes
    tools = {}
    if named_by_fx and all(gain.dtype == float and np.ptp(gain) == 0 for gain in gains):
        if not graph.is_old:
            tools["SpikingJelly"] = learned
    elif _is_snntorch(graph) and (learned or "dt" not in graph.metadata):
        tools["snnTorch"] = True
    if graph.is_old:  # The NIR paper's files follow its equations.
        return tools
    if named_by_fx and _has_gains_of_one(graph) and graph.kinds & {"CubaLIF", "IF"}:
        tools["Norse"] = "input_tensor" in nodes
    if _is_norse_or_sinabs(graph):
        shortest = min((np.min(getattr(node, tau)) for node, tau in _constants(graph)), default=np.inf)
        if shortest < (graph.dt or 1) * 0.99999:
            tools["Norse"] = True
        elif shortest >= 1 or graph.from_tensors or batched:
            tools |= {"Sinabs": False, "Norse": False}
    elif learned and max(map(np.ndim, gains)) == 1 and len(nodes[ends(nodes)[1]].output_type["output"]) == 3:
        tools["Rockpool"] = False
    if learned and all(re.match(r"layer_\d|input$|output$", name) for name in nodes) and max(map(np.max, gains)) < 1.1:
        tools["Spyx"] = False
    return tools


def _is_snntorch(graph: Graph) -> bool:
    """Whether every neuron leaks towards zero, and adds its whole input in a step of 1e-4."""
    if any(kind(node) not in ("LIF", "CubaLIF") or np.any(node.v_leak) for node in graph.neurons):
        return False
    return all(
        np.allclose(getattr(node, tau), getattr(node, GAINS[tau]) * USUAL_DT, rtol=1e-4, atol=0)
        for node, tau in _constants(graph)
    )


def _has_gains_of_one(graph: Graph) -> bool:
    return all(
        node.r.dtype == np.float32 and np.all(node.r == 1) and np.all(getattr(node, "w_in", 1) == 1)
        for node in graph.neurons
    )


def _is_norse_or_sinabs(graph: Graph) -> bool:
    return "input" in graph.nodes and _has_gains_of_one(graph) and graph.kinds <= NORSE_OR_SINABS


def _step_of(graph: Graph, exporter: str) -> float:
    """The `dt` that the graph's time constants were written for. Some exports tell it, as their gains depend on it."""
    step = USUAL_DT if exporter == "snntorch" else graph.dt
    if exporter == "spikingjelly":
        for node in graph.neurons:
            if kind(node) == "IF" or np.any(node.r != 1):
                step = np.max(getattr(node, "tau", getattr(node, "tau_mem", 1)) / node.r)
                break
    if not step:
        raise InputError(
            "The graph does not say how long a step is. Pass dt=, in seconds, as it was when the graph was exported. "
            "By default that is 0.001 in Norse, 0.0001 in SpikingJelly and 1 in Spyx. It is 1 for IF neurons that add "
            "r * input at each step."
        )
    if graph.dt and not isclose(graph.dt, step, rel_tol=1e-4):
        raise InputError(
            f"This graph's decays were exported for dt={step:g}, whatever the real step was. Leave out dt=. "
            f"{ANOTHER_STEP}"
        )
    return float(step)


def _from_snntorch(graph: Graph) -> None:
    """Ask for the settings that snnTorch leaves out."""
    if not graph.is_old and None in (graph.reset, graph.reset_delay):
        raise InputError(
            "snnTorch's export does not record how its neurons reset. Pass their reset_mechanism as reset=, and their "
            'reset_delay=. Unless the model set them, they are reset="subtract" and reset_delay=True. If its layers '
            'differ in this, use snn_tsa.trace(model, x). If the graph is not from snnTorch, pass exporter="nir".'
        )
    for node, tau in _constants(graph):  # For a neuron that does not leak, snnTorch writes infinity.
        _add_whole_input(node, tau, graph.dt)


def _from_norse(graph: Graph) -> None:
    """Norse's currents and its IF neurons add their whole input."""
    if graph.reset == "subtract":
        raise UnsupportedModelError("No Network resets by subtraction as Norse does. Use snn_tsa.explain(model, x).")
    for node, tau in _constants(graph):
        if "input" in graph.nodes:  # Norse 1.1 multiplies by dt.
            vars(node)[tau] = np.divide(getattr(node, tau), graph.dt, dtype=float)
        if tau == "tau_syn":
            _add_whole_input(node, tau, graph.dt)
    for node in graph.neurons:
        if kind(node) == "IF":
            node.r = 1 / graph.dt
            node.v_start = node.v_reset


def _from_spikingjelly(graph: Graph) -> None:
    """To reach a threshold is to exceed the float just below it. The export has only NIR's own reset."""
    graph.reset = graph.reset or "zero"
    for node in graph.neurons:
        node.v_start = node.v_reset
        node.v_threshold = node.v_reset + np.nextafter(np.float32(node.v_threshold - node.v_reset), np.float32("-inf"))


def _from_spyx(graph: Graph) -> None:
    """A neuron that fires on its last step's membrane is one whose input comes a step late."""
    nodes = graph.nodes
    dt = graph.dt
    ends_in_weights = any(hasattr(nodes[a], "weight") for a, b in graph.edges if kind(nodes[b]) == "Output")
    if graph.kinds & {"CubaLIF", "Conv2d", "SumPool2d"} or "." in "".join(nodes) or ends_in_weights:
        raise UnsupportedModelError(
            "Spyx's export is not its model if that has CuBaLIF, recurrent or convolutional layers, or an LI at the "
            "end. Write the same layers in PyTorch, and explain that model with snn_tsa.explain(model, x)."
        )
    if graph.reset is None:
        graph.reset = "subtract"
        graph.reset_delay = True
    for name, node in list(nodes.items()):
        if kind(node) == "IF":
            node.r = 1 / dt
        if kind(node) == "LIF":
            node.tau = dt / np.clip(1 - node.r.astype(float), LEAST_LEAK, 1)
        if kind(node) in ("LIF", "LI"):
            _add_whole_input(node, "tau", dt)
        if kind(node) in ("LIF", "IF"):
            late = f"{name}.delay"
            nodes[late] = library().Delay(np.array([dt]))
            graph.edges = [(a, late if b == name else b) for a, b in graph.edges] + [(late, name)]


RESTATE = {"snntorch": _from_snntorch, "norse": _from_norse, "spikingjelly": _from_spikingjelly, "spyx": _from_spyx}
"""For each exporter, the function that changes its graph into one that means the same by NIR's equations."""


def _add_whole_input(node: Any, tau: str, dt: float) -> None:
    """Set the gain that goes with the time constant `tau` so that a step adds the input as it is."""
    finite = np.minimum(getattr(node, tau), dt / LEAST_LEAK, dtype=float)
    vars(node).update({tau: finite, GAINS[tau]: finite / dt})


def _constants(graph: Graph) -> list[tuple[Any, str]]:
    """Each node with the name of each of its time constants."""
    return [(node, tau) for node in graph.neurons for tau in GAINS if hasattr(node, tau)]
