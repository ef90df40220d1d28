"""The recordings of event sensors: N-MNIST, Tonic's arrays, and the Heidelberg data sets SHD and SSC."""

import math
import re
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from snn_tsa.data.binning import EventTimes, count_spikes, in_nanoseconds
from snn_tsa.data.events import Events
from snn_tsa.data.read_options import FileRows, ReadOptions
from snn_tsa.errors import check_cells
from snn_tsa.files import FileName, as_path
from snn_tsa.values.arguments import whole_number

NMNIST_SHAPE = (2, 34, 34)
HEIDELBERG_SHAPE = (700,)
FIELDS = set("txyp")


def read_nmnist(path: Path, options: ReadOptions) -> Events:
    """An N-MNIST recording. It has five bytes an event: x, y, then a polarity bit and 23 bits of microseconds."""
    with options.opening("an N-MNIST file"):
        raw = path.read_bytes()
    if not raw or len(raw) % 5:
        raise options.error(f"expected N-MNIST events of five bytes, found {len(raw):,} bytes. Is it cut off?")
    x, y, high, middle, low = np.frombuffer(raw, np.uint8).reshape(-1, 5).astype(np.int64).T
    overflow = y == 240  # This is no event. It says that the clock has run over, and that all later times are short.
    times = ((high & 127) << 16 | middle << 8 | low) + 8192 * overflow.cumsum()
    fields = {name: values[~overflow] for name, values in {"t": times, "p": high >> 7, "y": y, "x": x}.items()}
    return count_events(fields, replace(options, shape=options.shape or NMNIST_SHAPE, time_unit="us"), from_zero=True)


def read_heidelberg(path: Path, options: ReadOptions) -> Events:
    """One recording of SHD or SSC, with its label."""
    import h5py

    with options.opening("an HDF5 file with spikes/times and spikes/units"), h5py.File(path, "r") as file:
        if "spikes/times" not in file:
            raise options.error(
                "this binary HDF5 file has another layout than SHD. Read SONATA with libsonata, NWB with pynwb and "
                "any other with h5py. Save each spike's time in seconds and its neuron, as in "
                "numpy.savez(path, times=..., neurons=...)."
            )
        item = options.choose(range(len(file["spikes/times"])), "recordings")
        fields = {"t": np.atleast_1d(file["spikes/times"][item]), "x": np.atleast_1d(file["spikes/units"][item])}
        label = int(file["labels"][item]) if "labels" in file else None
    options = replace(options, shape=options.shape or HEIDELBERG_SHAPE, time_unit=options.time_unit or "s")
    return replace(count_events(fields, options, from_zero=True), label=label)


def field_of(name: str) -> str:
    """What `count_events` calls the field or column of this name."""
    return {"pol": "p", "polarity": "p", "on": "p", "time": "t"}.get(name.lower(), name.lower())


def count_events(fields: Mapping[str, np.ndarray], options: ReadOptions, from_zero: bool = False) -> Events:
    """Count events with a time `t`, a position `x`, and maybe `y` and a polarity `p`."""
    moments = fields["t"]
    for name, field in fields.items():
        if name in FIELDS:
            if field.dtype.kind not in "biuf" or field.shape != (len(moments),) or not np.isfinite(field).all():
                raise options.error(f"expected one finite number for each event in {name!r}.")
        elif "p" not in fields:
            raise options.error(f'{name!r} is an unknown field. Name it in columns={{"polarity": ...}}, or drop it.')
    if not len(moments) and options.end is None:
        raise options.error("found no events.")
    if not options.time_unit and (moments % 1).any():
        raise options.error('the times have fractions, so they may not be microseconds. Pass time_unit=, such as "s".')
    unit = options.time_unit or "us"
    values = in_nanoseconds(moments[None], unit, FileRows(options, None))
    times = EventTimes(options, None, values, unit=unit, from_zero=from_zero)

    shape = options.shape or ()
    axes = [fields[name] for name in "yx" if name in fields]
    sizes = [int(axis.max(initial=0)) + 1 for axis in axes]
    least = (2, *sizes) if "y" in fields else tuple(sizes)
    if len(shape) > len(axes):  # Without an axis for the polarities, they are added up.
        axes.insert(0, _polarities(fields.get("p", np.zeros(len(moments))), shape[0]))
    whole = [axis.astype(float).clip(0, size - 1).astype(np.int64) for axis, size in zip(axes, shape, strict=False)]
    if len(shape) != len(axes) or not all(map(np.array_equal, whole, axes)):
        raise options.error(f"expected whole positions from 0 on the sensor. Pass shape=, which is at least {least}.")
    return count_spikes(times, np.ravel_multi_index(whole, shape), shape)


def _polarities(values: np.ndarray, size: int) -> np.ndarray:
    """Each event's position on an axis of `size` polarities. Of two values, such as 1 and 2, the lower is OFF."""
    levels, positions = np.unique(values, return_inverse=True)
    if len(levels) == size <= 2:
        return positions
    return values > 0 if len(levels) < size == 2 else values


def nmnist(
    source: FileName, split: str = "test", *, step: float = 0.01, steps: int = 30
) -> tuple[np.ndarray, np.ndarray]:
    """N-MNIST as int16 counts [time, batch, 2, 34, 34] and labels [batch], in the order of the file names.

    `source` is a folder or zip file that holds `Train/<digit>/*.bin` or `Test/<digit>/*.bin`, and `split` is
    "train" or "test". Each recording gives its first `steps` steps of `step` seconds.
    """
    steps = whole_number(steps, "steps")
    path = as_path(source)
    options = ReadOptions(path, step=step, start=0)
    with options.opening("a folder or zip file"):
        found = _recordings(path.absolute() if path.is_dir() else zipfile.Path(path), split)
        files = sorted(found, key=lambda file: (file.name, str(file)))
    if not files:
        raise options.error(f'found no recordings like {split}/7/00001.bin. split is "train" or "test".')
    size = steps * len(files) * math.prod(NMNIST_SHAPE)
    check_cells(size, f"{len(files):,} recordings", "Pass fewer steps=, or read single files with read_events.")
    counts = np.zeros((steps, len(files), *NMNIST_SHAPE), np.int16)
    for i, file in enumerate(files):
        counts[:, i] = read_nmnist(file, replace(options, path=file, end=steps * options.seconds)).spikes[:steps]
    return counts, np.array([int(file.parent.name) for file in files], np.int64)


def _recordings(path: Any, split: str) -> list[Any]:
    """The recordings of a split at or below `path`, which is a Path or the like in a zip file."""
    if path.is_dir():
        return [file for inner in path.iterdir() for file in _recordings(inner, split)]
    pattern = rf"(?i)/{re.escape(str(split))}/\d+/[^./][^/]*\.bin$"
    return [path] if re.search(pattern, str(path).replace("\\", "/")) else []
