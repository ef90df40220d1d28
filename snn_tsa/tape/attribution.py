"""A pass back over a tape under one of our rules for spikes."""

import numpy as np
import torch
from torch import Tensor

from snn_tsa.tape.contributions import GammaBackward
from snn_tsa.tape.entries import Call, is_signal
from snn_tsa.tape.flow import Flow
from snn_tsa.tape.layers import Circuit, Series
from snn_tsa.tape.log import without_collection
from snn_tsa.tape.passes import Backward, Seed, SpikingBackward
from snn_tsa.tape.rules import PATH, Context, Gains, NoRule
from snn_tsa.values.network.spikes import SpikeRule


@without_collection()
def carried_back(circuit: Circuit, seeds: list[Seed], rule: SpikeRule, origin: Series) -> tuple[Tensor, np.ndarray]:
    """The slopes of `sum(series * slopes)` over `seeds` by `origin`, and on paths each sample's residual.

    That is the sum of its remainders, whose tensors may hold the samples in any order. So the pass is repeated with a
    factor on each sample. A power of two changes no rounding, so the factor that a cell then shows is exact. Each
    such pass tells one hexadecimal digit of every cell's sample.
    """
    batch = origin.size[1]

    def passed(factors: np.ndarray) -> tuple[Tensor, Tensor]:
        """The slopes and the remainders, with a factor on each sample's seeds."""
        scaled = [(series, slopes * slopes.new_tensor(factors)[:, None]) for series, slopes in seeds]
        backward = _kind_for(rule)(circuit, scaled, rule)
        (found,) = backward.run(origin.snapshots, stop=not rule.surrogate)
        return origin.gather(found), torch.cat(backward.remainders or [torch.zeros(0)])

    slopes, remainders = passed(np.ones(batch))
    cells = remainders != 0
    remainders = remainders[cells]
    samples = torch.zeros_like(remainders)
    unit = 1
    while unit < batch and cells.any():
        _, scaled = passed(2.0 ** (np.arange(batch) // unit % 16))
        samples += unit * (scaled[cells] / remainders).log2().round().nan_to_num()
        unit *= 16
    samples = samples.clamp(0, batch - 1).long()
    return slopes, np.bincount(samples.numpy(force=True), remainders.numpy(force=True), batch)


@without_collection()
def carried_to_layers(circuit: Circuit, seeds: list[Seed], rule: SpikeRule) -> dict[str, Tensor]:
    """The slopes of `carried_back` by each layer's spikes, from one pass over a network without loops.

    That pass goes on through each layer, so on paths a spike also gets slopes from its own reset. Those are taken off.
    """
    ends = [layer.spikes.snapshots for layer in circuit.layers.values()]
    backward = _kind_for(rule)(circuit, seeds, rule)
    backward.of_resets = []
    whole = backward.run(*ends, stop=False)
    of_resets = Backward(circuit.flow, backward.of_resets).run(*ends)
    return {
        name: layer.spikes.gather(list(map(torch.sub, whole.pop(0), of_resets.pop(0))))
        for name, layer in circuit.layers.items()
    }


def _kind_for(rule: SpikeRule) -> type[SpikingBackward]:
    return GammaBackward if rule.gammas else SpikingBackward


def call_without_rule(flow: Flow, ends: list[Series]) -> Call | None:
    """An operation on the way to `ends` that cannot be followed on paths, if there is one.

    It walks back from `ends`. Once an operation of one signal has shown a rule, its name is not tried again.
    """
    context = Context(flow, PATH)
    needed = {snapshot.operand.key for series in ends for snapshot in series.snapshots}
    ruled = set[str]()
    for call in flow.giving(needed, len(flow.entries)):
        operands = call.signals
        if crossing := flow.crossings.get(call.position):
            operands = [crossing.membrane.operand]
        elif call.name not in ruled or len(operands) > 1:
            try:
                form = context.form(call)
            except NoRule:
                return call
            ruled.add(call.name)
            operands = [operand for operand, _ in form.terms] if isinstance(form, Gains) else form.operands
        needed.update(operand.key for operand in operands if is_signal(operand))
    return None
