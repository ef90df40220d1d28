"""`counterfactual`: the few spikes to add or remove that change a decision."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from snn_tsa.analysis.explain import Model, on_any
from snn_tsa.analysis.request import names_for
from snn_tsa.capture.driver import Calling
from snn_tsa.capture.readout_names import Readout
from snn_tsa.errors import InputError, warn
from snn_tsa.methods.flips import by_step, changed
from snn_tsa.methods.search import search
from snn_tsa.runs.decision import Decision
from snn_tsa.runs.subjects import Subject
from snn_tsa.values.arguments import indices, whole_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Counterfactual:
    """Inputs that differ from the given ones in few cells, and that the network decides otherwise.

    Attributes:
        inputs: The changed input, [time, batch, ...]. It is unchanged for a sample where nothing was found.
        original: The given input, in the same shape.
        found: Whether the decision changed, [batch].
        flips: The number of cells changed, [batch]. A cell of a static input counts once for all its steps.
        prediction: The class chosen for `original`, [batch].
        new_prediction: The class chosen for `inputs`, [batch].
        tied: Whether that class wins only by the rule that a tie goes to the lowest class, [batch].
        at: The step of the decision, [batch].
        channels: Names of the input channels, or None.
        classes: Names of the classes, or None.
    """

    inputs: np.ndarray
    original: np.ndarray
    found: np.ndarray
    flips: np.ndarray
    prediction: np.ndarray
    new_prediction: np.ndarray
    tied: np.ndarray
    at: np.ndarray
    channels: tuple[str, ...] | None = None
    classes: tuple[str, ...] | None = None

    def plot(self, **options: Any) -> "Figure":
        """Draw one sample's input, with the added spikes in red and the removed ones in blue.

        It takes `sample`, `steps`, `start`, `step`, `shape` and `ax`, as in `Explanation.plot`.
        """
        from snn_tsa.plots.changes import plot_counterfactual

        return plot_counterfactual(self, **options)

    def __repr__(self) -> str:
        lines = [f"Counterfactual: found for {self.found.sum()} of {len(self.found)} samples"]
        lines += [f"sample {sample}: {outcome(self, sample)}" for sample in range(min(5, len(self.found)))]
        return "\n  ".join(lines + [f"and {len(self.found) - 5} more"] * (len(self.found) > 5))


def outcome(c: Counterfactual, sample: int) -> str:
    """One sample's result in words."""
    old, new = (c.classes[k] if c.classes else f"class {k}" for k in (c.prediction[sample], c.new_prediction[sample]))
    if not c.found[sample]:  # With against=, other changes may well overturn the decision.
        return f"nothing was found, so the decision stays {old}"
    changes = f"{c.flips[sample]} {'change turns' if c.flips[sample] == 1 else 'changes turn'}"
    return f"{changes} {old} into {new}{', by a tie' if c.tied[sample] else ''}"


def counterfactual(
    model: Model,
    x: Any = None,
    *,
    max_flips: int = 64,
    perturb: str | None = None,
    against: Any = None,
    readout: Readout = "auto",
    at: Any = -1,
    time_axis: int | None = 0,
    steps: int | None = None,
    loop: bool | None = None,
    forward_kwargs: dict[str, Any] | None = None,
    channels: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    batch_size: int | None = None,
    seed: int = 0,
) -> Counterfactual:
    """Find few spikes to add or remove that change each sample's decision, and confirm that by running it.

    Args:
        max_flips: The most cells to change in one sample.
        perturb: "flip" adds and removes spikes, and is the default for binary [time, batch, channels] input.
            "remove" only sets cells to zero, and is the default for any other.
        against: The class to reach, or one for each sample. By default any other class will do.

    The other arguments are those of `explain`.
    """
    max_flips = whole_number(max_flips, "max_flips")

    def solve(decision: Decision, samples: slice, subject: Subject) -> Counterfactual:
        original, count = decision.inputs, decision.scores.shape[1]
        if count == 1:
            raise InputError("A counterfactual needs two classes or more, and this network has one output.")
        names = names_for(decision, channels, classes)
        goal = None if against is None else indices(against, "against", subject.batch, count, names[1])[samples]
        static = subject.time_axis is None and bool((original == original[0]).all())
        cells = search(decision, goal, max_flips, perturb, static=static)
        inputs = changed(original, by_step(cells, original[:1] if static else original))
        trial = decision.on(inputs)
        new, tied = trial.prediction, (trial.scores == trial.scores.max(1, keepdims=True)).sum(1) > 1
        found = cells.any(1) & (new != decision.prediction if goal is None else new == goal)
        kept = np.where(found, new, decision.prediction)
        inputs[:, ~found] = original[:, ~found]
        flips = found * cells.sum(1)
        return Counterfactual(
            inputs, original, found, flips, decision.prediction, kept, found & tied, decision.at, *names
        )

    def work(subject: Subject) -> Counterfactual:
        parts = [solve(decision, samples, subject) for samples, decision in subject.decisions(at, batch_size)]
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts], int(value.ndim > 1))
            for name, value in vars(parts[0]).items()
            if isinstance(value, np.ndarray)
        }
        return replace(parts[0], **arrays)

    result = on_any(work, model, x, Calling(time_axis, steps, loop, forward_kwargs, seed), readout)
    if not result.found.any():
        goal = "" if against is None else " to the class in against="
        warn(
            f"No decision changed{goal} within {max_flips} changes. Raise max_flips, or for frames try perturb='flip'."
        )
    if result.tied.any():
        warn(
            f"{result.tied.sum()} of {result.found.sum()} counterfactuals only bring about a tie, or silence every "
            "output neuron, and the lowest class then wins. `.tied` says which."
        )
    return result
