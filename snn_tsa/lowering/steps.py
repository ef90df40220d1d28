"""What one step of a layer's neurons computes, read from the operations on the tape.

The tape is cut where the layer fires. A *state* is a value that is written cell by cell before one cut and read after
it, and is known by how far before the cut it is written. A *current* is whatever else comes in. Once it is settled
whether a neuron has just fired, each new state must be an affine `Form` of the old states and the currents.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from snn_tsa.lowering.routes import Indescribable
from snn_tsa.tape.elementwise import SUMS, is_cellwise, selection_of
from snn_tsa.tape.entries import Call, Mark, Operand, is_signal, values_of
from snn_tsa.tape.flow import SELECTIONS, SPIKES, ZERO, Crossing, Flow
from snn_tsa.tape.rules import PATH, Context, replay

CONSTANT, MEMBRANE = "constant", "membrane"
BOUNDS = {"relu", "clamp", "clamp_min"}
NOT_LINEAR = "is not linear in the neuron's state"


class Current(NamedTuple):
    """A tensor that enters the neurons, and the shape to which it is broadcast."""

    operand: Operand
    shape: torch.Size


Form = dict[Any, Tensor]
"""A factor for each cell on the `CONSTANT` 1, the old `MEMBRANE`, other old states (numbers) and Currents."""


class Writes:
    """Finds the call that wrote a tensor, also if that is one step's part of a larger one."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self._positions: dict[tuple[Any, ...], list[int]] = defaultdict(list)
        for position, entry in enumerate(flow.entries):
            if type(entry) is Call and entry.results and entry.signals:
                self._positions[_cells_of(entry.results[0])].append(position)

    def last(self, mark: Mark) -> int:
        """The position of that call, or -1."""
        return max((p for p in self._positions.get(_cells_of(mark.operand), ()) if p < mark.position), default=-1)

    def cellwise(self, position: int) -> Call | None:
        call: Any = self.flow.entries[position] if position >= 0 else None
        return call if call and (copied(call) or position in self.flow.crossings or is_cellwise(call)) else None


def copied(call: Call) -> Any:
    """What a call copies, as `copy_` or a stack of one tensor does, or None."""
    if call.name in ("stack", "cat") and len(call.args[0]) == 1:
        return call.args[0][0]
    return call.args[1] if call.name == "copy" else None


def _cells_of(operand: Operand) -> tuple[Any, ...]:
    place = operand.place
    axes = [(size, stride) for size, stride in zip(place.shape, place.stride(), strict=True) if size > 1]
    return operand.key, place.storage_offset(), place.numel() if place.is_contiguous() else tuple(axes)


class Step:
    """The calls between the last two of three `cuts`, which lead from the membrane `old` to the next one.

    Attributes:
        currents: Where each Current is read.
        compared: The crossings of the old membrane that were needed so far.
        bounds: The positions of the calls that keep the old membrane above some value.

    Args:
        crossing: Where `old` met the threshold. Neurons that only integrate have none.
        sites: The layer's own sites.
        module: The name of the module that is these neurons, if there is one.
    """

    def __init__(
        self, writes: Writes, cuts: list[int], old: Mark, crossing: Crossing | None, sites: int, module: str | None
    ) -> None:
        self._writes, self._flow, self._cuts, self._old = writes, writes.flow, cuts, writes.last(old)
        self._crossing, self._sites, self._module = crossing, sites, module
        self._context, self._ones = Context(writes.flow, PATH), torch.ones(old.operand.place.numel()).double()
        self.currents: dict[Current, Mark] = {}
        self.compared: set[Crossing] = set()
        self.bounds: set[int] = set()
        self._own: dict[int, bool] = {}

    def state(self, name: int) -> Mark:
        """The new value of a state."""
        old, new = (self._writes.cellwise(cut - name) for cut in self._cuts[1:])
        assert old is not None
        if new is None or new.function is not old.function:
            raise Indescribable(old, "is not repeated at each step")
        return Mark(self._cuts[2] - name + 1, new.results[0])

    def forms(self, membrane: Tensor, threshold: Tensor) -> Callable[[Mark], Form]:
        """Gives the Form of a tensor, if all that fired on the old membrane saw it at `membrane`, and `threshold`."""

        def form(position: int, value: Any, shape: torch.Size) -> Form:
            if not is_signal(value):
                return {CONSTANT: self.flat(values_of(value), shape)}
            if self._is_own(Mark(position, value)):
                return written(self._writes.last(Mark(position, value)))
            whole = value.place.numel() == len(self._ones)
            current = Current(value, value.place.shape if whole else shape)
            self.currents.setdefault(current, Mark(position, value))
            return {current: self._ones}

        @cache
        def written(position: int) -> Form:
            if position == self._old:
                return {MEMBRANE: self._ones}
            if position in self._flow.crossings and position > self._old:
                return {CONSTANT: self._fired(position, membrane, threshold)}
            if position <= self._cuts[1] and not self._only_spikes(position):
                return {self._cuts[1] - position: self._ones}
            call: Any = self._flow.entries[position]
            argument = partial(form, position, shape=call.results[0].place.shape)
            if call.name in BOUNDS and MEMBRANE in argument(call.args[0]):
                return self._bounded(position, call, argument, membrane)
            return self._applied(position, call, argument)

        return lambda mark: form(*mark, mark.operand.place.shape)

    def flat(self, values: Any, shape: torch.Size) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float64, device="cpu").detach().expand(shape).flatten()

    def _is_own(self, mark: Mark) -> bool:
        """Whether a tensor belongs to the neurons, and is no current."""
        position = self._writes.last(mark)
        if position == self._old >= 0:
            return True
        call = self._writes.cellwise(position)
        if not call or position <= self._cuts[0] or mark.operand.place.numel() != len(self._ones):
            return False
        if crossing := self._flow.crossings.get(position):
            return bool(self._sites >> crossing.site & 1) or self._writes.last(crossing.membrane) == self._old
        if position not in self._own:
            marks = [Mark(position, x) for x in call.signals]
            is_state = position <= self._cuts[1] and any(map(self._is_older_state, marks))
            self._own[position] = is_state or self._module in call.modules or any(map(self._is_own, marks))
        return self._own[position]

    def _is_older_state(self, mark: Mark) -> bool:
        position, fact = self._writes.last(mark), self._flow.fact(mark.operand)
        foreign = fact.kind == SPIKES and not fact.made_of & self._sites
        return position <= self._cuts[0] and bool(self._writes.cellwise(position)) and not foreign

    def _only_spikes(self, position: int) -> bool:
        """Whether a call works on nothing but comparisons of the old membrane."""
        call = self._writes.cellwise(position)
        if call is None or position <= self._old:
            return False
        earlier = (self._writes.last(Mark(position, x)) for x in call.signals)
        return position in self._flow.crossings or all(map(self._only_spikes, earlier))

    def _fired(self, position: int, membrane: Tensor, threshold: Tensor) -> Tensor:
        """What a call gives that depends only on the old membrane and its threshold."""
        call, crossing = self._writes.cellwise(position), self._crossing
        assert call is not None and crossing is not None
        if position in self._flow.crossings:
            self.compared.add(self._flow.crossings[position])
        moving = [part for part in crossing.thresholds if is_signal(part)]

        def value(operand: Operand) -> Tensor:
            before = self._writes.last(Mark(position, operand))
            if before == self._old:
                return membrane
            if operand in moving:
                shape, fixed = operand.place.shape, (part for part in crossing.thresholds if not is_signal(part))
                return (operand is moving[0]) * (threshold - sum(self.flat(values_of(part), shape) for part in fixed))
            if before < self._old or not self._writes.cellwise(before):
                raise Indescribable(call, "applies a second threshold")
            return self._fired(before, membrane, threshold)

        return self._replayed(call, value)

    def _replayed(self, call: Call, value: Callable[[Operand], Tensor]) -> Tensor:
        given = (value(x).view(x.place.shape).to(x.values) for x in call.signals)
        return self.flat(replay(call, call.signals, *given), call.results[0].place.shape)

    def _bounded(self, position: int, call: Call, form: Callable[[Any], Form], membrane: Tensor) -> Form:
        """A lower bound on the old membrane, on that side of it on which `membrane` lies."""
        given, (low, high) = form(call.args[0]), (*call.args, 0 if call.name == "relu" else None, None)[1:3]
        self.bounds.add(position)
        simple = given.keys() <= {MEMBRANE, CONSTANT} and (given[MEMBRANE] >= 0).all() and len(self.bounds) == 1
        if not simple or high is not None or is_signal(low):
            raise Indescribable(call, NOT_LINEAR)
        above = (given[MEMBRANE] * membrane + given.get(CONSTANT, 0) >= form(low)[CONSTANT]).double()
        return combined((given, above), (form(low), 1 - above))

    def _applied(self, position: int, call: Call, form: Callable[[Any], Form]) -> Form:
        """The Form of a call's result, from the `form` of each argument."""
        result, name = call.results[0], call.name
        if self._flow.fact(result).kind == ZERO:
            return {}
        if name in SUMS:
            terms = self._context.form(position, call).terms  # type: ignore[union-attr]
            return combined(*((form(term), gain) for term, gain in terms))
        if original := copied(call):
            return form(original)
        if all(known(form(x)) is not None for x in call.signals):
            return {CONSTANT: self._replayed(call, lambda x: known(form(x)) * self._ones)}
        if name in ("clone", "_to_copy", "neg") and result.place.is_floating_point():
            return combined((form(call.args[0]), -1 if name == "neg" else 1))
        if name in ("mul", "div") and not call.site:
            left, right = map(form, call.args[:2])
            if (factor := known(right)) is not None:
                return combined((left, factor if name == "mul" else 1 / factor))
            if (factor := known(left)) is not None and name == "mul":
                return combined((right, factor))
        if name in SELECTIONS and (parts := selection_of(call)) and (chosen := known(form(parts[0]))) is not None:
            return combined((form(parts[1]), chosen), (form(parts[2]), 1 - chosen))
        raise Indescribable(call, NOT_LINEAR)


def known(form: Form) -> Any:
    """The value of a Form that is a constant, or None."""
    return None if form.keys() - {CONSTANT} else form.get(CONSTANT, 0)


def combined(*terms: tuple[Form, Any]) -> Form:
    """The sum of Forms, each times its factor."""
    total: Form = {}
    for form, factor in terms:
        for name, values in form.items():
            total[name] = total.get(name, 0) + values * factor
    return total
