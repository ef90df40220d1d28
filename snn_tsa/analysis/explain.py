"""`explain`, `record` and `trace`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from torch import nn

from snn_tsa.analysis.request import Question, explain_subject
from snn_tsa.capture.driver import Calling
from snn_tsa.capture.readout_names import FUNCTION, Readout
from snn_tsa.capture.refusal import UntraceableError
from snn_tsa.errors import check_cells, warn
from snn_tsa.runs.subjects import Subject, traced, untraced
from snn_tsa.values.arguments import checked_names
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.network import Network
from snn_tsa.values.recording import Recording, join

Model = nn.Module | Network | Recording
Result = TypeVar("Result")


def explain(
    model: Model,
    x: Any = None,
    *,
    method: str = "tsa-ns",
    target: Any = None,
    against: Any = None,
    readout: Readout = "auto",
    at: Any = -1,
    layer: str | None = None,
    time_axis: int | None = 0,
    steps: int | None = None,
    loop: bool | None = None,
    forward_kwargs: dict[str, Any] | None = None,
    channels: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    **options: Any,
) -> Explanation:
    """Show which input spikes, and which silences, drove each sample's decision.

    Args:
        model: A torch module, a Network, or a Recording (then no `x`). A module runs in eval mode from zero
            state, and is left as it was found.
        x: A tensor or array of any real or boolean type.
        method: "tsa-ns", "tsa-s", "sam", "sam-layer", "path-s", "path-ns", "gradient", "integrated-gradients"
            or "lookahead".
        target: The class to explain: by default the predicted one; or a class, one for each sample, or "all".
            A class is its number, or its name in `classes`.
        against: A class to contrast the target with, for the methods that explain a margin.
        readout: How the output layer gives class scores: "auto", "membrane", "count", "mean", "max",
            "first-spike", or a torch function of its [time, batch, n] spikes and membranes.
        at: The step whose decision is explained, or one for each sample. Later steps get zero.
        layer: Attribute to this hidden layer's spikes in place of the input. Names are as in `named_modules()`.
        time_axis: 0 for [time, batch, ...]. With another axis, the batch comes first. None for a static
            [batch, ...] input.
        steps: How long a static input is shown, if the model has no loop of its own.
        loop: Whether to call the model once a step. By default this is found from how often it calls its neurons.
        forward_kwargs: Passed to the model's forward.
        channels: Names of the input channels.
        classes: Names of the classes.
        batch_size: Samples run at once. The default bounds memory.
        seed: For a model that draws its spikes inside forward. `inputs` then holds the drawn spikes.
        **options: The method's own: `gamma` and `cumulative` for TSA and SAM, `passes` for
            "integrated-gradients", `passes` and `perturb` for "lookahead".

    Raises:
        InputError: An argument is not what was expected.
        UnsupportedModelError: The model cannot be described exactly.
    """
    question = Question(method, target, against, at, layer, channels, classes, options)
    calling = Calling(time_axis, steps, loop, forward_kwargs, seed)

    def work(subject: Subject) -> Explanation:
        return explain_subject(subject, question, batch_size)

    if question.needs_network:
        return work(traced(model, x, calling, readout))
    return on_any(work, model, x, calling, readout)


def on_any(work: Callable[[Subject], Result], model: Model, x: Any, calling: Calling, readout: Readout) -> Result:
    """Do `work` on the traced model, or through autograd if it turns out that it cannot be traced."""
    try:
        return work(traced(model, x, calling, readout))
    except UntraceableError as refusal:
        assert isinstance(model, nn.Module)
        subject = untraced(model, x, calling, readout, refusal)
    return work(subject)


def record(
    model: nn.Module | Network,
    x: Any,
    *,
    readout: Readout = "auto",
    time_axis: int | None = 0,
    steps: int | None = None,
    loop: bool | None = None,
    forward_kwargs: dict[str, Any] | None = None,
    channels: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    batch_size: int | None = None,
    seed: int = 0,
) -> Recording:
    """Run a module or a Network on `x`, and keep every layer's spikes and membranes.

    The arguments are those of `explain`. The Network keeps the names and the readout, but a readout function must
    be passed to `explain` again.
    """
    subject = traced(model, x, Calling(time_axis, steps, loop, forward_kwargs, seed), readout)
    check_cells(subject.batch * subject.cells, "The recording", "Record fewer samples at once.")
    recording = join([subject.record(samples) for samples in subject.batches(batch_size)])
    return replace(recording, network=_named(recording.network, readout, channels, classes))


def trace(
    model: nn.Module,
    x: Any,
    *,
    readout: Readout = "auto",
    time_axis: int | None = 0,
    steps: int | None = None,
    loop: bool | None = None,
    forward_kwargs: dict[str, Any] | None = None,
    channels: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    batch_size: int | None = None,
    seed: int = 0,
) -> Network:
    """Describe a module as a Network, and check the description against its run on all of `x`.

    The arguments are those of `explain`. The Network keeps the names and the readout, but a readout function must
    be passed to `explain` again.
    """
    subject = traced(model, x, Calling(time_axis, steps, loop, forward_kwargs, seed), readout)
    for samples in subject.batches(batch_size):
        recording = subject.record(samples)
    if len(recording.inputs) == 1:
        warn("A run of one step may not show delayed or recurrent connections. Trace with three steps or more.")
    return _named(recording.network, readout, channels, classes)


def _named(network: Network, readout: Readout, channels: Any, classes: Any) -> Network:
    outputs = network.layers[network.output].size
    if callable(readout) and classes is not None:
        outputs = len(classes)
    return replace(
        network,
        readout=FUNCTION if callable(readout) else network.readout if readout == "auto" else readout,
        channels=checked_names(channels, network.input_shape[0], "channels") or network.channels,
        classes=checked_names(classes, outputs, "classes") or network.classes,
    )
