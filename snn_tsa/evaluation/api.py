"""`evaluate`: check the arguments, then take each measure of each method, batch by batch."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from snn_tsa.analysis.explain import Model, on_any
from snn_tsa.analysis.request import Doubts, Question, names_for
from snn_tsa.capture.driver import Calling
from snn_tsa.capture.readout_names import FUNCTION, Readout
from snn_tsa.errors import InputError, warn
from snn_tsa.evaluation.batch import Study, Trial
from snn_tsa.evaluation.explainers import Explainer, explainers_of, needs_network
from snn_tsa.evaluation.inputs import Layout, layout_of
from snn_tsa.evaluation.measures import MEASURES
from snn_tsa.evaluation.redrawing import redrawn_layers
from snn_tsa.evaluation.report import Report
from snn_tsa.methods.flips import perturbation
from snn_tsa.progress import progress_bar
from snn_tsa.runs.decision import Decision
from snn_tsa.runs.subjects import Subject, Traced, traced
from snn_tsa.values.arguments import indices, whole_number
from snn_tsa.values.network import Network

TRACED_METHODS = ("tsa-s", "tsa-ns", "sam", "path-s", "path-ns", "gradient")
UNTRACED_METHODS = ("gradient", "integrated-gradients")
FEW_SAMPLES = 20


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
    readout: Readout = "auto",
    at: Any = -1,
    time_axis: int | None = 0,
    steps: int | None = None,
    loop: bool | None = None,
    forward_kwargs: dict[str, Any] | None = None,
    classes: Sequence[str] | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Report:
    """Measure how well methods explain the predicted classes, beside a `random` row.

    Args:
        model: A torch module, a Network, or a Recording (then no `x`).
        x: The input, as for `explain`.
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
        progress: Whether a run of more than two seconds shows a bar on standard error.

    The other arguments are those of `explain`.

    Raises:
        InputError: An argument is not what was expected, or a measure that was asked for does not suit the input.
        UnsupportedModelError: A method needs a model that can be traced.
    """
    chosen = None if methods is None else explainers_of(methods)
    asked = None if measures is None else _checked_measures(measures)
    if not (isinstance(epsilon, int | float | np.number) and 0 <= epsilon < np.inf):
        raise InputError(f"epsilon must be a number of 0 or more, not {epsilon!r}.")
    ranks = None if max_ranks is None else whole_number(max_ranks, "max_ranks", 2)
    calling = Calling(time_axis, steps, loop, forward_kwargs, whole_number(seed, "seed", 0))

    def retrace() -> Network:
        subject = traced(model, x, calling, readout)
        return subject.record(subject.batches(2)[0]).network

    def work(subject: Subject) -> Report:
        decisions = subject.decisions(at, batch_size)
        samples, first = next(decisions)
        layout = layout_of(model, x, subject.time_axis)
        draws = _draws(first, layout.cells[:, samples])
        cells = first.inputs if draws else layout.cells
        static = layout.time_axis is None and not draws
        count, (_, class_names) = first.scores.shape[1], names_for(first, None, classes)
        study = Study(
            model,
            layout,
            cells,
            draws,
            count,
            perturbation("remove" if static and perturb is None else perturb, cells),
            None if labels is None else indices(labels, "labels", subject.batch, count, class_names),
            None if truth is None else _checked_truth(truth, layout),
            float(epsilon),
            ranks,
            calling.seed,
        )
        names, notes = _suited(asked, study)
        if "randomization" in names:
            study = replace(study, redrawn=redrawn_layers(model, first, retrace, study.seed))
        explainers = chosen or explainers_of(TRACED_METHODS if isinstance(subject, Traced) else UNTRACED_METHODS)
        return _measure(study, chain([(samples, first)], decisions), explainers, names, notes, progress)

    if chosen and any(map(needs_network, chosen.values())):
        return work(traced(model, x, calling, readout))
    return on_any(work, model, x, calling, readout)


def _measure(
    study: Study,
    decisions: Iterable[tuple[slice, Decision]],
    explainers: dict[str, Explainer],
    measures: list[str],
    notes: list[str],
    progress: bool,
) -> Report:
    records: dict[tuple[str, str], list[Any]] = defaultdict(list)
    count, doubts, unsteady = study.layout.cells.shape[1], Doubts(Question("gradient")), 0
    with progress_bar(count * len(explainers) * len(measures), None, progress, doing="Evaluating") as bar:
        study = replace(study, pulse=lambda: bar.update(0))
        for samples, decision in decisions:
            trial = Trial(study, samples, decision, decision.prediction)
            doubts.note(decision)
            unsteady += int(np.sum(trial.on(trial.cells).decision.prediction != trial.target))
            for method, explainer in explainers.items():
                values = explainer(trial)
                for measure in measures:
                    records[method, measure] += MEASURES[measure].observe(trial, values, explainer)
                    bar.update(len(trial))
    doubts.report()
    if unsteady:
        notes.append(
            f"Rerun on the same input, {unsteady} of {count} decisions come out differently, as after rounding on "
            "another platform or at a near tie. The measures that rerun count these as changed."
        )
        warn(notes[-1])
    if count < FEW_SAMPLES:
        notes.append(f"With under {FEW_SAMPLES} samples the intervals are too narrow.")
    scores = {
        method: {measure: MEASURES[measure].score(records[method, measure], study) for measure in measures}
        for method in explainers
    }
    methods_with: dict[tuple[str, str], list[str]] = defaultdict(list)
    for method, measure in records:
        if note := scores[method][measure].note:
            methods_with[measure, note].append(method)
    notes += [f"{measure} of {', '.join(methods)}: {note}" for (measure, note), methods in methods_with.items()]
    readout = decision.verdict.readout
    settings = {name: getattr(study, name) for name in ("seed", "perturb", "epsilon", "max_ranks")}
    settings |= {"readout": readout if isinstance(readout, str) else FUNCTION, "labels": study.labels is not None}
    return Report(scores, count, settings, tuple(notes))


def _checked_measures(measures: Any) -> list[str]:
    names = list(measures) if isinstance(measures, list | tuple) else [measures]
    if not names or any(not isinstance(name, str) or name not in MEASURES for name in names):
        raise InputError(f"measures must be some of {', '.join(map(repr, MEASURES))}, not {measures!r}.")
    return list(dict.fromkeys(names))


def _suited(asked: list[str] | None, study: Study) -> tuple[list[str], list[str]]:
    """The measures to take, and a note on each that is left out. One that was asked for is never left out."""
    usual = [name for name in MEASURES if name != "localization" or study.truth is not None]
    objections = {name: MEASURES[name].objection(study) for name in asked or usual}
    notes = [f"The measure {name!r} does not suit this input: {why}." for name, why in objections.items() if why]
    if asked and notes:
        raise InputError(" ".join(notes))
    return [name for name, why in objections.items() if not why], notes


def _draws(decision: Decision, given: np.ndarray) -> bool:
    """Whether the network ran on spikes that the model drew from `given`, and not on `given` itself."""
    inputs = decision.inputs
    return inputs.shape[1:] != given.shape[1:] or not (inputs == given.astype(inputs.dtype, copy=False)).all()


def _checked_truth(truth: Any, layout: Layout) -> np.ndarray:
    mask = layout.as_cells(truth, "truth", broadcast=True)
    if not ((mask == 0) | (mask == 1)).all() or not mask.any():
        raise InputError("truth must be a mask of zeros and ones that marks at least one cell.")
    return mask.astype(bool, copy=False)
