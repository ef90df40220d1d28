"""What a method is, and what it gives."""

import sys
from collections.abc import Callable
from inspect import getfullargspec
from typing import Any, NamedTuple

import numpy as np

from snn_tsa.runs.run import Run
from snn_tsa.values.network.spikes import SpikeRule


class Attribution(NamedTuple):
    """A method's result for one batch and one target for each sample.

    `values` is [time, batch, ...]. The others are [batch], as in `Explanation`.
    """

    values: np.ndarray
    margin: np.ndarray | None = None
    bias_share: np.ndarray | None = None
    residual: np.ndarray | None = None

    def where(self, samples: np.ndarray, other: "Attribution") -> "Attribution":
        """This result, with the `samples` in a mask overwritten by those of `other`."""
        for ours, theirs in zip(self, other, strict=True):
            if ours is not None and theirs is not None:
                cells = np.s_[:, samples] if ours.ndim > 1 else samples
                ours[cells] = theirs[cells]
        return self


class LinearForm(NamedTuple):
    """The slopes of one pass back under `rule` times the input, with -1 for a zero if `silences` count."""

    rule: SpikeRule
    silences: bool


class Method(NamedTuple):
    """A method with its traits.

    Attributes:
        maps_input: Whether its map is of the input even with `layer=`.
        caveat: What limits it on a Run and a `layer=`. The result's repr says so.
        lead: How many steps before a window of a stream it reads, given a Run and its options. A method that passes
            back through time needs none, since the state stands for them.
        window_sums: For a form of TSA, the arguments of the one pass that its maps of a stream share.
        linear_form: How its map follows from one pass back, if it does.
    """

    attribute: Callable[..., Attribution]
    maps_input: bool = False
    caveat: Callable[[Run, str | None], str | None] = lambda run, layer: None
    lead: Callable[[Run, dict[str, Any]], int] = lambda run, options: 0
    window_sums: dict[str, bool] | None = None
    linear_form: LinearForm | None = None

    @property
    def options(self) -> list[str]:
        """The names of the keywords that the method takes."""
        return getfullargspec(self.attribute).kwonlyargs


def whole_past(run: Run, options: dict[str, Any]) -> int:
    """The `lead` of a method that changes the input and runs it again, so that it gives what `explain` gives."""
    return sys.maxsize if run.readout.last_step_only else 0


def margin_of(run: Run, target: np.ndarray, against: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The weights on the scores that give the margin, and the margin."""
    weights = run.objective.weights(run.scores, target, against)
    return weights, (weights * run.scores).sum(1)
