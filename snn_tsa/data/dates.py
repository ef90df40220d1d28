"""Dates and times of day, as people write them, in nanoseconds."""

import re
from datetime import timezone, tzinfo
from functools import cache

import numpy as np
import pandas as pd

from snn_tsa.data import iso
from snn_tsa.data.cells import MONTHS, STAMP, ZEROED, listing
from snn_tsa.data.options import Options

# Within these years, the difference of two times in nanoseconds fits an int64.
_YEARS = range(1830, 2110)
_STAMP = re.compile(rf"\s*{STAMP}\s*", re.IGNORECASE)
_ISO = re.compile(r"0000-00-00(?:[T ]00:00(?::00(?:\.0+)?)?(Z|[+-]00:?00)?)?")
_HAS_ZONE = r":.*[-+Z]"
_NUMERIC = re.compile(r"(\d\d?)\D(\d\d?)\D\d+")


def parse(columns: list[np.ndarray], lines: np.ndarray, options: Options) -> tuple[np.ndarray, tzinfo | None]:
    """All of a file's dates at once, as [columns, rows].

    With offsets, the times are in UTC and the zone is that of the first.
    """
    first = str(columns[0][0])
    quick = [iso.nanoseconds(cells, bool(re.search(_HAS_ZONE, first)), _YEARS) for cells in columns]
    if len(parts := [part for part in quick if part is not None]) == len(columns):
        times = np.concatenate(parts)
    else:
        times, first = _any_form(np.concatenate(columns, dtype=object), np.tile(lines, len(columns)), options)
    offset = pd.Timestamp(first).utcoffset()
    return times.reshape(len(columns), -1), None if offset is None else timezone(offset)


def _any_form(cells: np.ndarray, lines: np.ndarray, options: Options) -> tuple[np.ndarray, str]:
    """The times, and the first in ISO form."""
    texts, shapes = cells, _shapes(cells)
    if not all(shapes):
        texts = _rewrite(cells, lines, options)
        shapes = _shapes(texts)
    if len({bool(shape[1]) for shape in shapes if shape}) > 1:
        zoned = np.array([bool(re.search(_HAS_ZONE, text)) for text in texts])
        line = lines[np.argmax(zoned != zoned[0])]
        raise options.error("some times have a UTC offset and some have none. Write them all one way.", line)
    times = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce", cache=False)
    for row in np.flatnonzero(~((times >= f"{_YEARS.start}-01-01") & (times < f"{_YEARS.stop}-01-01")))[:1]:
        message = f"{str(cells[row])!r} is not a valid time between {_YEARS[0]} and {_YEARS[-1]}. Is it mistyped?"
        raise options.error(message, lines[row])
    return times.as_unit("ns").asi8, str(texts[0])


def _shapes(cells: np.ndarray) -> list[re.Match | None]:
    shapes = set("\0".join(cells.tolist()).translate(ZEROED).split("\0"))
    return [_ISO.fullmatch(shape) for shape in shapes]


def _rewrite(cells: np.ndarray, lines: np.ndarray, options: Options) -> np.ndarray:
    """The same times in ISO form."""
    days, clocks = [], []
    clock = cache(_clock)
    for cell, line in zip(cells.tolist(), lines.tolist(), strict=True):
        if not (match := _STAMP.fullmatch(cell)):
            found = listing([cell]) if cell.strip() else "an empty cell"
            raise options.error(f"expected a date and time such as '2024-01-31 08:00:00', found {found}.", line)
        days.append(match[1])
        clocks.append(clock(match[2], match[3]))
    codes, distinct = pd.factorize(np.array(days, object))
    first_lines = lines[np.unique(codes, return_index=True)[1]]
    dayfirst = _dayfirst(dict(zip(distinct, first_lines, strict=True)), options)
    return np.array([_day(day, dayfirst) for day in distinct], object)[codes] + np.array(clocks, object)


def _dayfirst(lines: dict[str, int], options: Options) -> bool:
    if options.dayfirst is not None:
        return options.dayfirst
    pairs = {day: (int(match[1]), int(match[2])) for day in lines if (match := _NUMERIC.fullmatch(day))}
    day_first, month_first = ([day for day, pair in pairs.items() if pair[i] > 12] for i in (0, 1))
    if day_first and month_first:
        raise options.error(
            f"{month_first[0]!r} has the month first, but {day_first[0]!r} on line {lines[day_first[0]]} has the "
            "day first. Write them all one way; dayfirst= holds for the whole file.",
            lines[month_first[0]],
        )
    unclear = [day for day, (a, b) in pairs.items() if a != b]
    if unclear and not day_first and not month_first:
        message = f"{unclear[0]!r} may have the day or the month first. Pass dayfirst=True or dayfirst=False."
        raise options.error(message, lines[unclear[0]])
    return bool(day_first)


def _day(text: str, dayfirst: bool) -> str:
    parts = re.findall(r"\d+", text)
    if name := re.search(r"[a-z]{3}", text.lower()):
        month, (day, year) = str(MONTHS.index(name[0]) + 1), parts
    elif len(parts[0]) == 4:
        year, month, day = parts
    else:
        day, month, year = parts if dayfirst else (parts[1], parts[0], parts[2])
    century = "" if len(year) == 4 else "20" if year < "69" else "19"
    return f"{century}{year}-{month:0>2}-{day:0>2}"


def _clock(text: str | None, zone: str | None) -> str:
    if not text:
        return ""
    hour, rest = text.lower().replace(",", ".").split(":", 1)
    if rest.endswith("m"):
        hour, rest = (
            hour if int(hour) > 12 else str(int(hour) % 12 + 12 * rest.endswith("pm")),
            rest[:-2].strip(),
        )
    zone = (zone or "").strip()
    return f"T{hour:0>2}:{rest}" + ("Z" if zone.isalpha() else f"{zone}:00" if len(zone) == 3 else zone)
