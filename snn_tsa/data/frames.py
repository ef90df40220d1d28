"""Cut time into steps, and fill the steps with counts or with intervals."""

import math
from dataclasses import dataclass

import numpy as np

from snn_tsa.data.events import Events
from snn_tsa.data.options import Options
from snn_tsa.data.times import Axis
from snn_tsa.errors import check_cells, warn


@dataclass(frozen=True)
class Grid:
    """`steps` steps of `step` seconds that cover `[start, end)`, in nanoseconds on `axis`."""

    axis: Axis
    start: int
    end: int
    step: float
    steps: int

    def index(self, times: np.ndarray) -> np.ndarray:
        return _index(times - self.start, self.step)

    def covers(self, times: np.ndarray) -> np.ndarray:
        return (times >= self.start) & (times < self.end)

    def events(self, spikes: np.ndarray, channels: tuple[str, ...] | None = None) -> Events:
        return Events(spikes, channels, self.axis.moment(self.start), self.step)


def _index(elapsed: np.ndarray, step: float) -> np.ndarray:
    width = round(step * 1e9, 4)
    if width.is_integer():
        return elapsed // int(width)
    return np.floor((elapsed + 0.5) / (step * 1e9)).astype(np.int64)


def cut(times: np.ndarray, axis: Axis, width: int, options: Options, lines: np.ndarray | None = None) -> Grid:
    """The grid that the options ask for, else the one that holds all `times`, for frames of `width` cells."""
    first, last = (int(times.min()), int(times.max())) if times.size else (0, 0)
    start = first if axis.origin is None else min(axis.origin, first)
    if options.start is not None:
        start = axis.time(options.start, "start", options)
    end = last + 1 if options.end is None else axis.time(options.end, "end", options)
    span = f"the events run from {axis.moment(first)} to {axis.moment(last)}"
    if end <= start:
        raise options.error(f"start must lie before the end; {span}.")
    if end <= first or start > last:
        warn(f"{options.name}: nothing happens between start and end; {span}.")
    steps = int(_index(np.array(end - 1 - start), options.seconds)) + 1
    advice = "Pass a longer step=, or start= and end=."
    if lines is not None and times.size > 1 and (options.start is None or options.end is None):
        middle = np.median(times.flat[:: times.size // 1000 + 1])
        outer = times.argmin() if middle - first > last - middle else times.argmax()
        advice = f"Is the time on line {lines[outer % len(lines)]} mistyped? If not: {advice.lower()}"
    check_cells(steps * width, f"{options.name}, in {steps:,} steps from {axis.moment(start)},", advice)
    return Grid(axis, start, end, options.seconds, steps)


def count(
    grid: Grid,
    times: np.ndarray,
    cells: np.ndarray,
    shape: tuple[int, ...],
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Events in each step and flat cell, as [time, *shape]: int16, or wider if a count needs it."""
    inside, width = grid.covers(times), math.prod(shape)
    flat, which = np.unique(grid.index(times[inside]) * width + cells[inside], return_inverse=True)
    counts = np.bincount(which, None if weights is None else weights[inside])
    frames = np.zeros(grid.steps * width, np.int16 if counts.max(initial=0) < 2**15 else np.int64)
    frames[flat] = counts
    return frames.reshape(grid.steps, *shape)


def paint(grid: Grid, starts: np.ndarray, ends: np.ndarray, channels: np.ndarray, width: int) -> np.ndarray:
    """uint8 [time, width], with 1 in each step that an interval touches, both ends included."""
    inside = (ends >= grid.start) & (starts < grid.end)
    # Lay the channels end to end. There, with starts and stops sorted apart, a run ends where a stop
    # comes before the next start.
    offsets = channels[inside] * grid.steps
    first = np.sort(offsets + grid.index(np.maximum(starts[inside], grid.start)))
    stop = np.sort(offsets + grid.index(np.minimum(ends[inside], grid.end - 1)) + 1)
    gaps = np.flatnonzero(first[1:] > stop[:-1])
    inner = np.stack([stop[gaps], first[gaps + 1]], axis=1).ravel()
    lengths = np.diff(np.concatenate([[0], first[:1], inner, stop[-1:], [grid.steps * width]]))
    levels = np.zeros(len(lengths), np.uint8)
    levels[1::2] = 1
    line = np.repeat(levels, lengths)
    return np.ascontiguousarray(line.reshape(width, grid.steps).T)
