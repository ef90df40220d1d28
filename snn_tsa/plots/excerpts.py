"""Which sample and which steps a figure shows, and how its time axis is labelled."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, date2num
from matplotlib.ticker import MaxNLocator

from snn_tsa.errors import InputError
from snn_tsa.plots.style import ROUND, inches, whole_ticks

DAY = 86_400
FEWEST_STEPS = 20

Start = datetime | Sequence[datetime | None] | None
"""The time of step 0, or one for each sample."""


@dataclass(frozen=True)
class Excerpt:
    """The `shown` ones of the `count` steps of a `sample`.

    `start` is the time of step 0, and `step` the seconds in a step. Without either, time is counted in steps.
    """

    count: int
    shown: range
    start: pd.Timestamp | None = None
    step: float | None = None
    sample: int = 0

    def of(self, array: np.ndarray) -> np.ndarray:
        """Return this part of an `array` [time, batch, ...]."""
        return array[self.shown, self.sample]

    def time(self, step: float) -> pd.Timestamp:
        return self.start + pd.Timedelta(seconds=step * (self.step or 1)).round("us")

    def text(self, step: int) -> str:
        """Return when `step` is, in words."""
        if self.start is not None:
            return f"{self.time(step):%H:%M:%S.%f}".rstrip("0").rstrip(".")
        return f"step {step}" if self.step is None else f"{step * self.step:g} s"

    def span_text(self, span: range) -> str:
        """Return when the steps of `span` are, in words."""
        return f"{self.text(span[0])} to {self.text(span[-1])}"

    def label(self, ax: Axes) -> None:
        """Give the x axis its ticks and its label. Its coordinates stay steps, for users to draw on."""
        left, right, step = self.shown.start - 0.5, self.shown.stop - 0.5, self.step or 1
        if self.start is not None:
            start = datetime.combine(datetime(1970, 1, 1), self.start.time())  # matplotlib is most exact near that day.
            ends = [start + timedelta(seconds=end * step) for end in (left, right)]
            days = AutoDateLocator(minticks=2, maxticks=max(6, int(inches(ax)[0]) + 2)).tick_values(*ends)
            ticks = np.round((days - date2num(start)) * DAY, 5) / step
            labels = [self.text(tick) for tick in ticks]
            if (right - left) * step > DAY:
                labels = [f"{self.time(tick):%H:%M\n%d %b}" for tick in ticks]
            ax.set_xticks(ticks, labels)
            unit = f"Time from {self.time(self.shown.start).date()}"
        elif self.step is not None:
            seconds = MaxNLocator(6, steps=ROUND).tick_values(left * step, right * step)
            ax.set_xticks(np.divide(seconds, step), [f"{second:.10g}" for second in seconds])
            unit = "Time in seconds"
        else:
            whole_ticks(ax.xaxis)
            unit = "Step"
        if len(self.shown) < self.count:
            unit += f" ({self.shown[0]} to {self.shown[-1]} of {self.count} steps)"
        ax.set(xlabel=unit, xlim=(left, right))


def excerpt_of(count: int, steps: Any, start: Any, step: Any, sample: int = 0) -> Excerpt:
    """Return the Excerpt that a user asks for. `steps` is None or "all", or `(first, stop)` as in a slice."""
    if step is not None and (not isinstance(step, Real) or not 0 < float(step) < np.inf):
        raise InputError(f"step is the seconds in one step, above 0, not {step!r}. To zoom, pass steps=.")
    if start is not None and (not isinstance(start, datetime | np.datetime64) or pd.isna(start)):
        raise InputError(f"start is the time of step 0, a datetime, not {start!r}. To zoom, pass steps=.")
    shown = range(count)
    if isinstance(steps, tuple | list) and len(steps) == 2:
        inside = all(end is None or (isinstance(end, int | np.integer) and -count <= end <= count) for end in steps)
        shown = shown[slice(*steps)] if inside else range(0)
    elif str(steps) not in ("all", "None"):
        shown = range(0)
    if not shown:
        raise InputError(f'steps must be "all", or (first, stop) in order and within 0 to {count}, not {steps!r}.')
    return Excerpt(
        count, shown, None if start is None else pd.Timestamp(start), None if step is None else float(step), sample
    )


def sample_excerpt(array: np.ndarray, sample: Any, steps: Any, start: Any, step: Any) -> Excerpt:
    """Return the Excerpt of one sample of an `array` [time, batch, ...]. `start` may hold a time for each sample."""
    count, batch = array.shape[:2]
    sample = checked_sample(sample, batch)
    starts = checked_starts(start, batch)
    return excerpt_of(count, steps, starts[sample] if starts else start, step, sample)


def checked_sample(sample: Any, batch: int) -> int:
    """Return a user's `sample`, counted from the front."""
    if isinstance(sample, bool) or not isinstance(sample, int | np.integer) or not -batch <= sample < batch:
        raise InputError(f"sample must be a whole number from 0 to {batch - 1}, not {sample!r}.")
    return int(sample) % batch


def checked_starts(start: Any, batch: int) -> list[Any] | None:
    """Return the time of each sample's step 0, if `start` is a list of them."""
    if not np.ndim(start):
        return None
    if np.shape(start) != (batch,):
        raise InputError(f"start must be one datetime, or one for each of the {batch:,} samples.")
    return list(start)


def busy_steps(*maps: np.ndarray) -> range:
    """Return the steps that hold 99% of each map [time, ...], and every cell of 5% of its largest or more."""
    count = len(maps[0])
    ends = []
    for values in filter(np.any, maps):
        size = np.abs(values).reshape(count, -1)
        total = size.sum(1, float).cumsum()
        ends += [*np.searchsorted(total / total[-1], [0.005, 0.995]), *np.flatnonzero(size.max(1) >= 0.05 * size.max())]
    if not ends or np.ptp(ends) > 0.8 * count:
        return range(count)
    margin = 1 + np.ptp(ends) // 20
    stop = min(count, max(max(ends) + 1 + margin, FEWEST_STEPS))
    return range(max(0, min(min(ends) - margin, stop - FEWEST_STEPS)), stop)
