"""What some cells on the tape are made of: a sum of routes from the input and the layers, and a constant.

The cells are those of one sample at one step. They are followed back through the operations that wrote them, so it
does not matter where a tensor keeps its steps and samples. An `index` picks cells from a flattened tensor, and has -1
where a cell is left at zero.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import torch
from torch import Tensor

from snn_tsa.capture.decision import Pool
from snn_tsa.capture.structure import Capture
from snn_tsa.engine.chain import on_device
from snn_tsa.engine.tensors import array, tensor
from snn_tsa.tape.elementwise import only_moves
from snn_tsa.tape.entries import Call, Operand, cells_in, is_signal, operands_in, values_of, viewed
from snn_tsa.tape.flow import factors_of
from snn_tsa.tape.layers import Series
from snn_tsa.tape.rules import PATH, SUMMARIES, Context, Gains, for_each_axis, pool_of, replay
from snn_tsa.values.network import INPUT
from snn_tsa.values.network.operations import (
    AvgPool,
    Bias,
    Conv,
    Gather,
    Linear,
    MaxPool,
    Operation,
    Reshape,
    Scale,
    Shape,
)

LARGEST_MATRIX = 50_000_000
MOST_CALLS = 5000
"""How many operations are followed for one Network. More belong to a state that reaches back through all steps."""
FIRST_LABEL = 2.0**40
"""Cells are labelled from here on while they are moved, which tells them from any constant."""


class Indescribable(Exception):
    """A call, `args[0]`, does something that no connection does. `args[1]` goes on from the operation's name."""


class Route(NamedTuple):
    """`operations` of the `signal` that `source` had at `step`. A static input has no step."""

    source: str
    signal: Any
    step: int | None
    operations: tuple[Operation, ...] = ()

    def then(self, operation: Operation) -> "Route":
        return self._replace(operations=(*self.operations, operation))


@dataclass(frozen=True)
class Sum:
    routes: tuple[Route, ...]
    constant: np.ndarray

    def __add__(self, other: "Sum") -> "Sum":
        return Sum(self.routes + other.routes, self.constant + other.constant)

    def then(self, operation: Operation) -> "Sum":
        """A linear `operation` of this sum."""
        constant = self.constant
        dtype = str(constant.dtype)
        if constant.any():
            constant = array(on_device(operation, dtype, "cpu").forward(tensor(constant[None], dtype)))[0]
        else:
            constant = np.zeros(operation.shape_after(constant.shape), dtype)
        return Sum(tuple(route.then(operation) for route in self.routes), constant)

    def scaled(self, factor: Any) -> "Sum":
        factor = compact(np.asarray(factor, self.constant.dtype))
        return self if (factor == 1).all() else self.then(Scale(factor))

    def picked(self, index: np.ndarray) -> "Sum":
        """The cells of this sum at `index`."""
        if not np.array_equal(index.ravel(), np.arange(self.constant.size)):
            return self.then(Gather(index))
        return self if index.shape == self.constant.shape else self.then(Reshape(index.shape))

    def with_bias(self) -> tuple[Route, ...]:
        """The routes, of which the first ends by adding the constant."""
        first, *others = self.routes
        return first.then(Bias(compact(self.constant))) if self.constant.any() else first, *others

    @property
    def latest_step(self) -> int | None:
        return max((route.step for route in self.routes if route.step is not None), default=None)


class Routes:
    """Follows cells of a `capture` back to `sources`, which has a Series for each name and signal.

    Attributes:
        junctions: The sums that a max pooling takes, by the names that they get as layers without neurons.
        weighted_in: The module that applied the last weights of the cells that were asked for last, or "".
    """

    def __init__(self, capture: Capture, sources: dict[tuple[str, str], Series]) -> None:
        self.capture = capture
        self._flow = capture.flow
        self._dtype = capture.inputs.dtype
        self.junctions: dict[str, Sum] = {}
        self.weighted_in = ""
        self._followed = 0
        self._pool: Pool | None = None
        self._sources = defaultdict(list)
        """For each storage, the snapshots of the sources in it, each with a function that describes its cells."""
        for (name, signal), series in sources.items():
            for snapshot, labels in series.seeds(torch.arange(series.size.numel()).view(series.size)):
                describe = partial(_source, capture.inputs, name, signal, series.size, labels)
                self._sources[snapshot.operand.key].append((snapshot, describe))

    def of_step(self, series: Series, pool: Pool | None = None, with_pool: bool = True) -> Sum:
        """The last sample's cells of `series` at its last step. A `pool` on the way gives that step, or nothing."""
        self._pool = pool
        self._with_pool = with_pool
        self.weighted_in = ""
        position, operand = series.snapshots[-1]
        return self.of(position, operand, array(series.gather([torch.arange(operand.cells)])[-1, -1]))

    def of(self, position: int, value: Any, index: np.ndarray) -> Sum:
        """The cells at `index` of a tensor, as it was after the first `position` entries of the tape."""
        total = self._nothing(index.shape)
        place = value.place
        addresses = _picks(_addresses(place), index)
        writes = [(call.outcome, partial(self._result, call)) for call in self._flow.writes[value.key]]
        writes += self._sources[value.key]
        writes.sort(key=lambda write: write[0].position)
        for (when, written), describe in reversed(writes):
            if when > position:
                continue
            if addresses.max() < 0:
                break
            if written.place.element_size() != place.element_size():
                raise Indescribable(None, "reads a tensor's bytes as another type")
            cells = np.full(cells_in(place), -1)
            cells[_addresses(written.place)] = _numbers(written)
            if (own := _picks(cells, addresses)).max() >= 0:
                total += describe(own)
                addresses = np.where(own < 0, addresses, -1)
        if addresses.max() >= 0:
            total += self._constant(value, place.shape, np.where(addresses < 0, -1, index))
        return total

    def _nothing(self, shape: Shape) -> Sum:
        return Sum((), np.zeros(shape, self._dtype))

    def _constant(self, value: Any, shape: Shape, index: np.ndarray) -> Sum:
        values = np.broadcast_to(array(torch.as_tensor(values_of(value), dtype=self._flow.dtype)), shape)
        return Sum((), _picks(values, index, 0))

    def _term(self, call: Call, term: Any, index: np.ndarray) -> Sum:
        """The cells of an argument that is broadcast to the shape of the call's result."""
        shape = call.result.shape
        if not is_signal(term):
            return self._constant(term, shape, index)
        return self.of(call.position, term, _picks(np.broadcast_to(_numbers(term), shape), index))

    def _result(self, call: Call, index: np.ndarray) -> Sum:
        """The cells of a call's result."""
        self._followed += 1
        if self._followed > MOST_CALLS:
            raise RecursionError
        if (pool := self._pool) and call is (pool.division or pool.call):
            if not self._with_pool:
                return self._nothing(index.shape)
            if pool.time is None:
                return self.of(*pool.snapshots[-1], index)
            return self._reduced(pool.call, index, pool.time)
        if only_moves(call):
            return self._moved(call, index)
        if call.name in ("mm", "bmm", "addmm", "baddbmm"):
            return self._product(call, index)
        if call.name in ("sum", "mean", "amax", "max", "cumsum"):
            return self._reduced(call, index)
        if call.name == "convolution" or "pool" in call.name or call.name in SUMMARIES:
            return self._windows(call, index)
        if call.position in self._flow.crossings or not isinstance(form := Context(self._flow, PATH).form(call), Gains):
            raise Indescribable(call, "is not linear")
        total = self._term(call, form.constant, index)
        for term, gain in form.terms:
            factor = self._term(call, gain, index.clip(0)).constant
            total += self._term(call, term, index).scaled(factor)
        return total

    def _moved(self, call: Call, index: np.ndarray) -> Sum:
        """Run the operation on the cells' labels, and see where they end up."""
        operands = [x for x in dict.fromkeys(operands_in(call.args)) if x.is_float or is_signal(x)]
        starts = FIRST_LABEL + np.cumsum([0, *(x.cells for x in operands)])
        given = [
            torch.as_tensor(_numbers(x) + start, device=x.device) if is_signal(x) else x.values.double()
            for x, start in zip(operands, starts, strict=False)
        ]
        labels = _picks(array(replay(call, operands, *given)), index, 0)
        total = Sum((), np.where(labels < FIRST_LABEL, labels, 0).astype(self._dtype))
        for x, start, stop in zip(operands, starts, starts[1:], strict=False):
            if (own := (labels >= start) & (labels < stop)).any():
                total += self.of(call.position, x, np.where(own, labels - start, -1).astype(int))
        return total

    def _through(self, call: Call, x: Operand, cells: np.ndarray, operation: Operation) -> Sum:
        """An `operation` of some `cells` of `x`."""
        before = self.of(call.position, x, cells)
        if isinstance(operation, MaxPool) and len(before.routes) > 1:  # A maximum cannot be taken route by route.
            self.junctions[name := f"<sum {len(self.junctions) + 1}>"] = before
            before = Sum((Route(name, "membranes", before.latest_step),), 0 * before.constant)
        elif before.routes:  # A bias stays where the model has it.
            before = Sum(before.with_bias(), 0 * before.constant)
        return before.then(operation)

    def _times(self, call: Call, x: Operand, rows: np.ndarray, matrices: Any, learned: bool) -> Sum:
        """Some `rows` of cells of `x`, times `matrices`: one for all rows, or one for each."""
        matrices = np.asarray(matrices, self._dtype)
        rows = rows.reshape(len(rows), -1)
        if (matrices[1:] != matrices[0]).any():
            return self._through(call, x, rows.ravel(), Linear(scipy.linalg.block_diag(*matrices), learned))
        return self._through(call, x, rows if len(rows) > 1 else rows[0], Linear(matrices[0], learned))

    def _product(self, call: Call, index: np.ndarray) -> Sum:
        a, b = factors_of(call)
        self.weighted_in = self.weighted_in or call.module
        x, weights = (b, a.values) if is_signal(b) else (a, b.values.mT)
        taken = _numbers(x)
        given = _numbers(call.result)
        if x is b:  # The transposed product has the signal on the left.
            taken = taken.swapaxes(-1, -2)
            given = given.swapaxes(-1, -2)
        width, depth = weights.shape[-2:]
        stack = array(weights).reshape(-1, width, depth)
        rows, picks = _rows_for(given.reshape(-1, width), index)
        matrices = stack if len(stack) == 1 else stack[rows // given.shape[-2]]
        total = self._times(call, x, taken.reshape(-1, depth)[rows], matrices, True).picked(picks)
        total = total.scaled(call.kwargs.get("alpha", 1))
        if call.name in ("addmm", "baddbmm"):
            total += self._term(call, call.args[0], index).scaled(call.kwargs.get("beta", 1))
        return total

    def _reduced(self, call: Call, index: np.ndarray, time: int | None = None) -> Sum:
        """A sum, running sum, mean or maximum. Of an axis of `time`, only the last step is taken."""
        x = call.args[0]
        axes = call.argument(1)
        axes = range(x.place.ndim) if axes in (None, []) else np.atleast_1d(axes).tolist()
        cells = _numbers(x) if time is None else _numbers(x).take([-1], time)
        count = prod(cells.shape[axis] for axis in axes)
        if not count:  # A short tape may lack the steps that the model sums.
            return self._nothing(index.shape)
        taken = np.moveaxis(cells, axes, range(-len(axes), 0)).reshape(-1, count)
        if count == 1:
            return self.of(call.position, x, _picks(taken, index))
        is_running = call.name == "cumsum"  # Its result has its cells where x has.
        rows, picks = _rows_for(taken if is_running else _numbers(call.result).reshape(-1, 1), index)
        if "max" in call.name:
            pool = MaxPool((1, count), (1, count), (0, 0), (1, 1))
            return self._through(call, x, taken[rows, None], pool).picked(picks)
        matrix = np.tri(count) if is_running else np.full((1, count), 1 / count if call.name == "mean" else 1)
        return self._times(call, x, taken[rows], [matrix], False).picked(picks)

    def _windows(self, call: Call, index: np.ndarray) -> Sum:
        """A convolution, a pooling or a resize. What has no operation of its own is spelled out as a matrix."""
        x = call.args[0]
        convolves = call.name == "convolution"
        axes = call.args[1].place.ndim - 1 if convolves else sum(int(digit) for digit in call.name if digit.isdigit())
        if not axes:
            raise Indescribable(call, "is unknown to us")
        block = x.shape[-axes:]
        outputs = prod(call.result.shape[-axes:])
        self.weighted_in = self.weighted_in or (call.module if convolves else "")
        rows, picks = _rows_for(_numbers(call.result).reshape(-1, outputs), index)
        taken = _numbers(x).reshape(-1, *block)[rows]
        operation = pool_of(call) if "pool2d" in call.name else None
        if convolves and not call.args[6]:  # That argument says if it is transposed.
            total = self._through(call, x, np.concatenate(taken), self._convolution(call, len(rows))).picked(picks)
        elif operation:
            total = self._through(call, x, taken, operation).picked(picks)
        elif "max" in call.name or prod(block) * max(prod(block), outputs) > LARGEST_MATRIX:
            raise Indescribable(call, "has windows of a kind that we cannot describe at this size")
        else:
            units = torch.eye(prod(block)).to(x.values).view(-1, *block)
            unbiased = replace(call, args=[*call.args[:2], None, *call.args[3:]]) if convolves else call
            matrix = array(replay(unbiased, [x], units if convolves else units[:, None]).flatten(1)).T
            total = self._times(call, x, taken, [matrix], convolves).picked(picks)
        if isinstance(operation, AvgPool) and (divisor := call.argument(6)):
            total = total.scaled(prod(operation.kernel) / divisor)
        if convolves and call.args[2] is not None:
            total += self._term(call, call.args[2].values.view(-1, *[1] * (axes - 1)), index)
        return total

    def _convolution(self, call: Call, copies: int) -> Conv:
        """The operation that does a convolution for so many `copies` of its channels."""
        _, weight, _, *sizes, _, _, groups = call.args
        weights = np.concatenate([array(weight.values)] * copies, dtype=self._dtype)
        stride, padding, dilation = (for_each_axis(size, weights.ndim - 2) for size in sizes)
        return Conv(weights, stride, padding, dilation, groups * copies)


def compact(values: np.ndarray) -> np.ndarray:
    """The smallest array that broadcasts to `values`."""
    for axis in range(values.ndim):
        if (values == (first := values.take([0], axis))).all():
            values = first
    return values.reshape(()) if values.size == 1 else values


def _numbers(operand: Operand) -> np.ndarray:
    """The number of each cell of a tensor, in its shape."""
    return np.arange(operand.cells).reshape(operand.shape)


def _picks(cells: np.ndarray, index: np.ndarray, missing: int = -1) -> np.ndarray:
    return np.where(index >= 0, cells.flat[index], missing)


def _rows_for(given: np.ndarray, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of a result that has the cells `given` row by row, the rows that `index` needs, and the index into those."""
    row, column = np.divmod(np.argsort(given, None, "stable")[index], given.shape[1])
    rows = np.unique(row[index >= 0])
    return rows, np.where(index >= 0, rows.searchsorted(row) * given.shape[1] + column, -1)


def _source(x: np.ndarray, name: str, signal: str, size: Shape, labels: Tensor, index: np.ndarray) -> Sum:
    """The cells of a source of this `size`, in a run on `x`. `labels` tell where one of its tensors lies in it."""
    shape = x.shape[2:] if name == INPUT else size[2:]
    wanted = index >= 0
    total = Sum((), np.zeros(index.shape, x.dtype))
    step, sample, cell = np.unravel_index(array(labels).flat[index], (*size[:2], prod(shape)))
    if (sample[wanted] != size[1] - 1).any():
        raise Indescribable(None, "mixes the samples of a batch")
    for t in np.unique(step[wanted]).tolist():
        whole = Sum((Route(name, signal, t if size[0] > 1 else None),), np.zeros(shape, x.dtype))
        total += whole.picked(np.where(wanted & (step == t), cell, -1))
    return total


def _addresses(place: Tensor) -> np.ndarray:
    """Where each cell of a tensor lies in its storage."""
    return array(viewed(torch.arange(cells_in(place)), place))
