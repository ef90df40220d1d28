"""One measure of one method, and the 95% intervals."""

from dataclasses import dataclass, field
from math import nan, sqrt

import numpy as np

RESAMPLES, AT_ONCE = 2000, 100


@dataclass(frozen=True)
class Score:
    """How one method did by one measure.

    Attributes:
        value: The measure, or NaN where it could not be taken.
        interval: Its 95% interval (low, high), or None if it has none.
        details: Further scores that help to read this one, by name.
        curve: For a deletion measure, how much was changed and the share of decisions that survived it.
        note: What to know before trusting the value, or None.
    """

    value: float
    interval: tuple[float, float] | None = None
    details: dict[str, "Score"] = field(default_factory=dict, repr=False)
    curve: tuple[tuple[float, ...], tuple[float, ...]] | None = field(default=None, repr=False)
    note: str | None = field(default=None, repr=False)


def rate(value: float, samples: int) -> Score:
    """A share with the paper's Equation 5: `value ± 1.96 sqrt(value (1 - value) / samples)`."""
    value = min(float(value), 1.0)
    half = 1.96 * sqrt(value * (1 - value) / samples)
    return Score(value, (max(value - half, 0.0), min(value + half, 1.0)))


def mean(values: np.ndarray, seed: int) -> Score:
    """The mean of those `values` that are not NaN, with a percentile bootstrap over them."""
    values = np.asarray(values, float)[~np.isnan(values)]
    if not len(values):
        return Score(nan)
    random, value = np.random.default_rng(seed), float(values.mean())
    means = [random.choice(values, (AT_ONCE, len(values))).mean(1) for _ in range(RESAMPLES // AT_ONCE)]
    low, high = np.percentile(means, [2.5, 97.5]).tolist()
    return Score(value, (min(low, value), max(high, value)))


def class_weights(classes: np.ndarray) -> np.ndarray:
    """The weight of each sample in a balanced accuracy: each class that occurs counts alike."""
    counts = np.bincount(classes)
    return 1 / (counts[classes] * np.count_nonzero(counts))


def balanced(classes: np.ndarray, hits: np.ndarray) -> float:
    """The balanced accuracy: the mean of `hits` in each class that occurs, averaged over those classes."""
    counts = np.bincount(classes)
    return float(np.mean(np.bincount(classes, hits)[counts > 0] / counts[counts > 0]))


def for_some(flags: np.ndarray, text: str) -> str | None:
    """A note on the samples in `flags`, if there are any."""
    return f"For {np.count_nonzero(flags)} of {len(flags)} samples {text}" if np.any(flags) else None
