"""Many changed copies of a batch, run together. A change has no effect before its step, so a copy starts there."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from snn_tsa.engine import resume
from snn_tsa.methods.flips import changed
from snn_tsa.runs.decision import Decision, Recorded
from snn_tsa.runs.subjects import UNTRACED_BATCH, batch_cells
from snn_tsa.runs.verdict import Verdict
from snn_tsa.values.network import State
from snn_tsa.values.network.graph import cells_per_step
from snn_tsa.values.recording import Recording

NEVER = np.iinfo(np.int32).max
"""The rank of a cell that is never changed."""

MOST_SAVED = 50
SHORTEST_STRIDE = 8


class Reruns:
    """`cells` is the input of `decision` as [time, batch, channels], with one step if it is static."""

    def __init__(self, decision: Decision, cells: np.ndarray, pulse: Callable[[], Any]) -> None:
        self._decision, self._cells, self._pulse = decision, cells, pulse
        self._end = len(decision.inputs)
        self._stride, self._most_steps = self._end, UNTRACED_BATCH // cells.shape[2]
        if isinstance(decision, Recorded):
            network, self._end = decision.recording.network, decision.at.max() + 1
            self._stride = max(SHORTEST_STRIDE, -(-self._end // MOST_SAVED))
            self._most_steps = batch_cells(network) // cells_per_step(network)

    def predictions(self, ranks: np.ndarray, counts: Sequence[np.ndarray]) -> list[np.ndarray]:
        """For each sample `i` and each `k` in `counts[i]`, the prediction with the cells of rank below `k` changed.

        `ranks` has the shape of `cells`.
        """
        lengths = [len(each) for each in counts]
        samples, limits = np.repeat(np.arange(len(counts)), lengths), np.concatenate(counts).astype(ranks.dtype)
        lowest_so_far = np.minimum.accumulate(ranks.min(2)).T
        firsts = np.concatenate(
            [np.searchsorted(-low, -k, "right") for low, k in zip(lowest_so_far, counts, strict=True)]
        )
        starts = np.minimum(firsts, self._decision.at[samples]) // self._stride * self._stride
        result = np.empty(len(samples), np.int64)
        for start, copies in self._groups(starts):
            steps, chosen = slice(start, self._end), samples[copies]
            cells = changed(self._cells[steps].take(chosen, 1), ranks[steps].take(chosen, 1) < limits[copies, None])
            result[copies] = self._predict(cells, chosen, start)
            self._pulse()
        return np.split(result, np.cumsum(lengths)[:-1])

    def _groups(self, starts: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """As many copies at once as fit in a batch, each group with the step that it starts from."""
        waiting = np.argsort(starts, kind="stable")
        while len(waiting):
            start = starts[waiting[0]]
            size = max(1, self._most_steps // (self._end - start))
            yield start, waiting[:size]
            waiting = waiting[size:]

    def _predict(self, cells: np.ndarray, samples: np.ndarray, start: int) -> np.ndarray:
        decision, shape = self._decision, self._decision.inputs.shape[2:]
        inputs = np.broadcast_to(cells.reshape(*cells.shape[:2], *shape), (self._end - start, len(samples), *shape))
        if not start:
            return decision.on(inputs, samples).prediction
        assert isinstance(decision, Recorded)
        network, (states, before) = decision.recording.network, self._unchanged
        state = {name: saved[samples] for name, saved in states[start // self._stride].items()}
        after = _output(resume(network, inputs, state, device=decision.device)[0])
        at = decision.at[samples]
        if decision.readout == "membrane":
            at = at - start
        else:
            after = [np.concatenate([old[:start, samples], new]) for old, new in zip(before, after, strict=True)]
        spikes = after[1] if len(after) > 1 else None
        return Verdict(decision.readout, spikes, after[0], at, network.score_offset).scores.argmax(1)

    @cached_property
    def _unchanged(self) -> tuple[list[dict[str, State]], list[np.ndarray]]:
        """The state before every `stride`-th step, and the output layer's activity."""
        assert isinstance(self._decision, Recorded)
        recording, outputs = self._decision.recording, []
        states = [recording.initial_state]
        for start in range(0, self._end, self._stride):
            inputs = recording.inputs[start : start + self._stride]
            piece, state = resume(recording.network, inputs, states[-1], device=self._decision.device)
            states.append(state)
            outputs.append(_output(piece))
        return states, [np.concatenate(pieces) for pieces in zip(*outputs, strict=True)]


def _output(recording: Recording) -> list[np.ndarray]:
    """The output layer's membranes, and its spikes if it has any, as [time, batch, n]."""
    found = (signals.get(recording.output) for signals in (recording.membranes, recording.spikes))
    return [values.reshape(*values.shape[:2], -1) for values in found if values is not None]
