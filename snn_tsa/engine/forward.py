"""Run a Network: connections over all steps at once, and a loop over time for the neurons."""

from collections.abc import Container
from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from snn_tsa.engine.adjoints import History
from snn_tsa.engine.cells import Cells, advance, cells_of, replayed
from snn_tsa.engine.chain import Chain, Operands
from snn_tsa.engine.tensors import Device, LayerTensors, array, delayed, empty, flat, tensor
from snn_tsa.errors import InputError
from snn_tsa.values.network import Connection, Network, State
from snn_tsa.values.network.graph import States, incoming, stages
from snn_tsa.values.recording import Recording, each_signal, signal_of

LARGEST_LOOP = 512
"""The neurons above which a step's product takes so long that BLAS gains more than Python loses."""


@dataclass(frozen=True)
class Signals:
    """A run of `network` from `state`: its input, and the activity of the layers so far, as [time, batch, ...] tensors.

    It keeps the `operands` and the `prepared` chains of its connections, for a pass back to use again. `ends` has the
    last states [n, cells] of the neurons that it has run.
    """

    network: Network
    state: States
    inputs: Tensor
    spikes: LayerTensors = field(default_factory=dict)
    membranes: LayerTensors = field(default_factory=dict)
    operands: dict[Chain, Operands] = field(default_factory=dict)
    prepared: dict[str, list[Chain]] = field(default_factory=dict)
    ends: LayerTensors = field(default_factory=dict)

    def before(self, step: int) -> "Signals":
        """The same run, ended before `step`."""
        return replace(self, **each_signal(lambda values: values[:step], self), operands=self.operands.copy())

    def sent(self, connection: Connection) -> Tensor:
        return signal_of(self, connection.source, connection.signal)  # type: ignore[arg-type, return-value]

    def chains(self, name: str) -> list[Chain]:
        """The connections into a layer."""
        if name not in self.prepared:
            self.prepared[name] = [Chain(self.network, c, self.inputs.device) for c in incoming(self.network, name)]
        return self.prepared[name]

    def loops(self, stage: list[str], connections: Container[Connection]) -> tuple[Chain | None, list[Chain]]:
        """The loops that `connections` make in a stage: the one that its kernel follows, or those that Python must."""
        loops = [
            chain
            for name in stage
            for chain in self.chains(name)
            if chain.connection.source in stage and chain.connection in connections
        ]
        if loops and is_compiled_stage(self.network, stage) and self.cells(stage[0]).has_kernel:
            return loops[0], []
        return None, loops

    def cells(self, name: str) -> Cells:
        network = self.network
        inputs = self.inputs
        return cells_of(network.layers[name], inputs.shape[1], self.state.get(name), network.dtype, inputs.device)

    def under_way(self, name: str) -> list[Tensor]:
        """The input that was under way to a layer at the start, for each of the first steps."""
        drives = self.state[name].under_way if name in self.state else []
        return [tensor(drive, self.network.dtype, self.inputs.device) for drive in drives]

    def lead_in(self, name: str) -> list[tuple[slice, Tensor]]:
        """The input that a layer gets from before the run, with the steps at which it arrives.

        That is what was under way, and what the biases of a delayed connection make of silence.
        """
        delayed_chains = (chain for chain in self.chains(name) if chain.connection.delay)
        biases = [(slice(chain.connection.delay), chain.of_silence) for chain in delayed_chains]
        return biases + [(slice(step, step + 1), drive) for step, drive in enumerate(self.under_way(name))]

    def current(self, name: str, without: Container[Chain | None] = ()) -> Tensor:
        """A layer's input current as a new tensor. What some chains bring during the run may be left out."""
        total = None
        for chain in self.chains(name):
            if chain not in without:
                sent = self.sent(chain.connection)
                delay = chain.connection.delay
                self.operands[chain] = {}
                current = chain.forward(sent, self.operands[chain])
                if delay or current.data_ptr() == sent.data_ptr():
                    current = delayed(current, steps=delay)
                total = current.contiguous() if total is None else total.add_(current)
        if total is None:
            total = self.inputs.new_zeros(*self.inputs.shape[:2], *self.network.layers[name].shape)
        for steps, current in self.lead_in(name):
            total[steps].add_(current)
        return total

    def history(self, name: str, cells: Cells) -> History:
        """What a layer's `cells` did. Further states, and what an instant reset has hidden, are found by a replay."""
        spikes = flat(self.spikes[name])
        membranes = flat(self.membranes[name])
        crossings = membranes
        if cells.dynamics or cells.terms.subtract_now or cells.terms.clear_now:
            _, crossings, states, _ = replayed(cells, flat(self.current(name)), spikes, membranes)
            if cells.dynamics:
                return History(spikes, membranes, membranes, states[1:, -1], states)
        return History(spikes, membranes, crossings, cells.parameters[3:4])

    def recording(self) -> Recording:
        spikes = {name: array(self.spikes[name]) for name in self.network.layers if name in self.spikes}
        membranes = {name: array(self.membranes[name]) for name in self.network.layers}
        return Recording(self.network, array(self.inputs), spikes, membranes, self.state)


def signals_of(recording: Recording, device: Device = "cpu", steps: int | None = None) -> Signals:
    """A recording as tensors, or so many `steps` of it."""
    network = recording.network
    signals = each_signal(lambda values: tensor(values[:steps], network.dtype, device), recording)
    return Signals(network, recording.initial_state, **signals)


def run(network: Network, inputs: np.ndarray, state: States, device: Device) -> tuple[Recording, Signals]:
    """Run `inputs` from `state`. Gives the recording, and the tensors that a pass back through it needs."""
    signals = fill(Signals(network, state, tensor(inputs, network.dtype, device)))
    return signals.recording(), signals


def resume(network: Network, inputs: np.ndarray, state: States) -> tuple[Recording, States]:
    """Run `inputs` from `state`. Gives the recording, and the state to go on from."""
    recording, signals = run(network, inputs, state, "cpu")
    return recording, {name: _final_state(signals, name) for name in network.layers}


def fill(signals: Signals) -> Signals:
    """`signals`, once every layer has run whose membranes were not in it. One whose spikes were there follows those."""
    network = signals.network
    names = [name for name in network.layers if name not in signals.membranes]
    awaited = [
        c for c in network.connections if c.target in names and (c.signal != "spikes" or c.source not in signals.spikes)
    ]
    for stage in stages(names, awaited):
        _fill_stage(signals, stage, *signals.loops(stage, awaited))
    for name, end in signals.ends.items():
        if not np.isfinite(array(end)).all():  # A NaN stays to the last step.
            raise InputError(
                f"The state of layer {name!r} went beyond what {network.dtype} holds. Check the scale of the input and "
                "of the weights."
            )
    return signals


def is_compiled_stage(network: Network, stage: list[str]) -> bool:
    """Whether a stage has no loop, or is one layer that gets its last spikes back in a way that kernels can follow."""
    layer = network.layers[stage[0]]
    match [c for c in network.connections if c.source in stage and c.target in stage]:
        case []:
            return True
        case [Connection(signal="spikes", delay=1, is_affine=True)] if layer.neuron:
            return layer.size <= LARGEST_LOOP
    return False


def _fill_stage(signals: Signals, stage: list[str], own_loop: Chain | None, loops: list[Chain]) -> None:
    """`fill`, for the layers of one stage."""
    steps = len(signals.inputs)
    neurons = {}
    for name in stage:
        # A step's current is read before its membrane is written, so one tensor holds both.
        membranes = signals.membranes[name] = signals.current(name, without=[own_loop, *loops])
        if own_loop:
            membranes[1:].add_(own_loop.of_silence)
        if signals.network.layers[name].neuron:
            cells = signals.cells(name)
            states = cells.states()
            given = name in signals.spikes or None
            spikes = signals.spikes.setdefault(name, empty(membranes))
            feedback = own_loop and own_loop.matrix
            neurons[name] = cells.loop(advance, states, flat(spikes), flat(membranes), feedback, given, None)
            signals.ends[name] = states[steps % 2]

    stride = 1 if loops else steps
    for t in range(0, steps, stride):
        for name in stage:
            for chain in loops:
                connection = chain.connection
                if connection.target == name and t >= connection.delay:
                    current = chain.forward(signals.sent(connection)[t - connection.delay, None])
                    signals.membranes[name][t, None].add_(current)
            if name in neurons:
                neurons[name](t, t + stride)


def _final_state(signals: Signals, name: str) -> State:
    """A layer's State after the run."""
    shape = signals.membranes[name].shape[1:]
    chains = signals.chains(name)
    unspent = signals.under_way(name)[len(signals.inputs) :]
    drives = signals.inputs.new_zeros(max(1, len(unspent), *(chain.connection.delay for chain in chains)), *shape)
    for step, drive in enumerate(unspent):
        drives[step] += drive
    for chain in chains:
        if delay := chain.connection.delay:
            last = signals.sent(chain.connection)[-delay:]
            drives[delay - len(last) : delay] += chain.forward(last) - chain.of_silence
    later = array(drives[1:]).swapaxes(0, 1) if len(drives) > 1 else None
    states = array(signals.ends.get(name, drives.new_zeros(2, *shape))).reshape(-1, *shape)
    current = states[1:].swapaxes(0, 1) if signals.network.layers[name].has_further_states else states[1]
    return State(states[0], current, array(drives[0]), later)
