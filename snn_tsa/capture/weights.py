"""Which of a model's weights lead into each of its layers, as the tape shows it."""

from collections import defaultdict
from collections.abc import Mapping

from snn_tsa.capture.model import Modules, tensors_of
from snn_tsa.tape.flow import SPIKES, Flow
from snn_tsa.tape.layers import SpikingLayer
from snn_tsa.tape.log import WEIGHTED, Call, operands_in, storage


def weights_into(layers: Mapping[str, SpikingLayer], flow: Flow, modules: Modules) -> dict[str, list[str]]:
    """For each layer, the names of the tensors in the last weights or norm on the way by which input first reaches it.

    So recurrent weights are not among them. `modules` are those that ran.
    """
    names = {storage(values): name for name, values in tensors_of(modules) if "running_" not in name}
    firsts = {next((c.position for c in layer.crossings if c.call.signals), 0): name for name, layer in layers.items()}
    found: dict[str, list[str]] = {name: [] for name in layers}
    leads_to: dict[int, set[str]] = defaultdict(set)
    for position in range(max(firsts, default=-1), -1, -1):
        call = flow.entries[position]
        if not isinstance(call, Call) or not call.results:
            continue
        reached = {firsts[position]} if position in firsts else leads_to[call.results[0].key]
        reached = {layer for layer in reached if not found[layer]}
        for operand in call.signals if reached else ():
            if flow.fact(operand).kind != SPIKES:  # What lies before spikes leads into their own layer.
                leads_to[operand.key] |= reached
        if reached and (call.name in WEIGHTED or "_norm" in call.name):
            found |= dict.fromkeys(reached, _tensors_in(call, names))
    return found


def _tensors_in(call: Call, names: dict[int, str]) -> list[str]:
    """The names of a call's constants. If one is computed, as a masked weight is, the module's weights stand for it."""
    keys = {operand.key for operand in operands_in(call.args) if not operand.origins}
    found = [name for key, name in names.items() if key in keys]
    if keys and call.module and all(name.endswith("bias") for name in found):
        return [name for name in names.values() if name.startswith(f"{call.module}.") and _is_weight(name)] + found
    return found


def _is_weight(name: str) -> bool:
    """Whether this is what torch calls a weight, also after pruning or a parametrization."""
    return name.rpartition(".")[2] in ("weight", "weight_orig", "weight_g", "original", "original0")
