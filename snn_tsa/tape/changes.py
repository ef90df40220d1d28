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
    """Some layers pass on only the spikes of the neurons that are `kept`, or else those `sent` [time, batch, ...].

    A cell's *edit* is a complex number: the real part says how much is held back, and the imaginary part is added.
    The edits follow the spikes through a Shadow, whose zeros leave the other cells of a storage as they are.
    """
    edits: dict[Call, dict[Operand, Tensor | None]] = defaultdict(dict)
    flow = circuit.flow
    for number, (name, layer) in enumerate(circuit.layers.items()):
        if name not in kept and name not in sent:
            continue
        spikes = layer.spikes
        shadow = Shadow(flow.dtype.to_complex())
        edit = 1 + 1j * sent[name] if name in sent else 1 - kept[name]
        by_step = spikes.scatter(
            torch.as_tensor(edit, dtype=shadow.dtype, device=spikes.first.device).expand(spikes.size)
        )
        starts = [crossing.position for crossing in layer.crossings]
        own = set(starts)
        snapshots = {position - 1: operand for position, operand in spikes.snapshots}
        for position in range(len(flow.entries)):
            fired = snapshots.get(position)
            if call := flow.calls.get(position):
                result = call.result
                if circuit.feedback.inner.get(position, 0) & layer.sites:
                    is_own = (
                        flow.lineage(result).made_of & layer.sites and circuit.feedback.latest[result.key] == number
                    )
                    if is_own and result.shape == spikes.first.shape:
                        fired = result  # It is the spikes again, in another form.
                elif position not in own:
                    for operand in call.signals:
                        if operand.key in shadow.cells:
                            edits[call][operand] = shadow.read(operand)
                shadow.take(result)
            if fired:
                shadow.take(fired)
                shadow.add(fired, by_step[bisect(starts, position) - 1])
    return {call.number: partial(_changed, tree_map(each.get, call.args)) for call, each in edits.items()}


def _edited(edit: Tensor | None, value: Any) -> Any:
    return value if edit is None else (value * (1 - edit.real) + edit.imag).to(value.dtype)


def _changed(edits: list[Any], func: Any, *args: Any, **kwargs: Any) -> Any:
    """`func` on arguments of which some are edited first."""
    edited = tree_map(_edited, edits, list(args))
    if schema_of(func).is_mutable and edited[0] is not args[0]:
        edited[0] = args[0].copy_(edited[0])
    return func(*edited, **kwargs)
