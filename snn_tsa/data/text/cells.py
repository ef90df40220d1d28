"""What the text of one cell can be: a number, a date, a time of day, a state or a name."""

import re
from collections.abc import Iterable
from functools import lru_cache

from snn_tsa.data.dates import CLOCK, DATE, STAMP, ZEROED

_PATTERNS = {
    "date": DATE,
    "stamp": STAMP,
    "clock": rf"(?:\d+ days?,? )?{CLOCK}",
    "number": r"[-+\u2212]?(?:\d+(?:[.,\xa0\u202f]\d{3})*(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?",
}
TIMES = ("date", "stamp", "clock")
VALUES = (*TIMES, "number")

_PAIRS = (
    "on/off open/close opened/closed true/false yes/no active/inactive present/absent "
    "detected/clear occupied/unoccupied high/low begin/end start/stop"
)
STATES = {word: i == 0 for pair in _PAIRS.split() for i, word in enumerate(pair.split("/"))}
MISSING = re.compile(r"n/a|(?-i:NA)|nan|[-+]?inf(inity)?|none|null|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
"""What programs and people write in place of a value."""


def kind_of(cell: str) -> str:
    """One of `VALUES`, "text", or "" for an empty cell."""
    return _kind_of_shape(cell.strip().translate(ZEROED))


@lru_cache(maxsize=4096)
def _kind_of_shape(shape: str) -> str:
    return shape and next((kind for kind, form in _PATTERNS.items() if re.fullmatch(form, shape, re.I)), "text")


def digits_in_values(cells: Iterable[str]) -> int:
    """How many digits lie in cells that read as numbers or times: high for a well-split row of data."""
    return sum(cell.translate(ZEROED).count("0") for cell in cells if kind_of(cell) in VALUES)
