"""The recordings of event sensors: N-MNIST, Tonic's arrays, and the Heidelberg data sets SHD and SSC."""

import math
import zipfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path, PurePosixPath

import numpy as np

from snn_tsa.data import frames
from snn_tsa.data.axis import LIMIT, Axis, nanoseconds
from snn_tsa.data.events import Events
from snn_tsa.data.options import SECONDS, Options, listing
from snn_tsa.errors import InputError, check_cells
from snn_tsa.values.arguments import whole_number

NMNIST_SHAPE, HEIDELBERG_SHAPE = (2, 34, 34), (700,)


def from_bytes(raw: bytes, options: Options) -> Events:
    """An N-MNIST recording. It has five bytes an event: x, y, then a polarity bit and 23 bits of microseconds."""
    if not raw or len(raw) % 5:
        raise options.error(f"expected N-MNIST events of five bytes, found {len(raw):,} bytes. Is it cut off?")
    x, y, high, middle, low = np.frombuffer(raw, np.uint8).reshape(-1, 5).astype(np.int64).T
    overflow = y == 240  # This is no event. It says that the clock has run over, and that all later times are short.
    times = ((high & 127) << 16 | middle << 8 | low) + 8192 * np.cumsum(overflow)
    fields = {name: values[~overflow] for name, values in {"t": times, "p": high >> 7, "y": y, "x": x}.items()}
    return from_fields(fields, replace(options, shape=options.shape or NMNIST_SHAPE, time_unit="us"), origin=0)


def heidelberg(path: Path, options: Options) -> Events:
    import h5py

    with options.opening("an HDF5 file with spikes/times and spikes/units"), h5py.File(path, "r") as file:
        count = len(file["spikes/times"])
        item = 0 if options.item is None and count == 1 else options.item
        if not isinstance(item, int) or not 0 <= item < count:
            raise options.error(f"pass item= to pick one of its {count:,} recordings, from 0 to {count - 1}.")
        fields = {"t": np.atleast_1d(file["spikes/times"][item]), "x": np.atleast_1d(file["spikes/units"][item])}
        label = int(file["labels"][item]) if "labels" in file else None
    options = replace(options, shape=options.shape or HEIDELBERG_SHAPE, time_unit=options.time_unit or "s")
    return replace(from_fields(fields, options, origin=0), label=label)


def field_of(name: str) -> str:
    """What `from_fields` calls the field or column of this name."""
    return {"pol": "p", "polarity": "p", "time": "t"}.get(name.lower(), name.lower())


def from_fields(fields: Mapping[str, np.ndarray], options: Options, origin: int | None = None) -> Events:
    """Count events with a time `t`, a position `x`, and maybe `y` and a polarity `p`."""
    if options.time_unit == "excel":
        raise options.error('time_unit="excel" is for logs and tables, and these are the events of a sensor.')
    if "p" not in fields and (others := [name for name in fields if name not in ("t", "x", "y")]):
        raise options.error(f"it is not clear what {listing(others)} holds. Name the role of each field in columns=.")
    for name in fields.keys() & set("txyp"):
        field = fields[name]
        if field.dtype.kind not in "biuf" or field.shape != (len(fields["t"]),) or not np.isfinite(field).all():
            raise options.error(f"expected one finite number for each event in {name!r}.")
    if not len(moments := fields["t"]) and (options.shape is None or options.end is None):
        raise options.error("found no events.")
    if options.time_unit is None and (moments % 1).any():
        raise options.error('the times have fractions, so they may not be microseconds. Pass time_unit=, such as "s".')
    unit = options.seconds if options.time_unit == "step" else SECONDS[options.time_unit or "us"]
    if np.abs(moments.astype(float)).max(initial=0) > LIMIT / unit:
        raise options.error("the times are too large. Is time_unit= needed?")
    times = nanoseconds(moments, unit)
    where = {name: fields[name].astype(float) for name in "pyx" if name in fields}
    if "y" in where:
        where = {"p": np.zeros(len(times))} | where
    if (shape := options.shape) is None:
        least = (2,) * ("y" in where) + tuple(int(where[name].max()) + 1 for name in "yx" if name in where)
        raise options.error(f"the events do not tell the sensor's size. Pass shape=, which is at least {least}.")
    if "p" in where:
        where["p"] = np.where((where["p"] == -1) | (shape[0] == 1 == len(np.unique(where["p"]))), 0, where["p"])
        if len(shape) < len(where):  # The shape has no axis for the polarities, so they are added up.
            del where["p"]
    if len(shape) != len(where):
        raise options.error(f"shape= must give the sizes of {', '.join(where)}, not {shape}.")
    for (name, at), size in zip(where.items(), shape, strict=True):
        for i in np.flatnonzero((at < 0) | (at >= size) | (at % 1 != 0))[:1]:
            raise options.error(f"event {i} has {name} = {at[i]:g}, not a whole number below {size}. See shape=.")
    grid = frames.cut(times, Axis(origin=origin), math.prod(shape), options, fine=True)
    cells = np.ravel_multi_index(tuple(at.astype(np.int64) for at in where.values()), shape)
    return grid.events(frames.count(grid, times, cells, shape))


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
        with options.opening("a folder or zip file"):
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
            with one.opening("an N-MNIST file"):
                raw = archive.read(str(file)) if archive else Path(file).read_bytes()
            counts[:, i] = from_bytes(raw, one).spikes[:steps]
    return counts, np.array([int(file.parent.name) for file in files], np.int64)


def _is_recording(file: PurePosixPath, split: str) -> bool:
    in_split = file.parent.parent.name.lower() == split and file.parent.name.isdecimal()
    return in_split and file.suffix == ".bin" and not file.name.startswith(".")
