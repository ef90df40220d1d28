"""The pass back over a tape, which carries slopes from some of its tensors to those that they depend on."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snn_tsa.tape.elementwise import is_cellwise
from snn_tsa.tape.entries import Call, Operand, Snapshot, Source, cells_in, is_signal, viewed
from snn_tsa.tape.flow import Crossing, Flow, threshold_of
from snn_tsa.tape.layers import Circuit, Series, SpikingLayer
from snn_tsa.tape.log import Tape
from snn_tsa.tape.rules import GRADIENT, PATH, REACH, Context, Form, Gains, NoRule, replay, times
from snn_tsa.values.network.spikes import SpikeRule, loop_factor, surrogate_gain

Seeds = Iterable[tuple[Snapshot, Tensor]]
"""The tensors at which a pass starts, each with its slopes."""
Seed = tuple[Series, Tensor]
"""A Series at which a pass starts, with its slopes [time, batch, ...]."""


class Shadow:
    """A second value for each cell of the signals' storages. So views and writes in place need no rules."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.cells: dict[int, Tensor] = {}
        self._owned: set[int] = set()
        """The storages whose cells are flat, and that no one else refers to, so they may be changed in place."""

    def read(self, operand: Operand) -> Tensor | None:
        if (cells := self.cells.get(operand.key)) is None:
            return None
        place = operand.place
        if cells.numel() == place.numel() and place.is_contiguous():
            self._owned.discard(operand.key)
            return _fitted(cells, place)
        return self._view(operand).clone()

    def take(self, operand: Operand) -> Any:
        """What `read` gives. It leaves zeros."""
        if (values := self.read(operand)) is not None:
            if values.numel() == self.cells[operand.key].numel():
                del self.cells[operand.key]
            else:
                self._view(operand).zero_()
        return values

    def add(self, operand: Operand, values: Tensor) -> None:
        """Values of a larger shape are summed over the axes along which `operand` was spread."""
        place = operand.place
        key = operand.key
        values = _fitted(values, place)
        if key not in self._owned and place.is_contiguous() and operand.is_whole:
            self.cells[key] = _fitted(self.cells[key], place) + values if key in self.cells else values
        elif _overlaps(place):
            cells = self._whole(operand)
            index = viewed(torch.arange(len(cells), device=cells.device), place)
            cells.index_add_(0, index.flatten(), values.flatten())
        else:
            self._view(operand).add_(values)

    def _whole(self, operand: Operand) -> Tensor:
        """The cells of a whole storage, to be written to."""
        key = operand.key
        if key not in self.cells:
            self.cells[key] = torch.zeros(cells_in(operand.place), dtype=self.dtype, device=operand.device)
        elif key not in self._owned:
            self.cells[key] = self.cells[key].flatten().clone()
        self._owned.add(key)
        return self.cells[key]

    def _view(self, operand: Operand) -> Tensor:
        return viewed(self._whole(operand), operand.place)


def _fitted(values: Tensor, place: Tensor) -> Tensor:
    shape = place.shape
    if values.shape == shape:
        return values
    return values.reshape(shape) if values.numel() == place.numel() else values.sum_to_size(shape)


def _overlaps(place: Tensor) -> bool:
    """Whether two cells of a view may be one in memory, as after `expand` or `unfold`."""
    reach = 0
    for stride, size in sorted(zip(place.stride(), place.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


class Backward:
    """One pass back over a tape, from `seeds`.

    On paths it ends at spikes. Under `REACH` it goes through them, but for the crossings at which it `stops`.

    Attributes:
        met: The slopes that reached each of those.
    """

    def __init__(
        self, flow: Flow, seeds: Seeds, rule: str = PATH, stops: Callable[[Crossing], bool] = lambda _: False
    ) -> None:
        self.flow = flow
        self.slopes = Shadow(flow.dtype)
        self.met: dict[Crossing, Tensor] = {}
        self._seeds = seeds
        self._context = Context(flow, rule)
        self._stops = stops

    @torch.inference_mode(False)  # Some rules use autograd, which a caller's inference mode would switch off.
    @torch.no_grad()
    def run(self, *ends: list[Snapshot], stop: bool = True, seeds_last: bool = False) -> list[list[Tensor]]:
        """The slopes by the snapshots in each of the `ends`. With `stop`, those slopes go no further.

        They include the seeds at the same snapshots, unless the seeds are to be added last.
        """
        flow = self.flow
        cells = self.slopes.cells
        found: dict[Snapshot, Any] = {}

        def collect(snapshot: Snapshot) -> None:
            if snapshot.operand.key in cells:
                found[snapshot] = (self.slopes.take if stop else self.slopes.read)(snapshot.operand)

        actions: dict[int, list[Callable[[], None]]] = defaultdict(list)
        for (position, operand), slopes in self._seeds:
            if is_signal(operand):
                actions[position].append(partial(self.slopes.add, operand, slopes.to(flow.dtype)))
        starts = sorted(actions) or [0]
        for snapshot in dict.fromkeys(chain(*ends)):  # A second look would find the zeros that the first has left.
            there = actions[snapshot.position]
            there.insert(0 if seeds_last else len(there), partial(collect, snapshot))
        for position in range(starts[-1], 0, -1):
            for action in actions.get(position, ()):
                action()
            if not cells and position <= starts[0]:
                break
            entry = flow.entries[position - 1]
            if type(entry) is Call and entry.signals:
                for result in entry.results:
                    if result.key in cells:
                        self._through(entry)
                        break
            elif type(entry) is Source and entry.result.key in cells:
                slopes = self.slopes.take(entry.result)
                if entry.rates and self._context.reaches:  # Spikes were drawn from these.
                    self.slopes.add(entry.rates, slopes)
        return [[found[end] if end in found else end.operand.filled(0, flow.dtype) for end in each] for each in ends]

    def _through(self, call: Call) -> None:
        """Move the slopes from the result of a call to its arguments."""
        reaches = self._context.reaches
        for other in call.results[1:]:  # Such as the last state of an LSTM.
            if self.slopes.take(other) is not None and other.is_float and not reaches:
                raise NoRule(call)
        if (slopes := self.slopes.take(call.result)) is None:
            return
        crossing = self.flow.crossings.get(call.position)
        form = self._form_of(crossing) if crossing else self._context.form(call)
        if reaches and (crossing or type(form) is not Gains) and not any(slopes.aminmax()):
            return
        if crossing and self._stops(crossing):
            self.met[crossing] = slopes
        else:
            self._carry(call, form, slopes)

    def _form_of(self, crossing: Crossing) -> Gains:
        return Gains([(crossing.membrane.operand, 1)] if self._context.reaches else [])

    def _carry(self, call: Call, form: Form, slopes: Tensor) -> None:
        """Take the `slopes` of a call's result back through its `form`."""
        for part in _transposed(form, slopes):
            self.slopes.add(*part)


class SpikingBackward(Backward):
    """A pass back that goes through spikes, by the rules of `spikes.py`.

    Attributes:
        remainders: On paths, what each rounding and each bound added to the result, cell by cell.
        of_resets: If this is set to a list, a pass on paths puts in it the slopes that spikes get from their resets.
    """

    of_resets: list[tuple[Snapshot, Tensor]] | None = None

    def __init__(self, circuit: Circuit, seeds: list[Seed], rule: SpikeRule) -> None:
        by_snapshot = (seed for series, slopes in seeds for seed in series.seeds(slopes))
        super().__init__(circuit.flow, by_snapshot, GRADIENT if rule.surrogate else PATH)
        self.remainders: list[Tensor] = []
        self._rule = rule
        self._tamed = np.any(rule.tamed)
        self._feedback = circuit.feedback
        self._looped = Shadow(self.flow.dtype)
        self._layers = {crossing: layer for layer in circuit.layers.values() for crossing in layer.crossings}
        self._bounds: dict[SpikingLayer, Any] = defaultdict(float)
        self._loops = circuit.feedback.loops if self._tamed else ()

    def _carry(self, call: Call, form: Form, slopes: Tensor) -> None:
        """The part of the slopes that came around a loop or an adaptive threshold is followed too, and bounded."""
        position = call.position
        crossing = self.flow.crossings.get(position)
        around = []
        reset = self._feedback.resets.get(position)
        if reset and isinstance(form, Gains) and (self._tamed or not self._rule.surrogate):
            if fired := self._feedback.adaptive.get(position):
                self._follow_reset(form, reset, fired)
                around = [reset, fired.call.result] if self._rule.surrogate else []
            elif self._rule.surrogate:
                form.terms = [term for term in form.terms if term[0] is not reset]
        looped = self._looped.take(call.result)
        if looped is not None and crossing in self._layers:
            withheld = self._withheld(self._layers[crossing], slopes, looped)
            slopes = slopes - withheld
            self._book(call, Gains([], remainder=call.result.values), withheld)
        elif looped is not None and not crossing and position not in self._loops:
            for operand, values in _transposed(form, looped):
                if (position, operand) not in self._feedback.entering and operand not in around:
                    self._looped.add(operand, values)
        self._book(call, form, slopes)
        for operand, values in _transposed(form, slopes):
            self._hand_on(position, operand, values)
            if self.of_resets is not None and not self._rule.surrogate and self._joins_own_layer(call, operand):
                self.of_resets.append((Snapshot(position, operand), values))
            if position in self._loops or operand in around or (crossing and operand is not crossing.membrane.operand):
                self._looped.add(operand, values)

    def _follow_reset(self, form: Gains, reset: Operand, fired: Crossing) -> None:
        """Let the last spikes have the same slope in a sum, however its term `reset` is spelled.

        That is all that a spike changes in the term, and on paths half of it, as in a product with a trace.
        """
        real = self._context.real
        spikes = real(fired.call.result)
        opposite = fired.rest + fired.peak - spikes
        slope, other = self._followed(reset, fired.call, opposite)
        chord = (real(other) - real(reset)) / (opposite - spikes)
        missing = dict(form.terms)[reset] * (chord * (1 if self._rule.surrogate else 0.5) - slope)
        form.terms.append((fired.call.result, missing))
        form.constant = -missing * spikes

    def _followed(self, x: Operand, firing: Call, opposite: Tensor) -> tuple[Any, Tensor]:
        """The slope of `x` by the spikes of `firing` under the rules, and its values had those been the `opposite`."""
        call = self.flow.maker(x)
        if call is firing:
            return 1, opposite.to(x.place.dtype)
        if not (call and call.position > firing.position and is_cellwise(call) and x.shape == opposite.shape):
            return 0, x.values
        parts = {part: self._followed(part, firing, opposite) for part in call.signals}
        terms = getattr(self._context.form(call), "terms", ())
        slope = sum(gain * parts[part][0] for part, gain in terms if is_signal(part))
        return slope, replay(call, list(parts), *(values for _, values in parts.values())).to(x.place.dtype)

    def _joins_own_layer(self, call: Call, operand: Operand) -> bool:
        """Whether a call takes spikes into their own neurons' state, as any kind of reset or adaptation does."""
        own = self._feedback.inner.get(call.position, 0)
        return bool(self.flow.lineage(operand).made_of & own & ~self.flow.lineage(call.result).made_of)

    def _hand_on(self, position: int, operand: Operand, slopes: Tensor) -> None:
        """Give `slopes` to an argument of the call at `position`."""
        self.slopes.add(operand, slopes)

    def _book(self, call: Call, form: Form, slopes: Tensor) -> None:
        if type(form) is Gains and form.remainder is not None and not self._rule.surrogate:
            self.remainders.append((slopes * form.remainder).flatten())

    def _form_of(self, crossing: Crossing) -> Gains:
        rule = self._rule
        dtype = self.flow.dtype
        layer = self._layers.get(crossing)
        if rule.surrogate and not layer and not self.flow.used & crossing.bit:
            return Gains([])  # It is a reset or a mask, which a surrogate gradient takes for a constant.
        membrane = crossing.membrane.operand
        values = membrane.values.to(dtype)
        threshold = threshold_of(crossing).to(dtype)
        scale: Any = float(rule.surrogate)
        if layer and self._tamed:
            series = layer.potentials.one_snapshot
            scale = series.scatter(rule.scales(*(series.gather([x.expand_as(values)]) for x in (values, threshold))))[0]
        elif rule.surrogate and not layer:
            scale = torch.where(threshold != 0, threshold.abs(), 1)
        u = times(values, crossing.sign)
        threshold = times(threshold, crossing.sign)
        if rule.surrogate:
            gain = surrogate_gain(u.minimum(threshold) if crossing.counts else u, threshold, scale)
            gain = times(gain, crossing.sign * (crossing.peak - crossing.rest))
            return Gains([(membrane, gain), *((part, -gain) for part in crossing.thresholds if is_signal(part))])
        fired = crossing.call.result.values
        above_rest = fired.to(dtype) - crossing.rest if crossing.rest else fired
        gain = u.clamp_min(scale)
        torch.div(above_rest, gain, out=gain).nan_to_num_(0, 0, 0)
        if crossing.counts:  # A count below zero is no spike.
            gain.clamp_min_(0)
        if (layer.crossings[0] if layer else crossing).thresholds and not (threshold > 0).all():
            gain *= (threshold > 0) & (u > 0)  # Such a spike needs no input, and counts as a bias.
        gain = times(gain, crossing.sign)
        withheld = torch.where(gain != 0, above_rest.to(dtype) - gain * values, 0) if layer and self._tamed else None
        return Gains([(membrane, gain)], remainder=withheld)

    def _withheld(self, layer: SpikingLayer, slopes: Tensor, looped: Tensor) -> Tensor:
        """What the bound takes off the part of a crossing's `slopes` that came around a loop."""
        batch = layer.potentials.size[1]
        direct, around = (part.reshape(batch, -1).norm(dim=1) for part in (slopes - looped, looped))
        share = slopes.new_tensor(self._rule.tamed * self._rule.loop_share)
        factor, self._bounds[layer] = loop_factor(direct, around, self._bounds[layer], share)
        cut = (1 - factor) * (share > 0)  # An untamed sample loses nothing.
        return (cut[:, None] * looped.reshape(batch, -1)).reshape(looped.shape)


def _transposed(form: Form, slopes: Tensor) -> list[tuple[Operand, Tensor]]:
    """Each signal in a form, with the slopes that it gets."""
    if isinstance(form, Gains):
        return [
            (x, times(slopes, gain)) for x, gain in form.terms if is_signal(x) and (isinstance(gain, Tensor) or gain)
        ]
    pairs = zip(form.operands, form.transposed(slopes), strict=True)
    return [(x, values) for x, values in pairs if values is not None and is_signal(x)]


def inputs_of(flow: Flow | Tape, signal: str = "input") -> list[Snapshot]:
    """The tensors that the model was given, or with "drawn" the spikes that it drew from those."""
    by_step = {
        entry.step: Snapshot(position, entry.result)
        for position, entry in enumerate(flow.entries, 1)
        if type(entry) is Source and entry.signal == signal
    }
    return list(by_step.values())


def reach(
    flow: Flow, seeds: Seeds, stops: Callable[[Crossing], bool], sources: list[Snapshot]
) -> tuple[list[Tensor], dict[Crossing, Tensor]]:
    """How strongly the nonzero cells of `seeds` are connected to the `sources`, whatever the weights.

    The search ends at the crossings that it `stops` at. It gives the strengths for those too.
    """
    backward = Backward(flow, seeds, REACH, stops)
    return backward.run(sources)[0], backward.met
