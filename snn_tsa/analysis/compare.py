"""`compare`: does one model decide as another does, and if not, in which layer do they part?"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from snn_tsa.analysis.explain import explain_batch
from snn_tsa.analysis.request import Request
from snn_tsa.capture.options import RunOptions, run_options, with_run_options
from snn_tsa.capture.untaped import activations_of, is_ann
from snn_tsa.errors import InputError, check_cells
from snn_tsa.progress import with_progress
from snn_tsa.runs.run import NoDecisionYet
from snn_tsa.runs.runner import Model, Runner, open_runner
from snn_tsa.runs.tracing import first_run, for_network
from snn_tsa.values.arguments import as_array
from snn_tsa.values.explanation import put, zeros_like
from snn_tsa.values.network.graph import ByLayer
from snn_tsa.values.objectives import accuracy_text, share_alike
from snn_tsa.values.recording import join, take
from snn_tsa.values.results import Comparison, first_difference, spike_counts, spike_f1, spike_size
from snn_tsa.values.tables import Table

RELATED = 0.5
"""The correlation of rates below which two layers' neurons do not stand for the same things."""


@dataclass
class Side:
    """What one of the two models did on all samples. An ANN has only its `course` of one step, and its `rates`.

    Attributes:
        course: The scores [time, batch, outputs]: of each step for a regression that has them, and else of the last.
        rates: For each layer, the mean output of its neurons in a step, [batch, neurons].
        swapped: For some layers, each sample's scores when they pass on the other model's spikes.
    """

    course: np.ndarray
    rates: ByLayer
    recording: Any = None
    explanation: Any = None
    objective: Any = None
    output: str = ""
    swapped: dict[str, list[np.ndarray]] = field(default_factory=dict)


@with_run_options(but=("silence",))
def compare(
    a: Model, b: Model, x: Any = None, labels: Any = None, *, method: str = "auto", **options: Any
) -> Comparison:
    """Run two models on `x`, and report what changes from `a` to `b`, and in which layer.

    Layers are matched by name, or else by their order, where they have as many neurons. To find the layer that costs
    the decisions, `b` is run again with the spikes of `a` in one layer at a time.

    Args:
        a: The reference: a module, a function or a Network. It may also be the ANN that `b` was converted from.
            Then `x` is the ANN's input, the options are for `b`, and each ReLU is held against a layer's rates.
        b: The other model. A Network beside a module takes `x` in that module's layout, and the spikes that it draws.
        x: The input. Without it, `a` and `b` are two Recordings of one input.
        labels: The true class or value of each sample.
        method: The method that explains both.

    The other arguments are those of `explain`, and hold for both models.
    """
    request = Request(method, labels=labels)
    running = run_options(options, request.labels)
    if x is not None and is_ann(a, as_array(x)):
        if running.time_axis == "auto" and callable(b):
            running = replace(running, time_axis=None)
        converted = open_runner(b, x, running)
        after = _side(converted, request)
        return _comparison(_ann_side(a, as_array(x), converted.batches, after), after)

    first, second = _runners(a, b, x, running)
    before = _side(first, request)
    e = before.explanation
    after = _side(second, Request(e.method, e.target, e.against), before)
    after.explanation = replace(after.explanation, labels=e.labels)
    if x is None:
        given = before.recording.inputs
        taken = after.recording.inputs
        if given.shape != taken.shape or not np.allclose(given, taken):
            raise InputError("The two Recordings hold different inputs.")
    return _comparison(before, after)


def _runners(a: Any, b: Any, x: Any, options: RunOptions) -> tuple[Runner, Runner]:
    """A Runner for each model. A module shows a Network how `x` is laid out, or gives it the spikes that it draws."""
    if callable(b) and not callable(a):
        return _runners(b, a, x, options)[::-1]
    first = open_runner(a, x, options)
    if callable(a) and not callable(b):
        if first.draws:
            x = np.concatenate([run.inputs for _, run in first.runs()], 1)
            options = for_network(options)
        elif first.is_static:
            options = for_network(options, None, first_run(first).steps)
        else:
            options = for_network(options, first.time_axis)
    return first, open_runner(b, x, options)


def _side(runner: Runner, request: Request, other: Side | None = None) -> Side:
    """Run and explain a model. With the `other` one's side, also run it with the spikes of that."""
    check_cells(runner.batch * runner.cells, "The two recordings", "Compare fewer samples at once.")
    recordings = []
    courses = []
    explanation: Any = None
    swapped: dict[str, list[np.ndarray]] = defaultdict(list)
    for samples, run in request.runs(runner):
        recording = run.recording()
        recordings.append(recording)
        if other:
            ours = (run.objective.task, runner.batch, run.width)
            if ours != (theirs := (other.objective.task, *other.course.shape[1:])):
                raise InputError(
                    f"The task, the batch and the outputs of a are {theirs}, but those of b {ours}. Both must take x "
                    "in the same layout, and have the same outputs. To give them one task, pass task=."
                )
            # Each hidden layer in turn passes on the spikes that it has in the other model.
            recorded = take(other.recording, samples)
            for name, match in with_progress(_matches(recorded.spikes, recording.spikes).items(), "Swapping layers"):
                # A rerun would not round as a platform did.
                if match in run.fired and run.objective.decides and not recording.rounded:
                    own = recording.spikes[match]
                    spikes = spike_counts(recorded, name).reshape(own.shape) * spike_size(recording, match)
                    swapped[name].extend(run.scores_if(match, spikes.astype(own.dtype), np.arange(len(run.at))))
        part = explain_batch(runner, request, samples, run)
        explanation = explanation or zeros_like(part, runner.batch, len(part.inputs))
        put(explanation, samples, part)
        course = run.scores[None]
        if not run.objective.decides:
            with suppress(NoDecisionYet):
                course = run.timeline()
        courses.append(course)

    recording = join(recordings)
    rates = {name: spike_counts(recording, name).mean(0) for name in recording.spikes}
    return Side(np.concatenate(courses, 1), rates, recording, explanation, run.objective, run.output, swapped)


def _matches(first: ByLayer, second: ByLayer) -> dict[str, str]:
    """For each layer of the `first` model, its name in the `second`, if their arrays have as many rows and cells."""
    pairs = list(zip(first, second, strict=False))
    if first.keys() <= second.keys() or second.keys() <= first.keys():
        pairs = [(name, name) for name in first if name in second]
    return {a: b for a, b in pairs if len(first[a]) == len(second[b]) and first[a].size == second[b].size}


def _ann_side(model: Any, x: np.ndarray, batches: list[slice], converted: Side) -> Side:
    """What an ANN did. Each layer of the `converted` network gets its next activation of that size."""
    if converted.explanation.time_axis == 0:
        raise InputError(
            "x must be the ANN's input, [batch, ...]. To show it to b for some steps, pass time_axis=None and steps=."
        )
    parts = (activations_of(model, x, samples) for samples in batches)
    *left, output, logits = map(np.concatenate, zip(*parts, strict=True))
    scores = converted.objective.scores(logits) if converted.objective.decides else output
    if scores.shape != converted.course.shape[1:]:
        raise InputError(f"The ANN has {scores.shape[1]} outputs, but b has {converted.course.shape[2]}.")
    rates = {}
    for name, own in converted.rates.items():
        if fitting := [place for place, values in enumerate(left) if values.shape == own.shape]:
            rates[name], *left = left[fitting[0] :]
    return Side(scores[None], rates)


def _comparison(a: Side, b: Side) -> Comparison:
    """Hold the two sides against each other: first their decisions, and then layer by layer."""
    objective = b.objective
    labels = b.explanation.labels
    scores = a.course[-1], b.course[-1]
    before, after = map(objective.prediction, scores)
    right: Any = share_alike(before, labels), share_alike(after, labels)
    steps = len(a.course) if len(a.course) == len(b.course) else 1

    matches = _matches(a.rates, b.rates)
    rates = {name: (a.rates[name], b.rates[match]) for name, match in matches.items()}
    rows = [(matches[name], *map(np.mean, pair), correlation(*pair)) for name, pair in rates.items()]
    layers = Table(rows, list(rates), ["in_b", "rate_a", "rate_b", "correlation"]).rename_axis("layer")
    exact = _matches(a.recording.spikes, b.recording.spikes) if a.recording else {}
    if f1 := {pair[0]: spike_f1(a.recording, b.recording, [pair]) for pair in exact.items()}:
        layers["spike_f1"] = f1
    agreement = share_alike(before, after)
    kept: Any = {name: share_alike(before, objective.prediction(np.array(s))) for name, s in b.swapped.items()}
    if kept:
        layers["kept_if_swapped"] = kept

    notes = []
    if len(matches) < max(len(a.rates), len(b.rates)):
        notes.append("layers without a match are left out")
    if a.explanation and a.explanation.readout != b.explanation.readout:
        notes.append(f"a is read by {a.explanation.readout!r} and b by {b.explanation.readout!r}")
    return Comparison(
        recordings=(a.recording, b.recording),
        explanations=(a.explanation, b.explanation),
        decision_agreement=agreement,
        accuracy=None if None in right else right,
        output_change=None if objective.decides else b.course[-steps:] - a.course[-steps:],
        first_difference=first_difference(a.recording, b.recording, exact.items()),
        spike_f1=f1 or None,
        culprit=_culprit(a, b, agreement, kept, layers.correlation) if f1 else None,
        layers=layers,
        _results=() if labels is None else tuple(accuracy_text(objective.prediction(s), labels, s) for s in scores),
        _matches=exact,
        _rates=rates,
        _notes=tuple(notes),
    )


def _culprit(a: Side, b: Side, agreement: float | None, kept: dict[str, float], correlations: Any) -> str | None:
    """The layer whose swap wins back over half of the lost decisions, beyond what the swaps of earlier layers do.

    A swap mends a layer and all that passes through it. The loss that no hidden layer's swap mends is the output's.
    """
    hidden = [name for name in a.rates if name != a.output]
    if agreement is None or b.recording.rounded or len(hidden) != len(b.rates.keys() - {b.output}):
        return None
    best = agreement
    half = (1 - agreement) / 2
    for name in hidden:
        if name not in kept:  # It has no match, or passes on its membranes and not its spikes.
            return None
        if kept[name] - best > half:
            return name
        if correlations[name] < RELATED:  # The later layers of b cannot be expected to read these spikes.
            return None
        best = max(best, kept[name])
    return a.output if 1 - best > half and a.explanation.readout == b.explanation.readout else None


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's correlation. Values that never vary, as a silent layer's rates, have 1 with the same and else 0."""
    if np.array_equal(first, second):
        return 1.0
    return np.corrcoef(first.ravel(), second.ravel())[0, 1] if np.ptp(first) and np.ptp(second) else 0.0
