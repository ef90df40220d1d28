"""A sheet's columns of times and durations, in nanoseconds. This finds what the text means, and pandas reads it."""

import re
from datetime import timezone
from typing import Any

import numpy as np
import pandas as pd

from snn_tsa.data.binning import LIMIT, EventTimes, fixed_zone, nanoseconds
from snn_tsa.data.columns import MONTHS, STAMP, TIMES, ShapedTexts, TextColumn, end_to_end, shape_of
from snn_tsa.data.read_options import SECONDS
from snn_tsa.data.sheets import Sheet

HOUR = 3600 * 10**9
DAY = 24 * HOUR
_MONTH = 27 * DAY  # A little short, to catch a slip of one.
_EXCEL_1970 = 25_569
_A_TIME = "a valid time such as '2024-01-31 08:00:00', between 1830 and 2109"


def read_times(sheet: Sheet, *columns: TextColumn) -> EventTimes:
    """The times [columns, rows] in one column, or in a column of starts and one of ends."""
    kinds = {column.kind for column in columns}
    days = [column for column in sheet.columns if column.kind == "date"]
    if kinds.isdisjoint(TIMES):
        times = _from_numbers(sheet, columns)
    elif kinds == {"clock"} and not days:
        times = EventTimes(sheet.options, sheet.lines, _overnight(np.stack(list(map(_elapsed, columns)))))
        starts = times.values[0]
        if (back := np.diff(starts, prepend=starts[0]) < -HOUR).any():
            message = "the time goes back, so it may have passed midnight. Add a column of dates, or sort the rows."
            raise sheet.error(message, back)
    else:
        times = _from_dates(sheet, columns, days)

    for column in columns:
        *before, last = map(shape_of, column.cells[-100:])
        if column.may_be_cut and column.kind in TIMES and len(set(before)) == 1 and before[0][:-1].startswith(last):
            fault = "the file seems cut off in its last time. If not, end the line."
            raise sheet.options.bad_lines(fault, sheet.lines[-1:])
    if times.dated and None in (sheet.options.start, sheet.options.end):
        _refuse_strays(times)
    if sheet.options.columns.keys().isdisjoint(("time", "start")) and (not times.dated or columns[0].kind == "date"):
        _refuse_parts(sheet, columns)
    return times


def read_durations(sheet: Sheet, column: TextColumn, start: TextColumn) -> np.ndarray:
    """The durations in a column. Bare numbers have the unit of the column `start`, if that holds numbers too."""
    if column.kind != "number":
        return _elapsed(column)
    unit = column.unit or sheet.options.time_unit
    if not unit and (start.kind != "number" or column.has_unknown_unit):
        raise sheet.error(f'the unit of column {column} is not known. Pass time_unit=, such as "s" or "min".')
    return _scaled(sheet.numbers([column]), unit or _unit(sheet.numbers([start]), sheet, (start,)), sheet)


def _refuse_strays(times: EventTimes) -> None:
    """Refuse a few dates that lie a month or more from the rest."""
    values = times.values
    ordered = np.sort(values, axis=None)
    core = max(np.split(ordered, np.flatnonzero(np.diff(ordered) > _MONTH) + 1), key=len)
    if values.size - core.size <= min(values.size / 2, max(6, values.size / 50)):
        fault = "this date is far from the rest of the log. Is it mistyped? If it is right, pass start= and end=."
        times.refuse(((values < core[0]) | (values > core[-1])).any(axis=0), fault)


def _refuse_parts(sheet: Sheet, columns: tuple[TextColumn, ...]) -> None:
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
        if (by_cell or re.fullmatch(names, other.plain_name)) and other not in columns and len(set(other.cells)) > 1:
            raise sheet.error(
                f"column {other} seems to hold part of the time, as {first!r}. Write times like "
                f"'2024-01-31 08:00:00', or pass columns={{\"time\": {time}}} to use that column alone."
            )


# Times that are numbers.


def _from_numbers(sheet: Sheet, columns: tuple[TextColumn, ...]) -> EventTimes:
    options, numbers = sheet.options, sheet.numbers(columns)
    unit = options.time_unit or _unit(numbers, sheet, columns)
    if unit == "excel":
        local = _scaled(np.rint((numbers - _EXCEL_1970) * 86_400_000.0), "ms", sheet)
        return _from_local(local, sheet)
    times = EventTimes(options, sheet.lines, _scaled(numbers, unit, sheet), from_zero=unit == "step")
    if unit != "step" and _is_epoch(times.values, "ns"):
        times.dated, times.zone = True, options.zone or timezone.utc
    return times


def _is_epoch(numbers: np.ndarray, unit: str) -> bool:
    """Whether numbers in this unit are dates between 1989 and 2096, counted from 1970."""
    return 6e8 < np.median(numbers[0, :1001]) * SECONDS[unit] < 4e9


def _unit(numbers: np.ndarray, sheet: Sheet, columns: tuple[TextColumn, ...]) -> str:
    """The unit that the header gives, else the one in which the numbers are dates since 1970, else seconds."""
    units = {column.unit for column in columns if column.unit}
    if len(units) > 1:
        raise sheet.error("the start and the end differ in their unit. Write both in one.")
    units = units or {unit for unit in ("s", "ms", "us", "ns") if _is_epoch(numbers, unit)}
    if units:
        return units.pop()
    if numbers.dtype == np.int64 and any(column.name == "spike_clusters" for column in sheet.columns):
        raise sheet.error('a spike sorter counts samples. Pass kind="spikes" and their length: time_unit=1 / 30000.')
    if numbers.min() > 32_000 and numbers.max() < 55_000 and (numbers % 1).any():
        raise sheet.error('these times may be seconds or spreadsheet dates. Pass time_unit="s" or time_unit="excel".')
    if any(column.has_unknown_unit for column in columns):
        raise sheet.error('the unit that the header gives is not known. Pass time_unit=, such as "ms" or "step".')
    if all(re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d", str(number)) for number in numbers.flat):
        raise sheet.error('these times may be dates. Write them like 2024-01-31, or pass time_unit="s".')
    return "s"


def _scaled(numbers: np.ndarray, unit: str | float, sheet: Sheet) -> np.ndarray:
    """Numbers [columns, rows] in a unit, as nanoseconds."""
    seconds = sheet.options.seconds_in(unit)
    too_large = (np.abs(numbers) > LIMIT / seconds).any(axis=0)
    if too_large.any():
        raise sheet.error("this time is too large. Is it mistyped, or is time_unit= needed?", too_large)
    return nanoseconds(numbers, seconds)


# Times without a date.


def _elapsed(column: TextColumn) -> np.ndarray:
    """Times of day without a date, or durations, such as 08:00:00, 8:00 PM, 26:00:00 or "40 min"."""
    codes, texts = column.distinct
    parts = pd.Series(texts).str.lower().str.extract(r"(?s)^\s*(.*?)\s*(?:([ap])m\s*)?$").fillna("")
    clocks, halves = parts[0].str.replace(r",(?=\d)", ".", regex=True), parts[1]
    short = clocks.str.fullmatch(r"\d+:\d\d")
    unclear = short & (halves == "")
    if unclear.any() and not column.options.clock:
        message = f'{texts[unclear][0]!r} may be hours or minutes. Pass clock="hh:mm" or clock="mm:ss".'
        raise column.error(message, unclear[codes])
    clocks[short] = "0:" + clocks if column.options.clock == "mm:ss" else clocks + ":00"
    found = pd.to_timedelta(clocks.where(clocks.str.contains(r"\d.*[:a-z]")).to_numpy(), errors="coerce")[codes]
    column.require(abs(found.total_seconds()) < LIMIT, "a time such as '08:00:00'")
    return _in_24_hours(found.as_unit("ns").asi8, halves.to_numpy()[codes])


def _in_24_hours(times: np.ndarray, halves: np.ndarray) -> np.ndarray:
    """Times that were read without their AM or PM, whose first letters are `halves`, with that added."""
    hours = times % DAY // HOUR
    is_midnight = np.isin(halves, ("a", "A")) & (hours == 12)
    is_afternoon = np.isin(halves, ("p", "P")) & (hours < 12)
    return times + np.select([is_midnight, is_afternoon], [-12 * HOUR, 12 * HOUR])


def _overnight(times: np.ndarray) -> np.ndarray:
    """Starts and ends of one date, with an end such as 06:30 after 22:30 moved to the next day.

    An end that lies only a few hours before its start is more likely a mistake, and stays where it is.
    """
    return np.where(times[0] - times > 6 * HOUR, times + DAY, times)


# Dates.


def _from_dates(sheet: Sheet, columns: tuple[TextColumn, ...], days: list[TextColumn]) -> EventTimes:
    """Times with dates. Those that are times of day take theirs from the columns of `days`, in the file's order."""
    options = sheet.options
    days = [day for day in days if day.is_named("time", "start", "end")] or days
    clocks = [column for column in sheet.columns if column in columns and column.kind == "clock"]
    if len(days) > len(clocks) > 0:
        pair = f"[{days[0]}, {clocks[0]}]"
        raise sheet.error(f'several columns may hold the dates. Name the right one, as in columns={{"time": {pair}}}.')
    stamps = {clock: day.joined(clock) for clock, day in zip(clocks, days * 2, strict=False)}
    local, offsets = _parse(end_to_end([stamps.get(column, column) for column in columns]))
    values = local.reshape(len(columns), -1)
    if len(days) < len(stamps):
        values = _overnight(values)
    if offsets is None:
        return _from_local(values, sheet)
    zone = options.zone or fixed_zone(offsets[0])
    times = EventTimes(options, sheet.lines, values - offsets.reshape(values.shape), True, zone)
    if np.ptp(offsets) and not options.zone:
        times.offsets = pd.Series(offsets, local).sort_index()
    return times


def _parse(column: TextColumn) -> tuple[np.ndarray, np.ndarray | None]:
    """The times as the clock showed them, in nanoseconds since 1970, and their UTC offsets if they have any."""
    stamps = ShapedTexts(column.cells.tolist())
    forms: list[Any] = [re.fullmatch(rf"(?i)\s*{STAMP}\s*", shape) for shape in stamps.shapes]
    column.require(np.array(forms, bool)[stamps.codes], _A_TIME)
    has_offset = np.array([form[4] for form in forms], bool)[stamps.codes]
    if has_offset.any() != has_offset.all():
        message = "some times have a UTC offset and some have none. Write them one way."
        raise column.error(message, has_offset != has_offset[0])

    def part(first: int, last: int) -> np.ndarray:
        """The text of each cell from one group of `STAMP` to another."""
        return stamps.cut([slice(form.start(first), form.end(last)) for form in forms])

    if all(re.fullmatch(r"0000-00-00[T ]00:[0:.]+(Z|[+-][0:]+)?", shape) for shape in stamps.shapes):
        texts = part(1, 2) if has_offset[0] else column.cells
    else:
        texts = _iso_days(part(1, 1), column) + [f" {clock or '0:00'}".replace(",", ".") for clock in part(2, 2)]
    parsed = _from_iso(texts)
    column.require((parsed >= "1830") & (parsed < "2110"), _A_TIME)
    local = parsed.as_unit("ns").asi8
    if any(form[3] for form in forms):
        local = _in_24_hours(local, part(3, 3))
    if not has_offset[0]:
        return local, None
    codes, zones = pd.factorize(part(4, 4))
    midnights = _from_iso([f"1970-01-01 00:00{re.sub('[^-+:0-9]', '', zone)}" for zone in zones])[codes]
    column.require(midnights.notna(), _A_TIME)
    return local, -midnights.as_unit("ns").asi8


def _from_iso(texts: Any) -> pd.DatetimeIndex:
    """The times in ISO texts, with NaT for those that are not valid."""
    return pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True, cache=False)


def _iso_days(cells: np.ndarray, column: TextColumn) -> np.ndarray:
    """Dates in ISO form. They are read in each order that the options allow, and the orders that fit must agree."""
    codes, days = pd.factorize(cells)
    options = column.options
    orders = (
        ["ymd"] if options.yearfirst else {True: ["dmy"], False: ["mdy"], None: ["dmy", "mdy", "ymd"]}[options.dayfirst]
    )
    texts = {order: np.array([_iso_day(day, order, options.yearfirst) for day in days], object) for order in orders}
    readings = pd.DataFrame({order: _from_iso(texts[order]) for order in orders})
    valid = readings.notna()
    column.require(valid.any(axis=1).to_numpy()[codes], _A_TIME)
    fitting = readings.dropna(axis=1)
    if fitting.empty:
        other = column.lines[valid["mdy"][codes].argmin()]
        message = f"the day cannot come first here, nor the month on line {other}. Write all dates one way."
        raise column.error(message, ~valid["dmy"][codes])
    spans = fitting.max() - fitting.min()
    if spans.get("ymd", spans.min()) > spans.min():  # A year would change least often.
        fitting = fitting.drop(columns="ymd")
    unclear = fitting.nunique(axis=1) > 1
    if unclear.any():
        advice = "Pass yearfirst=True, dayfirst=True or" if len(days[unclear][0]) < 9 else "Pass dayfirst=True or"
        raise column.error(
            f"{days[unclear][0]!r} can be read in several orders. {advice} dayfirst=False.", unclear[codes]
        )
    return texts[fitting.columns[0]][codes]


def _iso_day(text: str, order: str, yearfirst: bool) -> str:
    """A date in ISO form, with its parts taken in an `order` such as "dmy", unless they show their own."""
    parts = re.findall(r"\d+|[a-z]+", text.lower())
    if len(parts[0]) == 4:
        order = "ymd"
    elif parts[0].isalpha():
        order = "mdy"
    elif parts[1].isalpha() and not yearfirst:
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
    zone = sheet.options.zone
    oldest_first = slice(None, None, -1 if local[0, 0] > local[0, -1] + HOUR else 1)
    rows = EventTimes(sheet.options, sheet.lines[oldest_first], local[:, oldest_first])
    if zone:
        local = _in_utc(rows)[:, oldest_first]
    else:
        _refuse_changed_clocks(rows)
    return EventTimes(sheet.options, sheet.lines, local, True, zone)


def _in_utc(times: EventTimes) -> np.ndarray:
    """Local times in UTC.

    In the hour that comes twice, a time is known if only one choice keeps the rows in order and each end after its
    start.
    """
    local, zone = pd.DatetimeIndex(times.values.ravel()), times.options.zone
    both = [local.tz_localize(zone, np.full(len(local), is_summer), "NaT").asi8 for is_summer in (True, False)]
    early, late = np.sort(both, axis=0).reshape(2, *times.values.shape)
    times.refuse((early == pd.NaT.value).any(axis=0), f"the clocks in {zone} skipped this time. Is timezone= right?")
    # Take each time as early as the rows before it allow, and as late as those after it allow.
    starts = np.where(early[0] < np.maximum.accumulate(early[0]), late[0], early[0])
    earliest = np.where(early < starts, late, early)
    latest = np.where(late > late[-1], early, late)
    latest[0] = np.where(latest[0] > np.minimum.accumulate(latest[0, ::-1])[::-1], early[0], latest[0])
    is_open = (earliest != latest).any(axis=0) | (np.diff(starts) < 0).any()
    fault = "the clocks showed this time twice, and the order of the rows does not say which. Add UTC offsets."
    times.refuse((early != late).any(axis=0) & is_open, fault)
    return earliest


def _refuse_changed_clocks(times: EventTimes) -> None:
    """Refuse local times that go back by up to an hour, early on a Sunday in spring or autumn."""
    starts, ends = times.values[[0, -1]]
    gaps = np.diff(starts, prepend=starts[0])
    back = ((gaps < 0) & (gaps >= -HOUR)) | (ends < starts)
    clock = pd.DatetimeIndex(starts[back])
    back[back] = (clock.day_of_week == 6) & (clock.hour < 4) & clock.month.isin((3, 4, 9, 10, 11))
    if back.any():
        advice = 'Pass timezone=, such as "Europe/Berlin", or "UTC" if they did not.'
        raise times.error(f"the time goes back, and the clocks may have changed that night. {advice}", back)
