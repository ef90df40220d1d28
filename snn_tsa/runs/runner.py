"""The Runner: whatever a user passes as `model` and `x`, checked and cut into batches that fit in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from snn_tsa.capture.layout import find_layout
from snn_tsa.capture.model import Weights, neurons_of, readout_for
from snn_tsa.capture.options import ReadoutOption, RunOptions
from snn_tsa.capture.sandbox import TRIAL_SAMPLES, Layout, ModelFailed, Sandbox
from snn_tsa.capture.structure import Structure
from snn_tsa.engine.forward import Signals, run
from snn_tsa.engine.tensors import Device, one_thread
from snn_tsa.errors import InputError, MisfitError, SnnTsaError, UnsupportedModelError, UntraceableError, warn
from snn_tsa.lowering.lowered import Lowered
from snn_tsa.runs import batching
from snn_tsa.runs.counted_run import SHORT_STEPS, counted, counted_if_possible, is_worth_counting
from snn_tsa.runs.network_run import NetworkRun
from snn_tsa.runs.readout_function import FunctionReadout
from snn_tsa.runs.run import Run, settled_steps
from snn_tsa.runs.tape_run import Pass, TapeRun
from snn_tsa.tape.exits import Exit
from snn_tsa.tape.log import Overflow, without_collection
from snn_tsa.values.arguments import as_array, checked_axis, indices, network_input, neuron_mask
from snn_tsa.values.network import Network
from snn_tsa.values.network.graph import cells_per_step, check_network, in_order_of
from snn_tsa.values.readouts import READOUTS, RETURNED, Readout, readout_of, rescaled
from snn_tsa.values.recording import Recording, check_recording, take

Model = nn.Module | Callable[..., Any] | Network | Recording
MANY_STEPS = 64
"""The steps from which the tape takes so long that a short one, in search of a Network, is worth a try."""
FIXED_BATCH = 256
"""The largest batch that is taped whole in search of a Network."""


class Runner(ABC):
    """A model with its input.

    Attributes:
        model: The Network, or a copy of the torch model.
        cells: The memory that one sample needs, in values.
        threads: How many batches are best worked on at once.
        draws: Whether the model draws its input spikes from `x`.
        interacts: Whether a sample's result may depend on the other samples of its batch.
        refusal: Why no Network describes the model, or None.
        exit: The call by which a number leaves torch and changes the run, as `item` may, or None.
        cleared: The names of the parts of the model in which state was left over.
        rule_is_known: Whether the user or the model says how the decision is read, so that nothing was assumed.
    """

    options: RunOptions
    model: Any
    x: np.ndarray
    batch: int
    cells: int
    time_axis: int | None
    device: Device = "cpu"
    refusal: UntraceableError | None = None
    exit: Exit | None = None
    cleared: Iterable[str] = ()
    threads, draws, interacts, rule_is_known = 1, False, False, False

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

    def for_reruns(self) -> "Runner":
        """This Runner, made ready for a call that runs the model many times."""
        return self

    def run(self, samples: slice, at: Any = -1, lasts: Any = -1) -> Run:
        """The decisions for some samples. `at` is the user's, for the whole input. They settle by the steps `lasts`."""
        found = self._run(samples)
        if silence := self.options.silence:
            for name in silence:
                found.check_layer(name, hidden=False)
            found = found.silenced({name: ~neuron_mask(silence[name], name, found.layers[name]) for name in silence})
        if not (isinstance(at, str) and at == "settled"):
            return found.until(indices(at, "at", self.batch, found.steps)[samples])
        if (settled := settled_steps(found.objective, found.timeline(), lasts)) is None:
            raise InputError("at='settled' needs a decision, and the output of a regression never settles.")
        return found.until(settled)

    def runs(self, at: Any = -1) -> Iterator[tuple[slice, Run]]:
        for samples in self.batches:
            yield samples, self.run(samples, at)

    def each(self, work: Callable[[slice, Run], None], at: Any) -> None:
        """Do `work` on every batch, on several at once where that is faster."""
        for samples, found in self.runs(at):
            work(samples, found)

    def on_recording(self, recording: Recording, ran: Signals | None = None) -> NetworkRun:
        """The decisions at the last step of a recording of this model."""
        network = recording.network
        option = self.options.readout
        has_spikes = network.layers[network.output].has_spikes
        return NetworkRun(
            recorded=replace(recording, time_axis=self.time_axis),
            device=self.device,
            ran=ran,
            at=np.full(recording.inputs.shape[1], len(recording.inputs) - 1),
            readout=readout_of(network) if option == "auto" else _readout(option),
            task=network.task if self.options.task == "auto" else self.options.task,
            scaling=rescaled(network.scaling, network.readout, option, has_spikes),
        )


class EngineRunner(Runner):
    """A Network with an input, or a Recording."""

    def __init__(self, model: Network | Recording, x: Any, options: RunOptions) -> None:
        self.options = options
        self.rule_is_known = options.readout != "auto"
        self._recording = None
        if isinstance(model, Network):
            self.model = in_order_of(model, options.channels)
            self.x, self.time_axis = network_input(self.model, x, options.time_axis, options.steps)
        else:
            self._recording = model
            self.model = model.network
            self.x = model.inputs
            self.time_axis = model.time_axis
        self.batch = self.x.shape[1]
        self.cells = len(self.x) * cells_per_step(self.model)
        self.threads = batching.threads_for(self.model)

    @property
    def batches(self) -> list[slice]:
        return batching.slices(
            self.batch, self.cells, batching.batch_cells(self.model), self.options.batch_size, self.threads
        )

    def each(self, work: Callable[[slice, Run], None], at: Any) -> None:
        """A user's readout function is not shared between threads."""
        batches = self.batches

        def do(samples: slice) -> None:
            with torch.inference_mode():  # It makes each of torch's operations cheaper.
                work(samples, self.run(samples, at))

        at_once = self.threads > 1 and len(batches) > 1 and not callable(self.options.readout)
        is_small = self.threads > 1 and self.batch * self.cells <= batching.WORTH_THREADS
        with one_thread() if at_once or is_small else nullcontext(), ThreadPoolExecutor(self.threads) as pool:
            list((pool.map if at_once else map)(do, batches))

    def _run(self, samples: slice) -> Run:
        if self._recording:
            return self.on_recording(take(self._recording, samples))
        return self.on_recording(*run(self.model, self.x[:, samples], self.model.initial_state, "cpu"))


class ModelRunner(Runner):
    """A torch module or a function with an input. Its first batch is run at once, and settles how the others are."""

    _lowered: Lowered | None
    _next: Any
    """The Run of the first batch, until it is asked for."""

    @without_collection()
    def __init__(self, sandbox: Sandbox, network: bool | None, eager: bool = False, counts: bool = False) -> None:
        """With `network` True, a Network must be proven on all steps, and with False none is looked for.

        By default only snnTorch's neurons are lowered, since one pass over a tape costs less than proving a Network.
        An `eager` Runner also tries any others, from a short tape, if the input has many steps.
        A call that may need only spike `counts` gets a `CountedRun` where that pays.
        """
        self.sandbox = sandbox
        self.model = sandbox.model
        self.options = sandbox.options
        self.x = sandbox.x
        self.device = sandbox.device
        self._wants_network = network
        layout = find_layout(sandbox)
        self.batch = sandbox.inputs(layout).shape[1]
        self.time_axis = checked_axis(self.x, layout.time_axis, self.options.steps)
        failures = []
        for kind in list(TRIAL_SAMPLES)[list(TRIAL_SAMPLES).index(layout.batching) :]:
            if kind == "any" and self.batch <= 2 and sandbox.has_arguments_by_sample(layout):
                continue  # Two samples cannot show whether those may be cut.
            try:
                self._open(replace(layout, batching=kind), eager, counts)
                break
            except ModelFailed as failure:
                failures.append(failure)
        else:
            raise failures[0]
        self.draws = self.structure.draws
        self.interacts = self.structure.interacts
        self.exit = self.structure.exit
        self.cleared = sandbox.cleared
        self.rule_is_known = self.options.readout != "auto" or self.structure.decision.pooled
        if self.options.steps not in (None, steps := self._next.steps):
            warn(f"steps={self.options.steps} has no effect: the model's own loop runs {steps} steps.")

    @property
    def batches(self) -> list[slice]:
        size = {"any": self.options.batch_size, "whole": self.batch, "single": 1}[self.layout.batching]
        if self._lowered:
            return batching.slices(self.batch, self.cells, batching.LARGE_BATCH, size)
        if self.structure.interacts:
            return [slice(0, self.batch)]
        first = min(self._first, size or self.batch)
        size = size and min(size, max(1, batching.TAPE_CELLS // self.cells))
        return [slice(0, first), *batching.slices(self.batch, self.cells, batching.TAPE_CELLS, size, start=first)]

    def for_reruns(self) -> Runner:
        """Look for a Network now, unless that was done. A static input is changed as a whole, which the tape does."""
        if self._wants_network is None and not (
            self._lowered or neurons_of(self.sandbox.modules) or self.is_static or self.interacts
        ):
            lowering = copy(self)
            with suppress(SnnTsaError):
                lowering._lower(self.layout, proven=True)
                return lowering
        return self

    def with_weights(self, weights: Weights) -> Callable[[Run], Run]:
        """A function that repeats a Run of this model with other values for some of its parameters."""
        sandbox = Sandbox(self.model, self.x, replace(self.options, batch_size=TRIAL_SAMPLES["any"]), weights)
        if not self._lowered:
            return lambda run: run.ready(sandbox=sandbox)  # type: ignore[attr-defined]
        other = ModelRunner(sandbox, self._wants_network)._next.weights
        return lambda run: run.with_weights(other).rerun(run.inputs)

    @property
    def layout(self) -> Layout:
        return self.structure.layout

    def _open(self, layout: Layout, eager: bool, counts: bool) -> None:
        """Make the first Run, in the fastest way that suits the model."""
        if counts and is_worth_counting(self.sandbox, layout):
            with suppress(SnnTsaError):  # So few steps may not reach the output.
                self._next = counted_if_possible(self._read(layout, SHORT_STEPS))
                if self._next:
                    return
        if self._wants_network or (self._wants_network is None and neurons_of(self.sandbox.modules)):
            try:
                self._lower(layout, bool(self._wants_network))
                return
            except UntraceableError as error:  # A new one has no frames, which would keep the tape alive.
                self.refusal = UntraceableError(*error.args)
        elif eager and layout.batching == "any" and not self.is_static and (layout.steps or 0) >= MANY_STEPS:
            with suppress(SnnTsaError):
                self._adopt(Lowered(self.sandbox, layout, proven=False))
                return
        self._next = self._read(layout)

    def _lower(self, layout: Layout, proven: bool) -> None:
        try:
            lowered = Lowered(self.sandbox, layout, proven)
        except MisfitError:  # Neurons that unfold a batch of one fixed size take other batches for other steps.
            if not (self._wants_network and layout.batching == "any" and 2 < self.batch <= FIXED_BATCH):
                raise
            lowered = Lowered(self.sandbox, replace(layout, batching="whole"), True)
        except SnnTsaError as error:  # The model may take only its own number of steps.
            if proven or isinstance(error, UntraceableError):
                raise
            lowered = Lowered(self.sandbox, layout, True)
        self._adopt(lowered)

    def _adopt(self, lowered: Lowered) -> None:
        self._lowered = lowered
        self.structure = lowered.structure
        self.cells = lowered.cells
        self._next = self.on_recording(*lowered.record(self.batches[0]))
        self.refusal = None

    def _read(self, layout: Layout, steps: int | None = None) -> TapeRun:
        """Run the first batch under the tape, on all or some `steps`. It gets fewer samples until it fits."""
        sandbox = self.sandbox
        self._lowered = None
        structure = self.structure = Structure(sandbox.modules, layout, self.options, sandbox.dtype)
        inputs = sandbox.inputs(layout)[:steps]
        size = TRIAL_SAMPLES[layout.batching] or self.batch
        if layout.batching == "any":
            size = max(2, min(self.options.batch_size or self.batch, batching.INPUT_BATCH * self.batch // self.x.size))
        while not structure.settled:
            samples = np.arange(self.batch)[:size]
            bounded = size > 2 and layout.batching == "any"
            with suppress(Overflow):
                capture = structure.run(
                    sandbox, inputs[:, :size], samples, cells=batching.TAPE_CELLS if bounded else np.inf
                )
            size = max(2, size // 4)
        decision = structure.decision
        option = self.options.readout
        if option != "auto" and decision.readout is RETURNED:
            raise InputError("The model computes its own scores behind its last spiking layer, so pass no readout=.")
        activity = capture.layers[decision.layer].spikes if decision.signal else capture.ending.activity  # type: ignore[union-attr]
        self.cells = structure.cells * capture.steps
        self._first = len(samples)
        self._template = TapeRun(
            structure=structure,
            sandbox=sandbox,
            given=inputs,
            samples=np.arange(self.batch),
            device=self.device,
            layer_shapes={name: tuple(layer.spikes.size[2:]) for name, layer in capture.layers.items()},
            length=capture.steps,
            pooled=activity.size[0] != capture.steps,
            at=np.full(self.batch, capture.steps - 1),
            readout=decision.readout if option == "auto" else _readout(option),
            task=self.options.task,
            scaling=rescaled(decision.scaling, decision.readout.name, option, bool(decision.signal)),
        )
        return replace(self._template.part(slice(self._first)), only=Pass(samples, samples, capture))

    def _run(self, samples: slice) -> Run:
        first = self._next
        self._next = None
        if first and samples == slice(0, len(first.at)):
            return first
        if self._lowered is None:
            run = self._template.part(samples).ready()
            return counted(run) if self.layout.stepwise and run.steps != self.layout.steps else run
        try:
            return self.on_recording(*self._lowered.record(samples))
        except UntraceableError as refusal:
            if not self._wants_network:
                self._next = self._read(self.layout)
                return self._run(samples)
            raise UnsupportedModelError(
                f"{refusal.args[0]} The model treated the samples before number {samples.start} otherwise. Pass "
                f"batch_size={self.batch} to run them all at once."
            ) from None


def _readout(option: ReadoutOption) -> Readout:
    return FunctionReadout(option) if callable(option) else READOUTS[option]


def check_model(model: Any, options: RunOptions, *, recordings: bool = False) -> None:
    """Check what can be judged without an input."""
    forward = getattr(getattr(model, "forward", None), "__func__", None)
    if forward is nn.Module.forward and type(model).__call__ is nn.Module.__call__:
        raise InputError(f"The {type(model).__name__} has no forward. Pass the method or the function that runs it.")
    if callable(model) and not isinstance(model, type):
        return
    if not (isinstance(model, Network) or (recordings and isinstance(model, Recording))):
        kinds = "a Network or a Recording" if recordings else "or a Network"
        raise InputError(f"model must be a torch module, a function of tensors, {kinds}, not {type(model).__name__}.")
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
            advice = " Give its decision rule as readout=." if name == "scores" else ""
            raise InputError(f"{name} are for a torch module, and a {type(model).__name__} has no forward.{advice}")


def open_runner(
    model: Any,
    x: Any,
    options: RunOptions,
    *,
    network: bool | None = None,
    eager: bool = False,
    decides: bool = True,
    counts: bool = False,
) -> Runner:
    """Check a call's model and input. A call that `decides` needs scores.

    `network`, `eager` and `counts` are as in `ModelRunner`.
    """
    check_model(model, options, recordings=True)
    if isinstance(model, Recording):
        if x is not None:
            raise InputError("A Recording holds its own input, so pass no x. For other input, pass recording.network.")
    elif x is None:
        raise InputError("x is missing. Only a Recording holds its own input.")
    if callable(model):
        options = replace(options, readout=readout_for(model, options.readout))
        runner = ModelRunner(Sandbox(model, as_array(x), options), network, eager, counts)
        shape = runner.structure.decision.shape
        if decides and sum(size > 1 for size in shape) > 1 and options.readout == options.task == "auto":
            raise InputError(
                f"The model's output has the shape {shape} for each sample, which is an image and not one score for "
                "each class. Say which numbers to explain with scores=, such as the mean of a region: "
                "scores=lambda output: output[..., :4, :4].flatten(1).mean(1, keepdim=True)."
            )
        return runner
    return EngineRunner(model, x, options)
