"""A task's training, validation and test splits, and the batches that are cut from them."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d
from torch import Tensor

from snn_tsa.data.tasks import Task, adl, synthetic

SYNTHETIC_VALIDATION = 54_000
"""The synthetic task has no validation split, so the last 60 of its 700 training samples are held out."""

Split = list[tuple[np.ndarray, np.ndarray]]
"""The spikes [time, channels] and labels [time] of each unbroken series: a house of ADL, or the synthetic task."""
Examples = tuple[Tensor, Tensor, Tensor]
"""An input [time, batch, channels], and for its last steps the labels and their weights in the loss."""


def tasks(name: str, folder: Any = None) -> dict[str, Task]:
    """The "synthetic" task, or both houses of "adl". Their files are in `folder`, or are downloaded."""
    return {house: adl(house, folder) for house in "AB"} if name == "adl" else {name: synthetic()}


def splits_of(name: str, folder: Any) -> tuple[Split, Split, Split, tuple[str, ...], tuple[str, ...]]:
    """A task's training, validation and test splits, and the names of its channels and classes."""
    found = list(tasks(name, folder).values())
    task = found[0]
    if name == "synthetic":
        cut = task.train.stop - SYNTHETIC_VALIDATION
        found = [replace(task, train=slice(cut), validation=slice(cut, task.train.stop))]
    return split_of(found, "train"), split_of(found, "validation"), split_of(found, "test"), task.channels, task.classes


def split_of(houses: Any, name: str) -> Split:
    """The split of this `name` in each of some Tasks."""
    return [(task.spikes[getattr(task, name)], task.labels[getattr(task, name)]) for task in houses]


def in_lanes(series: Split, steps: int, size: int) -> Iterator[Examples]:
    """All steps once, in at most `size` samples a batch. Each sample goes on where the last batch's ended."""
    spikes, labels = map(np.concatenate, zip(*series, strict=True))
    lane = ceil(len(labels) / (steps * size)) * steps
    for start in range(0, lane, steps):
        index = np.add.outer(np.arange(start, start + steps), np.arange(0, len(labels), lane))
        real = index < len(labels)
        yield _examples(spikes.take(index, 0, mode="clip"), labels.take(index, mode="clip"), real / real.sum())


def in_windows(
    series: Split, lead: int, scored: int, batches: int, size: int, random: np.random.Generator
) -> Iterator[Examples]:
    """So many `batches` of `size` windows, in the middle of whose scored steps every class is as likely as any other.

    A window's first `lead` steps only let the neurons settle, and the `scored` steps after them count. Their
    weights undo the uneven drawing, so that the expected loss is the mean over classes of each one's mean loss.
    """
    gap = lead + scored  # It lies after each series, so that no window spans two. A negative step wraps into it.
    spikes = np.concatenate([np.pad(own, ((0, gap), (0, 0))) for own, _ in series])
    labels = np.concatenate([np.pad(own, (0, gap), constant_values=-1) for _, own in series])
    real = labels >= 0
    counts = np.bincount(labels[real])
    labels = labels.clip(0)
    chance = real / (counts[labels].clip(1) * np.count_nonzero(counts))
    covered = scored * uniform_filter1d(chance[::-1], scored, mode="constant")[::-1]
    weights = np.divide(chance, covered, out=np.zeros_like(chance), where=real)
    for middles in random.choice(len(chance), (batches, size), p=chance):
        index = np.add.outer(np.arange(-lead, scored) - scored // 2, middles)
        yield _examples(spikes.take(index, 0), labels[index[lead:]], weights[index[lead:]] / size)


def _examples(x: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Examples:
    return torch.from_numpy(x).float(), torch.from_numpy(labels), torch.from_numpy(weights).float()
