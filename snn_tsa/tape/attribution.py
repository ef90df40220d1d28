"""A pass back over a tape under one of our rules for spikes."""

from collections.abc import Callable, Mapping
from math import ceil, log
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snn_tsa.tape.entries import Call, calls_in, is_signal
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
    batch, tamed = origin.size[1], np.any(rule.tamed)
    if tamed and rule.surrogate:
        feedback = feedback._replace(loops=feedback.loops | feedback.adaptive)
    else:
        feedback = feedback._replace(loops=feedback.loops if tamed else set(), resets={})

    def passed(factors: np.ndarray) -> tuple[Tensor, Tensor]:
        """The slopes and the remainders, with a factor on each sample's seeds."""
        spikes = _Spikes(flow, layers, rule, batch)
        backward = Backward(flow, GRADIENT if rule.surrogate else PATH, spikes.form, feedback, spikes.loop_factor)
        for series, slopes in seeds:
            scaled = slopes.to(flow.dtype) * slopes.new_tensor(factors, dtype=flow.dtype)[:, None]
            for mark, part in zip(series.marks, series.scatter(scaled), strict=True):
                backward.add(mark, part)
        found = backward.collect(origin.marks, stop=not rule.surrogate)
        backward.run()
        return origin.gather(found), torch.cat(backward.remainders or [torch.zeros(0)])

    slopes, remainders = passed(np.ones(batch))
    return slopes, _by_sample(remainders, lambda factors: passed(factors)[1], batch)


def _by_sample(remainders: Tensor, scaled: Callable[[np.ndarray], Tensor], batch: int) -> np.ndarray:
    """The sum of `remainders` for each sample, though their tensors may hold the samples in any order.

    `scaled` gives them again with a factor on each sample. A power of two changes no rounding, so the factor that a
    cell then shows is exact. Each such pass tells one hexadecimal digit of every cell's sample.
    """
    if not (cells := remainders != 0).any():
        return np.zeros(batch)
    remainders, samples = remainders[cells], torch.zeros_like(remainders[cells])
    for unit in 16 ** np.arange(ceil(log(batch, 16))):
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
