"""The time axis: which steps are shown, and how they are labelled."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from snn_tsa.errors import InputError
from snn_tsa.plots.style import figure_of

DAY = 86_400
FEWEST_STEPS = 20
ROUND_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200)

Start = datetime | Sequence[datetime | None] | None
"""The time of step 0, or one for each sample."""


@dataclass(frozen=True)
class Clock:
    """The time of step 0, and the seconds in a step. Without either, time is counted in steps."""

    start: pd.Timestamp | None = None
    step: float | None = None

    def time(self, step: float) -> pd.Timestamp:
        return self.start + pd.Timedelta(seconds=step * (self.step or 1)).round("us")

    def text(self, step: int) -> str:
        if self.start is not None:
            return f"{self.time(step):%H:%M:%S.%f}".rstrip("0").rstrip(".")
        return f"step {step}" if self.step is None else f"{step * self.step:g} s"


def checked_starts(start: Any, batch: int) -> list[Any] | None:
    """The time of each sample's step 0, if `start` is a list of them."""
    if not isinstance(start, list | tuple | np.ndarray | pd.Index | pd.Series):
        return None
    if np.ndim(start) != 1 or len(start) != batch:
        raise InputError(f"start must be one datetime, or one for each of the {batch:,} samples.")
    return list(start)


def sample_clock(start: Any, step: Any, sample: int, batch: int) -> Clock:
    """The clock of the one sample that a figure shows."""
    starts = checked_starts(start, batch)
    return checked_clock(start if starts is None else starts[sample], step)


def checked_clock(start: Any, step: Any) -> Clock:
    if step is not None and (not isinstance(step, Real) or not 0 < float(step) < np.inf):
        raise InputError(f"step is the seconds in one step, above 0, not {step!r}. To zoom, pass steps=.")
    if start is not None and (not isinstance(start, datetime | np.datetime64) or pd.isna(start)):
        raise InputError(f"start is the time of step 0, a datetime, not {start!r}. To zoom, pass steps=.")
    return Clock(None if start is None else pd.Timestamp(start), None if step is None else float(step))


def checked_steps(steps: Any, count: int) -> range:
    """The steps meant by "all", or by a pair `(first, stop)` that is read like a slice."""
    if isinstance(steps, str) and steps == "all":
        return range(count)
    if (
        isinstance(steps, tuple | list)
        and len(steps) == 2
        and all(end is None or (isinstance(end, int | np.integer) and abs(int(end)) <= count) for end in steps)
        and (chosen := range(count)[steps[0] : steps[1]])
    ):
        return chosen
    raise InputError(f'steps must be "all", or (first, stop) in order and within 0 to {count}, not {steps!r}.')


def busy_steps(maps: Iterable[np.ndarray], count: int) -> range:
    """The steps that hold 99% of each map [time, ...], and every cell of 5% of its largest or more."""
    ends: list[int] = []
    for values in maps:
        size = np.abs(values).reshape(len(values), -1)
        if size.any():
            share = np.cumsum(size.sum(1, dtype=float))
            strong = np.flatnonzero(size.max(1) >= 0.05 * size.max())
            ends += [*np.searchsorted(share / share[-1], [0.005, 0.995]), strong[0], strong[-1]]
    if not ends or max(ends) - min(ends) > 0.8 * count:
        return range(count)
    margin = 1 + (max(ends) - min(ends)) // 20
    stop = min(count, max(max(ends) + 1 + margin, FEWEST_STEPS))
    return range(max(0, min(min(ends) - margin, stop - FEWEST_STEPS)), stop)


def label_time(ax: Axes, shown: range, count: int, clock: Clock) -> None:
    """Label the x axis. Its coordinates stay steps, so that a user can draw on it."""
    room = max(2, int(ax.bbox.width / figure_of(ax).dpi / 0.75))
    whole = len(shown) == count
    part = "" if whole else f"{shown[0]} to {shown[-1]} of {count}"
    if clock.start is not None:
        ax.set_xticks(*_clock_ticks(shown, clock, room))
        label = f"Time from {clock.time(shown[0]):%Y-%m-%d}"
        if clock.time(shown[0]).date() == clock.time(shown[-1]).date():
            label = label.replace("from", "on")
    elif clock.step is not None:
        seconds = _round_values(shown[0] * clock.step, shown[-1] * clock.step, room)
        ax.set_xticks(seconds / clock.step, [f"{second:.10g}" for second in seconds])
        label = "Time in seconds"
    else:
        ax.xaxis.set_major_locator(MaxNLocator(room + 1, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
        ax.ticklabel_format(axis="x", style="plain", useOffset=False)
        label = "Step"
    if not whole:
        label += f" ({part})" if label == "Step" else f" (steps {part})"
    ax.set_xlabel(label)
    ax.set_xlim(shown.start - 0.5, shown.stop - 0.5)


def _round_values(low: float, high: float, room: int) -> np.ndarray:
    if low == high:
        return np.array([low])
    values = np.array(MaxNLocator(room, steps=[1, 2, 5, 10]).tick_values(low, high))
    return values[(values >= low) & (values <= high)]


def _clock_ticks(shown: range, clock: Clock, room: int) -> tuple[np.ndarray, list[str]]:
    """Steps that fall on round clock times, and their labels."""
    step, origin = clock.step or 1, clock.time(0)
    offset = (origin.tz_localize(None) - origin.tz_localize(None).normalize()).total_seconds()
    low, high = offset + shown[0] * step, offset + shown[-1] * step
    if high - low < 2:
        ticks = (_round_values(low, high, max(2, room * 2 // 3)) - offset) / step
        return ticks, [clock.text(tick) for tick in ticks]
    gap = next((s for s in ROUND_SECONDS if s * (room + 1) >= high - low), np.ceil((high - low) / room / DAY) * DAY)
    ticks = (np.arange(np.ceil(low / gap), high // gap + 1) * gap - offset) / step
    form = "%H:%M:%S" if gap < 60 else "%H:%M" if high - low < DAY else "%H:%M\n%d %b"
    return ticks, [f"{clock.time(tick):{form}}" for tick in ticks]
