"""The progress bar of a long job."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

QUIET_SECONDS = 2


def progress_bar(total: int, unit: str | None, shown: bool, doing: str = "Explaining") -> tqdm:
    """A bar that appears once the job has taken a while. Without a `unit`, it shows only the share and the time."""
    return tqdm(
        desc=doing,
        total=total,
        unit=f" {unit}",
        bar_format=None if unit else "{l_bar}{bar}| {elapsed}<{remaining}",
        disable=not shown,
        delay=QUIET_SECONDS,
        mininterval=0.5,
        miniters=0,
        smoothing=0,
        leave=False,
    )


def with_progress(passes: Iterable[Any], doing: str) -> tqdm:
    """`passes`, with a bar once they have taken a while. It is shown only in a terminal or a notebook."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(passes, doing, unit=" passes", disable=not watched, delay=QUIET_SECONDS, leave=False)
