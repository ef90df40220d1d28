"""One long run of a Network, made in pieces, of which only the state between pieces is kept."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from snn_tsa.engine import resume
from snn_tsa.engine.tensors import Device
from snn_tsa.errors import check_cells
from snn_tsa.runs.batching import is_compiled
from snn_tsa.values.network import Network, State
from snn_tsa.values.network.graph import cells_per_step
from snn_tsa.values.recording import Recording

PIECE_CELLS = 1 << 20
SHORTEST_PIECE = 256
SPAN_CELLS = 1 << 22


class LongRun:
    """`network` on `inputs` [time, batch, ...], from `state`. It advances only as far as it is asked to.

    A piece is always run whole. Matrix products of another size may round differently, and one spike more or less
    would put two looks at the same step on different courses.
    """

    def __init__(
        self,
        network: Network,
        inputs: np.ndarray,
        state: dict[str, State] | None = None,
        piece: int | None = None,
        device: Device = "cpu",
    ) -> None:
        self.network, self.inputs, self._cells, self._device = network, inputs, cells_per_step(network), device
        # Where Python takes a turn at every step, a second look at a long piece is dear.
        self._piece = piece or max(SHORTEST_PIECE, PIECE_CELLS // self._cells * is_compiled(network))
        self._states = {0: network.initial_state if state is None else state}

    def state_before(self, step: int) -> dict[str, State]:
        """The state before the piece in which `step` lies."""
        for number in range(len(self._states) - 1, step // self._piece):
            self._run(number)
        return self._states[step // self._piece]

    def stretch(self, start: int, stop: int) -> Recording:
        """The recording of steps `start` to `stop - 1`, with the state before them."""
        self._check_size(stop - start)
        first, offset = divmod(start, self._piece)
        state = self.state_before(start)
        pieces = [self._run(number) for number in range(first, -(-stop // self._piece))]
        if offset:
            _, state = resume(self.network, pieces[0].inputs[:offset], state)
        return replace(cut(_in_a_row(pieces), slice(offset, offset + stop - start)), initial_state=state)

    def spans(self, context: int) -> Iterator[tuple[int, int, Recording]]:
        """The whole run as `(start, lead, recording)`, where step `lead` of the recording is step `start`.

        Each recording begins with up to `context` steps of the one before. Its state is not meaningful, and it holds
        only those membranes that something reads.
        """
        count = -(-max(SPAN_CELLS // self._cells, 2 * context) // self._piece)
        self._check_size(min(len(self.inputs), context + count * self._piece))
        total = -(-len(self.inputs) // self._piece)
        tail: list[Recording] = []
        for first in range(0, total, count):
            span = _in_a_row([*tail, *(_lean(self._run(number)) for number in range(first, min(first + count, total)))])
            yield first * self._piece, min(context, first * self._piece), span
            tail = [cut(span, slice(len(span.inputs) - context, None))]

    def _run(self, number: int) -> Recording:
        inputs = self.inputs[number * self._piece : (number + 1) * self._piece]
        recording, self._states[number + 1] = resume(self.network, inputs, self._states[number], device=self._device)
        return recording

    def _check_size(self, steps: int) -> None:
        advice = "Use a shorter window, or a method that reads less of the past."
        check_cells(steps * self._cells, f"Holding {steps:,} steps of the stream", advice)


def cut(recording: Recording, steps: slice) -> Recording:
    return replace(
        recording,
        inputs=recording.inputs[steps],
        spikes={name: values[steps] for name, values in recording.spikes.items()},
        membranes={name: values[steps] for name, values in recording.membranes.items()},
    )


def _lean(recording: Recording) -> Recording:
    sent = {connection.source for connection in recording.network.connections if connection.signal == "membranes"}
    unread = recording.spikes.keys() - sent - {recording.output}
    return replace(recording, membranes={name: u for name, u in recording.membranes.items() if name not in unread})


def _in_a_row(parts: list[Recording]) -> Recording:
    return replace(
        parts[0],
        inputs=np.concatenate([part.inputs for part in parts]),
        spikes={name: np.concatenate([part.spikes[name] for part in parts]) for name in parts[0].spikes},
        membranes={name: np.concatenate([part.membranes[name] for part in parts]) for name in parts[0].membranes},
    )
