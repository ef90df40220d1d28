"""A pass back over a tape under one of our rules for spikes."""

from collections.abc import Callable, Mapping
from math import ceil, log
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snn_tsa.tape.contributions import GammaBackward
from snn_tsa.tape.entries import Call, Mark, calls_in, is_signal
from snn_tsa.tape.flow import Crossing, Flow, threshold_of
from snn_tsa.tape.layers import Series, SpikingLayer
from snn_tsa.tape.log import without_collection
from snn_tsa.tape.passes import Backward, Feedback
from snn_tsa.tape.rules import GRADIENT, PATH, Context, Gains, NoRule, times
from snn_tsa.values.network.spikes import SpikeRule, loop_factor, surrogate_gain

ALWAYS_LINEAR = {"add", "sub", "rsub", "mul", "mm", "bmm", "cat", "stack"}


@without_collection()
def carried_back(
    flow: Flow,
    layers: Mapping[str, SpikingLayer],
    feedback: Feedback,
    seeds: list[tuple[Series, Tensor]],
    rule: SpikeRule,
    origin: Series,
) -> tuple[Tensor, np.ndarray]:
    """The slopes of `sum(series * slopes)` over `seeds` by `origin`, and on paths each sample's residual."""
    batch = origin.size[1]

    def passed(factors: np.ndarray) -> tuple[Tensor, Tensor]:
        """The slopes and the remainders, with a factor on each sample's seeds."""
        backward = _seeded(flow, layers, feedback, seeds, rule, factors)
        found = backward.collect(origin.marks, stop=not rule.surrogate)
        backward.run()
        return origin.gather(found), torch.cat(backward.remainders or [torch.zeros(0)])

    slopes, remainders = passed(np.ones(batch))
    return slopes, _by_sample(remainders, lambda factors: passed(factors)[1], batch)


@without_collection()
def carried_to_layers(
    flow: Flow,
    layers: Mapping[str, SpikingLayer],
    feedback: Feedback,
    seeds: list[tuple[Series, Tensor]],
    rule: SpikeRule,
) -> dict[str, Tensor]:
    """The slopes of `carried_back` by each layer's spikes, from one pass over a network without loops.

    That pass goes on through each layer, so on paths a spike also gets slopes from its own reset. Those are taken off.
    """
    backward = _seeded(flow, layers, feedback, seeds, rule, np.ones(seeds[0][1].shape[1]))
    resets = {position: call for position, call in calls_in(flow.entries).items() if position in feedback.resets}
    of_resets = Backward(flow, PATH)
    on_sums = backward.collect(Mark(position + 1, call.results[0]) for position, call in resets.items())
    totals = {name: backward.collect(layer.spikes.marks) for name, layer in layers.items()}
    backward.run()
    for (position, call), slopes in zip(resets.items(), on_sums, strict=True):
        term, form = feedback.resets[position], Context(flow, PATH).form(position, call)
        if isinstance(form, Gains) and not rule.surrogate:
            of_resets.add(Mark(position, term), slopes * dict(form.terms).get(term, 0))
    own = {name: of_resets.collect(layer.spikes.marks, stop=True) for name, layer in layers.items()}
    of_resets.run()
    return {
        name: layer.spikes.gather(list(map(torch.sub, totals.pop(name), own[name]))) for name, layer in layers.items()
    }


def _seeded(
    flow: Flow,
    layers: Mapping[str, SpikingLayer],
    feedback: Feedback,
    seeds: list[tuple[Series, Tensor]],
    rule: SpikeRule,
    factors: np.ndarray,
) -> Backward:
    """A pass that is ready to run under `rule`, with `factors` on each sample's `seeds`."""
    tamed, spikes = np.any(rule.tamed), _Spikes(flow, layers, rule, len(factors))
    if tamed and rule.surrogate:
        feedback = feedback._replace(loops=feedback.loops | feedback.adaptive)
    else:
        feedback = feedback._replace(loops=feedback.loops if tamed else set(), resets={})
    kind = GammaBackward if rule.gammas else Backward
    backward = kind(flow, GRADIENT if rule.surrogate else PATH, spikes.form, feedback, spikes.loop_factor)
    if isinstance(backward, GammaBackward):
        backward.strengthen({layers[name]: gamma for name, gamma in rule.gammas.items()})
    for series, slopes in seeds:
        scaled = slopes.to(flow.dtype) * slopes.new_tensor(factors, dtype=flow.dtype)[:, None]
        for mark, part in zip(series.marks, series.scatter(scaled), strict=True):
            backward.add(mark, part)
    return backward


def _by_sample(remainders: Tensor, scaled: Callable[[np.ndarray], Tensor], batch: int) -> np.ndarray:
    """The sum of `remainders` for each sample, though their tensors may hold the samples in any order.

    `scaled` gives them again with a factor on each sample. A power of two changes no rounding, so the factor that a
    cell then shows is exact. Each such pass tells one hexadecimal digit of every cell's sample.
    """
    if not (cells := remainders != 0).any():
        return np.zeros(batch)
    remainders, samples = remainders[cells], torch.zeros_like(remainders[cells])
    for unit in (16**digit for digit in range(ceil(log(batch, 16)))):
        digits = np.arange(batch) // unit % 16
        samples += unit * (scaled(2.0**digits)[cells] / remainders).log2().round().nan_to_num()
    return np.bincount(samples.clamp(0, batch - 1).long().numpy(force=True), remainders.numpy(force=True), batch)


class _Spikes:
    """The linear form of each crossing, by the rules of `spikes.py`."""

    def __init__(self, flow: Flow, layers: Mapping[str, SpikingLayer], rule: SpikeRule, batch: int) -> None:
        self._flow, self._rule = flow, rule
        self._loop_shares = np.broadcast_to(rule.tamed, batch) * rule.loop_share
        self._layers = {crossing: layer for layer in layers.values() for crossing in layer.crossings}
        self._bounds: dict[SpikingLayer, Any] = dict.fromkeys(layers.values(), 0.0)

    def form(self, crossing: Crossing) -> Gains:
        rule, dtype, layer = self._rule, self._flow.dtype, self._layers.get(crossing)
        if rule.surrogate and not layer and not (self._flow.sending | self._flow.returned) >> crossing.site & 1:
            return Gains([])  # It is a reset or a mask, which a surrogate gradient takes for a constant.
        membrane = crossing.membrane.operand
        values, threshold = membrane.values.to(dtype), threshold_of(crossing).to(dtype)
        tamed = layer and self._loop_shares.any()
        scale: Any
        if layer and tamed:
            series = layer.potentials.one_mark
            scale = series.scatter(rule.scales(*(series.gather([x.expand_as(values)]) for x in (values, threshold))))[0]
        elif rule.surrogate:
            scale = 1.0 if layer else torch.where(threshold != 0, threshold.abs(), 1)
        else:
            scale = 0.0
        u, threshold = times(values, crossing.sign), times(threshold, crossing.sign)
        height = crossing.peak - crossing.rest
        if rule.surrogate:
            gain = surrogate_gain(u.minimum(threshold) if crossing.counts else u, threshold, scale)
            gain = times(gain, crossing.sign * height)
            return Gains([(membrane, gain), *((part, -gain) for part in crossing.thresholds if is_signal(part))])
        fired = crossing.spikes.operand.values
        above_rest = fired.to(dtype) - crossing.rest if crossing.rest else fired
        gain, direction = u.clamp_min(scale), 1 if height > 0 else -1
        torch.div(times(above_rest, direction), gain, out=gain).nan_to_num_(0, 0, 0).clamp_min_(0)
        if (layer.crossings[0] if layer else crossing).thresholds and not (threshold > 0).all():
            gain *= (threshold > 0) & (u > 0)  # Such a spike needs no input, and counts as a bias.
        gain = times(gain, crossing.sign * direction)
        withheld = torch.where(gain != 0, above_rest.to(dtype) - gain * values, 0) if tamed else None
        return Gains([(membrane, gain)], remainder=withheld)

    def loop_factor(self, crossing: Crossing, slopes: Tensor, looped: Tensor) -> Tensor | None:
        """The factor on the part of a crossing's `slopes` that came around a loop."""
        if (layer := self._layers.get(crossing)) is None:
            return None
        shares = self._loop_shares
        parts: list[Any] = [part.reshape(len(shares), -1).norm(dim=1) for part in (slopes - looped, looped)]
        parts.append(slopes.new_tensor(shares))
        direct, around, share = (part.numpy() for part in parts) if slopes.is_cpu else parts  # NumPy starts faster.
        factor, self._bounds[layer] = loop_factor(direct, around, self._bounds[layer], share)
        factor = torch.as_tensor(factor * (share > 0) + (share == 0), dtype=slopes.dtype)[:, None]  # 1 if untamed.
        return factor.expand(-1, slopes.numel() // len(shares)).reshape(slopes.shape)


def first_without_rule(flow: Flow, ends: list[Series]) -> Call | None:
    """An operation on the way to `ends` that cannot be followed on paths, if there is one."""
    context = Context(flow, PATH)
    needed, ruled = {mark.operand.key for series in ends for mark in series.marks}, set[str]()
    for position, call in reversed(calls_in(flow.entries).items()):
        if not any(result.key in needed for result in call.results):
            continue
        operands = flow.credited.get(position) or call.signals
        if crossing := flow.crossings.get(position):
            operands = [crossing.membrane.operand]
        elif call.name not in ALWAYS_LINEAR and (call.name not in ruled or len(call.signals) > 1):
            try:
                form = context.form(position, call)
            except NoRule:
                return call
            ruled.add(call.name)
            operands = [operand for operand, _ in form.terms] if isinstance(form, Gains) else form.operands
        needed.update(operand.key for operand in operands if is_signal(operand))
    return None
