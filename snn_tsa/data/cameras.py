"""Event sensors: N-MNIST's binary files, and arrays with the fields that Tonic uses."""

import math
import zipfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path, PurePosixPath

import numpy as np

from snn_tsa.data import frames
from snn_tsa.data.cells import listing
from snn_tsa.data.events import Events
from snn_tsa.data.files import opening
from snn_tsa.data.options import SECONDS, Options
from snn_tsa.data.times import Axis, nanoseconds
from snn_tsa.errors import InputError, check_cells, warn
from snn_tsa.values.arguments import whole_number

NMNIST_SHAPE = (2, 34, 34)


def from_bytes(raw: bytes, options: Options) -> Events:
    """Five bytes an event: x, y, then a polarity bit and 23 bits of microseconds."""
    if not raw or len(raw) % 5:
        raise options.error(f"expected N-MNIST events of five bytes, found {len(raw):,} bytes. Is it cut off?")
    x, y, high, middle, low = np.frombuffer(raw, np.uint8).reshape(-1, 5).astype(np.int64).T
    fields = {"t": (high & 127) << 16 | middle << 8 | low, "p": high >> 7, "y": y, "x": x}
    return from_fields(fields, replace(options, shape=options.shape or NMNIST_SHAPE, time_unit="us"), origin=0)


def field_of(name: str) -> str:
    """What `from_fields` calls the field or column of this name."""
    return "p" if name.lower() in ("pol", "polarity") else name.lower()


def from_fields(fields: Mapping[str, np.ndarray], options: Options, origin: int | None = None) -> Events:
    """Count events with a time `t`, a position `x`, and maybe `y` and a polarity `p`."""
    if options.time_unit == "excel":
        raise options.error('time_unit="excel" is for logs and tables, and these are the events of a sensor.')
    if others := [name for name in fields if name not in ("t", "x", "y", "p")]:
        warn(f"{options.name}: ignored {listing(others)}. Only the fields t, x, y and p are read.")
    unit = options.seconds if options.time_unit == "step" else SECONDS[options.time_unit or "us"]
    if not len(fields["t"]) and (options.shape is None or options.end is None):
        raise options.error("found no events.")
    moments = _numbers(fields, "t", options)
    if np.abs(moments).max(initial=0) > 4e9 / unit:
        raise options.error("the times are too large. Is time_unit= needed?")
    if options.time_unit is None and (moments % 1).any():
        warn(f"{options.name}: took the times as microseconds, though they have fractions. See time_unit=.")
    where = {name: _numbers(fields, name, options) for name in "pyx" if name in fields}
    if "y" in where:
        where = {"p": np.zeros(len(moments))} | where
    if "p" in where:
        where["p"] = np.where(where["p"] == -1, 0, where["p"])
        one_sided = len(options.shape) < len(where) if options.shape else "y" not in where and not np.ptp(where["p"])
        if one_sided:
            del where["p"]
    shape = options.shape or tuple(2 if name == "p" else int(at.max()) + 1 for name, at in where.items())
    if len(shape) != len(where):
        raise options.error(f"shape= must give the sizes of {', '.join(where)}, not {shape}.")
    if "p" in where and shape[0] == 1 and len(np.unique(where["p"])) == 1:
        where["p"] = np.zeros(len(moments))
    for (name, at), size in zip(where.items(), shape, strict=True):
        for i in np.flatnonzero((at < 0) | (at >= size) | (at % 1 != 0))[:1]:
            message = f"event {i} has {name} = {at[i]:g}, not a whole number from 0 to {size - 1}. See shape=."
            raise options.error(message)
    times = nanoseconds(moments, unit)
    grid = frames.cut(times, Axis(origin=origin), math.prod(shape), options)
    if options.shape is None:
        warn(f"{options.name}: took the sensor's shape as {shape}, from the events. Pass shape= to set it.")
    cells = np.ravel_multi_index(tuple(at.astype(np.int64) for at in where.values()), shape)
    return grid.events(frames.count(grid, times, cells, shape))


def _numbers(fields: Mapping[str, np.ndarray], name: str, options: Options) -> np.ndarray:
    field = fields[name]
    if field.dtype.kind not in "biuf" or field.shape != (len(fields["t"]),) or not np.isfinite(field).all():
        raise options.error(f"expected one finite number for each event in {name!r}.")
    if field.dtype == np.float32 and (field % 1).any():  # Widened as it is, 0.7 would fall just short of its step.
        field = field.astype("S16")
    return field.astype(float)


def nmnist(
    source: str | PathLike, split: str = "test", *, step: float = 0.01, steps: int = 30
) -> tuple[np.ndarray, np.ndarray]:
    """N-MNIST as int16 counts [time, batch, 2, 34, 34] and labels [batch], in the order of the file names.

    `source` is a folder or zip file that holds `Train/<digit>/*.bin` or `Test/<digit>/*.bin`, and `split` is
    "train" or "test". Each recording gives its first `steps` steps of `step` seconds.
    """
    steps = whole_number(steps, "steps")
    if str(split).lower() not in ("train", "test"):
        raise InputError(f'split must be "train" or "test", not {split!r}.')
    path = Path(source).expanduser()
    options = Options(str(path), step=step, start=0)
    with ExitStack() as stack:
        with opening(options, "a folder or zip file"):
            archive = None if path.is_dir() else stack.enter_context(zipfile.ZipFile(path))
        names = archive.namelist() if archive else [file.as_posix() for file in path.absolute().rglob("*.bin")]
        files = sorted(
            (file for file in map(PurePosixPath, names) if _is_recording(file, split.lower())),
            key=lambda file: (file.name, file),
        )
        if not files:
            raise options.error(f"found no recordings like {split.title()}/7/00001.bin.")
        size = steps * len(files) * math.prod(NMNIST_SHAPE)
        check_cells(size, f"{len(files):,} recordings", "Pass fewer steps=, or read single files with read_events.")
        counts = np.zeros((steps, len(files), *NMNIST_SHAPE), np.int16)
        for i, file in enumerate(files):
            one = replace(options, name=str(file), end=steps * options.seconds)
            with opening(one, "an N-MNIST file"):
                raw = archive.read(str(file)) if archive else Path(file).read_bytes()
            counts[:, i] = from_bytes(raw, one).spikes[:steps]
    return counts, np.array([int(file.parent.name) for file in files], np.int64)


def _is_recording(file: PurePosixPath, split: str) -> bool:
    in_split = file.parent.parent.name.lower() == split and file.parent.name.isdecimal()
    return in_split and file.suffix == ".bin" and not file.name.startswith(".")
