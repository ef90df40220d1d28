"""The Checkup: what is wrong with a network, and the figures of its layers."""

from dataclasses import dataclass
from textwrap import fill
from typing import TYPE_CHECKING, Any

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure

QUANTILES = {"lowest": 0.0, "lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75, "highest": 1.0}
"""The columns of `Checkup.layers` that describe the membranes."""


@dataclass(frozen=True, eq=False, repr=False)
class Checkup:
    """What `check` found.

    Attributes:
        findings: A row for each fault, the likeliest root cause first: `kind`, `layer`, `evidence` and `advice`.
        layers: A row for each spiking `layer`. `rate` is the share of its `neurons` that fire in a step, and `unused`
            the share that never do. `lowest`, `lower_quartile`, `median`, `upper_quartile` and `highest` describe its
            membranes, in units in which the threshold is 1. `gradient` is the root mean square of the model's own
            gradient by the weights into the layer, or NaN if that was not measured.
        accuracy: The share of samples that are decided rightly. None without labels, and for a regression.
        notes: What could not be checked, and what was assumed.
    """

    findings: pd.DataFrame
    layers: pd.DataFrame
    accuracy: float | None
    notes: tuple[str, ...] = ()

    def plot(self, **options: Any) -> "Figure":
        """Draw each layer's firing rate, its membranes against the threshold, and the size of its gradient.

        Keyword Args:
            axes (list): Three Axes to draw on.
        """
        from snn_tsa.plots.checkup import plot_checkup

        return plot_checkup(self, **options)

    @property
    def _headline(self) -> str:
        count = len(self.findings)
        found = {0: "no findings", 1: "1 finding"}.get(count, f"{count} findings")
        return f"Checkup: {found}" + ("" if self.accuracy is None else f", accuracy {self.accuracy:.0%}")

    def __repr__(self) -> str:
        lines = [self._headline]
        for number, (kind, layer, *texts) in enumerate(self.findings.to_numpy(), 1):
            lines += [f"{number}. {kind}, in {layer!r}", *map(_indented, texts)]
        formats = {"rate": "{:.3g}", "unused": "{:.0%}", "highest": "{:.3g}", "gradient": "{:.1e}"}
        table = self.layers[["layer", "neurons", *formats]].dropna(axis=1, how="all")
        text = table.to_string(
            index=False,
            header=[name.replace("highest", "peak/threshold") for name in table],
            formatters={name: form.format for name, form in formats.items()},
        )
        return "\n".join([*lines, "", text, *(fill(note, 100) for note in self.notes)])


def _indented(text: str) -> str:
    return fill(text, 100, initial_indent="   ", subsequent_indent="   ")
