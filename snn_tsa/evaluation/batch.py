"""What the measures work on: the settings of a whole evaluation, and one batch of its decisions."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any
from zlib import crc32

import numpy as np

from snn_tsa.evaluation.inputs import InputFormat
from snn_tsa.evaluation.reruns import Reruns
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import Runner
from snn_tsa.values.objectives import Objective

if TYPE_CHECKING:
    from snn_tsa.evaluation.redrawing import Redrawn


@dataclass(frozen=True, eq=False)
class Settings:
    """The checked arguments of `evaluate`.

    `cells` is what the measures change: `x`, or the spikes of the first batch if those of `layer` are changed, or if
    the model draws its own. `pulse` is called during long work, to show that it goes on.
    """

    runner: Runner
    layout: InputFormat
    cells: np.ndarray
    objective: Objective
    layer: str | None
    perturb: str
    labels: np.ndarray | None
    truth: np.ndarray | None
    epsilon: float
    max_ranks: int | None
    seed: int
    redrawn: list["Redrawn"] = field(default_factory=list)
    pulse: Callable[[], Any] = lambda: None

    @property
    def static(self) -> bool:
        return self.layout.time_axis is None and not self.runner.draws and self.layer is None

    @cached_property
    def binary(self) -> bool:
        return bool(((self.cells == 0) | (self.cells == 1)).all())


def no_decision(settings: Settings) -> str | None:
    """The objection of every measure that counts changed decisions."""
    if not settings.objective.decides:
        return "it counts changed decisions, and a regression has none. For a single logit, pass task='classes'"
    return None


def on_a_layer(settings: Settings) -> str | None:
    """The objection of every measure that compares maps of different runs, or holds them against the input."""
    return None if settings.layer is None else "it needs maps of the input, and not of a layer"


@dataclass(frozen=True, eq=False)
class Batch:
    """The decisions for some `samples`. Maps are about `target`, the output that was first predicted.

    `decided` is the decision about it, and `side` is -1 where that is a label which is off.
    """

    settings: Settings
    samples: slice
    run: Run
    target: np.ndarray
    decided: np.ndarray
    side: np.ndarray

    def __len__(self) -> int:
        return len(self.target)

    @cached_property
    def source(self) -> np.ndarray:
        """The input or the layer's spikes, as [time, batch, ...]."""
        return self.run.source(self.settings.layer)

    @cached_property
    def cells(self) -> np.ndarray:
        """`source` as [time, batch, channels]. A static input has one step."""
        source = self.source[:1] if self.settings.static else self.source
        return source.reshape(len(source), len(self), -1)

    @property
    def ends(self) -> np.ndarray:
        """For each sample, how many steps of `cells` can have had an effect."""
        return np.minimum(self.run.at + 1, len(self.cells))

    @cached_property
    def reruns(self) -> Reruns:
        return Reruns(self.run, self.settings.layer, self.cells, self.target, self.settings.pulse)

    def generator(self, purpose: str, sample: int) -> np.random.Generator:
        """Draws that depend on neither the batch nor the method."""
        return np.random.default_rng([self.settings.seed, crc32(purpose.encode()), self.samples.start + sample])

    def shaped(self, cells: np.ndarray) -> np.ndarray:
        """[time, batch, channels] with the channels in their own shape."""
        return cells.reshape(len(cells), *self.source.shape[1:])

    def on(self, cells: np.ndarray) -> "Batch":
        """The same samples, rerun with other input."""
        return replace(self, run=self.run.rerun(np.broadcast_to(self.shaped(cells), self.source.shape)))

    def fitted(self, values: np.ndarray) -> np.ndarray:
        """`values` in the layout of `x`, time first, in the shape of `cells`. A static one holds at every step."""
        return np.broadcast_to(values.reshape(len(values), len(self), -1), self.cells.shape)
