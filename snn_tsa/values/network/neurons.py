"""A neuron's update rule, as data. `engine/cells.py` follows it forward, and `engine/adjoints.py` back."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

import numpy as np

NEVER = 1e30
"""A threshold that is never reached. An infinite one would give `0 * inf` in the rule."""

PORTABLE = "kind alpha beta gain threshold inclusive spike_size reset instant_reset levels".split()
"""The fields of a Neuron that the exporters to NIR and Lava account for."""

_WORDS = {
    "drop": "reset potential where membranes are read",
    "most_spikes": "several spikes in a step",
    "rounds": "rounded count of spikes",
    "lowest": "lower bound on the membrane",
    "dynamics": "further state, such as an adaptation or a resonance",
}


class Parameters(NamedTuple):
    """The fields of `Neuron` that the engine hands to the rule, with a value for each neuron."""

    alpha: Any
    beta: Any
    gain: Any
    threshold: Any
    spike_size: Any
    drop: Any


class Reset(NamedTuple):
    """Which terms of the rule in `Neuron` are switched on. In the rule, each counts as 0 or 1."""

    subtract: bool
    clear_old: bool
    clear_new: bool
    subtract_now: bool
    clear_now: bool


@dataclass(frozen=True, eq=False)
class Neuron:
    """The rule that takes a layer from membrane `U` to membrane `V`, given the input current `x`.

        r = U > threshold
        I = alpha I + gain x
        u = (beta (1 - clear_old r) U + I - subtract r drop) (1 - clear_new r)
        s = u > threshold
        V = u - (s - r) (subtract_now threshold + clear_now u)

    The layer sends `spike_size * s`. With `levels`, `u` and `I` are rounded to the nearest level.
    Parameters broadcast against the layer's shape. `kind` is only a label.

    Attributes:
        drop: What the spike that was sent takes from the next membrane. Without one, the neuron compares `U` anew, as
            snnTorch's do, and subtracts its threshold. A reset that comes before the decay has the drop
            `beta * threshold`, or `-beta * reset potential`.
        inclusive: Whether reaching the threshold is enough.
        most_spikes: Above 1, `s` and `r` count how often the threshold fits into the membrane, up to this number.
        rounds: Whether that count is rounded to the nearest number, and not down.
        lowest: A value to which `U` is raised before it decays.
        dynamics: For a neuron with further states, [2, n, n + 2, *shape], which replaces the rule above. Its `n`
            states `z` begin with the membrane and end with the threshold, and follow `z = dynamics[r] @ (z, x, 1)`.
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
    drop: np.ndarray | None = None
    inclusive: bool = False
    most_spikes: float = 1
    rounds: bool = False
    lowest: np.ndarray | None = None
    dynamics: np.ndarray | None = None

    def parameters(self, dtype: str) -> Parameters:
        """To reach a threshold is to exceed the number just below it."""
        threshold = np.asarray(self.threshold, dtype)
        below = np.nextafter(threshold, np.array(-np.inf, dtype)) if self.inclusive and not self.counts else threshold
        drop = threshold if self.drop is None else self.drop
        return Parameters(self.alpha, self.beta, self.gain, below, self.spike_size, drop)

    @property
    def counts(self) -> bool:
        return self.most_spikes > 1 or self.rounds

    @property
    def is_usual(self) -> bool:
        """Whether it sends single spikes, and neither rounds nor bounds its membrane."""
        return self.levels is None and self.lowest is None and not self.counts

    @property
    def terms(self) -> Reset:
        return Reset(
            subtract=self.reset == "subtract" or self.drop is not None,
            clear_old=self.reset == "zero-old",
            clear_new=self.reset == "zero-new",
            subtract_now=self.instant_reset == "subtract",
            clear_now=self.instant_reset == "zero",
        )

    def unportable(self) -> list[str]:
        """Words for the fields in use that neither NIR nor Lava can follow. Their exporters refuse those."""
        known = (*PORTABLE, "drop") if self.reset == "subtract" else PORTABLE
        others = (f for f in fields(self) if f.name not in known)
        return [_WORDS.get(f.name, f.name) for f in others if np.any(getattr(self, f.name) != f.default)]

    def __str__(self) -> str:
        shown: dict[str, Any] = {"alpha": self.alpha} if np.any(self.alpha) else {}
        shown |= {"beta": self.beta, "threshold": self.threshold, "drop": self.drop, "lowest": self.lowest}
        parts = [f"{name}={_span(value)}" for name, value in shown.items() if value is not None]
        parts.append(f"reset={self.reset.partition('-')[0]}" if self.dynamics is None else "with further states")
        if self.counts:
            parts.append(f"most_spikes={self.most_spikes:g}")
        if self.instant_reset != "none":
            parts.append("reset_delay=False")
        return f"{self.kind}({', '.join(parts)})"


@dataclass(frozen=True, eq=False)
class State:
    """A layer's state between two steps. Each part is [batch, ...]; a batch of 1 stands for every sample.

    `membrane` and `current` are `U` and `I` of the rule. `drive` is input that is still under way on
    delayed connections: it adds to the next step's input current, on top of what silent sources would give. With
    longer delays, `later` [batch, steps, ...] is the same for the steps after that. Of a neuron with `dynamics`,
    `current` is [batch, n - 1, ...], and holds the states after the membrane.
    """

    membrane: np.ndarray
    current: np.ndarray
    drive: np.ndarray
    later: np.ndarray | None = None

    def __getitem__(self, samples: slice | np.ndarray) -> "State":
        return State(*(part if len(part) == 1 else part[samples] for part in self.parts))

    @property
    def parts(self) -> tuple[np.ndarray, ...]:
        return tuple(part for part in vars(self).values() if part is not None)

    @property
    def under_way(self) -> list[np.ndarray]:
        """The input that is under way, for each of the next steps."""
        return [self.drive, *([] if self.later is None else self.later.swapaxes(0, 1))]

    @property
    def at_rest(self) -> bool:
        return not any(part.any() for part in self.parts)


def _span(values: np.ndarray) -> str:
    low = f"{np.min(values):.3g}"
    high = f"{np.max(values):.3g}"
    return low if low == high else f"{low}..{high}"
