"""One recording or log, cut into steps."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np


@dataclass(frozen=True, eq=False)
class Events:
    """What `read_events` returns.

    `spikes` is [time, channels], or [time, 2, y, x] for a camera. `channels` names the second axis, or is
    None if the file gives no names. Step `t` covers `step` seconds from `start + t * step`, where `start`
    is a datetime if the file has dates, else seconds.
    """

    spikes: np.ndarray
    channels: tuple[str, ...] | None
    start: datetime | float
    step: float
