"""The channel of each row in a log or spike list."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from snn_tsa.data.events import folded, tidy
from snn_tsa.data.options import Options, listing
from snn_tsa.data.text.cells import MISSING
from snn_tsa.data.text.roles import Roles
from snn_tsa.data.text.sheets import Sheet
from snn_tsa.data.text.spaces import SPACES


def read(sheet: Sheet, roles: Roles, options: Options) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's position among the sorted names of the channels, and those names.

    A name that is used in several places, such as "Motion" in two rooms, gives a channel for each.
    """
    column = roles["channel"]
    codes, names = _names(sheet.columns[column])
    for code, name in enumerate(names):
        if not name or "\n" in name:
            fault = "a line break. Is a quote misplaced?" if name else "nothing. Is the row cut off?"
            line = sheet.lines[np.argmax(codes == code)]
            raise options.bad_line(f"expected a channel in column {sheet.label(column)}, found {fault}", line)
    if "channel" not in options.columns:
        _check_names(sheet, column, codes, names, options)
        for other in roles.free("text", "number"):
            codes, names = _by_place(roles, other, codes, names)
    whole = all(re.fullmatch(r"-?\d{1,18}", name) for name in names)
    ordered = sorted(set(names), key=(lambda name: (int(name), name)) if whole else None)
    return pd.Index(ordered).get_indexer(names)[codes], tuple(ordered)


def _names(cells: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each cell's position among the names in a column. A word has its commonest spelling, whatever its case."""
    codes, texts = pd.factorize(cells)
    names = [tidy(text) for text in texts]
    if all(re.fullmatch(r"\d+([.,]0+|\.\d+[eE]\+0\d)?", name) for name in names):
        names = [name if name.isdigit() else f"{float(name.replace(',', '.')):.15g}" for name in names]
    ranked = sorted(zip(np.bincount(codes), names, strict=True), key=lambda pair: (-pair[0], not pair[1].isascii()))
    usual = {folded(name): name for _, name in reversed(ranked)}
    merged, names = pd.factorize(np.array([usual[folded(name)] if len(name) > 1 else name for name in names], object))
    return merged[codes], list(names)


def _by_place(roles: Roles, other: int, codes: np.ndarray, names: list[str]) -> tuple[np.ndarray, list[str]]:
    """The channels, with those that the column `other` tells apart named after it too."""
    sheet, trails = roles.sheet, other > roles.get("state", other)  # CASAS has activities after the state.
    is_place = roles.named("place", [other]) or roles.named("surely channel", [other])
    is_extra = sheet.kinds[other] == "number" or roles.named("note", [other]) or (trails and not sheet.names)
    if is_extra and not is_place:
        return codes, names
    where, places = _names(sheet.columns[other])
    pairs, rows = np.unique(codes * len(places) + where, return_inverse=True)
    owners, sites = np.divmod(pairs, len(places))
    shared = np.bincount(owners)[owners] > 1
    if not shared.any():
        return codes, names
    if not is_place or "" in [places[site] for site in sites[shared]]:
        ours, theirs = sheet.label(roles["channel"]), sheet.label(other)
        raise roles.options.error(
            f"{names[owners[shared][0]]!r} has several values in column {theirs}. If they are different sensors, pass "
            f'columns={{"channel": [{ours}, {theirs}]}}. If not, pass columns={{"channel": {ours}}}.',
            sheet.lines[np.argmax(shared[rows])],
        )
    return rows, [names[a] + f" {places[b]}" * int(split) for a, b, split in zip(owners, sites, shared, strict=True)]


def _check_names(sheet: Sheet, column: int, codes: np.ndarray, names: list[str], options: Options) -> None:
    """Refuse names that are likely to be mistakes. A user who names the column gets them as they are written."""
    known, last = set(names), names[codes[-1]]
    numbered = 2 * sum(name.isdigit() for name in names) >= len(names)
    cut = sheet.may_be_cut(column) and not last.isdigit() and codes[-1] not in codes[:-1]
    phrases = sheet.separator == SPACES and not sheet.names and column == len(sheet.columns) - 1
    heads = Counter(name.split(" ")[0] for name in names)
    for code, name in enumerate(names):
        advice = f'Correct it, or pass columns={{"channel": {sheet.label(column)}}} to take it as it is.'
        if phrases and " " in name and heads[name.split(" ")[0]] > 1:
            words = list(range(column, column + max(len(name.split()) for name in names)))
            fault = f"{name!r} may be one name or several columns."
            advice = f'Pass columns={{"channel": {column}}} for its first word, or columns={{"channel": {words}}}.'
        elif cut and name == last and any(other.startswith(last) for other in known - {last}):
            fault = f"the file seems cut off in the name {last!r}."
        elif twins := sorted(({name.rstrip("."), name.lower()} - {name}) & known):
            fault = f"{name!r} may be a mistyped {listing(twins)}."
        elif numbered and MISSING.fullmatch(name):
            fault = f"{name!r} stands among the numbers of channels."
        else:
            continue
        raise options.error(f"{fault} {advice}", sheet.lines[np.argmax(codes == code)])
