"""The Explanation: a signed map over time and input, with what is needed to read it."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NewType, SupportsIndex

import numpy as np

from snn_tsa.errors import InputError, check_choice
from snn_tsa.files import Saveable
from snn_tsa.values.arguments import Keywords, to_numpy, whole_number
from snn_tsa.values.network.graph import Names
from snn_tsa.values.network.operations import shape_text
from snn_tsa.values.objectives import OBJECTIVES, Objective, accuracy_text, objective_for
from snn_tsa.values.readouts import READOUTS

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

OVER_TIME = ("values", "inputs")
"""The arrays that have a time axis before their batch axis."""

PER_TARGET = ("values", "target", "margin", "bias_share", "residual")
"""The arrays that get a class axis in front with `target="all"`."""

NOTABLE_BIAS = 0.25
"""The size, beside the margin's, above which `bias_share` and `residual` are pointed out."""
HISTORY_POINTS = 40
MOST_DESCRIBED = 5
MOST_NAMED = 3
OUTPUT_WORDS = {"classes": ("class", "classes"), "multilabel": ("label", "labels"), "regression": ("output", "outputs")}
"""What each task calls one of its scores, and several."""


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Saveable):
    """Which input spikes, and which silences, drove a decision. Positive values support the target.

    With `target="all"`, `values`, `target`, `margin`, `bias_share` and `residual` get a class axis in front.

    Attributes:
        values: The attribution, [time, batch, ...].
        inputs: What is attributed to, [time, batch, ...]: the input, or the spikes of `layer`.
        prediction: The class that the network chose, [batch]. For several labels, which are on, [batch, labels].
            None for a regression.
        target: The class, label, output or hidden neuron that is explained, [batch].
        at: The step whose decision is explained, [batch].
        scores: The scores at that step, [batch, outputs].
        probabilities: Their softmax, or for several labels their sigmoid. None for a regression.
        method: The name of the method that ran.
        readout: The readout's name, "function", or "returned" for scores that the model computes in its own way.
        channels: Names along the first axis of one step's input, or None.
        classes: Names of the classes, or None.
        margin: The number that is explained, [batch]: the target's lead over the other classes, a label's logit or
            an output's value. None for TSA and SAM on classes.
        bias_share: For path methods, the part of `margin` that comes from biases and the initial state.
        residual: For path methods, the part that comes from rounding, or from routes that had to be tamed.
        against: The class that the target is contrasted with, [batch], or None for all the others. A sample whose
            entry is its own target is contrasted with all the others too.
        layer: The hidden layer that is attributed to, or None for the input.
        time_axis: Where time lay in the input as it was given; None for a static input.
        options: The method's options.
        task: "classes", "multilabel" or "regression".
        labels: The true classes or values, if they were given.
        samples: Each sample's index in the input or data set, [batch].
        target_layer: The layer whose neuron or channel is the target, or None if that is an output.
        target_unit: With a `target_layer`, whether the target is a "neuron" or a "channel".
    """

    values: np.ndarray
    inputs: np.ndarray
    prediction: np.ndarray | None
    target: np.ndarray
    at: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray | None
    method: str
    readout: str
    channels: Names = None
    classes: Names = None
    margin: np.ndarray | None = None
    bias_share: np.ndarray | None = None
    residual: np.ndarray | None = None
    against: np.ndarray | None = None
    layer: str | None = None
    time_axis: int | None = 0
    options: Keywords = field(default_factory=dict)

    task: str = ""
    labels: np.ndarray | None = None
    samples: np.ndarray = None  # type: ignore[assignment]
    target_layer: str | None = None
    history: np.ndarray | None = None  # The scores [batch, points, outputs] at the steps that `history_steps` gives.
    of_spikes: bool | None = None  # Whether the scores are raw spike counts or times, whose softmax is no confidence.
    notes: tuple[str, ...] = ()  # What was assumed, and what limits the method.
    target_unit: str = "neuron"

    def __post_init__(self) -> None:
        """Fill in what a file of format version 1 does not hold."""
        if not self.task:
            vars(self)["task"] = objective_for("auto", self.scores.shape[1]).task
        if self.samples is None:
            vars(self)["samples"] = np.arange(len(self.at))
        if self.of_spikes is None:
            vars(self)["of_spikes"] = self.readout in READOUTS and READOUTS[self.readout].of_spikes

    def __len__(self) -> int:
        return len(self.at)

    def __getitem__(self, samples: Any) -> "Explanation":
        """Select samples by an index, a slice, a list or a mask. The batch axis stays."""
        chosen = chosen_samples(samples, len(self))
        return replace(self, **{name: array.take(chosen, axis) for name, array, axis in arrays_of(self)})

    def like_input(self) -> np.ndarray:
        """`values` in the layout of `x`. For a static input they are summed over time."""
        time = self.target.ndim - 1
        if self.time_axis is None:
            return self.values.sum(time)
        return np.moveaxis(self.values, time, time + self.time_axis)

    def to_frame(self) -> "pd.DataFrame":
        """One row for each nonzero cell: sample, target, step, channel, input, value.

        For image-like input, `channel` holds the tuple (channel, y, x).
        """
        from snn_tsa.values.tables import cell_table

        return cell_table(self)

    def top(self, k: int = 10) -> "pd.DataFrame":
        """The `k` rows of `to_frame()` with the largest values, for each sample."""
        from snn_tsa.values.tables import cell_table

        return cell_table(self, whole_number(k, "k"))

    def summary(self, by: str | Sequence[str] = "channel", credit: str = "spikes") -> "pd.DataFrame":
        """The attribution averaged over samples, by "channel", "step", explained "class" or true "label".

        `["class", "step"]` and `["label", "step"]` give a row for each class and a column for each step.
        `credit` counts the "spikes", the "silences" or "all" cells. Where a method credits both, the many silences
        would drown the spikes in one sum. Image-like input has a MultiIndex of channel, y and x for the channels.
        """
        from snn_tsa.values.tables import summary_of_parts

        return summary_of_parts([self], by, credit)

    def plot(self, **options: Any) -> "Figure":
        """Draw one sample's map with its input. Red supports the class and blue opposes it.

        For a single output, red raises it and blue lowers it.

        Keyword Args:
            sample (int): Which sample; by default 0.
            targets (int | str | list): With `target="all"`, the classes to show, by name or number. By default all,
                or the 12 that score highest.
            steps (tuple | str): `(first, stop)`, read like a slice, so `(-40, None)` is the last 40; or "all". By
                default, where the attribution is.
            start (datetime | list): The time of the sample's step 0, or a list with one for each sample, for clock
                times. The x coordinates stay steps.
            step (float): The seconds in one step; 1 if only `start` is given.
            shape (tuple): The image that a flattened input stands for, such as `(28, 28)`.
            frames (int): For image-like input, into how many frames time is cut, beside the sum over all steps.
            channel (int | str): For image-like input, the one channel to show. By default channels are summed.
            credit (str): Whether to show the credit to "spikes", to "silences" or to "all" cells. By default all, with
                the silences hatched. An image has a panel for each, or shows the spikes where there is only one.
            over (Tensor | ndarray): Images [batch, channels, height, width] to lay an image-like map over. That of
                a hidden layer is enlarged to their size.
            cmap (str | Colormap): A colour map of matplotlib's. Zero lies in its middle.
            shared_scale (bool): Whether all classes use one colour scale, as they do by default. Turn it off to see
                the maps of unlikely classes, which TSA makes faint.
            colorbar (bool): Whether to draw the colour scale; by default True.
            ax (Axes | list): Where to draw: one Axes for each class shown.
            by (str | list): Draw `summary(by)` of all samples instead. That takes `shape`, `credit` and `ax`, and by
                "step" also `steps`, `start` and `step`.
        """
        from snn_tsa.plots.maps import plot_explanation
        from snn_tsa.plots.summaries import plot_summary

        return plot_summary(self, **options) if "by" in options else plot_explanation(self, **options)

    def __repr__(self) -> str:
        steps, batch, *shape = self.inputs.shape
        source = "input" if self.layer is None else f"layer {self.layer!r}"
        return joined(
            f"Explanation by {self.method}, readout {self.readout!r}: "
            f"{steps} steps, batch of {batch}, {source} {shape_text(shape)}",
            accuracy_text(self.prediction, self.labels, self.scores),
            *first_samples(self, batch, _sample_text),
            *self.notes,
            by="\n  ",
        )


Map = NewType("Map", Explanation)
"""One map of one sample: an Explanation whose arrays have no batch axis and no class axis.

So `values` is [time, ...], `scores` is [outputs], and `target` is one number. `against` is None unless it is a rival.
"""


def map_of(e: Explanation, sample: int, place: int = 0) -> Map:
    """The map of a `sample`, and with `target="all"` the one at that `place` on the class axis. Nothing is copied."""
    m = copy(e)
    for name, array in vars(e).items():
        if isinstance(array, np.ndarray):
            own = array[place] if name in PER_TARGET and e.target.ndim == 2 else array
            vars(m)[name] = own[:, sample] if name in OVER_TIME else own[sample]
    if m.against == m.target:
        vars(m)["against"] = None
    return Map(m)


def chosen_samples(samples: Any, count: int) -> np.ndarray:
    """The indices that an index, a slice, a list or a mask selects."""
    if hasattr(samples, "detach"):  # NumPy would read a tensor mask of one sample as the index 0 or 1.
        samples = to_numpy(samples)
    chosen = np.atleast_1d(np.arange(count)[samples])
    if chosen.ndim != 1:
        raise InputError("Choose samples by an index, a slice, a list or a mask of one axis.")
    return chosen


def objective_of(explanation: Explanation) -> Objective:
    """How the scores of the Explanation's task are read."""
    return OBJECTIVES[explanation.task]


def is_regression(explanation: Explanation) -> bool:
    """Whether the map raises and lowers a number, and does not argue for a decision."""
    return not objective_of(explanation).decides or explanation.target_layer is not None


def history_steps(at: np.ndarray, first: int = 0) -> np.ndarray:
    """The steps [points, batch] at which an Explanation keeps the scores: evenly spaced, and `at` the last."""
    return np.linspace(first, at, HISTORY_POINTS).round().astype(np.int64)


def class_name(e: Explanation, index: SupportsIndex) -> str:
    """The name of a class, a label or an output."""
    if e.classes:
        return e.classes[index]
    if e.task == "regression" and e.scores.shape[-1] == 1:
        return "the output"
    return f"{OUTPUT_WORDS[e.task][0]} {index}"


def target_name(e: Explanation, index: SupportsIndex) -> str:
    """The name of a target, which may be a hidden neuron."""
    return class_name(e, index) if e.target_layer is None else f"{e.target_unit} {index} of layer {e.target_layer}"


def predicted_text(m: Map, when: str = "") -> str:
    """What the model decided, how clearly, and what would have been right."""
    scores = m.scores
    predicted = m.prediction
    truth = m.labels

    def measure(index: np.ndarray) -> str:
        if m.of_spikes or m.probabilities is None:
            return f"score {scores[index]:.3g}"
        return f"p = {m.probabilities[index]:.2f}"

    if predicted is None or m.task == "regression":
        shown = 0 if m.target_layer else m.target
        text = f"{class_name(m, shown)} is {scores[shown]:.3g}{when}"
        return text if truth is None else f"{text} (true value {truth.flat[shown]:.3g})"
    text = f"predicted {decision_name(predicted, m.classes, MOST_NAMED)}"
    if m.task == "classes":
        second = strongest_rival(m, predicted)
        clarity = measure(predicted)
        if scores[second] == scores[predicted]:
            clarity = f"a tie with {class_name(m, second)}"
        elif m.of_spikes:
            clarity += f" against {scores[second]:.3g} for {class_name(m, second)}"
        text += f" ({clarity})"
    text += when
    if truth is None:
        return text
    if np.all(truth == predicted):
        return f"{text}, rightly"
    text += f", but it is {decision_name(truth, m.classes, MOST_NAMED)}"
    return text if truth.ndim else f"{text} ({measure(truth)})"


def decision_name(decision: np.ndarray, classes: tuple[str, ...] | list[str] | None, most: int | None = None) -> str:
    """The name of a class, or those of the labels that are on, up to the `most` that there is room for."""
    noun, chosen = ("label", np.flatnonzero(decision)) if decision.ndim else ("class", [decision])
    text = ", ".join(classes[k] if classes else f"{noun} {k}" for k in chosen[:most]) or "no label"
    return f"{text}, ..." if most and len(chosen) > most else text


def strongest_rival(m: Map, target: np.ndarray) -> np.intp:
    """The class with the highest score but for `target`."""
    return np.where(np.arange(len(m.scores)) == target, -np.inf, m.scores).argmax()


def bias_text(m: Map, *, brief: bool = False) -> str:
    """What a map leaves out of the margin, or "" if that is little."""
    if m.margin is None:
        return ""
    least = max(NOTABLE_BIAS * abs(m.margin), 1e-4 * abs(m.scores).max())  # Less than that is rounding.
    left_out = " and ".join(
        f"{name} {share:.3g}"
        for name, share in {"bias share": m.bias_share, "residual": m.residual}.items()
        if share is not None and abs(share) > least
    )
    if not left_out:
        return ""
    if brief:
        return f"{left_out} of {m.margin:.3g}"
    return f"not in the map: {left_out} of the {'output' if is_regression(m) else 'margin'} {m.margin:.3g}"


def credit_to(kind: str, values: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """The part of a map that lies on "spikes", on "silences" or on "all" cells."""
    check_choice(kind, "credit", ("spikes", "silences", "all"))
    return values if kind == "all" else np.where((inputs != 0) == (kind == "spikes"), values, 0)


def arrays_of(explanation: Explanation) -> list[tuple[str, Any, int]]:
    """Each array that is present, with its name and its batch axis."""
    every_class = explanation.target.ndim == 2
    return [
        (name, array, int(name in OVER_TIME) + int(every_class and name in PER_TARGET))
        for name, array in vars(explanation).items()
        if isinstance(array, np.ndarray)
    ]


def zeros_like(e: Explanation, batch: int, steps: int) -> Explanation:
    """An Explanation to fill: `e`, with zeros for `batch` samples of `steps` steps in each of its arrays."""
    arrays: dict[str, Any] = {}
    for name, values, axis in arrays_of(e):
        shape = list(values.shape)
        shape[axis] = batch
        if name in OVER_TIME:
            shape[axis - 1] = steps
        arrays[name] = np.zeros(shape, values.dtype)
    return replace(e, **arrays)


def put(whole: Explanation, samples: slice | np.ndarray, part: Explanation) -> None:
    """Fill some `samples` of `whole` with the arrays of `part`. The two may differ in their steps."""
    for name, values, axis in arrays_of(part):
        room = getattr(whole, name)
        overlap = tuple(map(slice, np.minimum(room.shape, values.shape)))
        room[(*overlap[:axis], samples)] = values[overlap]


def first_samples(result: Any, count: int, text_of: Callable[[Any, int], str]) -> list[str]:
    """A line for each of the first of a result's `count` samples, and one for the rest."""
    lines = [text_of(result, sample) for sample in range(count)[:MOST_DESCRIBED]]
    if count > MOST_DESCRIBED:
        lines.append(f"and {count - MOST_DESCRIBED} more")
    return lines


def joined(*texts: Any, by: str = "\n") -> str:
    """Those of `texts` that are not empty, by default each on a line."""
    return by.join(filter(None, texts))


def _sample_text(e: Explanation, sample: int) -> str:
    """One sample's decision, and what stands out in its map."""
    m = map_of(e, sample)
    text = f"sample {m.samples}, step {m.at}: {predicted_text(m)}"
    if e.target.ndim == 2:
        return f"{text}; a map for every {OUTPUT_WORDS[e.task][0]}"
    if m.target_layer or m.task == "multilabel" or (m.task == "classes" and m.target != m.prediction):
        text += f", explains {target_name(m, m.target)}"
    if m.against is not None:
        text += f"; the map is against {class_name(m, m.against)}"
    return joined(text, _strongest_channels(m), bias_text(m), by="; ")


def _strongest_channels(m: Map) -> str:
    """The channels whose spikes count most for and against the target, and the one whose silence counts most for it.

    Silences are so many that in one sum with the spikes they would turn a channel's sign.
    """
    if not m.values.any():
        return "the map is empty"
    if m.values.ndim != 2:  # A single pixel of an image says little.
        return ""
    parts = []
    for words, kind, sign in (
        ("most for", "spikes", 1),
        ("most against", "spikes", -1),
        ("silence helps most in", "silences", 1),
    ):
        sums = credit_to(kind, m.values, m.inputs).sum(0)
        channel = np.argmax(sign * sums)
        if sign * sums[channel] > 0:
            name = m.channels[channel] if m.channels else f"channel {channel}"
            parts.append(f"{words}: {name} ({sums[channel]:+.3g})")
    return ", ".join(parts)
