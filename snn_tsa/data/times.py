"""A sheet's columns of times and durations, in nanoseconds. This finds what the text means, and pandas reads it."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timezone
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from snn_tsa.data.binning import LIMIT, EventTimes, fixed_zone, in_nanoseconds
from snn_tsa.data.columns import STAMP, TIMES, ShapedTexts, Sheet, TextColumn, end_to_end
from snn_tsa.data.read_options import SECONDS

HOUR = 3600 * 10**9
DAY = 24 * HOUR
_MONTH = 27 * DAY  # A little short, to catch a slip of one.
_EXCEL_1970 = 25_569
_PLAIN_FORMS = ["%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %b %y"]
_DAY_FIRST = ["%d %m %Y", "%d %m %y"]
_MONTH_FIRST = ["%m %d %Y", "%m %d %y"]
_FORMS_BY_DAYFIRST = {True: _DAY_FIRST, False: _MONTH_FIRST, None: [*_DAY_FIRST, *_MONTH_FIRST, "%y %m %d"]}
_A_TIME = "a valid time such as '2024-01-31 08:00:00', between 1830 and 2109"


def read_times(sheet: Sheet, *columns: TextColumn) -> EventTimes:
    """The times [columns, rows] in one column, or in a column of starts and one of ends."""
    options = sheet.options
    kinds = {column.kind for column in columns}
    days = [column for column in sheet.columns if column.kind == "date"]
    if not kinds & TIMES:
        times = _from_numbers(sheet, columns)
    elif kinds == {"clock"} and not days:
        values = _overnight(np.array(list(map(_elapsed, columns))))
        times = EventTimes(options, sheet.lines, values)
        times.ask(
            _gaps(values[0]) < -HOUR,
            "the time goes back, so it may have passed midnight. Add a column of dates, or sort the rows.",
        )
    else:
        times = _from_dates(sheet, columns, days)

    if times.dated and None in (options.start, options.end):
        _refuse_strays(times)
    if not options.columns.keys() & {"time", "start"} and (not times.dated or "date" in kinds):
        _refuse_parts(sheet, columns)
    return times


def _gaps(times: np.ndarray) -> np.ndarray:
    """How far each time lies behind the one before it."""
    return np.diff(times, prepend=times[0])


def read_durations(sheet: Sheet, starts: EventTimes) -> np.ndarray:
    """The durations in a sheet. Bare numbers have the unit of the `starts`, if those are numbers too."""
    column = sheet.roles["duration"]
    if column.kind != "number":
        return _elapsed(column)
    unit = column.unit or sheet.options.time_unit
    if not unit and (column.has_unknown_unit or not starts.unit):
        raise sheet.error(f'the unit of column {column} is not known. Pass time_unit=, such as "s" or "min".')
    return in_nanoseconds(sheet.numbers([column]), unit or starts.unit, sheet)


def _refuse_strays(times: EventTimes) -> None:
    """Refuse a few dates that lie a month or more from the rest."""
    values = times.values
    ordered = np.sort(values, axis=None)
    core = max(np.split(ordered, np.flatnonzero(_gaps(ordered) > _MONTH)), key=len)
    if values.size - core.size <= min(core.size, max(6, values.size / 50)):
        times.refuse(
            (values != values.clip(core[0], core[-1])).any(axis=0),
            "this date is far from the rest of the log. Is it mistyped? If it is right, pass start= and end=.",
        )


def _refuse_parts(sheet: Sheet, columns: Sequence[TextColumn]) -> None:
    """Refuse times of which another column seems to hold a part, by its name or else by its first cell."""
    time = columns[0]
    field = "(hour|minute|second)s?"
    part = r"time|time of day|hour|\d\d?[:h]\d\d.*|\d{6}" if time.kind == "date" else r"date|day|\d{8}"
    if re.fullmatch(field, time.plain_name):
        part += f"|{field}"
    for other in sheet.columns:
        if re.fullmatch(part, other.plain_name or other.cells[0].strip()) and other not in columns and other.varies:
            raise sheet.error(
                f"column {other} seems to hold part of the time. Write times like "
                f"'2024-01-31 08:00:00', or pass columns={{\"time\": {time}}} to use that column alone."
            )


# Times that are numbers.


def _from_numbers(sheet: Sheet, columns: Sequence[TextColumn]) -> EventTimes:
    options = sheet.options
    numbers = sheet.numbers(columns)
    unit = options.time_unit or _unit(numbers, sheet, columns)
    if unit == "excel":
        times = _from_local(in_nanoseconds(np.rint((numbers - _EXCEL_1970) * 86_400_000.0), "ms", sheet), sheet)
    else:
        times = EventTimes(options, sheet.lines, in_nanoseconds(numbers, unit, sheet), from_zero=unit == "step")
        if _is_epoch(times.values, "ns"):
            times = EventTimes(options, sheet.lines, times.values, dated=True, zone=options.zone or timezone.utc)
    return replace(times, unit=unit)


def _is_epoch(numbers: np.ndarray, unit: str) -> bool:
    """Whether numbers in this unit are dates between 1989 and 2096, counted from 1970."""
    return 6e8 < np.median(numbers[0, :1001]) * SECONDS[unit] < 4e9


def _unit(numbers: np.ndarray, sheet: Sheet, columns: Sequence[TextColumn]) -> str:
    """The unit that the header gives, else the one in which the numbers are dates since 1970, else seconds."""
    units = {column.unit for column in columns if column.unit}
    sheet.ask(len(units) > 1, "the start and the end differ in their unit. Write both in one.")
    if units := units or {unit for unit in "s ms us ns".split() if _is_epoch(numbers, unit)}:
        return units.pop()
    sheet.ask(
        numbers.dtype == np.int64 and "spike_clusters" in sheet.header,
        'a spike sorter counts samples. Pass kind="spikes" and their length, as in time_unit=1 / 30000.',
    )
    sheet.ask(
        numbers.min() > 32_000 and numbers.max() < 55_000 and (numbers % 1).any(),
        'these times may be seconds or spreadsheet dates. Pass time_unit="s" or time_unit="excel".',
    )
    sheet.ask(
        any(column.has_unknown_unit for column in columns),
        'the unit that the header gives is not known. Pass time_unit=, such as "ms" or "step".',
    )
    sheet.ask(
        all(re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d", str(number)) for number in numbers.flat),
        'these times may be dates. Write them like 2024-01-31, or pass time_unit="s".',
    )
    return "s"


# Times without a date.


def _elapsed(column: TextColumn) -> np.ndarray:
    """Times of day without a date, or durations, such as 08:00:00, 8:00 PM, 26:00:00 or "40 min"."""
    clock = column.options.clock
    if not clock:
        column.ask(
            column.matches(r"\d+:\d\d"),
            'a time with one colon may be hours or minutes. Pass clock="hh:mm" or clock="mm:ss".',
        )

    def spelled_out(cell: str) -> str:
        text = _in_24_hours(cell)
        if re.fullmatch(r"\d+:\d\d", text):
            text = f"0:{text}" if clock == "mm:ss" else f"{text}:00"
        # pandas would take a bare number for nanoseconds, and pass over stray letters.
        return text if re.fullmatch(r"(\d+ days? )?[-\d]+:\d+:[\d.]+|[^:]*\d[^:]*[a-z]", text) else ""

    found = column.map(spelled_out, partial(pd.to_timedelta, errors="coerce"))
    column.require(abs(found.total_seconds()) < LIMIT, "a time such as '08:00:00'")
    return found.as_unit("ns").asi8


def _in_24_hours(clock: str) -> str:
    """A time as pandas reads it: with a decimal point, and with 8:00 PM as 20:00."""
    clock = clock.lower().replace(", ", " ").replace(",", ".")
    if clock.endswith("m") and (parts := re.fullmatch(r"(0?\d|1[012])(:.*\d)\s?([ap])m", clock)):
        hour, rest, half = parts.groups()
        return f"{int(hour) % 12 + (12 if half == 'p' else 0)}{rest}"
    return clock


def _overnight(times: np.ndarray) -> np.ndarray:
    """Starts and ends of one date, with an end such as 06:30 after 22:30 moved to the next day.

    An end that lies only a few hours before its start is more likely a mistake, and stays where it is.
    """
    return np.where(times[0] - times > 6 * HOUR, times + DAY, times)


# Dates.


def _from_dates(sheet: Sheet, columns: Sequence[TextColumn], days: list[TextColumn]) -> EventTimes:
    """Times with dates. Those that are times of day take theirs from the columns of `days`, in the file's order."""
    days = [day for day in days if day.is_named("time", "start", "end")] or days
    clocks = [column for column in sheet.columns if column in columns and column.kind == "clock"]
    if clocks and len(days) > len(clocks):
        raise sheet.error(
            "several columns may hold the dates. "
            f'Name the right one, as in columns={{"time": [{days[0]}, {clocks[0]}]}}.'
        )
    stamps = {clock: day.joined(clock) for clock, day in zip(clocks, cycle(days), strict=False)}
    return _from_stamps(sheet, [stamps.get(column, column) for column in columns], len(days) < len(clocks))


def _from_stamps(sheet: Sheet, columns: Sequence[TextColumn], share_date: bool) -> EventTimes:
    """Times that each have a date, and all or none a UTC offset. With `share_date`, an end has that of its start."""
    column = end_to_end(columns)
    stamps = ShapedTexts(column.cells.tolist())
    forms: list[Any] = [re.fullmatch(rf"(?i)\s*{STAMP}\s*", shape) for shape in stamps.shapes]
    column.require(np.array(forms, bool)[stamps.codes], _A_TIME)
    has_offset = np.array([form[3] for form in forms], bool)[stamps.codes]
    column.ask(has_offset != has_offset[0], "some times have a UTC offset and some have none. Write them one way.")

    def part(first: int, last: int) -> TextColumn:
        """The text of each cell from one group of `STAMP` to another."""
        return replace(column, cells=stamps.cut([slice(form.start(first), form.end(last)) for form in forms]))

    def since_midnight(clocks: TextColumn, spell: Callable[[str], str]) -> np.ndarray:
        return _since_1970(clocks.map(lambda text: f"1970-01-01 {spell(text) or '00'}", _from_iso), column)

    if all(re.fullmatch(r"0000-00-00[T ]00:[0:.]+(Z|[+-][0:]+)?", shape) for shape in stamps.shapes):
        local = _since_1970(_from_iso((part(1, 2) if has_offset[0] else column).cells), column)
    else:
        local = _since_1970(_days(part(1, 1)), column) + since_midnight(part(2, 2), _in_24_hours)
    values = local.reshape(len(columns), -1)
    if share_date:
        values = _overnight(values)
    if not has_offset[0]:
        return _from_local(values, sheet)

    offsets = -since_midnight(part(3, 3), lambda offset: "00:00" + re.sub("[^-+:0-9]", "", offset))
    times = EventTimes(sheet.options, sheet.lines, values - offsets.reshape(values.shape), True, sheet.options.zone)
    if not times.zone:
        times.zone = fixed_zone(offsets[0])
        if np.ptp(offsets):
            times.offsets = pd.Series(offsets, local).sort_index()
    return times


def _since_1970(times: pd.DatetimeIndex, column: TextColumn) -> np.ndarray:
    """The times that were read from a column, as nanoseconds. Each must be valid."""
    column.require((times >= "1830") & (times < "2110"), _A_TIME)
    return times.as_unit("ns").asi8


def _from_iso(texts: Any) -> pd.DatetimeIndex:
    """The times in ISO texts, with NaT for those that are not valid."""
    return pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True, cache=False)


def _days(column: TextColumn) -> pd.DatetimeIndex:
    """The dates in a column. One form must fit them all, and if several do, they must agree."""
    options = column.options
    codes, texts = column.distinct
    forms = _PLAIN_FORMS + _FORMS_BY_DAYFIRST[options.dayfirst]
    if options.yearfirst:
        forms = [form for form in forms if "%y" not in form] + ["%y %m %d", "%y %b %d"]
    plain = [" ".join(re.findall(r"\d+|(?<![a-z])[a-z]{3}", text.lower())) for text in texts]
    readings = pd.DataFrame({form: pd.to_datetime(plain, format=form, errors="coerce") for form in forms})
    fitting = readings.loc[:, readings.count() == readings.count().max()]
    days = pd.DatetimeIndex(fitting.iloc[:, 0])[codes]
    column.require(days.notna(), "a valid date in the form of the others")
    column.ask(
        (fitting.columns[0] == "%y %m %d" and not options.yearfirst) or fitting.nunique(axis=1).max() > 1,
        "the order of day, month and year is not clear. "
        "Pass yearfirst=True if the year comes first, or else dayfirst=True or dayfirst=False.",
    )
    return days


# When the clocks change.


def _from_local(local: np.ndarray, sheet: Sheet) -> EventTimes:
    """Times [columns, rows] as a clock showed them. They go to UTC if the options give a zone."""
    starts = local[0]
    zone = sheet.options.zone
    direction = -1 if starts[0] > starts[-1] + HOUR else 1  # The newest row may come first.
    gaps = direction * _gaps(starts)
    back = ((gaps < 0) & (gaps >= -HOUR)) | (local[-1] < starts)
    if zone:
        local = _in_utc(local, back.any(), sheet)
    else:  # Clocks go back early on a Sunday in spring or autumn.
        clock = pd.DatetimeIndex(starts[back])
        back[back] = (clock.day_of_week == 6) & (clock.hour < 4) & clock.month.isin((3, 4, 9, 10, 11))
        sheet.ask(
            back,
            "the time goes back, and the clocks may have changed that night. "
            'Pass timezone=, such as "Europe/Berlin", or "UTC" if they did not.',
        )
    return EventTimes(sheet.options, sheet.lines, local, True, zone)


def _in_utc(local: np.ndarray, goes_back: bool, sheet: Sheet) -> np.ndarray:
    """Local times in UTC. Those in the hour that comes twice are known if they go back once, and are then in order."""

    def localized(ambiguous: Any) -> np.ndarray:
        clocks = pd.DatetimeIndex(local.T.ravel())
        return clocks.tz_localize(sheet.options.zone, ambiguous, "NaT").asi8.reshape(-1, len(local)).T

    times = localized("NaT")
    with suppress(Exception):  # What pandas raises if it cannot infer depends on its version.
        inferred = localized("infer")
        # An end in the first of the two hours might as well lie in the second.
        if goes_back and _gaps(inferred[0]).min() >= 0 and (inferred[1:] == localized(False)[1:]).all():
            times = inferred
    sheet.refuse(
        (times == pd.NaT.value).any(axis=0),
        "in this timezone=, the clocks skipped this time or showed it twice. Add UTC offsets.",
    )
    return times
