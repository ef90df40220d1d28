"""A sheet's columns of times and durations, in nanoseconds. This finds what the text means, and pandas reads it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timezone
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from snn_tsa.data.binning import LIMIT, EventTimes, fixed_zone, in_nanoseconds
from snn_tsa.data.columns import MONTHS, STAMP, TIMES, ShapedTexts, Sheet, TextColumn, end_to_end, shape_of
from snn_tsa.data.read_options import SECONDS, FileRows

HOUR = 3600 * 10**9
DAY = 24 * HOUR
_MONTH = 27 * DAY  # A little short, to catch a slip of one.
_EXCEL_1970 = 25_569
_A_TIME = "a valid time such as '2024-01-31 08:00:00', between 1830 and 2109"


def read_times(sheet: Sheet, *columns: TextColumn) -> EventTimes:
    """The times [columns, rows] in one column, or in a column of starts and one of ends."""
    options, kinds = sheet.options, {column.kind for column in columns}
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

    for column in columns:
        *before, last = map(shape_of, column.cells[-100:])
        if column.may_be_cut and column.kind in TIMES and len(set(before)) == 1 and before[0][:-1].startswith(last):
            raise options.bad_lines("the file seems cut off in its last time. If not, end the line.", sheet.lines[-1:])
    if times.dated and None in (options.start, options.end):
        _refuse_strays(times)
    if not options.columns.keys() & {"time", "start"} and (not times.dated or "date" in kinds):
        _refuse_parts(sheet, columns)
    return times


def _gaps(times: np.ndarray) -> np.ndarray:
    """How far each time lies behind the one before it."""
    return np.diff(times, prepend=times[0])


def read_durations(sheet: Sheet) -> np.ndarray:
    """The durations in a sheet. Bare numbers have the unit of the starts, if those are numbers too."""
    column, start = sheet.roles["duration"], sheet.roles["time"]
    if column.kind != "number":
        return _elapsed(column)
    unit = column.unit or sheet.options.time_unit
    if not unit and (start.kind != "number" or column.has_unknown_unit):
        raise sheet.error(f'the unit of column {column} is not known. Pass time_unit=, such as "s" or "min".')
    return in_nanoseconds(sheet.numbers([column]), unit or _unit(sheet.numbers([start]), sheet, [start]), sheet)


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
    time, field = columns[0], "(hour|minute|second)s?"
    names, cells = (
        ("time|time of day|hour", r"\d\d?[:h]\d\d.*|\d{6}") if time.kind == "date" else ("date|day", r"\d{8}")
    )
    if re.fullmatch(field, time.plain_name):
        names += f"|{field}"
    for other in sheet.columns:
        first = other.cells[0].strip()
        by_cell = not sheet.has_header and time.kind != "number" and re.fullmatch(cells, first)
        if (by_cell or re.fullmatch(names, other.plain_name)) and other not in columns and other.varies:
            raise sheet.error(
                f"column {other} seems to hold part of the time, as {first!r}. Write times like "
                f"'2024-01-31 08:00:00', or pass columns={{\"time\": {time}}} to use that column alone."
            )


# Times that are numbers.


def _from_numbers(sheet: Sheet, columns: Sequence[TextColumn]) -> EventTimes:
    options, numbers = sheet.options, sheet.numbers(columns)
    unit = options.time_unit or _unit(numbers, sheet, columns)
    if unit == "excel":
        return _from_local(in_nanoseconds(np.rint((numbers - _EXCEL_1970) * 86_400_000.0), "ms", sheet), sheet)
    values = in_nanoseconds(numbers, unit, sheet)
    if _is_epoch(values, "ns"):
        return EventTimes(options, sheet.lines, values, dated=True, zone=options.zone or timezone.utc)
    return EventTimes(options, sheet.lines, values, from_zero=unit == "step")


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
        numbers.dtype == np.int64 and sheet.has_column("spike_clusters"),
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
        text = _in_24_hours(cell.strip())
        if re.fullmatch(r"\d+:\d\d", text):
            text = f"0:{text}" if clock == "mm:ss" else f"{text}:00"
        # pandas would take a bare number for nanoseconds, and pass over stray letters.
        return text if re.fullmatch(r"(\d+ days? )?[-\d]+:\d+:[\d.]+|[^:]*\d[^:]*[a-z]", text) else ""

    codes, texts = column.distinct
    found = pd.to_timedelta(list(map(spelled_out, texts)), errors="coerce")[codes]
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
    local, offsets = _local_and_offsets(end_to_end([stamps.get(column, column) for column in columns]))
    values = local.reshape(len(columns), -1)
    if len(days) < len(stamps):
        values = _overnight(values)
    if offsets is None:
        return _from_local(values, sheet)
    times = EventTimes(sheet.options, sheet.lines, values - offsets.reshape(values.shape), True, sheet.options.zone)
    if not times.zone:
        times.zone = fixed_zone(offsets[0])
        if np.ptp(offsets):
            times.offsets = pd.Series(offsets, local).sort_index()
    return times


def _local_and_offsets(column: TextColumn) -> tuple[np.ndarray, np.ndarray | None]:
    """The times as the clock showed them, in nanoseconds since 1970, and their UTC offsets if they have any."""
    stamps = ShapedTexts(column.cells.tolist())
    forms: list[Any] = [re.fullmatch(rf"(?i)\s*{STAMP}\s*", shape) for shape in stamps.shapes]
    column.require(np.array(forms, bool)[stamps.codes], _A_TIME)
    has_offset = np.array([form[3] for form in forms], bool)[stamps.codes]
    column.ask(has_offset != has_offset[0], "some times have a UTC offset and some have none. Write them one way.")

    def part(first: int, last: int) -> TextColumn:
        """The text of each cell from one group of `STAMP` to another."""
        return replace(column, cells=stamps.cut([slice(form.start(first), form.end(last)) for form in forms]))

    def since_midnight(clocks: TextColumn, spell: Callable[[str], str]) -> np.ndarray:
        codes, texts = clocks.distinct
        return _since_1970(_from_iso([f"1970-01-01 {spell(text) or '00'}" for text in texts])[codes], column)

    if all(re.fullmatch(r"0000-00-00[T ]00:[0:.]+(Z|[+-][0:]+)?", shape) for shape in stamps.shapes):
        local = _since_1970(_from_iso((part(1, 2) if has_offset[0] else column).cells), column)
    else:
        local = _since_1970(_days(part(1, 1)), column) + since_midnight(part(2, 2), _in_24_hours)
    if not has_offset[0]:
        return local, None
    return local, -since_midnight(part(3, 3), lambda offset: "00:00" + re.sub("[^-+:0-9]", "", offset))


def _since_1970(times: pd.DatetimeIndex, column: TextColumn) -> np.ndarray:
    """The times that were read from a column, as nanoseconds. Each must be valid."""
    column.require((times >= "1830") & (times < "2110"), _A_TIME)
    return times.as_unit("ns").asi8


def _from_iso(texts: Any) -> pd.DatetimeIndex:
    """The times in ISO texts, with NaT for those that are not valid."""
    return pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True, cache=False)


def _days(column: TextColumn) -> pd.DatetimeIndex:
    """The dates in a column. They are read in each order that the options allow, and the orders that fit must agree."""
    options, (codes, texts) = column.options, column.distinct
    orders = {None: "dmy mdy ymd", True: "dmy", False: "mdy"}[options.dayfirst]
    readings = pd.DataFrame(
        {order: _from_iso([_iso_day(text, order, options.yearfirst) for text in texts]) for order in orders.split()}
    )
    fitting = readings.dropna(axis=1)
    if fitting.empty:
        invalid = readings.isna().iloc[codes]
        column.require(~invalid.all(axis=1).to_numpy(), _A_TIME)
        raise column.error(
            f"the day cannot come first here, nor the month on line {column.lines[invalid.mdy][0]}. "
            "Write all dates one way.",
            invalid.dmy,
        )
    spans = fitting.max() - fitting.min()
    if "ymd" in spans and spans.ymd > spans.min():  # A year would change least often.
        del fitting["ymd"]
    column.ask(
        fitting.columns[0] == "ymd" or np.ptp(fitting.to_numpy(), axis=1).astype(bool)[codes],
        "the order of day, month and year is not clear. "
        "Pass yearfirst=True if the year comes first, or else dayfirst=True or dayfirst=False.",
    )
    return pd.DatetimeIndex(fitting.iloc[:, 0])[codes]


def _iso_day(text: str, order: str, yearfirst: bool) -> str:
    """A date in ISO form, with its parts taken in an `order` such as "dmy", unless they show their own."""
    parts = re.findall(r"\d+|[a-z]+", text.lower())
    if len(parts[0]) == 4 or (yearfirst and len(parts[2]) < 4):
        order = "ymd"
    elif parts[0].isalpha():
        order = "mdy"
    elif parts[1].isalpha():
        order = "dmy"
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    if month.isalpha():
        month = MONTHS.index(month[:3]) + 1
    if len(year) == 2:
        year = ("20" if year < "69" else "19") + year
    return f"{year}-{month:0>2}-{day:0>2}"


# When the clocks change.


def _from_local(local: np.ndarray, sheet: Sheet) -> EventTimes:
    """Times [columns, rows] as a clock showed them. They go to UTC if the options give a zone."""
    options = sheet.options
    direction = -1 if local[0, 0] > local[0, -1] + HOUR else 1  # The newest row may come first.
    in_order, rows = local[:, ::direction], FileRows(options, sheet.lines[::direction])
    if options.zone:
        local = _in_utc(in_order, rows)[:, ::direction]
    else:
        _refuse_changed_clocks(in_order[0], in_order[-1], rows)
    return EventTimes(options, sheet.lines, local, True, options.zone)


def _in_utc(local: np.ndarray, rows: FileRows) -> np.ndarray:
    """Local times [columns, rows] in UTC.

    In the hour that comes twice, a time is known if only one choice keeps the rows in order and each end after its
    start.
    """
    clocks = pd.DatetimeIndex(local.ravel())
    both = [clocks.tz_localize(rows.options.zone, np.full(local.size, summer), "NaT").asi8 for summer in (True, False)]
    early, late = np.sort(both, axis=0).reshape(2, *local.shape)
    rows.refuse((early == pd.NaT.value).any(axis=0), "the clocks skipped this time. Is timezone= right?")
    # Take each time as early as the rows before it allow, and as late as those after it allow.
    starts = np.where(early[0] < np.maximum.accumulate(early[0]), late[0], early[0])
    earliest: Any = np.where(early < starts, late, early)
    latest: Any = np.where(late > late[-1], early, late)
    np.copyto(latest[0], early[0], where=latest[0] > np.minimum.accumulate(latest[0, ::-1])[::-1])
    is_open = (earliest != latest) | (_gaps(starts) < 0).any()
    rows.refuse(
        (is_open & (early != late)).any(axis=0),
        "the clocks showed this time twice, and the order of the rows does not say which. Add UTC offsets.",
    )
    return earliest


def _refuse_changed_clocks(starts: np.ndarray, ends: np.ndarray, rows: FileRows) -> None:
    """Refuse local times that go back by up to an hour, early on a Sunday in spring or autumn."""
    gaps = _gaps(starts)
    back = ((gaps < 0) & (gaps >= -HOUR)) | (ends < starts)
    clock = pd.DatetimeIndex(starts[back])
    back[back] = (clock.day_of_week == 6) & (clock.hour < 4) & clock.month.isin((3, 4, 9, 10, 11))
    rows.ask(
        back,
        "the time goes back, and the clocks may have changed that night. "
        'Pass timezone=, such as "Europe/Berlin", or "UTC" if they did not.',
    )
