"""How a pass back treats spikes. Both kinds of Run follow these rules.

A spike has no slope of its own, so it is given one:

- on paths it is its membrane `u` times the gain `s / u`, which keeps every sum exact;
- for a gradient it has the slope of an arctangent, as wide as the threshold or half the layer's typical membrane.
  That half counts for at most `WIDEST` times the sum of the threshold, the mean of the membranes' positive parts,
  and the size of the `NEAREST` membranes to zero.

A gradient takes a reset for a constant, however it is written, and paths follow it.

A layer's typical membrane is the root mean square over its neurons, for one sample at one step.

Two things can make slopes explode, and a pass that is *tamed* bounds both. A gain is at most that of half the typical
membrane. And what comes back around a recurrent loop is scaled down to the size of what comes from the later layers.
On paths, all that these bounds withhold is booked as the residual. The constants were chosen on validation samples.

The functions that take `Any` use arithmetic alone, so they serve torch's tensors and the compiled kernels alike.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

ONE: Any = np.float32(1)  # A Python 1 would widen the kernels' arithmetic to float64.
PI = np.float32(np.pi)
SHARE_OF_TYPICAL = 0.5
WIDEST = 8
"""The bound on an arctangent's width. Without it, a few neurons far below zero would flatten a whole layer's slopes."""
NEAREST = 4
"""How many neurons the bound always reaches. So a small layer's slopes do not rest on one of them."""
FADING = 0.95
"""How much of its bound a loop keeps for each step back in which less comes from the later layers."""


@dataclass(frozen=True, eq=False)
class SpikeRule:
    """The `surrogate` gradient, or paths. `tamed` says which samples are, or holds for all.

    On paths, the layers in `gammas` follow the gamma rule.
    """

    surrogate: bool
    tamed: np.ndarray | bool = False
    gammas: dict[str, float] = field(default_factory=dict)

    @property
    def loop_share(self) -> float:
        """How large what comes around a loop may be, beside what comes from the later layers."""
        return 1.0 if self.surrogate else 0.5

    def for_samples(self, rows: np.ndarray, places: np.ndarray, batch: int) -> "SpikeRule":
        """The rule for another `batch`, in which the samples `rows` have the `places`."""
        if isinstance(self.tamed, bool):
            return self
        tamed = np.zeros(batch, bool)
        tamed[places] = self.tamed[rows]
        return replace(self, tamed=tamed)

    def scales(self, membranes: Any, thresholds: Any, room: Any = None) -> Any:
        """What the gains of a layer's `membranes` [time, batch, ...] go by, in a shape that broadcasts against them.

        That is the arctangent's width, or on paths the least membrane. Untamed, the width is 1 as in snnTorch.
        A result of the membranes' size is written to `room`, if that is given.
        """
        if not np.any(self.tamed):
            return membranes.new_full((), float(self.surrogate))
        steps, batch, *shape = membranes.shape
        cells = membranes.reshape(steps, batch, -1)
        count = cells.shape[2]
        factors = membranes.new_tensor(SHARE_OF_TYPICAL * np.asarray(self.tamed) / np.sqrt(count))
        least = (cells.norm(dim=2) * factors).view(steps, batch, *[1] * len(shape))
        if not self.surrogate:
            return least
        thresholds = thresholds.abs()
        too_wide = least > WIDEST * thresholds.min()
        if too_wide.any():
            rows = cells[too_wide.view(steps, batch)]
            nearest = rows.abs().topk(min(NEAREST, count), largest=False).values[:, -1]
            near = least.masked_scatter(too_wide, rows.clamp_min(0).mean(1) + nearest)
            least = least.minimum(WIDEST * (thresholds + near))
        widths = (membranes.new_empty(membranes.shape) if room is None else room).copy_(least)
        widths.clamp_min_(thresholds)
        return widths if thresholds.all() else widths + (widths == 0)


PATHS, SURROGATE, SNNTORCHS_GRADIENT = SpikeRule(False), SpikeRule(True, True), SpikeRule(True)


def larger(a: Any, b: Any) -> Any:
    return (a > b) * a + (a <= b) * b


def surrogate_gain(membrane: Any, threshold: Any, width: Any) -> Any:
    distance = PI * ((membrane - threshold) / width)
    return ONE / (width * (ONE + distance * distance))


def size_weight(gamma: float) -> float:
    """The `h` for which `z + gamma * z+` is in proportion to `z + h * |z|`."""
    return gamma / (2 + gamma)


def gamma_slopes(current: Any, size: Any, gamma: float) -> tuple[Any, Any]:
    """Write a `current` as `a * current + b * size`, so that its contributions count by the gamma rule. Gives `a, b`.

    `size` is the sum of the sizes of those contributions.
    """
    denominator = abs(current) + size_weight(gamma) * size
    return (abs(current) / denominator).nan_to_num(1), (size_weight(gamma) * current / denominator).nan_to_num(0)


def loop_factor(direct: Any, looped: Any, bound: Any, share: Any) -> tuple[Any, Any]:
    """The factor on what comes around a loop, and its new `bound`, from the norms of one step's slopes.

    The bound starts once something comes around, so that steps after the explained one make no difference.
    """
    bound = larger(share * direct, FADING * bound) * (bound + looped > 0)
    bound = bound + (bound == 0) * looped  # A loop that is the only route sets its own bound.
    return (bound + (looped == 0)) / (larger(bound, looped) + (looped == 0)), bound
