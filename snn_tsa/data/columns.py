"""Split the rows of a text into columns of cells."""

import csv
import io
from collections.abc import Mapping

import numpy as np
import pandas as pd

from snn_tsa.data import ragged
from snn_tsa.data.cells import kind_of
from snn_tsa.data.options import Options
from snn_tsa.errors import check_cells

_TEXT_COST = 8  # A cell of text counts as this many towards the limit.


def split(
    body: str, separator: str, sample: list[list[str]], width: int, first: int, options: Options
) -> tuple[list[np.ndarray], np.ndarray]:
    """At least `width` columns, and each row's line. `body` lacks `first` lines; `sample` is its first rows."""
    raw = body.encode(errors="replace")
    count = int(np.count_nonzero(np.frombuffer(raw, np.uint8) == ord("\n"))) + (not body.endswith("\n"))

    def read(width: int, sizes: Mapping[int, int]) -> list[np.ndarray]:
        check_size(count * width, options)
        frame = pd.read_csv(
            io.BytesIO(raw),
            sep=separator,
            names=range(width),
            dtype={i: f"S{sizes[i]}" if i in sizes else object for i in range(width)},
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            quoting=csv.QUOTE_NONE if separator == ragged.SEPARATOR else csv.QUOTE_MINIMAL,
        )
        columns = [np.asarray(frame[i], f"S{sizes[i]}" if i in sizes else object) for i in range(width)]
        for i, size in sizes.items():
            letters = np.ascontiguousarray(columns[i]).view(np.uint8).reshape(-1, size)
            if letters[:, -1].any() or letters.max() > 127:
                return read(width, {})
            columns[i] = letters.astype(np.uint32).view(f"U{size}")[:, 0]
        return columns

    # Making a Python string of each date takes longer than all the rest, so those go to arrays of fixed width.
    stamps = [i for i, cell in enumerate(sample[0]) if kind_of(cell) == "stamp"]
    sizes = {i: min(40, max(len(row[i]) for row in sample if i < len(row)) + 1) for i in stamps}
    try:
        try:
            columns = read(max(width, *map(len, sample)), sizes)
        except pd.errors.ParserError:  # A later row is wider than the first ones.
            columns = read(max(width, *(line.count(separator) + 1 for line in body.split("\n"))), sizes)
    except pd.errors.ParserError:
        odd = (i for i, line in enumerate(body.split("\n"), first + 1) if line.count('"') % 2)
        raise options.error("a quote is never closed. Is the file cut off?", next(odd, None)) from None
    lines = np.arange(first + 1, first + 1 + len(columns[0]))
    if len(lines) < count:  # Quoted cells span lines.
        lines[1:] += np.cumsum(sum(np.array([cell.count("\n") for cell in c], int) for c in columns))[:-1]
    return columns, lines


def check_size(cells: int, options: Options) -> None:
    check_cells(_TEXT_COST * cells, f"{options.name}, as text,")
