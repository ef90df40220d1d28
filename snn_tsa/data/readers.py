"""`read_events`, which opens a file by its kind: text, a workbook, NumPy's arrays or an event sensor's recording."""

import csv
import io
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime, time, timedelta, tzinfo
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from snn_tsa.data.binning import untimed_table
from snn_tsa.data.columns import VALUES, kind_of
from snn_tsa.data.events import Events, tidy
from snn_tsa.data.logs import TABLE_OR_EVENTS, may_be_events, read_log
from snn_tsa.data.read_options import ColumnChoices, Moment, ReadOptions
from snn_tsa.data.sensors import FIELDS, count_events, field_of, read_heidelberg, read_nmnist
from snn_tsa.data.sheets import check_size, read_sheet, text_of
from snn_tsa.errors import check_cells
from snn_tsa.files import FileName, as_path
from snn_tsa.values.arguments import as_array
from snn_tsa.values.network.operations import Shape


def read_events(
    path: FileName | np.ndarray,
    *,
    step: float | None = None,
    start: Moment = None,
    end: Moment = None,
    kind: str | None = None,
    columns: ColumnChoices | None = None,
    time_unit: str | float | None = None,
    dayfirst: bool | None = None,
    yearfirst: bool = False,
    clock: str | None = None,
    timezone: str | tzinfo | None = None,
    decimal: str | None = None,
    active: Collection[str] | None = None,
    hold: bool | None = None,
    skip: Collection[int] = (),
    encoding: str = "utf-8-sig",
    shape: Shape | None = None,
    item: str | int | None = None,
) -> Events:
    """Read a sensor log, spike list, table or event recording as spikes [time, ...].

    The options from `kind` on settle what a file leaves open, and a message names the one that is needed.

    Args:
        path: A text, .xlsx, .npy, .npz, N-MNIST .bin or SHD .h5 file; or an array, such as Tonic's events.
        step: Seconds in a step. A log has steps of 1 s by default, and a table those of its own time column.
        start: Where the span `[start, end)` begins, as a datetime or ISO text if the file has dates, else in seconds.
        end: Where it ends. By default the span holds every event.
        kind: "intervals", "states" (ON/OFF), "spikes" or "table".
        columns: A name or position from 0 for any of "time", "start", "end", "duration", "channel", "state",
            "count", "x", "y" and "polarity". A list of columns is joined. In a table, "channel" lists those to read.
        time_unit: Of times that are numbers: "ns", "us", "ms", "s", "min", "h", "step", "excel", or the seconds in
            one unit, such as 1 / 30000 for the samples of a spike sorter.
        dayfirst: Whether 01/02/2024 is in February.
        yearfirst: Whether 24/01/15 is in 2024.
        clock: Whether 00:40 without a date is "hh:mm" or "mm:ss".
        timezone: Where the clock was, such as "Europe/Berlin". Times are then right when the clocks change.
        decimal: "." or ",".
        active: The states that count as ON, beside the usual ones. Any other unknown state then counts as OFF.
        hold: Whether a row lasts until the next one, as a reading does, or counts once, as a spike does.
        skip: Lines to leave out, counted from 1.
        encoding: Of a text file.
        shape: Of one frame, such as (2, height, width) or (channels,), where channels are numbered.
        item: The sheet, array or recording, in a file that holds several.
    """
    columns = columns or {}
    options = ReadOptions(**locals())
    if isinstance(path, np.ndarray):
        return _from_arrays({"": path}, options)
    file = as_path(path)
    match file.suffix.lower():
        case ".bin":
            return read_nmnist(file, options)
        case ".h5" | ".hdf5":
            return read_heidelberg(file, options)
        case ".npy" | ".npz":
            return _from_arrays(_arrays_in(file, options), options)
        case ".xlsx" | ".xlsm":
            return _from_text(_workbook_as_text(file, options), options, ",")
    return _from_text(text_of(file, options), options)


def _from_text(text: str, options: ReadOptions, separator: str | None = None) -> Events:
    """The spikes in a text. It holds a camera's events if its columns are t, x, y and p, or `columns=` says so."""
    sheet = read_sheet(text, options, separator)
    used = [column for column in sheet.columns if column.name and not column.is_named("note", "index")]
    fields = {}
    for column in used:
        field = "t" if column.is_named("time") else field_of(column.name)
        if field in FIELDS:
            fields[field] = column
    looks_like_camera = not options.kind and len(used) == len(fields) == 4
    if not (looks_like_camera or options.columns.keys() & {"x", "y", "polarity"}):
        return read_log(sheet)
    fields |= {field_of(role): sheet.chosen(role)[0] for role in options.columns}
    if not (fields.keys() >= {"t", "x"} and (unit := options.time_unit or fields["t"].unit)):
        raise sheet.error('these are camera events. They need columns for time and x, and time_unit=, such as "us".')
    values = {name: sheet.numbers([column], states=True)[0] for name, column in fields.items()}
    return count_events(values, replace(options, time_unit=unit))


# NumPy's arrays.


def _arrays_in(path: Path, options: ReadOptions) -> dict[str, np.ndarray]:
    """The arrays in an .npy or .npz file. Their size is checked first, and nothing is unpickled."""
    with options.opening("a NumPy file without Python objects"):
        if path.suffix.lower() == ".npy":
            mapped = np.lib.format.open_memmap(path, "r")
            check_cells(mapped.size, options.name)
            return {"": mapped}
        with path.open("rb") as file, np.load(file) as archive:
            check_cells(sum(member.file_size for member in archive.zip.infolist()) / 8, options.name)
            return {name: np.asarray(archive[name]) for name in archive}


def _from_arrays(arrays: dict[str, np.ndarray], options: ReadOptions) -> Events:
    """One array as a table, unless it has fields, or there are several that are the columns of a log."""
    names = None
    if "channels" in arrays and arrays["channels"].dtype.kind == "U" and any(a.ndim > 1 for a in arrays.values()):
        names = tuple(map(tidy, arrays.pop("channels").ravel().tolist()))
    lengths = {length for array in arrays.values() for length in (array.size, *array.shape[:1])}
    if options.item is None and len(arrays) > 1 and len(lengths) == 1:
        return _from_fields({name: array.ravel() for name, array in arrays.items()}, options)
    array = arrays[options.choose(list(arrays), "arrays")]
    if array.dtype.names and array.ndim == 1:
        return _from_fields({name: array[name] for name in array.dtype.names}, options)
    if not array.ndim:
        raise options.error("expected an array [time, ...], found a single value.")
    table = as_array(array[:, None] if array.ndim == 1 else array, options.name)
    if names and (table.shape[1:] != (len(names),) or len(set(names)) < len(names)):
        raise options.error(f"expected one name in 'channels' for each column of an array of shape {table.shape}.")
    if table.ndim == 2:
        if options.columns or options.kind not in (None, "table"):
            return _from_frame(pd.DataFrame(table), names or False, options)
        if not (options.kind or names) and may_be_events(table.T if table.shape[1] > 4 else table):
            raise options.error(TABLE_OR_EVENTS)
    return untimed_table(table, names, options)


def _from_fields(fields: dict[str, np.ndarray], options: ReadOptions) -> Events:
    """Arrays with a value for each event, as a sensor's events if they have a time and an x, or else as a log."""
    camera = {field_of(name): field for name, field in fields.items()}
    if camera.keys() >= set("tx") and len(camera) == len(fields) and not (options.kind or options.columns):
        return count_events(camera, options)
    with options.opening("one value in each field"):
        frame = pd.DataFrame({name: a.astype(str) if a.dtype.kind == "S" else a for name, a in fields.items()})
    return _from_frame(frame, True, options)


def _from_frame(frame: pd.DataFrame, header: Sequence[str] | bool, options: ReadOptions) -> Events:
    """The spikes in columns of an array. They go through text, so that they are read as a file's would be."""
    text = frame.to_csv(index=False, header=header, lineterminator="\n")
    return _from_text(text, replace(options, decimal="."), ",")


# Workbooks.


def _workbook_as_text(path: Path, options: ReadOptions) -> str:
    """One sheet as comma-separated text, with a line for each row."""
    from openpyxl import load_workbook

    text = io.StringIO()
    size = 0
    writer = csv.writer(text, lineterminator="\n")
    with options.opening("an .xlsx workbook"), path.open("rb") as file:
        book = load_workbook(file, read_only=True, data_only=True)
        formulas = load_workbook(file, read_only=True)
        for sheet in book.worksheets + formulas.worksheets:
            sheet.reset_dimensions()  # Some programs state a wrong size.
        names = [sheet.title for sheet in formulas if any(map(any, sheet.values))]
        if options.item is None:  # A sheet without a number, a time or a formula only holds notes.
            names = [name for name in names if any(map(_is_data, chain.from_iterable(formulas[name].values)))] or names
        name = options.choose(names or book.sheetnames[:1], "sheets")
        for row, written in zip(book[name], formulas[name], strict=True):
            size += len(row) + 1
            check_size(size, options)
            for cell, source in zip(row, written, strict=True):
                if (source.data_type, cell.data_type, cell.value) == ("f", "n", None):
                    raise options.error(
                        f"the formula in {source.coordinate} has no stored value. "
                        "Open the workbook in a spreadsheet program and save it, which works them out.",
                        source.row,
                    )
            writer.writerow(_texts([cell.value for cell in row]))
    return text.getvalue()


def _is_data(cell: object) -> bool:
    return kind_of(str(cell)) in VALUES or str(cell).startswith("=")


def _texts(row: list[object]) -> list[str]:
    """A workbook's cells as texts of one line each."""
    has_clock = any(isinstance(cell, time | timedelta) for cell in row)
    texts = []
    for cell in row:
        if isinstance(cell, datetime):
            if cell.year == 1900:  # A workbook keeps a long duration as a time in January 1900.
                cell -= datetime(1899, 12, 31)
            elif has_clock and cell.time() == time.min:  # It keeps the date beside a time of day as its midnight.
                cell = cell.date()
        texts.append("" if cell is None else " ".join(str(cell).splitlines()))
    return texts
