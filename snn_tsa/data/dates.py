"""Dates as people write them. This module finds the order of their parts, and pandas reads them."""

import re
from operator import itemgetter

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
    zeroed, shapes = "\0".join([*cells.tolist(), ""]).translate(ZEROED), [cells[0].translate(ZEROED)]
    codes = np.zeros(len(cells), int)
    if zeroed != f"{shapes[0]}\0" * len(cells):
        codes, shapes = pd.factorize(np.array(zeroed.split("\0")[:-1], object))
    groups = [(np.flatnonzero(codes == code), _STAMP.fullmatch(shape)) for code, shape in enumerate(shapes)]
    for rows in [rows for rows, form in groups if not form][:1]:
        found = listing([cells[rows[0]]]) if cells[rows[0]].strip() else "an empty cell"
        raise options.bad_line(f"expected a time such as '2024-01-31 08:00:00', found {found}.", lines[rows[0]])
    forms = [(rows, form) for rows, form in groups if form]
    for rows in [rows for rows, form in forms if bool(form[4]) != bool(forms[0][1][4])][:1]:
        raise options.error("some times have a UTC offset and some have none. Write them one way.", lines[rows[0]])

    def part(first: int, last: int | None = None) -> np.ndarray:
        """One group of `STAMP` in each cell, or the text from one group to another."""
        found = np.empty(len(cells), object)
        for rows, form in forms:
            found[rows] = list(map(itemgetter(slice(form.start(first), form.end(last or first))), cells[rows]))
        return found

    if all(re.fullmatch(r"0000-00-00[T ]00:[0:.]+(Z|[+-][0:]+)?", shape) for shape in shapes):
        texts = part(1, 2) if forms[0][1][4] else cells
    else:
        codes, days = pd.factorize(part(1))
        firsts = lines[np.unique(codes, return_index=True)[1]]
        texts = np.array(_iso_days(dict(zip(days, firsts, strict=True)), options), object)[codes]
        texts = texts + [f" {clock or '0:00'}".replace(",", ".") for clock in part(2)]
    parsed = pd.to_datetime(texts, format="ISO8601", errors="coerce", cache=False)
    codes, zones = pd.factorize(part(4)) if forms[0][1][4] else (np.zeros(len(cells), int), [""])
    midnights = [f"1970-01-01 00:00{re.sub('[^-+:0-9]', '', zone)}" for zone in zones]
    shifted = pd.to_datetime(midnights, format="ISO8601", utc=True, errors="coerce").as_unit("ns")
    for row in np.flatnonzero(~((parsed >= _FIRST) & (parsed < _END)) | shifted.isna()[codes])[:1]:
        raise options.bad_line(f"{cells[row]!r} is not a valid time between 1830 and 2109.", lines[row])
    times = parsed.as_unit("ns").asi8
    times = in_24_hours(times, part(3)) if any(form[3] for _, form in forms) else times
    return times, -shifted.asi8[codes] if forms[0][1][4] else None


def in_24_hours(times: np.ndarray, halves: np.ndarray) -> np.ndarray:
    """Times that were read without their "am" or "pm", whose first letters are `halves`, with that added."""
    hours, am, pm = times % DAY // HOUR, np.isin(halves, ("a", "A")), np.isin(halves, ("p", "P"))
    return times + 12 * HOUR * (1 * (pm & (hours < 12)) - (am & (hours == 12)))


def _iso_days(lines: dict[str, int], options: Options) -> list[str]:
    """Each date in ISO form. `lines` has the line on which each first appears."""
    parts = {day: re.findall(r"\d+|[a-z]+", day.lower()) for day in lines}
    unclear = {day: found for day, found in parts.items() if "".join(found).isdigit() and len(found[0]) < 4}
    unclear = {day: found for day, found in unclear.items() if len(found[2]) == 4 or not options.yearfirst}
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
