"""Times that are spread over several columns. Reading only one part would put the rows at wrong times."""

import re

import numpy as np

from snn_tsa.data import headers
from snn_tsa.data.cells import listing
from snn_tsa.data.options import Options
from snn_tsa.data.sheets import Sheet
from snn_tsa.errors import warn

# What a part that we cannot read is called, and what it looks like in a file without a header.
_DAY = "date|day", r"\d\d?-\d\d?-\d\d|(19|20)\d{6}"
_TIME_OF_DAY = "time|time of day|hour", r"\d\d?[:h]\d\d.*|\d{6}"
_CLOCK_FIELD = "(hour|minute|second)s?"


def joined(sheet: Sheet, columns: list[int], options: Options) -> list[np.ndarray]:
    """The cells of the time `columns`, with each time of day joined to its date."""
    days = [i for i, kind in enumerate(sheet.kinds) if kind == "date"]
    if not days or all(sheet.kinds[column] != "clock" for column in columns):
        return [sheet.columns[column] for column in columns]
    named = [i for i in days if headers.roles_of(sheet.name(i)) & {"time", "start", "end"}]
    chosen = (named or days)[: len(columns)]
    if others := [sheet.label(i) for i in days if i not in chosen]:
        used = " and ".join(map(sheet.label, chosen))
        warn(f"{options.name}: took the dates from column {used}, and ignored those in {', '.join(others)}.")
    day_of = {column: chosen[min(i, len(chosen) - 1)] for i, column in enumerate(sorted(columns))}
    return [
        sheet.columns[day_of[column]].astype(object) + " " + sheet.columns[column].astype(object)
        if sheet.kinds[column] == "clock"
        else sheet.columns[column]
        for column in columns
    ]


def check_whole(sheet: Sheet, columns: list[int], options: Options) -> None:
    """Refuse times of which another column seems to hold a part, unless the user has named the time column."""
    kind = sheet.kinds[columns[0]]
    if options.columns.keys() & {"time", "start"} or kind == "stamp" or (kind == "clock" and "date" in sheet.kinds):
        return
    names, cells = _TIME_OF_DAY if kind == "date" else _DAY
    if re.fullmatch(_CLOCK_FIELD, headers.plain(sheet.name(columns[0]))):
        names += f"|{_CLOCK_FIELD}"
    for i, other in enumerate(sheet.columns):
        if sheet.names:
            is_part = re.fullmatch(names, headers.plain(sheet.name(i)))
        else:
            is_part = re.fullmatch(cells, other[0].strip()) if kind != "number" else None
        if is_part and i not in columns and (other != other[0]).any():
            label = sheet.label(columns[0])
            raise options.error(
                f"column {sheet.label(i)} seems to hold part of the time, as {listing([other[0]])}. Write times like "
                f"'2024-01-31 08:00:00', or pass columns={{\"time\": {label}}} to use that column alone.",
                sheet.lines[0],
            )
