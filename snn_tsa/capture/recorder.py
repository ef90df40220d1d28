"""Hooks around the user's own loop."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn

from snn_tsa.capture.hooks import WIRING_STEPS, Watch, hookable
from snn_tsa.capture.model import check_model, placement, readout_for
from snn_tsa.capture.outputs import by_tape
from snn_tsa.capture.readout_names import Readout, check_readout
from snn_tsa.capture.tracer import described, finished
from snn_tsa.capture.wiring import AXIS_HINT, Feed, Wiring, check_calls
from snn_tsa.errors import InputError, SnnTsaError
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

    def __init__(self, model: nn.Module, *, time_axis: int | str | None = "auto", readout: Readout = "auto") -> None:
        if not isinstance(model, nn.Module):
            raise InputError(f"Recorder needs a torch module, not {type(model).__name__}.")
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
        self._watch = Watch(self._model, None, taped=True)
        self._inputs: list[Tensor] = []
        self._entry: nn.Module | None = None
        self._depth = 0
        with ExitStack() as hooks:
            hooks.enter_context(self._watch)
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
        del self._watch, self._inputs

    def _before(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._depth += 1
        if self._depth > 1 or module is not (self._entry or module):
            return
        self._entry, watch = module, self._watch
        # Where only the model's parts are called, a head may still follow the loop.
        if module is self._model and watch.steps >= WIRING_STEPS and not watch.tape.log.draws:
            watch.stop_taping()
        x = next((item for item in (*args, *kwargs.values()) if isinstance(item, Tensor)), None)
        if x is not None:
            self._inputs.append(x.detach().clone())
            watch.passing(x)

    def _after(self, module: nn.Module, args: Any, output: Any) -> None:
        self._depth -= 1
        watch = self._watch
        # Of a sequence that comes in pieces, only the first piece's output starts at step 0.
        later_piece = module is self._model and watch.returned is not None and watch.steps > len(self._inputs)
        if not self._depth and watch.taping and not later_piece:
            watch.returning(output)

    def _conclude(self) -> None:
        """Describe the run now, before the weights can change."""
        tape = self._watch.tape
        paused, tape.paused = tape.paused, True
        try:
            self._outcome = self._first_that_fits()
        except SnnTsaError as error:
            self._outcome = error
        finally:
            tape.paused = paused

    def _first_that_fits(self) -> Recording:
        watch = self._watch
        if watch.problem:
            raise watch.problem
        if not self._inputs or not watch.seen:
            raise InputError("Nothing was recorded: call the model on a tensor inside the `with` block.")
        if self._watch.returned is None:
            raise InputError("Read the recording after the model's call has returned.")
        calls = [as_array(x, "The model's input") for x in self._inputs]
        fewest = min(len(seen.spikes) for seen in watch.seen.values())
        shape, stepwise = calls[0].shape, len(calls) >= fewest or (calls[0].ndim < 3 and fewest == 2 * len(calls) > 4)
        axes: list[Any] = [a for a in range(len(shape)) if len(shape) > 2 and sum(x.shape[a] for x in calls) == fewest]
        if self._time_axis == "auto":
            axes += [None] * (not stepwise)
        elif not stepwise:
            axes = [checked_axis(calls[0], self._time_axis, None)]  # type: ignore[arg-type]
        attempts = [partial(self._describe, calls, False, axis) for axis in axes]
        errors = []
        for attempt in [partial(self._describe, calls, True, 0)] * stepwise + attempts:
            try:
                return attempt()
            except SnnTsaError as error:
                errors.append(error)
        raise errors[0]

    def _describe(self, calls: list[np.ndarray], stepwise: bool, time_axis: int | None) -> Recording:
        watch, (device, dtype) = self._watch, placement(self._model)
        static = not stepwise and time_axis is None
        parts = [x[None] if stepwise else time_first(x, time_axis, watch.steps // len(calls)) for x in calls]
        if len({part.shape[1:] for part in parts}) > 1 or parts[0].ndim < 2:
            raise InputError(f"The model's calls must all get one batch and one shape of input. {AXIS_HINT}")
        given = np.concatenate(parts)
        feed = Feed(stepwise, time_axis, given.shape[1], given.shape[2:])
        check_calls(watch, feed, watch.steps if static else len(given))
        assert watch.returned is not None
        wiring = Wiring(watch, feed, watch.returned.steps, dtype)
        ending = by_tape(watch, wiring, stepwise, self._readout)
        return finished(described(watch, wiring, ending, self._readout), ending, watch, feed, given, device)
