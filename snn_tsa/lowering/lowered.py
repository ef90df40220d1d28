"""A model with its Network: the model runs each batch, and the Network then stands for its operations."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy.special import expit, log_softmax, softmax

from snn_tsa.capture.driver import TRIAL_SAMPLES, Driver, Layout
from snn_tsa.capture.model import own_names
from snn_tsa.capture.reader import Reader
from snn_tsa.capture.samples import Place, places_in, series_at
from snn_tsa.engine.tensors import array, one_thread, tensor
from snn_tsa.lowering.check import checked, watching
from snn_tsa.lowering.network import lowered
from snn_tsa.lowering.refusal import UntraceableError
from snn_tsa.tape.log import NOTHING, Mark, Operand
from snn_tsa.values.network import Network, State
from snn_tsa.values.network.graph import cells_per_step
from snn_tsa.values.readouts import READOUTS
from snn_tsa.values.recording import Recording, signal_of

SHORT_STEPS = 4
"""Step 0 has nothing on its delayed connections, and the others show the wiring and short delays."""
LIGHT_STEP = 1 << 20
"""The arithmetic in one step below which torch's threads spend more time waiting for each other than they save."""
SQUASHES = {"softmax": partial(softmax, axis=-1), "log_softmax": partial(log_softmax, axis=-1), "sigmoid": expit}


class Lowered:
    """The Network comes from a tape of two samples: of all their steps if it must be `proven`, and else of a few.

    Either way it is checked on all steps of each batch, and once on a probe.
    """

    def __init__(self, driver: Driver, layout: Layout, proven: bool) -> None:
        self._driver, self._layout, self._inputs = driver, layout, driver.inputs(layout)
        few = self._inputs[:, : TRIAL_SAMPLES[layout.batching]]
        steps = layout.steps if proven or layout.steps is None else min(layout.steps, SHORT_STEPS)
        self.reader = Reader(driver.modules, replace(layout, steps=steps), driver.options, driver.dtype)
        capture = self.reader.run(driver, few[:steps], np.arange(few.shape[1]))
        self.reader.layout, self.steps = layout, layout.steps or capture.steps
        self.network = named(lowered(self.reader, capture), driver.model)
        self._probed = False
        if driver.options.time_axis == "auto" and layout.time_axis != 0:
            self.network = replace(self.network, traced_on=(layout.time_axis, self.steps, self._inputs.shape[1]))

    def record(self, samples: np.ndarray) -> Recording:
        """The checked Recording of the model's own run."""
        inputs, probing = self._inputs[:, samples[0] : samples[-1] + 1], not self._probed
        if not probing:
            recording = self._run(inputs, samples, False)
        elif self._layout.batching == "any":
            recording = self._run(np.concatenate([inputs, _dense_like(inputs[:, :1])], 1), np.append(samples, 0), True)
        else:  # The probe needs a run of its own, in which it takes the last sample's place.
            few = self._inputs[:, : TRIAL_SAMPLES[self._layout.batching]]
            self._run(np.concatenate([few[:, :-1], _dense_like(few[:, :1])], 1), np.arange(few.shape[1]), True)
            recording = self._run(inputs, samples, False)
        return replace(
            recording, network=self.network, initial_state=self.network.initial_state, time_axis=self._layout.time_axis
        )

    def _run(self, inputs: np.ndarray, samples: np.ndarray, probed: bool) -> Recording:
        driver, layout, network = self._driver, self._layout, self.network
        weights = sum(step.weight.size for c in network.connections for step in c.operations if step.learned)
        light = len(samples) * (weights + 8 * cells_per_step(network)) < LIGHT_STEP
        with one_thread() if light else nullcontext(), driver.running(layout, samples) as copy:
            neurons = {name: copy.modules[name] for name, layer in network.layers.items() if layer.neuron}
            with (
                watching(neurons, probed) as watches,
                driver.tape(layout, samples) if driver.random else nullcontext() as tape,
            ):
                results = driver.call_model(
                    copy.model, replace(layout, steps=self.steps), inputs, samples, driver.options.scores, tape
                )
        if tape:
            inputs = self.reader.source_on(tape, inputs)[1]
        else:
            results = [[Mark(0, Operand(part, 0, NOTHING)) for part in parts] for parts in results]
        inputs = np.broadcast_to(inputs, (self.steps, *inputs.shape[1:]))
        for probe, rows in [(True, slice(-1, None)), (False, slice(-1))] if probed else [(False, slice(None))]:
            if inputs[:, rows].size:
                recording = checked(
                    network, watches, tensor(inputs[:, rows], network.dtype, driver.device), driver.modules, probe
                )
                require_same_output(self.reader, recording, results, len(samples), rows)
                self._require_common_start(recording.initial_state)
        return recording

    def _require_common_start(self, seen: dict[str, State]) -> None:
        if not self._probed:
            self.network, self._probed = replace(self.network, initial_state=seen), True
        common = self.network.initial_state
        for name in seen.keys() | common.keys():
            pairs = zip(seen[name].parts, common[name].parts, strict=True) if name in seen and name in common else None
            if pairs is None or not all(np.allclose(a, b, 1e-4, 1e-5 * np.abs(b).max()) for a, b in pairs):
                raise UntraceableError(
                    f"Layer {name!r} starts from a different state for each sample, one that is random or computed "
                    "from the input. A Recorder can watch a run from any state."
                )


def named(network: Network, model: object) -> Network:
    """`network` with the names that the model itself has for its channels and classes."""
    channels = own_names(model, "channels", (*network.input_shape, 1)[0])
    return replace(network, channels=channels, classes=own_names(model, "classes", network.layers[network.output].size))


def require_same_output(
    reader: Reader, recording: Recording, results: list[list[Mark]], batch: int, rows: slice
) -> None:
    """The Network's readout of `recording` must be what the model returned for these `rows` of its `batch`."""
    decision, network = reader.decision, recording.network
    if decision.result is None:
        return
    ours = signal_of(recording, network.output, decision.signal or "membranes")
    ours, scaling = ours.reshape(*ours.shape[:2], -1), decision.scaling if decision.signal else network.scaling
    if decision.pooled:
        offset = 0 if network.score_offset is None else network.score_offset
        ours = (READOUTS[network.readout].read(ours, np.full(ours.shape[1], len(ours) - 1)) + offset)[None]
    ours = SQUASHES.get(str(scaling.squash), np.asarray)(
        ours * scaling.factor * len(recording.inputs) ** float(scaling.power)
    )
    marks = results[decision.result] if decision.result < len(results) else []
    if sum(mark.operand.place.numel() for mark in marks) == ours[:, 0].size * batch:
        usual = decision.place in places_in(tuple(marks[0].operand.place.shape), batch)
        theirs = series_at(marks, decision.place if usual else Place(0, "outer"), batch, decision.time).values[:, rows]
        if np.abs(array(theirs.to(torch.float64)).reshape(ours.shape) - ours).max() <= 1e-4 * np.abs(ours).max():
            return
    raise UntraceableError(
        f"What the model returns is not what its operations after layer {decision.layer!r} give at the last step. They "
        "may differ from step to step."
    )


def _dense_like(inputs: np.ndarray) -> np.ndarray:
    """Random spikes in half of the cells."""
    return np.random.default_rng(0).integers(0, 2, inputs.shape, bool)
