"""The arguments that every call shares: how to run a model, and how to read its decision."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from inspect import signature
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from snn_tsa.errors import InputError, check_choice, check_options
from snn_tsa.values.arguments import Keywords, TimeAxis, checked_names, whole_number
from snn_tsa.values.objectives import checked_task
from snn_tsa.values.readouts import READOUTS

ReadoutOption = str | Callable[..., Any]
Call = TypeVar("Call", bound=Callable[..., Any])
_KINDS: dict[str, Any] = {
    "time_axis": (Integral, "'auto', a whole number or None"),
    "loop": (bool, "True, False or None"),
    "forward_kwargs": (dict, "a dict"),
    "scores": (Callable, "a function of what the model returns"),
    "silence": (Mapping, "a dict from a layer's name to its neurons, such as {'lif1': [3, 7]}"),
}
"""The type of some options, and its description."""


@dataclass(frozen=True)
class RunOptions:
    """The options that the public calls share, checked as far as that can be done without a model.

    `explain` documents them, and `with_run_options` puts them in a call's signature.
    """

    time_axis: TimeAxis = "auto"
    steps: int | None = None
    loop: bool | None = None
    forward_kwargs: dict[str, Any] | None = None
    seed: int = 0
    readout: ReadoutOption = "auto"
    scores: Callable[[Any], Any] | None = None
    task: str = "auto"
    silence: Mapping[str, Any] | None = None
    channels: Sequence[str] | None = None
    classes: Sequence[str] | None = None
    batch_size: int | None = None

    def __post_init__(self) -> None:
        if not callable(self.readout):
            name = "readout, unless it is a function of the output layer's spikes and membranes,"
            check_choice(self.readout, name, ("auto", *READOUTS))
        checked_task(self.task)
        given = vars(self)  # The class is frozen, so the checked values are put in here.
        for name, least in (("seed", 0), ("steps", 1), ("batch_size", 1)):
            if given[name] is not None or name == "seed":
                given[name] = whole_number(given[name], name, least)
        for name in ("channels", "classes"):  # Every batch reads them, which a generator would not survive.
            given[name] = checked_names(given[name], None, name)
        for name, (kind, expected) in _KINDS.items():
            value = given[name]
            if not isinstance(value, kind | None) and (name, str(value)) != ("time_axis", "auto"):
                raise InputError(f"{name} must be {expected}, not {reprlib.repr(value)}.")
        if self.scores is not None and self.readout != "auto":
            raise InputError("scores= and readout= both say how the decision is read. Pass one of them.")


class CheckOptions(RunOptions):
    """The options of `check`, for which a run must also show the weights that lead into each layer."""


SHARED = signature(RunOptions).parameters


def with_run_options(*, but: tuple[str, ...] = (), open_ended: bool = False) -> Callable[[Call], Call]:
    """Show the fields of `RunOptions` in the signature of a call that takes them as `**options`, and refuse others.

    The call does not take those in `but`. An `open_ended` one also takes a method's options, which the method checks.
    Each such call computes with `exact_floats`.
    """

    def decorate(call: Any) -> Any:
        *own, rest = signature(call).parameters.values()
        shown = own + [option.replace(kind=option.KEYWORD_ONLY) for option in SHARED.values() if option.name not in but]
        known = [parameter.name for parameter in shown if parameter.name != "self"]

        @wraps(call)
        def checked(*args: Any, **given: Any) -> Any:
            from snn_tsa.capture.settings import exact_floats  # Only a call needs torch, and not its definition.
            from snn_tsa.tape.memory import refusing_what_cannot_fit

            check_options(given.keys() & but if open_ended else given, known)
            with exact_floats(), refusing_what_cannot_fit():
                return call(*args, **given)

        vars(checked)["__signature__"] = signature(call).replace(parameters=[*shown, rest] if open_ended else shown)
        return checked

    return decorate


def run_options(given: Mapping[str, Any], labels: np.ndarray | None = None) -> RunOptions:
    """The RunOptions among a call's `**options`. The `labels` may settle the task."""
    options = RunOptions(**{name: value for name, value in given.items() if name in SHARED})
    return replace(options, task=checked_task(options.task, labels))


def method_options(given: Mapping[str, Any]) -> Keywords:
    """The rest of a call's `**options`."""
    return {name: value for name, value in given.items() if name not in SHARED}
