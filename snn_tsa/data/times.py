"""A file's time columns on one axis, in whole nanoseconds so that no event slips across a step's edge."""

import re
from dataclasses import dataclass
from datetime import date, datetime, timezone, tzinfo
from numbers import Real

import numpy as np
import pandas as pd

from snn_tsa.data import dates, headers, parts, values
from snn_tsa.data.cells import TIMES, kind_of, lines_named, listing
from snn_tsa.data.options import SECONDS, Moment, Options
from snn_tsa.data.sheets import Sheet
from snn_tsa.errors import InputError, warn

DAY = 86_400 * 10**9
_MONTH, _YEAR = 27 * DAY, 330 * DAY  # A little short, to catch a slip of one in either.
_LIMIT = 4.4e18
_EXCEL_1970 = 25_569
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])\s*")


@dataclass(frozen=True)
class Axis:
    """How to read nanoseconds: since 1970 if `dated`, in UTC if there is a `zone`.

    `origin` is where a recording starts by default; None means at its first event.
    """

    dated: bool = False
    zone: tzinfo | None = None
    origin: int | None = None

    def moment(self, time: int) -> datetime | float:
        return pd.Timestamp(time, tz=self.zone).to_pydatetime(warn=False) if self.dated else time / 1e9

    def time(self, moment: Moment, option: str, options: Options) -> int:
        """The user's `start` or `end` on this axis."""
        if isinstance(moment, Real) and (self.zone or not self.dated) and abs(float(moment)) < _LIMIT / 1e9:
            return int(nanoseconds(np.array([float(moment)]), 1.0)[0])
        if not self.dated or not isinstance(moment, str | date | np.datetime64):
            expected = "a datetime or a text like '2024-01-31 08:00'" if self.dated else "a number of seconds"
            raise options.error(f"{option} must be {expected} for this file, not {moment!r}.")
        text = moment.isoformat() if isinstance(moment, date) else str(moment)
        try:
            ((time,),), zone = dates.parse([np.array([text], object)], np.zeros(1, int), options)
        except InputError:
            raise options.error(f"{option} must be a time like '2024-01-31 08:00', not {moment!r}.") from None
        if zone and not self.zone:
            raise options.error(f"{option} has a time zone, but the file's times have none.")
        return int(time) if zone else pd.Timestamp(time).tz_localize(self.zone).value


def nanoseconds(times: np.ndarray, unit: float) -> np.ndarray:
    """Times in units of `unit` seconds, rounded to the digits that a float64 really holds."""
    scale = round(unit * 1e9, 4)
    grain = 1000 if np.abs(times).max(initial=0) * unit > 1e6 else 1
    whole = np.floor(times)
    exact = whole.astype(np.int64) * int(scale)
    rest = (times - whole) * scale + whole * (scale % 1)
    return exact + np.rint(rest / grain).astype(np.int64) * grain


def read(sheet: Sheet, columns: list[int], options: Options) -> tuple[np.ndarray, Axis]:
    """The times in `columns`, as [columns, rows], and their axis."""
    if not any(sheet.kinds[column] in TIMES for column in columns):
        return _from_numbers(sheet, columns, options)
    parts.check_whole(sheet, columns, options)
    for column in filter(sheet.may_be_cut, columns):
        *before, last = map(len, sheet.columns[column][-100:])
        if last < min(before, default=0):
            warn(f"{options.name}, line {sheet.lines[-1]}: the file may be cut off in its last time.")
    cells = parts.joined(sheet, columns, options)
    if all(kind_of(column[0]) == "clock" for column in cells):
        times = np.stack([_time_of_day(column, sheet, options) for column in cells])
        for row in np.flatnonzero(np.diff(times[0]) < -DAY * 0.75)[:1]:
            raise options.error("the times seem to pass midnight. Add a column of dates.", sheet.lines[row + 1])
        return times, Axis()
    times, zone = dates.parse(cells, sheet.lines, options)
    _check_strays(times, sheet.lines, options)
    return times, Axis(True, zone)


def durations(sheet: Sheet, column: int, options: Options) -> np.ndarray:
    if sheet.kinds[column] == "clock":
        if sheet.columns[column][0].count(":") == 1:
            warn(f"{options.name}: took column {sheet.label(column)} as hours:minutes, not minutes:seconds.")
        return _time_of_day(sheet.columns[column], sheet, options)
    unit = headers.unit_of(sheet.name(column)) or options.time_unit
    if unit is None:
        warn(f"{options.name}: took column {sheet.label(column)} as seconds. time_unit= sets its unit.")
    scale = options.seconds if unit == "step" else SECONDS.get(unit or "s", 86_400)
    return _scaled(values.numbers(sheet, [column], options).T, scale, sheet, options)[0]


def _time_of_day(cells: np.ndarray, sheet: Sheet, options: Options) -> np.ndarray:
    for cell, line in zip(cells, sheet.lines, strict=True):
        if kind_of(cell) != "clock":
            raise options.error(f"expected a time such as '08:00:00', found {listing([cell])}.", line)
    return dates.parse(["1970-01-01 " + cells.astype(object)], sheet.lines, options)[0][0]


def _from_numbers(sheet: Sheet, columns: list[int], options: Options) -> tuple[np.ndarray, Axis]:
    numbers = values.numbers(sheet, columns, options).T
    unit = options.time_unit or _unit(numbers, sheet, columns, options)
    if unit == "step":
        times = _scaled(numbers, options.seconds, sheet, options)
        axis = Axis(origin=0 if numbers.min() >= 0 else None)
    elif unit == "excel":
        times = _scaled(np.rint((numbers - _EXCEL_1970) * 86_400_000), 1e-3, sheet, options)
        axis = Axis(True)
    else:
        times = _scaled(numbers, SECONDS[unit], sheet, options)
        axis = Axis(True, timezone.utc) if _is_epoch(numbers, unit) else Axis()
    if axis.dated:
        _check_strays(times, sheet.lines, options)
    else:
        parts.check_whole(sheet, columns, options)
    return times, axis


def _is_epoch(numbers: np.ndarray, unit: str) -> bool:
    return bool(6e8 < np.median(numbers[0, :1001]) * SECONDS[unit] < 4e9)


def _unit(numbers: np.ndarray, sheet: Sheet, columns: list[int], options: Options) -> str:
    """The unit that the header gives, else the one that the numbers suggest."""
    names = [sheet.name(column) for column in columns]
    if units := set(filter(None, map(headers.unit_of, names))):
        if len(units) > 1:
            raise options.error(f"the columns {listing(names)} differ in their unit. Write both in one.")
        return units.pop()
    if numbers.min() > 32_000 and numbers.max() < 55_000 and (numbers % 1).any():
        message = 'these times may be seconds or spreadsheet dates. Pass time_unit="s" or time_unit="excel".'
        raise options.error(message, sheet.lines[0])
    for unit in ("ms", "us", "ns"):
        if _is_epoch(numbers, unit):
            warn(f"{options.name}: took the times as {unit} since 1970. time_unit= sets their unit.")
            return unit
    if any(map(headers.has_unknown_unit, names)) and not _is_epoch(numbers, "s"):
        message = f'the unit of {listing(names)} is not known. Pass time_unit=, such as "ms" or "step".'
        raise options.error(message, sheet.lines[0])
    if all(_COMPACT_DATE.fullmatch(cell) for column in columns for cell in sheet.columns[column]):
        message = 'these times may be dates. Write them like 2024-01-31, or pass time_unit="s".'
        raise options.error(message, sheet.lines[0])
    return "s"


def _scaled(numbers: np.ndarray, unit: float, sheet: Sheet, options: Options) -> np.ndarray:
    for row in np.flatnonzero((np.abs(numbers) > _LIMIT / 1e9 / unit).any(axis=0))[:1]:
        raise options.error("this time is too large. Is it mistyped, or is time_unit= needed?", sheet.lines[row])
    return nanoseconds(numbers, unit)


def _check_strays(times: np.ndarray, lines: np.ndarray, options: Options) -> None:
    """Refuse a few times that lie a year or more from where they belong, and warn of other lone dates."""
    if np.ptp(times) < _MONTH:
        return
    few = min(times.size / 2, max(6, times.size / 50))
    ordered = np.sort(times, axis=None)
    core = max(np.split(ordered, np.flatnonzero(np.diff(ordered) > _MONTH) + 1), key=len)
    stray = (times < core[0]) | (times > core[-1])
    if 0 < stray.sum() <= few:
        far = stray & (np.maximum(times - core[0], core[-1] - times) > _YEAR)
        if not far.any() and 4 * stray.sum() > times.size:
            return
        span = " to ".join(f"{pd.Timestamp(time):%Y-%m-%d}" for time in core[[0, -1]])
        rows, problem = lines[(far if far.any() else stray).any(axis=0)], f"far from the rest of the log ({span})"
        if far.any() and (options.start is None or options.end is None):
            advice = "Is the year mistyped? If it is right, pass start= and end=."
            raise InputError(f"{options.name}, {lines_named(list(rows))}: this date is {problem}. {advice}")
    else:  # In a log of over a year, a wrong year may lie inside the log.
        jumps = np.abs(np.diff(times)) > _YEAR
        rows, problem = lines[1:-1][(jumps[:, 1:] & jumps[:, :-1]).any(axis=0)], "a year from the rows around it"
    if 0 < len(rows) <= few:
        warn(f"{options.name}, {lines_named(list(rows))}: this date is {problem}. Is it mistyped?")
