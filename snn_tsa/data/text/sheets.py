"""Text as a sheet: columns of cells, with their names and the line that each row came from."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from snn_tsa.data.options import Options, listing
from snn_tsa.data.text import headers, layout, spaces
from snn_tsa.data.text.cells import STATES, digits_in_values, kind_of
from snn_tsa.data.text.spaces import SPACES
from snn_tsa.errors import check_cells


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

    def label(self, column: int) -> str:
        """What messages call a column, and what `columns=` takes for it."""
        return repr(self.name(column) or column)

    def may_be_cut(self, column: int) -> bool:
        """Whether the file stops right at this column's last cell."""
        return self.unfinished and column == len(self.columns) - 1

    def chosen(self, role: str, options: Options) -> list[int]:
        """The columns that `columns=` gives for a role."""
        given: Any = options.columns[role]
        given = given if isinstance(given, list | tuple) and given else [given]
        known = {name.casefold(): i for i, name in reversed(list(enumerate(self.names or [])))}
        found = [one if isinstance(one, int) else known.get(str(one).strip().casefold(), -1) for one in given]
        if not 0 <= min(found) <= max(found) < len(self.columns):
            names = listing(self.names or range(len(self.columns)), 20)
            raise options.error(f"columns= asks for {listing(given)}, but the columns are {names}.")
        return found

    def joined(self, columns: list[int]) -> "Sheet":
        """The sheet with the cells of `columns` joined in the first of them, and the others emptied."""
        cells = self.columns.copy()
        for other in columns[1:]:
            cells[columns[0]], cells[other] = cells[columns[0]] + " " + cells[other], np.full_like(cells[other], "")
        return replace(self, columns=cells)


def parse(text: str, options: Options, separator: str | None = None) -> Sheet:
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise options.error("found a NUL. The file is damaged, or is not text, or needs encoding=.", line)
    if skip := set(options.skip):
        text = "\n".join("" if number in skip else line for number, line in enumerate(text.split("\n"), 1))
    head = text[:1_000_000].split("\n", 300)[:300]
    separator = separator or _separator(head, options)
    if separator == "\t" and not _has_even_tabs(text, layout.find(_rows(head, "\t"))):
        separator = SPACES
    if (found := layout.find(rows := _rows(head, separator))) is None:
        raise options.error("found no rows of data. Expected times or numbers, such as '2024-01-31 08:00:00'.")
    if found.doubtful:
        message = "this may be data, or belong to the heading. If it is data, put one header above all the rows."
        raise options.bad_line(message, *(row + 1 for row in found.doubtful))
    heading = [] if found.header is None else rows[found.header : found.first]
    names = layout.names_in(*heading) if heading else None
    body = text.split("\n", found.first)[-1]
    if separator == SPACES:
        width = len(names) if names else spaces.width_of(head[found.first :], options)
        body = "\n".join(spaces.split(body.split("\n"), width, body=True))
    sample = _rows(head[found.first :], separator) if separator != SPACES else [body.split("\n", 1)[0].split(SPACES)]
    columns, lines = _columns(body, separator, max(len(names or ()), *map(len, sample)), found.first, options)
    if not (keep := layout.data_rows(columns, found, heading[0] if heading else None)).any():
        raise options.error("found no rows of data.")
    columns, lines = [column[keep] for column in columns], lines[keep]
    while len(columns) > len(names or "1") and not any(map(str.strip, columns[-1])):
        columns.pop()
    sheet = Sheet(names, columns, lines, separator, bool(keep[-1]) and not text.endswith("\n"))
    _check_widths(sheet, options)
    return replace(sheet, columns=columns[: len(names or columns)])


def check_size(cells: int, options: Options) -> None:
    """A cell of text counts as eight towards the limit."""
    check_cells(8 * cells, f"{options.name}, as text,")


def _rows(lines: list[str], separator: str) -> list[list[str]]:
    if separator == SPACES:
        return [line.split(SPACES) for line in spaces.split(lines, None)]
    limit = csv.field_size_limit()
    return [next(csv.reader([line[:limit]], delimiter=separator, skipinitialspace=True)) or [""] for line in lines]


def _separator(lines: list[str], options: Options) -> str:
    """The separator that leaves most digits in cells that read as numbers or times. A header outweighs spaces."""

    def score(lines: list[str], mark: str) -> int:
        return sum(map(digits_in_values, _rows(lines, mark)))

    data = [line[:2000] for line in lines if re.search(r"(?i)\d|true|false", line)]
    marks = "\t;|" if options.decimal == "," and '"' not in "".join(data) else "\t;,|"
    for mark in sorted(filter("".join(data).count, marks), key=lambda mark: -score(data, mark)):
        marked = [line for line in data if mark in line]
        usual, counts = 2 * len(marked) >= len(data), {line.count(mark) for line in marked}
        titles = [line for line in lines if counts == {line.count(mark)} and not re.search(r"\d", line)]
        if usual and any(headers.roles_of(cell) & {"time", "start"} for line in titles for cell in line.split(mark)):
            return mark
        # A mark on most lines is preferred to spaces, unless it is a comma found only between digits.
        decimal = mark == "," and not any(re.search(r"\D,|,\D", line) for line in marked)
        weight, judged = 2 if usual and not decimal else 1, marked if usual else data
        if weight * score(judged, mark) >= score(judged, SPACES):
            return mark
    return SPACES


def _has_even_tabs(text: str, found: layout.Layout | None) -> bool:
    """Whether a header and all rows have the same number of tabs, so that two in a row mean an empty cell."""
    lines = text.split("\n")[found.header :] if found and found.header is not None else []
    counts = {line.count("\t") for line in lines if line.strip() and ("\t" in line or line[0].isdigit())}
    return len(counts) == 1 and "\t\t" not in lines[0].strip()


def _columns(body: str, separator: str, width: int, first: int, options: Options) -> tuple[list, np.ndarray]:
    """At least `width` columns, and each row's line. `body` is the text without its `first` lines."""
    count = body.count("\n") + (not body.endswith("\n"))
    check_size(count * width, options)
    # pandas looks for repeats among the texts of a column. A converter spares it that search for times.
    times = {i: str for i, cell in enumerate(body[:999].split("\n")[0].split(separator)[:width]) if ":" in cell}
    try:
        frame = pd.read_csv(
            io.BytesIO(body.encode(errors="replace")), sep=separator, names=range(width), na_filter=False,
            dtype={i: object for i in range(width) if i not in times}, converters=times,
            skip_blank_lines=False, skipinitialspace=True, quoting=csv.QUOTE_NONE if separator == SPACES else 0,
        )  # fmt: skip
    except pd.errors.ParserError:
        if (widest := max(line.count(separator) + 1 for line in body.split("\n"))) > width:
            return _columns(body, separator, widest, first, options)
        odd = (i for i, line in enumerate(body.split("\n"), first + 1) if line.count('"') % 2)
        raise options.error("a quote is never closed. Is the file cut off?", next(odd, None)) from None
    columns = [np.asarray(frame[i], object) for i in range(width)]
    lines = np.arange(first + 1, first + 1 + len(frame))
    if len(lines) < count:  # Quoted cells span lines.
        lines[1:] += np.cumsum(sum(np.array([cell.count("\n") for cell in c], int) for c in columns))[:-1]
    return columns, lines


def _check_widths(sheet: Sheet, options: Options) -> None:
    """Refuse rows with a cell too many or too few, whose other cells may then stand in the wrong columns.

    Where spaces set the cells apart, any words may follow a state, as the activities in CASAS do.
    """
    width, spaced = len(sheet.names or sheet.columns), sheet.separator == SPACES
    switched = spaced and any(cell.lower() in STATES for column in sheet.columns[2:width] for cell in column[:50])
    if switched and "number" not in sheet.kinds[width:] and (not sheet.names or len(sheet.columns) > width):
        return
    if len(sheet.columns) > width:
        long = sheet.lines[np.any([column != "" for column in sheet.columns[width:]], axis=0)]
        raise options.bad_line("more cells than the header has names. Quote a cell that holds a separator.", *long)
    short = sheet.lines[sheet.columns[-1] == ""] if spaced else []
    optional = "note" in headers.roles_of(sheet.names[-1]) if sheet.names else "channel" in options.columns
    if 0 < 2 * len(short) <= len(sheet.lines) and not optional:
        raise options.bad_line('a cell is missing, and spaces do not show which. Write "" in its place.', *short)
