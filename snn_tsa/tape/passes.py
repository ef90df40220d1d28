"""The pass back over a tape, which carries slopes from some of its tensors to those that they depend on."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from snn_tsa.tape.entries import Call, Mark, Operand, Source, cells_in, is_signal, viewed
from snn_tsa.tape.flow import Crossing, Flow
from snn_tsa.tape.log import Tape
from snn_tsa.tape.rules import PATH, REACH, Context, Form, Gains, NoRule, times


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

    def add(self, operand: Operand, values: Tensor, gain: Any = 1) -> None:
        """Add `values * gain`. Values of a larger shape are summed over the axes along which `operand` was spread."""
        place, key = operand.place, operand.key
        if values.shape != place.shape:
            values, gain = times(values, gain), 1
            same_size = values.numel() == place.numel()
            values = values.reshape(place.shape) if same_size else values.sum_to_size(place.shape)
        if not _is_whole(place):
            self._add_to_part(operand, times(values, gain))
        elif (cells := self.cells.get(key)) is None:
            self.cells[key] = times(values, gain)
        else:
            cells = cells if cells.shape == place.shape else cells.reshape(place.shape)
            fused = not isinstance(gain, Tensor)
            self.cells[key] = cells.add(values, alpha=gain) if fused else (values * gain).add_(cells)
            self._owned.add(key)

    def _add_to_part(self, operand: Operand, values: Tensor) -> None:
        if _overlaps(operand.place):
            cells = self._whole(operand)
            index = viewed(torch.arange(len(cells), device=cells.device), operand.place)
            cells.index_add_(0, index.flatten(), values.flatten())
        else:
            self._view(operand).add_(values)

    def write(self, operand: Operand, values: Tensor) -> None:
        self.take(operand)
        self.add(operand, values)

    def _whole(self, operand: Operand) -> Tensor:
        key = operand.key
        if key not in self.cells:
            self.cells[key] = torch.zeros(cells_in(operand.place), dtype=self.dtype, device=operand.device)
        elif key not in self._owned or not self.cells[key].is_contiguous():
            self.cells[key] = self.cells[key].clone(memory_format=torch.contiguous_format)
        self._owned.add(key)
        return self.cells[key].view(-1)

    def _view(self, operand: Operand) -> Tensor:
        return viewed(self._whole(operand), operand.place)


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
    """One pass back over a tape. `add` slopes at some marks, `collect` them at others, and `run`.

    Attributes:
        remainders: For each operation that rounds, and each bound, what it added to the result, cell by cell.
        met: The slopes that reached each crossing at which the pass `stops`.

    Args:
        spikes: Gives the linear form of a crossing.
        feedback: Has the loops, and the resets whose slopes are left out.
        bound: Gives a factor on the part of a crossing's slopes that came around a loop or an adaptive threshold.
    """

    def __init__(
        self,
        flow: Flow,
        rule: str,
        spikes: Callable[[Crossing], Gains] = lambda _: Gains([]),
        feedback: Feedback = NO_FEEDBACK,
        bound: Callable[[Crossing, Tensor, Tensor], Tensor | None] = lambda *_: None,
        stops: Callable[[Crossing], bool] = lambda _: False,
    ) -> None:
        self.flow, self.slopes, self._looped = flow, Shadow(flow.dtype), Shadow(flow.dtype)
        self._context, self._spikes, self._feedback = Context(flow, rule), spikes, feedback
        self._bound, self._stops = bound, stops
        self.remainders: list[Tensor] = []
        self.met: dict[Crossing, Tensor] = {}
        self._actions: dict[int, list[Callable[[], Any]]] = defaultdict(list)
        self._starts: list[int] = []

    def add(self, mark: Mark, slopes: Tensor, *, last: bool = False) -> None:
        """Slopes are added before any are collected at their mark, unless they are to be `last`."""
        if is_signal(mark.operand):
            actions = self._actions[mark.position]
            actions.insert(len(actions) if last else 0, partial(self.slopes.add, mark.operand, slopes))
            self._starts.append(mark.position)

    def collect(self, marks: Iterable[Mark], *, stop: bool = False) -> list[Tensor]:
        """A list that `run` fills with the slopes by `marks`. With `stop`, they count as inputs, and go no further."""
        found: list[Tensor] = []

        def keep(number: int, operand: Operand) -> None:
            if (slopes := self.slopes.take(operand) if stop else self.slopes.read(operand)) is not None:
                found[number] = slopes

        for number, (position, operand) in enumerate(marks):
            found.append(operand.filled(0, self.flow.dtype))
            self._actions[position].append(partial(keep, number, operand))
        return found

    @torch.no_grad()
    def run(self) -> None:
        entries, cells, earliest = self.flow.entries, self.slopes.cells, min(self._starts, default=0)
        for position in range(max(self._starts, default=0), 0, -1):
            for action in self._actions.get(position, ()):
                action()
            if not cells and position <= earliest:
                break
            entry = entries[position - 1]
            if type(entry) is Call and entry.signals:
                for result in entry.results:
                    if result.key in cells:
                        self._through(position - 1, entry)
                        break
            elif type(entry) is Source and entry.rates and self._context.rule == REACH:
                self._to_rates(entry.result, entry.rates)
        self._actions.clear()  # They refer back to this pass, and would keep the tape in memory until a collection.

    def _to_rates(self, drawn: Operand, rates: Operand) -> None:
        """Drawn spikes are connected to the rates that they were drawn from."""
        if (strengths := self.slopes.take(drawn)) is not None:
            self.slopes.add(rates, strengths)

    def _through(self, position: int, call: Call) -> None:
        """Move the slopes from the result of a call to its arguments."""
        feedback, reaches = self._feedback, self._context.rule == REACH
        for other in call.results[1:]:  # Such as the last state of an LSTM.
            if self.slopes.take(other) is not None and other.place.is_floating_point() and not reaches:
                raise NoRule(call)
        result = call.results[0]
        if (slopes := self.slopes.take(result)) is None:
            return
        crossing = self.flow.crossings.get(position)
        form = self._spikes(crossing) if crossing else self._context.form(position, call)
        if reaches and (crossing or type(form) is not Gains) and not any(slopes.aminmax()):
            return
        if crossing and self._stops(crossing):
            self.met[crossing] = slopes
            return
        if position in feedback.resets and isinstance(form, Gains):
            form.terms = [term for term in form.terms if term[0] is not feedback.resets[position]]
        looped = self._looped.take(result) if self._looped.cells else None
        if looped is not None and crossing and (factor := self._bound(crossing, slopes, looped)) is not None:
            withheld = (1 - factor) * looped
            slopes = slopes - withheld
            self._book(call, Gains([], remainder=result.values), withheld)
        elif looped is not None and not crossing and position not in feedback.loops:
            for operand, values, gain in _transposed(form, looped):
                if (position, operand) not in feedback.entering:
                    self._looped.add(operand, values, gain)
        self._book(call, form, slopes)
        for operand, values, gain in _transposed(form, slopes):
            self._hand_on(position, operand, values, gain)
            if position in feedback.loops or (crossing and operand is not crossing.membrane.operand):
                self._looped.add(operand, values, gain)

    def _hand_on(self, position: int, operand: Operand, values: Tensor, gain: Any) -> None:
        """Give the slopes `values * gain` to an argument of the call at `position`."""
        self.slopes.add(operand, values, gain)

    def _book(self, call: Call, form: Form, slopes: Tensor) -> None:
        if type(form) is Gains and form.remainder is not None and self._context.rule == PATH:
            self.remainders.append((slopes * form.remainder).flatten())


def _transposed(form: Form, slopes: Tensor) -> list[tuple[Operand, Tensor, Any]]:
    """The slopes of each signal in a form, as values and a gain on those."""
    if isinstance(form, Gains):
        return [(x, slopes, gain) for x, gain in form.terms if is_signal(x) and (isinstance(gain, Tensor) or gain)]
    pairs = zip(form.operands, form.transposed(slopes), strict=True)
    return [(x, values, 1) for x, values in pairs if values is not None and is_signal(x)]


def inputs_of(flow: Flow | Tape, signal: str = "input") -> list[Mark]:
    """The tensors that the model was given, or with "drawn" the spikes that it drew from those."""
    sources = ((position, entry) for position, entry in enumerate(flow.entries) if type(entry) is Source)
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
    backward = Backward(flow, REACH, lambda crossing: Gains([(crossing.membrane.operand, 1)]), stops=stops)
    found = backward.collect(sources or inputs_of(flow), stop=True)
    for mark, cells in seeds:
        backward.add(mark, cells.to(flow.dtype))
    backward.run()
    return found, backward.met
