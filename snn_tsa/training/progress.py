"""Show how far training has come, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from snn_tsa.training.fitting import Checkpoint

SECONDS_BETWEEN_LINES = 10


@contextmanager
def epoch_bar(epochs: int, patience: int, *, shown: bool) -> Iterator[Callable[[Checkpoint], None]]:
    """A function to call after each epoch. A log or a notebook is written to only now and then."""
    interval = 0.1 if sys.stderr.isatty() else SECONDS_BETWEEN_LINES
    with tqdm(desc="Training", bar_format="{desc} {bar:16} {elapsed}", mininterval=interval, disable=not shown) as bar:

        def show(now: Checkpoint) -> None:
            text = f"epoch {now.epoch}, best {now.best_epoch} ({now.best_score.balanced_accuracy:.1%} on validation)"
            bar.set_description_str(text, refresh=False)
            bar.total = now.last_epoch(epochs, patience)
            bar.update(now.epoch - bar.n)

        yield show
