"""The two tasks of Nguyen et al.: a synthetic one, and daily activities in two homes."""

import zipfile
from dataclasses import dataclass
from datetime import datetime
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from snn_tsa.data.downloads import fetch
from snn_tsa.data.reading import read_intervals
from snn_tsa.errors import InputError

ADL_URL = (
    "https://archive.ics.uci.edu/static/public/271/"
    "activities+of+daily+living+adls+recognition+using+binary+sensors.zip"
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
    steps, test = 900_000, 630_000
    random = np.random.RandomState(123)
    spikes = np.zeros((steps, 3), np.uint8)
    spikes[:, 0] = 1
    filled = 1
    while filled < steps:
        duration = random.randint(600)
        spikes[filled : filled + duration, 1:] = random.randint(0, 2, (1, 2))
        filled += duration
    labels = np.array([[3, 2], [0, 1]], np.int64)[spikes[:, 1], spikes[:, 2]]
    channels, classes = ("bias", "x1", "x2"), ("x1 only", "both", "x2 only", "neither")
    return Task(
        spikes, labels, channels, classes, None, 1.0, slice(0, test), slice(test, test), slice(test, steps)
    )


def adl(house: str = "A", folder: str | PathLike | None = None, *, split_doors: bool = False) -> Task:
    """House "A" or "B" of the UCI ADL data, at one step a second, with the paper's channels and classes."""
    if house not in ("A", "B"):
        raise InputError(f'house must be "A" or "B", not {house!r}.')
    folder = _download() if folder is None else Path(folder)
    sensors, activities = (
        read_intervals(_find(folder, f"Ordonez{house}_{part}.txt")) for part in ("Sensors", "ADLs")
    )
    channels: tuple[str, ...] = ADL_CHANNELS
    if split_doors:
        doors = sensors["name"] == "Door"
        sensors.loc[doors, "name"] = "Door " + sensors["place"]
        channels = (*channels[:-1], *sorted(set(sensors["name"][doors])))
    both = pd.concat([sensors, activities])
    start, second = both["start"].min(), pd.Timedelta(seconds=1)
    steps = (both["end"].max() - start) // second + 1
    spikes, labels = np.zeros((steps, len(channels)), np.uint8), np.full(steps, 10, np.int64)
    spikes[:, 0] = 1
    for a, b, name, _ in sensors.itertuples(index=False):
        spikes[(a - start) // second : (b - start) // second + 1, channels.index(name)] = 1
    for a, b, name, _ in activities[::-1].itertuples(index=False):
        labels[(a - start) // second : (b - start) // second + 1] = ADL_CLASSES.index(name)
    validation, test = -(-3 * steps // 5), -(-4 * steps // 5)
    splits = slice(0, validation), slice(validation, test), slice(test, steps)
    return Task(spikes, labels, channels, ADL_CLASSES, start.to_pydatetime(), 1.0, *splits)


def _download() -> Path:
    archive = fetch(ADL_URL, ADL_SHA256, notice=ADL_NOTICE)
    with zipfile.ZipFile(archive) as files:
        files.extractall(archive.with_suffix(""))
    return archive.with_suffix("")


def _find(folder: Path, name: str) -> Path:
    for path in (folder / name, folder / ADL_FOLDER / name):
        if path.is_file():
            return path
    raise InputError(f"{name} is not in {folder}, nor in a folder {ADL_FOLDER!r} inside it.")
