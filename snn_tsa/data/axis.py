"""The axis of a file's times, in whole nanoseconds so that no event slips across a step's edge, and its time zone."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone, tzinfo
from numbers import Real

import numpy as np
import pandas as pd

from snn_tsa.data import dates
from snn_tsa.data.dates import HOUR
from snn_tsa.data.options import Moment, Options
from snn_tsa.errors import InputError

LIMIT = 4.4e9  # The most seconds that a time may lie from zero.


@dataclass(frozen=True, eq=False)
class Axis:
    """How to read nanoseconds: since 1970 if `dated`, and in UTC if there is a `zone`.

    `origin` is where a recording starts by default; None means at its first event. `written` holds the local times
    and the UTC offsets of a file whose offset changes.
    """

    dated: bool = False
    zone: tzinfo | None = None
    origin: int | None = None
    written: tuple[np.ndarray, np.ndarray] | None = None

    def moment(self, time: int) -> datetime | float:
        zone = self.zone
        if self.written:
            local, offsets = self.written
            zone = fixed_zone(offsets[np.abs(local - offsets - time).argmin()])
        return pd.Timestamp(time, tz=zone).to_pydatetime(warn=False) if self.dated else time / 1e9

    def time(self, moment: Moment, option: str, options: Options) -> int:
        """The user's `start` or `end` on this axis."""
        if isinstance(moment, Real) and (self.zone or not self.dated) and abs(float(moment)) < LIMIT:
            return int(nanoseconds(np.array([moment if hasattr(moment, "dtype") else float(moment)]), 1.0)[0])
        if not self.dated or not isinstance(moment, str | date | np.datetime64):
            expected = "a datetime or a text like '2024-01-31 08:00'" if self.dated else "a number of seconds"
            raise options.error(f"{option} must be {expected} for this file, not {moment!r}.")
        text = moment.isoformat() if isinstance(moment, date) else str(moment)
        try:
            (local,), offset = dates.parse(np.array([text], object), np.zeros(1, int), options)
        except InputError:
            raise options.error(f"{option} must be a time like '2024-01-31 08:00', not {moment!r}.") from None
        if offset is not None and not self.zone:
            raise options.error(f"{option} has a time zone, but the file's times have none. Pass timezone=.")
        if (time := self._in_utc(local) if offset is None else local - offset[0]) is None:
            advice = "Give it a UTC offset" + ("." if options.zone else ", or pass timezone=.")
            raise options.error(f"the clocks changed around {option}={moment!r}. {advice}")
        return int(time)

    def _in_utc(self, time: int) -> int | None:
        """A local time in UTC, by the zone or else by the offset of the rows around it. None if that is unclear."""
        if not self.written:
            found = pd.Timestamp(time).tz_localize(self.zone, "NaT", "NaT")
            return None if found is pd.NaT else found.value
        local, offsets = self.written
        order = np.argsort(local)
        before, after = offsets[order.take(np.searchsorted(local[order], time) - np.array([1, 0]), mode="clip")]
        return time - before if before == after else None


def fixed_zone(offset: int) -> tzinfo:
    return timezone(timedelta(seconds=int(offset) // 10**9))


def nanoseconds(times: np.ndarray, unit: float) -> np.ndarray:
    """Times in units of `unit` seconds. Whole numbers stay exact, and floats keep the digits that they really hold."""
    if times.dtype == np.float32 and (times % 1).any():  # Widened as it is, 0.7 would fall just short of its step.
        times = times.astype("S16")
    times = times.astype(np.int64 if times.dtype.kind in "iu" else float)
    scale, whole = float(f"{unit * 1e9:.15g}"), times // 1
    grain = 1000 if times.dtype == float and np.abs(times).max(initial=0) * unit > 1e6 else 1
    rest = (times - whole) * scale + whole * (scale % 1)
    return whole.astype(np.int64) * int(scale) + np.rint(rest / grain).astype(np.int64) * grain


def to_utc(local: np.ndarray, lines: np.ndarray, options: Options) -> np.ndarray:
    """Local times [columns, rows] in `options.zone` as UTC.

    In the hour that comes twice, a time is known if only one choice keeps the rows in order and each end after its
    start.
    """
    if local[0, 0] > local[0, -1] + HOUR:  # The newest row comes first.
        return to_utc(local[:, ::-1], lines[::-1], options)[:, ::-1]
    index = pd.DatetimeIndex(local.ravel().view("M8[ns]"))
    both = [index.tz_localize(options.zone, np.full(len(index), summer), "NaT") for summer in (True, False)]
    for cell in np.flatnonzero(both[0].isna())[:1]:
        fault = f"the clocks in {options.zone} skipped {index[cell]}. Is timezone= right?"
        raise options.bad_line(fault, lines[cell % len(lines)])
    early, late = np.sort([times.asi8.reshape(local.shape) for times in both], axis=0)
    lowest, highest, twice = early.copy(), late.copy(), (early != late).any(axis=0)
    lowest[0] = np.where(early[0] < np.maximum.accumulate(early[0]), late[0], early[0])
    lowest[-1] = np.where(lowest[-1] < lowest[0], late[-1], lowest[-1])
    highest[0] = np.where(late[0] > late[-1], early[0], late[0])
    highest[0] = np.where(highest[0] > np.minimum.accumulate(highest[0, ::-1])[::-1], early[0], highest[0])
    if (unknown := twice & ((lowest != highest).any(axis=0) | (np.diff(lowest[0]) < 0).any())).any():
        fault = "the clocks showed this time twice, and the order of the rows does not say which. Add UTC offsets."
        raise options.bad_line(fault, *lines[unknown])
    return lowest


def check_unchanged(local: np.ndarray, lines: np.ndarray, options: Options) -> None:
    """Refuse local times [columns, rows] that go back by up to an hour early on a Sunday in spring or autumn."""
    gaps = np.diff(local[0]) * (-1 if local[0, 0] > local[0, -1] + HOUR else 1)
    back = np.append(False, (gaps < 0) & (gaps >= -HOUR)) | (local[-1] < local[0])
    clock = pd.DatetimeIndex(local[0, back])
    suspects = lines[back][(clock.day_of_week == 6) & (clock.hour < 4) & clock.month.isin((3, 4, 9, 10, 11))]
    if len(suspects):
        advice = 'Pass timezone=, such as "Europe/Berlin", or "UTC" if they did not.'
        raise options.error(f"the time goes back, and the clocks may have changed that night. {advice}", suspects[0])
