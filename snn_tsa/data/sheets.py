"""Text as a sheet: columns of cells, with their names and the line that each row came from."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from snn_tsa.data import layout, ragged
from snn_tsa.data.cells import STATES, digits_in_values, kind_of, lines_named
from snn_tsa.data.columns import split
from snn_tsa.data.headers import roles_of, unit_of
from snn_tsa.data.options import Options
from snn_tsa.errors import warn

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 300, 1_000_000
_RAGGED = ragged.SEPARATOR


@dataclass(frozen=True)
class Sheet:
    """`names` is None without a header. `unfinished` says that no line end follows the last row."""

    names: list[str] | None
    columns: list[np.ndarray]
    lines: np.ndarray
    separator: str
    unfinished: bool

    @cached_property
    def kinds(self) -> list[str]:
        """What each column mostly holds in its first rows."""
        counts = [Counter(filter(None, map(kind_of, column[:50]))) for column in self.columns]
        return ["stamp" if c["stamp"] and c["date"] else max(c, key=c.__getitem__, default="") for c in counts]

    def name(self, column: int) -> str:
        return self.names[column] if self.names else ""

    def may_be_cut(self, column: int) -> bool:
        """Whether the file stops right at this column's last cell."""
        return self.unfinished and column == len(self.columns) - 1

    def label(self, column: int) -> str:
        """What messages call a column, and what `columns=` takes for it."""
        return repr(self.name(column) or column)


def parse(text: str, options: Options, separator: str | None = None) -> Sheet:
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise options.error("found a NUL. The file is damaged, or is not text, or needs encoding=.", line)
    head = _head(text)
    separator = separator or _separator(head, options)
    rows = _rows(head, separator)
    found = layout.find(rows)
    if separator == "\t" and not (found and _is_regular(text, found)):
        separator, rows = _RAGGED, _rows(head, _RAGGED)
        found = layout.find(rows)
    if found is None:
        raise options.error("found no rows of data. Expected times or numbers, such as '2024-01-31 08:00:00'.")
    names = None if found.header is None else _names(rows[found.header])
    body = text.split("\n", found.first)[-1]
    if separator == _RAGGED:
        expected = len(names) if names else _width_without_header(rows[found.first :], options)
        body = "\n".join(ragged.split(body.split("\n"), expected, body=True))
    sample = _split(_head(body), separator)
    columns, lines = split(body, separator, sample, len(names or ()), found.first, options)
    keep, footer = _data_rows(columns, found, names)
    if left_out := [row + 1 for row in found.doubtful] + list(lines[footer]):
        warn(f"{options.name}: did not read {lines_named(left_out)} as data.")
    if not keep.any():
        raise options.error("found no rows of data.")
    if not keep.all():
        columns, lines = [column[keep] for column in columns], lines[keep]
    while len(columns) > len(names or "1") and not any(map(str.strip, columns[-1])):
        columns.pop()
    if names and len(columns) > len(names):
        _report_extra_cells(columns[len(names) :], lines, separator, options)
        del columns[len(names) :]
    if names and separator == _RAGGED and 0 < 2 * len(short := lines[columns[-1] == ""]) <= len(lines):
        warn(f"{options.name}: a cell is missing on {lines_named(list(short))}, and was taken to be the last.")
    if names and found.header is not None:
        names = _with_units(names, rows[found.header + 1 : found.first])
    return Sheet(names, columns, lines, separator, bool(keep[-1]) and not text.endswith("\n"))


def _head(text: str) -> list[str]:
    return text[:_SAMPLE_CHARACTERS].split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]


def _rows(lines: list[str], separator: str) -> list[list[str]]:
    return _split(ragged.split(lines, None) if separator == _RAGGED else lines, separator)


def _split(lines: list[str], separator: str) -> list[list[str]]:
    limit = csv.field_size_limit()
    return [
        next(csv.reader([line[:limit]], delimiter=separator, skipinitialspace=True), [])
        if '"' in line and separator != _RAGGED
        else line.split(separator)
        for line in lines
    ]


def _separator(lines: list[str], options: Options) -> str:
    """The separator that leaves most digits in cells that read as numbers or times. A header outweighs spaces."""

    def score(lines: list[str], mark: str) -> int:
        return sum(map(digits_in_values, _rows(lines, mark)))

    data = [line[:2000] for line in lines if re.search(r"\d", line)]
    marks = "\t;|" if options.decimal == "," and '"' not in "".join(data) else "\t;,|"
    for mark in sorted(filter("".join(data).count, marks), key=lambda mark: -score(data, mark)):
        marked = [line for line in data if mark in line]
        usual = 2 * len(marked) >= len(data)
        if usual and _has_header(lines, marked, mark):
            return mark
        # A mark on most lines is preferred to spaces, unless it is a comma found only between digits.
        decimal = mark == "," and not any(re.search(r"\D,|,\D", line) for line in marked)
        weight, judged = 2 if usual and not decimal else 1, marked if usual else data
        if weight * score(judged, mark) >= score(judged, _RAGGED):
            return mark
    return _RAGGED


def _has_header(lines: list[str], rows: list[str], mark: str) -> bool:
    """Whether `mark` splits a line without digits into as many cells as each of `rows`, and one names a time."""
    counts = {row.count(mark) for row in rows}
    headers = (line.split(mark) for line in lines if counts == {line.count(mark)} and not re.search(r"\d", line))
    return any(roles_of(cell) & {"time", "start"} for cells in headers for cell in cells)


def _is_regular(text: str, found: layout.Layout) -> bool:
    """Whether a header and all rows have the same number of tabs, so that two in a row mean an empty cell."""
    if found.header is None:
        return False
    lines = text.split("\n")[found.header :]
    counts = {line.count("\t") for line in lines if line.strip() and ("\t" in line or line[0].isdigit())}
    return len(counts) == 1 and "\t\t" not in lines[0].strip()


def _width_without_header(rows: list[list[str]], options: Options) -> int | None:
    if options.kind == "spikes":
        return 2
    return 3 if any(len(row) > 2 and row[2].lower() in STATES for row in rows) else None


def _names(row: list[str]) -> list[str]:
    names = [cell.strip() for cell in row]
    names[0] = names[0].removeprefix("# ")
    while names and not names[-1]:
        names.pop()
    return names


def _with_units(names: list[str], below: list[list[str]]) -> list[str]:
    """The names, where a row below the header gives the unit of a time."""
    names = names.copy()
    for row in below:
        for i, cell in enumerate(row[: len(names)]):
            if roles_of(names[i]) & {"time", "start", "end", "duration"} and (unit := unit_of(cell)):
                names[i] += f" ({unit})"
    return names


def _data_rows(
    columns: list[np.ndarray], found: layout.Layout, names: list[str] | None
) -> tuple[np.ndarray, list[int]]:
    """A mask without empty rows, rules, comments, repeated headers and the footer; and the footer's rows."""
    key = columns[found.key]
    keep = np.ones(len(key), bool)
    initials = key.astype("U1").view(np.uint32)
    for i in np.flatnonzero((initials < ord("0")) | (initials > ord("9"))):
        if not found.fits(key[i]):
            row = [column[i] for column in columns]
            keep[i] = not (layout.is_filler(row) or layout.is_comment(row) or _names(row) == names)
    footer: list[int] = []
    for i in np.flatnonzero(keep)[:-30:-1]:
        row = [column[i] for column in columns]
        if not layout.is_footer(row, found) or (found.fits(key[i]) and row[0] in columns[0][:i]):
            break
        footer.insert(0, int(i))
    keep[footer] = False
    return keep, footer


def _report_extra_cells(extra: list[np.ndarray], lines: np.ndarray, separator: str, options: Options) -> None:
    long = lines[np.any([column != "" for column in extra], axis=0)]
    if separator != _RAGGED or any(kind_of(cell) == "number" for cell in set(extra[0])):
        raise options.error(
            "more cells than the header has names. Quote cells that hold the separator, or name the column.",
            long[0],
        )
    warn(f"{options.name}: ignored words beyond the header's columns on {lines_named(list(long))}.")
