"""The Runs of a stream's windows: from a Network that carries its state, or from a module that starts at step 0.

Both kinds serve the `window` steps up to each step of `inputs` [time, ...], and have these members:

- `example` is the Run of some early step.
- `at(step, lead)` is the decision at `step`. Its Run begins at least `lead` steps before the window, if it can.
- `batches(steps)` gives the decisions at rising `steps`, as some of those and a Run with a sample for each.
- `slides` says whether one run has the activity for the decisions at all steps.
- `spans(context)` then gives the whole stream as `(start, lead, run)`, where step `lead` of the Run is step `start`.
  Each Run leads with at least `context` steps, if there are so many.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from snn_tsa.errors import check_cells
from snn_tsa.runs.chunks import LongRun
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import Runner

FEWEST_STEPS = 100
"""A shorter run may not reach every layer."""
CELLS_IN_AN_ENTRY = 400
"""The memory that the tape needs to describe one operation, counted in values."""


class NetworkWindows:
    """`runner` has the Network on the first step."""

    slides = True

    def __init__(self, runner: Runner, inputs: np.ndarray, window: int) -> None:
        self.runner, self.inputs, self.window = runner, inputs, window
        self.example = runner.run(slice(0, 1))
        self._run = LongRun(self.example.recording().network, inputs[:, None])

    def at(self, step: int, lead: int) -> Run:
        first = max(0, step - self.window + 1)
        lead = min(first, lead)
        return replace(self.runner.on_recording(self._run.stretch(first - lead, step + 1)), first=lead)

    def batches(self, steps: np.ndarray) -> Iterator[tuple[np.ndarray, Run]]:
        size = max(1, self.example.capacity // self.window)
        for group in steps[steps < self.window], steps[steps >= self.window]:  # The first all start at step 0.
            for start in range(0, len(group), size):
                some = group[start : start + size]
                firsts = np.maximum(some - self.window + 1, 0)
                yield some, self.runner.on_recording(self._run.side_by_side(firsts, self.window)).until(some - firsts)

    def spans(self, context: int) -> Iterator[tuple[int, int, Run]]:
        for start, lead, recording in self._run.spans(context):
            yield start, lead, self.runner.on_recording(recording)


class ModelWindows:
    """A module keeps its state to itself, so each Run starts at step 0. `traced` is its Run on the first steps."""

    def __init__(self, runner: Runner, traced: Any, inputs: np.ndarray, window: int) -> None:
        self.slides = traced.is_causal
        self.runner, self._traced, self.inputs, self.window = runner, traced, inputs, window
        self._cells = traced.structure.cells + CELLS_IN_AN_ENTRY * len(traced.capture.flow.entries) / traced.steps
        self._fewest = min(traced.steps, FEWEST_STEPS) if self.slides else 1
        self.example = self.at((self._fewest if self.slides else traced.steps) - 1, 0)

    def at(self, step: int, lead: int) -> Run:
        return self._up_to(np.array([step]), 0 if self._traced.pooled else max(0, step - self.window + 1))

    def batches(self, steps: np.ndarray) -> Iterator[tuple[np.ndarray, Run]]:
        alone = self._traced.together or not self.slides
        while len(steps):  # The latest come first, since they tell how many fit.
            size = 1 if alone else self._traced.room_for(max(steps[-1] + 1, self._fewest))
            steps, some = steps[:-size], steps[-size:]
            yield some, self.at(some[0], 0) if size == 1 else self._up_to(some, np.maximum(some - self.window + 1, 0))

    def spans(self, context: int) -> Iterator[tuple[int, int, Run]]:
        if self.slides:
            yield 0, 0, self.copies(1)

    def copies(self, most: int) -> Run:
        """The whole stream, in a batch of `most` copies, or of as many as fit."""
        return self._up_to(np.full(min(most, self._traced.room_for(len(self.inputs))), len(self.inputs) - 1), 0)

    def _up_to(self, at: np.ndarray, first: Any) -> Run:
        """The decisions at the steps `at`, whose readouts cover the steps from `first` on."""
        steps = max(int(at[-1]) + 1, self._fewest)
        check_cells(
            steps * self._cells,
            f"No Network describes this model, so it runs from step 0. Following it for {steps:,} steps",
            "Cut the stream into shorter ones.",
        )
        given = np.broadcast_to(self.inputs[:steps, None], (steps, len(at), *self.inputs.shape[1:]))
        return replace(self._traced, first=first).on_input(given, at)


Windows = NetworkWindows | ModelWindows
