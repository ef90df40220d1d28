"""Find how a model takes its input, from what it does with a small part of that input in its first steps.

There is one rule. The samples lie along the axis whose rows stay apart, and time along the axis on which a neuron
moves from step to step. A reading of `x` is tried by running it, and is taken if the run bears it out.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, permutations

import numpy as np
import torch
from torch import Tensor

from snn_tsa.capture.driver import (
    ARGUMENTS_HINT,
    AXIS_HINT,
    TRIAL_SAMPLES,
    Batching,
    Driver,
    Layout,
    ModelFailed,
    Taped,
)
from snn_tsa.errors import InputError, SnnTsaError, UnsupportedModelError, check_cells
from snn_tsa.tape.flow import Crossing, Flow
from snn_tsa.tape.passes import inputs_of, reach
from snn_tsa.values.arguments import checked_axis

PATIENCE = (3, 48, 10**9)
"""After how many calls of one threshold a trial is stopped. A longer one follows if it has not shown enough."""
NO_ROUTE = (
    "No slope leads from the scores back to x, since a step on the way uses its values only as positions, as a latency "
    "code or an argmax does. Encode x before the model, or for spike times at the output pass readout='first-spike'."
)
TIME_FIRST_HINT = (
    "For one sample pass x[:, None]. For tokens [time, batch] pass x.T, and lambda x: model(x.T) as the model."
)
FOLDED_HINT = (
    "If x has samples and steps together on axis 0, as Sinabs' Squeeze layers take them, pass x as [batch, time, ...] "
    "and a function as the model: lambda x: model(x.flatten(0, 1)).unflatten(0, x.shape[:2])."
)


@dataclass(frozen=True)
class _Trial:
    """A short run on one reading of `x`."""

    taped: Taped
    flow: Flow

    @cached_property
    def sites(self) -> list[list[Crossing]]:
        """The crossings, by the line of code that made them."""
        found = defaultdict(list)
        for crossing in self.flow.crossings.values():
            found[crossing.site].append(crossing)
        return list(found.values())

    @property
    def shapes(self) -> list[torch.Size]:
        return [crossings[0].membrane.operand.place.shape[1:] for crossings in self.sites]

    @cached_property
    def steps(self) -> list[Tensor]:
        """For the first layer, how strongly its last neuron is connected to the latest input, step by step.

        A layer that is called again and again is preferred. Calls that draw on no input of their own are left out.
        """
        repeated = [crossings for crossings in self.sites if len(crossings) > 1]
        for sites in (repeated[:2], self.sites[:1]):
            stops = {crossing for crossings in sites for crossing in crossings}
            for crossings in sites:
                each = (self.strengths(crossing, stops) for crossing in crossings[: PATIENCE[1]])
                reached = (strengths for strengths in each if strengths.any())
                if found := list(islice(reached, 3)):
                    return found
        return []

    def strengths(self, crossing: Crossing, stops: set[Crossing], call: int = -1) -> Tensor:
        """How strongly the last neuron is connected to a `call`'s input. Its neighbours stand in if it is pruned."""
        cells = torch.zeros_like(crossing.membrane.operand.values, dtype=self.flow.dtype)
        cells[(-1,) * (cells.ndim - 1)] = 1e-6
        cells[(-1,) * cells.ndim] = 1
        source = inputs_of(self.flow)[call]
        return reach(self.flow, [(crossing.membrane, cells)], stops.__contains__, [source])[0][0].abs()

    def stays_apart(self, axis: int) -> bool:
        """Whether the last neuron draws on the last row of this axis of the input more than on any other."""
        profile = _profile(self.steps[-1], axis) if self.steps else torch.ones(1)
        return bool((profile[:-1] < 0.99 * profile[-1]).all())

    def mixes(self, axis: int) -> bool:
        """Whether the rows of an axis are neither apart, nor dropped but for the first."""
        return not self.stays_apart(axis) and bool(_profile(self.steps[-1], axis)[-1])

    @property
    def moving_axis(self) -> int | None:
        """The axis of the input along which a neuron's sources change most from call to call, if they do."""
        first, last = self.steps[0], self.steps[-1]
        profiles = [(_profile(first, axis), _profile(last, axis)) for axis in range(first.ndim)]
        grown = [axis for axis, (a, b) in enumerate(profiles) if ((a > 0) != (b > 0)).any()]
        moves = [float((a - b).abs().max()) for a, b in profiles]
        return grown[0] if grown else moves.index(max(moves)) if max(moves) > 1e-3 else None


def _profile(strengths: Tensor, axis: int) -> Tensor:
    """The share of `strengths` in each row of an axis."""
    totals = strengths.movedim(axis, 0).reshape(strengths.shape[axis], -1).sum(1)
    return totals / totals.sum()


def find_layout(driver: Driver) -> Layout:
    """The layout that the user's options and the model's behaviour agree on."""
    x, options = driver.x, driver.options
    if options.time_axis != "auto":
        axes = [checked_axis(x, options.time_axis, options.steps)]
    elif x.ndim < 2:
        raise InputError(f"x must be [time, batch, ...] or a static [batch, ...], but its shape is {x.shape}.")
    else:
        axes = [0, None] if x.ndim > 2 else [None]
    failures: list[SnnTsaError] = []
    silent = None
    for batching in TRIAL_SAMPLES:
        at_once, loopless = (None, None) if options.loop else _all_at_once(driver, axes, batching, failures)
        layout = None if loopless else at_once
        if not layout and options.loop is not False:
            layout = _step_by_step(driver, axes, batching, failures)
        if layout := layout or (at_once and _without_a_loop(driver, at_once)):
            break
        if loopless and loopless.mixes(0):
            raise _most_telling(failures)  # Fewer samples would only hide that.
        silent = silent or (at_once if loopless and not loopless.sites else None)
    else:
        if (layout := silent) is None:  # Reading a model without spikes will say so.
            raise _most_telling(failures)
    checked_axis(x, layout.time_axis, options.steps)
    check_cells((layout.steps or 1) * driver.inputs(layout)[0].size, f"Showing x for {layout.steps or 1:,} steps")
    return layout


def _without_a_loop(driver: Driver, layout: Layout) -> Layout | None:
    """A call that shows no loop is right for an input of one step."""
    x, options = driver.x, driver.options
    single = [axis for axis in range(x.ndim - 1) if x.shape[axis] == 1 and x.ndim > 2]
    given = options.time_axis != "auto"
    axis = layout.time_axis if given else next(iter(single), None)
    if axis in single or (given and options.loop is False):
        return replace(layout, time_axis=axis, steps=None if axis is None else x.shape[axis])
    return None


def _most_telling(failures: list[SnnTsaError]) -> SnnTsaError:
    """Our own finding comes first, and then an error of the model that is not about the shape of a trial."""
    failures = failures or [InputError("The model has no loop over time of its own, so loop=False does not suit it.")]
    failure = min(failures, key=lambda error: (isinstance(error, ModelFailed), AXIS_HINT in str(error)))
    other = failures[-1].__cause__
    if isinstance(failure, ModelFailed) and AXIS_HINT in str(failure) and str(other) != str(failure.__cause__):
        failure.args = (f"{failure} Called another way, it failed too: {other}",)
    return failure


def _tried(driver: Driver, layout: Layout, failures: list[SnnTsaError]) -> _Trial | None:
    try:
        return _trial(driver, layout)
    except ModelFailed as error:
        failures.insert(len(failures) * (layout.batching != "whole"), error)  # That one was on x as it was given.
        return None


def _trial(driver: Driver, layout: Layout) -> _Trial:
    inputs = driver.inputs(layout)[:, : TRIAL_SAMPLES[layout.batching]]
    if layout.stepwise:
        inputs = inputs[np.arange(layout.steps or 1) % len(inputs)]
    elif layout.time_axis == 0 and len(inputs) == 1 and driver.options.time_axis == "auto":
        inputs = inputs.repeat(PATIENCE[0], 0)  # One step would not show a loop.
    for calls in PATIENCE[layout.stepwise :]:
        taped = driver.taped(layout, inputs, np.arange(inputs.shape[1]), calls=calls, watch_exits=True)
        trial = _Trial(taped, Flow(taped.tape.entries, getattr(torch, driver.dtype)))
        if not taped.tape.stopped or len(trial.steps) > 1:
            break
    return trial


def _all_at_once(
    driver: Driver, axes: list[int | None], batching: Batching, failures: list[SnnTsaError]
) -> tuple[Layout | None, _Trial | None]:
    """The layout in which one call takes all of `x`. If the model shows no loop over time, the trial comes with it."""
    x, given = driver.x, driver.options.time_axis != "auto"
    loopless: tuple[Layout | None, _Trial | None] = None, None
    unreached = False
    for layout in (Layout(axis, False, None, batching) for axis in axes):
        if (trial := _tried(driver, layout, failures)) is None:
            continue
        if not trial.steps and any(len(crossings) > 1 for crossings in trial.sites):
            unreached = True
            continue
        axis = trial.moving_axis if trial.steps else None
        if axis is None and x.ndim > 2 and trial.mixes(0) and trial.stays_apart(1):
            axis = 0  # A layer takes all steps at once.
        if axis is None and len(trial.steps) < 2:
            loopless = layout, trial
            if trial.steps and not trial.mixes(1):
                break  # Both axes stay apart, so the model takes them both for samples.
            continue
        if axis == 0 and x.ndim == 2:
            raise InputError(
                f"The model loops over axis 0 of x {x.shape}, which leaves no batch axis. {TIME_FIRST_HINT}"
            )
        axis = axis if x.ndim > 2 else None
        if given and (axis == 0 if layout.time_axis is None else axis not in (None, layout.time_axis)):
            raise InputError(f"time_axis is {axes[0]}, but the model takes its steps along axis {axis} of x {x.shape}.")
        axis = layout.time_axis if given else axis
        if (axis == 0) != (layout.time_axis == 0):
            continue  # The trial was cut along another axis than that of the samples.
        if axis == 0 and trial.mixes(1) and not given:
            if len(x) == 1:
                continue
            raise InputError(
                f"The model takes its steps along axis 0 of x {x.shape} and mixes the rows of axis 1, so neither holds "
                f"samples. For one sample pass x[:, None]. {FOLDED_HINT}"
            )
        if trial.stays_apart(int(axis == 0)) or trial.mixes(int(axis == 0)):
            return replace(layout, time_axis=axis, steps=None if axis is None else x.shape[axis]), None
    if unreached:
        raise UnsupportedModelError(NO_ROUTE)
    return loopless


def _step_by_step(
    driver: Driver, axes: list[int | None], batching: Batching, failures: list[SnnTsaError]
) -> Layout | None:
    """Time is first by convention, unless the model can only take `x` as a static input."""
    x, steps = driver.x, driver.options.steps
    layout, trial = _one_step(driver, Layout(axes[0], True, 2, batching), failures)
    if len(axes) > 1 and (trial is None or x.ndim == 4 or steps is not None):
        static, other = _one_step(driver, Layout(None, True, 2, batching), failures)
        if other and other.sites and (trial is None or other.shapes == trial.shapes):
            if trial and steps is None:
                raise InputError(
                    f"The model takes one step a call, and x of shape {x.shape} can be read in two ways. For "
                    f"{len(x)} static samples pass time_axis=None and steps=, the number of steps to show each for. "
                    f"For {len(x)} steps of a batch of {x.shape[1]} pass time_axis=0."
                )
            layout, trial = static, other
    if trial is None:
        return None
    if (names := driver.possible_state()) and not _remembers(trial):
        orders = [replace(layout, state=order) for order in (permutations(names) if len(names) < 4 else [names])]
        layout = max(orders, key=lambda order: _own_states(_trial(driver, order))) if orders[1:] else orders[0]
        if not _remembers(trial := _trial(driver, layout)) and (steps or 1 + (layout.time_axis is not None)) > 1:
            raise InputError(f"The model's neurons start afresh at each call. {ARGUMENTS_HINT}")
    if layout.time_axis is not None:
        return replace(layout, steps=x.shape[layout.time_axis])
    if steps is None and _remembers(trial):
        raise InputError(
            f"The model has no loop over time of its own, so a static x of shape {x.shape} needs steps=, the number "
            "of steps to show it for. If x is the steps of one sample, pass x[:, None]."
        )
    return replace(layout, steps=steps or 1, stepwise=steps is not None)


def _own_states(trial: _Trial) -> int:
    """How many of a model's results follow from their own last values. A state does, if it went to its own argument."""
    each = ((marks[-2], marks[-1], torch.ones_like(marks[-1].operand.values)) for marks in trial.taped.results)
    return sum(bool(reach(trial.flow, [(new, ones)], lambda _: True, [old])[0][0].any()) for old, new, ones in each)


def _remembers(trial: _Trial) -> bool:
    """Whether the last call of a model depends on the input of the first."""
    return any(trial.strengths(crossings[-1], set(), 0).any() for crossings in trial.sites)


def _one_step(driver: Driver, layout: Layout, failures: list[SnnTsaError]) -> tuple[Layout, _Trial | None]:
    """A few calls on one step each, if the model takes them without a loop and keeps their rows apart."""
    trial = _tried(driver, layout, failures)
    if trial and not trial.sites:  # A layer may fire before it takes its input.
        trial = _trial(driver, layout := replace(layout, steps=5))
    if trial and (len(trial.steps) > 1 or trial.mixes(0)):
        failures.append(InputError(f"The model seems to loop over time by itself, or to mix its rows. {AXIS_HINT}"))
        return layout, None
    return layout, trial if trial and trial.stays_apart(0) else None
