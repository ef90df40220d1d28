"""Surfaces over points [n, p]: slopes by differences, what the Hessian says where they vanish, and the Parzen mimic."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import softmax

from snn_tsa.errors import InputError, warn
from snn_tsa.progress import progress_bar

BLOCK_CELLS = 1 << 21
OFFSETS = np.array([-1, -0.5, 0.5, 1])
TRIES = 5
DIRECTIONS = 3
HELD_OUT = 1000
WIDTHS = 24
LEAST_AGREEMENT = 0.8
FAINTEST = -300.0
"""The logarithm below which a window no longer counts beside the strongest of its class. It spares denormals."""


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


def blocks(count: int, size: int) -> Iterator[slice]:
    """`count` rows, `size` at a time. If they take long, a terminal shows a progress bar."""
    size = max(size, 1)
    with progress_bar(count, None, sys.stderr.isatty()) as bar:
        for start in range(0, count, size):
            yield slice(start, start + size)
            bar.update(min(size, count - start))


def differences(surface: Surface, x: np.ndarray, chosen: np.ndarray, eps: float) -> np.ndarray:
    """The gradient by central differences, for a model with the precision `eps`.

    Five values along each feature must lie on a parabola. Where they do not, the step shrinks.
    """
    found, centre = np.full(x.shape, np.nan), (surface.outputs(x) * chosen).sum(1)
    steps = 2 ** np.round(np.log2(eps ** (1 / 3) * np.maximum(np.abs(x), 1)))
    rounding = eps * np.abs(centre)
    noise = rounding if surface.classes is None else np.maximum(rounding, eps)  # A small chance may be 1 less a large.
    for _ in range(TRIES):
        pending = np.argwhere(np.isnan(found) & (steps > 64 * eps * np.abs(x)))
        for block in blocks(len(pending), BLOCK_CELLS // (8 * max(x.shape[1], chosen.shape[1]))):
            rows, features = pending[block].T
            h, moved = steps[rows, features], np.tile(x[rows], (4, 1, 1))
            moved[:, np.arange(len(rows)), features] += np.outer(OFFSETS, h)
            values = surface.outputs(np.concatenate(moved)).reshape(4, len(rows), -1)
            with np.errstate(invalid="ignore"):
                far_left, left, right, far_right = changes = (values * chosen[rows]).sum(2) - centre[rows]
                near, far, span = right - left, far_right - far_left, np.abs(changes).max(0)
                rise = (8 * near - far) / 6  # Richardson's rule.
                rise[np.abs(rise) <= 4 * rounding[rows] + 1e-6 * span] = 0
                roughness = np.abs(far - 2 * near) + np.abs(far_right + far_left - 4 * (right + left))
                smooth = np.isfinite(span) & (roughness <= 1e-3 * span + 64 * noise[rows])
                found[rows, features] = np.where(smooth, rise / h, np.nan)
        steps /= 32
    return found


def curving(surface: Surface, x: np.ndarray, chosen: np.ndarray, level: Any) -> tuple[np.ndarray, np.ndarray]:
    """At the points that `level` marks, the Hessian's leading eigenvectors [n, k, p] and eigenvalues [n, k].

    Both are zero at other points, and where an eigenvalue is zero.
    """
    count, features = x.shape
    most = min(features, DIRECTIONS)
    directions, curvatures = np.zeros((count, most, features)), np.zeros((count, most))
    if not level.any():
        return directions, curvatures
    # One look to the side tells a plateau, and spares a tree ensemble p^2 calls for each point.
    steps, aside = surface.nudge(x), np.random.default_rng(0).uniform(0.5, 1, features)
    sloping = np.nan_to_num(surface.gradient((x + steps * aside)[level], chosen[level])).any(1)
    for row in np.flatnonzero(level)[sloping]:
        moves = np.diag(steps[row])
        around = surface.gradient(x[row] + np.vstack([moves, -moves]), np.tile(chosen[row], (2 * features, 1)))
        hessian = np.nan_to_num(around[:features] - around[features:]) / (2 * steps[row, :, None])
        values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
        leading = [i for i in np.argsort(-np.abs(values))[:most] if abs(values[i]) > 1e-4 * np.abs(values).max()]
        for rank, i in enumerate(leading):
            vector = vectors[:, i]
            directions[row, rank], curvatures[row, rank] = vector * np.sign(vector[np.abs(vector).argmax()]), values[i]
    return directions, curvatures


class Mimic(Surface):
    """A smooth classifier that imitates a hard one `f`, which gave the `reference` points their `labels`.

    With a window `k_i = exp(-|z - x_i|^2 / 2 sigma^2)` on each reference point, a set of classes has the probability

        P(z) = sum_{f(x_i) in the set} k_i / sum_i k_i,        dP/dz = P (1 - P) (m_in - m_out) / sigma^2,

    where `m_in` and `m_out` are the means, weighted by `k_i`, of the points inside and outside the set. Far from the
    data every `k_i` underflows, so they are kept as logarithms until the largest has been taken out.
    """

    def __init__(self, reference: np.ndarray, labels: np.ndarray, sigma: float | None, seed: int, advice: str) -> None:
        """Without a `sigma`, the width that agrees most with the labels is chosen, and of equal ones the widest.

        For that, each of up to `HELD_OUT` reference points is held out in turn. `advice` is for a poor fit.
        """
        self.classes, codes = np.unique(labels, return_inverse=True)
        if len(self.classes) < 2:
            raise InputError(
                f"The model gives all reference points one class, {self.classes.item()!r}. Pass reference= points on "
                "both sides of its decision."
            )
        if (reference == reference[0]).all():
            raise InputError(f"All reference points have the same features. {advice}")
        self.reference, self._centre = reference, reference.mean(0)
        self._points = reference[np.argsort(codes, kind="stable")] - self._centre
        self._halves, codes = (self._points**2).sum(1) / 2, np.sort(codes)
        self._borders = np.flatnonzero(np.diff(codes)) + 1  # Between the classes.

        held = np.random.default_rng(seed).choice(len(codes), min(len(codes), HELD_OUT), replace=False)
        widths = self._widths_to_try(self._points[held]) if sigma is None else [sigma]
        hits = np.zeros((len(widths), len(held)))
        for rows, closeness in self._closeness(self._points[held]):
            closeness[np.arange(len(closeness)), held[rows]] = -np.inf
            for row, width in zip(hits, widths, strict=True):
                row[rows] = self._weigh(closeness.copy(), width).argmax(1) == codes[held[rows]]
        agreements, commonest = hits.mean(1), np.bincount(codes[held]).max() / len(held)
        self.sigma, self.agreement = float(widths[agreements.argmax()]), float(agreements.max())
        if self.agreement < LEAST_AGREEMENT or self.agreement <= commonest:
            warn(
                f"The mimic agrees with the model on only {self.agreement:.0%} of held-out points, where the commonest "
                f"class has {commonest:.0%}, so its vectors may mislead. {advice}"
            )

    def outputs(self, x: np.ndarray) -> np.ndarray:
        masses = [self._weigh(closeness, self.sigma) for _, closeness in self._closeness(x - self._centre)]
        return softmax(np.concatenate(masses), axis=1)

    def gradient(self, x: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        found, resolution = np.empty_like(x), 1e-12 * np.abs(self._points).max(0)
        groups = np.split(self._points, self._borders)
        for rows, k in self._closeness(x - self._centre):
            p, counted = softmax(self._weigh(k, self.sigma), axis=1), chosen[rows]
            inside, outside = (p.sum(1, keepdims=True, where=side) for side in (counted, ~counted))
            shares = p * np.where(counted, outside, -inside)
            parts = zip(shares.T, np.hsplit(k, self._borders), groups, strict=True)
            total = sum((share / own.sum(1))[:, None] * (own @ group) for share, own, group in parts)
            found[rows] = np.where(np.abs(total) > inside * outside * resolution, total, 0)
        return found / self.sigma**2

    def nudge(self, x: np.ndarray) -> np.ndarray:
        return np.full_like(x, 1e-3 * self.sigma)

    def _closeness(self, z: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """`-|z - x_i|^2 / 2`, up to a constant in each row, for a few of the centred points `z` at a time."""
        for rows in blocks(len(z), BLOCK_CELLS // max(self._points.shape)):
            closeness = z[rows] @ self._points.T
            closeness -= self._halves
            yield rows, closeness

    def _weigh(self, closeness: np.ndarray, sigma: float) -> np.ndarray:
        """The logarithm of each class's mass. `closeness` becomes the windows, each class's largest being 1."""
        starts = [0, *self._borders]
        peaks = np.maximum.reduceat(closeness, starts, 1)
        with np.errstate(over="ignore"):
            for part, peak in zip(np.hsplit(closeness, self._borders), peaks.T, strict=True):
                part -= np.nan_to_num(peak)[:, None]
            closeness /= sigma**2
            levels = (peaks - peaks.max(1, keepdims=True)) / sigma**2
        np.exp(np.maximum(closeness, FAINTEST, out=closeness), out=closeness)
        return levels + np.log(np.add.reduceat(closeness, starts, 1))

    def _widths_to_try(self, z: np.ndarray) -> Any:
        """From the radius of the data down to a quarter of the usual gap between distinct neighbours."""
        square_radius, gaps = 2 * self._halves.mean(), np.empty(len(z))
        for rows, closeness in self._closeness(z):
            squares = (z[rows] ** 2).sum(1, keepdims=True) - 2 * closeness
            gaps[rows] = squares.min(1, where=squares > 1e-12 * square_radius, initial=square_radius)
        return np.geomspace(np.sqrt(square_radius), np.median(np.sqrt(gaps)) / 4, WIDTHS)
