"""Read one recording or log, whatever its kind."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from snn_tsa.data import arrays, cameras, files, headers, logs, roles, sheets, tables, values
from snn_tsa.data.events import Events
from snn_tsa.data.options import Moment, Options
from snn_tsa.errors import InputError

_READERS = {
    "intervals": logs.interval_log,
    "states": logs.state_log,
    "spikes": logs.spike_list,
    "table": tables.table,
}


def read_events(
    path: str | PathLike | np.ndarray,
    *,
    step: float | None = None,
    start: Moment = None,
    end: Moment = None,
    kind: str | None = None,
    columns: Mapping[str, str | int] | None = None,
    time_unit: str | None = None,
    dayfirst: bool | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    shape: tuple[int, ...] | None = None,
    item: str | int | None = None,
) -> Events:
    """Read a sensor log, spike list, table or event recording as spikes [time, ...].

    The options from `kind` on settle what a file leaves open, and a message names the one that is needed.

    Args:
        path: A text, .xlsx, .npy, .npz, N-MNIST .bin or SHD .h5 file; or an array, such as Tonic's events.
        step: Seconds in a step: 1 by default, or the spacing of a table's own time column.
        start: Where the span `[start, end)` begins, as a datetime or ISO text if the file has dates, else in seconds.
        end: Where it ends. By default the span holds every event.
        kind: "intervals", "states" (ON/OFF), "spikes" or "table".
        columns: A name or position from 0 for any of "time", "start", "end", "duration", "channel",
            "state" and "count".
        time_unit: Of times that are numbers: "ns", "us", "ms", "s", "min", "h", "step" or "excel".
        dayfirst: Whether 01/02/2024 is in February.
        decimal: "." or ",".
        encoding: Of a text file.
        shape: Of one frame, such as (2, height, width) or (channels,), where channels are numbered.
        item: The sheet, array or recording, in a file that holds several.
    """
    if not isinstance(path, str | PathLike | np.ndarray):
        raise InputError(f"path must be a file name or a NumPy array, not {type(path).__name__}.")
    name = "The array" if isinstance(path, np.ndarray) else str(path)
    item = int(item) if isinstance(item, np.integer) else item
    options = Options(name, step, start, end, kind, columns or {}, time_unit, dayfirst, decimal, encoding, shape, item)
    if isinstance(path, np.ndarray):
        return _from_arrays({"": path}, options)
    file = Path(path).expanduser()
    match file.suffix.lower():
        case ".bin":
            with files.opening(options, "an N-MNIST file"):
                raw = file.read_bytes()
            return cameras.from_bytes(raw, options)
        case ".h5" | ".hdf5":
            return arrays.heidelberg(file, options)
        case ".npy" | ".npz":
            return _from_arrays(arrays.load(file, options), options)
        case ".xlsx" | ".xlsm":
            return _from_sheet(sheets.parse(files.workbook(file, options), options, ","), options)
        case ".xls" | ".ods" | ".mat" | ".zip" | ".gz" | ".parquet" | ".pkl" | ".pt" | ".aedat" | ".aedat4":
            raise options.error("expected a text, .xlsx, .npy, .npz, .bin or .h5 file. Save it as one of those.")
        case _:
            return _from_sheet(sheets.parse(files.text(file, options), options), options)


def _from_arrays(named: dict[str, np.ndarray], options: Options) -> Events:
    result = arrays.read(named, options)
    return result if isinstance(result, Events) else _from_sheet(sheets.parse(result, options, ","), options)


def _from_sheet(sheet: sheets.Sheet, options: Options) -> Events:
    if options.kind is None and (fields := _camera_columns(sheet)):
        unit = options.time_unit or headers.unit_of(sheet.name(fields["t"]))
        if unit is None:
            raise options.error('these are camera events. Pass time_unit=, such as "us" or "s".', sheet.lines[0])
        numbers = values.numbers(sheet, list(fields.values()), options, states=True).T
        return cameras.from_fields(dict(zip(fields, numbers, strict=True)), replace(options, time_unit=unit))
    kind, columns = roles.assign(sheet, options)
    if options.shape and kind != "spikes":
        raise options.error(f"shape= is for lists of events, and this file was read as kind={kind!r}.")
    return _READERS[kind](sheet, columns, options)


def _camera_columns(sheet: sheets.Sheet) -> dict[str, int] | None:
    names = ["t" if "time" in headers.roles_of(name) else cameras.field_of(name) for name in sheet.names or []]
    return {name: i for i, name in enumerate(names)} if sorted(names) == ["p", "t", "x", "y"] else None
