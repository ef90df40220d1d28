"""The Runs of a stream's windows: from a Network that carries its state, or from a module that starts at step 0.

Both kinds serve the `window` steps up to each step of `inputs` [time, ...], and have these members:

- `example` is the Run of some early step.
- `at(step, lead)` is the decision at `step`. Its Run begins at least `lead` steps before the window, if it can.
- `batches(steps)` gives the decisions at rising `steps`, as some of those and a Run with a sample for each.
- `slides` says whether one run has the activity for the decisions at all steps.
- `spans(context)` then gives the whole stream as `(start, lead, run)`, where the Run begins at step `start`. Its first
  `lead` steps repeat the last of the Run before, and are `context` steps in all but the first.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np

from snn_tsa.engine.forward import resume
from snn_tsa.errors import check_cells
from snn_tsa.runs.batching import is_compiled
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import Runner
from snn_tsa.values.network import State
from snn_tsa.values.network.graph import cells_per_step
from snn_tsa.values.recording import Recording, each_signal

PIECE_CELLS = 1 << 20
SHORTEST_PIECE = 256
SPAN_CELLS = 1 << 22
FEWEST_STEPS = 100
"""A shorter run may not reach every layer."""
CELLS_IN_AN_ENTRY = 400
"""The memory that the tape needs to describe one operation, counted in values."""


class NetworkWindows:
    """`runner` has the Network on the first step. It runs in pieces, and only the state between pieces is kept.

    A piece is always run whole. Matrix products of another size may round differently, and one spike more or less
    would put two looks at the same step on different courses.
    """

    slides = True

    def __init__(self, runner: Runner, inputs: np.ndarray, window: int) -> None:
        self.runner = runner
        self.inputs = inputs
        self.window = window
        self.example = runner.run(slice(0, 1))
        network = self._network = self.example.recording().network
        self._cells = cells_per_step(network)
        # Where Python takes a turn at every step, a second look at a long piece is dear.
        self._piece = max(SHORTEST_PIECE, PIECE_CELLS // self._cells if is_compiled(network) else 0)
        self._states = {0: network.initial_state}  # By the step at which a piece begins.

    def at(self, step: int, lead: int) -> Run:
        first = max(0, step - self.window + 1)
        start = max(0, first - lead)
        return replace(self._stretches([start], step + 1 - start), first=first - start)

    def batches(self, steps: np.ndarray) -> Iterator[tuple[np.ndarray, Run]]:
        size = max(1, self.example.capacity // self.window)
        for group in steps[steps < self.window], steps[steps >= self.window]:  # The first all start at step 0.
            for start in range(0, len(group), size):
                some = group[start : start + size]
                firsts = np.maximum(some - self.window + 1, 0)
                yield some, self._stretches(firsts, self.window).until(some - firsts)

    def spans(self, context: int) -> Iterator[tuple[int, int, Run]]:
        size = ceil(max(SPAN_CELLS // self._cells, 2 * context) / self._piece) * self._piece
        for start in range(0, max(1, len(self.inputs) - context), size):
            yield start, min(start, context), self._stretches([start], min(size + context, len(self.inputs) - start))

    def _stretches(self, starts: Any, steps: int) -> Run:
        """So many `steps` from each of `starts` on, as a batch. The `starts` are all 0, or rise from above it."""
        begin = starts[0] // self._piece * self._piece
        stop = starts[-1] + steps
        advice = "Use a shorter window, or a method that reads less of the past."
        check_cells((stop - starts[0]) * self._cells, f"Holding {stop - starts[0]:,} steps of the stream", advice)
        while begin not in self._states:
            self._run_piece(next(reversed(self._states)))
        pieces = list(map(self._run_piece, range(begin, stop, self._piece)))

        state = self._states[begin]
        states = []
        for before, start in pairwise([begin, *starts]):
            if start > before:
                _, state = resume(self._network, self.inputs[before:start, None], state)
            states.append(state)

        rows: Any = slice(starts[0] - begin, stop - begin)  # A single stretch needs no further copy.
        if len(starts) > 1:
            rows = np.add.outer(range(steps), starts) - begin, 0

        signals = each_signal(lambda *arrays: np.concatenate(arrays)[rows], *pieces)
        state = {
            name: State(*map(np.concatenate, zip(*(each[name].parts for each in states), strict=True)))
            for name in state
        }
        return self.runner.on_recording(Recording(self._network, **signals, initial_state=state))

    def _run_piece(self, start: int) -> Recording:
        stop = start + self._piece
        recording, self._states[stop] = resume(self._network, self.inputs[start:stop, None], self._states[start])
        return recording


class ModelWindows:
    """A module keeps its state to itself, so each Run starts at step 0. `traced` is its Run on the first steps."""

    def __init__(self, runner: Runner, traced: Any, inputs: np.ndarray, window: int) -> None:
        self.runner = runner
        self.inputs = inputs
        self.window = window
        self.slides = traced.is_causal
        self._traced = traced
        self._cells = traced.structure.cells + CELLS_IN_AN_ENTRY * len(traced.capture.flow.entries) / traced.steps
        self._fewest = min(traced.steps, FEWEST_STEPS) if self.slides else 1
        self.example = self.at((self._fewest if self.slides else traced.steps) - 1, 0)

    def at(self, step: int, lead: int) -> Run:
        return self._up_to(np.array([step]))

    def batches(self, steps: np.ndarray) -> Iterator[tuple[np.ndarray, Run]]:
        alone = self._traced.together or not self.slides
        while len(steps):  # The latest come first, since they tell how many fit.
            size = 1 if alone else self._traced.room_for(max(steps[-1] + 1, self._fewest))
            yield steps[-size:], self._up_to(steps[-size:])
            steps = steps[:-size]

    def spans(self, context: int) -> Iterator[tuple[int, int, Run]]:
        yield 0, 0, self.copies(1)

    def copies(self, most: int) -> Run:
        """The whole stream, in a batch of `most` copies, or of as many as fit."""
        steps = len(self.inputs)
        return self._up_to(np.full(min(most, self._traced.room_for(steps)), steps - 1))

    def _up_to(self, at: np.ndarray) -> Run:
        """The decisions at the rising steps `at`. Scores that the model pools by itself cover all earlier steps."""
        steps = max(int(at[-1]) + 1, self._fewest)
        check_cells(
            steps * self._cells,
            f"No Network describes this model, so it runs from step 0. Following it for {steps:,} steps",
            "Cut the stream into shorter ones.",
        )
        given = np.broadcast_to(self.inputs[:steps, None], (steps, len(at), *self.inputs.shape[1:]))
        first = 0 if self._traced.pooled else np.maximum(at - self.window + 1, 0).squeeze()
        return replace(self._traced, first=first).on_input(given, at)


Windows = NetworkWindows | ModelWindows
