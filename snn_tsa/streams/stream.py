"""`explain_stream`: one long input, with a decision at every step."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from typing_extensions import Unpack

from snn_tsa.analysis.explain import explain_batch
from snn_tsa.analysis.request import Request
from snn_tsa.capture.options import MethodArguments, RunOptions, method_options, run_options, with_run_options
from snn_tsa.errors import InputError, SnnTsaError, UnsupportedModelError, check_cells
from snn_tsa.methods import METHODS
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import Runner, check_model, open_runner
from snn_tsa.runs.tracing import for_network, runner_on_sample
from snn_tsa.streams.passes import Results, whole_pass
from snn_tsa.streams.windows import ModelWindows, NetworkWindows, Windows
from snn_tsa.values.arguments import as_array, whole_number
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.network import Network
from snn_tsa.values.readouts import NamedReadout

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BEYOND_WINDOW = 100
"""A model's operations are followed for twice its window and so many steps more, which then stand for the rest."""


@with_run_options(but=("steps",), open_ended=True)
def explain_stream(
    model: Network | Callable[..., Any],
    spikes: Any,
    *,
    window: int = 1000,
    method: str = "auto",
    target: Any = None,
    against: Any = None,
    layer: str | None = None,
    channels: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    progress: bool = True,
    **options: Unpack[MethodArguments],
) -> "Stream":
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
    request = Request(method, target, against, layer, None, channels, classes, method_options(options))
    window = whole_number(window, "window")
    running = run_options(options)
    check_model(model, running)
    inputs = as_array(spikes, "spikes")
    time_axis = running.time_axis
    if inputs.ndim < 2 or time_axis is None:
        raise InputError(f"A stream is [time, channels], but spikes has the shape {inputs.shape}, {time_axis=}.")
    inputs, window = inputs.copy() if inputs.flags.writeable else inputs, min(window, len(inputs))
    if not isinstance(model, Network):
        runner, run = _traced(model, inputs, inputs[: 2 * window + BEYOND_WINDOW], running)
        if run.network is None:
            return Stream(ModelWindows(runner, inputs, window, run), request, progress)
        model, running = run.network, runner.options  # Those have the readout that the model names.
    if inputs.shape[1:] != model.input_shape:
        raise InputError(
            f"The network takes {model.input_shape} at each step, but spikes has the shape {inputs.shape}. "
            "A stream has time first and no batch axis."
        )
    runner = open_runner(request.matched(model), inputs[:1, None], for_network(running, False, None))
    return Stream(NetworkWindows(runner, inputs, window), request, progress)


def _scales_by_length(model: Any, piece: np.ndarray, options: RunOptions, runner: Any) -> bool:
    """Whether the factor on the model's scores is another on half of the `piece` that the `runner` has run."""
    whole = runner.reader.decision
    if whole.scaling.factor != 1:
        with suppress(SnnTsaError):  # It may take no other length.
            runner = runner_on_sample(model, piece[: len(piece) // 2 + 1], options, static=False)
    half = runner.reader.decision
    return half.readout == whole.readout and not np.isclose(half.scaling.factor, whole.scaling.factor)


def _traced(model: Any, inputs: np.ndarray, piece: np.ndarray, options: RunOptions) -> tuple[Runner, Run]:
    """The model on a `piece` of the stream."""
    try:
        runner = runner_on_sample(model, piece, options, static=False)
        run = runner.run(runner.batches[0])
    except InputError as error:
        raise InputError(
            f"Tracing the model on {len(piece)} steps of spikes {inputs.shape} failed. A stream has time first and "
            f"no batch axis. For a model of a fixed number of steps, pass snn_tsa.trace(model, x) in its place. {error}"
        ) from error
    if runner.draws:
        raise UnsupportedModelError(
            "The model draws its input spikes inside forward, so two looks at one step of a stream would differ. Draw "
            "the spikes first, and pass them with the rest of the model."
        )
    if runner.exit:
        raise UnsupportedModelError(
            f"A value leaves torch by {runner.exit}() inside forward and changes the run, so a step may depend on "
            "later ones. Do that part before the model, or pass pieces of the stream to explain."
        )
    if _scales_by_length(model, piece, options, runner):
        raise UnsupportedModelError(
            "The model scales its scores by the length of its input, and not as a mean does, so a window has no scores "
            "of its own. Pass a model without that factor."
        )
    output = list(run.layers.values())[-1]
    if inputs.ndim > 2 and len(output) > 1 and output[0] == inputs.shape[1]:
        raise InputError(
            f"Axis 1 of spikes {inputs.shape} looks like a batch axis: the output layer keeps it, with the shape "
            f"{output}. A stream has no batch axis, so pass one sample, such as spikes[:, 0]. If that axis does belong "
            "to one sample, pass snn_tsa.trace(model, x) in place of the model."
        )
    return runner, run


class Stream:
    """What `explain_stream` returns. `stream[t]` is the Explanation of the decision at step `t`.

    Nothing is computed until it is asked for, and the network runs only as far as needed.

    Attributes:
        window: The steps that a map covers. Those before step 0 are left out.
        method: The method's name.
        readout: The readout's name, or "function".
        channels: Names of the channels, or None.
        classes: Names of the classes, or None.
    """

    def __init__(self, windows: Windows, request: Request, progress: bool) -> None:
        self._windows, self._request, self._progress = windows, request, progress
        self._first = self._explained(windows.example)  # This checks the options.
        self.window, self.method, self.readout = windows.window, self._first.method, self._first.readout
        self.channels, self.classes = self._first.channels, self._first.classes
        self._request = replace(request, method=self.method)
        self._lead = METHODS[self.method].lead(windows.example, request.options)
        self._results: Results | None = None

    def __len__(self) -> int:
        return len(self._windows.inputs)

    def __getitem__(self, step: int) -> Explanation:
        """The map over the window that ends at `step`, as a batch of one. Its steps count from the window's start."""
        if isinstance(step, bool) or not isinstance(step, int | np.integer):
            raise InputError(f"A stream takes one step, a whole number, not {step!r}.")
        if not -len(self) <= step < len(self):
            raise _NoSuchStep(f"The stream has steps 0 to {len(self) - 1}, and no step {step}.")
        return self._explained(self._windows.at(int(step) % len(self), self._lead))

    @property
    def prediction(self) -> np.ndarray | None:
        """The class that the network chooses at each step, [time]. For other tasks it is as in an Explanation."""
        self._check_named_readout("prediction", "stream[t].prediction")
        self._results = self._results or whole_pass(self._windows, self._request, None, self._progress)
        return self._results.prediction

    @property
    def by_channel(self) -> np.ndarray:
        """Each step's map summed over its window, [time, channels]. It needs a method of one pass."""
        return self._with_sums("by_channel", "stream[t].values.sum(0)").sums

    def plot(self, **options: Any) -> "Figure":
        """Draw the predictions over `by_channel`, or for a regression `by_channel` alone.

        Options:
            start: The time of step 0, a datetime.
            step: The seconds in one step.
            steps: `(first, stop)`, to zoom in.
            labels: The true class at each step, drawn beside the predictions.
            ax: Two Axes to draw on, or one for a regression.
        """
        from snn_tsa.plots.timelines import plot_stream

        fixed = None if self._request.target is None else int(self._first.target.flat[0])
        results = self._with_sums("A plot of the whole stream", "stream[t].plot()")
        return plot_stream(results.sums, results.default_target, self._first, fixed, **options)

    def __repr__(self) -> str:
        return f"Stream of {len(self):,} steps, by {self.method}, readout {self.readout!r}, window {self.window:,}"

    def _check_named_readout(self, what: str, instead: str) -> None:
        if not isinstance(self._windows.example.readout, NamedReadout):
            raise InputError(
                f"{what} needs a named readout, not a function. Use {instead} for the steps that you need."
            )

    def _with_sums(self, what: str, instead: str) -> Results:
        """An error speaks of `what` the user asked for, and of what to use `instead`."""
        if self._results and self._results.sums.size:
            return self._results
        self._check_named_readout(what, instead)
        able = [name for name, method in METHODS.items() if method.window_sums or method.linear_form]
        if self.method not in able or self._request.options.get("cumulative"):
            raise InputError(
                f"{what} needs a method of one pass: {', '.join(map(repr, able))}, without cumulative=True. Use "
                f"{instead} for the steps that you need."
            )
        if self._first.target.ndim == 2 or self._first.target_layer:
            raise InputError(f"{what} is for one class at each step, and supports no neuron and no target='all'.")
        check_cells(len(self) * self._first.values[0].size, what, "Pass a shorter stream.")
        self._results = whole_pass(self._windows, self._request, self._first, self._progress)
        return self._results

    def _explained(self, run: Run) -> Explanation:
        """The map of `run`, cut to its window. On paths, the share of all that came before counts as a bias."""
        e, stop = explain_batch(self._windows.runner, self._request, slice(0, 1), run), int(run.at[0]) + 1
        first = max(0, stop - self._windows.window)
        bias_share = e.bias_share
        if bias_share is not None and first:
            earlier = np.where(e.inputs[:first] != 0, e.values[(*[slice(None)] * (e.target.ndim - 1), slice(first))], 0)
            bias_share = bias_share + earlier.reshape(*e.target.shape, -1).sum(-1)
        values = e.values.take(np.arange(first, stop), e.target.ndim - 1)
        inputs = e.inputs[first:stop].copy()
        return replace(e, values=values, inputs=inputs, at=e.at - first, bias_share=bias_share, time_axis=0)


class _NoSuchStep(InputError, IndexError):
    """It is an IndexError too, which ends a loop over the stream."""
