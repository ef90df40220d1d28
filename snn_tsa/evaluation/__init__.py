"""`evaluate`: how good explanations are, by the paper's four measures and three more."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from snn_tsa.analysis.request import Checks, Request, class_names
from snn_tsa.capture.options import run_options, with_run_options
from snn_tsa.datasets.samples import is_dataset
from snn_tsa.datasets.schedule import as_one_input
from snn_tsa.errors import InputError, check_choice, warn
from snn_tsa.evaluation.batch import Batch, Settings
from snn_tsa.evaluation.explainers import explainers_of, random_maps, usual_methods
from snn_tsa.evaluation.measures import MEASURES, Measure, objection
from snn_tsa.evaluation.report import Report
from snn_tsa.progress import progress_bar
from snn_tsa.runs.runner import Model, open_runner
from snn_tsa.values.objectives import accuracy_text

FEW_SAMPLES = 20


@with_run_options(but=("channels",))
def evaluate(
    model: Model,
    x: Any = None,
    *,
    methods: Any = None,
    measures: str | Sequence[str] | None = None,
    labels: Any = None,
    truth: Any = None,
    perturb: str | None = None,
    epsilon: float = 0.0,
    max_ranks: int | None = 128,
    at: Any = -1,
    layer: str | None = None,
    progress: bool = True,
    **options: Any,
) -> Report:
    """Measure how well methods explain the predicted classes, beside a `random` row.

    Args:
        model: A torch module, a Network, or a Recording (then no `x`).
        x: The input, as for `explain`, or a data set, as for `explain_dataset`. That is held in memory whole.
        methods: A list of our methods' names, or a dict from a row's name to one of these: a method's name, a dict
            of `method` and its options, or a function `(x, target) -> values`. A function gets a batch in the layout
            and type of `x`, and returns values in that layout, or an Explanation. By default, our one-pass methods.
        measures: Some of "flip-area", "correctness", "completeness", "continuity", "compactness", "localization"
            and "randomization". By default, all that suit the input.
        labels: The true classes, for correctness to use in place of the original predictions.
        truth: For localization, a mask of the cells that matter, in the layout of `x`. An axis may have length 1.
        perturb: For flip area, "flip" or "remove". By default "flip" for binary [time, batch, channels] input.
        epsilon: For completeness, the size of attribution up to which a cell counts as unimportant.
        max_ranks: For correctness, the most ranks at which one sample is rerun. Its curve is interpolated between
            them. None runs every rank.
        layer: Evaluate maps of this hidden layer, by changing the spikes that it sends.
        progress: Whether a run of more than two seconds shows a bar on standard error.

    The other arguments are those of `explain`.

    Raises:
        InputError: An argument is not what was expected, or a measure that was asked for does not suit the input.
        UnsupportedModelError: A method cannot follow one of the model's operations.
    """
    running = run_options(options)
    if is_dataset(x):
        x, running, at, own_labels = as_one_input(model, x, running, at)
        labels = own_labels if labels is None else labels
    request = Request(labels=labels)
    runner = open_runner(model, x, run_options(vars(running), request.labels))
    runs = runner.runs(at)
    _, first = first_batch = next(runs)
    class_names(runner, first)  # This checks them.
    labels = request.true_labels(runner, first)
    settings = Settings(runner, first, x, layer, perturb, labels, truth, epsilon, max_ranks)
    explainers = explainers_of(usual_methods(first, runner.is_static) if methods is None else methods)
    suited, notes = _suited_measures(measures, settings)

    # Each measure observes the maps of each method, batch by batch.
    observed = defaultdict(list)
    checks = Checks()
    outputs = []
    unsteady = 0
    # Only the many reruns of correctness pay for the search for a Network.
    rerunner = runner.for_reruns() if "correctness" in suited and not runner.draws else runner
    with progress_bar(runner.batch * len(explainers) * len(suited), None, progress, doing="Evaluating") as bar:
        settings.pulse = lambda: bar.update(0)
        for samples, run in chain([first_batch], runs):
            for_reruns = run if rerunner is runner else rerunner.run(samples).until(run.at)
            batch = Batch(settings, samples, run, run, for_reruns, random_maps)
            checks.note(run, batch.labels, runner.rule_is_known)
            outputs.append(run.scores)
            if run.objective.decides:
                unsteady += np.sum(~batch.survives(batch.cells))
            for method, explainer in explainers.items():
                batch = replace(batch, explainer=explainer)
                for name, measure in suited.items():
                    observed[method, name].append(pd.DataFrame(measure.observe(batch)))
                    bar.update(len(batch))
    checks.report()

    if labels is not None:
        whole = np.concatenate(outputs)
        notes.insert(0, f"The model's result: {accuracy_text(run.objective.prediction(whole), labels, whole)}.")
    if unsteady:
        notes.append(
            f"Rerun on the same input, {unsteady} of {runner.batch} decisions come out differently, as after rounding "
            "on another platform or at a near tie. The measures that rerun count these as changed."
        )
        warn(notes[-1])
    if runner.batch < FEW_SAMPLES:
        notes.append(f"With under {FEW_SAMPLES} samples the intervals are too narrow.")

    scores: dict[str, Any] = {method: {} for method in explainers}
    for (method, name), tables in observed.items():
        score = scores[method][name] = suited[name].score(pd.concat(tables, ignore_index=True))
        if score.note:
            notes.append(f"{name} of {method}: {score.note}")
    return Report(scores, runner.batch, settings.summary, tuple(notes))


def _suited_measures(asked: Any, settings: Settings) -> tuple[dict[str, Measure], list[str]]:
    """The measures to take, and a note on each that is left out. One that was `asked` for is never left out."""
    names = asked if isinstance(asked, list | tuple) else [asked]
    if asked is None:
        names = list(MEASURES)
    for name in names or [asked]:  # An empty list is refused too.
        check_choice(name, "Each of measures", MEASURES)
    suited = {}
    notes = []
    for name in names:
        if reason := objection(name, settings):
            notes.append(f"The measure {name!r} does not suit this input: {reason}.")
        else:
            suited[name] = MEASURES[name](settings)
    if asked and notes:
        raise InputError(" ".join(notes))
    return suited, notes
