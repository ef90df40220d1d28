"""One pass from the output back to the input, through a run's own spikes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from snn_tsa.engine.adjoints import BY_RESET, CONSTANTS, Adjoints, Loop, retreat, traces_of
from snn_tsa.engine.chain import Chain
from snn_tsa.engine.forward import Signals
from snn_tsa.engine.sizes import divided_slopes
from snn_tsa.engine.tensors import advanced, array, empty, flat
from snn_tsa.values.network import INPUT, Connection
from snn_tsa.values.network.graph import is_recurrent, neurons_of, stages
from snn_tsa.values.network.spikes import SpikeRule

Key = tuple[str, str]
"""A source's name, and "spikes" or "membranes". "looped" stands for the `Loop.arriving` of its spikes."""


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
        self._bias_share = np.zeros(self.signals.inputs.shape[1])
        for stage in reversed(stages(network.layers, network.connections)):
            self._through_stage(stage)
        return self._bias_share

    def _through_stage(self, stage: list[str]) -> None:
        """Take the gradient back through a stage's layers and around its loops, and then on to the earlier stages."""
        signals = self.signals
        steps = len(signals.inputs)
        own_loop, loops = signals.loops(stage, signals.network.connections)
        d_currents = {}
        neurons = {}
        for name in reversed(stage):
            has_neurons = signals.network.layers[name].neuron
            if loops or not has_neurons:
                d_currents[name] = self._writable((name, "membranes"))  # A head's membrane is its current.
            if has_neurons:
                d_currents[name] = empty(signals.membranes[name])
                neurons[name] = self._neurons(name, d_currents[name], own_loop, bool(own_loop or loops))

        stride = 1 if loops else steps
        for t in reversed(range(0, steps, stride)):
            for name in d_currents:
                if name in neurons:
                    neurons[name](t, t + stride)
                for chain in loops:
                    connection = chain.connection
                    sent_at = t - connection.delay
                    if connection.target == name and sent_at >= 0:
                        gradient = self._through(chain, d_currents[name][t, None], sent_at)
                        source, signal = self._key(connection)
                        if signal == "spikes" and is_recurrent(signals.network, connection):
                            signal = "looped"
                        self.by_signal[source, signal][sent_at].view_as(gradient).add_(gradient)

        for name, gradient in d_currents.items():
            if name in self.rule.gammas and signals.network.layers[name].has_spikes and signals.chains(name):
                gradient, rest = divided_slopes(signals.network, name, signals.sent, gradient, self.rule.gammas[name])
                for connection, part in rest.items():
                    self._add(connection, part)
            for chain in signals.chains(name):
                if chain.connection.source not in stage:
                    self._pass_on(chain, gradient)
            if not self.rule.surrogate:
                for arrival, current in signals.lead_in(name):
                    self._book(gradient[arrival].sum(0) * current)
                if own_loop:
                    self._book(gradient[1:].sum(0) * own_loop.of_silence)

    def _neurons(
        self, name: str, d_currents: Tensor, own_loop: Chain | None, is_looped: bool
    ) -> Callable[[int, int], None]:
        """A function that fills a layer's `d_currents`, from a first step to just before another."""
        signals = self.signals
        rule = self.rule
        cells = signals.cells(name)
        history = signals.history(name, cells)
        traces = traces_of(cells)
        tamed = bool(np.any(rule.tamed))
        stops = name == self.stop_at
        thresholds = history.thresholds.view(-1, *d_currents.shape[1:])
        d_currents.copy_(rule.scales(history.crossings.view_as(d_currents), thresholds, d_currents))

        loop = None
        if is_looped or traces:  # An adaptive threshold is a loop too.
            arriving = flat(self._writable((name, "spikes")))
            shares = arriving.new_tensor(np.full(d_currents.shape[1], rule.loop_share) * rule.tamed)
            bounds = shares[:0]
            if tamed and not stops:
                arriving = empty(arriving).zero_()
                bounds = torch.zeros_like(shares)
            self.by_signal[name, "looped"] = arriving
            loop = Loop(arriving, shares, bounds)

        nothing = torch.zeros_like(d_currents[:1])
        d_spikes = nothing if stops else self.by_signal.get((name, "spikes"), nothing)
        d_membranes = self.by_signal.get((name, "membranes"), nothing)
        carried = nothing.new_zeros(len(cells.start) + 2, nothing.numel())
        tames_resets = tamed and not rule.surrogate and neurons_of(signals.network)[name].drop is not None
        d = Adjoints(flat(d_spikes), flat(d_membranes), flat(d_currents), carried, rule.surrogate, tamed, tames_resets)
        steps_back = cells.loop(retreat, history, d, loop, own_loop and own_loop.matrix, traces)

        def fill(first: int, stop: int) -> None:
            steps_back(first, stop)
            if not (first or rule.surrogate):  # What is still carried at step 0 is owed to the start and to constants.
                self._book((carried[:BY_RESET] * cells.start).sum(0) + carried[CONSTANTS])

        return fill

    def _pass_on(self, chain: Chain, d_currents: Tensor) -> None:
        """Take the gradient by a layer's currents back to the source of one of its chains, for all steps."""
        connection = chain.connection
        source, signal = self._key(connection)
        sent = self.signals.sent(connection)
        if connection.delay:
            d_currents = advanced(d_currents, connection.delay)
        # On paths a silent neuron passes nothing on, so its gradient is needed only if it is the one explained.
        is_explained = self.silences and source == (self.stop_at or INPUT)
        events = None if self.rule.surrogate or is_explained or signal != "spikes" else sent
        self._add(connection, self._through(chain, d_currents, 0, events))

    def _through(self, chain: Chain, gradient: Tensor, first: int, events: Tensor | None = None) -> Tensor:
        """`chain.backward` for what was sent from step `first` on. On paths it also books the chain's biases."""
        operands = self.signals.operands
        if chain not in operands:
            operands[chain] = chain.operands(self.signals.sent(chain.connection))
        return chain.backward(
            gradient,
            operands[chain],
            first=first,
            surrogate=self.rule.surrogate,
            bias_share=self._bias_share,
            events=events,
        )

    def _book(self, cells: Tensor) -> None:
        """Add to each sample's bias share the sum of its `cells`."""
        self._bias_share += array(cells).reshape(len(self._bias_share), -1).sum(1)

    def _key(self, connection: Connection) -> Key:
        spiking = connection.source == INPUT or connection.source in self.signals.spikes
        return connection.source, connection.signal if spiking else "membranes"

    def _add(self, connection: Connection, gradient: Tensor) -> None:
        """Add to the gradient by what was sent into a connection."""
        key = self._key(connection)
        self.by_signal[key] = self.by_signal[key] + gradient if key in self.by_signal else gradient

    def _writable(self, key: Key) -> Tensor:
        """Give a layer's signal a gradient of its own, to which each step can add."""
        gradient = empty(self.signals.membranes[key[0]])
        gradient[:] = self.by_signal.get(key, 0)
        self.by_signal[key] = gradient
        return gradient
