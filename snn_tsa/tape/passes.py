"""The pass back over a tape, which carries slopes from some of its tensors to those that they depend on."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snn_tsa.tape.entries import Call, Operand, Snapshot, Source, cells_in, is_signal, viewed
from snn_tsa.tape.flow import Crossing, Flow, threshold_of
from snn_tsa.tape.layers import Circuit, SpikingLayer
from snn_tsa.tape.log import Tape
from snn_tsa.tape.rules import GRADIENT, PATH, REACH, Context, Form, Gains, NoRule, times
from snn_tsa.values.network.spikes import SpikeRule, loop_factor, surrogate_gain

Seeds = Iterable[tuple[Snapshot, Tensor]]
"""The tensors at which a pass starts, each with its slopes."""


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

    def take(self, operand: Operand) -> Any:
        """What `read` gives. It leaves zeros."""
        if (values := self.read(operand)) is not None:
            if values.numel() == self.cells[operand.key].numel():
                del self.cells[operand.key]
                self._owned.discard(operand.key)
            else:
                self._view(operand).zero_()
        return values

    def add(self, operand: Operand, values: Tensor, gain: Any = 1) -> None:
        """Add `values * gain`. Values of a larger shape are summed over the axes along which `operand` was spread."""
        place = operand.place
        key = operand.key
        if values.shape != place.shape:
            values = times(values, gain)
            gain = 1
            same_size = values.numel() == place.numel()
            values = values.reshape(place.shape) if same_size else values.sum_to_size(place.shape)
        if not (place.is_contiguous() and operand.is_whole):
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


def _overlaps(place: Tensor) -> bool:
    """Whether two cells of a view may be one in memory, as after `expand` or `unfold`."""
    reach = 0
    for stride, size in sorted(zip(place.stride(), place.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


class Backward:
    """One pass back over a tape. `add` slopes at some snapshots, `collect` them at others, and `run`.

    On paths it ends at spikes. Under `REACH` it goes through them, but for the crossings at which it `stops`.

    Attributes:
        met: The slopes that reached each of those.
    """

    def __init__(self, flow: Flow, rule: str = PATH, stops: Callable[[Crossing], bool] = lambda _: False) -> None:
        self.flow, self.slopes, self._context, self._stops = flow, Shadow(flow.dtype), Context(flow, rule), stops
        self.met: dict[Crossing, Tensor] = {}
        self._actions: dict[int, list[Callable[[], Any]]] = defaultdict(list)
        self._starts: list[int] = []

    def add(self, seeds: Seeds, *, last: bool = False) -> None:
        """Slopes are added before any are collected at their snapshot, unless they are to be `last`."""
        for (position, operand), slopes in seeds:
            if is_signal(operand):
                actions = self._actions[position]
                slopes = slopes.to(self.flow.dtype)
                actions.insert(len(actions) if last else 0, partial(self.slopes.add, operand, slopes))
                self._starts.append(position)

    def collect(self, snapshots: Iterable[Snapshot], *, stop: bool = False) -> list[Tensor]:
        """A list that `run` fills with the slopes by `snapshots`. With `stop`, those slopes go no further."""
        found: list[Tensor] = []

        def keep(number: int, operand: Operand) -> None:
            if (slopes := self.slopes.take(operand) if stop else self.slopes.read(operand)) is not None:
                found[number] = slopes

        for number, (position, operand) in enumerate(snapshots):
            found.append(operand.filled(0, self.flow.dtype))
            self._actions[position].append(partial(keep, number, operand))
        return found

    @torch.inference_mode(False)  # Some rules use autograd, which a caller's inference mode would switch off.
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
            elif type(entry) is Source and entry.rates and self._context.reaches and entry.result.key in cells:
                self.slopes.add(entry.rates, self.slopes.take(entry.result))  # Spikes were drawn from these rates.
        self._actions.clear()  # They refer back to this pass, and would keep the tape in memory until a collection.

    def _through(self, position: int, call: Call) -> None:
        """Move the slopes from the result of a call to its arguments."""
        reaches = self._context.reaches
        for other in call.results[1:]:  # Such as the last state of an LSTM.
            if self.slopes.take(other) is not None and other.is_float and not reaches:
                raise NoRule(call)
        if (slopes := self.slopes.take(call.result)) is None:
            return
        crossing = self.flow.crossings.get(position)
        form = self._form_of(crossing) if crossing else self._context.form(position, call)
        if reaches and (crossing or type(form) is not Gains) and not any(slopes.aminmax()):
            return
        if crossing and self._stops(crossing):
            self.met[crossing] = slopes
        else:
            self._carry(position, form, slopes)

    def _form_of(self, crossing: Crossing) -> Gains:
        return Gains([(crossing.membrane.operand, 1)] if self._context.reaches else [])

    def _carry(self, position: int, form: Form, slopes: Tensor) -> None:
        """Take the `slopes` of the call at `position` back through its `form`."""
        for part in _transposed(form, slopes):
            self.slopes.add(*part)


class SpikingBackward(Backward):
    """A pass back that goes through spikes, by the rules of `spikes.py`.

    Attributes:
        remainders: On paths, what each rounding and each bound added to the result, cell by cell.
        of_resets: On paths, a pass that is given the slopes that go to spikes by way of their own resets.
    """

    of_resets: Backward | None = None

    def __init__(self, circuit: Circuit, rule: SpikeRule, batch: int) -> None:
        super().__init__(circuit.flow, GRADIENT if rule.surrogate else PATH)
        self.remainders: list[Tensor] = []
        self._rule, self._feedback, self._looped = rule, circuit.feedback, Shadow(self.flow.dtype)
        self._loop_shares = np.broadcast_to(rule.tamed, batch) * rule.loop_share
        self._layers = {crossing: layer for layer in circuit.layers.values() for crossing in layer.crossings}
        self._bounds: dict[SpikingLayer, Any] = defaultdict(float)
        self._tamed = self._loop_shares.any()
        self._loops = self._feedback.loops if self._tamed else set()
        if self._tamed and rule.surrogate:
            self._loops = self._loops | self._feedback.adaptive

    def _carry(self, position: int, form: Form, slopes: Tensor) -> None:
        """The part of the slopes that came around a loop or an adaptive threshold is followed too, and bounded."""
        result = self.flow.calls[position].result
        crossing = self.flow.crossings.get(position)
        reset = self._feedback.resets.get(position)
        if reset and isinstance(form, Gains) and self._rule.surrogate and self._tamed:
            form.terms = [term for term in form.terms if term[0] is not reset]
        looped = self._looped.take(result) if self._looped.cells else None
        if looped is not None and crossing in self._layers:
            withheld = (1 - self._loop_factor(self._layers[crossing], slopes, looped)) * looped
            slopes = slopes - withheld
            self._book(position, Gains([], remainder=result.values), withheld)
        elif looped is not None and not crossing and position not in self._loops:
            for operand, values, gain in _transposed(form, looped):
                if (position, operand) not in self._feedback.entering:
                    self._looped.add(operand, values, gain)
        self._book(position, form, slopes)
        for operand, values, gain in _transposed(form, slopes):
            self._hand_on(position, operand, values, gain)
            if self.of_resets and not self._rule.surrogate and self._joins_own_layer(position, operand):
                self.of_resets.add([(Snapshot(position, operand), values * gain)])
            if position in self._loops or (crossing and operand is not crossing.membrane.operand):
                self._looped.add(operand, values, gain)

    def _joins_own_layer(self, position: int, operand: Operand) -> bool:
        """Whether a call takes spikes into their own neurons' state, as any kind of reset or adaptation does."""
        own = self._feedback.inner.get(position, 0)
        flow = self.flow
        return bool(flow.lineage(operand).made_of & own & ~flow.lineage(flow.calls[position].result).made_of)

    def _hand_on(self, position: int, operand: Operand, values: Tensor, gain: Any) -> None:
        """Give the slopes `values * gain` to an argument of the call at `position`."""
        self.slopes.add(operand, values, gain)

    def _book(self, position: int, form: Form, slopes: Tensor) -> None:
        if type(form) is Gains and form.remainder is not None and not self._rule.surrogate:
            self.remainders.append((slopes * form.remainder).flatten())

    def _form_of(self, crossing: Crossing) -> Gains:
        rule, dtype, layer = self._rule, self.flow.dtype, self._layers.get(crossing)
        if rule.surrogate and not layer and not self.flow.used >> crossing.site & 1:
            return Gains([])  # It is a reset or a mask, which a surrogate gradient takes for a constant.
        membrane = crossing.membrane.operand
        values = membrane.values.to(dtype)
        threshold = threshold_of(crossing).to(dtype)
        scale: Any
        if layer and self._tamed:
            series = layer.potentials.one_snapshot
            scale = series.scatter(rule.scales(*(series.gather([x.expand_as(values)]) for x in (values, threshold))))[0]
        elif rule.surrogate:
            scale = 1.0 if layer else torch.where(threshold != 0, threshold.abs(), 1)
        else:
            scale = 0.0
        u = times(values, crossing.sign)
        threshold = times(threshold, crossing.sign)
        height = crossing.peak - crossing.rest
        if rule.surrogate:
            gain = surrogate_gain(u.minimum(threshold) if crossing.counts else u, threshold, scale)
            gain = times(gain, crossing.sign * height)
            return Gains([(membrane, gain), *((part, -gain) for part in crossing.thresholds if is_signal(part))])
        fired = crossing.spikes.operand.values
        above_rest = fired.to(dtype) - crossing.rest if crossing.rest else fired
        gain = u.clamp_min(scale)
        direction = 1 if height > 0 else -1
        torch.div(times(above_rest, direction), gain, out=gain).nan_to_num_(0, 0, 0).clamp_min_(0)
        if (layer.crossings[0] if layer else crossing).thresholds and not (threshold > 0).all():
            gain *= (threshold > 0) & (u > 0)  # Such a spike needs no input, and counts as a bias.
        gain = times(gain, crossing.sign * direction)
        withheld = torch.where(gain != 0, above_rest.to(dtype) - gain * values, 0) if layer and self._tamed else None
        return Gains([(membrane, gain)], remainder=withheld)

    def _loop_factor(self, layer: SpikingLayer, slopes: Tensor, looped: Tensor) -> Tensor:
        """The factor on the part of a crossing's `slopes` that came around a loop."""
        shares = self._loop_shares
        parts: list[Any] = [part.reshape(len(shares), -1).norm(dim=1) for part in (slopes - looped, looped)]
        parts.append(slopes.new_tensor(shares))
        direct, around, share = (part.numpy() for part in parts) if slopes.is_cpu else parts  # NumPy starts faster.
        factor, self._bounds[layer] = loop_factor(direct, around, self._bounds[layer], share)
        factor = torch.as_tensor(factor * (share > 0) + (share == 0), dtype=slopes.dtype)[:, None]  # 1 if untamed.
        return factor.expand(-1, slopes.numel() // len(shares)).reshape(slopes.shape)


def _transposed(form: Form, slopes: Tensor) -> list[tuple[Operand, Tensor, Any]]:
    """The slopes of each signal in a form, as values and a gain on those."""
    if isinstance(form, Gains):
        return [(x, slopes, gain) for x, gain in form.terms if is_signal(x) and (isinstance(gain, Tensor) or gain)]
    pairs = zip(form.operands, form.transposed(slopes), strict=True)
    return [(x, values, 1) for x, values in pairs if values is not None and is_signal(x)]


def inputs_of(flow: Flow | Tape, signal: str = "input") -> list[Snapshot]:
    """The tensors that the model was given, or with "drawn" the spikes that it drew from those."""
    sources = ((position, entry) for position, entry in enumerate(flow.entries) if type(entry) is Source)
    return list({s.step: Snapshot(position + 1, s.result) for position, s in sources if s.signal == signal}.values())


def reach(
    flow: Flow,
    seeds: Seeds,
    stops: Callable[[Crossing], bool],
    sources: list[Snapshot] | None = None,
) -> tuple[list[Tensor], dict[Crossing, Tensor]]:
    """How strongly the nonzero cells of `seeds` are connected to the inputs or other `sources`, whatever the weights.

    The search ends at the crossings that it `stops` at. It gives the strengths for those too.
    """
    backward = Backward(flow, REACH, stops)
    found = backward.collect(sources or inputs_of(flow), stop=True)
    backward.add(seeds)
    backward.run()
    return found, backward.met
