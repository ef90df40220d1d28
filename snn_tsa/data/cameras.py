"""Event cameras: N-MNIST's binary files."""

import zipfile
from os import PathLike
from pathlib import Path, PurePosixPath

import numpy as np

from snn_tsa.errors import InputError, check_cells

NMNIST_SHAPE = (2, 34, 34)


def decode(raw: bytes, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Nanoseconds and flat [2, y, x] positions of the events in an N-MNIST file."""
    if not raw or len(raw) % 5:
        raise InputError(f"{name} is cut off or not an N-MNIST file: expected five bytes an event.")
    x, y, high, middle, low = np.frombuffer(raw, np.uint8).reshape(-1, 5).astype(np.int64).T
    if max(x.max(), y.max()) >= 34:
        raise InputError(f"{name} is not an N-MNIST file: expected x and y below 34.")
    return 1000 * ((high & 127) << 16 | middle << 8 | low), np.ravel_multi_index(
        (high >> 7, y, x), NMNIST_SHAPE
    )


def nmnist(
    source: str | PathLike, split: str = "test", *, step: float = 0.01, steps: int = 30
) -> tuple[np.ndarray, np.ndarray]:
    """Counts [time, batch, 2, 34, 34] as int16, and labels [batch], from a folder or zip of N-MNIST."""
    root = zipfile.Path(source) if zipfile.is_zipfile(source) else Path(source)
    files = sorted((f for d in (root / split.title()).iterdir() for f in d.iterdir()), key=lambda f: f.name)
    check_cells(steps * len(files) * 2312, "These frames")
    frames = np.zeros((steps, len(files), 2312), np.int16)
    for i, file in enumerate(files):
        times, cells = decode(file.read_bytes(), str(file))
        at = times // round(step * 1e9)
        np.add.at(frames[:, i], (at[at < steps], cells[at < steps]), 1)
    labels = np.array([int(PurePosixPath(str(f)).parent.name) for f in files])
    return frames.reshape(steps, -1, *NMNIST_SHAPE), labels
