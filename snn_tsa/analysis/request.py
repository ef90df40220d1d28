"""What a call is asked to explain, and the checks of its runs against that."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from snn_tsa.errors import InputError, warn
from snn_tsa.methods import AUTO, method_named
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import Runner
from snn_tsa.values.arguments import checked_labels, checked_names, indices, label_array
from snn_tsa.values.network import Network
from snn_tsa.values.network.graph import in_order_of, is_reordering
from snn_tsa.values.objectives import checked_task
from snn_tsa.values.readouts import FIRST_SPIKE, READOUTS

Names = tuple[str, ...] | None

NO_CONTRAST = "against= names the target itself for every sample, so there is nothing to contrast it with."


@dataclass(frozen=True)
class Request:
    """These arguments of `explain`, as the user gave them for the whole input."""

    method: str = AUTO
    target: Any = None
    against: Any = None
    layer: str | None = None
    labels: Any = None
    channels: Any = None
    classes: Any = None
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        used = [name for name in ("against", "layer") if getattr(self, name) is not None]
        method_named(self.method, [*used, *self.options])
        for name in ("channels", "classes"):  # Every batch reads them, which a generator would not survive.
            object.__setattr__(self, name, checked_names(getattr(self, name), None, name))
        object.__setattr__(self, "labels", label_array(self.labels))
        if self.target_layer and self.against is not None:
            raise InputError("A hidden neuron as the target has no rival, so pass no against=.")

    @property
    def target_layer(self) -> str | None:
        """The layer of a target such as `("lif1", 7)`."""
        target = self.target
        named = isinstance(target, tuple) and len(target) == 2 and isinstance(target[0], str)
        return target[0] if named and not isinstance(target[1], str) else None

    @property
    def all_targets(self) -> bool:
        return isinstance(self.target, str) and self.target == "all"

    @property
    def of_mistakes(self) -> bool:
        """Whether the samples are likely picked for being wrong, so that their labels tell nothing of the readout."""
        return isinstance(self.against, str) and self.against == "label"

    def task(self, task: str) -> str:
        return checked_task(task, self.labels)

    def matched(self, model: Any) -> Any:
        """`model`, or for a Network with the same names in another order, one that takes them in the user's."""
        return in_order_of(model, self.channels) if isinstance(model, Network) else model

    def names(self, runner: Runner, run: Run) -> tuple[Names, Names]:
        """The user's names of the input channels and of the classes, or else the model's."""
        sizes = {"channels": run.inputs.shape[2], "classes": run.scores.shape[1]}
        channels, classes = (
            checked_names(getattr(self, name), size, name) or runner.names(name, run, size)
            for name, size in sizes.items()
        )
        if is_reordering(channels, own := runner.names("channels", run, sizes["channels"])):
            raise InputError(f"channels= has the model's own names in another order. Put x in its order: {own}.")
        return channels, classes

    def true_labels(self, runner: Runner, run: Run) -> np.ndarray | None:
        """The `labels` of all samples, with a class as its number."""
        if self.labels is None:
            return None
        classes = checked_names(self.classes, None, "classes") or runner.names("classes", run, run.scores.shape[1])
        return checked_labels(self.labels, run.objective, runner.batch, run.scores.shape[1], classes)

    def rivals(self, runner: Runner, run: Run) -> np.ndarray | None:
        """The output that each of all samples is contrasted with. For the predicted class, that is the true one."""
        if self.against is not None:
            return self.chosen("against", runner, run)
        return self.true_labels(runner, run) if self.target is None and run.objective.exclusive else None

    def chosen(self, argument: str, runner: Runner, run: Run) -> np.ndarray:
        """The output that "target" or "against" names for each of all samples."""
        value, count = getattr(self, argument), run.scores.shape[1]
        classes = self.classes or runner.names("classes", run, count)
        if not (isinstance(value, str) and value == "label" and value not in (classes or ())):
            return indices(value, argument, runner.batch, count, classes)
        if (labels := self.true_labels(runner, run)) is None or not run.objective.exclusive:
            raise InputError(f"{argument}='label' needs each sample's true class, in labels=.")
        return labels


CLEARLY_BETTER = 0.25
"""The share of samples by which another readout must be more often right, before the user is asked."""
PLAUSIBLE = 0.6
"""The share that it must get right. On a selection of mistakes any other readout gains, but none does well."""
FEWEST_SAMPLES = 6
SMALLEST_POPULATION = 4
"""The fewest output neurons for each class that occurs, for which a population code is suspected."""


@dataclass
class Checks:
    """Call `note` on each batch, and then `report`.

    `gains` has, for each other readout, how many more samples it gets right than the one in use.
    """

    fired: dict[str, bool] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    gains: Counter[str] = field(default_factory=Counter)
    predicted: Counter[int] = field(default_factory=Counter)
    classes: int = 0
    outputs: int = 0
    readout: str = ""

    def note(self, run: Run, labels: np.ndarray | None = None, rule_is_known: bool = True) -> None:
        self.note_layers(run)
        self.note_decisions(run, run.readout.scores(run.activity) if run.readout.of_spikes else run.scores)
        self.note_labels(run, labels, rule_is_known)

    def note_labels(self, run: Run, labels: np.ndarray | None, rule_is_known: bool) -> None:
        """All that `check_readout` needs."""
        if labels is None or not run.objective.exclusive:
            return
        if run.scores.shape != (len(labels), run.activity.membranes.shape[2]):
            return
        self.readout, self.outputs = run.readout.name, run.scores.shape[1]
        self.classes = max(self.classes, labels.max() + 1)
        self.counts["right"] += int((run.target == labels).sum())
        self.predicted.update(run.target.tolist())
        for name, readout in READOUTS.items() if not rule_is_known else ():
            if run.activity.spikes is not None or readout is not FIRST_SPIKE:
                other = run.objective.target(readout.scores(run.activity))
                self.gains[name] += int((other == labels).sum() - (run.target == labels).sum())

    def note_layers(self, run: Run) -> None:
        self._note_fired(run.fired)

    def note_decisions(self, run: Run, outputs: np.ndarray) -> None:
        """`outputs` [decisions, n] is what the readout of `run` gives."""
        self.counts["decisions"] += len(outputs)
        if run.readout.reads_spikes(run.activity) and run.objective.exclusive and outputs.shape[1] > 1:
            self.counts["silent"] += int((~outputs.any(1)).sum())

    def absorb(self, other: "Checks") -> None:
        """Take over what was noted elsewhere, about other samples."""
        self._note_fired(other.fired)
        for name in ("counts", "gains", "predicted"):
            getattr(self, name).update(getattr(other, name))
        self.classes, self.outputs, self.readout = max(self.classes, other.classes), other.outputs, other.readout

    def report(self, unit: str = "samples") -> None:
        self.check_readout()
        if silent := [name for name, fired in self.fired.items() if not fired]:
            warn(
                f"Layer {silent[0]!r} never fires, so no input spike has a route through it, and the map is empty or "
                "shows only what nearly made it fire. Check the scale of the input and the layer's threshold."
            )
        # A few silent samples are ordinary, and each is shown as a tie.
        if 2 * self.counts["silent"] > self.counts["decisions"]:
            warn(
                f"No output neuron fires for {self.counts['silent']:,} of {self.counts['decisions']:,} {unit}. Their "
                "scores all tie, so the prediction is class 0. If the model decides by its membranes, pass "
                "readout='membrane', 'mean' or 'max'."
            )

    def _note_fired(self, layers: dict[str, bool]) -> None:
        self.fired |= {name: fired or self.fired.get(name, False) for name, fired in layers.items()}

    def check_readout(self) -> None:
        samples = self.predicted.total()
        beyond = sum(count for output, count in self.predicted.items() if output >= self.classes)
        if (
            samples >= FEWEST_SAMPLES
            and self.outputs >= max(20, SMALLEST_POPULATION * self.classes)
            and 2 * beyond > samples
            and self.gains
        ):
            raise InputError(
                f"The labels go up to {self.classes - 1}, but the model has {self.outputs} outputs, and {beyond} of "
                f"{samples} predictions lie beyond the labels. If groups of neurons stand for the classes, say so with "
                "scores=, such as scores=lambda out: out[0].sum(0).view(out[0].shape[1], classes, -1).sum(2). If each "
                f"output is a class, pass readout={self.readout!r}."
            )
        name, gain = (self.gains.most_common(1) or [("", 0)])[0]
        if gain >= max(FEWEST_SAMPLES, CLEARLY_BETTER * samples, PLAUSIBLE * samples - self.counts["right"]):
            raise InputError(
                f"The labels suggest that the model is not read by {self.readout!r}: the readout {name!r} gets {gain} "
                f"more of the {samples} samples right. Say how it decides, with readout={name!r}, "
                f"readout={self.readout!r} or scores=."
            )
