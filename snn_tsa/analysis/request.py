"""The Request: the arguments that say what to explain and how, and what they mean for a batch."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from snn_tsa.errors import InputError
from snn_tsa.methods import AUTO, method_named
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import Runner
from snn_tsa.values.arguments import checked_labels, checked_names, indices, label_array
from snn_tsa.values.network import Network
from snn_tsa.values.network.graph import in_order_of, is_reordering
from snn_tsa.values.objectives import checked_task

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
