"""`counterfactual`: the few spikes to add or remove that change a decision."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from typing_extensions import Unpack

from snn_tsa.analysis.request import Request
from snn_tsa.capture.options import RunArguments, run_options, with_run_options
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
    channels: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    batch_size: int | None = None,
    **options: Unpack[RunArguments],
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
    request = Request(against=against, labels=labels, channels=channels, classes=classes)
    running = run_options(options, request.labels)
    runner = open_runner(request.matched(model), x, running, batch_size).for_reruns()

    def solve(samples: slice, run: Run) -> Counterfactual:
        original, objective = run.inputs, run.objective
        if (prediction := objective.prediction(run.scores)) is None:
            raise InputError(
                "A counterfactual changes a decision, and a regression has none. If the one output is a logit, pass "
                "task='classes'."
            )
        target = run.target if against is None else request.chosen("against", runner, run)[samples]
        to_reach = against is not None and objective.exclusive
        side = -np.ones_like(target) if to_reach else objective.side(run.scores, target)
        static = runner.time_axis is None and bool((original == original[0]).all())
        cells = search(run, target, side, max_flips, perturb, static=static)
        inputs = changed(original, by_step(cells, original[:1] if static else original))
        after = run.rerun(inputs).scores
        found = (side * objective.lead(after, target) < 0) & ~objective.ties(after)
        found &= objective.decision(after, target) != objective.decision(run.scores, target)
        inputs[:, ~found], after = original[:, ~found], np.where(found[:, None], after, run.scores)
        own = run.target if to_reach else target
        margin, new_margin = (objective.side(run.scores, own) * objective.lead(s, own) for s in (run.scores, after))
        new_prediction, (channels, classes) = objective.prediction(after), request.names(runner, run)
        assert new_prediction is not None
        truth = request.true_labels(runner, run)
        return Counterfactual(
            inputs=inputs,
            original=original,
            found=found,
            flips=found * cells.sum(1),
            prediction=prediction,
            new_prediction=new_prediction,
            margin=margin,
            new_margin=new_margin,
            at=run.at,
            channels=channels,
            classes=classes,
            labels=None if truth is None else truth[samples],
        )

    parts = [solve(samples, run) for samples, run in runner.runs(at)]
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts], int(name in ("inputs", "original")))
        for name, value in vars(parts[0]).items()
        if isinstance(value, np.ndarray)
    }
    if not arrays["found"].any():
        goal = "" if against is None else " to the class in against="
        warn(
            f"No decision changed{goal} within {max_flips} changes. Raise max_flips, or for frames try perturb='flip'."
        )
    return replace(parts[0], **arrays)
