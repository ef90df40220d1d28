"""What the measures work on: the settings of a whole evaluation, and one batch of its decisions."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any
from zlib import crc32

import numpy as np

from snn_tsa.evaluation.inputs import Layout
from snn_tsa.evaluation.reruns import Reruns
from snn_tsa.runs.decision import Decision

if TYPE_CHECKING:
    from snn_tsa.evaluation.redrawing import Redrawn


@dataclass(frozen=True, eq=False)
class Study:
    """The checked arguments of `evaluate`.

    `draws` says that the model draws its spikes inside forward, so that the cells are those spikes and not `x`.
    `cells` is then those of the first batch only. `pulse` is called during long work, to show that it goes on.
    """

    model: Any
    layout: Layout
    cells: np.ndarray
    draws: bool
    class_count: int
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
        return self.layout.time_axis is None and not self.draws

    @cached_property
    def binary(self) -> bool:
        return bool(((self.cells == 0) | (self.cells == 1)).all())


def one_output(study: Study) -> str | None:
    """The objection of every measure that counts changed decisions."""
    if study.class_count == 1:
        return "it counts changed decisions, and a single output gives no classes. A readout= function can make two"
    return None


@dataclass(frozen=True, eq=False)
class Trial:
    """The decisions for some `samples` of a study. Maps are about `target`, the class first predicted."""

    study: Study
    samples: slice
    decision: Decision
    target: np.ndarray

    def __len__(self) -> int:
        return len(self.target)

    @cached_property
    def cells(self) -> np.ndarray:
        """The input as [time, batch, channels]. A static input has one step."""
        inputs = self.decision.inputs[:1] if self.study.static else self.decision.inputs
        return inputs.reshape(len(inputs), len(self), -1)

    @property
    def ends(self) -> np.ndarray:
        """For each sample, how many steps of `cells` can have had an effect."""
        return np.minimum(self.decision.at + 1, len(self.cells))

    @cached_property
    def reruns(self) -> Reruns:
        return Reruns(self.decision, self.cells, self.study.pulse)

    def generator(self, purpose: str, sample: int) -> np.random.Generator:
        """Draws that depend on neither the batch nor the method."""
        return np.random.default_rng([self.study.seed, crc32(purpose.encode()), self.samples.start + sample])

    def shaped(self, cells: np.ndarray) -> np.ndarray:
        """[time, batch, channels] with the channels in their own shape."""
        return cells.reshape(len(cells), *self.decision.inputs.shape[1:])

    def on(self, cells: np.ndarray) -> "Trial":
        """The same samples, rerun with other cells."""
        inputs = np.broadcast_to(self.shaped(cells), self.decision.inputs.shape)
        return replace(self, decision=self.decision.on(inputs))

    def fitted(self, values: np.ndarray) -> np.ndarray:
        """`values` in the layout of `x`, time first, in the shape of `cells`. A static one holds at every step."""
        return np.broadcast_to(values.reshape(len(values), len(self), -1), self.cells.shape)
