"""`explain`, `record` and `trace`."""

from collections.abc import Sequence
from dataclasses import replace
from threading import Lock
from typing import Any

import numpy as np
from typing_extensions import Unpack

from snn_tsa.analysis.request import NO_CONTRAST, Checks, Request
from snn_tsa.capture.options import MethodArguments, RunArguments, method_options, run_options, with_run_options
from snn_tsa.errors import InputError, check_cells
from snn_tsa.methods import METHODS, chosen_for
from snn_tsa.methods.method import Attribution, Method, margin_of
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import Model, Runner, open_runner
from snn_tsa.runs.tracing import network_of, traced
from snn_tsa.values.arguments import checked_names, indices
from snn_tsa.values.explanation import Explanation, arrays_of, history_steps, zeros_like
from snn_tsa.values.network import Network
from snn_tsa.values.readouts import CHANCES
from snn_tsa.values.recording import Recording, join


@with_run_options(open_ended=True)
def explain(
    model: Model,
    x: Any = None,
    *,
    method: str = "auto",
    target: Any = None,
    against: Any = None,
    labels: Any = None,
    at: Any = -1,
    layer: str | None = None,
    channels: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    batch_size: int | None = None,
    **options: Unpack[MethodArguments],
) -> Explanation:
    """Show which input spikes, and which silences, drove each sample's decision.

    Args:
        model: A torch module or a function with spiking neurons, a Network, or a Recording (then no `x`). A copy of a
            module runs, in eval mode and from rest.
        x: A tensor or array of any real or boolean type.
        method: "auto" picks the most faithful fast method for the model and the shape of `x`. The others are
            "gradient", "path-s", "path-ns", "lookahead", "integrated-gradients", "tsa-ns", "tsa-s", "sam" and
            "sam-layer".
        target: What to explain: by default the predicted class. Or a class or output, by its number or its name in
            `classes`; one for each sample; "label" for the true class; "all"; or a hidden neuron's spike count, as
            `("lif1", 7)`.
        against: A class to contrast the target with, one for each sample, or "label". TSA and SAM take none.
            A sample for which this is the target itself gets its usual map, against all other classes.
        labels: The true classes or values. The result keeps them. Unless you pass `target` or `against`, the map of a
            wrong sample then shows why the predicted class beat the true one.
        at: The step whose decision is explained, one for each sample, or "settled" for the first step from which each
            sample's final decision holds. Later steps get zero.
        layer: Attribute to this hidden layer's spikes in place of the input. Names are as in `named_modules()`.
        readout: How the output layer gives scores: "auto", "membrane", "count", "mean", "max", "first-spike", or a
            torch function of its [time, batch, n] spikes and membranes.
        scores: Your own decision rule: a torch function that gives [batch, outputs] from what the model returns. For
            a model that is called once a step, each returned tensor is first stacked over steps.
        task: "classes", "multilabel" or "regression". "auto" means classes, but regression for fractional labels and
            for a single output without a sigmoid.
        silence: Neurons whose spikes are withheld from all that follows them, as `{"lif1": [3, 7]}`. Give flat
            indices or a mask.
        time_axis: "auto" finds the layout of `x` from the model. Otherwise 0 for [time, batch, ...], another axis if
            the batch comes first, or None for a static [batch, ...] input.
        steps: How long a static input is shown, if the model has no loop of its own.
        loop: Whether to call the model once a step. By default this is found from how often its neurons run.
        forward_kwargs: Passed to the model's forward. A tensor with a row for each sample is cut into batches with `x`.
            For a state that forward takes and returns, give its value at rest.
        channels: Names of the input channels. If a Network has the same names in another order, they are matched.
        classes: Names of the classes or outputs.
        batch_size: Samples run at once. The default bounds memory.
        seed: For a model that draws its spikes inside forward. `inputs` then holds the drawn spikes.
        **options: The method's own: `gamma` and `cumulative` for TSA and SAM, `passes` for
            "integrated-gradients", `passes` and `perturb` for "lookahead".

    Raises:
        InputError: An argument is not what was expected, or one is needed to settle what only you can know.
        UnsupportedModelError: The model has no spikes, or the method cannot follow one of its operations.
    """
    request = Request(method, target, against, layer, labels, channels, classes, method_options(options))
    running = run_options(options, request.labels)
    return explain_all(open_runner(request.matched(model), x, running, batch_size), request, at)


@with_run_options()
def record(
    model: Model,
    x: Any,
    *,
    channels: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    batch_size: int | None = None,
    **options: Unpack[RunArguments],
) -> Recording:
    """Run a module or a Network on `x`, and keep every layer's spikes and membranes.

    The arguments are those of `explain`. The Network keeps the names, the task and the readout, but a readout function
    must be passed to `explain` again. If no Network describes the module, the Recording's `network` is None.
    """
    running = run_options(options)
    request = Request(channels=channels, classes=classes)
    runner = open_runner(request.matched(model), x, running, batch_size, network=True, decides=False)
    check_cells(runner.batch * runner.cells, "The recording", "Record fewer samples at once.")
    parts = []
    for _, run in runner.runs():
        parts.append(run.recording())
    if run.network is None:
        return join(parts)
    return replace(join(parts), network=_named(runner, run, request))


@with_run_options()
def trace(
    model: Model,
    x: Any,
    *,
    channels: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    batch_size: int | None = None,
    **options: Unpack[RunArguments],
) -> Network:
    """Describe a module as a Network, and check the description against its run on all of `x` and on a longer input.

    The arguments are those of `explain`. The Network keeps the names, the task and the readout, but a readout function
    must be passed to `explain` again.

    Raises:
        UnsupportedModelError: No Network describes the module. The message says why.
    """
    runner = open_runner(model, x, run_options(options), batch_size, network=True, decides=False)
    return _named(runner, traced(runner), Request(channels=channels, classes=classes))


def _named(runner: Runner, run: Run, request: Request) -> Network:
    channels, classes = request.names(runner, run)
    return replace(network_of(run), channels=channels, classes=classes)


def explain_all(runner: Runner, request: Request, at: Any) -> Explanation:
    whole: Explanation | None = None
    checks, lock = Checks(), Lock()

    def work(samples: slice, run: Run) -> None:
        nonlocal whole
        part = explain_batch(runner, request, samples, run)
        with lock:
            checks.note(run, part.labels, runner.rule_is_known or request.of_mistakes)
            if whole is None:
                whole = part if len(part) == runner.batch else _room_for(part, runner.batch)
        for (_, room, axis), (_, values, _) in zip(arrays_of(whole), arrays_of(part), strict=True):
            if room is not values:
                room[(*[slice(None)] * axis, samples)] = values

    runner.each(work, at)
    assert whole is not None
    if request.against is not None and not request.of_mistakes and np.all(whole.against == whole.target):
        raise InputError(NO_CONTRAST)
    checks.report()
    # The input may be the user's own array.
    return replace(whole, inputs=whole.inputs.copy()) if np.may_share_memory(whole.inputs, runner.x) else whole


def explain_batch(
    runner: Runner, request: Request, samples: slice, run: Run, input_text: str | None = None
) -> Explanation:
    """Explain `run`, which holds `samples` of the runner's input.

    `input_text` tells how the input was read, where the user gave it in another form than the runner has it.
    """
    name, layer = chosen_for(request.method, run, request.layer, runner.is_static), request.layer
    method, objective = METHODS[name], run.objective
    hidden, read = layer is not None and not method.maps_input, run
    if np.isnan(run.scores).any():
        raise InputError("The model's scores hold NaN at the step that is to be explained, so there is no decision.")
    if layer is not None:
        run.check_layer(layer, hidden=hidden)
    # Names that fit the input are those of the input, and any others are for the hidden layer.
    of_layer = hidden and len(request.channels or ()) != run.inputs.shape[2]
    channels, classes = (replace(request, channels=None) if of_layer else request).names(runner, run)
    inputs = run.source(layer) if hidden else run.inputs
    if hidden:
        channels = checked_names(request.channels, inputs.shape[2], "channels") if of_layer else None

    rivals = request.rivals(runner, run)
    given: dict[str, Any] = {"layer": layer, "against": None if rivals is None else rivals[samples]}
    options = {option: value for option, value in given.items() if option in method.options} | request.options
    if request.target_layer:
        run.check_layer(request.target_layer, hidden=False)
        read = run.counting(request.target_layer)
        target = indices(request.target[1], "The target's neuron", runner.batch, read.scores.shape[1])[samples]
    elif request.all_targets:
        cells = run.scores.shape[1] * runner.batch * inputs[:, 0].size
        check_cells(cells, "A map for every class", "Choose one target.")
        target = np.indices(run.scores.shape[::-1])[0]
    else:
        target = run.target if request.target is None else request.chosen("target", runner, run)[samples]

    def attributed(target: np.ndarray) -> Attribution:
        found = _attribution(method, read, target, options)
        known = found.margin is not None or read.objective.exclusive
        return found if known else found._replace(margin=margin_of(read, target, None)[1])

    if target.ndim == 1:
        found = attributed(target)
    else:
        each = zip(*map(attributed, target), strict=True)
        stacked: list[Any] = [None if parts[0] is None else np.stack(parts) for parts in each]
        found = Attribution(*stacked)
    notes = [_assumed(runner, run, input_text or _input_text(runner)), method.caveat(run, layer)]
    if not (found.values[..., -1:].any() or found.values.any()):
        run.check_route(found.bias_share is not None)
        notes.append(f"The map is empty. {_why_empty(inputs, found)}")
    labels, history = request.true_labels(runner, run), run.scores_at(history_steps(run.at, run.first))
    return Explanation(
        values=found.values,
        inputs=inputs,
        prediction=objective.prediction(run.scores),
        target=target,
        at=run.at,
        scores=run.scores,
        probabilities=objective.probabilities(run.scores),
        method=name,
        readout=run.readout.name,
        channels=channels,
        classes=classes,
        margin=found.margin,
        bias_share=found.bias_share,
        residual=found.residual,
        against=options.get("against"),
        layer=layer if hidden else None,
        # A hidden layer has another shape than `x`, so only the order of time and batch carries over.
        time_axis=runner.time_axis and 1 if hidden else runner.time_axis,
        options={option: np.asarray(value).tolist() for option, value in options.items() if option != "against"},
        task=objective.task,
        labels=None if labels is None else labels[samples],
        samples=np.arange(runner.batch)[samples],
        target_layer=request.target_layer,
        history=None if history is None else history.swapaxes(0, 1),
        of_spikes=run.readout.reads_spikes(run.activity) and not run.scaling.squash,
        notes=tuple(filter(None, notes)),
    )


def _why_empty(inputs: np.ndarray, found: Attribution) -> str:
    if not inputs.any():
        return "There are no spikes to credit. The method 'gradient' credits silences too."
    if found.bias_share is not None and found.bias_share.any():
        return (
            "All of the margin is in bias_share: it comes from biases, or from neurons with a threshold of zero or "
            "less, which need no input to fire. The method 'gradient' sees through those."
        )
    return "No spike has a route to the output that this method follows, up to the step that is explained."


def _attribution(method: Method, run: Run, target: np.ndarray, options: dict[str, Any]) -> Attribution:
    """Apply a method. A sample whose rival is its own target gets the very map that it has without a rival."""
    alone = target == options.get("against")
    if not alone.any():
        return method.attribute(run, target, **options)
    usual = method.attribute(run, target, **options | {"against": None})
    if not alone.all():
        contrast = method.attribute(run, target, **options)
        usual.values[:, ~alone] = contrast.values[:, ~alone]
        for numbers, contrasted in zip(usual[1:], contrast[1:], strict=True):
            if numbers is not None and contrasted is not None:
                numbers[~alone] = contrasted[~alone]
    return usual


def _input_text(runner: Runner) -> str:
    axis, shape = runner.time_axis, ["batch", "..."]
    if axis is not None:
        shape.insert(min(axis, len(shape)), "time")
    shape += ["..."] * (axis is not None and 1 < axis < runner.x.ndim - 1)
    return f"x as {'static ' * (axis is None)}[{', '.join(shape)}]"


def _assumed(runner: Runner, run: Run, input_text: str) -> str:
    """How the input and the decision were read, in a sentence."""
    rule = "the scores= function" if runner.options.scores else run.readout.describe(run.output, run.activity)
    rule += f" before the {run.scaling.squash}" * (run.scaling.squash not in (None, CHANCES) and run.objective.decides)
    if runner.options.silence:
        rule += f", with neurons of {', '.join(map(repr, runner.options.silence))} silenced"
    names = [*map(repr, runner.cleared)]
    names[4:] = [f"and {len(names) - 4} more"] if len(names) > 5 else names[4:]
    cleared = f" Cleared the state left in {', '.join(names)}." if names else ""
    return f"Read {input_text}, and the {'decision' if run.objective.decides else 'regression'} from {rule}.{cleared}"


def _room_for(part: Explanation, batch: int) -> Explanation:
    check_cells(part.values.size // len(part) * batch, "The explanation", "Pass fewer samples, or use explain_dataset.")
    return zeros_like(part, batch, len(part.inputs))
