"""The Timing: what becomes of a model's decisions when its input is cut short, forgotten or shuffled."""

from dataclasses import dataclass
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

NEARLY_ALL = 0.95
"""The share of decisions that a test must keep, for the part of the input that it takes away to be of no account."""
NOTABLE = 0.03
"""The least change in accuracy that is pointed out."""


@dataclass(frozen=True, eq=False, repr=False)
class Timing:
    """How many steps a model needs, how far back it looks, and whether it uses the timing of its input.

    Attributes:
        table: A DataFrame of `test`, `size`, `kept` and `accuracy`. Under the test "steps" the input ends after `size`
            steps. Under "memory" all but its last `size` steps are zero. Under "shuffle" each channel is shuffled
            within blocks of `size` steps, which keeps its count. `kept` is the share of decisions that are those on
            the whole input, and for a regression the share of the outputs' variance over samples that is kept.
            `accuracy` is NaN without labels and for a regression.
    """

    table: "DataFrame"
    _steps: int
    _samples: int
    _decides: bool
    _result: str  # The accuracy on the whole input in words, or "" without labels.
    _accuracy: float
    _notes: tuple[str, ...]

    def plot(self, **options: Any) -> "Figure":
        """Draw a panel for each test, with the decisions kept and the accuracy against its size.

        Keyword Args:
            ax (list): Where to draw: one Axes for each test in the table.
        """
        from snn_tsa.plots.time_tests import plot_timing

        return plot_timing(self, **options)

    def __repr__(self) -> str:
        verdicts = {"steps": self._on_steps, "memory": self._on_memory, "shuffle": self._on_shuffle}
        sentences = [verdicts[str(test)](rows) for test, rows in self.table.groupby("test", sort=False)]
        title = f"Timing: {_steps(self._steps)}, batch of {self._samples}" + (self._result and f", {self._result}")
        lines = [fill(text, 110, initial_indent="  ", subsequent_indent="    ") for text in (*sentences, *self._notes)]
        return "\n".join([title, *lines])

    def _on_steps(self, rows: "DataFrame") -> str:
        row = _first_that_holds(rows)
        if row["size"] < self._steps:
            text = f"It needs {row['size']} of the {self._steps} steps. Ending there keeps {self._outcome(row)}."
        else:
            text = "It needs every step."
        if (rows["accuracy"] >= self._accuracy + max(NOTABLE, 1.5 / self._samples)).any():
            best = rows.loc[rows["accuracy"].idxmax()]
            text += f" The accuracy is highest after {_steps(best['size'])}, at {best['accuracy']:.0%}."
        return text

    def _on_memory(self, rows: "DataFrame") -> str:
        row, bound = _first_that_holds(rows), "no more than"
        if row["size"] == self._steps:
            row, bound = rows.iloc[-2], "more than"
        return f"It looks back {bound} {_steps(row['size'])}. Without earlier input it keeps {self._outcome(row)}."

    def _on_shuffle(self, rows: "DataFrame") -> str:
        whole, finest = rows.iloc[-1], rows[rows["kept"].cummin() >= NEARLY_ALL]
        evidence = f"shuffling all steps keeps {self._outcome(whole)}."
        if whole["kept"] >= NEARLY_ALL:
            return f"It uses only rates: {evidence}"
        # Decisions that change by chance turn right as often as wrong. This is twice the standard error of that.
        by_chance = 2 * np.sqrt((1 - whole["kept"]) / self._samples)
        loss = self._accuracy - whole["accuracy"]
        if loss < NOTABLE:
            return f"Rates are enough for its accuracy, though the order of steps sways some decisions: {evidence}"
        if loss < by_chance:
            return f"It takes more samples to tell whether it needs timing or only rates: {evidence}"
        harmless = f" Shuffling within {_steps(finest['size'].max())} does little harm." if len(finest) else ""
        if np.isnan(loss):
            advice = " Labels would tell whether it needs that timing." if self._decides else ""
            return f"It is sensitive to timing: {evidence}{harmless}{advice}"
        return f"It uses timing: {evidence}{harmless}"

    def _outcome(self, row: Any) -> str:
        kept = f"{row['kept']:.0%} of the " + ("decisions" if self._decides else "outputs' variance")
        return kept if np.isnan(row["accuracy"]) else f"{kept}, at an accuracy of {row['accuracy']:.0%}"


def _first_that_holds(rows: "DataFrame") -> Any:
    """The row of the smallest size from which on nearly all decisions are kept, or else the last."""
    losing = np.flatnonzero(rows["kept"] < NEARLY_ALL)
    return rows.iloc[min(losing.max(initial=-1) + 1, len(rows) - 1)]


def _steps(count: int) -> str:
    return "1 step" if count == 1 else f"{count} steps"
