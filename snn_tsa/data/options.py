"""The options of `read_events`, checked once."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from numbers import Integral, Real

from snn_tsa.errors import InputError

KINDS = ("intervals", "states", "spikes", "table")
ROLES = ("time", "start", "end", "duration", "channel", "state", "count")
SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0}

Moment = datetime | str | float | None


@dataclass(frozen=True)
class Options:
    """`name` is what messages call the file. `read_events` describes the rest."""

    name: str
    step: float | None = None
    start: Moment = None
    end: Moment = None
    kind: str | None = None
    columns: Mapping[str, str | int] = field(default_factory=dict)
    time_unit: str | None = None
    dayfirst: bool | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    shape: tuple[int, ...] | None = None
    item: str | int | None = None

    def __post_init__(self) -> None:
        if self.step is not None and not (isinstance(self.step, Real) and 1e-9 <= self.step <= 1e9):
            raise InputError(f"step must be a positive number of seconds, not {self.step!r}.")
        if not isinstance(self.columns, Mapping):
            raise InputError('columns must map roles to column names, as in {"channel": "Place"}.')
        for option, value, allowed in (
            ("kind", self.kind, KINDS),
            ("time_unit", self.time_unit, (*SECONDS, "step", "excel")),
            ("dayfirst", self.dayfirst, (True, False)),
            ("decimal", self.decimal, (".", ",")),
            *(("A key of columns", role, ROLES) for role in self.columns),
        ):
            if value is not None and value not in allowed:
                raise InputError(f"{option} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")
        if self.shape is not None and not (
            isinstance(self.shape, tuple | list)
            and 1 <= len(self.shape) <= 3
            and all(isinstance(size, Integral) and size > 0 for size in self.shape)
            and math.prod(self.shape) < 2**31
        ):
            raise InputError(f"shape must be like (700,) or (2, height, width), not {self.shape!r}.")

    @property
    def seconds(self) -> float:
        """The length of a step."""
        return float(self.step or 1.0)

    def error(self, message: str, line: int | None = None) -> InputError:
        return InputError(f"{self.name}{'' if line is None else f', line {line}'}: {message}")
