"""What a Network's rule gives when it is fed recorded spikes in place of its own."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from snn_tsa.engine import dynamics, plain
from snn_tsa.engine.cells import Cells, flat
from snn_tsa.engine.chain import Chain
from snn_tsa.engine.forward import Signals, input_current, parts_of
from snn_tsa.engine.tensors import array, delayed, tensor
from snn_tsa.values.network import Network, State
from snn_tsa.values.network import neurons as rule
from snn_tsa.values.network.graph import incoming
from snn_tsa.values.recording import Recording


class Expected(NamedTuple):
    """Each step's `u` and `r` by the rule, from the recorded step before it, as [time, cells]."""

    crossings: Tensor
    resets: Tensor


def currents_from(network: Network, name: str, signals: Signals, state: State | None) -> Tensor:
    """A layer's whole input current, [time, batch, ...]."""
    chains = [Chain(network, connection, signals.inputs.device) for connection in incoming(network, name)]
    return input_current(network, name, chains, signals, state)


def expected(cells: Cells, currents: Tensor, spikes: Tensor, membranes: Tensor) -> Expected:
    """Apply the rule to every step at once. The arguments are [time, cells]."""
    p, (membrane, current) = cells.named, cells.start
    synaptic = p.gain * currents
    if p.alpha.any():
        for row in synaptic:
            current = plain.nearest(row.add_(p.alpha * current), cells.levels)
    old = delayed(membranes, membrane)
    r = plain.resets(delayed(spikes, membrane > p.threshold), old, p.threshold, cells.terms, cells.neuron)
    return Expected(rule.crossing(cells.raised(old), synaptic, r, p, cells.terms), r)


def history_of(
    recording: Recording, name: str, signals: Signals, *, rounded: bool = False
) -> tuple[tuple[Tensor, Tensor, Tensor], tuple[Tensor, Tensor] | None]:
    """A layer's own spikes, membranes and crossings as [time, cells], and if it was `rounded`, the errors of that."""
    network, state = recording.network, recording.initial_state.get(name)
    chains, cells = parts_of(network, name, signals, state)
    assert cells is not None
    spikes, membranes = flat(signals.spikes[name]), flat(signals.membranes[name])
    crossings, errors = membranes, None
    if cells.neuron.dynamics is not None:
        return (spikes, membranes, crossings), None
    if rounded or any(cells.terms[3:]):
        currents = flat(input_current(network, name, chains, signals, state))
        crossings, errors = crossings_and_errors(cells, currents, spikes, membranes)
    if cells.silenced:  # The spikes of silenced neurons are not sent, but still reset them.
        spikes = spikes + (cells.named.spike_size == 0) * (crossings > cells.named.threshold)
    return (spikes, membranes, crossings), errors if rounded else None


def crossings_and_errors(
    cells: Cells, currents: Tensor, spikes: Tensor, membranes: Tensor
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """The membranes `u` that met the threshold, and how far `u` and `V` lie from the rule without rounding."""
    exact, r = expected(replace(cells, levels=None), currents, spikes, membranes)
    u = membranes
    if any(cells.terms[3:]):  # An instant reset has hidden what crossed.
        u = exact if cells.levels is None else expected(cells, currents, spikes, membranes).crossings
        u = plain.nearest(u, cells.levels)
    s = (spikes != 0).to(u.dtype)
    return u, (u - exact, membranes - rule.settled(u, s, r, cells.named, cells.terms))


def infer_membranes(network: Network, inputs: np.ndarray, spikes: dict[str, np.ndarray]) -> Recording:
    """A Recording of `spikes` for every layer of neurons, with the membranes that they imply."""
    given = {name: tensor(values, network.dtype) for name, values in spikes.items()}
    signals = Signals(tensor(inputs, network.dtype), given, {})
    for name in network.layers:
        state = network.initial_state.get(name)
        chains, cells = parts_of(network, name, signals, state)
        currents = signals.membranes[name] = input_current(network, name, chains, signals, state)
        if cells:
            membranes = signals.membranes[name] = torch.empty(currents.shape, dtype=currents.dtype)
            outputs = cells.start, flat(given[name]), flat(membranes)
            if cells.neuron.dynamics is not None:
                membranes.copy_(dynamics.states(flat(currents), cells, outputs[1])[:, 0].view_as(membranes))
            else:
                plain.forward(flat(currents), cells, *outputs, given_spikes=True)
    return Recording(
        network,
        array(signals.inputs),
        {name: array(given[name]) for name in network.layers if name in given},
        {name: array(values) for name, values in signals.membranes.items()},
        network.initial_state,
    )
