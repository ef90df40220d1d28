"""The arguments that every call shares: how to run a model, and how to read its decision."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from snn_tsa.errors import InputError
from snn_tsa.values.arguments import TimeAxis, whole_number
from snn_tsa.values.objectives import checked_task
from snn_tsa.values.readouts import READOUTS

ReadoutOption = str | Callable[..., Any]


@dataclass(frozen=True)
class RunOptions:
    """These arguments of `explain`, checked as far as that can be done without a model."""

    time_axis: TimeAxis = "auto"
    steps: int | None = None
    loop: bool | None = None
    forward_kwargs: dict[str, Any] | None = None
    seed: int = 0
    readout: ReadoutOption = "auto"
    scores: Callable[[Any], Any] | None = None
    task: str = "auto"
    silence: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        check_readout(self.readout)
        checked_task(self.task)
        object.__setattr__(self, "seed", whole_number(self.seed, "seed", 0))
        if self.steps is not None:
            whole_number(self.steps, "steps")
        if not (isinstance(self.time_axis, int | np.integer | None) or str(self.time_axis) == "auto"):
            raise InputError(f"time_axis must be 'auto', a whole number or None, not {self.time_axis!r}.")
        if not isinstance(self.loop, bool | None):
            raise InputError(f"loop must be True, False or None, not {self.loop!r}.")
        if not isinstance(self.forward_kwargs, dict | None):
            raise InputError(f"forward_kwargs must be a dict, not {type(self.forward_kwargs).__name__}.")
        if not (self.scores is None or callable(self.scores)):
            raise InputError(f"scores must be a function of what the model returns, not {type(self.scores).__name__}.")
        if self.scores is not None and self.readout != "auto":
            raise InputError("scores= and readout= both say how the decision is read. Pass one of them.")
        if not isinstance(self.silence, Mapping | None):
            raise InputError("silence must be a dict from a layer's name to its neurons, such as {'lif1': [3, 7]}.")


def check_readout(readout: object) -> None:
    if not callable(readout) and not (isinstance(readout, str) and readout in ("auto", *READOUTS)):
        raise InputError(
            f"Unknown readout {readout!r}. Choose 'auto', {', '.join(map(repr, READOUTS))}, or a function of the "
            "output layer's spikes and membranes."
        )
