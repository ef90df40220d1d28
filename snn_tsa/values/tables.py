"""An Explanation as pandas tables, and tables that are safe to open in a spreadsheet."""

from collections import Counter
from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from snn_tsa.errors import InputError
from snn_tsa.values.explanation import Explanation, credit_to


class _WrittenAsText:
    """Writes a pandas object so that a spreadsheet takes none of its text for a formula."""

    def to_csv(self, *args: Any, **kwargs: Any) -> Any:
        return _guarded(self).to_csv(*args, **kwargs)

    def to_excel(self, *args: Any, **kwargs: Any) -> None:
        _guarded(self).to_excel(*args, **kwargs)


class Table(_WrittenAsText, pd.DataFrame):
    """A DataFrame that is safe to open in a spreadsheet. So is each part of it, and what pandas derives from it."""

    _constructor = property(lambda _: Table)
    _constructor_sliced = property(lambda _: Column)


class Column(_WrittenAsText, pd.Series):
    """A column or a row of a Table."""

    _constructor = property(lambda _: Column)
    _constructor_expanddim = property(lambda _: Table)


def _guarded(table: Any) -> pd.DataFrame:
    """A plain copy with a quote before each cell, label and name of an axis that starts like a formula."""
    plain = pd.DataFrame(table).rename(index=_guard, columns=_guard).rename_axis(index=_guard, columns=_guard)
    return plain.apply(lambda column: column if pd.api.types.is_numeric_dtype(column) else column.map(_guard))


def _guard(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def cell_table(e: Explanation, k: int | None = None) -> Table:
    """A row for each nonzero cell of the maps, or with `k` for each sample's so many largest."""
    values = _flat(e, e.values)
    if k is None:
        index = values.nonzero()
    else:
        chosen: list[int] = []
        for number, block in enumerate(map(np.ravel, values)):
            nonzero = np.flatnonzero(block)
            chosen.extend(number * block.size + nonzero[np.argsort(-block[nonzero], kind="stable")[:k]])
        index = np.unravel_index(np.array(chosen, int), values.shape)
    sample, place, step, cell = index
    return Table(
        {
            "sample": e.samples[sample],
            "target": _class_names(e, np.atleast_2d(e.target)[place, sample], "class"),
            "step": step,
            "channel": _cell_index(e).to_flat_index().to_numpy()[cell],
            "input": _flat(e, e.inputs)[sample, 0, step, cell],
            "value": values[index],
        }
    )


def summary_keys(by: Any) -> tuple[str | None, str]:
    """The user's `by` as what samples are grouped by, if by anything, and whether "channel" or "step" is kept."""
    match sorted(map(str, by if isinstance(by, list | tuple) else [by])):
        case [("channel" | "step") as axis]:
            return None, axis
        case [("class" | "label") as group] | ["channel", ("class" | "label") as group]:
            return group, "channel"
        case [("class" | "label") as group, "step"]:
            return group, "step"
    raise InputError(
        f"by must be 'channel', 'step', 'class' or 'label', or a pair such as ['class', 'step'], not {by!r}."
    )


def summary_of_parts(parts: Iterable[Explanation], by: Any, credit: str) -> Table:
    """The mean over the samples of all `parts` of each map's sum over what `by` leaves out.

    A shorter part counts as zero at the steps that it lacks.
    """
    group, axis = summary_keys(by)
    totals: Any = None
    counts: Counter[int] = Counter()
    for e in parts:
        if not len(e):
            raise InputError("This explanation has no samples to average over.")
        sums = _flat(e, credit_to(credit, e.values, e.inputs)).sum(2 if axis == "channel" else 3)
        every_class = e.target.ndim == 2
        groups = groups_of(e, group) if group or every_class else np.zeros(len(e), int)
        if group == "label" and every_class:  # Each sample counts with the map of its own label.
            sums = sums[np.arange(len(e)), groups]
        rows = pd.DataFrame(sums.reshape(len(groups), -1), groups, dtype=float)
        totals = pd.concat([totals, rows]).groupby(level=0).sum()
        counts.update(groups.tolist())
    means = totals.div(pd.Series(counts), axis=0).to_numpy(sums.dtype)
    kept = _cell_index(e) if axis == "channel" else pd.RangeIndex(means.shape[1], name="step")
    names = _class_names(e, totals.index.to_numpy(), group)
    if group:
        return Table(means, pd.Index(names, name=group), kept)
    return Table(means.T, kept, names if every_class else ["value"])


def groups_of(e: Explanation, by: str | None) -> np.ndarray:
    """The true "label" of each sample, or else the class that each map explains."""
    if by != "label":
        return e.target.T.ravel()
    if e.labels is None or e.task != "classes":
        raise InputError("by='label' needs each sample's true class. Pass labels= to explain.")
    return e.labels


def _flat(e: Explanation, array: np.ndarray) -> np.ndarray:
    """The Explanation's values or inputs as [batch, targets, time, cells]."""
    steps, batch, *shape = e.inputs.shape
    targets = prod(array.shape[: array.ndim - e.inputs.ndim])
    return array.reshape(targets, steps, batch, prod(shape)).transpose(2, 0, 1, 3)


def _class_names(e: Explanation, numbers: np.ndarray, group: str | None) -> np.ndarray:
    """The names of targets, or for the `group` "label" of true classes. Without names they keep their numbers."""
    return np.array(e.classes, object)[numbers] if e.classes and (group == "label" or not e.target_layer) else numbers


def _cell_index(e: Explanation) -> pd.Index:
    """A name or a number for each cell of one step. An image's cells have the levels channel, y and x."""
    count, *rest = e.inputs.shape[2:] or (1,)
    channels = pd.Index(e.channels or range(count), name="channel")
    if not rest:
        return channels
    levels = ["channel", *(f"axis {axis}" for axis in range(1, len(rest))), "x"]
    if len(rest) > 1 or not e.channels:
        levels[-2] = "y"
    return pd.MultiIndex.from_product([channels, *map(range, rest)], names=levels)
