"""What one step of a layer's neurons computes, read from the operations on the tape.

The tape is cut where the layer fires. A *state* is a value that is written cell by cell before one cut and read after
it, and is known by how far before the cut it is written. A *current* is whatever else comes in. Once it is settled
whether a neuron has just fired, each new state must be an affine `Form` of the old states and the currents.
"""

from collections.abc import Callable
from functools import cache, partial
from itertools import starmap
from typing import Any, NamedTuple

import torch
from torch import Tensor

from snn_tsa.lowering.routes import Indescribable
from snn_tsa.tape.elementwise import SUMS, is_cellwise, selection_of
from snn_tsa.tape.entries import Call, Operand, Snapshot, is_signal, values_of
from snn_tsa.tape.flow import SELECTIONS, SPIKES, ZERO, Crossing, Flow
from snn_tsa.tape.layers import Series, SpikingLayer
from snn_tsa.tape.rules import PATH, Context, replay

CONSTANT, MEMBRANE = "constant", "membrane"
BOUNDS = {"relu", "clamp", "clamp_min"}
NOT_LINEAR = "is not linear in the neuron's state"


class Current(NamedTuple):
    """A tensor that enters the neurons, and the shape to which it is broadcast."""

    operand: Operand
    shape: torch.Size


class Form(dict[Any, Tensor]):
    """An affine function, with a factor for each cell on each term. A term that is missing has the factor zero.

    The terms are the `CONSTANT` 1, the old `MEMBRANE`, other old states (numbers) and Currents.
    """

    def __missing__(self, name: Any) -> Tensor:
        return torch.zeros((), dtype=torch.float64)

    def __add__(self, other: "Form") -> "Form":
        return Form({name: self[name] + other[name] for name in self | other})

    def __mul__(self, factor: Any) -> "Form":
        return Form({name: values * factor for name, values in self.items()})

    def __sub__(self, other: "Form") -> "Form":
        return self + other * -1

    def only(self, keep: Callable[[Any], Any]) -> "Form":
        """The part with those terms whose names are to be kept."""
        return Form({name: values for name, values in self.items() if keep(name)})

    @property
    def is_constant(self) -> bool:
        return self.keys() <= {CONSTANT}


def last_write(flow: Flow, position: int, operand: Operand) -> int:
    """The position of the last call before `position` that wrote just these cells, or -1.

    They may be one step's part of a larger tensor.
    """
    earlier = (call for call in reversed(flow.writes[operand.key]) if call.position < position)
    return next((call.position for call in earlier if _cells_of(call.result) == _cells_of(operand)), -1)


def cellwise_at(flow: Flow, position: int) -> Call | None:
    """The call at a position, if it works cell by cell."""
    call = flow.calls.get(position)
    return call if call and (copied(call) or position in flow.crossings or is_cellwise(call)) else None


def copied(call: Call) -> Any:
    """What a call copies, as `copy_` or a stack of one tensor does, or None."""
    if call.name in ("stack", "cat") and len(call.args[0]) == 1:
        return call.args[0][0]
    return call.args[1] if call.name == "copy" else None


def _cells_of(operand: Operand) -> tuple[Any, ...]:
    """What tells a tensor's cells from all others, in whatever shape they are seen."""
    place = operand.place
    axes = [(size, stride) for size, stride in zip(place.shape, place.stride(), strict=True) if size > 1]
    return operand.key, place.storage_offset(), place.numel() if place.is_contiguous() else tuple(axes)


class Step:
    """The calls that lead from a layer's `potentials` before step `t` to those of that step.

    The `cuts` lie before the first step, and after each. Neurons that only integrate have no `layer`.

    Attributes:
        new: The membrane that the step gives.
        currents: The position at which each Current is read.
        compared: The crossings of the old membrane that were needed so far.
        bounds: The calls that keep the old membrane above some value.
    """

    def __init__(self, flow: Flow, cuts: list[int], potentials: Series, layer: SpikingLayer | None, t: int) -> None:
        old, self.new = potentials.snapshots[t - 1 : t + 1]
        self._flow = flow
        self._last_write = partial(last_write, flow)
        self._cellwise = partial(cellwise_at, flow)
        self._cuts = cuts[t - 1 : t + 2]
        self._old = self._last_write(*old)
        self._crossing = layer.crossings[t - 1] if layer else None
        self._sites = layer.sites if layer else 0
        self._module = layer.name.partition("#")[0] if layer and layer.module_calls else None
        self._ones = torch.ones(old.operand.cells).double()
        self.currents: dict[Current, int] = {}
        self.compared: set[Crossing] = set()
        self.bounds: set[Call] = set()
        self._own: dict[int, bool] = {}

    def state(self, name: int) -> Snapshot:
        """The new value of a state."""
        old, new = (self._cellwise(cut - name) for cut in self._cuts[1:])
        assert old is not None
        if new is None or new.function is not old.function:
            raise Indescribable(old, "is not repeated at each step")
        return new.outcome

    def forms(self, membrane: Tensor, threshold: Tensor) -> Callable[[int, Any], Form]:
        """Gives the Form of a value at a position, with the old membrane at `membrane` wherever it met `threshold`."""

        def form(position: int, value: Any, shape: torch.Size = self.new.operand.shape) -> Form:
            if not is_signal(value):
                return Form({CONSTANT: self.flat(value, shape)})
            if self._is_own(maker := self._last_write(position, value), value):
                return written(maker)
            whole = value.cells == len(self._ones)
            current = Current(value, value.shape if whole else shape)
            self.currents.setdefault(current, position)
            return Form({current: self._ones})

        @cache
        def written(position: int) -> Form:
            if position == self._old:
                return Form({MEMBRANE: self._ones})
            if position in self._flow.crossings and position > self._old:
                return Form({CONSTANT: self._fired(position, membrane, threshold)})
            if position <= self._cuts[1] and not self._only_spikes(position):
                return Form({self._cuts[1] - position: self._ones})
            call: Any = self._flow.entries[position]
            argument = partial(form, position, shape=call.result.shape)
            if call.name in BOUNDS and MEMBRANE in argument(call.args[0]):
                return self._bounded(call, argument, membrane)
            return self._applied(call, argument)

        return form

    def flat(self, values: Any, shape: torch.Size) -> Tensor:
        """A constant or an Operand, broadcast to `shape`, as one number for each cell."""
        return torch.as_tensor(values_of(values), dtype=torch.float64, device="cpu").detach().expand(shape).flatten()

    def _is_own(self, position: int, operand: Operand) -> bool:
        """Whether a tensor that was last written at `position` belongs to the neurons, and is no current."""
        if position == self._old >= 0:
            return True
        call = self._cellwise(position)
        if not call or position <= self._cuts[0] or operand.cells != len(self._ones):
            return False
        if crossing := self._flow.crossings.get(position):
            return bool(self._sites & crossing.bit) or self._last_write(*crossing.membrane) == self._old
        if position not in self._own:
            arguments = [(self._last_write(position, x), x) for x in call.signals]
            is_state = position <= self._cuts[1] and any(starmap(self._is_older_state, arguments))
            self._own[position] = is_state or self._module in call.modules or any(starmap(self._is_own, arguments))
        return self._own[position]

    def _is_older_state(self, position: int, operand: Operand) -> bool:
        lineage = self._flow.lineage(operand)
        foreign = lineage.kind == SPIKES and not lineage.made_of & self._sites
        return position <= self._cuts[0] and bool(self._cellwise(position)) and not foreign

    def _only_spikes(self, position: int) -> bool:
        """Whether a call works on nothing but comparisons of the old membrane."""
        call = self._cellwise(position)
        if call is None or position <= self._old:
            return False
        earlier = (self._last_write(position, x) for x in call.signals)
        return position in self._flow.crossings or all(map(self._only_spikes, earlier))

    def _fired(self, position: int, membrane: Tensor, threshold: Tensor) -> Tensor:
        """What a call gives that depends only on the old membrane and its threshold."""
        call = self._cellwise(position)
        crossing = self._crossing
        assert call is not None and crossing is not None
        if position in self._flow.crossings:
            self.compared.add(self._flow.crossings[position])
        moving = [part for part in crossing.thresholds if is_signal(part)]

        def value(operand: Operand) -> Tensor:
            before = self._last_write(position, operand)
            if before == self._old:
                return membrane
            if operand in moving:  # The first moving part makes up the threshold, and the others are zero.
                fixed = sum(self.flat(part, operand.shape) for part in crossing.thresholds if not is_signal(part))
                return (operand is moving[0]) * (threshold - fixed)
            if before < self._old or not self._cellwise(before):
                raise Indescribable(call, "applies a second threshold")
            return self._fired(before, membrane, threshold)

        return self._replayed(call, value)

    def _replayed(self, call: Call, value: Callable[[Operand], Tensor]) -> Tensor:
        given = (value(x).view(x.shape).to(x.values) for x in call.signals)
        return self.flat(replay(call, call.signals, *given), call.result.shape)

    def _bounded(self, call: Call, form: Callable[[Any], Form], membrane: Tensor) -> Form:
        """A lower bound on the old membrane, on that side of it on which `membrane` lies."""
        given = form(call.args[0])
        low = form(call.argument(1) or 0)
        self.bounds.add(call)
        is_simple = given.keys() <= {MEMBRANE, CONSTANT} and (given[MEMBRANE] >= 0).all() and len(self.bounds) == 1
        if not is_simple or call.argument(2) is not None or is_signal(call.argument(1)):
            raise Indescribable(call, NOT_LINEAR)
        above = given[MEMBRANE] * membrane + given[CONSTANT] >= low[CONSTANT]
        return given * above + low * ~above

    def _applied(self, call: Call, form: Callable[[Any], Form]) -> Form:
        """The Form of a call's result, from the `form` of each argument."""
        name = call.name
        if self._flow.lineage(call.result).kind == ZERO:
            return Form()
        if name in SUMS:
            return sum((form(term) * gain for term, gain in Context(self._flow, PATH).form(call).terms), Form())  # type: ignore[union-attr]
        if original := copied(call):
            return form(original)
        if all(form(x).is_constant for x in call.signals):
            return Form({CONSTANT: self._replayed(call, lambda x: form(x)[CONSTANT] * self._ones)})
        if name in ("clone", "_to_copy", "neg") and call.result.is_float:
            return form(call.args[0]) * (-1 if name == "neg" else 1)
        if name in ("mul", "div") and not call.site:
            left, right = map(form, call.args[:2])
            if right.is_constant:
                return left * (right[CONSTANT] if name == "mul" else 1 / right[CONSTANT])
            if left.is_constant and name == "mul":
                return right * left[CONSTANT]
        if name in SELECTIONS and (parts := selection_of(call)):
            condition, chosen, other = map(form, parts)
            if condition.is_constant:
                return chosen * condition[CONSTANT] + other * (1 - condition[CONSTANT])
        raise Indescribable(call, NOT_LINEAR)
