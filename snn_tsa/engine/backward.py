"""One pass from the output back to the input, through a run's own spikes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from snn_tsa.engine.adjoints import BY_RESET, CONSTANTS, Adjoints, Loop, retreat, thresholds_of, traces_of
from snn_tsa.engine.cells import Cells
from snn_tsa.engine.chain import Chain, Operands
from snn_tsa.engine.forward import Signals, feeds_only_itself
from snn_tsa.engine.sizes import divided_slopes
from snn_tsa.engine.tensors import advanced, array, delayed, empty, flat
from snn_tsa.values.network import INPUT, Connection
from snn_tsa.values.network.graph import is_recurrent, stages
from snn_tsa.values.network.spikes import SpikeRule

Key = tuple[str, str]
"""A source's name, and "spikes" or "membranes"."""


@dataclass
class Backpropagation:
    """Carries a quantity's gradients back through `signals` under `rule`, once `run` is called.

    Attributes:
        by_signal: The gradient by each signal [time, batch, ...]. It starts with those by the output layer.
        stop_at: A layer whose spikes count as inputs.
        silences: Whether, on paths, the gradient by the inputs must also be right where they are zero.
    """

    signals: Signals
    by_signal: dict[Key, Tensor]
    rule: SpikeRule
    stop_at: str | None = None
    silences: bool = True

    def run(self) -> np.ndarray:
        """Fill `by_signal`. Gives the bias share [batch], which only paths have."""
        network = self.signals.network
        (steps, batch, *_) = self.signals.inputs.shape
        self.bias_share = np.zeros(batch)
        for stage in reversed(stages(network.layers, network.connections)):
            for connection in network.connections:
                if connection.source in stage and connection.target in stage:
                    self.make_writable(self.key(connection), self.signals.sent(connection))
            layers = {name: _Returning(self, name, stage) for name in reversed(stage)}
            stride = 1 if any(layer.loops for layer in layers.values()) else steps
            for t in reversed(range(0, steps, stride)):
                for layer in layers.values():
                    layer.retreat(t, t + stride, layers)
            for layer in layers.values():
                layer.finish()
        return self.bias_share

    def key(self, connection: Connection) -> Key:
        spiking = connection.source == INPUT or connection.source in self.signals.spikes
        return connection.source, connection.signal if spiking else "membranes"

    def make_writable(self, key: Key, like: Tensor) -> None:
        """Give a signal a gradient of its own, to which each step can add."""
        self.by_signal[key] = torch.zeros_like(like).add_(self.by_signal.get(key, 0))

    def book(self, cells: Tensor) -> None:
        """Add to each sample's bias share the sum of its `cells`."""
        self.bias_share += array(cells).reshape(len(self.bias_share), -1).sum(1)

    def through(self, chain: Chain, gradient: Tensor, operands: Operands, events: Tensor | None = None) -> Tensor:
        """`chain.backward`, which on paths also books the chain's biases."""
        bias_share = None if self.rule.surrogate else self.bias_share
        return chain.backward(
            gradient, operands, on_paths=not self.rule.surrogate, bias_share=bias_share, events=events
        )

    def pass_on(self, chain: Chain, d_currents: Tensor) -> None:
        """Take the gradient by a layer's currents back to the source of one of its chains, for all steps."""
        key, sent, delay = self.key(chain.connection), self.signals.sent(chain.connection), chain.connection.delay
        if delay:
            if chain.has_bias:  # The first steps get only what the biases make of silence.
                self.through(chain, d_currents[:delay], chain.operands(torch.zeros_like(sent[:delay])))
            d_currents = advanced(d_currents, delay)
        # On paths a silent neuron passes nothing on, so its gradient is needed only if it is the one explained.
        is_explained = self.silences and key[0] == (self.stop_at or INPUT)
        events = None if self.rule.surrogate or is_explained or key[1] != "spikes" else sent
        gradient = self.through(chain, d_currents, self.signals.operands.get(chain) or chain.operands(sent), events)
        self.by_signal[key] = self.by_signal[key] + gradient if key in self.by_signal else gradient


class _Returning:
    """One layer during the pass.

    Attributes:
        loops: The chains from within its stage that Python must follow step by step, with their operands.
        own_loop: The chain from the layer to itself, if the kernel follows it.
        arriving: Where slopes go that come around a loop to its spikes, as in a `Loop`.
    """

    def __init__(self, whole: Backpropagation, name: str, stage: list[str]) -> None:
        self.whole, self.name, self.stage, signals = whole, name, stage, whole.signals
        self.d_currents = empty(signals.inputs, *signals.membranes[name].shape)
        self.cells = signals.cells(name) if signals.network.layers[name].neuron else None
        loops = [chain for chain in signals.chains(name) if chain.connection.source in stage]
        is_compiled = self.cells and self.cells.has_kernel and feeds_only_itself(signals.network, stage)
        self.own_loop = loops.pop() if is_compiled else None
        self.loops = {
            chain: chain.operands(delayed(signals.sent(chain.connection), steps=chain.connection.delay))
            for chain in loops
        }
        if self.cells:
            self._prepare_neurons(self.cells, is_looped=bool(loops or self.own_loop))

    def _prepare_neurons(self, cells: Cells, is_looped: bool) -> None:
        whole, name, signals, rule = self.whole, self.name, self.whole.signals, self.whole.rule
        neuron, tamed, traces = signals.network.layers[name].neuron, bool(np.any(rule.tamed)), traces_of(cells)
        assert neuron is not None
        history = signals.history(name, cells)
        thresholds = thresholds_of(cells, history).view(-1, *self.d_currents.shape[1:])
        self.d_currents.copy_(rule.scales(history.crossings.view_as(self.d_currents), thresholds, self.d_currents))
        if traces:  # An adaptive threshold is a loop too.
            whole.make_writable((name, "spikes"), self.d_currents)
        nothing = torch.zeros_like(self.d_currents[:1])
        stops = name == whole.stop_at
        d_spikes, d_membranes = (
            flat(whole.by_signal.get((name, signal), nothing)) for signal in ("spikes", "membranes")
        )
        self.carried = cells.start.new_zeros(len(cells.start) + 2, d_spikes.shape[1])
        self.arriving = d_spikes
        loop = None
        if is_looped or traces:
            shares = d_spikes.new_tensor(np.full(nothing.shape[1], rule.loop_share) * rule.tamed)
            bounds = shares[:0]
            if tamed and not stops and len(d_spikes) == len(self.d_currents):
                longest_delay = max(connection.delay for connection in signals.network.connections)
                self.arriving, bounds = (
                    d_spikes.new_zeros(longest_delay + 2, d_spikes.shape[1]),
                    torch.zeros_like(shares),
                )
            loop = Loop(self.own_loop and self.own_loop.matrix, self.arriving, shares, bounds)
        tames_resets = tamed and not rule.surrogate and neuron.drop is not None
        given = flat(nothing) if stops else d_spikes, d_membranes
        adjoints = Adjoints(*given, flat(self.d_currents), self.carried, rule.surrogate, tamed, tames_resets)
        self._neurons = cells.loop(retreat, history, adjoints, loop, traces)

    def retreat(self, first: int, stop: int, layers: dict[str, "_Returning"]) -> None:
        """Take the gradient back through the neurons over some steps, and from there around the loops to `layers`."""
        whole = self.whole
        steps = slice(first, stop)
        if self.cells:
            self._neurons(first, stop)
        else:
            d_membranes = whole.by_signal.get((self.name, "membranes"))
            self.d_currents[steps] = 0 if d_membranes is None else d_membranes[steps]
        for chain, operands in self.loops.items():
            gradient = whole.through(chain, self.d_currents[steps], {i: each[steps] for i, each in operands.items()})
            key = whole.key(chain.connection)
            t = first - chain.connection.delay
            is_bounded = key[1] == "spikes" and is_recurrent(whole.signals.network, chain.connection)
            total = layers[key[0]].arriving if is_bounded else whole.by_signal[key]
            if t >= 0:
                total[t % len(total)].view_as(gradient).add_(gradient)

    def finish(self) -> None:
        """Pass the gradient on to the earlier stages, and on paths book the shares of the start and of constants."""
        whole = self.whole
        signals = self.whole.signals
        if (
            self.name in whole.rule.gammas
            and signals.network.layers[self.name].has_spikes
            and signals.chains(self.name)
        ):
            gamma = whole.rule.gammas[self.name]
            self.d_currents, rest = divided_slopes(signals.network, self.name, signals.sent, self.d_currents, gamma)
            for connection, gradient in rest.items():
                whole.by_signal[whole.key(connection)] = whole.by_signal.get(whole.key(connection), 0) + gradient
        for chain in whole.signals.chains(self.name):
            if chain.connection.source not in self.stage:
                whole.pass_on(chain, self.d_currents)
        if whole.rule.surrogate:
            return
        if self.own_loop and self.own_loop.has_bias:
            whole.through(self.own_loop, self.d_currents.sum(0, keepdim=True), {})
        for t, drive in enumerate(whole.signals.under_way(self.name)[: len(self.d_currents)]):
            whole.book(self.d_currents[t] * drive)
        if self.cells:
            whole.book((self.carried[:BY_RESET] * self.cells.start).sum(0) + self.carried[CONSTANTS])
