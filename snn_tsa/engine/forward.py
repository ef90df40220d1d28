"""Run a Network: connections over all steps at once, and a loop over time for the neurons."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from snn_tsa.engine import dynamics, plain
from snn_tsa.engine.cells import Cells, cells_of, flat
from snn_tsa.engine.chain import Chain, Operands
from snn_tsa.engine.kernels import neurons as kernels
from snn_tsa.engine.kernels import recurrence
from snn_tsa.engine.tensors import Device, array, empty, tensor
from snn_tsa.errors import InputError
from snn_tsa.values.network import INPUT, Connection, Network, State
from snn_tsa.values.network.graph import incoming, stages
from snn_tsa.values.recording import Recording


class Parts(NamedTuple):
    """A layer, ready for a batch on a device: its incoming connections, and its neurons if it has any."""

    chains: list[Chain]
    cells: Cells | None


@dataclass(frozen=True)
class Signals:
    """The input, and the spikes and membranes of the layers so far, as [time, batch, ...] tensors.

    A run also leaves its `operands`, and each layer's chains and cells in `parts`, for a pass back to use again.
    """

    inputs: Tensor
    spikes: dict[str, Tensor]
    membranes: dict[str, Tensor]
    operands: dict[Connection, Operands] = field(default_factory=dict)
    parts: dict[str, Parts] = field(default_factory=dict)

    def during(self, steps: slice) -> "Signals":
        spikes, membranes = (
            {name: values[steps] for name, values in part.items()} for part in (self.spikes, self.membranes)
        )
        return Signals(self.inputs[steps], spikes, membranes)

    def sent(self, connection: Connection) -> Tensor:
        if connection.source == INPUT:
            return self.inputs
        if connection.signal == "spikes" and connection.source in self.spikes:
            return self.spikes[connection.source]
        return self.membranes[connection.source]


def signals_of(recording: Recording, device: Device, steps: slice = slice(None)) -> Signals:
    def load(values: np.ndarray) -> Tensor:
        return tensor(values[steps], recording.network.dtype, device)

    return Signals(
        load(recording.inputs),
        {name: load(values) for name, values in recording.spikes.items()},
        {name: load(values) for name, values in recording.membranes.items()},
    )


def simulate(network: Network, inputs: np.ndarray, *, device: Device = "cpu") -> Recording:
    """Run `inputs` [time, batch, ...] from the Network's own initial state."""
    return run(network, inputs, network.initial_state, device)[0]


def resume(
    network: Network, inputs: np.ndarray, state: dict[str, State], *, device: Device = "cpu"
) -> tuple[Recording, dict[str, State]]:
    """Run `inputs` from `state`. Gives the recording, and the state to go on from."""
    signals = Signals(tensor(inputs, network.dtype, device), {}, {})
    final = {name: layer.final_state(signals) for name, layer in fill(network, signals, state).items()}
    return _recording(network, signals, state), final


def run(network: Network, inputs: np.ndarray, state: dict[str, State], device: Device) -> tuple[Recording, Signals]:
    """Run `inputs` from `state`. Gives the recording, and the tensors that a pass back through it needs."""
    signals = Signals(tensor(inputs, network.dtype, device), {}, {})
    fill(network, signals, state)
    return _recording(network, signals, state), signals


def run_with(recording: Recording, layer: str, device: Device) -> Recording:
    """The run of a recording's input in which `layer` does just what the recording says, whatever it is given."""
    network, given = recording.network, signals_of(recording, device, slice(len(recording.spikes[layer])))
    signals = Signals(given.inputs, {layer: given.spikes[layer]}, {layer: given.membranes[layer]})
    fill(network, signals, recording.initial_state)
    return _recording(network, signals, recording.initial_state)


def parts_of(network: Network, name: str, signals: Signals, state: State | None) -> Parts:
    if name not in signals.parts:
        device, batch = signals.inputs.device, signals.inputs.shape[1]
        chains = [Chain(network, connection, device) for connection in incoming(network, name)]
        cells = cells_of(network, name, batch, state, device) if network.layers[name].neuron else None
        signals.parts[name] = Parts(chains, cells)
    return signals.parts[name]


def input_current(network: Network, name: str, chains: list[Chain], signals: Signals, state: State | None) -> Tensor:
    """What `chains` and the initial drive bring to a layer. It may be a source's own tensor."""
    shape = (*signals.inputs.shape[:2], *network.layers[name].shape)
    currents = [
        chain.current(signals.sent(chain.connection), signals.operands.setdefault(chain.connection, {}))
        for chain in chains
    ]
    total = sum(currents[1:], currents[0]) if currents else signals.inputs.new_zeros(shape)
    if state and any(drive.any() for drive in state.under_way):
        total = total.clone()
        for t, drive in enumerate(state.under_way[: len(total)]):
            total[t] += tensor(drive, network.dtype, total.device)
    return total


class _Running:
    """One layer during a run. It enters its outputs in `signals` at once, and fills them as it advances."""

    def __init__(self, network: Network, name: str, stage: list[str], signals: Signals, state: State | None) -> None:
        self.chains, self.cells = parts_of(network, name, signals, state)
        self.unspent = state.under_way[len(signals.inputs) :] if state else []
        self.loops = [chain for chain in self.chains if chain.connection.source in stage]
        outside = [chain for chain in self.chains if chain not in self.loops]
        self.currents = input_current(network, name, outside, signals, state).contiguous()
        # A step's current is read before its membrane is written, so one tensor can hold both, unless it is a source's.
        borrowed = any(self.currents.data_ptr() == signals.sent(chain.connection).data_ptr() for chain in outside)
        self.membranes = signals.membranes[name] = torch.empty_like(self.currents) if borrowed else self.currents
        if self.cells:
            self.state = self.cells.start.clone()
            self.spikes = signals.spikes[name] = empty(self.membranes, *self.membranes.shape)
        self.feedback = None
        if self.cells and self.cells.has_kernel and recurrence.feeds_only_itself(network, stage):
            self.feedback = self.loops.pop().as_feedback(self.spikes)

    def advance(self, steps: slice, signals: Signals) -> None:
        currents = self.currents[steps]
        for chain in self.loops:
            sent, t = signals.sent(chain.connection), steps.start - chain.connection.delay
            currents = currents + chain.forward(sent[t : t + 1] if t >= 0 else torch.zeros_like(sent[:1]))
        if self.cells is None:
            self.membranes[steps] = currents
            return
        cells, x = self.cells, flat(currents)
        outputs = self.state, flat(self.spikes[steps]), flat(self.membranes[steps])
        if cells.has_kernel:
            kernel = partial(recurrence.forward, *self.feedback) if self.feedback else kernels.forward
            kernel(x.numpy(), cells.parameters.numpy(), cells.kernel_terms, *map(array, outputs))
        elif cells.neuron.dynamics is not None:
            dynamics.forward(x, cells, *outputs)
        else:
            plain.forward(x, cells, *outputs)

    def final_state(self, signals: Signals) -> State:
        zeros, delays = torch.zeros_like(self.membranes[0]), [chain.connection.delay for chain in self.chains]
        states = self.state.view(-1, *zeros.shape) if self.cells else zeros.expand(2, *zeros.shape)
        further = self.cells and self.cells.neuron.dynamics is not None
        membrane, current = states[0], states[1:].transpose(0, 1) if further else states[1]
        drives = zeros.repeat(max(1, len(self.unspent), *delays), *[1] * zeros.ndim)
        for row, drive in zip(drives, self.unspent, strict=False):
            row += torch.from_numpy(drive).to(row)
        for chain, delay in zip(self.chains, delays, strict=True):
            if delay:
                last = signals.sent(chain.connection)[-delay:]
                currents = chain.forward(torch.cat([last, torch.zeros_like(last[:1])]))
                drives[delay - len(last) : delay] += currents[:-1] - currents[-1]
        later = array(drives[1:]).swapaxes(0, 1) if len(drives) > 1 else None
        return State(array(membrane), array(current), array(drives[0]), later)


def fill(network: Network, signals: Signals, state: dict[str, State]) -> dict[str, _Running]:
    """Enter the activity of every layer that is not yet in `signals`."""
    finished: dict[str, _Running] = {}
    total, given = len(signals.inputs), set(signals.spikes)
    for stage in stages(
        [name for name in network.layers if name not in given],
        [c for c in network.connections if c.target not in given],
    ):
        layers = {name: _Running(network, name, stage, signals, state.get(name)) for name in stage}
        stride = 1 if any(layer.loops for layer in layers.values()) else total
        for t in range(0, total, stride):
            for layer in layers.values():
                layer.advance(slice(t, t + stride), signals)
        for name, layer in layers.items():
            if layer.cells and not np.isfinite(array(layer.state)).all():  # A NaN stays to the last step.
                raise InputError(
                    f"The state of layer {name!r} went beyond what {network.dtype} holds. Check the scale of the "
                    "input and of the weights."
                )
        finished |= layers
    return finished


def _recording(network: Network, signals: Signals, state: dict[str, State]) -> Recording:
    spikes = {name: array(signals.spikes[name]) for name in network.layers if name in signals.spikes}
    membranes = {name: array(signals.membranes[name]) for name in network.layers}
    return Recording(network, array(signals.inputs), spikes, membranes, state)
