"""Readouts: how the output layer's activity over steps becomes scores.

A named readout is a class here with an entry in `READOUTS`. It needs a `name`, its `weights` on the steps, the
`scores` that those give, and their `sliding` form for streams.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from snn_tsa.errors import InputError
from snn_tsa.values.network import Network, Scaling

FUNCTION = "function"
"""Stands for the user's own function where only a name can be kept."""

CHANCES = "probabilities"
"""Stands in place of a final squash where the scores are sums or means of probabilities."""

NOT_TO_BE_REACHED = 100
"""A threshold from which a layer is taken for an integrator that is not meant to fire."""


@dataclass(frozen=True)
class Activity:
    """What a readout reads: the output layer's [time, batch, n] activity, from step `first` to each sample's `at`.

    A head has no `spikes`. `offset` is the Network's `score_offset`. For a named readout, `first` may have a step for
    each sample.
    """

    spikes: np.ndarray | None
    membranes: np.ndarray
    at: np.ndarray
    offset: np.ndarray | None = None
    first: Any = 0

    @cached_property
    def span(self) -> np.ndarray:
        """Which steps [time, batch, 1] are read."""
        steps = len(self.membranes)
        return covered(steps, self.at) & ~covered(steps, self.first - 1)


class Slopes(NamedTuple):
    """A weighted sum of scores, written as `<spikes, s> + <membranes, m> + constant`. None stands for zeros."""

    spikes: np.ndarray | None
    membranes: np.ndarray | None
    constant: np.ndarray | float = 0.0


class Readout(ABC):
    """A rule that gives scores [batch, outputs] for an Activity."""

    name: str
    words = ("the readout of", "the readout of")
    """What it reads of a layer, and of a head."""
    of_spikes = False
    """Whether it reads spikes, in a layer that has them."""
    one_step = False
    """Whether each score comes from a single step, which `step_read` then gives."""
    last_step_only = False
    """Whether no step but `at` can matter."""

    @abstractmethod
    def scores(self, activity: Activity) -> np.ndarray: ...

    @abstractmethod
    def slopes(self, activity: Activity, weights: np.ndarray, *, surrogate: bool) -> Slopes:
        """`(weights * scores).sum(1)` as a linear form: exact on paths, or with the slopes that a gradient takes."""

    def step_read(self, activity: Activity) -> np.ndarray:
        """The last step [batch, n] that has a part in each score."""
        return np.broadcast_to(activity.at[:, None], activity.membranes.shape[1:])

    def spread(self, activity: Activity, weights: np.ndarray) -> np.ndarray:
        """How `weights` on the scores fall on the output neurons [batch, n], whatever the step."""
        return weights

    def reads_spikes(self, activity: Activity) -> bool:
        return self.of_spikes and activity.spikes is not None

    def describe(self, layer: str, activity: Activity) -> str:
        """What is read, in words."""
        return f"{self.words[activity.spikes is None]} {layer!r}".replace("'<output>'", "the model's head")


class NamedReadout(Readout):
    """A weighted sum over steps of the layer's spikes or of its membranes, with one score for each neuron."""

    @abstractmethod
    def weights(self, activity: Activity, surrogate: bool) -> np.ndarray:
        """The weight of each step of the `signal`, on paths or for a gradient. They broadcast against the signal."""

    @abstractmethod
    def sliding(self, signal: np.ndarray, window: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The scores of the window that ends at each step of `signal` [time, n], and the step that gave each.

        The first windows are cut off at step 0. The steps are None where they are the windows' last. If the window
        covers all steps, the signal may have a batch axis too.
        """

    def running(self, signal: np.ndarray) -> np.ndarray:
        """The scores [time, batch, n] over steps 0 to each step of `signal`."""
        return self.sliding(signal, len(signal))[0]

    def signal(self, activity: Activity) -> Any:
        """The spikes or the membranes."""
        return activity.spikes if self.reads_spikes(activity) else activity.membranes

    def offset(self, activity: Activity) -> np.ndarray | int:
        """What is added to the scores once. Only a count has that."""
        return activity.offset if isinstance(self, Count) and activity.offset is not None else 0

    def slopes(self, activity: Activity, weights: np.ndarray, *, surrogate: bool) -> Slopes:
        slopes = weights * self.weights(activity, surrogate)
        constant = (weights * self.offset(activity)).sum(1)
        return Slopes(slopes, None, constant) if self.reads_spikes(activity) else Slopes(None, slopes, constant)


class Count(NamedReadout):
    """The number of spikes. For a head, the sum of its output."""

    name = "count"
    of_spikes = True
    words = ("the spike counts of", "the summed output of")

    def weights(self, activity: Activity, surrogate: bool) -> np.ndarray:
        return activity.span

    def scores(self, activity: Activity) -> np.ndarray:
        signal = self.signal(activity)
        return signal.sum(0, where=activity.span, dtype=float).astype(signal.dtype) + self.offset(activity)

    def sliding(self, signal: np.ndarray, window: int) -> tuple[np.ndarray, None]:
        return _window_sums(signal, window).astype(signal.dtype), None


class ChannelCounts(Readout):
    """The number of spikes in each of a convolutional layer's `channels`."""

    name = Count.name

    def __init__(self, channels: int) -> None:
        self.channels = channels

    def scores(self, activity: Activity) -> np.ndarray:
        return COUNT.scores(activity).reshape(len(activity.at), self.channels, -1).sum(2)

    def slopes(self, activity: Activity, weights: np.ndarray, *, surrogate: bool) -> Slopes:
        return COUNT.slopes(activity, self.spread(activity, weights), surrogate=surrogate)

    def spread(self, activity: Activity, weights: np.ndarray) -> np.ndarray:
        return weights.repeat(activity.membranes.shape[2] // self.channels, 1)


class Mean(NamedReadout):
    """The mean of the membrane."""

    name = "mean"
    words = ("the mean membranes of", "the mean output of")

    def weights(self, activity: Activity, surrogate: bool) -> np.ndarray:
        return activity.span / activity.span.sum(0)

    def scores(self, activity: Activity) -> np.ndarray:
        return activity.membranes.mean(0, where=activity.span, dtype=float).astype(activity.membranes.dtype)

    def sliding(self, signal: np.ndarray, window: int) -> tuple[np.ndarray, None]:
        steps = np.minimum(_steps(signal) + 1, window)
        return (_window_sums(signal, window) / steps).astype(signal.dtype), None


class Membrane(NamedReadout):
    """The membrane at step `at`."""

    name = "membrane"
    one_step = last_step_only = True
    words = ("the last membranes of", "the last output of")

    def weights(self, activity: Activity, surrogate: bool) -> np.ndarray:
        return _steps(activity.membranes) == self.step_read(activity)

    def scores(self, activity: Activity) -> np.ndarray:
        return np.take_along_axis(activity.membranes, self.step_read(activity)[None], 0)[0]

    def sliding(self, signal: np.ndarray, window: int) -> tuple[np.ndarray, np.ndarray | None]:
        return signal, None


class Returned(Membrane):
    """The scores that a model computes in a way of its own. They are all the activity that there is to read."""

    name = "returned"
    one_step = last_step_only = False
    words = ("the scores of", "the scores of")


class Max(Membrane):
    """The largest membrane. Of equal ones, the earliest counts."""

    name = "max"
    last_step_only = False
    words = ("the largest membranes of", "the largest output of")

    def step_read(self, activity: Activity) -> np.ndarray:
        return np.where(activity.span, activity.membranes, -np.inf).argmax(0)

    def running(self, signal: np.ndarray) -> np.ndarray:
        return np.maximum.accumulate(signal)

    def sliding(self, signal: np.ndarray, window: int) -> tuple[np.ndarray, np.ndarray]:
        from scipy.ndimage import minimum_filter1d

        order = np.argsort(-signal, 0, kind="stable")
        best = minimum_filter1d(order.argsort(0), window, 0, mode="nearest", origin=(window - 1) // 2)
        steps = np.take_along_axis(order, best, 0)
        return np.take_along_axis(signal, steps, 0), steps


class FirstSpike(NamedReadout):
    """`at + 1` minus the step of the first spike, or 0 without one."""

    name = "first-spike"
    of_spikes = one_step = True
    words = ("the first spikes of", "the first spikes of")

    def signal(self, activity: Activity) -> np.ndarray:
        if activity.spikes is None:
            raise InputError("The output is a Linear head, which has no spikes, so 'first-spike' cannot read it.")
        return activity.spikes

    def step_read(self, activity: Activity) -> np.ndarray:
        return np.minimum(_first_spike(self.signal(activity), activity), activity.at[:, None])

    def scores(self, activity: Activity) -> np.ndarray:
        signal = self.signal(activity)
        return (activity.at[:, None] + 1 - _first_spike(signal, activity)).astype(signal.dtype)

    def weights(self, activity: Activity, surrogate: bool) -> np.ndarray:
        """On paths the first spike carries the whole score.

        A gradient takes what one spike more before the first would gain, and what the first gains over the second.
        """
        signal = self.signal(activity)
        steps = _steps(signal)
        first = _first_spike(signal, activity)
        is_first = (steps == first) & activity.span
        if surrogate:
            second = _first_spike(signal * ~is_first, activity)
            gains = np.where(is_first, second - first, first - steps).clip(0) * activity.span
        else:
            gains = is_first * self.scores(activity)
        return gains / signal.prod(0, where=is_first)

    def sliding(self, signal: np.ndarray, window: int) -> tuple[np.ndarray, np.ndarray]:
        now = _steps(signal)
        upcoming = np.minimum.accumulate(np.where(signal != 0, now, len(signal))[::-1])[::-1]
        first = upcoming[np.maximum(now.ravel() - window + 1, 0)]
        return np.maximum(now + 1 - first, 0).astype(signal.dtype), np.minimum(first, now)


def _first_spike(signal: np.ndarray, activity: Activity) -> np.ndarray:
    """The step [batch, n] of each neuron's first spike in the span, or `at + 1` if it has none."""
    fired = (signal != 0) & activity.span
    return np.where(fired.any(0), fired.argmax(0), activity.at[:, None] + 1)


MEMBRANE = Membrane()
COUNT = Count()
MEAN = Mean()
MAX = Max()
FIRST_SPIKE = FirstSpike()
RETURNED = Returned()
READOUTS: dict[str, NamedReadout] = {readout.name: readout for readout in (MEMBRANE, COUNT, MEAN, MAX, FIRST_SPIKE)}


def readout_of(network: Network) -> NamedReadout:
    """The readout that a Network names."""
    if network.readout not in READOUTS:
        raise InputError("This network was traced with a readout function, which it cannot keep. Pass readout=.")
    return READOUTS[network.readout]


def reads_spikes(network: Network, layer: str) -> bool:
    """Whether the Network's own readout is known to read the spikes of `layer`."""
    spiking_output = layer == network.output and network.layers[layer].has_spikes
    return spiking_output and READOUTS.get(network.readout, RETURNED).of_spikes


def rescaled(scaling: Scaling, old: str, new: object, has_spikes: bool) -> Scaling:
    """What is left of the `scaling` of the readout named `old` when the same layer is read by `new`."""
    if new in ("auto", old):
        return scaling
    same_signal = new in READOUTS and old in READOUTS and READOUTS[str(new)].of_spikes == READOUTS[old].of_spikes
    factor = scaling.factor if same_signal or not has_spikes else 1.0
    return Scaling(factor, squash=scaling.squash if isinstance(new, str) else None)


def covered(steps: int, at: np.ndarray) -> np.ndarray:
    """Which steps [time, batch, 1] lie at or before `at`."""
    return (np.arange(steps)[:, None] <= at)[..., None]


def _steps(signal: np.ndarray) -> np.ndarray:
    """The number of each step, in a shape that broadcasts against `signal`."""
    return np.arange(len(signal)).reshape(-1, *[1] * (signal.ndim - 1))


def _window_sums(signal: np.ndarray, window: int) -> np.ndarray:
    """The sum of the window that ends at each step.

    A window is one block's end and the next one's start. Subtracting running sums would lose small values.
    """
    if window >= len(signal):
        return signal.cumsum(0, dtype=float)
    blocks = np.pad(signal, [(0, -len(signal) % window), (0, 0)]).reshape(-1, window, signal.shape[1])
    sums = blocks.cumsum(1, dtype=float)
    sums[1:, :-1] += blocks[:-1, :0:-1].cumsum(1, dtype=float)[:, ::-1]
    return sums.reshape(-1, signal.shape[1])[: len(signal)]
