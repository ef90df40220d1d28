"""lava-dl's netx files: a chain of layers in plain HDF5, under `layer/0`, `layer/1` and so on.

With the numbers as they are stored, and without the rounding of fixed point, a layer's neurons follow

    u = (1 - iDecay / 4096) u + weight s
    v = (1 - vDecay / 4096) v + u + bias
    a spike if v > vThMant, and then v = 0
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod
from pathlib import Path

import h5py
import numpy as np

from snn_tsa.errors import InputError, SnnTsaError, UnsupportedModelError, check_cells
from snn_tsa.values.network import INPUT, Connection, Layer, Network, Neuron, State
from snn_tsa.values.network.graph import check_network
from snn_tsa.values.network.neurons import NEVER
from snn_tsa.values.network.operations import Bias, Conv, Gather, Linear, Operation, Reshape, Scale, Shape, are_sizes

FULL_DECAY = 4096
INPUT_WEIGHT = 64
"""What an input layer without a weight of its own multiplies its input by."""
OUT_OF_REACH = 2**17 - 1
"""Loihi's highest threshold. lava-dl gives this or more to neurons that only integrate."""
LONGEST_DELAY = 62
PLAIN_SETTINGS = {"gradedSpike": 0, "refDelay": 1, "wgtExp": 0, "weight_exp": 0}
"""Settings of a neuron that lava-dl's reader ignores. With other values it does not run the network as trained."""


def is_netx(path: Path) -> bool:
    """Whether a file holds netx layers, or is named as if it did and is not one that we saved."""
    named = path.suffix.lower() == ".net" and path.is_file()
    with suppress(OSError, RuntimeError, KeyError), h5py.File(path) as file:
        return "format" not in file.attrs and (named or "layer" in file)
    return named


def read_netx(path: Path, input_shape: Sequence[int] | None = None) -> Network:
    """The Network in a netx file. `input_shape` is needed if the file starts with a convolution."""
    if input_shape is not None and not (isinstance(input_shape, tuple | list) and are_sizes(tuple(input_shape))):
        raise InputError(f"input_shape= must be sizes such as (2, 34, 34), not {input_shape!r}.")
    try:
        with h5py.File(path) as file:
            groups = [file[f"layer/{number}"] for number in range(len(file["layer"]))]
            network = _network(groups, _input_shape(groups, input_shape))
        check_network(network)
    except SnnTsaError as error:
        raise type(error)(f"{path}: {error}") from None
    except (OSError, RuntimeError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is not a whole netx file. Export or copy it again. ({error})") from error
    return network


def _input_shape(groups: list[h5py.Group], given: Sequence[int] | None) -> Shape:
    first = next((group for group in groups if _kind(group) != "flatten"), groups[0])
    if given is not None:
        return tuple(given)
    if _kind(first) == "conv":
        raise InputError(
            "The file starts with a convolution, and does not record the size of its input. Pass input_shape= with "
            "its channels, height and width."
        )
    shape = _sizes(first, "shape")
    return (first["weight"].size // prod(shape),) if _kind(first) == "dense" else shape


def _network(groups: list[h5py.Group], input_shape: Shape) -> Network:
    layers, states, connections = dict[str, Layer](), dict[str, State](), list[Connection]()
    source, before, fires = INPUT, input_shape, True
    for number, group in enumerate(groups):
        kind = _kind(group)
        if kind == "flatten" or (kind == "input" and "neuron" not in group):
            continue
        if not fires:
            raise UnsupportedModelError(f"Layer {source!r} never fires, so it can only be the last.")
        name, shape = f"{kind}{number}", _sizes(group, "shape")
        shape = (prod(shape),) if kind == "dense" else shape
        neuron = _neuron(group["neuron"], shape) if "neuron" in group else None
        routes = [Connection(source, name, steps, delay) for delay, steps in _routes(group, before, shape)]
        if "bias" in group:
            bias = _for_neurons(group, "bias", shape)
            if kind != "input" and neuron and neuron.alpha.any():
                # The bias joins `v` and not `u`. A current that starts at the bias and is held there does the same.
                rest = np.zeros((1, *shape), np.float32)
                states[name], bias = State(rest, rest + bias, rest), (1 - neuron.alpha) * bias
            routes[0] = replace(routes[0], operations=(*routes[0].operations, Bias(bias)))
        layers[name] = Layer(shape, neuron)
        connections += routes
        source, before, fires = name, shape, bool(neuron and neuron.threshold.min() < OUT_OF_REACH)
    readout = "membrane" if layers and layers[source].neuron and not fires else "count"
    return Network(input_shape, layers, tuple(connections), readout, initial_state=states)


def _kind(group: h5py.Group) -> str:
    kind, where = _type(group), f"Layer {group.name.rpartition('/')[2]}"
    if kind not in ("input", "flatten", "dense", "conv"):
        raise UnsupportedModelError(f"{where} has the type {kind!r}. Only input, flatten, dense and conv are read.")
    if "neuron" in group:
        if (neuron := _type(group["neuron"])) not in ("CUBA", "LOIHI"):
            raise UnsupportedModelError(f"{where} has neurons of the type {neuron!r}. Only CUBA and LOIHI are read.")
        for setting, plain in PLAIN_SETTINGS.items():
            if setting in group["neuron"] and (_numbers(group["neuron"], setting) != plain).any():
                raise UnsupportedModelError(f"{where} has neurons whose {setting} is not {plain}. Those are not read.")
    return kind


def _neuron(group: h5py.Group, shape: Shape) -> Neuron:
    alpha, beta = (np.asarray(1 - _for_neurons(group, key, shape) / FULL_DECAY) for key in ("iDecay", "vDecay"))
    threshold = _for_neurons(group, "vThMant", shape)
    threshold = np.where(threshold < OUT_OF_REACH, threshold, np.float32(NEVER))
    return Neuron("CUBA", beta, threshold, alpha, reset="zero-old")


def _routes(group: h5py.Group, before: Shape, shape: Shape) -> Iterator[tuple[int, tuple[Operation, ...]]]:
    """Each delay of a layer's synapses, and the operations that lead from the shape `before` over those synapses."""
    kind = _type(group)
    if kind == "input":
        gain = _for_neurons(group, "weight", shape) if "weight" in group else np.array(INPUT_WEIGHT, np.float32)
        yield 0, (Scale(gain),)
        return
    weight = _numbers(group, "weight")
    weight = weight.reshape(weight.shape[:4] if kind == "conv" else (*shape, -1))
    delays = _delays(group, weight)
    for delay in np.unique(delays).tolist():
        chosen = delays == delay
        if kind == "conv":
            stride, padding, dilation = (_pair(group, key) for key in ("stride", "padding", "dilation"))
            yield delay, (Conv(weight * chosen, stride, padding, dilation, *_sizes(group, "groups")),)
            continue
        rows = np.broadcast_to(chosen, weight.shape).any(1)  # Only some neurons have synapses with this delay.
        flatten = [Reshape((prod(before),))] if len(before) > 1 else []
        spread = [] if rows.all() else [Gather(np.where(rows, rows.cumsum() - 1, -1))]
        yield delay, (*flatten, Linear((weight * chosen)[rows]), *spread)


def _delays(group: h5py.Group, weight: np.ndarray) -> np.ndarray:
    """Delays that broadcast against `weight`. A list has one for each output, or failing that, for each input."""
    delays = _numbers(group, "delay").astype(int) if "delay" in group else np.zeros((), int)
    if not 0 <= delays.min() <= delays.max() <= LONGEST_DELAY:
        raise InputError(f"{group.name}/delay is outside Loihi's range of 0 to {LONGEST_DELAY} steps.")
    if delays.shape == weight.shape[:1]:
        return delays.reshape(-1, *[1] * (weight.ndim - 1))
    if delays.size > 1 and (weight.ndim > 2 or delays.shape not in (weight.shape, weight.shape[1:])):
        raise InputError(f"{group.name}/delay has the shape {delays.shape}, but the weights have {weight.shape}.")
    return delays


def _for_neurons(group: h5py.Group, key: str, shape: Shape) -> np.ndarray:
    """One value for all neurons, for each channel or for each neuron. Lava has the axes in the opposite order."""
    values = _numbers(group, key)
    if values.size == 1:
        return values.reshape(())
    return values.reshape(-1, *[1] * (len(shape) - 1)) if values.ndim == 1 else values.T


def _numbers(group: h5py.Group, key: str) -> np.ndarray:
    check_cells(group[key].size, f"{group.name}/{key}")
    values = np.asarray(group[key][()], np.float32)
    if not np.isfinite(values).all():
        raise InputError(f"{group.name}/{key} holds NaN or infinity.")
    return values


def _sizes(group: h5py.Group, key: str) -> Shape:
    return tuple(int(size) for size in _numbers(group, key).flat)


def _pair(group: h5py.Group, key: str) -> Shape:
    """A height and a width, which the file may give as one number."""
    sizes = _sizes(group, key)
    return sizes * 2 if len(sizes) == 1 else sizes


def _type(group: h5py.Group) -> str:
    return np.ravel(group["type"].asstr()[()]).item(0)
