"""A sheet as spikes, with one function for each kind of file: intervals, ON/OFF states, spike lists and tables."""

import math
import re
from collections import Counter
from dataclasses import replace
from itertools import compress
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd

from snn_tsa.data.binning import count_spikes, paint, timed_table, untimed_table
from snn_tsa.data.columns import MISSING, STATES, TIMES, VALUES, Sheet, TextColumn, kind_of
from snn_tsa.data.events import Events, folded, tidy
from snn_tsa.data.read_options import listing
from snn_tsa.data.roles import assign_roles
from snn_tsa.data.sheets import SPACES
from snn_tsa.data.times import read_durations, read_times
from snn_tsa.errors import warn

TABLE_OR_EVENTS = (
    'this may be a table or a list of events. Pass kind="table", or name the columns of one event a row: '
    'columns={"time": 0, "channel": 1}, or for a camera columns={"x": 0, "y": 1, "time": 2, "polarity": 3}. '
    "Spike times alone need their neurons beside them, as in numpy.savez(path, spike_times=..., spike_clusters=...)."
)
_LOST = ("unavailable", "unknown")  # Nothing says that a sensor in one of these states is still on.
_MEANINGS = STATES | {"1": True} | dict.fromkeys(("0", *_LOST), False)
_FOREVER = np.iinfo(np.int64).max


def read_log(sheet: Sheet) -> Events:
    """The spikes in a sheet, whichever kind of file it is."""
    kind = assign_roles(sheet)
    if sheet.options.shape and kind != "spikes":
        raise sheet.error(
            f'shape= is for events, and this was read as {kind}. Pass kind="spikes", or columns={{"x": ...}}.'
        )
    return {"intervals": _intervals, "states": _states, "spikes": _spikes, "table": _table}[kind](sheet)


def _intervals(sheet: Sheet) -> Events:
    """A channel is active from each start to its end, both included."""
    roles = sheet.roles
    if "end" in roles:
        times = read_times(sheet, roles["time"], roles["end"])
    else:
        times = read_times(sheet, roles["time"])
        times.values = np.vstack([times.values, times.values + read_durations(sheet, times)])
    channels = _channels(sheet)
    starts, ends = times.values
    sheet.refuse(ends < starts, "the end lies before the start.")
    on: Any = True
    if state := roles.get("state"):  # A column such as `value` may hold anything, unless some of it is a state.
        words = set(map(_word, state.distinct[1]))
        is_state = state.plain_name in ("state", "status") or not words.isdisjoint(STATES)
        on = _is_on(sheet, strict=is_state and len(words) > 1)
    return paint(times, starts, ends, channels, on)


def _states(sheet: Sheet) -> Events:
    """A channel is active from each ON to its next row, both included."""
    options = sheet.options
    state = sheet.roles["state"]
    times = read_times(sheet, sheet.roles["time"])
    channels = _channels(sheet)

    def in_channel(rows: np.ndarray) -> np.ndarray:
        """For each row, how many of the rows in this mask its channel has."""
        return np.bincount(channels.codes, rows)[channels.codes]

    # A switch logs words, or else 0 and 1 alone. Other sensors log readings.
    worded = in_channel(state.map(lambda cell: kind_of(cell) == "text" and _word(cell) not in _LOST))
    binary = in_channel(state.matches(r"[01]([.,]0+)?"))
    values = in_channel(state.map(lambda cell: kind_of(cell) in VALUES))
    switched = (worded > 0) | ((binary > 0) & (binary == values))
    if not switched.any():
        raise sheet.error(
            f"expected states such as ON and OFF in column {state}, found {listing(state.distinct[1])}. "
            'Name another with columns={"state": ...}, or pass kind="spikes" if each row is one event.'
        )
    on = _is_on(sheet, strict=switched | (state.cells == "")) & switched

    # A single ON without an OFF lasts to the end, if other sensors show that OFF is logged.
    endless = in_channel(~on) == 0
    allowed = int((switched & ~on).any())
    unclear = endless & (in_channel(on) > allowed)
    if options.hold is None and unclear.any():
        raise sheet.error(
            f"{channels[unclear][0]!r} is only ever ON. "
            "Pass hold=False if each row is one short event, or hold=True if it stays on.",
            unclear,
        )
    if len(left_out := channels[~switched].unique()):
        warn(f"{options.name}: left out {listing(left_out)}, which log no ON or OFF.")
        channels = channels.remove_categories(left_out)
    starts = times.values[0]
    ends = starts.copy()
    ends[switched] = _ends(pd.DataFrame({"time": starts, "channel": channels.codes, "on": on})[switched])
    if options.hold is False:
        ends[endless] = starts[endless]
    return paint(times, starts, ends, channels, on)


def _ends(log: pd.DataFrame) -> pd.Series:
    """When the state of each row ends, which is at the next row of its channel.

    The file's order settles an ON and an OFF at one instant. In a file out of order, they leave the state as it was.
    """

    def following(rows: pd.DataFrame) -> pd.Series:
        return rows.groupby("channel").time.shift(-1, fill_value=_FOREVER).reindex(log.index, fill_value=0)

    direction = 1 if log.time.iloc[0] <= log.time.iloc[-1] else -1
    for ends in map(following, (log[::direction], log[::-direction])):
        if (ends >= log.time).all():
            return ends
    is_instant = log.groupby(["channel", "time"]).on.transform("nunique") > 1
    return log.time.where(is_instant, following(log[~is_instant].sort_values("time")))


def _word(cell: str) -> str:
    """A state in lower case, with 1.0 written as 1."""
    return re.sub(r"^([01])[.,]0+$", r"\1", cell.strip().lower())


def _is_on(sheet: Sheet, strict: Any) -> np.ndarray:
    """Whether each row's state is ON. One of unknown meaning is refused in the `strict` rows, and ON in the others."""
    state = sheet.roles["state"]
    active = sheet.options.active
    meanings = _MEANINGS | dict.fromkeys(map(_word, active or ()), True)
    if "entity_id" in sheet.header:
        meanings[""] = False  # Home Assistant writes an empty state when it removes a sensor.
    unknown = strict & state.map(lambda cell: _word(cell) not in meanings)
    sheet.refuse(unknown & ~state.map(bool), "expected a state such as ON or OFF, found nothing.")
    if active is None:
        found = list(map(_word, pd.unique(state.cells[unknown])))
        sheet.ask(
            unknown,
            f"the states {listing(found, 30)} are not known, or are cut off. List those that mean ON in active=[...].",
        )
    return state.map(lambda cell: meanings.get(_word(cell), True)) & ~unknown


def _spikes(sheet: Sheet) -> Events:
    """Each row is one spike, or as many as its count."""
    options = sheet.options
    roles = sheet.roles
    times = read_times(sheet, roles["time"])
    for column in sheet.free("number") if "channel" in options.columns else sheet.free("number", "text"):
        is_known = column.is_named("note", "place", "index") or (sheet.header and not column.name)
        if not (options.kind or is_known) and column.varies:
            raise sheet.error(
                f"it is not clear what column {column} holds. "
                'Pass kind="spikes" or kind="table", or name its role, as in columns={"state": ...}.'
            )
    channels = _channels(sheet)
    counts = 1
    if count := roles.get("count"):
        counts = sheet.numbers([count])[0]
        count.require(counts == np.rint(counts).clip(0, 2**31), "a count of spikes")
    if not options.shape:
        names = tuple(channels.categories)
        return replace(count_spikes(times, channels.codes, (len(names),), counts), channels=names)
    size = math.prod(options.shape)
    numbers = np.array([int(name) if re.fullmatch(r"\d{1,9}", name) else size for name in channels.categories])
    cells = numbers[channels.codes]
    roles["channel"].require(cells < size, f"a channel's number below {size}, which shape= needs")
    return count_spikes(times, cells, options.shape, counts)


# The channels of a log or spike list.


def _channels(sheet: Sheet) -> pd.Categorical:
    """The channel of each row. The channels are sorted by name, or by value if all are whole numbers."""
    column = sheet.roles["channel"]
    column.require(
        column.matches(".+"), f"a channel's name, in column {column}. The row may be cut off, or a quote misplaced"
    )
    channels = _names(column)
    if "channel" not in sheet.options.columns:
        _refuse_odd_names(sheet, column, channels)
        for other in sheet.free("text", "number"):
            channels = _told_apart(channels, other, sheet)
    if channels.categories.str.fullmatch(r"-?\d{1,18}").all():
        return channels.reorder_categories(sorted(channels.categories, key=int))
    return channels


def _names(column: TextColumn) -> pd.Categorical:
    """The name in each cell. A word has its commonest spelling, whatever its case, and 2.0 is written 2."""
    codes, texts = column.distinct
    names = list(map(tidy, texts))
    if all(re.fullmatch(r"\d+([.,]0+|\.\d+[eE]\+0\d)?", name) for name in names):
        names = [name if name.isdigit() else f"{float(name.replace(',', '.')):.15g}" for name in names]
    ranked = sorted(zip(-np.bincount(codes), names, strict=True), key=lambda pair: (pair[0], not pair[1].isascii()))
    usual = {folded(name): name for _, name in reversed(ranked)}
    return pd.Categorical([usual[folded(name)] if len(name) > 1 else name for name in names])[codes]


def _told_apart(channels: pd.Categorical, other: TextColumn, sheet: Sheet) -> pd.Categorical:
    """The channels, with a name that the column `other` shows in several places split up, as in "Motion hall"."""
    is_place = other.is_named("place", "surely channel")
    is_activity = not sheet.header and other.position > sheet.roles.get("state", other).position  # As in CASAS.
    if not is_place and (other.kind == "number" or other.is_named("note") or is_activity):
        return channels
    places = pd.Series(_names(other))
    shared = places.groupby(channels.codes).transform("nunique") > 1
    if not shared.any():
        return channels
    if not is_place or (places[shared] == "").any():
        own = sheet.roles["channel"]
        raise sheet.error(
            f"{channels[shared][0]!r} has several values in column {other}. If they are different sensors, pass "
            f'columns={{"channel": [{own}, {other}]}}. If not, pass columns={{"channel": {own}}}.',
            shared,
        )
    return pd.Categorical(np.where(shared, pd.Series(channels).str.cat(places, " "), channels))


def _refuse_odd_names(sheet: Sheet, column: TextColumn, channels: pd.Categorical) -> None:
    """Refuse names that are likely to be mistakes. A user who names the column gets them as they are written."""
    names = set(channels.categories)
    may_be_columns = sheet.separator == SPACES and not sheet.header and column is sheet.columns[-1]
    first_words = Counter(name.split()[0] for name in names)
    for name in channels.unique():
        if may_be_columns and " " in name and first_words[name.split()[0]] > 1:
            raise sheet.error(
                f'{name!r} may be one name or several columns. Pass columns={{"channel": {column}}} for its first '
                "word, or a list of the positions to join.",
                channels == name,
            )
        has_twin = ({name.rstrip("."), name.lower()} - {name}) & names
        if has_twin or (MISSING.fullmatch(name) and any(map(str.isdigit, names))):
            raise sheet.error(
                f'{name!r} may be mistyped. Correct it, or pass columns={{"channel": {column}}} to take it as it is.',
                channels == name,
            )


# Tables.


def _table(sheet: Sheet) -> Events:
    """Each row is one step, and each column one channel, in the file's order."""
    options = sheet.options
    time = sheet.roles.get("time")
    if "channel" in options.columns:
        columns = sheet.chosen("channel")
    else:
        columns = [column for column in sheet.columns if column is not time and _is_channel(column, sheet)]
    if not columns:
        raise options.error("found no channels. Expected a column of names, or one of numbers for each channel.")
    names = tuple(tidy(column.name) for column in columns) if sheet.header else None
    if names and len(set(names)) < len(names):
        raise options.error(f"two columns are named {mode(names)!r}. Give each channel its own name.")
    values = sheet.numbers(columns, states=True).T
    if options.kind is None:
        _refuse_doubtful_table(sheet, columns, values)
    return timed_table(values, names, read_times(sheet, time)) if time else untimed_table(values, names, options)


def _is_channel(column: TextColumn, sheet: Sheet) -> bool:
    """Whether a column holds a channel, and not dates, remarks or the numbers of the rows."""
    cells = column.cells
    if column.kind in TIMES or (not column.name and column.is_empty):
        return False
    if not sheet.header:
        return True
    if column.name in ("", "Unnamed: 0"):
        first = int(cells[0] == "1")
        sheet.ask(
            cells != (first + np.arange(len(cells))).astype(str),
            f'column {column} has no name. Give it one, or pass columns={{"time": {column}}}.',
        )
        return False
    has_numbers = any(kind_of(cell) == "number" or _word(cell) in STATES for cell in cells)
    sheet.ask(
        not (has_numbers or column.is_named("note")),
        f'column {column} holds no numbers. List those to read: kind="table", columns={{"channel": [...]}}.',
    )
    return has_numbers


def may_be_events(values: np.ndarray) -> np.bool_ | bool:
    """Whether a single column rises, or up to four include one of whole numbers and one that looks like times."""
    rows, width = values.shape
    if width == 1:
        return _rising(values)[0]
    if width > min(4, rows + 1):
        return False
    whole = _whole(values)
    varied = pd.DataFrame(values).nunique() > max(1, rows / 2)
    like_times = _rising(values) | (varied & (~whole | (values.max(axis=0) > 99)))
    return whole.any() and like_times.any()


def _rising(values: np.ndarray) -> np.ndarray:
    """Which columns never fall, and rise more than once."""
    earlier = values[:-1]
    later = values[1:]
    return (later >= earlier).all(axis=0) & ((later > earlier).sum(axis=0) > 1)


def _whole(values: np.ndarray) -> np.ndarray:
    """Which columns hold only whole numbers from 0."""
    return (values % 1 == 0).all(axis=0) & (values.min(axis=0) >= 0)


def _refuse_doubtful_table(sheet: Sheet, columns: list[TextColumn], values: np.ndarray) -> None:
    """Refuse a table that may be a list of events, or in which a channel may be the time or the number of the row."""
    is_timed = "time" in sheet.roles
    if not (sheet.header or sheet.options.columns):
        if len(columns) == 2 or (is_timed and len(columns) == 1):  # Such a column may number the channels.
            sheet.ask((_whole(values) & (values.max(axis=0) > 1)).any(), TABLE_OR_EVENTS)
        sheet.ask(not is_timed and may_be_events(values), TABLE_OR_EVENTS)
    for column in compress(columns, _rising(values)):
        sheet.ask(
            not is_timed or column.is_named("index"),
            f'column {column} rises like a time. If it is one, pass columns={{"time": ...}}. '
            'If not, pass kind="table", and columns={"channel": [...]} to read only some columns.',
        )
