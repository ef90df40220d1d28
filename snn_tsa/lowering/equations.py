"""A Neuron and its input current, from the Forms of one step. It does not matter who wrote the neuron."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snn_tsa.capture.reader import Capture
from snn_tsa.engine.cells import fire
from snn_tsa.engine.tensors import array
from snn_tsa.lowering.routes import Indescribable, Routes, Sum, compact
from snn_tsa.lowering.steps import CONSTANT, MEMBRANE, Current, Form, Step, Writes, combined, known
from snn_tsa.tape.entries import Call, Mark, Operand, is_signal, values_of
from snn_tsa.tape.flow import threshold_of
from snn_tsa.tape.layers import Series, SpikingLayer
from snn_tsa.values.network import Neuron
from snn_tsa.values.network.neurons import NEVER
from snn_tsa.values.network.operations import Scale

COUNTED = (-1.25, 0.75, 1.0, 1.75, 2.25, 2.75, 7.25, 1000.25)
"""The membranes, in thresholds, at which a neuron that counts is tried, besides those below."""
DEEP, SILENT, FIRING = -1e20, 0.25, 1.25
MOST_STATES = 8
THRESHOLD = "threshold"


class Rule:
    """Reads the neurons whose membranes at each step are `potentials`. Without a `layer`, they only integrate."""

    def __init__(self, capture: Capture, writes: Writes, potentials: Series, layer: SpikingLayer | None) -> None:
        self._capture, self._writes, self._potentials, self._layer = capture, writes, potentials, layer
        self._dtype = str(capture.flow.dtype).removeprefix("torch.")
        cuts = [c.position for c in layer.crossings] if layer else [mark.position - 1 for mark in potentials.marks]
        self._cuts = [-1, *cuts]
        self._last = self._step(len(cuts) - 1)
        self._threshold = self._last.flat(NEVER, potentials.marks[-1].operand.place.shape)
        self._moves = bool(layer) and any(map(is_signal, layer.crossings[-1].thresholds))  # type: ignore[union-attr]
        if layer:
            fixed = 1.0 if self._moves else threshold_of(layer.crossings[-1])
            self._threshold = self._last.flat(fixed, potentials.marks[-1].operand.place.shape)

    def read(self, routes: Routes) -> tuple[Neuron, Sum]:
        """The Neuron, and its input current at the last step."""
        neuron, (silent, fired) = self._firing(), self._rows()
        self._require_one_threshold(neuron.counts)
        jump = combined((fired[MEMBRANE], 1), (silent[MEMBRANE], -1))
        self._require_one_rule(silent[MEMBRANE], jump, len(silent) > 1)
        silent, fired = self._without_multiples(silent, fired)
        change = {name: combined((fired[name], 1), (silent[name], -1)) for name in silent}
        if any(isinstance(name, Current) and values.any() for row in change.values() for name, values in row.items()):
            raise Indescribable(None, "is gated by the neuron's own spikes, as in a refractory period")
        others = [name for name in silent if name != MEMBRANE]
        beta, lost = self._factor(silent[MEMBRANE], MEMBRANE), self._factor(change[MEMBRANE], MEMBRANE)
        plain = len(others) < 2 and not self._moves and (not lost.any() or _close(lost, -beta))
        for name in others:
            touched = [
                self._factor(change[MEMBRANE], name),
                self._factor(silent[name], MEMBRANE),
                *change[name].values(),
            ]
            plain = plain and not any(values.any() for values in touched)
        if self._last.bounds and not (plain and self._layer):
            raise Indescribable(None, "meets neurons that bound their membranes and have a further state or no spikes")
        if not plain:
            return self._with_dynamics(neuron, silent, fired, routes)
        now, before, alpha = _inflow(silent[MEMBRANE]), {}, 0 * beta
        for name in others:  # What a synaptic state and the current add to the membrane decays as one.
            alpha = self._factor(silent[name], name)
            parts = (_inflow(silent[name]), self._factor(silent[MEMBRANE], name)), (now, -alpha)
            kept, taken = map(combined, parts)
            before = {n: v for n, v in combined(*parts).items() if not _close(kept.get(n, 0 * v), -taken.get(n, 0 * v))}
        gain = _gain_in(now, before)
        drop = self._own(-self._factor(change[MEMBRANE], CONSTANT))
        reset: Any = "zero-old" if lost.any() else "subtract" if drop.any() else "none"
        neuron = replace(
            neuron,
            kind=("CubaLI" if alpha.any() else "I" if (beta == 1).all() else "LI") + "F" * bool(self._layer),
            alpha=self._own(alpha),
            beta=self._own(beta),
            gain=self._own(gain),
            reset=reset,
            drop=drop if drop.any() else None,
            lowest=self._lowest(silent[MEMBRANE], fired[MEMBRANE]) if self._last.bounds else None,
        )
        delayed = self._sum(before, gain, routes)
        earlier = tuple(r if r.step is None else r._replace(step=r.step - 1) for r in delayed.routes)
        return neuron, self._sum(now, gain, routes) + replace(delayed, routes=earlier)

    def _with_dynamics(
        self, neuron: Neuron, silent: dict[Any, Form], fired: dict[Any, Form], routes: Routes
    ) -> tuple[Neuron, Sum]:
        if neuron.most_spikes > 1:
            raise Indescribable(None, "has a further state and sends several spikes in a step")
        names = [*(name for name in silent if name != THRESHOLD), THRESHOLD]
        entered = next((row for row in silent.values() if any(isinstance(name, Current) for name in row)), {})
        inflow = {name: values for name, values in entered.items() if isinstance(name, Current)}
        gain = _gain_in(inflow)
        first = next(iter(inflow), None)

        def factors(row: Form) -> list[Tensor]:
            taken = self._factor(row, first) * gain / inflow[first] if first else 0 * gain
            own = {name for name in row if isinstance(name, Current)} | inflow.keys()
            if not all(_close(self._factor(row, name), taken * self._factor(inflow, name) / gain) for name in own):
                raise Indescribable(None, "enters the neuron's states in different ways, as through several dendrites")
            return [*(self._factor(row, name) for name in names), taken, self._factor(row, CONSTANT)]

        rows = [{THRESHOLD: {CONSTANT: self._threshold}} | each for each in (silent, fired)]
        dynamics = np.array([[list(map(self._cells, factors(each[name]))) for name in names] for each in rows])
        neuron = replace(
            neuron,
            kind="Adaptive" if self._moves else "Linear",
            beta=compact(dynamics[0, 0, 0]),
            threshold=compact(array(self._layer.thresholds[0, -1]).astype(self._dtype))
            if self._layer
            else neuron.threshold,
            dynamics=dynamics,
        )
        return neuron, self._sum(inflow, gain, routes)

    def _lowest(self, silent: Form, fired: Form) -> np.ndarray:
        """The value that a membrane is kept above. It must lie below all that is left after a spike."""
        deep, barely = (self._forms(level)(self._potentials.marks[-1]) for level in (DEEP, 1 + 1e-6))
        lowest = (self._factor(deep, CONSTANT) - self._factor(silent, CONSTANT)) / silent[MEMBRANE]
        untouched = all(_close(self._factor(barely, name), values) for name, values in fired.items())
        if self._factor(deep, MEMBRANE).any() or not untouched or not (lowest <= 0).all():
            raise Indescribable(None, "meets neurons whose membranes have a bound that is no plain minimum up to zero")
        return self._own(lowest)

    def _step(self, t: int) -> Step:
        layer, old = self._layer, self._potentials.marks[t - 1]
        if layer is None:
            return Step(self._writes, self._cuts[t - 1 : t + 2], old, None, 0, None)
        module = layer.name.partition("#")[0] if layer.visits else None
        return Step(self._writes, self._cuts[t - 1 : t + 2], old, layer.crossings[t - 1], layer.sites, module)

    def _membrane(self, level: float) -> Tensor:
        return self._threshold + (level - 1) * torch.where(self._threshold == 0, 1, self._threshold.abs())

    def _forms(self, level: float, step: Step | None = None) -> Any:
        return (step or self._last).forms(self._membrane(level), self._threshold)

    def _firing(self) -> Neuron:
        """A Neuron that fires as the layer does, and has no memory yet."""
        neuron, layer = Neuron("", np.zeros(()), self._own(self._threshold)), self._layer
        if layer is None:
            return neuron
        crossing = layer.crossings[-1]
        if not self._moves and not (layer.thresholds == layer.thresholds[-1, -1]).all():
            raise Indescribable(crossing.call, "has another threshold for each step or sample")

        def sent(level: float) -> Any:
            if (spikes := known(self._forms(level)(layer.spikes.marks[-2]))) is None:
                raise Indescribable(crossing.call, "gives spikes whose size depends on the membrane")
            return spikes + 0 * self._threshold

        size, counts = sent(FIRING), crossing.counts
        most = float((sent(COUNTED[-1]) / size).nan_to_num(0).max().round())
        neuron = replace(
            neuron,
            spike_size=self._own(size),
            inclusive=bool((sent(1) == size).all()),
            most_spikes=np.inf if most >= COUNTED[-1] - 1 else most,
            rounds=crossing.call.name == "round",
        )
        for level in (SILENT, FIRING, *COUNTED[: len(COUNTED) * counts]):
            count = fire(self._membrane(level), self._threshold, neuron)
            if not _close(sent(level), count * size) or not size.any():
                raise Indescribable(crossing.call, "does not give spikes above a threshold and none below it")
            if counts and level > 0:
                self._require_reset_by(count, level, crossing.call)
        return neuron

    def _require_one_threshold(self, counts: bool) -> None:
        """The rule was read on both sides of the threshold only. A count may also be kept above zero."""
        for crossing in () if self._moves else self._last.compared:
            own = self._last.flat(threshold_of(crossing), crossing.membrane.operand.place.shape)
            if not _close(own, self._threshold) and (not counts or own.any()):
                raise Indescribable(crossing.call, "applies a second threshold")

    def _require_reset_by(self, count: Tensor, level: float, call: Call) -> None:
        """Several spikes must subtract so many times as much as one, or clear the membrane as one does."""
        silent, once, found = (self._forms(each)(self._potentials.marks[-1]) for each in (SILENT, FIRING, level))
        clears = not _close(self._factor(silent, MEMBRANE), self._factor(once, MEMBRANE))
        share = count.clamp(max=1) if clears else count
        expected = combined((silent, 1 - share), (once, share))
        if not all(_close(self._factor(found, n), self._factor(expected, n)) for n in found.keys() | expected.keys()):
            raise Indescribable(call, "is followed by a reset that is not in proportion to the spikes")

    def _rows(self) -> list[dict[Any, Form]]:
        """The Form of each new state, after silence and after a spike."""
        forms, rows = [self._forms(SILENT), self._forms(FIRING)], [dict[Any, Form](), {}]
        waiting: list[Any] = [MEMBRANE, THRESHOLD] if self._moves else [MEMBRANE]
        for name in waiting:
            for form, row in zip(forms, rows, strict=True):
                if name == THRESHOLD and self._layer:
                    parts = self._layer.crossings[-1].thresholds
                    row[name] = combined(*((self._part(form, part), 1) for part in parts))
                else:
                    row[name] = form(self._potentials.marks[-1] if name == MEMBRANE else self._last.state(name))
                waiting += [old for old in row[name] if isinstance(old, int) and old not in waiting]
            if len(waiting) > MOST_STATES:
                raise Indescribable(None, f"goes through more than {MOST_STATES} states")
        return rows

    def _without_multiples(self, *rows: dict[Any, Form]) -> tuple[dict[Any, Form], ...]:
        """A state that is a multiple of the membrane, as when that is measured in thresholds, is none of its own."""
        first = next((name for name in rows[0][MEMBRANE] if isinstance(name, Current)), None)
        for state in [name for name in rows[0] if isinstance(name, int) and first]:
            ratio = self._factor(rows[0][state], first) / rows[0][MEMBRANE][first]
            pairs = [(each[state], combined((each[MEMBRANE], ratio))) for each in rows]
            if all(_close(self._factor(a, name), self._factor(b, name)) for a, b in pairs for name in {*a, *b}):
                rows = tuple(
                    {name: _replaced(form, state, {MEMBRANE: ratio}) for name, form in each.items() if name != state}
                    for each in rows
                )
        return rows

    def _part(self, form: Any, part: Any) -> Form:
        if is_signal(part):
            return form(Mark(self._cuts[-1], part))
        return {CONSTANT: self._last.flat(values_of(part), self._potentials.marks[-1].operand.place.shape)}

    def _require_one_rule(self, silent: Form, change: Form, further: bool) -> None:
        """A layer that is silent does not show its reset. So each step with operations of its own is read too."""
        layer, seen = self._layer, set[Any]()
        if layer is None:
            return
        entries, inner = self._capture.flow.entries, self._capture.feedback.inner
        for t in reversed(range(self._potentials.arrival + 1 + further, len(layer.crossings))):
            calls = (entries[p] for p in range(self._cuts[t], self._cuts[t + 1]) if inner.get(p, 0) & layer.sites)
            if (signature := tuple(map(_signature, calls))) in seen:
                continue
            seen.add(signature)
            step = self._step(t)
            rest, fired = (self._forms(level, step)(self._potentials.marks[t]) for level in (SILENT, FIRING))
            jump = combined((fired, 1), (rest, -1))
            pairs = [(rest, silent, MEMBRANE), (jump, change, MEMBRANE), (jump, change, CONSTANT)]
            if step.bounds or self._last.bounds:
                deep = (self._forms(DEEP, s)(self._potentials.marks[n]) for s, n in ((step, t), (self._last, -1)))
                here, there = (combined((form, 1), (own, -1)) for form, own in zip(deep, (rest, silent), strict=True))
                pairs += [(here, there, MEMBRANE), (here, there, CONSTANT)]
            if not all(_close(self._factor(a, name), self._factor(b, name)) for a, b, name in pairs):
                raise Indescribable(None, f"meets another decay or reset at step {t} than at the last step")

    def _factor(self, form: Form, name: Any) -> Tensor:
        return form.get(name, torch.zeros_like(self._threshold))

    def _last_sample(self, values: Tensor) -> np.ndarray:
        return array(self._potentials.gather([values.reshape(self._potentials.marks[-1].operand.place.shape)])[0, -1])

    def _cells(self, values: Tensor) -> np.ndarray:
        return self._last_sample(values).astype(self._dtype) + 0

    def _own(self, values: Tensor) -> np.ndarray:
        return compact(self._cells(values))

    def _sum(self, inflow: Form, gain: Tensor, routes: Routes) -> Sum:
        total = Sum((), self._cells(self._factor(inflow, CONSTANT) / gain))
        for current, factor in inflow.items():
            if isinstance(current, Current) and factor.any():
                place = current.operand.place
                index = self._last_sample(torch.arange(place.numel()).view(place.shape).expand(current.shape))
                part, scale = routes.of(self._last.currents[current], index), self._own(factor / gain)
                total += part if (scale == 1).all() else part.then(Scale(scale))
        return total


def _inflow(form: Form) -> Form:
    return {name: values for name, values in form.items() if name == CONSTANT or isinstance(name, Current)}


def _replaced(form: Form, state: int, by: Form) -> Form:
    others = {name: values for name, values in form.items() if name != state}
    return combined((others, 1), (by, form.get(state, 0)))


def _gain_in(*inflows: Form) -> Tensor:
    """The factor on the first current that every neuron takes."""
    factors = [values for inflow in inflows for name, values in inflow.items() if name != CONSTANT and values.any()]
    if not factors:
        raise Indescribable(None, "does not depend on the input")
    return torch.where(factors[0] == 0, 1, factors[0])


def _close(found: Tensor, expected: Tensor) -> bool:
    return torch.allclose(found, expected, 1e-6, 1e-12)


def _signature(call: Any) -> Any:
    """An operation with its constants."""

    def constant(value: Any) -> Any:
        if type(value) is not Operand:
            return str(value)
        return None if is_signal(value) else hash(array(value.values).tobytes())

    return call.function, *map(constant, (*call.args, *call.kwargs.values()))
