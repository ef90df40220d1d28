"""NumPy arrays and files."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from snn_tsa.data import frames, sensors, text
from snn_tsa.data.events import Events, tidy
from snn_tsa.data.options import Options
from snn_tsa.data.text.tables import TABLE_OR_EVENTS, may_be_events
from snn_tsa.errors import check_cells


def load(path: Path, options: Options) -> dict[str, np.ndarray]:
    """The arrays in an .npy or .npz file. Nothing is unpickled."""
    with options.opening("a NumPy file without Python objects"):
        if path.suffix.lower() == ".npy":
            mapped = np.lib.format.open_memmap(path, "r")
            check_cells(mapped.size, options.name)
            return {"": np.array(mapped)}
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            check_cells(sum(member.file_size for member in archive.zip.infolist()) / 8, options.name)
            return {name: np.asarray(archive[name]) for name in archive.files}


def read(arrays: dict[str, np.ndarray], options: Options) -> Events:
    """One array as a table, unless it has fields, or there are several that are the columns of a log."""
    arrays, names = dict(arrays), None
    if "channels" in arrays and arrays["channels"].dtype.kind == "U" and any(a.ndim > 1 for a in arrays.values()):
        names = tuple(tidy(name) for name in arrays.pop("channels").ravel().tolist())
    lengths = {array.size for array in arrays.values()} | {len(np.atleast_1d(array)) for array in arrays.values()}
    if options.item is None and len(arrays) > 1 and len(lengths) == 1:
        return _from_fields({name: array.ravel() for name, array in arrays.items()}, options)
    array = arrays[options.choose(list(arrays), "arrays")]
    if array.dtype.names and array.ndim == 1:
        return _from_fields({name: array[name] for name in array.dtype.names}, options)
    if array.dtype.kind not in "biuf" or not array.size or not array.ndim:
        raise options.error(f"expected numbers of shape [time, ...], found {array.dtype} of shape {array.shape}.")
    if not np.isfinite(array).all():
        raise options.error(f"expected finite numbers, found none at {np.argwhere(~np.isfinite(array))[0].tolist()}.")
    table = array[:, None] if array.ndim == 1 else array
    table = table.view(np.uint8) if table.dtype == bool else table
    if table.ndim == 2 and (options.columns or options.kind not in (None, "table")):
        lines = pd.DataFrame(table).to_csv(index=False, header=names or False, lineterminator="\n")
        return text.read(lines, replace(options, decimal="."), ",")
    if table.ndim == 2 and not (options.kind or names) and may_be_events(table.T if table[0].size > 4 else table):
        raise options.error(TABLE_OR_EVENTS)
    if names and (table.shape[1:] != (len(names),) or len(set(names)) < len(names)):
        raise options.error(f"expected one name in 'channels' for each column of an array of shape {table.shape}.")
    return frames.untimed(table, names, options)


def _from_fields(fields: dict[str, np.ndarray], options: Options) -> Events:
    camera = {sensors.field_of(name): field for name, field in fields.items()}
    if {"t", "x"} <= camera.keys() and len(camera) == len(fields) and options.kind is None and not options.columns:
        return sensors.from_fields(camera, options)
    with options.opening("one value in each field"):
        columns = {name: field.astype(str) if field.dtype.kind == "S" else field for name, field in fields.items()}
        lines = pd.DataFrame(columns).to_csv(index=False, lineterminator="\n")
    return text.read(lines, replace(options, decimal="."), ",")
