"""What TSA needs from a tape: the connections between layers within one step, and each layer's decay."""

from bisect import bisect
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from snn_tsa.tape.elementwise import SUMS, is_cellwise
from snn_tsa.tape.entries import Call, Mark, Operand, is_signal, values_of
from snn_tsa.tape.flow import Flow
from snn_tsa.tape.layers import Series, SpikingLayer
from snn_tsa.tape.log import WEIGHTED
from snn_tsa.tape.passes import Backward, reach
from snn_tsa.tape.rules import PATH, UNWEIGHTED

LONGEST_RESPONSE = 20


def same_step(
    flow: Flow,
    layers: Mapping[str, SpikingLayer],
    receiver: SpikingLayer | Series,
    received: Tensor,
    sources: Mapping[str, Series],
    at: np.ndarray,
    weighted: bool,
) -> dict[str, Tensor]:
    """Take `received` [time, batch, ...] from the input of a layer, or from a head, back to each of `sources`."""
    backward = Backward(flow, PATH if weighted else UNWEIGHTED)
    if isinstance(receiver, Series):
        if receiver.size[0] != len(received):  # These are scores, which have taken in all steps.
            received = received[:1].expand(receiver.size[0], *received.shape[1:])
        elif integrates(flow, receiver):
            received = received * torch.from_numpy(np.arange(len(received))[:, None, None] == at[:, None]).to(received)
        _seed(backward, receiver, received)
    elif currents := currents_of(flow, receiver):
        _seed(backward, currents, received)
    else:
        parts = receiver.potentials.scatter(received.to(flow.dtype))
        for step, mark in inflows_of(flow, receiver) or enumerate(receiver.potentials.marks):
            backward.add(mark, parts[step])
    found = {name: backward.collect(series.marks, stop=True) for name, series in sources.items()}
    for layer in layers.values():
        backward.collect(layer.spikes.marks, stop=True)
    backward.run()
    return {name: sources[name].gather(slopes) for name, slopes in found.items()}


def decay_of(flow: Flow, layer: SpikingLayer) -> Tensor:
    """How much of its membrane each neuron keeps in a step without a reset.

    Where the membrane is made anew at each step, as in snnTorch's Alpha, it is the rate at which a response dies away.
    """
    potentials, backward = layer.potentials, Backward(flow, PATH)
    ones = torch.ones_like(potentials.values, dtype=backward.slopes.dtype)
    kept = _seed(backward, potentials, ones, apart=True)
    backward.run()
    decay, currents = potentials.gather(kept).amax((0, 1)), currents_of(flow, layer)
    if decay.any() or len(ones) < 3 or not currents:
        return decay
    backward = Backward(flow, PATH)
    ones[:-1] = 0
    _seed(backward, potentials, ones)
    slopes = backward.collect(currents.marks, stop=True)
    backward.run()
    response = currents.gather(slopes)[-LONGEST_RESPONSE:].abs().amax(1)
    seen = response > 1e-4 * response.amax(0)  # A reset may cut the response short.
    ratios = torch.where(seen[:-1] & seen[1:], response[:-1] / response[1:], 1)
    return ratios.gather(0, seen[:-1].int().argmax(0, keepdim=True))[0].clamp(max=1)


def _seed(backward: Backward, series: Series, slopes: Tensor, *, apart: bool = False) -> list[Tensor]:
    """Start a pass at `series`. With its steps kept `apart`, the result fills with what each gets from the next."""
    from_later = backward.collect(series.marks, stop=True) if apart else []
    for mark, part in zip(series.marks, series.scatter(slopes.to(backward.slopes.dtype)), strict=True):
        backward.add(mark, part, last=apart)
    return from_later


def currents_of(flow: Flow, layer: SpikingLayer) -> Series | None:
    """What a module of neurons takes, unless it applies weights to that first."""
    marks = [Mark(visit.start, visit.taken) for visit in layer.visits.values() if visit.taken]
    if [mark.operand.place.shape for mark in marks] != [mark.operand.place.shape for mark in layer.spikes.marks]:
        return None
    end, visit = next(iter(layer.visits.items()))
    weighs = any(isinstance(entry, Call) and entry.name in WEIGHTED for entry in flow.entries[visit.start : end])
    return None if weighs and len(layer.crossings) > 1 else replace(layer.spikes, marks=marks)


def inflows_of(flow: Flow, layer: SpikingLayer) -> list[tuple[int, Mark]]:
    """The currents of a layer that is lines of code: the terms that its sums take from outside, each with its step."""
    positions, size = (
        [crossing.position for crossing in layer.crossings],
        layer.potentials.marks[0].operand.place.numel(),
    )
    waiting = [mark.operand for mark in layer.potentials.marks]
    sums: dict[int, Call] = {}

    def sum_behind(operand: Operand) -> tuple[int, Call] | None:
        """The sum with a state, or with its zeros at the first step, of which `operand` is an elementwise function."""
        while (call := flow.maker(operand)) and is_cellwise(call) and operand.place.numel() == size:
            position = flow.fact(operand).maker
            if call.name in SUMS and all(
                is_signal(x) or not torch.as_tensor(values_of(x)).any() for x in call.args[:2]
            ):
                return position, call
            if position in flow.crossings:
                break
            operand = (flow.credited.get(position) or call.signals)[0]
        return None

    found = []
    while waiting:
        if (behind := sum_behind(waiting.pop())) and behind[0] not in sums:
            position, sums[position] = behind
            waiting += behind[1].signals
            outside = (x for x in behind[1].signals if x.place.numel() == size and not sum_behind(x))
            found += [(bisect(positions, position), Mark(position, operand)) for operand in outside]
    return [(step, mark) for step, mark in found if step < len(positions)]


def integrates(flow: Flow, series: Series) -> bool:
    """Whether a head keeps something from step to step, as neurons without a threshold do. A mere delay does not."""
    last = series.size[0] - 1 - series.arrival
    before, now = (len(reach(flow, series.last_sample(max(0, step)), lambda _: True)[1]) for step in (last - 1, last))
    return now > before


def has_route(flow: Flow, series: Series, source: Series) -> bool:
    """Whether any slope can get from `series` back to `source`."""
    seeds = zip(series.marks, series.scatter(torch.ones_like(series.values, dtype=torch.float32)), strict=True)
    return any(bool(strengths.any()) for strengths in reach(flow, seeds, lambda _: False, source.marks)[0])


def looks_ahead(flow: Flow, series: Series, source: Series) -> bool:
    """Whether the first step of `series` depends on later steps of the input, as after a convolution over time."""
    strengths, _ = reach(flow, series.last_sample(0), lambda _: False, source.marks)
    return bool(source.gather(strengths)[series.arrival + 1 :].any())
