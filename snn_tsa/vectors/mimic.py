"""The Parzen mimic: a smooth classifier that imitates a hard one `f`.

With a window `k_i = exp(-|z - x_i|^2 / 2 sigma^2)` on each reference point, a set of classes has the probability

    P(z) = sum_{f(x_i) in the set} k_i / sum_i k_i,        dP/dz = P (1 - P) (m_in - m_out) / sigma^2,

where `m_in` and `m_out` are the means, weighted by `k_i`, of the points inside and outside the set. Far from the
data every `k_i` underflows, so they are kept as logarithms until the largest has been taken out.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import softmax

BLOCK_CELLS = 1 << 21
HELD_OUT = 1000
WIDTHS = 24
FAINTEST = -300.0
"""The logarithm below which a window no longer counts beside the strongest of its class. It spares denormals."""


class ParzenWindows:
    """The reference points, centred and sorted by their `labels`, which run from 0 without a gap."""

    def __init__(self, reference: np.ndarray, labels: np.ndarray) -> None:
        order = np.argsort(labels, kind="stable")
        self.centre = reference.mean(0)
        self.points, self.labels = reference[order] - self.centre, labels[order]
        self.counts = np.bincount(labels)
        self.starts = np.cumsum(self.counts) - self.counts
        self._halves = (self.points**2).sum(1) / 2

    def blocks(self, z: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """`-|z - x_i|^2 / 2`, up to a constant in each row, for a few of the centred `z` at a time."""
        size = max(1, BLOCK_CELLS // max(self.points.shape))
        for start in range(0, len(z), size):
            closeness = z[start : start + size] @ self.points.T
            closeness -= self._halves
            yield slice(start, start + size), closeness

    def weigh(self, closeness: np.ndarray, sigma: float) -> np.ndarray:
        """The logarithm of each class's mass. `closeness` becomes the windows, each class's largest being 1."""
        peaks = np.maximum.reduceat(closeness, self.starts, axis=1)
        with np.errstate(over="ignore"):
            for part, peak in zip(np.split(closeness, self.starts[1:], axis=1), peaks.T, strict=True):
                part -= np.where(np.isfinite(peak), peak, 0)[:, None]
            closeness /= sigma**2
            levels = (peaks - peaks.max(1, keepdims=True)) / sigma**2
        np.exp(np.maximum(closeness, FAINTEST, out=closeness), out=closeness)
        return levels + np.log(np.add.reduceat(closeness, self.starts, axis=1))


class Mimic:
    def __init__(self, windows: ParzenWindows, sigma: float) -> None:
        self._windows, self._sigma = windows, sigma

    def outputs(self, x: np.ndarray) -> np.ndarray:
        windows = self._windows
        masses = [windows.weigh(closeness, self._sigma) for _, closeness in windows.blocks(x - windows.centre)]
        return softmax(np.concatenate(masses), axis=1)

    def gradient(self, x: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        windows, found = self._windows, np.empty_like(x)
        resolution = 1e-12 * np.abs(windows.points).max(0)
        groups = np.split(windows.points, windows.starts[1:])
        for rows, k in windows.blocks(x - windows.centre):
            p = softmax(windows.weigh(k, self._sigma), axis=1)
            inside, outside = (p * chosen[rows]).sum(1, keepdims=True), (p * ~chosen[rows]).sum(1, keepdims=True)
            shares = p * np.where(chosen[rows], outside, -inside)
            parts = zip(shares.T, np.split(k, windows.starts[1:], axis=1), groups, strict=True)
            total = sum((share / own.sum(1))[:, None] * (own @ group) for share, own, group in parts)
            found[rows] = np.where(np.abs(total) > inside * outside * resolution, total, 0) / self._sigma**2
        return found

    def nudge(self, x: np.ndarray) -> np.ndarray:
        return np.full_like(x, 1e-3 * self._sigma)


def fitted(windows: ParzenWindows, sigma: float | None, seed: int) -> tuple[float, float, float]:
    """The width that agrees most with the labels, or the one given; its agreement; and that of the commonest class.

    Each of up to `HELD_OUT` reference points is held out in turn. Of equally good widths the widest wins.
    """
    count = len(windows.points)
    held = np.random.default_rng(seed).choice(count, min(count, HELD_OUT), replace=False)
    widths = _candidates(windows, held) if sigma is None else np.array([sigma])
    hits = np.zeros(len(widths))
    for rows, closeness in windows.blocks(windows.points[held]):
        closeness[np.arange(len(closeness)), held[rows]] = -np.inf
        for index, width in enumerate(widths):
            hits[index] += (windows.weigh(closeness.copy(), width).argmax(1) == windows.labels[held[rows]]).sum()
    best = hits.argmax()
    return float(widths[best]), float(hits[best] / len(held)), np.bincount(windows.labels[held]).max() / len(held)


def _candidates(windows: ParzenWindows, held: np.ndarray) -> np.ndarray:
    """From the radius of the data down to a quarter of the usual gap between distinct neighbours."""
    z, radius = windows.points[held], np.sqrt((windows.points**2).sum(1).mean())
    gaps = []
    for rows, closeness in windows.blocks(z):
        squares = (z[rows] ** 2).sum(1, keepdims=True) - 2 * closeness
        gaps.append(np.sqrt(squares.min(1, where=squares > 1e-12 * radius**2, initial=radius**2)))
    return np.geomspace(radius, np.median(np.concatenate(gaps)) / 4, WIDTHS)
