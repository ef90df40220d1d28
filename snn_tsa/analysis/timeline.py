"""`timeline`: the decision at every step, and when it fell."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from typing_extensions import Unpack

from snn_tsa.analysis.request import Checks, Request
from snn_tsa.capture.options import RunArguments, run_options, with_run_options
from snn_tsa.errors import check_cells
from snn_tsa.runs.run import decisions_over, settled_steps
from snn_tsa.runs.runner import Model, open_runner
from snn_tsa.values.arguments import label_array
from snn_tsa.values.results import Timeline


@with_run_options()
def timeline(
    model: Model,
    x: Any = None,
    *,
    labels: Any = None,
    classes: Sequence[str] | None = None,
    batch_size: int | None = None,
    **options: Unpack[RunArguments],
) -> Timeline:
    """The scores and the decision as if the input ended at each step, and the step from which the decision holds.

    Args:
        labels: The true class or value of each sample, or [time, batch, ...] with one for each step.

    The other arguments are those of `explain`. A model that returns only its final scores is run once for each step.
    """
    labels = label_array(labels)
    request = Request(classes=classes, labels=labels)
    fractional = labels is not None and labels.dtype.kind == "f" and bool((labels % 1).any())
    running = run_options(options, labels if fractional or np.ndim(labels) < 2 else None)
    runner, parts = open_runner(model, x, running, batch_size), []
    checks, for_each_sample = Checks(), np.ndim(labels) == 1
    for samples, run in runner.runs():
        if for_each_sample and (truth := request.true_labels(runner, run)) is not None:
            checks.note_labels(run, truth[samples], runner.rule_is_known)
        check_cells(run.steps * runner.batch * run.scores.shape[1], "The timeline", "Pass fewer samples.")
        parts.append(run.timeline())
    checks.check_readout()
    whole, objective = np.concatenate(parts, 1), run.objective
    if labels is not None and labels.shape[:2] == whole.shape[:2]:
        labels = np.array([Request(classes=classes, labels=step).true_labels(runner, run) for step in labels])
    elif (labels := request.true_labels(runner, run)) is not None:
        labels = np.broadcast_to(labels, (len(whole), *labels.shape))
    return Timeline(
        scores=whole,
        prediction=decisions_over(objective, whole),
        settled=settled_steps(objective, whole),
        task=objective.task,
        readout=run.readout.name,
        classes=request.names(runner, run)[1],
        labels=labels,
    )
