"""The arguments that every call shares: how to run a model, and how to read its decision."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import wraps
from inspect import signature
from typing import Any, TypedDict, TypeVar

import numpy as np

from snn_tsa.errors import InputError
from snn_tsa.values.arguments import TimeAxis, whole_number
from snn_tsa.values.objectives import checked_task
from snn_tsa.values.readouts import READOUTS

ReadoutOption = str | Callable[..., Any]
Call = TypeVar("Call", bound=Callable[..., Any])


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


class RunArguments(TypedDict, total=False):
    """The fields of `RunOptions` as keywords, for editors and type checkers."""

    time_axis: TimeAxis
    steps: int | None
    loop: bool | None
    forward_kwargs: dict[str, Any] | None
    seed: int
    readout: ReadoutOption
    scores: Callable[[Any], Any] | None
    task: str
    silence: Mapping[str, Any] | None


class MethodArguments(RunArguments, total=False):
    """The same, and the methods' own options."""

    gamma: Any
    cumulative: bool
    passes: int
    perturb: str | None


SHARED = signature(RunOptions).parameters


def with_run_options(*, but: tuple[str, ...] = (), open_ended: bool = False) -> Callable[[Call], Call]:
    """Show the fields of `RunOptions` in the signature of a call that takes them as `**options`, and refuse others.

    The call does not take those in `but`. An `open_ended` one also takes a method's options, which the method checks.
    """

    def decorate(call: Any) -> Any:
        *own, rest = signature(call).parameters.values()
        shown = own + [option.replace(kind=option.KEYWORD_ONLY) for option in SHARED.values() if option.name not in but]
        known = [parameter.name for parameter in shown if parameter.name != "self"]

        @wraps(call)
        def checked(*args: Any, **given: Any) -> Any:
            for name in given:
                if name in but or not (open_ended or name in known):
                    raise InputError(f"Unknown option {name}=. This call takes {', '.join(known)}.")
            return call(*args, **given)

        vars(checked)["__signature__"] = signature(call).replace(parameters=[*shown, rest] if open_ended else shown)
        return checked

    return decorate


def run_options(given: Mapping[str, Any], labels: np.ndarray | None = None) -> RunOptions:
    """The RunOptions among a call's `**options`. The `labels` may settle the task."""
    options = RunOptions(**{name: value for name, value in given.items() if name in SHARED})
    return replace(options, task=checked_task(options.task, labels))


def method_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The rest of a call's `**options`."""
    return {name: value for name, value in given.items() if name not in SHARED}


def check_readout(readout: object) -> None:
    if not callable(readout) and not (isinstance(readout, str) and readout in ("auto", *READOUTS)):
        raise InputError(
            f"Unknown readout {readout!r}. Choose 'auto', {', '.join(map(repr, READOUTS))}, or a function of the "
            "output layer's spikes and membranes."
        )
