"""Tell a file's rows of data from its title, header and footer."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from snn_tsa.data.cells import TIMES, VALUES, digits_in_values, kind_of
from snn_tsa.data.headers import UNITS, roles_of

_RULE = re.compile(r"[-=_*~+|`\s]*|```\w+")
_DAMAGED_TIME = re.compile(r"\s*\d+[-/.:]\w+[-/.:]")
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """Row numbers from 0. `key` is a column with a time or number in each row of data.

    `doubtful` rows lie above the data and are left out, though they might hold some.
    """

    header: int | None
    first: int
    key: int
    dated: bool
    doubtful: list[int]

    def fits(self, cell: str) -> bool:
        return kind_of(cell) in (TIMES if self.dated else ("number",))


def is_filler(row: Sequence[str]) -> bool:
    """An empty row or a dashed rule."""
    return bool(_RULE.fullmatch("".join(row)))


def is_comment(row: Sequence[str]) -> bool:
    """A row that starts with "#", but not with a name such as #1 or a spreadsheet's error such as #VALUE!."""
    if not row[0].startswith("#") or re.fullmatch(r"#[A-Z/0]+[!?]|#N/A", row[0]):
        return False
    return row[0][1:2] in ("", " ") or not any(kind_of(cell) in VALUES for cell in row)


def is_footer(row: Sequence[str], layout: Layout) -> bool:
    """Whether a row at the end of a file is prose or a total. A damaged row of data is neither."""
    key = row[layout.key].strip()
    if _TOTAL.fullmatch(row[0].strip()):
        return True
    if layout.dated and kind_of(key) == "number":
        return any(kind_of(cell) == "text" for cell in row)
    prose = re.search(r"[^\W\d]{3}", key or "".join(row)) and key.lower() not in ("nan", "inf", "-inf")
    return bool(prose) and not layout.fits(key) and not _DAMAGED_TIME.match(key)


def find(rows: list[list[str]]) -> Layout | None:
    """The layout, from a file's first rows; None if they hold no data."""
    kinds = [[kind_of(cell) for cell in row] for row in rows]
    filled = [sum(map(bool, row)) for row in kinds]
    headers = [i for i, row in enumerate(rows) if _is_known_header(row, kinds[i], kinds[i + 1 : i + 20])]
    known = next((i for i in headers if rows[i] == rows[headers[-1]]), None)
    below = range(0 if known is None else known + 1, len(rows))
    weights: Counter[tuple[int, bool]] = Counter()
    for i in below:
        if (key := _key(kinds[i])) and not is_comment(rows[i]):
            weights[key] += digits_in_values(rows[i]) * filled[i]
    if not weights:
        return None
    column, dated = max(weights, key=lambda key: weights[key])
    data = [i for i in below if _key(kinds[i]) == (column, dated) and not is_comment(rows[i])]
    width = Counter(filled[i] for i in reversed(data)).most_common(1)[0][0]
    if known is not None:
        first = _next_with_digits(rows, known)
        earlier = [i for i in range(known) if i > headers[0] or kinds[i] == kinds[data[0]]]
        skipped = [i for i in (*earlier, *range(known + 1, first)) if not (is_filler(rows[i]) or is_comment(rows[i]))]
        return Layout(known, first, column, dated, skipped)

    first = next(i for i in data if filled[i] >= min(width, 2))
    while first and _DAMAGED_TIME.match("".join(rows[first - 1][column : column + 1])) and filled[first - 1] > 1:
        first -= 1
    above = [i for i in range(first) if not is_filler(rows[i])]
    if _is_numbering(rows[first]) and first + 1 < len(rows) and not above:
        return Layout(first, first + 1, column, dated, [first])
    wide = [i for i in above if filled[i] >= max(width - 1, min(width, 2)) and not _is_units(rows[i])]
    if not wide:
        return Layout(None, first, column, dated, above)
    header = wide[-1]
    if "number" in kinds[header] and (worded := [i for i in wide if not set(kinds[i]) & set(VALUES)]):
        header = worded[-1]
        first = _next_with_digits(rows, header)
        above = [i for i in above if i < first]
    odd = any(kind in VALUES for kind in kinds[header])
    return Layout(header, first, column, dated, [i for i in above if i > header or (odd and i == header)])


def _next_with_digits(rows: list[list[str]], header: int) -> int:
    later = range(header + 1, len(rows))
    return next(i for i in later if re.search(r"\d", "".join(rows[i])) and not is_comment(rows[i]))


def _key(kinds: list[str]) -> tuple[int, bool] | None:
    for dated, wanted in ((True, TIMES), (False, VALUES)):
        for column, kind in enumerate(kinds):
            if kind in wanted:
                return column, dated
    return None


def _is_known_header(row: list[str], kinds: list[str], later: list[list[str]]) -> bool:
    """A row with a name for time, soon followed by a time or number in that column."""
    if sum(map(bool, kinds)) < 2 or set(kinds) & set(TIMES):
        return False
    times = [i for i, cell in enumerate(row) if kinds[i] == "text" and roles_of(cell) & {"time", "start"}]
    if not times:
        return False
    following = [after for after in later if any(after)]
    if "number" in kinds:  # Numbers may name channels, but such a row may also be a setting above the table.
        following = [after for after in following[:1] if len(after) == len(kinds)]
    for after in following[:4]:
        if any(kind in VALUES for i in times for kind in after[i : i + 1]):
            return True
        if "text" in after and len(after) > len(kinds):
            break
    return False


def _is_numbering(row: list[str]) -> bool:
    """The header that pandas writes for unnamed columns."""
    cells = [cell.strip() for cell in row]
    names = cells[1:] if cells[0] == "" else cells
    return len(cells) > 2 and names == [str(i) for i in range(len(names))]


def _is_units(row: list[str]) -> bool:
    cells = [cell.strip() for cell in row if cell.strip()]
    repeated = len(set(cells)) == 1 < len(cells) and kind_of(cells[0]) == "text"
    return repeated or all(cell[0] in "([" or cell in UNITS for cell in cells)
