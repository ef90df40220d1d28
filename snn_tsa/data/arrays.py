"""NumPy arrays and files, and the HDF5 files of the Heidelberg datasets (SHD, SSC)."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from snn_tsa.data import cameras, files, tables, values
from snn_tsa.data.cells import tidy
from snn_tsa.data.events import Events
from snn_tsa.data.options import Options
from snn_tsa.errors import check_cells, warn

HEIDELBERG_SHAPE = (700,)


def load(path: Path, options: Options) -> dict[str, np.ndarray]:
    """The arrays in an .npy or .npz file. Nothing is unpickled."""
    with files.opening(options, "a NumPy file without Python objects"):
        if path.suffix.lower() == ".npy":
            mapped = np.lib.format.open_memmap(path, "r")
            check_cells(mapped.size, options.name)
            return {"": np.array(mapped)}
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            check_cells(sum(member.file_size for member in archive.zip.infolist()) / 8, options.name)
            return {name: np.asarray(archive[name]) for name in archive.files}


def read(arrays: dict[str, np.ndarray], options: Options) -> Events | str:
    """Events, or comma-separated text for arrays that are columns of a log."""
    names = arrays.get("channels")
    if names is not None and names.dtype.kind == "U" and any(array.ndim > 1 for array in arrays.values()):
        arrays = {name: array for name, array in arrays.items() if name != "channels"}
    else:
        names = None
    shapes = {array.shape for array in arrays.values()}
    if options.item is None and len(arrays) > 1 and len(shapes) == 1 and len(shapes.pop()) == 1:
        return _fields(arrays, options)
    array = arrays[files.choose(list(arrays), "arrays", options)]
    if array.dtype.names and array.ndim == 1:
        return _fields({name: array[name] for name in array.dtype.names}, options)
    if array.dtype.kind not in "biuf" or not array.size or not array.ndim:
        raise options.error(f"expected numbers of shape [time, ...], found {array.dtype} of shape {array.shape}.")
    for position in np.argwhere(~np.isfinite(array))[:1]:
        raise options.error(f"expected finite numbers, found {array[tuple(position)]} at {position.tolist()}.")
    rows = array[:, None] if array.ndim == 1 else array
    rows = rows.view(np.uint8) if rows.dtype == bool else rows
    if rows.ndim == 2 and (options.columns or options.kind not in (None, "table")):
        return pd.DataFrame(rows).to_csv(index=False, header=False, lineterminator="\n")
    if rows.shape[1:] in ((2,), (3,), (4,)) and len(rows) > 4 and options.kind is None:
        rises = np.diff(rows.astype(float), axis=0)
        if ((rises >= 0).all(axis=0) & ((rises > 0).sum(axis=0) > 3)).any():
            warn(f"{options.name}: took each row as a step, though a column rises like time. See kind=, columns=.")
    if names is None:
        return tables.untimed(rows, None, options)
    found = [tidy(name) for name in names.ravel().tolist()]
    if rows.shape[1:] != (len(set(found)),) or len(set(found)) < len(found):
        raise options.error(f"expected one name in 'channels' for each column of an array of shape {rows.shape}.")
    ordered = values.in_order(found)
    return tables.untimed(rows[:, [found.index(name) for name in ordered]], tuple(ordered), options)


def _fields(fields: dict[str, np.ndarray], options: Options) -> Events | str:
    camera = {cameras.field_of(name): field for name, field in fields.items()}
    if {"t", "x"} <= camera.keys() and len(camera) == len(fields) and options.kind is None:
        return cameras.from_fields(camera, options)
    with files.opening(options, "one value in each field"):
        columns = {name: field.astype(str) if field.dtype.kind == "S" else field for name, field in fields.items()}
        return pd.DataFrame(columns).to_csv(index=False, lineterminator="\n")


def heidelberg(path: Path, options: Options) -> Events:
    import h5py

    with (
        files.opening(options, "an HDF5 file with spikes/times and spikes/units"),
        h5py.File(path, "r") as file,
    ):
        count = len(file["spikes/times"])
        item = 0 if options.item is None and count == 1 else options.item
        if not isinstance(item, int) or not 0 <= item < count:
            raise options.error(f"pass item= to pick one of its {count:,} recordings, from 0 to {count - 1}.")
        fields = {
            "t": np.atleast_1d(file["spikes/times"][item]),
            "x": np.atleast_1d(file["spikes/units"][item]),
        }
        label = int(file["labels"][item]) if "labels" in file else None
    options = replace(options, shape=options.shape or HEIDELBERG_SHAPE, time_unit=options.time_unit or "s")
    return replace(cameras.from_fields(fields, options, origin=0), label=label)
