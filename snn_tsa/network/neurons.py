"""A neuron's update rule, as data."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

NEVER = 1e30
"""A threshold that is never reached. An infinite one would give `0 * inf` in the rule."""


class Reset(NamedTuple):
    """Which terms of the rule in `Neuron` are switched on. Each is 0 or 1."""

    subtract: float
    clear_old: float
    clear_new: float
    subtract_now: float
    clear_now: float


@dataclass(frozen=True, eq=False)
class Neuron:
    """The rule that takes a layer from membrane `U` to membrane `V`, given the input current `x`.

        r = U > threshold
        I = alpha I + gain x
        u = (beta (1 - clear_old r) U + I - subtract r threshold) (1 - clear_new r)
        s = u > threshold
        V = u - (s - r) (subtract_now threshold + clear_now u)

    The layer sends `spike_size * s`. With `levels`, `u` and `I` are rounded to the nearest level.
    Parameters broadcast against the layer's shape. `kind` is only a label.
    """

    kind: str
    beta: np.ndarray
    threshold: np.ndarray
    alpha: np.ndarray = field(default_factory=lambda: np.zeros(()))
    gain: np.ndarray = field(default_factory=lambda: np.ones(()))
    spike_size: np.ndarray = field(default_factory=lambda: np.ones(()))
    reset: Literal["none", "subtract", "zero-old", "zero-new"] = "none"
    instant_reset: Literal["none", "subtract", "zero"] = "none"
    levels: np.ndarray | None = None

    @property
    def terms(self) -> Reset:
        return Reset(
            subtract=float(self.reset == "subtract"),
            clear_old=float(self.reset == "zero-old"),
            clear_new=float(self.reset == "zero-new"),
            subtract_now=float(self.instant_reset == "subtract"),
            clear_now=float(self.instant_reset == "zero"),
        )

    def __str__(self) -> str:
        shown = {"alpha": self.alpha} if np.any(self.alpha) else {}
        shown |= {"beta": self.beta, "threshold": self.threshold}
        parts = [f"{name}={_span(value)}" for name, value in shown.items()]
        parts.append(f"reset={self.reset.partition('-')[0]}")
        if self.instant_reset != "none":
            parts.append("reset_delay=False")
        return f"{self.kind}({', '.join(parts)})"


@dataclass(frozen=True, eq=False)
class State:
    """A layer's state between two steps. Each part is [batch, ...]; a batch of 1 stands for every sample.

    `membrane` and `current` are `U` and `I` of the rule. `drive` is input that is still under way on
    delayed connections: it adds to the next step's input current, on top of what silent sources would give.
    """

    membrane: np.ndarray
    current: np.ndarray
    drive: np.ndarray

    def __getitem__(self, samples: slice | np.ndarray) -> "State":
        return State(*(part if len(part) == 1 else part[samples] for part in self.parts))

    @property
    def parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.membrane, self.current, self.drive

    @property
    def at_rest(self) -> bool:
        return not any(part.any() for part in self.parts)


def _span(values: np.ndarray) -> str:
    low, high = f"{np.min(values):.3g}", f"{np.max(values):.3g}"
    return low if low == high else f"{low}..{high}"
