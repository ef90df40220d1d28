"""What a method is, and what it gives."""

import sys
from collections.abc import Callable
from inspect import getfullargspec
from typing import NamedTuple

import numpy as np

from snn_tsa.runs.run import Run
from snn_tsa.values.arguments import Keywords
from snn_tsa.values.network.spikes import SpikeRule


class Margin:
    """The number that is explained in each sample of a Run: `value`, which is `(weights * scores).sum(1)`.

    It is the lead of the output `target` over the output `against`. Where those are the same, it is the lead over all
    of the target's rivals.
    """

    def __init__(self, run: Run, target: np.ndarray, against: np.ndarray | None = None) -> None:
        self.target = target
        self.against = target if against is None else against
        self.weights = run.objective.weights(run.scores, target, against)
        self.value = (self.weights * run.scores).sum(1)


class Attribution(NamedTuple):
    """A method's result for one Margin. `values` is [time, batch, ...], and the others are [batch]."""

    values: np.ndarray
    bias_share: np.ndarray | None = None
    residual: np.ndarray | None = None


class LinearForm(NamedTuple):
    """The slopes of one pass back under `rule` times the input, with -1 for a zero if `silences` count."""

    rule: SpikeRule
    silences: bool


class Method(NamedTuple):
    """A method with its traits.

    Attributes:
        contrasts: Whether it explains the margin over rivals, and so takes `against`. If not, it uses only the target.
        maps_input: Whether its map is of the input even with `layer=`.
        caveat: What limits it on a Run and a `layer=`. The result's repr says so.
        lead: How many steps before a window of a stream it reads, given a Run and its options. A method that passes
            back through time needs none, since the state stands for them.
        window_sums: For a form of TSA, the arguments of the one pass that its maps of a stream share.
        linear_form: How its map follows from one pass back, if it does.
    """

    attribute: Callable[..., Attribution]
    contrasts: bool = True
    maps_input: bool = False
    caveat: Callable[[Run, str | None], str | None] = lambda run, layer: None
    lead: Callable[[Run, Keywords], int] = lambda run, options: 0
    window_sums: dict[str, bool] | None = None
    linear_form: LinearForm | None = None

    @property
    def options(self) -> list[str]:
        """The names of the arguments of `explain` that the method takes."""
        own = getfullargspec(self.attribute).kwonlyargs
        return ["against", *own] if self.contrasts else own


def whole_past(run: Run, options: Keywords) -> int:
    """The `lead` of a method that changes the input and runs it again, so that it gives what `explain` gives."""
    return sys.maxsize if run.readout.last_step_only else 0
