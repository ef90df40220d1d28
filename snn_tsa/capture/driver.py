"""The Driver, which calls a user's model on an input in the way that the model expects."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from snn_tsa.capture.model import check_model, placement
from snn_tsa.capture.options import RunOptions
from snn_tsa.capture.sandbox import Sandbox
from snn_tsa.errors import InputError, SnnTsaError
from snn_tsa.values.arguments import time_first

SEED_STRIDE = 1_000_003
"""How far apart the seeds of two neighbouring samples lie."""
AXIS_HINT = (
    "Check the shape of x, and time_axis: 0 for [time, batch, ...], another axis if the batch comes first, None for "
    "a static input. One sample needs a batch axis too: x[:, None] if time comes first, and else x[None]."
)
STATE_HINT = (
    "If forward needs more arguments, pass forward_kwargs=. If it takes its state as an argument, run your own loop "
    "inside `with snn_tsa.Recorder(model)`."
)

Batching = Literal["any", "whole", "single"]
TRIAL_SAMPLES: dict[Batching, int | None] = {"any": 2, "whole": None, "single": 1}
"""How many samples a trial run gets under each kind of batching. None stands for all."""

Result = TypeVar("Result")


@dataclass(frozen=True)
class Layout:
    """How a model takes its input.

    Attributes:
        time_axis: Where `x` has time, counted from the front, or None for a static input.
        stepwise: Whether the model takes one step a call, so that we loop over time.
        steps: How many steps there are, or None if only the model's own loop knows.
        batching: Whether it takes "any" batch, only the "whole" one that the user gave, or a "single" sample.
    """

    time_axis: int | None
    stepwise: bool
    steps: int | None
    batching: Batching = "any"


class ModelFailed(InputError):
    """The model's own code raised an error."""


class Driver:
    """Runs `model` on samples of `x`, and leaves both as they were. `weights` replace parameters, by their names."""

    def __init__(
        self, model: nn.Module, x: np.ndarray, options: RunOptions, weights: dict[str, Tensor] | None = None
    ) -> None:
        self.model, self.x, self.options = model, x, options
        self.sandbox = Sandbox(model, weights)
        with self.sandbox.lock:
            check_model(model)
            self.device, self.dtype = placement(model)
        self.spare_arguments = _spare_arguments(model, options.forward_kwargs or {})

    def inputs(self, layout: Layout) -> np.ndarray:
        """`x` as [time, batch, ...]. A static input has one step."""
        return time_first(self.x, layout.time_axis, 1)

    def tensor(self, values: np.ndarray) -> Tensor:
        """A copy for the model, which may write to its input."""
        return torch.from_numpy(np.array(values, self.dtype, order="C")).to(self.device)

    def run(self, work: Callable[[], Result], layout: Layout, samples: np.ndarray) -> Result:
        """`work()` with the model in its sandbox. Each batch has a seed of its own, so that draws do not repeat."""
        try:
            return self.sandbox.run(work, len(samples), self.options.seed + int(samples[0]) * SEED_STRIDE)
        except (SnnTsaError, MemoryError):
            raise
        except Exception as error:
            how = "one step at a time" if layout.stepwise else "all at once"
            raise ModelFailed(
                f"The model failed on x of shape {self.x.shape}, given {how}: {type(error).__name__}: {error}. "
                f"{STATE_HINT if isinstance(error, TypeError) else AXIS_HINT}"
            ) from error

    def call_model(
        self, layout: Layout, inputs: np.ndarray, samples: np.ndarray, passing: Callable[[Tensor], Any], steps: int
    ) -> list[Any]:
        """Inside `run`: what each call of the model gives for `inputs`, which stand for `samples` of `x`.

        A model without a loop is called `steps` times. `passing` sees each input before the model does.
        """
        axis, outputs = layout.time_axis, list[Any]()
        arguments = self.arguments_for(layout, samples)
        if layout.stepwise:
            frames = (inputs[step % len(inputs)] for step in range(steps))
        else:
            frames = (frame for frame in [inputs[0] if axis is None else np.moveaxis(inputs, 0, axis)])
        stateful = layout.stepwise and self.spare_arguments[:1] in (["state"], ["states"])
        for frame in map(self.tensor, frames):
            passing(frame)
            output = self.model(frame, **arguments)
            if stateful and isinstance(output, tuple) and len(output) == 2:  # As in Norse.
                output, arguments[self.spare_arguments[0]] = output
            outputs.append(output)
        return outputs

    def decided(self, layout: Layout, outputs: list[Any], batch: int) -> Tensor:
        """The user's `scores` function, applied to what `call_model` gave."""
        assert self.options.scores is not None
        whole = tree_map(_stacked, *outputs) if layout.stepwise else outputs[0]
        try:
            scores = self.options.scores(whole)
        except Exception as error:
            given = tree_map(lambda part: tuple(part.shape) if isinstance(part, Tensor) else part, whole)
            raise InputError(f"scores= failed on an output of the shapes {given}: {error!r}") from error
        if not isinstance(scores, Tensor) or not (scores.ndim in (1, 2) and (len(scores) == batch or batch == 1)):
            found = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
            raise InputError(f"scores= must return a tensor [batch, outputs]. For a batch of {batch} it gave {found}.")
        return scores

    def arguments_for(self, layout: Layout, samples: np.ndarray) -> dict[str, Any]:
        """The user's `forward_kwargs`. A tensor with a row for each sample of `x` is cut down to `samples`."""
        arguments = dict(self.options.forward_kwargs or {})
        for name, value in arguments.items():
            value = arguments[name] = value.detach().clone() if isinstance(value, Tensor) else value
            if layout.batching != "whole" and (axis := self.batch_axis_of(value, layout)) is not None:
                arguments[name] = value[:, samples] if axis else value[samples]
        return arguments

    def batch_axis_of(self, argument: Any, layout: Layout) -> int | None:
        shape = tuple(argument.shape) if isinstance(argument, Tensor | np.ndarray) else ()
        batch = self.x.shape[layout.time_axis == 0]
        if batch > 1 and layout.time_axis == 0 and shape[:2] == self.x.shape[:2]:
            return 1
        return 0 if batch > 1 and shape[:1] == (batch,) else None


def _stacked(*steps: Any) -> Any:
    return torch.stack(steps) if all(isinstance(step, Tensor) for step in steps) else steps[-1]


def _spare_arguments(model: nn.Module, given: dict[str, Any]) -> list[str]:
    """The arguments of `forward` after the input that are None, since the user gives no value. They may be state."""
    try:
        parameters = list(inspect.signature(model.forward).parameters.values())[1:]
    except ValueError:  # A scripted module may have no signature.
        return []
    return [parameter.name for parameter in parameters if parameter.default is None and parameter.name not in given]
