"""Interval logs, ON/OFF logs and spike lists."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from snn_tsa.data import frames, times, values
from snn_tsa.data.cells import STATES, kind_of, lines_named, listing
from snn_tsa.data.events import Events
from snn_tsa.data.options import Options
from snn_tsa.data.roles import Roles
from snn_tsa.data.sheets import Sheet
from snn_tsa.data.times import Axis
from snn_tsa.errors import warn

_BINARY = {"1": True, "1.0": True, "1,0": True, "0": False, "0.0": False, "0,0": False}


@dataclass(frozen=True)
class Intervals:
    """`times` is [2, rows]: starts and ends. `channels` indexes `names`, and `rows` the sheet."""

    times: np.ndarray
    channels: np.ndarray
    names: tuple[str, ...]
    rows: np.ndarray
    axis: Axis


def intervals(sheet: Sheet, roles: Roles, options: Options) -> Intervals:
    if "end" in roles:
        spans, axis = times.read(sheet, [roles["time"], roles["end"]], options)
        if not sheet.name(roles["end"]) and (spans[1] <= spans[0]).all():
            spans = spans[::-1]
    else:
        (starts,), axis = times.read(sheet, [roles["time"]], options)
        spans = np.stack([starts, starts + times.durations(sheet, roles["duration"], options)])
    channels, names = values.channels(sheet, roles["channel"], options)
    keep = spans[1] >= spans[0]
    if not keep.any():
        raise options.error('every row ends before it starts. Check columns={"start": ..., "end": ...}.')
    if not keep.all():
        warn(f"{options.name}: left out {lines_named(list(sheet.lines[~keep]))}, where the end precedes the start.")
    if "state" in roles:
        codes, words = _words(sheet.columns[roles["state"]])
        off = np.array([(STATES | _BINARY).get(word) is False for word in words])[codes]
        if off.any():
            warn(f"{options.name}: the state is off on {lines_named(list(sheet.lines[off]))}, so no spikes there.")
        channels = np.where(off, -1, channels)
    rows = np.flatnonzero(keep)
    return Intervals(spans if keep.all() else spans[:, rows], channels[rows], names, rows, axis)


def interval_log(sheet: Sheet, roles: Roles, options: Options) -> Events:
    log = intervals(sheet, roles, options)
    grid = frames.cut(log.times, log.axis, len(log.names), options, sheet.lines[log.rows])
    on = log.channels >= 0
    spikes = frames.paint(grid, log.times[0][on], log.times[1][on], log.channels[on], len(log.names))
    return grid.events(spikes, log.names)


def state_log(sheet: Sheet, roles: Roles, options: Options) -> Events:
    """A channel is active from each ON to its next row, both ends included."""
    (moments,), axis = times.read(sheet, [roles["time"]], options)
    channels, names = values.channels(sheet, roles["channel"], options)
    known, on = _switches(sheet, roles["state"], channels, names, options)
    present = np.bincount(channels[known], minlength=len(names)) > 0
    names = tuple(name for name, there in zip(names, present, strict=True) if there)
    channels = (np.cumsum(present) - 1)[channels]
    grid = frames.cut(moments, axis, len(names), options, sheet.lines)

    rows, pulses = _in_sequence(np.flatnonzero(known), moments, channels, on)
    last = np.diff(channels[rows], append=-1) != 0
    ends = np.where(last, grid.end, np.roll(moments[rows], -1))
    if unclosed := sorted(sheet.lines[rows[last & on[rows] & (moments[rows] < grid.end)]]):
        warn(f"{options.name}: no OFF follows the ON of {lines_named(unclosed)}, so it lasts to the end.")
    ends, rows = np.concatenate([ends[on[rows]], moments[pulses]]), np.concatenate([rows[on[rows]], pulses])
    return grid.events(frames.paint(grid, moments[rows], ends, channels[rows], len(names)), names)


def _words(cells: np.ndarray) -> tuple[np.ndarray, list[str]]:
    codes, texts = pd.factorize(cells)
    return codes, [text.strip().lower() for text in texts]


def _switches(
    sheet: Sheet, column: int, channels: np.ndarray, names: tuple[str, ...], options: Options
) -> tuple[np.ndarray, np.ndarray]:
    """Which rows switch a channel, and which switch it on. 0 and 1 do, in a channel with no other numbers."""
    codes, words = _words(sheet.columns[column])
    last = words[codes[-1]]
    if sheet.may_be_cut(column) and last not in STATES and any(state.startswith(last) for state in STATES):
        raise options.error(f"the file is cut off in the state {last!r}.", sheet.lines[-1])
    if "" in words:
        line = sheet.lines[np.argmax(codes == words.index(""))]
        raise options.error("expected a state such as ON or OFF, found nothing. Is the row cut off?", line)
    named, binary, number, on = np.array(
        [(w in STATES, w in _BINARY, kind_of(w) == "number", (STATES | _BINARY).get(w, False)) for w in words]
    ).T[:, codes]
    measures = np.bincount(channels[number & ~binary], minlength=len(names)) > 0
    known = named | (binary & ~measures[channels])
    if not known.any():
        raise options.error(
            f"expected states such as ON and OFF in column {sheet.label(column)}, found {listing(words)}. "
            'Name another with columns={"state": ...}, or pass kind="spikes" if each row is one event.',
            sheet.lines[0],
        )
    if (readings := number & ~known).any():
        sensors = [names[channel] for channel in np.unique(channels[readings])]
        warn(f"{options.name}: left out {readings.sum():,} numeric readings, of {listing(sensors)}.")
    if (unknown := ~number & ~known).any():
        found = listing([words[code] for code in np.unique(codes[unknown])])
        warn(f"{options.name}: left out {lines_named(list(sheet.lines[unknown]))}, with unknown states: {found}.")
    return known, on


def _in_sequence(
    rows: np.ndarray, moments: np.ndarray, channels: np.ndarray, on: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`rows` by channel and time, and the rows that only mark their own instant.

    The file's order settles an ON and an OFF at one instant. In a file out of order, they leave the state as it was.
    """
    rows = rows[np.argsort(channels[rows].astype(np.min_scalar_type(channels.max())), kind="stable")]
    gaps = np.diff(moments[rows])[np.diff(channels[rows]) == 0]
    if (gaps >= 0).all() and (gaps.any() or moments[0] <= moments[-1]):
        return rows, rows[:0]
    if (gaps <= 0).all():
        return rows[::-1], rows[:0]
    rows = rows[np.lexsort((moments[rows], channels[rows]))]
    instant = np.cumsum((np.diff(moments[rows], prepend=0) != 0) | (np.diff(channels[rows], prepend=-1) != 0))
    ons = np.bincount(instant, on[rows])
    mixed = ((ons > 0) & (ons < np.bincount(instant)))[instant]
    return rows[~mixed], rows[mixed]


def spike_list(sheet: Sheet, roles: Roles, options: Options) -> Events:
    (moments,), axis = times.read(sheet, [roles["time"]], options)
    channels, names = values.channels(sheet, roles["channel"], options)
    unused = [i for i, kind in enumerate(sheet.kinds) if kind in ("text", "number") and i not in roles.values()]
    if unused and options.kind is None:
        ignored = ", ".join(map(sheet.label, unused))
        warn(f'{options.name}: took each row as one spike, and ignored column {ignored}. kind="spikes" confirms it.')
    weights = None
    if "count" in roles:
        weights = values.numbers(sheet, [roles["count"]], options)[:, 0]
        for row in np.flatnonzero((weights < 0) | (weights % 1 != 0) | (weights > 2**31))[:1]:
            raise options.error(f"expected a count of spikes, found {weights[row]:g}.", sheet.lines[row])
    shape = options.shape or (len(names),)
    if options.shape:
        size = int(np.prod(shape))
        numbers = np.array([int(name) if name.isdecimal() and len(name) < 10 else size for name in names])
        for row in np.flatnonzero(numbers[channels] >= size)[:1]:
            message = f"shape= needs channel numbers below {size}, found {names[channels[row]]!r}."
            raise options.error(message, sheet.lines[row])
        channels = numbers[channels]
    grid = frames.cut(moments, axis, int(np.prod(shape)), options, sheet.lines)
    return grid.events(frames.count(grid, moments, channels, shape, weights), None if options.shape else names)
