"""Find how a model takes its input, from what it does with a small part of that input in its first steps.

A model has its own loop if one line of its code applies a threshold again and again, each time to something new from
the input. The axis of `x` along which that something moves is time. If it does not move, the input is static.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from snn_tsa.capture.driver import AXIS_HINT, STATE_HINT, Driver, Layout, ModelFailed
from snn_tsa.capture.neurons import WHOLE_SEQUENCE, kind_of, log_rounding
from snn_tsa.errors import InputError, UnsupportedModelError, check_cells
from snn_tsa.tape.flow import Crossing, Flow
from snn_tsa.tape.layers import has_batch_axis
from snn_tsa.tape.log import Stopped, Tape
from snn_tsa.tape.passes import reach
from snn_tsa.values.arguments import checked_axis

PROBED_STEPS = 3
NO_SPIKES = (
    "The model has no spiking layer: nothing that depends on x is held against a threshold and passed on. If x is "
    "encoded by way of NumPy or Python, do that before the model."
)


@dataclass(frozen=True)
class _Probe:
    """The crossings of a short run, by the line of code that made them."""

    flow: Flow
    sites: list[list[Crossing]]
    rows: int

    def strengths(self, crossing: Crossing, index: tuple[int, ...] = (0,)) -> list[Tensor]:
        """How strongly the first sample's membranes in `crossing` are connected to each input."""
        cells = torch.zeros_like(crossing.membrane.operand.values, dtype=torch.float64)
        cells[index[: cells.ndim - 1]] = 1
        return reach(self.flow, [(crossing.membrane, cells)], lambda other: other.site == crossing.site)[0]

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shape of one sample in each layer."""
        shapes = (crossings[0].membrane.operand.place.shape for crossings in self.sites)
        return [tuple(shape[has_batch_axis(shape, self.rows) :]) for shape in shapes]


def find_layout(driver: Driver) -> Layout:
    """The layout that the user's options and the model's behaviour agree on."""
    x, options = driver.x, driver.options
    if options.time_axis != "auto":
        checked_axis(x, options.time_axis, options.steps)
    elif x.ndim < 2:
        raise InputError(f"x must be [time, batch, ...] or a static [batch, ...], but its shape is {x.shape}.")
    failures: list[InputError] = []
    layout = None if options.loop else _own_loop(driver, failures)
    layout = layout or (None if options.loop is False else _step_by_step(driver, failures))
    if layout is None:
        failure = min(failures, key=lambda error: isinstance(error, ModelFailed))
        others = [error.__cause__ for error in failures[::-1] if isinstance(error, ModelFailed)]
        if isinstance(failure, ModelFailed) and str(others[0]) != str(failure.__cause__):
            raise ModelFailed(f"{failure} Called another way, it failed too: {others[0]}") from failure.__cause__
        raise failure
    checked_axis(x, layout.time_axis, options.steps)
    check_cells((layout.steps or 1) * driver.inputs(layout)[0].size, f"Showing x for {layout.steps or 1:,} steps")
    return layout


def _first_guess(driver: Driver) -> tuple[int | None, bool]:
    """The user's time axis, or else snnTorch's convention, and whether the user gave it."""
    axis = driver.options.time_axis
    if isinstance(axis, str):
        return 0 if driver.x.ndim > 2 else None, False
    return None if axis is None else int(axis) % driver.x.ndim, True


def _own_loop(driver: Driver, failures: list[InputError]) -> Layout | None:
    x, (guess, given), errors = driver.x, _first_guess(driver), list[ModelFailed]()
    trials = [Layout(axis, False, None) for axis in dict.fromkeys([guess] if given else [guess, None])]
    for trial, probe in _probes(driver, trials, errors):
        if not probe.sites:
            raise UnsupportedModelError(NO_SPIKES)
        if (first_and_later := _loop_in(driver, probe)) is None:
            return _without_a_loop(driver, failures)
        axis = _moving_axis(*first_and_later)
        if axis == 0 and x.ndim == 2:
            raise InputError(
                f"The model loops over axis 0 of x {x.shape}, which leaves no batch axis. Pass x[:, None]."
            )
        axis = axis if x.ndim > 2 else None
        if given and (axis == 0 if guess is None else axis not in (None, guess)):
            raise InputError(f"time_axis is {guess}, but the model takes its steps along axis {axis} of x {x.shape}.")
        if not given and axis is None and trial.time_axis == 0 and probe.rows < x.shape[1]:
            continue  # The probe may have been cut along time, and too short to move.
        axis = guess if given else axis
        return Layout(axis, False, None if axis is None else x.shape[axis])
    failures += errors[-1:] if errors else [InputError(f"The model's loop does not suit x {x.shape}. {AXIS_HINT}")]
    return None


def _without_a_loop(driver: Driver, failures: list[InputError]) -> Layout | None:
    """A model that showed no loop may have one all the same, if its input has a single step."""
    x, options, (guess, given) = driver.x, driver.options, _first_guess(driver)
    if options.loop is False and given and guess is not None:
        return Layout(guess, False, x.shape[guess])
    axes = [guess] if given else list(range(x.ndim - 1))
    single = next((axis for axis in axes if axis is not None and x.ndim > 2 and x.shape[axis] == 1), None)
    if single is not None and options.steps in (None, 1) and not _runs_step_by_step(driver, single):
        return Layout(single, False, 1)
    if options.loop is False:
        failures.append(InputError("The model has no loop over time of its own, so loop=False does not suit it."))
    return None


def _runs_step_by_step(driver: Driver, axis: int) -> bool:
    return any(_step_probe(driver, time_axis, []) for time_axis in (axis, None))


def _loop_in(driver: Driver, probe: _Probe) -> tuple[Tensor, Tensor] | None:
    """For a model with its own loop, how strongly a layer is connected to `x` at its first step, and at a later one."""
    modules = dict(driver.model.named_modules())
    for crossings in probe.sites:
        first, last = crossings[0], crossings[-1]
        if any(kind_of(modules[name]) in WHOLE_SEQUENCE for name in first.call.modules):
            steps = len(first.membrane.operand.place)
            return probe.strengths(first, (0, 0))[0], probe.strengths(first, (min(steps, PROBED_STEPS) - 1, 0))[0]
        if first is not last and (later := probe.strengths(last)[0]).any():
            return probe.strengths(first)[0], later
    return None


def _moving_axis(first: Tensor, later: Tensor) -> int | None:
    """The axis along which the connected cells have moved most, if they have moved at all."""

    def profile(strengths: Tensor, axis: int) -> Tensor:
        totals = strengths.movedim(axis, 0).reshape(strengths.shape[axis], -1).sum(1)
        return totals / totals.sum().clamp_min(1e-300)

    moves = [float((profile(first, axis) - profile(later, axis)).abs().max()) for axis in range(first.ndim)]
    if first.any() and max(moves) > 1e-3:
        return int(np.argmax(moves))
    if not first.any():  # The first step came before the input did, by a delay.
        others = [axis for axis in range(later.ndim) if later.shape[axis] > 1 and profile(later, axis).max() > 0.999]
        return next((axis for axis in others[::-1] if later.shape[axis] > 2), None)
    # A sum over all steps is the same at each of them, but it leaves the samples apart.
    flat = [size > 1 and float(profile(later, axis).std()) < 1e-6 for axis, size in enumerate(later.shape[:2])]
    return 0 if later.ndim > 2 and flat == [True, False] and later.shape[1] > 1 else None


def _step_by_step(driver: Driver, failures: list[InputError]) -> Layout | None:
    """Time is first by convention, unless the model can only take `x` as a static input."""
    x, (axis, given), steps, errors = driver.x, _first_guess(driver), driver.options.steps, list[ModelFailed]()
    probe = _step_probe(driver, axis, errors)
    if not given and axis == 0 and (probe is None or x.ndim == 4 or steps is not None):
        static = _step_probe(driver, None, errors)
        if static and (probe is None or static.shapes == probe.shapes):
            if probe and steps is None:
                raise InputError(
                    f"The model takes one step a call, and x of shape {x.shape} can be read in two ways. For "
                    f"{len(x)} static samples pass time_axis=None and steps=, the number of steps to show each for. "
                    f"For {len(x)} steps of a batch of {x.shape[1]} pass time_axis=0."
                )
            axis, probe = None, static
    if probe is None:
        loops = InputError(f"The model seems to loop over time by itself, or to have no batch axis. {AXIS_HINT}")
        failures += errors[:1] or [loops]
        return None
    stateless = not any(probe.strengths(crossings[-1])[0].any() for crossings in probe.sites)
    steps = x.shape[axis] if axis is not None else steps or (1 if stateless else None)
    if steps is None:
        raise InputError(
            f"The model has no loop over time of its own, so a static x of shape {x.shape} needs steps=, the number "
            "of steps to show it for. If x is the steps of one sample, pass x[:, None]."
        )
    if stateless and steps > 1 and driver.spare_arguments:
        raise InputError(f"The model's neurons start afresh at each call. {STATE_HINT}")
    return Layout(axis, True, steps)


def _step_probe(driver: Driver, axis: int | None, errors: list[ModelFailed]) -> _Probe | None:
    """Two calls on one step each, if the model takes them without a loop, and with the batch first."""
    for _, probe in _probes(driver, [Layout(axis, True, 2)], errors):
        if not probe.sites:
            raise UnsupportedModelError(NO_SPIKES)
        places = [crossings[0].membrane.operand.place for crossings in probe.sites]
        batched = probe.rows == 1 or any(len(place) == probe.rows for place in places)
        if batched and not any(len(c) > 2 and probe.strengths(c[1])[0].any() for c in probe.sites[:1]):
            return probe
        if not batched and places[0].ndim > 1 and len(places[0]) != 1:
            return None
    return None


def _probes(driver: Driver, trials: list[Layout], errors: list[ModelFailed]) -> Iterator[tuple[Layout, _Probe]]:
    """Short runs that the model does not fail on: on two samples, on all, and on one."""
    tried = set()
    for batching, most in (("any", 2), ("whole", None), ("single", 1)):
        for trial in (replace(trial, batching=batching) for trial in trials):  # type: ignore[arg-type]
            inputs = driver.inputs(trial)[:, :most]
            cut_axis = trial.time_axis == 0 if inputs.size < driver.x.size else None
            if (part := (cut_axis, inputs.size, batching == "whole" and bool(driver.options.forward_kwargs))) in tried:
                continue
            tried.add(part)
            try:
                yield trial, _probe(driver, trial, inputs)
            except ModelFailed as error:
                errors.append(error)


def _probe(driver: Driver, layout: Layout, inputs: np.ndarray) -> _Probe:
    samples = np.arange(inputs.shape[1])

    def work() -> Tape:
        tape = Tape(calls=PROBED_STEPS + 5 * layout.stepwise)
        log_rounding(driver.model, tape)
        with torch.inference_mode(False), torch.no_grad(), suppress(Stopped), tape.following(driver.model):
            driver.call_model(layout, inputs, samples, lambda x: tape.source("", "input", 0, x), 2)
        return tape

    flow, sites = Flow(driver.run(work, layout, samples).entries), defaultdict(list)
    for crossing in flow.crossings.values():
        sites[crossing.site].append(crossing)
    return _Probe(flow, list(sites.values()), len(samples))
