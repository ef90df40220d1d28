"""A task's training, validation and test splits."""

import zlib
from dataclasses import replace
from os import PathLike
from typing import NamedTuple

from snn_tsa.data.tasks import adl, synthetic
from snn_tsa.training.batches import Series

SYNTHETIC_VALIDATION = 54_000
"""The synthetic task has no validation split, so the last 60 of its 700 training samples are held out."""


class Splits(NamedTuple):
    """Each split has one series for each house of ADL, or the synthetic task's one."""

    train: list[Series]
    validation: list[Series]
    test: list[Series]
    channels: tuple[str, ...]
    classes: tuple[str, ...]

    def checksum(self) -> str:
        """Of all that training sees."""
        value = 0
        for spikes, labels in self.train + self.validation:
            value = zlib.crc32(labels.tobytes(), zlib.crc32(spikes.tobytes(), value))
        return f"{value:08x}"


def splits_of(name: str, folder: str | PathLike[str] | None) -> Splits:
    if name == "adl":
        tasks = [adl(house, folder) for house in "AB"]
    else:
        task = synthetic()
        cut = task.train.stop - SYNTHETIC_VALIDATION
        tasks = [replace(task, train=slice(0, cut), validation=slice(cut, task.train.stop))]
    train, validation, test = (
        [Series(task.spikes[getattr(task, split)], task.labels[getattr(task, split)]) for task in tasks]
        for split in ("train", "validation", "test")
    )
    return Splits(train, validation, test, tasks[0].channels, tasks[0].classes)
