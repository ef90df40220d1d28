"""What TSA needs from a tape: the connections between layers within one step, and each layer's decay."""

from bisect import bisect
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from snn_tsa.tape.elementwise import MOVES, SUMS, is_cellwise
from snn_tsa.tape.entries import Call, Operand, Snapshot, is_signal
from snn_tsa.tape.flow import Flow, is_zero
from snn_tsa.tape.layers import Circuit, Series, SpikingLayer
from snn_tsa.tape.log import WEIGHTED
from snn_tsa.tape.passes import Backward, Seeds, reach
from snn_tsa.tape.rules import PATH, UNWEIGHTED

LONGEST_RESPONSE = 20


def same_step(
    circuit: Circuit,
    receiver: SpikingLayer | Series,
    received: Tensor,
    sources: Mapping[str, Series],
    at: np.ndarray,
    weighted: bool,
) -> dict[str, Tensor]:
    """Take `received` [time, batch, ...] from the input of a layer, or from a head, back to each of `sources`."""
    flow = circuit.flow
    if isinstance(receiver, Series):
        if receiver.size[0] != len(received):  # These are scores, which have taken in all steps.
            received = received[:1]
        elif integrates(flow, receiver):
            received = received * received.new_tensor(np.arange(len(received))[:, None, None] == at[:, None])
        seeds = receiver.seeds(received)
    else:
        parts = receiver.potentials.scatter(received)
        currents = currents_of(flow, receiver)
        inflows = enumerate(currents.snapshots) if currents else inflows_of(flow, receiver)
        seeds = [(snapshot, parts[step]) for step, snapshot in inflows or enumerate(receiver.potentials.snapshots)]
    ends = *sources.values(), *(layer.spikes for layer in circuit.layers.values())
    found = Backward(flow, seeds, PATH if weighted else UNWEIGHTED).run(*(series.snapshots for series in ends))
    return {name: series.gather(found.pop(0)) for name, series in sources.items()}


def decay_of(flow: Flow, layer: SpikingLayer) -> Tensor:
    """How much of its membrane each neuron keeps in a step without a reset.

    Where the membrane is made anew at each step, as in snnTorch's Alpha, it is the rate at which a response dies away.
    """
    potentials = layer.potentials
    currents = currents_of(flow, layer)
    decay = potentials.gather(within_a_step(flow, layer, [])[0]).amax((0, 1))
    if decay.any() or potentials.size[0] < 3 or not currents:
        return decay
    last_step = decay.new_zeros(potentials.size)
    last_step[-1] = 1
    (slopes,) = Backward(flow, potentials.seeds(last_step)).run(currents.snapshots)
    response = currents.gather(slopes)[-LONGEST_RESPONSE:].abs().amax(1)
    seen = response > 1e-4 * response.amax(0)  # A reset may cut the response short.
    ratios = torch.where(seen[:-1] & seen[1:], response[:-1] / response[1:], 1)
    return ratios.gather(0, seen[:-1].int().argmax(0, keepdim=True))[0].clamp(max=1)


def within_a_step(flow: Flow, layer: SpikingLayer, inflows: list[Snapshot]) -> list[list[Tensor]]:
    """The slopes of each step's membranes by those of the step before, and by the `inflows` of their own step."""
    membranes = layer.potentials.snapshots
    return Backward(flow, ones_at(membranes)).run(membranes, inflows, seeds_last=True)


def ones_at(snapshots: list[Snapshot]) -> Seeds:
    return [(snapshot, snapshot.operand.filled(1)) for snapshot in snapshots]


def currents_of(flow: Flow, layer: SpikingLayer) -> Series | None:
    """What a module of neurons takes, unless it applies weights to that first."""
    taken = [call.taken for call in layer.module_calls if call.taken]
    if [snapshot.operand.shape for snapshot in taken] != [layer.spikes.first.shape] * len(layer.crossings):
        return None
    first_call = flow.between(taken[0].position, layer.module_calls[0].given.position)
    if len(taken) > 1 and any(call.name in WEIGHTED for call in first_call):
        return None
    return replace(layer.spikes, snapshots=taken)


def inflows_of(flow: Flow, layer: SpikingLayer) -> list[tuple[int, Snapshot]]:
    """The currents of a layer that is lines of code: the terms that its sums take from outside, each with its step."""
    positions = [crossing.position for crossing in layer.crossings]
    size = layer.potentials.first.cells
    waiting = [snapshot.operand for snapshot in layer.potentials.snapshots]

    def sum_behind(operand: Operand) -> Call | None:
        """A sum with a state, or with its first zeros, of which `operand` is a cellwise function."""
        while (call := flow.maker(operand)) and is_cellwise(call) and operand.cells == size:
            if call.name in SUMS and all(is_signal(x) or is_zero(x) for x in call.args[:2]):
                return call
            if call.position in flow.crossings:
                break
            operand = flow.credited.get(call.position, call.signals)[0]
        return None

    found = []
    seen = set()
    while waiting:
        if (call := sum_behind(waiting.pop())) and call not in seen:
            seen.add(call)
            waiting += call.signals
            if (step := bisect(positions, call.position)) < len(positions):
                outside = (x for x in call.signals if x.cells == size and not sum_behind(x))
                found += [(step, Snapshot(call.position, operand)) for operand in outside]
    return found


def integrates(flow: Flow, series: Series) -> bool:
    """Whether a head keeps something from step to step, as neurons without a threshold do.

    A mere delay does not. Nor do spikes times a mask, though the mask of a refractory period looks back.
    """
    end = series.snapshots[-1].operand
    while flow.is_spikes(end):
        call = flow.calls[flow.lineage(end).maker]
        if call.position in flow.credited:
            return False
        if call.name not in MOVES:
            break
        end = call.signals[-1]
    last = series.size[0] - 1 - series.arrival
    before, now = (reach(flow, series.last_sample(max(0, step)), lambda _: True, [])[1] for step in (last - 1, last))
    return len(now) > len(before)


def has_route(flow: Flow, ends: list[Snapshot], sources: list[Snapshot], *, through_spikes: bool = True) -> bool:
    """Whether any slope can get from `ends` back to `sources`."""
    strengths, _ = reach(flow, ones_at(ends), lambda _: not through_spikes, sources)
    return any(map(Tensor.any, strengths))


def looks_ahead(flow: Flow, series: Series, source: Series) -> bool:
    """Whether the first step of `series` depends on later steps of the input, as after a convolution over time."""
    strengths, _ = reach(flow, series.last_sample(0), lambda _: False, source.snapshots)
    return bool(source.gather(strengths)[series.arrival + 1 :].any())
