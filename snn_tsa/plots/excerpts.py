"""Which sample and which steps a figure shows, and how its time axis is labelled."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, date2num
from matplotlib.ticker import MaxNLocator

from snn_tsa.errors import InputError
from snn_tsa.plots.pixels import Blocks
from snn_tsa.plots.style import ROUND, inches, name_rows, whole_ticks
from snn_tsa.values.arguments import positive

DAY = 86_400
FEWEST_STEPS = 20

Start = datetime | Sequence[datetime | None] | None
"""The time of step 0, or one for each sample."""


class Excerpt:
    """The part of a `sample` of `count` steps that a user asks for.

    Attributes:
        shown: The steps that are drawn. `steps` gives them as `(first, stop)`, read like a slice, or as "all". With
            None they are all steps too, until `zoom` narrows them.
        start: The time of step 0, or None.
        step: The seconds in a step. It is None if time is counted in steps.
    """

    def __init__(self, count: int, steps: Any = "all", start: Any = None, step: Any = None, sample: int = 0) -> None:
        if start is not None:
            if not isinstance(start, datetime | np.datetime64) or pd.isna(start):
                raise InputError(f"start is the time of step 0, a datetime, not {start!r}. To zoom, pass steps=.")
            start = pd.Timestamp(start)
        self.count = count
        self.sample = sample
        self.start = start
        self.step = None if step is None else positive(step, "step (the seconds in one step; to zoom, pass steps=)")
        self.shown = _checked_steps(steps, count)
        self._may_zoom = steps is None

    def of(self, array: np.ndarray) -> np.ndarray:
        """Return this part of an `array` [time, batch, ...]."""
        return array[self.shown, self.sample]

    def zoom(self, *maps: np.ndarray) -> range:
        """Show only the steps in which the `maps` hold their attribution, unless the user chose some. Return them."""
        if self._may_zoom:
            self.shown = busy_steps(*maps)
        return self.shown

    def time(self, step: Any) -> Any:
        """Return the time of a `step`, or those of an array of steps."""
        return self.start + pd.to_timedelta(step * (self.step or 1), "s").round("us")

    def text(self, step: Any) -> str:
        """Return when `step` is, in words."""
        if self.start:
            return f"{self.time(step):%H:%M:%S.%f}".rstrip("0").rstrip(".")
        return f"{step * self.step:g} s" if self.step else f"step {step}"

    def span_text(self, span: range | np.ndarray) -> str:
        """Return when the steps of `span` are, in words."""
        return f"{self.text(span[0])} to {self.text(span[-1])}"

    def raster(self, ax: Axes, count: int, names: Sequence[str] | None, unit: str) -> Blocks:
        """Label `ax` for `count` rows over these steps, and return the Blocks in which to draw their cells."""
        name_rows(ax, count, names, unit)
        self.label(ax)
        return Blocks(ax, (count, len(self.shown)), self.shown.start)

    def label(self, ax: Axes) -> None:
        """Give the x axis its ticks and its label. Its coordinates stay steps, for users to draw on."""
        shown = self.shown
        step = self.step or 1
        edges = np.array([shown.start, shown.stop]) - 0.5
        if self.start:
            start = datetime.combine(datetime(1970, 1, 1), self.start.time())  # matplotlib is most exact near that day.
            ends = [start + timedelta(seconds=edge) for edge in edges * step]
            days = AutoDateLocator(minticks=2, maxticks=max(6, int(inches(ax)[0]) + 2)).tick_values(*ends)
            ticks = np.round((days - date2num(start)) * DAY, 5) / step
            dated = len(shown) * step > DAY
            ax.set_xticks(ticks, [f"{self.time(tick):%H:%M\n%d %b}" if dated else self.text(tick) for tick in ticks])
            unit = f"Time from {self.time(shown.start).date()}"
        elif self.step:
            seconds = MaxNLocator(6, steps=ROUND).tick_values(*edges * step)
            ax.set_xticks(np.divide(seconds, step), [f"{second:.10g}" for second in seconds])
            unit = "Time in seconds"
        else:
            whole_ticks(ax.xaxis)
            unit = "Step"
        if len(shown) < self.count:
            unit += f" ({shown[0]} to {shown[-1]} of {self.count} steps)"
        ax.set(xlabel=unit, xlim=edges)


def _checked_steps(steps: Any, count: int) -> range:
    """Return a user's `steps` as a range of one step or more."""
    match steps:
        case None | str("all"):
            return range(count)
        case [first, stop] if not isinstance(steps, range):
            inside = all(end is None or (isinstance(end, int | np.integer) and -count <= end <= count) for end in steps)
            if inside and (shown := range(count)[first:stop]):
                return shown
    raise InputError(f'steps must be "all", or (first, stop) in order and within 0 to {count}, not {steps!r}.')


def sample_excerpt(array: np.ndarray, sample: Any, steps: Any, start: Any, step: Any) -> Excerpt:
    """Return the Excerpt of one sample of an `array` [time, batch, ...]. `start` may hold a time for each sample."""
    count, batch = array.shape[:2]
    sample = checked_sample(sample, batch)
    return Excerpt(count, steps, checked_starts(start, batch)[sample], step, sample)


def checked_sample(sample: Any, batch: int) -> int:
    """Return a user's `sample`, counted from the front."""
    if isinstance(sample, bool) or not isinstance(sample, int | np.integer) or not -batch <= sample < batch:
        raise InputError(f"sample must be a whole number from 0 to {batch - 1}, not {sample!r}.")
    return int(sample) % batch


def checked_starts(start: Any, batch: int) -> list[Any]:
    """Return the time of each sample's step 0, from a list of them or from one for all."""
    if np.shape(start) not in ((), (batch,)):
        raise InputError(f"start must be one datetime, or one for each of the {batch:,} samples.")
    return list(start) if np.ndim(start) else [start] * batch


def busy_steps(*maps: np.ndarray) -> range:
    """Return the steps that hold 99% of each map [time, ...], and every cell of 5% of its largest or more."""
    count = len(maps[0])
    ends = []
    for values in filter(np.any, maps):
        size = np.abs(values).reshape(count, -1)
        total = size.sum(1, float).cumsum()
        ends += [*np.searchsorted(total / total[-1], [0.005, 0.995]), *np.flatnonzero(size.max(1) >= 0.05 * size.max())]
    first = min(ends, default=0)
    last = max(ends, default=count)
    if last - first > 0.8 * count:
        return range(count)
    margin = 1 + (last - first) // 20
    stop = min(count, max(last + 1 + margin, FEWEST_STEPS))
    return range(max(0, min(first - margin, stop - FEWEST_STEPS)), stop)
