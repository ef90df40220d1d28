"""Cut long inputs into batches for training."""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d
from torch import Tensor


class Series(NamedTuple):
    """An unbroken stretch of a task: `spikes` [time, channels] and `labels` [time]."""

    spikes: np.ndarray
    labels: np.ndarray


class Batch(NamedTuple):
    """`x` [time, batch, channels], and for its last steps `labels` and their `weights` in the loss."""

    x: Tensor
    labels: Tensor
    weights: Tensor


def in_lanes(series: Sequence[Series], steps: int, size: int) -> Iterator[Batch]:
    """All steps once, in at most `size` samples a batch. Each sample goes on where the last batch's ended."""
    spikes, labels = map(np.concatenate, zip(*series, strict=True))
    lane = ceil(len(labels) / (steps * size)) * steps
    for start in range(0, lane, steps):
        index = np.add.outer(np.arange(start, start + steps), np.arange(0, len(labels), lane))
        real = index < len(labels)
        yield _batch(spikes.take(index, 0, mode="clip"), labels.take(index, mode="clip"), real / real.sum())


class WindowSampler:
    """Draws windows in which every class is as likely as any other to stand in the middle of the scored steps.

    A window's first `lead` steps only let the neurons settle, and the `scored` steps after them count. Their
    weights undo the uneven drawing, so that the expected loss is the mean over classes of each one's mean loss.
    """

    def __init__(self, series: Sequence[Series], lead: int, scored: int) -> None:
        self.lead, self.scored = lead, scored
        gap = np.zeros((lead + scored, series[0].spikes.shape[1]), np.uint8), np.full(lead + scored, -1)
        parts = [gap, *(part for one in series for part in (one, gap))]  # No window spans two series.
        self.spikes, labels = map(np.concatenate, zip(*parts, strict=True))
        real, self.labels = labels >= 0, labels.clip(0)
        counts = np.bincount(labels[real])
        chance = real / (counts[self.labels].clip(1) * np.count_nonzero(counts))
        covered = scored * uniform_filter1d(chance[::-1], scored)[::-1]
        self.weights = np.divide(chance, covered, out=np.zeros_like(chance), where=real)
        self.cumulative = np.cumsum(chance)

    def draw(self, size: int, random: np.random.Generator) -> Batch:
        middles = np.searchsorted(self.cumulative, random.random(size) * self.cumulative[-1], "right")
        index = np.add.outer(np.arange(-self.lead, self.scored) - self.scored // 2, middles)
        scored = index[self.lead :]
        return _batch(self.spikes.take(index, 0), self.labels[scored], self.weights[scored] / size)


def _batch(x: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Batch:
    return Batch(torch.from_numpy(x).float(), torch.from_numpy(labels), torch.from_numpy(weights).float())
