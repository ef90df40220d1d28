"""A Plan as Lava's processes, the probes that read them, and `to_processes` for a Lava script of the user's own."""

import os
import tempfile
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod
from pathlib import Path
from typing import Any, Literal

import numpy as np

from snn_tsa.errors import InputError
from snn_tsa.values.arguments import TimeAxis, network_input
from snn_tsa.values.network import INPUT, Network
from snn_tsa.values.network.graph import ByLayer
from snn_tsa.values.network.portable import counted_from
from snn_tsa.values.recording import Recording
from snn_tsa_lava.emulator import checked_emulation, input_notes
from snn_tsa_lava.installing import require_lava
from snn_tsa_lava.loihi import DECAY_UNITS, INPUT_BITS, LARGEST_STATE, STATE_UNITS, bias_parts, truncated
from snn_tsa_lava.planning import Plan, make_plan, warn_of
from snn_tsa_lava.populations import PerNeuron, Population

PROCESSES = {"refractory": "LIFRefractory", "atrlif": "ATRLIF", "custom": "RuleLIF", "max": "MaxPool"}
"""The process behind each mapping that is not a plain LIF. The last two are our own."""

"""For each layer of neurons, values [time, batch, neurons] in the model's timing."""


def to_processes(
    network: Network,
    *,
    precision: Literal["float", "fixed"] = "float",
    compact: bool = False,
    approximate: bool = False,
    headroom: float = 1,
) -> "Processes":
    """`network` as connected Lava processes. Running and stopping them is left to the caller.

    Run them with `select_tag="floating_pt"`, or with `"fixed_pt"` for `precision="fixed"`. The options are those
    of `run`.
    """
    plan = make_plan(network, precision, compact, approximate, headroom)
    require_lava()
    warn_of(plan.notes)
    return Processes(plan)


class Processes:
    """A network's Lava processes, as `to_processes` makes them."""

    def __init__(self, plan: Plan) -> None:
        self._circuit = Circuit(plan, np.zeros((0, 1)))
        self._layers = plan.layers
        self._time_axis: int | None = 0
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    @property
    def input(self) -> Any:
        """The InPort, in the shape and the units of one step of the model's input."""
        return self._circuit.processes[INPUT].a_in

    @property
    def layers(self) -> dict[str, Any]:
        """For each layer of neurons, the process whose flat `s_out` sends its spikes. That may be a gate."""
        return {name: self._circuit.processes[p.sender.name] for name, p in self._layers.items()}

    @property
    def neurons(self) -> dict[str, Any]:
        """For each layer of neurons, the process that holds its state: `v`, and `u`, which ATRLIF calls `i`."""
        return {name: self._circuit.processes[name] for name in self._layers}

    @property
    def lags(self) -> dict[str, int]:
        """By how many steps each layer's spikes trail the model. Run for the input's length plus the largest."""
        return {name: p.sender.lag for name, p in self._layers.items()}

    def attach(self, x: Any = None, *, time_axis: TimeAxis = "auto", steps: int | None = None) -> None:
        """Wire probes for `recording`, and a source that plays `x`. Without `x`, use a source of your own.

        For a batch of several samples, call this before using `input` or `layers`, whose size it sets.
        """
        circuit = self._circuit
        built = "processes" in vars(circuit)
        if self._scratch or (built and self.input.process.runtime):
            raise InputError("attach() can be called once, before the run. For another, call to_processes again.")
        if x is not None:
            inputs, time_axis = network_input(circuit.plan.network, x, time_axis, steps)
            if built and (self.input.in_connections or inputs.shape[1] > 1):
                raise InputError(
                    "Call attach(x) before using input or layers. If the input already has a source, pass no x."
                )
            warn_of(input_notes(circuit.plan, inputs))
            circuit.inputs = inputs.copy()
            self._time_axis = time_axis
        self._scratch = tempfile.TemporaryDirectory(prefix="snn_tsa_lava-")
        circuit.folder = Path(self._scratch.name)
        circuit.input_log = circuit.folder / "input"
        circuit.add_probes()

    def recording(self) -> Recording:
        """What the probes have seen, in the model's timing and units. It can be read after `stop()`."""
        circuit = self._circuit
        plan = circuit.plan
        if not (model := self._scratch and self.input.process.model_class):
            raise InputError("There is nothing to read yet: call attach(), and then run the processes.")
        if plan.select_tag not in model.tags:
            raise InputError(f"These processes ran in the wrong precision: use select_tag={plan.select_tag!r}.")
        done = circuit.steps_done()
        steps = len(circuit.inputs) or max(1, done - plan.lag)
        if done < steps + plan.lag:
            raise InputError(
                f"Lava has run {done} steps, and the recording needs {steps + plan.lag}, the largest lag included."
            )
        shape = (steps, circuit.batch, *plan.network.input_shape)
        inputs = np.fromfile(circuit.input_log, count=prod(shape)).reshape(shape)
        if plan.fixed:
            warn_of(checked_emulation(plan, inputs).notes)
        return replace(recording_of(plan, inputs, *circuit.read(steps)), time_axis=self._time_axis)


@dataclass
class Circuit:
    """A Plan's processes for a batch of samples side by side, with an inlet and probes of our own.

    Each probe appends `u`, `v` and the spikes to its file at every step. That is far faster than `Var.get`, which sends
    values one by one, and it can be read after `stop()` and from another process.

    Attributes:
        inputs: What the inlet plays, [time, batch, ...], on top of what reaches its own port.
        folder: Where the probes write.
        input_log: Where the inlet writes what it sends.
    """

    plan: Plan
    inputs: np.ndarray
    folder: Path = Path()
    input_log: Path = Path(os.devnull)

    @property
    def batch(self) -> int:
        return self.inputs.shape[1]

    @cached_property
    def processes(self) -> dict[str, Any]:
        """The inlet and each population's process, by name. The first use imports Lava and builds them."""
        from snn_tsa_lava import script
        from snn_tsa_lava.custom.neurons import Function

        shape = self.plan.network.input_shape
        takes = shape if self.batch == 1 else (self.batch, *shape)
        network = blueprint(self.plan, "snn_tsa_lava.custom.neurons")
        for synapses in network["synapses"]:
            synapses["graded"] = True  # Spikes of size 1 give the same sums, and are simulated twice as fast.
        return script.build(network, Function(INPUT, takes, (prod(takes),), self._inlet), self.batch)

    def _inlet(self, step: int, values: np.ndarray) -> np.ndarray:
        if step < len(self.inputs):
            values = values + self.inputs[step]
        _append(self.input_log, values)
        return np.rint(values * 2**INPUT_BITS) if self.plan.fixed else values

    def add_probes(self) -> None:
        from snn_tsa_lava.custom.neurons import Probe

        for p, path in self._files():
            process = self.processes[p.name]
            probe = Probe(process.s_out.shape, partial(_append, path))
            self.processes[p.sender.name].s_out.connect(probe.a_in)
            probe.u.connect_var(process.r if p.mapping == "atrlif" else process.u)
            probe.v.connect_var(process.v)

    def _files(self) -> list[tuple[Population, Path]]:
        """Each layer with its probe's file."""
        return [(p, self.folder / f"layer{number}") for number, p in enumerate(self.plan.layers.values())]

    def steps_done(self) -> int:
        """How many of Lava's steps every probe has written. A step takes three float64 for each neuron."""
        return min(
            path.stat().st_size // (24 * self.batch * p.size) if path.exists() else 0 for p, path in self._files()
        )

    def read(self, steps: int) -> tuple[ByLayer, ByLayer]:
        """Which neurons fired, and the membranes that met the threshold, in each layer's units."""
        spikes = {}
        crossings = {}
        for p, path in self._files():
            table = np.memmap(path, float, "r", shape=(steps + self.plan.lag, 3, self.batch, p.size))
            u, v, s = np.asarray(table).swapaxes(0, 1)
            if self.plan.fixed and p.stock:
                u = u / STATE_UNITS
                v = v / STATE_UNITS
            old_v, u, v = v[p.lag - 1 :][:steps], u[p.lag :][:steps], v[p.lag :][:steps]
            spikes[p.name] = fired = s[p.sender.lag :][:steps] != 0

            # A probe sees a state only after the reset, which is undone here.
            if p.mapping == "custom":
                crossing = v * p.scale
            elif p.mapping == "in-u":
                crossing = u - p.start_u
            elif p.mapping == "atrlif":  # Its probe has `r` in the place of `u`.
                crossing = v - p.start_v - u + 2 * p.vth * fired
            else:
                kept = old_v * p.keep_v
                reached = (
                    (truncated(kept) + u + p.bias).clip(max=LARGEST_STATE) if self.plan.fixed else kept + u + p.bias
                )
                crossing = np.where(fired, reached, v) - p.start_v
            crossings[p.name] = crossing
        return spikes, crossings


def _append(path: Path, *values: np.ndarray) -> None:
    with path.open("ab") as file:
        file.write(np.array(values, float).tobytes())


def recording_of(plan: Plan, inputs: np.ndarray, spikes: ByLayer, crossings: ByLayer) -> Recording:
    """A Recording of what a Plan's layers did, on Lava or in the emulator, as snnTorch would have returned it."""
    network = plan.network
    dtype = network.dtype
    recording = Recording(network, inputs.astype(dtype), {}, {}, rounded=plan.fixed)
    for name, layer in network.layers.items():
        if (neuron := layer.neuron) is None:  # It is computed on the host, from the layers before it.
            # The engine imports torch, which takes seconds, and which Lava's worker and most runs can do without.
            from snn_tsa.engine.forward import signals_of

            recording.membranes[name] = signals_of(recording).current(name).numpy()
            continue
        p = plan.layers[name]
        shape = (*inputs.shape[:2], *layer.shape)
        fired = spikes[name].reshape(shape)
        membranes = (crossings[name] / p.scale).astype(dtype).reshape(shape)
        if neuron.instant_reset == "none":  # Rounding must not carry a membrane to the threshold's other side.
            threshold = neuron.parameters(dtype).threshold
            np.maximum(membranes, np.nextafter(threshold, np.inf, dtype=dtype), out=membranes, where=fired)
            np.minimum(membranes, threshold, out=membranes, where=~fired)
        elif p.stock:
            membranes *= ~fired
        membranes += plan.origins.get(name, 0)
        recording.spikes[name] = fired * neuron.spike_size.astype(dtype)
        recording.membranes[name] = membranes
    own = counted_from(network, {name: -origin for name, origin in plan.origins.items()})
    return replace(recording, network=own, initial_state=own.initial_state)


def blueprint(plan: Plan, custom: str) -> dict[str, Any]:
    """A Plan as the arguments of Lava's processes, in plain data, from which `script.build` makes them.

    `custom` is the module from which our own processes are imported.
    """
    neurons = {}
    synapses = []
    for p in plan.populations:
        module = f"lava.proc.{'atrlif' if p.mapping == 'atrlif' else 'lif'}.process" if p.stock else custom
        arguments = _arguments(p, plan.fixed)
        for key, values in arguments.items():
            if getattr(values, "ndim", 0) == 1 and not np.ptp(values):  # All its neurons have the same.
                arguments[key] = values.item(0)
        process = f"{module}.{PROCESSES.get(p.mapping, 'LIF')}"
        neurons[p.name] = {"process": process, "size": p.size, "arguments": arguments}

        for source, weights, exponent, delay in p.synapses:
            synapses.append(
                {
                    "source": source.name,
                    "target": p.name,
                    "delay": delay if weights.nnz else 0,
                    "weight_exp": exponent - source.bits if plan.fixed else 0,
                    "graded": source.graded,
                    "shape": weights.shape,
                    "weights": weights.data.astype(np.int32 if plan.fixed else float),
                    "columns": weights.indices,
                    "row_starts": weights.indptr,
                }
            )
    layers = {name: {"sender": p.sender.name, "lag": p.sender.lag, "shape": p.shape} for name, p in plan.layers.items()}
    return {
        "select_tag": plan.select_tag,
        "input_shape": plan.network.input_shape,
        "input_bits": INPUT_BITS,
        "layers": layers,
        "neurons": neurons,
        "synapses": synapses,
    }


def _arguments(p: Population, fixed: bool) -> dict[str, Any]:
    """The keywords of a population's process."""
    if p.mapping == "max":
        return {"inputs": prod(p.shape), "windows": p.windows}
    if p.mapping == "custom":
        return dict(p.rule)

    def whole(values: PerNeuron, units: int) -> PerNeuron:
        return np.rint(values * units).astype(int) if fixed else values

    du = 1 - p.keep_u
    dv = 1 - p.keep_v
    vth = whole(p.vth, 1)
    u = whole(p.start_u, STATE_UNITS)
    common = {"v": whole(p.start_v, STATE_UNITS), "bias_mant": p.bias}
    if fixed:
        du -= 1 / DECAY_UNITS  # Loihi adds this.
        common["bias_mant"], common["bias_exp"] = bias_parts(p.bias)
    if p.mapping == "atrlif":  # It takes its decays as fractions in fixed point, too.
        return dict(common, i=u, delta_i=du, delta_v=dv, delta_r=1 - p.keep_r, theta=vth, theta_0=vth, theta_step=0)
    return dict(common, u=u, du=whole(du, DECAY_UNITS), dv=whole(dv, DECAY_UNITS), vth=vth)
