"""The Counterfactual: inputs that differ little from the given ones, and that the model decides otherwise."""

from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from snn_tsa.values.accuracy import accuracy_text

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
        prediction: The class chosen for `original`, [batch]. For several labels, which are on, [batch, labels].
        new_prediction: The same for `inputs`.
        margin: How far the original decision is ahead of the next best for `original`, [batch].
        new_margin: The same for `inputs`. It is negative where a counterfactual was found.
        at: The step of the decision, [batch].
        channels: Names of the input channels, or None.
        classes: Names of the classes, or None.
        labels: The true classes, if they were given.
    """

    inputs: np.ndarray
    original: np.ndarray
    found: np.ndarray
    flips: np.ndarray
    prediction: np.ndarray
    new_prediction: np.ndarray
    margin: np.ndarray
    new_margin: np.ndarray
    at: np.ndarray
    channels: tuple[str, ...] | None = None
    classes: tuple[str, ...] | None = None
    labels: np.ndarray | None = None

    @property
    def tied(self) -> np.ndarray:
        """Whether the decision for `inputs` rests on a tie, [batch]. That is never so where one was `found`."""
        return self.new_margin == 0

    def plot(self, **options: Any) -> "Figure":
        """Draw one sample's input, with the added spikes in red and the removed ones in blue.

        It takes `sample`, `steps`, `start`, `step`, `shape` and `ax`, as in `Explanation.plot`.
        """
        from snn_tsa.plots.changes import plot_counterfactual

        return plot_counterfactual(self, **options)

    def save(self, path: str | PathLike[str]) -> None:
        """Write an HDF5 file that `snn_tsa.load` opens."""
        from snn_tsa.saving import save

        save(self, path)

    def __repr__(self) -> str:
        lines = [f"Counterfactual: found for {self.found.sum()} of {len(self.found)} samples"]
        if self.labels is not None:
            lines.append(f"on the original input, {accuracy_text(self.prediction, self.labels)}")
        lines += [f"sample {sample}: {outcome(self, sample)}" for sample in range(min(5, len(self.found)))]
        return "\n  ".join(lines + [f"and {len(self.found) - 5} more"] * (len(self.found) > 5))


def outcome(c: Counterfactual, sample: int) -> str:
    """One sample's result in words."""

    def name(decision: np.ndarray) -> str:
        kind, chosen = ("label", np.flatnonzero(decision)) if decision.ndim else ("class", [decision])
        return " and ".join(c.classes[k] if c.classes else f"{kind} {k}" for k in chosen) or "no label"

    old, new = name(c.prediction[sample]), name(c.new_prediction[sample])
    if not c.found[sample]:  # With against=, other changes may well overturn the decision.
        return f"nothing was found, so the decision stays {old}"
    changes = f"{c.flips[sample]} {'change turns' if c.flips[sample] == 1 else 'changes turn'}"
    return f"{changes} {old} into {new}"
