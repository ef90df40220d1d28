"""`counterfactual`: the few spikes to add or remove that change a decision."""

from typing import Any

import numpy as np

from snn_tsa.analysis.request import Request, channel_names, class_names
from snn_tsa.capture.options import run_options, with_run_options
from snn_tsa.errors import InputError, warn
from snn_tsa.methods.flips import by_step, changed
from snn_tsa.methods.search import search
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import Model, open_runner
from snn_tsa.values.arguments import whole_number
from snn_tsa.values.results import Counterfactual


@with_run_options()
def counterfactual(
    model: Model,
    x: Any = None,
    *,
    max_flips: int = 64,
    perturb: str | None = None,
    against: Any = None,
    labels: Any = None,
    at: Any = -1,
    **options: Any,
) -> Counterfactual:
    """Find few spikes to add or remove that give another decision the lead, and confirm that by running it.

    Args:
        max_flips: The most cells to change in one sample.
        perturb: "flip" adds and removes spikes, and is the default for binary [time, batch, channels] input.
            "remove" only sets cells to zero, and is the default for any other.
        against: The class to reach, one for each sample, or "label" for the true one. By default any other class will
            do. For several labels it is the one to switch, by default the one that scores highest.

    The other arguments are those of `explain`.
    """
    max_flips = whole_number(max_flips, "max_flips")
    request = Request(against=against, labels=labels)
    runner = open_runner(model, x, run_options(options, request.labels), eager=True).for_reruns()
    parts = []
    for samples, run in runner.runs(at):
        goal = None if against is None else request.chosen("against", runner, run)[samples]
        parts.append(_search_batch(run, goal, max_flips, perturb, runner.is_static))
    arrays: dict[str, Any] = {
        name: np.concatenate([part[name] for part in parts], 1 if name in ("inputs", "original") else 0)
        for name in parts[0]
    }
    result = Counterfactual(
        **arrays,
        channels=channel_names(runner, run),
        classes=class_names(runner, run),
        labels=request.true_labels(runner, run),
    )
    if not result.found.any():
        warn(f"No decision changed as asked in {max_flips} flips. Raise max_flips, or for frames try perturb='flip'.")
    return result


def _search_batch(run: Run, goal: Any, max_flips: int, perturb: str | None, static: bool) -> dict[str, Any]:
    """The arrays of a Counterfactual for one batch. `goal` has the class to reach or the label to switch, if any."""
    original = run.inputs
    objective = run.objective
    before = run.scores
    if not objective.decides:
        raise InputError(
            "A counterfactual changes a decision, and a regression has none. If the one output is a logit, pass "
            "task='classes'."
        )
    target = run.target if goal is None else goal
    decided = run.target if objective.exclusive else target
    sign = objective.side(before, decided)
    side = -sign if goal is not None and objective.exclusive else sign  # A class to reach must gain the lead.
    # A static input is changed at all steps together, unless the model draws spikes from it.
    x = original[:1] if static and (original == original[0]).all() else original
    cells = search(run, x, target, side, max_flips, perturb)
    after = run.rerun(changed(original, by_step(cells, x))).scores
    found = (side * objective.lead(after, target) < 0) & ~objective.ties(after)
    found &= objective.decision(after, target) != objective.decision(before, target)
    cells[~found] = False
    after = np.where(found[:, None], after, before)
    return {
        "inputs": changed(original, by_step(cells, x)),
        "original": original,
        "found": found,
        "flips": cells.sum(1),
        "prediction": objective.prediction(before),
        "new_prediction": objective.prediction(after),
        "margin": sign * objective.lead(before, decided),
        "new_margin": sign * objective.lead(after, decided),
        "at": run.at,
    }
