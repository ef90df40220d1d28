"""Read one recording or log."""

from datetime import datetime
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from snn_tsa.data import cameras
from snn_tsa.data.events import Events
from snn_tsa.errors import check_cells, warn


def read_intervals(path: Path) -> pd.DataFrame:
    rows = [line.split() for line in path.read_text().splitlines()[2:]]
    frame = pd.DataFrame(
        [(" ".join(r[:2]), " ".join(r[2:4]), r[4], r[-1]) for r in rows],
        columns=["start", "end", "name", "place"],
    )
    frame.index += 3
    frame["start"], frame["end"] = pd.to_datetime(frame["start"]), pd.to_datetime(frame["end"])
    backwards = frame["end"] < frame["start"]
    if backwards.any():
        warn(f"{path.name}: left out lines {list(frame.index[backwards])}, which end before they start.")
    return frame[~backwards]


def read_events(
    path: str | PathLike,
    *,
    step: float = 1.0,
    start: datetime | float | None = None,
    end: datetime | float | None = None,
) -> Events:
    """Read a UCI ADL interval log or an N-MNIST recording, in steps of `step` seconds."""
    path, width = Path(path), round(step * 1e9)
    if path.suffix == ".bin":
        times, cells = cameras.decode(path.read_bytes(), path.name)
        first = round(float(start or 0) * 1e9)  # type: ignore[arg-type]
        at = (times - first) // width
        steps = at.max() + 1 if end is None else -((first - round(float(end) * 1e9)) // width)  # type: ignore[arg-type]
        check_cells(steps * 2312, path.name)
        frames, keep = np.zeros((steps, 2312), np.int16), (at >= 0) & (at < steps)
        np.add.at(frames, (at[keep], cells[keep]), 1)
        return Events(frames.reshape(-1, *cameras.NMNIST_SHAPE), None, first / 1e9, step)
    rows, delta = read_intervals(path), pd.Timedelta(width)
    origin = pd.Timestamp(start or rows["start"].min())
    steps = (
        (rows["end"].max() - origin) // delta + 1 if end is None else -((origin - pd.Timestamp(end)) // delta)
    )
    names = tuple(sorted(set(rows["name"])))
    check_cells(steps * len(names), path.name)
    spikes = np.zeros((steps, len(names)), np.uint8)
    for a, b, name in zip(
        (rows["start"] - origin) // delta, (rows["end"] - origin) // delta, rows["name"], strict=True
    ):
        spikes[max(a, 0) : max(b + 1, 0), names.index(name)] = 1
    return Events(spikes, names, origin.to_pydatetime(), step)
