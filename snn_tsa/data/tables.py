"""Tables: one row a step, one column a channel."""

from collections import Counter
from dataclasses import replace

import numpy as np

from snn_tsa.data import frames, times, values
from snn_tsa.data.cells import STATES, TIMES, kind_of, tidy
from snn_tsa.data.events import Events
from snn_tsa.data.options import Options
from snn_tsa.data.roles import Roles
from snn_tsa.data.sheets import Sheet
from snn_tsa.errors import warn


def table(sheet: Sheet, roles: Roles, options: Options) -> Events:
    columns = [i for i in range(len(sheet.columns)) if i != roles.get("time") and _is_channel(sheet, i, options)]
    if not columns:
        raise options.error("found no channels. Expected a column of names, or one of numbers for each channel.")
    names = None
    if sheet.names:
        found = [tidy(sheet.names[i]) for i in columns]
        if (most := Counter(found).most_common(1)[0])[1] > 1:
            raise options.error(f"two columns are named {most[0]!r}. Give each channel its own name.")
        names = tuple(values.in_order(found))
        columns = [columns[found.index(name)] for name in names]
    rows = values.numbers(sheet, columns, options, states=True)
    if "time" not in roles:
        return untimed(rows, names, options)
    (moments,), axis = times.read(sheet, [roles["time"]], options)
    return _timed(rows, names, moments, replace(axis, origin=None), sheet.lines, options)


def _is_channel(sheet: Sheet, column: int, options: Options) -> bool:
    cells = sheet.columns[column]
    if sheet.kinds[column] in TIMES:
        return False
    if sheet.name(column) and _is_prose(sheet, column):
        warn(f"{options.name}: left out column {sheet.label(column)}, which holds no numbers.")
        return False
    if sheet.name(column):
        return True
    if not any(map(str.strip, cells)):
        return False
    if sheet.names and not any(list(cells) == [str(i + first) for i in range(len(cells))] for first in (0, 1)):
        message = f'column {column} has no name. Give it one, or pass columns={{"time": {column}}}.'
        raise options.error(message, sheet.lines[0])
    return not sheet.names


def _is_prose(sheet: Sheet, column: int) -> bool:
    return not any(kind_of(cell) == "number" or cell.strip().lower() in STATES for cell in sheet.columns[column])


def untimed(rows: np.ndarray, names: tuple[str, ...] | None, options: Options) -> Events:
    """Rows [time, ...] that are steps from time 0."""
    moments = times.nanoseconds(np.arange(len(rows), dtype=float), options.seconds)
    return _place(rows, names, moments, times.Axis(), None, options)


def _timed(
    rows: np.ndarray,
    names: tuple[str, ...] | None,
    moments: np.ndarray,
    axis: times.Axis,
    lines: np.ndarray,
    options: Options,
) -> Events:
    """Rows with times, which are put on even steps if rounding or jitter is all that keeps them off."""
    distinct = np.unique(moments)
    elapsed = (moments - distinct[0]) / 1e9
    step = options.seconds
    if options.step is None and len(distinct) > 1:
        typical = np.sort(np.diff(distinct))[(len(distinct) - 2) // 2] / 1e9
        step = float(f"{elapsed.max() / np.rint(np.diff(distinct) / 1e9 / typical).sum():.12g}")
    index = np.rint(elapsed / step)
    if len(np.unique(index)) == len(index) and np.abs(elapsed / step - index).max() < 0.2:
        moments = distinct[0] + times.nanoseconds(index, step)
    elif options.step is None:
        ordered = np.argsort(moments, kind="stable")
        odd = np.abs(np.diff(elapsed[ordered]) / step - 1).argmax() + 1
        raise options.error(
            'the rows are not evenly spaced in time. Pass step= to sort them into steps, or kind="spikes" '
            "if each row is one spike.",
            lines[ordered[odd]],
        )
    return _place(rows, names, moments, axis, lines, replace(options, step=step))


def _place(
    rows: np.ndarray,
    names: tuple[str, ...] | None,
    moments: np.ndarray,
    axis: times.Axis,
    lines: np.ndarray | None,
    options: Options,
) -> Events:
    """Counts add up within a step, and analog values are averaged."""
    grid = frames.cut(moments, axis, rows[0].size, options, lines)
    counts = rows.min() >= 0 and rows.max() < 2**15 and not (rows % 1).any()
    if not counts and np.abs(rows).max() > np.finfo(np.float32).max:
        raise options.error("expected values that fit a float32.")
    inside = np.flatnonzero(grid.covers(moments))
    inside = inside[np.argsort(moments[inside], kind="stable")]
    steps, firsts, sizes = np.unique(grid.index(moments[inside]), return_index=True, return_counts=True)
    rows = rows[inside]
    if len(steps) < len(rows):
        rows = np.add.reduceat(rows, firsts, dtype=float) / (1 if counts else sizes[:, None])
        how = "added up" if counts else "averaged"
        warn(f"{options.name}: up to {sizes.max():,} rows fall in one step of {grid.step:g} s, and were {how}.")
    if len(steps) < grid.steps:
        warn(f"{options.name}: {grid.steps - len(steps):,} steps of {grid.step:g} s have no row, and hold zeros.")
    dtype = np.float32 if not counts else np.int16 if rows.max(initial=0) < 2**15 else np.int64
    spikes = np.zeros((grid.steps, *rows.shape[1:]), dtype)
    spikes[steps] = rows
    return grid.events(spikes, names)
