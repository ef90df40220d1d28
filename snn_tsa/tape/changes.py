"""Changes to a run by which a layer passes on other spikes than it fired. Its own resets still follow those."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from snn_tsa.tape.entries import Call, Operand
from snn_tsa.tape.layers import Circuit
from snn_tsa.tape.log import Change
from snn_tsa.tape.passes import Shadow
from snn_tsa.tape.torch_internals import schema_of, tree_map


def changes_to_spikes(circuit: Circuit, kept: Mapping[str, Any], sent: Mapping[str, Any]) -> dict[int, Change]:
    """Some layers pass on only the spikes of the neurons that are `kept`, or else those `sent` [time, batch, ...]."""
    edits: dict[Call, dict[Operand, Any]] = defaultdict(dict)
    flow = circuit.flow
    for name, layer in circuit.layers.items():
        if name not in kept and name not in sent:
            continue
        inner = circuit.feedback.inner
        held_back = Shadow(flow.dtype)  # A Shadow's zeros leave a storage's other cells as they are.
        added = Shadow(flow.dtype)
        given = {held_back: 1, added: sent[name]} if name in sent else {held_back: 1 - kept[name], added: 0}
        as_tensor = partial(torch.as_tensor, dtype=flow.dtype, device=layer.spikes.first.device)
        by_step = {shadow: layer.spikes.scatter(as_tensor(given[shadow]).expand(layer.spikes.size)) for shadow in given}
        starts = [crossing.position for crossing in layer.crossings]
        own = set(starts)
        snapshots = {position - 1: operand for position, operand in layer.spikes.snapshots}
        for position, call in enumerate(flow.entries):
            fired = snapshots.get(position)
            if isinstance(call, Call) and inner.get(position, 0) & layer.sites:
                result = call.result
                if flow.lineage(result).made_of & layer.sites and result.shape == layer.spikes.first.shape:
                    fired = result  # It is the spikes again, in another form.
            elif isinstance(call, Call) and position not in own:
                for operand in call.signals:
                    if operand.key in added.cells:
                        edits[call][operand] = partial(_edited, held_back.read(operand), added.read(operand))
            for shadow, steps in by_step.items():
                if fired:
                    shadow.take(fired)
                    shadow.add(fired, steps[bisect(starts, position) - 1])
                elif isinstance(call, Call) and call.results:
                    shadow.take(call.result)
    return {call.number: partial(_changed, tree_map(each.get, call.args)) for call, each in edits.items()}


def _edited(held_back: Any, spikes: Any, fired: Any) -> Tensor:
    return (fired * (1 - held_back) + spikes).to(fired.dtype)


def _changed(edits: list[Any], func: Any, *args: Any, **kwargs: Any) -> Any:
    """`func` on arguments of which some are edited first."""
    edited = tree_map(lambda edit, value: edit(value) if isinstance(edit, partial) else value, edits, list(args))
    if schema_of(func).is_mutable and edited[0] is not args[0]:
        edited[0] = args[0].copy_(edited[0])
    return func(*edited, **kwargs)
