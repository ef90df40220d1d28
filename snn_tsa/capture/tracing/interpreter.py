"""Follow a tape, and label the cells of the tensors that were asked for.

Labels are kept for each storage, so views and writes in place need no rules of their own.
"""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snn_tsa.capture.tracing.rules import RULES
from snn_tsa.capture.tracing.symbols import Indescribable, Labelled, Opaque, Signal, Symbols
from snn_tsa.tape.log import WEIGHTED, Call, Entry, Operand, Reading, Source, operands_in, storage, substituted


def interpret(
    entries: list[Entry],
    readings: Collection[int],
    symbols: Symbols,
    label_source: Callable[[Source], np.ndarray],
    describe_module: Callable[[str], str],
) -> dict[int, list[Labelled]]:
    """The labelled tensors of each of `readings`. Only the operations that lead to them are followed."""
    memory = _Memory(symbols)
    found = {}
    for number in _leading_to(entries, readings):
        entry = entries[number]
        if isinstance(entry, Reading):
            found[number] = [memory.read(operand) for operand in entry.operands]
        elif isinstance(entry, Source):
            memory.write(entry.result.place, label_source(entry))
        elif isinstance(entry, Call):
            _follow(entry, memory, symbols, describe_module(entry.module))
    return found


def _leading_to(entries: list[Entry], readings: Collection[int]) -> list[int]:
    needed: set[int] = set()
    chosen = []
    for number in reversed(range(max(readings, default=-1) + 1)):
        entry = entries[number]
        if isinstance(entry, Source):
            wanted = entry.result.key in needed
        else:
            wanted = any(r.key in needed for r in entry.results) if isinstance(entry, Call) else number in readings
            if wanted:
                needed.update(operand.key for operand in _operands_of(entry))
        if wanted:
            chosen.append(number)
    return chosen[::-1]


def _operands_of(entry: Any) -> list[Operand]:
    return entry.operands if isinstance(entry, Reading) else operands_in([*entry.args, *entry.kwargs.values()])


class _Memory:
    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._labels: dict[int, Tensor] = {}

    def read(self, operand: Operand) -> Labelled:
        values = operand.values.detach().cpu().to_dense()
        values = values.float() if values.dtype == torch.bfloat16 else values
        if storage(operand.place) in self._labels:
            return Labelled(self._view(operand.place).copy(), values.numpy())
        return Labelled(np.broadcast_to(np.int64(0), values.shape), values.numpy())

    def write(self, place: Tensor, labels: np.ndarray) -> None:
        self._view(place)[...] = np.reshape(labels, place.shape) if np.ndim(labels) else labels

    def _view(self, place: Tensor) -> np.ndarray:
        key, cells = storage(place), place.untyped_storage().nbytes() // place.element_size()
        if key not in self._labels:
            self._labels[key] = torch.from_numpy(np.zeros(cells, np.int64))
        elif len(self._labels[key]) != cells:  # A view of another type, whose cells are not those that we labelled.
            nodes = self._symbols.nodes(self._labels[key].numpy())
            label = self._symbols.labels(_opaque(nodes, "a tensor's bytes are read as another type")) if nodes else 0
            self._labels[key] = torch.full((cells,), label)
        return self._labels[key].as_strided(place.shape, place.stride(), place.storage_offset()).numpy()


def _follow(call: Call, memory: _Memory, symbols: Symbols, where: str) -> None:
    operands = {id(operand): memory.read(operand) for operand in _operands_of(call)}
    nodes = [node for x in operands.values() if x.labels.any() for node in symbols.nodes(x.labels)]
    random = torch.Tag.nondeterministic_seeded in call.function.tags
    if not call.results:
        return
    if not nodes and not random:
        memory.write(call.results[0].place, np.zeros((), np.int64))
        return

    name = call.name.strip("_").removeprefix("native_")
    reason = "draws random numbers (is the model in train mode?)" if random else "is not linear, or is unknown to us"
    described = 0
    if call.results[0].place.is_complex():
        reason = "gives complex numbers"
    elif call.name in RULES and "out" not in call.kwargs and not any(isinstance(node, Opaque) for node in nodes):
        args, kwargs = substituted(call, lambda operand: operands[id(operand)])
        symbols.module = call.module
        try:
            memory.write(call.results[0].place, RULES[call.name](symbols, call, *args, **kwargs))
            described = 1
        except Indescribable as error:
            reason = str(error)
    if call.results[described:]:
        opaque = _opaque(nodes, f"the operation {name!r} in {where} {reason}", call.name in WEIGHTED)
        for result in call.results[described:]:
            memory.write(result.place, np.asarray(symbols.labels(opaque)))


def _opaque(nodes: list[Signal | Opaque], reason: str, weighted: bool = False) -> Opaque:
    """What comes of `nodes` in a way that we cannot describe. An earlier reason goes before `reason`."""
    return Opaque(
        next((node.reason for node in nodes if isinstance(node, Opaque)), reason),
        frozenset().union(*map(sources_of, nodes)),
        weighted + max(map(weights_in, nodes), default=0),
    )


def sources_of(node: Signal | Opaque) -> frozenset[str]:
    return node.sources if isinstance(node, Opaque) else frozenset(term.source for term in node.terms)


def weights_in(node: Signal | Opaque) -> int:
    """How many sets of weights were applied since the last layer of neurons."""
    if isinstance(node, Opaque):
        return node.weights
    return max(sum(step.learned for step in term.operations) for term in node.terms)
