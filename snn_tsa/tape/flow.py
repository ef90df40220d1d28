"""How signals flow through a tape: which values are spikes, which act as gates, and where thresholds are crossed."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import permutations
from typing import Any, NamedTuple

import torch
from torch import Tensor

from snn_tsa.tape.elementwise import SUMS, Elementwise, place_of, selection_of
from snn_tsa.tape.entries import (
    NOTHING,
    Call,
    Entry,
    ModuleCall,
    Operand,
    Reading,
    Snapshot,
    Source,
    is_signal,
    values_of,
)
from snn_tsa.tape.log import COMPARISONS, WEIGHTED
from snn_tsa.values.network.neurons import NEVER

ANALOG, SPIKES, GATE, ZERO = range(4)
"""The kinds of value. In a product of two kinds, the later one only gates the earlier, which gets all the credit.

`u - u.detach()` and its multiples are ZERO, and only serve training.
"""

GATES = set("sigmoid hardsigmoid _softmax _safe_softmax exp rsqrt reciprocal var std linalg_vector_norm".split())
TESTS = set("eq ne isnan isinf argmax argmin any all".split())
LOOKUPS = {"embedding", "index", "index_select", "scatter"}
ROUNDINGS = {"floor", "trunc", "floor_divide", "round", "div"}
"""The thresholds that may count how often they fit in."""
FINISHING = {"_to_copy", "clamp", "clamp_max", "minimum"}
MOST_SPIKES = 8
"""The most spikes in one step. Rounding to more levels than that is taken for quantization."""
PRODUCTS = {"mul", "logical_and", "bitwise_and", *WEIGHTED}
SELECTIONS = {"where", "masked_fill", "index_put"}


class Lineage(NamedTuple):
    """What a value is, and where it comes from. Sites are the lines of code that apply thresholds, as bits.

    `made_of` has the sites whose spikes it is, and `behind` the nearest ones that it depends on. `weights` counts
    the sets of weights since those, and `weight` identifies the last. `maker` is the entry that wrote it.
    """

    kind: int = ANALOG
    made_of: int = 0
    behind: int = 0
    weights: int = 0
    weight: int = 0
    maker: int = -1


CONSTANT = Lineage()


@dataclass(slots=True, eq=False)
class Crossing:
    """The entry at `position` gives spikes where `sign * membrane` is above `sign * sum(thresholds)`.

    It gives `peak` for a spike, and `rest` without one. With `counts`, it gives how often the threshold fits in.
    `bit` stands for its site in a Lineage.
    """

    position: int
    call: Call
    bit: int
    membrane: Snapshot
    thresholds: list[Any]
    source: Lineage
    sign: int
    rest: int
    peak: int
    counts: bool


class Flow:
    """The meaning of a tape's `entries`. Passes over them compute in `dtype`.

    Attributes:
        calls: The operations that made a signal from signals, by their positions.
        crossings: Every application of a threshold to a signal, by its position.
        by_site: The same crossings, by their bits.
        membranes: For each tensor that was held against thresholds, the bits of those.
        credited: For each product of two signals, by its position, those factors that are no gates.
        elementwise: The positions of the functions of one cell of the input, or of one spike.
        lookups: The positions of the calls that look the input up in a table, as an embedding does.
        cancelled: For the two sums in `(spikes - u).detach() + u`, by their positions, the term `u`.
        sending: The sites whose spikes meet weights.
        used: Those, and the sites whose spikes the model returns.
    """

    def __init__(self, entries: list[Entry], dtype: torch.dtype) -> None:
        self.entries = entries
        self.dtype = dtype
        self._read(set())
        # The first step of neurons that get spikes without weights looks like an elementwise function.
        while any(self.calls[position].site in self._functions.stateful for position in self.elementwise):
            self._read(self._functions.stateful)

    def _read(self, neurons: set[Any]) -> None:
        """Go through the entries in order. The sites in `neurons` are known to be no elementwise functions."""
        self.calls: dict[int, Call] = {}
        self.crossings: dict[int, Crossing] = {}
        self.by_site: dict[int, list[Crossing]] = defaultdict(list)
        self.membranes: dict[Operand, int] = defaultdict(int)
        self.credited: dict[int, list[Operand]] = {}
        self._functions = Elementwise(neurons)
        self.elementwise = self._functions.positions
        self.lookups: set[int] = set()
        self.cancelled: dict[int, Operand] = {}
        self.sending = self.used = self._counting = 0
        self._bits: dict[Any, int] = {}
        self._by_operand: dict[Operand, Lineage] = {}
        self._by_storage: dict[int, Lineage] = {}
        self._by_place: dict[tuple[Any, ...], Lineage] = {}
        for position, entry in enumerate(self.entries):
            if type(entry) is Call and entry.results and entry.signals:
                self.calls[position] = entry
                self._note(entry, Lineage(*self._lineage_after(entry)[:-1], position))
            elif isinstance(entry, Source):
                self._by_storage[entry.result.key] = Lineage(maker=position)
                self._functions.held.add(entry.result.key)
            elif isinstance(entry, ModuleCall):
                self.lineage(entry.given.operand)  # A later write in place must not change what is known of it.
            elif isinstance(entry, Reading):
                for _, operand in entry.snapshots:
                    self.used |= self.lineage(operand).made_of
        self.used |= self.sending

    @cached_property
    def writes(self) -> dict[int, list[Call]]:
        """For each storage, the calls that wrote to it."""
        found = defaultdict(list)
        for call in self.calls.values():
            found[call.result.key].append(call)
        return found

    def lineage(self, operand: Operand) -> Lineage:
        """What is known of a tensor, or else of the last write to its cells or its storage."""
        if not (lineage := self._by_operand.get(operand)):
            written = self._by_place.get(place_of(operand)) if self._by_place else None
            lineage = self._by_operand[operand] = written or self._by_storage.get(operand.key, CONSTANT)
        return lineage

    def is_spikes(self, operand: Operand) -> bool:
        return self.lineage(operand).kind == SPIKES

    def maker(self, operand: Any, *names: str) -> Call | None:
        """The call that gave just this tensor, or a reshaped one. If `names` are given, it must have one of those."""
        call = self.calls.get(self.lineage(operand).maker) if is_signal(operand) else None
        return call if call and (call.name in names or not names) and call.result.cells == operand.cells else None

    def before(self, operand: Any, name: str) -> Any:
        """The `x` of a tensor that is `name(x, ...)`, or else None."""
        call = self.maker(operand, name)
        return call and call.args[0]

    def between(self, start: int, end: int) -> Iterator[Call]:
        """The calls from one position up to another."""
        return filter(None, map(self.calls.get, range(start, end)))

    def giving(self, needed: set[int], end: int) -> Iterator[Call]:
        """The calls before `end` that write to a `needed` storage, the last first. The caller may change that set."""
        for call in filter(None, map(self.calls.get, reversed(range(end)))):
            if any(result.key in needed for result in call.results):
                yield call

    def on_constants(self, later: Crossing) -> list[Crossing]:
        """The crossings that the site of a `later` one made on constants, before any input had come that far."""
        idle = (entry for entry in self.entries if type(entry) is Call and not entry.signals)
        return [_on_constants(later, call) for call in idle if call.site == later.call.site]

    def finished(self, crossing: Crossing) -> Snapshot:
        """A crossing's spikes, once the next few operations have capped or masked them, or turned signs into ones."""
        found = crossing.call.outcome
        for call in self.between(found.position, found.position + 8):
            result = call.result
            if self.credited.get(call.position, call.signals) != [found.operand] or not self.is_spikes(result):
                continue
            if result.shape != found.operand.shape:
                break
            signed = crossing.rest and (found.operand.values != (crossing.call.result.values == crossing.peak)).any()
            if signed or call.position in self.credited or (call.name in FINISHING and result.is_float):
                found = call.outcome
        return found

    def unchanged(self, call: Call) -> Operand | None:
        """The `x` of `x ** 1` or of `sign(x) * relu(abs(x))`, as they occur in Sinabs' sum pooling."""
        if call.name == "pow" and call.args[1] == 1:
            return call.args[0]
        x = call.name == "mul" and self.before(call.args[0], "sign")
        return x if x and x is self.before(self.before(call.args[1], "relu"), "abs") else None

    def bounded_count(self, call: Call) -> Operand | None:
        """The count of spikes that a call only keeps in bounds, as a cap or the gate in `(u > 0) * floor(u)` does."""
        if call.name in FINISHING and call.is_unary:
            return call.signals[0] if self.lineage(call.signals[0]).made_of & self._counting else None
        for gate, count in permutations(call.signals, 2) if call.name == "mul" else ():
            crossing = self.crossings.get(self.lineage(gate).maker)
            sites = self.lineage(count).made_of & self._counting
            if crossing and not crossing.counts and sites & self.membranes[crossing.membrane.operand]:
                return count
        return None

    def _note(self, call: Call, lineage: Lineage) -> None:
        """Keep the lineage of a call's results."""
        for result in call.results:
            self._by_operand[result] = lineage
            if old := self._by_storage.get(result.key):  # A write in place may cover only a part.
                self._by_place[place_of(result)] = lineage
            self._by_storage[result.key] = _joined(old, lineage) if old and not result.is_whole else lineage

    def _lineage_after(self, call: Call) -> Lineage:
        """What is known of a call's result, but for its maker, from what is known of its arguments."""
        name = call.name
        elementwise = self._functions.takes(call)
        lineages = list(map(self.lineage, call.signals))
        joined = reduce(_joined, lineages)
        if call.site and not elementwise:
            if self._tests_a_count(call):
                return joined._replace(kind=GATE, made_of=0)
            if crossing := self._crossing(call):
                return self._lineage_of_spikes(crossing)
        if elementwise and name not in GATES:
            return joined
        if name == "argmax" and len(call.args) > 1 and joined.kind == SPIKES and joined.maker in self.elementwise:
            return joined  # It finds the first spike.
        if name in LOOKUPS and self._holds_tokens(call.signals[0]) and call.signals[0] is not call.args[0]:
            self.lookups.add(call.position)
            return Lineage()
        if is_sum_of_two(call) and (left_over := self._left_over(call)):
            if left_over.kind == SPIKES:
                self._functions.held.add(call.result.key)
            return left_over
        if name in ("mul", "div") and any(lineage.kind == ZERO for lineage in lineages):
            return Lineage(ZERO)
        carriers = self._carriers(call)
        if name in WEIGHTED:
            for lineage in lineages:
                self.sending |= lineage.made_of
            weight = next((factor.key for factor in factors_of(call) if not factor.origins), 0)
            return Lineage(ANALOG, 0, joined.behind, joined.weights + 1, weight)
        if "softmax" in name:  # It reads spikes as votes.
            self.used |= joined.made_of
        reciprocal = name == "pow" and isinstance(call.args[1], float | int) and call.args[1] < 0
        if name in GATES or name in TESTS or reciprocal or not carriers:
            return joined._replace(kind=GATE, made_of=0)
        if carriers is not call.signals:
            carried = reduce(_joined, map(self.lineage, carriers))
            return joined._replace(kind=carried.kind, made_of=carried.made_of)
        return joined._replace(kind=ANALOG) if joined.kind == ZERO else joined  # A function of zero may be anything.

    def _lineage_of_spikes(self, crossing: Crossing) -> Lineage:
        """Take note of a crossing. From here on, its membrane belongs to that layer too."""
        membrane = crossing.membrane.operand
        bit = crossing.bit
        self.membranes[membrane] |= bit
        self.crossings[crossing.position] = crossing
        self.by_site[bit].append(crossing)
        if crossing.counts:
            self._counting |= bit
        of_membrane = crossing.source._replace(kind=ANALOG, made_of=0, behind=bit, weights=0)
        self._by_operand[membrane] = self._by_storage[membrane.key] = of_membrane
        return Lineage(SPIKES, bit, bit)

    def _carriers(self, call: Call) -> list[Operand]:
        """The arguments whose values a call passes on. The others are gates, masks, indices or denominators."""
        name = call.name
        signals = call.signals
        if name in PRODUCTS and len(factors := factors_of(call)) == 2 and all(map(is_signal, factors)):
            ranks = {x: self._rank(x, call) for x in factors}
            credited = self.credited[call.position] = [x for x in factors if ranks[x] == min(ranks.values())]
            return credited
        if name == "copy":
            return [x for x in call.args[1:2] if is_signal(x)]
        if name == "div" or (name in SELECTIONS and not makes_spikes(call)):
            return [x for x in (call.args[:1] if name == "div" else signals) if is_signal(x) and x.is_float]
        if len(signals) == 1 or signals[-1].is_float:
            return signals
        return [x for x in signals if x.is_float or self.is_spikes(x)]

    def _tests_a_count(self, call: Call) -> bool:
        """Whether a neuron compares its own number of spikes with the most that it may send, as Rockpool's do."""
        count = call.args[0]
        maker = self.maker(count, "mul") if call.name == "gt" and call.is_unary else None
        return bool(maker and maker.modules == call.modules and self.lineage(count).made_of & self._counting)

    def _rank(self, factor: Operand, product: Call) -> tuple[int, bool, bool]:
        """Of two factors, the one of higher rank is a gate. So is the comparison in `(u >= 1) * floor(u)`."""
        lineage = self.lineage(factor)
        return (
            lineage.kind,
            factor.place.dtype is torch.bool,
            product.name == "mul" and not lineage.made_of & self._counting,
        )

    def _holds_tokens(self, index: Operand) -> bool:
        """Whether whole numbers are those of the input, and were not computed from several of its cells."""
        own = index.key in self._functions.held and not self.lineage(index).behind
        return own and index.place.dtype in (torch.int32, torch.int64)

    def _left_over(self, call: Call) -> Lineage | None:
        """The lineage of a sum in which a signal cancels, as in `u - u.detach()` or `(spikes - u).detach() + u`."""
        for first, other in permutations(call.signals):
            if self.lineage(other).kind == ZERO:
                return self.lineage(first)
        terms = terms_of(call)
        if self._same(*call.signals):
            return None if sum(factor for _, factor in terms) else Lineage(ZERO)
        for (first, sign), (other, other_sign) in permutations(terms):
            maker: Any = self.maker(first)
            for (part, inner), (rest, _) in permutations(terms_of(maker)) if is_sum_of_two(maker) else ():
                if sign * inner == -other_sign and self.is_spikes(rest) and self._same(part, other):
                    self.cancelled |= {call.position: other, maker.position: part}
                    return self.lineage(rest)
        return None

    def _same(self, a: Operand, b: Operand) -> bool:
        """Whether two signals are the same cells, or come from those by the same operations."""
        if a.key == b.key:
            unwritten = self.lineage(a).maker == self.lineage(b).maker
            same_cells = place_of(a) == place_of(b) and a.place.stride() == b.place.stride()
            return same_cells and (unwritten or torch.equal(a.values, b.values))
        first = self.maker(a)
        second = self.maker(b)
        if not (first and second and first.function is second.function and first.is_unary):
            return False
        return self._same(first.signals[0], second.signals[0]) and torch.equal(a.values, b.values)

    def _crossing(self, call: Call) -> Crossing | None:
        """The membrane and the threshold of a call that can make spikes, or None if it does something else."""
        name = call.name
        left, right = call.args[0], call.argument(1, 0)
        sign = -1 if name in ("lt", "le") else 1
        if name in COMPARISONS and is_signal(right) and (sign < 0 or not is_signal(left)):
            left, right = right, left
            sign = -sign
        if not is_signal(left) or left.shape != call.result.shape or not left.place.ndim:
            return None
        if name == "div" and not call.kwargs.get("rounding_mode"):
            return None
        membrane = Snapshot(call.position, left)
        counts = name in ROUNDINGS
        with_zero = name not in COMPARISONS or is_zero(right)
        ceiling = None
        if with_zero and (clipped := self._before_clipping(left)):
            membrane, ceiling = clipped
        if (name == "round" or right == 0.5) and (squash := self.maker(left, "sigmoid")):  # It asks for a sign.
            membrane = Snapshot(squash.position, squash.args[0])
            with_zero, counts = True, False
        elif name in ("round", "ceil") and (ceiling is None or ceiling > MOST_SPIKES):
            return None  # It quantizes a value.
        thresholds = [right]
        if counts:
            thresholds = [call.argument(1, 1)]
            counts = name == "round" or ceiling != 1
        elif with_zero and (turned := self._taken_from_threshold(membrane.operand)):
            membrane, thresholds = turned
            sign = -sign
        elif with_zero:
            membrane, thresholds = self._before_subtraction(membrane)
        source = self.lineage(membrane.operand)
        if not thresholds and source.kind == SPIKES:
            return None  # It only asks where there are spikes.
        bit = self._bits.setdefault(call.site, 1 << len(self._bits))
        rest = -1 if name in ("sign", "sgn") and ceiling is None else 0
        crossing = Crossing(call.position, call, bit, membrane, thresholds, source, sign, rest, 1, counts)
        if sign < 0 and (threshold_of(crossing) > 0).all():  # It tells where there is no spike.
            return replace(crossing, sign=1, rest=1, peak=rest)
        return crossing

    def _before_clipping(self, value: Operand) -> tuple[Snapshot, float] | None:
        """The `v` and the ceiling of a `value` that is `clamp(v, 0, ceiling)`."""
        call = self.maker(value, "relu", "clamp", "clamp_min")
        if call is None or call.argument(1, 0) != 0 or isinstance(ceiling := call.argument(2), Operand):
            return None
        v = _taken_by(call, call.args[0], value)
        return v and (v, ceiling or torch.inf)

    def _taken_from_threshold(self, value: Operand) -> tuple[Snapshot, list[Any]] | None:
        """The `u` and the threshold of a `value` that is `threshold - u`."""
        call = self.maker(value, "sub", "rsub")
        if call is None or not call.is_unary:
            return None
        (threshold, _), (subtracted, _) = terms_of(call)
        u = _taken_by(call, subtracted, value)
        return (u, [threshold]) if u and not self.is_spikes(subtracted) else None

    def _before_subtraction(self, snapshot: Snapshot) -> tuple[Snapshot, list[Any]]:
        """The `u` and the thresholds of a value `k * (u - thresholds)`. The last to be subtracted is a constant."""
        best: tuple[Snapshot, list[Any]] = snapshot, []
        thresholds: list[Any] = []
        value = snapshot.operand
        while (call := self.maker(value, "add", "sub", "mul", "div")) and call.kwargs.get("alpha", 1) == 1:
            if not (u := _taken_by(call, call.args[0], value)):
                break
            value, right = call.args[:2]
            if call.name == "sub" or (call.name == "add" and not is_signal(right)):
                thresholds = [*thresholds, right if call.name == "sub" else -values_of(right)]
                best = (u, thresholds) if len(thresholds) == 1 or not is_signal(right) else best
                # An adaptation is at rest at first.
                at_rest = isinstance(right, Operand) and right.shape == value.shape and is_zero(right)
                if not (is_signal(right) or at_rest):
                    break
            elif thresholds or call.name == "add" or not torch.as_tensor(values_of(right)).gt(0).all():
                break
        return best


def _taken_by(call: Call, argument: Any, value: Operand) -> Snapshot | None:
    """An `argument` of the call that gave `value`, if it is a signal of that shape, which the call left as it was."""
    fits = is_signal(argument) and argument.shape == value.shape and argument.key != value.key
    return Snapshot(call.position, argument) if fits else None


def _on_constants(later: Crossing, call: Call) -> Crossing:
    """The Crossing of a `call` that tests a threshold before any input has reached its layer.

    What led up to it is constant, and so not on the tape. It is taken from a `later` crossing at the same site.
    """
    side = 0 if is_signal(later.call.args[0]) and later.call.argument(1) is not later.membrane.operand else 1
    compared = call.args[side]
    seen = later.call.args[side]
    if seen is not later.membrane.operand:  # It is `factor * (membrane - threshold)`. Least squares give the factor.
        threshold = threshold_of(later)
        distance = later.membrane.operand.values - threshold
        factor = ((seen.values * distance).sum() / distance.square().sum()).nan_to_num(1)
        fits = compared.shape == distance.shape
        compared = Operand(compared.values / factor + (threshold if fits else threshold.mean()), 0, NOTHING)
    membrane = Snapshot(call.position, compared)
    return replace(later, position=call.position, call=call, membrane=membrane, source=CONSTANT)


def threshold_of(crossing: Crossing) -> Tensor:
    """The threshold of a crossing, in a shape that broadcasts against its membrane."""
    threshold = torch.as_tensor(sum(map(values_of, crossing.thresholds)), device=crossing.membrane.operand.device)
    return threshold.clamp(-NEVER, NEVER) if threshold.is_floating_point() else threshold


def _joined(first: Lineage, second: Lineage) -> Lineage:
    """The lineage of a value that is made of two others. It has the maker of the second."""
    kind = min(first.kind, second.kind)
    made_of = first.made_of | second.made_of if kind == SPIKES else 0
    deeper = second if second.weights >= first.weights and second.weight else first
    return Lineage(kind, made_of, first.behind | second.behind, deeper.weights, deeper.weight, second.maker)


def factors_of(call: Call) -> list[Any]:
    """The two factors of a product."""
    return call.args[1:3] if call.name in ("addmm", "baddbmm") else call.args[:2]


def is_sum_of_two(call: Call | None) -> bool:
    return call is not None and call.name in SUMS and len(call.signals) == 2


def terms_of(call: Call) -> list[tuple[Any, float]]:
    """The two terms of a sum or a difference, each with its factor. What is subtracted comes last."""
    a, b = call.args[1::-1] if call.name == "rsub" else call.args[:2]
    alpha = call.kwargs.get("alpha", call.argument(2, 1))
    return [(a, 1), (b, alpha if call.name == "add" else -alpha)]


def makes_spikes(call: Call) -> bool:
    """Whether a selection only turns a condition into numbers, as `spikes[u > 0] = 1` does."""
    parts = selection_of(call)
    return parts is not None and not (is_signal(parts[1]) or is_signal(parts[2]))


def is_zero(value: Any) -> bool:
    """Whether an argument is a constant of zero."""
    return not (value.origins or value.values.any()) if isinstance(value, Operand) else value == 0
