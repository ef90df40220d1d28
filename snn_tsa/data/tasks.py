"""The two tasks of Nguyen et al.: a synthetic one, and daily activities in two homes. Also the download of data."""

import math
import os
import sys
import zipfile
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from snn_tsa.data.binning import EventTimes, Grid, paint
from snn_tsa.data.read_options import ReadOptions
from snn_tsa.data.sheets import read_sheet, text_of
from snn_tsa.data.times import read_times
from snn_tsa.errors import InputError, SnnTsaError, check_choice
from snn_tsa.files import FileName, as_path

SYNTHETIC_CHANNELS = ("bias", "x1", "x2")
SYNTHETIC_CLASSES = ("x1 only", "both", "x2 only", "neither")
ADL_URL = (
    "https://archive.ics.uci.edu/static/public/271/activities+of+daily+living+adls+recognition+using+binary+sensors.zip"
)
ADL_SHA256 = "a03060857f2e9f9de2d0c7489e63bfd89b83c7d092e56e414b31f00c209964f5"
ADL_FOLDER = "UCI ADL Binary Dataset"
ADL_NOTICE = (
    "The UCI ADL data may not be used commercially. Publications that use it must cite\n"
    "Ordóñez, de Toledo and Sanchis, Sensors 13, 5460-5477 (2013)."
)
ADL_CHANNELS = (
    "Bias", "Maindoor", "Cupboard", "Fridge", "Shower", "Toaster", "Microwave",
    "Cooktop", "Seat", "Toilet", "Basin", "Bed", "Cabinet", "Door",
)  # fmt: skip
ADL_CLASSES = (
    "Sleeping", "Toileting", "Showering", "Breakfast", "Grooming", "Spare_Time/TV",
    "Leaving", "Lunch", "Snack", "Dinner", "Other",
)  # fmt: skip
_BACKWARDS = {"OrdonezA_ADLs.txt": (72, 81, 83)}  # The lines of the published data that end before they start.


@dataclass(frozen=True, eq=False)
class Task:
    """One long input with a class for each step.

    `spikes` is uint8 [time, channels] and `labels` int64 [time]. `start` is the clock time of step 0, if
    there is one, and `step` is in seconds. `train`, `validation` and `test` are slices of time.
    """

    spikes: np.ndarray
    labels: np.ndarray
    channels: tuple[str, ...]
    classes: tuple[str, ...]
    start: datetime | None
    step: float
    train: slice
    validation: slice
    test: slice


def synthetic() -> Task:
    """The paper's synthetic task: say which of two inputs is on. It has no validation split."""
    steps = 900_000
    test = 630_000
    random = np.random.RandomState(123)
    spikes = np.full((steps, 3), [1, 0, 0], np.uint8)
    filled = 1
    while filled < steps:
        duration = random.randint(600)
        spikes[filled : filled + duration, 1:] = random.randint(0, 2, (1, 2))
        filled += duration
    labels = np.array([[3, 2], [0, 1]], np.int64)[spikes[:, 1], spikes[:, 2]]
    splits = slice(0, test), slice(test, test), slice(test, steps)
    return Task(spikes, labels, SYNTHETIC_CHANNELS, SYNTHETIC_CLASSES, None, 1.0, *splits)


def adl(house: str = "A", folder: FileName | None = None, *, split_doors: bool = False) -> Task:
    """House "A" or "B" of the UCI ADL data, at one step a second, with the paper's channels and classes.

    `folder` holds the dataset's text files, or the folder that its zip file unpacks to. Without it the data is
    downloaded, once. The paper merges house B's three `Door` sensors; `split_doors` keeps them apart by place.
    Three of house A's published activities end before they start, and are left out.
    """
    check_choice(house, "house", ("A", "B"))
    home = zipfile.Path(fetch(ADL_URL, ADL_SHA256, notice=ADL_NOTICE)) if folder is None else as_path(folder)
    events = _read(home, f"Ordonez{house}_Sensors.txt", "Location", ADL_CHANNELS)
    activities = _read(home, f"Ordonez{house}_ADLs.txt", "Activity", ADL_CLASSES)

    channels: tuple[str, ...] = ADL_CHANNELS
    names = events.name
    is_door = events.name == "Door"
    if split_doors and is_door.any():
        names = names.mask(is_door, "Door " + events.place)
        channels = (*channels[:-1], *sorted(set(names[is_door])))
    both = pd.concat([events, activities])
    times = EventTimes(ReadOptions(home), None, both[["start", "end"]].to_numpy(), dated=True)
    spikes = paint(times, events.start, events.end, pd.Categorical(names, channels)).spikes
    spikes[:, 0] = 1

    grid = Grid(times, 1)
    labels = np.full(grid.steps, ADL_CLASSES.index("Other"), np.int64)
    for row in activities[::-1].itertuples():  # Where two overlap, the earlier one counts.
        labels[grid.index(row.start) : grid.index(row.end) + 1] = ADL_CLASSES.index(row.name)
    validation = math.ceil(grid.steps * 3 / 5)
    test = math.ceil(grid.steps * 4 / 5)
    splits = slice(0, validation), slice(validation, test), slice(test, grid.steps)
    return Task(spikes, labels, channels, ADL_CLASSES, grid.moment, 1.0, *splits)


def _read(folder: Any, file: str, column: str, known: tuple[str, ...]) -> pd.DataFrame:
    """The rows of one file: `start`, `end`, the `name` in this column, and the `place` in the last one.

    `folder` is a Path, or the like in a zip file.
    """
    for inner in ("", ADL_FOLDER, "uci-adl"):
        if (path := folder / inner / file).is_file():
            break
    else:
        raise InputError(f"{file} is not in {folder}, nor in a folder {ADL_FOLDER!r} or 'uci-adl' inside it.")
    options = ReadOptions(file, columns={"channel": column})
    sheet = read_sheet(text_of(path, options), options)
    starts, ends = read_times(sheet, *sheet.columns[:2]).values
    names = sheet.chosen("channel")[0].cells
    odd = ~np.isin(names, known) | ((ends < starts) & ~np.isin(sheet.lines, _BACKWARDS.get(file, ())))
    sheet.ask(
        odd,
        "the name is unknown, or the end lies before the start, unlike in the published UCI ADL data. "
        "Read other logs with read_events.",
    )
    return pd.DataFrame({"start": starts, "end": ends, "name": names, "place": sheet.columns[-1].cells})[ends >= starts]


def fetch(url: str, sha256: str, *, notice: str = "") -> Path:
    """Return the cached copy of `url`, downloading it first if it is missing or damaged.

    The cache is the user's cache folder, or the one that `SNN_TSA_CACHE` names. `notice` goes to standard
    error before a download.
    """
    import pooch

    def download(source: str, target: str, owner: None) -> None:
        print(notice, file=sys.stderr)
        pooch.HTTPDownloader(timeout=30)(source, target, owner)

    cache = os.environ.get("SNN_TSA_CACHE") or pooch.os_cache("snn_tsa")
    try:
        return Path(pooch.retrieve(url, sha256, sha256[:16] + Path(url).suffix, cache, downloader=download))
    except (OSError, ValueError) as error:
        cause = type(error).__name__ if isinstance(error, OSError) else "its SHA-256 differs"
        raise SnnTsaError(
            f"Could not download {url} ({cause}). "
            "Get it another way, and pass the folder that holds it: as folder= or data=, or as --data to a command."
        ) from error
