"""Find how a model takes its input, from what it does with a small part of that input in its first steps.

A model has its own loop if one line of its code applies a threshold again and again, each time to something new from
the input. The axis of `x` along which that something moves is time. If it does not move, the input is static.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from snn_tsa.capture.driver import AXIS_HINT, STATE_HINT, TRIAL_SAMPLES, Driver, Layout, ModelFailed
from snn_tsa.capture.neurons import WHOLE_SEQUENCE, kind_of, log_rounding
from snn_tsa.errors import InputError, SnnTsaError, UnsupportedModelError, check_cells
from snn_tsa.tape.flow import Crossing, Flow
from snn_tsa.tape.layers import has_batch_axis
from snn_tsa.tape.log import Stopped, Tape
from snn_tsa.tape.passes import reach
from snn_tsa.values.arguments import checked_axis

PROBED_STEPS, PATIENT_STEPS = 3, 40
"""How many steps a probe runs, and how many if no input has reached a layer by then."""
NO_SPIKES = (
    "The model has no spiking layer: nothing that depends on x is held against a threshold and passed on. If x is "
    "encoded by way of NumPy or Python, do that before the model."
)

NO_ROUTE = (
    "No slope leads from the scores back to x, since a step on the way uses its values only as positions, as an "
    "embedding, a latency code or an argmax does. Encode x before the model, or for spike times at the output pass "
    "readout='first-spike'."
)


class _Loop(NamedTuple):
    """A model's own loop, which moves along this `axis` of `x`, or with None over a static input."""

    axis: int | None


@dataclass(frozen=True)
class _Probe:
    """The crossings of a short run, by the line of code that made them. It is `stopped` after so many `calls`."""

    flow: Flow
    sites: list[list[Crossing]]
    inputs: np.ndarray
    calls: int
    stopped: bool

    @property
    def rows(self) -> int:
        return self.inputs.shape[1]

    def strengths(self, crossing: Crossing, index: tuple[int, ...] = (0,), *, whole: bool = False) -> list[Tensor]:
        """How strongly the membranes at `index` are connected to each input. Unless it is `whole`, that is a row."""
        cells = torch.zeros_like(crossing.membrane.operand.values, dtype=torch.float64)
        cells[index if whole else index[: cells.ndim - 1]] = 1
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
    failures: list[SnnTsaError] = []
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


def _own_loop(driver: Driver, failures: list[SnnTsaError]) -> Layout | None:
    x, (guess, given), errors = driver.x, _first_guess(driver), list[ModelFailed]()
    trials = [Layout(axis, False, None) for axis in dict.fromkeys([guess] if given else [guess, None])]
    loopless: list[_Probe] = []
    for trial, probe in _probes(driver, trials, errors, lambda: bool(loopless)):
        # A probe that was cut along time may be too short to show a loop, or to move.
        may_be_short = not given and trial.time_axis == 0 and probe.rows < x.shape[1]
        if (loop := _loop_in(driver, trial, probe)) is None:
            loopless.append(probe)
            continue
        axis = loop.axis
        if axis == 0 and x.ndim == 2:
            raise InputError(
                f"The model loops over axis 0 of x {x.shape}, which leaves no batch axis. Pass x[:, None]."
            )
        axis = axis if x.ndim > 2 else None
        if given and (axis == 0 if guess is None else axis not in (None, guess)):
            raise InputError(f"time_axis is {guess}, but the model takes its steps along axis {axis} of x {x.shape}.")
        if axis is None and may_be_short:
            continue
        if axis is None and not given and x.ndim > 2 and len(x) == 1 and _loops_along(driver, 0):
            axis = 0
        axis = guess if given else axis
        return Layout(axis, False, None if axis is None else x.shape[axis])
    if loopless and not any(probe.sites for probe in loopless):
        failures.append(UnsupportedModelError(NO_SPIKES))  # Unless it takes a few calls to get to them.
    elif loopless and all(
        len(c) > 1 and not probe.strengths(c[-1])[0].any() for probe in loopless for c in probe.sites[:1]
    ):
        failures.append(UnsupportedModelError(NO_ROUTE))
    if loopless:
        return _without_a_loop(driver, failures)
    failures += errors[-1:] if errors else [InputError(f"The model's loop does not suit x {x.shape}. {AXIS_HINT}")]
    return None


def _without_a_loop(driver: Driver, failures: list[SnnTsaError]) -> Layout | None:
    """A model that showed no loop may have one all the same, if its input has a single step."""
    x, options, (guess, given) = driver.x, driver.options, _first_guess(driver)
    if options.loop is False and given and guess is not None:
        return Layout(guess, False, x.shape[guess])
    axes = [guess] if given else list(range(x.ndim - 1))
    single = [axis for axis in axes if axis is not None and x.ndim > 2 and x.shape[axis] == 1]
    if single and options.steps in (None, 1):
        if (axis := next((axis for axis in single if _loops_along(driver, axis)), None)) is not None:
            return Layout(axis, False, 1)
        if not _runs_step_by_step(driver, single[0]):
            return Layout(single[0], False, 1)
    if options.loop is False:
        failures.append(InputError("The model has no loop over time of its own, so loop=False does not suit it."))
    return None


def _loops_along(driver: Driver, axis: int) -> bool:
    """Whether the model takes steps along an `axis` of length 1, once that is made longer."""
    longer = Driver(driver.model, driver.x.repeat(PROBED_STEPS, axis), driver.options)
    for trial, probe in _probes(longer, [Layout(axis, False, None)], []):
        return _loop_in(longer, trial, probe) == _Loop(axis)
    return False


def _runs_step_by_step(driver: Driver, axis: int) -> bool:
    return any(_step_probe(driver, time_axis, []) for time_axis in (axis, None))


def _loop_in(driver: Driver, trial: Layout, probe: _Probe) -> _Loop | None:
    """The model's own loop over time, if the `probe` shows one. A layer may also take all steps at once."""
    modules = dict(driver.model.named_modules())
    for crossings in probe.sites:
        first, last = crossings[0], crossings[-1]
        if any(kind_of(modules[name]) in WHOLE_SEQUENCE for name in first.call.modules):
            later = min(len(first.membrane.operand.place), PROBED_STEPS) - 1
            return _Loop(_moving_axis(probe.strengths(first, (0, 0))[0], probe.strengths(first, (later, 0))[0]))
        if first is not last and (strengths := probe.strengths(last)[0]).any():
            reached = (found for crossing in crossings[:-1] if (found := probe.strengths(crossing)[0]).any())
            if (earliest := next(reached, None)) is not None:
                return _Loop(_moving_axis(earliest, strengths))
    if probe.stopped and probe.calls < PATIENT_STEPS:
        return _loop_in(driver, trial, _probe(driver, trial, probe.inputs, PATIENT_STEPS))  # The input comes late.
    if trial.time_axis == 0 and probe.rows > 1 and probe.sites and _sums_steps(probe):
        return _Loop(0)
    return None


def _sums_steps(probe: _Probe) -> bool:
    """Whether one neuron of the first layer draws on several places of axis 0 of `x`, but on only one of axis 1."""
    crossing = probe.sites[0][0]
    reached = probe.strengths(crossing, (-1,) * crossing.membrane.operand.place.ndim, whole=True)[0] != 0
    reached = reached.flatten(2).any(2)
    return bool(reached.any(1).sum() > 1 and reached.any(0).sum() == 1)


def _moving_axis(first: Tensor, later: Tensor) -> int | None:
    """The axis along which the connected cells have moved most, if they have moved at all."""

    def profile(strengths: Tensor, axis: int) -> Tensor:
        totals = strengths.abs().movedim(axis, 0).reshape(strengths.shape[axis], -1).sum(1)
        return totals / totals.sum().clamp_min(1e-300)

    moves = [float((profile(first, axis) - profile(later, axis)).abs().max()) for axis in range(first.ndim)]
    grown = [bool(((profile(first, axis) > 0) != (profile(later, axis) > 0)).any()) for axis in range(first.ndim)]
    if max(moves) > 1e-3:
        return max(range(first.ndim), key=lambda axis: (grown[axis], moves[axis]))
    # A sum over all steps is the same at each of them, but it leaves the samples apart.
    flat = [size > 1 and float(profile(later, axis).std()) < 1e-6 for axis, size in enumerate(later.shape[:2])]
    return 0 if later.ndim > 2 and flat == [True, False] and later.shape[1] > 1 else None


def _step_by_step(driver: Driver, failures: list[SnnTsaError]) -> Layout | None:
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
    for trial, probe in _probes(driver, [Layout(axis, True, 2)], errors):
        calls = 2 if probe.sites else PROBED_STEPS + 2  # A layer may fire before it takes its input.
        probe = probe if probe.sites else _probe(driver, replace(trial, steps=calls), probe.inputs)
        if not probe.sites:
            raise UnsupportedModelError(NO_SPIKES)
        places = [crossings[0].membrane.operand.place for crossings in probe.sites]
        batched = probe.rows == 1 or any(len(place) == probe.rows for place in places)
        if batched and not any(len(c) > calls and probe.strengths(c[1])[0].any() for c in probe.sites[:1]):
            return probe
        if not batched and places[0].ndim > 1 and len(places[0]) != 1:
            return None
    return None


def _probes(
    driver: Driver, trials: list[Layout], errors: list[ModelFailed], enough: Callable[[], bool] = lambda: False
) -> Iterator[tuple[Layout, _Probe]]:
    """Short runs that the model does not fail on: on two samples, and until that is `enough`, on all and on one."""
    tried = set()
    for batching, most in TRIAL_SAMPLES.items():
        if enough():
            return
        for trial in (replace(trial, batching=batching) for trial in trials):
            inputs = driver.inputs(trial)[:, :most]
            cut_axis = trial.time_axis == 0 if inputs.size < driver.x.size else None
            if (part := (cut_axis, inputs.size, batching == "whole" and bool(driver.options.forward_kwargs))) in tried:
                continue
            tried.add(part)
            try:
                yield trial, _probe(driver, trial, inputs)
            except ModelFailed as error:
                errors.append(error)


def _probe(driver: Driver, layout: Layout, inputs: np.ndarray, calls: int = PROBED_STEPS) -> _Probe:
    samples = np.arange(inputs.shape[1])

    def work() -> Tape:
        tape = Tape(calls=calls + 5 * layout.stepwise)
        log_rounding(driver.model, tape)
        with torch.inference_mode(False), torch.no_grad(), suppress(Stopped), tape.following(driver.model):
            driver.call_model(layout, inputs, samples, lambda x: tape.source("", "input", 0, x), layout.steps or 1)
        return tape

    tape = driver.run(work, layout, samples)
    flow, sites = Flow(tape.entries), defaultdict(list)
    for crossing in flow.crossings.values():
        sites[crossing.site].append(crossing)
    return _Probe(flow, list(sites.values()), inputs, calls, tape.stopped is not None)
