"""What a call is asked to explain, and the checks of its runs against that."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from snn_tsa.capture.model import own_names
from snn_tsa.errors import InputError, warn
from snn_tsa.methods import AUTO, method_named
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import Runner
from snn_tsa.values.arguments import Keywords, checked_labels, checked_names, indices, label_array
from snn_tsa.values.network.graph import Names, is_reordering
from snn_tsa.values.readouts import FIRST_SPIKE, READOUTS

ALL = slice(None)
NO_CONTRAST = "against= names the target itself for every sample, so there is nothing to contrast it with."
CLEARLY_BETTER = 0.25
"""The share of samples by which another readout must be more often right, before the user is asked."""
PLAUSIBLE = 0.6
"""The share that it must get right. On a selection of mistakes any other readout gains, but none does well."""
FEWEST_SAMPLES = 6
SMALLEST_POPULATION = 4
"""The fewest output neurons for each class that occurs, for which a population code is suspected."""


@dataclass(frozen=True)
class Request:
    """These arguments of `explain`, as the user gave them for the whole input."""

    method: str = AUTO
    target: Any = None
    against: Any = None
    layer: str | None = None
    labels: Any = None
    options: Keywords = field(default_factory=dict)

    def __post_init__(self) -> None:
        used = [name for name in ("against", "layer") if getattr(self, name) is not None]
        method_named(self.method, [*used, *self.options])
        object.__setattr__(self, "labels", label_array(self.labels))
        if self.target_layer and self.against is not None:
            raise InputError("A hidden neuron as the target has no rival, so pass no against=.")

    @property
    def target_layer(self) -> str | None:
        """The layer of a target such as `("lif1", 7)`."""
        match self.target:
            case tuple([str(layer), neuron]) if not isinstance(neuron, str):
                return layer
        return None

    @property
    def all_targets(self) -> bool:
        return _is_word(self.target, "all")

    @property
    def of_mistakes(self) -> bool:
        """Whether the samples are likely picked for being wrong, so that their labels tell nothing of the readout."""
        return _is_word(self.against, "label")

    def true_labels(self, runner: Runner, run: Run, samples: slice = ALL) -> np.ndarray | None:
        """The `labels` of some `samples`, with a class as its number."""
        if self.labels is None:
            return None
        return checked_labels(self.labels, run.objective, runner.batch, run.width, class_names(runner, run))[samples]

    def runs(self, runner: Runner, at: Any = -1) -> Iterator[tuple[slice, Run]]:
        """Each batch with its Run. After the last, a readout that the labels contradict is refused."""
        checks = Checks()
        for samples, run in runner.runs(at):
            checks.note_labels(run, self.true_labels(runner, run, samples), runner.rule_is_known or self.of_mistakes)
            yield samples, run
        checks.check_readout()

    def chosen(self, argument: str, runner: Runner, run: Run) -> np.ndarray:
        """The output that "target" or "against" names for each of all samples."""
        value = getattr(self, argument)
        classes = class_names(runner, run)
        if not _is_word(value, "label") or "label" in (classes or ()):
            return indices(value, argument, runner.batch, run.width, classes)
        if (labels := self.true_labels(runner, run)) is None or not run.objective.exclusive:
            raise InputError(f"{argument}='label' needs each sample's true class, in labels=.")
        return labels


def class_names(runner: Runner, run: Run) -> Names:
    """The user's names of the classes, or else the model's."""
    return checked_names(runner.options.classes, run.width, "classes") or own_names(runner.model, "classes", run.width)


def channel_names(runner: Runner, run: Run) -> Names:
    """The user's names of the input channels, or else the model's."""
    count = run.inputs.shape[2]
    given = checked_names(runner.options.channels, count, "channels")
    own = own_names(runner.model, "channels", count)
    if is_reordering(given, own):
        raise InputError(f"channels= has the model's own names in another order. Put x in its order: {own}.")
    return given or own


def _is_word(argument: Any, word: str) -> bool:
    """Whether an argument is this word. It may also be an array, which `==` would compare cell by cell."""
    return isinstance(argument, str) and argument == word


def _has_a_neuron_for_each_class(run: Run) -> bool:
    return run.objective.exclusive and run.width == run.activity.membranes.shape[2]


class Checks:
    """Looks over all batches of a call for layers that never fire, and for a readout that the labels contradict.

    Call `note` on each batch, and then `report`.

    Attributes:
        fired: For each hidden layer, in how many batches it fired.
        counts: The numbers of "decisions", and of those that were "silent".
        right: For each readout that the model might have, how many samples that gets right.
        confusion: How often each pair of a true and a predicted class occurred.
        readout, outputs: The name of the readout that predicted those, and the number of its scores.
    """

    readout = ""
    outputs = 0

    def __init__(self) -> None:
        self._tallies = [Counter[Any]() for _ in range(4)]
        self.fired, self.counts, self.right, self.confusion = self._tallies

    def note(self, run: Run, labels: np.ndarray | None = None, rule_is_known: bool = True) -> None:
        self.note_silence(run, run.scores)
        self.note_labels(run, labels, rule_is_known)

    def note_silence(self, run: Run, scores: np.ndarray) -> None:
        """Note the layers that fire, and the decisions without a spike. `scores` has a row for each decision."""
        self.fired.update(run.fired)
        self.counts["decisions"] += len(scores)
        if run.reads_spikes and _has_a_neuron_for_each_class(run):
            self.counts["silent"] += int(np.sum(~scores.any(1)))

    def note_labels(self, run: Run, labels: np.ndarray | None, rule_is_known: bool) -> None:
        """Count what each readout gets right, unless it is known which one the model has."""
        if rule_is_known or labels is None or not _has_a_neuron_for_each_class(run):
            return
        self.readout = run.readout.name
        self.outputs = run.width
        self.confusion.update(zip(labels, run.target, strict=True))
        for name, readout in READOUTS.items():
            if run.activity.spikes is not None or readout is not FIRST_SPIKE:
                self.right[name] += np.sum(readout.scores(run.activity).argmax(1) == labels)

    def absorb(self, other: "Checks") -> None:
        """Take over what was noted elsewhere, about other samples."""
        for ours, theirs in zip(self._tallies, other._tallies, strict=True):
            ours.update(theirs)
        self.readout = other.readout
        self.outputs = other.outputs

    def report(self, unit: str = "samples") -> None:
        """Refuse a readout that is plainly wrong, and warn of silent layers."""
        self.check_readout()
        if silent := [name for name, batches in self.fired.items() if not batches]:
            warn(
                f"Layer {silent[0]!r} never fires, so no input spike has a route through it, and the map is empty or "
                "shows only what nearly made it fire. Check the scale of the input and the layer's threshold, "
                "and that any batch norms have seen data."
            )
        # A few silent samples are ordinary, and each is shown as a tie.
        if 2 * self.counts["silent"] > self.counts["decisions"]:
            warn(
                f"No output neuron fires for {self.counts['silent']:,} of {self.counts['decisions']:,} {unit}. Their "
                "scores all tie, so the prediction is class 0. If the model decides by its membranes, pass "
                "readout='membrane', 'mean' or 'max'."
            )

    def check_readout(self) -> None:
        """Ask how the model decides, if the labels point to a population code or to another readout."""
        if (samples := self.confusion.total()) < FEWEST_SAMPLES:
            return
        labels, predicted = np.transpose(list(self.confusion.elements()))
        highest = labels.max()
        beyond = np.sum(predicted > highest)
        if self.outputs >= max(20, SMALLEST_POPULATION * (highest + 1)) and 2 * beyond > samples:
            raise InputError(
                f"The labels go up to {highest}, but the model has {self.outputs} outputs, and {beyond} of "
                f"{samples} predictions lie beyond the labels. If groups of neurons stand for the classes, say so with "
                "scores=, such as scores=lambda out: out[0].sum(0).view(out[0].shape[1], classes, -1).sum(2). If each "
                f"output is a class, pass readout={self.readout!r}."
            )
        name, right = self.right.most_common(1)[0]
        gain = right - np.sum(predicted == labels)
        if gain >= max(FEWEST_SAMPLES, CLEARLY_BETTER * samples) and right >= PLAUSIBLE * samples:
            raise InputError(
                f"The labels suggest that the model is not read by {self.readout!r}: the readout {name!r} gets {gain} "
                f"more of the {samples} samples right. Say how it decides, with readout={name!r}, "
                f"readout={self.readout!r} or scores=."
            )
