"""Gradients of a model's outputs by central differences, and what the Hessian says where they vanish."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

BLOCK_CELLS = 1 << 20
OFFSETS = np.array([-1, -0.5, 0.5, 1])
TRIES = 5
DIRECTIONS = 3


class Surface(Protocol):
    """A model's class probabilities, or its one value, over points [n, p]."""

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """[n, k]."""

    def gradient(self, x: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Of the sum of each point's `chosen` [n, k] outputs. Zero where only rounding is left; NaN at a jump."""

    def nudge(self, x: np.ndarray) -> np.ndarray:
        """A step [n, p] over which the gradient changes measurably, and little."""


@dataclass(frozen=True)
class Differences:
    """`eps` is the model's precision, and `floor` the size of output below which its rounding shrinks no further."""

    outputs: Callable[[np.ndarray], np.ndarray]
    eps: float
    floor: float

    def gradient(self, x: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Five values along each feature must lie on a parabola. Where they do not, the step shrinks."""
        found, centre = np.full(x.shape, np.nan), (self.outputs(x) * chosen).sum(1)
        steps = 2 ** np.round(np.log2(self.eps ** (1 / 3) * np.maximum(np.abs(x), 1)))
        size = max(1, BLOCK_CELLS // (len(OFFSETS) * max(x.shape[1], chosen.shape[1])))
        for _ in range(TRIES):
            pending = np.argwhere(np.isnan(found) & (steps > 64 * self.eps * np.abs(x)))
            for start in range(0, len(pending), size):
                rows, features = pending[start : start + size].T
                h, moved = steps[rows, features], np.tile(x[rows], (len(OFFSETS), 1, 1))
                moved[:, np.arange(len(rows)), features] += OFFSETS[:, None] * h
                values = self.outputs(moved.reshape(-1, x.shape[1])).reshape(len(OFFSETS), len(rows), -1)
                found[rows, features] = self._rise((values * chosen[rows]).sum(2), centre[rows]) / h
            steps /= 32
        return found

    def nudge(self, x: np.ndarray) -> np.ndarray:
        return nudge_for(x, self.eps)

    def _rise(self, values: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """The slope times the step, by Richardson's rule."""
        with np.errstate(invalid="ignore"):
            far_left, left, right, far_right = changes = values - centre
            rise = (8 * (right - left) - (far_right - far_left)) / 6
            roughness = np.abs(far_right - far_left - 2 * (right - left))
            roughness += np.abs(far_right + far_left - 4 * (right + left))
            span, rounding = np.abs(changes).max(0), self.eps * np.abs(centre)
            smooth = np.isfinite(span) & (roughness <= 1e-3 * span + 64 * np.maximum(rounding, self.eps * self.floor))
            return np.where(smooth, np.where(np.abs(rise) > 4 * rounding + 1e-6 * span, rise, 0), np.nan)


def nudge_for(x: np.ndarray, eps: float) -> np.ndarray:
    return eps**0.25 * np.maximum(np.abs(x), 1)


def curving(surface: Surface, x: np.ndarray, chosen: np.ndarray, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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
