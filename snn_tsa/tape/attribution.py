"""A pass back over a tape under one of our rules for spikes, with the shares that belong to no input."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snn_tsa.tape.flow import Crossing, Flow, is_signal, threshold_of
from snn_tsa.tape.layers import Series, SpikingLayer
from snn_tsa.tape.log import Call, without_collection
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
    hidden: bool,
) -> tuple[Tensor, np.ndarray, np.ndarray]:
    """The slopes of `sum(series * slopes)` over `seeds` by `origin`, and on paths the bias share and the residual.

    A `hidden` origin is a layer's spikes. On paths they count as inputs, and the real input as a bias.
    """
    dtype, batch, tamed = flow.dtype, origin.values.shape[1], np.any(rule.tamed)
    if tamed and rule.surrogate:
        feedback = feedback._replace(loops=feedback.loops | feedback.adaptive)
    else:
        feedback = feedback._replace(loops=feedback.loops if tamed else set(), resets={})
    spikes = _Spikes(flow, layers, rule, batch)
    backward = Backward(flow, GRADIENT if rule.surrogate else PATH, spikes.form, feedback, spikes.loop_factor)
    for series, slopes in seeds:
        for mark, part in zip(series.marks, series.scatter(slopes.to(dtype)), strict=True):
            backward.add(mark, part)
    found = backward.collect(origin.marks, stop=not rule.surrogate)
    backward.run()
    shares = np.zeros((2, batch))
    for share, remainders in zip(shares, (False, True), strict=True) if not rule.surrogate else ():
        marks = [mark for series, _ in seeds for mark in series.marks]
        parts = backward.shares(marks, remainders=remainders, with_input=hidden)
        for series, slopes in seeds if parts else ():
            values, parts = series.gather(parts[: len(series.marks)]), parts[len(series.marks) :]  # type: ignore[index]
            share += (values.reshape(slopes.shape) * slopes).sum((0, 2), dtype=torch.float64).numpy(force=True)
    return origin.gather(found), shares[0], shares[1]


class _Spikes:
    """The linear form of each crossing. A layer's gains are computed for all of its steps at once."""

    def __init__(self, flow: Flow, layers: Mapping[str, SpikingLayer], rule: SpikeRule, batch: int) -> None:
        self._flow, self._rule, dtype = flow, rule, flow.dtype
        self._loop_shares = np.broadcast_to(rule.tamed, batch) * rule.loop_share
        self._gains: dict[Crossing, tuple[Tensor, str]] = {}
        self._caused: set[str] = set()
        """The layers in which only an input can cause a spike."""
        self._bounds: dict[str, Any] = dict.fromkeys(layers, 0.0)
        for name, layer in layers.items():
            u = layer.potentials.values.to(dtype)
            scale = rule.scales(u, layer.thresholds.to(dtype))
            gains = self._gain(layer.crossings[0], u, layer.thresholds, lambda layer=layer: layer.fired, scale)  # type: ignore[misc]
            first = layer.crossings[0]
            if not (rule.surrogate or first.rest or first.counts) and first.sign > 0 and layer.thresholds.min() > 0:
                self._caused.add(name)
            self._gains |= {c: (g, name) for c, g in zip(layer.crossings, layer.potentials.scatter(gains), strict=True)}

    def _gain(
        self, crossing: Crossing, u: Tensor, threshold: Tensor, fired: Callable[[], Tensor], scale: Any
    ) -> Tensor:
        """The rules of `spikes.py`, for any kind of crossing."""
        if crossing.sign < 0:
            u, threshold = -u, -threshold
        height = crossing.peak - crossing.rest
        if self._rule.surrogate:
            gain = surrogate_gain(u.minimum(threshold) if crossing.counts else u, threshold, scale)
        else:
            spikes = (fired() - crossing.rest) / height if crossing.rest else fired()
            gain = (spikes / u.clamp_min(scale)).nan_to_num_(0, 0, 0).clamp_min_(0)
            if crossing.thresholds and not (threshold > 0).all():
                gain *= (threshold > 0) & (u > 0)
        return times(gain, crossing.sign * height)

    def form(self, crossing: Crossing) -> Gains:
        membrane, spikes = crossing.membrane.operand, partial(crossing.spikes.operand.values.to, self._flow.dtype)
        gain, name = self._gains.get(crossing, (None, None))
        if gain is None:
            if self._rule.surrogate and not (self._flow.sending | self._flow.returned) >> crossing.site & 1:
                return Gains([])  # It is a reset or a mask, which a surrogate gradient takes for a constant.
            threshold = threshold_of(crossing)
            width = torch.where(threshold != 0, threshold.abs(), 1) if self._rule.surrogate else 0.0
            gain = self._gain(crossing, membrane.values, threshold, spikes, width)
        if self._rule.surrogate:
            return Gains([(membrane, gain), *((part, -gain) for part in crossing.thresholds if is_signal(part))])

        def uncaused() -> Tensor:
            return torch.where(gain != 0, crossing.rest, spikes())

        def withheld() -> Tensor:
            return spikes() - uncaused() - gain * membrane.values

        constant = None if name in self._caused else uncaused
        return Gains([(membrane, gain)], constant, withheld if self._loop_shares.any() else None)

    def loop_factor(self, crossing: Crossing, slopes: Tensor, looped: Tensor) -> Tensor | None:
        """The factor on the part of a crossing's `slopes` that came around a loop."""
        if crossing not in self._gains:
            return None
        name, shares = self._gains[crossing][1], self._loop_shares
        parts: list[Any] = [part.reshape(len(shares), -1).norm(dim=1) for part in (slopes - looped, looped)]
        parts.append(slopes.new_tensor(shares))
        direct, around, share = (part.numpy() for part in parts) if slopes.is_cpu else parts  # NumPy starts faster.
        factor, self._bounds[name] = loop_factor(direct, around, self._bounds[name], share)
        factor = torch.as_tensor(factor * (share > 0) + (share == 0), dtype=slopes.dtype)[:, None]
        return factor.expand(-1, slopes.numel() // len(shares)).reshape(slopes.shape)


def first_without_rule(flow: Flow, ends: list[Series]) -> Call | None:
    """An operation on the way to `ends` that cannot be followed on paths, if there is one."""
    context = Context(flow, PATH)
    needed, ruled = {mark.operand.key for series in ends for mark in series.marks}, set[str]()
    for position in reversed(range(len(flow.entries))):
        call = flow.entries[position]
        if type(call) is not Call or not any(result.key in needed for result in call.results):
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
