"""The Runs of a stream's windows: from a Network that carries its state, or from a module that starts at step 0."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from snn_tsa.errors import check_cells
from snn_tsa.runs.batching import batch_steps
from snn_tsa.runs.chunks import LongRun
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import Runner

FEWEST_STEPS = 100
"""A shorter run may not reach every layer."""
CELLS_IN_AN_ENTRY = 400
"""The memory that the tape needs to describe one operation, counted in values."""


class Windows(ABC):
    """The `window` steps up to each step of `inputs` [time, ...].

    Attributes:
        example: The Run of some early step.
        slides: Whether one run has the activity for the decisions at all steps.
    """

    example: Run
    slides = True

    def __init__(self, runner: Runner, inputs: np.ndarray, window: int) -> None:
        self.runner, self.inputs, self.window = runner, inputs, window

    @abstractmethod
    def at(self, step: int, lead: int) -> Run:
        """The decision at `step`. The Run begins at least `lead` steps before the window, if there are so many."""

    @abstractmethod
    def batches(self, steps: np.ndarray) -> Iterator[tuple[np.ndarray, Run]]:
        """The decisions at rising `steps`, as some of those and a Run with a sample for each."""

    @abstractmethod
    def spans(self, context: int) -> Iterator[tuple[int, int, Run]]:
        """The whole stream as `(start, lead, run)`, where step `lead` of the Run is step `start`.

        A Run leads with at least `context` steps, if there are so many.
        """

    def firsts(self, steps: np.ndarray) -> np.ndarray:
        return np.maximum(steps - self.window + 1, 0)


class NetworkWindows(Windows):
    """`runner` has the Network on the first step."""

    def __init__(self, runner: Runner, inputs: np.ndarray, window: int) -> None:
        super().__init__(runner, inputs, window)
        self.example = runner.run(slice(0, 1))
        assert self.example.network is not None
        self._run = LongRun(self.example.network, inputs[:, None])

    def at(self, step: int, lead: int) -> Run:
        first = max(0, step - self.window + 1)
        lead = min(first, lead)
        return replace(self.runner.on_recording(self._run.stretch(first - lead, step + 1)), first=lead)

    def batches(self, steps: np.ndarray) -> Iterator[tuple[np.ndarray, Run]]:
        size = max(1, batch_steps(self._run.network) // self.window)
        for alike in np.split(steps, [np.searchsorted(steps, self.window)]):  # The first windows all start at step 0.
            for some in (alike[start : start + size] for start in range(0, len(alike), size)):
                firsts = self.firsts(some)
                yield some, self.runner.on_recording(self._run.side_by_side(firsts, self.window)).until(some - firsts)

    def spans(self, context: int) -> Iterator[tuple[int, int, Run]]:
        return ((start, lead, self.runner.on_recording(part)) for start, lead, part in self._run.spans(context))


class ModelWindows(Windows):
    """A module keeps its state to itself, so each Run starts at step 0. `traced` is its Run on any piece."""

    def __init__(self, runner: Runner, inputs: np.ndarray, window: int, traced: Any) -> None:
        super().__init__(runner, inputs, window)
        self._traced, self.slides = traced, traced.is_causal
        self._overhead = CELLS_IN_AN_ENTRY * len(traced.capture.flow.entries) / traced.steps
        self._fewest = min(traced.steps, FEWEST_STEPS)
        self.example = self.at(self._fewest - 1 if self.slides else traced.steps - 1, 0)

    def at(self, step: int, lead: int) -> Run:
        first = 0 if self._traced.pooled else int(self.firsts(np.array(step)))
        return self._up_to(np.array([step]), first)

    def batches(self, steps: np.ndarray) -> Iterator[tuple[np.ndarray, Run]]:
        alone = self._traced.together or not self.slides
        while len(steps):  # The latest come first, since they tell how many fit.
            size = 1 if alone else self._traced.room_for(max(steps[-1] + 1, self._fewest))
            steps, some = steps[:-size], steps[-size:]
            yield some, self.at(some[0], 0) if size == 1 else self._up_to(some, self.firsts(some))

    def spans(self, context: int) -> Iterator[tuple[int, int, Run]]:
        yield 0, 0, self._up_to(np.array([len(self.inputs) - 1]), 0)

    def _up_to(self, at: np.ndarray, first: int | np.ndarray) -> Run:
        steps = max(int(at[-1]) + 1, self._fewest * self.slides)
        check_cells(
            steps * (self._traced.reader.cells + self._overhead),
            f"No Network describes this model, so it runs from step 0. Following it for {steps:,} steps",
            "Cut the stream into shorter ones.",
        )
        given = np.broadcast_to(self.inputs[:steps, None], (steps, len(at), *self.inputs.shape[1:]))
        return replace(self._traced, first=first).on_input(given, at)
