"""An Explanation as pandas tables."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from snn_tsa.errors import InputError
from snn_tsa.values.arguments import whole_number

if TYPE_CHECKING:
    from snn_tsa.values.explanation import Explanation

GROUPS, AXES = ("class", "label"), ("channel", "step")
"""What a summary can group its samples by, and what it can keep of their maps."""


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


def cells(e: "Explanation") -> Table:
    values = _flat(e)
    return _rows(e, values, *np.nonzero(values))


def top(e: "Explanation", k: int) -> Table:
    k, values = whole_number(k, "k"), _flat(e)
    chosen = [np.zeros(0, int)]
    for sample, block in enumerate(values):
        flat = block.ravel()
        nonzero = np.flatnonzero(flat)
        chosen.append(sample * flat.size + nonzero[np.argsort(-flat[nonzero], kind="stable")[:k]])
    return _rows(e, values, *np.unravel_index(np.concatenate(chosen), values.shape))


def summary_keys(by: Any) -> tuple[str | None, str]:
    """The user's `by` as what samples are grouped by, if by anything, and whether "channel" or "step" is kept."""
    keys = list(by) if isinstance(by, list | tuple) else [by]
    groups, axes = ([key for key in keys if isinstance(key, str) and key in known] for known in (GROUPS, AXES))
    if not keys or len(groups) > 1 or len(axes) > 1 or len(groups) + len(axes) < len(keys):
        raise InputError(
            f"by must be 'channel', 'step', 'class' or 'label', or a pair such as ['class', 'step'], not {by!r}."
        )
    return groups[0] if groups else None, axes[0] if axes else "channel"


def summary(e: "Explanation", by: Any) -> Table:
    """Each map is summed over what `by` leaves out, and the sums are averaged over samples."""
    if not len(e):
        raise InputError("This explanation has no samples to average over.")
    group, axis = summary_keys(by)
    sums = _flat(e).sum(2 if axis == "channel" else 3)
    index = _cell_index(e) if axis == "channel" else pd.RangeIndex(sums.shape[2], name="step")
    if group is None:
        columns = _classes(e, e.target[:, 0]) if e.target.ndim == 2 else ["value"]
        return Table(sums.mean(0).T, index=index, columns=columns)
    groups = groups_of(e, group)
    if group == "label" and e.target.ndim == 2:  # Each sample has a map of its own label.
        sums = sums[np.arange(len(e)), groups]
    return _named(e, pd.DataFrame(sums.reshape(len(groups), -1), columns=index).groupby(groups).mean(), group)


def summary_of_parts(parts: Iterable["Explanation"], by: Any, credit: str) -> Table:
    """The `summary` of samples that come in parts. A shorter part counts as zero at the steps that it lacks."""
    sums, groups, count, group = None, [], 0, summary_keys(by)[0]
    for e in parts:
        means = (replace(e, classes=None) if group else e).summary(by, credit)
        groups += [groups_of(e, group)] if group else []
        total = means.astype(float).mul(np.unique(groups[-1], return_counts=True)[1] if group else len(e), axis=0)
        sums, count = total if sums is None else sums.add(total, fill_value=0).fillna(0), count + len(e)
    assert sums is not None
    if not group:
        return Table(sums / count)
    return _named(e, sums.div(np.unique(np.concatenate(groups), return_counts=True)[1], axis=0), group)


def _named(e: "Explanation", means: pd.DataFrame, group: str) -> Table:
    """`means`, which have a row for each number of a class, with the names of those classes."""
    names = _classes(e, means.index.to_numpy(), of_targets=group == "class")
    return Table(means.set_axis(pd.Index(names, name=group)))


def groups_of(e: "Explanation", by: str) -> np.ndarray:
    """The explained "class" of each map, or the true "label" of each sample."""
    if by == "class":
        return e.target.T.ravel()
    if e.labels is None or e.task != "classes":
        raise InputError("by='label' needs each sample's true class. Pass labels= to explain.")
    return e.labels


def _flat(e: "Explanation") -> np.ndarray:
    """The values as [batch, targets, time, cells]."""
    steps, batch = e.inputs.shape[:2]
    targets, size = len(np.atleast_2d(e.target)), int(np.prod(e.inputs.shape[2:]))
    return e.values.reshape(targets, steps, batch, size).transpose(2, 0, 1, 3)


def _rows(e: "Explanation", values: np.ndarray, *index: np.ndarray) -> Table:
    sample, target, step, cell = index
    return Table(
        {
            "sample": e.samples[sample],
            "target": _classes(e, np.atleast_2d(e.target)[target, sample]),
            "step": step,
            "channel": _cell_index(e).to_flat_index().to_numpy()[cell],
            "input": e.inputs.reshape(*e.inputs.shape[:2], values.shape[3])[step, sample, cell],
            "value": values[index],
        }
    )


def _classes(e: "Explanation", index: np.ndarray, *, of_targets: bool = True) -> np.ndarray:
    return np.array(e.classes, object)[index] if e.classes and not (of_targets and e.target_layer) else index


def _cell_index(e: "Explanation") -> pd.Index:
    """A name or a number for each cell of one step. An image's cells have the levels channel, y and x."""
    count, *rest = e.inputs.shape[2:] or (1,)
    channels = pd.Index(e.channels or range(count), name="channel")
    if not rest:
        return channels
    levels = ["channel", *(f"axis {axis}" for axis in range(1, len(rest))), "x"]
    if len(rest) > 1 or not e.channels:
        levels[-2] = "y"
    return pd.MultiIndex.from_product([channels, *map(range, rest)], names=levels)
