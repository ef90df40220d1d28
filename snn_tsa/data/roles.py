"""Work out what kind of file a sheet is, and which column plays which role."""

from collections import Counter

import numpy as np

from snn_tsa.data import headers, values
from snn_tsa.data.cells import STATES, listing
from snn_tsa.data.options import Options
from snn_tsa.data.sheets import Sheet
from snn_tsa.errors import warn

Roles = dict[str, int]
_NEEDS = {
    "intervals": ("time", "end", "channel"),
    "states": ("time", "channel", "state"),
    "spikes": ("time", "channel"),
    "table": (),
}


def assign(sheet: Sheet, options: Options) -> tuple[str, Roles]:
    """The kind, and the column of each role. An interval's start has the role "time"."""
    roles = {
        "time" if role == "start" else role: _position(sheet, column, options)
        for role, column in options.columns.items()
    }
    _find_times(sheet, roles, options)
    if options.kind != "table":
        _find_channel_and_state(sheet, roles, options)
    kind = options.kind or _kind(sheet, roles, options)
    if not sheet.names:
        _by_position(sheet, kind, roles)
    if kind == "spikes" and "time" in roles and len(rest := _free(sheet, roles)) == 1:
        roles.setdefault("channel", rest[0])
    for role in _NEEDS[kind]:
        if role not in roles and not (role == "end" and "duration" in roles):
            raise options.error(
                f"found no {role} column among {listing(sheet.names or range(len(sheet.columns)))}. "
                f'Name it with columns={{"{role}": ...}}, or pass kind=.',
                sheet.lines[0],
            )
    return kind, roles if kind != "table" else {role: roles[role] for role in roles.keys() & {"time"}}


def _position(sheet: Sheet, column: str | int, options: Options) -> int:
    names = [name.casefold() for name in sheet.names or []]
    if isinstance(column, str) and column.strip().casefold() in names:
        return names.index(column.strip().casefold())
    if isinstance(column, int) and 0 <= column < len(sheet.columns):
        return column
    known = listing(sheet.names or range(len(sheet.columns)), 20)
    raise options.error(f"columns= asks for {column!r}, but the columns are {known}.")


def _free(sheet: Sheet, roles: Roles, kinds: tuple[str, ...] = ("text", "number")) -> list[int]:
    return [i for i, kind in enumerate(sheet.kinds) if kind in kinds and i not in roles.values()]


def _named(sheet: Sheet, role: str, among: list[int]) -> list[int]:
    """The columns whose names fit a role, best first."""
    ranks = {i: rank for i in among if (rank := headers.rank(sheet.name(i), role)) is not None}
    return sorted(ranks, key=ranks.__getitem__)


def _find_times(sheet: Sheet, roles: Roles, options: Options) -> None:
    lengths = _named(sheet, "duration", _free(sheet, roles, ("number", "clock")))
    clocks = [i for i in _free(sheet, roles, ("stamp", "clock")) if i not in lengths]
    dated = clocks or _free(sheet, roles, ("date",))
    candidates = dated or _free(sheet, roles, ("number", ""))
    for role, name in (("time", "start"), ("time", "time"), ("end", "end")):
        if (options.kind == "table" and name != "time") or (name == "end" and "duration" in roles):
            continue
        if found := _named(sheet, name, [i for i in candidates if i not in roles.values()]):
            roles.setdefault(role, found[0])
    rest = [i for i in dated if i not in roles.values()]
    if "time" not in roles and rest:
        roles["time"] = rest.pop(0)
    if roles.keys() & {"end", "duration"}:
        return
    if rest:
        plain = headers.rank(sheet.name(rest[0]), "time") is not None
        if not plain or sheet.name(rest[0]) == sheet.name(roles["time"]) or options.kind == "intervals":
            roles["end"] = rest[0]
    if "end" not in roles and lengths:
        roles["duration"] = lengths[0]
    if "end" not in roles and (blank := _named(sheet, "end", _free(sheet, roles, ("", "text", "number")))):
        roles["end"] = blank[0]


def _holds_states(cells: np.ndarray) -> bool:
    """Whether most of a column's words, leaving numbers aside, are states."""
    counts = Counter(cells[:: len(cells) // 5000 | 1].tolist())
    words = {text: count for text, count in counts.items() if any(map(str.isalpha, text))}
    states = sum(count for text, count in words.items() if text.strip().lower() in STATES)
    return 2 * states >= max(1, sum(words.values()))


def _find_channel_and_state(sheet: Sheet, roles: Roles, options: Options) -> None:
    if sheet.names is None and set(sheet.kinds) == {"number"}:
        return
    switches = [i for i in _free(sheet, roles) if _holds_states(sheet.columns[i])]
    if "channel" not in roles:
        if not (candidates := _channel_columns(sheet, roles, switches, options)):
            return
        if len(candidates) > 1:
            warn(
                f"{options.name}: took the channels from column {sheet.label(candidates[0])}. "
                f'For another, pass columns={{"channel": {sheet.label(candidates[1])}}}.'
            )
        roles["channel"] = candidates[0]
    rest = _free(sheet, roles, ("text", "number", ""))
    switches, named = [i for i in switches if i in rest], _named(sheet, "state", rest)
    third = [i for i in rest if i == roles["channel"] + 1 and not sheet.names and roles.keys() == {"time", "channel"}]
    if states := [i for i in named if i in switches] or switches or named or third:
        roles.setdefault("state", states[0])
    if counts := _named(sheet, "count", rest):
        roles.setdefault("count", counts[0])


def _channel_columns(sheet: Sheet, roles: Roles, switches: list[int], options: Options) -> list[int]:
    """The columns that may name the channels, likeliest first."""
    free = _free(sheet, roles, ("text", "number", ""))
    if sure := [i for i in _named(sheet, "channel", free) if headers.is_sure_channel(sheet.name(i))]:
        return sure[:1]
    aside = {*switches, *_named(sheet, "state", free), *_named(sheet, "note", free)}
    others = [i for i in _free(sheet, roles) if i not in aside and (sheet.name(i) or not sheet.names)]
    texts = [i for i in others if sheet.kinds[i] == "text"]
    named = _named(sheet, "channel", [i for i in free if i not in switches])
    if texts:  # Beside a column of names, one of numbers called "id" counts the rows.
        named = [i for i in named if sheet.kinds[i] == "text" or sheet.name(i).lower() not in ("id", "i")]
    candidates = named or [i for i in texts if not switches or i < switches[0]] or texts
    is_log = options.kind or "end" in roles or "duration" in roles or switches
    numbers = [i for i in others if sheet.kinds[i] == "number" and i not in candidates[:1]]
    if candidates and sheet.names and not is_log and len(numbers) > 1:
        label = sheet.label(candidates[0])
        raise options.error(
            f'column {label} may name the channels or not. Pass columns={{"channel": {label}}}, or kind="table".',
            sheet.lines[0],
        )
    return candidates or (others[:1] if ("end" in roles or switches) and not sheet.names else [])


def _kind(sheet: Sheet, roles: Roles, options: Options) -> str:
    if "channel" not in roles:
        return _numbers_only(sheet, roles, options)
    if "count" in options.columns:
        return "spikes"
    if roles.keys() & {"end", "duration"}:
        # ON and OFF outweigh a second time that is not called an end, such as when a row was stored.
        named = "end" in roles and headers.rank(sheet.name(roles["end"]), "end") is not None
        switched = "state" in roles and _holds_states(sheet.columns[roles["state"]])
        chosen = options.columns.keys() & {"end", "duration"}
        return "states" if switched and sheet.names and not (named or chosen) else "intervals"
    if "time" not in roles and not sheet.names and len(numbers := _free(sheet, roles, ("number",))) > 1:
        if numbers[1] < roles["channel"]:
            return "intervals"
        raise options.error("without a header, this may be a log of several kinds. Pass kind=.", sheet.lines[0])
    if "state" in roles and any(cell.strip() != "1" for cell in sheet.columns[roles["state"]]):
        return "states"
    return "spikes"


def _numbers_only(sheet: Sheet, roles: Roles, options: Options) -> str:
    """A table, unless a column without a known name looks like time."""
    if "end" in roles and "time" in roles:
        return "intervals"
    if "time" in roles and not sheet.names and not options.columns and len(rest := _free(sheet, roles)) in (1, 2):
        cells = {cell.strip() for cell in sheet.columns[rest[0]]}
        if all(map(str.isdigit, cells)) and not cells <= {"0", "1"}:
            message = (
                f'column {rest[0]} may number the channels. Pass columns={{"channel": {rest[0]}}}, or kind="table".'
            )
            raise options.error(message, sheet.lines[0])
    if "time" in roles or set(sheet.kinds) != {"number"} or len(sheet.columns) == 1:
        return "table"
    named = [i for i in range(len(sheet.columns)) if sheet.name(i) or not sheet.names]
    numbers = values.numbers(sheet, named[:2], options)
    pair = len(named) == 2 and not sheet.names and not np.isin(numbers, (0, 1)).all()
    whole = ((numbers % 1 == 0) & (numbers >= 0)).all(axis=0)
    if pair and whole.sum() == 1 and numbers[:, whole].max() > 1:
        roles["time"], roles["channel"] = int(whole.argmin()), int(whole.argmax())
        warn(f'{options.name}: took it for a list of spike times and channels. If it is not, pass kind="table".')
        return "spikes"
    rises = np.diff(numbers[:, 0])
    rising = (rises >= 0).all() and np.count_nonzero(rises) > 1
    if (pair and whole.any()) or (rising and not sheet.names):
        raise options.error(
            'without a header, the first column may be time or a channel. Pass kind="spikes" for times and '
            'channels, or kind="table", with columns={"time": 0} if it is time.',
            sheet.lines[0],
        )
    if rising:
        warn(
            f"{options.name}: took the rising column {sheet.label(named[0])} as a channel. "
            f'Pass columns={{"time": {sheet.label(named[0])}}} if it is time, or kind="table" if not.'
        )
    return "table"


def _by_position(sheet: Sheet, kind: str, roles: Roles) -> None:
    """Without a header, the roles that are left go to the columns that are left, from the left."""
    for role in _NEEDS[kind]:
        free = _free(sheet, roles, ("number",) if role in ("time", "end") else ("text", "number"))
        if free:
            roles.setdefault(role, free[0])
