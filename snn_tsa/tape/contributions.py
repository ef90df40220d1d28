"""The gamma rule on a tape: each neuron's current, and the summed size of the contributions to it.

A contribution is the product of one of the last weights before a neuron and its input, or a signal that comes without
weights. Its size is carried from there to the neuron by the size of each gain on the way.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache, partial, reduce
from typing import Any

import torch
from torch import Tensor

from snn_tsa.tape.elementwise import MOVES, place_of
from snn_tsa.tape.entries import Call, Operand, Snapshot, is_signal, operands_in, stored, values_of, viewed
from snn_tsa.tape.flow import ZERO, Flow, factors_of
from snn_tsa.tape.layers import Circuit, Series, SpikingLayer
from snn_tsa.tape.log import WEIGHTED
from snn_tsa.tape.passes import Seed, Shadow, SpikingBackward
from snn_tsa.tape.responses import currents_of, inflows_of, within_a_step
from snn_tsa.tape.rules import PATH, SUMMARIES, Context, NoRule, replay, times
from snn_tsa.values.network.spikes import SpikeRule, gamma_slopes

TOLERANCE = 2e-3
"""How far a current may lie from its true mean, as a share of its contributions. It covers a GPU's rounding."""

Inflows = dict[Snapshot, float]
"""The signals that some calls add to a layer's state, each with a factor. Their sum is the current of one step."""


def inflows_by_step(flow: Flow, layer: SpikingLayer) -> list[Inflows]:
    """The terms of a layer's current at each step."""
    if currents := currents_of(flow, layer):
        return [
            {Snapshot(call.position, operand): 1}
            for (start, taken), module_call in zip(currents.snapshots, layer.module_calls, strict=True)
            for call in flow.between(start, module_call.given.position)
            for operand in call.signals
            if operand.key == taken.key
            and flow.lineage(operand).maker < start  # Not once the module has written to it.
        ]
    found = [
        (step, snapshot)
        for step, snapshot in inflows_of(flow, layer)
        if not flow.lineage(snapshot.operand).behind & layer.sites
    ]
    _, slopes = within_a_step(flow, layer, [snapshot for _, snapshot in found])
    steps: dict[int, Inflows] = defaultdict(dict)
    for (step, snapshot), factors in zip(found, slopes, strict=True):
        steps[step][snapshot] = float(factors.mean())
    return [
        {snapshot: factor / largest for snapshot, factor in terms.items()}
        for _, terms in sorted(steps.items())
        if (largest := max(map(abs, terms.values())))
    ]


def current_of(inflows: Inflows, value: Callable[[Operand], Tensor]) -> Tensor:
    return reduce(torch.add, (times(value(operand), factor) for (_, operand), factor in inflows.items()))


def mean_current(flow: Flow, layer: SpikingLayer) -> Tensor:
    """A layer's current [batch, ...], as a mean over its steps. It is NaN if the steps' currents cannot be told."""
    currents = [current_of(inflows, values_of) for inflows in inflows_by_step(flow, layer)]
    if not currents or any(each.numel() != layer.potentials.first.cells for each in currents):
        return torch.tensor(torch.nan)
    return layer.potentials.gather([reduce(torch.add, currents) / len(currents)]).mean(0)


def _gains_of(context: Context, call: Call) -> list[tuple[Operand, Any]]:
    """For a call that works cell by cell, the gain of each of its signals on paths. For any other, nothing."""
    terms = getattr(context.form(call), "terms", [])
    return [(x, gain) for x, gain in terms if is_signal(x) and context.flow.lineage(x).kind != ZERO]


class _Sizes:
    """The sizes of the contributions in a tape's tensors. `sizes` has those that are known, by the call's position."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.sizes: dict[int, Tensor] = {}
        self._context = Context(flow, PATH)
        self._gains = cache(partial(_gains_of, self._context))
        self._absolute = cache(lambda weights: weights.values.abs())

    def value(self, operand: Operand) -> Tensor:
        return self._context.real(operand)

    def size_of_current(self, inflows: Inflows) -> Tensor:
        return current_of({snapshot: abs(factor) for snapshot, factor in inflows.items()}, self.size)

    def size(self, operand: Operand, user: Call | None = None) -> Tensor:
        """The summed size of the contributions in each cell of `operand`, as the call `user` sees them."""
        if self.is_contribution(operand, user):
            return self.value(operand).abs()
        return self._worked_out(
            operand,
            self.sizes,
            ends=self.is_contribution,
            result_of=lambda call: self.size_after(call, {x: self.size(x, call) for x in self.sources(call)}),
        )

    def size_after(self, call: Call, sizes: dict[Operand, Tensor]) -> Tensor:
        """The sizes in the result of a call, from the `sizes` in its signals. Biases do not count."""
        if terms := self._gains(call):
            return reduce(torch.add, (sizes[x] * abs(gain) for x, gain in terms)).expand(call.result.shape)
        if "max_pool" in call.name:
            winners = call.results[1].values
            axes = 3 if "3d" in call.name else 2
            return sizes[call.args[0]].flatten(-axes).gather(-1, winners.flatten(-axes)).view(winners.shape)
        constants = [x for x in operands_in(call.args) if x not in sizes and x.is_float]
        weights = factors_of(call) if call.name in WEIGHTED else ()
        given = {x: self._absolute(x) if x in weights else x.zeros(self.flow.dtype) for x in constants} | sizes
        return replay(call, list(given), *given.values())

    def is_contribution(self, operand: Operand, user: Call | None) -> bool:
        """Whether `operand` counts as a whole: it meets weights, or is spikes, or cannot be taken apart."""
        weighed = user is not None and user.name in WEIGHTED
        return weighed or self.flow.is_spikes(operand) or not self.is_linear(operand)

    def is_linear(self, operand: Operand) -> bool:
        """Whether one call gave all of `operand`, by weights, by gains, or by moving or pooling cells."""
        call = self.flow.calls.get(self.flow.lineage(operand).maker)
        if not call or call.position in self.flow.crossings or call.result.restored:
            return False
        if place_of(call.result) != place_of(operand) and not call.result.is_whole:
            return False
        if call.name in WEIGHTED:
            return call.is_unary and call.signals[0] in factors_of(call)
        rearranges = call.name in MOVES or call.name in SUMMARIES or "max_pool" in call.name
        return (rearranges and call.floats == call.signals) or bool(self._gains(call))

    def sources(self, call: Call) -> list[Operand]:
        """The signals that the result of a call is made of."""
        return [x for x, _ in self._gains(call)] or call.signals

    def _worked_out(
        self,
        operand: Operand,
        known: dict[int, Tensor],
        ends: Callable[[Operand, Call], bool],
        result_of: Callable[[Call], Tensor],
    ) -> Tensor:
        """What `known` has for `operand`, once it has the `result_of` each call on the way there from the `ends`.

        The calls are taken in order, since a recursion might go back through all steps.
        """
        found = {}
        waiting = [operand]
        while waiting:
            position = self.flow.lineage(waiting.pop()).maker
            if position not in known and position not in found:
                call = found[position] = self.flow.calls[position]
                waiting += [x for x in self.sources(call) if not ends(x, call)]
        for position, call in sorted(found.items()):
            known[position] = stored(result_of(call), call.result.place)
        return viewed(known[self.flow.lineage(operand).maker], operand.place)


class GammaBackward(SpikingBackward):
    """A pass back on paths in which some layers share their relevance by the gamma rule.

    A layer's slopes divide at its currents. One part goes on as on paths, and the other as slopes on the sizes.
    """

    def __init__(self, circuit: Circuit, seeds: list[Seed], rule: SpikeRule) -> None:
        super().__init__(circuit, seeds, rule)
        self._sizes = _Sizes(self.flow)
        self._on_sizes = Shadow(self.flow.dtype)
        self._inflows = {
            snapshot: (inflows, gamma)
            for name, gamma in rule.gammas.items()
            for inflows in inflows_by_step(self.flow, circuit.layers[name])
            for snapshot in inflows
        }

    def _hand_on(self, position: int, operand: Operand, slopes: Tensor) -> None:
        if (snapshot := Snapshot(position, operand)) in self._inflows:
            inflows, gamma = self._inflows[snapshot]
            current = current_of(inflows, self._sizes.value)
            on_current, on_size = gamma_slopes(current, self._sizes.size_of_current(inflows), gamma)
            self._add_on_size(operand, None, slopes * (on_size if inflows[snapshot] > 0 else -on_size))
            slopes = slopes * on_current
        self.slopes.add(operand, slopes)

    def _through(self, call: Call) -> None:
        on_size = self._on_sizes.take(call.result) if call.position in self._sizes.sizes else None
        super()._through(call)
        if on_size is None:
            return
        sizes = {x: self._sizes.size(x, call).detach().requires_grad_() for x in self._sizes.sources(call)}
        with torch.enable_grad():
            after = self._sizes.size_after(call, sizes)
        on_sources = torch.autograd.grad(after, list(sizes.values()), on_size, allow_unused=True)
        for x, slopes in zip(sizes, on_sources, strict=True):
            if slopes is not None:
                self._add_on_size(x, call, slopes)
        del self._sizes.sizes[call.position]

    def _add_on_size(self, operand: Operand, user: Call | None, slopes: Tensor) -> None:
        if self._sizes.is_contribution(operand, user):
            self.slopes.add(operand, slopes * self._sizes.value(operand).sign())
        else:
            self._on_sizes.add(operand, slopes)


class SteadyTape(_Sizes):
    """A tape's last step, computed again as if each layer sent its mean rate at every step.

    Args:
        sources: The input and each layer's spikes, by name.
        receivers: The layers, and a head's activity, by name.
        currents: The true mean over steps of each receiver's current, [batch, ...].
    """

    def __init__(
        self,
        flow: Flow,
        sources: Mapping[str, Series],
        receivers: Mapping[str, SpikingLayer | Series],
        currents: Mapping[str, Tensor],
    ) -> None:
        super().__init__(flow)
        self._sources = dict(sources)
        self._receivers = receivers
        self._currents = currents
        self._values: dict[int, Tensor] = {}

    def into(self, name: str, rates: Mapping[str, Tensor]) -> tuple[Tensor, Tensor] | None:
        """A receiver's mean current and its size, from the `rates` before it. None if that current is wrong."""
        for source in rates.keys() & self._sources.keys():
            series = self._sources.pop(source)
            cells = stored(series.one_snapshot.scatter(rates[source][None])[0], series.first.place)
            self._values |= {self.flow.lineage(operand).maker: cells for _, operand in series.snapshots}
        receiver = self._receivers[name]
        true = self._currents[name]
        if true.isnan().any():
            return None
        try:
            if isinstance(receiver, Series):
                current = receiver.gather([self.value(receiver.snapshots[-1].operand)]).mean(0)
                size = true.abs().max()
            else:
                inflows = inflows_by_step(self.flow, receiver)[-1]
                both = current_of(inflows, self.value), self.size_of_current(inflows)
                current, size = (receiver.potentials.gather([part]).mean(0) for part in both)
        except NoRule:
            return None
        true = true.view_as(current)
        allowed = TOLERANCE * (size + true.abs() + TOLERANCE * true.abs().max())
        return (current, size) if ((current - true).abs() <= allowed).all() else None

    def value(self, operand: Operand) -> Tensor:
        """Max pooling is linear only on the weighed input, whose winners stay the same."""
        lineage = self.flow.lineage(operand)
        if lineage.maker not in self._values:
            call: Any = self.flow.calls.get(lineage.maker)
            if not self.is_linear(operand) or ("max_pool" in call.name and (lineage.behind or not lineage.weights)):
                raise NoRule(call)
        return self._worked_out(operand, self._values, lambda x, _: not self.is_linear(x), self._result_of)

    def _result_of(self, call: Call) -> Tensor:
        if terms := self._gains(call):
            changes = (times(self.value(x) - self._context.real(x), gain) for x, gain in terms)
            return sum(changes, self._context.real(call.result))
        return replay(call, call.signals, *map(self.value, call.signals))
