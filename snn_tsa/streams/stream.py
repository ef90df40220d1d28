"""The Stream, and its pass over all steps for the decisions and for each window's sums."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from snn_tsa.analysis.explain import explain_batch
from snn_tsa.analysis.request import Checks, Request
from snn_tsa.errors import InputError, check_cells
from snn_tsa.methods import METHODS
from snn_tsa.progress import progress_bar
from snn_tsa.runs.run import Run
from snn_tsa.streams.sums import Span, shared_pass, window_sums
from snn_tsa.streams.windows import Windows
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.readouts import NamedReadout

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Stream:
    """What `explain_stream` returns. `stream[t]` is the Explanation of the decision at step `t`.

    Nothing is computed until it is asked for, and the network runs only as far as needed.

    Attributes:
        window: The steps that a map covers. Those before step 0 are left out.
        method: The method's name.
        readout: The readout's name, or "function".
        channels: Names of the channels, or None.
        classes: Names of the classes, or None.
    """

    def __init__(self, windows: Windows, request: Request, progress: bool) -> None:
        self._windows = windows
        self._request = request
        self._progress = progress
        self.window = windows.window
        first = self._first = self._explained(windows.example)  # This checks the options.
        self.method = first.method
        self.readout = first.readout
        self.channels = first.channels
        self.classes = first.classes
        self._lead = METHODS[self.method].lead(windows.example, request.options)

    def __len__(self) -> int:
        return len(self._windows.inputs)

    def __getitem__(self, step: int) -> Explanation:
        """The map over the window that ends at `step`, as a batch of one. Its steps count from the window's start."""
        if isinstance(step, bool) or not isinstance(step, int | np.integer) or not -len(self) <= step < len(self):
            raise _NoSuchStep(f"The stream takes one step, a whole number from 0 to {len(self) - 1}, not {step!r}.")
        return self._explained(self._windows.at(int(step) % len(self), self._lead))

    @cached_property
    def prediction(self) -> np.ndarray | None:
        """The class that the network chooses at each step, [time]. For other tasks it is as in an Explanation."""
        return self._windows.example.objective.prediction(self._scores)

    @cached_property
    def by_channel(self) -> np.ndarray:
        """Each step's map summed over its window, [time, channels]. It needs a method of one pass."""
        self._scores, sums = self._whole_pass(self._request_for_sums())
        return sums.reshape(-1, *self._first.values.shape[2:])

    @cached_property
    def _scores(self) -> np.ndarray:
        return self._whole_pass(None)[0]

    def plot(self, **options: Any) -> "Figure":
        """Draw the predictions over `by_channel`, or for a regression `by_channel` alone.

        Options:
            start: The time of step 0, a datetime.
            step: The seconds in one step.
            steps: `(first, stop)`, to zoom in.
            labels: The true class at each step, drawn beside the predictions.
            ax: Two Axes to draw on, or one for a regression.
        """
        from snn_tsa.plots.timelines import plot_stream

        sums = self.by_channel  # Its pass gives the scores too.
        chosen = self._windows.example.objective.target(self._scores)
        return plot_stream(sums, chosen, self._first, self._request_for_sums().target, **options)

    def __repr__(self) -> str:
        return f"Stream of {len(self):,} steps, by {self.method}, readout {self.readout!r}, window {self.window:,}"

    def _request_for_sums(self) -> Request:
        """The Request with its method by name and its classes by number, once it is known to have sums."""
        request = self._request
        first = self._first
        method = METHODS[self.method]
        of_one_pass = (method.window_sums or method.linear_form) and not request.options.get("cumulative")
        if not of_one_pass or first.target.ndim == 2 or first.target_layer:
            raise InputError(
                "by_channel and plot() need a method of one pass, such as 'gradient', 'path-s' or 'tsa-ns', without "
                "cumulative=True. They are for one class at each step, and support no neuron and no target='all'. Use "
                "stream[t] for the steps that you need."
            )
        check_cells(len(self) * first.values[0].size, "by_channel", "Pass a shorter stream.")
        target = None if request.target is None else first.target.item()
        return replace(request, method=self.method, target=target, against=first.against)

    def _whole_pass(self, request: Request | None) -> tuple[np.ndarray, np.ndarray]:
        """Each step's scores [time, outputs], and its window's sums [time, cells]. Only a `request` has cells.

        All windows share one pass where they can. The others are explained on their own, in batches.
        """
        windows = self._windows
        example = windows.example
        if not isinstance(example.readout, NamedReadout):
            raise InputError(
                "prediction, by_channel and plot() need a named readout, not a function. Use stream[t] for the steps "
                "that you need."
            )
        scores = example.scores.repeat(len(self), 0)
        row = self._first.values[0, 0]
        sums = np.full((len(self), row.size if request else 0), np.nan, row.dtype)  # NaN is what is still unknown.
        shared = request and shared_pass(windows, request, row.size)
        checks = Checks()

        def explain_alone(left: np.ndarray) -> None:
            for steps, run in windows.batches(left):
                if not windows.slides:
                    scores[steps] = run.scores
                    checks.note_silence(run, run.scores)
                if request:
                    sums[steps] = window_sums(run, request, self.window)
                bar.update(len(steps))

        context = 0 if example.readout.last_step_only and not shared else self.window + self._lead
        with progress_bar(len(self), "steps", self._progress) as bar:
            if windows.slides:
                for start, lead, run in windows.spans(context):
                    span = Span(run, self.window, request or Request())
                    steps = start + np.arange(lead, run.steps)
                    scores[start + lead : start + run.steps] = span.scores[lead:]
                    checks.note_silence(run, span.scores[lead:])
                    if shared:
                        sums[steps] = shared(span)[lead:]
                    left = steps[~np.isfinite(sums[steps]).all(1)]
                    bar.update(len(steps) - len(left))
                    explain_alone(left)
            else:
                explain_alone(np.arange(len(self)))
        checks.report("steps")
        return scores, sums

    def _explained(self, run: Run) -> Explanation:
        """The map of `run`, cut to its window. On paths, the share of all that came before counts as a bias."""
        e = explain_batch(self._windows.runner, self._request, slice(0, 1), run)
        stop = int(run.at[0]) + 1
        first = max(0, stop - self.window)
        earlier, values, _ = np.split(e.values, [first, stop], e.target.ndim - 1)
        if e.bias_share is not None:
            e.bias_share[:] += np.where(e.inputs[:first], earlier, 0).reshape(*e.target.shape, -1).sum(-1)
        return replace(e, values=values.copy(), inputs=e.inputs[first:stop].copy(), at=e.at - first, time_axis=0)


class _NoSuchStep(InputError, IndexError):
    """It is an IndexError too, which ends a loop over the stream."""
