"""What has no exact counterpart in Lava is refused here, by name, before Lava starts."""

from numbers import Real
from typing import NoReturn

import numpy as np

from snn_tsa.errors import InputError, UnsupportedModelError
from snn_tsa.values.network import INPUT, Connection, Network
from snn_tsa.values.network.graph import is_recurrent, upstream
from snn_tsa.values.network.operations import AvgPool, Bias, Conv, Gather, Linear, MaxPool, Reshape, Scale
from snn_tsa_lava.plan import Options

MAPPED_OPERATIONS = (Linear, Conv, AvgPool, MaxPool, Scale, Bias, Reshape, Gather)
MAPPED_FIELDS = tuple("kind alpha beta gain threshold inclusive spike_size reset instant_reset levels".split())


def check_mappable(network: Network, options: Options) -> None:
    _check_options(options)
    if not any(layer.neuron for layer in network.layers.values()):
        refuse(network.output, "the network has no layer of neurons")
    for connection in network.connections:
        _check_connection(network, connection)
    for name, layer in network.layers.items():
        if name in network.initial_state and not network.initial_state[name].at_rest:
            refuse(name, "it has an initial state, and only a start from rest is mapped")
        if INPUT not in upstream(network.connections, name):
            refuse(name, "the input never reaches it")
        if layer.neuron is None:
            continue
        if unknown := layer.neuron.beyond(MAPPED_FIELDS + ("drop",) * (layer.neuron.reset == "subtract")):
            refuse(name, f"Lava's neurons have nothing like its {unknown[0]}")
        if np.any(layer.neuron.threshold <= 0):
            refuse(name, "it has a threshold of zero or below")
        decays = np.append(layer.neuron.alpha, layer.neuron.beta)
        if options.fixed and (decays.min() < 0 or decays.max() > 1):
            refuse(name, "it has a decay outside 0 to 1, which fixed point cannot hold")


def _check_options(options: Options) -> None:
    if options.precision not in ("float", "fixed"):
        raise InputError(f"precision must be 'float' or 'fixed', not {options.precision!r}.")
    for name in ("compact", "approximate"):
        if not isinstance(value := getattr(options, name), bool | np.bool_):
            raise InputError(f"{name} must be True or False, not {value!r}.")
    if not isinstance(options.headroom, Real) or not 0 < options.headroom < np.inf:
        raise InputError(f"headroom must be a number above 0, not {options.headroom!r}.")
    if not options.fixed and (options.compact or options.headroom != 1):
        raise InputError("compact and headroom shape the numbers of fixed point, so they need precision='fixed'.")


def _check_connection(network: Network, connection: Connection) -> None:
    source, target = connection.source, connection.target
    for operation in connection.operations:
        if type(operation) not in MAPPED_OPERATIONS:
            refuse(target, f"Lava has no process for its {type(operation).__name__}")
    for name in (source, target) if is_recurrent(network, connection) else ():
        if network.layers[name].neuron is None:
            refuse(name, "it has no neurons and lies in a loop")
    sends_membranes = source != INPUT and network.layers[source].neuron and connection.signal == "membranes"
    if sends_membranes and (served := served_by(network, target)):
        refuse(served, f"it is fed by the membranes of {source!r}, and Lava's neurons send only spikes")


def served_by(network: Network, name: str) -> str | None:
    """The layer of neurons that `name` is, or else the first that it feeds. A layer with none stays on the host."""
    fed = (other for other in network.layers if name in upstream(network.connections, other))
    return next((layer for layer in (name, *fed) if network.layers[layer].neuron), None)


def refuse(layer: str, reason: str) -> NoReturn:
    raise UnsupportedModelError(f"Layer {layer!r} cannot run on Lava: {reason}.")
