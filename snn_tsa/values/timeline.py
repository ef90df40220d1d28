"""The Timeline: a model's scores and decisions at every step."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from snn_tsa.values.accuracy import accuracy_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Timeline:
    """What a model would have decided if its input had ended at each step.

    Attributes:
        scores: [time, batch, outputs].
        prediction: The class, [time, batch], or -1 while the scores are NaN. For several labels, which are on,
            [time, batch, labels]. None for a regression.
        settled: The first step from which the final decision holds, [batch]. None for a regression.
        task: "classes", "multilabel" or "regression".
        readout: The readout's name.
        classes: Names of the classes or outputs, or None.
        labels: The true classes or values at each step, [time, batch, ...], or None.
    """

    scores: np.ndarray
    prediction: np.ndarray | None
    settled: np.ndarray | None
    task: str
    readout: str
    classes: tuple[str, ...] | None = None
    labels: np.ndarray | None = None

    def plot(self, **options: Any) -> "Figure":
        """Draw one sample's scores over time, with the step at which its decision settled.

        It takes `sample`, `steps`, `start`, `step` and `ax`, as in `Explanation.plot`.
        """
        from snn_tsa.plots.decisions import plot_timeline

        return plot_timeline(self, **options)

    def __repr__(self) -> str:
        steps, batch, outputs = self.scores.shape
        text = f"Timeline, readout {self.readout!r}: {steps} steps, batch of {batch}, {outputs} outputs"
        if self.labels is not None:
            last = None if self.prediction is None else self.prediction[-1]
            text += f"\n  at the last step, {accuracy_text(last, self.labels[-1], self.scores[-1])}"
        if self.settled is None:
            return text
        low, middle, high = np.percentile(self.settled, [0, 50, 100], method="lower")
        return f"{text}\n  settled at step {middle}" + f" (the median; from {low} to {high})" * (batch > 1)
