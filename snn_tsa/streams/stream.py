"""`explain_stream`: one long input, with a decision at every step."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import nn

from snn_tsa.analysis.checks import Checks
from snn_tsa.analysis.request import Request
from snn_tsa.capture.options import ReadoutOption, RunOptions
from snn_tsa.capture.refusal import UntraceableError
from snn_tsa.errors import InputError, UnsupportedModelError, check_cells
from snn_tsa.methods import METHODS
from snn_tsa.progress import progress_bar
from snn_tsa.runs.chunks import LongRun
from snn_tsa.runs.runner import Runner, check_model, open_runner
from snn_tsa.runs.tracing import for_network, require_network, runner_on_sample, telling
from snn_tsa.streams.sums import SharedPass
from snn_tsa.streams.windows import explain_window, run_at
from snn_tsa.values.arguments import TimeAxis, as_array, whole_number
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.network import Network
from snn_tsa.values.readouts import NamedReadout

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TRACED_STEPS = 100


def explain_stream(
    model: nn.Module | Network,
    spikes: Any,
    *,
    window: int = 1000,
    method: str = "tsa-ns",
    target: Any = None,
    against: Any = None,
    layer: str | None = None,
    readout: ReadoutOption = "auto",
    scores: Callable[[Any], Any] | None = None,
    task: str = "auto",
    silence: Mapping[str, Any] | None = None,
    time_axis: TimeAxis = "auto",
    loop: bool | None = None,
    forward_kwargs: dict[str, Any] | None = None,
    channels: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    seed: int = 0,
    progress: bool = True,
    **options: Any,
) -> "Stream":
    """Explain the decision at any step of one long input, through which the network's state is carried.

    Args:
        model: A torch module or a Network. A module is traced on a short piece, and its Network runs the stream.
        spikes: [time, channels], or [time, ...] for images. There is no batch axis.
        window: How many steps, up to the explained one, a map and a readout such as "count" cover.
        method: By default "tsa-ns", since `by_channel` and `plot` need a method whose maps share one pass.
        time_axis: Where a module takes time in its input, as in `explain`. `spikes` always has time first.
        progress: Whether a pass of more than two seconds shows a bar on standard error.

    The other arguments are those of `explain`.
    """
    request, window = (
        Request(method, target, against, layer, None, channels, classes, options),
        whole_number(window, "window"),
    )
    running = RunOptions(time_axis, None, loop, forward_kwargs, seed, readout, scores, task, silence)
    check_model(model, running)
    inputs = as_array(spikes, "spikes")
    if inputs.ndim < 2 or time_axis is None:
        raise InputError(f"A stream is [time, channels], but spikes has the shape {inputs.shape}, {time_axis=}.")
    network = model if isinstance(model, Network) else _traced(model, inputs, running)
    if inputs.shape[1:] != network.input_shape:
        raise InputError(
            f"The network takes {network.input_shape} at each step, but spikes has the shape {inputs.shape}. "
            "A stream has time first and no batch axis."
        )
    runner = open_runner(request.matched(network), inputs[:1, None], for_network(running, False, None))
    silenced = runner.run(slice(0, 1)).network
    assert silenced is not None
    long_run = LongRun(silenced, (inputs.copy() if inputs.flags.writeable else inputs)[:, None])
    return Stream(long_run, runner, min(window, len(inputs)), request, progress)


def _traced(model: nn.Module, inputs: np.ndarray, options: RunOptions) -> Network:
    piece = _most_telling(_most_telling(inputs, 50 * TRACED_STEPS), TRACED_STEPS)  # Two rounds take fewer calls.
    try:
        runner = require_network(runner_on_sample(model, piece, replace(options, silence=None), static=False))
        network = runner.run(runner.batches[0]).network
    except UntraceableError as refusal:
        raise UnsupportedModelError(f"{refusal.reason} A stream needs a model that a Network describes.") from None
    except InputError as error:
        raise InputError(
            f"Tracing the model on {len(piece)} steps of spikes {inputs.shape} failed. A stream has time first and "
            f"no batch axis. For a model of a fixed number of steps, pass snn_tsa.trace(model, x) in its place. {error}"
        ) from error
    assert network is not None
    output = network.layers[network.output].shape
    if inputs.ndim > 2 and len(output) > 1 and output[0] == inputs.shape[1]:
        raise InputError(
            f"Axis 1 of spikes {inputs.shape} looks like a batch axis: the output layer keeps it, with the shape "
            f"{output}. A stream has no batch axis, so pass one sample, such as spikes[:, 0]. If that axis does belong "
            "to one sample, pass snn_tsa.trace(model, x) in place of the model."
        )
    return network


def _most_telling(inputs: np.ndarray, steps: int) -> np.ndarray:
    last = max(0, len(inputs) - steps)
    return max((inputs[start : start + steps] for start in (*range(0, last, steps), last)), key=telling)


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

    def __init__(self, long_run: LongRun, runner: Runner, window: int, request: Request, progress: bool) -> None:
        self._run, self._runner, self._request, self._progress = long_run, runner, request, progress
        self._example = run_at(long_run, runner, 0, window, 0)
        self._first = explain_window(runner, request, self._example)  # This checks the options.
        self.window, self.method, self.readout = window, self._first.method, self._first.readout
        self.channels, self.classes = self._first.channels, self._first.classes
        self._lead = METHODS[self.method].lead(self._example, request.options)
        self._decisions: tuple[np.ndarray | None, np.ndarray] | None = None
        self._by_channel: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self._run.inputs)

    def __getitem__(self, step: int) -> Explanation:
        """The map over the window that ends at `step`, as a batch of one. Its steps count from the window's start."""
        if isinstance(step, bool) or not isinstance(step, int | np.integer):
            raise InputError(f"A stream takes one step, a whole number, not {step!r}.")
        if not -len(self) <= step < len(self):
            raise _NoSuchStep(f"The stream has steps 0 to {len(self) - 1}, and no step {step}.")
        run = run_at(self._run, self._runner, int(step) % len(self), self.window, self._lead)
        return explain_window(self._runner, self._request, run)

    @property
    def prediction(self) -> np.ndarray | None:
        """The class that the network chooses at each step, [time]. For other tasks it is as in an Explanation."""
        self._check_named_readout("prediction", "stream[t].prediction")
        self._decisions = self._decisions or self._pass(None, None)
        return self._decisions[0]

    @property
    def by_channel(self) -> np.ndarray:
        """Each step's map summed over its window, [time, channels]. It needs "tsa-ns", "tsa-s" or "sam"."""
        return self._sums("by_channel", "stream[t].values.sum(0)")

    def plot(self, **options: Any) -> "Figure":
        """Draw the predictions over `by_channel`, or for a regression `by_channel` alone.

        Options:
            start: The time of step 0, a datetime.
            step: The seconds in one step.
            steps: `(first, stop)`, to zoom in.
            labels: The true class at each step, drawn beside the predictions.
            ax: Two Axes to draw on, or one for a regression.
        """
        from snn_tsa.plots.streams import Course, plot_stream

        fixed = None if self._request.target is None else int(self._first.target.flat[0])
        sums = self._sums("A plot of the whole stream", "stream[t].plot()")
        assert self._decisions is not None
        return plot_stream(Course(sums, self._decisions[1], self._first, fixed), **options)

    def __repr__(self) -> str:
        return f"Stream of {len(self):,} steps, by {self.method}, readout {self.readout!r}, window {self.window:,}"

    def _check_named_readout(self, what: str, instead: str) -> None:
        if not isinstance(self._example.readout, NamedReadout):
            raise InputError(
                f"{what} needs a named readout, not a function. Use {instead} for the steps that you need."
            )

    def _sums(self, what: str, instead: str) -> np.ndarray:
        """`by_channel`. An error speaks of `what` the user asked for, and of what to use `instead`."""
        if self._by_channel is None:
            shared, shape = self._shared_pass(what, instead), self._first.values.shape[2:]
            check_cells(len(self) * self._first.values.size, what, "Pass a shorter stream.")
            sums = np.zeros((len(self), self._first.values.size), self._run.network.dtype)
            self._decisions = self._pass(shared, sums)
            self._by_channel = sums.reshape(len(self), *shape)
        return self._by_channel

    def _shared_pass(self, what: str, instead: str) -> SharedPass:
        self._check_named_readout(what, instead)
        form = METHODS[self.method].window_sums
        if form is None or self._request.options.get("cumulative"):
            sharing = [name for name, method in METHODS.items() if method.window_sums]
            raise InputError(
                f"{what} needs one of {', '.join(map(repr, sharing))} without cumulative=True, whose maps share "
                f"one pass. Here each step needs its own: use {instead} for the steps that you need."
            )
        if self._first.target.ndim == 2 or self._first.target_layer:
            raise InputError(f"{what} is for one class at each step, and supports no neuron and no target='all'.")
        return SharedPass(self._example, self._request, self.window, self._lead, **form)

    def _pass(self, shared: SharedPass | None, sums: np.ndarray | None) -> tuple[np.ndarray | None, np.ndarray]:
        """The whole stream's predictions and default targets. The `shared` pass fills `sums`, if they are given."""
        readout, objective, checks = self._example.readout, self._example.objective, Checks()
        assert isinstance(readout, NamedReadout)
        context = shared.context if shared else 0 if readout.last_step_only else self.window
        predictions, targets = [], []
        with progress_bar(len(self), "steps", self._progress) as bar:
            for start, lead, recording in self._run.spans(context):
                run = self._runner.on_recording(recording)
                outputs, read = readout.sliding(readout.signal(run.activity)[:, 0], self.window)
                outputs, steps = (
                    outputs[lead:] + readout.offset(run.activity),
                    np.arange(start, start + run.steps - lead),
                )
                scores = self._example.scores_from(outputs, np.minimum(steps + 1, self.window))
                predictions.append(objective.prediction(scores))
                targets.append(objective.target(scores))
                checks.note_layers(run)
                checks.note_decisions(self._example, outputs)
                if shared and sums is not None:
                    target = targets[-1] if self._request.target is None else np.full(len(steps), self._first.target[0])
                    shared.add_sums(
                        run, scores, None if read is None else read[lead:], target, sums[start : steps[-1] + 1]
                    )
                bar.update(len(steps))
        checks.report("steps")
        return np.concatenate(predictions) if objective.decides else None, np.concatenate(targets)  # type: ignore[arg-type]


class _NoSuchStep(InputError, IndexError):
    """It is an IndexError too, which ends a loop over the stream."""
