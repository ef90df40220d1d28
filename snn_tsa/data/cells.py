"""What the text of one cell can be: a number, a date, a time of day, a state or a name."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(MONTHS)})[a-z]{{0,6}}\.?"
DATE = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[/.]\d\d?[/.]\d\d"
    rf"|\d\d?[-/. ]{{1,2}}{_MONTH}[-/, ]{{1,2}}(?:\d{{4}}|\d\d)|{_MONTH} \d\d?,? \d{{4}})"
)
CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:[ \u202f]?[ap]m)?"
ZONE = r"(?:z| ?utc| ?gmt| ?[+-]\d\d:?\d\d|[+-]\d\d)"
STAMP = rf"({DATE})(?:(?:t|,?\s+)({CLOCK})({ZONE})?)?"
NUMBER = r"[-+\u2212]?(?:\d+(?:[.,]\d{3})*(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?"

_PATTERNS = {
    kind: re.compile(pattern, re.IGNORECASE)
    for kind, pattern in {"date": DATE, "stamp": STAMP, "clock": CLOCK, "number": NUMBER}.items()
}
TIMES = ("date", "stamp", "clock")
VALUES = (*TIMES, "number")

_PAIRS = (
    "on/off open/close opened/closed true/false yes/no active/inactive present/absent "
    "detected/clear occupied/unoccupied high/low begin/end start/stop"
)
STATES = {word: i == 0 for pair in _PAIRS.split() for i, word in enumerate(pair.split("/"))}

# With its digits zeroed, a column of a million times has only a handful of shapes to examine.
ZEROED = str.maketrans("123456789", "000000000")


def kind_of(cell: str) -> str:
    """One of `VALUES`, "text", or "" for an empty cell."""
    return _kind_of_shape(cell.strip().translate(ZEROED))


@lru_cache(maxsize=4096)
def _kind_of_shape(shape: str) -> str:
    return shape and next((kind for kind, pattern in _PATTERNS.items() if pattern.fullmatch(shape)), "text")


def digits_in_values(cells: Iterable[str]) -> int:
    """How many digits lie in cells that read as numbers or times: high for a well-split row of data."""
    return sum(cell.translate(ZEROED).count("0") for cell in cells if kind_of(cell) in VALUES)


def tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip().replace("\xa0", " "))


def folded(name: str) -> str:
    """What two spellings of one name have in common."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def listing(items: Sequence[object], most: int = 8) -> str:
    """The first few items, for a message."""
    shown = ", ".join(repr(str(item)[:60]) if isinstance(item, str) else str(item) for item in items[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def lines_named(lines: Sequence[int]) -> str:
    return f"line{'s' * (len(lines) > 1)} {listing(lines)}"
