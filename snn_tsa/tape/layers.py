"""The spiking layers of a tape, found by what they do: they hold a signal against a threshold and pass the result on.

A layer is named after the module whose result its spikes are. Lines in a loop give "spikes1", "spikes2" and so on.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from snn_tsa.tape.flow import Crossing, Flow, Mark, is_signal, threshold_of
from snn_tsa.tape.log import WEIGHTED, Call, Visit


@dataclass(frozen=True, eq=False)
class Series:
    """Tensors on the tape that together hold one value for each step and sample.

    Stacked and brought into `shape`, they have time and the batch on `axes`.
    """

    marks: list[Mark]
    shape: tuple[int, ...]
    axes: tuple[int, int] = (0, 1)

    @cached_property
    def values(self) -> Tensor:
        return self.gather([mark.operand.values for mark in self.marks])

    def gather(self, tensors: Sequence[Tensor]) -> Tensor:
        """One tensor for each mark, as [time, batch, ...]."""
        whole = tensors[0] if len(tensors) == 1 else torch.stack(list(tensors))
        return whole.reshape(self.shape).movedim(self.axes, (0, 1))

    def scatter(self, values: Tensor) -> list[Tensor]:
        """[time, batch, ...] as one tensor for each mark."""
        rest = [size for axis, size in enumerate(self.shape) if axis not in self.axes]
        whole = values.reshape(*values.shape[:2], *rest).movedim((0, 1), self.axes)
        return list(whole.reshape(len(self.marks), *self.marks[0].operand.place.shape))

    @property
    def arrival(self) -> int:
        """The first step that depends on the input, as far as the marks tell the steps apart."""
        return next((number for number, mark in enumerate(self.marks) if is_signal(mark.operand)), 0)

    def last_sample(self, step: int) -> list[tuple[Mark, Tensor]]:
        """For the marks that hold them, ones in the last sample's cells, `step` steps after the input first arrives."""
        step += self.arrival
        cells, step = torch.zeros(self.values.shape, device=self.values.device), min(step, len(self.values) - 1)
        cells[step, -1] = 1
        seeds = list(zip(self.marks, self.scatter(cells), strict=True))
        return [seeds[step]] if len(seeds) == len(cells) else seeds


def by_step(marks: list[Mark], batch: int) -> Series:
    """A Series of one tensor for each step. A model may have squeezed away a batch of one."""
    shape = marks[0].operand.place.shape
    if len(shape) > 1 and shape[0] > batch > 1 and not shape[0] % batch:  # Another axis is folded into the batch.
        return Series(marks, (len(marks), batch, shape[0] // batch, *shape[1:]))
    return Series(marks, (len(marks), *shape) if has_batch_axis(shape, batch) else (len(marks), batch, *shape))


def has_batch_axis(shape: Sequence[int], batch: int) -> bool:
    return batch > 1 or (len(shape) > 1 and shape[0] == 1)


@dataclass(frozen=True, eq=False)
class SpikingLayer:
    """`spikes` is what the layer sends. `potentials` are the membranes that met the threshold in its `crossings`.

    `membranes` are those that the module keeps, after any reset. `visits` are its calls, by their positions.
    """

    name: str
    crossings: list[Crossing]
    spikes: Series
    potentials: Series
    membranes: Series
    visits: dict[int, Visit]

    @property
    def sites(self) -> int:
        return sum({1 << crossing.site for crossing in self.crossings})

    @property
    def is_module(self) -> bool:
        """Whether its `spikes` are the results of a module."""
        return any(visit.given is self.spikes.marks[0].operand for visit in self.visits.values())

    @cached_property
    def fired(self) -> Tensor:
        return self.potentials.gather([c.spikes.operand.values for c in self.crossings]).to(self.potentials.values)

    @cached_property
    def thresholds(self) -> Tensor:
        """The threshold of each of the `potentials`."""
        like, first = self.crossings[0].membrane.operand.values, self.crossings[0]
        if all(len(c.thresholds) == 1 and _same(c.thresholds[0], first.thresholds[0]) for c in self.crossings):
            return self.potentials.gather([threshold_of(first).expand(len(self.crossings), *like.shape)])
        return self.potentials.gather([threshold_of(crossing).expand_as(like) for crossing in self.crossings])


def _same(first: object, second: object) -> bool:
    return first is second or (isinstance(first, float | int) and first == second)


def layers_of(flow: Flow, steps: int | None, batch: int, returned: int) -> dict[str, SpikingLayer]:
    """The layers in signal order. `returned` has the sites whose spikes are among the model's results.

    Without `steps`, the layer with the fewest calls tells how many there are.
    """
    visits = {position: entry for position, entry in enumerate(flow.entries) if isinstance(entry, Visit)}
    given: dict[tuple[str, ...], int] = defaultdict(int)
    for position, visit in visits.items():
        given[visit.modules] |= flow.facts[position][0].made_of
    by_site: dict[int, list[Crossing]] = defaultdict(list)
    for crossing in flow.crossings.values():
        by_site[crossing.site].append(crossing)

    homes: dict[str | int, list[Crossing]] = defaultdict(list)
    for site, crossings in by_site.items():
        module = _home(flow, crossings[0], given)
        if module or (flow.sending | returned) >> site & 1:
            homes[module or site] += flow.all_steps(crossings)
    groups = []
    for home, crossings in homes.items():
        own = {position: visit for position, visit in visits.items() if visit.modules[-1] == home}
        groups.append((home, _one_at_a_time(sorted(crossings, key=lambda c: c.position), own), own))
    steps = steps or min((len(crossings) for _, crossings, _ in groups), default=1)

    found, unnamed = [], 0
    for home, crossings, own in groups:
        for number, part in enumerate(_split(crossings, steps)):
            unnamed += not isinstance(home, str)
            name = f"{home}#{number + 1}" if number else home
            found.append(_layer(flow, name if isinstance(home, str) else f"spikes{unnamed}", part, own, steps, batch))  # type: ignore[arg-type]
    found.sort(key=lambda layer: next((c.position for c in layer.crossings if c.call.signals), 0))
    return {layer.name: layer for layer in found}


def _home(flow: Flow, crossing: Crossing, given: dict[tuple[str, ...], int]) -> str | None:
    """The innermost module that gives these spikes, or better, one that also computes their membrane."""
    modules, maker = crossing.call.modules, flow.entries[crossing.source.maker]
    giving = [modules[:n] for n in range(len(modules), 0, -1) if given[modules[:n]] >> crossing.site & 1]
    giving = [path for path in giving if path[-1]]
    whole = [path for path in giving if isinstance(maker, Call) and maker.modules[: len(path)] == path]
    return next((path[-1] for path in (*whole, *giving)), None)


def _one_at_a_time(crossings: list[Crossing], visits: dict[int, Visit]) -> list[Crossing]:
    """Of a neuron with two thresholds, such as one with signed spikes, the crossings of the first."""
    ends, first_sites = list(visits), dict[int, int]()
    return [c for c in crossings if first_sites.setdefault(bisect(ends, c.position), c.site) == c.site]


def _split(crossings: list[Crossing], steps: int) -> list[list[Crossing]]:
    """One piece of code may serve several layers: in turns within each step, or for one after the other."""
    count = len(crossings) // steps
    if count > 1 and len(crossings) == count * steps:
        marks = [(crossing.source.weight, crossing.membrane.operand.place.shape) for crossing in crossings]
        if marks[-1] != marks[-2]:
            return [crossings[number::count] for number in range(count)]
        if marks[-1] != marks[-1 - steps]:
            return [crossings[number * steps : (number + 1) * steps] for number in range(count)]
    by_shape: dict[torch.Size, list[Crossing]] = defaultdict(list)
    for crossing in crossings:
        by_shape[crossing.membrane.operand.place.shape].append(crossing)
    return list(by_shape.values())


def _layer(
    flow: Flow, name: str, crossings: list[Crossing], calls: dict[int, Visit], steps: int, batch: int
) -> SpikingLayer:
    shape = crossings[0].membrane.operand.place.shape
    potentials = by_step([crossing.membrane for crossing in crossings], batch)
    if len(crossings) == 1 < steps and len(shape) > 2 and sorted(shape[:2]) == sorted((steps, batch)):
        potentials = Series(potentials.marks, tuple(shape), (0, 1) if shape[:2] == (steps, batch) else (1, 0))
    elif len(crossings) == 1 < steps and len(shape) == 2 and shape[0] == steps and not shape[1] % batch:
        potentials = Series(potentials.marks, (steps, batch, shape[1] // batch))  # All but time is flattened.
    spikes = Series([flow.as_zeros_and_ones(crossing) for crossing in crossings], potentials.shape, potentials.axes)
    ends = list(calls)
    visits = {ends[n]: calls[ends[n]] for c in crossings if (n := bisect(ends, c.position)) < len(ends)}
    sent, membranes = [Mark(end, visit.given) for end, visit in visits.items()], potentials
    if len(sent) == len(crossings) and all(mark.operand.place.shape == shape for mark in sent):
        spikes = Series(sent, potentials.shape, potentials.axes)
        if all(visit.membrane for visit in visits.values()):
            kept = [Mark(end, visit.membrane) for end, visit in visits.items() if visit.membrane]
            membranes = Series(kept, potentials.shape, potentials.axes)
    elif len(sent) == 1:
        spikes = _as_sent(sent, spikes) or spikes
    return SpikingLayer(name, crossings, spikes, potentials, membranes, visits)


def _as_sent(sent: list[Mark], spikes: Series) -> Series | None:
    """The one result of a module that loops over time itself, in the layout in which it holds the `spikes`."""
    steps, batch, *rest = spikes.shape
    place, last = sent[0].operand.place, len(rest) + 1
    layouts = [((steps, batch, *rest), (0, 1)), ((batch, steps, *rest), (1, 0)), ((batch, *rest, steps), (last, 0))]
    layouts.sort(key=lambda layout: layout[0] != place.shape)
    fitting = (Series(sent, *layout) for layout in layouts if place.numel() == spikes.values.numel())
    # It may hold fewer spikes, where neurons are silenced.
    return next((series for series in fitting if not _exceeds(series.values, spikes.values)), None)


def _exceeds(sent: Tensor, spikes: Tensor) -> bool:
    """Whether something is `sent` where there are no `spikes`. Torch compares in place several times faster."""
    return bool(sent.to(torch.float32, copy=True).gt_(0).sub_(spikes.to(torch.float32, copy=True).gt_(0)).max() > 0)


def loops_of(flow: Flow, layers: list[SpikingLayer]) -> set[int]:
    """The positions of recurrent weights: those that lead from a layer's spikes back to it, or to an earlier layer."""
    numbers = {crossing.position: number for number, layer in enumerate(layers) for crossing in layer.crossings}
    calls = [(position, entry) for position, entry in enumerate(flow.entries) if type(entry) is Call and entry.results]
    latest_source: dict[int, int] = {}
    sources = {}
    for position, call in calls:
        if position in flow.crossings:
            source = numbers.get(position, -1)
        else:
            source = max([latest_source.get(operand.key, -1) for operand in call.signals], default=-1)
        if call.name in WEIGHTED:
            sources[position], source = source, -1
        latest_source[call.results[0].key] = source
    earliest_target: dict[int, int] = {}
    loops, nowhere = set(), len(layers)
    for position, call in reversed(calls):
        target = numbers.get(position, nowhere) if position in flow.crossings else None
        target = earliest_target.get(call.results[0].key, nowhere) if target is None else target
        if sources.get(position, -1) >= target:
            loops.add(position)
        elif target < nowhere:
            for operand in filter(is_signal, call.signals):
                earliest_target[operand.key] = min(target, earliest_target.get(operand.key, nowhere))
    return loops
