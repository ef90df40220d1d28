"""Whatever a user passes as `model` and `x`, checked and cut into batches that fit in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from snn_tsa.capture.driver import Calling, Driver
from snn_tsa.capture.readout_names import Readout, check_readout
from snn_tsa.capture.refusal import UntraceableError
from snn_tsa.capture.tracer import Tracer
from snn_tsa.engine.forward import Signals, run
from snn_tsa.engine.kernels.recurrence import feeds_only_itself
from snn_tsa.engine.tensors import Device, one_thread
from snn_tsa.errors import InputError, check_cells, warn
from snn_tsa.runs.autograd import Untraced
from snn_tsa.runs.decision import Decision, Recorded
from snn_tsa.runs.free_run import takes_steps
from snn_tsa.values.arguments import as_array, checked_axis, indices, network_input, time_first, whole_number
from snn_tsa.values.network import Network
from snn_tsa.values.network.graph import cells_per_step, is_recurrent, stages
from snn_tsa.values.network.validation import check_network
from snn_tsa.values.recording import Recording, check_recording, take

LARGE_BATCH = 1 << 26
"""Cells in a batch where Python takes a turn at every step, so that fewer batches are faster."""
SMALL_BATCH = 1 << 23
"""Cells in a batch where compiled code does all steps, so that staying in the cache is faster."""
UNTRACED_BATCH = 1 << 20
"""Cells of input in a batch of an untraced model. Autograd keeps many values for each."""
WORTH_THREADS = 1 << 22
"""Cells of work below which a second thread costs more than it saves."""
MOST_THREADS = 8


def batch_cells(network: Network) -> int:
    """The cells in a batch that the engine runs."""
    looped = {connection.target for connection in network.connections if is_recurrent(network, connection)}
    stepped = any(layer.neuron and layer.neuron.levels is not None for layer in network.layers.values()) or any(
        looped.intersection(stage) and not feeds_only_itself(network, stage)
        for stage in (stages(network.layers, network.connections) if looped else ())
    )
    return LARGE_BATCH // 4 if stepped else SMALL_BATCH


class Subject(ABC):
    """A model with its input. `cells` is the memory that one sample needs, in values."""

    batch: int
    cells: int
    time_axis: int | None
    readout: Readout
    batch_cells = LARGE_BATCH
    threads = 1
    """How many batches are best worked on at once."""
    runs_model = False
    """Inference mode makes each torch operation cheaper, but a model would be left with tensors that cannot train."""

    def batches(self, batch_size: int | None) -> list[slice]:
        if batch_size is None:
            rounds = -(-self.batch * self.cells // (self.batch_cells * self.threads))
            count = rounds * self.threads if self.batch * self.cells > min(self.batch_cells, WORTH_THREADS) else 1
            batch_size = -(-self.batch // count)
        size = whole_number(batch_size, "batch_size")
        check_cells(min(size, self.batch) * self.cells, "One batch", "Use a smaller batch_size or fewer steps.")
        return [slice(start, min(start + size, self.batch)) for start in range(0, self.batch, size)]

    def decisions(self, at: Any = -1, batch_size: int | None = None) -> Iterator[tuple[slice, Decision]]:
        for samples in self.batches(batch_size):
            yield samples, self.decide(samples, at)

    def each(self, work: Callable[[slice, Decision], None], at: Any, batch_size: int | None) -> None:
        """Do `work` on every batch, on several at once where that is faster. A user's function is not shared so."""
        batches = self.batches(batch_size)

        def do(samples: slice) -> None:
            with nullcontext() if self.runs_model else torch.inference_mode():
                work(samples, self.decide(samples, at))

        if self.threads == 1 or len(batches) == 1 or callable(self.readout):
            with one_thread() if self.threads > 1 and self.batch * self.cells <= WORTH_THREADS else nullcontext():
                for samples in batches:
                    do(samples)
            return
        with one_thread(), ThreadPoolExecutor(self.threads) as pool:
            list(pool.map(do, batches))

    @abstractmethod
    def decide(self, samples: slice, at: Any) -> Decision:
        """`at` is the user's, for the whole input."""


class Traced(Subject):
    """A subject that has a Network."""

    device: Device = "cpu"

    @abstractmethod
    def record(self, samples: slice) -> Recording: ...

    def decide(self, samples: slice, at: Any) -> Recorded:
        return self._decision(self.record(samples), samples, at)

    def _decision(self, recording: Recording, samples: slice, at: Any, ran: Signals | None = None) -> Recorded:
        readout = recording.network.readout if self.readout == "auto" else self.readout
        steps = indices(at, "at", self.batch, len(recording.inputs))[samples]
        return Recorded(recording, readout, steps, self.device, ran)

    def _size_for(self, network: Network, steps: int) -> None:
        self.cells = steps * cells_per_step(network)
        self.batch_cells = batch_cells(network)
        self.threads = min(torch.get_num_threads(), MOST_THREADS) if self.batch_cells == SMALL_BATCH else 1


class _OfRecording(Traced):
    def __init__(self, recording: Recording) -> None:
        self._recording, self.time_axis = recording, recording.time_axis
        steps, self.batch = recording.inputs.shape[:2]
        self._size_for(recording.network, steps)

    def record(self, samples: slice) -> Recording:
        return take(self._recording, samples)


class _OfNetwork(Traced):
    def __init__(self, network: Network, x: Any, calling: Calling) -> None:
        self._network = network
        self._inputs, self.time_axis = network_input(network, x, calling.time_axis, calling.steps)
        steps, self.batch = self._inputs.shape[:2]
        self._size_for(network, steps)

    def record(self, samples: slice) -> Recording:
        return self.decide(samples, -1).recording

    def decide(self, samples: slice, at: Any) -> Recorded:
        recording, signals = run(self._network, self._inputs[:, samples], self._network.initial_state, self.device)
        return self._decision(replace(recording, time_axis=self.time_axis), samples, at, signals)


class _OfModule(Traced):
    runs_model = True

    def __init__(self, driver: Driver, readout: Readout) -> None:
        self._tracer = Tracer(driver, readout)
        self.batch, self.time_axis, self.device = driver.batch, driver.calling.time_axis, driver.device
        self.cells = self._tracer.cells_per_step * self._tracer.count_steps()

    def batches(self, batch_size: int | None) -> list[slice]:
        return super().batches(self.batch if self._tracer.fixed_batch else batch_size)

    def record(self, samples: slice) -> Recording:
        return self._tracer.record(samples)


class _OfUntracedModule(Subject):
    batch_cells, runs_model = UNTRACED_BATCH, True

    def __init__(self, driver: Driver) -> None:
        self._driver, self.batch, self.time_axis = driver, driver.batch, driver.calling.time_axis
        self._stepwise = takes_steps(driver, time_first(driver.x, self.time_axis, 1)[:, :2])
        self._inputs = time_first(driver.x, self.time_axis, driver.steps if self._stepwise else 1)
        self.cells = self._inputs[:, 0].size

    def decide(self, samples: slice, at: Any) -> Untraced:
        inputs = np.asarray(self._inputs[:, samples], self._driver.dtype)
        steps = indices(at, "at", self.batch, len(inputs))[samples]
        return Untraced(self._driver, self._stepwise, inputs, self.readout, steps)


def check_call(model: Any, calling: Calling, readout: Readout, *, recordings: bool = False) -> None:
    """Check the arguments that can be judged without an input."""
    check_readout(readout)
    whole_number(calling.seed, "seed", 0)
    if not (isinstance(model, nn.Module | Network) or (recordings and isinstance(model, Recording))):
        kinds = "a torch module, a Network or a Recording" if recordings else "a torch module or a Network"
        raise InputError(f"model must be {kinds}, not {type(model).__name__}.")
    if isinstance(model, Network):
        check_network(model)
    elif isinstance(model, Recording):
        check_recording(model)
    if not (calling.time_axis is None or isinstance(calling.time_axis, int | np.integer)):
        raise InputError(f"time_axis must be a whole number or None, not {calling.time_axis!r}.")
    if not (calling.loop is None or isinstance(calling.loop, bool)):
        raise InputError(f"loop must be True, False or None, not {calling.loop!r}.")
    if not isinstance(calling.forward_kwargs or {}, dict):
        raise InputError(f"forward_kwargs must be a dict, not {type(calling.forward_kwargs).__name__}.")
    if calling.forward_kwargs and not isinstance(model, nn.Module):
        raise InputError(f"forward_kwargs are for a torch module, and a {type(model).__name__} has no forward.")


def traced(model: Any, x: Any, calling: Calling, readout: Readout = "auto") -> Traced:
    """Check a call's arguments. A module is traced, and refused here or at its first batch if it cannot be."""
    check_call(model, calling, readout, recordings=True)
    subject: Traced
    if isinstance(model, nn.Module):
        subject = _OfModule(_driver(model, x, calling), readout)
    elif isinstance(model, Network):
        subject = _OfNetwork(model, _required(x), calling)
    elif x is not None:
        raise InputError("A Recording holds its own input, so pass no x. For other input, pass recording.network.")
    else:
        subject = _OfRecording(model)
    subject.readout = readout
    return subject


def untraced(model: nn.Module, x: Any, calling: Calling, readout: Readout, refusal: UntraceableError) -> Subject:
    """The subject for a module that `refusal` turned away."""
    subject = _OfUntracedModule(_driver(model, x, calling))
    subject.readout = readout
    warn(f"{refusal.reason} So the gradient comes from autograd, with the model's own surrogate.")
    return subject


def _driver(model: nn.Module, x: Any, calling: Calling) -> Driver:
    array = as_array(_required(x))
    time_axis = checked_axis(array, calling.time_axis, calling.steps)
    return Driver(model, array, replace(calling, time_axis=time_axis, seed=int(calling.seed)))


def _required(x: Any) -> Any:
    if x is None:
        raise InputError("x is missing. Only a Recording holds its own input.")
    return x
