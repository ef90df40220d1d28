"""Which of the things that a model returns is its decision, and how its operations read that from the spikes."""

from collections import ChainMap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snn_tsa.capture.layout import Place, Samples, places_in, series_at
from snn_tsa.capture.sandbox import Results
from snn_tsa.errors import InputError
from snn_tsa.tape.entries import Call, Operand, Snapshot, is_signal, values_of
from snn_tsa.tape.flow import CONSTANT, SPIKES, Lineage
from snn_tsa.tape.layers import Series, SpikingLayer
from snn_tsa.tape.log import Change
from snn_tsa.tape.passes import Backward, reach
from snn_tsa.tape.responses import integrates
from snn_tsa.tape.rules import NoRule
from snn_tsa.values.network import Scaling
from snn_tsa.values.network.operations import Shape
from snn_tsa.values.readouts import CHANCES, COUNT, FIRST_SPIKE, MAX, MEAN, MEMBRANE, RETURNED, Readout

REDUCTIONS = {"sum": COUNT, "mean": MEAN, "amax": MAX, "max": MAX}
SQUASHES = {"_softmax": "softmax", "_log_softmax": "log_softmax", "sigmoid": "sigmoid"}
OWN_READOUTS: dict[Any, tuple[Readout, int]] = {
    ("membranes", RETURNED): (MEMBRANE, 0),
    ("membranes", COUNT): (MEAN, 1),
    ("spikes", MEAN): (COUNT, -1),
}
"""A layer's membranes are read by their mean, and its spikes by their count. For any other thing that a model does
with them, this has the readout, and the power of the number of steps that makes up the difference."""


@dataclass(frozen=True)
class Pool:
    """`readout` of the activity at `snapshots`, which is one tensor with an axis of `time`, or one for each step.

    Attributes:
        steps: How many steps it takes in. They are the last ones.
        call: The reduction, or the last sum of a running total.
        skips: For each step after the first of a running total, the changes by which it leaves the total as it is.
        division: The call that turns a sum into a mean, if there is one.
        factor: If the scores are nothing but a positive multiple of the result, that number, and else 0.
    """

    readout: Readout
    snapshots: list[Snapshot]
    time: int | None
    steps: int
    call: Call
    skips: Sequence[dict[int, Change]] = ()
    division: Call | None = None
    factor: float = 0

    def cut(self, dropped: int) -> dict[int, Change]:
        """The changes to a run by which its last steps are `dropped` from the pool."""
        kept = self.steps - dropped
        changes = dict(ChainMap(*self.skips[kept - 1 :]))
        if self.time is not None:
            changes[self.call.number] = lambda func, x, *rest, **named: func(
                x.narrow(self.time, 0, kept), *rest, **named
            )
        if self.division:
            changes[self.division.number] = lambda func, total, by: func(total * (self.steps / kept), by)
        return changes


def _skipping(call: Call, argument: Operand) -> dict[int, Change]:
    """The change by which a call gives just one of its arguments."""
    number = call.args.index(argument)
    return {call.number: lambda func, *args, **kwargs: args[number]}


def _argument_of(call: Call) -> Snapshot:
    """The first signal that a call took."""
    return Snapshot(call.position, call.signals[0])


def _factor_of(call: Call) -> float:
    """The positive number that a call multiplies its one signal by, if that is all it does, and else 0."""
    if call.name in ("clone", "_to_copy") and call.result.is_float:
        return 1
    if call.name not in ("mul", "div") or call.site or is_signal(call.args[1]):
        return 0
    by = values_of(call.args[1])
    if (isinstance(by, Tensor) and by.numel() > 1) or by <= 0:
        return 0
    return float(by if call.name == "mul" else 1 / by)


@dataclass(frozen=True)
class Decision:
    """The model's result number `result`, which lies behind `layer`, is `scaling` of the `readout` of some activity.

    Attributes:
        signal: "spikes" or "membranes" if that activity is the layer's own, and None if it is a head's.
        pooled: Whether the model applies the readout itself. If not, it returns the activity of each step.
        place, time: Where the result has its samples, and its steps if it is one tensor for all of them.
        lineage: That of the result.
        shape: The shape of one sample's scores.
        neurons: The size of the layer.
        summed: Whether a sum, a mean or a maximum over steps lies on the way, so that the result is no state.
    """

    layer: str
    result: int | None = None
    readout: Readout = COUNT
    signal: str | None = "spikes"
    pooled: bool = False
    scaling: Scaling = Scaling()  # noqa: RUF009
    place: Place = Place(0)  # noqa: RUF009
    time: int | None = None
    lineage: Lineage = CONSTANT
    shape: Shape = ()
    neurons: int = 0
    summed: bool = False

    @property
    def weights(self) -> int:
        """How many sets of weights lie between the layer and the result."""
        return self.lineage.weights

    @property
    def width(self) -> int:
        return prod(self.shape)

    @property
    def is_statistic(self) -> bool:
        """Whether it looks like a total number of spikes, or the like."""
        return not (self.weights or self.signal) and (self.width == 1 < self.neurons or self.width > self.neurons)

    @property
    def is_last_step(self) -> bool:
        """Whether it looks like the layer's spikes or membranes at the last step."""
        are_spikes = self.readout is RETURNED and not self.weights and self.width == self.neurons
        return self.pooled and (are_spikes or self.readout is MEMBRANE)

    def series(self, snapshots: list[Snapshot], batch: int) -> Series:
        """This result of a run on so many samples. For one sample, a model may have dropped the batch axis."""
        fits = self.place in places_in(snapshots[0].operand.shape, batch)
        return series_at(snapshots, self.place if fits else Place(0, "outer"), batch, self.time)


@dataclass(frozen=True)
class Ending:
    """What one run's result is made of: `returned` is itself before a final squash, and `activity` is what is read."""

    returned: Series
    activity: Series
    pool: Pool | None = None


class ModelOutput:
    """Reads what the model returned in one run. Each of its `results` is one tensor, or one for each step."""

    def __init__(
        self,
        layers: dict[str, SpikingLayer],
        samples: Samples,
        steps: int,
        results: Results,
        by_step: bool,
    ) -> None:
        """With `by_step`, each result has one tensor for each step, even if there is only one."""
        self._flow = samples.flow
        self._layers = layers
        self.samples = samples
        self._steps = steps
        self.results = results
        self._by_step = by_step

    def described(self, number: int) -> Decision | None:
        """A result as the decision. None if it has no slope or no batch axis, or owes nothing to a layer."""
        snapshots = self.results[number]
        batch = self.samples.batch
        last = snapshots[-1].operand
        lineage = self._flow.lineage(last)
        if not lineage.behind or not (last.is_float or lineage.kind == SPIKES):
            return None
        layer = max(reversed(self._layers.values()), key=lambda layer: bool(layer.sites & lineage.behind))
        possible = places_in(last.shape, batch)
        places = [place for place in possible if place.part == "all" and place.axis < 2]
        if batch == 1:  # Of two axes of size 1, time is the first.
            places = (places[::-1] if last.place.ndim > 2 else places) or possible[:1]
        times = {place: self._time_axis(layer, snapshots, place) for place in places}
        options = {place: series_at(snapshots, place, batch, times[place]) for place in places}
        if not (place := self.samples.place_of(number, options)):
            return None
        decision = Decision(
            layer.name,
            number,
            pooled=len(snapshots) == 1 and times[place] is None and not self._by_step,
            place=place,
            time=times[place],
            lineage=lineage,
            shape=tuple(options[place].size[2:]),
            neurons=prod(layer.spikes.size[2:]),
        )
        return self._with_readout(decision, layer, options[place])

    def ending(self, decision: Any) -> Ending:
        """The tensors of this run that the `decision` speaks of."""
        returned = self._unsquashed(decision.series(self.results[decision.result], self.samples.batch))[0]
        pool = self._pool(decision, returned)
        activity = pool and decision.readout is not RETURNED and self._activity_in(pool, decision)
        return Ending(returned, activity or returned, pool)

    def _with_readout(self, decision: Decision, layer: SpikingLayer, returned: Series) -> Decision:
        """Name the readout, if the operations show one, and find out whether it reads the layer's own activity."""
        activity, squash = self._unsquashed(returned)
        pool = self._pool(decision, activity)
        summed = pool.readout is not MEMBRANE if pool else bool(self._flow.maker(activity.first, *REDUCTIONS))
        readout: Readout = RETURNED
        factor = 1.0
        power = 0
        if pool and pool.factor and (pooled := self._activity_in(pool, decision)):
            if pool.readout in (COUNT, MEAN) and not squash and self._unsquashed(pooled)[1] == "softmax":
                squash = CHANCES
            if pool.steps == self._steps == layer.spikes.size[0]:
                activity, readout, factor = pooled, pool.readout, pool.factor
        signal, gain = (None, 1.0) if decision.weights else self._own(activity, layer, readout is RETURNED)
        if readout is COUNT and self._follows_first_spike(activity, layer):
            readout, signal, gain = FIRST_SPIKE, "spikes", 1
        elif not decision.pooled:
            by_state = signal == "membranes" or (not signal and integrates(self._flow, activity))
            readout = MEMBRANE if by_state else COUNT if signal else MEAN
        elif (signal, readout) in OWN_READOUTS:
            readout, power = OWN_READOUTS[signal, readout]
        elif signal == "spikes" and readout is not COUNT:  # No readout of spikes does this, so it counts as a head.
            signal, gain, readout = None, 1.0, readout if readout is MAX else RETURNED
        scaling = Scaling(factor * gain, power, squash)
        return replace(decision, readout=readout, signal=signal, scaling=scaling, summed=summed)

    def _follows_first_spike(self, activity: Series, layer: SpikingLayer) -> bool:
        """Whether `activity` is a running maximum of the layer's spikes, whose sum counts the steps from the first."""
        call = self._flow.maker(activity.first, "cummax")
        if not call or call.args[1] != activity.axes[0]:
            return False
        return self._own(replace(activity, snapshots=[_argument_of(call)]), layer, False) == ("spikes", 1)

    def _own(self, activity: Series, layer: SpikingLayer, may_be_last: bool) -> tuple[str | None, float]:
        """Whether `activity` is a multiple of a layer's "spikes" or "membranes", or of their last step, and the factor.

        Equal values would not show that, since a layer may be silent. So random slopes are passed back between the two.
        """
        signal = "spikes" if self._flow.is_spikes(activity.snapshots[-1].operand) else "membranes"
        own = getattr(layer, signal)
        steps = activity.size[0]
        has_the_steps = steps == own.size[0] or (steps == 1 and may_be_last)
        if not has_the_steps or prod(activity.size[2:]) != prod(own.size[2:]):
            return None, 1.0
        values = activity.values.flatten(2).to(self._flow.dtype)
        slopes = torch.from_numpy(np.random.default_rng(0).uniform(1, 2, values.shape)).to(values)
        slopes[-1, 0, 0] = 1
        with suppress(NoRule):
            (found,) = Backward(self._flow, activity.seeds(slopes)).run(own.snapshots)
            arrived = own.gather(found).flatten(2)
            first = max(0, own.arrival + steps - own.size[0])
            gain = arrived[-1, 0, 0].item()
            same_slopes = _close(arrived[-steps:][first:], gain * slopes[first:]) and not arrived[:-steps].any()
            if gain > 0 and same_slopes and _close(values, gain * own.values[-steps:].flatten(2).to(values)):
                return signal, gain
        return None, 1.0

    def _unsquashed(self, series: Series) -> tuple[Series, str | None]:
        """A result as it was before a final softmax or sigmoid, and the name of that."""
        parts = [snapshot.operand for snapshot in series.snapshots]
        opened = series
        time, batch = series.axes
        if len(parts) == 1 and (stack := self._maker(series.first, "stack")) and stack.argument(1, 0) == time:
            parts = stack.args[0]  # Each step may have had a softmax of its own.
            opened = Series([], (len(parts), *parts[0].shape), (0, batch + (batch < time)))
        squash = self._maker(parts[0], *SQUASHES)
        if squash and (squash.name == "sigmoid" or squash.args[1] in (-1, squash.result.place.ndim - 1)):
            calls: list[Any] = [self._maker(part, squash.name) for part in parts]
            if all(calls):
                return replace(opened, snapshots=list(map(_argument_of, calls))), SQUASHES[squash.name]
        return series, None

    def _maker(self, operand: Operand, *names: str) -> Call | None:
        """The call that gave these cells in this order. If `names` are given, it must have one of those."""
        return self._flow.maker(operand, *names) if operand.place.is_contiguous() else None

    def _time_axis(self, layer: SpikingLayer, snapshots: list[Snapshot], place: Place) -> int | None:
        """The axis of a result that holds its steps. Scores have none."""
        shape, axis = place.unfolded(snapshots[0].operand.shape, self.samples.batch)
        if len(snapshots) > 1 or self._by_step or (len(shape) < 3 and axis == 0):
            return None
        added = len(shape) - snapshots[0].operand.place.ndim  # A single sample may have had no axis.
        for other in range(len(shape)):
            if other != axis and self._holds_steps(layer, snapshots[0], other - added):
                return other
        return None

    def _holds_steps(self, layer: SpikingLayer, snapshot: Snapshot, axis: int) -> bool:
        """Whether the rows along an axis depend on ever later steps of a layer. The second row mostly shows it."""
        if (size := snapshot.operand.shape[axis]) < 2:
            return size == self._steps
        rows = (slice(None),) * axis
        first = self._latest_step(layer, snapshot, (*rows, 0))
        return any(self._latest_step(layer, snapshot, (*rows, row)) > first for row in (1, -1))

    def _latest_step(self, layer: SpikingLayer, snapshot: Snapshot, cells: Any = ...) -> int:
        """The latest step of a layer on which some `cells` of a tensor depend, or -1 if there is none."""
        seed = snapshot.operand.zeros(self._flow.dtype)
        seed[cells] = 1
        kinds = dict.fromkeys([layer.spikes, layer.membranes, layer.potentials])  # The last two are often one.
        sources = [snapshot for series in kinds for snapshot in series.snapshots]
        count = len(layer.spikes.snapshots)
        found = reach(self._flow, [(snapshot, seed)], lambda _: True, sources)[0]
        if count == 1:  # One tensor holds all steps.
            found = [step for each in found for step in layer.spikes.gather([each])]
            count = layer.spikes.size[0]
        return max((number % count for number, strengths in enumerate(found) if strengths.any()), default=-1)

    def _pool(self, decision: Decision, scores: Series) -> Pool | None:
        """The last operation over time before `scores`, if all that follows it has this one source."""
        layer = self._layers.get(decision.layer)
        operand = scores.first
        if not (decision.pooled and layer and is_signal(operand)):
            return None
        tail: list[Call] = []  # The calls after the pool, the last first.
        in_order = True
        while True:
            call = self._flow.calls.get(self._flow.lineage(operand).maker)
            if not call or call.position in self._flow.crossings or call.result.cells < operand.cells:
                return None
            in_order &= self._maker(operand) is call
            if pool := self._reduction(layer, call, (decision.result, len(tail))) or self._running_total(layer, call):
                break
            if not call.is_unary:
                return None
            tail.append(call)
            operand = call.signals[0]
        if pool.readout is COUNT and self._steps > 1 and tail and np.isclose(_factor_of(tail[-1]) * pool.steps, 1):
            pool = replace(pool, readout=MEAN, division=tail.pop())
        return replace(pool, factor=prod(map(_factor_of, tail), start=1.0)) if in_order else pool

    def _reduction(self, layer: SpikingLayer, call: Call, name: Any) -> Pool | None:
        """A call that sums, averages or maximises over steps. Later runs know its axis by its `name`."""
        if call.name not in REDUCTIONS or call.argument(1) is None:
            return None
        snapshot = _argument_of(call)
        shape = snapshot.operand.shape
        settled = self.samples.settled
        for axis in (np.atleast_1d(call.args[1]) % len(shape)).tolist():
            if settled.get(name) == (len(shape), axis) or self._holds_steps(layer, snapshot, axis):
                settled[name] = (len(shape), axis) if shape[axis] > 1 else None
                return Pool(REDUCTIONS[call.name], [snapshot], axis, shape[axis], call)
        return None

    def _running_total(self, layer: SpikingLayer, last: Call) -> Pool | None:
        """A chain of `total + term`, which is a count, or of `0.9 * total + term`, which is a membrane."""
        flow = self._flow

        def leak_of(operand: Operand) -> Call | None:
            call = flow.maker(operand, "mul", "div")
            return call if call and call.is_unary else None

        def is_term(operand: Operand) -> bool:
            """The total so far is a sum itself. If both are, it comes first."""
            leak = leak_of(operand)
            return not flow.maker(leak.signals[0] if leak else operand, "add")

        totals = [last.outcome]  # These three go back in time.
        terms = []
        skips = []
        while len(totals) < self._steps and (link := flow.maker(totals[-1].operand, "add")):
            if link.kwargs or [operand.shape for operand in link.signals] != [last.result.shape] * 2:
                break
            total, term = sorted(link.signals, key=is_term) if len(totals) < self._steps - 1 else link.signals
            before = Snapshot(link.position, total)
            leak = leak_of(total)
            totals.append(_argument_of(leak) if leak else before)
            terms.append(Snapshot(link.position, term))
            skips.append(_skipping(link, total) | (_skipping(leak, leak.signals[0]) if leak else {}))
        if len(terms) < (2 if self._steps > 2 else 1):
            return None
        if self._latest_step(layer, totals[-1]) >= self._latest_step(layer, terms[0]):
            return None
        leaks = any(len(step) > 1 for step in skips[:-1] or skips)  # A factor on the first term is no leak.
        readout, taken = (MEMBRANE, totals) if leaks else (COUNT, [*terms, before])
        return Pool(readout, taken[::-1], None, len(totals), last, skips[::-1])

    def _activity_in(self, pool: Pool, decision: Decision) -> Series | None:
        """What a pool takes in, if it leaves each sample's cells at one step as they are."""
        batch = self.samples.batch
        options: dict[Any, Series] = {
            place: series_at(pool.snapshots, place, batch, pool.time)
            for place in places_in(pool.snapshots[0].operand.shape, batch)
            if place.part == "all" and place.axis != pool.time
        }
        series = options.get(self.samples.place_of(("pool", decision.result), options))
        return series if series and prod(series.size[2:]) == decision.width else None


def _close(actual: Tensor, expected: Tensor) -> bool:
    return torch.allclose(actual, expected, 1e-5, 1e-6)


def choose(decisions: list[Decision], layers: list[str], fires: set[str], readout: Any) -> Decision:
    """The result that lies behind the most layers and weights. Among those, scores come before a layer's activity.

    `fires` has the layers whose spikes may be a decision. If two results could each be the decision, and the user's
    `readout` does not settle it, the user is asked.
    """
    last = max((d.layer for d in decisions), key=layers.index)
    decisions = [d for d in decisions if d.layer == last]
    first = next((d for d in decisions if not d.is_statistic), None)

    def rank(d: Decision) -> tuple[int, bool, bool]:
        is_state = d.readout in (MEMBRANE, RETURNED) and not (d is first or d.weights or d.summed)
        return d.weights, not d.is_statistic, d.pooled and not is_state

    best = max(decisions, key=lambda d: (rank(d), (d.signal == "spikes") == (last in fires)))
    if readout != "auto" and not best.weights:
        return best
    for other in decisions:
        if other is best or (other.signal and (other.signal, other.readout) == (best.signal, best.readout)):
            continue
        tied = rank(other) == rank(best) and (best.weights or best.pooled) and not best.is_statistic
        # Features are wider than the scores that are made of them. A reconstruction is not.
        is_no_features = other.weights and (1 < other.width < best.width or other.width == best.width)
        are_last_steps = best.is_last_step and other.is_last_step and last in fires
        if (tied and (other.width > 1 or best.width == 1)) or is_no_features or are_last_steps:
            one, two = sorted((best.result or 0, other.result or 0))
            raise InputError(
                f"The model returns two things that could each be its decision: its tensors number {one} and "
                f"{two}. Say how it decides with scores=, such as scores=lambda output: output[{one}]."
            )
    return best
