"""Changes to a run by which a layer passes on other spikes than it fired. Its own resets still follow those."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import Tensor

from snn_tsa.tape.entries import Call, Operand, substituted
from snn_tsa.tape.layers import Circuit, SpikingLayer
from snn_tsa.tape.log import Change
from snn_tsa.tape.passes import Shadow
from snn_tsa.tape.torch_internals import schema_of, tree_map


def changes_to_spikes(circuit: Circuit, layers: Mapping[SpikingLayer, tuple[Tensor, Tensor]]) -> dict[int, Change]:
    """Each of the `layers` has a mask and spikes, [time, batch, ...], and passes on `mask * fired + spikes`."""
    edits: dict[Call, dict[Operand, Any]] = defaultdict(dict)
    flow = circuit.flow
    inner = circuit.feedback.inner
    for layer, (mask, spikes) in layers.items():
        given = 1 - mask.to(flow.dtype), spikes  # Zeros then leave the other cells of a storage as they are.
        parts = [layer.spikes.scatter(values.expand(layer.spikes.size)) for values in given]
        starts = [crossing.position for crossing in layer.crossings]
        own = set(starts)
        shadows = [Shadow(flow.dtype) for _ in given]
        snapshots = {position - 1: operand for position, operand in layer.spikes.snapshots}
        for position, call in enumerate(flow.entries):
            fired = snapshots.get(position)
            if isinstance(call, Call) and inner.get(position, 0) & layer.sites:
                result = call.result  # It may be the spikes again, in another form.
                is_own = flow.lineage(result).made_of & layer.sites
                fired = result if is_own and result.shape == parts[0][0].shape else fired
            elif isinstance(call, Call) and position not in own:
                for operand in (operand for operand in call.signals if operand.key in shadows[0].cells):
                    edits[call][operand] = partial(_edited, *(shadow.read(operand) for shadow in shadows))
            for shadow, steps in zip(shadows, parts, strict=True):
                if fired:
                    shadow.take(fired)
                    shadow.add(fired, steps[bisect(starts, position) - 1])
                elif isinstance(call, Call) and call.results:
                    shadow.take(call.result)
    return {call.number: partial(_changed, substituted(each.get, call.args)) for call, each in edits.items()}


def _edited(held_back: Any, spikes: Any, fired: Any) -> Tensor:
    return (fired * (1 - held_back) + spikes).to(fired.dtype)


def _changed(edits: list[Any], func: Any, *args: Any, **kwargs: Any) -> Any:
    """`func` on arguments of which some are edited first."""
    edited = tree_map(lambda edit, value: edit(value) if isinstance(edit, partial) else value, edits, list(args))
    if schema_of(func).is_mutable and edited[0] is not args[0]:
        edited[0] = args[0].copy_(edited[0])
    return func(*edited, **kwargs)
