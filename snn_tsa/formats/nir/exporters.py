"""The exporters whose graphs do not mean what NIR's equations say, and how to tell them apart.

No file names its exporter, but each leaves a mark:

    snnTorch   r = tau / 1e-4 whatever the real step was, and a reset to zero whatever the real reset was
    Norse      r = 1 and tau = dt / tau_inv. Its current jumps by the whole input, and its shapes keep the batch axis.
    Sinabs     r = 1 and tau in steps. Its neurons decay by exp(-1 / tau), and fire several spikes at once.
"""

from typing import Any

import numpy as np

from snn_tsa.errors import InputError, UnsupportedModelError
from snn_tsa.formats.nir.files import LEAST_LEAK, USUAL_DT
from snn_tsa.formats.nir.nodes import NEURONS, kind

Nodes = dict[str, Any]
_PAIRS = (("tau", "r"), ("tau_mem", "r"), ("tau_syn", "w_in"))  # Each time constant, and the gain that goes with it.
_AXES = {"Affine": 1, "Conv1d": 2, "Conv2d": 3}
OWN_MODEL = "Explain the model itself, with snn_tsa.explain(model, x)"


def is_snntorch(nodes: Nodes) -> bool:
    """Whether every neuron adds its whole input in a step of 1e-4, as snnTorch's do."""
    pairs = [(getattr(node, tau), getattr(node, gain)) for node, tau, gain in _constants(nodes)]
    leaky = all(kind(node) in ("LIF", "CubaLIF") for node in nodes.values() if kind(node) in NEURONS)
    fits = all(np.allclose(tau, np.multiply(gain, USUAL_DT), rtol=1e-4, atol=0) for tau, gain in pairs)
    return leaky and fits and any(np.any(gain != 1) for _, gain in pairs)


def from_snntorch(nodes: Nodes) -> None:
    """Give a finite time constant to the neurons that do not leak, for which snnTorch writes infinity."""
    for node, tau, gain in _constants(nodes):
        setattr(node, tau, np.minimum(np.asarray(getattr(node, tau), float), USUAL_DT / LEAST_LEAK))
        setattr(node, gain, getattr(node, tau) / USUAL_DT)


def is_norse_or_sinabs(nodes: Nodes) -> bool:
    """Whether the graph has the form that both write: torch's float32, r = 1, and a bias with every matrix."""
    neurons = [node for node in nodes.values() if kind(node) in NEURONS]
    plain = all(np.asarray(node.r).dtype == np.float32 and np.all(node.r == 1) for node in neurons)
    written = {*_AXES, "Input", "Output", "SumPool2d", "Flatten", "LIF", "CubaLIF", "LI", "IF"}
    return bool(neurons) and plain and {"input", "output"} <= nodes.keys() and set(map(kind, nodes.values())) <= written


def drop_batch_axis(nodes: Nodes, edges: list[tuple[str, str]]) -> bool:
    """Remove leading axes of the input that its first node does not take. Returns whether there were any."""
    shape = nodes["input"].input_type["input"]
    first = next((nodes[target] for source, target in edges if source == "input"), None)
    axes = _AXES.get(kind(first)) or np.ndim(getattr(first, "r", 0)) or len(shape)
    nodes["input"].input_type = {"input": shape[-axes:]}
    return len(shape) > axes


def which_of_the_two(nodes: Nodes, batched: bool, dt: float | None) -> str:
    """The exporter of a graph that `is_norse_or_sinabs`: "norse", or "nir" if its time constants are plain seconds."""
    taus = np.concatenate([np.ravel(getattr(node, tau)) for node, tau, _ in _constants(nodes)] or [np.empty(0)])
    if taus.size and taus.max() < 1:
        return "norse" if batched or taus.min() < (dt or 0) * (1 - 1e-5) else "nir"
    raise UnsupportedModelError(
        "This graph looks like an export from Sinabs, whose neurons count time in steps and fire several spikes at "
        f'once. The file records neither. {OWN_MODEL}. Or pass exporter="nir" to follow NIR\'s equations, with one '
        'spike a step, or exporter="norse" if it is from Norse.'
    )


def check_whole_steps(nodes: Nodes, dt: float | None) -> None:
    """Refuse a step in seconds for an older export of IF neurons, which would shrink their input by that factor."""
    if dt not in (None, 1) and not _constants(nodes):
        raise InputError(
            "The IF neurons of this graph add their whole input at each step, so it counts time in steps. Pass dt=1, "
            'and give the real step when you read the input. To use another anyway, pass exporter="nir".'
        )


def from_norse(nodes: Nodes, dt: float, reset: str | None) -> None:
    """Restate Norse's neurons in NIR's terms."""
    if reset == "subtract":
        raise UnsupportedModelError(f"Norse's reset by subtraction is not one that a Network has. {OWN_MODEL}.")
    for node, tau, _ in _constants(nodes):
        setattr(node, tau, np.asarray(getattr(node, tau), float) / dt)
    for node in nodes.values():
        if kind(node) == "CubaLIF":
            node.w_in = node.tau_syn / dt
        elif kind(node) == "IF":
            node.r = np.asarray(node.r, float) / dt


def check_snntorch_reset(nodes: Nodes, reset: str | None, reset_delay: bool | None) -> None:
    """Ask for the settings that snnTorch leaves out of its export, where they change the spikes."""
    plain = all(kind(node) != "CubaLIF" and not name.endswith(".w_rec") for name, node in nodes.items())
    if reset is None or (reset_delay is None and (reset == "subtract" or not plain)):
        raise InputError(
            "snnTorch's export does not record how its neurons reset. Pass their reset_mechanism as reset=, and their "
            'reset_delay=. Unless the model set them, they are reset="subtract" and reset_delay=True. If its layers '
            "differ in this, use snn_tsa.trace(model, x)."
        )


def _constants(nodes: Nodes) -> list[tuple[Any, str, str]]:
    return [(node, tau, gain) for node in nodes.values() for tau, gain in _PAIRS if hasattr(node, tau)]
