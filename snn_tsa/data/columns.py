"""Columns of text: what their cells hold, what their names say of role and unit, and the sheet that they form."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import chain
from operator import getitem
from typing import Any

import numpy as np
import pandas as pd

from snn_tsa.data.read_options import FileRows, listing

# What a cell may hold.

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
DATE = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)"
    rf"|\d\d?[-/. ]{{1,2}}{_MONTH}[-/, ]{{1,2}}(?:\d{{4}}|\d\d)|{_MONTH} \d\d?,? \d{{4}})"
)
CLOCK = r"(\d+:\d\d(?::\d\d(?:[.,]\d+)?)?(?:[ \u202f]?[ap]m)?)"
STAMP = rf"({DATE})(?:(?:t|,?\s+){CLOCK}(z| ?utc| ?gmt| ?[+-]\d\d:?\d\d|[+-]\d\d)?)?"
"""A date with a time of day. Its groups are the date, the time and the UTC offset."""
NUMBER = r"[-+\u2212]?(?:\d+(?:[.,\xa0\u202f]\d{3})*(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?"
_PATTERNS = {"date": DATE, "stamp": STAMP, "clock": rf"(?:\d+ days?,? )?{CLOCK}", "number": NUMBER}
TIMES = {"date", "stamp", "clock"}
VALUES = {*TIMES, "number"}

_ON = "on open opened true yes active present detected occupied high begin start"
_OFF = "off close closed false no inactive absent clear unoccupied low end stop"
STATES = dict.fromkeys(_ON.split(), True) | dict.fromkeys(_OFF.split(), False)
MISSING = re.compile(r"n/a|(?-i:NA)|nan|[-+]?inf(inity)?|none|null|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
"""What programs and people write in place of a value."""

_ZEROED = str.maketrans("123456789\uff0e", "000000000.")  # The last is the point among full-width digits.


def shape_of(text: str) -> str:
    """The text with its digits zeroed. A column of a million times has only a handful of shapes to examine."""
    return text.translate(_ZEROED)


def kind_of(cell: str) -> str:
    """What a cell holds: one of `VALUES`, "text", or "" for nothing."""
    return _kind_of_shape(shape_of(cell.strip()))


@lru_cache(maxsize=4096)
def _kind_of_shape(shape: str) -> str:
    for kind, pattern in _PATTERNS.items():
        if re.fullmatch(pattern, shape, re.IGNORECASE):
            return kind
    return "text" if shape else ""


class ShapedTexts:
    """Many texts, grouped by their shape, so that a pattern need only be matched against each of `shapes`."""

    def __init__(self, texts: list[str]) -> None:
        self.texts = texts
        zeroed = shape_of("\0".join(texts))
        self.codes = np.zeros(len(texts), int)
        self.shapes = [shape_of(texts[0])]
        if zeroed != "\0".join(self.shapes * len(texts)):
            self.codes, self.shapes = pd.factorize(np.array(zeroed.split("\0"), object))

    def cut(self, slices: Sequence[slice]) -> np.ndarray:
        """A part of each text, given the slice for each shape."""
        return np.fromiter(map(getitem, self.texts, np.array(slices)[self.codes]), object)


# What a name may say. The names of each role run from the most to the least telling.

_NAMES = {
    "start": "start started starts begin began beginning onset from",
    "end": "end ended ends stop stopped finish finished offset until to",
    "duration": "duration length",
    "time": "time times timestamp timestamps datetime date t ts lastchanged lastupdated spiketime spiketimes "
    "eventtime epoch unixtime elapsed when step timestep frame",
    "surely channel": "channel channels sensor sensors entity neuron neurons",
    "channel": "channel channels sensor sensors entity neuron neurons location activity device name label "
    "unit units cell cluster clusters sender senders source address item input ch id i event",
    "state": "state status value val message action reading event",
    "count": "count counts spikecount",
    "note": "note notes comment comments remark remarks description annotation activity label",
    "place": "room place location area zone floor building house home site device node layer population",
    "index": "index idx id row no nr",
}
_UNIT_NAMES = {
    "ns": "ns nsec nsecs nanos nanosecond nanoseconds",
    "us": "us μs usec usecs μsec micros microsecond microseconds",
    "ms": "ms msec msecs millis millisecond milliseconds",
    "s": "s sec secs second seconds",
    "min": "min mins minute minutes",
    "h": "h hr hrs hour hours",
    "step": "step steps timestep timesteps frame",
}
UNITS = {word: unit for unit, words in _UNIT_NAMES.items() for word in words.split()}
_OTHER_UNITS = {"days", "weeks", "years", "samples", "ticks", "bins", "frames"}

# Words that leave a name's role as it is, as in `ended_at` and `Sensor ID`.
_TIME_FILLERS = {*"time date datetime timestamp stamp t at in utc local unix epoch".split(), *UNITS}
_FILLERS = {"channel": "id ids name index idx number no nr spike".split(), "state": ["sensor", "new"]}
_REMARK = re.compile(r"[(\[](?!\d+[)\]]).*")  # As in `time (ms)`. The number in `neuron[0]` is part of the name.


def _words(name: str) -> list[str]:
    """The words of a name such as `StartTime` or `t_ms`, in lower case."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


@lru_cache(maxsize=4096)
def name_rank(name: str, role: str) -> int:
    """How well a name fits a role. The higher the better, and 0 means not at all."""
    words = _words(_REMARK.sub("", name))
    fillers = _FILLERS.get(role.split()[-1], _TIME_FILLERS)
    whole = "".join(words)
    core = "".join(word for word in words if word not in fillers)
    if role == "time" and not core and (len(words) > 1 or len(whole) > 3):  # As `t_ms` or `seconds`, but not `h`.
        core = "elapsed" if whole in UNITS else "time"
    known = _NAMES[role].split()
    for spelling in (whole, core, re.sub(r"(time|date|id|name)$", "", core)):
        if spelling in known:
            return len(known) - known.index(spelling)
    return 0


def fits(name: str, *roles: str) -> bool:
    """Whether a name fits any of the roles."""
    return any(name_rank(name, role) for role in roles)


@dataclass(eq=False)
class TextColumn(FileRows):
    """The cells of one column. `name` is empty without a header, and `position` counts from 0."""

    name: str
    position: int
    cells: np.ndarray

    def __repr__(self) -> str:
        """What messages call the column, and what `columns=` takes for it."""
        return repr(self.name or self.position)

    @cached_property
    def kind(self) -> str:
        """What the first cells mostly hold, as `kind_of` names it. Some programs write a midnight as a date alone."""
        counts = Counter(filter(None, map(kind_of, self.cells[:50])))
        return "stamp" if counts["stamp"] and counts["date"] else max(counts, key=counts.__getitem__, default="")

    @property
    def plain_name(self) -> str:
        """The name in lower-case words, without a remark in brackets."""
        return " ".join(_words(_REMARK.sub("", self.name)))

    def is_named(self, *roles: str) -> bool:
        return fits(self.name, *roles)

    @property
    def unit(self) -> str | None:
        """The unit in a name such as `time (ms)` or `t_us`."""
        return next((UNITS[word] for word in reversed(_words(self.name)) if word in UNITS), None)

    @property
    def has_unknown_unit(self) -> bool:
        """Whether the name seems to give a unit that we do not know, as `time (samples)` does."""
        remark = _words("".join(_REMARK.findall(self.name)))
        return not _TIME_FILLERS.issuperset(remark) or not _OTHER_UNITS.isdisjoint(_words(self.name))

    @property
    def is_empty(self) -> bool:
        return not any(map(str.strip, self.cells))

    @property
    def varies(self) -> bool:
        return len(set(self.cells)) > 1

    @cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's position among the column's different texts, and those texts."""
        return pd.factorize(self.cells)

    def map(self, function: Callable[[str], Any], convert: Callable = np.array) -> Any:
        """What `function` gives for each cell, without its outer spaces, in the kind of array that `convert` makes.

        Both see each different text only once.
        """
        codes, texts = self.distinct
        return convert([function(text.strip()) for text in texts])[codes]

    def matches(self, pattern: str) -> np.ndarray:
        """The mask of the cells that match a pattern, without their outer spaces."""
        return self.map(lambda cell: bool(re.fullmatch(pattern, cell)))

    def joined(self, other: "TextColumn") -> "TextColumn":
        """This column with the cells of another behind its own."""
        return replace(self, cells=self.cells + " " + other.cells)

    def require(self, valid: np.ndarray, expected: str) -> None:
        """Refuse the cells that are not `valid`."""
        cell = self.cells[valid.argmin()].strip()
        self.refuse(~valid, f"{repr(cell) if cell else 'an empty cell':.60} is not {expected}.")


def end_to_end(columns: Sequence[TextColumn]) -> TextColumn:
    """Several columns as one long one, so that they are read alike."""
    cells = np.concatenate([column.cells for column in columns])
    return replace(columns[0], cells=cells, lines=np.tile(columns[0].lines, len(columns)))


@dataclass(eq=False)
class Sheet(FileRows):
    """The rows of data in a file, as columns. `header` has their names, if there are any.

    `roles` holds the columns whose role is known so far.
    """

    columns: list[TextColumn]
    header: list[str]
    separator: str
    roles: dict[str, TextColumn] = field(default_factory=dict)

    def free(self, *kinds: str) -> list[TextColumn]:
        """The columns of these kinds that have no role."""
        return [column for column in self.columns if column.kind in kinds and column not in self.roles.values()]

    def chosen(self, role: str) -> list[TextColumn]:
        """The columns that `columns=` gives for a role, by name or position."""
        given: Any = self.options.columns[role]
        given = given if isinstance(given, list | tuple) and given else [given]
        known = {key: column for column in self.columns[::-1] for key in (column.position, column.name.casefold())}
        try:
            return [known[key if isinstance(key, int) else str(key).strip().casefold()] for key in given]
        except KeyError:
            raise self.error(f"columns= asks for {given}, but the columns are {listing(self.columns, 20)}.") from None

    def numbers(self, columns: Sequence[TextColumn], *, states: bool = False) -> np.ndarray:
        """Finite numbers [columns, rows], as int64 if all are written whole. With `states`, ON is 1 and FALSE is 0."""
        column = end_to_end(columns)
        shape = (len(columns), -1)
        with suppress(ValueError, OverflowError):
            return column.cells.astype(np.int64).reshape(shape)
        decimal = self.options.decimal or self._decimal_mark(column)
        with suppress(ValueError):
            if decimal == "." and np.isfinite(values := column.cells.astype(float)).all():
                return values.reshape(shape)
        words = STATES if states else {}
        values = column.map(lambda cell: words.get(cell.lower(), _number(cell, decimal))).astype(float).reshape(shape)
        for column, finite in zip(columns, np.isfinite(values), strict=True):
            column.require(finite, f"a finite number, in column {column}")
        return values

    def _decimal_mark(self, column: TextColumn) -> str:
        """The mark of the first cell that is a number with one mark only, as 0.5 and 1.200,5 are but 1.250 is not."""
        cells = chain(column.cells, *(other.cells for other in self.columns if other.kind == "number"))
        for cell in filter(re.compile("[.,]").search, cells):
            marks = [mark for mark in ".," if np.isfinite(_number(cell, mark))]
            if len(marks) == 1:
                return marks[0]
        # Semicolons go with decimal commas, and commas with decimal points. Tabs and spaces go with either.
        usual, unusual = (",", ".") if self.separator == ";" else (".", ",")
        if self.separator not in ";," and column.map(str.isdigit).any():
            unusual += usual
        column.ask(
            column.matches(rf"\S+[{unusual}]\d\d\d"),
            'a number such as 1.250 or 1,250 may have decimals or thousands. Pass decimal="," or ".".',
        )
        return usual


_SPACED = re.compile(r"(?<=\d)\s(?=\d{3}\b)")  # A space between thousands.


def _number(text: str, decimal: str) -> float:
    """The number in a text that has this decimal mark, and maybe the other or spaces between thousands; else NaN."""
    thousands = "." if decimal == "," else ","
    text = _SPACED.sub("", text.strip()).replace("\u2212", "-").replace("\uff0e", ".")
    with suppress(ValueError):
        if thousands not in text or re.fullmatch(rf"[-+]?[1-9]\d?\d?(\{thousands}\d\d\d)+(\{decimal}\d*)?", text):
            return float(text.replace(thousands, "").replace(decimal, "."))
    return np.nan
