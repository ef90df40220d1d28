"""A spiking network as a hard classifier of its input's firing rates."""

from typing import Any, NamedTuple

import numpy as np

from snn_tsa.analysis.request import Checks, Request
from snn_tsa.capture.options import RunOptions, with_run_options
from snn_tsa.errors import InputError
from snn_tsa.runs.runner import open_runner
from snn_tsa.values.readouts import covered
from snn_tsa.values.recording import Recording


class Rates(NamedTuple):
    """Each sample's mean input [n, p] up to the step of its decision, and that decision [n]."""

    values: np.ndarray
    labels: np.ndarray
    features: tuple[str, ...] | None


@with_run_options()
def rates_of(
    model: Any,
    x: Any,
    *,
    at: Any = -1,
    channels: Any = None,
    classes: Any = None,
    batch_size: int | None = None,
    **running: Any,
) -> Rates:
    """A Recording as `x` gives its own decisions. Other input runs on `model`, or on its Network."""
    if isinstance(x, Recording):
        model, x, running = x, None, running | {"forward_kwargs": None, "scores": None}
    elif isinstance(model, Recording) and x is not None:
        model = model.network
    runner, checks = open_runner(model, x, RunOptions(**running), batch_size), Checks()
    values, labels = [], []
    for _, run in runner.runs(at):
        if not run.objective.exclusive:
            raise InputError(
                "For a spiking network, explanation_vectors needs a classifier with two classes or more. Use explain, "
                "or for one output that is a logit pass task='classes'."
            )
        inputs = run.inputs.reshape(*run.inputs.shape[:2], -1)
        values.append(inputs.mean(0, np.float64, where=covered(len(inputs), run.at)))
        labels.append(run.target)
        checks.note(run)
    checks.report()
    (features, names), count = Request(channels=channels, classes=classes).names(runner, run), run.scores.shape[1]
    known = np.array(names) if names and len(set(names)) == count else np.arange(count)
    return Rates(np.concatenate(values), known[np.concatenate(labels)], features if run.inputs.ndim == 3 else None)
