"""Text as a sheet: find the separator, the header and the rows of data, and split them into columns."""

import csv
import io
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from operator import methodcaller
from pathlib import Path
from statistics import mode

import numpy as np
import pandas as pd

from snn_tsa.data.columns import (
    CLOCK,
    MISSING,
    NUMBER,
    STAMP,
    STATES,
    TIMES,
    UNITS,
    VALUES,
    ShapedTexts,
    Sheet,
    TextColumn,
    fits,
    kind_of,
    shape_of,
)
from snn_tsa.data.read_options import FileRows, ReadOptions
from snn_tsa.errors import check_cells

SPACES = " "
"""The separator that stands for any mix of tabs and spaces."""


def text_of(path: Path, options: ReadOptions) -> str:
    """The text in a file, with all its line ends as one. A look at its start spares reading a large binary file."""
    for size in (2**16, None):
        with (
            options.opening(f"text in encoding={options.encoding!r}"),
            path.open(encoding=options.encoding, errors="surrogateescape") as file,
        ):
            text = file.read(size)
        if ("\0" in text or not text.isascii()) and (fault := re.search("[\0\udc80-\udcff]", text)):
            raise options.error(
                'this cannot be read as text. Pass encoding=, such as "cp1252" or "utf-16", or repair it. '
                "If it is a binary format, read it with its own library and pass the array: expelliarmus for "
                "Prophesee, tonic.io for AEDAT and .bs2, event_stream for .es, pynwb for .nwb, scipy.io for .mat. "
                "Save a spreadsheet as text or .xlsx.",
                text.count("\n", 0, fault.start()) + 1,
            )
    return text


def read_sheet(text: str, options: ReadOptions, separator: str | None = None) -> Sheet:
    """The sheet in a text. Its first 300 lines settle the separator and the header."""
    if options.skip:
        skip = set(options.skip)
        text = "\n".join("" if number in skip else line for number, line in enumerate(text.split("\n"), 1))
    head = text[:1_000_000].split("\n", 300)[:300]
    separator = separator or _separator(head, options)
    heading, data = _heading_and_data(_rows(head, separator), options)
    names = _column_names(heading)
    first = data[0]
    body = text.split("\n", first.line - 1)[-1]
    rows = FileRows(options, np.arange(body.count("\n") + 1) + first.line)
    if separator == SPACES:
        cells = _split_at_spaces(body.split("\n"), names, options)
    else:
        cells = _split_at_mark(body, separator, max(len(row.cells) for row in heading + data), first, rows)

    keep = _data_mask(cells, heading, data)
    rows.ask(not keep.any(), _NO_DATA)
    lines = rows.lines[keep]
    columns = [
        TextColumn(options, lines, name or "", position, column[keep])
        for position, (name, column) in enumerate(zip_longest(names, cells))
    ]
    while len(columns) > max(len(names), 1) and columns[-1].is_empty:
        columns.pop()
    last = columns[-1]
    *before, final = map(shape_of, last.cells[-1000:])
    is_unended = keep[-1] and last.kind != "number"  # A last line that is ended has a blank row behind it.
    if is_unended and final and final not in before and any(shape.startswith(final) for shape in before):
        last.refuse(lines == lines[-1], "the file seems cut off in its last cell. If it is not, end the line.")

    # In a row with a cell too many or too few, the other cells may stand in the wrong columns.
    if names and not last.name:
        last.refuse(last.cells != "", "more cells than the header has names. Quote a cell that holds a separator.")
    follows_state = any(column.cells[0].lower() in STATES for column in columns[2:-1])  # As CASAS's activities do.
    is_optional = last.is_named("note") if names else follows_state or "channel" in options.columns
    if separator == SPACES and not is_optional and (short := last.cells == "").mean() <= 0.5:
        last.refuse(short, 'a cell is missing, such as a name or a state. Spaces do not show which: write "" for it.')
    return Sheet(options, lines, columns, names, separator)


def check_size(cells: int, options: ReadOptions) -> None:
    """Refuse too many cells of text, each of which counts as eight towards the limit."""
    check_cells(8 * cells, f"{options.name}, as text,")


# Telling the data from what stands around it.

_NO_DATA = "found no rows of data. Expected times or numbers, such as '2024-01-31 08:00:00'."
_BLANK = re.compile(r"[-=_*~+|`,;\"\s]*|```\w+[,;\s]*")
"""An empty row, a dashed rule or a Markdown fence."""


def _kind(cell: str) -> str:
    """What `kind_of` gives, with TRUE and FALSE as numbers."""
    return "number" if cell.lower() in ("true", "false") else kind_of(cell)


def _is_comment(cells: Sequence[str] | np.ndarray) -> bool:
    """Whether a row is a comment. The name #1 and the error #N/A do not start one."""
    if not cells[0].startswith("#") or MISSING.fullmatch(cells[0]):
        return False
    return cells[0][1:2] in ("", " ") or VALUES.isdisjoint(map(kind_of, cells))


class _Row:
    """One of a file's first lines, as cells.

    Rows of data have one `key` in common. It says whether they have only numbers or also a time, and the position of
    the first time, or else of the first number.
    """

    def __init__(self, line: int, text: str, separator: str) -> None:
        bare = text.removeprefix("# ")[: csv.field_size_limit()]
        if separator == SPACES:
            cells = [bare[cut] for cut in _cuts(bare, width=0, has_states=True)]
        else:
            cells = next(csv.reader([bare], delimiter=separator, skipinitialspace=True))
        self.line = line
        self.is_comment = text.startswith("# ") or _is_comment(cells)
        self.cells = list(map(str.strip, cells))
        self.kinds = list(map(_kind, self.cells))
        self.filled = sum(map(bool, self.cells))
        keys = [(kind == "number", position) for position, kind in enumerate(self.kinds) if kind in VALUES]
        self.key = min(keys, default=())
        self.values = [self.cells[position] for _, position in keys]
        self.digits = shape_of("".join(self.values)).count("0")

    def names_time_of(self, below: list["_Row"]) -> bool:
        """Whether this row has a name for time, and a time or number soon follows in that column."""
        return self.filled > 1 and any(
            own == "text" and kind in VALUES and fits(cell, "time", "start")
            for row in below[: 1 if self.values else 4]  # A row with a number may be a setting above the header.
            if len(row.cells) >= self.filled and (row is below[0] or row.filled <= len(self.cells))
            for cell, own, kind in zip(self.cells, self.kinds, row.kinds, strict=False)
        )

    @property
    def may_be_data(self) -> bool:
        """Whether a row in the place of a header may be a damaged row of data. Rising whole numbers may be names."""
        numbers = [int(cell) for cell in self.values if cell.isdecimal()]
        if len(numbers) < len(self.values) or numbers != sorted(set(numbers)):
            return True
        return any(
            re.match(r"\d+[-/.:]\w+[-/.:]", cell) or (numbers and MISSING.fullmatch(cell)) for cell in self.cells
        )

    @property
    def is_units(self) -> bool:
        """Whether the row gives units, or one word for all the columns."""
        cells = list(filter(None, self.cells))
        is_one_word = len(cells) > 1 and len(set(cells)) == 1
        return is_one_word or all(cell[0] in "([" or cell in UNITS for cell in cells)


def _rows(lines: list[str], separator: str) -> list[_Row]:
    """The lines that are not blank, as rows. A comment may be the header, unless it is prose such as `# version 2`."""
    rows = [_Row(line, text, separator) for line, text in enumerate(lines, 1) if not _BLANK.fullmatch(text.lstrip("#"))]
    return [row for row in rows if not (separator == SPACES and row.is_comment and row.values)]


def _heading_and_data(rows: list[_Row], options: ReadOptions) -> tuple[list[_Row], list[_Row]]:
    """The header and its row of units, as far as there are any, and the rows from the first of the data on."""

    def below(line: int) -> list[_Row]:
        return [row for row in rows if row.line > line and not row.is_comment]

    # A row that names the time is the header. If files were joined it comes again, and the first counts.
    titles = [row for row in rows if TIMES.isdisjoint(row.kinds) and row.names_time_of(below(row.line))]
    header = next((row for row in titles if row.cells == titles[-1].cells), None)

    # The data are the rows with one key that hold the most digits.
    alike = defaultdict(list)
    for row in below(header.line if header else 0):
        if row.key:
            alike[row.key].append(row)
    if not alike:
        raise options.error(_NO_DATA)
    data = max(alike.values(), key=lambda group: sum(max(1, row.digits) * row.filled for row in group))
    width = mode(row.filled for row in reversed(data))
    first = next(row for row in data if row.filled >= min(width, 2))
    above = rows[: rows.index(header or first)]

    if header:
        # Rows above it that look like the data, or have a header of their own, may be meant to count.
        doubtful = [
            row for row in above if row.line >= titles[0].line or (row.kinds == first.kinds and row.kinds[0] != "text")
        ]
    elif wide := [row for row in above if row.filled >= max(width - 1, min(width, 2)) and not row.is_units]:
        # Else the header is the last row above the data that is about as wide, and best one of words alone.
        header = max(reversed(wide), key=lambda row: not (row.values or row.may_be_data))
        doubtful = [header] if header.may_be_data or len(header.cells) < width else []
    elif len(data) > 1 and width > 2 and first.cells == list(map(str, range(width))):
        # pandas writes this header for columns without names.
        header = first
        doubtful = [first] if width < 5 else []
    else:
        doubtful = data[: data.index(first)]
    if doubtful:
        lines = [row.line for row in doubtful]
        raise options.error(
            "this may be data, or belong to the heading. If it is data, put one header above all the rows. "
            f"To leave it out, pass skip={lines}.",
            lines[0],
        )
    if not header:
        return [], below(first.line - 1)

    # The next row gives units if it holds only words that no other row has.
    second, *rest = below(header.line)
    known = {cell for row in rest if row.cells != second.cells for cell in row.cells} - {"", "-"}
    if second.values or any(cell in known or cell[:1].isdigit() or MISSING.fullmatch(cell) for cell in second.cells):
        return [header], [second, *rest]
    return [header, second], rest


def _column_names(heading: list[_Row]) -> list[str]:
    """The names of the columns. That of a time gets the unit that a second row gives it."""
    names = []
    for name, *units in zip_longest(*(row.cells for row in heading), fillvalue=""):
        unit = "".join(units).strip("()[]- ")
        names.append(f"{name} ({unit})" if unit and fits(name, "time", "start", "end", "duration") else name)
    while names and not names[-1]:
        names.pop()
    return names


def _data_mask(columns: np.ndarray, heading: list[_Row], data: list[_Row]) -> np.ndarray:
    """A mask of the rows, without blank ones, comments, repeated headers and the footer."""
    _, position = mode(row.key for row in data if row.key)
    labels = columns[0]
    keys = columns[position]
    repeats = ["".join(row.cells).replace(" ", "") for row in heading]
    initials = keys.astype("U1")
    marked = labels.astype("U1") == "#"
    keep = np.ones(len(keys), bool)
    for i in np.flatnonzero((initials < "0") | (initials > "9") | marked):
        if marked[i] or _kind(keys[i]) not in VALUES:
            cells = columns[:, i]
            text = "".join(cells).replace(" ", "")
            keep[i] = not (_BLANK.fullmatch(text) or _is_comment(cells) or text in repeats)

    # The footer holds totals, and remarks such as `Length: 2`. A damaged row of data is neither.
    for i in np.flatnonzero(keep)[:-30:-1]:
        label, *others = map(str.strip, columns[:, i])
        is_total = re.fullmatch(r"(?i)(grand )?(totals?|sum|mean|average):?", label) and label not in labels[:i]
        is_prose = label[:1].isalpha() and _kind(label) == "text" and kind_of(labels[0]) != "text"
        is_remark = is_prose and (label.endswith(":") or set(others) == {""})
        if not (is_total or is_remark):
            break
        keep[i] = False
    return keep


# Splitting lines into cells.


def _separator(lines: list[str], options: ReadOptions) -> str:
    """The separator that leaves the most digits in cells that read as numbers or times."""
    data = [line[:2000] for line in lines if re.search(r"(?i)\d|true|false", line)][-50:]
    marked = [line for line in data if re.search("[\t;,|]", line)]
    text = "\n".join(marked)
    marks = "\t;|" if options.decimal == "," and '"' not in text else "\t;,|"
    candidates = [mark for mark in marks if mark in text]
    # Names hold spaces, so those count for less beside a mark on most lines, and least beside one in the header.
    weights = {SPACES: 1.0}
    if 2 * len(marked) >= len(data):
        data = marked
        if re.search(r"[\t;|]|\D,|,\D", text):  # A comma between digits may be a decimal mark.
            weights[SPACES] = 0.5
    if any(re.fullmatch(r"\D*[^\d\s][\t;,|][^\d\s]\D*", line) for line in lines):
        weights[SPACES] = 0.1

    def score(mark: str) -> float:
        return weights.get(mark, 1) * sum(row.digits for row in _rows(data, mark))

    best = max([*candidates, SPACES], key=score)
    return SPACES if best == "\t" and not _has_even_tabs(_rows(lines, best)) else best


def _has_even_tabs(rows: list[_Row]) -> bool:
    """Whether a header and the data below it have the same number of tabs, so that two in a row mean an empty cell."""
    widths: set[int] = set()  # Those of the data below a row.
    keys = set()
    for row in reversed(rows):
        is_header = (row.is_comment or row.key not in keys) and row.filled > 1 and all(row.cells[1:-1])
        if is_header and widths == {len(row.cells)}:
            return True
        if row.key and not row.is_comment:
            widths.add(len(row.cells))
            keys.add(row.key)
    return False


def _split_at_mark(body: str, mark: str, width: int, first: _Row, rows: FileRows) -> np.ndarray:
    """At least `width` columns of cells. `rows` has the lines of the body, and keeps those on which a row begins."""
    check_size(len(rows.lines) * width, rows.options)
    # pandas looks for repeats among the texts of a column. A converter spares it that search for times.
    times = {i: str for i, kind in enumerate(first.kinds) if kind in TIMES}
    try:
        frame = pd.read_csv(
            io.BytesIO(body.encode(errors="replace") + b"\n"),
            sep=mark,
            names=range(width),
            dtype={i: object for i in range(width) if i not in times},
            converters=times,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError:
        texts = pd.Series(body.split("\n")).str
        if (widest := texts.count(re.escape(mark)).max() + 1) > width:
            return _split_at_mark(body, mark, widest, first, rows)
        raise rows.error("a quote is never closed. Is the file cut off?", texts.count('"') % 2) from None
    if len(frame) < len(rows.lines):  # Quoted cells span lines.
        heights = frame.map(methodcaller("count", "\n")).sum(axis=1) + 1
        rows.lines = rows.lines[heights.cumsum() - heights]
    return frame.to_numpy(object).T


_TIME = rf"(?:{STAMP}|{CLOCK})(?!\S)"
_VALUE = rf"(?:{_TIME}|{NUMBER}(?!\S))"
_STATE = rf"(?:{'|'.join(STATES)})(?!\S)"
_QUOTED = r'"[^"]*"(?!\S)'
_DATE_AND_TIME = r"(?:(?:start|end) )?date\s+(?:(?:start|end)(?: time)?|time)"
_TITLE = r"(?:start|end|stop|spike) (?:time|date)|(?:sensor|neuron|channel|unit|entity) (?:id|name)|time"
_WORD = re.compile(rf"(?i){_TIME}|{_QUOTED}|(?:{_DATE_AND_TIME}|{_TITLE})(?: [(\[]\w+[)\]])?(?!\S)|\S+")
"""One word. A date with its time is one, and so is a column's name such as `Start time (s)`."""
_NAME = rf'(?:{_QUOTED}|(?!{_VALUE})(?:{_DATE_AND_TIME}(?!\S)|\S+)(?: (?!{_TIME}|")\S+)*)'
_PHRASE = re.compile(rf"(?i){_VALUE}|(?:true|false|on|off)(?= {_STATE})|{_NAME}")
"""A value, one of several switches in a row, or a name whose words are one space apart."""
_SWITCHES = [
    re.compile(
        rf"(?i)\s*(?=(?P<time>{_VALUE}))(?P=time)\s+(?!{_VALUE}|{_STATE}\s+{_STATE})"
        rf"(?P<name>{name})\s+(?P<state>{state})(?:\s+(?P<rest>[^\W\d].*))?\s*"
    )
    for name, state in (
        (rf"{_NAME}(?=\t|\s\s)", _STATE),  # A name with a wide gap behind it, and a state.
        (r'[^\s"]+', rf"{NUMBER}(?!\s+{_STATE})"),  # One word and a reading, but not `Room 3 ON`.
        (rf'{_QUOTED}|[^\s"]+(?: \S+)*?', _STATE),  # All the words before the first state.
    )
]
"""The forms of a line with a time, a name and a state or reading. Words may follow, such as the activities in CASAS."""


def _switch(line: str) -> re.Match | None:
    """The match of the first of those forms that a line has."""
    return next(filter(None, (form.fullmatch(line) for form in _SWITCHES)), None)


def _split_at_spaces(lines: list[str], names: list[str], options: ReadOptions) -> np.ndarray:
    """The columns of cells in lines that have these `names` above them, or none."""
    switches = list(filter(None, map(_switch, lines[:300])))
    if width := len(names):
        may_have_states = width == 3 or (width == 4 and fits(names[3], "note"))
        has_states = may_have_states and any(switch["state"].isalpha() for switch in switches)
        if not has_states and fits(names[-1], "note") and re.search("\t|  ", lines[0].strip()):
            width -= 1  # Wide gaps set the cells apart, and a row may lack its note.
    elif "channel" in options.columns and "\t" not in lines[0] and len({s["name"].count(" ") for s in switches}) < 2:
        has_states, width = False, sys.maxsize  # `columns=` counts every word.
    else:
        has_states = bool(switches) and options.kind != "spikes"
        width = 3 if has_states else 2
        if has_states and not options.kind and all(re.search(r"\t\S+ \d+\s*$", switch[0]) for switch in switches):
            raise options.error(
                "the number at the end of each line may be a state, or a part of the name behind the tab. "
                'Pass kind="states", or kind="spikes" and columns={"channel": 1}.'
            )
    texts = ShapedTexts(lines)
    empty = slice(0)
    cuts = [_cuts(shape, width, has_states) for shape in texts.shapes]
    columns = list(zip_longest(*cuts, [empty] * len(names), fillvalue=empty))
    check_size(len(lines) * len(columns), options)
    return np.array(list(map(texts.cut, columns)))


def _cuts(line: str, width: int, has_states: bool) -> list[slice]:
    """Where a line's cells are: around its state, else its phrases if there are `width` of them, else its words.

    A `width` of 0 says that it is not known yet.
    """
    line = line.replace("\xa0", " ")
    if line.startswith("# "):
        return [slice(None)]
    if has_states and (switch := _switch(line)):
        spans = list(map(switch.span, ("time", "name", "state", "rest")[: width or 3]))
    else:
        spans = list(map(re.Match.span, _PHRASE.finditer(line)))
        if len(spans) < (width or 2):
            spans = list(map(re.Match.span, _WORD.finditer(line)))
    return [slice(a + 1, b - 1) if line[a] == '"' == line[b - 1] else slice(a, b) for a, b in spans]
