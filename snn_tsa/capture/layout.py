"""Where the samples and the steps lie: in the input of a model, and in the tensors of its run.

There is one rule. The samples lie along the axis whose rows stay apart, and time along the axis on which a neuron
moves from step to step. A reading of `x` is tried on a few samples and steps, and is taken if the run bears
it out.
"""

from collections import ChainMap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice, permutations
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from snn_tsa.capture.sandbox import (
    ARGUMENTS_HINT,
    AXIS_HINT,
    TRIAL_SAMPLES,
    WHOLE_TRIAL,
    Layout,
    ModelFailed,
    Sandbox,
)
from snn_tsa.errors import InputError, SnnTsaError, UnsupportedModelError
from snn_tsa.tape.entries import Snapshot
from snn_tsa.tape.flow import Crossing, Flow
from snn_tsa.tape.layers import Series
from snn_tsa.tape.log import WIDE
from snn_tsa.tape.passes import inputs_of, reach
from snn_tsa.tape.responses import has_route
from snn_tsa.values.arguments import checked_axis
from snn_tsa.values.network.operations import Shape

PATIENCE = (3, 48, WHOLE_TRIAL)
"""After how many calls of one threshold a trial is stopped. A longer one follows if it has not shown enough."""
FEW_STEPS = 4
"""An input of `WIDE` cells or more is first tried on so many steps, since a layer may take them all at once."""
NO_ROUTE = (
    "No slope leads from the scores back to x, since a step on the way uses its values only as positions, as a latency "
    "code or an argmax does. Encode x before the model, or for spike times at the output pass readout='first-spike'."
)
TIME_FIRST_HINT = (
    "For one sample pass x[:, None]. For tokens [time, batch] pass x.T, and lambda x: model(x.T) as the model."
)
ALL_STEPS_HINT = (
    "If x is static and the model takes all steps at once, leave out steps= and pass a function as the model: "
    "lambda x: model(x.expand({steps}, *x.shape))."
)
FOLDED_HINT = (
    "If x has samples and steps together on axis 0, as Sinabs' Squeeze layers take them, pass x as [batch, time, ...] "
    "and a function as the model: lambda x: model(x.flatten(0, 1)).unflatten(0, x.shape[:2])."
)


class Place(NamedTuple):
    """The samples lie on `axis`. If they share it with something else, they are its "outer" or its "inner" part."""

    axis: int
    part: str = "all"

    def unfolded(self, shape: Shape, batch: int) -> tuple[Shape, int]:
        """`shape` with an axis for the samples alone, and that axis."""
        if self.part == "all":
            return shape, self.axis
        sizes = batch, shape[self.axis] // batch
        inner = self.part == "inner"
        return (*shape[: self.axis], *(sizes[::-1] if inner else sizes), *shape[self.axis + 1 :]), self.axis + inner


def places_in(shape: Shape, batch: int) -> list[Place]:
    """Where a tensor of this shape could hold its samples, the usual places first."""
    whole = [Place(axis) for axis, size in enumerate(shape) if size == batch and (batch > 1 or len(shape) > 1)]
    shared = [axis for axis, size in enumerate(shape) if not size % batch]
    return whole + [Place(axis, part) for axis in shared for part in ("outer", "inner")]


def series_at(snapshots: list[Snapshot], place: Place, batch: int, time: int | None = None) -> Series:
    """`snapshots` as a Series. They are one tensor for each step, unless the one tensor has an axis of `time`."""
    shape, axis = place.unfolded(tuple(snapshots[0].operand.shape), batch)
    shape += (1,) * (len(shape) == 1 + (time is not None))
    return (
        Series(snapshots, (len(snapshots), *shape), (0, axis + 1))
        if time is None
        else Series(snapshots, shape, (time, axis))
    )


class Samples:
    """Follows the samples of one run from the input `source` through the layers.

    Attributes:
        settled: What earlier runs have shown, by name: above all the Place of each layer and result.
        mixed: Whether some tensor's rows were seen to depend on each other.
    """

    mixed = False

    def __init__(self, flow: Flow, source: Series, batch: int, settled: dict[Any, Any], assumed: bool) -> None:
        """If the samples are `assumed` to stay apart, they are taken to lie in the most usual place."""
        self.flow = flow
        self.batch = batch
        self.settled = settled
        self._source = source
        self._assumed = assumed or batch == 1
        self._layers: dict[Crossing, Series] = {}

    def place_of(self, name: Any, options: dict[Place, Series], crossings: Sequence[Crossing] = ()) -> Place | None:
        """The Place among `options` at which the samples stay apart. For a layer, pass its `crossings`."""
        place = self.settled.get(name)
        if place not in options:
            place = next((each for each in options if self._assumed or self._apart(options[each], crossings)), None)
            if place is None and self.batch > 1:
                self.mixed |= bool(options or crossings)
                place = next((each for each in options if each.part == "all"), None)
            if place and self.batch > 1:
                self.settled[name] = place
        if place:
            self._layers |= dict.fromkeys(crossings, options[place])
        return place

    def _apart(self, series: Series, crossings: Sequence[Crossing]) -> bool:
        """Whether the last sample of `series` is connected to no other, in the input and in the layers so far."""
        known = ChainMap(dict.fromkeys(crossings, series), self._layers)
        seeds = series.last_sample(1)
        earlier = [snapshot for snapshot in self._source.snapshots if snapshot.position <= seeds[0][0].position]
        inputs, met = reach(self.flow, seeds, known.__contains__, earlier or self._source.snapshots)
        found = [self._source.gather(inputs), *(known[crossing].gather([cells]) for crossing, cells in met.items())]
        return not any(strengths[:, :-1].any() for strengths in found)


class _Trial:
    """A short run on one `layout` of `x`, which is stopped after so many `calls` of one threshold.

    Attributes:
        sites: The crossings, by the line of code that made them.
        is_complete: Whether the model has kept nothing, so that more calls of it would show no more.
    """

    def __init__(self, sandbox: Sandbox, layout: Layout, inputs: np.ndarray, calls: int) -> None:
        self.layout = layout
        self.taped = sandbox.taped(layout, inputs, np.arange(inputs.shape[1]), calls=calls, watch_exits=True)
        self.flow = Flow(self.taped.tape.entries, getattr(torch, sandbox.dtype))
        self.is_complete = not sandbox.remembers
        self.inputs = inputs_of(self.flow)
        self.sites = list(self.flow.by_site.values())
        self.repeated = [crossings for crossings in self.sites if len(crossings) > 1]

    @property
    def shapes(self) -> list[torch.Size]:
        return [crossings[0].membrane.operand.shape[1:] for crossings in self.sites]

    @cached_property
    def steps(self) -> list[Tensor]:
        """For the first layer, how strongly its last neuron is connected to the latest input, step by step.

        A layer that is called again and again is preferred. Calls that draw on no input of their own are left out.
        """
        for sites in (self.repeated[:2], self.sites[:1]):
            stops = set(chain(*sites))
            for crossings in sites:
                each = (self._strengths(crossing, stops) for crossing in crossings[: PATIENCE[1]])
                if found := list(islice(filter(Tensor.any, each), 3)):
                    return found
        return []

    def _strengths(self, crossing: Crossing, stops: set[Crossing]) -> Tensor:
        """How strongly the last neuron is connected to the latest input. Its neighbours stand in if it is pruned."""
        cells = crossing.membrane.operand.zeros(self.flow.dtype)
        cells[(-1,) * (cells.ndim - 1)] = 1e-6
        cells[(-1,) * cells.ndim] = 1
        return reach(self.flow, [(crossing.membrane, cells)], stops.__contains__, self.inputs[-1:])[0][0].abs()

    def stays_apart(self, axis: int) -> bool:
        """Whether the last neuron draws on the last row of this axis of the input more than on any other."""
        if not self.steps:
            return True
        profile = self._profile(axis)
        return bool((profile[:-1] < 0.99 * profile[-1]).all())

    def mixes(self, axis: int) -> bool:
        """Whether the rows of an axis are neither apart, nor dropped but for the first."""
        return not self.stays_apart(axis) and bool(self._profile(axis)[-1])

    @cached_property
    def moving_axis(self) -> int | None:
        """The axis of the input along which a neuron's sources change most from call to call, if they do."""

        def move(axis: int) -> Any:
            first = self._profile(axis, 0)
            last = self._profile(axis)
            return np.inf if ((first > 0) != (last > 0)).any() else (first - last).abs().max()

        axis = max(range(self.steps[0].ndim), key=move) if len(self.steps) > 1 else None
        return axis if axis is not None and move(axis) > 1e-3 else None

    def remembers(self) -> bool:
        """Whether the last of several calls of the model depends on the input of the first."""
        membranes = [crossings[-1].membrane for crossings in self.sites]
        return len(self.inputs) > 1 and has_route(self.flow, membranes, self.inputs[:1])

    def own_states(self) -> int:
        """How many results follow from their own last values. A state does, if it went to its own argument."""
        return sum(has_route(self.flow, each[-1:], [each[-2]], through_spikes=False) for each in self.taped.results)

    def _profile(self, axis: int, step: int = -1) -> Tensor:
        """The share that each row of an axis has in one of the `steps`."""
        rows = self.steps[step].movedim(axis, 0)
        totals = rows.reshape(len(rows), -1).sum(1)
        return totals / totals.sum()


def find_layout(sandbox: Sandbox) -> Layout:
    """The layout that the user's options and the model's behaviour agree on."""
    x = sandbox.x
    options = sandbox.options
    if options.time_axis != "auto":
        axes = [checked_axis(x, options.time_axis, options.steps)]
    elif x.ndim < 2:
        raise InputError(f"x must be [time, batch, ...] or a static [batch, ...], but its shape is {x.shape}.")
    else:
        axes = [0, None] if x.ndim > 2 else [None]
    failures: list[SnnTsaError] = []
    without_spikes = None
    for batching in TRIAL_SAMPLES:
        readings = [Layout(axis, False, None, batching) for axis in axes]
        loopless = None if options.loop else _all_at_once(sandbox, readings, failures)
        if isinstance(loopless, Layout):  # The model has a loop after all.
            return loopless
        if options.loop is not False and (layout := _step_by_step(sandbox, readings, failures, loopless)):
            return layout
        if loopless:
            if layout := _without_a_loop(sandbox, loopless.layout):
                return layout
            if loopless.mixes(0):
                raise _most_telling(failures)  # Fewer samples would only hide that.
            if not loopless.sites:
                without_spikes = without_spikes or loopless.layout
    if without_spikes:
        return without_spikes  # Reading that model will say so.
    failure = _most_telling(failures)
    if options.steps and isinstance(failure, ModelFailed) and AXIS_HINT in str(failure):
        failure.args = (f"{failure} {ALL_STEPS_HINT.format(steps=options.steps)}",)
    raise failure


def _without_a_loop(sandbox: Sandbox, layout: Layout) -> Layout | None:
    """A call that shows no loop is right for an input of one step."""
    x = sandbox.x
    single = [axis for axis in range(x.ndim - 1) if x.shape[axis] == 1 and x.ndim > 2]
    given = sandbox.options.time_axis != "auto"
    axis = layout.time_axis if given else min(single, default=None)
    if axis in single or (given and sandbox.options.loop is False):
        return layout.along(axis, x)
    return None


def _most_telling(failures: list[SnnTsaError]) -> SnnTsaError:
    """Our own finding comes first, and then an error of the model that is not about the shape of a trial."""
    failures = failures or [InputError("The model has no loop over time of its own, so loop=False does not suit it.")]
    return min(failures, key=lambda error: (isinstance(error, ModelFailed), AXIS_HINT in str(error)))


def _tried(sandbox: Sandbox, layout: Layout, failures: list[SnnTsaError]) -> _Trial | None:
    """The trial of a layout, or None if the model fails on it."""
    try:
        return _trial(sandbox, layout)
    except ModelFailed as error:
        failures.insert(len(failures) * (layout.batching != "whole"), error)  # That one was on x as it was given.
        return None


def _trial(sandbox: Sandbox, layout: Layout) -> _Trial:
    """The shortest run that shows several steps, or else a whole one."""
    inputs = sandbox.inputs(layout, slice(TRIAL_SAMPLES[layout.batching]))
    if layout.stepwise:
        inputs = inputs[np.arange(layout.steps or 1) % len(inputs)]
    elif layout.time_axis == 0 and len(inputs) == 1 and sandbox.options.time_axis == "auto":
        inputs = inputs.repeat(PATIENCE[0], 0)  # One step would not show a loop.
    elif layout.time_axis == 0 and inputs[FEW_STEPS:].size >= WIDE:
        with suppress(ModelFailed):  # The model may take only its own number of steps.
            trial = _Trial(sandbox, layout, inputs[:FEW_STEPS], PATIENCE[0])
            if trial.moving_axis == 0 and trial.stays_apart(1):
                return trial
    for calls in PATIENCE[1:] if layout.stepwise else PATIENCE:
        trial = _Trial(sandbox, layout, inputs, calls)
        if not trial.taped.tape.stopped or len(trial.steps) > 1:
            break
    return trial


def _all_at_once(sandbox: Sandbox, readings: list[Layout], failures: list[SnnTsaError]) -> Layout | _Trial | None:
    """The layout in which one call takes all of `x`, or else a trial in which the model shows no loop over time."""
    x = sandbox.x
    given = sandbox.options.time_axis != "auto"
    loopless = None
    unreached = False
    for layout in readings:
        if (trial := _tried(sandbox, layout, failures)) is None:
            continue
        if not trial.steps and trial.repeated:
            unreached = True
            continue
        axis = trial.moving_axis
        if axis is None and x.ndim > 2 and trial.mixes(0) and trial.stays_apart(1):
            axis = 0  # A layer takes all steps at once.
        if axis is None and len(trial.steps) < 2:
            loopless = trial
            if trial.steps and not trial.mixes(1):
                break  # Both axes stay apart, so the model takes them both for samples.
            continue
        if x.ndim == 2:
            if axis == 0:
                raise InputError(
                    f"The model loops over axis 0 of x {x.shape}, which leaves no batch axis. {TIME_FIRST_HINT}"
                )
            axis = None
        if given:
            if axis == 0 if layout.time_axis is None else axis not in (None, layout.time_axis):
                raise InputError(
                    f"time_axis is {layout.time_axis}, but the model takes its steps along axis {axis} of x {x.shape}."
                )
            axis = layout.time_axis
        if (axis == 0) != (layout.time_axis == 0):
            continue  # The trial was cut along another axis than that of the samples.
        if axis == 0 and trial.mixes(1) and not given:
            if len(x) == 1:
                continue
            raise InputError(
                f"The model takes its steps along axis 0 of x {x.shape} and mixes the rows of axis 1, so neither holds "
                f"samples. For one sample pass x[:, None]. {FOLDED_HINT}"
            )
        samples_axis = 1 if axis == 0 else 0
        if trial.stays_apart(samples_axis) or trial.mixes(samples_axis):
            return layout.along(axis, x)
    if unreached:
        raise UnsupportedModelError(NO_ROUTE)
    return loopless


def _step_by_step(
    sandbox: Sandbox, readings: list[Layout], failures: list[SnnTsaError], loopless: _Trial | None
) -> Layout | None:
    """The layout in which each call takes one step. Time is first, unless the model takes `x` only as a static input.

    A `loopless` trial on a static input may spare another.
    """

    def one_step(reading: Layout) -> _Trial | None:
        """A few calls on one step each, if the model takes them without a loop and keeps their rows apart."""
        layout = replace(reading, stepwise=True, steps=2)
        is_at_hand = loopless and loopless.layout == reading and reading.time_axis is None and loopless.is_complete
        trial = loopless if is_at_hand and not names else _tried(sandbox, layout, failures)
        if trial and not trial.sites:  # A layer may fire before it takes its input.
            trial = _trial(sandbox, replace(layout, steps=5))
        if trial and (len(trial.steps) > 1 or trial.mixes(0)):
            failures.append(InputError(f"The model seems to loop over time by itself, or to mix its rows. {AXIS_HINT}"))
            return None
        return trial if trial and trial.stays_apart(0) else None

    x = sandbox.x
    steps = sandbox.options.steps
    names = sandbox.possible_state()
    trial = one_step(readings[0])
    if len(readings) > 1 and (trial is None or x.ndim == 4 or steps):
        static = one_step(readings[1])
        if static and static.sites and (trial is None or static.shapes == trial.shapes):
            if trial and not steps:
                raise InputError(
                    f"The model takes one step a call, and x of shape {x.shape} can be read in two ways. For "
                    f"{len(x)} static samples pass time_axis=None and steps=, the number of steps to show each for. "
                    f"For {len(x)} steps of a batch of {x.shape[1]} pass time_axis=0."
                )
            trial = static
    if trial is None:
        return None
    layout = trial.layout
    if names and not trial.remembers():
        orders = permutations(names) if len(names) < 4 else [names]
        trial = max((_trial(sandbox, replace(layout, state=order)) for order in orders), key=_Trial.own_states)
        layout = trial.layout
        has_several_steps = steps > 1 if steps else layout.time_axis is not None
        if has_several_steps and not trial.remembers():
            raise InputError(f"The model's neurons start afresh at each call. {ARGUMENTS_HINT}")
    if layout.time_axis is not None:
        return layout.along(layout.time_axis, x)
    if not steps and trial.remembers():
        raise InputError(
            f"The model has no loop over time of its own, so a static x of shape {x.shape} needs steps=, the number "
            "of steps to show it for. If x is the steps of one sample, pass x[:, None]."
        )
    return replace(layout, steps=steps or 1, stepwise=bool(steps))
