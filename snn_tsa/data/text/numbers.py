"""Columns of text as numbers."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from snn_tsa.data.options import Options, listing
from snn_tsa.data.text.cells import STATES, kind_of
from snn_tsa.data.text.sheets import Sheet

_SPACED = re.compile(r"(?<=\d)\s(?=\d{3}\b)")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+([^\d{mark}]\d*)?") for mark in ".,"}


def read(sheet: Sheet, columns: list[int], options: Options, *, states: bool = False) -> np.ndarray:
    """Finite numbers [columns, rows], as int64 if all are written whole. With `states`, ON and FALSE are 1 and 0."""
    cells = np.stack([sheet.columns[column] for column in columns])
    with suppress(ValueError, OverflowError):
        return cells.astype(np.int64)
    decimal, values = options.decimal or _decimal_mark(sheet, columns, options), None
    with suppress(ValueError):
        values = cells.astype(float) if decimal == "." else None
    if values is None:
        codes, texts = pd.factorize(cells.ravel())
        words = STATES if states else {}
        values = np.array([words.get(text.strip().lower(), _number(text, decimal)) for text in texts], float)
        values = values[codes].reshape(cells.shape)
    for row, column in np.argwhere(~np.isfinite(values.T))[:1]:
        found = listing([cells[column, row]]) if cells[column, row].strip() else "an empty cell"
        fault = f"expected a finite number in column {sheet.label(columns[column])}, found {found}."
        raise options.bad_line(fault, sheet.lines[row])
    return values


def _decimal_mark(sheet: Sheet, columns: list[int], options: Options) -> str:
    """The mark in a number such as 0.5 or 1.200,5. One such as 1.250 may instead have its thousands marked."""
    unclear = None
    for column in [*columns, *(i for i, kind in enumerate(sheet.kinds) if kind == "number" and i not in columns)]:
        for cell, line in zip(sheet.columns[column], sheet.lines, strict=True):
            if (marks := re.findall("[.,]", cell)) and kind_of(text := _SPACED.sub("", cell.strip())) == "number":
                if len(marks) > 1 and marks[0] == marks[-1]:
                    return "," if marks[0] == "." else "."
                if len(marks) > 1 or not _GROUPED[marks[0]].fullmatch(text):
                    return marks[-1]
                unclear = unclear or (text, marks[0], line, column)
    if not unclear or unclear[3] not in columns:
        return "."
    text, mark, line, column = unclear
    # Semicolons go with decimal commas, and commas with decimal points. Tabs and spaces go with either.
    mixed = any(cell.strip().isdigit() for cell in sheet.columns[column])
    if mark == ("," if sheet.separator == ";" else ".") and (sheet.separator in ";," or not mixed):
        return mark
    raise options.error(f'{text!r} may have decimals or thousands. Pass decimal="," or decimal=".".', line)


def _number(text: str, decimal: str) -> float:
    text, thousands = _SPACED.sub("", text.strip()).replace("\u2212", "-"), "." if decimal == "," else ","
    with suppress(ValueError):
        if thousands not in text or _GROUPED[thousands].fullmatch(text):
            return float(text.replace(thousands, "").replace(decimal, "."))
    return np.nan
