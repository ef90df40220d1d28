"""Many changed copies of a batch, run together. A change has no effect before its step, so a copy starts there."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from snn_tsa.methods.flips import changed
from snn_tsa.runs.run import Run

NEVER = np.iinfo(np.int32).max
"""The rank of a cell that is never changed."""


class Reruns:
    """`cells` is the input of `run`, or the spikes of `layer`, as [time, batch, channels], static in one step."""

    def __init__(
        self, run: Run, layer: str | None, cells: np.ndarray, target: np.ndarray, pulse: Callable[[], Any]
    ) -> None:
        self._run, self._layer, self._cells, self._target, self._pulse = run, layer, cells, target, pulse
        self._shape = run.source(layer).shape
        self._stride, self._end = run.starts() if layer is None else (len(run.source(layer)),) * 2

    def decisions(self, cells: np.ndarray, samples: np.ndarray, start: int = 0) -> np.ndarray:
        """The decision about its target for each of `samples`, with these `cells` from step `start` on."""
        shaped = cells[: self._end - start].reshape(-1, len(samples), *self._shape[2:])
        shaped = np.broadcast_to(shaped, (self._end - start, *shaped.shape[1:]))
        run, layer = self._run, self._layer
        scores = run.scores_after(start, shaped, samples) if layer is None else run.scores_if(layer, shaped, samples)
        return run.objective.decision(scores, self._target[samples])

    def after(self, ranks: np.ndarray, counts: Sequence[np.ndarray]) -> list[np.ndarray]:
        """For each sample `i` and each `k` in `counts[i]`, the decision with the cells of rank below `k` changed.

        `ranks` has the shape of `cells`.
        """
        lengths = [len(each) for each in counts]
        samples, limits = np.repeat(np.arange(len(counts)), lengths), np.concatenate(counts).astype(ranks.dtype)
        lowest_so_far = np.minimum.accumulate(ranks.min(2)).T
        firsts = np.concatenate(
            [np.searchsorted(-low, -k, "right") for low, k in zip(lowest_so_far, counts, strict=True)]
        )
        starts = np.minimum(firsts, self._run.at[samples]) // self._stride * self._stride
        result = np.empty(len(samples), np.int64)
        for start, copies in self._groups(starts):
            steps, chosen = slice(start, self._end), samples[copies]
            cells = changed(self._cells[steps].take(chosen, 1), ranks[steps].take(chosen, 1) < limits[copies, None])
            result[copies] = self.decisions(cells, chosen, start)
            self._pulse()
        return np.split(result, np.cumsum(lengths)[:-1])

    def _groups(self, starts: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """As many copies at once as fit in a batch, each group with the step that it starts from."""
        waiting = np.argsort(starts, kind="stable")
        while len(waiting):
            start = starts[waiting[0]]
            size = max(1, self._run.capacity // (self._end - start))
            yield start, waiting[:size]
            waiting = waiting[size:]
