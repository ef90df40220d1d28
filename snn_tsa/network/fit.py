"""Whether the parts of a Network or a Recording fit together. The kernels check no bounds, and rely on it."""

from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from snn_tsa.errors import InputError
from snn_tsa.network.connections import (
    AvgPool,
    Bias,
    Connection,
    Conv,
    Gather,
    Linear,
    MaxPool,
    Operation,
    Reshape,
    Scale,
    Shape,
    shape_after,
)
from snn_tsa.network.graph import INPUT, Layer, Network, shape_of
from snn_tsa.network.neurons import State

if TYPE_CHECKING:
    from snn_tsa.recording import Recording


def check_network(network: Network) -> None:
    """Refuse a Network that `trace` cannot have made, such as one from an edited file."""
    layers = network.layers
    _require(network.dtype in ("float32", "float64"), f"its dtype is {network.dtype!r}")
    _require(_are_sizes(network.input_shape), f"its input has the shape {network.input_shape}")
    _require(len(layers) > 0, "it has no layers")
    for name, layer in layers.items():
        _check_layer(name, layer)
    for connection in network.connections:
        _check_connection(network, connection)
    if network.score_offset is not None:
        _require(_spreads(network.score_offset, (layers[network.output].size,)), "score_offset does not fit the output")
    _check_states(network, network.initial_state, 1)


def check_recording(recording: "Recording") -> None:
    """Refuse a Recording whose arrays do not have the shapes of one run of its Network."""
    network, shape = recording.network, np.shape(recording.inputs)
    check_network(network)
    if len(shape) < 2 or 0 in shape or shape[2:] != network.input_shape:
        raise InputError(
            f"The Recording's inputs have the shape {shape}, but must be [time, batch, ...] for a Network that takes "
            f"{network.input_shape}."
        )
    for signal, arrays in (("spikes", recording.spikes), ("membranes", recording.membranes)):
        names = [name for name, layer in network.layers.items() if layer.neuron or signal == "membranes"]
        if set(arrays) != set(names):
            raise InputError(f"The Recording has {signal} for {list(arrays)}, but its Network calls for {names}.")
        for name in names:
            if (found := np.shape(arrays[name])) != (wanted := (*shape[:2], *network.layers[name].shape)):
                raise InputError(
                    f"The Recording's {signal} of {name!r} have the shape {found}, but its inputs and its Network "
                    f"call for {wanted}."
                )
    _check_states(network, recording.initial_state, shape[1])


def _check_states(network: Network, states: dict[str, State], batch: int) -> None:
    for name, state in states.items():
        layer = network.layers.get(name)
        if layer is None or not all(_spreads(part, (batch, *layer.shape)) for part in state.parts):
            raise InputError(f"The initial state of {name!r} does not fit a layer and a batch of {batch}.")


def _check_layer(name: str, layer: Layer) -> None:
    _require(_are_sizes(layer.shape), f"layer {name!r} has the shape {layer.shape}")
    if neuron := layer.neuron:
        for part in ("alpha", "beta", "gain", "threshold", "spike_size"):
            _require(_spreads(getattr(neuron, part), layer.shape), f"{part} does not fit the shape of layer {name!r}")
        resets = neuron.reset, neuron.instant_reset
        _require(sum(neuron.terms) + resets.count("none") == 2, f"layer {name!r} has an unknown reset")


def _check_connection(network: Network, connection: Connection) -> None:
    source, target = connection.source, connection.target
    where = f"the connection from {source!r} to {target!r}"
    _require(target in network.layers and (source == INPUT or source in network.layers), f"{where} lacks a layer")
    _require(connection.delay in (0, 1), f"{where} has a delay of {connection.delay}")
    _require(connection.signal in ("spikes", "membranes"), f"{where} sends {connection.signal!r}")
    shape = shape_of(network, source)
    for operation in connection.operations:
        fits = _takes(operation, shape) and _are_sizes(after := shape_after(operation, shape))
        _require(fits, f"the {type(operation).__name__} in {where} cannot take the shape {shape}")
        shape = after
    wanted = network.layers[target].shape
    _require(shape == wanted, f"{where} gives the shape {shape}, but the layer has {wanted}")


def _takes(operation: Operation, shape: Shape) -> bool:
    match operation:
        case Linear(weight):
            return weight.ndim == 2 and weight.shape[1:] == shape[-1:]
        case Conv(weight, stride, padding, dilation, groups):
            return (
                3 <= weight.ndim == len(shape) + 1 <= 5
                and _is_window(weight.ndim - 2, padding, weight.shape[2:], stride, dilation)
                and weight.shape[1] * groups == shape[0]
                and len(weight) % groups == 0
            )
        case AvgPool(kernel, stride, padding):
            return len(shape) == 3 and _is_window(2, padding, kernel, stride)
        case MaxPool(kernel, stride, padding, dilation):
            return len(shape) == 3 and _is_window(2, padding, kernel, stride, dilation)
        case Scale(values) | Bias(values):
            return _spreads(values, shape)
        case Reshape(new_shape):
            return prod(new_shape) == prod(shape)
        case Gather(index):
            return index.dtype.kind == "i" and index.min(initial=0) >= -1 and index.max(initial=0) < prod(shape)
    return False


def _is_window(axes: int, padding: Shape, *sizes: Shape) -> bool:
    return (
        all(len(part) == axes for part in (padding, *sizes)) and _are_sizes(padding, 0) and all(map(_are_sizes, sizes))
    )


def _are_sizes(sizes: Any, least: int = 1) -> bool:
    return isinstance(sizes, tuple) and all(isinstance(size, int | np.integer) and size >= least for size in sizes)


def _spreads(values: np.ndarray, shape: Shape) -> bool:
    """Whether `values` broadcast to `shape`."""
    if (own := np.shape(values)) in ((), shape):
        return True
    return len(own) <= len(shape) and all(a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise InputError(f"The parts of this Network do not fit together: {fault}.")
