"""The explanation of one step of a stream, by the window that ends there."""

from dataclasses import replace

import numpy as np

from snn_tsa.analysis.explaining import explain_batch
from snn_tsa.analysis.request import Request
from snn_tsa.runs.chunks import LongRun
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import Runner
from snn_tsa.values.explanation import Explanation


def run_at(long_run: LongRun, runner: Runner, step: int, window: int, lead: int) -> Run:
    """The decision at `step`. It begins up to `lead` steps before the window, which its readout leaves out."""
    first = max(0, step - window + 1)
    lead = min(first, lead)
    return replace(runner.on_recording(long_run.stretch(first - lead, step + 1)), first=lead)


def explain_window(runner: Runner, request: Request, run: Run) -> Explanation:
    e = explain_batch(runner, request, slice(0, 1), run)
    values = np.moveaxis(np.moveaxis(e.values, e.target.ndim - 1, 0)[run.first :], 0, e.target.ndim - 1)
    return replace(e, values=values.copy(), inputs=e.inputs[run.first :].copy(), at=e.at - run.first)
