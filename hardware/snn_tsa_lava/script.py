"""Runs a spiking network on Lava. The network is in network.json and parameters.npz, beside this file.

    python run.py input.npy spikes.npz

The input is an array [time, batch, ...], and its samples run side by side. The result holds each layer's spikes, laid
out alike and in the timing of the input.

In fixed point, Lava does not tell if an input makes a state overflow. snn_tsa_lava checks the inputs that it is given.
"""

import json
import resource
import sys
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.proc.io import sink, source
from lava.proc.sparse.process import DelaySparse, Sparse
from scipy.sparse import block_diag, csr_matrix

INPUT = "<input>"
OPEN_FILES = 10_240
"""Lava opens some 50 files for each layer."""


def run_config(network: dict[str, Any]) -> Any:
    """Where the network runs. For a chip, return Loihi2HwCfg() from Intel's extension, which was never tried."""
    return Loihi2SimCfg(select_tag=network["select_tag"])


def load(folder: Path) -> dict[str, Any]:
    """The network, with each array from parameters.npz in the place where network.json names it."""
    arrays = np.load(folder / "parameters.npz")
    return json.loads((folder / "network.json").read_text(), object_hook=lambda d: arrays[d["@"]] if "@" in d else d)


def weights_of(synapses: dict[str, Any]) -> csr_matrix:
    return csr_matrix((synapses["weights"], synapses["columns"], synapses["row_starts"]), synapses["shape"])


def build(network: dict[str, Any], sender: Any, batch: int) -> dict[str, Any]:
    """The network's neurons by name, connected to each other and to the `sender` of the input."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # At a limit of 256, as on macOS, Lava hangs on a few layers.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))

    processes = {INPUT: sender}
    for name, neurons in network["neurons"].items():
        arguments = {  # An array of one axis has a value for each neuron.
            key: np.tile(value, batch) if getattr(value, "ndim", 0) == 1 else value
            for key, value in neurons["arguments"].items()
        }
        processes[name] = resolve_name(neurons["process"])(shape=(batch * neurons["size"],), name=name, **arguments)
    for synapses in network["synapses"]:
        weights = block_diag([weights_of(synapses)] * batch, "csr")
        options = {
            "weights": weights,
            "weight_exp": synapses["weight_exp"],
            "num_message_bits": 24 * synapses["graded"],
        }
        if delay := synapses["delay"]:
            connection = DelaySparse(**options, delays=(weights != 0).astype(int) * delay, max_delay=delay)
        else:
            connection = Sparse(**options)
        processes[synapses["source"]].s_out.connect(connection.s_in)
        connection.a_out.connect(processes[synapses["target"]].a_in)
    return processes


def run(network: dict[str, Any], x: np.ndarray) -> dict[str, Any]:
    """Each layer's spikes for the input `x`."""
    if list(x.shape[2:]) != network["input_shape"] or not x.size or not np.isfinite(x).all():
        sys.exit(f"The input must be finite and of the shape [time, batch, *{network['input_shape']}], not {x.shape}.")
    network = deepcopy(network)
    (time, batch) = x.shape[:2]
    layers = network["layers"]
    fixed = network["select_tag"] == "fixed_pt"
    steps = time + max(layer["lag"] for layer in layers.values())

    # In fixed point, an input with fractions is sent with `input_bits` bits after the binary point.
    data = np.pad(x.reshape(time, -1).astype(float), [(0, steps - time), (0, 0)])
    bits = network["input_bits"] if (data % 1).any() else 0
    if fixed:
        data = np.rint(data * 2**bits)
        sizes = abs(data).reshape(steps * batch, -1).T
        for synapses in network["synapses"]:
            if synapses["source"] == INPUT:
                synapses["weight_exp"] += network["input_bits"] - bits
                if sizes.max() >= 2**23 or (abs(weights_of(synapses)) @ sizes).max() >= 2**31:
                    sys.exit("The input is too large for fixed point: its values must fit 24 bits, and their sums 32.")

    sender = source.RingBuffer(data=data.T)
    processes = build(network, sender, batch)
    sinks = {}
    for name, layer in layers.items():
        port = processes[layer["sender"]].s_out
        sinks[name] = sink.RingBuffer(shape=port.shape, buffer=steps)
        port.connect(sinks[name].a_in)
    try:
        sender.run(RunSteps(steps), run_config(network))
        return {
            name: sinks[name].data.get().T[layer["lag"] :][:time].reshape(time, batch, *layer["shape"]) != 0
            for name, layer in layers.items()
        }
    finally:
        sender.stop()  # Without this, Lava hangs at exit.


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    _, input_file, spikes_file = sys.argv
    folder = Path(__file__).resolve().parent
    sys.path.insert(0, str(folder))  # For the processes in custom/, if the network has any.
    np.savez_compressed(spikes_file, **run(load(folder), np.load(input_file)))
    print("Wrote", spikes_file)
