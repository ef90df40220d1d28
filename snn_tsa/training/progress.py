"""Show how far training has come, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from snn_tsa.training.fitting import Checkpoint

SECONDS_BETWEEN_LINES = 10


@contextmanager
def progress_bar(epochs: int, patience: int, *, shown: bool) -> Iterator[Callable[[Checkpoint], None]]:
    """A function to call after each epoch. A log or a notebook, which cannot redraw, gets a line now and then."""
    console = Console(file=sys.stderr, force_jupyter=False, quiet=not shown)
    columns = TextColumn("{task.description}"), BarColumn(16), TimeElapsedColumn()
    with Progress(*columns, console=console, redirect_stdout=False, redirect_stderr=shown) as bar:
        task, printed = bar.add_task("training", total=None), time.monotonic()

        def show(now: Checkpoint) -> None:
            nonlocal printed
            text = f"epoch {now.epoch}, best {now.best_epoch} ({now.best_score.balanced_accuracy:.1%} on validation)"
            bar.update(task, description=text, completed=now.epoch, total=now.last_epoch(epochs, patience))
            if not console.is_terminal and time.monotonic() - printed > SECONDS_BETWEEN_LINES:
                console.print(text)
                printed = time.monotonic()

        yield show
