"""Tell a file's rows of data from its title, header and footer."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from snn_tsa.data.text import headers
from snn_tsa.data.text.cells import MISSING, TIMES, VALUES, digits_in_values, kind_of

_RULE = re.compile(r"[-=_*~+|`\s]*|```\w+")
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """Where the data is, with rows counted from 0. `key` is a column with a time or number in each row of data.

    `doubtful` rows lie above the data, and might hold some.
    """

    header: int | None
    first: int
    key: int
    dated: bool
    doubtful: list[int]

    def fits(self, cell: str) -> bool:
        return _kind(cell) in (TIMES if self.dated else ("number",))


def find(rows: list[list[str]]) -> Layout | None:
    """The layout, from a file's first rows; None if they hold no data."""
    kinds = [[_kind(cell) for cell in row] for row in rows]
    filled = [sum(map(bool, row)) for row in kinds]
    named = [i for i, row in enumerate(rows) if _is_known_header(row, kinds[i], kinds[i + 1 : i + 20])]
    header = next((i for i in named if rows[i] == rows[named[-1]]), None)
    keys = {i: _key(kinds[i]) for i in range(0 if header is None else header + 1, len(rows)) if not _is_idle(rows[i])}
    weights: Counter[tuple[int, bool]] = Counter()  # The rows of data are those alike that hold the most digits.
    for i, key in keys.items():
        if key:
            weights[key] += max(1, digits_in_values(rows[i])) * filled[i]
    if not weights:
        return None
    key = max(weights, key=weights.__getitem__)
    data = [i for i in keys if keys[i] == key]
    if header is not None:
        earlier = [i for i in range(header) if kinds[i] == kinds[data[0]] and kinds[i][0] != "text"]
        other_table = [i for i in range(named[0], header) if not _is_idle(rows[i])]
        return Layout(header, _first_below(header, rows), *key, sorted({*earlier, *other_table}))

    width = Counter(filled[i] for i in reversed(data)).most_common(1)[0][0]
    first = next(i for i in data if filled[i] >= min(width, 2))
    above = [i for i in range(first) if not _RULE.fullmatch("".join(rows[i]))]
    if len(data) > 1 and not above and _is_numbering(rows[first]):
        like_data = rows[first][0] and width < 5 and any(rows[i][-1] == rows[first][-1] for i in data[1:])
        return Layout(first, first + 1, *key, [first] if like_data else [])
    wide = [i for i in above if filled[i] >= max(width - 1, min(width, 2)) and not _is_units(rows[i])]
    if worded := [i for i in wide if not _may_be_data(rows[i]) and "number" not in kinds[i]] or wide:
        header = worded[-1]
        return Layout(header, _first_below(header, rows), *key, [header] if _may_be_data(rows[header]) else [])
    return Layout(None, first, *key, [i for i in data if i < first])


def names_in(header: Sequence[str], *below: Sequence[str]) -> list[str]:
    """The names in a header. That of a time gets the unit that a row `below` it gives."""
    names = [header[0].strip().removeprefix("# "), *(cell.strip() for cell in header[1:])]
    for i, cell in (pair for row in below for pair in enumerate(row[: len(names)])):
        if headers.roles_of(names[i]) & {"time", "start", "end", "duration"} and not _is_idle([cell]):
            names[i] += f" ({cell.strip('()[] ')})"
    while names and not names[-1]:
        names.pop()
    return names


def data_rows(columns: list[np.ndarray], found: Layout, header: list[str] | None) -> np.ndarray:
    """A mask without empty rows, rules, comments, repeated headers and the footer."""
    key = columns[found.key]
    keep = np.ones(len(key), bool)
    initials = key.astype("U1").view(np.uint32)
    for i in np.flatnonzero((initials < ord("0")) | (initials > ord("9"))):
        if not found.fits(key[i]):
            row = [column[i] for column in columns]
            keep[i] = not (_is_idle(row) or (header and names_in(row) == names_in(header)))
    for i in np.flatnonzero(keep)[:-30:-1]:
        if not _is_footer(i, columns, found):
            break
        keep[i] = False
    return keep


def _kind(cell: str) -> str:
    return "number" if cell.strip().lower() in ("true", "false") else kind_of(cell)


def _is_idle(row: Sequence[str]) -> bool:
    """Whether a row is empty, a dashed rule or a comment, which the name #1 and the error #N/A do not start."""
    if not row[0].startswith("#") or MISSING.fullmatch(row[0]):
        return bool(_RULE.fullmatch("".join(row)))
    return row[0][1:2] in ("", " ") or not any(kind_of(cell) in VALUES for cell in row)


def _is_footer(i: int, columns: list[np.ndarray], layout: Layout) -> bool:
    """Whether row `i`, at the end of a file, is a total or a remark. A damaged row of data is neither."""
    row = [column[i].strip() for column in columns]
    if _TOTAL.fullmatch(row[0]):
        return not (layout.fits(row[layout.key]) and row[0] in columns[0][:i])
    is_prose = row[0][:1].isalpha() and not layout.fits(row[0]) and kind_of(columns[0][0]) != "text"
    return is_prose and (row[0].endswith(":") or (len(row) > 1 and not any(row[1:])))


def _first_below(header: int, rows: list[list[str]]) -> int:
    """The first row of data, below any rules and any row of units."""
    first, *rest = (i for i in range(header + 1, len(rows)) if not _is_idle(rows[i]))
    cells = {cell.strip() for cell in rows[first]} - {"", "-"}
    is_data = any(_kind(cell) in VALUES or cell[0].isdigit() or MISSING.fullmatch(cell) for cell in cells)
    recurs = any(cell.strip() in cells for i in rest for cell in rows[i] if rows[i] != rows[first])
    return first if is_data or recurs or not rest else rest[0]


def _key(kinds: list[str]) -> tuple[int, bool] | None:
    """The first column that holds a time, or else a number, and whether it is a time."""
    found = [(i, True) for i, kind in enumerate(kinds) if kind in TIMES]
    return next(iter(found), (kinds.index("number"), False) if "number" in kinds else None)


def _is_known_header(row: list[str], kinds: list[str], later: list[list[str]]) -> bool:
    """Whether a row has a name for time, and a time or number soon follows in that column."""
    if sum(map(bool, kinds)) < 2 or set(kinds) & set(TIMES):
        return False
    times = [i for i, cell in enumerate(row) if kinds[i] == "text" and headers.roles_of(cell) & {"time", "start"}]
    following = [after for after in later if any(after)] if times else []
    if "number" in kinds:  # Numbers may name channels, but such a row may also be a setting above the table.
        following = [after for after in following[:1] if len(after) == len(kinds)]
    for after in following[:4]:
        if any(kind in VALUES for i in times for kind in after[i : i + 1]):
            return True
        if "text" in after and len(after) > len(kinds):
            break
    return False


def _may_be_data(row: list[str]) -> bool:
    """Whether a row in the place of a header may be a damaged row of data. Rising whole numbers may name channels."""
    numbers = [int(cell) for cell in row if cell.strip().isdecimal()]
    values = [cell for cell in row if kind_of(cell) in VALUES or re.match(r"\s*\d+[-/.:]\w+[-/.:]", cell)]
    damaged = bool(numbers) and any(map(MISSING.fullmatch, row))
    return damaged or len(values) > len(numbers) or numbers != sorted(set(numbers))


def _is_numbering(row: list[str]) -> bool:
    """Whether a row is the header that pandas writes for columns without names."""
    names = [cell.strip() for cell in row[row[0] == "" :]]
    return len(row) > 2 and names == [str(i) for i in range(len(names))]


def _is_units(row: list[str]) -> bool:
    cells = [cell.strip() for cell in row if cell.strip()]
    repeated = len(set(cells)) == 1 < len(cells) and kind_of(cells[0]) == "text"
    return repeated or all(cell[0] in "([" or cell in headers.UNITS for cell in cells)
