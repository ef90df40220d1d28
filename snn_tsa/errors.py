"""Our errors and warnings, the checks of a type and of a choice, and the limit on how large a call may grow."""

import os
import sys
import warnings
from collections.abc import Collection, Iterable
from types import FrameType
from typing import Any

MAX_CELLS = 1_000_000_000


class SnnTsaError(Exception):
    """Base of every error that snn_tsa raises."""


class InputError(SnnTsaError, ValueError):
    """An argument or a file is not what was expected."""


class UnsupportedModelError(SnnTsaError):
    """The model does something that cannot be described exactly."""


class UntraceableError(UnsupportedModelError):
    """The model runs, but no Network describes it. It can still be explained from its own operations."""

    def __str__(self) -> str:
        return f"{self.args[0]} So no Network describes this model. explain(model, x) and record work without one."


class MisfitError(UntraceableError, InputError):
    """A layer changed its batch, or was cleared halfway. Under a Recorder, that is a fault of the user's loop."""


class SnnTsaWarning(UserWarning):
    """The result stands, but needs care in reading."""


def warn(message: str) -> None:
    """Issue an `SnnTsaWarning` that points at the user's own line."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("snn_tsa", "contextlib")):
        frame = frame.f_back
        level += 1
    warnings.warn(message, SnnTsaWarning, stacklevel=level)


def check_type(value: Any, kind: Any, wanted: str, advice: str = "") -> None:
    """Refuse a `value` that is not of that `kind`. The message begins with what is `wanted`."""
    if not isinstance(value, kind):
        raise InputError(f"{wanted}, not {type(value).__name__}. {advice}".strip())


def check_choice(value: Any, name: str, choices: Collection[str | None]) -> None:
    """Refuse a `value` of the argument `name` that is none of its `choices`."""
    if not isinstance(value, str | None) or value not in choices:
        raise InputError(f"{name} must be one of {list(choices)}, not {value!r}.")


def check_options(given: Iterable[str], known: list[str]) -> None:
    """Refuse the first of the `given` names of options that a call does not take."""
    for name in given:
        if name not in known:
            raise InputError(f"Unknown option {name}=. This call takes {', '.join(known)}.")


def check_cells(cells: float, what: str, advice: str = "") -> None:
    """Refuse, before allocating, a result of more cells than `SNN_TSA_MAX_CELLS` allows."""
    setting = os.environ.get("SNN_TSA_MAX_CELLS", MAX_CELLS)
    try:
        limit = float(setting)
    except ValueError:
        raise InputError(f"SNN_TSA_MAX_CELLS must be a number, not {setting!r}.") from None
    if cells > limit:
        raise InputError(
            f"{what} would take {cells:,.0f} cells, over the limit of {limit:,.0f}. "
            f"{advice + ' ' if advice else ''}"
            "To raise the limit, set the environment variable SNN_TSA_MAX_CELLS."
        )
