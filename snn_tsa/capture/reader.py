"""The Reader, which runs any spiking module under the tape, and finds its layers and its decision there."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from snn_tsa.capture.driver import AXIS_HINT, Driver, Layout, ModelFailed
from snn_tsa.capture.layout import NO_SPIKES
from snn_tsa.capture.model import readout_for
from snn_tsa.capture.neurons import kind_of, log_rounding
from snn_tsa.capture.outputs import POOLED, Output, choose, readout_by_default, results_in
from snn_tsa.capture.wiring import as_input, drawn_axis, warn_if_rearranged
from snn_tsa.engine.tensors import array
from snn_tsa.errors import InputError, UnsupportedModelError
from snn_tsa.tape.exits import Exits, exit_that_matters
from snn_tsa.tape.flow import GATE, SPIKES, Flow, Mark, is_signal
from snn_tsa.tape.layers import Series, SpikingLayer, by_step, layers_of
from snn_tsa.tape.log import Reading, Tape, without_collection
from snn_tsa.tape.passes import inputs_of, reach
from snn_tsa.tape.responses import integrates
from snn_tsa.values.network import Scaling
from snn_tsa.values.readouts import COUNT, FIRST_SPIKE, MEAN, MEMBRANE, NOT_TO_BE_REACHED, READOUTS, Activity

SQUASHES = {"_softmax": "softmax", "_log_softmax": "log_softmax", "sigmoid": "sigmoid"}
TAPE_CELLS = 1 << 27
"""The values that one tape may hold, unless it is that of a single sample."""


@dataclass(frozen=True, eq=False)
class Taped:
    """One run under the tape. `source` is the input, or the spikes that were drawn from it.

    `spikes` and `membranes` are what the readout reads. A head has only `membranes`, and scores have one step.
    """

    flow: Flow
    layers: dict[str, SpikingLayer]
    source: Series
    inputs: np.ndarray
    spikes: Series | None
    membranes: Series
    steps: int


class Reader:
    """Runs batches of one input. The first run settles how the model's decision is read.

    Attributes:
        output: The result that is the decision. Its `layer` is "" unless it is a layer's own activity.
        readout: The name of the readout that the model itself suggests, or `POOLED`.
        pooled: Whether the model returns no activity for each step, but scores or fewer steps.
        mixes: Whether a sample's result depends on the other samples through torch's operations.
        exit: The call by which a value leaves torch and changes the run, as `item` may, or None.
        cells: The values that the tape holds for one sample at one step.
    """

    def __init__(self, driver: Driver, layout: Layout) -> None:
        self.driver, self.layout = driver, layout
        self.output: Output | None = None
        self.readout, self.mixes, self.draws, self.cells = POOLED, False, False, 0
        self.exit: str | None = None
        self.pooled = False
        self._sent_axes: dict[str, tuple[int, int] | None] = {}
        self._drawn_axis: int | None = None
        self._axes: dict[int, tuple[int | None, int]] = {}

    @property
    def interacts(self) -> bool:
        """Whether a sample's result may depend on the other samples."""
        return self.mixes or self.exit is not None

    @property
    def together(self) -> bool:
        """Whether samples run only in the user's own batch. One or two do not show that any other batch will do."""
        return (
            self.interacts
            or self.layout.batching == "whole"
            or (self.layout.batching == "any" and self.driver.inputs(self.layout).shape[1] < 3)
        )

    def room_for(self, steps: int) -> int:
        """How many samples of so many `steps` one run may have."""
        return 1 if self.layout.batching == "single" else max(1, TAPE_CELLS // (self.cells * steps))

    def driven_by(self, driver: Driver) -> "Reader":
        other = copy(self)
        other.driver = driver
        return other

    @without_collection()
    def run(
        self,
        inputs: np.ndarray,
        samples: np.ndarray,
        *,
        drawn: np.ndarray | None = None,
        kept: Mapping[str, np.ndarray] | None = None,
        sent: Mapping[str, np.ndarray] | None = None,
        bounded: bool = False,
    ) -> Taped:
        """Run `inputs` [time, batch, ...], which stand for `samples`. `drawn` spikes replace the model's own draws.

        Of some layers only the neurons that are `kept` pass spikes on, and some pass on `sent` in place of their own.
        If the run is `bounded`, it raises Overflow once its tape is too large.
        """
        first, batch = self.output is None, len(samples)
        steps = len(inputs) if self.layout.time_axis is not None else self.layout.steps
        changes = {name: (mask[None, None], False) for name, mask in (kept or {}).items()}
        changes |= {name: (spikes, True) for name, spikes in (sent or {}).items()}
        play = partial(self._play, inputs, samples, steps, drawn, changes, bounded)
        tape, exits, lengths = play(first)
        flow, end = Flow(tape.entries), len(tape.entries) - 1
        returned = 0
        for fact in flow.facts[end]:
            returned |= fact.made_of
        layers = layers_of(flow, steps, batch, returned)
        if not layers:
            raise UnsupportedModelError(NO_SPIKES)
        for name, layer in layers.items():
            if layer.potentials.shape[layer.potentials.axes[1]] != batch:
                shape = tuple(layer.crossings[0].membrane.operand.place.shape)
                raise ModelFailed(f"Layer {name!r} has the shape {shape}, but x has a batch of {batch}. {AXIS_HINT}")
        steps = steps or min(len(layer.spikes.values) for layer in layers.values())
        reading = tape.entries[end]
        assert isinstance(reading, Reading)
        marks = iter(Mark(end, operand) for operand in reading.operands)
        results = [[next(marks) for _ in range(length)] for length in lengths]
        source = self._source(flow, tape, batch)
        seen = as_input(array(source.values), tape, inputs.shape[2:]) if tape.draws else inputs
        seen = np.asarray(seen, self.driver.dtype)
        taped = Taped(flow, layers, source, seen, None, source, steps)
        self.cells = max(self.cells, -(-tape.cells // (batch * steps)))
        if first:
            warn_if_rearranged(tape)
            self._check_exits(exits, lambda place: play(True, place)[0])
            self._settle(taped, results)
            self.draws = bool(tape.draws)
            for name, layer in layers.items():
                if layer.is_module and f"{name}#2" not in layers and "#" not in name:
                    self._sent_axes[name] = None if len(layer.visits) == len(layer.spikes.values) else layer.spikes.axes
        taped = self._read(taped, results)
        self.pooled = len(taped.membranes.values) != steps if first else self.pooled
        if first and batch > 1:
            self.mixes = _mixes(taped)
        return taped

    def _play(
        self,
        inputs: np.ndarray,
        samples: np.ndarray,
        steps: int | None,
        drawn: np.ndarray | None,
        changes: dict[str, tuple[np.ndarray, bool]],
        bounded: bool,
        watch_exits: bool,
        falsified: Any = None,
    ) -> tuple[Tape, Exits, list[int]]:
        """The tape, whose last entry reads the model's results, and how many tensors each result has."""
        driver, layout = self.driver, self.layout

        def work() -> tuple[Tape, Exits, list[int]]:
            given = () if drawn is None else self._as_drawn(driver.tensor(drawn))
            tape = Tape(given=given, cells=TAPE_CELLS if bounded and len(samples) > 1 else np.inf)
            exits = Exits(tape, falsified)
            # The sandbox takes these changes back.
            log_rounding(driver.model, tape)
            for name, (values, replaces) in changes.items():
                hook = partial(_change_spikes, self._as_sent(name, driver.tensor(values)), replaces)
                driver.model.get_submodule(name).register_forward_hook(hook)
            with torch.no_grad(), tape.following(driver.model), exits if watch_exits else nullcontext():
                outputs = driver.call_model(layout, inputs, samples, partial(tape.source, "", "input", 0), steps or 1)
                if driver.options.scores:
                    results = [[driver.decided(layout, outputs, len(samples))]]
                elif layout.stepwise:
                    each = zip(*(results_in(output, 0) for output in outputs), strict=False)
                    results = [[part[0] for part in parts] for parts in each]
                else:
                    results = results_in(outputs[0], steps or tape.most_calls)
                tape.reading(tensor for result in results for tensor in result)
            return tape, exits, [len(result) for result in results]

        with torch.inference_mode(False):
            return driver.run(work, layout, samples)

    def _as_sent(self, layer: str, values: Tensor) -> Iterator[Tensor]:
        """`values` [time, batch, ...] as the results of a layer's module. One step stands for all."""
        if layer not in self._sent_axes:
            raise InputError(f"Only the spikes of a module can be changed, and layer {layer!r} is not one of its own.")
        axes = self._sent_axes[layer]
        return cycle(values if axes is None else [values.movedim((0, 1), axes)])

    def _as_drawn(self, spikes: Tensor) -> list[Tensor]:
        return list(spikes) if self._drawn_axis is None else [spikes.movedim(0, self._drawn_axis)]

    def _source(self, flow: Flow, tape: Tape, batch: int) -> Series:
        marks = inputs_of(flow, "drawn" if tape.draws else "input")
        axis = None if self.layout.stepwise else self.layout.time_axis
        if tape.draws:
            if len({draw.shape for draw in tape.draws}) > 1:
                raise UnsupportedModelError("The model draws random spikes in more than one place.")
            axis = self._drawn_axis = drawn_axis(tape, self.layout, batch)
        shape = tuple(marks[0].operand.place.shape)
        return by_step(marks, batch) if axis is None else Series(marks, shape, (axis, int(axis == 0)))

    def _check_exits(self, exits: Exits, rerun: Callable[[Any], Tape]) -> None:
        self.exit = exit_that_matters(exits, rerun)
        if self.exit in ("numpy", "array", "tolist") and exits.tape.imports > exits.imports:
            raise UnsupportedModelError(
                f"A signal leaves torch by {self.exit}() inside the model and comes back as a new tensor, so its route "
                "cannot be followed. Write that step with torch's operations, or do it before the model."
            )

    def _settle(self, taped: Taped, results: list[list[Mark]]) -> None:
        """Find the result that is the decision, and the readout that suits it."""
        modules = dict(self.driver.model.named_modules())
        readout = readout_for(self.driver.model, self.driver.options.readout)
        fires = {name for name, layer in taped.layers.items() if _fires(layer, modules.get(name))}
        found = [self._described(taped, number, marks) for number, marks in enumerate(results)]
        outputs, last = [output for output in found if output], list(taped.layers)[-1]
        over_time = [self._series(taped, o, results)[0].values for o in outputs if not o.readout and o.weights]

        def is_state(output: Output) -> bool:
            """Whether it is only the last step of another result, handed back to be passed in again."""
            scores = self._series(taped, output, results)[0].values
            return any(_equal(scores, series[-1:]) for series in over_time)

        outputs = [output for output in outputs if not (output.readout and output.weights and is_state(output))]
        if not outputs and (any(is_signal(marks[0].operand) for marks in results) or _weights_follow(taped)):
            raise UnsupportedModelError(
                f"After its layer {last!r} the model returns no scores, but a label, or something else without a "
                "slope or a batch axis. Return the scores from forward, or pass scores= if they are among its results."
            )
        output = choose(outputs, ["", *taped.layers], fires, readout) if outputs else Output(last)
        if output.head and not output.weights and readout != "auto":
            output = Output(output.layer or last)
        if not output.head:
            self.readout = readout_by_default(output, output.layer in fires)
        elif not output.readout:
            self.readout = (
                MEMBRANE.name if integrates(taped.flow, self._series(taped, output, results)[0]) else MEAN.name
            )
        elif readout != "auto":
            raise InputError("The model computes its own scores behind its last spiking layer, so pass no readout=.")
        chance = output.head and not output.scaling.squash and taped.flow.fact(results[output.result or 0][0].operand)
        if chance and chance.kind == GATE and output.width == 1 and self.driver.options.task == "classes":
            raise InputError("The model's one output looks like a probability. Pass its logit: scores=torch.logit.")
        self.output = output

    def _described(self, taped: Taped, number: int, marks: list[Mark]) -> Output | None:
        flow, (steps, batch) = taped.flow, (taped.steps, taped.source.values.shape[1])
        fact = flow.fact(marks[-1].operand)
        axes = self._axes_of(taped, marks) if is_signal(marks[-1].operand) else None
        if axes is None:
            return None
        self._axes[number] = axes
        name = next((name for name, layer in reversed(taped.layers.items()) if layer.sites & fact.behind), "")
        series, squash = self._series(taped, Output(name, number), [marks] * (number + 1))
        values, pooled = series.values.flatten(2), axes[0] is None
        head = tuple(mark.operand.key for mark in series.marks)
        output = Output(name, number, "membranes", POOLED if pooled else None, head, Scaling(squash=squash))
        output = replace(output, weights=fact.weights, width=values.shape[2])
        layer, has_slope = taped.layers.get(name), marks[0].operand.place.is_floating_point() or fact.kind == SPIKES
        if layer is None or fact.weights:
            return output if has_slope else None
        activity = _activity(layer.spikes, layer.membranes, np.full(batch, len(layer.spikes.values) - 1))
        assert activity.spikes is not None
        size, found = activity.spikes.shape[2], array(values.float())
        signals = {"spikes": activity.spikes, "membranes": activity.membranes}
        for signal, own in signals.items() if not pooled else ():
            if np.array_equal(found, own):
                return replace(output, signal=signal, head=None)
        for readout, power in [*((r, 0) for r in READOUTS.values()), (COUNT, -1), (MEAN, 1)] if pooled else ():
            if _close(found[0], readout.scores(activity) * steps**power) and (fact.kind == SPIKES or found.any()):
                signal, scaling = "spikes" if readout.of_spikes else "membranes", Scaling(1.0, power, squash)
                return replace(output, signal=signal, readout=readout.name, head=None, scaling=scaling)
        # Spike times from an argmax have no slope. Our own readout of them has one, and the same order.
        if pooled and fact.kind == GATE and _same_order(found[0], FIRST_SPIKE.scores(activity)):
            return replace(output, signal="spikes", readout=FIRST_SPIKE.name, head=None, obstacle="only the order")
        last_spikes = pooled and np.array_equal(found[0], activity.spikes[-1]) and len(activity.spikes) > 1
        aside = output.width == 1 < size or output.width > size or last_spikes
        return replace(output, aside=aside, last_spikes=last_spikes) if has_slope else None

    def _axes_of(self, taped: Taped, marks: list[Mark]) -> tuple[int | None, int] | None:
        """A result's time axis, or None for scores, and its batch axis. -1 stands for one that was squeezed away."""
        shape, batch = marks[0].operand.place.shape, taped.source.values.shape[1]
        if len(marks) > 1 or (self.layout.stepwise and not self.driver.options.scores):
            return (0, 1) if batch in (1, shape[0]) else None
        if self.driver.options.scores:
            return None, 0 if len(shape) == 2 or batch > 1 else -1
        sizes = [axis for axis, size in enumerate(shape[:2]) if size == batch]
        if len(sizes) > 1 and batch > 1:
            sizes = [a for a in sizes if not _reaches_others(taped, [(marks[0], _ones_at(marks[0], a))])] or sizes[:1]
        elif len(sizes) > 1:
            sizes = [int(len(shape) > 2 and self.layout.time_axis in (0, None))]
        if not sizes and batch > 1:
            return None
        axis = sizes[0] if sizes else -1
        others = [other for other in range(len(shape)) if other != axis and shape[other] == taped.steps]
        others.sort(key=lambda other: other != self.layout.time_axis)
        if axis == 0 and len(shape) > 2 and len(others) != 1:
            others = [other for other in range(1, len(shape)) if _follows_time(taped, marks[0], other)] or others
        if axis == 1:
            return (None, axis) if shape[0] == 1 < taped.steps else (0, axis)
        return others[0] if others and len(shape) + (axis < 0) > 2 else None, axis

    def _series(self, taped: Taped, output: Output, results: list[list[Mark]]) -> tuple[Series, str | None]:
        """A result as it was before a final softmax or sigmoid, and the name of that."""
        assert output.result is not None
        marks, (time, axis) = results[output.result], self._axes[output.result]
        shape, batch = tuple(marks[0].operand.place.shape), taped.source.values.shape[1]
        if len(marks) > 1 or (self.layout.stepwise and not self.driver.options.scores):
            series = Series(marks, (len(marks), batch, marks[0].operand.place.numel() // batch))
        elif time is None:
            series = Series(marks, (1, batch, marks[0].operand.place.numel() // batch))
        else:
            series = Series(marks, (*shape, 1), (time, axis if axis >= 0 else len(shape)))
            series = series if len(series.shape) > 2 else replace(series, shape=(*series.shape, 1))
        flow, parts = taped.flow, [mark.operand for mark in marks]
        if len(marks) == 1 and (call := flow.maker(parts[0])) and call.name == "stack" and call.args[1:] in ([], [0]):
            parts = call.args[0] if parts[0].place.is_contiguous() else parts
        calls = [call for part in parts if part.place.is_contiguous() and (call := flow.maker(part))]
        if len(calls) < len(parts) or len({call.name for call in calls}) > 1 or calls[0].name not in SQUASHES:
            return series, None
        if calls[0].name != "sigmoid" and (calls[0].args[1] + 1) % calls[0].args[0].place.ndim:
            return series, None  # This softmax is not over the classes.
        before = [Mark(flow.fact(part).maker, call.args[0]) for part, call in zip(parts, calls, strict=True)]
        return replace(series, marks=before), SQUASHES[calls[0].name]

    def _read(self, taped: Taped, results: list[list[Mark]]) -> Taped:
        """`taped` with the activity that the readout reads, which must give what the model returned."""
        output = self.output
        assert output is not None
        if output.head:
            return replace(taped, membranes=self._series(taped, output, results)[0])
        layer = taped.layers[output.layer]
        if output.readout:
            activity = _activity(
                layer.spikes, layer.membranes, np.full(len(taped.inputs[0]), len(layer.spikes.values) - 1)
            )
            ours = READOUTS[output.readout].scores(activity) * taped.steps**output.scaling.power
            theirs = array(self._series(taped, output, results)[0].values.float())[0]
            if not (_same_order(theirs, ours) if output.obstacle else _close(theirs, ours)):
                raise UnsupportedModelError(
                    f"On the first samples the model's scores were the {output.readout!r} readout of {output.layer!r}, "
                    "but on others they are not. Pass a larger batch_size=."
                )
        return replace(taped, spikes=layer.spikes, membranes=layer.membranes)


def activity_of(taped: Taped, at: np.ndarray) -> Activity:
    """What the readout reads, up to the steps `at`. Activity that has other steps than the input is read to its end."""
    steps = len(taped.membranes.values)
    return _activity(taped.spikes, taped.membranes, at if steps == taped.steps else np.full_like(at, steps - 1))


def _activity(spikes: Series | None, membranes: Series, at: np.ndarray) -> Activity:
    values = membranes.values
    if values.element_size() < 4 and values.is_floating_point():
        raise UnsupportedModelError(f"The model computes in {values.dtype}. Run it in float32, without autocast.")
    kind = values.dtype if values.is_floating_point() else torch.float32

    def flat(series: Series) -> np.ndarray:
        return array(series.values.reshape(*values.shape[:2], -1).to(kind))

    return Activity(None if spikes is None else flat(spikes), flat(membranes), at)


def _change_spikes(changes: Iterator[Tensor], replaces: bool, module: nn.Module, args: Any, output: Any) -> None:
    """A hook that masks or replaces spikes in place, so that a module's own loop gets the changed ones too."""
    while isinstance(output, tuple | list):
        output = output[0]
    change = next(changes)
    if replaces:
        output.mul_(0).add_(change.reshape(output.shape))
    else:
        output.mul_(change if change.ndim <= output.ndim else change[0])


def _fires(layer: SpikingLayer, module: nn.Module | None) -> bool:
    never_resets = module is not None and kind_of(module) and int(getattr(module, "reset_mechanism_val", 0)) == 2
    return not never_resets and bool(layer.thresholds[-1].min() < NOT_TO_BE_REACHED)


def _weights_follow(taped: Taped) -> bool:
    return bool(list(taped.layers.values())[-1].sites & taped.flow.sending)


def _ones_at(mark: Mark, axis: int, index: int = -1) -> Tensor:
    cells = torch.zeros_like(mark.operand.values, dtype=torch.float64)
    cells.select(axis, index).fill_(1)
    return cells


def _follows_time(taped: Taped, mark: Mark, axis: int) -> bool:
    """Whether the end of a result's `axis` depends on later spikes than its start does."""
    first, last = (
        max(
            (c.position for c in reach(taped.flow, [(mark, _ones_at(mark, axis, index))], lambda _: True)[1]),
            default=-1,
        )
        for index in (0, -1)
    )
    return first < last


def _layers_reached(taped: Taped, seeds: list[tuple[Mark, Tensor]]) -> tuple[list[Tensor], list[list[Tensor]]]:
    """How strongly `seeds` are connected to the input, and to each step of each layer, without passing a layer."""
    own = {crossing for layer in taped.layers.values() for crossing in layer.crossings}
    inputs, met = reach(taped.flow, seeds, own.__contains__, taped.source.marks)
    return inputs, [[met[c] for c in layer.crossings if c in met] for layer in taped.layers.values()]


def _reaches_others(taped: Taped, seeds: list[tuple[Mark, Tensor]]) -> bool:
    """Whether `seeds`, which are meant to belong to the last sample, are connected to any other."""
    inputs, layers = _layers_reached(taped, seeds)
    found = [taped.source.gather(inputs)]
    for layer, steps in zip(taped.layers.values(), layers, strict=True):
        whole = len(layer.crossings) < len(layer.potentials.values)
        found += [layer.potentials.gather([step]) if whole else step[None] for step in steps]
    return any(bool(strengths[:, :-1].any()) for strengths in found)


def _mixes(taped: Taped) -> bool:
    seeds = [seed for layer in taped.layers.values() for seed in layer.potentials.last_sample(1)]
    return _reaches_others(taped, seeds + (taped.membranes.last_sample(1) if taped.spikes is None else []))


def _equal(first: Tensor, second: Tensor) -> bool:
    return torch.equal(first.flatten(), second.flatten().to(first))


def _close(actual: np.ndarray, expected: np.ndarray) -> bool:
    return actual.shape == expected.shape and np.allclose(actual, expected, 1e-5, 1e-5 * np.abs(expected).max())


def _same_order(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two sets of scores [batch, outputs] rank the outputs of each sample alike, ties included."""
    if first.shape != second.shape:
        return False
    order = np.argsort(second, 1)
    ours, theirs = (np.take_along_axis(scores, order, 1) for scores in (first, second))
    return all(
        np.array_equal(f(ours[:, 1:], ours[:, :-1]), f(theirs[:, 1:], theirs[:, :-1])) for f in (np.greater, np.equal)
    )
