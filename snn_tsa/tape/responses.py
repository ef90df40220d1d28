"""What TSA needs from a tape: the connections between layers within one step, and each layer's decay."""

from bisect import bisect
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from snn_tsa.tape.elementwise import SUMS, is_cellwise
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
    backward = Backward(flow, PATH if weighted else UNWEIGHTED)
    if isinstance(receiver, Series):
        if receiver.size[0] != len(received):  # These are scores, which have taken in all steps.
            received = received[:1]
        elif integrates(flow, receiver):
            received = received * torch.from_numpy(np.arange(len(received))[:, None, None] == at[:, None]).to(received)
        backward.add(receiver.seeds(received))
    else:
        parts = receiver.potentials.scatter(received)
        currents = currents_of(flow, receiver)
        inflows = enumerate(currents.snapshots) if currents else inflows_of(flow, receiver)
        backward.add((snapshot, parts[step]) for step, snapshot in inflows or enumerate(receiver.potentials.snapshots))
    found = {name: backward.collect(series.snapshots, stop=True) for name, series in sources.items()}
    for layer in circuit.layers.values():
        backward.collect(layer.spikes.snapshots, stop=True)
    backward.run()
    return {name: sources[name].gather(slopes) for name, slopes in found.items()}


def decay_of(flow: Flow, layer: SpikingLayer) -> Tensor:
    """How much of its membrane each neuron keeps in a step without a reset.

    Where the membrane is made anew at each step, as in snnTorch's Alpha, it is the rate at which a response dies away.
    """
    potentials = layer.potentials
    currents = currents_of(flow, layer)
    decay = potentials.gather(within_a_step(flow, layer, [])[0]).amax((0, 1))
    if decay.any() or potentials.size[0] < 3 or not currents:
        return decay
    backward = Backward(flow)
    last_step = decay.new_zeros(potentials.size)
    last_step[-1] = 1
    backward.add(potentials.seeds(last_step))
    slopes = backward.collect(currents.snapshots, stop=True)
    backward.run()
    response = currents.gather(slopes)[-LONGEST_RESPONSE:].abs().amax(1)
    seen = response > 1e-4 * response.amax(0)  # A reset may cut the response short.
    ratios = torch.where(seen[:-1] & seen[1:], response[:-1] / response[1:], 1)
    return ratios.gather(0, seen[:-1].int().argmax(0, keepdim=True))[0].clamp(max=1)


def within_a_step(flow: Flow, layer: SpikingLayer, inflows: list[Snapshot]) -> tuple[list[Tensor], list[Tensor]]:
    """The slopes of each step's membranes by those of the step before, and by the `inflows` of their own step."""
    backward = Backward(flow)
    snapshots = layer.potentials.snapshots
    slopes = backward.collect(snapshots, stop=True), backward.collect(inflows, stop=True)
    backward.add(ones_at(snapshots), last=True)
    backward.run()
    return slopes


def ones_at(snapshots: list[Snapshot]) -> Seeds:
    return [(snapshot, snapshot.operand.filled(1)) for snapshot in snapshots]


def currents_of(flow: Flow, layer: SpikingLayer) -> Series | None:
    """What a module of neurons takes, unless it applies weights to that first."""
    snapshots = [
        Snapshot(module_call.start, module_call.taken)
        for module_call in layer.module_calls.values()
        if module_call.taken
    ]
    if [snapshot.operand.shape for snapshot in snapshots] != [
        snapshot.operand.shape for snapshot in layer.spikes.snapshots
    ]:
        return None
    end, module_call = next(iter(layer.module_calls.items()))
    weighs = any(isinstance(entry, Call) and entry.name in WEIGHTED for entry in flow.entries[module_call.start : end])
    return None if weighs and len(layer.crossings) > 1 else replace(layer.spikes, snapshots=snapshots)


def inflows_of(flow: Flow, layer: SpikingLayer) -> list[tuple[int, Snapshot]]:
    """The currents of a layer that is lines of code: the terms that its sums take from outside, each with its step."""
    positions = [crossing.position for crossing in layer.crossings]
    size = layer.potentials.first.cells
    waiting = [snapshot.operand for snapshot in layer.potentials.snapshots]

    def sum_behind(operand: Operand) -> int | None:
        """The position of a sum with a state, or with its first zeros, of which `operand` is a cellwise function."""
        while (call := flow.maker(operand)) and is_cellwise(call) and operand.cells == size:
            position = flow.lineage(operand).maker
            if call.name in SUMS and all(is_signal(x) or is_zero(x) for x in call.args[:2]):
                return position
            if position in flow.crossings:
                break
            operand = (flow.credited.get(position) or call.signals)[0]
        return None

    found = []
    seen = set()
    while waiting:
        if (position := sum_behind(waiting.pop())) and position not in seen:
            seen.add(position)
            waiting += (terms := flow.calls[position].signals)
            outside = (x for x in terms if x.cells == size and not sum_behind(x))
            found += [(bisect(positions, position), Snapshot(position, operand)) for operand in outside]
    return [(step, snapshot) for step, snapshot in found if step < len(positions)]


def integrates(flow: Flow, series: Series) -> bool:
    """Whether a head keeps something from step to step, as neurons without a threshold do. A mere delay does not."""
    last = series.size[0] - 1 - series.arrival
    before, now = (len(reach(flow, series.last_sample(max(0, step)), lambda _: True)[1]) for step in (last - 1, last))
    return now > before


def has_route(flow: Flow, series: Series, source: Series) -> bool:
    """Whether any slope can get from `series` back to `source`."""
    return any(map(Tensor.any, reach(flow, ones_at(series.snapshots), lambda _: False, source.snapshots)[0]))


def looks_ahead(flow: Flow, series: Series, source: Series) -> bool:
    """Whether the first step of `series` depends on later steps of the input, as after a convolution over time."""
    strengths, _ = reach(flow, series.last_sample(0), lambda _: False, source.snapshots)
    return bool(source.gather(strengths)[series.arrival + 1 :].any())
