"""`read_events`, which hands a file to the reader for its kind."""

from collections.abc import Collection
from datetime import tzinfo
from os import PathLike
from pathlib import Path

import numpy as np

from snn_tsa.data import arrays, sensors, text
from snn_tsa.data.events import Events
from snn_tsa.data.options import Columns, Moment, Options
from snn_tsa.data.text import files
from snn_tsa.errors import InputError

_PASS = "and pass the array that it gives to read_events."
FOREIGN = {
    ".raw": f"Read Prophesee's events with expelliarmus, {_PASS}",
    ".dat": f"If it holds Prophesee's events, read them with expelliarmus, {_PASS}",
    ".es": f"Read Event Stream files with event_stream, {_PASS}",
    ".bs2": f"Read SLAYER's events with tonic.io.read_mnist_file, {_PASS}",
    ".aedat": f"Read it with the function of tonic.io for its camera, {_PASS}",
    ".aedat4": f"Read it with tonic.io.read_aedat4, {_PASS}",
    ".nwb": f"Read its units with pynwb. {sensors.AS_LIST}",
    ".mat": f"Read it with scipy.io.loadmat, {_PASS}",
    **dict.fromkeys((".xls", ".ods", ".parquet", ".pkl", ".pt"), "Save it as text, .xlsx, .npy or .npz."),
    **dict.fromkeys((".zip", ".gz"), "Unpack it."),
}
"""The formats that other libraries read, and the way from each to one of ours. A .dat or .raw file may also be text."""


def read_events(
    path: str | PathLike | np.ndarray,
    *,
    step: float | None = None,
    start: Moment = None,
    end: Moment = None,
    kind: str | None = None,
    columns: Columns | None = None,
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
    shape: tuple[int, ...] | None = None,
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
    if not isinstance(path, str | PathLike | np.ndarray):
        raise InputError(f"path must be a file name or a NumPy array, not {type(path).__name__}.")
    name = "The array" if isinstance(path, np.ndarray) else str(path)
    options = Options(
        name, step, start, end, kind, columns or {}, time_unit, dayfirst, yearfirst, clock, timezone, decimal, active,
        hold, skip, encoding, shape, int(item) if isinstance(item, np.integer) else item,
    )  # fmt: skip
    if isinstance(path, np.ndarray):
        return arrays.read({"": path}, options)
    file = Path(path).expanduser()
    if (suffix := file.suffix.lower()) in FOREIGN and (
        suffix not in (".dat", ".raw") or files.is_binary(file, options)
    ):
        raise options.error(f"{suffix} is a binary format that snn_tsa does not read. {FOREIGN[suffix]}")
    match suffix:
        case ".bin":
            return sensors.from_file(file, options)
        case ".h5" | ".hdf5":
            return sensors.heidelberg(file, options)
        case ".npy" | ".npz":
            return arrays.read(arrays.load(file, options), options)
        case ".xlsx" | ".xlsm":
            return text.read(files.workbook(file, options), options, ",")
        case _:
            return text.read(files.text_of(file, options), options)
