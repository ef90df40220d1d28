"""Run a Network: connections over all steps at once, and a loop over time for the neurons."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import Tensor

from snn_tsa.engine.adjoints import History
from snn_tsa.engine.cells import Cells, advance, cells_of, replayed
from snn_tsa.engine.chain import Chain, Operands
from snn_tsa.engine.tensors import Device, array, empty, flat, tensor
from snn_tsa.errors import InputError
from snn_tsa.values.network import INPUT, Connection, Network, State
from snn_tsa.values.network.graph import incoming, stages
from snn_tsa.values.network.operations import Nonlinear
from snn_tsa.values.recording import Recording

LARGEST_LOOP = 512
"""The neurons above which a step's product takes so long that BLAS gains more than Python loses."""


@dataclass(frozen=True)
class Signals:
    """A run of `network` from `state`: its input, and the activity of the layers so far, as [time, batch, ...] tensors.

    It keeps the `operands` and the `prepared` chains of its connections, for a pass back to use again.
    """

    network: Network
    state: dict[str, State]
    inputs: Tensor
    spikes: dict[str, Tensor] = field(default_factory=dict)
    membranes: dict[str, Tensor] = field(default_factory=dict)
    operands: dict[Chain, Operands] = field(default_factory=dict)
    prepared: dict[str, list[Chain]] = field(default_factory=dict)

    def before(self, step: int) -> "Signals":
        """The same run, ended before `step`."""

        def cut(tensors: dict[Any, Tensor]) -> dict[Any, Tensor]:
            return {key: values[:step] for key, values in tensors.items()}

        operands = {chain: cut(operands) for chain, operands in self.operands.items()}
        return replace(
            self, inputs=self.inputs[:step], spikes=cut(self.spikes), membranes=cut(self.membranes), operands=operands
        )

    def sent(self, connection: Connection) -> Tensor:
        if connection.source == INPUT:
            return self.inputs
        if connection.signal == "spikes" and connection.source in self.spikes:
            return self.spikes[connection.source]
        return self.membranes[connection.source]

    def chains(self, name: str) -> list[Chain]:
        """The connections into a layer."""
        if name not in self.prepared:
            self.prepared[name] = [Chain(self.network, c, self.inputs.device) for c in incoming(self.network, name)]
        return self.prepared[name]

    def cells(self, name: str) -> Cells:
        network = self.network
        inputs = self.inputs
        return cells_of(network.layers[name], inputs.shape[1], self.state.get(name), network.dtype, inputs.device)

    def under_way(self, name: str) -> list[Tensor]:
        """The input that was under way to a layer at the start, for each of the first steps."""
        drives = self.state[name].under_way if name in self.state else []
        return [tensor(drive, self.network.dtype, self.inputs.device) for drive in drives]

    def current(self, name: str, without: Iterable[Chain] = ()) -> Tensor:
        """A layer's input current as a new tensor. Some of its chains may be left out."""
        total = None
        for chain in (chain for chain in self.chains(name) if chain not in without):
            sent = self.sent(chain.connection)
            current = chain.current(sent, self.operands.setdefault(chain, {})).contiguous()
            if total is None:
                total = current.clone() if current.data_ptr() == sent.data_ptr() else current
            else:
                total += current
        if total is None:
            total = self.inputs.new_zeros(*self.inputs.shape[:2], *self.network.layers[name].shape)
        for step, drive in enumerate(self.under_way(name)[: len(total)]):
            total[step] += drive
        return total

    def history(self, name: str, cells: Cells) -> History:
        """What a layer's `cells` did. Further states, and what an instant reset has hidden, are found by a replay."""
        spikes = flat(self.spikes[name])
        membranes = flat(self.membranes[name])
        if cells.dynamics or cells.terms.subtract_now or cells.terms.clear_now:
            replay = replayed(cells, flat(self.current(name)), spikes, membranes)
            return History(
                spikes, membranes, membranes if cells.dynamics else replay.crossings, cells.dynamics and replay.states
            )
        return History(spikes, membranes, crossings=membranes)

    def recording(self) -> Recording:
        spikes = {name: array(self.spikes[name]) for name in self.network.layers if name in self.spikes}
        membranes = {name: array(self.membranes[name]) for name in self.network.layers}
        return Recording(self.network, array(self.inputs), spikes, membranes, self.state)


def signals_of(recording: Recording, device: Device = "cpu", steps: int | None = None) -> Signals:
    """A recording as tensors, or so many `steps` of it."""

    def load(arrays: dict[str, np.ndarray]) -> dict[str, Tensor]:
        return {name: tensor(values[:steps], network.dtype, device) for name, values in arrays.items()}

    network = recording.network
    inputs = tensor(recording.inputs[:steps], network.dtype, device)
    return Signals(network, recording.initial_state, inputs, load(recording.spikes), load(recording.membranes))


def run(network: Network, inputs: np.ndarray, state: dict[str, State], device: Device) -> tuple[Recording, Signals]:
    """Run `inputs` from `state`. Gives the recording, and the tensors that a pass back through it needs."""
    signals = Signals(network, state, tensor(inputs, network.dtype, device))
    fill(signals)
    return signals.recording(), signals


def resume(network: Network, inputs: np.ndarray, state: dict[str, State]) -> tuple[Recording, dict[str, State]]:
    """Run `inputs` from `state`. Gives the recording, and the state to go on from."""
    signals = Signals(network, state, tensor(inputs, network.dtype))
    ends = fill(signals)
    return signals.recording(), {name: _final_state(signals, name, ends.get(name)) for name in network.layers}


def infer_membranes(network: Network, inputs: np.ndarray, spikes: dict[str, np.ndarray]) -> Recording:
    """A Recording of `spikes` for every layer of neurons, with the membranes that they imply."""
    signals = signals_of(Recording(network, inputs, spikes, {}, network.initial_state))
    for name, layer in network.layers.items():
        currents = signals.membranes[name] = signals.current(name)
        if layer.neuron:
            replayed(
                signals.cells(name), flat(currents).clone(), flat(signals.spikes[name]), flat(currents), infer=True
            )
    return signals.recording()


def fill(signals: Signals) -> dict[str, Tensor]:
    """Run every layer whose spikes are not yet in `signals`. Gives the last states [n, cells] of their neurons."""
    network = signals.network
    steps = len(signals.inputs)
    ends: dict[str, Tensor] = {}
    names = [name for name in network.layers if name not in signals.spikes]
    for stage in stages(names, [connection for connection in network.connections if connection.target in names]):
        layers = [_Running(signals, name, stage) for name in stage]
        stride = 1 if any(layer.loops for layer in layers) else steps
        for t in range(0, steps, stride):
            for layer in layers:
                layer.advance(t, t + stride)
        ends |= {layer.name: layer.states[steps % 2] for layer in layers if layer.neurons}
    for name, end in ends.items():
        if not np.isfinite(array(end)).all():  # A NaN stays to the last step.
            raise InputError(
                f"The state of layer {name!r} went beyond what {network.dtype} holds. Check the scale of the input and "
                "of the weights."
            )
    return ends


def feeds_only_itself(network: Network, stage: list[str]) -> bool:
    """Whether a stage is one layer that gets its last spikes back in a way that the kernels can follow."""
    loops = [c for c in network.connections if c.source in stage and c.target in stage]
    layer = network.layers[stage[0]]
    if len(loops) != 1 or (loops[0].signal, loops[0].delay) != ("spikes", 1) or layer.neuron is None:
        return False
    is_affine = not any(isinstance(operation, Nonlinear) for operation in loops[0].operations)
    return is_affine and layer.size <= LARGEST_LOOP


class _Running:
    """One layer during a run. It enters its outputs in `signals` at once, and fills them as it advances.

    Attributes:
        loops: The chains from within its stage that Python must follow step by step.
        neurons: Advances the layer's neurons, if it has any.
    """

    def __init__(self, signals: Signals, name: str, stage: list[str]) -> None:
        self.signals, self.name, self.neurons = signals, name, None
        self.loops = [chain for chain in signals.chains(name) if chain.connection.source in stage]
        # A step's current is read before its membrane is written, so one tensor holds both.
        membranes = signals.membranes[name] = signals.current(name, without=self.loops)
        if not signals.network.layers[name].neuron:
            return
        cells = signals.cells(name)
        feedback = None
        spikes = signals.spikes[name] = empty(membranes, *membranes.shape)
        if cells.has_kernel and feeds_only_itself(signals.network, stage):
            loop = self.loops.pop()
            feedback = loop.matrix
            if loop.has_bias:
                membranes += loop.of_silence(spikes)
        self.states = cells.states()
        self.neurons = cells.loop(advance, feedback, self.states, flat(spikes), flat(membranes))

    def advance(self, first: int, stop: int) -> None:
        for chain in self.loops:
            sent = self.signals.sent(chain.connection)
            t = first - chain.connection.delay
            current = chain.forward(sent[t : t + 1]) if t >= 0 else chain.of_silence(sent)
            self.signals.membranes[self.name][first:stop].add_(current)
        if self.neurons:
            self.neurons(first, stop)


def _final_state(signals: Signals, name: str, end: Tensor | None) -> State:
    """A layer's State after a run that left its neurons with the states `end`."""
    shape, chains, neuron = signals.membranes[name].shape[1:], signals.chains(name), signals.network.layers[name].neuron
    states = signals.inputs.new_zeros(2, *shape) if end is None else end.view(-1, *shape)
    unspent = signals.under_way(name)[len(signals.inputs) :]
    drives = states.new_zeros(max(1, len(unspent), *(chain.connection.delay for chain in chains)), *shape)
    for step, drive in enumerate(unspent):
        drives[step] += drive
    for chain in chains:
        if delay := chain.connection.delay:
            last = signals.sent(chain.connection)[-delay:]
            drives[delay - len(last) : delay] += chain.forward(last) - (chain.of_silence(last) if chain.has_bias else 0)
    current = states[1:].transpose(0, 1) if neuron and neuron.dynamics is not None else states[1]
    later = array(drives[1:]).swapaxes(0, 1) if len(drives) > 1 else None
    return State(array(states[0]), array(current), array(drives[0]), later)
