"""A model with its Network: the model runs each batch, and the Network then stands for its operations."""

import re
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from types import MethodType

import numpy as np
from scipy.special import expit, log_softmax, softmax
from torch import Tensor, nn

from snn_tsa.capture.driver import TRIAL_SAMPLES, Driver, Layout
from snn_tsa.capture.layout import Place, places_in, series_at
from snn_tsa.capture.model import neurons_of, own_names, with_variables
from snn_tsa.capture.reader import Capture, Reader
from snn_tsa.engine.tensors import array, one_thread, tensor
from snn_tsa.errors import InputError, UntraceableError
from snn_tsa.lowering.assembly import lowered
from snn_tsa.lowering.check import Watch, checked, checked_on_tape, probe_spikes, watching
from snn_tsa.tape.changes import changes_to_spikes
from snn_tsa.tape.entries import Mark
from snn_tsa.tape.log import without_collection
from snn_tsa.values.network import INPUT, Network, State
from snn_tsa.values.network.graph import cells_per_step, weights_of
from snn_tsa.values.readouts import READOUTS, RETURNED
from snn_tsa.values.recording import Recording, signal_of

SHORT_STEPS = 4
"""Step 0 has nothing on its delayed connections, and the others show the wiring and short delays."""
STEP_COUNT = re.compile("^T$|step|time", re.IGNORECASE)
LIGHT_STEP = 1 << 20
"""The arithmetic in one step below which torch's threads spend more time waiting for each other than they save."""
SQUASHES = {"softmax": partial(softmax, axis=-1), "log_softmax": partial(log_softmax, axis=-1), "sigmoid": expit}


class Lowered:
    """The Network comes from a tape of two samples: of all their steps if it must be `proven`, and else of a few.

    Either way it is checked on all steps of each batch, and once on a probe. Hooks show what snnTorch's neurons do.
    Any others are watched by the tape, which is too slow for a Network that need not be proven.

    Attributes:
        cells: The memory that checking one sample needs, in values.
    """

    @without_collection()
    def __init__(self, driver: Driver, layout: Layout, proven: bool) -> None:
        self._driver, self._layout, self._inputs = driver, layout, driver.inputs(layout)
        few, steps, short = self._inputs[:, : TRIAL_SAMPLES[layout.batching]], layout.steps, layout
        if not proven:
            driver, own_steps = _shortened(driver)
            steps, few = steps or own_steps, few[:SHORT_STEPS]
            short = replace(layout, steps=layout.steps and min(layout.steps, SHORT_STEPS))
        self.reader = Reader(driver.modules, short, driver.options, driver.dtype)
        capture = self.reader.run(driver, few, np.arange(few.shape[1]))
        if not proven and len(self.reader.readouts) > 1 and RETURNED.name in self.reader.readouts:
            raise InputError("A few steps do not show what the model returns. It may read only later ones.")
        self.steps = steps if steps and (layout.steps or capture.steps == SHORT_STEPS) else capture.steps
        self.network, self._probed = named(lowered(self.reader, capture), driver.model), False
        hooked = neurons_of(driver.modules)
        self._taped = any(layer.neuron and name not in hooked for name, layer in self.network.layers.items())
        self.cells = self.steps * max(cells_per_step(self.network), self.reader.cells * self._taped)
        if self._taped and not proven:
            raise UntraceableError("Not all of its neurons are snnTorch's.")
        if self._taped:
            try:
                self._probe_on_tape(capture, few)
            except InputError as error:  # The user's input is not to blame.
                raise UntraceableError(f"The model cannot be tried on random spikes: {error}") from None
        if driver.options.time_axis == "auto" and layout.time_axis != 0:
            self.network = replace(self.network, traced_on=(layout.time_axis, self.steps, self._inputs.shape[1]))

    def record(self, samples: np.ndarray) -> Recording:
        """The checked Recording of the model's own run."""
        inputs, probe = self._inputs[:, samples[0] : samples[-1] + 1], None
        if self._taped:
            recording = self._checked(self.reader.run(self._driver, inputs, samples))
            return replace(recording, time_axis=self._layout.time_axis)
        if not self._probed:
            probe = array(probe_spikes(INPUT, inputs[0, :1].shape, len(inputs)))
        if probe is not None and self._layout.batching != "any":  # It needs a run of its own, in a sample's place.
            few = self._inputs[:, : TRIAL_SAMPLES[self._layout.batching]][:, :-1]
            self._run(few, np.arange(few.shape[1]), probe)
            probe = None
        recording, network = self._run(inputs, samples, probe), self.network
        return replace(
            recording, network=network, initial_state=network.initial_state, time_axis=self._layout.time_axis
        )

    def _probe_on_tape(self, capture: Capture, few: np.ndarray) -> None:
        """Repeat the run on `few` samples with random spikes from the input and from every layer."""
        sent, decision = {}, self.reader.decision
        for name, layer in capture.layers.items():
            if not (decision.signal and name == decision.layer):  # The model may return those as they are.
                own, arrival = layer.spikes.values, layer.potentials.arrival
                sent[name] = probe_spikes(name, own.shape[1:], capture.steps).to(own.device)
                sent[name][:arrival] = own[:arrival]
        edits = {capture.layers[name]: (0 * spikes, spikes) for name, spikes in sent.items()}
        changes = changes_to_spikes(capture.flow, capture.feedback, edits)
        inputs = array(probe_spikes(INPUT, capture.inputs.shape[1:], len(capture.inputs)))
        given, drawn = (few, inputs) if self.reader.draws else (inputs, None)
        probe = self.reader.run(self._driver, given, np.arange(few.shape[1]), drawn, changes=changes)
        if list(probe.layers) != list(capture.layers) or probe.steps != capture.steps:
            raise UntraceableError("The model's operations differ from input to input.")
        self.network = replace(self.network, initial_state=self._checked(probe, sent).initial_state)

    def _checked(self, capture: Capture, sent: dict[str, Tensor] | None = None) -> Recording:
        recording = checked_on_tape(self.network, capture, self._driver.modules, sent)
        if capture.ending:
            require_same_output(self.reader, recording, array(capture.ending.returned.values), squashed=False)
        return recording

    def _run(self, inputs: np.ndarray, samples: np.ndarray, probe: np.ndarray | None) -> Recording:
        driver, network, layout = self._driver, self.network, replace(self._layout, steps=self.steps)
        parts, given = [(slice(None), inputs)], inputs
        if probe is not None:
            parts = [(slice(-1), inputs), (slice(-1, None), probe)] if len(samples) else [(slice(None), probe)]
            given, samples = np.concatenate([inputs, probe], 1, dtype=driver.dtype), np.append(samples, 0)
        names = [name for name, layer in network.layers.items() if layer.neuron]
        watches = [{name: Watch(rows, self.steps) for name in names} for rows, _ in parts]
        light = len(samples) * (sum(w.size for w in weights_of(network)) + 8 * cells_per_step(network)) < LIGHT_STEP
        with (
            one_thread() if light else nullcontext(),
            driver.running(layout, samples) as copy,
            watching({name: copy.modules[name] for name in names}, watches, probe is not None),
            driver.tape(layout, samples) if driver.random else nullcontext() as tape,
        ):
            results = driver.call_model(copy.model, layout, given, samples, driver.options.scores, tape)
        drawn = self.reader.source_on(tape, given)[1] if tape and tape.draws else None
        for (rows, own), watched in zip(parts[::-1], watches[::-1], strict=True):
            seen = np.broadcast_to(own, (self.steps, *own.shape[1:])) if drawn is None else drawn[:, rows]
            recording = checked(
                network, watched, tensor(seen, network.dtype, driver.device), driver.modules, own is probe
            )
            if self.reader.decision.result is not None:
                require_same_output(self.reader, recording, _returned(self.reader, results, len(samples))[:, rows])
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


def _shortened(driver: Driver) -> tuple[Driver, int | None]:
    """The Driver of a copy whose own number of steps is `SHORT_STEPS`, and the true number, if it seems to have one.

    That number is found by its name. A wrong guess does no harm, since the check is made on the model as it is.
    """

    def counts(module: nn.Module) -> Iterator[tuple[str, int, bool]]:
        forward = type(module).forward
        for name in filter(STEP_COUNT.search, forward.__code__.co_names if hasattr(forward, "__code__") else ()):
            for is_global, variables in enumerate((vars(module), forward.__globals__)):
                if type(variables.get(name)) is int and variables[name] > SHORT_STEPS:
                    yield name, variables[name], bool(is_global)

    found = [(owner, *count) for owner, module in driver.modules.items() for count in counts(module)]
    if not found:
        return driver, None
    short = Driver(driver.model, driver.x, driver.options)
    for owner, name, _, is_global in found:
        module = short.modules[owner]
        if is_global:
            vars(module)["forward"] = MethodType(with_variables(module.forward.__func__, {name: SHORT_STEPS}), module)  # type: ignore[attr-defined]
        else:
            vars(module)[name] = SHORT_STEPS
    return short, found[0][2]


def named(network: Network, model: object) -> Network:
    """`network` with the names that the model itself has for its channels and classes."""
    channels = own_names(model, "channels", (*network.input_shape, 1)[0])
    return replace(network, channels=channels, classes=own_names(model, "classes", network.layers[network.output].size))


def _returned(reader: Reader, results: list[list[Mark]], batch: int) -> np.ndarray:
    """The model's decision among its `results`, as [time, batch, ...]. It is empty if it has no such form."""
    decision = reader.decision
    marks = results[decision.result or 0] if len(results) == len(reader.readouts) else []
    if not marks or marks[0].operand.place.numel() % batch:
        return np.empty((0, batch))
    usual = decision.place in places_in(tuple(marks[0].operand.place.shape), batch)
    return array(series_at(marks, decision.place if usual else Place(0, "outer"), batch, decision.time).values)


def require_same_output(reader: Reader, recording: Recording, theirs: np.ndarray, *, squashed: bool = True) -> None:
    """The Network's readout of `recording` must be what the model returned, before or after a final softmax."""
    decision, network = reader.decision, recording.network
    ours = signal_of(recording, network.output, decision.signal or "membranes")
    ours, scaling = ours.reshape(*ours.shape[:2], -1), decision.scaling if decision.signal else network.scaling
    if decision.pooled:
        offset = 0 if network.score_offset is None else network.score_offset
        ours = (READOUTS[network.readout].read(ours, np.full(ours.shape[1], len(ours) - 1)) + offset)[None]
    ours = ours * scaling.factor * len(recording.inputs) ** float(scaling.power)
    ours = SQUASHES.get(str(squashed and scaling.squash), np.asarray)(ours)
    if theirs.size != ours.size or not np.abs(theirs.reshape(ours.shape) - ours).max() <= 1e-4 * np.abs(ours).max():
        raise UntraceableError(
            f"What the model returns is not what its operations after layer {decision.layer!r} give at the last step. "
            "They may differ from step to step."
        )
