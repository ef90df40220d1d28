"""`compare`: does one model decide as another does, and if not, in which layer do they part?"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from typing_extensions import Unpack

from snn_tsa.analysis.explain import explain_batch
from snn_tsa.analysis.request import Checks, Request
from snn_tsa.capture.options import RunArguments, RunOptions, run_options, with_run_options
from snn_tsa.capture.untaped import activations_of, is_ann
from snn_tsa.errors import InputError, check_cells
from snn_tsa.runs.run import NoDecisionYet, Run
from snn_tsa.runs.runner import Model, Runner, open_runner
from snn_tsa.values.arguments import as_array
from snn_tsa.values.explanation import Explanation, arrays_of
from snn_tsa.values.objectives import Objective, share_alike
from snn_tsa.values.recording import Recording, join, take
from snn_tsa.values.results import Comparison, Decisions, first_difference, spike_counts, spike_f1, spike_size
from snn_tsa.values.tables import Table

RELATED = 0.5
"""The correlation of rates below which two layers' neurons do not stand for the same things."""


@dataclass
class Side:
    """What one of the two models did on all samples. An ANN has only its `course` of one step, and its `rates`.

    Attributes:
        course: The scores [time, batch, outputs]: of each step for a regression that has them, and else of the last.
        rates: For each layer, the mean output of its neurons in a step, [batch, neurons].
        swapped: For some layers, the scores when they pass on the other model's spikes.
    """

    course: np.ndarray
    rates: dict[str, np.ndarray]
    recording: Any = None
    explanation: Any = None
    objective: Any = None
    output: str = ""
    swapped: dict[str, np.ndarray] = field(default_factory=dict)


@with_run_options(but=("silence",))
def compare(
    a: Model,
    b: Model,
    x: Any = None,
    labels: Any = None,
    *,
    method: str = "auto",
    channels: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    batch_size: int | None = None,
    **options: Unpack[RunArguments],
) -> Comparison:
    """Run two models on `x`, and report what changes from `a` to `b`, and in which layer.

    Layers are matched by name, or else by their order, where they have as many neurons. To find the layer that costs
    the decisions, `b` is run again with the spikes of `a` in one layer at a time.

    Args:
        a: The reference: a module, a function, a Network or a Recording. It may also be the ANN that `b` was converted
            from. Then `x` is the ANN's input, the options are for `b`, and each ReLU is held against a layer's rates.
        b: The other model. A Network beside a module takes `x` in that module's layout, and the spikes that it draws.
        x: The input. Only a Recording, beside a Network or another Recording, needs none.
        labels: The true class or value of each sample.
        method: The method that explains both.

    The other arguments are those of `explain`, and hold for both models.
    """
    request = Request(method, labels=labels, channels=channels, classes=classes)
    running = run_options(options, request.labels)
    if x is not None and is_ann(b, as_array(x)):
        raise InputError("b has no spiking layer. Pass an ANN first, and its converted network second.")
    if x is not None and is_ann(a, as_array(x)):
        static = replace(running, time_axis=None) if running.time_axis == "auto" and callable(b) else running
        converted = _opened(request.matched(b), x, static, batch_size)
        after = _side(converted, request)
        return _comparison(_ann_side(a, as_array(x), converted.batches, after), after)
    first, second = _runners(request.matched(a), request.matched(b), x, running, batch_size)
    before = _side(first, request)
    e = before.explanation
    after = _side(second, replace(request, method=e.method, target=e.target, against=e.against, labels=None), before)
    if isinstance(a, Recording) or isinstance(b, Recording):
        inputs = before.recording.inputs, after.recording.inputs
        if inputs[0].shape != inputs[1].shape or not np.allclose(*inputs):
            raise InputError("A Recording holds its own input, which is not the input that the other model got.")
    after.explanation = replace(after.explanation, labels=e.labels)
    return _comparison(before, after)


def _runners(a: Any, b: Any, x: Any, options: RunOptions, batch_size: int | None) -> tuple[Runner, Runner]:
    """A Runner for each model. Without `x`, a Recording gives the input."""
    if callable(b) and not callable(a):  # A module is opened first, since it shows how x is laid out.
        return _runners(b, a, x, options, batch_size)[::-1]
    recording = next((model for model in (a, b) if isinstance(model, Recording)), None)
    if x is None and recording and not callable(a):
        x, options = recording.inputs, replace(options, time_axis=0, steps=None)
    first = _opened(a, x, options, batch_size)
    if callable(a) and not callable(b):
        x, options = _as_taken_by(first, x, options)
    return first, _opened(b, x, options, batch_size)


def _opened(model: Any, x: Any, options: RunOptions, batch_size: int | None) -> Runner:
    return open_runner(model, None if isinstance(model, Recording) else x, options, batch_size)


def _as_taken_by(runner: Runner, x: Any, options: RunOptions) -> tuple[Any, RunOptions]:
    """The input and the options with which a Network gets what the module of `runner` gets."""
    options = replace(options, loop=None, forward_kwargs=None, scores=None)
    if runner.draws:
        drawn = np.concatenate([run.inputs for _, run in runner.runs()], 1)
        return drawn, replace(options, time_axis=0, steps=None)
    steps = runner.run(runner.batches[0]).steps if runner.is_static else None
    return x, replace(options, time_axis=runner.time_axis, steps=steps)


def _side(runner: Runner, request: Request, other: Side | None = None) -> Side:
    """Run and explain a model. With the `other` one's side, also run it with the spikes of that."""
    check_cells(runner.batch * runner.cells, "The two recordings", "Compare fewer samples at once.")
    checks, recordings, explanations, courses, swaps = Checks(), [], [], [], []
    for samples, run in runner.runs():
        recordings.append(run.recording())
        if other:
            _check_comparable(other, runner, run)
        swaps.append(_swapped(other.recording, samples, run, recordings[-1]) if other else {})
        explanations.append(explain_batch(runner, request, samples, run))
        checks.note_labels(run, explanations[-1].labels, runner.rule_is_known)
        courses.append(course_of(run))
    checks.check_readout()
    recording = join(recordings)
    return Side(
        course=np.concatenate(courses, 1),
        rates={name: spike_counts(recording, name).mean(0) for name in recording.spikes},
        recording=recording,
        explanation=_joined(explanations),
        objective=run.objective,
        output=run.output,
        swapped={name: np.concatenate([part[name] for part in swaps]) for name in swaps[0]},
    )


def course_of(run: Run) -> np.ndarray:
    """The scores [time, batch, outputs] that count: a regression's at each step if it has them, and else the last."""
    if not run.objective.decides:
        with suppress(NoDecisionYet):
            return run.timeline()
    return run.scores[None]


def _joined(parts: list[Explanation]) -> Explanation:
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts], axis) for name, _, axis in arrays_of(parts[0])
    }
    return replace(parts[0], **arrays)


def _check_comparable(other: Side, runner: Runner, run: Run) -> None:
    found, expected = (runner.batch, run.scores.shape[1]), other.course.shape[1:]
    if found != expected:
        raise InputError(
            f"The scores [batch, outputs] of a have the shape {expected}, but those of b {found}. Both must take x in "
            "the same layout, and have the same outputs."
        )
    if run.objective.task != other.objective.task:
        raise InputError(
            f"The task of a is {other.objective.task!r}, and that of b {run.objective.task!r}. Pass task=."
        )


def _matches(first: dict[str, np.ndarray], second: dict[str, np.ndarray]) -> dict[str, str]:
    """For each layer of the `first` model, its name in the `second`, if it has a match. The values are their cells."""
    if first.keys() <= second.keys() or second.keys() <= first.keys():
        pairs = [(name, name) for name in first if name in second]
    else:
        pairs = list(zip(first, second, strict=False))
    return {a: b for a, b in pairs if first[a].size == second[b].size}


def _spike_matches(a: Recording, b: Recording) -> dict[str, str]:
    """The matches whose spikes can be compared step by step."""
    matches = _matches(*({name: spikes[0, 0] for name, spikes in run.spikes.items()} for run in (a, b)))
    return {name: match for name, match in matches.items() if len(a.spikes[name]) == len(b.spikes[match])}


def _swapped(reference: Recording, samples: slice, run: Run, own: Recording) -> dict[str, np.ndarray]:
    """The scores of `run` when each hidden layer in turn passes on the spikes of the `reference`."""
    if own.rounded:  # A rerun would not round as the platform did.
        return {}
    scores, part, sending = {}, take(reference, samples), run.fired.keys()
    for name, match in _spike_matches(part, own).items():
        if match in sending:
            spikes = spike_counts(part, name).reshape(own.spikes[match].shape) * spike_size(own, match)
            scores[name] = run.scores_if(match, spikes.astype(own.spikes[match].dtype), np.arange(len(run.at)))
    return scores


def _ann_side(model: Any, x: np.ndarray, batches: list[slice], converted: Side) -> Side:
    """Each layer of the `converted` network gets the next activation of its size, or the ANN's output."""
    if converted.explanation.time_axis == 0:
        raise InputError(
            "x must be the ANN's input, [batch, ...]. To show it to b for some steps, pass time_axis=None and steps=."
        )
    each, *outputs = zip(*(activations_of(model, x, samples) for samples in batches), strict=True)
    output, logits = map(np.concatenate, outputs)
    scores = converted.objective.scores(logits) if converted.objective.decides else output
    if scores.shape != converted.course.shape[1:]:
        raise InputError(f"The ANN has {scores.shape[1]} outputs, but b has {converted.course.shape[2]}.")
    left, rates = [np.concatenate(parts) for parts in zip(*each, strict=True)], {}
    for name, own in converted.rates.items():
        fitting = [place for place, values in enumerate(left) if values.shape == own.shape]
        if fitting:
            rates[name], left = left[fitting[0]], left[fitting[0] + 1 :]
        elif name == converted.output and own.shape == logits.shape:
            rates[name] = logits.clip(0)  # No rate is negative.
    return Side(scores[None], rates)


def _comparison(a: Side, b: Side) -> Comparison:
    objective, labels = b.objective, b.explanation.labels
    decisions = [Decisions(side.course[-1], objective.prediction(side.course[-1])) for side in (a, b)]
    right = [share_alike(prediction, labels) for _, prediction in decisions]
    steps = slice(None) if len(a.course) == len(b.course) else slice(-1, None)

    matches = _matches(a.rates, b.rates)
    rates = {name: (a.rates[name], b.rates[match]) for name, match in matches.items()}
    rows = [(matches[name], *map(np.mean, pair), _correlation(*pair)) for name, pair in rates.items()]
    layers = Table(rows, list(rates), ["in_b", "rate_a", "rate_b", "correlation"]).rename_axis("layer")
    exact = _spike_matches(a.recording, b.recording) if a.recording else {}
    f1 = {pair[0]: spike_f1(a.recording, b.recording, [pair]) for pair in exact.items()}
    if f1:
        layers["spike_f1"] = f1
    losses = {name: _loss(objective, a.course[-1], scores) for name, scores in b.swapped.items()}
    if losses and objective.decides:
        layers["kept_if_swapped"] = {name: 1 - loss for name, loss in losses.items()}
    elif losses:
        layers["change_if_swapped"] = losses
    return Comparison(
        recordings=(a.recording, b.recording),
        explanations=(a.explanation, b.explanation),
        decision_agreement=share_alike(decisions[0].prediction, decisions[1].prediction),
        accuracy=None if right[0] is None or right[1] is None else (right[0], right[1]),
        output_change=None if objective.decides else b.course[steps] - a.course[steps],
        first_difference=first_difference(a.recording, b.recording, exact.items()),
        spike_f1=f1 or None,
        culprit=_culprit(a, b, losses, layers["correlation"].to_dict()) if f1 else None,
        layers=layers,
        _decisions=(decisions[0], decisions[1]),
        _labels=labels,
        _matches=exact,
        _rates=rates,
        _notes=_notes(a, b, matches),
    )


def _loss(objective: Objective, expected: np.ndarray, found: np.ndarray) -> float:
    """The share of decisions that changed, or the mean size of a regression's change."""
    kept = share_alike(objective.prediction(expected), objective.prediction(found))
    return float(np.abs(found - expected).mean()) if kept is None else 1 - kept


def _culprit(a: Side, b: Side, losses: dict[str, float], correlations: dict[str, float]) -> str | None:
    """The layer whose swap wins back over half of the whole loss, beyond what the swaps of earlier layers win back.

    A swap mends a layer and all that passes through it. The loss that no hidden layer's swap mends is the output's.
    """
    hidden = [[name for name in side.rates if name != side.output] for side in (a, b)]
    if b.recording.rounded or len(hidden[0]) != len(hidden[1]):
        return None
    whole = least = _loss(b.objective, a.course[-1], b.course[-1])
    for name in hidden[0]:
        if name not in losses:  # It has no match, or passes on its membranes and not its spikes.
            return None
        if least - losses[name] > whole / 2:
            return name
        if correlations[name] < RELATED:  # The later layers of b cannot be expected to read these spikes.
            return None
        least = min(least, losses[name])
    same_rule = a.explanation.readout == b.explanation.readout
    return a.output if least > whole / 2 and same_rule else None


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's. Rates that never vary, as in a silent layer, have 1 with the same rates and 0 with any others."""
    if np.ptp(first) and np.ptp(second):
        return float(np.corrcoef(first.ravel(), second.ravel())[0, 1])
    return float(np.array_equal(first, second))


def _notes(a: Side, b: Side, matches: dict[str, str]) -> tuple[str, ...]:
    notes = []
    for side, name, matched in ((a, "a", matches.keys()), (b, "b", matches.values())):
        if alone := [layer for layer in side.rates if layer not in matched]:
            notes.append(f"layers of {name} without a match: {', '.join(alone)}")
    if a.explanation and a.explanation.readout != b.explanation.readout:
        notes.append(f"a is read by {a.explanation.readout!r} and b by {b.explanation.readout!r}")
    return tuple(notes)
