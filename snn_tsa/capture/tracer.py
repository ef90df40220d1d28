"""The Tracer, which turns a snnTorch model and an input into checked Recordings.

A short run on two samples under the tape shows the wiring. The real runs then need only the hooks on the neurons.
"""

from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from snn_tsa.capture.check import checked_recording
from snn_tsa.capture.driver import TRIAL_SAMPLES, Driver, Layout
from snn_tsa.capture.model import own_names, readout_for
from snn_tsa.capture.monitor import WIRING_STEPS, Monitor
from snn_tsa.capture.options import ReadoutOption
from snn_tsa.capture.outputs import Output
from snn_tsa.capture.refusal import UntraceableError
from snn_tsa.capture.tracing.outputs import by_tape, by_value, network_with, verify
from snn_tsa.capture.wiring import Wiring, check_calls, drawn_spikes, warn_if_rearranged
from snn_tsa.engine.tensors import one_thread
from snn_tsa.errors import warn
from snn_tsa.tape.exits import Exits, exit_that_matters
from snn_tsa.tape.log import Stopped
from snn_tsa.values.network import Network, State
from snn_tsa.values.recording import Recording

LIGHT_STEP = 1 << 20
"""The arithmetic in one step below which torch's threads spend more time waiting for each other than they save."""


class Tracer:
    """Records batches of one input. It looks for the wiring in the first `wiring_steps`, which bounds the delays.

    Attributes:
        output: The result that is the model's decision, once a batch has been recorded.
    """

    def __init__(self, driver: Driver, layout: Layout, wiring_steps: int = WIRING_STEPS) -> None:
        self._driver, self._layout, self._wiring_steps = driver, layout, wiring_steps
        self._inputs, self._readout = driver.inputs(layout), readout_for(driver.model, driver.options.readout)
        self._few = np.arange(self._inputs.shape[1])[: TRIAL_SAMPLES[layout.batching]]
        self._per_step = layout.stepwise and driver.options.scores is None
        self._network: Network | None = None
        self.output: Output | None = None
        self._wiring = self._taped(to_the_end=self._per_step)[1]
        self.draws = self._wiring.draws
        self.steps = layout.steps or self._count_steps()

    @property
    def cells(self) -> int:
        """The values that the hooks keep for one sample."""
        layers = self._wiring.layers.values()
        return self.steps * (int(np.prod(self._wiring.input_shape)) + sum(3 * layer.size for layer in layers))

    def record(self, samples: slice) -> Recording:
        driver, chosen = self._driver, np.arange(self._inputs.shape[1])[samples]
        weights = sum(parameter.numel() for parameter in driver.model.parameters())
        light = len(chosen) * (weights + 8 * self.cells // self.steps) < LIGHT_STEP
        with one_thread() if light else nullcontext():
            monitor, _ = self._watch(chosen, self.steps, taped=WIRING_STEPS * self.draws)
        check_calls(monitor, len(chosen), self.steps)
        network, first = self._network or self._settle(monitor), self._network is None
        assert self.output is not None
        given = self._inputs[:, samples]
        given = np.broadcast_to(given, (self.steps, *given.shape[1:]))
        recording = finished(network, self.output, monitor, self._layout, given, driver.device)
        if first:
            start = {name: state[:1] for name, state in recording.initial_state.items()}
            network = self._network = replace(network, initial_state=start)
        _require_common_start(recording.initial_state, network.initial_state)
        return replace(recording, network=network, initial_state=network.initial_state)

    def _count_steps(self) -> int:
        steps, given = self._watch(self._few, None, taped=0)[0].steps, self._driver.options.steps
        if given not in (None, steps):
            warn(f"steps={given} has no effect: the model's own loop runs {steps} steps.")
        return steps

    def _settle(self, monitor: Monitor) -> Network:
        """Find what the model returns. If that is no plain readout of a layer, the tape must run to the end."""
        wiring, output = self._wiring, None if self._per_step else by_value(monitor, self._wiring, self._readout)
        if output is None:
            monitor, wiring = self._first if self._per_step else self._taped(to_the_end=True)
            output = by_tape(monitor, wiring, self._readout)
        self.output, options, axis = output, self._driver.options, self._layout.time_axis
        found = (axis, self.steps, self._inputs.shape[1]) if options.time_axis == "auto" and axis != 0 else None
        return replace(described(monitor, wiring, output, self._readout), traced_on=found)

    def _taped(self, *, to_the_end: bool) -> tuple[Monitor, Wiring]:
        batch, steps = len(self._few), self._wiring_steps if self._per_step else self._layout.steps

        def watch(falsified: Any = None) -> tuple[Monitor, Exits]:
            return self._watch(self._few, steps, self._wiring_steps, not to_the_end, falsified)

        monitor, exits = watch()
        check_calls(monitor, batch, (steps or monitor.steps) if monitor.returned else None)
        if name := exit_that_matters(exits, lambda place: watch(place)[0].tape):
            raise UntraceableError(
                f"A value leaves torch by {name}() inside forward, and what follows depends on it. It differs from "
                "input to input."
            )
        shape = self._inputs.shape[2:]
        self._first = monitor, Wiring(monitor, self._layout, batch, shape, steps or monitor.steps, self._driver.dtype)
        return self._first

    def _watch(
        self, samples: np.ndarray, steps: int | None, taped: int, stop_when_wired: bool = False, falsified: Any = None
    ) -> tuple[Monitor, Exits]:
        """One run under the hooks. `steps` is how long it is expected to be, and how often a step model is called."""
        driver, layout = self._driver, self._layout
        inputs = self._inputs[:, samples[0] : samples[-1] + 1]

        def work() -> tuple[Monitor, Exits]:
            monitor = Monitor(driver.model, steps, taped=taped, stop_when_wired=stop_when_wired)
            monitor.batch, exits = len(samples), Exits(monitor.tape, falsified)
            with torch.no_grad(), monitor, suppress(Stopped), exits if taped else nullcontext():
                outputs = driver.call_model(layout, inputs, samples, monitor.passing, steps or 1)
                scores = driver.options.scores and driver.decided(layout, outputs, len(samples))
                monitor.returning(outputs[-1] if scores is None else scores, self._per_step)
            return monitor, exits

        return driver.run(work, layout, samples)


def described(monitor: Monitor, wiring: Wiring, output: Output, readout: ReadoutOption) -> Network:
    """The Network, with the readout and the names that the user or the model itself gives."""
    network = network_with(wiring, output, readout)
    warn_if_rearranged(monitor.tape)
    return replace(
        network,
        channels=own_names(monitor.model, "channels", (*network.input_shape, 1)[0]),
        classes=own_names(monitor.model, "classes", network.layers[network.output].size),
    )


def finished(
    network: Network, output: Output, monitor: Monitor, layout: Layout, given: np.ndarray, device: object
) -> Recording:
    """The checked Recording of a run that was given the input `given` [time, batch, ...]."""
    steps, batch, *shape = given.shape
    drawn = drawn_spikes(monitor.tape, layout, batch, tuple(shape))
    if drawn is not None and drawn.shape[:2] != (steps, batch):
        raise UntraceableError(f"The model drew spikes of shape {drawn.shape} for {steps} steps on a batch of {batch}.")
    recording = checked_recording(network, monitor, given if drawn is None else drawn, str(device))
    if monitor.returned:
        verify(output, monitor.returned, recording)
    return replace(recording, time_axis=layout.time_axis)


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
