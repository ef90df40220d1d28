"""A Neuron and its input current, from the Forms of one step. It does not matter who wrote the neuron."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snn_tsa.engine.cells import fire
from snn_tsa.engine.tensors import array
from snn_tsa.lowering.routes import Indescribable, Routes, Sum, compact
from snn_tsa.lowering.steps import CONSTANT, MEMBRANE, Current, Form, Step
from snn_tsa.tape.entries import Operand, is_signal
from snn_tsa.tape.flow import threshold_of
from snn_tsa.tape.layers import Series, SpikingLayer
from snn_tsa.values.network import Neuron
from snn_tsa.values.network.neurons import NEVER

DEEP, SILENT, FIRING = -1e20, 0.25, 1.25
"""The *levels* at which a step is read: values of the old membrane, in thresholds."""
COUNTED = (-1.25, 0.75, 1.0, 1.75, 2.25, 2.75, 7.25, 1000.25)
"""The further levels for a neuron that counts."""
BOUNDED = (DEEP, 1 + 1e-6)
"""Those for a membrane with a lower bound, which must lie below all that is left after a spike."""
MOST_STATES = 8
THRESHOLD = "threshold"

Equations = dict[Any, Form]
"""The Form of each new state."""


class NeuronReader:
    """Reads the neurons whose membranes at each step are `potentials`. Without a `layer`, they only integrate."""

    def __init__(self, routes: Routes, potentials: Series, layer: SpikingLayer | None) -> None:
        self._capture = routes.capture
        self._routes = routes
        self._potentials = potentials
        self._layer = layer
        cuts = [c.position for c in layer.crossings] if layer else [after - 1 for after, _ in potentials.snapshots]
        self._cuts = [-1, *cuts]
        self._step = partial(Step, routes.capture.flow, self._cuts, potentials, layer)
        self._last = self._step(len(cuts) - 1)
        self._shape = self._last.new.operand.shape
        self._moves = layer is not None and any(map(is_signal, layer.crossings[-1].thresholds))
        threshold = NEVER if layer is None else 1 if self._moves else threshold_of(layer.crossings[-1])
        self._threshold = self._last.flat(threshold, self._shape)

    def read(self) -> tuple[Neuron, Sum]:
        """The Neuron, and its input current at the last step."""
        neuron = self._firing()
        silent, fired = self._equations()
        if self._last.bounds:
            lowest = (self._new(self._last, DEEP) - silent[MEMBRANE])[CONSTANT] / silent[MEMBRANE][MEMBRANE]
            neuron = replace(neuron, lowest=self._own(lowest))
        if self._layer:
            self._require_one_threshold(neuron)
            self._require_one_rule(self._layer, neuron, silent[MEMBRANE], fired[MEMBRANE], further=len(silent) > 1)
        if not self._last.bounds:
            silent, fired = _without_multiples(silent, fired)
        change = {name: fired[name] - silent[name] for name in silent}
        if any(values.any() for form in change.values() for values in _currents(form).values()):
            raise Indescribable(None, "is gated by the neuron's own spikes, as in a refractory period")
        is_plain = not self._moves and _is_plain(silent, change)
        if self._last.bounds and not (is_plain and self._layer):
            raise Indescribable(None, "meets neurons that bound their membranes and have a further state or no spikes")
        return self._plain(neuron, silent, change[MEMBRANE]) if is_plain else self._with_dynamics(neuron, silent, fired)

    def _plain(self, neuron: Neuron, silent: Equations, reset: Form) -> tuple[Neuron, Sum]:
        """The Neuron of one membrane and at most one synaptic state, and the sum of routes that feeds it.

        `silent` has each state's equation in a step without a spike. `now` is what flows into the membrane within the
        step, and `before` what arrives there a step late.
        """
        membrane = silent[MEMBRANE]
        now = _inflow(membrane)
        before = Form()
        alpha = 0 * self._threshold
        beta = membrane[MEMBRANE]
        for name in silent.keys() - {MEMBRANE}:  # The synaptic state, if there is one.
            # What a synaptic state and the current add to the membrane decays as one. The rest arrives a step late.
            alpha = silent[name][name]
            kept = _inflow(silent[name]) * membrane[name]
            taken = now * alpha
            before = (kept - taken).only(lambda term: not _close(kept[term], taken[term]))  # noqa: B023
        gain = _gain_in(now, before)
        drop = self._own(-reset[CONSTANT])
        kind = "CubaLI" if alpha.any() else "I" if (beta == 1).all() else "LI"
        neuron = replace(
            neuron,
            kind=kind + "F" if self._layer else kind,
            alpha=self._own(alpha),
            beta=self._own(beta),
            gain=self._own(gain),
            reset="zero-old" if reset[MEMBRANE].any() else "subtract" if drop.any() else "none",
            drop=drop if drop.any() else None,
        )
        delayed = self._sum(before, gain)
        earlier = tuple(r if r.step is None else r._replace(step=r.step - 1) for r in delayed.routes)
        return neuron, self._sum(now, gain) + Sum(earlier, delayed.constant)

    def _with_dynamics(self, neuron: Neuron, silent: Equations, fired: Equations) -> tuple[Neuron, Sum]:
        """A neuron of several states, which must all take a multiple of one current."""
        if neuron.most_spikes > 1:
            raise Indescribable(None, "has a further state and sends several spikes in a step")
        names = [*(name for name in silent if name != THRESHOLD), THRESHOLD]
        inflow = next(filter(None, map(_currents, silent.values())), Form())
        gain = _gain_in(inflow)
        first = next(iter(inflow))

        def row(equations: Equations, state: Any) -> list[np.ndarray]:
            form = equations.get(state, Form({CONSTANT: self._threshold}))
            share = form[first] / inflow[first]
            if not _same(_currents(form), inflow * share):
                raise Indescribable(None, "enters the neuron's states in different ways, as through several dendrites")
            return list(map(self._cells, [*(form[name] for name in names), share * gain, form[CONSTANT]]))

        dynamics = np.array([[row(equations, name) for name in names] for equations in (silent, fired)])
        if self._layer:
            neuron = replace(neuron, threshold=compact(array(self._layer.thresholds[0, -1]).astype(dynamics.dtype)))
        kind = "Adaptive" if self._moves else "Linear"
        return replace(neuron, kind=kind, beta=compact(dynamics[0, 0, 0]), dynamics=dynamics), self._sum(inflow, gain)

    def _membrane(self, level: float) -> Tensor:
        return self._threshold + (level - 1) * torch.where(self._threshold == 0, 1, self._threshold.abs())

    def _forms(self, step: Step, level: float) -> Callable[[int, Any], Form]:
        return step.forms(self._membrane(level), self._threshold)

    def _new(self, step: Step, level: float) -> Form:
        """The Form of the membrane that a `step` gives."""
        return self._forms(step, level)(*step.new)

    def _firing(self) -> Neuron:
        """A Neuron that fires as the layer does, and has no memory yet."""
        neuron = Neuron("", np.zeros(()), self._own(self._threshold))
        layer = self._layer
        if layer is None:
            return neuron
        crossing = layer.crossings[-1]
        if not self._moves and not (layer.thresholds == layer.thresholds[-1, -1]).all():
            raise Indescribable(crossing.call, "has another threshold for each step or sample")

        def sent(level: float) -> Tensor:
            if not (spikes := self._forms(self._last, level)(*layer.spikes.snapshots[-2])).is_constant:
                raise Indescribable(crossing.call, "gives spikes whose size depends on the membrane")
            return spikes[CONSTANT]

        size = sent(FIRING)
        most = float((sent(COUNTED[-1]) / size).nan_to_num(0).max().round())
        neuron = replace(
            neuron,
            spike_size=self._own(size),
            inclusive=bool((sent(1) == size).all()),
            most_spikes=np.inf if most >= COUNTED[-1] - 1 else most,
            rounds=crossing.call.name == "round",
        )
        for level in (SILENT, FIRING, *(COUNTED if crossing.counts else ())):
            if not (size.any() and _close(sent(level), fire(self._membrane(level), self._threshold, neuron) * size)):
                raise Indescribable(crossing.call, "does not give spikes above a threshold and none below it")
        return neuron

    def _equations(self) -> tuple[Equations, Equations]:
        """Those after silence, and those after a spike."""
        silent: Equations = {}
        fired: Equations = {}
        forms = self._forms(self._last, SILENT), self._forms(self._last, FIRING)
        waiting: list[Any] = [MEMBRANE, THRESHOLD] if self._moves else [MEMBRANE]
        for name in waiting:
            for form, equations in zip(forms, (silent, fired), strict=True):
                equations[name] = self._equation_of(name, form)
                waiting += [old for old in equations[name] if isinstance(old, int) and old not in waiting]
            if len(waiting) > MOST_STATES:
                raise Indescribable(None, f"goes through more than {MOST_STATES} states")
        return silent, fired

    def _equation_of(self, name: Any, form: Callable[[int, Any], Form]) -> Form:
        if name == THRESHOLD and self._layer:
            return sum((form(self._cuts[-1], part) for part in self._layer.crossings[-1].thresholds), Form())
        return form(*self._last.new if name == MEMBRANE else self._last.state(name))

    def _require_one_threshold(self, neuron: Neuron) -> None:
        """The rule was read on both sides of the threshold only. A count may also be kept above zero."""
        for crossing in () if self._moves else self._last.compared:
            own = self._last.flat(threshold_of(crossing), crossing.membrane.operand.shape)
            if not _close(own, self._threshold) and (not neuron.counts or own.any()):
                raise Indescribable(crossing.call, "applies a second threshold")

    def _require_one_rule(self, layer: SpikingLayer, neuron: Neuron, silent: Form, fired: Form, further: bool) -> None:
        """At all levels, the decay, the reset and the bound must be those that were read at the last step.

        A run need not show them, since a layer may be silent. So each step with operations of its own is read.
        """
        inner = self._capture.feedback.inner
        seen = set()
        reset = fired - silent
        deep = self._new(self._last, DEEP) - silent if self._last.bounds else Form()
        if neuron.lowest is not None and (neuron.lowest.max() > 0 or not _close(-deep[MEMBRANE], silent[MEMBRANE])):
            raise Indescribable(None, "meets neurons whose membranes have a bound that is no plain minimum up to zero")
        last = len(layer.crossings) - 1
        for t in range(last, min(self._potentials.arrival + further, last - 1), -1):
            calls = self._capture.flow.between(*self._cuts[t : t + 2])
            signature = tuple(_signature(call) for call in calls if inner.get(call.position, 0) & layer.sites)
            if signature in seen:
                continue
            seen.add(signature)
            step = self._step(t)
            rest = self._new(step, SILENT)
            for level in (FIRING, *(COUNTED[1:] if neuron.counts else ()), *(BOUNDED if step.bounds or deep else ())):
                count = fire(self._membrane(level), self._threshold, neuron)
                times = count.clamp(max=1) if reset[MEMBRANE].any() else count  # Several spikes clear as one does.
                found = self._new(step, level) - rest
                expected = deep if level == DEEP else reset * times
                is_same = _close(found[MEMBRANE], expected[MEMBRANE]) and _close(found[CONSTANT], expected[CONSTANT])
                if not (is_same and _close(rest[MEMBRANE], silent[MEMBRANE])):
                    raise Indescribable(None, f"meets a decay, reset or bound at step {t} that fits no single rule")

    def _last_sample(self, values: Tensor) -> np.ndarray:
        """The last sample's part of a value for each cell, in the layer's shape."""
        return array(self._potentials.gather([values.reshape(self._shape)])[0, -1])

    def _cells(self, values: Tensor) -> np.ndarray:
        """The same in the model's type. Adding zeros broadcasts the values, and leaves no -0."""
        return self._last_sample((values + torch.zeros_like(self._threshold)).to(self._capture.flow.dtype))

    def _own(self, values: Tensor) -> np.ndarray:
        return compact(self._cells(values))

    def _sum(self, inflow: Form, gain: Tensor) -> Sum:
        """The routes of the current that gives `inflow` under this `gain`."""
        total = Sum((), self._cells(inflow[CONSTANT] / gain))
        for current, factor in _currents(inflow).items():
            if factor.any():
                place = current.operand.place
                index = self._last_sample(torch.arange(place.numel()).view(place.shape).expand(current.shape))
                part = self._routes.of(self._last.currents[current], current.operand, index)
                total += part.scaled(self._cells(factor / gain))
        return total


def _is_plain(silent: Equations, change: Equations) -> bool:
    """Whether a spike clears the membrane or leaves its decay alone, and any other state is one synaptic current."""
    lost = change[MEMBRANE][MEMBRANE]
    others = silent.keys() - {MEMBRANE}
    for name in others:
        if any(values.any() for values in (change[MEMBRANE][name], silent[name][MEMBRANE], *change[name].values())):
            return False
    return len(others) < 2 and (not lost.any() or _close(-lost, silent[MEMBRANE][MEMBRANE]))


def _without_multiples(silent: Equations, fired: Equations) -> tuple[Equations, Equations]:
    """A state that is a multiple of the membrane, as when that is measured in thresholds, is none of its own."""

    def replaced(equations: Equations, state: int, ratio: Tensor) -> Equations:
        return {
            name: form.only(lambda term: term != state) + Form({MEMBRANE: ratio * form[state]})
            for name, form in equations.items()
            if name != state
        }

    first = next(iter(_currents(silent[MEMBRANE])), None)
    for state in [name for name in silent if isinstance(name, int) and first]:
        ratio = silent[state][first] / silent[MEMBRANE][first]
        if all(_same(equations[state], equations[MEMBRANE] * ratio) for equations in (silent, fired)):
            silent = replaced(silent, state, ratio)
            fired = replaced(fired, state, ratio)
    return silent, fired


def _currents(form: Form) -> Form:
    return form.only(lambda name: isinstance(name, Current))


def _inflow(form: Form) -> Form:
    """The part of a Form that does not come from the old states."""
    return form.only(lambda name: name == CONSTANT or isinstance(name, Current))


def _gain_in(*inflows: Form) -> Tensor:
    """The factor on the first current that every neuron takes."""
    factors = [values for inflow in inflows for values in _currents(inflow).values() if values.any()]
    if not factors:
        raise Indescribable(None, "does not depend on the input")
    return torch.where(factors[0] == 0, 1, factors[0])


def _close(found: Tensor, expected: Tensor) -> bool:
    return torch.allclose(found, expected, 1e-6, 1e-12)


def _same(found: Form, expected: Form) -> bool:
    return all(_close(found[name], expected[name]) for name in found | expected)


def _signature(call: Any) -> Any:
    """An operation with its constants."""

    def constant(value: Any) -> Any:
        if type(value) is not Operand:
            return str(value)
        return None if is_signal(value) else hash(array(value.values).tobytes())

    return call.function, *map(constant, (*call.args, *call.kwargs.values()))
