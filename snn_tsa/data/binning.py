"""Cut time into steps, and fill the steps with counts of events, with intervals or with the rows of a table.

Times are whole nanoseconds throughout, so that no event slips across the edge of a step.
"""

import math
from dataclasses import dataclass, replace
from datetime import date, timedelta, timezone, tzinfo
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from snn_tsa.data.events import Events
from snn_tsa.data.read_options import FileRows, ReadOptions
from snn_tsa.errors import check_cells, warn
from snn_tsa.values.network.graph import Names
from snn_tsa.values.network.operations import Shape

LIMIT = 4.4e9
"""The most seconds that a time may lie from zero. The difference of two such times fits an int64."""
_IF_EVENTS = 'If each row is one event, pass kind="spikes" instead, or name its x and y in columns=.'


def _nanoseconds(times: np.ndarray, unit: float) -> np.ndarray:
    """Times in units of `unit` seconds. Whole numbers stay exact, and floats keep the digits that they really hold."""
    if times.dtype == np.float32 and (times % 1).any():  # Widened as it is, 0.7 would fall just short of its step.
        times = times.astype("S16")
    times = times.astype(np.int64 if times.dtype.kind in "iu" else float)
    scale = float(f"{unit * 1e9:.15g}")
    whole = times // 1
    rest = (times - whole) * scale + whole * (scale % 1)
    is_coarse = times.dtype == float and abs(times).max(initial=0) * unit > 1e6  # Such floats hold microseconds.
    return whole.astype(np.int64) * int(scale) + rest.round(-3 if is_coarse else 0).astype(np.int64)


def in_nanoseconds(numbers: np.ndarray, unit: str | float, rows: FileRows) -> np.ndarray:
    """A file's numbers [columns, rows] in a unit such as "ms", as nanoseconds. None may be too large."""
    seconds = rows.options.seconds_in(unit)
    rows.ask(
        abs(numbers.astype(float)).max(axis=0) > LIMIT / seconds,
        "a time is too large. Is it mistyped, or is time_unit= needed?",
    )
    return _nanoseconds(numbers, seconds)


def fixed_zone(offset: int) -> tzinfo:
    return timezone(timedelta(microseconds=offset / 1000))


@dataclass(eq=False)
class EventTimes(FileRows):
    """The times in a file: `values` has a row of times, or one of starts and one of ends.

    They count from 1970 if `dated`, and are in UTC if there is a `zone`. A file whose UTC offset changes has each in
    `offsets`, by local time. `unit` is that of times which were numbers. With `from_zero`, steps begin at 0 by
    default, and not at the first event.
    """

    values: np.ndarray
    dated: bool = False
    zone: tzinfo | None = None
    offsets: Any = None
    unit: Any = None
    from_zero: bool = False

    def moment(self, time: int) -> Any:
        """A time as the user sees it: a datetime, or else seconds."""
        if not self.dated:
            return time / 1e9
        zone = self.zone
        if self.offsets is not None:
            nearest = (self.offsets.index - self.offsets - time).abs().argmin()
            zone = fixed_zone(self.offsets.iloc[nearest])
        return pd.Timestamp(time, tz=zone).to_pydatetime(warn=False)

    def bound(self, option: str, default: int) -> int:
        """The time that the option "start" or "end" gives, counted as `values` are."""
        moment = getattr(self.options, option)
        if moment is None:
            return default
        if isinstance(moment, Real) and not self.dated and abs(float(moment)) < LIMIT:
            return int(_nanoseconds(np.array(moment), 1))
        is_date = self.dated and isinstance(moment, str | date | np.datetime64)
        stamp = pd.to_datetime(moment if is_date else "", format="ISO8601", errors="coerce")
        if not 1830 <= stamp.year < 2110:
            raise self.options.error(
                f"{option} must be like '2024-01-31 08:00' if the file has dates, or else seconds."
            )
        if not stamp.tz:
            stamp = self._localized(stamp)
        if stamp is pd.NaT or (stamp.tz and not self.zone):
            raise self.options.error(
                f"the file does not tell when {option} is. Pass timezone=, and give {option} a UTC offset."
            )
        return stamp.value

    def _localized(self, stamp: pd.Timestamp) -> pd.Timestamp:
        """A local time in the zone, or else with the offset of the rows around it. NaT if that is unclear."""
        if self.offsets is None:
            return stamp.tz_localize(self.zone, ambiguous="NaT", nonexistent="NaT")
        around = {*self.offsets.loc[: stamp.value].tail(1), *self.offsets.loc[stamp.value :].head(1)}
        return stamp.tz_localize(fixed_zone(*around)) if len(around) == 1 else pd.NaT


class Grid:
    """`steps` steps of `step` seconds that cover `[start, end)`: the span that the options ask for, or all `times`.

    Each step is to hold `width` cells. Steps last 1 s by default, unless that is too coarse: all events would share
    one, or the times are `fine` and have fractions of a second, as those of neurons and cameras do.
    `covered` is the mask of the times that lie in the span.
    """

    def __init__(self, times: EventTimes, width: int, *, fine: bool = False) -> None:
        values = times.values.ravel()
        options = times.options
        first, last = (int(values.min()), int(values.max())) if values.size else (0, 0)
        origin = min(0, first) if times.from_zero else first
        if options.step is None and (0 < last - first < 10**9 or (fine and ((values - origin) % 10**9).any())):
            raise options.error(f"the events span {(last - origin) / 1e9:g} s. Pass step=, the seconds in one step.")
        self.start = times.bound("start", origin)
        self.end = times.bound("end", last + 1)
        self.covered = (values >= self.start) & (values < self.end)
        self.step = options.seconds
        self.moment = times.moment(self.start)
        span = f"the events run from {times.moment(first)} to {times.moment(last)}"
        if self.end <= self.start:
            raise options.error(f"start must lie before the end; {span}.")
        if self.end <= first or self.start > last:
            warn(f"{options.name}: nothing happens between start and end; {span}.")
        self.steps = int(self.index(self.end - 1)) + 1
        check_cells(self.steps * width, options.name, f"Pass a longer step=, or start= and end=; {span}.")

    def index(self, times: Any) -> Any:
        """The step of each time."""
        elapsed = times - self.start
        length = float(f"{self.step * 1e9:.15g}")
        if length.is_integer():
            return elapsed // int(length)
        return np.int64((elapsed * (1 + 1e-12) + 0.5) / length)  # A rounded edge counts as the edge.


def count_spikes(times: EventTimes, cells: Any, shape: Shape, counts: Any = 1) -> Events:
    """The events in each step and flat cell, as [time, *shape]: int16, or wider if a count needs it."""
    width = math.prod(shape)
    grid = Grid(times, width, fine=bool(times.unit))
    flat, which = np.unique((grid.index(times.values[0]) * width + cells)[grid.covered], return_inverse=True)
    totals = np.bincount(which, np.broadcast_to(counts, len(cells))[grid.covered])
    spikes = np.zeros((grid.steps, *shape), _whole_type(totals))
    spikes.put(flat, totals)
    return Events(spikes, None, grid.moment, grid.step)


def paint(times: EventTimes, starts: Any, ends: Any, channels: pd.Categorical, on: Any = True) -> Events:
    """Spikes of uint8, with 1 in each step that an interval touches, both ends included, if its row is `on`."""
    names = tuple(channels.categories)
    grid = Grid(times, len(names))
    inside = on & (ends >= grid.start) & (starts < grid.end)
    # Lay the channels end to end. Sorting the firsts and the lasts apart leaves the same cells covered.
    steps = grid.index(np.array([starts[inside], ends[inside]]).clip(grid.start, grid.end - 1))
    cells = np.sort(channels.codes[inside].astype(np.int64) * grid.steps + steps)
    cells[1] += 1
    # Without their overlaps, the intervals cut that line into runs of 0 and 1 in turn.
    lengths = np.diff(np.maximum.accumulate(cells.T.ravel()), prepend=0, append=len(names) * grid.steps)
    line = np.uint8(np.arange(len(lengths)) % 2).repeat(lengths)
    return Events(line.reshape(-1, grid.steps).T.copy(), names, grid.moment, grid.step)


def _whole_type(counts: np.ndarray) -> Any:
    return np.int16 if counts.max(initial=0) < 2**15 else np.int64


def untimed_table(rows: np.ndarray, names: Names, options: ReadOptions) -> Events:
    """Rows [time, ...] that are steps from time 0."""
    times = EventTimes(options, None, _nanoseconds(np.arange(len(rows)), options.seconds))
    return _placed(rows, names, times, options.seconds)


def timed_table(rows: np.ndarray, names: Names, times: EventTimes) -> Events:
    """Rows with times, which are put on even steps if rounding or jitter is all that keeps them off."""
    order = times.values[0].argsort(kind="stable")
    moments = times.values[0, order]
    times = replace(times, values=moments, lines=times.lines[order], from_zero=False)
    elapsed = (moments - moments[0]) / 1e9
    step = times.options.seconds
    if not times.options.step and elapsed.any():
        gaps = np.diff(np.unique(moments))
        steps = np.rint(gaps / np.quantile(gaps, 0.5, method="lower")).sum()
        step = float(f"{elapsed[-1] / steps:.12g}")
    index = np.rint(elapsed / step).astype(np.int64)
    is_off = (np.diff(index, prepend=-1) == 0) | (abs(elapsed / step - index) >= 0.2)
    if not is_off.any():
        times.values = moments[0] + _nanoseconds(index, step)
    elif not times.options.step:
        raise times.error(f"the rows are not evenly spaced in time. For a table, pass step=. {_IF_EVENTS}", is_off)
    return _placed(rows[order], names, times, step)


def _placed(rows: np.ndarray, names: Names, times: EventTimes, step: float) -> Events:
    """Put rows, in the order of their `times`, into steps. Unless each step has one, the option `hold` says how."""
    options = times.options = replace(times.options, step=step)
    grid = Grid(times, rows[0].size)
    inside = grid.covered
    steps = grid.index(times.values[inside])
    if np.array_equal(steps, np.arange(grid.steps)):
        values = rows[inside]
    elif options.hold is None:
        raise times.error(
            f"not every step of {step:g} s has exactly one row. {_IF_EVENTS} If the rows are a table's, pass "
            "hold=True for readings, which last until the next row and are averaged, or hold=False for counts, which "
            "are added up.",
            inside & (grid.index(times.values) != inside.cumsum() - 1),
        )
    elif options.hold:
        values = _held(rows, times.values, grid, options)
    else:
        values = np.zeros((grid.steps, *rows.shape[1:]))
        np.add.at(values, steps, rows[inside])
    if abs(values).max() > np.finfo(np.float32).max:
        raise options.error("expected values that fit a float32.")
    are_counts = values.min() >= 0 and values.max() < 2**31 and (values == values.astype(np.int32)).all()
    spikes = np.ascontiguousarray(values, _whole_type(values) if are_counts else np.float32)
    return Events(spikes, names, grid.moment, step, from_table=True)


def _held(rows: np.ndarray, times: np.ndarray, grid: Grid, options: ReadOptions) -> np.ndarray:
    """The mean over each step of readings that last until the next one."""
    if times[0] > grid.start:
        raise options.error(f"start= lies {(times[0] - grid.start) / 1e9:g} s before the first reading.")
    edges = grid.start + _nanoseconds(np.arange(grid.steps + 1), grid.step)
    if options.end is None and len(times) > 1:  # The last reading lasts as long as the one before it.
        edges[-1] = np.clip(2 * times[-1] - times[-2], grid.end, edges[-1])
    # Cut at every edge and every reading, so that each piece lies in one step and has one reading.
    cuts = np.union1d(edges, times.clip(edges[0], edges[-1]))
    readings = rows[times.searchsorted(cuts[:-1], "right") - 1].astype(float)
    areas = np.add.reduceat(readings.T * np.diff(cuts), cuts.searchsorted(edges[:-1]), axis=-1)
    return (areas / np.diff(edges)).T.astype(np.float32)
