"""Which of the things that a model returns is its decision, and how its operations read that from the spikes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snn_tsa.capture.samples import Place, Samples, places_in, series_at
from snn_tsa.errors import InputError
from snn_tsa.tape.entries import Call, Mark, Operand, is_signal, values_of
from snn_tsa.tape.flow import SPIKES, Flow
from snn_tsa.tape.layers import Series, SpikingLayer
from snn_tsa.tape.log import Change
from snn_tsa.tape.passes import Backward, reach
from snn_tsa.tape.responses import integrates
from snn_tsa.tape.rules import PATH, NoRule
from snn_tsa.values.network import Scaling
from snn_tsa.values.readouts import CHANCES, COUNT, FIRST_SPIKE, MAX, MEAN, MEMBRANE, RETURNED

REDUCTIONS = {"sum": COUNT.name, "mean": MEAN.name, "amax": MAX.name, "max": MAX.name}


@dataclass(frozen=True)
class Pool:
    """`readout` of the activity at `marks`, which is one tensor with an axis of `time`, or one for each step.

    Attributes:
        steps: How many steps it takes in. They are the last ones.
        calls: For each step after the first of a running total, its operations and which argument is the total so far.
            A reduction is one call.
        division: The call that turns a sum into a mean, if there is one.
        end: The position of its last call.
        factor: If the scores are nothing but a positive multiple of the result, that number.
    """

    readout: str
    marks: list[Mark]
    time: int | None
    steps: int
    calls: list[list[tuple[Call, int]]]
    end: int
    division: Call | None = None
    factor: float | None = None

    def cut(self, dropped: int) -> dict[int, Change]:
        """The changes to a run by which its last steps are `dropped` from the pool."""
        kept = self.steps - dropped
        changes: dict[int, Change] = {}
        if self.time is not None:
            changes[self.calls[0][0][0].number] = lambda func, x, *rest, **named: func(
                x.narrow(self.time, 0, kept), *rest, **named
            )
        else:
            changes |= {call.number: partial(_argument, n) for step in self.calls[kept - 1 :] for call, n in step}
        if self.division:
            changes[self.division.number] = lambda func, total, by: func(total * (self.steps / kept), by)
        return changes


def _argument(number: int, func: Any, *args: Any, **kwargs: Any) -> Any:
    return args[number]


def pool_of(flow: Flow, scores: Operand, steps: int, is_later: Callable[..., bool]) -> Pool | None:
    """The last operation over time before `scores`, if all that follows it has this one source.

    `is_later(first, second)` tells whether some cells depend on later spikes than others. Each is a mark and an index.
    """
    tail: list[tuple[int, Call, float | None]] = []
    operand = scores
    while True:
        position = flow.fact(operand).maker
        call = flow.entries[position]
        if not isinstance(call, Call) or position in flow.crossings or not call.signals:
            return None
        if call.results[0].place.numel() < operand.place.numel():
            return None
        in_order = operand.place.is_contiguous() and flow.maker(operand) is call
        if pool := _reduction(position, call, steps, is_later) or _running_total(flow, position, call, steps, is_later):
            break
        if len(call.signals) > 1:
            return None
        tail.append((position, call, _factor_of(call) if in_order else None))
        operand = call.signals[0]
    if (
        pool["readout"] == COUNT.name
        and tail
        and np.isclose((_factor_of(tail[-1][1]) or 0) * pool["steps"], 1)
        and steps > 1
    ):
        position, division, factor = tail.pop()
        pool, in_order = pool | {"readout": MEAN.name, "division": division}, in_order and factor is not None
    factors: list[Any] = [factor for _, _, factor in tail]
    return Pool(**pool, end=position, factor=float(np.prod(factors)) if in_order and None not in factors else None)


def _factor_of(call: Call) -> float | None:
    """The positive number that a call multiplies its one signal by, if that is all it does."""
    if call.name in ("clone", "_to_copy") and call.results[0].place.is_floating_point():
        return 1.0
    if call.name not in ("mul", "div") or call.site or is_signal(call.args[1]):
        return None
    by = values_of(call.args[1])
    if (isinstance(by, Tensor) and by.numel() > 1) or by <= 0:
        return None
    return float(by if call.name == "mul" else 1 / by)


def _reduction(position: int, call: Call, steps: int, is_later: Callable[..., bool]) -> dict[str, Any] | None:
    if call.name not in REDUCTIONS or len(call.args) < 2 or call.args[1] is None:
        return None
    mark, shape = Mark(position, call.args[0]), call.args[0].place.shape
    for axis in (np.atleast_1d(call.args[1]) % len(shape)).tolist():
        first, last = ((slice(None),) * axis + (end,) for end in (0, -1))
        if shape[axis] == steps == 1 or (shape[axis] > 1 and is_later((mark, first), (mark, last))):
            readout = REDUCTIONS[call.name]
            return {"readout": readout, "marks": [mark], "time": axis, "steps": shape[axis], "calls": [[(call, 0)]]}
    return None


def _running_total(
    flow: Flow, position: int, call: Call, steps: int, is_later: Callable[..., bool]
) -> dict[str, Any] | None:
    """A chain of `total = total + term`, which is a count. With a leak, as `0.9 * total + term`, it is a membrane."""

    def before_leak(operand: Operand) -> tuple[Mark | None, list[tuple[Call, int]]]:
        leak = flow.maker(operand)
        if leak and leak.name in ("mul", "div") and len(leak.signals) == 1:
            return Mark(flow.fact(operand).maker, leak.signals[0]), [(leak, leak.args.index(leak.signals[0]))]
        return None, []

    def is_term(operand: Operand) -> bool:
        """The total so far is a sum itself. If both are, it comes first."""
        base = mark.operand if (mark := before_leak(operand)[0]) else operand
        return getattr(flow.maker(base), "name", "") != "add"

    terms, totals, calls = [], [Mark(position + 1, call.results[0])], list[list[tuple[Call, int]]]()
    link: Call | None = call
    while link and link.name == "add" and len(link.signals) == 2 and len(calls) < steps - 1:
        if link.kwargs or any(x.place.shape != call.results[0].place.shape for x in link.signals):
            break
        total, term = sorted(link.signals, key=is_term) if len(calls) < steps - 2 else link.signals
        unleaked, leak = before_leak(total)
        terms.append(Mark(position, term))
        totals.append(unleaked or Mark(position, total))
        calls.append([*leak, (link, link.args.index(total))])
        position, link = flow.fact(totals[-1].operand).maker, flow.maker(totals[-1].operand)
    if len(calls) < max(1, min(2, steps - 1)) or not is_later((totals[-1], ()), (terms[0], ())):
        return None
    leaks = any(len(step) > 1 for step in calls[:-1] or calls)
    first = totals[-1] if leaks or len(calls[-1]) == 1 else Mark(terms[-1].position, calls[-1][0][0].results[0])
    marks = totals if leaks else [*terms, first]
    readout = MEMBRANE.name if leaks else COUNT.name
    return {"readout": readout, "marks": marks[::-1], "time": None, "steps": len(marks), "calls": calls[::-1]}


SQUASHES = {"_softmax": "softmax", "_log_softmax": "log_softmax", "sigmoid": "sigmoid"}


@dataclass(frozen=True)
class Decision:
    """The model's result number `result`, which lies behind `layer`, is `scaling` of the `readout` of some activity.

    Attributes:
        signal: "spikes" or "membranes" if that activity is the layer's own, and None if it is a head's.
        pooled: Whether the model applies the readout itself. If not, it returns the activity of each step.
        place, time: Where the result has its samples, and its steps if it is one tensor for all of them.
        weights: How many sets of weights lie between the layer and the result.
        summed: Whether a sum, a mean or a maximum over steps lies on the way, so that the result is no state.
        shape: The shape of one sample's scores.
    """

    layer: str
    result: int | None = None
    readout: str = COUNT.name
    signal: str | None = "spikes"
    pooled: bool = False
    scaling: Scaling = field(default_factory=Scaling)
    place: Place = Place(0)  # noqa: RUF009
    time: int | None = None
    weights: int = 0
    shape: tuple[int, ...] = ()
    summed: bool = False

    @property
    def width(self) -> int:
        return torch.Size(self.shape).numel()


@dataclass(frozen=True)
class Ending:
    """What one run's result is made of: `returned` is itself before a final squash, and `activity` is what is read."""

    returned: Series
    activity: Series
    pool: Pool | None = None


class Results:
    """Reads the `results` of one run."""

    def __init__(
        self,
        flow: Flow,
        layers: dict[str, SpikingLayer],
        samples: Samples,
        steps: int,
        results: list[list[Mark]],
        by_step: bool,
    ) -> None:
        """With `by_step`, each result has one tensor for each step, even if there is only one."""
        self._flow, self._layers, self._samples, self._steps = flow, layers, samples, steps
        self.marks, self._by_step = results, by_step

    def described(self, number: int) -> Decision | None:
        """A result as the decision. None if it has no slope or no batch axis, or owes nothing to a layer."""
        marks = self.marks[number]
        fact, place = self._flow.fact(marks[-1].operand), marks[-1].operand.place
        name = next((name for name, layer in reversed(self._layers.items()) if layer.sites & fact.behind), None)
        name = name or next(reversed(self._layers), None) if fact.behind else None
        if name is None or not (place.is_floating_point() or fact.kind == SPIKES):
            return None
        places = places_in(tuple(place.shape), self._samples.batch)
        alone = self._samples.batch == 1
        places = [each for each in places if each.part == "all" and each.axis < 2] or places[:alone]
        if alone and place.ndim > 2:
            places.reverse()  # Of two axes of size 1, time is the first.
        times = {each: self._time_axis(marks, each, name) for each in places}
        options = {each: series_at(marks, each, self._samples.batch, time) for each, time in times.items()}
        if (series := self._samples.chosen(number, options)) is None:
            return None
        where = next(each for each in options if options[each] is series)
        pooled = len(marks) == 1 and times[where] is None and not self._by_step
        decision = Decision(name, number, RETURNED.name, None, pooled, Scaling(), where, times[where], fact.weights)
        return self._with_readout(replace(decision, shape=tuple(series.size[2:])))

    def ending(self, decision: Decision) -> Ending:
        """The tensors of this run that the `decision` speaks of."""
        assert decision.result is not None
        marks, batch = self.marks[decision.result], self._samples.batch
        place = decision.place if decision.place in places_in(tuple(marks[0].operand.place.shape), batch) else None
        returned = self._unsquashed(series_at(marks, place or Place(0, "outer"), batch, decision.time))[0]
        if not decision.pooled or decision.layer not in self._layers or not is_signal(marks[0].operand):
            return Ending(returned, returned)
        pool = pool_of(
            self._flow, returned.marks[0].operand, self._steps, lambda *c: self._is_later(decision.layer, *c)
        )
        pooled = pool and decision.readout != RETURNED.name and self._activity_in(pool, decision)
        return Ending(returned, pooled or returned, pool)

    def _with_readout(self, decision: Decision) -> Decision:
        """Name the readout, if the operations show one, and find out whether it reads the layer's own activity."""
        assert decision.result is not None
        layer, ending = self._layers[decision.layer], self.ending(decision)
        activity, pool, readout, factor = ending.returned, ending.pool, RETURNED.name, 1.0
        squash = self._unsquashed(replace(activity, marks=self.marks[decision.result]))[1]
        last = self._flow.maker(activity.marks[0].operand)
        summed = pool.readout != MEMBRANE.name if pool else last is not None and last.name in REDUCTIONS
        decision = replace(decision, summed=summed)
        if pool and pool.factor and (pooled := self._activity_in(pool, decision)):
            if pool.readout in (COUNT.name, MEAN.name) and not squash and self._unsquashed(pooled)[1] == "softmax":
                squash = CHANCES
            if pool.steps == self._steps == layer.spikes.size[0]:
                activity, readout, factor = pooled, pool.readout, pool.factor
        running = readout == COUNT.name and self._flow.maker(activity.marks[0].operand)
        # A running maximum of the spikes counts the steps from the first one.
        if running and running.name == "cummax" and running.args[1] == activity.axes[0]:
            spikes = replace(activity, marks=[Mark(self._flow.fact(running.results[0]).maker, running.args[0])])
            if self._own(spikes, layer, False) == ("spikes", 1):
                return replace(decision, readout=FIRST_SPIKE.name, signal="spikes", scaling=Scaling(factor, 0, squash))
        signal, gain = (None, 1.0) if decision.weights else self._own(activity, layer, readout == RETURNED.name)
        power = 0
        if not decision.pooled:
            by_state = signal == "membranes" or (not signal and integrates(self._flow, activity))
            readout = MEMBRANE.name if by_state else COUNT.name if signal else MEAN.name
        elif signal == "membranes":  # A layer's membranes are read by their mean, and its spikes by their count.
            readout, power = {RETURNED.name: (MEMBRANE.name, 0), COUNT.name: (MEAN.name, 1)}.get(readout, (readout, 0))
        elif signal and readout in (COUNT.name, MEAN.name):
            readout, power = COUNT.name, -(readout == MEAN.name)
        elif signal:
            signal, gain, readout = None, 1.0, readout if readout == MAX.name else RETURNED.name
        return replace(decision, readout=readout, signal=signal, scaling=Scaling(factor * gain, power, squash))

    def _activity_in(self, pool: Pool, decision: Decision) -> Series | None:
        """What a pool takes in, if it leaves each sample's cells at one step as they are."""
        shape, batch = tuple(pool.marks[0].operand.place.shape), self._samples.batch
        places = [place for place in places_in(shape, batch) if place.part == "all" and place.axis != pool.time]
        series = self._samples.chosen(
            ("pool", decision.result), {p: series_at(pool.marks, p, batch, pool.time) for p in places}
        )
        return series if series and series.size[2:].numel() == decision.width else None

    def _time_axis(self, marks: list[Mark], place: Place, layer: str) -> int | None:
        """The axis of a result along which its cells depend on ever later spikes. Scores have none."""
        shape, axis = place.unfolded(tuple(marks[0].operand.place.shape), self._samples.batch)
        if len(marks) > 1 or self._by_step or (len(shape) < 3 and axis == 0):
            return None
        for other in (other for other in range(len(shape)) if other != axis):
            own = other - (place.part != "all")
            first, last = ((slice(None),) * own + (end,) for end in (0, -1))
            if shape[other] == self._steps == 1 or self._is_later(layer, (marks[0], first), (marks[0], last)):
                return other
        return None

    def _is_later(self, name: str, *cells: tuple[Mark, Any]) -> bool:
        """Whether the second of two sets of cells depends on a later step of a layer than the first does."""
        layer, latest = self._layers[name], []
        for mark, index in cells:
            seed = torch.zeros_like(mark.operand.values, dtype=self._flow.dtype)
            seed[index] = 1
            own = [*layer.spikes.marks, *layer.membranes.marks, *layer.potentials.marks]
            found, count = reach(self._flow, [(mark, seed)], lambda _: True, own)[0], len(layer.spikes.marks)
            if count > 1:
                steps = [number % count for number, cells in enumerate(found) if any(cells.stride()) and cells.any()]
            else:
                steps = [step for cells in found for step in layer.spikes.gather([cells]).nonzero()[:, 0].tolist()]
            latest.append(max(steps, default=-1))
        return latest[0] < latest[1]

    def _own(self, activity: Series, layer: SpikingLayer, may_be_last: bool) -> tuple[str | None, float]:
        """Whether `activity` is a multiple of a layer's "spikes" or "membranes", or of their last step, and the factor.

        Equal values would not show that, since a layer may be silent. So random slopes are passed back between the two.
        """
        values, own = activity.values.flatten(2), layer.spikes.values.flatten(2)
        steps = len(values)
        if values.shape[2] != own.shape[2] or (steps != len(own) and not (steps == 1 and may_be_last)):
            return None, 1.0
        slopes = torch.from_numpy(np.random.default_rng(0).uniform(1, 2, values.shape)).to(
            values.device, self._flow.dtype
        )
        slopes[-1, 0, 0] = 1
        are_spikes = self._flow.fact(activity.marks[-1].operand).kind == SPIKES
        signal, series = ("spikes", layer.spikes) if are_spikes else ("membranes", layer.membranes)
        backward = Backward(self._flow, PATH)
        for mark, part in zip(activity.marks, activity.scatter(slopes), strict=True):
            backward.add(mark, part)
        found = backward.collect(series.marks, stop=True)
        try:
            backward.run()
        except NoRule:
            return None, 1.0
        arrived, first = series.gather(found).flatten(2), max(0, series.arrival - (len(own) - steps))
        gain = float(arrived[-1, 0, 0])
        same_slopes = _close(arrived[-steps:][first:], gain * slopes[first:]) and not arrived[:-steps].any()
        same = gain > 0 and same_slopes and _close(values, gain * series.values.flatten(2)[-steps:])
        return (signal, gain) if same else (None, 1.0)

    def _unsquashed(self, series: Series) -> tuple[Series, str | None]:
        """A result as it was before a final softmax or sigmoid, and the name of that."""
        flow, parts, (time, batch) = self._flow, [mark.operand for mark in series.marks], series.axes
        stack, opened = flow.maker(parts[0]), series
        if (
            len(parts) == 1
            and stack
            and stack.name == "stack"
            and (*stack.args, 0)[1] == time
            and parts[0].place.is_contiguous()
        ):
            parts = stack.args[0]  # Each step may have had a softmax of its own.
            opened = Series([], (len(parts), *parts[0].place.shape), (0, batch + (batch < time)))
        calls = [call for part in parts if part.place.is_contiguous() and (call := flow.maker(part))]
        if len(calls) < len(parts) or len({call.name for call in calls}) > 1 or calls[0].name not in SQUASHES:
            return series, None
        if calls[0].name != "sigmoid" and (calls[0].args[1] + 1) % calls[0].args[0].place.ndim:
            return series, None  # This softmax is not over the classes.
        before = [Mark(flow.fact(part).maker, call.args[0]) for part, call in zip(parts, calls, strict=True)]
        return replace(opened, marks=before), SQUASHES[calls[0].name]

    def is_last_step_of(self, decision: Decision, other: Decision) -> bool:
        """Whether a result is only the last step of another, handed back to be passed in again."""
        last, whole = (self.ending(each).returned.values for each in (decision, other))
        return decision.pooled and not other.pooled and torch.equal(last.flatten(), whole[-1].flatten().to(last))


def _close(actual: Tensor, expected: Tensor) -> bool:
    return torch.allclose(actual.to(expected), expected, 1e-5, 1e-6)


def choose(decisions: list[Decision], layers: dict[str, SpikingLayer], fires: set[str], readout: Any) -> Decision:
    """The result that lies behind the most layers and weights. Among those, scores come before a layer's activity.

    `fires` has the layers whose spikes may be a decision. If two results could each be the decision, and the user's
    `readout` does not settle it, the user is asked.
    """

    def size(d: Decision) -> int:
        return layers[d.layer].spikes.size[2:].numel()

    def is_last_spikes(d: Decision) -> bool:
        return d.readout == RETURNED.name and not d.weights and d.width == size(d)

    def is_statistic(d: Decision) -> bool:
        """Whether it looks like a total number of spikes, or the like."""
        return not d.weights and not d.signal and (d.width == 1 < size(d) or d.width > size(d))

    def rank(d: Decision) -> tuple[int, int, bool, bool, bool]:
        first = d is next((other for other in decisions if other.layer == d.layer and not is_statistic(other)), None)
        is_state = d.readout in (MEMBRANE.name, RETURNED.name) and not (first or d.weights or d.summed)
        usual = (d.signal == "spikes") == (d.layer in fires)
        return list(layers).index(d.layer), d.weights, not is_statistic(d), d.pooled and not is_state, usual

    best = max(decisions, key=rank)
    if readout != "auto" and not best.weights:
        return best
    for other in (other for other in decisions if other is not best and other.layer == best.layer):
        tied = rank(other)[:4] == rank(best)[:4] and (best.weights or best.pooled) and not is_statistic(best)
        # Features are wider than the scores that are made of them. A reconstruction is not.
        tied = tied or (other.weights > 0 and 1 < other.width <= best.width)
        alike = other.signal and (other.signal, other.readout) == (best.signal, best.readout)
        last_steps = all(d.pooled and (is_last_spikes(d) or d.readout == MEMBRANE.name) for d in (best, other))
        if (tied and not alike and (other.width > 1 or best.width == 1)) or (
            last_steps and not alike and best.layer in fires
        ):
            first, second = sorted((best.result or 0, other.result or 0))
            raise InputError(
                f"The model returns two things that could each be its decision: its tensors number {first} and "
                f"{second}. Say how it decides with scores=, such as scores=lambda output: output[{first}]."
            )
    return best
