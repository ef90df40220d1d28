"""One pass from the output back to the input, through a Recording's own spikes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from snn_tsa.engine import dynamics, plain
from snn_tsa.engine.cells import flat
from snn_tsa.engine.chain import Chain, Operands
from snn_tsa.engine.forward import Signals, input_current, parts_of
from snn_tsa.engine.kernels import neurons as kernels
from snn_tsa.engine.kernels import recurrence
from snn_tsa.engine.replay import history_of
from snn_tsa.engine.tensors import advanced, array, delayed, empty, tensor
from snn_tsa.values.network import INPUT, Connection
from snn_tsa.values.network.graph import is_recurrent, stages
from snn_tsa.values.network.spikes import SpikeRule, loop_factor
from snn_tsa.values.recording import Recording

Key = tuple[str, str]
"""A source's name, and "spikes" or "membranes"."""


@dataclass(frozen=True)
class Gradients:
    """The gradient by each signal [time, batch, ...], and the shares [batch] that belong to no input."""

    by_signal: dict[Key, Tensor]
    bias_share: np.ndarray
    residual: np.ndarray


def backpropagate(
    recording: Recording,
    signals: Signals,
    seeds: dict[Key, Tensor],
    rule: SpikeRule,
    *,
    stop_at: str | None = None,
    silences: bool = True,
) -> Gradients:
    """Carry `seeds`, a quantity's gradients by the output layer, back under `rule`.

    `signals` holds the recording's steps from 0 on. The spikes of layer `stop_at` count as inputs. Along
    paths and without `silences`, the gradient by those inputs need only be right where they are nonzero.
    """
    network, surrogate = recording.network, rule.surrogate
    gradients = Gradients(dict(seeds), *np.zeros((2, signals.inputs.shape[1])))
    wanted = {INPUT, *network.layers} if surrogate else {INPUT if stop_at is None else stop_at} if silences else set()
    for stage in reversed(stages(network.layers, network.connections)):
        looped: dict[str, Tensor] = {}
        layers = [
            _Returning(recording, name, stage, signals, gradients, looped, rule, name == stop_at)
            for name in reversed(stage)
        ]
        total = len(signals.inputs)
        stride = 1 if any(layer.loops or layer.further for layer in layers) else total
        for t in reversed(range(0, total, stride)):
            for layer in layers:
                layer.retreat(slice(t, t + stride))
        for layer in layers:
            layer.finish(wanted)
    return gradients


class _Returning:
    """One layer during the pass. `looped` gathers what comes back to a stage's spikes, until it has been bounded."""

    def __init__(
        self,
        recording: Recording,
        name: str,
        stage: list[str],
        signals: Signals,
        gradients: Gradients,
        looped: dict[str, Tensor],
        rule: SpikeRule,
        stops: bool,
    ) -> None:
        network, surrogate = recording.network, rule.surrogate
        self.looped, self.loop_shares = looped, np.full(signals.inputs.shape[1], rule.loop_share) * rule.tamed
        self.tamed = bool(self.loop_shares.any())
        self.name, self.signals, self.gradients = name, signals, gradients
        self.surrogate, self.stops, self.dtype = surrogate, stops, network.dtype
        self.state = recording.initial_state.get(name)
        chains, self.cells = parts_of(network, name, signals, self.state)
        self.outside = [chain for chain in chains if chain.connection.source not in stage]
        self.loops: dict[Chain, Operands] = {}
        self.bounded: set[Chain] = set()
        for chain in (chain for chain in chains if chain not in self.outside):
            key, sent = self._key(chain.connection), signals.sent(chain.connection)
            self.loops[chain] = chain.operands(
                delayed(sent, steps=chain.connection.delay) if chain.connection.delay else sent
            )
            gradients.by_signal[key] = (gradients.by_signal.get(key, 0) + torch.zeros_like(sent)).contiguous()
            if key[1] == "spikes" and self.tamed and is_recurrent(network, chain.connection):
                self.bounded.add(chain)
        self.d_currents = empty(signals.inputs, *signals.membranes[name].shape)
        self.kernel: Callable[..., None] = kernels.backward
        self.compiled_loop: Chain | None = None
        self.further: dynamics.Backward | None = None
        if (cells := self.cells) is None:
            return
        for key in {(name, "spikes"), (name, "membranes")} & gradients.by_signal.keys():
            gradients.by_signal[key] = gradients.by_signal[key].contiguous()  # Or else each step would copy it.
        self.adjoint = cells.start.new_zeros(len(cells.start) + 2, cells.start.shape[1])
        rounded = not surrogate and (recording.rounded or cells.levels is not None)
        self.history, self.errors = history_of(recording, name, signals, rounded=rounded)
        self.by_reset = torch.zeros_like(cells.start[0])
        """What the next step's reset passes back to a spike. It has not come around a loop."""
        self.bound = cells.start.new_zeros(signals.inputs.shape[1])
        thresholds = cells.named.threshold.view(self.d_currents.shape[1:])
        if cells.neuron.dynamics is not None:
            currents = flat(input_current(network, name, chains, signals, self.state))
            self.further = dynamics.Backward(currents, cells, self.history, rule.surrogate, self.tamed)
            thresholds = self.further.states[:, -1].reshape(self.d_currents.shape)
            if self.further.adapts:
                gradients.by_signal.setdefault((name, "spikes"), torch.zeros_like(self.d_currents))
        if self.tamed:
            self.d_currents.copy_(rule.scales(self.history[2].view_as(self.d_currents), thresholds, self.d_currents))
        tames_resets = self.tamed and not surrogate and cells.neuron.drop is not None
        self.has_kernel = cells.has_kernel and not (rounded or tames_resets)
        plain_loop = stops or cells.silenced or not self.has_kernel
        if self.loops and not plain_loop and recurrence.feeds_only_itself(network, stage):
            self.compiled_loop, _ = self.loops.popitem()
            self.kernel = partial(
                recurrence.backward, self.compiled_loop.as_feedback(signals.spikes[name])[0], self.loop_shares
            )

    def retreat(self, steps: slice) -> None:
        """Take the gradient back through the neurons over `steps`, and from there around the loops."""
        if self.cells:
            if self.name in self.looped:
                self._bound_the_loop(steps.start)
            self._through_neurons(steps)
        else:
            d_membranes = self.gradients.by_signal.get((self.name, "membranes"))
            self.d_currents[steps] = 0 if d_membranes is None else d_membranes[steps]
        for chain in self.loops:
            operands = {i: operand[steps] for i, operand in self.loops[chain].items()}
            gradient = self._through(chain, self.d_currents[steps], operands)
            key, total = self._key(chain.connection), self.gradients.by_signal[self._key(chain.connection)]
            if chain in self.bounded:
                total = (
                    self.looped[key[0]]
                    if key[0] in self.looped
                    else self.looped.setdefault(key[0], torch.zeros_like(total))
                )
            if (t := steps.start - chain.connection.delay) >= 0:
                total[t] += gradient[0]

    def finish(self, wanted: set[str]) -> None:
        """Pass the gradient to the earlier stages, and book the shares of the state and of constants.

        Silent cells get a gradient only in the `wanted` sources: on paths, a silent neuron passes nothing on.
        """
        by_signal = self.gradients.by_signal
        if self.compiled_loop and self.compiled_loop.has_bias:
            self._through(self.compiled_loop, self.d_currents.sum(0, keepdim=True), {})
        for chain in self.outside:
            connection, d_currents = chain.connection, self.d_currents
            key, sent = self._key(connection), self.signals.sent(connection)
            if connection.delay:
                if chain.has_bias:  # The first steps get only what the biases make of silence.
                    first = slice(connection.delay)
                    self._through(chain, d_currents[first], chain.operands(torch.zeros_like(sent[first])))
                d_currents = advanced(d_currents, connection.delay)
            known = self.signals.operands.get(connection)
            operands = {i: operand[: len(sent)] for i, operand in known.items()} if known else chain.operands(sent)
            events = sent if key[1] == "spikes" and connection.source not in wanted else None
            gradient = self._through(chain, d_currents, operands, events)
            by_signal[key] = by_signal[key] + gradient if key in by_signal else gradient
        if self.surrogate:  # A gradient has no shares.
            return
        for t, drive in enumerate(self.state.under_way[: len(self.d_currents)] if self.state else ()):
            self._book(
                self.gradients.bias_share, self.d_currents[t] * tensor(drive, self.dtype, self.d_currents.device)
            )
        if self.cells:
            if self.state:
                self._book(self.gradients.bias_share, (self.adjoint[:-2] * self.cells.start).sum(0))
            self._book(self.gradients.bias_share, self.adjoint[-2])
            self._book(self.gradients.residual, self.adjoint[-1])

    @staticmethod
    def _book(share: np.ndarray, cells: Tensor) -> None:
        share += array(cells).reshape(len(share), -1).sum(1)

    def _bound_the_loop(self, t: int) -> None:
        batch = len(self.bound)
        direct, looped = (
            part[t].view(batch, -1) for part in (self.gradients.by_signal[self.name, "spikes"], self.looped[self.name])
        )
        shares = direct.new_tensor(self.loop_shares)
        outside = direct + self.by_reset.view_as(direct)
        factor, self.bound = loop_factor(outside.norm(dim=1), looped.norm(dim=1), self.bound, shares)
        factor = torch.where((shares > 0) & (not self.stops), factor, 1)[:, None]
        direct += factor * looped
        if not self.surrogate:
            self.adjoint[-1] += ((1 - factor) * looped).flatten() * self.signals.spikes[self.name][t].flatten()

    def _through_neurons(self, steps: slice) -> None:
        cells = self.cells
        assert cells is not None
        by_signal, none = self.gradients.by_signal, self.d_currents[:0]
        d_spikes = none if self.stops else by_signal.get((self.name, "spikes"), none)
        given = cells.start, flat(d_spikes), flat(by_signal.get((self.name, "membranes"), none)), cells.parameters
        flags = self.surrogate, self.tamed
        filled, span = (self.adjoint, flat(self.d_currents)), (steps.start, steps.stop)
        if self.further:
            t = steps.start
            returning = self.further.step(t, *given[1:3], *filled)
            if not self.surrogate:
                self.by_reset = returning
            elif self.further.adapts and t:  # An adaptive threshold is a loop too.
                total = by_signal[self.name, "spikes"]
                if self.tamed and self.name not in self.looped:
                    self.looped[self.name] = torch.zeros_like(total)
                flat(self.looped.get(self.name, total))[t - 1] += returning
        elif self.has_kernel:
            history = tuple(map(array, self.history))
            self.kernel(history, *map(array, given), cells.kernel_terms, *flags, *map(array, filled), *span)
        else:
            d_step = plain.backward(self.history, cells, *given[1:3], *flags, *filled, *span, self.errors)
            if not self.surrogate and cells.neuron.drop is not None:
                self.by_reset = -d_step * cells.named.drop

    def _through(self, chain: Chain, gradient: Tensor, operands: Operands, events: Tensor | None = None) -> Tensor:
        bias_share = None if self.surrogate else self.gradients.bias_share
        return chain.backward(gradient, operands, on_paths=not self.surrogate, bias_share=bias_share, events=events)

    def _key(self, connection: Connection) -> Key:
        spiking = connection.source == INPUT or connection.source in self.signals.spikes
        return connection.source, connection.signal if spiking else "membranes"
