"""`evaluate`: check the arguments, then take each measure of each method, batch by batch."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from typing_extensions import Unpack

from snn_tsa.analysis.request import Checks, Request
from snn_tsa.capture.options import (
    RunArguments,
    run_options,
    with_run_options,
)
from snn_tsa.datasets.samples import is_dataset
from snn_tsa.datasets.whole import as_one_input
from snn_tsa.errors import InputError, warn
from snn_tsa.evaluation.batch import Batch, Settings
from snn_tsa.evaluation.explainers import Explainer, explainers_of
from snn_tsa.evaluation.inputs import InputFormat, format_of
from snn_tsa.evaluation.measures import MEASURES
from snn_tsa.evaluation.redrawing import redrawn_layers
from snn_tsa.evaluation.report import Report
from snn_tsa.methods.flips import perturbation
from snn_tsa.progress import progress_bar
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import Model, open_runner
from snn_tsa.values.arguments import whole_number
from snn_tsa.values.objectives import accuracy_text

FEW_SAMPLES = 20


@with_run_options()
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
    classes: Sequence[str] | None = None,
    batch_size: int | None = None,
    progress: bool = True,
    **options: Unpack[RunArguments],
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
    chosen = None if methods is None else explainers_of(methods)
    asked = None if measures is None else _checked_measures(measures)
    if not (isinstance(epsilon, int | float | np.number) and 0 <= epsilon < np.inf):
        raise InputError(f"epsilon must be a number of 0 or more, not {epsilon!r}.")
    ranks = None if max_ranks is None else whole_number(max_ranks, "max_ranks", 2)
    running = run_options(options)
    if is_dataset(x):
        x, running, at, own_labels = as_one_input(model, x, running, at)
        labels = own_labels if labels is None else labels
    request = Request(labels=labels, classes=classes)
    runner = open_runner(model, x, replace(running, task=request.task(running.task)), batch_size)
    runs = runner.runs(at)
    samples, first = next(runs)
    if layer is not None:
        first.check_layer(layer, hidden=True)
    request.names(runner, first)  # This checks them.
    layout = format_of(model, x, runner.time_axis)
    cells = first.source(layer) if runner.draws or layer is not None else layout.cells
    only_removal = layer is not None or (layout.time_axis is None and not runner.draws)
    settings = Settings(
        runner,
        layout,
        cells,
        first.objective,
        layer,
        perturbation("remove" if only_removal and perturb is None else perturb, cells),
        request.true_labels(runner, first),
        None if truth is None else _checked_truth(truth, layout),
        float(epsilon),
        ranks,
        running.seed,
    )
    names, notes = _suited(asked, settings)
    if "randomization" in names:
        settings = replace(settings, redrawn=redrawn_layers(runner, first, settings.seed))
    explainers = chosen or explainers_of(_usual_methods(first))
    return _measure(settings, chain([(samples, first)], runs), explainers, names, notes, progress)


def _usual_methods(run: Run) -> list[str]:
    """Our methods of one pass, as far as they suit the model."""
    paths = ["path-s", "path-ns"] * (not run.without_paths)
    return [*["tsa-s", "tsa-ns", "sam"] * (not run.without_links), *paths, "gradient"]


def _measure(
    settings: Settings,
    runs: Iterable[tuple[slice, Run]],
    explainers: dict[str, Explainer],
    measures: list[str],
    notes: list[str],
    progress: bool,
) -> Report:
    records: dict[tuple[str, str], list[Any]] = defaultdict(list)
    count, checks, unsteady = settings.runner.batch, Checks(), 0
    outputs = []
    with progress_bar(count * len(explainers) * len(measures), None, progress, doing="Evaluating") as bar:
        settings = replace(settings, pulse=lambda: bar.update(0))
        for samples, run in runs:
            target, objective = run.target, run.objective
            decided, side = objective.decision(run.scores, target), objective.side(run.scores, target)
            batch = Batch(settings, samples, run, target, decided, side if objective.decides else np.abs(side))
            labels = None if settings.labels is None else settings.labels[samples]
            checks.note(run, labels, settings.runner.rule_is_known)
            outputs.append(run.scores)
            if objective.decides:
                unsteady += int(np.sum(batch.reruns.decisions(batch.cells, np.arange(len(batch))) != decided))
            for method, explainer in explainers.items():
                values = explainer(batch)
                for measure in measures:
                    records[method, measure] += MEASURES[measure].observe(batch, values, explainer)
                    bar.update(len(batch))
    checks.report()
    if settings.labels is not None:
        whole = np.concatenate(outputs)
        notes.insert(0, f"The model's result: {accuracy_text(objective.prediction(whole), settings.labels, whole)}.")
    if unsteady:
        notes.append(
            f"Rerun on the same input, {unsteady} of {count} decisions come out differently, as after rounding on "
            "another platform or at a near tie. The measures that rerun count these as changed."
        )
        warn(notes[-1])
    if count < FEW_SAMPLES:
        notes.append(f"With under {FEW_SAMPLES} samples the intervals are too narrow.")
    scores = {
        method: {measure: MEASURES[measure].score(records[method, measure], settings) for measure in measures}
        for method in explainers
    }
    methods_with: dict[tuple[str, str], list[str]] = defaultdict(list)
    for method, measure in records:
        if note := scores[method][measure].note:
            methods_with[measure, note].append(method)
    notes += [f"{measure} of {', '.join(methods)}: {note}" for (measure, note), methods in methods_with.items()]
    chosen = {name: getattr(settings, name) for name in ("seed", "perturb", "epsilon", "max_ranks")}
    chosen |= {"readout": run.readout.name, "labels": settings.labels is not None}
    return Report(scores, count, chosen | ({"layer": settings.layer} if settings.layer else {}), tuple(notes))


def _checked_measures(measures: Any) -> list[str]:
    names = list(measures) if isinstance(measures, list | tuple) else [measures]
    if not names or any(not isinstance(name, str) or name not in MEASURES for name in names):
        raise InputError(f"measures must be some of {', '.join(map(repr, MEASURES))}, not {measures!r}.")
    return list(dict.fromkeys(names))


def _suited(asked: list[str] | None, settings: Settings) -> tuple[list[str], list[str]]:
    """The measures to take, and a note on each that is left out. One that was asked for is never left out."""
    usual = [name for name in MEASURES if name != "localization" or settings.truth is not None]
    objections = {name: MEASURES[name].objection(settings) for name in asked or usual}
    notes = [f"The measure {name!r} does not suit this input: {why}." for name, why in objections.items() if why]
    if asked and notes:
        raise InputError(" ".join(notes))
    return [name for name, why in objections.items() if not why], notes


def _checked_truth(truth: Any, layout: InputFormat) -> np.ndarray:
    mask = layout.as_cells(truth, "truth", broadcast=True)
    if not ((mask == 0) | (mask == 1)).all() or not mask.any():
        raise InputError("truth must be a mask of zeros and ones that marks at least one cell.")
    return mask.astype(bool, copy=False)
