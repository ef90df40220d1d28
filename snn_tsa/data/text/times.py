"""A sheet's columns of times and durations, in nanoseconds."""

import re
from datetime import timezone

import numpy as np
import pandas as pd

from snn_tsa.data import dates
from snn_tsa.data.axis import LIMIT, Axis, check_unchanged, fixed_zone, nanoseconds, to_utc
from snn_tsa.data.dates import DAY, HOUR, ZEROED
from snn_tsa.data.options import SECONDS, Options, listing
from snn_tsa.data.text import headers, numbers
from snn_tsa.data.text.cells import TIMES, kind_of
from snn_tsa.data.text.sheets import Sheet

_MONTH = 27 * DAY  # A little short, to catch a slip of one.
_EXCEL_1970 = 25_569


def read(sheet: Sheet, columns: list[int], options: Options) -> tuple[np.ndarray, Axis]:
    """The times [columns, rows] in one column, or in a column of starts and one of ends, and their axis."""
    if not any(sheet.kinds[column] in TIMES for column in columns):
        times, axis = _from_numbers(sheet, columns, options)
    elif all(sheet.kinds[column] == "clock" for column in columns) and "date" not in sheet.kinds:
        times, axis = _overnight(np.stack([_elapsed(sheet, column, options) for column in columns])), Axis()
        for row in np.flatnonzero(np.diff(times[0]) < -HOUR)[:1]:
            message = "the time goes back, so it may have passed midnight. Add a column of dates, or sort the rows."
            raise options.error(message, sheet.lines[row + 1])
    else:
        times, axis = _from_dates(sheet, columns, options)
    for column in filter(sheet.may_be_cut, columns):
        *before, last = (cell.translate(ZEROED) for cell in sheet.columns[column][-100:])
        if sheet.kinds[column] in TIMES and len(set(before)) == 1 and before[0].startswith(last) and before[0] != last:
            raise options.bad_line("the file seems cut off in its last time. If not, end the line.", sheet.lines[-1])
    if axis.dated and (options.start is None or options.end is None):
        _check_strays(times, sheet.lines, options)
    if not axis.dated or sheet.kinds[columns[0]] == "date":
        _check_whole(sheet, columns, options)
    return times, axis


def durations(sheet: Sheet, column: int, start: int, options: Options) -> np.ndarray:
    """Durations that are bare numbers have the unit of the column `start`, if that holds numbers too."""
    if sheet.kinds[column] != "number":
        return _elapsed(sheet, column, options)
    unit = headers.unit_of(sheet.name(column)) or options.time_unit
    if unit is None and (sheet.kinds[start] != "number" or headers.has_unknown_unit(sheet.name(column))):
        message = f'the unit of column {sheet.label(column)} is not known. Pass time_unit=, such as "s" or "min".'
        raise options.error(message, sheet.lines[0])
    unit = unit or _unit(numbers.read(sheet, [start], options), sheet, [start], options)
    return _scaled(numbers.read(sheet, [column], options), options.seconds_in(unit), sheet, options)[0]


def _elapsed(sheet: Sheet, column: int, options: Options) -> np.ndarray:
    """Times of day without a date, or durations, such as 08:00:00, 8:00 PM, 26:00:00 or "40 min"."""
    cells = pd.Series(sheet.columns[column], dtype=object).str.strip().str.lower()
    halves = cells.str.extract(r"\d\s?([ap])m$")[0].fillna("").to_numpy()
    cells = cells.str.replace(r"\s?[ap]m$", "", regex=True).str.replace(r",(?=\d)", ".", regex=True)
    short = cells.str.fullmatch(r"\d+:\d\d").to_numpy(bool)
    if not options.clock and (unclear := short & (halves == "")).any():
        row = unclear.argmax()
        message = f'{cells[row]!r} may be hours or minutes. Pass clock="hh:mm" or clock="mm:ss".'
        raise options.error(message, sheet.lines[row])
    cells[short] = "0:" + cells[short] if options.clock == "mm:ss" else cells[short] + ":00"
    found = pd.to_timedelta(cells.where(cells.str.contains(r"\d.*[:a-z]"), "?"), errors="coerce")
    for row in np.flatnonzero(~(found.abs() < pd.Timedelta(seconds=LIMIT)))[:1]:
        fault = f"expected a time such as '08:00:00', found {listing([sheet.columns[column][row]])}."
        raise options.bad_line(fault, sheet.lines[row])
    return dates.in_24_hours(found.to_numpy("m8[ns]").view(np.int64), halves)


def _overnight(times: np.ndarray) -> np.ndarray:
    """Starts and ends of one date, with an end such as 06:30 after 22:30 moved to the next day.

    An end that lies only a few hours before its start is more likely a mistake, and stays where it is.
    """
    return np.vstack([times[:1], times[1:] + DAY * (times[0] - times[1:] > 6 * HOUR)])


def _from_dates(sheet: Sheet, columns: list[int], options: Options) -> tuple[np.ndarray, Axis]:
    days = _date_columns(sheet, columns, options)
    cells = [sheet.joined([days[c], c]).columns[days[c]] if c in days else sheet.columns[c] for c in columns]
    local, offsets = dates.parse(np.concatenate(cells), np.tile(sheet.lines, len(columns)), options)
    times = local.reshape(len(columns), -1)
    if len(set(days.values())) < len(days):
        times = _overnight(times)
    if offsets is not None:
        written = (local, offsets) if np.ptp(offsets) and not options.zone else None
        return times - offsets.reshape(times.shape), Axis(True, options.zone or fixed_zone(offsets[0]), None, written)
    if options.zone:
        return to_utc(times, sheet.lines, options), Axis(True, options.zone)
    check_unchanged(times, sheet.lines, options)
    return times, Axis(True)


def _date_columns(sheet: Sheet, columns: list[int], options: Options) -> dict[int, int]:
    """For each of `columns` that holds times of day, the column with their dates."""
    clocks = sorted(column for column in columns if sheet.kinds[column] == "clock")
    days = [i for i, kind in enumerate(sheet.kinds) if kind == "date"]
    days = [i for i in days if headers.roles_of(sheet.name(i)) & {"time", "start", "end"}] or days
    if len(days) > len(clocks) > 0:
        pair = f"[{sheet.label(days[0])}, {sheet.label(clocks[0])}]"
        message = f'several columns may hold the dates. Name the right one, as in columns={{"time": {pair}}}.'
        raise options.error(message, sheet.lines[0])
    return {column: days[min(i, len(days) - 1)] for i, column in enumerate(clocks) if days}


def _from_numbers(sheet: Sheet, columns: list[int], options: Options) -> tuple[np.ndarray, Axis]:
    values = numbers.read(sheet, columns, options)
    unit = options.time_unit or _unit(values, sheet, columns, options)
    if unit == "excel":
        times = _scaled(np.rint((values - _EXCEL_1970) * 86_400_000.0), 1e-3, sheet, options)
        return to_utc(times, sheet.lines, options) if options.zone else times, Axis(True, options.zone)
    seconds = options.seconds_in(unit)
    axis = Axis(True, options.zone or timezone.utc) if _is_epoch(values, seconds) else Axis()
    if unit == "step":  # Steps count from 0, or from the first if that is earlier.
        axis = Axis(origin=0)
    return _scaled(values, seconds, sheet, options), axis


def _is_epoch(values: np.ndarray, seconds: float) -> bool:
    return bool(6e8 < np.median(values[0, :1001]) * seconds < 4e9)


def _unit(values: np.ndarray, sheet: Sheet, columns: list[int], options: Options) -> str:
    """The unit that the header gives, else the one in which the numbers are dates since 1970, else seconds."""
    names = [sheet.name(column) for column in columns]
    if len(units := set(filter(None, map(headers.unit_of, names)))) > 1:
        raise options.error(f"the columns {listing(names)} differ in their unit. Write both in one.")
    if units := units or {unit for unit in ("s", "ms", "us", "ns") if _is_epoch(values, SECONDS[unit])}:
        return units.pop()
    if values.dtype == int and "spike_clusters" in (sheet.names or ()) and not (options.kind and options.seconds >= 1):
        message = 'a spike sorter counts samples. Pass kind="spikes" and their length, as in time_unit=1 / 30000.'
    elif values.min() > 32_000 and values.max() < 55_000 and (values % 1).any():
        message = 'these times may be seconds or spreadsheet dates. Pass time_unit="s" or time_unit="excel".'
    elif any(map(headers.has_unknown_unit, names)):
        message = f'the unit of {listing(names)} is not known. Pass time_unit=, such as "ms" or "step".'
    elif all(re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d\s*", cell) for i in columns for cell in sheet.columns[i]):
        message = 'these times may be dates. Write them like 2024-01-31, or pass time_unit="s".'
    else:
        return "s"
    raise options.error(message, sheet.lines[0])


def _scaled(values: np.ndarray, unit: float, sheet: Sheet, options: Options) -> np.ndarray:
    for row in np.flatnonzero((np.abs(values) > LIMIT / unit).any(axis=0))[:1]:
        raise options.error("this time is too large. Is it mistyped, or is time_unit= needed?", sheet.lines[row])
    return nanoseconds(values, unit)


def _check_whole(sheet: Sheet, columns: list[int], options: Options) -> None:
    """Refuse times of which another column seems to hold a part, unless the user has named the time column."""
    kind, label = sheet.kinds[columns[0]], sheet.label(columns[0])
    names, cells = ("time|time of day|hour", r"\d\d?[:h]\d\d.*|\d{6}") if kind == "date" else ("date|day", r"\d{8}")
    if re.fullmatch(field := "(hour|minute|second)s?", headers.plain(sheet.name(columns[0]))):
        names += f"|{field}"
    for i, other in enumerate(sheet.columns if not options.columns.keys() & {"time", "start"} else ()):
        unnamed = not sheet.names and kind_of(sheet.columns[columns[0]][0]) != "number"
        is_part = re.fullmatch(*(cells, other[0].strip()) if unnamed else (names, headers.plain(sheet.name(i))))
        if is_part and i not in columns and (other != other[0]).any():
            raise options.error(
                f"column {sheet.label(i)} seems to hold part of the time, as {listing([other[0]])}. Write times like "
                f"'2024-01-31 08:00:00', or pass columns={{\"time\": {label}}} to use that column alone.",
                sheet.lines[0],
            )


def _check_strays(times: np.ndarray, lines: np.ndarray, options: Options) -> None:
    """Refuse a few dates that lie a month or more from the rest."""
    ordered = np.sort(times, axis=None)
    core = max(np.split(ordered, np.flatnonzero(np.diff(ordered) > _MONTH) + 1), key=len)
    stray = (times < core[0]) | (times > core[-1])
    if 0 < stray.sum() <= min(times.size / 2, max(6, times.size / 50)):
        fault = "this date is far from the rest of the log. Is it mistyped? If it is right, pass start= and end=."
        raise options.bad_line(fault, *lines[stray.any(axis=0)])
