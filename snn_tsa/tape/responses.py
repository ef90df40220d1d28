"""What TSA needs from a tape: the connections between layers within one step, and each layer's decay."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from snn_tsa.tape.flow import Flow, Mark
from snn_tsa.tape.layers import Series, SpikingLayer
from snn_tsa.tape.log import WEIGHTED, Call
from snn_tsa.tape.passes import Backward, inputs_of, reach
from snn_tsa.tape.rules import PATH, UNWEIGHTED, Gains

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
    backward = _without_spikes(flow, PATH if weighted else UNWEIGHTED)
    if isinstance(receiver, Series):
        if len(receiver.values) != len(received):  # These are scores, which have taken in all steps.
            received = received[:1].expand(len(receiver.values), *received.shape[1:])
        elif integrates(flow, receiver):
            received = received * torch.from_numpy(np.arange(len(received))[:, None, None] == at[:, None]).to(received)
        _seed(backward, receiver, received)
    elif currents := _currents(flow, receiver):
        _seed(backward, currents, received)
    else:  # The module has weights of its own, so the relevance starts at its membranes.
        _seed(backward, receiver.potentials, received, apart=True)
    found = {name: backward.collect(series.marks, stop=True) for name, series in sources.items()}
    for layer in layers.values():
        backward.collect(layer.spikes.marks, stop=True)
    backward.run()
    return {name: sources[name].gather(slopes) for name, slopes in found.items()}


def decay_of(flow: Flow, layer: SpikingLayer) -> Tensor:
    """How much of its membrane each neuron keeps in a step without a reset.

    Where the membrane is made anew at each step, as in snnTorch's Alpha, it is the rate at which a response dies away.
    """
    potentials, backward = layer.potentials, _without_spikes(flow, PATH)
    ones = torch.ones_like(potentials.values, dtype=backward.slopes.dtype)
    kept = _seed(backward, potentials, ones, apart=True)
    backward.run()
    decay, currents = potentials.gather(kept).amax((0, 1)), _currents(flow, layer)
    if decay.any() or len(ones) < 3 or not currents:
        return decay
    backward = _without_spikes(flow, PATH)
    ones[:-1] = 0
    _seed(backward, potentials, ones)
    slopes = backward.collect(currents.marks, stop=True)
    backward.run()
    response = currents.gather(slopes)[-LONGEST_RESPONSE:].abs().amax(1)
    seen = response > 1e-4 * response.amax(0)  # A reset may cut the response short.
    ratios = torch.where(seen[:-1] & seen[1:], response[:-1] / response[1:], 1)
    return ratios.gather(0, seen[:-1].int().argmax(0, keepdim=True))[0].clamp(max=1)


def _without_spikes(flow: Flow, rule: str) -> Backward:
    return Backward(flow, rule, inputs_of(flow)[0].operand.place.dtype, lambda _: Gains([]))


def _seed(backward: Backward, series: Series, slopes: Tensor, *, apart: bool = False) -> list[Tensor]:
    """Start a pass at `series`. With its steps kept `apart`, the result fills with what each gets from the next."""
    from_later = backward.collect(series.marks, stop=True) if apart else []
    for mark, part in zip(series.marks, series.scatter(slopes.to(backward.slopes.dtype)), strict=True):
        backward.add(mark, part, last=apart)
    return from_later


def _currents(flow: Flow, layer: SpikingLayer) -> Series | None:
    """What a module of neurons takes, unless it applies weights to that first."""
    marks = [Mark(visit.start, visit.taken) for visit in layer.visits.values() if visit.taken]
    end, visit = next(iter(layer.visits.items()))
    inside = (entry for entry in flow.entries[visit.start : end] if isinstance(entry, Call))
    weighs = any(call.name in WEIGHTED and len(layer.crossings) > 1 for call in inside)
    alike = [mark.operand.place.shape for mark in marks] == [mark.operand.place.shape for mark in layer.spikes.marks]
    return Series(marks, layer.spikes.shape, layer.spikes.axes) if alike and not weighs else None


def integrates(flow: Flow, series: Series) -> bool:
    """Whether a head keeps something from step to step, as neurons without a threshold do. A mere delay does not."""
    last = len(series.values) - 1 - series.arrival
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
