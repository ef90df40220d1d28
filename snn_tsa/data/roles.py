"""Work out which column of a sheet plays which role, and so what kind of file it is."""

from collections import Counter
from collections.abc import Iterable
from functools import reduce

from snn_tsa.data.columns import STATES, Sheet, TextColumn, name_rank
from snn_tsa.data.read_options import listing

_NEEDS = {"intervals": "time end channel", "states": "time channel state", "spikes": "time channel", "table": ""}
_MEASURED = "sensor input activity device event label location".split()  # Such a column may name things or read them.


def assign_roles(sheet: Sheet) -> str:
    """Fill in `sheet.roles`, and give the kind of file. An interval's start has the role "time"."""
    options = sheet.options
    roles = sheet.roles
    chosen = {role: sheet.chosen(role) for role in options.columns if (role, options.kind) != ("channel", "table")}
    for role, parts in chosen.items():
        column = roles["time" if role == "start" else role] = reduce(TextColumn.joined, parts)
        if len(parts) > 1:
            sheet.columns = [other for other in sheet.columns if other not in parts] + [column]
    _find_times(sheet)
    if options.kind != "table" and (sheet.header or any(column.kind != "number" for column in sheet.columns)):
        _find_channel_and_state(sheet)
    kind = options.kind or _kind_of_file(sheet)

    # Without a header, the roles that are left go to the columns that are left. So does a spike list's last column.
    for role in _NEEDS[kind].split():
        if role in roles or (role == "end" and "duration" in roles):
            continue
        free = sheet.free("number") if role in ("time", "end") else sheet.free("text", "number")
        is_last_left = kind == "spikes" and role == "channel" and len(free) == 1
        if not free or (sheet.header and not is_last_left):
            raise sheet.error(
                f'found no {role} column among {listing(sheet.columns)}. Pass columns={{"{role}": ...}}, or kind=. '
                "Times must stand alone in their cells, with any unit in the header."
            )
        roles[role] = free[0]
    return kind


def _named(role: str, columns: Iterable[TextColumn]) -> list[TextColumn]:
    """The columns whose names fit a role, best first."""
    fitting = [column for column in columns if column.is_named(role)]
    return sorted(fitting, key=lambda column: -name_rank(column.name, role))


def _take(sheet: Sheet, role: str, columns: Iterable[TextColumn]) -> None:
    """Give a role that has no column to the first of these that has no role."""
    for column in columns:
        if column not in sheet.roles.values():
            sheet.roles.setdefault(role, column)


def _find_times(sheet: Sheet) -> None:
    """Find the time or start, and maybe an end or a duration. Clock times go before dates, and those before numbers."""
    roles = sheet.roles
    kind = sheet.options.kind
    timed = [column for column in sheet.free("stamp", "clock") if not column.is_named("duration", "state")]
    timed = timed or sheet.free("date")
    candidates = timed or sheet.free("number", "")
    if kind != "table":
        _take(sheet, "time", _named("start", candidates))
    _take(sheet, "time", _named("time", candidates) + sorted(timed, key=lambda column: column.is_named("end")))
    time = roles.get("time")
    if not time or "duration" in roles or kind == "table":
        return

    later = [column for column in timed if column.kind != "date" or time.kind == "date"]
    ends = _named("end", candidates) + later + _named("end", sheet.free("", "text", "number"))
    # An offset is an end only beside a start: NEST's is part of a step.
    _take(sheet, "end", [end for end in ends if time.is_named("start") or "offset" not in end.plain_name])
    _take(sheet, "duration", _named("duration", sheet.free("number", "clock", "text")))


def _find_channel_and_state(sheet: Sheet) -> None:
    """Find the column that names the channels, and beside it maybe a state and a count."""
    roles = sheet.roles
    switches = list(filter(_holds_states, sheet.free("text", "number")))
    if "channel" not in roles:
        _take(sheet, "channel", _channel_columns(sheet, switches))
    if "channel" not in roles:
        return
    rest = sheet.free("text", "number", "stamp", "")
    _take(sheet, "state", _named("state", switches) + switches + _named("state", rest))
    _take(sheet, "count", _named("count", rest))
    if not sheet.header and len(roles) == 2 and "time" in roles:  # The state follows the channel.
        following = sheet.free("number") if "channel" in sheet.options.columns else sheet.free("number", "text")
        _take(sheet, "state", [column for column in following if column.position == roles["channel"].position + 1])


def _channel_columns(sheet: Sheet, switches: list[TextColumn]) -> list[TextColumn]:
    """The columns that may name the channels, likeliest first. A table has none."""
    roles = sheet.roles
    is_log = sheet.options.kind or switches or roles.keys() & {"end", "duration"}
    free = [c for c in sheet.free("text", "number", "") if (c.name or not sheet.header) and c not in switches]
    plain = [column for column in free if not column.is_named("state", "note")]
    texts = [column for column in plain if column.kind == "text"]
    numbers = [column for column in plain if column.kind == "number"]
    if not sheet.header:
        return texts or (numbers if "end" in roles or switches else [])

    named = _named("channel", free)
    is_alone = len(named) == 1 and all(column.is_named("channel", "note") for column in free)
    if is_alone and not is_log and (only := named[0]).kind == "number":
        if "time" not in roles:
            return []
        sheet.ask(
            only.plain_name in _MEASURED or only.matches(r".*[.,]\d*[1-9]\d*").any(),
            f'column {only} may hold readings or number the channels. Pass kind="table" or kind="spikes".',
        )
    if _named("surely channel", named):
        return named
    if texts:  # Beside a column of names, one of numbers called "id" counts the rows.
        named = [column for column in named if column.kind == "text" or not column.is_named("index")]
    found = named or texts
    found = [column for column in found if not column.is_named("place")] or found[:1]  # Places only tell names apart.
    if len(found) > 1 or (found and not is_log and len(set(numbers) - set(found)) > 1):
        labels = " or ".join(map(str, found))
        raise sheet.error(f'column {labels} may name the channels. Pass columns={{"channel": ...}}, or kind="table".')
    return found


def _holds_states(column: TextColumn) -> bool:
    """Whether most of a column's words, leaving numbers aside, are states."""
    stride = len(column.cells) // 5000 | 1  # It is odd, so that rows that take turns are both seen.
    counts = Counter(column.cells[::stride])
    words = [cell for cell in counts if any(map(str.isalpha, cell))]
    states = sum(counts[word] for word in words if word.strip().lower() in STATES)
    return 2 * states >= max(1, sum(counts[word] for word in words))


def _kind_of_file(sheet: Sheet) -> str:
    """The kind of file that has the roles which were found."""
    roles = sheet.roles
    chosen = sheet.options.columns
    if "channel" not in roles:
        return "intervals" if "end" in roles else "table"
    if "count" in chosen:
        return "spikes"
    end = roles.get("end") or roles.get("duration")
    state = roles.get("state")
    if end:
        if chosen.keys() & {"end", "duration"} or not sheet.header or end.is_named("end"):
            return "intervals"
        if state and _holds_states(state):
            return "states"  # The second time is when the row was stored, or the like.
        sheet.ask("end" in roles, f'column {end} may hold ends. Pass kind="intervals", kind="states" or kind="spikes".')
        return "intervals"
    if "time" not in roles and not sheet.header and len(sheet.free("number")) > 1:
        raise sheet.error("without a header, this may be a log of several kinds. Pass kind=.")
    return "states" if state and any(cell.strip() != "1" for cell in state.cells) else "spikes"
