"""The Runner: whatever a user passes as `model` and `x`, checked and cut into batches that fit in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from snn_tsa.capture.driver import TRIAL_SAMPLES, Driver, Layout, ModelFailed
from snn_tsa.capture.layout import find_layout
from snn_tsa.capture.model import own_names, readout_for
from snn_tsa.capture.neurons import neurons_of
from snn_tsa.capture.options import ReadoutOption, RunOptions
from snn_tsa.capture.reader import TAPE_CELLS, Reader
from snn_tsa.capture.refusal import StepsDifferError, UntraceableError
from snn_tsa.capture.tracer import Tracer
from snn_tsa.engine.forward import Signals, run
from snn_tsa.engine.tensors import Device, one_thread
from snn_tsa.errors import InputError, UnsupportedModelError
from snn_tsa.runs import batching
from snn_tsa.runs.module_run import ModuleRun
from snn_tsa.runs.network_run import NetworkRun
from snn_tsa.runs.readout_function import FunctionReadout
from snn_tsa.runs.run import Run, settled_steps
from snn_tsa.tape.log import Overflow
from snn_tsa.values.arguments import as_array, indices, network_input, neuron_mask
from snn_tsa.values.network import Network
from snn_tsa.values.network.graph import cells_per_step
from snn_tsa.values.network.validation import check_network
from snn_tsa.values.readouts import READOUTS, RETURNED, Readout, readout_of, rescaled
from snn_tsa.values.recording import Recording, check_recording, take

Model = nn.Module | Network | Recording

LONGEST_DELAY = 32
"""The longest delay, in steps, that tracing a module finds."""


class Runner(ABC):
    """A model with its input.

    Attributes:
        cells: The memory that one sample needs, in values.
        threads: How many batches are best worked on at once.
        draws: Whether the model draws its input spikes from `x`.
        interacts: Whether a sample's result may depend on the other samples of its batch.
        rule_is_known: Whether the user or the model says how the decision is read, so that nothing was assumed.
    """

    x: np.ndarray
    batch: int
    cells: int
    time_axis: int | None
    threads, draws, interacts, rule_is_known = 1, False, False, False

    def __init__(self, options: RunOptions, batch_size: int | None) -> None:
        self.options, self.batch_size = options, batch_size

    @property
    @abstractmethod
    def batches(self) -> list[slice]: ...

    @abstractmethod
    def _run(self, samples: slice) -> Run:
        """The decisions at the last step."""

    @property
    def is_static(self) -> bool:
        """Whether `x` has no time axis."""
        return self.time_axis is None

    def names(self, attribute: str, run: Run, count: int) -> tuple[str, ...] | None:
        """The model's own names of its `count` "channels" or "classes", if it has any."""
        names = getattr(run.network, attribute, None)
        return names if names is not None and len(names) == count else None

    def run(self, samples: slice, at: Any = -1) -> Run:
        """The decisions for some samples. `at` is the user's, for the whole input."""
        found = self._run(samples)
        if silence := self.options.silence:
            for name in silence:
                found.check_layer(name, hidden=False)
            found = found.silenced({name: ~neuron_mask(silence[name], name, found.layers[name]) for name in silence})
        if not (isinstance(at, str) and at == "settled"):
            return found.until(indices(at, "at", self.batch, found.steps)[samples])
        if (settled := settled_steps(found.objective, found.timeline())) is None:
            raise InputError("at='settled' needs a decision, and the output of a regression never settles.")
        return found.until(settled)

    def runs(self, at: Any = -1) -> Iterator[tuple[slice, Run]]:
        for samples in self.batches:
            yield samples, self.run(samples, at)

    def each(self, work: Callable[[slice, Run], None], at: Any) -> None:
        """Do `work` on every batch, on several at once where that is faster."""
        for samples, found in self.runs(at):
            work(samples, found)

    def on_recording(self, recording: Recording, device: Device = "cpu", ran: Signals | None = None) -> NetworkRun:
        """The decisions at the last step of a recording of this model."""
        network, option = recording.network, self.options.readout
        has_spikes = network.layers[network.output].neuron is not None
        return NetworkRun(
            recorded=recording,
            device=device,
            ran=ran,
            at=np.full(recording.inputs.shape[1], len(recording.inputs) - 1),
            readout=readout_of(network) if option == "auto" else _readout(option),
            task=network.task if self.options.task == "auto" else self.options.task,
            scaling=rescaled(network.scaling, network.readout, option, has_spikes),
        )


class EngineRunner(Runner):
    """A Network with an input, or a Recording."""

    def __init__(self, model: Network | Recording, x: Any, options: RunOptions, batch_size: int | None) -> None:
        super().__init__(options, batch_size)
        self._model, self.rule_is_known = model, options.readout != "auto"
        if isinstance(model, Network):
            network, (self._inputs, self.time_axis) = model, network_input(model, x, options.time_axis, options.steps)
        else:
            network, self._inputs, self.time_axis = model.network, model.inputs, model.time_axis
        self.x = self._inputs
        self.batch, self.cells = self._inputs.shape[1], len(self._inputs) * cells_per_step(network)
        self._limit = batching.batch_cells(network)
        self.threads = batching.threads_for(network)

    @property
    def batches(self) -> list[slice]:
        return batching.slices(self.batch, self.cells, self._limit, self.batch_size, self.threads)

    def each(self, work: Callable[[slice, Run], None], at: Any) -> None:
        """A user's readout function is not shared between threads."""
        batches = self.batches

        def do(samples: slice) -> None:
            with torch.inference_mode():  # It makes each of torch's operations cheaper.
                work(samples, self.run(samples, at))

        if self.threads > 1 and len(batches) > 1 and not callable(self.options.readout):
            with one_thread(), ThreadPoolExecutor(self.threads) as pool:
                list(pool.map(do, batches))
            return
        with one_thread() if self.threads > 1 and self.batch * self.cells <= batching.WORTH_THREADS else nullcontext():
            for samples in batches:
                do(samples)

    def _run(self, samples: slice) -> Run:
        if isinstance(self._model, Recording):
            return self.on_recording(take(self._model, samples))
        recording, signals = run(self._model, self._inputs[:, samples], self._model.initial_state, "cpu")
        return self.on_recording(replace(recording, time_axis=self.time_axis), ran=signals)


class ModuleRunner(Runner):
    """A torch module with an input. Its first batch is run at once, and settles which kind of Run it gets.

    Attributes:
        refusal: Why no Network describes the module, or None.
    """

    def __init__(self, driver: Driver, batch_size: int | None, *, network: bool | None = None) -> None:
        """With `network` True, every effort is made to find a Network, and with False none."""
        super().__init__(driver.options, batch_size)
        self.driver, self.x, layout = driver, driver.x, find_layout(driver)
        self.batch, self.time_axis = driver.inputs(layout).shape[1], layout.time_axis
        self.refusal: UntraceableError | None = None
        self._tracer: Tracer | None = None
        self._wants_network, failures = network, []
        arguments = (driver.options.forward_kwargs or {}).values()
        unclear = self.batch == 2 and any(driver.batch_axis_of(value, layout) is not None for value in arguments)
        for kind in ["any"] * (not unclear) + ["whole"] * (self.batch > 2 or unclear) + ["single"] * (self.batch > 1):
            try:
                self._open(replace(layout, batching=kind))  # type: ignore[arg-type]
                return
            except ModelFailed as failure:
                failures.append(failure)
        raise failures[0]

    @property
    def batches(self) -> list[slice]:
        size = {"any": self.batch_size, "whole": self.batch, "single": 1}[self._layout.batching]
        if self._tracer:
            return batching.slices(self.batch, self.cells, batching.LARGE_BATCH, size)
        if size is None and not self.interacts and (rest := self.batch - self._first):
            later = batching.slices(rest, self.cells, TAPE_CELLS, None)
            return [slice(0, self._first), *(slice(self._first + s.start, self._first + s.stop) for s in later)]
        batches = batching.slices(self.batch, self.cells, TAPE_CELLS, self.batch if self.interacts else size)
        return batches if size is None or self.interacts else _capped(batches, max(1, TAPE_CELLS // self.cells))

    def names(self, attribute: str, run: Run, count: int) -> tuple[str, ...] | None:
        return own_names(self.driver.model, attribute, count)

    def with_weights(self, weights: dict[str, Tensor]) -> Callable[[Run], Run]:
        """A function that repeats a Run of this model with other values for some of its parameters."""
        driver = Driver(self.driver.model, self.driver.x, self.options, weights)
        if self._tracer:
            network = Tracer(driver, self._layout).record(self._few).network
            return lambda run: run.on_network(network)  # type: ignore[attr-defined]
        return lambda run: run.under(self._reader.driven_by(driver))  # type: ignore[attr-defined]

    @property
    def _few(self) -> slice:
        return slice(0, TRIAL_SAMPLES[self._layout.batching] or self.batch)

    def _open(self, layout: Layout) -> None:
        self._layout = layout
        self._ahead: dict[tuple[int, int], Run] = {}
        """The first batch, until it is asked for."""
        try:
            if self._wants_network is False or not neurons_of(self.driver.model):
                raise UntraceableError("Its neurons are not snnTorch's.")
            try:
                self._trace(Tracer(self.driver, layout))
            except StepsDifferError as refusal:
                try:
                    if not self._wants_network:
                        raise
                    self._trace(Tracer(self.driver, layout, min(layout.steps or LONGEST_DELAY, LONGEST_DELAY) + 2))
                except UntraceableError:
                    raise refusal from None
        except UntraceableError as refusal:
            refusal.__cause__ = refusal.__context__ = None  # Their frames would keep this Runner and its tape alive.
            self.refusal, self._tracer = refusal.with_traceback(None), None
            self._read()

    def _trace(self, tracer: Tracer) -> None:
        self._tracer, self.cells, self.draws = tracer, tracer.cells, tracer.draws
        first = self.batches[0]
        self._ahead = {(first.start, first.stop): self.on_recording(tracer.record(first), self.driver.device)}
        self._note_rule(tracer.output)

    def _read(self) -> None:
        """Run the first batch under the tape, with fewer samples for as long as that asks for it."""
        reader = self._reader = Reader(self.driver, self._layout)
        inputs, size = self.driver.inputs(self._layout), self._few.stop
        if self._layout.batching == "any":
            size = max(2, min(self.batch_size or self.batch, batching.INPUT_BATCH // inputs[:, 0].size))
        while reader.output is None:
            samples = np.arange(self.batch)[:size]
            with suppress(Overflow):
                taped = reader.run(
                    inputs[:, : len(samples)], samples, bounded=size > 2 and self._layout.batching == "any"
                )
            size = max(2, size // 4)
        self.cells, self.draws, self.interacts = reader.cells * taped.steps, reader.draws, reader.interacts
        self._shapes = {name: tuple(layer.spikes.values.shape[2:]) for name, layer in taped.layers.items()}
        self._steps, self._first = taped.steps, len(samples)
        self._ahead = {(0, len(samples)): replace(self._of_reader(slice(0, len(samples))), taped=taped)}
        self._note_rule(reader.output)

    def _note_rule(self, output: Any) -> None:
        named = readout_for(self.driver.model, self.options.readout) != "auto"
        self.rule_is_known = named or self.options.scores is not None or bool(output.readout)

    def _run(self, samples: slice) -> Run:
        ahead, self._ahead = self._ahead.get((samples.start, samples.stop)), {}
        if ahead:
            return ahead
        if self._tracer is None:
            return self._of_reader(samples).ready()
        try:
            return self.on_recording(self._tracer.record(samples), self.driver.device)
        except UntraceableError as refusal:
            raise UnsupportedModelError(
                f"{refusal.reason} The model treated the samples before number {samples.start} otherwise. Pass "
                f"batch_size={self.batch} to run them all at once."
            ) from None

    def _of_reader(self, samples: slice) -> ModuleRun:
        reader, option = self._reader, readout_for(self.driver.model, self.options.readout)
        assert reader.output is not None
        given, chosen = self.driver.inputs(self._layout)[:, samples], np.arange(self.batch)[samples]
        steps = self._steps if self._layout.stepwise else len(given)
        return ModuleRun(
            reader=reader,
            given=np.broadcast_to(given, (steps, *given.shape[1:])),
            samples=chosen,
            device=self.driver.device,
            layer_shapes=self._shapes,
            length=self._steps,
            at=np.full(len(chosen), self._steps - 1),
            readout=_readout(reader.readout if option == "auto" else option),
            task=self.options.task,
            scaling=rescaled(reader.output.scaling, reader.readout, option, not reader.output.head),
        )


def _capped(batches: list[slice], most: int) -> list[slice]:
    return [slice(s, min(s + most, batch.stop)) for batch in batches for s in range(batch.start, batch.stop, most)]


def _readout(option: ReadoutOption) -> Readout:
    return FunctionReadout(option) if callable(option) else READOUTS.get(option, RETURNED)


def check_model(model: Any, options: RunOptions, *, recordings: bool = False) -> None:
    """Check what can be judged without an input."""
    if not (isinstance(model, nn.Module | Network) or (recordings and isinstance(model, Recording))):
        kinds = "a torch module, a Network or a Recording" if recordings else "a torch module or a Network"
        raise InputError(f"model must be {kinds}, not {type(model).__name__}.")
    if isinstance(model, nn.Module):
        return
    if isinstance(model, Network):
        check_network(model)
    elif model.network is None:
        raise UnsupportedModelError(
            "This Recording holds the spikes of a model that no Network describes. Pass the model and x in its place."
        )
    else:
        check_recording(model)
    for name in ("forward_kwargs", "scores"):
        if getattr(options, name):
            advice = " Give its decision rule as readout=." * (name == "scores")
            raise InputError(f"{name} are for a torch module, and a {type(model).__name__} has no forward.{advice}")


def open_runner(
    model: Any, x: Any, options: RunOptions, batch_size: int | None = None, *, network: bool | None = None
) -> Runner:
    """Check a call's model and input. `network` is as in `ModuleRunner`."""
    check_model(model, options, recordings=True)
    if isinstance(model, Recording) and x is not None:
        raise InputError("A Recording holds its own input, so pass no x. For other input, pass recording.network.")
    if not isinstance(model, Recording) and x is None:
        raise InputError("x is missing. Only a Recording holds its own input.")
    if isinstance(model, nn.Module):
        return ModuleRunner(Driver(model, as_array(x), options), batch_size, network=network)
    return EngineRunner(model, x, options, batch_size)
