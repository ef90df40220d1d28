"""What a tensor cell can mean, and the labels that say so.

A label is one int64 that packs a node, a step, a sample and an index into the node's shape. A node is an
expression for one sample at one step, such as `Linear(spikes of lif1)`. Equal expressions are one node, so
two steps are wired alike exactly when their labels differ in the step alone. The label 0 is a constant.
"""

from dataclasses import dataclass, fields, replace
from hashlib import sha256
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from snn_tsa.engine.operations import prepare
from snn_tsa.engine.tensors import array, tensor
from snn_tsa.values.network.operations import Bias, Linear, MaxPool, Operation, Reshape, Scale
from snn_tsa.values.network.shapes import Shape

STATIC = -1
"""The step of a value that is the same at all steps."""

Pooling = Literal["sum", "mean", "max"]


class Indescribable(Exception):
    """An operation does something that no connection does. The message goes on from the operation's name."""


@dataclass(frozen=True)
class Term:
    """`operations(source)`, `delay` steps ago. With a `span`, it is pooled over that many steps up to then."""

    source: str
    signal: Any
    operations: tuple[Operation, ...] = ()
    delay: int = 0
    span: int = 1
    pool: Pooling = "sum"
    static: bool = False


@dataclass(frozen=True)
class Signal:
    """The sum of `terms`. `offset` is a bias that was added after a sum over steps.

    `squash` names a softmax or a sigmoid that was applied last.
    """

    shape: Shape
    terms: tuple[Term, ...]
    offset: Bias | None = None
    squash: str | None = None


@dataclass(frozen=True)
class Opaque:
    """A value that depends on `sources` in a way that we cannot describe. `weights` counts those applied."""

    reason: str
    sources: frozenset[str] = frozenset()
    weights: int = 0


class Labelled(NamedTuple):
    """A tensor's labels and values. The values matter only where the label is 0."""

    labels: np.ndarray
    values: np.ndarray


class Symbols:
    """The nodes of one run of `steps` steps on `batch` samples, and the algebra of its signals."""

    def __init__(self, steps: int, batch: int, dtype: str, longest_delay: int) -> None:
        self.steps, self.batch, self.dtype, self.longest_delay = steps, batch, dtype, longest_delay
        self.junctions: dict[Signal, str] = {}
        self.homes: dict[Operation, str] = {}
        """The module in which each operation first ran."""
        self.module = ""
        self._nodes: list[Any] = [None]
        self._numbers: dict[Signal | Opaque, int] = {}
        self._operations: dict[tuple[Any, ...], Any] = {}
        self._sample_shift = 25
        self._step_shift = self._sample_shift + batch.bit_length()
        self._node_shift = self._step_shift + (2 * steps + 1).bit_length()  # The tape may hold a second call.

    def labels(self, node: Signal | Opaque, step: Any = STATIC, sample: Any = 0, index: Any = 0) -> Any:
        if node not in self._numbers:
            too_wide = isinstance(node, Signal) and prod(node.shape) > 1 << self._sample_shift
            if too_wide or len(self._nodes) >> (63 - self._node_shift):
                raise OverflowError("The run is too large to trace.")
            self._numbers[node] = len(self._nodes)
            self._nodes.append(node)
        return (self._numbers[node] << self._node_shift) + self.frame(step, sample) + index

    def frame(self, step: Any, sample: Any) -> Any:
        """The part of a label that holds the step and the sample."""
        return ((step + 1) << self._step_shift) + (sample << self._sample_shift)

    def node(self, label: int) -> Any:
        return self._nodes[label >> self._node_shift]

    def nodes(self, labels: np.ndarray) -> list[Signal | Opaque]:
        return [self._nodes[n] for n in np.flatnonzero(np.bincount((labels >> self._node_shift).ravel())) if n]

    def step(self, labels: Any) -> Any:
        return ((labels & ((1 << self._node_shift) - 1)) >> self._step_shift) - 1

    def sample(self, labels: Any) -> Any:
        return (labels & ((1 << self._step_shift) - 1)) >> self._sample_shift

    def index(self, labels: Any) -> Any:
        return labels & ((1 << self._sample_shift) - 1)

    def then(self, signal: Signal, operation: Operation) -> Signal:
        """The signal `operation(signal)`."""
        if isinstance(operation, Reshape):
            return self._reshaped(signal, operation.shape)
        refuse_if_finished(signal)
        if isinstance(operation, Bias):
            return self._biased(signal, operation)
        if isinstance(operation, Scale) and operation.factor.ndim == 0:
            if operation.factor == 1:
                return signal
            if self._sums_all_steps(signal) and np.isclose(operation.factor * self.steps, 1, rtol=1e-6):
                return replace(signal, terms=tuple(replace(term, pool="mean") for term in signal.terms))
        if isinstance(operation, MaxPool) and (len(signal.terms) > 1 or signal.terms[0].span > 1):
            name = self.junctions.setdefault(signal, f"<sum {len(self.junctions) + 1}>")
            signal = Signal(signal.shape, (Term(name, "membranes", static=all(t.static for t in signal.terms)),))
        operation = self._intern(operation)
        terms = tuple(replace(term, operations=(*term.operations, operation)) for term in signal.terms)
        return Signal(operation.shape_after(signal.shape), terms, self._offset_after(signal, operation))

    def plus(self, first: Signal, second: Signal) -> Signal:
        """The sum of two signals of one shape. Terms that differ only in adjoining steps become one."""
        refuse_if_finished(first)
        refuse_if_finished(second)
        terms = list(first.terms)
        for term in second.terms:
            joins = [i for i, other in enumerate(terms) if _adjoin(term, other) or _adjoin(other, term)]
            if joins:
                other = terms[joins[0]]
                terms[joins[0]] = replace(term, delay=min(term.delay, other.delay), span=term.span + other.span)
            else:
                terms.append(term)
        total = Signal(first.shape, tuple(terms), first.offset)
        return self._biased(total, second.offset) if second.offset else total

    def _sums_all_steps(self, signal: Signal) -> bool:
        return not signal.offset and all(t.span == self.steps > 1 and t.pool == "sum" for t in signal.terms)

    def _biased(self, signal: Signal, bias: Bias) -> Signal:
        if not bias.offset.any():
            return signal
        first, *rest = signal.terms
        if signal.offset or (first.span > 1 and first.pool == "sum"):
            total = np.broadcast_to(bias.offset + (signal.offset.offset if signal.offset else 0), signal.shape)
            return replace(signal, offset=self._intern(Bias(total)))
        first = replace(first, operations=(*first.operations, self._intern(bias)))
        return replace(signal, terms=(first, *rest))

    def _reshaped(self, signal: Signal, shape: Shape) -> Signal:
        if shape == signal.shape:
            return signal
        reshape, terms = self._intern(Reshape(shape)), []
        for term in signal.terms:
            kept = term.operations
            if kept and isinstance(kept[-1], Reshape):
                kept = kept[:-1]
            terms.append(replace(term, operations=(*kept, reshape)))
        return Signal(shape, tuple(terms), self._offset_after(signal, reshape), signal.squash)

    def _offset_after(self, signal: Signal, operation: Operation) -> Bias | None:
        if signal.offset is None:
            return None
        forward = prepare(operation, signal.shape, self.dtype, "cpu").forward
        return self._intern(Bias(array(forward(tensor(signal.offset.offset[None], self.dtype)))[0]))

    def _intern(self, operation: Any) -> Any:
        """The one object for all operations with these contents. Its arrays are its own, in the model's type."""
        order: Any = "F" if isinstance(operation, Linear) else "C"  # As they lie in memory.
        arrays = {
            field.name: np.array(value, self.dtype if value.dtype.kind == "f" else None, order=order)
            for field in fields(operation)
            if isinstance(value := getattr(operation, field.name), np.ndarray)
        }
        contents = vars(operation) | {
            name: (a.shape, sha256(a.ravel(order).data).digest()) for name, a in arrays.items()
        }
        key = type(operation), *contents.values()
        known = self._operations[key] = self._operations.get(key) or replace(operation, **arrays)
        self.homes.setdefault(known, self.module)
        return known


def earlier(signal: Signal, steps: int) -> Signal:
    """`signal` as it was some steps ago."""
    return replace(signal, terms=tuple(t if t.static else replace(t, delay=t.delay + steps) for t in signal.terms))


def refuse_if_finished(signal: Signal) -> None:
    if signal.squash:
        raise Indescribable(f"takes the result of {signal.squash}, which is not linear")
    if signal.terms[0].pool == "max":
        raise Indescribable("takes a maximum over time, which is not linear")


def _adjoin(newer: Term, older: Term) -> bool:
    alike = replace(newer, delay=0, span=1) == replace(older, delay=0, span=1)
    return alike and newer.pool == "sum" and newer.delay + newer.span == older.delay
