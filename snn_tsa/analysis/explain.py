"""`explain`, which applies a method to each batch and gathers one Explanation, and `record` and `trace`."""

from dataclasses import replace
from textwrap import shorten
from threading import Lock
from typing import Any

import numpy as np

from snn_tsa.analysis.request import NO_CONTRAST, Checks, Request, channel_names, class_names
from snn_tsa.capture.options import method_options, run_options, with_run_options
from snn_tsa.errors import InputError, check_cells
from snn_tsa.methods import AUTO, METHODS, chosen_for, method_named
from snn_tsa.methods.method import Margin
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import Model, Runner, open_runner
from snn_tsa.runs.tracing import network_of, traced
from snn_tsa.values.arguments import checked_names, indices, unit_in
from snn_tsa.values.explanation import Explanation, history_steps, put, zeros_like
from snn_tsa.values.network import Network
from snn_tsa.values.readouts import CHANCES
from snn_tsa.values.recording import Recording, join

EMPTY_MAP = (
    "The map is empty. Either there are no spikes to credit, or none has a route to the output that this method "
    "follows, so that the margin comes from biases, or from neurons with a threshold of zero. The method 'gradient' "
    "sees through those, and credits silences too."
)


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
    **options: Any,
) -> Explanation:
    """Show which input spikes, and which silences, drove each sample's decision.

    Args:
        model: A torch module or a function with spiking neurons, a Network, or a Recording (then no `x`). A copy of a
            module runs, in eval mode and from rest.
        x: A tensor or array of any real or boolean type.
        method: "auto" picks the most faithful fast method for the model and the size of `x`. The others are
            "gradient", "path-s", "path-ns", "lrp", "lookahead", "integrated-gradients", "tsa-ns", "tsa-s", "sam"
            and "sam-layer".
        target: What to explain: by default the predicted class. Or a class or output, by its number or its name in
            `classes`; one for each sample; "label" for the true class; "all"; or a hidden neuron's spike count, as
            `("lif1", 7)`, or a channel's, as `("lif1", {"channel": 3})`.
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
            indices, a mask, or channels as `{"channel": [3, 7]}`.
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
        **options: The method's own: `gamma` for "lrp", `gamma` and `cumulative` for TSA and SAM, `passes` for
            "integrated-gradients", `passes` and `perturb` for "lookahead".

    Raises:
        InputError: An argument is not what was expected, or one is needed to settle what only you can know.
        UnsupportedModelError: The model has no spikes, or the method cannot follow one of its operations.
    """
    request = Request(method, target, against, layer, labels, method_options(options))
    eager = method_named(method).linear_form is not None  # A Network tells a gain from a weight, which TSA would show.
    # A pass over spike counts may be all that is needed, which spares the tape of all steps.
    counts = method in (AUTO, "lrp") and layer is None and request.target_layer is None
    runner = open_runner(model, x, run_options(options, request.labels), eager=eager, counts=counts)
    return explain_all(runner, request, at)


@with_run_options()
def record(model: Model, x: Any, **options: Any) -> Recording:
    """Run a module or a Network on `x`, and keep every layer's spikes and membranes.

    The arguments are those of `explain`. The Network keeps the names, the task and the readout, but a readout function
    must be passed to `explain` again. If no Network describes the module, the Recording's `network` is None.
    """
    runner = open_runner(model, x, run_options(options), network=True, decides=False)
    check_cells(runner.batch * runner.cells, "The recording", "Record fewer samples at once.")
    parts = []
    for _, run in runner.runs():
        parts.append(run.recording())
    return replace(join(parts), network=run.network and _named(runner, run))  # type: ignore[arg-type]


@with_run_options()
def trace(model: Model, x: Any, **options: Any) -> Network:
    """Describe a module as a Network, and check the description against its run on all of `x` and on a longer input.

    The arguments are those of `explain`. The Network keeps the names, the task and the readout, but a readout function
    must be passed to `explain` again.

    Raises:
        UnsupportedModelError: No Network describes the module. The message says why.
    """
    runner = open_runner(model, x, run_options(options), network=True, decides=False)
    return _named(runner, traced(runner))


def _named(runner: Runner, run: Run) -> Network:
    return replace(network_of(run), channels=channel_names(runner, run), classes=class_names(runner, run))


def explain_all(runner: Runner, request: Request, at: Any) -> Explanation:
    """The Explanation of all samples. Several batches may be worked on at once, and each fills its own rows."""
    whole: Any = None
    checks = Checks()
    lock = Lock()

    def work(samples: slice, run: Run) -> None:
        nonlocal whole
        part = explain_batch(runner, request, samples, run)
        with lock:
            checks.note(run, part.labels, runner.rule_is_known or request.of_mistakes)
            if len(part) == runner.batch:  # Its input may be the user's own array.
                whole = replace(part, inputs=part.inputs.copy()) if np.may_share_memory(part.inputs, runner.x) else part
                return
            if whole is None:
                cells = part.values.size // len(part) * runner.batch
                check_cells(cells, "The explanation", "Pass fewer samples, or use explain_dataset.")
                whole = zeros_like(part, runner.batch, len(part.inputs))
        put(whole, samples, part)

    runner.each(work, at)
    if request.against is not None and not request.of_mistakes and np.all(whole.against == whole.target):
        raise InputError(NO_CONTRAST)
    checks.report()
    return whole


def explain_batch(
    runner: Runner, request: Request, samples: slice, run: Run, input_text: str | None = None
) -> Explanation:
    """Explain `run`, which holds `samples` of the runner's input.

    `input_text` tells how the input was read, where the user gave it in another form than the runner has it.
    """
    if np.isnan(run.scores).any():
        raise InputError("The model's scores hold NaN at the step that is to be explained, so there is no decision.")
    name = chosen_for(request.method, run, request.layer, runner.is_static)
    method = METHODS[name]
    objective = run.objective
    mapped_layer = None if method.maps_input else request.layer
    if request.layer is not None:
        run.check_layer(request.layer, hidden=not method.maps_input)
    inputs = run.inputs if mapped_layer is None else run.spikes(mapped_layer)
    time_axis = runner.time_axis
    if mapped_layer is None:
        channels = channel_names(runner, run)
    else:
        # A hidden layer has another shape than `x`, so only the order of time and batch carries over.
        if time_axis:
            time_axis = 1
        # Names that fit the input are those of the input, and are only checked. Any others are for the hidden layer.
        of_input = len(runner.options.channels or ()) == run.inputs.shape[2] and channel_names(runner, run)
        channels = None if of_input else checked_names(runner.options.channels, inputs.shape[2], "channels")
    classes = class_names(runner, run)
    labels = request.true_labels(runner, run, samples)
    against = None
    if request.against is not None:
        against = request.chosen("against", runner, run)[samples]
    elif method.contrasts and request.target is None and objective.exclusive:
        against = labels  # The predicted class is contrasted with the true one.
    options = {"layer": request.layer, **request.options} if "layer" in method.options else request.options

    def attributed(run: Run, target: np.ndarray) -> dict[str, Any]:
        """The arrays of the Explanation that depend on the target."""
        margin = Margin(run, target, against)
        arrays = dict(method.attribute(run, margin, **options)._asdict(), target=target)
        if method.contrasts or not run.objective.exclusive:
            arrays["margin"] = margin.value
        return arrays

    unit = "neuron"
    if request.target_layer:
        unit, chosen = unit_in(request.target[1])
        run.check_layer(request.target_layer, hidden=False)
        counted = run.counting(request.target_layer, unit)
        found = attributed(counted, indices(chosen, f"The target's {unit}", runner.batch, counted.width)[samples])
    elif request.all_targets:
        check_cells(run.width * runner.batch * inputs[:, 0].size, "A map for every class", "Choose one target.")
        each = [attributed(run, np.full_like(run.at, output)) for output in range(run.width)]
        found = {field: np.stack([part[field] for part in each]) for field in each[0] if each[0][field] is not None}
    else:
        target = run.target if request.target is None else request.chosen("target", runner, run)[samples]
        found = attributed(run, target)

    notes = [_how_it_was_read(runner, run, input_text or _input_text(runner)), method.caveat(run, request.layer)]
    if not found["values"].any():
        run.check_route()
        notes.append(EMPTY_MAP)
    history = run.scores_at(history_steps(run.at, run.first))
    return Explanation(
        **found,
        inputs=inputs,
        prediction=objective.prediction(run.scores),
        at=run.at,
        scores=run.scores,
        probabilities=objective.probabilities(run.scores),
        method=name,
        readout=run.readout.name,
        channels=channels,
        classes=classes,
        against=against,
        layer=mapped_layer,
        time_axis=time_axis,
        options={option: np.asarray(value).tolist() for option, value in options.items()},
        task=objective.task,
        labels=labels,
        samples=np.arange(runner.batch)[samples],
        target_layer=request.target_layer,
        target_unit=unit,
        history=None if history is None else history.swapaxes(0, 1),
        of_spikes=run.reads_spikes and not run.scaling.squash,
        notes=tuple(filter(None, notes)),
    )


def _input_text(runner: Runner) -> str:
    """The layout of `x` in words."""
    usual = {None: "static [batch, ...]", 0: "[time, batch, ...]", 1: "[batch, time, ...]"}
    rest = "" if runner.time_axis == runner.x.ndim - 1 else ", ..."
    return "x as " + usual.get(runner.time_axis, f"[batch, ..., time{rest}]")


def _how_it_was_read(runner: Runner, run: Run, input_text: str) -> str:
    """The note that says how the input and the decision were read, and which state was cleared."""
    options = runner.options
    decides = run.objective.decides
    rule = "the scores= function" if options.scores else run.readout.describe(run.output, run.activity)
    if decides and run.scaling.squash not in (None, CHANCES):
        rule += f" before the {run.scaling.squash}"
    if options.silence:
        rule += f", with neurons of {', '.join(map(repr, options.silence))} silenced"
    text = f"Read {input_text}, and the {'decision' if decides else 'regression'} from {rule}."
    cleared = shorten(", ".join(map(repr, runner.cleared)), 80)
    return f"{text} Cleared the state left in {cleared}." if cleared else text
