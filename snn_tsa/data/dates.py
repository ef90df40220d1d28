"""Dates and times of day, as people write them, in nanoseconds."""

import re
from datetime import timezone, tzinfo
from functools import cache

import numpy as np
import pandas as pd

from snn_tsa.data.cells import MONTHS, STAMP, ZEROED, listing
from snn_tsa.data.options import Options

# Within these years, the difference of two times in nanoseconds fits an int64.
EARLIEST, LATEST = pd.Timestamp("1830-01-01", tz="UTC"), pd.Timestamp("2110-01-01", tz="UTC")
_STAMP = re.compile(rf"\s*{STAMP}\s*", re.IGNORECASE)
_ISO = re.compile(r"0000-00-00(?:[T ]00:00(?::00(?:\.0+)?)?(Z|[+-]00:?00)?)?")
_PLAIN = re.compile(rb"(0000-00-00[T ]00:00(?::00(?:\.0{1,6})?)?)(|Z|[+-]00:00)")
_HAS_ZONE = r":.*[-+Z]"
_CHUNK = 20_000
_ZEROED_BYTES = bytes.maketrans(b"123456789", b"0" * 9)
_NUMERIC = re.compile(r"(\d\d?)\D(\d\d?)\D\d+")


def parse(columns: list[np.ndarray], lines: np.ndarray, options: Options) -> tuple[np.ndarray, tzinfo | None]:
    """All of a file's dates at once, as [columns, rows].

    With offsets, the times are in UTC and the zone is that of the first.
    """
    try:
        zoned = bool(re.search(_HAS_ZONE, columns[0][0]))
        parts = [_plain(cells[i : i + _CHUNK], zoned) for cells in columns for i in range(0, len(cells), _CHUNK)]
        times, first = np.concatenate(parts), str(columns[0][0])
    except ValueError:
        times, first = _any_form(np.concatenate(columns, dtype=object), np.tile(lines, len(columns)), options)
    offset = pd.Timestamp(first).utcoffset()
    return times.reshape(len(columns), -1), None if offset is None else timezone(offset)


def _any_form(cells: np.ndarray, lines: np.ndarray, options: Options) -> tuple[np.ndarray, str]:
    """The times, and the first in ISO form."""
    iso, shapes = cells, _shapes(cells)
    if not all(shapes):
        iso = _rewrite(cells, lines, options)
        shapes = _shapes(iso)
    zoned = {bool(shape[1]) for shape in shapes if shape}
    if len(zoned) > 1:
        has_zone = np.array([bool(re.search(_HAS_ZONE, cell)) for cell in iso])
        line = lines[np.argmax(has_zone != has_zone[0])]
        raise options.error("some times have a UTC offset and some have none. Write them all one way.", line)
    times = pd.to_datetime(iso, format="ISO8601", utc=True, errors="coerce", cache=False)
    for row in np.flatnonzero(~((times >= EARLIEST) & (times < LATEST)))[:1]:
        message = f"{cells[row]!r} is not a valid time between {EARLIEST.year} and {LATEST.year}. Is it mistyped?"
        raise options.error(message, lines[row])
    return times.as_unit("ns").asi8, iso[0]


def _plain(cells: np.ndarray, zoned: bool) -> np.ndarray:
    """The quick way, for ISO times in a fixed-width array. ValueError says that a cell needs a closer look."""
    if cells.dtype.kind != "U":
        raise ValueError
    letters = np.ascontiguousarray(cells).view(np.uint32).astype(np.uint8).reshape(len(cells), -1)
    shapes = np.frombuffer(letters.tobytes().translate(_ZEROED_BYTES), f"S{letters.shape[1]}")
    micros = np.empty(len(cells), np.int64)
    for shape in {shapes[0], *shapes[shapes != shapes[0]].tolist()}:
        match = _PLAIN.fullmatch(shape)
        if not match or bool(match[2]) != zoned:
            raise ValueError
        rows, size = shapes == shape, match.end(1)
        found = letters[rows, :size].view(f"S{size}")[:, 0].astype("M8[us]").view(np.int64)
        if len(match[2]) > 1:
            minutes = (letters[rows, size + 1 : size + 6] - ord("0")) @ np.array([600, 60, 0, 10, 1])
            if minutes.max() >= 24 * 60:
                raise ValueError
            found -= minutes * (60_000_000 if match[2].startswith(b"+") else -60_000_000)
        micros[rows] = found
    if micros.min() < EARLIEST.value // 1000 or micros.max() >= LATEST.value // 1000:
        raise ValueError
    return micros * 1000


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
