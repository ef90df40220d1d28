"""Whether the parts of a Network fit together. The kernels check no bounds, and rely on it."""

from dataclasses import replace

from snn_tsa.errors import InputError
from snn_tsa.values.network.graph import INPUT, Connection, Layer, Network, shape_of
from snn_tsa.values.network.neurons import Parameters, State
from snn_tsa.values.network.shapes import are_sizes, broadcasts


def check_network(network: Network) -> None:
    """Refuse a Network that `trace` cannot have made, such as one from an edited file."""
    layers = network.layers
    _require(network.dtype in ("float32", "float64"), f"its dtype is {network.dtype!r}")
    _require(are_sizes(network.input_shape), f"its input has the shape {network.input_shape}")
    _require(len(layers) > 0, "it has no layers")
    for name, layer in layers.items():
        _check_layer(name, layer)
    for connection in network.connections:
        _check_connection(network, connection)
    if network.score_offset is not None:
        outputs = (layers[network.output].size,)
        _require(broadcasts(network.score_offset, outputs), "score_offset does not fit the output")
    check_states(network, network.initial_state, 1)


def check_states(network: Network, states: dict[str, State], batch: int) -> None:
    for name, state in states.items():
        layer, parts = network.layers.get(name), [state.membrane, *state.under_way]
        further = layer and layer.neuron and layer.neuron.dynamics is not None
        parts += list(state.current.swapaxes(0, 1)) if further else [state.current]
        if layer is None or not all(broadcasts(part, (batch, *layer.shape)) for part in parts):
            raise InputError(f"The initial state of {name!r} does not fit a layer and a batch of {batch}.")


def _check_layer(name: str, layer: Layer) -> None:
    _require(are_sizes(layer.shape), f"layer {name!r} has the shape {layer.shape}")
    if neuron := layer.neuron:
        for part, values in zip(Parameters._fields, neuron.parameters("float64"), strict=True):
            _require(broadcasts(values, layer.shape), f"{part} does not fit the shape of layer {name!r}")
        fits = neuron.lowest is None or broadcasts(neuron.lowest, layer.shape)
        _require(fits, f"lowest does not fit the shape of layer {name!r}")
        resets, terms = (neuron.reset, neuron.instant_reset), replace(neuron, drop=None).terms
        _require(sum(terms) + resets.count("none") == 2, f"layer {name!r} has an unknown reset")
        if neuron.dynamics is not None:
            count = (*neuron.dynamics.shape, 0, 0)[1]
            fits = count > 1 and neuron.dynamics.shape == (2, count, count + 2, *layer.shape)
            _require(fits, f"dynamics does not fit the shape of layer {name!r}")


def _check_connection(network: Network, connection: Connection) -> None:
    source, target = connection.source, connection.target
    where = f"the connection from {source!r} to {target!r}"
    _require(target in network.layers and (source == INPUT or source in network.layers), f"{where} lacks a layer")
    _require(isinstance(connection.delay, int) and connection.delay >= 0, f"{where} has a delay of {connection.delay}")
    _require(connection.signal in ("spikes", "membranes"), f"{where} sends {connection.signal!r}")
    shape = shape_of(network, source)
    for operation in connection.operations:
        fits = operation.takes(shape) and are_sizes(after := operation.shape_after(shape))
        _require(fits, f"the {type(operation).__name__} in {where} cannot take the shape {shape}")
        shape = after
    wanted = network.layers[target].shape
    _require(shape == wanted, f"{where} gives the shape {shape}, but the layer has {wanted}")


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise InputError(f"The parts of this Network do not fit together: {fault}.")
