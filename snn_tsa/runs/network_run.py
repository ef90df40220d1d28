"""The Run of a Network: a Recording, with the engine for passes back and for reruns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snn_tsa.engine.backward import Backpropagation
from snn_tsa.engine.chain import Chain
from snn_tsa.engine.forward import Signals, fill, run, signals_of
from snn_tsa.engine.sizes import current_and_size
from snn_tsa.engine.tensors import LayerTensors, array, tensor
from snn_tsa.runs.batching import batch_steps
from snn_tsa.runs.run import COUNTED_STEPS, Link, PassBack, Rates, Run
from snn_tsa.values.arguments import by_cell, padded
from snn_tsa.values.network import INPUT, Connection, Network
from snn_tsa.values.network.graph import ByLayer, incoming, is_recurrent, neurons_of, sends, weights_of
from snn_tsa.values.network.operations import MaxPool, Shape
from snn_tsa.values.network.spikes import SpikeRule
from snn_tsa.values.readouts import COUNT, MEAN, Activity, Slopes
from snn_tsa.values.recording import Recording, signal_of, take


@dataclass(frozen=True, eq=False, kw_only=True)
class NetworkRun(Run):
    """`ran` is what the engine left when it made this very recording, so that a pass back need not compute it again."""

    recorded: Recording
    ran: Signals | None = None

    @property
    def inputs(self) -> np.ndarray:
        return self.recorded.inputs

    @property
    def steps(self) -> int:
        return len(self.inputs)

    @property
    def network(self) -> Network:
        return self.recorded.network

    @property
    def layers(self) -> dict[str, Shape]:
        return {name: layer.shape for name, layer in self.network.layers.items() if layer.neuron}

    @property
    def shapes(self) -> dict[str, Shape]:
        return {name: layer.shape for name, layer in self.network.layers.items()}

    @property
    def output(self) -> str:
        return self.neurons_of or self.network.output

    @cached_property
    def activity(self) -> Activity:
        steps = self.end
        offset = None if self.neurons_of else self.network.score_offset
        spikes = None
        if self.network.layers[self.output].has_spikes:
            spikes = by_cell(self.recorded.spikes[self.output][:steps])
        membranes = by_cell(self.recorded.membranes[self.output][:steps])
        return Activity(spikes, membranes, self.at, offset, self.first)

    @property
    def fired(self) -> dict[str, bool]:
        hidden = (name for name in self.layers if name != self.output and sends(self.network, name, "spikes"))
        return {name: bool(self.spikes(name)[: self.end].any()) for name in hidden}

    @property
    def recurrent(self) -> bool:
        return any(is_recurrent(self.network, connection) for connection in self.network.connections)

    @property
    def capacity(self) -> int:
        return batch_steps(self.network)

    @property
    def delay(self) -> int:
        return sum(connection.delay for connection in self.network.connections)

    @property
    def weights(self) -> list[np.ndarray]:
        return weights_of(self.network)

    def with_weights(self, weights: Sequence[np.ndarray]) -> "NetworkRun":
        given = iter(weights)
        connections = []
        for connection in self.network.connections:
            steps = (step.with_fields(weight=next(given)) if step.learned else step for step in connection.operations)
            connections.append(replace(connection, operations=tuple(steps)))
        return self._with_network(replace(self.network, connections=tuple(connections)))

    def spikes(self, layer: str) -> np.ndarray:
        return self.recorded.spikes[layer]

    def excess(self, layer: str) -> tuple[np.ndarray, float]:
        """What an instant reset took is not recorded, so a neuron that fired is given at least its threshold."""
        neuron = neurons_of(self.network)[layer]
        excess = self.recorded.membranes[layer] - neuron.threshold
        if neuron.instant_reset != "none":
            excess[(excess < 0) & (self.spikes(layer) != 0)] = 0
        return excess, float(np.abs(neuron.threshold).mean())

    def recording(self) -> Recording:
        return self.recorded

    def back(self, slopes: Slopes, rule: SpikeRule, layer: str | None = None, *, silences: bool = True) -> PassBack:
        """The residual is what the source and the bias share leave of the margin, in a tamed or a rounded run."""
        signals = self._signals
        gradients = self._seeds(slopes)
        stop_at = None if rule.surrogate else layer
        bias_share = Backpropagation(signals, gradients, rule, stop_at, silences).run() + slopes.constant
        if stop_at is not None and (around := gradients.get((INPUT, "spikes"))) is not None:
            bias_share += array((around * signals.inputs).flatten(2).sum((0, 2)))  # Routes that skip the layer.
        by_source = gradients.get((layer or INPUT, "spikes"))
        found = np.zeros_like(self.source(layer)) if by_source is None else padded(array(by_source), self.steps)
        rounded = self.recorded.rounded or any(
            neuron.levels is not None for neuron in neurons_of(self.network).values()
        )
        if rule.surrogate or not np.any(inexact := rule.tamed | rounded):
            return PassBack(found, bias_share, np.zeros_like(bias_share))
        return PassBack(found, bias_share, inexact * (self.unexplained(slopes, found, layer) - bias_share))

    def back_to_layers(self, slopes: Slopes, rule: SpikeRule) -> ByLayer:
        found = self._seeds(slopes)
        Backpropagation(self._signals, found, rule, silences=False).run()
        return {
            name: padded(array(found[name, "spikes"]), self.steps) for name in self.layers if (name, "spikes") in found
        }

    def _seeds(self, slopes: Slopes) -> dict[tuple[str, str], Tensor]:
        like = self._signals.membranes[self.output]
        return {
            (self.output, signal): tensor(seed, self.network.dtype, self.device).view_as(like)
            for signal, seed in (("spikes", slopes.spikes), ("membranes", slopes.membranes))
            if seed is not None
        }

    def rates(self) -> Iterator[Rates]:
        network = self.network
        rows = np.arange(len(self.at))
        summed = self.readout.name == COUNT.name or (self.readout is MEAN and self.output not in self.layers)
        spiking = all(network.layers[name].has_spikes for name in self.layers)
        if not (self.recorded.time_axis is None and self.steps >= COUNTED_STEPS and summed and spiking):
            return
        if all(map(self._is_steady, network.connections)) and (self.inputs == self.inputs[0]).all():
            sent = self.recorded.spikes | {INPUT: self.inputs[:1]}
            means = {name: tensor(values.mean(0), network.dtype, self.device) for name, values in sent.items()}
            yield Rates(rows, rows, means, self._mean_current)

    def _is_steady(self, connection: Connection) -> bool:
        """Whether the mean of what is sent into a connection gives the mean of its current."""
        steps = connection.operations
        if connection.source == INPUT:  # Behind its weights, a static input has the same winners at each step.
            steps = tuple(takewhile(lambda step: not step.learned, steps))
        pools = any(isinstance(step, MaxPool) for step in steps)
        of_membranes = connection.source in self.layers and connection.signal == "membranes"
        return not (connection.delay or pools or of_membranes)

    def _mean_current(self, name: str, means: LayerTensors) -> tuple[Tensor, Tensor]:
        current, size = current_and_size(self.network, name, lambda connection: means[connection.source][None])
        return current[0], size[0]

    def links(self, name: str, steps: Any, *, weighted: bool) -> list[Link]:
        network = self.network
        links = []
        for connection in (c for c in incoming(network, name) if not is_recurrent(network, c)):
            sent = signal_of(self.recorded, connection.source, connection.signal)
            if connection.delay:
                sent_at = np.arange(len(sent))[steps] - connection.delay
                sent = sent.take(sent_at, 0, mode="clip")
                sent[sent_at < 0] = 0
            else:
                sent = sent[steps]
            arriving = tensor(sent, network.dtype, self.device)
            chain = Chain(network, connection, self.device)
            operands = chain.operands(arriving)
            if not weighted:
                ones = tuple(operation.unweighted() for operation in connection.operations)
                chain = Chain(network, replace(connection, operations=ones), self.device)
            spiking = connection.source == INPUT or (connection.signal == "spikes" and connection.source in self.layers)
            back = partial(_through, chain, operands, len(arriving))
            links.append(Link(connection.source, arriving if spiking else None, connection.delay, back))
        return links

    def decay(self, layer: str) -> np.ndarray:
        return neurons_of(self.network)[layer].beta

    def rerun(self, inputs: np.ndarray, samples: np.ndarray | None = None) -> "NetworkRun":
        chosen = slice(None) if samples is None else samples
        state = {name: state[chosen] for name, state in self.recorded.initial_state.items()}
        recording, signals = run(self.network, inputs, state, self.device)
        recording = replace(recording, time_axis=self.recorded.time_axis)
        return replace(self, recorded=recording, at=self.at[chosen], ran=signals)

    def _with_network(self, network: Network) -> "NetworkRun":
        return replace(self, recorded=replace(self.recorded, network=network))

    def silenced(self, kept: ByLayer) -> "NetworkRun":
        layers = dict(self.network.layers)
        for name, mask in kept.items():
            neuron = neurons_of(self.network)[name]
            size = (neuron.spike_size * mask).astype(self.network.dtype)
            layers[name] = replace(layers[name], neuron=replace(neuron, spike_size=size))
        return self._with_network(replace(self.network, layers=layers)).rerun(self.inputs)

    def scores_if(self, layer: str, spikes: np.ndarray, samples: np.ndarray) -> np.ndarray:
        before = take(self.recorded, samples)
        at = self.at[samples]
        given = replace(before, spikes={layer: spikes}, membranes={layer: before.membranes[layer]})
        signals = fill(signals_of(given, self.device, len(spikes)))
        return replace(self, recorded=signals.recording(), at=at, ran=signals).scores

    @cached_property
    def _signals(self) -> Signals:
        """The steps that can have had an effect, on the device."""
        return self.ran.before(self.end) if self.ran else signals_of(self.recorded, self.device, self.end)


def _through(chain: Chain, operands: dict[int, Tensor], steps: int, received: Tensor, events: Tensor | None) -> Tensor:
    """`received` may have one step that stands for all. So may the result, if the chain treats all steps alike."""
    if operands or events is not None:
        received = torch.broadcast_to(received, (steps, *received.shape[1:]))
    return chain.backward(received, operands, events=events)
