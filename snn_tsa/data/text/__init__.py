"""Logs, spike lists and tables that come as text.

`sheets` splits the text into columns, `roles` says which column is which, and `logs` or `tables` makes the spikes.
"""

from dataclasses import replace

from snn_tsa.data import sensors
from snn_tsa.data.events import Events
from snn_tsa.data.options import Options
from snn_tsa.data.text import headers, logs, numbers, sheets, tables
from snn_tsa.data.text.roles import Roles

_READERS = {"intervals": logs.intervals, "states": logs.states, "spikes": logs.spikes, "table": tables.table}


def read(text: str, options: Options, separator: str | None = None) -> Events:
    sheet = sheets.parse(text, options, separator)
    names = ["t" if "time" in headers.roles_of(name) else sensors.field_of(name) for name in sheet.names or []]
    used = sorted(name for name in names if name and not headers.roles_of(name) & {"note", "index"})
    if options.columns.keys() & {"x", "y", "polarity"} or (options.kind is None and used == ["p", "t", "x", "y"]):
        fields = {name: i for i, name in enumerate(names) if name in ("t", "x", "y", "p")}
        fields |= {sensors.field_of(role): sheet.chosen(role, options)[0] for role in options.columns}
        if not {"t", "x"} <= fields.keys() or not (
            unit := options.time_unit or headers.unit_of(sheet.name(fields["t"]))
        ):
            message = 'these are camera events. They need columns for time and x, and time_unit=, such as "us" or "s".'
            raise options.error(message, sheet.lines[0])
        found = {name: numbers.read(sheet, [column], options, states=True)[0] for name, column in fields.items()}
        return sensors.from_fields(found, replace(options, time_unit=unit))
    roles = Roles(sheet, options)
    if options.shape and roles.kind != "spikes":
        raise options.error(
            f'shape= is for events, and this was read as {roles.kind}. Pass kind="spikes", or columns={{"x": ...}}.'
        )
    return _READERS[roles.kind](roles.sheet, roles, options)
