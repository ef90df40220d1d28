"""Hooks around the user's own loop."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn

from snn_tsa.capture.driver import AXIS_HINT, Layout
from snn_tsa.capture.model import check_model, placement, readout_for
from snn_tsa.capture.monitor import WIRING_STEPS, Monitor
from snn_tsa.capture.neurons import neurons_of
from snn_tsa.capture.options import ReadoutOption, check_readout
from snn_tsa.capture.tracer import described, finished
from snn_tsa.capture.tracing.outputs import by_tape
from snn_tsa.capture.wiring import Wiring, check_calls
from snn_tsa.errors import InputError, SnnTsaError, UnsupportedModelError
from snn_tsa.tape.log import hookable
from snn_tsa.values.arguments import as_array, checked_axis, time_first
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
        if not isinstance(model, nn.Module):
            raise InputError(f"Recorder needs a torch module, not {type(model).__name__}.")
        if not neurons_of(model):
            raise UnsupportedModelError(
                "A Recorder needs snnTorch's neurons, and this model has no spiking layer of those. For other neurons, "
                "put your loop into the forward of a module, and pass that to explain."
            )
        check_model(model)
        check_readout(readout)
        self._model, self._time_axis, self._readout = model, time_axis, readout_for(model, readout)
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
        self._monitor = Monitor(self._model, None, taped=WIRING_STEPS)
        self._inputs: list[Tensor] = []
        self._entry: nn.Module | None = None
        self._depth = 0
        with ExitStack() as hooks:
            hooks.enter_context(self._monitor)
            for module in hookable(self._model).values():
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
        del self._monitor, self._inputs

    def _before(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._depth += 1
        if self._depth > 1 or module is not (self._entry or module):
            return
        self._entry, monitor = module, self._monitor
        # Where only the model's parts are called, a head may still follow the loop.
        if module is self._model and monitor.steps >= WIRING_STEPS and not monitor.tape.draws:
            monitor.stop_taping()
        x = next((item for item in (*args, *kwargs.values()) if isinstance(item, Tensor)), None)
        if x is not None:
            self._inputs.append(x.detach().clone())
            monitor.passing(x)

    def _after(self, module: nn.Module, args: Any, output: Any) -> None:
        self._depth -= 1
        monitor = self._monitor
        # Of a sequence that comes in pieces, only the first piece's output starts at step 0.
        later_piece = module is self._model and monitor.returned is not None and monitor.steps > len(self._inputs)
        if not self._depth and monitor.taping and not later_piece:
            monitor.returning(output)

    def _conclude(self) -> None:
        """Describe the run now, before the weights can change."""
        tape = self._monitor.tape
        paused, tape.paused = tape.paused, True
        try:
            self._outcome = self._first_that_fits()
        except SnnTsaError as error:
            self._outcome = error
        finally:
            tape.paused = paused

    def _first_that_fits(self) -> Recording:
        monitor = self._monitor
        if monitor.problem:
            raise monitor.problem
        if not self._inputs or not monitor.seen:
            raise InputError("Nothing was recorded: call the model on a tensor inside the `with` block.")
        if monitor.returned is None:
            raise InputError("Read the recording after the model's call has returned.")
        calls = [as_array(x, "The model's input") for x in self._inputs]
        fewest = min(len(seen.spikes) for seen in monitor.seen.values())
        shape, stepwise = calls[0].shape, len(calls) >= fewest or (calls[0].ndim < 3 and fewest == 2 * len(calls) > 4)
        axes: list[Any] = [a for a in range(len(shape)) if len(shape) > 2 and sum(x.shape[a] for x in calls) == fewest]
        if self._time_axis == "auto":
            axes += [None] * (not stepwise)
        elif not stepwise:
            axes = [checked_axis(calls[0], self._time_axis, None)]
        attempts = [partial(self._describe, calls, False, axis) for axis in axes]
        errors = []
        for attempt in [partial(self._describe, calls, True, 0)] * stepwise + attempts:
            try:
                return attempt()
            except SnnTsaError as error:
                errors.append(error)
        raise errors[0]

    def _describe(self, calls: list[np.ndarray], stepwise: bool, time_axis: int | None) -> Recording:
        monitor, (device, dtype) = self._monitor, placement(self._model)
        static = not stepwise and time_axis is None
        parts = [x[None] if stepwise else time_first(x, time_axis, monitor.steps // len(calls)) for x in calls]
        if len({part.shape[1:] for part in parts}) > 1 or parts[0].ndim < 2:
            raise InputError(f"The model's calls must all get one batch and one shape of input. {AXIS_HINT}")
        given = np.concatenate(parts)
        layout, (_, batch, *shape) = Layout(time_axis, stepwise, len(given)), given.shape
        check_calls(monitor, batch, monitor.steps if static else len(given))
        assert monitor.returned is not None
        monitor.returned = replace(monitor.returned, stepwise=stepwise)
        wiring = Wiring(monitor, layout, batch, tuple(shape), monitor.returned.steps, dtype)
        output = by_tape(monitor, wiring, self._readout)
        return finished(described(monitor, wiring, output, self._readout), output, monitor, layout, given, device)
