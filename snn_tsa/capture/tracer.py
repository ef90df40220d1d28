"""From a torch module and an input to checked Recordings.

A short run on two samples under the tape shows the wiring. The real runs then need only the hooks.
"""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from snn_tsa.capture.check import checked_recording
from snn_tsa.capture.driver import Driver, ModelFailed
from snn_tsa.capture.hooks import WIRING_STEPS, Watch
from snn_tsa.capture.model import own_names, readout_for
from snn_tsa.capture.outputs import by_tape, by_value, network_with, verify
from snn_tsa.capture.readout_names import Readout
from snn_tsa.capture.refusal import UntraceableError
from snn_tsa.capture.results import Ending
from snn_tsa.capture.wiring import Feed, Wiring, check_calls, drawn_spikes
from snn_tsa.engine.tensors import one_thread
from snn_tsa.errors import InputError, SnnTsaError, warn
from snn_tsa.values.arguments import time_first
from snn_tsa.values.network import Network, State
from snn_tsa.values.recording import Recording

LIGHT_STEP = 1 << 20
"""The arithmetic in one step below which torch's threads spend more time waiting for each other than they save."""


class Tracer:
    """Records batches of one input. `fixed_batch` says that the model takes only the whole batch at once."""

    def __init__(self, driver: Driver, readout: Readout) -> None:
        self.driver, self._readout = driver, readout_for(driver.model, readout)
        self._settled: tuple[Network, Ending] | None = None
        self._few = slice(0, 2)
        try:
            self.stepwise, self._wiring = self._probe()
        except InputError:
            if driver.batch <= 2:
                raise
            self._few = slice(0, driver.batch)
            self.stepwise, self._wiring = self._probe()
        self.fixed_batch = self._few.stop > 2
        own_loop = driver.calling.time_axis is None and not self.stepwise
        self.steps = None if own_loop else driver.steps
        """The number of steps, unless only the model's own loop knows it and has not run yet."""

    @property
    def cells_per_step(self) -> int:
        """The values that the hooks keep for one sample at one step."""
        return int(np.prod(self._wiring.input_shape)) + sum(3 * layer.size for layer in self._wiring.layers.values())

    def count_steps(self) -> int:
        if self.steps is None:
            self.steps = self.driver.watch(self._few, False, steps=None, taped=False).steps
            if self.driver.steps not in (None, self.steps):
                warn(f"steps={self.driver.steps} has no effect: the model's own loop runs {self.steps} steps.")
        return self.steps

    def record(self, samples: slice) -> Recording:
        driver, feed = self.driver, self.driver.feed(samples, self.stepwise)
        weights = sum(parameter.numel() for parameter in driver.model.parameters())
        light = feed.batch * (weights + 8 * self.cells_per_step) < LIGHT_STEP
        with one_thread() if light else nullcontext():
            watch = driver.watch(samples, self.stepwise, steps=self.count_steps(), taped=self._wiring.draws)
        check_calls(watch, feed, self.steps)
        first = self._settled is None
        network, ending = self._settled or self._settle(watch)
        given = time_first(driver.part(samples), feed.time_axis, self.steps)
        recording = finished(network, ending, watch, feed, given, driver.device)
        if first:
            start = {name: state[:1] for name, state in recording.initial_state.items()}
            network = replace(network, initial_state=start)
            self._settled = network, ending
        _require_common_start(recording.initial_state, network.initial_state)
        return replace(recording, network=network, initial_state=network.initial_state)

    def _settle(self, watch: Watch) -> tuple[Network, Ending]:
        wiring, ending = self._wiring, None if self.stepwise else by_value(watch, self._wiring, False)
        if ending is None:
            watch, wiring = self._taped(self.stepwise, stop_when_wired=False)
            ending = by_tape(watch, wiring, self.stepwise, self._readout)
        return described(watch, wiring, ending, self._readout), ending

    def _probe(self) -> tuple[bool, Wiring]:
        """Find out whether the model wants one step a call, from how often its neurons are called."""
        driver, loop = self.driver, self.driver.calling.loop
        errors: list[SnnTsaError] = []
        for stepwise in [loop] if loop is not None else [True, False] if driver.steps == 1 else [False, True]:
            try:
                return stepwise, self._taped(stepwise, stop_when_wired=not stepwise)[1]
            except InputError as error:
                errors.append(error)
        if all(isinstance(error, ModelFailed) for error in errors):
            raise errors[0] if len(errors) == 1 else _both_failed(errors)
        raise min(errors, key=lambda error: (isinstance(error, _NoLoop), isinstance(error, ModelFailed)))

    def _taped(self, stepwise: bool, *, stop_when_wired: bool) -> tuple[Watch, Wiring]:
        driver, feed = self.driver, self.driver.feed(self._few, stepwise)
        static = feed.time_axis is None
        if stepwise and driver.steps is None:
            raise _NoLoop("The model has no loop over time of its own, so a static x needs steps=.")
        steps = WIRING_STEPS if stepwise else None if static else driver.steps
        watch = driver.watch(self._few, stepwise, steps=steps, taped=True, stop_when_wired=stop_when_wired)
        if not stepwise and watch.returned and not watch.problem and _ran_one_step(watch, driver):
            need = "a static x needs steps=" if driver.steps is None else "loop=False does not suit it"
            raise _NoLoop(f"The model has no loop over time of its own, so {need}.")
        check_calls(watch, feed, (steps or watch.steps) if watch.returned else None)
        try:
            return watch, Wiring(watch, feed, steps or watch.steps, driver.dtype)
        except UntraceableError:
            if watch.returned is None:  # A wrong number of calls is the likelier cause, and needs a whole run.
                whole = driver.watch(self._few, stepwise, steps=steps, taped=False)
                check_calls(whole, feed, steps or whole.steps)
            raise


class _NoLoop(InputError):
    """The model has no loop over time."""


def _ran_one_step(watch: Watch, driver: Driver) -> bool:
    """A step model calls each neuron once, or twice if it shares one between layers."""
    counts = {len(seen.spikes) for seen in watch.seen.values()}
    if driver.calling.time_axis is None:
        return 1 in counts and driver.steps != 1
    return bool(counts) and min(counts) <= 2 and min(counts) != driver.steps


def _both_failed(errors: list[SnnTsaError]) -> InputError:
    first, second = errors
    error = ModelFailed(f"{first} Called the other way, it failed too: {second.__cause__}")
    error.__cause__ = first.__cause__
    return error


def described(watch: Watch, wiring: Wiring, ending: Ending, readout: Readout) -> Network:
    """The Network, with the readout and the names that the user or the model itself gives."""
    network = network_with(wiring, ending, readout)
    return replace(
        network,
        channels=own_names(watch.model, "channels", (*network.input_shape, 1)[0]),
        classes=own_names(watch.model, "classes", network.layers[network.output].size),
    )


def finished(
    network: Network, ending: Ending, watch: Watch, feed: Feed, given: np.ndarray, device: object
) -> Recording:
    """The checked Recording of a run that was given the input `given` [time, batch, ...]."""
    drawn = drawn_spikes(watch, feed)
    if drawn is not None and drawn.shape[:2] != given.shape[:2]:
        raise UntraceableError(
            f"The model drew spikes of shape {drawn.shape} for {len(given)} steps on a batch of {feed.batch}."
        )
    recording = checked_recording(network, watch, given if drawn is None else drawn, str(device))
    if watch.returned:
        verify(ending, watch.returned, recording, feed.stepwise)
    return replace(recording, time_axis=feed.time_axis)


def _require_common_start(seen: dict[str, State], common: dict[str, State]) -> None:
    for name in seen.keys() | common.keys():
        if (
            name not in seen
            or name not in common
            or not all(
                np.allclose(a, b, rtol=1e-4, atol=1e-5 * np.abs(b).max())
                for a, b in zip(seen[name].parts, common[name].parts, strict=True)
            )
        ):
            raise UntraceableError(
                f"Layer {name!r} starts from a different state for each sample, one that is random or computed "
                "from the input. A Recorder can watch a run from any state."
            )
