"""The Run that works from the tape of a model's own operations."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from snn_tsa.capture.layout import NO_ROUTE
from snn_tsa.capture.model import label
from snn_tsa.capture.sandbox import Sandbox
from snn_tsa.capture.structure import Capture, Structure
from snn_tsa.engine.tensors import LayerTensors, array, tensor
from snn_tsa.errors import InputError, UnsupportedModelError
from snn_tsa.runs.batching import TAPE_CELLS
from snn_tsa.runs.run import COUNTED_STEPS, Link, NoDecisionYet, PassBack, Rates, Run
from snn_tsa.tape.attribution import Seed, call_without_rule, carried_back, carried_to_layers
from snn_tsa.tape.changes import changes_to_spikes
from snn_tsa.tape.contributions import SteadyTape, mean_current
from snn_tsa.tape.counting import operations_on
from snn_tsa.tape.layers import Series
from snn_tsa.tape.responses import decay_of, has_route, looks_ahead, same_step
from snn_tsa.tape.rules import NoRule
from snn_tsa.values.arguments import padded, repeated
from snn_tsa.values.network import INPUT
from snn_tsa.values.network.graph import ByLayer
from snn_tsa.values.network.operations import Shape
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

    def spread(self, values: np.ndarray, series: Series) -> Tensor:
        """The Run's `values` [time, batch, n] for the steps and samples of a `series`, with zeros for the others."""
        steps, batch = series.size[:2]
        whole = np.zeros((steps, batch, values.shape[2]), values.dtype)
        whole[: len(values), self.taken] = values[:steps, self.rows]
        return torch.from_numpy(whole).to(series.first.device)

    def sent_by(self, source: str) -> Series:
        """The spikes of a layer, or the input."""
        return self.capture.source if source == INPUT else self.capture.layers[source].spikes


@dataclass(frozen=True, eq=False, kw_only=True)
class TapeRun(Run):
    """`given` is the input as [time, batch, ...], and stands for `samples` of the user's `x`.

    A Run of one pass keeps that as `only`. One of several makes them anew when needed, so that memory stays bounded.

    Attributes:
        pooled: Whether the model gives no activity for each step, so that an earlier decision needs a run of its own.
        kept: For some layers, which neurons pass their spikes on.
        sent: For some layers, the spikes that they pass on in place of their own. Those of the `INPUT` take the place
            of the spikes that the model draws.
        around: For a rerun of a model that needs its whole batch, the Run on that batch.
    """

    structure: Structure
    sandbox: Sandbox
    given: np.ndarray
    samples: np.ndarray
    layer_shapes: dict[str, Shape]
    length: int
    pooled: bool
    kept: ByLayer = field(default_factory=dict)
    sent: ByLayer = field(default_factory=dict)
    around: "TapeRun | None" = None
    only: Pass | None = None

    @cached_property
    def inputs(self) -> np.ndarray:
        if self.structure.draws and INPUT not in self.sent:
            return self._by_step(lambda capture: torch.tensor(capture.inputs))
        return np.asarray(self.sent.get(INPUT, self.given), self.structure.dtype)

    @property
    def steps(self) -> int:
        return self.length

    @property
    def layers(self) -> dict[str, Shape]:
        return self.layer_shapes

    @property
    def shapes(self) -> dict[str, Shape]:
        return self.layers | ({HEAD: self.activity.membranes.shape[2:]} if self.output == HEAD else {})

    @property
    def output(self) -> str:
        decision = self.structure.decision
        return self.neurons_of or (decision.layer if decision.signal else HEAD)

    @cached_property
    def activity(self) -> Activity:
        def read_in(part: Pass) -> list[Tensor]:
            read = self._read(part.capture)
            steps, batch = read[-1].size[:2]
            return [torch.full((1, batch), steps), *(series.values for series in read)]

        (lengths,), *spikes, membranes = self._gathered(read_in)
        at = np.where(lengths == self.steps, self.at, lengths.astype(int) - 1)  # Pooled activity is read at its end.
        *spikes, membranes = (x[: at.max() + 1].reshape(at.max() + 1, len(at), -1) for x in (*spikes, membranes))
        return Activity(self._passed_on(self.output, spikes[0]) if spikes else None, membranes, at, None, self.first)

    @property
    def fired(self) -> dict[str, bool]:
        found: dict[str, Any] = {}
        for _, _, capture in self._passes():
            for name, layer in capture.layers.items():
                if name != self.output and layer.sites & capture.flow.used:
                    found[name] = found.get(name) or layer.has_fired()
            if all(found.values()):
                break
        return found

    @cached_property
    def recurrent(self) -> bool:
        return bool(self.capture.feedback.loops)

    @property
    def capacity(self) -> int:
        return self.room_for(self.steps) * len(self.inputs)

    @cached_property
    def without_paths(self) -> str | None:
        call = call_without_rule(self.capture.flow, self._read(self.capture))
        return None if call is None else self._no_rule(call)

    @property
    def without_links(self) -> str | None:
        capture = self.capture
        if self.structure.mixes or any(layer.spikes.size[0] < capture.steps for layer in capture.layers.values()):
            return "TSA and SAM need samples that stay apart, and every step of the input in every layer."
        return self.without_paths

    def check_route(self) -> None:
        capture = self.capture
        read = self._read(capture)[-1].snapshots
        if self.end == self.steps and not has_route(capture.flow, read, capture.source.snapshots):
            raise UnsupportedModelError(NO_ROUTE)

    def source(self, layer: str | None) -> np.ndarray:
        """A token counts as one spike, whatever its number."""
        return np.ones_like(self.inputs) if layer in (None, INPUT) and self.structure.tokens else super().source(layer)

    def spikes(self, layer: str) -> np.ndarray:
        return self._passed_on(layer, self._by_step(lambda capture: capture.layers[layer].spikes.values))

    def excess(self, layer: str) -> tuple[np.ndarray, float]:
        above = self._by_step(lambda run: run.layers[layer].potentials.values - run.layers[layer].thresholds)
        return above, float(self.capture.layers[layer].thresholds[-1].double().abs().mean())

    def recording(self) -> Recording:
        def membranes_of(name: str) -> np.ndarray:
            return self._by_step(lambda capture: capture.layers[name].membranes.values)

        spikes, membranes = ({name: of(name) for name in self.layers} for of in (self.spikes, membranes_of))
        inputs = repeated(self.inputs, self.steps) if len(self.inputs) == 1 else self.inputs
        counts = [  # A pass that other samples fill up would count those too.
            operations_on(capture, HEAD) if len(rows) == capture.inputs.shape[1] else None
            for rows, _, capture in self._passes()
        ]
        time_axis = self.structure.layout.time_axis
        return Recording(None, inputs, spikes, membranes, time_axis=time_axis, operations=summed_operations(counts))  # type: ignore[arg-type]

    def back(self, slopes: Slopes, rule: SpikeRule, layer: str | None = None, *, silences: bool = True) -> PassBack:
        """Paths add up to the margin, so the bias share is what the source and the residual leave of that."""

        def back_in(part: Pass) -> list[Tensor]:
            seeds = self._seeds(part, slopes)
            here = rule.for_samples(part.rows, part.taken, part.capture.inputs.shape[1])
            try:
                found, withheld = carried_back(part.capture, seeds, here, part.sent_by(layer or INPUT))
            except NoRule as error:
                raise UnsupportedModelError(self._no_rule(error.args[0])) from None
            return [found, torch.from_numpy(withheld)[None]]

        # Where samples affect each other, each needs a pass back of its own.
        found, (residual,) = self._gathered(back_in, apart=self.structure.mixes)
        source = self.source(layer)
        found = padded(found, len(source)).reshape(source.shape)
        if rule.surrogate:
            return PassBack(found, residual, residual)
        return PassBack(found, self.unexplained(slopes, found, layer) - residual, residual)

    def back_to_layers(self, slopes: Slopes, rule: SpikeRule) -> ByLayer:
        found = {}
        if self.only and not (self.around or self.structure.mixes):
            with suppress(NoRule):  # `back` says why.
                found = carried_to_layers(self.capture, self._seeds(self.only, slopes), rule)
        return {name: padded(array(found[name]), len(self.source(name))) for name in found if name != self.output}

    def _seeds(self, part: Pass, slopes: Slopes) -> list[Seed]:
        """The `slopes` on the activity, each with its Series in one pass."""
        on_spikes = self._passed_on(self.output, slopes.spikes)
        read = self._read(part.capture)
        pairs = (read[0], on_spikes), (read[-1], slopes.membranes)
        return [(series, part.spread(values, series)) for series, values in pairs if values is not None]

    @property
    def may_count(self) -> bool:
        """Whether the input is static and long, and the scores are a sum over its steps, or the model's own."""
        structure = self.structure
        static = structure.layout.time_axis is None and not (structure.draws or structure.tokens or structure.mixes)
        summed = self.readout.name == COUNT.name or (self.output == HEAD and self.readout in (MEAN, RETURNED))
        return static and summed and self.steps >= COUNTED_STEPS

    def rates(self) -> Iterator[Rates]:
        for part in self._passes() if self.may_count else ():
            flow = part.capture.flow
            layers = part.capture.layers
            spikes = {name: layer.spikes.values.mean(0, dtype=flow.dtype) for name, layer in layers.items()}
            currents = {name: mean_current(flow, layer) for name, layer in layers.items()}
            yield self._rates(part, spikes, currents | {HEAD: self._read(part.capture)[-1].values.mean(0)})

    def _rates(self, part: Pass, spikes: LayerTensors, currents: LayerTensors) -> Rates:
        capture = part.capture
        sources = {name: part.sent_by(name) for name in (INPUT, *self.layers)}
        receivers = capture.layers | {HEAD: self._read(capture)[-1]}
        into = SteadyTape(capture.flow, sources, receivers, currents).into
        x = capture.source.one_snapshot.values[0].to(capture.flow.dtype)
        return Rates(part.rows, part.taken, spikes | {INPUT: x}, into)

    def links(self, name: str, steps: Any, *, weighted: bool) -> list[Link]:
        if self.without_links:
            raise UnsupportedModelError(self.without_links)
        names = list(self.layers)
        sources = [INPUT, *(names if name == HEAD else names[: names.index(name)])]
        sent = {source: self.source(source) for source in sources}

        @cache
        def sent_back(received: Tensor) -> ByLayer:
            whole = np.zeros((self.steps, len(self.at), received[0, 0].numel()), self.structure.dtype)
            whole[steps] = array(received.flatten(2))

            def back_in(part: Pass) -> Iterable[Tensor]:
                capture = part.capture
                origins = {source: part.sent_by(source) for source in sources}
                receiver = self._read(capture)[-1] if name == HEAD else capture.layers[name]
                at = np.zeros(capture.inputs.shape[1], int)
                at[part.taken] = self.at[part.rows]
                seed = part.spread(whole, part.sent_by(names[-1] if name == HEAD else name))
                return same_step(capture, receiver, seed, origins, at, weighted).values()

            pairs = zip(sent.items(), self._gathered(back_in), strict=True)
            return {source: padded(found, len(like)).reshape(like.shape) for (source, like), found in pairs}

        def during(values: np.ndarray) -> Tensor:
            return tensor(values[: self.steps][steps] if len(values) > 1 else values, self.structure.dtype, self.device)

        def back(source: str, received: Tensor, _: Tensor | None) -> Tensor:
            return during(sent_back(received)[source])

        return [Link(source, during(sent[source]), 0, partial(back, source)) for source in sources]

    def decay(self, layer: str) -> np.ndarray:
        return array(decay_of(self.capture.flow, self.capture.layers[layer]))

    def rerun(self, inputs: np.ndarray, samples: np.ndarray | None = None) -> "TapeRun":
        chosen = slice(None) if samples is None else samples
        layout = self.structure.layout
        if self.structure.tokens and not np.array_equal(inputs, self.inputs[:, chosen]):
            raise UnsupportedModelError(
                "The model's input is tokens, which cannot be flipped or scaled as spikes can. Use a method of one "
                "pass, such as the default."
            )
        given = inputs if layout.stepwise or layout.time_axis is not None else inputs[:1]
        sent = self.sent
        if self.structure.draws:
            given = self.given[:, chosen]
            sent = {**sent, INPUT: inputs}
        around = self.around or (replace(self, sent={}) if self.together else None)
        return self.ready(given=given, sent=sent, samples=self.samples[chosen], at=self.at[chosen], around=around)

    def silenced(self, kept: ByLayer) -> "TapeRun":
        masks = {name: mask * self.kept.get(name, 1) for name, mask in kept.items()}
        return self.ready(kept={**self.kept, **masks}, sent={INPUT: self.inputs} if self.structure.draws else {})

    def scores_if(self, layer: str, spikes: np.ndarray, samples: np.ndarray) -> np.ndarray:
        return replace(self, sent={layer: spikes}).rerun(self.inputs[:, samples], samples).scores

    def until(self, at: np.ndarray) -> "TapeRun":
        if np.array_equal(at, self.at):
            return self
        return self.ready(at=at) if self._pooled else replace(self, at=at)

    def timeline(self) -> np.ndarray:
        """Activity that looks ahead, as a convolution over time may, needs a run for each step too."""
        if self.is_causal or (self.structure.layout.time_axis is None and not self._pooled):
            return super().timeline()
        scores = np.full((self.steps, *self.scores.shape), np.nan, self.scores.dtype)
        for step in reversed(range(self.steps)):
            try:
                scores[step] = self.ready(pooled=True, at=np.full_like(self.at, step)).scores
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
        if self._pooled:
            return False
        capture = self.capture
        return not looks_ahead(capture.flow, self._read(capture)[-1], capture.source)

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
        return self.ready(given=given, samples=np.arange(len(at)), at=at, length=len(given))

    @property
    def _pooled(self) -> bool:
        return self.pooled and self.neurons_of is None

    @property
    def capture(self) -> Capture:
        """That of the first pass."""
        return next(self._passes()).capture

    def part(self, rows: slice | np.ndarray) -> "TapeRun":
        """The Run of some rows, which has made no pass yet."""
        sent = {name: spikes[:, rows] for name, spikes in self.sent.items()}
        return replace(
            self, given=self.given[:, rows], sent=sent, samples=self.samples[rows], at=self.at[rows], only=None
        )

    def ready(self, **changes: Any) -> "TapeRun":
        """This Run with other values in some fields. If one pass is enough for it, that is made and kept."""
        run = replace(self, only=None, **changes)
        first, *others = run._groups()
        return run if others else replace(run, only=run._play(*first))

    def _passes(self) -> Iterator[Pass]:
        return iter([self.only]) if self.only else starmap(self._play, self._groups())

    def _groups(self) -> Iterator[tuple[np.ndarray, int]]:
        """The rows of each pass, and how many steps of input it gets."""
        ends = self.at + 1 if self._pooled else np.full_like(self.at, self.steps)
        for end in np.unique(ends).tolist():
            rows = np.flatnonzero(ends == end)
            while len(rows):
                now: Any = slice(None if self.together else self.room_for(self.steps))
                if self.around:  # A sample takes its own place in the batch. If samples interact, only one may change.
                    now = np.unique(self.samples[rows], return_index=True)[1][: 1 if self.structure.interacts else None]
                yield rows[now], end
                rows = np.delete(rows, now)

    def _play(self, rows: np.ndarray, end: int) -> Pass:
        """The pass of some `rows` on the steps up to `end`."""
        run = self.part(rows)
        taken = np.arange(len(rows))
        if around := self.around or (self if self.together else None):
            taken = run.samples - around.samples[0]

            def among(others: np.ndarray, own: np.ndarray) -> np.ndarray:
                whole = np.array(repeated(others[: len(own)], len(own)), self.structure.dtype)
                whole[:, taken] = own
                return whole

            sent = {name: among(around.source(name), spikes) for name, spikes in run.sent.items()}
            run = replace(run, given=among(around.given, run.given), sent=sent, samples=around.samples)
        if end < self.steps and self.structure.layout.time_axis is not None:
            with suppress(InputError):
                return Pass(rows, taken, run._captured(end, 0))
        return Pass(rows, taken, run._captured(None, self.steps - end))

    def _captured(self, end: int | None, dropped: int) -> Capture:
        """A run on the steps up to `end`. The model's own sum or mean over steps leaves the last `dropped` out.

        A first run shows which operations a second one must change.
        """
        sent = {name: spikes[:end] for name, spikes in self.sent.items()}
        run = partial(self.structure.run, self.sandbox, self.given[:end], self.samples, sent.get(INPUT))
        capture = run()
        changes = changes_to_spikes(capture, self.kept, sent)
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

    def _read(self, capture: Capture) -> list[Series]:
        """The spikes and the membranes that the readout reads. A head has only membranes, and scores have one step."""
        if self.output == HEAD:
            assert capture.ending is not None
            return [capture.ending.activity]
        return [capture.layers[self.output].spikes, capture.layers[self.output].membranes]

    def _gathered(self, values_in: Callable[[Pass], Iterable[Tensor]], *, apart: bool = False) -> list[np.ndarray]:
        """Arrays [time, batch, ...] for the whole Run, from those of each pass, or of each sample `apart`."""
        rows = []
        parts = []
        for whole in self._passes():
            for some in np.arange(len(whole.rows))[:, None] if apart else [slice(None)]:
                part = Pass(whole.rows[some], whole.taken[some], whole.capture)
                rows.append(part.rows)
                parts.append([array(values.to(whole.capture.flow.dtype))[:, part.taken] for values in values_in(part)])
        found = []
        for pieces in zip(*parts, strict=True):
            found.append(np.zeros((max(map(len, pieces)), len(self.at), *pieces[0].shape[2:]), self.structure.dtype))
            for some, piece in zip(rows, pieces, strict=True):
                found[-1][: len(piece), some] = piece
        return found

    def _by_step(self, values_in: Callable[[Capture], Tensor]) -> np.ndarray:
        """[time, batch, ...] from each pass. The steps that a pass left out for an earlier decision are zeros."""
        (found,) = self._gathered(lambda part: [values_in(part.capture)])
        return padded(found, self.steps) if self._pooled and self.at.min() < self.steps - 1 else found

    def _no_rule(self, call: Any) -> str:
        where = label(call.module, self.sandbox.modules)
        return (
            f"The operation {call.name.strip('_')!r} in {where} has no rule that keeps the sum exact. "
            "The default method still explains this model."
        )
