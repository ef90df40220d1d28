"""`explain_stream`: one long input, with a decision at every step."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from snn_tsa.analysis.request import Request
from snn_tsa.capture.options import RunOptions, method_options, run_options, with_run_options
from snn_tsa.errors import InputError, UnsupportedModelError
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import Runner, check_model, open_runner
from snn_tsa.runs.tracing import first_run, for_network, holds_at, network_of, retraced, runner_on_sample
from snn_tsa.streams.stream import Stream
from snn_tsa.streams.windows import ModelWindows, NetworkWindows
from snn_tsa.values.arguments import as_array, whole_number
from snn_tsa.values.network import Network

BEYOND_WINDOW = 100
"""A model's operations are followed for twice its window and so many steps more, which then stand for the rest."""


@with_run_options(but=("steps", "batch_size"), open_ended=True)
def explain_stream(
    model: Network | Callable[..., Any],
    spikes: Any,
    *,
    window: int = 1000,
    method: str = "auto",
    target: Any = None,
    against: Any = None,
    layer: str | None = None,
    progress: bool = True,
    **options: Any,
) -> Stream:
    """Explain the decision at any step of one long input, through which the network's state is carried.

    Args:
        model: A torch module, a function or a Network. A model is traced on twice the window and 100 steps more, and
            its Network runs the stream. One that no Network describes runs itself, each time from step 0.
        spikes: [time, channels], or [time, ...] for images. There is no batch axis.
        window: How many steps, up to the explained one, a map and a readout such as "count" cover.
        time_axis: Where a module takes time in its input, as in `explain`. `spikes` always has time first.
        progress: Whether a pass of more than two seconds shows a bar on standard error.

    The other arguments are those of `explain`.
    """
    request = Request(method, target, against, layer, None, method_options(options))
    running = run_options(options)
    inputs = as_array(spikes, "spikes")
    check_model(model, running)
    if inputs.ndim < 2 or running.time_axis is None:
        raise InputError(f"A stream is [time, channels], and never static. spikes has the shape {inputs.shape}.")
    window = min(whole_number(window, "window"), len(inputs))
    if inputs.flags.writeable:
        inputs = inputs.copy()
    network: Any = model
    if callable(model):
        runner, run = _on_a_piece(model, inputs[: 2 * window + BEYOND_WINDOW], running)
        network = network_of(run)
        if network is None:
            return Stream(ModelWindows(runner, run, inputs, window), request, progress)
    if inputs.shape[1:] != network.input_shape:
        raise InputError(
            f"The network takes {network.input_shape} at each step, but spikes has the shape {inputs.shape}. "
            "A stream has time first and no batch axis."
        )
    runner = open_runner(network, inputs[:1, None], for_network(running))
    return Stream(NetworkWindows(runner, inputs, window), request, progress)


def _on_a_piece(model: Any, piece: np.ndarray, options: RunOptions) -> tuple[Runner, Run]:
    """The model on the first `piece` of the stream, unless that shows it to be unfit for one."""
    try:
        runner = runner_on_sample(model, piece, options, static=False)
        run = first_run(runner)
    except InputError as error:
        raise InputError(
            f"Tracing the model on the first steps of spikes, {piece.shape}, failed. A stream has time first and "
            f"no batch axis. For a model of a fixed number of steps, pass snn_tsa.trace(model, x) in its place. {error}"
        ) from error
    if runner.draws:
        raise UnsupportedModelError(
            "The model draws its input spikes inside forward, so two looks at one step of a stream would differ. Draw "
            "the spikes first, and pass them with the rest of the model."
        )
    if runner.exit:
        raise UnsupportedModelError(
            f"A value leaves torch by {runner.exit.name}() inside forward and changes the run, so a step may depend on "
            "later ones. Do that part before the model, or pass pieces of the stream to explain."
        )
    if _depends_on_length(runner, run):
        raise UnsupportedModelError(
            "The model scales its scores by the length of its input, and not as a mean does, or uses that length in "
            "another way. So a window has no scores of its own. Pass a model that treats every length alike."
        )
    output = list(run.layers.values())[-1]
    if piece.ndim > 2 and len(output) > 1 and output[0] == piece.shape[1]:
        raise InputError(
            f"Axis 1 of spikes looks like a batch axis: the output layer keeps it, with the shape {output}. A stream "
            "has no batch axis, so pass one sample, such as spikes[:, 0]. If that axis does belong to one sample, "
            "pass snn_tsa.trace(model, x) in place of the model."
        )
    return runner, run


def _depends_on_length(runner: Runner, run: Run) -> bool:
    """Whether the model has another Network at another length, or without one, another factor on its scores."""
    short = run.steps // 16 + 4
    with suppress(InputError):  # The model may take no other length.
        if network := network_of(run):  # A short run costs little, but may miss a long delay.
            return not (holds_at(runner, network, short) or holds_at(runner, network, run.steps + 2 * short))
        if run.scaling.factor != 1:
            other = retraced(runner, run.steps // 2 + 1)
            return other.readout == run.readout and not np.isclose(other.scaling.factor, run.scaling.factor)
    return False
