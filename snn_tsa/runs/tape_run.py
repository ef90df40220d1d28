"""The Run that works from the tape of a model's own operations."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from snn_tsa.capture.layout import NO_ROUTE
from snn_tsa.capture.model import label
from snn_tsa.capture.sandbox import Sandbox
from snn_tsa.capture.structure import Capture, Structure
from snn_tsa.engine.tensors import array, tensor
from snn_tsa.errors import InputError, UnsupportedModelError
from snn_tsa.runs.batching import TAPE_CELLS
from snn_tsa.runs.run import COUNTED_STEPS, Link, NoDecisionYet, PassBack, Rates, Run, padded
from snn_tsa.tape.attribution import carried_back, carried_to_layers, first_without_rule
from snn_tsa.tape.changes import changes_to_spikes
from snn_tsa.tape.contributions import SteadyTape, mean_current
from snn_tsa.tape.counting import operations_on
from snn_tsa.tape.layers import Series
from snn_tsa.tape.responses import decay_of, has_route, looks_ahead, same_step
from snn_tsa.tape.rules import NoRule
from snn_tsa.values.network import INPUT
from snn_tsa.values.network.spikes import SpikeRule
from snn_tsa.values.readouts import COUNT, MEAN, RETURNED, Activity, Slopes
from snn_tsa.values.recording import Recording, summed_operations

HEAD = "<output>"
"""The name of what a model computes behind its last spiking layer."""


class Pass(NamedTuple):
    """One run of the module. Its samples `taken` are the Run's `rows`. Any others only fill the model's batch."""

    rows: np.ndarray
    taken: np.ndarray
    capture: Capture


@dataclass(frozen=True, eq=False, kw_only=True)
class TapeRun(Run):
    """`given` is the input as [time, batch, ...], and stands for `samples` of the user's `x`.

    A Run of one pass keeps that as `capture`. One of several makes them anew when needed, so that memory stays bounded.

    Attributes:
        pooled: Whether the model gives no activity for each step, so that an earlier decision needs a run of its own.
        drawn: The spikes that a model which draws its own is given in place of those.
        kept: For some layers, which neurons pass their spikes on.
        sent: For some layers, the spikes that they pass on in place of their own.
        around: For a rerun of a model that needs its whole batch, the Run on that batch.
    """

    structure: Structure
    sandbox: Sandbox
    given: np.ndarray
    samples: np.ndarray
    layer_shapes: dict[str, tuple[int, ...]]
    length: int
    pooled: bool
    drawn: np.ndarray | None = None
    kept: Mapping[str, np.ndarray] = field(default_factory=dict)
    sent: Mapping[str, np.ndarray] = field(default_factory=dict)
    around: "TapeRun | None" = None
    capture: Capture | None = None

    @cached_property
    def inputs(self) -> np.ndarray:
        if self.structure.draws and self.drawn is None:
            return self._gathered(lambda capture: capture.inputs)
        return np.asarray(self.given if self.drawn is None else self.drawn, self.structure.dtype)

    @property
    def steps(self) -> int:
        return self.length

    @property
    def layers(self) -> dict[str, tuple[int, ...]]:
        return self.layer_shapes

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return self.layers | ({HEAD: self.activity.membranes.shape[2:]} if self.output == HEAD else {})

    @property
    def output(self) -> str:
        decision = self.structure.decision
        return self.neurons_of or (decision.layer if decision.signal else HEAD)

    @cached_property
    def activity(self) -> Activity:
        parts = []
        for rows, taken, capture in self._passes():
            fired, read = self._read(capture)
            spikes, membranes = fired and self._values(fired)[:, taken], self._values(read)[:, taken]
            at = self.at[rows] if len(membranes) == self.steps else np.full(len(rows), len(membranes) - 1)
            parts.append((rows, self._passed_on(self.output, spikes), membranes, at))
        rows, spikes, membranes, at = zip(*parts, strict=True)
        order, at = np.argsort(np.concatenate(rows)), np.concatenate(at)

        def joined(signals: tuple[Any, ...]) -> np.ndarray:
            whole = np.concatenate([padded(s[: at.max() + 1], at.max() + 1) for s in signals], 1)
            return whole.reshape(len(whole), len(at), -1)[:, order]

        return Activity(None if spikes[0] is None else joined(spikes), joined(membranes), at[order], None, self.first)

    @property
    def fired(self) -> dict[str, bool]:
        found = dict.fromkeys((name for name in self.layers if name != self.output), False)
        for _, _, capture in self._passes():
            used = capture.flow.sending | capture.flow.returned
            sending = {name: layer for name, layer in capture.layers.items() if layer.sites & used}
            found = {name: fired or sending[name].has_fired() for name, fired in found.items() if name in sending}
            if all(found.values()):
                break
        return found

    @cached_property
    def recurrent(self) -> bool:
        return bool(self._first.feedback.loops)

    @property
    def capacity(self) -> int:
        return self.room_for(self.steps) * len(self.inputs)

    @cached_property
    def without_paths(self) -> str | None:
        call = first_without_rule(self._first.flow, list(filter(None, self._read(self._first))))
        return None if call is None else self._no_rule(call)

    @property
    def without_links(self) -> str | None:
        capture = self._first
        if self.structure.mixes or any(layer.spikes.size[0] < capture.steps for layer in capture.layers.values()):
            return "TSA and SAM need samples that stay apart, and every step of the input in every layer."
        return self.without_paths

    def check_route(self, on_paths: bool) -> None:
        capture = self._first
        if on_paths and (free := [name for name, layer in capture.layers.items() if not layer.thresholds.any()]):
            raise UnsupportedModelError(
                f"The map is empty, since layer {free[0]!r} has a threshold of zero. Its spikes need no input, so "
                "paths count them as a bias. Use method='gradient'."
            )
        if self.at.max() == self.steps - 1 and not has_route(capture.flow, self._read(capture)[1], capture.source):
            raise UnsupportedModelError(NO_ROUTE)

    def source(self, layer: str | None) -> np.ndarray:
        """A token counts as one spike, whatever its number."""
        return np.ones_like(self.inputs) if layer is None and self.structure.tokens else super().source(layer)

    def spikes(self, layer: str) -> np.ndarray:
        return self._passed_on(layer, self._gathered(lambda capture: self._values(capture.layers[layer].spikes)))

    def excess(self, layer: str) -> tuple[np.ndarray, float]:
        def of(capture: Capture) -> np.ndarray:
            return array(capture.layers[layer].potentials.values - capture.layers[layer].thresholds)

        return self._gathered(of), float(self._first.layers[layer].thresholds[-1].double().abs().mean())

    def recording(self) -> Recording:
        def membranes_of(name: str) -> np.ndarray:
            return self._gathered(lambda capture: self._values(capture.layers[name].membranes))

        spikes, membranes = ({name: of(name) for name in self.layers} for of in (self.spikes, membranes_of))
        inputs = self.inputs
        if len(inputs) == 1:
            inputs = np.broadcast_to(inputs, (self.steps, *inputs.shape[1:]))
        counts = [  # A pass that other samples fill up would count those too.
            operations_on(capture.flow, capture.layers.values(), HEAD) if len(rows) == capture.inputs.shape[1] else None
            for rows, _, capture in self._passes()
        ]
        time_axis, operations = self.structure.layout.time_axis, summed_operations(counts)
        return Recording(None, inputs, spikes, membranes, time_axis=time_axis, operations=operations)  # type: ignore[arg-type]

    def back(self, slopes: Slopes, rule: SpikeRule, layer: str | None = None, *, silences: bool = True) -> PassBack:
        """Paths add up to the margin, so the bias share is what the source and the residual leave of that."""
        source, slopes = self.source(layer), slopes._replace(spikes=self._passed_on(self.output, slopes.spikes))
        by_source, margin, residual = np.zeros_like(source), np.zeros(len(self.at)), np.zeros(len(self.at))
        for rows, taken, capture in self._passes():
            origin = capture.source if layer is None else capture.layers[layer].spikes
            batch = capture.inputs.shape[1]
            # Where samples affect each other, each needs a pass of its own.
            for some in np.arange(len(rows))[:, None] if self.structure.mixes else [slice(None)]:
                ours, theirs = rows[some], taken[some]
                seeds = [
                    (series, _spread(series, part[:, ours], theirs))
                    for series, part in zip(self._read(capture), slopes[:2], strict=True)
                    if series is not None and part is not None
                ]
                here = rule.for_samples(ours, theirs, batch)
                try:
                    found, withheld = carried_back(capture.flow, capture.layers, capture.feedback, seeds, here, origin)
                except NoRule as error:
                    raise UnsupportedModelError(self._no_rule(error.args[0])) from None
                by_source[: len(found), ours] = array(found).reshape(len(found), batch, *source.shape[2:])[:, theirs]
                residual[ours] = withheld[theirs]
                for series, seed in seeds:
                    margin[ours] += _products(array(series.values), array(seed))[theirs]
        if rule.surrogate:
            return PassBack(by_source, residual, residual)
        return PassBack(by_source, margin + slopes.constant - _products(by_source, source) - residual, residual)

    def back_to_layers(self, slopes: Slopes, rule: SpikeRule) -> dict[str, np.ndarray]:
        if (capture := self.capture) is None or self.around or self.structure.mixes:
            return {}
        parts = zip(self._read(capture), (self._passed_on(self.output, slopes.spikes), slopes.membranes), strict=True)
        rows = np.arange(len(self.at))
        seeds = [(series, _spread(series, part, rows)) for series, part in parts if series and part is not None]
        try:
            found = carried_to_layers(capture.flow, capture.layers, capture.feedback, seeds, rule)
        except NoRule:
            return {}  # `back` says why.
        return {name: padded(array(found[name]), len(self.source(name))) for name in found if name != self.output}

    @property
    def may_count(self) -> bool:
        """Whether the input is static and long, and the scores are a sum over its steps, or the model's own."""
        structure = self.structure
        static = structure.layout.time_axis is None and not (structure.draws or structure.tokens or structure.mixes)
        summed = self.readout.name == COUNT.name or (self.output == HEAD and self.readout in (MEAN, RETURNED))
        return static and summed and self.steps >= COUNTED_STEPS

    def rates(self) -> Iterator[Rates]:
        for part in self._passes() if self.may_count else ():
            flow, layers = part.capture.flow, part.capture.layers
            spikes = {name: layer.spikes.values.mean(0, dtype=flow.dtype) for name, layer in layers.items()}
            currents = {name: mean_current(flow, layer) for name, layer in layers.items()}
            yield self._rates(part, spikes, currents | {HEAD: self._read(part.capture)[1].values.mean(0)})

    def _rates(self, part: Pass, spikes: dict[str, Tensor], currents: dict[str, Tensor]) -> Rates:
        capture = part.capture
        sources = {INPUT: capture.source} | {name: layer.spikes for name, layer in capture.layers.items()}
        receivers = capture.layers | {HEAD: self._read(capture)[1]}
        into = SteadyTape(capture.flow, sources, receivers, currents).into
        x = capture.source.one_mark.values[0].to(capture.flow.dtype)
        return Rates(part.rows, part.taken, spikes | {INPUT: x}, into)

    def links(self, name: str, steps: Any, *, weighted: bool) -> list[Link]:
        if self.without_links:
            raise UnsupportedModelError(self.without_links)
        names = list(self.layers)
        sources = [INPUT, *(names if name == HEAD else names[: names.index(name)])]
        sent = {source: self.source(None if source == INPUT else source) for source in sources}

        @cache
        def sent_back(received: Tensor) -> dict[str, np.ndarray]:
            whole = np.zeros((self.steps, len(self.at), received[0, 0].numel()), self.structure.dtype)
            whole[steps] = array(received.flatten(2))
            found = {source: np.zeros_like(values) for source, values in sent.items()}
            for rows, taken, capture in self._passes():
                receiver = self._read(capture)[1] if name == HEAD else capture.layers[name]
                origins = {s: capture.source if s == INPUT else capture.layers[s].spikes for s in sources}
                at = np.zeros(capture.inputs.shape[1], int)
                at[taken] = self.at[rows]
                seed = _spread(capture.layers[names[-1] if name == HEAD else name].spikes, whole[:, rows], taken)
                for source, values in same_step(
                    capture.flow, capture.layers, receiver, seed, origins, at, weighted
                ).items():
                    found[source][: len(values), rows] = array(values).reshape(
                        len(values), len(at), *sent[source].shape[2:]
                    )[:, taken]
            return found

        def during(values: np.ndarray) -> Tensor:
            return tensor(values[: self.steps][steps] if len(values) > 1 else values, self.structure.dtype, self.device)

        def back(source: str, received: Tensor, _: Tensor | None) -> Tensor:
            return during(sent_back(received)[source])

        return [Link(source, during(sent[source]), 0, partial(back, source)) for source in sources]

    def decay(self, layer: str) -> np.ndarray:
        return array(decay_of(self._first.flow, self._first.layers[layer]))

    def rerun(self, inputs: np.ndarray, samples: np.ndarray | None = None) -> "TapeRun":
        if self.structure.tokens and not np.array_equal(
            inputs, self.inputs[:, slice(None) if samples is None else samples]
        ):
            raise UnsupportedModelError(
                "The model's input is tokens, which cannot be flipped or scaled as spikes can. Use a method of one "
                "pass, such as the default."
            )
        chosen = slice(None) if samples is None else samples
        given, drawn = (self.given[:, chosen], inputs) if self.structure.draws else (inputs, None)
        if self.structure.layout.time_axis is None and not self.structure.draws and not self.structure.layout.stepwise:
            given = given[:1]
        around = self.around or (replace(self, sent={}) if self.together else None)
        changed = replace(self, given=given, drawn=drawn, samples=self.samples[chosen], at=self.at[chosen])
        return replace(changed, around=around, capture=None).ready()

    def silenced(self, kept: Mapping[str, np.ndarray]) -> "TapeRun":
        masks = {name: mask * self.kept.get(name, 1) for name, mask in kept.items()}
        drawn = self.inputs if self.structure.draws else None
        return replace(self, kept={**self.kept, **masks}, drawn=drawn, capture=None).ready()

    def scores_if(self, layer: str, spikes: np.ndarray, samples: np.ndarray) -> np.ndarray:
        return replace(self, sent={layer: spikes}).rerun(self.inputs[:, samples], samples).scores

    def until(self, at: np.ndarray) -> "TapeRun":
        if np.array_equal(at, self.at):
            return self
        return replace(self, at=at, capture=None).ready() if self._pooled else replace(self, at=at)

    def timeline(self) -> np.ndarray:
        """Activity that looks ahead, as a convolution over time may, needs a run for each step too."""
        if self.is_causal or (self.structure.layout.time_axis is None and not self._pooled):
            return super().timeline()
        scores = np.full((self.steps, *self.scores.shape), np.nan, self.scores.dtype)
        for step in reversed(range(self.steps)):
            try:
                scores[step] = replace(self, pooled=True, at=np.full_like(self.at, step), capture=None).ready().scores
            except NoDecisionYet:
                if step < self.steps - 2:
                    break
                if self._pooled:
                    raise
                return super().timeline()  # It takes only one length, so its activity is all there is to go by.
        return scores

    @property
    def is_causal(self) -> bool:
        """Whether the model gives activity for each step, and none of it depends on later input."""
        return not self._pooled and not looks_ahead(self._first.flow, self._read(self._first)[1], self._first.source)

    @property
    def together(self) -> bool:
        """Whether samples run only in the user's own batch. One or two do not show that any other batch will do."""
        layout = self.structure.layout
        few = layout.batching == "any" and self.sandbox.inputs(layout).shape[1] < 3
        return self.structure.interacts or layout.batching == "whole" or few

    def room_for(self, steps: int) -> int:
        """How many samples of so many `steps` one run may have."""
        return 1 if self.structure.layout.batching == "single" else max(1, TAPE_CELLS // (self.structure.cells * steps))

    def on_input(self, given: np.ndarray, at: np.ndarray) -> "TapeRun":
        """The decisions on a batch of its own, which may have other steps."""
        return replace(self, given=given, samples=np.arange(len(at)), at=at, length=len(given), capture=None).ready()

    @property
    def _pooled(self) -> bool:
        return self.pooled and self.neurons_of is None

    @property
    def _first(self) -> Capture:
        return next(self._passes()).capture

    def _groups(self) -> list[tuple[np.ndarray, int]]:
        """The rows of each pass, and how many steps of input it gets."""
        groups = []
        ends = self.at + 1 if self._pooled else np.full_like(self.at, self.steps)
        for end in np.unique(ends).tolist():
            rows = np.flatnonzero(ends == end)
            if self.around is None:
                size = len(rows) if self.together else self.room_for(self.steps)
                groups += [(rows[start : start + size], end) for start in range(0, len(rows), size)]
                continue
            while len(rows):  # A sample takes its own place in the batch. If samples interact, only one may change.
                now = np.unique(self.samples[rows], return_index=True)[1][: 1 if self.structure.interacts else None]
                groups.append((rows[now], end))
                rows = np.delete(rows, now)
        return groups

    def ready(self) -> "TapeRun":
        """This Run with its pass made and kept, if one is enough."""
        groups = self._groups()
        return replace(self, capture=self._play(*groups[0]).capture) if len(groups) == 1 else self

    def _passes(self) -> Iterator[Pass]:
        for rows, end in [(np.arange(len(self.at)), 0)] if self.capture and self.around is None else self._groups():
            yield self._play(rows, end)

    def _play(self, rows: np.ndarray, end: int) -> Pass:
        batch = self.around or (self if self.together else None)
        taken = np.arange(len(rows)) if batch is None else self.samples[rows] - batch.samples[0]
        if self.capture:
            return Pass(rows, taken, self.capture)

        def fed(own: np.ndarray, others: np.ndarray) -> np.ndarray:
            if batch is None:
                return own[:, rows]
            whole = np.array(np.broadcast_to(others[: len(own)], (len(own), *others.shape[1:])), self.structure.dtype)
            whole[:, taken] = own[:, rows]
            return whole

        inputs = fed(self.given, (batch or self).given)
        drawn = None if self.drawn is None else fed(self.drawn, batch.inputs if batch else self.drawn)
        sent = {name: fed(spikes, batch.spikes(name) if batch else spikes) for name, spikes in self.sent.items()}
        play = partial(self._captured, batch.samples if batch else self.samples[rows], inputs, drawn, sent)
        if end == self.steps:
            return Pass(rows, taken, play(None, 0))
        if self.structure.layout.time_axis is not None:
            with suppress(InputError):
                return Pass(rows, taken, play(end, 0))
        return Pass(rows, taken, play(None, self.steps - end))

    def _captured(
        self, samples: np.ndarray, inputs: np.ndarray, drawn: Any, sent: dict[str, Any], end: int | None, dropped: int
    ) -> Capture:
        """A run on the steps up to `end`. The model's own sum or mean over steps leaves the last `dropped` out.

        A first run shows which operations a second one must change.
        """
        run = partial(self.structure.run, self.sandbox, inputs[:end], samples, drawn if drawn is None else drawn[:end])
        capture = run()
        given = {name: (mask, 0 * mask) for name, mask in self.kept.items()}
        given |= {name: (0 * spikes[:end], spikes[:end]) for name, spikes in sent.items()}
        changed: Any = {
            layer: [tensor(values, self.structure.dtype, self.device) for values in given[name]]
            for name, layer in capture.layers.items()
            if name in given
        }
        changes = changes_to_spikes(capture.flow, capture.feedback, changed) if changed else {}
        if dropped:
            pool = capture.ending and capture.ending.pool
            if not pool or pool.steps <= dropped:
                raise NoDecisionYet(
                    f"The model has no scores after {self.steps - dropped} of its {self.steps} steps: it cannot run "
                    "fewer, and takes no sum, mean or maximum over those. Return its output at each step."
                )
            changes |= pool.cut(dropped)
        return run(changes=changes) if changes else capture

    def _passed_on(self, layer: str, spikes: Any) -> Any:
        """`spikes` [time, batch, ...] without those of silenced neurons."""
        silences = spikes is not None and layer in self.kept
        return spikes * self.kept[layer].reshape(spikes.shape[2:]).astype(spikes.dtype) if silences else spikes

    def _read(self, capture: Capture) -> tuple[Series | None, Series]:
        """The spikes and the membranes that the readout reads. A head has only membranes, and scores have one step."""
        if self.output == HEAD:
            assert capture.ending is not None
            return None, capture.ending.activity
        return capture.layers[self.output].spikes, capture.layers[self.output].membranes

    def _values(self, series: Series) -> np.ndarray:
        if series.values.element_size() < 4 and series.values.is_floating_point():
            raise UnsupportedModelError(
                f"The model computes in {series.values.dtype}. Run it in float32, without autocast."
            )
        return array(series.values.to(getattr(torch, self.structure.dtype)))

    def _gathered(self, values_of: Callable[[Capture], np.ndarray]) -> np.ndarray:
        """[time, batch, ...] from what `values_of` gives for each pass."""
        rows, parts = zip(
            *((rows, values_of(capture)[:, taken]) for rows, taken, capture in self._passes()), strict=True
        )
        steps = max(*map(len, parts), self.steps * (self._pooled and self.at.min() < self.steps - 1))
        return np.concatenate([padded(part, steps) for part in parts], 1)[:, np.argsort(np.concatenate(rows))]

    def _no_rule(self, call: Any) -> str:
        where = label(call.module, self.sandbox.modules)
        return (
            f"The operation {call.name.strip('_')!r} in {where} has no rule that keeps the sum exact. "
            "The default method still explains this model."
        )


def _spread(series: Series, slopes: np.ndarray, taken: np.ndarray) -> Tensor:
    """`slopes` for the samples `taken` of a pass and for its first steps, with zeros for the rest."""
    steps, batch = series.size[:2]
    whole = np.zeros((steps, batch, slopes.shape[2]), slopes.dtype)
    whole[: len(slopes), taken] = slopes[:steps]
    return torch.from_numpy(whole).to(series.marks[0].operand.device)


def _products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For each sample, the sum of `a * b`. Both are [time, batch, ...]."""
    return np.einsum("tbn,tbn->tb", *(x.reshape(*x.shape[:2], -1) for x in (a, b))).sum(0, dtype=float)
