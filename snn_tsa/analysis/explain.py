"""`explain`, `record` and `trace`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from typing_extensions import Unpack

from snn_tsa.analysis.explaining import explain_all
from snn_tsa.analysis.request import Request
from snn_tsa.capture.options import MethodArguments, RunArguments, method_options, run_options, with_run_options
from snn_tsa.errors import InputError, check_cells
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import Model, Runner, open_runner
from snn_tsa.runs.tracing import require_network
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.network import Network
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
    """Describe a module as a Network, and check the description against its run on all of `x`.

    The arguments are those of `explain`. The Network keeps the names, the task and the readout, but a readout function
    must be passed to `explain` again.

    Raises:
        UnsupportedModelError: No Network describes the module. The message says why.
    """
    running = run_options(options)
    runner = require_network(open_runner(model, x, running, batch_size, network=True, decides=False))
    for samples in runner.batches:
        run = runner.run(samples)
    if run.steps == 1 and (running.steps or not runner.is_static):
        raise InputError("A run of one step does not show delayed or recurrent connections. Trace with more steps.")
    return _named(runner, run, Request(channels=channels, classes=classes))


def _named(runner: Runner, run: Run, request: Request) -> Network:
    assert run.network is not None
    channels, classes = request.names(runner, run)
    return replace(
        run.network, channels=channels, classes=classes, readout=run.readout.name, scaling=run.scaling, task=run.task
    )
