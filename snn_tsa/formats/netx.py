"""lava-dl's netx files: a chain of layers in plain HDF5, under `layer/0`, `layer/1` and so on.

With the numbers as they are stored, and without the rounding of fixed point, a layer's neurons follow

    u = (1 - iDecay / 4096) u + weight s
    v = (1 - vDecay / 4096) v + u + bias
    a spike if v > vThMant, and then v = 0
"""

from collections.abc import Iterator, Sequence
from math import prod

import h5py
import numpy as np

from snn_tsa.errors import InputError, UnsupportedModelError, check_cells
from snn_tsa.values.arguments import as_array
from snn_tsa.values.network import INPUT, Connection, Layer, Network, Neuron, State
from snn_tsa.values.network.neurons import NEVER
from snn_tsa.values.network.operations import (
    Bias,
    Conv,
    Gather,
    Linear,
    Operation,
    Reshape,
    Scale,
    Shape,
    by_channel,
)

FULL_DECAY = 4096
INPUT_WEIGHT = 64
"""What an input layer without a weight of its own multiplies its input by."""
OUT_OF_REACH = 2**17 - 1
"""Loihi's highest threshold. lava-dl gives this or more to neurons that only integrate."""
LONGEST_DELAY = 62
PLAIN_SETTINGS = {"gradedSpike": 0, "refDelay": 1, "wgtExp": 0, "weight_exp": 0}
"""Settings of a neuron that lava-dl's reader ignores. With other values it does not run the network as trained."""


def read_netx(file: h5py.File, given_shape: Sequence[int] | None) -> Network:
    """The Network in an open netx file. The shape of the input must be given if the file starts with a convolution."""
    if not isinstance(given_shape, tuple | list | None):
        raise InputError(f"input_shape= must be sizes such as (2, 34, 34), not {given_shape!r}.")
    input_shape = tuple(given_shape or ())
    layers: dict[str, Layer] = {}
    states = {}
    connections = []
    source = INPUT
    for number in range(len(file["layer"])):
        group = file[f"layer/{number}"]
        kind = _checked_type(group, "input", "flatten", "dense", "conv")
        if kind == "flatten":
            continue
        shape = _sizes(group, "shape")
        if kind == "dense":
            shape = (prod(shape),)
        if not input_shape:
            if kind == "conv":
                raise InputError(
                    "The file starts with a convolution, and does not record the size of its input. Pass input_shape= "
                    "with its channels, height and width."
                )
            input_shape = (group["weight"].size // shape[0],) if kind == "dense" else shape
        if kind == "input" and "neuron" not in group:
            continue
        if layers and not layers[source].has_spikes:
            raise UnsupportedModelError(f"Layer {source!r} never fires, so it can only be the last.")
        name = f"{kind}{number}"
        neuron = _neuron(group["neuron"], shape) if "neuron" in group else None
        first, *others = (Connection(source, name, *route) for route in _routes(kind, group, shape))
        if "bias" in group:
            bias = _for_neurons(group, "bias", shape)
            if kind != "input" and neuron and neuron.alpha.any():
                # The bias joins `v` and not `u`. A current that starts at the bias and is held there does the same.
                rest = np.zeros((1, *shape), "float32")
                states[name] = State(rest, rest + bias, rest)
                bias = (1 - neuron.alpha) * bias
            first = first.then(Bias(bias))
        layers[name] = Layer(shape, neuron)
        connections += [first, *others]
        source = name
    readout = "membrane" if layers[source].neuron and not layers[source].has_spikes else "count"
    return Network(input_shape, layers, tuple(connections), readout, initial_state=states)


def _checked_type(group: h5py.Group, *known: str) -> str:
    """The type of a layer or of its neurons, which must be one of the `known`."""
    kind = np.ravel(group["type"].asstr()[()]).item(0)
    if kind not in known:
        raise UnsupportedModelError(f"{group.name} has the type {kind!r}. Only {known} are read.")
    return kind


def _neuron(group: h5py.Group, shape: Shape) -> Neuron:
    """The rule of a layer's neurons."""
    _checked_type(group, "CUBA", "LOIHI")
    for setting, plain in PLAIN_SETTINGS.items():
        if np.any(_numbers(group, setting, plain) != plain):
            raise UnsupportedModelError(f"{group.name}/{setting} is not {plain}. Such neurons are not read.")
    alpha, beta = (np.asarray(1 - _for_neurons(group, key, shape) / FULL_DECAY) for key in ("iDecay", "vDecay"))
    threshold = _for_neurons(group, "vThMant", shape)
    threshold[threshold >= OUT_OF_REACH] = NEVER
    return Neuron("CUBA", beta, threshold, alpha, reset="zero-old")


def _routes(kind: str, group: h5py.Group, shape: Shape) -> Iterator[tuple[tuple[Operation, ...], int]]:
    """The operations that lead to a layer of `shape` over the synapses of each delay, with that delay."""
    if kind == "input":
        yield (Scale(_for_neurons(group, "weight", shape, INPUT_WEIGHT)),), 0
        return
    weight = _numbers(group, "weight")
    weight = weight.reshape(weight.shape[:4] if kind == "conv" else (*shape, -1))
    delays = _delays(group, weight.shape)
    for delay in np.unique(delays).tolist():
        chosen = delays == delay
        if kind == "conv":  # A height and a width may be given as one number.
            window = (_sizes(group, key, 2) for key in ("stride", "padding", "dilation"))
            yield (Conv(weight * chosen, *window, *_sizes(group, "groups")),), delay  # type: ignore[arg-type]
        else:
            rows = np.broadcast_to(chosen, weight.shape).any(1)  # Only some neurons have synapses with this delay.
            spread = [] if rows.all() else [Gather(rows * rows.cumsum() - 1)]
            yield (Reshape(weight.shape[1:]), Linear((weight * chosen)[rows]), *spread), delay


def _delays(group: h5py.Group, shape: Shape) -> np.ndarray:
    """Delays that broadcast against weights of `shape`. A list has one for each output, or else for each input."""
    delays = _numbers(group, "delay", 0).astype(int)
    if delays.min() < 0 or delays.max() > LONGEST_DELAY:
        raise InputError(f"{group.name}/delay is outside Loihi's range of 0 to {LONGEST_DELAY} steps.")
    return by_channel(delays, len(shape)) if delays.shape == shape[:1] or len(shape) > 2 else delays


def _for_neurons(group: h5py.Group, key: str, shape: Shape, default: int | None = None) -> np.ndarray:
    """One value for all neurons, for each channel or for each neuron. Lava has the axes in the opposite order."""
    values = _numbers(group, key, default)
    if values.size == 1:
        return values.reshape(())
    return by_channel(values, len(shape)) if values.ndim == 1 else values.T


def _numbers(group: h5py.Group, key: str, default: int | None = None) -> np.ndarray:
    """A dataset as finite floats, or the `default` if there is one and the group lacks the dataset."""
    found = group[key] if default is None else group.get(key, default)
    name = f"{group.name}/{key}"
    check_cells(np.size(found), name)
    return as_array(np.array(found).astype("float32"), name)


def _sizes(group: h5py.Group, key: str, axes: int = 1) -> Shape:
    """A dataset as whole numbers. A single one stands for so many `axes`."""
    sizes = tuple(map(int, _numbers(group, key).flat))
    return sizes * axes if len(sizes) == 1 else sizes
