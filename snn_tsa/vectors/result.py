"""What `explanation_vectors` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from snn_tsa.values.tables import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Landscape(NamedTuple):
    """For the plot, `quantity` over a grid of two features."""

    x: np.ndarray
    y: np.ndarray
    heights: np.ndarray
    quantity: str


@dataclass(frozen=True, eq=False, repr=False)
class ExplanationVectors:
    """For each point, the direction in which `quantity` rises fastest.

    Attributes:
        vectors: The gradient, [n, p].
        points: [n, p]. For a spiking network, each channel's firing rate in spikes a step.
        prediction: The model's own label or value, [n].
        quantity: What the vectors are the gradient of, in words.
        features: The names of the p features, or None.
        sigma: The width of the mimic's windows, or None without a mimic.
        agreement: How often the mimic gives the model's label on held-out reference points, or None.
        directions: Where the vector is zero, the Hessian's leading unit eigenvectors, [n, min(p, 3), p]. Else zero.
        curvatures: Their eigenvalues, [n, min(p, 3)]. If positive, `quantity` rises both ways along that direction.
    """

    vectors: np.ndarray
    points: np.ndarray
    prediction: np.ndarray
    quantity: str
    features: tuple[Any, ...] | None
    sigma: float | None
    agreement: float | None
    directions: np.ndarray
    curvatures: np.ndarray
    _index: pd.Index | None = None
    _landscape: Landscape | None = None
    _regression: bool = False
    _positive_class: Any = None
    _from_logits: bool = False

    @property
    def flat(self) -> np.ndarray:
        """Where there is neither a vector nor a direction, [n]."""
        return np.asarray(~(self.vectors.any(1) | self.curvatures.any(1)))

    def to_frame(self) -> pd.DataFrame:
        """The vectors, with the rows and columns of the points."""
        return Table(self.vectors, index=self._index, columns=self.features, copy=True)

    def plot(self, **options: Any) -> "Figure":
        """Draw four panels for two features. For any other number, draw each predicted class's mean vector as bars.

        Keyword Args:
            sample (int): Draw this one point's vector as bars.
            ax (Axes | list): Where to draw: one Axes for each panel.
        """
        from snn_tsa.plots.vectors import plot_vectors

        return plot_vectors(self, **options)

    def __repr__(self) -> str:
        lines = [f"Explanation vectors of the shape {self.vectors.shape}: the gradient of {self.quantity}"]
        if self._from_logits:
            lines.append("the model's outputs were read as the logits of classes")
        if self.sigma is not None:
            lines.append(f"through a mimic with sigma {self.sigma:.3g}, which agrees on {self.agreement:.0%}")
        if zero := np.sum(~self.vectors.any(1)):
            lines.append(f"zero at {zero:,} of the points: see .directions and .flat")
        return "\n  ".join(lines)
