"""Cut time into steps, and fill the steps with counts of events, with intervals or with the rows of a table."""

import math
from dataclasses import dataclass, replace

import numpy as np

from snn_tsa.data.axis import Axis, nanoseconds
from snn_tsa.data.events import Events
from snn_tsa.data.options import Options
from snn_tsa.errors import check_cells, warn
from snn_tsa.values.network.operations import Shape

Names = tuple[str, ...] | None
_IF_EVENTS = 'If each row is one event, pass kind="spikes" instead, or name its x and y in columns=.'
Lines = np.ndarray | None  # The line of the file that each row came from.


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

    def events(self, spikes: np.ndarray, channels: Names = None) -> Events:
        return Events(spikes, channels, self.axis.moment(self.start), self.step)


def _index(elapsed: np.ndarray, step: float) -> np.ndarray:
    if (width := float(f"{step * 1e9:.15g}")).is_integer():
        return elapsed // int(width)
    return np.floor((elapsed * (1 + 1e-12) + 0.5) / width).astype(np.int64)  # A rounded edge counts as the edge.


def cut(times: np.ndarray, axis: Axis, width: int, options: Options, lines: Lines = None, fine: bool = False) -> Grid:
    """The grid that the options ask for, else the one that holds all `times`, for frames of `width` cells.

    Steps last 1 s by default, unless that is too coarse: all events would share one, or the times are `fine` and
    have fractions of a second, as those of neurons and cameras do.
    """
    first, last = (int(times.min()), int(times.max())) if times.size else (0, 0)
    start = first if axis.origin is None else min(axis.origin, first)
    if options.step is None and (0 < last - first < 10**9 or (fine and ((times - start) % 10**9).any())):
        raise options.error(f"the events span {(last - start) / 1e9:g} s. Pass step=, the seconds in a network's step.")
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
    if lines is not None:
        outermost = np.abs(times - times.mean()).argmax() % len(lines)
        advice = f"Is the time on line {lines[outermost]} mistyped? If not: {advice.lower()}"
    check_cells(steps * width, f"{options.name}, in {steps:,} steps from {axis.moment(start)},", advice)
    return Grid(axis, start, end, options.seconds, steps)


def count(grid: Grid, times: np.ndarray, cells: np.ndarray, shape: Shape, counts: np.ndarray | int = 1) -> np.ndarray:
    """Events in each step and flat cell, as [time, *shape]: int16, or wider if a count needs it."""
    inside, width = grid.covers(times), math.prod(shape)
    flat, which = np.unique(grid.index(times[inside]) * width + cells[inside], return_inverse=True)
    totals = np.bincount(which, np.broadcast_to(counts, times.shape)[inside])
    frames = np.zeros(grid.steps * width, np.int16 if totals.max(initial=0) < 2**15 else np.int64)
    frames[flat] = totals
    return frames.reshape(grid.steps, *shape)


def paint(grid: Grid, starts: np.ndarray, ends: np.ndarray, channels: np.ndarray, width: int) -> np.ndarray:
    """uint8 [time, width], with 1 in each step that an interval touches, both ends included."""
    inside = (ends >= grid.start) & (starts < grid.end)
    first = grid.index(np.maximum(starts[inside], grid.start))
    stop = grid.index(np.minimum(ends[inside], grid.end - 1)) + 1
    spikes = np.zeros((width, grid.steps), np.uint8)
    for channel, a, b in zip(channels[inside], first, stop, strict=True):
        spikes[channel, a:b] = 1
    return spikes.T.copy()


def untimed(rows: np.ndarray, names: Names, options: Options) -> Events:
    """Rows [time, ...] that are steps from time 0."""
    return _placed(rows, names, nanoseconds(np.arange(len(rows)), options.seconds), Axis(), None, options)


def timed(rows: np.ndarray, names: Names, times: np.ndarray, axis: Axis, lines: np.ndarray, options: Options) -> Events:
    """Rows with times, which are put on even steps if rounding or jitter is all that keeps them off."""
    order = np.argsort(times, kind="stable")
    rows, times, lines = rows[order], times[order], lines[order]
    elapsed, step = (times - times[0]) / 1e9, options.seconds
    if options.step is None and len(gaps := np.diff(np.unique(times)) / 1e9):
        step = float(f"{elapsed[-1] / np.rint(gaps / np.sort(gaps)[(len(gaps) - 1) // 2]).sum():.12g}")
    index = np.rint(elapsed / step).astype(np.int64)
    if np.diff(index).all() and np.abs(elapsed / step - index).max() < 0.2:
        times = times[0] + nanoseconds(index, step)
    elif options.step is None:
        message = f"the rows are not evenly spaced in time. If they are a table's, pass step=. {_IF_EVENTS}"
        raise options.error(message, lines[np.abs(np.diff(elapsed) / step - 1).argmax() + 1])
    return _placed(rows, names, times, axis, lines, replace(options, step=step))


def _placed(rows: np.ndarray, names: Names, times: np.ndarray, axis: Axis, lines: Lines, options: Options) -> Events:
    """Put rows, in the order of their `times`, into steps. Unless each step has one, `options.hold` says how."""
    grid = cut(times, axis, rows[0].size, replace(options, step=options.seconds), lines)
    inside = grid.covers(times)
    steps = grid.index(times[inside])
    if len(odd := np.flatnonzero(np.diff(steps, prepend=-1, append=grid.steps) != 1)) == 0:
        values = rows[inside]
    elif options.hold is None:
        raise options.error(
            f"not every step of {grid.step:g} s has exactly one row. {_IF_EVENTS} If the rows are a table's, pass "
            "hold=True for readings, which last until the next row and are averaged, or hold=False for counts, which "
            "are added up.",
            None if lines is None else lines[min(np.argmax(inside) + odd[0], len(lines) - 1)],
        )
    elif options.hold:
        values = _held(rows, times, grid, options)
    else:
        values = np.zeros((grid.steps, *rows.shape[1:]))
        np.add.at(values, steps, rows[inside])
    if np.abs(values).max() > np.finfo(np.float32).max:
        raise options.error("expected values that fit a float32.")
    counts = values.min() >= 0 and values.max() < 2**31 and not (values % 1).any()
    dtype = np.float32 if not counts else np.int16 if values.max() < 2**15 else np.int64
    return replace(grid.events(np.ascontiguousarray(values, dtype), names), from_table=True)


def _held(rows: np.ndarray, times: np.ndarray, grid: Grid, options: Options) -> np.ndarray:
    """The mean over each step of readings that last until the next one."""
    if times[0] > grid.start:
        raise options.error(f"the first reading is from {grid.axis.moment(times[0])}, so start= cannot be earlier.")
    edges = grid.start + nanoseconds(np.arange(grid.steps + 1), grid.step)
    if options.end is None and len(times) > 1:  # The last reading lasts as long as the one before it.
        edges[-1] = min(edges[-1], max(2 * times[-1] - times[-2], grid.end))
    cuts = np.union1d(edges, times[(times > edges[0]) & (times < edges[-1])])
    shares = np.diff(cuts) / np.diff(edges)[np.searchsorted(edges, cuts[:-1], "right") - 1]
    held = rows[np.searchsorted(times, cuts[:-1], "right") - 1]
    return np.add.reduceat((held.T * shares).T, np.searchsorted(cuts, edges[:-1])).astype(np.float32)
