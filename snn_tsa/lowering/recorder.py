"""Hooks around the user's own loop."""

from collections import defaultdict
from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from torch import Tensor, nn

from snn_tsa.capture.model import Copies, check_weights, modules_of, neurons_of, placement, readout_for, rounding_logged
from snn_tsa.capture.options import ReadoutOption, RunOptions
from snn_tsa.capture.sandbox import AXIS_HINT, Layout, Results, results_in
from snn_tsa.capture.settings import overridden
from snn_tsa.capture.structure import Structure
from snn_tsa.engine.tensors import tensor
from snn_tsa.errors import InputError, SnnTsaError, UnsupportedModelError, check_type
from snn_tsa.lowering.assembly import LONGEST_DELAY, lowered
from snn_tsa.lowering.lowered import checked
from snn_tsa.lowering.snntorch_neurons import Watch, watching
from snn_tsa.tape.log import Tape, hookable
from snn_tsa.tape.passes import inputs_of
from snn_tsa.values.arguments import Keywords, as_array, checked_axis, repeated, time_first
from snn_tsa.values.readouts import FUNCTION, rescaled
from snn_tsa.values.recording import Recording


class Recorder:
    """Watches the user's own run of `model`, from whatever state it is in, and changes nothing.

        with snn_tsa.Recorder(model) as recorder:
            for frame in x:
                model(frame)
        explanation = snn_tsa.explain(recorder.recording)

    The input is the first tensor that each call of the model gets. If the loop calls the model's parts and
    not the model, it is the input of the first part.

    Args:
        model: A torch module with snnTorch neurons.
        time_axis: For a model that takes many steps a call, the time axis of its input, or None for a static
            input. By default it is found from the run.
        readout: As in `explain`. The recording's Network keeps a name that is given here.
    """

    def __init__(
        self, model: nn.Module, *, time_axis: int | str | None = "auto", readout: ReadoutOption = "auto"
    ) -> None:
        check_type(model, nn.Module, "Recorder needs a torch module")
        self._model = model
        self._modules = modules_of(model)
        if not neurons_of(self._modules):
            raise UnsupportedModelError(
                "A Recorder needs snnTorch's neurons, and this model has no spiking layer of those. For other neurons, "
                "put your loop into the forward of a module, and pass that to explain."
            )
        check_weights(self._modules)
        self._options = RunOptions(time_axis, readout=readout_for(model, readout))  # type: ignore[arg-type]
        self._outcome: Recording | SnnTsaError = InputError("Run the model inside `with Recorder(model)` first.")
        self._hooks: ExitStack | None = None

    @property
    def recording(self) -> Recording:
        """The checked Recording of the last `with` block. A run that cannot be described raises here."""
        if self._hooks is not None:
            self._conclude()
        if isinstance(self._outcome, SnnTsaError):
            raise self._outcome
        return self._outcome

    def __enter__(self) -> "Recorder":
        if self._hooks is not None:
            raise InputError("This Recorder is already recording.")
        self._snapshot = modules_of(Copies().of_model(self._model))  # An optimizer may change the neurons' parameters.
        self._tape = Tape()
        self._depth = 0
        self._inputs: list[Tensor] = []
        self._entry: nn.Module | None = None
        self._results: dict[nn.Module, list[Results]] = defaultdict(list)
        """For each module that the user calls, the results of each call. The one that was called last comes last."""
        with ExitStack() as hooks:
            self._watches = {name: Watch(name) for name in neurons_of(self._modules)}
            hooks.enter_context(watching(self._modules, self._watches))
            hooks.enter_context(rounding_logged(self._modules, self._tape))
            hooks.enter_context(self._tape.following(self._modules))
            for module in hookable(self._modules).values():
                hooks.enter_context(module.register_forward_pre_hook(self._before, prepend=True, with_kwargs=True))
                hooks.enter_context(module.register_forward_hook(self._after, always_call=True))
            self._hooks = hooks.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        assert self._hooks is not None
        self._hooks.close()
        self._hooks = None
        self._outcome = InputError("The run ended in an exception, so there is no recording.")
        if kind is None:
            self._conclude()
        del self._tape, self._watches, self._inputs, self._results, self._snapshot

    def __reduce__(self) -> NoReturn:
        raise InputError("A copy would take the Recorder's hooks along. Copy or pickle the model outside its block.")

    @property
    def _steps(self) -> int:
        return max(watch.steps for watch in self._watches.values())

    def _before(self, module: nn.Module, args: tuple[Any, ...], kwargs: Keywords) -> None:
        self._depth += 1
        if self._depth > 1 or module is not (self._entry or module):
            return
        self._entry = module
        tape = self._tape
        # The first piece of a sequence shows the wiring, and so do the first steps of a long loop.
        seen_enough = self._steps > min(2 * len(self._inputs), LONGEST_DELAY + 2) and not tape.draws
        if module is self._model and seen_enough:
            tape.paused = True
        x = next((item for item in (*args, *kwargs.values()) if isinstance(item, Tensor)), None)
        if x is not None:
            self._inputs.append(x.detach().clone())
            if not tape.paused:
                tape.source("input", len(self._inputs) - 1, x)

    def _after(self, module: nn.Module, args: Any, output: Any) -> None:
        self._depth -= 1
        if not self._depth and not self._tape.paused:
            self._results[module] = calls = self._results.pop(module, [])
            calls.append([self._tape.reading(parts) for parts in results_in(output, self._steps * (not calls))])

    def _conclude(self) -> None:
        """Describe the run now, before the weights can change."""
        try:
            with overridden(self._tape, "paused", True):
                self._outcome = self._first_that_fits()
        except SnnTsaError as error:
            self._outcome = error

    def _first_that_fits(self) -> Recording:
        """The Recording, on the layout in which the calls have as many steps as the neurons have had."""
        if not self._inputs or not self._steps:
            raise InputError("Nothing was recorded: call the model on a tensor inside the `with` block.")
        if not self._results:
            raise InputError("Read the recording after the model's call has returned.")
        calls = [as_array(x, "The model's input") for x in self._inputs]
        steps = self._steps
        if steps == len(calls) or (calls[0].ndim < 3 and steps == 2 * len(calls) > 4):  # A module may serve two layers.
            return self._described(calls, Layout(0, True, len(calls)))
        axes: list[int | None] = [a for a in range(calls[0].ndim) if sum(x.shape[a] for x in calls) == steps]
        axes = [*axes, None] if calls[0].ndim > 2 else [None]
        if self._options.time_axis != "auto":
            axes = [checked_axis(calls[0], self._options.time_axis, None)]
        errors = []
        for axis in axes:
            try:
                return self._described(calls, Layout(axis, False, steps // len(calls)))
            except SnnTsaError as error:
                errors.append(error)
        raise errors[0]

    def _described(self, calls: list[np.ndarray], layout: Layout) -> Recording:
        device, dtype = placement(self._model)
        readout = self._options.readout
        parts = [x[None] if layout.stepwise else time_first(x, layout.time_axis, layout.steps) for x in calls]
        if len({part.shape[1] for part in parts}) > 1:
            raise InputError(
                f"The batch changed from {parts[0].shape[1]} to {parts[-1].shape[1]}. Record one batch at a time."
            )
        if len({part.shape[1:] for part in parts}) > 1 or parts[0].ndim < 2:
            raise InputError(f"The model's calls must all get one batch and one shape of input. {AXIS_HINT}")
        given = np.concatenate(parts)
        last = list(self._results.values())[-1]
        by_step = layout.stepwise and (len(last) > 1 or len(calls) == 1)
        results = [[snapshots[0] for snapshots in each] for each in zip(*last, strict=False)] if by_step else last[0]
        tape = copy(self._tape)
        structure = Structure(self._snapshot, layout, self._options, dtype)
        tape.entries = tape.entries[: max((snapshots[-1].position + 1 for snapshots in results), default=None)]
        taped = given[: len(inputs_of(tape))] if layout.stepwise else parts[0]
        capture = structure.read(tape, results, taped, by_step)
        network = lowered(structure, capture, self._model)
        inputs = repeated(capture.inputs, self._steps) if tape.draws else given
        recording = checked(network, self._watches, tensor(inputs, dtype, device), self._modules).recording()
        if readout != "auto":
            scaling = rescaled(network.scaling, network.readout, readout, bool(structure.decision.signal))
            network = replace(network, readout=readout if isinstance(readout, str) else FUNCTION, scaling=scaling)
        return replace(recording, network=network, time_axis=layout.time_axis)
