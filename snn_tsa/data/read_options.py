"""The options of `read_events`, checked once, and the errors that name a file and its line."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from numbers import Integral, Real
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from snn_tsa.errors import InputError, SnnTsaError
from snn_tsa.values.network.operations import Shape

SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "excel": 86_400.0}
_UNITS = (*SECONDS, "step")
_ROLES = ("time", "start", "end", "duration", "channel", "state", "count", "x", "y", "polarity")
_CHOICES = {
    "kind": ("intervals", "states", "spikes", "table"),
    "clock": ("hh:mm", "mm:ss"),
    "decimal": (".", ","),
    **dict.fromkeys(("dayfirst", "yearfirst", "hold"), (True, False)),
}

Moment = datetime | str | float | None
ColumnChoices = Mapping[str, str | int | Sequence[str | int]]


@dataclass(frozen=True)
class ReadOptions:
    """How to read one file. The fields are the arguments of `read_events`."""

    path: object
    step: float | None = None
    start: Moment = None
    end: Moment = None
    kind: str | None = None
    columns: ColumnChoices = field(default_factory=dict)
    time_unit: str | float | None = None
    dayfirst: bool | None = None
    yearfirst: bool = False
    clock: str | None = None
    timezone: Any = None
    decimal: str | None = None
    active: Collection[str] | None = None
    hold: bool | None = None
    skip: Collection[int] = ()
    encoding: str = "utf-8-sig"
    shape: Shape | None = None
    item: str | int | None = None

    def __post_init__(self) -> None:
        checks = {
            "step": (_is_seconds(self.step), "a positive number of seconds"),
            "time_unit": (self.time_unit in _UNITS or _is_seconds(self.time_unit), f"seconds or one of {_UNITS}"),
            "columns": (
                isinstance(self.columns, Mapping) and set(self.columns).issubset(_ROLES),
                f'like {{"channel": "Place"}}, with keys among {_ROLES}',
            ),
            "active": (_is_list(self.active, str), 'a list of words, such as ["home"]'),
            "skip": (_is_list(self.skip, Integral), "a list of line numbers, such as [7]"),
            "shape": (_is_shape(self.shape), "like (700,) or (2, height, width)"),
        }
        for option, choices in _CHOICES.items():
            checks[option] = getattr(self, option) in choices, f"one of {choices}"
        for option, (is_valid, expected) in checks.items():
            if not is_valid and (value := getattr(self, option)) is not None:
                raise InputError(f"{option} must be {expected}, not {value!r}.")

    @property
    def name(self) -> str:
        """What messages call the file."""
        return "The array" if isinstance(self.path, np.ndarray) else str(self.path)

    @property
    def seconds(self) -> float:
        """The length of a step, as it prints: a float32 of 0.2 stands for 0.2, and not for 0.200000003."""
        return float(str(self.step) if isinstance(self.step, np.floating) else self.step or 1)

    def seconds_in(self, unit: Any) -> float:
        """The length of a unit of time, which is a name or a number of seconds."""
        return self.seconds if unit == "step" else SECONDS.get(unit, unit)

    @property
    def zone(self) -> tzinfo | None:
        try:
            return self.timezone if isinstance(self.timezone, tzinfo | None) else ZoneInfo(self.timezone)
        except (KeyError, OSError, TypeError, ValueError):
            raise InputError(f'timezone must be a name such as "Europe/Berlin", not {self.timezone!r}.') from None

    def error(self, message: str, line: int | None = None) -> InputError:
        place = f"{self.name}, line {line}" if line else self.name
        return InputError(f"{place}: {message}")

    def choose(self, names: Sequence[Any], what: str) -> Any:
        """The name that `item` picks, by name or position, or else the only one."""
        for position, name in enumerate(names):
            if self.item in (position, name) or (self.item is None and len(names) == 1):
                return name
        raise self.error(f"pass item= to pick one of its {len(names)} {what}: {listing(names)}.")

    @contextmanager
    def opening(self, expected: str) -> Iterator[None]:
        """Turn the failure of a library's reader, which may raise anything on a damaged file, into ours."""
        try:
            yield
        except (SnnTsaError, Warning):
            raise
        except Exception as error:
            cause = getattr(error, "strerror", None) or "It is cut off, damaged or something else"
            raise self.error(f"expected {expected}. {cause}.") from error


@dataclass(eq=False)
class FileRows:
    """Rows that know their `lines` in the file, so that an error can point at them. An array's rows have no lines."""

    options: ReadOptions
    lines: Any

    def error(self, message: str, rows: Any = True) -> InputError:
        """An error that names the line of the first row in the mask `rows`."""
        return self.options.error(message, None if self.lines is None else self.lines[np.argmax(rows)])

    def ask(self, rows: Any, question: str) -> None:
        """Raise an error if the mask `rows` holds any row. The `question` names the option that settles it."""
        if np.any(rows):
            raise self.error(question, rows)

    def refuse(self, rows: np.ndarray, fault: str) -> None:
        """Raise an error if the mask `rows` holds any row, and say how to leave those out, unless they are most."""
        if rows.sum() > max(1, len(rows) / 2) or rows.all():
            raise self.error(f"{fault} Most rows have such a fault. Are columns= and kind= right?", rows)
        self.ask(rows, f"{fault} To leave it out, pass skip=[{listing(np.unique(self.lines[rows]).tolist(), 20)}].")


def listing(items: Any, most: int = 8) -> str:
    """The first few items, for a message."""
    shown = ", ".join(f"{item!r:.62}" for item in items[:most])
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def _is_seconds(value: Any) -> bool:
    return isinstance(value, Real) and 1e-9 <= float(value) <= 1e9


def _is_shape(value: Any) -> bool:
    return _is_list(value, Integral) and 1 <= len(value) <= 3 and min(value) > 0 and math.prod(value) < 2**31


def _is_list(value: Any, kind: type) -> bool:
    return isinstance(value, list | tuple | set | range) and all(isinstance(item, kind) for item in value)
