"""`timeline`: the decision at every step, and when it fell."""

from typing import Any

import numpy as np

from snn_tsa.analysis.request import Request, class_names
from snn_tsa.capture.options import run_options, with_run_options
from snn_tsa.errors import check_cells
from snn_tsa.runs.run import decisions_over, settled_steps
from snn_tsa.runs.runner import Model, open_runner
from snn_tsa.values.results import Timeline


@with_run_options(but=("channels",))
def timeline(
    model: Model,
    x: Any = None,
    *,
    labels: Any = None,
    **options: Any,
) -> Timeline:
    """The scores and the decision as if the input ended at each step, and the step from which the decision holds.

    Args:
        labels: The true class or value of each sample, or [time, batch, ...] with one for each step.

    The other arguments are those of `explain`. A model that returns only its final scores is run once for each step.
    """
    request = Request(labels=labels)
    labels = request.labels
    parts = []
    may_be_by_step = np.ndim(labels) > 1 and not (labels.dtype.kind == "f" and np.any(labels % 1))
    runner = open_runner(model, x, run_options(options, None if may_be_by_step else labels))
    for _, run in request.runs(runner) if np.ndim(labels) == 1 else runner.runs():
        check_cells(run.steps * runner.batch * run.width, "The timeline", "Pass fewer samples.")
        parts.append(run.timeline())
    scores = np.concatenate(parts, 1)
    objective = run.objective
    if np.shape(labels)[:2] == scores.shape[:2]:
        labels = np.array([Request(labels=step).true_labels(runner, run) for step in labels])
    elif (labels := request.true_labels(runner, run)) is not None:
        labels = np.broadcast_to(labels, (len(scores), *labels.shape))
    return Timeline(
        scores=scores,
        prediction=decisions_over(objective, scores),
        settled=settled_steps(objective, scores),
        task=objective.task,
        readout=run.readout.name,
        classes=class_names(runner, run),
        labels=labels,
    )
