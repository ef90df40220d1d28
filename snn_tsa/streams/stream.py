"""`explain_stream`: one long input, with a decision at every step."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import nn

from snn_tsa.analysis.request import Doubts, Question
from snn_tsa.capture.driver import Calling
from snn_tsa.capture.readout_names import Readout
from snn_tsa.capture.refusal import UntraceableError
from snn_tsa.errors import InputError, UnsupportedModelError, check_cells, warn
from snn_tsa.methods.tsa import check_gamma
from snn_tsa.progress import progress_bar
from snn_tsa.runs.chunks import Run
from snn_tsa.runs.decision import Recorded
from snn_tsa.runs.subjects import check_call
from snn_tsa.runs.tracing import network_of, telling
from snn_tsa.streams.sliding import readings
from snn_tsa.streams.sums import SHARING, SharedPass
from snn_tsa.streams.windows import decision_at, explain_window
from snn_tsa.values.arguments import as_array, whole_number
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.network import Network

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
    readout: Readout = "auto",
    layer: str | None = None,
    time_axis: int = 0,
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
        time_axis: Where a module takes time in its input, as in `explain`. `spikes` always has time first.
        progress: Whether a pass of more than two seconds shows a bar on standard error.

    The other arguments are those of `explain`.
    """
    if options.get("gamma") is not None:
        check_gamma(options["gamma"])
    question = Question(method, target, against, -1, layer, channels, classes, options)
    calling, window = Calling(time_axis, None, loop, forward_kwargs, seed), whole_number(window, "window")
    check_call(model, calling, readout)
    inputs = as_array(spikes, "spikes")
    if inputs.ndim < 2 or time_axis is None:
        raise InputError(f"A stream is [time, channels], but spikes has the shape {inputs.shape}, {time_axis=}.")
    network = model if isinstance(model, Network) else _traced(model, inputs, calling, readout)
    if inputs.shape[1:] != network.input_shape:
        raise InputError(
            f"The network takes {network.input_shape} at each step, but spikes has the shape {inputs.shape}. "
            "A stream has time first and no batch axis."
        )
    run = Run(network, inputs.copy() if inputs.flags.writeable else inputs)
    return Stream(run, min(window, len(inputs)), network.readout if readout == "auto" else readout, question, progress)


def _traced(model: nn.Module, inputs: np.ndarray, calling: Calling, readout: Readout) -> Network:
    piece = _most_telling(_most_telling(inputs, 50 * TRACED_STEPS), TRACED_STEPS)  # Two rounds take fewer calls.
    try:
        network = network_of(model, piece, calling, readout)
    except UntraceableError as refusal:
        raise UnsupportedModelError(f"{refusal.reason} A stream needs a model that can be traced.") from None
    except InputError as error:
        raise InputError(
            f"Tracing the model on {len(piece)} steps of spikes {inputs.shape} failed. A stream has time first and "
            f"no batch axis. For a model of a fixed number of steps, pass snn_tsa.trace(model, x) in its place. {error}"
        ) from error
    if network is None:
        raise UnsupportedModelError(
            "The model draws its input spikes inside forward. Draw them first, and pass them with the model's Network."
        )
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

    def __init__(self, run: Run, window: int, readout: Readout, question: Question, progress: bool) -> None:
        self._run, self._readout, self._question, self._progress = run, readout, question, progress
        decision = decision_at(run, 0, window, readout, question)
        self._verdict, self._first = decision.verdict, explain_window(decision, question)  # This checks the options.
        self.window, self.method, self.readout = window, question.method, self._first.readout
        self.channels, self.classes = self._first.channels, self._first.classes
        self._prediction: np.ndarray | None = None
        self._by_channel: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self._run.inputs)

    def __getitem__(self, step: int) -> Explanation:
        """The map over the window that ends at `step`, as a batch of one. Its steps count from the window's start."""
        if isinstance(step, bool) or not isinstance(step, int | np.integer):
            raise InputError(f"A stream takes one step, a whole number, not {step!r}.")
        if not -len(self) <= step < len(self):
            raise _NoSuchStep(f"The stream has steps 0 to {len(self) - 1}, and no step {step}.")
        decision = decision_at(self._run, int(step) % len(self), self.window, self._readout, self._question)
        doubts = Doubts(self._question)
        doubts.note(decision)
        doubts.report()
        return explain_window(decision, self._question)

    @property
    def prediction(self) -> np.ndarray:
        """The class that the network chooses at each step, [time]."""
        if self._prediction is None:
            self._check_named_readout("prediction", "stream[t].prediction")
            self._prediction = self._pass(None, None)
        return self._prediction

    @property
    def by_channel(self) -> np.ndarray:
        """Each step's map summed over its window, [time, channels]. It needs "tsa-ns", "tsa-s" or "sam"."""
        return self._sums("by_channel", "stream[t].values.sum(0)")

    def plot(self, **options: Any) -> "Figure":
        """Draw the predictions over `by_channel`, or for a single output `by_channel` alone.

        Options:
            start: The time of step 0, a datetime.
            step: The seconds in one step.
            steps: `(first, stop)`, to zoom in.
            labels: The true class at each step, drawn beside the predictions.
            ax: Two Axes to draw on, or one for a single output.
        """
        from snn_tsa.plots.streams import Course, plot_stream

        fixed = None if self._question.target is None else int(self._first.target.flat[0])
        sums = self._sums("A plot of the whole stream", "stream[t].plot()")
        return plot_stream(Course(sums, self.prediction, self._first, fixed), **options)

    def __repr__(self) -> str:
        return f"Stream of {len(self):,} steps, by {self.method}, readout {self.readout!r}, window {self.window:,}"

    def _check_named_readout(self, what: str, instead: str) -> None:
        if callable(self._readout):
            raise InputError(
                f"{what} needs a named readout, not a function. Use {instead} for the steps that you need."
            )

    def _sums(self, what: str, instead: str) -> np.ndarray:
        """`by_channel`. An error speaks of `what` the user asked for, and of what to use `instead`."""
        if self._by_channel is None:
            shared, shape = self._shared_pass(what, instead), self._first.values.shape[2:]
            check_cells(len(self) * self._first.values.size, what, "Pass a shorter stream.")
            sums = np.zeros((len(self), self._first.values.size), self._run.network.dtype)
            self._prediction = self._pass(shared, sums)
            self._by_channel = sums.reshape(len(self), *shape)
        return self._by_channel

    def _shared_pass(self, what: str, instead: str) -> SharedPass:
        self._check_named_readout(what, instead)
        if self.method not in SHARING or self._question.options.get("cumulative"):
            raise InputError(
                f"{what} needs one of {', '.join(map(repr, SHARING))} without cumulative=True, whose maps share "
                f"one pass. Here each step needs its own: use {instead} for the steps that you need."
            )
        if self._first.target.ndim == 2:
            raise InputError(f"{what} is for one class at each step, so it does not support target='all'.")
        return SharedPass(self._run.network, self._verdict, self._question, self.window)

    def _pass(self, shared: SharedPass | None, sums: np.ndarray | None) -> np.ndarray:
        """Run the whole stream for its predictions, and fill `sums` by the `shared` pass if they are given."""
        prediction, doubts, undecided = np.empty(len(self), np.int64), Doubts(self._question), 0
        context = shared.context if shared else 0 if self.readout == "membrane" else self.window
        with progress_bar(len(self), "steps", self._progress) as bar:
            for start, lead, recording in self._run.spans(context):
                decision = Recorded(recording, "membrane", np.array([len(recording.inputs) - 1]))
                verdict = Recorded(recording, self._readout, decision.at).verdict
                found, steps = readings(verdict, self.window), slice(start, start + len(recording.inputs) - lead)
                target = prediction[steps] = found.scores[lead:].argmax(1)
                doubts.note(decision)
                if verdict.reads_spikes:
                    undecided += int((~found.scores[lead:].any(1)).sum())
                if shared and sums is not None:
                    fixed = self._question.target is not None
                    shared.add_sums(
                        recording, found, np.full_like(target, self._first.target[0]) if fixed else target, sums[steps]
                    )
                bar.update(len(target))
        if shared:
            doubts.report()
        if undecided > len(self) / 10:
            warn(
                f"No output neuron fires in the windows of {undecided:,} of {len(self):,} steps, so the prediction "
                "there is class 0. If the model decides by its membranes, pass readout='membrane', 'mean' or 'max'."
            )
        return prediction


class _NoSuchStep(InputError, IndexError):
    """It is an IndexError too, which ends a loop over the stream."""
