"""The spiking layers of a tape, found by what they do: they hold a signal against a threshold and pass the result on.

A layer is named after the module whose result its spikes are. Lines in a loop give "spikes1", "spikes2" and so on.
"""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, permutations
from operator import attrgetter, itemgetter

import torch
from torch import Tensor

from snn_tsa.tape.entries import ModuleCall, Operand, Snapshot, is_signal
from snn_tsa.tape.flow import ANALOG, CONSTANT, Crossing, Flow, is_sum_of_two, threshold_of
from snn_tsa.tape.log import WEIGHTED
from snn_tsa.values.network.operations import Shape

_POSITION = attrgetter("position")


@dataclass(frozen=True, eq=False)
class Series:
    """Tensors on the tape that together hold one value for each step and sample.

    Stacked and brought into `shape`, they have time and the batch on `axes`.
    """

    snapshots: list[Snapshot]
    shape: Shape
    axes: tuple[int, int] = (0, 1)

    @property
    def first(self) -> Operand:
        """The first of the tensors. All have its shape."""
        return self.snapshots[0].operand

    @cached_property
    def values(self) -> Tensor:
        return self.gather([snapshot.operand.values for snapshot in self.snapshots])

    @cached_property
    def size(self) -> torch.Size:
        """The shape of the `values`, which costs far less than those."""
        return torch.empty(self.shape, device="meta").movedim(self.axes, (0, 1)).shape

    @cached_property
    def one_snapshot(self) -> "Series":
        """The same order of cells, for the tensor of any one snapshot."""
        return Series(self.snapshots[:1], (self.shape[0] // len(self.snapshots), *self.shape[1:]), self.axes)

    def gather(self, tensors: list[Tensor]) -> Tensor:
        """One tensor for each snapshot, or for some steps, as [time, batch, ...]."""
        whole = tensors[0] if len(tensors) == 1 else torch.stack(tensors)
        return whole.reshape(-1, *self.shape[1:]).movedim(self.axes, (0, 1))

    def scatter(self, values: Tensor) -> list[Tensor]:
        """[time, batch, ...] as one tensor for each snapshot. One value for a step and sample fills its cells."""
        cells = values.reshape(*values.shape[:2], -1).expand(*self.size[:2], self.size[2:].numel())
        whole = cells.reshape(self.size).movedim((0, 1), self.axes)
        return list(whole.reshape(len(self.snapshots), *self.first.shape))

    def seeds(self, values: Tensor) -> list[tuple[Snapshot, Tensor]]:
        """Each snapshot with its part of `values` [time, batch, ...]."""
        return list(zip(self.snapshots, self.scatter(values), strict=True))

    @property
    def arrival(self) -> int:
        """The first step that depends on the input, as far as the snapshots tell the steps apart."""
        return next((number for number, snapshot in enumerate(self.snapshots) if is_signal(snapshot.operand)), 0)

    def last_sample(self, step: int) -> list[tuple[Snapshot, Tensor]]:
        """Ones in the last sample's cells, `step` steps after the input first arrives, with their snapshot."""
        step = min(step + self.arrival, self.size[0] - 1)
        number, step = divmod(step, self.one_snapshot.size[0])
        cells = torch.zeros(*self.one_snapshot.size[:2], 1, device=self.first.device)
        cells[step, -1] = 1
        return [(self.snapshots[number], self.one_snapshot.scatter(cells)[0])]


@dataclass(frozen=True, eq=False)
class SpikingLayer:
    """`spikes` is what the layer sends. `potentials` are the membranes that met the threshold in its `crossings`.

    `membranes` are those that the module keeps, after any reset. `module_calls` are its calls.
    """

    name: str
    crossings: list[Crossing]
    spikes: Series
    potentials: Series
    membranes: Series
    module_calls: list[ModuleCall]

    @cached_property
    def sites(self) -> int:
        return sum({crossing.bit for crossing in self.crossings})

    @cached_property
    def fired(self) -> Tensor:
        return self.potentials.gather([c.call.result.values for c in self.crossings]).to(self.potentials.values)

    def has_fired(self) -> bool:
        return any(crossing.call.result.values.any() for crossing in reversed(self.crossings))

    @cached_property
    def thresholds(self) -> Tensor:
        """The threshold of each of the `potentials`."""
        return self.potentials.gather([threshold_of(c).expand(self.potentials.first.shape) for c in self.crossings])


Placing = Callable[[str, list[Crossing], int], Series | None]
"""Gives the membranes of a layer's crossings as a Series, from the layer's name and the number of steps, if known.

Neurons that take the samples for their steps have none, and count as no layer.
"""


def layers_of(flow: Flow, steps: int | None, placing: Placing) -> dict[str, SpikingLayer]:
    """The layers in signal order.

    Without `steps`, the layer with the fewest calls, if it has several, tells how many there are.
    """
    given: dict[tuple[str, ...], int] = defaultdict(int)  # For each module, the sites whose spikes it gives.
    calls: dict[str | int, list[ModuleCall]] = defaultdict(list)
    for entry in flow.entries:
        if type(entry) is ModuleCall:
            given[entry.modules] |= flow.lineage(entry.given.operand).made_of
            calls[entry.modules[-1]].append(entry)

    homes: dict[str | int, list[Crossing]] = defaultdict(list)
    for bit, crossings in flow.by_site.items():
        module = _home(flow, crossings[0], given)
        if module or flow.used & bit:
            homes[module or bit] += crossings + flow.on_constants(crossings[0])
    groups = {home: _first_threshold(crossings, calls[home]) for home, crossings in homes.items()}
    steps = steps or min((n for crossings in groups.values() if (n := _repeats(crossings)) > 1), default=0)

    parts = []
    unnamed = count(1)
    for home, crossings in groups.items():
        for number, part in enumerate(_split(crossings, steps or 1)):
            if isinstance(home, int):
                name = f"spikes{next(unnamed)}"
            elif number:
                name = f"{home}#{number + 1}"
            else:
                name = home
            arrival = next((crossing.position for crossing in part if crossing.call.signals), 0)
            parts.append((arrival, name, part, home))
    return {
        name: _layer(flow, name, potentials, part, calls[home])
        for _, name, part, home in sorted(parts, key=itemgetter(0))
        if (potentials := placing(name, part, steps))
    }


def _home(flow: Flow, crossing: Crossing, given: dict[tuple[str, ...], int]) -> str | None:
    """The innermost module that gives these spikes, or better, one that also computes their membrane."""
    maker = flow.calls.get(crossing.source.maker)
    path = crossing.call.modules
    innermost = None
    while path:
        if path[-1] and given[path] & crossing.bit:
            if maker and maker.modules[: len(path)] == path:
                return path[-1]
            innermost = innermost or path[-1]
        path = path[:-1]
    return innermost


def _first_threshold(crossings: list[Crossing], calls: list[ModuleCall]) -> list[Crossing]:
    """The crossings in order. If one call of a neuron applies two thresholds, only those of the first are kept."""
    first_sites = dict[int, int]()
    ordered = sorted(crossings, key=_POSITION)
    return [c for c in ordered if first_sites.setdefault(_call_of(c, calls), c.bit) == c.bit]


def _call_of(crossing: Crossing, calls: list[ModuleCall]) -> int:
    """The number of the first of a module's `calls` that ends after a crossing."""
    return bisect(calls, crossing.position, key=lambda call: call.given.position)


def _signature(crossing: Crossing) -> tuple[int, torch.Size]:
    """What tells two layers apart that one piece of code serves: their last weights, and their shape."""
    return crossing.source.weight, crossing.membrane.operand.shape


def _repeats(crossings: list[Crossing]) -> int:
    """How many steps the crossings of one piece of code cover."""
    alike = sum(_signature(crossing) == _signature(crossings[-1]) for crossing in crossings)
    shared = alike > 1 and not len(crossings) % alike and crossings[0].source is not CONSTANT
    return alike if shared else len(crossings)


def _split(crossings: list[Crossing], steps: int) -> list[list[Crossing]]:
    """One piece of code may serve several layers: in turns within each step, or for one after the other."""
    layers, left_over = divmod(len(crossings), steps)
    if layers > 1 and not left_over:
        signatures = list(map(_signature, crossings))
        if signatures[-1] != signatures[-2]:
            return [crossings[number::layers] for number in range(layers)]
        if signatures[-1] != signatures[-1 - steps]:
            return [crossings[number * steps : (number + 1) * steps] for number in range(layers)]
    by_shape: dict[torch.Size, list[Crossing]] = defaultdict(list)
    for crossing in crossings:
        by_shape[crossing.membrane.operand.shape].append(crossing)
    return list(by_shape.values())


def _layer(
    flow: Flow, name: str, potentials: Series, crossings: list[Crossing], calls: list[ModuleCall]
) -> SpikingLayer:
    """A layer's spikes and membranes are those of its module, if each of the module's `calls` is one crossing."""
    numbers = {_call_of(crossing, calls) for crossing in crossings}
    own = [call for number, call in enumerate(calls) if number in numbers]
    spikes = [call.given for call in own]
    kept = [call.membrane for call in own if call.membrane]
    membranes = potentials
    if [snapshot.operand.shape for snapshot in spikes] != [potentials.first.shape] * len(crossings):
        spikes = list(map(flow.finished, crossings))
    elif len(kept) == len(own):
        membranes = replace(potentials, snapshots=kept)
    return SpikingLayer(name, crossings, replace(potentials, snapshots=spikes), potentials, membranes, own)


class Feedback:
    """The routes on which the spikes of `layers` lead back to them. Calls are given by their positions.

    Attributes:
        loops: The recurrent weights, which lead from a layer's spikes back to it, or to an earlier layer.
        entering: The parts of a `cat` before those weights that come from outside the loop, each with that call.
        resets: The sums in which a layer's own spikes join its membranes without weights, and that term of each.
        adaptive: Those of the `resets` whose layer subtracts its spikes times a trace of them, such as an adaptive
            threshold, each with the layer's last crossing. They are a part of the adaptation's loop.
        inner: For each call that leads to some layers' membranes without weights, their sites.
        latest: For each storage, the number of the latest layer that reaches it without weights. It tells layers apart
            that share their code, and so their sites.
    """

    def __init__(self, flow: Flow, layers: Collection[SpikingLayer]) -> None:
        self.loops: set[int] = set()
        self.entering: set[tuple[int, Operand]] = set()
        self.resets: dict[int, Operand] = {}
        self.adaptive: dict[int, Crossing] = {}
        self.inner: dict[int, int] = {}
        latest = self.latest = self._find_loops(flow, layers)
        terms = self._own_spikes(flow, layers)
        self._uses = Counter(flow.lineage(x).maker for call in flow.calls.values() for x in call.signals)
        adapting = {latest[x.key] for position, x in terms.items() if self.inner[position] and self._is_sized(flow, x)}
        for position, term in terms.items():
            lineage = flow.lineage(term)
            maker = flow.maker(term)
            home = next(layer for layer in layers if layer.sites & lineage.made_of)
            if latest[term.key] in adapting:
                crossings = list(layers)[latest[term.key]].crossings
                self.adaptive[position] = crossings[bisect(crossings, position, key=_POSITION) - 1]
            # A module that keeps its membranes also resets them. What comes from elsewhere is a loop, one to one.
            if position in self.adaptive or home.membranes is home.potentials or (maker and maker.module == home.name):
                self.resets[position] = term
            elif maker and maker.name == "mul":
                self.loops.add(lineage.maker)

    def _is_sized(self, flow: Flow, term: Operand) -> bool:
        """Whether a reset has a product of its own. What has other uses too is a trace, or masked spikes."""
        maker = flow.lineage(term).maker
        if self._uses[maker] > 1 or not flow.is_spikes(term):
            return False
        factors = flow.credited.get(maker, ())
        return len(factors) == 2 or any(self._is_sized(flow, x) for x in flow.calls[maker].signals)

    def _own_spikes(self, flow: Flow, layers: Collection[SpikingLayer]) -> dict[int, Operand]:
        """The sums in which a layer's spikes join its own membranes without weights, and that term of each."""
        membranes = {x.key: layer.sites for layer in layers for _, x in layer.potentials.snapshots}
        feeds = defaultdict(int, membranes)  # For each storage, the sites whose membranes it joins.
        all_sites = 0
        for layer in layers:
            all_sites |= layer.sites
            for crossing in layer.crossings:
                if any(map(is_signal, crossing.thresholds)):  # A threshold that adapts is a part of its neuron too.
                    feeds |= {part.key: layer.sites for part in crossing.call.signals}
        terms = {}
        for position, call in reversed(flow.calls.items()):
            if position in flow.crossings or call.name in WEIGHTED:
                continue
            own = self.inner[position] = feeds[call.result.key]
            for operand in call.signals:
                feeds[operand.key] |= own
            if is_sum_of_two(call) and position not in flow.cancelled:
                for term, other in permutations(call.signals):
                    sites = own | membranes.get(other.key, 0)
                    foreign = all_sites & ~sites
                    spikes = flow.lineage(term).made_of
                    rest = flow.lineage(other)
                    if spikes & sites and not spikes & foreign and (rest.kind == ANALOG or rest.made_of & foreign):
                        terms[position] = term
        return terms

    def _find_loops(self, flow: Flow, layers: Collection[SpikingLayer]) -> dict[int, int]:
        """Number the layers. Weights are a loop if the latest layer behind them is not before the earliest ahead."""
        numbers = {crossing.position: number for number, layer in enumerate(layers) for crossing in layer.crossings}
        latest: dict[int, int] = defaultdict(lambda: -1)
        sources = {}
        for position, call in flow.calls.items():
            source = max([latest[operand.key] for operand in call.signals])
            if position in flow.crossings:
                source = numbers.get(position, -1)
            elif call.name in WEIGHTED:
                sources[position] = source
                source = -1
            latest[call.result.key] = source
        nowhere = len(layers)
        earliest: dict[int, int] = defaultdict(lambda: nowhere)
        for position, call in reversed(flow.calls.items()):
            target = numbers.get(position, nowhere) if position in flow.crossings else earliest[call.result.key]
            if sources.get(position, -1) >= target:
                self.loops.add(position)
                for joined in call.signals:
                    if cat := flow.maker(joined, "cat"):
                        self.entering |= {(cat.position, x) for x in cat.signals if latest[x.key] < target}
            elif target < nowhere:
                for operand in call.signals:
                    earliest[operand.key] = min(target, earliest[operand.key])
        return latest


@dataclass(frozen=True, eq=False)
class Circuit:
    """The `flow` of one run, and its spiking `layers` in signal order."""

    flow: Flow
    layers: dict[str, SpikingLayer]

    @cached_property
    def feedback(self) -> Feedback:
        return Feedback(self.flow, self.layers.values())
