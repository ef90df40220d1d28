"""Interval logs, ON/OFF logs and spike lists."""

import re

import numpy as np
import pandas as pd

from snn_tsa.data import frames
from snn_tsa.data.events import Events
from snn_tsa.data.options import Options, listing
from snn_tsa.data.text import channels, headers, numbers, times
from snn_tsa.data.text.cells import STATES, TIMES, VALUES, kind_of
from snn_tsa.data.text.roles import Roles
from snn_tsa.data.text.sheets import Sheet
from snn_tsa.errors import warn

_LOST = ("unavailable", "unknown")  # Nothing says that a sensor in one of these states is still on.


def intervals(sheet: Sheet, roles: Roles, options: Options) -> Events:
    if "end" in roles:
        spans, axis = times.read(sheet, [roles["time"], roles["end"]], options)
    else:
        (starts,), axis = times.read(sheet, [roles["time"]], options)
        spans = np.stack([starts, starts + times.durations(sheet, roles["duration"], roles["time"], options)])
    which, names = channels.read(sheet, roles, options)
    if (backwards := spans[1] < spans[0]).sum() > max(1, len(which) / 2):
        advice = 'Name the right columns, as in columns={"start": ..., "end": ...}, or pass kind="spikes".'
        raise options.error(f"most ends lie before their starts. {advice}", sheet.lines[0])
    if backwards.any():
        raise options.bad_line("the end lies before the start.", *sheet.lines[backwards])
    on = np.ones(len(which), bool)
    if "state" in roles:
        codes, words = _words(sheet.columns[roles["state"]])
        is_state = headers.plain(sheet.name(roles["state"])) in ("state", "status") or bool(STATES.keys() & words)
        on = _is_on(sheet, codes, words, on & (is_state and len(words) > 1), options)
    grid = frames.cut(spans, axis, len(names), options, sheet.lines)
    return grid.events(frames.paint(grid, spans[0][on], spans[1][on], which[on], len(names)), names)


def states(sheet: Sheet, roles: Roles, options: Options) -> Events:
    """A channel is active from each ON to its next row, both ends included."""
    (moments,), axis = times.read(sheet, [roles["time"]], options)
    which, names = channels.read(sheet, roles, options)
    codes, words = _words(sheet.columns[roles["state"]])
    if not (switches := _switches(words, codes, which)).any():
        raise options.error(
            f"expected states such as ON and OFF in column {sheet.label(roles['state'])}, found {listing(words)}. "
            'Name another with columns={"state": ...}, or pass kind="spikes" if each row is one event.',
            sheet.lines[0],
        )
    on = _is_on(sheet, codes, words, switches[which] | (sheet.columns[roles["state"]] == ""), options)
    rows, pulses = _in_sequence(np.flatnonzero(switches[which]), moments, which, on)
    ons, offs = (np.bincount(which[switches[which] & (on == level)], minlength=len(names)) for level in (True, False))
    if options.hold is False:
        brief = offs[which[rows]] == 0
        rows, pulses = rows[~brief], np.concatenate([pulses, rows[brief]])
    elif options.hold is None and (endless := ((offs == 0) & (ons > offs.any()))[which]).any():
        advice = "Pass hold=False if each row is one short event, or hold=True if it stays on."
        raise options.error(f"{names[which[endless][0]]!r} is only ever ON. {advice}", sheet.lines[endless][0])
    if not switches.all():
        warn(f"{options.name}: left out {listing(np.array(names)[~switches].tolist())}, which log no ON or OFF.")
    names, column = tuple(np.array(names, object)[switches]), (np.cumsum(switches) - 1)[which]
    grid = frames.cut(moments, axis, len(names), options, sheet.lines)
    ends = np.where(np.diff(which[rows], append=-1) != 0, grid.end, np.roll(moments[rows], -1))
    ends, rows = np.concatenate([ends[on[rows]], moments[pulses]]), np.concatenate([rows[on[rows]], pulses])
    return grid.events(frames.paint(grid, moments[rows], ends, column[rows], len(names)), names)


def _words(cells: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each cell's position among the words in a column. They are in lower case, and 1.0 is written 1."""
    codes, texts = pd.factorize(cells)
    return codes, [re.sub(r"^([01])[.,]0+$", r"\1", text.strip().lower()) for text in texts]


def _switches(words: list[str], codes: np.ndarray, which: np.ndarray) -> np.ndarray:
    """For each channel, whether it logs words, or else 0 and 1 alone. The others log readings."""
    found = [(kind_of(w) == "text" and w not in _LOST, w in ("0", "1"), kind_of(w) in VALUES) for w in words]
    worded, binary, values = (np.bincount(which, test[codes]) for test in np.array(found).T)
    return (worded > 0) | ((binary > 0) & (binary == values))


def _is_on(sheet: Sheet, codes: np.ndarray, words: list[str], strict: np.ndarray, options: Options) -> np.ndarray:
    """Whether each row's state is ON. One of unknown meaning is refused in the `strict` rows, and ON in the others."""
    meanings = STATES | {"1": True, "0": False} | dict.fromkeys(_LOST, False)
    if "entity_id" in (sheet.names or ()):  # Home Assistant writes an empty state when it removes a sensor.
        meanings[""] = False
    meanings |= {word.strip().lower(): True for word in options.active or ()}
    unknown = strict & np.array([word not in meanings for word in words])[codes]
    if (empty := unknown & (np.array(words, object) == "")[codes]).any():
        raise options.bad_line("expected a state such as ON or OFF, found nothing.", *sheet.lines[empty])
    if unknown.any() and options.active is None:
        found = listing([words[code] for code in pd.unique(codes[unknown])], 30)
        message = f"the states {found} are not known, or are cut off. List those that mean ON in active=[...]."
        raise options.error(message, sheet.lines[unknown][0])
    return np.array([meanings.get(word, True) for word in words])[codes] & ~unknown


def _in_sequence(rows: np.ndarray, moments: np.ndarray, which: np.ndarray, on: np.ndarray) -> list[np.ndarray]:
    """`rows` by channel and time, and the rows that only mark their own instant.

    The file's order settles an ON and an OFF at one instant. In a file out of order, they leave the state as it was.
    """
    rows = rows[np.argsort(which[rows].astype(np.min_scalar_type(which.max())), kind="stable")]
    gaps = np.diff(moments[rows])[np.diff(which[rows]) == 0]
    if (gaps >= 0).all() and (gaps.any() or moments[0] <= moments[-1]):
        return [rows, rows[:0]]
    if (gaps <= 0).all():
        return [rows[::-1], rows[:0]]
    rows = rows[np.lexsort((moments[rows], which[rows]))]
    instant = np.cumsum((np.diff(moments[rows], prepend=0) != 0) | (np.diff(which[rows], prepend=-1) != 0))
    ons = np.bincount(instant, on[rows])
    mixed = ((ons > 0) & (ons < np.bincount(instant)))[instant]
    return [rows[~mixed], rows[mixed]]


def spikes(sheet: Sheet, roles: Roles, options: Options) -> Events:
    (moments,), axis = times.read(sheet, [roles["time"]], options)
    for i in roles.free("number") if "channel" in options.columns else roles.free("number", "text"):
        known = headers.roles_of(sheet.name(i)) & {"note", "place", "index"} or (sheet.names and not sheet.name(i))
        if options.kind is None and not known and len(set(sheet.columns[i])) > 1:
            advice = 'Pass kind="spikes" or kind="table", or name its role, as in columns={"state": ...}.'
            raise options.error(f"it is not clear what column {sheet.label(i)} holds. {advice}", sheet.lines[0])
    which, names = channels.read(sheet, roles, options)
    counts = numbers.read(sheet, [roles["count"]], options)[0] if "count" in roles else np.ones(len(which), int)
    for row in np.flatnonzero((counts < 0) | (counts % 1 != 0) | (counts > 2**31))[:1]:
        raise options.bad_line(f"expected a count of spikes, found {counts[row]:g}.", sheet.lines[row])
    size = int(np.prod(shape := options.shape or (len(names),)))
    if options.shape:
        positions = np.array([int(name) if name.isdecimal() and len(name) < 10 else size for name in names])
        for row in np.flatnonzero(positions[which] >= size)[:1]:
            message = f"shape= needs channel numbers below {size}, found {names[which[row]]!r}."
            raise options.error(message, sheet.lines[row])
        which = positions[which]
    grid = frames.cut(moments, axis, size, options, sheet.lines, fine=sheet.kinds[roles["time"]] not in TIMES)
    return grid.events(frames.count(grid, moments, which, shape, counts), None if options.shape else names)
