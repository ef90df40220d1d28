"""One NIR node as operations, or as a layer of neurons.

NIR states its neurons in continuous time. A step of length `dt` is one of forward Euler, the current first:

    I += dt / tau_syn (w_in x - I)          CubaLIF and CubaLI; in the others, I = x
    v += dt / tau (v_leak - v + r I)        in IF and I, v += dt r I
    a spike if v > v_threshold, and then v = v_reset

Our rule resets to zero, so the membrane is `v - v_reset`. The pull towards `v_leak` is then a constant current.
Neurons start at `v_leak`, unless the node was given a `v_start`. A Threshold is a neuron that keeps nothing.
"""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from snn_tsa.errors import InputError, UnsupportedModelError
from snn_tsa.values.network import Neuron, State
from snn_tsa.values.network.neurons import NEVER
from snn_tsa.values.network.operations import AvgPool, Bias, Conv, Linear, Operation, Reshape, Scale, Shape

RESETTING = ("LIF", "CubaLIF", "IF")
SPIKING = (*RESETTING, "Threshold")
NEURONS = (*SPIKING, "LI", "CubaLI", "I")
SUPPORTED = (*NEURONS, "Linear", "Affine", "Scale", "Conv1d", "Conv2d", "SumPool2d", "AvgPool2d", "Flatten", "Delay")
LONGEST_DELAY = 32


class Stepped(NamedTuple):
    """A neuron node in steps. `leak` is a constant to add to its input; `start` is None if all is zero."""

    neuron: Neuron
    leak: np.ndarray
    start: State | None


def kind(node: Any) -> str:
    return type(node).__name__


def stepped(name: str, node: Any, shape: Shape, dt: float, dtype: str) -> Stepped:
    def given(field: str, default: float = 0.0) -> np.ndarray:
        return _for_each(name, field, getattr(node, field, default), shape)

    def rate(field: str) -> np.ndarray:
        tau = given(field)
        if tau.min() < dt * (1 - 1e-5):
            raise InputError(
                f"dt={dt:g} is longer than {field}={tau.min():g} of node {name!r}. "
                "Pass the step that the network was made for, in the graph's unit of time."
            )
        return np.minimum(dt / tau, 1)

    def kept(values: np.ndarray | float) -> np.ndarray:
        """One number if it is the same for all neurons."""
        array = np.asarray(values, dtype)
        return np.asarray(array.flat[0]) if (array == array.flat[0]).all() else array

    if kind(node) == "Threshold":
        return Stepped(Neuron("Threshold", kept(0), kept(given("threshold")), reset="zero-old"), np.zeros(()), None)
    two_stages, leaks = kind(node).startswith("Cuba"), kind(node) not in ("IF", "I")
    synaptic = rate("tau_syn") if two_stages else 1.0
    lost = rate("tau_mem" if two_stages else "tau") if leaks else 0.0
    gain = (lost if leaks else dt) * given("r") * synaptic * given("w_in", 1.0)
    pull = lost * (given("v_leak") - given("v_reset"))
    rest = given("v_start" if hasattr(node, "v_start") else "v_leak") - given("v_reset")
    if ((gain == 0) & (pull != 0)).any():
        raise UnsupportedModelError(f"Node {name!r} has neurons that take no input, and whose v_leak is not v_reset.")
    neuron = Neuron(
        kind=kind(node),
        beta=kept(1 - lost),
        threshold=kept(given("v_threshold", NEVER) - given("v_reset")),
        alpha=kept(1 - synaptic),
        gain=kept(gain),
        reset="zero-old" if kind(node) in SPIKING else "none",
    )
    # Our rule takes a membrane above the threshold for one that has just fired, so such a start enters as a current.
    above, per_input = (rest > neuron.threshold) & (rest != 0), 1 / np.where(gain == 0, 1, gain)
    if two_stages and above.any():
        raise UnsupportedModelError(f"Node {name!r} is a CubaLIF whose v_leak lies above its v_threshold.")
    first = [rest * ~above, pull * two_stages, (1 - lost) * rest * above * per_input]
    start, leak = State(*np.stack(first)[:, None].astype(dtype)), pull * synaptic * per_input
    return Stepped(neuron, leak.astype(dtype), None if start.at_rest else start)


def delay_of(name: str, node: Any, dt: float) -> int:
    steps = _numbers(name, "delay", node.delay) / dt
    whole = round(steps.max())
    if not np.allclose(steps, whole, rtol=0, atol=1e-3) or not 0 <= whole <= LONGEST_DELAY:
        raise UnsupportedModelError(
            f"Node {name!r} delays by {steps.min():g} to {steps.max():g} steps of dt={dt:g}. Supported is one whole "
            f"number of steps for all channels, up to {LONGEST_DELAY}."
        )
    return whole


def operations_of(name: str, node: Any, shape: Shape, dtype: str) -> list[Operation]:
    """What a node without state does to a signal of `shape`. The caller checks that the operations take it."""

    def sizes(field: str) -> Shape:
        values = np.ravel(getattr(node, field)).astype(int).tolist()
        return tuple(values * (len(shape) - 1) if len(values) == 1 else values)

    if kind(node) == "Scale":
        return [Scale(_for_each(name, "scale", node.scale, shape).astype(dtype))]
    if kind(node) == "Flatten":
        batch = max(0, np.size(node.input_type["input"]) - len(shape))  # The node may count axes that were dropped.
        first, last = (
            max(0, axis - batch if axis >= 0 else axis + len(shape)) for axis in (node.start_dim, node.end_dim)
        )
        return [Reshape((*shape[:first], prod(shape[first : last + 1]), *shape[last + 1 :]))]
    if kind(node) in ("SumPool2d", "AvgPool2d"):
        pool = AvgPool(sizes("kernel_size"), sizes("stride"), sizes("padding"))
        if (2 * np.array(pool.padding) > pool.kernel).any():
            raise UnsupportedModelError(f"Node {name!r} pads by more than half of its kernel.")
        return [pool, Scale(np.array(prod(pool.kernel), dtype))] if kind(node) == "SumPool2d" else [pool]

    weight = _numbers(name, "weight", node.weight).astype(dtype)
    bias = _numbers(name, "bias", getattr(node, "bias", 0)).astype(dtype).reshape(-1, *[1] * (weight.ndim - 2))
    operation: Operation = Linear(weight)
    if kind(node) in ("Conv1d", "Conv2d"):
        padding = _named_padding(name, node, sizes("dilation")) if isinstance(node.padding, str) else sizes("padding")
        operation = Conv(weight, sizes("stride"), padding, sizes("dilation"), int(node.groups))
    return [operation, Bias(bias)] if bias.any() else [operation]


def _named_padding(name: str, node: Any, dilation: Shape) -> Shape:
    total = (np.array(node.weight.shape[2:]) - 1) * dilation * (node.padding == "same")
    if (total % 2).any() or (total.any() and np.max(node.stride) > 1):
        raise UnsupportedModelError(
            f"Node {name!r} has padding='same' with an even kernel or a stride, which platforms pad differently."
        )
    return tuple((total // 2).tolist())


def _numbers(name: str, field: str, value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind in "biuf":
        array = array.astype(np.float64)
        array = array.clip(-NEVER, NEVER) if field == "v_threshold" else array
        if array.size and np.isfinite(array).all():
            return array
    raise InputError(f"The {field} of node {name!r} must be finite numbers, without NaN or infinity.")


def _for_each(name: str, field: str, value: Any, shape: Shape) -> np.ndarray:
    array = _numbers(name, field, value)
    try:
        return array.reshape(shape) if array.size == prod(shape) else np.broadcast_to(array, shape)
    except ValueError:
        raise InputError(f"The {field} of node {name!r} has the shape {array.shape}, but its input {shape}.") from None
