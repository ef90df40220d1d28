"""Tables as text: one row a step, and one column a channel, in the file's order."""

from collections import Counter
from dataclasses import replace

import numpy as np

from snn_tsa.data import frames
from snn_tsa.data.events import Events, tidy
from snn_tsa.data.options import Options
from snn_tsa.data.text import headers, numbers, times
from snn_tsa.data.text.cells import STATES, TIMES, kind_of
from snn_tsa.data.text.roles import Roles
from snn_tsa.data.text.sheets import Sheet

TABLE_OR_EVENTS = (
    'this may be a table or a list of events. Pass kind="table", or name the columns of one event a row: '
    'columns={"time": 0, "channel": 1}, or for a camera columns={"x": 0, "y": 1, "time": 2, "polarity": 3}. '
    "Spike times alone need their neurons beside them, as in numpy.savez(path, spike_times=..., spike_clusters=...)."
)


def table(sheet: Sheet, roles: Roles, options: Options) -> Events:
    if "channel" in options.columns:
        columns = sheet.chosen("channel", options)
    else:
        columns = [i for i in range(len(sheet.columns)) if i != roles.get("time") and _is_channel(sheet, i, options)]
    if not columns:
        raise options.error("found no channels. Expected a column of names, or one of numbers for each channel.")
    names = tuple(tidy(sheet.name(i)) for i in columns) if sheet.names else None
    if names and (most := Counter(names).most_common(1)[0])[1] > 1:
        raise options.error(f"two columns are named {most[0]!r}. Give each channel its own name.")
    values = numbers.read(sheet, columns, options, states=True).T
    if options.kind is None:
        _check_channels(sheet, columns, values, roles, options)
    if "time" not in roles:
        return frames.untimed(values, names, options)
    (moments,), axis = times.read(sheet, [roles["time"]], options)
    return frames.timed(values, names, moments, replace(axis, origin=None), sheet.lines, options)


def _is_channel(sheet: Sheet, column: int, options: Options) -> bool:
    """Whether a column holds a channel, and not dates, remarks or the numbers of the rows."""
    cells, name = sheet.columns[column], sheet.name(column)
    if sheet.kinds[column] in TIMES or not (name or any(map(str.strip, cells))):
        return False
    if not sheet.names:
        return True
    if name in ("", "Unnamed: 0"):
        if any(list(cells) == [str(i + first) for i in range(len(cells))] for first in (0, 1)):
            return False
        fault = f'column {column} has no name. Give it one, or pass columns={{"time": {column}}}.'
    elif any(kind_of(cell) == "number" or cell.strip().lower() in STATES for cell in cells):
        return True
    elif "note" in headers.roles_of(name):
        return False
    else:
        fault = f'column {name!r} holds no numbers. List those to read: kind="table", columns={{"channel": [...]}}.'
    raise options.error(fault, sheet.lines[0])


def may_be_events(values: np.ndarray) -> bool:
    """Whether a single column rises, or up to four include one of whole numbers and one that looks like times."""
    if values.shape[1] == 1:
        return _rising(values)[0]
    if values.shape[1] > min(4, len(values) + 1):
        return False
    whole = ((values % 1 == 0) & (values >= 0)).all(axis=0)
    varied = np.array([len(np.unique(column)) > max(1, len(values) / 2) for column in values.T])
    return bool(whole.any() and (_rising(values) | (varied & (~whole | (values.max(axis=0) > 99)))).any())


def _rising(values: np.ndarray) -> np.ndarray:
    return (values[1:] >= values[:-1]).all(axis=0) & ((values[1:] > values[:-1]).sum(axis=0) > 1)


def _check_channels(sheet: Sheet, columns: list[int], values: np.ndarray, roles: Roles, options: Options) -> None:
    """Refuse a table that may be a list of events, or in which a channel may be the time or the number of the row."""
    numbered = ((values % 1 == 0) & (values >= 0)).all(axis=0) & (values.max(axis=0) > 1)
    is_pair = len(columns) in ((1, 2) if "time" in roles else (2,)) and numbered.any()
    if not (sheet.names or options.columns) and (is_pair or ("time" not in roles and may_be_events(values))):
        raise options.error(TABLE_OR_EVENTS, sheet.lines[0])
    rises = {columns[i]: np.diff(values[:, i]) for i in np.flatnonzero(_rising(values))}
    untimed = "time" not in roles and (len(rises) < len(columns) or len(columns) <= 2)
    for column, rise in rises.items():
        if roles.named("index", [column]) or (untimed and (column == columns[0] or np.ptp(rise) < rise.mean() / 5)):
            raise options.error(
                f'column {sheet.label(column)} rises like a time. If it is one, pass columns={{"time": ...}}. '
                'If not, pass kind="table", and columns={"channel": [...]} to read only some columns.',
                sheet.lines[0],
            )
