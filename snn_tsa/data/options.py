"""The options of `read_events`, checked once, and the errors that name the file which they are for."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from numbers import Integral, Real
from typing import Any
from zoneinfo import ZoneInfo

from snn_tsa.errors import InputError, SnnTsaError

KINDS = ("intervals", "states", "spikes", "table")
ROLES = ("time", "start", "end", "duration", "channel", "state", "count", "x", "y", "polarity")
SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0}

Moment = datetime | str | float | None
Columns = Mapping[str, str | int | Sequence[str | int]]


@dataclass(frozen=True)
class Options:
    """`name` is what messages call the file. `read_events` describes the rest."""

    name: str
    step: float | None = None
    start: Moment = None
    end: Moment = None
    kind: str | None = None
    columns: Columns = field(default_factory=dict)
    time_unit: str | float | None = None
    dayfirst: bool | None = None
    yearfirst: bool = False
    clock: str | None = None
    timezone: str | tzinfo | None = None
    decimal: str | None = None
    active: Collection[str] | None = None
    hold: bool | None = None
    skip: Collection[int] = ()
    encoding: str = "utf-8-sig"
    shape: tuple[int, ...] | None = None
    item: str | int | None = None

    def __post_init__(self) -> None:
        if self.step is not None and not _is_seconds(self.step):
            raise InputError(f"step must be a positive number of seconds, not {self.step!r}.")
        if not isinstance(self.columns, Mapping):
            raise InputError('columns must map roles to column names, as in {"channel": "Place"}.')
        for option, value, allowed in (
            ("kind", self.kind, KINDS),
            ("time_unit", None if _is_seconds(self.time_unit) else self.time_unit, (*SECONDS, "step", "excel")),
            ("clock", self.clock, ("hh:mm", "mm:ss")),
            ("decimal", self.decimal, (".", ",")),
            *((name, getattr(self, name), (True, False)) for name in ("dayfirst", "yearfirst", "hold")),
            *(("A key of columns", role, ROLES) for role in self.columns),
        ):
            if value is not None and value not in allowed:
                raise InputError(f"{option} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")
        if self.active is not None and not _is_list(self.active, str):
            raise InputError(f'active must be a list of words, such as ["home"], not {self.active!r}.')
        if not _is_list(self.skip, Integral):
            raise InputError(f"skip must be a list of line numbers, such as [7], not {self.skip!r}.")
        if self.shape is not None and not _is_shape(self.shape):
            raise InputError(f"shape must be like (700,) or (2, height, width), not {self.shape!r}.")

    @property
    def seconds(self) -> float:
        """The length of a step, as it prints: a float32 of 0.2 stands for 0.2, and not for 0.200000003."""
        return float(str(self.step)) if hasattr(self.step, "dtype") else float(self.step or 1.0)

    def seconds_in(self, unit: Any) -> float:
        """The length of a unit of time, which is a name or a number of seconds."""
        return (SECONDS | {"step": self.seconds, "excel": 86_400}).get(unit, unit)

    @property
    def zone(self) -> tzinfo | None:
        try:
            return self.timezone if isinstance(self.timezone, tzinfo | None) else ZoneInfo(self.timezone)
        except (KeyError, OSError, TypeError, ValueError):
            raise InputError(f'timezone must be a name such as "Europe/Berlin", not {self.timezone!r}.') from None

    def error(self, message: str, line: int | None = None) -> InputError:
        return InputError(f"{self.name}{'' if line is None else f', line {line}'}: {message}")

    def bad_line(self, fault: str, *lines: int) -> InputError:
        """The error for rows that cannot be read as they stand. It says how to leave them out."""
        return self.error(f"{fault} To leave it out, pass skip=[{listing(lines, 20)}].", lines[0])

    def choose(self, names: Sequence[Any], what: str) -> Any:
        """The name that `item` picks, by name or position, or the only one."""
        item = 0 if self.item is None and len(names) == 1 else self.item
        if isinstance(item, int) and 0 <= item < len(names):
            return names[item]
        if item in names:
            return item
        raise self.error(f"pass item= to pick one of its {len(names)} {what}: {listing(names)}.")

    @contextmanager
    def opening(self, expected: str) -> Iterator[None]:
        """Turn the failure of a library's reader, which may raise anything on a damaged file, into ours."""
        try:
            yield
        except (SnnTsaError, Warning):
            raise
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise self.error(f"expected {expected}. {error.strerror}.") from None
        except Exception as error:
            raise self.error(f"expected {expected}, but it is cut off, damaged or something else.") from error


def listing(items: Sequence[object], most: int = 8) -> str:
    """The first few items, for a message."""
    shown = ", ".join(repr(str(item)[:60]) if isinstance(item, str) else str(item) for item in items[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def _is_seconds(value: Any) -> bool:
    return isinstance(value, Real) and 1e-9 <= float(value) <= 1e9


def _is_shape(value: Any) -> bool:
    return _is_list(value, Integral) and 1 <= len(value) <= 3 and min(value) > 0 and math.prod(value) < 2**31


def _is_list(value: Any, kind: type) -> bool:
    return isinstance(value, list | tuple | set | range) and all(isinstance(item, kind) for item in value)
