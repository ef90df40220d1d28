"""Surfaces over points [n, p]: what the Hessian says where their slopes vanish, and the Parzen mimic."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from snn_tsa.errors import InputError, warn
from snn_tsa.progress import with_progress

BLOCK_CELLS = 1 << 21
DIRECTIONS = 3
HELD_OUT = 1000
WIDTHS = 24
LEAST_AGREEMENT = 0.8
FAINTEST = -690.0
"""The logarithm of a window, beside the strongest, below which it counts as zero. It spares slow denormal floats."""


class Surface(ABC):
    """A model's class probabilities, or its one value.

    Attributes:
        classes: The label of each output, or None for a regression.
        output: What the model's own result is, in the words of `output=`.
        sigma: For a mimic, the width of its windows.
        agreement: For a mimic, how often it gives the model's label.
    """

    classes: Any = None
    output: str | None = None
    sigma: Any = None
    agreement: Any = None

    @abstractmethod
    def outputs(self, x: np.ndarray) -> np.ndarray:
        """The class probabilities [n, k], or the value [n, 1]."""

    @abstractmethod
    def gradient(self, x: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """The slopes of the sum of each point's `chosen` [n, k] outputs: zero within rounding, and NaN at a jump."""

    @abstractmethod
    def nudge(self, x: np.ndarray) -> np.ndarray:
        """A step [n, p] over which the gradient changes measurably, and little."""


def blocks(count: int, size: int) -> Iterable[slice]:
    """`count` rows, `size` at a time. If they take long, a progress bar shows."""
    size = max(size, 1)
    return with_progress([slice(start, start + size) for start in range(0, count, size)], "Explaining")


def curving(surface: Surface, x: np.ndarray, chosen: np.ndarray, level: Any) -> tuple[np.ndarray, np.ndarray]:
    """At the points that `level` marks, the Hessian's leading eigenvectors [n, k, p] and eigenvalues [n, k].

    Both are zero at other points, and where an eigenvalue is zero.
    """
    count, features = x.shape
    directions = np.zeros((count, min(features, DIRECTIONS), features))
    curvatures = np.zeros(directions.shape[:2])
    if not level.any():
        return directions, curvatures
    # One look to the side tells a plateau, and spares a tree ensemble p^2 calls for each point.
    steps = surface.nudge(x)
    aside = np.random.default_rng(0).uniform(0.5, 1, features)
    sloping = np.nan_to_num(surface.gradient((x + steps * aside)[level], chosen[level])).any(1)
    for row in np.flatnonzero(level)[sloping]:
        moves = np.diag(steps[row])
        outputs = chosen[[row] * features]
        change = surface.gradient(x[row] + moves, outputs) - surface.gradient(x[row] - moves, outputs)
        hessian = np.nan_to_num(change) / steps[row, :, None]
        values, vectors = np.linalg.eigh((hessian + hessian.T) / 4)
        sizes = abs(values)
        for rank, i in enumerate(np.argsort(-sizes)[:DIRECTIONS]):
            if sizes[i] > 1e-4 * sizes.max():
                directions[row, rank] = vectors[:, i] * np.sign(max(vectors[:, i], key=abs))
                curvatures[row, rank] = values[i]
    return directions, curvatures


class Mimic(Surface):
    """A smooth classifier that imitates a hard one `f`, which gave the `reference` points their `labels`.

    With a window `k_i` in proportion to `exp(-|z - x_i|^2 / 2 sigma^2)` on each reference point, and all of them
    adding up to 1, a set of classes has the probability

        P(z) = sum_{f(x_i) in the set} k_i,        dP/dz = sum_i k_i ([f(x_i) in the set] - P) x_i / sigma^2.
    """

    def __init__(self, reference: np.ndarray, labels: np.ndarray, sigma: float | None, seed: int) -> None:
        """Without a `sigma`, the width that agrees most with the labels is chosen, and of equal ones the widest.

        For that, each of up to `HELD_OUT` reference points is held out in turn.
        """
        order = labels.argsort(kind="stable")
        self.classes, self._starts, self._codes = np.unique(labels[order], return_index=True, return_inverse=True)
        if len(self.classes) < 2 or (reference == reference[0]).all():
            raise InputError(
                "All reference points have one class, or the same features. Pass reference= points on both sides of "
                "the model's decision."
            )
        self._centre = reference.mean(0)
        self._points = reference[order] - self._centre
        self._halves = (self._points**2).sum(1) / 2

        held = np.random.default_rng(seed).choice(len(labels), min(len(labels), HELD_OUT), replace=False)
        truth = self._codes[held]
        widths = self._widths_to_try(self._points[held]) if sigma is None else [sigma]
        hits = np.zeros(len(widths))
        for rows, closeness in self._closeness(self._points[held]):
            np.put_along_axis(closeness, held[rows, None], -np.inf, 1)
            hits += [np.sum(self._windows(closeness, width)[1].argmax(1) == truth[rows]) for width in widths]
        self.sigma = float(widths[hits.argmax()])
        self.agreement = float(hits.max() / len(held))
        if self.agreement < LEAST_AGREEMENT or hits.max() <= np.bincount(truth).max():
            warn(
                f"The mimic agrees with the model on only {self.agreement:.0%} of held-out points, which is under 80% "
                "or no more than the commonest class has, so its vectors may mislead. Pass more reference points, or "
                "scale the features alike. A spiking network may decide by timing, which rates hide: try explain."
            )

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return np.concatenate([self._windows(part, self.sigma)[1] for _, part in self._closeness(x - self._centre)])

    def gradient(self, x: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        found = np.empty_like(x)
        resolution = 1e-12 * abs(self._points).max(0)
        for rows, closeness in self._closeness(x - self._centre):
            k, p = self._windows(closeness, self.sigma)
            counted = chosen[rows]
            inside, outside = (p.sum(1, keepdims=True, where=side) for side in (counted, ~counted))
            total = k * np.where(counted, outside, -inside)[:, self._codes] @ self._points
            found[rows] = total * (abs(total) > inside * outside * resolution)
        return found / self.sigma**2

    def nudge(self, x: np.ndarray) -> np.ndarray:
        return np.full_like(x, 1e-3 * self.sigma)

    def _closeness(self, z: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """`-|z - x_i|^2 / 2`, up to a constant in each row, for a few of the centred points `z` at a time."""
        for rows in blocks(len(z), BLOCK_CELLS // max(self._points.shape)):
            yield rows, z[rows] @ self._points.T - self._halves

    @np.errstate(over="ignore")
    def _windows(self, closeness: np.ndarray, sigma: float) -> tuple[np.ndarray, np.ndarray]:
        """The windows `k_i`, and their sum in each class. Far from the data they underflow, unless scaled first."""
        levels = (closeness - closeness.max(1, keepdims=True)) / sigma**2
        k = np.exp(levels.clip(FAINTEST)) * (levels > FAINTEST)
        k /= k.sum(1, keepdims=True)
        return k, np.add.reduceat(k, self._starts, 1)

    def _widths_to_try(self, z: np.ndarray) -> Any:
        """From the radius of the data down to a quarter of the usual gap between distinct neighbours."""
        square_radius = 2 * self._halves.mean()
        gaps = np.empty(len(z))
        for rows, closeness in self._closeness(z):
            squares = (z[rows] ** 2).sum(1, keepdims=True) - 2 * closeness
            gaps[rows] = squares.min(1, where=squares > 1e-12 * square_radius, initial=square_radius)
        return np.geomspace(np.sqrt(square_radius), np.median(np.sqrt(gaps)) / 4, WIDTHS)
