"""The quick way to read ISO times: by the position of their digits, with no Python string for each.

NumPy's own cast from text to datetime64 is not used, because an invalid date in a long array can crash it.
"""

import re
from collections.abc import Iterator

import numpy as np

_SHAPE = re.compile(rb"(0000)-(00)-(00)[T ](00):(00)(?::(00)(?:\.(0{1,9}))?)?(?:(Z)|([+-])(00):(00))?")
_ZEROED = bytes.maketrans(b"123456789", b"0" * 9)
_CHUNK = 20_000


def nanoseconds(cells: np.ndarray, zoned: bool, years: range) -> np.ndarray | None:
    """Since 1970, for an ASCII array of fixed width. None if any cell needs a closer look."""
    if cells.dtype.kind != "U":
        return None
    times = np.empty(len(cells), np.int64)
    for i in range(0, len(cells), _CHUNK):
        chunk = np.ascontiguousarray(cells[i : i + _CHUNK])
        letters = chunk.view(np.uint32).astype(np.uint8).reshape(len(chunk), -1)
        for shape, rows in _rows_by_shape(letters):
            match = _SHAPE.fullmatch(shape)
            if not match or bool(match[8] or match[9]) != zoned:
                return None
            if (found := _of_one_shape(letters[rows].T, match, years)) is None:
                return None
            times[i : i + _CHUNK][rows] = found
    return times


def _rows_by_shape(letters: np.ndarray) -> Iterator[tuple[bytes, np.ndarray | slice]]:
    zeroed = letters.tobytes().translate(_ZEROED)
    shapes = np.frombuffer(zeroed, f"S{letters.shape[1]}")
    if zeroed == zeroed[: shapes.itemsize] * len(shapes):
        yield shapes[0], slice(None)
    else:
        yield from ((shape, shapes == shape) for shape in set(shapes.tolist()))


def _of_one_shape(letters: np.ndarray, shape: re.Match, years: range) -> np.ndarray | None:
    def field(group: int) -> np.ndarray:
        value = np.zeros(letters.shape[1], np.int32)
        for position in range(*shape.span(group)):
            value = value * 10 + (letters[position] - np.uint8(ord("0")))
        return value

    year, month, day, hour, minute, second, fraction, zone_hour, zone_minute = map(field, (*range(1, 8), 10, 11))
    bounds = [(year, years[0], years[-1]), (month, 1, 12), (hour, 0, 23), (minute, 0, 59), (second, 0, 59)]
    if any(values.min() < low or values.max() > high for values, low, high in [*bounds, (zone_hour, 0, 23)]):
        return None
    firsts = np.arange(f"{years[0]}-01", f"{years[-1] + 1}-02", dtype="M8[M]").astype("M8[D]").view(np.int64)
    months = (year - years[0]) * 12 + month - 1
    days = firsts[months] + day - 1
    if day.min() < 1 or (days >= firsts[months + 1]).any():
        return None
    offset = (zone_hour * 60 + zone_minute) * (-1 if shape[9] == b"-" else 1)
    seconds = days * 86_400 + ((hour * 60 + minute - offset) * 60 + second)
    return seconds * 10**9 + fraction * 10 ** (9 - len(shape[7] or b""))
