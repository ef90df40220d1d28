"""The decisions at many steps of a stream, read from one run."""

from dataclasses import dataclass

import numpy as np

from snn_tsa.runs.run import Run
from snn_tsa.values.readouts import NamedReadout


@dataclass(frozen=True, eq=False)
class Decisions:
    """Each array has a row for each step.

    Attributes:
        outputs: What the readout gives over each window.
        steps: The length of each window.
        read: The step of the run that gave each output, or None if that is the window's last.
    """

    outputs: np.ndarray
    steps: np.ndarray
    read: np.ndarray | None
    scores: np.ndarray
    target: np.ndarray
    against: np.ndarray | None

    def weights(self, run: Run) -> np.ndarray:
        """Each margin, as weights on the `outputs`."""
        scale = np.asarray(run.scale(self.steps), self.outputs.dtype)
        weights = run.objective.weights(self.scores, self.target, self.against)
        return run.objective.on_outputs(weights, self.outputs * scale)[0] * scale


def decisions_of(run: Run, start: int, lead: int, window: int, target: int | None, against: int | None) -> Decisions:
    """The decisions from step `lead` of `run` on, which is step `start` of the stream."""
    readout, count = run.readout, run.steps - lead
    assert isinstance(readout, NamedReadout)
    outputs, read = readout.sliding(readout.signal(run.activity)[:, 0], window)
    outputs, steps = outputs[lead:] + readout.offset(run.activity), np.minimum(start + 1 + np.arange(count), window)
    scores = run.scores_from(outputs, steps)
    return Decisions(
        outputs,
        steps,
        None if read is None else read[lead:],
        scores,
        run.objective.target(scores) if target is None else np.full(count, target),
        None if against is None else np.full(count, against),
    )
