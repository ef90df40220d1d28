"""Dates as people write them. This module finds the order of their parts, and pandas reads them."""

import re
from operator import getitem
from typing import Any

import numpy as np
import pandas as pd

from snn_tsa.data.options import Options, listing

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
DATE = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)"
    rf"|\d\d?[-/. ]{{1,2}}{_MONTH}[-/, ]{{1,2}}(?:\d{{4}}|\d\d)|{_MONTH} \d\d?,? \d{{4}})"
)
CLOCK = r"(\d+:\d\d(?::\d\d(?:[.,]\d+)?)?)(?:[ \u202f]?([ap])m)?"
STAMP = rf"({DATE})(?:(?:t|,?\s+){CLOCK}(z| ?utc| ?gmt| ?[+-]\d\d:?\d\d|[+-]\d\d)?)?"
_STAMP = re.compile(rf"\s*{STAMP}\s*", re.IGNORECASE)
_FIRST, _END = "1830-01-01", "2110-01-01"  # Between these, the difference of two times fits an int64.

ZEROED = str.maketrans("123456789", "000000000")
"""With its digits zeroed, a column of a million times has only a handful of shapes to examine."""
HOUR = 3600 * 10**9
DAY = 24 * HOUR


def parse(cells: np.ndarray, lines: np.ndarray, options: Options) -> tuple[np.ndarray, np.ndarray | None]:
    """The times as the clock showed them, in nanoseconds since 1970, and their UTC offsets if they have any."""
    zeroed = "\0".join(cells).translate(ZEROED).split("\0")
    codes, shapes = pd.factorize(np.array(zeroed, object))
    forms: list[Any] = list(map(_STAMP.fullmatch, shapes))
    if None in forms:
        row = np.argmax(codes == forms.index(None))
        raise options.bad_line(
            f"expected a time such as '2024-01-31 08:00:00', found {listing([cells[row]])}.", lines[row]
        )
    zoned = np.array([bool(form[4]) for form in forms])[codes]
    if zoned.any() != zoned.all():
        message = "some times have a UTC offset and some have none. Write them one way."
        raise options.error(message, lines[np.argmax(zoned != zoned[0])])

    def part(first: int, last: int) -> np.ndarray:
        """The text of each cell from one group of `STAMP` to another."""
        cuts = np.array([slice(form.start(first), form.end(last)) for form in forms])
        return np.array(list(map(getitem, cells, cuts[codes])), object)

    if all(re.fullmatch(r"0000-00-00[T ]00:[0:.]+(Z|[+-][0:]+)?", shape) for shape in shapes):
        texts = part(1, 2) if zoned[0] else cells
    else:
        which, days = pd.factorize(part(1, 1))
        firsts = lines[np.unique(which, return_index=True)[1]]
        texts = np.array(_iso_days(dict(zip(days, firsts, strict=True)), options), object)[which]
        texts = texts + [f" {clock or '0:00'}".replace(",", ".") for clock in part(2, 2)]
    parsed = pd.to_datetime(texts, format="ISO8601", errors="coerce", cache=False)
    valid, offsets = (parsed >= _FIRST) & (parsed < _END), None
    if zoned[0]:
        which, zones = pd.factorize(part(4, 4))
        midnights = [f"1970-01-01 00:00{re.sub('[^-+:0-9]', '', zone)}" for zone in zones]
        shifted = pd.to_datetime(midnights, format="ISO8601", utc=True, errors="coerce").as_unit("ns")[which]
        valid, offsets = valid & shifted.notna(), -shifted.asi8
    if not valid.all():
        raise options.bad_line(f"{cells[~valid][0]!r} is not a valid time between 1830 and 2109.", lines[~valid][0])
    times = parsed.as_unit("ns").asi8
    return in_24_hours(times, part(3, 3)) if any(form[3] for form in forms) else times, offsets


def in_24_hours(times: np.ndarray, halves: np.ndarray) -> np.ndarray:
    """Times that were read without their "am" or "pm", whose first letters are `halves`, with that added."""
    hours, am, pm = times % DAY // HOUR, np.isin(halves, ("a", "A")), np.isin(halves, ("p", "P"))
    return times + 12 * HOUR * (1 * (pm & (hours < 12)) - (am & (hours == 12)))


def _iso_days(lines: dict[str, int], options: Options) -> list[str]:
    """Each date in ISO form. `lines` has the line on which each first appears."""
    parts = {day: re.findall(r"\d+|[a-z]+", day.lower()) for day in lines}
    unclear = {
        day: found
        for day, found in parts.items()
        if "".join(found).isdigit() and len(found[0]) < 4 and (len(found[2]) == 4 or not options.yearfirst)
    }
    dayfirst, days = _is_day_first(unclear, lines, options), []
    for day, (first, second, third) in parts.items():
        if len(third) < 4 and (options.yearfirst or len(first) == 4):
            first, third = third, first
        elif first.isalpha() or (day in unclear and not dayfirst):
            first, second = second, first
        month = _MONTHS.index(second[:3]) + 1 if second.isalpha() else int(second)
        days.append(f"{'' if len(third) == 4 else '20' if third < '69' else '19'}{third}-{month:02}-{first:0>2}")
    return days


def _is_day_first(parts: dict[str, list[str]], lines: dict[str, int], options: Options) -> bool:
    """Whether dates such as 01/02/2024 have the day first. The file must show it, unless the user has said it."""
    if options.dayfirst is not None:
        return options.dayfirst
    day_first, month_first = ([day for day, found in parts.items() if int(found[i]) > 12] for i in (0, 1))
    if day_first and month_first:
        raise options.error(
            f"{month_first[0]!r} has the month first, but {day_first[0]!r} on line {lines[day_first[0]]} has the "
            "day first. Write them all one way; dayfirst= holds for the whole file.",
            lines[month_first[0]],
        )
    days, months = {found[0] for found in parts.values()}, {tuple(found[1:]) for found in parts.values()}
    short = all(len(first) == 2 == len(last) and int(last) <= 31 for first, _, last in parts.values())
    if parts and short and not month_first and len(days) <= len(months):  # A year would change least often.
        message = "may have the year first or last. Pass yearfirst=True, dayfirst=True or dayfirst=False."
    elif not (day_first or month_first) and any(int(a) != int(b) for a, b, _ in parts.values()):
        message = "may have the day or the month first. Pass dayfirst=True or dayfirst=False."
    else:
        return bool(day_first)
    day = next((day for day, (a, b, _) in parts.items() if int(a) != int(b)), min(parts))
    raise options.error(f"{day!r} {message}", lines[day])
