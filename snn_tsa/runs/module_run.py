"""The Run of a module that no Network describes. It works from the tape of the module's own operations."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from snn_tsa.capture.driver import ModelFailed
from snn_tsa.capture.layout import NO_ROUTE
from snn_tsa.capture.reader import Reader, Taped, activity_of
from snn_tsa.capture.refusal import label
from snn_tsa.engine.tensors import array, tensor
from snn_tsa.errors import InputError, UnsupportedModelError
from snn_tsa.runs.run import Link, PassBack, Run, padded
from snn_tsa.tape.attribution import carried_back, first_without_rule
from snn_tsa.tape.layers import Series, SpikingLayer, loops_of
from snn_tsa.tape.responses import decay_of, has_route, looks_ahead, same_step
from snn_tsa.tape.rules import NoRule
from snn_tsa.values.network import INPUT
from snn_tsa.values.network.spikes import SpikeRule
from snn_tsa.values.readouts import Activity, Slopes
from snn_tsa.values.recording import Recording

HEAD = "<output>"
"""The name of what a model computes behind its last spiking layer."""


class Pass(NamedTuple):
    """One run of the module. Its samples `taken` are the Run's `rows`. Any others only fill the model's batch."""

    rows: np.ndarray
    taken: np.ndarray
    taped: Taped


@dataclass(frozen=True, eq=False, kw_only=True)
class ModuleRun(Run):
    """`given` is the input as [time, batch, ...], and stands for `samples` of the user's `x`.

    A Run of one pass keeps that as `taped`. One of several makes them anew when needed, so that memory stays bounded.

    Attributes:
        drawn: The spikes that a model which draws its own is given in place of those.
        kept: For some layers, which neurons pass their spikes on.
        sent: For some layers, the spikes that they pass on in place of their own.
        around: For a rerun of a model that needs its whole batch, the Run on that batch.
    """

    reader: Reader
    given: np.ndarray
    samples: np.ndarray
    layer_shapes: dict[str, tuple[int, ...]]
    length: int
    drawn: np.ndarray | None = None
    kept: Mapping[str, np.ndarray] = field(default_factory=dict)
    sent: Mapping[str, np.ndarray] = field(default_factory=dict)
    around: "ModuleRun | None" = None
    taped: Taped | None = None

    @cached_property
    def inputs(self) -> np.ndarray:
        if self.reader.draws and self.drawn is None:
            return self._gathered(lambda taped: taped.inputs)
        return np.asarray(self.given if self.drawn is None else self.drawn, self.reader.driver.dtype)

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
        output = self.reader.output
        return self.neurons_of or (HEAD if output is None or output.head else output.layer)

    @cached_property
    def activity(self) -> Activity:
        parts = []
        for rows, taken, taped in self._passes():
            whole = activity_of(self._read(taped), np.full(len(taped.inputs[0]), self.at[rows].max()))
            at = self.at[rows] if len(whole.membranes) == self.steps else whole.at[taken]
            parts.append(
                (rows, None if whole.spikes is None else whole.spikes[:, taken], whole.membranes[:, taken], at)
            )
        rows, spikes, membranes, at = zip(*parts, strict=True)
        order, at = np.argsort(np.concatenate(rows)), np.concatenate(at)

        def joined(signals: tuple[Any, ...]) -> np.ndarray:
            return np.concatenate([padded(s[: at.max() + 1], at.max() + 1) for s in signals], 1)[:, order]

        return Activity(None if spikes[0] is None else joined(spikes), joined(membranes), at[order], None, self.first)

    @property
    def fired(self) -> dict[str, bool]:
        found = dict.fromkeys((name for name in self.layers if name != self.output), False)
        for _, _, taped in self._passes():
            sending = {name: layer for name, layer in taped.layers.items() if layer.sites & taped.flow.sending}
            found = {name: fired or bool(sending[name].fired.any()) for name, fired in found.items() if name in sending}
            if all(found.values()):
                break
        return found

    @cached_property
    def recurrent(self) -> bool:
        taped = next(self._passes()).taped
        return bool(loops_of(taped.flow, list(taped.layers.values())))

    @property
    def capacity(self) -> int:
        return self._largest_batch * len(self.inputs)

    @cached_property
    def without_paths(self) -> str | None:
        taped = self._read(next(self._passes()).taped)
        call = first_without_rule(taped.flow, [series for series in (taped.spikes, taped.membranes) if series])
        return None if call is None else self._no_rule(call)

    def check_route(self) -> None:
        taped = self._read(next(self._passes()).taped)
        if not has_route(taped.flow, taped.membranes, taped.source):
            raise UnsupportedModelError(NO_ROUTE)

    def spikes(self, layer: str) -> np.ndarray:
        return self._gathered(lambda taped: self._values(taped.layers[layer].spikes))

    def recording(self) -> Recording:
        def membranes_of(name: str) -> np.ndarray:
            return self._gathered(lambda taped: self._values(taped.layers[name].membranes))

        spikes, membranes = ({name: of(name) for name in self.layers} for of in (self.spikes, membranes_of))
        inputs = self.inputs
        if len(inputs) == 1:
            inputs = np.broadcast_to(inputs, (self.steps, *inputs.shape[1:]))
        return Recording(None, inputs, spikes, membranes, time_axis=self.reader.layout.time_axis)  # type: ignore[arg-type]

    def back(self, slopes: Slopes, rule: SpikeRule, layer: str | None = None, *, silences: bool = True) -> PassBack:
        source = self.source(layer)
        result = PassBack(np.zeros_like(source), np.zeros(len(self.at)) + slopes.constant, np.zeros(len(self.at)))
        for rows, taken, taped in self._passes():
            taped = self._read(taped)
            origin = taped.source if layer is None else taped.layers[layer].spikes
            batch = taped.inputs.shape[1]
            # Where samples affect each other, each needs a pass of its own.
            for some in np.arange(len(rows))[:, None] if self.reader.mixes else [slice(None)]:
                seeds = [
                    (series, _spread(series, part[:, rows[some]], taken[some]))
                    for series, part in ((taped.spikes, slopes.spikes), (taped.membranes, slopes.membranes))
                    if series is not None and part is not None
                ]
                here = rule.for_samples(rows[some], taken[some], batch)
                try:
                    found, bias, residual = carried_back(
                        taped.flow, taped.layers, seeds, here, origin, layer is not None
                    )
                except NoRule as error:
                    raise UnsupportedModelError(self._no_rule(error.args[0])) from None
                values = array(found).reshape(len(found), batch, *source.shape[2:])
                result.slopes[: len(values), rows[some]] = values[:, taken[some]]
                result.bias_share[rows[some]] += bias[taken[some]]
                result.residual[rows[some]] += residual[taken[some]]
                if self.reader.mixes and not rule.surrogate:  # What the other samples add is a bias to this one.
                    shares = array((found * origin.values).transpose(0, 1).flatten(1).sum(1))
                    result.bias_share[rows[some]] += shares.sum() - shares[taken[some]]
        return result

    def links(self, name: str, steps: Any, *, weighted: bool) -> list[Link]:
        taped = self._one_pass()
        names = list(self.layers)
        earlier = names if name == HEAD else names[: names.index(name)]
        sources = {INPUT: taped.source} | {source: taped.layers[source].spikes for source in earlier}
        lengths = {len(layer.spikes.values) for layer in taped.layers.values()}
        if lengths != {self.steps} or self.reader.mixes:
            raise UnsupportedModelError("TSA and SAM need samples that stay apart, and the same steps in every layer.")

        @cache
        def sent_back(received: Tensor) -> dict[str, Tensor]:
            whole = received.new_zeros(self.steps, *received.shape[1:])
            whole[steps] = received
            try:
                found = same_step(
                    taped.flow, taped.layers, self._receiver(taped, name), whole, sources, self.at, weighted
                )
            except NoRule as error:
                raise UnsupportedModelError(self._no_rule(error.args[0])) from None
            return {source: values[steps] if len(values) > 1 else values for source, values in found.items()}

        def link(source: str) -> Link:
            arriving = tensor(self.source(None if source == INPUT else source), self.reader.driver.dtype, self.device)
            arriving = arriving[steps] if len(arriving) > 1 else arriving
            return Link(source, arriving, 0, lambda received, _: sent_back(received)[source].reshape(arriving.shape))

        return [link(source) for source in sources]

    def decay(self, layer: str) -> np.ndarray:
        taped = self._one_pass()
        self._receiver(taped, layer)
        return array(decay_of(taped.flow, taped.layers[layer]))

    def rerun(self, inputs: np.ndarray, samples: np.ndarray | None = None) -> "ModuleRun":
        chosen = slice(None) if samples is None else samples
        given, drawn = (self.given[:, chosen], inputs) if self.reader.draws else (inputs, None)
        if self.reader.layout.time_axis is None and not self.reader.draws and not self.reader.layout.stepwise:
            given = given[:1]
        around = self.around or (replace(self, sent={}) if self.reader.together else None)
        changed = replace(self, given=given, drawn=drawn, samples=self.samples[chosen], at=self.at[chosen])
        return replace(changed, around=around, taped=None).ready()

    def under(self, reader: Reader) -> "ModuleRun":
        """The decisions of the same model with other weights."""
        return replace(self, reader=reader, taped=None).ready()

    def silenced(self, kept: Mapping[str, np.ndarray]) -> "ModuleRun":
        masks = {name: mask * self.kept.get(name, 1) for name, mask in kept.items()}
        drawn = self.inputs if self.reader.draws else None
        return replace(self, kept={**self.kept, **masks}, drawn=drawn, taped=None).ready()

    def scores_if(self, layer: str, spikes: np.ndarray, samples: np.ndarray) -> np.ndarray:
        return replace(self, sent={layer: spikes}).rerun(self.inputs[:, samples], samples).scores

    def until(self, at: np.ndarray) -> "ModuleRun":
        if np.array_equal(at, self.at):
            return self
        return replace(self, at=at, taped=None).ready() if self._pooled else replace(self, at=at)

    def timeline(self) -> np.ndarray:
        """Activity that looks ahead, as a convolution over time may, needs a run for each step."""
        if not self._pooled and self.reader.layout.time_axis is not None and not self.is_causal:
            with suppress(ModelFailed):  # If it takes only one length, its activity is all there is to go by.
                return np.stack([self._shortened(steps + 1).scores for steps in range(self.steps)])
        return super().timeline()

    @property
    def is_causal(self) -> bool:
        """Whether the model gives activity for each step, and none of it depends on later input."""
        taped = next(self._passes()).taped
        return not self._pooled and not looks_ahead(taped.flow, taped.membranes, taped.source)

    def on_input(self, given: np.ndarray, at: np.ndarray) -> "ModuleRun":
        """The decisions on a batch of its own, which may have other steps."""
        return replace(self, given=given, samples=np.arange(len(at)), at=at, length=len(given), taped=None).ready()

    def _shortened(self, steps: int) -> "ModuleRun":
        drawn = self.inputs[:steps] if self.reader.draws else None
        at = np.full_like(self.at, steps - 1)
        return replace(self, given=self.given[:steps], drawn=drawn, at=at, length=steps, taped=None).ready()

    @property
    def _pooled(self) -> bool:
        """Whether the model returns no activity for each step, so that an earlier decision needs a shorter input."""
        return self.reader.pooled and self.neurons_of is None

    @property
    def _largest_batch(self) -> int:
        return self.reader.room_for(self.steps)

    def _groups(self) -> list[tuple[np.ndarray, int]]:
        """The rows of each pass, and how many steps of input it gets."""
        groups = []
        ends = self.at + 1 if self._pooled else np.full_like(self.at, self.steps)
        for end in np.unique(ends).tolist():
            rows = np.flatnonzero(ends == end)
            if self.around is None:
                size = len(rows) if self.reader.together else self._largest_batch
                groups += [(rows[start : start + size], end) for start in range(0, len(rows), size)]
                continue
            while len(rows):  # A sample takes its own place in the batch. If samples interact, only one may change.
                now = np.unique(self.samples[rows], return_index=True)[1][: 1 if self.reader.interacts else None]
                groups.append((rows[now], end))
                rows = np.delete(rows, now)
        return groups

    def ready(self) -> "ModuleRun":
        """This Run with its pass made and kept, if one is enough."""
        groups = self._groups()
        return replace(self, taped=self._play(*groups[0]).taped) if len(groups) == 1 else self

    def _passes(self) -> Iterator[Pass]:
        for rows, end in [(np.arange(len(self.at)), 0)] if self.taped and self.around is None else self._groups():
            yield self._play(rows, end)

    def _play(self, rows: np.ndarray, end: int) -> Pass:
        batch = self.around or (self if self.reader.together else None)
        taken = np.arange(len(rows)) if batch is None else self.samples[rows] - batch.samples[0]
        if self.taped:
            return Pass(rows, taken, self.taped)

        def fed(own: np.ndarray, others: np.ndarray) -> np.ndarray:
            if batch is None:
                return own[:end, rows]
            whole = np.array(
                np.broadcast_to(others[: len(own)], (len(own), *others.shape[1:])), self.reader.driver.dtype
            )
            whole[:, taken] = own[:, rows]
            return whole[:end]

        inputs = fed(self.given, (batch or self).given)
        drawn = None if self.drawn is None else fed(self.drawn, batch.inputs if batch else self.drawn)
        sent = {name: fed(spikes, batch.spikes(name) if batch else spikes) for name, spikes in self.sent.items()}
        if end < self.steps and self.reader.layout.time_axis is None:
            raise InputError(
                "This model returns its scores only after its own loop over a static x, so it has no earlier decisions "
                "for at= or a timeline. Return its output at each step."
            )
        try:
            taped = self.reader.run(
                inputs, batch.samples if batch else self.samples[rows], drawn=drawn, kept=self.kept, sent=sent
            )
        except ModelFailed as error:
            if end == self.steps:
                raise
            raise InputError(
                f"This model returns its scores only after the last step, and it fails on the first {end} steps alone, "
                f"so it has no earlier decisions: {error.__cause__}"
            ) from error
        return Pass(rows, taken, taped)

    def _one_pass(self) -> Taped:
        if self.taped is None or len(self.taped.inputs[0]) != len(self.at) or self.taped.steps != self.steps:
            raise UnsupportedModelError(
                "On this model, TSA and SAM need the last step for at=, and a smaller batch_size=."
            )
        return self.taped

    def _read(self, taped: Taped) -> Taped:
        if self.neurons_of is None:
            return taped
        return replace(
            taped, spikes=taped.layers[self.neurons_of].spikes, membranes=taped.layers[self.neurons_of].membranes
        )

    def _receiver(self, taped: Taped, name: str) -> SpikingLayer | Series:
        if name != HEAD and not taped.layers[name].visits:
            raise UnsupportedModelError(
                f"TSA and SAM need neurons that are modules, and layer {name!r} is lines of code in a loop. The "
                "default method and 'path-s' explain it."
            )
        return taped.membranes if name == HEAD else taped.layers[name]

    def _values(self, series: Series) -> np.ndarray:
        return array(series.values.to(getattr(torch, self.reader.driver.dtype)))

    def _gathered(self, values_of: Any) -> np.ndarray:
        """[time, batch, ...] from what `values_of` gives for each pass."""
        rows, parts = zip(*((rows, values_of(taped)[:, taken]) for rows, taken, taped in self._passes()), strict=True)
        steps = self.steps if self._pooled and (self.at < self.steps - 1).any() else max(map(len, parts))
        return np.concatenate([padded(part, steps) for part in parts], 1)[:, np.argsort(np.concatenate(rows))]

    def _no_rule(self, call: Any) -> str:
        where = label(call.module, self.reader.driver.model.get_submodule(call.module))
        return (
            f"The operation {call.name.strip('_')!r} in {where} has no rule that keeps the sum exact. "
            "The default method still explains this model."
        )


def _spread(series: Series, slopes: np.ndarray, taken: np.ndarray) -> Tensor:
    """`slopes` for the samples `taken` of a pass and for its first steps, with zeros for the rest."""
    steps, batch = series.values.shape[:2]
    whole = np.zeros((steps, batch, slopes.shape[2]), slopes.dtype)
    whole[: len(slopes), taken] = slopes[:steps]
    return torch.from_numpy(whole).to(series.values.device)
