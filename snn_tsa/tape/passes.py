"""Passes over a tape: slopes back to the input, and the share of constants forward to the output."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from snn_tsa.tape.flow import Crossing, Flow, is_signal
from snn_tsa.tape.log import Call, Mark, Operand, Source, Tape, cells_in
from snn_tsa.tape.rules import REACH, Context, Form, Gains, Mapping, times


class Feedback(NamedTuple):
    """The routes from a layer's spikes back to it.

    `loops` has the positions of recurrent weights. `resets` has, by their positions, the sums in which a layer's own
    spikes join its membranes without weights, and that term of each. `inner` has, for the position of each call that
    leads to some layers' membranes without weights, their sites. `adaptive` has the products of spikes and their
    adaptive threshold. A reset of that size is no constant, but a part of the adaptation's loop. `entering` has
    the parts of a `cat` before recurrent weights that come from outside the loop, each with that call's position.
    """

    loops: set[int]
    resets: dict[int, Operand]
    inner: dict[int, int]
    adaptive: set[int]
    entering: set[tuple[int, Operand]]


NO_FEEDBACK = Feedback(set(), {}, {}, set(), set())


class Shadow:
    """A second value for each cell of the signals' storages. So views and writes in place need no rules."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.cells: dict[int, Tensor] = {}
        self._owned: set[int] = set()
        """The storages whose cells no one else refers to, so that they may be changed in place."""

    def read(self, operand: Operand) -> Tensor | None:
        if (cells := self.cells.get(operand.key)) is None:
            return None
        place = operand.place
        if cells.numel() == place.numel() and place.is_contiguous():
            self._owned.discard(operand.key)
            return cells if cells.shape == place.shape else cells.reshape(place.shape)
        return self._view(operand).clone()

    def take(self, operand: Operand) -> Tensor | None:
        """Read, and leave zeros."""
        if (values := self.read(operand)) is not None:
            if values.numel() == self.cells[operand.key].numel():
                del self.cells[operand.key]
                self._owned.discard(operand.key)
            else:
                self._view(operand).zero_()
        return values

    def add(self, operand: Operand, values: Tensor) -> None:
        place, key = operand.place, operand.key
        if values.shape != place.shape:
            same_size = values.numel() == place.numel()
            values = values.reshape(place.shape) if same_size else values.sum_to_size(place.shape)
        if _is_whole(place):
            if (cells := self.cells.get(key)) is not None:
                values = (cells if cells.shape == place.shape else cells.reshape(place.shape)) + values
                self._owned.add(key)
            self.cells[key] = values
        elif _overlaps(place):
            cells = self._whole(operand)
            index = torch.arange(len(cells), device=cells.device)
            index = index.as_strided(place.shape, place.stride(), place.storage_offset())
            cells.index_add_(0, index.flatten(), values.flatten())
        else:
            self._view(operand).add_(values)

    def write(self, operand: Operand, values: Any) -> None:
        place = operand.place
        if values is None:
            self.take(operand)
        elif isinstance(values, Tensor) and values.shape == place.shape and _is_whole(place):
            self.cells[operand.key] = values
            self._owned.discard(operand.key)
        else:
            self._view(operand)[...] = values

    def _whole(self, operand: Operand) -> Tensor:
        key = operand.key
        if key not in self.cells:
            self.cells[key] = operand.place.new_zeros(cells_in(operand.place), dtype=self.dtype)
        elif key not in self._owned or not self.cells[key].is_contiguous():
            self.cells[key] = self.cells[key].clone(memory_format=torch.contiguous_format)
        self._owned.add(key)
        return self.cells[key].view(-1)

    def _view(self, operand: Operand) -> Tensor:
        place = operand.place
        return self._whole(operand).as_strided(place.shape, place.stride(), place.storage_offset())


def _is_whole(place: Tensor) -> bool:
    return place.is_contiguous() and place.nbytes == place.untyped_storage().nbytes()


def _overlaps(place: Tensor) -> bool:
    """Whether two cells of a view may be one in memory, as after `expand` or `unfold`."""
    reach = 0
    for stride, size in sorted(zip(place.stride(), place.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


class Backward:
    """One pass back over a tape. `add` slopes at some marks, say what to do `at` others, and `run`.

    `spikes` gives the linear form of a crossing. The slopes of the resets in `feedback` are left out. `bound` gives a
    factor on the part of a crossing's slopes that came back through its loops, or through an adaptive threshold.
    """

    def __init__(
        self,
        flow: Flow,
        rule: str,
        spikes: Callable[[Crossing], Gains] = lambda _: Gains([]),
        feedback: Feedback = NO_FEEDBACK,
        bound: Callable[[Crossing, Tensor, Tensor], Tensor | None] = lambda *_: None,
    ) -> None:
        self.flow, self.slopes, self._looped = flow, Shadow(flow.dtype), Shadow(flow.dtype)
        self._context, self._spikes, self._bound = Context(flow, rule), spikes, bound
        self._loops, self._resets, self._entering = feedback.loops, feedback.resets, feedback.entering
        self._actions: dict[int, list[Callable[[], Any]]] = defaultdict(list)
        self._start = 0
        self._forms: dict[int, Form] = {}
        self._inputs: dict[int, list[Operand]] = defaultdict(list)
        self._into_loops: dict[int, Tensor | None] = {}
        """The calls between spikes and recurrent weights, and for the crossings among them their factors."""

    def at(self, position: int, action: Callable[[], Any]) -> None:
        self._actions[position].append(action)

    def add(self, mark: Mark, slopes: Tensor, *, last: bool = False) -> None:
        """Slopes are added before anything else is done at their mark, unless they are to be `last`."""
        if is_signal(mark.operand):
            actions = self._actions[mark.position]
            actions.insert(len(actions) * last, partial(self.slopes.add, mark.operand, slopes))
            self._start = max(self._start, mark.position)

    def collect(self, marks: Iterable[Mark], *, stop: bool = False) -> list[Tensor]:
        """A list that `run` fills with the slopes by `marks`. With `stop`, they count as inputs, and go no further."""
        marks, found = list(marks), list[Tensor]()

        def keep(number: int, operand: Operand) -> None:
            if (slopes := self.slopes.take(operand) if stop else self.slopes.read(operand)) is not None:
                found[number] = slopes

        for number, (position, operand) in enumerate(marks):
            found.append(operand.place.new_zeros((), dtype=self.slopes.dtype).expand(operand.place.shape))
            self.at(position, partial(keep, number, operand))
            self._inputs[position] += [operand] * stop
        return found

    @torch.no_grad()
    def run(self) -> None:
        entries, cells, actions = self.flow.entries, self.slopes.cells, self._actions
        for position in range(self._start, 0, -1):
            if position in actions:
                for action in actions[position]:
                    action()
            entry = entries[position - 1]
            if type(entry) is Call and entry.signals:
                for result in entry.results:
                    if result.key in cells:
                        self._through(position - 1, entry)
                        break
        actions.clear()  # They refer back to this pass, and would keep the tape in memory until a collection.

    def _through(self, position: int, call: Call) -> None:
        for other in call.results[1:]:
            if self.slopes.take(other) is not None and other.place.is_floating_point():
                self._context.further_result(call)
        result = call.results[0]
        if (slopes := self.slopes.take(result)) is None or (self._context.rule == REACH and not any(slopes.aminmax())):
            return
        looped = self._looped.take(result) if self._looped.cells else None
        crossing = self.flow.crossings.get(position)
        form = self._forms[position] = self._spikes(crossing) if crossing else self._context.form(position, call)
        if position in self._resets and isinstance(form, Gains):
            form.terms = [term for term in form.terms if term[0] is not self._resets[position]]
        if looped is not None:
            factor = self._into_loops[position] = self._bound(crossing, slopes, looped) if crossing else None
            slopes = slopes if factor is None else slopes - (1 - factor) * looped
            for operand, values in (
                () if crossing or position in self._loops else _transposed(form, looped, self._context)
            ):
                if (position, operand) not in self._entering:
                    self._looped.add(operand, values)
        for operand, values in _transposed(form, slopes, self._context):
            self.slopes.add(operand, values)
            if position in self._loops or (crossing and operand is not crossing.membrane.operand):
                self._looped.add(operand, values)

    @torch.no_grad()
    def shares(self, marks: list[Mark], *, remainders: bool, with_input: bool) -> list[Tensor] | None:
        """After `run`: the part of the values at `marks` that comes from constants, or else from remainders.

        These are carried forward through the same linear forms, so they owe nothing to the slopes. None means zeros.
        The input counts as a constant `with_input`.
        """
        if remainders and not any(isinstance(form, Gains) and form.remainder for form in self._forms.values()):
            return None
        shadow, looping, context = Shadow(self.slopes.dtype), Shadow(self.slopes.dtype), self._context
        wanted = defaultdict(list)
        for number, (position, operand) in enumerate(marks):
            wanted[position].append((number, operand))

        def value(operand: Any, in_loop: bool = False) -> Any:
            if not is_signal(operand):
                return None if remainders else context.real(operand)
            in_loop = in_loop and operand.key in looping.cells and (position, operand) not in self._entering
            return (looping if in_loop else shadow).read(operand)

        found: dict[int, Tensor] = {}
        for position, entry in enumerate(self.flow.entries[: max(wanted)]):
            source = entry.results[0] if position in self.flow.lookups else getattr(entry, "result", None)  # type: ignore[union-attr]
            if source and with_input and not remainders:
                shadow.write(source, context.real(source))
            if type(entry) is Call and entry.before is not None and not remainders:
                shadow.cells[entry.results[0].key] = entry.before.to(shadow.dtype).nan_to_num(0, 0, 0)
            if type(entry) is Call and not source and (form := self._forms.get(position)):
                result, factor = entry.results[0], self._into_loops.get(position)
                values = _forward(form, partial(value, in_loop=position in self._loops), remainders, context)
                if factor is not None:  # What goes into a loop is scaled, and the rest of each spike is a remainder.
                    rest = (1 - factor) * context.real(result) * remainders
                    looping.write(result, rest if values is None else factor * values + rest)
                elif position in self._into_loops:
                    looping.write(result, _forward(form, partial(value, in_loop=True), remainders, context))
                shadow.write(result, values)
            for operand in self._inputs.get(position + 1, ()):
                shadow.take(operand)
                looping.take(operand)
            for number, operand in wanted.get(position + 1, ()):
                found[number] = _filled(value(operand), operand, context)
        return [found[number] for number in range(len(marks))]


def _forward(form: Form, value: Callable[[Any], Any], remainders: bool, context: Context) -> Any:
    """A form's result for the `value` of each operand, where None stands for zeros."""
    if isinstance(form, Gains):
        extra = form.remainder if remainders else form.constant
        parts = [times(known, gain) for operand, gain in form.terms if (known := value(operand)) is not None]
        parts += [extra()] if extra else []
        return sum(parts[1:], parts[0]) if parts else None
    values = [_filled(value(operand), operand, context) for operand in form.operands]
    return (
        form.function(*values) - form.function(*map(torch.zeros_like, values)) if remainders else form.function(*values)
    )


def _filled(values: Tensor | None, operand: Operand, context: Context) -> Tensor:
    return torch.zeros_like(operand.values, dtype=context.dtype) if values is None else values


def _transposed(form: Form, slopes: Tensor, context: Context) -> list[tuple[Operand, Tensor]]:
    if type(form) is Gains:
        return [(operand, times(slopes, gain)) for operand, gain in form.terms if is_signal(operand)]
    assert isinstance(form, Mapping)
    if form.transposed:
        found: Any = form.transposed(slopes)
    else:
        with torch.enable_grad():
            values = [context.real(operand).detach().clone().requires_grad_() for operand in form.operands]
            result = form.function(*values)
            if not result.requires_grad:
                return []
            found = torch.autograd.grad(result, values, slopes.to(result.dtype), allow_unused=True)
    pairs = zip(form.operands, found, strict=True)
    return [(operand, values) for operand, values in pairs if values is not None and is_signal(operand)]


def inputs_of(flow: Flow | Tape, signal: str = "input") -> list[Mark]:
    """The tensors that the model was given, or with "drawn" the spikes that it drew from those."""
    sources = ((position, entry) for position, entry in enumerate(flow.entries) if isinstance(entry, Source))
    return list({s.step: Mark(position + 1, s.result) for position, s in sources if s.signal == signal}.values())


def reach(
    flow: Flow,
    seeds: Iterable[tuple[Mark, Tensor]],
    stops: Callable[[Crossing], bool],
    sources: list[Mark] | None = None,
) -> tuple[list[Tensor], dict[Crossing, Tensor]]:
    """How strongly the nonzero cells of `seeds` are connected to the inputs or other `sources`, whatever the weights.

    The search ends at the crossings that it `stops` at. It gives the strengths for those too.
    """
    met: dict[Crossing, Tensor] = {}

    def note(crossing: Crossing) -> None:
        if (strengths := backward.slopes.take(crossing.spikes.operand)) is not None and strengths.any():
            met[crossing] = strengths

    backward = Backward(flow, REACH, lambda crossing: Gains([(crossing.membrane.operand, 1)]))
    found = backward.collect(sources or inputs_of(flow), stop=True)
    for crossing in filter(stops, flow.crossings.values()):
        backward.at(crossing.position + 1, partial(note, crossing))
    for mark, cells in seeds:
        backward.add(mark, cells.to(flow.dtype))
    for position, _ in inputs_of(flow, "drawn"):
        backward.at(position, partial(_hand_on, backward, flow.entries[position - 1]))
    backward.run()
    return found, met


def _hand_on(backward: Backward, drawn: Any) -> None:
    """From drawn spikes to the rates that they were drawn from."""
    if (strengths := backward.slopes.take(drawn.result)) is not None:
        backward.slopes.add(drawn.rates, strengths)
