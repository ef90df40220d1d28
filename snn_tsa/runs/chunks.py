"""One long run of a Network, made in pieces, of which only the state between pieces is kept."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np

from snn_tsa.engine.forward import resume
from snn_tsa.errors import check_cells
from snn_tsa.runs.batching import is_compiled
from snn_tsa.values.network import Network, State
from snn_tsa.values.network.graph import cells_per_step
from snn_tsa.values.recording import Recording

PIECE_CELLS = 1 << 20
SHORTEST_PIECE = 256
SPAN_CELLS = 1 << 22


class LongRun:
    """`network` on `inputs` [time, batch, ...]. It advances only as far as it is asked to.

    A piece is always run whole. Matrix products of another size may round differently, and one spike more or less
    would put two looks at the same step on different courses.
    """

    def __init__(self, network: Network, inputs: np.ndarray) -> None:
        self.network, self.inputs, self._cells = network, inputs, cells_per_step(network)
        # Where Python takes a turn at every step, a second look at a long piece is dear.
        self._piece = max(SHORTEST_PIECE, PIECE_CELLS // self._cells if is_compiled(network) else 0)
        self._states = {0: network.initial_state}

    def state_before(self, step: int) -> dict[str, State]:
        """The state before the piece in which `step` lies."""
        for number in range(len(self._states) - 1, step // self._piece):
            self._run(number)
        return self._states[step // self._piece]

    def stretch(self, start: int, stop: int) -> Recording:
        """The recording of steps `start` to `stop - 1`, with the state before them."""
        advice = "Use a shorter window, or a method that reads less of the past."
        check_cells((stop - start) * self._cells, f"Holding {stop - start:,} steps of the stream", advice)
        first, offset = divmod(start, self._piece)
        state = self.state_before(start)
        pieces = [self._run(number) for number in range(first, ceil(stop / self._piece))]
        if offset:
            _, state = resume(self.network, pieces[0].inputs[:offset], state)
        return _joined(pieces, slice(offset, offset + stop - start), state)

    def side_by_side(self, starts: np.ndarray, steps: int) -> Recording:
        """The stretches of so many `steps` of one sample, as a batch. The `starts` are all 0, or rise from above it."""
        whole = self.stretch(starts[0], starts[-1] + steps)
        offsets = starts - starts[0]
        states = [whole.initial_state]
        for before, offset in pairwise(np.unique(offsets)):
            states.append(resume(self.network, whole.inputs[before:offset], states[-1])[1])
        state = {
            name: State(*map(np.concatenate, zip(*(each[name].parts for each in states), strict=True)))
            for name in states[0]
        }
        return _joined([whole], (np.arange(steps)[:, None] + offsets, 0), state)

    def spans(self, context: int) -> Iterator[tuple[int, int, Recording]]:
        """The whole run as `(start, lead, recording)`, where step `lead` of the recording is step `start`.

        Each recording begins with at least `context` steps of the one before.
        """
        size = ceil(max(SPAN_CELLS // self._cells, 2 * context) / self._piece) * self._piece
        for start in range(0, len(self.inputs), size):
            lead = min(start, ceil(context / self._piece) * self._piece)
            yield start, lead, self.stretch(start - lead, min(start + size, len(self.inputs)))

    def _run(self, number: int) -> Recording:
        inputs = self.inputs[number * self._piece : (number + 1) * self._piece]
        recording, self._states[number + 1] = resume(self.network, inputs, self._states[number])
        return recording


def _joined(parts: list[Recording], steps: Any, state: dict[str, State]) -> Recording:
    """Some `steps` of recordings that follow each other, with the `state` before those."""

    def join(arrays: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(arrays)[steps]

    return replace(
        parts[0],
        inputs=join([part.inputs for part in parts]),
        spikes={name: join([part.spikes[name] for part in parts]) for name in parts[0].spikes},
        membranes={name: join([part.membranes[name] for part in parts]) for name in parts[0].membranes},
        initial_state=state,
    )
