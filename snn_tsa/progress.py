"""The progress bar of a long job."""

from tqdm import tqdm

QUIET_SECONDS = 2


def progress_bar(total: int, unit: str, shown: bool, done: int = 0, doing: str = "Explaining") -> tqdm:
    return tqdm(
        desc=doing, total=total, initial=done, unit=f" {unit}", disable=not shown, delay=QUIET_SECONDS, leave=False
    )
