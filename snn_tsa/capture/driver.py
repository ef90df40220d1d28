"""Call a user's model on an input, in the way that it expects to be called."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from snn_tsa.capture.hooks import Watch, Wired
from snn_tsa.capture.model import check_model, placement
from snn_tsa.capture.sandbox import Loan
from snn_tsa.capture.wiring import AXIS_HINT, STATE_HINT, Feed
from snn_tsa.errors import InputError, SnnTsaError
from snn_tsa.values.arguments import time_first

SEED_STRIDE = 1_000_003
"""How far apart the seeds of two neighbouring samples lie."""


@dataclass(frozen=True)
class Calling:
    """The arguments of `explain` that say how to run a model. `time_axis` counts from the front."""

    time_axis: int | None = 0
    steps: int | None = None
    loop: bool | None = None
    forward_kwargs: dict[str, Any] | None = None
    seed: int = 0


class ModelFailed(InputError):
    """The model's own code raised an error."""


class Driver:
    """Runs `model` on samples of `x`, which has the user's layout, without leaving a trace on either."""

    def __init__(self, model: nn.Module, x: np.ndarray, calling: Calling) -> None:
        check_model(model)
        self.model, self.x, self.calling = model, x, calling
        self.device, self.dtype = placement(model)
        self.loan = Loan(model)
        axis = calling.time_axis
        self.steps = calling.steps if axis is None else x.shape[axis]
        self.batch, *shape = x.shape if axis is None else np.moveaxis(x, axis, 0).shape[1:]
        self.shape = tuple(shape)

    def part(self, samples: slice) -> np.ndarray:
        return self.x[:, samples] if self.calling.time_axis == 0 else self.x[samples]

    def feed(self, samples: slice, stepwise: bool) -> Feed:
        return Feed(stepwise, self.calling.time_axis, len(range(self.batch)[samples]), self.shape)

    def tensor(self, values: np.ndarray) -> Tensor:
        """A copy for the model, which may write to its input."""
        return torch.from_numpy(np.array(values, self.dtype, order="C")).to(self.device)

    def call(self, x: Tensor) -> Any:
        return self.model(x, **(self.calling.forward_kwargs or {}))

    def watch(self, samples: slice, stepwise: bool, *, steps: int | None, **how: bool) -> Watch:
        """One run under hooks. `steps` is how long it is expected to be, and how often a step model is called."""
        x, chosen = self.part(samples), range(self.batch)[samples]
        arguments = list(islice(cycle(time_first(x, self.calling.time_axis, 1)), steps)) if stepwise else [x]

        def work() -> Watch:
            with torch.no_grad(), Watch(self.model, steps, **how) as watch, suppress(Wired):
                for argument in map(self.tensor, arguments):
                    watch.passing(argument)
                    output = self.call(argument)
                watch.returning(output)
            return watch

        return self.run(work, len(chosen), stepwise, chosen.start)

    def run(self, work: Callable[[], Any], batch: int, stepwise: bool, first_sample: int = 0) -> Any:
        """`work()` on the borrowed model. Each batch has a seed of its own, so that draws do not repeat."""
        try:
            return self.loan.run(work, batch, self.calling.seed + first_sample * SEED_STRIDE)
        except (SnnTsaError, MemoryError):
            raise
        except Exception as error:
            how = "one step at a time" if stepwise else "all at once"
            raise ModelFailed(
                f"The model failed on x of shape {self.x.shape}, given {how}: {type(error).__name__}: {error}. "
                f"{STATE_HINT if isinstance(error, TypeError) else AXIS_HINT}"
            ) from error
