"""What some cells on the tape are made of: a sum of routes from the input and the layers, and a constant.

The cells are those of one sample at one step. They are followed back through the operations that wrote them, so it
does not matter where a tensor keeps its steps and samples. An `index` picks cells from a flattened tensor, and has -1
where a cell is left at zero.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import torch
from torch import Tensor

from snn_tsa.capture.decision import Pool
from snn_tsa.engine.chain import on_device
from snn_tsa.engine.tensors import array, tensor
from snn_tsa.tape.elementwise import only_moves
from snn_tsa.tape.entries import Call, Mark, Operand, cells_in, is_signal, operands_in, values_of
from snn_tsa.tape.flow import Flow, factors_of
from snn_tsa.tape.layers import Series
from snn_tsa.tape.rules import PATH, SUMMARIES, Context, Gains, replay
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


@dataclass(frozen=True)
class Sum:
    routes: tuple[Route, ...]
    constant: np.ndarray

    def __add__(self, other: "Sum") -> "Sum":
        return Sum(self.routes + other.routes, self.constant + other.constant)

    def then(self, operation: Operation) -> "Sum":
        """A linear `operation` of this sum."""
        if self.constant.any():
            dtype = str(self.constant.dtype)
            constant = array(on_device(operation, dtype, "cpu").forward(tensor(self.constant[None], dtype)))[0]
        else:
            constant = np.zeros(operation.shape_after(self.constant.shape), self.constant.dtype)
        return Sum(tuple(r._replace(operations=(*r.operations, operation)) for r in self.routes), constant)

    def picked(self, index: np.ndarray) -> "Sum":
        if not np.array_equal(index.ravel(), np.arange(self.constant.size)):
            return self.then(Gather(index))
        return self if index.shape == self.constant.shape else self.then(Reshape(index.shape))

    def with_bias(self) -> tuple[Route, ...]:
        """The routes, of which the first ends by adding the constant."""
        first, *others = self.routes
        bias = (Bias(compact(self.constant)),) if self.constant.any() else ()
        return first._replace(operations=first.operations + bias), *others


class Routes:
    """Follows cells of a tape back to `sources`, which has a Series for each name and signal.

    Attributes:
        junctions: The sums that a max pooling takes, by the names that they get as layers without neurons.
        weighted_in: The module that applied the last weights of the cells that were asked for last, or "".
    """

    def __init__(
        self, flow: Flow, sources: dict[tuple[str, str], Series], shapes: dict[str, Shape], dtype: str
    ) -> None:
        self._flow, self._shapes, self._dtype, self._context = flow, shapes, dtype, Context(flow, PATH)
        self.junctions: dict[str, Sum] = {}
        self.weighted_in, self._followed = "", 0
        self._pool: tuple[Pool, bool] | None = None
        self._writes: dict[int, list[tuple[int, Operand, Callable[[np.ndarray], Sum]]]] = defaultdict(list)
        for position, entry in enumerate(flow.entries):
            for result in entry.results[:1] if isinstance(entry, Call) else ():
                self._writes[result.key].append((position + 1, result, partial(self._result, position)))
        for (name, signal), series in sources.items():
            labels = cache(partial(_labels, series))
            for number, (position, operand) in enumerate(series.marks):
                describe = partial(self._source, name, signal, series, labels, number)
                self._writes[operand.key].append((position, operand, describe))

    def of_step(self, series: Series, step: int, pool: Pool | None = None, with_pool: bool = True) -> Sum:
        """The last sample's cells of `series` at a `step`. A `pool` on the way gives its last step, or else nothing."""
        self._pool, self.weighted_in = (pool, with_pool) if pool else None, ""
        marks = series.marks if len(series.marks) == 1 else [series.marks[step]]
        cells = torch.arange(marks[0].operand.place.numel())
        return self.of(marks[0], array(series.gather([cells])[step if len(series.marks) == 1 else 0, -1]))

    def of(self, mark: Mark, index: np.ndarray) -> Sum:
        place, wanted = mark.operand.place, index >= 0
        total = Sum((), np.zeros(index.shape, self._dtype))
        addresses = np.where(wanted, _addresses(place).ravel()[index], -1)
        writes = [write for write in self._writes.get(mark.operand.key, ()) if write[0] <= mark.position]
        for _, written, describe in sorted(writes, key=lambda write: write[0])[::-1]:
            if not wanted.any():
                break
            if written.place.element_size() != place.element_size():
                raise Indescribable(None, "reads a tensor's bytes as another type")
            cells = np.full(cells_in(place) + 1, -1)
            cells[_addresses(written.place).ravel()] = np.arange(written.place.numel())
            own = np.where(wanted, cells[addresses], -1)
            if (own >= 0).any():
                total, wanted = total + describe(own), wanted & (own < 0)
        if wanted.any():
            total += self._constant(mark.operand, place.shape, np.where(wanted, index, -1))
        return total

    def _constant(self, value: Any, shape: Any, index: np.ndarray) -> Sum:
        values = np.broadcast_to(array(torch.as_tensor(values_of(value), dtype=self._flow.dtype)), shape)
        return Sum(
            (),
            np.where(index >= 0, values[np.unravel_index(index.clip(0), shape or 1)[: len(shape)]], 0).astype(
                self._dtype
            ),
        )

    def _source(self, name: str, signal: str, series: Series, labels: Any, number: int, index: np.ndarray) -> Sum:
        (steps, batch, *_), shape = series.size, self._shapes[name]
        step, sample, cell = np.unravel_index(labels()[number][index], (steps, batch, prod(shape)))
        if (sample != batch - 1)[index >= 0].any():
            raise Indescribable(None, "mixes the samples of a batch")
        parts = (
            Sum((Route(name, signal, int(t) if steps > 1 else None),), np.zeros(shape, self._dtype)).picked(
                np.where((index >= 0) & (step == t), cell, -1)
            )
            for t in np.unique(step[index >= 0])
        )
        return sum(parts, Sum((), np.zeros(index.shape, self._dtype)))

    def _result(self, position: int, index: np.ndarray) -> Sum:
        call: Any = self._flow.entries[position]
        self._followed += 1
        if self._followed > MOST_CALLS:
            raise RecursionError
        if self._pool and position == self._pool[0].end:
            return self._pooled(*self._pool, index)
        if only_moves(call):
            return self._moved(position, call, index)
        if call.name in ("mm", "bmm", "mv", "addmm", "baddbmm"):
            return self._product(position, call, index)
        if call.name in ("sum", "mean", "amax", "max"):
            return self._reduced(position, call, index)
        if call.name == "convolution" or "pool" in call.name or call.name in SUMMARIES:
            return self._windows(position, call, index)
        if position in self._flow.crossings or not isinstance(form := self._context.form(position, call), Gains):
            raise Indescribable(call, "is not linear")
        shape = call.results[0].place.shape
        total = self._constant(form.constant, shape, index)
        for term, gain in form.terms:
            if is_signal(term):
                part = self.of(Mark(position, term), _picks(_numbers(term).expand(shape), index))
            else:
                part = self._constant(term, shape, index)
            factor = compact(self._constant(gain, shape, index.clip(0)).constant)
            total += part if (factor == 1).all() else part.then(Scale(factor))
        return total

    def _pooled(self, pool: Pool, counted: bool, index: np.ndarray) -> Sum:
        if not counted:
            return Sum((), np.zeros(index.shape, self._dtype))
        if pool.time is None:
            return self.of(pool.marks[-1], index)
        return self._reduced(pool.marks[0].position, pool.calls[0][0][0], index, pool.time)

    def _moved(self, position: int, call: Call, index: np.ndarray) -> Sum:
        """Run the operation on the cells' labels, and see where they end up."""
        operands = [x for x in dict.fromkeys(operands_in(call.args)) if x.place.is_floating_point() or is_signal(x)]
        starts = FIRST_LABEL + np.cumsum([0, *(x.place.numel() for x in operands)])
        given = [
            _numbers(x).to(x.device, torch.float64) + start if is_signal(x) else x.values.double()
            for x, start in zip(operands, starts, strict=False)
        ]
        labels = np.where(index >= 0, array(replay(call, operands, *given)).ravel()[index], 0)
        total = Sum((), np.where(labels < FIRST_LABEL, labels, 0).astype(self._dtype))
        for x, start, stop in zip(operands, starts, starts[1:], strict=False):
            if (own := (labels >= start) & (labels < stop)).any():
                total += self.of(Mark(position, x), np.where(own, labels - start, -1).astype(int))
        return total

    def _by_rows(
        self, mark: Mark, taken: Tensor, given: Tensor, index: np.ndarray, build: Callable[[np.ndarray], Any]
    ) -> Sum:
        """An operation that turns the cells in each row of `taken` into those in that row of `given`.

        For the rows that are needed, `build` gives the shape in which it takes them, and the operation.
        """
        row, column = np.divmod(np.argsort(array(given).ravel())[index], given[0].numel())
        rows = np.unique(row[index >= 0])
        shape, operation = build(rows)
        before = self.of(mark, array(taken)[rows].reshape(shape))
        if isinstance(operation, MaxPool) and len(before.routes) > 1:  # A maximum cannot be taken route by route.
            self.junctions[name := f"<sum {len(self.junctions) + 1}>"] = before
            before = Sum((Route(name, "membranes", latest_step(before)),), 0 * before.constant)
        elif before.routes:  # A bias stays where the model has it.
            before = Sum(before.with_bias(), 0 * before.constant)
        return before.then(operation).picked(
            np.where(index >= 0, rows.searchsorted(row) * given[0].numel() + column, -1)
        )

    def _by_matrix(
        self, mark: Mark, taken: Tensor, given: Tensor, index: np.ndarray, weights: Any, learned: bool
    ) -> Sum:
        """`weights(rows)` gives one matrix for all of those rows, or a matrix for each."""

        def build(rows: np.ndarray) -> tuple[Shape, Operation]:
            matrices = array(weights(rows)).astype(self._dtype)
            matrix = matrices[0] if len(matrices) == 1 or (matrices == matrices[0]).all() else None
            if matrix is None:
                return (-1,), Linear(scipy.linalg.block_diag(*matrices), learned)
            return (len(rows), -1) if len(rows) > 1 else (-1,), Linear(matrix, learned)

        return self._by_rows(mark, taken, given, index, build)

    def _product(self, position: int, call: Call, index: np.ndarray) -> Sum:
        (a, b), self.weighted_in = factors_of(call), self.weighted_in or call.module
        x, taken, given, weights = a, _numbers(a), _numbers(call.results[0]), b.values
        if call.name == "mv":
            given, weights = given[:, None], weights[:, None]
        if is_signal(b):
            x, taken, given, weights = b, _numbers(b).view(weights.shape).mT, given.mT, a.values.mT
        stack = weights.mT.reshape(-1, given.shape[-1], taken.shape[-1]) * call.kwargs.get("alpha", 1)

        def matrices(rows: np.ndarray) -> Tensor:
            return stack if len(stack) == 1 else stack[rows // taken.shape[-2]]

        total = self._by_matrix(Mark(position, x), taken.flatten(0, -2), given.flatten(0, -2), index, matrices, True)
        if call.args[0] is a:
            return total
        added = self.of(
            Mark(position, call.args[0]), _picks(_numbers(call.args[0]).expand(call.results[0].place.shape), index)
        )
        beta = call.kwargs.get("beta", 1)
        return total + (added if beta == 1 else added.then(Scale(np.array(beta, self._dtype))))

    def _reduced(self, position: int, call: Call, index: np.ndarray, time: int | None = None) -> Sum:
        """A sum, mean or maximum. Of an axis of `time`, only the last step is taken."""
        x, axes = call.args[0], (*call.args, None)[1]
        axes = list(range(x.place.ndim)) if axes in (None, []) else (np.atleast_1d(axes) % x.place.ndim).tolist()
        cells = _numbers(x) if time is None else _numbers(x).narrow(time, -1, 1)
        given = _numbers(call.results[0]).view(-1, 1)
        taken = cells.movedim(axes, list(range(-len(axes), 0))).reshape(len(given), -1)
        if (count := taken.shape[1]) == 1:
            return self.of(Mark(position, x), _picks(taken, index))
        if "max" in call.name:
            pool = MaxPool((1, count), (1, count), (0, 0), (1, 1))
            return self._by_rows(Mark(position, x), taken, given, index, lambda rows: ((len(rows), 1, count), pool))
        ones = torch.full((1, 1, count), 1 / count if call.name == "mean" else 1.0, dtype=torch.float64)
        return self._by_matrix(Mark(position, x), taken, given, index, lambda _: ones, False)

    def _windows(self, position: int, call: Call, index: np.ndarray) -> Sum:
        """A convolution, a pooling or a resize. What has no operation of its own is spelled out as a matrix."""
        x, result, convolves = call.args[0], call.results[0], call.name == "convolution"
        if call.name == "cumsum":
            taken, given = (_numbers(each).movedim(call.args[1], -1).flatten(0, -2) for each in (x, result))
            triangle = torch.ones(1, taken.shape[1], taken.shape[1]).tril()
            return self._by_matrix(Mark(position, x), taken, given, index, lambda _: triangle, False)
        digits = [int(letter) for letter in call.name if letter.isdigit()]
        if not (axes := call.args[1].place.ndim - 1 if convolves else sum(digits)):
            raise Indescribable(call, "is unknown to us")
        block, self.weighted_in = tuple(x.place.shape[-axes:]), self.weighted_in or call.module * convolves
        taken, given = _numbers(x).view(-1, *block), _numbers(result).view(-1, prod(result.place.shape[-axes:]))
        if (operation := self._window_of(call)) is not None:

            def build(rows: np.ndarray) -> tuple[Shape, Operation]:
                if not isinstance(operation, Conv):
                    return (len(rows), *block), operation
                groups, weight = len(rows) * operation.groups, np.concatenate([operation.weight] * len(rows))
                return (len(rows) * block[0], *block[1:]), replace(operation, weight=weight, groups=groups)

            total = self._by_rows(Mark(position, x), taken, given, index, build)
            if isinstance(operation, AvgPool) and (divisor := (*call.args, *[None] * 6)[6]):
                total = total.then(Scale(np.array(prod(operation.kernel) / divisor, self._dtype)))
        elif "max" in call.name or prod(block) * max(prod(block), given.shape[1]) > LARGEST_MATRIX:
            raise Indescribable(call, "has windows of a kind that we cannot describe at this size")
        else:
            units = torch.eye(prod(block)).to(x.values).view(-1, *[1] * (not convolves), *block)
            unbiased = replace(call, args=[*call.args[:2], None, *call.args[3:]]) if convolves else call
            matrix = replay(unbiased, [x], units).flatten(1).T[None]
            total = self._by_matrix(Mark(position, x), taken, given, index, lambda _: matrix, convolves)
        if convolves and call.args[2] is not None:
            total += self._constant(call.args[2].values.view(-1, *[1] * (axes - 1)), result.place.shape, index)
        return total

    def _window_of(self, call: Call) -> Operation | None:
        """The operation of a Network that does what a convolution or a pooling does, if there is one."""
        x, *options = call.args
        if call.name == "convolution":
            weight, _, *sizes, transposed, _, groups = options
            stride, padding, dilation = _each(sizes, weight.place.ndim - 2)
            kernel = array(weight.values).astype(self._dtype)
            return None if transposed else Conv(kernel, stride, padding, dilation, groups)
        if "pool2d" not in call.name:
            return None
        if "adaptive" in call.name:
            kernel, uneven = np.divmod(x.place.shape[-2:], options[0])
            if uneven.any():
                return None
            options = [kernel]
        defaults: list[Any] = [None, [], 0, 1, False] if "max" in call.name else [None, [], 0, False, True, None]
        kernel, stride, padding, *rest = options + defaults[len(options) :]
        sizes = _each([kernel, stride or kernel, padding], 2)
        if "max" in call.name:
            return MaxPool(sizes[0], sizes[1], sizes[2], _each(rest, 2)[0], bool(rest[1]))
        ceil, counts_padding, divisor = rest
        return None if ceil or (any(sizes[2]) and not (counts_padding or divisor)) else AvgPool(*sizes)


def latest_step(total: Sum) -> int | None:
    return max((route.step for route in total.routes if route.step is not None), default=None)


def compact(values: np.ndarray) -> np.ndarray:
    """The smallest array that broadcasts to `values`."""
    for axis in range(values.ndim):
        if (values == (first := values.take([0], axis))).all():
            values = first
    return values.reshape(()) if values.size == 1 else values


def _each(options: list[Any], axes: int) -> list[Shape]:
    return [tuple(np.broadcast_to(option, axes).tolist()) for option in options]


def _numbers(operand: Operand) -> Tensor:
    return torch.arange(operand.place.numel()).view(operand.place.shape)


def _picks(cells: Tensor, index: np.ndarray) -> np.ndarray:
    return np.where(index >= 0, array(cells).ravel()[index], -1)


def _addresses(place: Tensor) -> np.ndarray:
    """Where each cell of a tensor lies in its storage."""
    return array(torch.arange(cells_in(place)).as_strided(place.shape, place.stride(), place.storage_offset()))


def _labels(series: Series) -> list[np.ndarray]:
    """For each tensor of a Series, where its cells lie in the flattened [time, batch, ...]."""
    return [array(part).ravel() for part in series.scatter(torch.arange(series.size.numel()).view(series.size))]
