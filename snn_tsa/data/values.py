"""Columns of text as numbers and as channel names."""

import re

import numpy as np
import pandas as pd

from snn_tsa.data.cells import STATES, folded, listing, tidy
from snn_tsa.data.options import Options
from snn_tsa.data.sheets import Sheet
from snn_tsa.errors import warn

_SPACED = re.compile(r"(?<=\d)\s(?=\d{3}\b)")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+([^\d{mark}]\d*)?") for mark in ".,"}


def numbers(sheet: Sheet, columns: list[int], options: Options, *, states: bool = False) -> np.ndarray:
    """Finite floats [rows, columns]. With `states`, words such as ON and FALSE count as 1 and 0."""
    cells = np.stack([sheet.columns[column] for column in columns], axis=1)
    try:
        values = None if options.decimal == "," else cells.astype(float)
    except ValueError:
        values = None
    if values is None:
        codes, texts = pd.factorize(cells.ravel())
        texts = [_SPACED.sub("", text.strip()).replace("\u2212", "-") for text in texts]
        decimal = options.decimal or _decimal(texts, codes.reshape(cells.shape), sheet, options)
        words = STATES if states else {}
        values = np.array([words.get(text.lower(), _number(text, decimal)) for text in texts], float)
        values = values[codes].reshape(cells.shape)
    for row, column in np.argwhere(~np.isfinite(values))[:1]:
        found = listing([cells[row, column]]) if cells[row, column].strip() else "an empty cell"
        message = f"expected a finite number in column {sheet.label(columns[column])}, found {found}."
        raise options.error(message, sheet.lines[row])
    return values


def _decimal(texts: list[str], codes: np.ndarray, sheet: Sheet, options: Options) -> str:
    commas = [text for text in texts if "," in text and re.fullmatch(r"[-+\d.,eE]+", text)]
    if not commas or any("." in text and _GROUPED[","].fullmatch(text) for text in commas):
        return "."
    if any(_GROUPED["."].fullmatch(text) for text in commas):
        return ","
    points = any(re.fullmatch(r"[-+]?\d*\.\d+", text) for text in texts)
    if points or (sheet.separator != ";" and all(_GROUPED[","].fullmatch(text) for text in commas)):
        raise options.error(
            f'the comma in {commas[0]!r} may mark decimals or thousands. Pass decimal="," or decimal=".".',
            sheet.lines[np.argwhere(codes == texts.index(commas[0]))[0, 0]],
        )
    return ","


def _number(text: str, decimal: str) -> float:
    thousands = "." if decimal == "," else ","
    if thousands in text and not _GROUPED[thousands].fullmatch(text):
        return np.nan
    try:
        return float(text.replace(thousands, "").replace(decimal, "."))
    except ValueError:
        return np.nan


def in_order(names: list[str]) -> list[str]:
    """Sorted, and by value if all are whole numbers."""
    whole = all(re.fullmatch(r"-?\d{1,18}", name) for name in names)
    return sorted(names, key=(lambda name: (int(name), name)) if whole else None)


def channels(sheet: Sheet, column: int, options: Options) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's position among the sorted names in a column, and those names."""
    codes, texts = pd.factorize(sheet.columns[column])
    found = [tidy(text) for text in texts]
    if all(re.fullmatch(r"\d+([.,]0+|\.\d+[eE]\+0\d)?", name) for name in found):
        found = [name if name.isdigit() else f"{float(name.replace(',', '.')):.15g}" for name in found]
    for code, name in enumerate(found):
        if not name or "\n" in name:
            problem = "a line break. Is a quote misplaced?" if name else "nothing. Is the row cut off?"
            line = sheet.lines[np.argmax(codes == code)]
            raise options.error(f"expected a channel in column {sheet.label(column)}, found {problem}", line)
    spellings: dict[str, str] = {}
    for usual in np.argsort(-np.bincount(codes), kind="stable"):
        spellings.setdefault(folded(found[usual]), found[usual])
    if merged := sorted(set(found) - set(spellings.values())):
        warn(f"{options.name}: merged {listing(merged)} with channels of the same name in another case.")
    found = [spellings[folded(name)] for name in found]
    names = in_order(list(spellings.values()))
    _report_odd_names(names, options)
    last = found[codes[-1]]
    alone = sheet.may_be_cut(column) and codes[-1] not in codes[:-1]
    if alone and not last.isdigit() and any(name != last and name.startswith(last) for name in names):
        warn(f"{options.name}, line {sheet.lines[-1]}: the file may be cut off in the name {last!r}.")
    position = {name: i for i, name in enumerate(names)}
    return np.array([position[name] for name in found])[codes], tuple(names)


def _report_odd_names(names: list[str], options: Options) -> None:
    """Warn of readings taken for names, a stray full stop, and a few words such as "NaN" among channel numbers."""
    fractions = [name for name in names if re.fullmatch(r"-?\d*[.,]\d+", name)]
    if 2 * len(fractions) > len(names) and options.kind is None and "channel" not in options.columns:
        warn(f'{options.name}: took {listing(fractions)} as channels. If they are readings, pass kind="table".')
    known = set(names)
    words = [name for name in names if not name.lstrip("-").isdigit()]
    dotted = [name for name in names if name.endswith(".") and name[:-1] in known]
    if odd := dotted or (words if 2 * len(words) < len(names) else []):
        warn(f"{options.name}: kept {listing(odd)} as channels of their own. Are they mistyped?")
