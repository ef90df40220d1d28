"""The Run: a batch of decisions, and all that a method may ask of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from snn_tsa.engine.tensors import Device, LayerTensors
from snn_tsa.errors import InputError, check_choice
from snn_tsa.values.arguments import by_cell, channels_in
from snn_tsa.values.network import INPUT, Network, Scaling
from snn_tsa.values.network.graph import ByLayer
from snn_tsa.values.network.operations import Shape
from snn_tsa.values.network.spikes import SpikeRule
from snn_tsa.values.objectives import Objective, objective_for
from snn_tsa.values.readouts import COUNT, Activity, ChannelCounts, NamedReadout, Readout, Slopes
from snn_tsa.values.recording import Recording

DEEP = 4
"""The convolutional layers from which a network is deep."""
COUNTED_STEPS = 16
"""The steps from which mean rates describe the run on a static input."""


class NoDecisionYet(InputError):
    """The model has no scores at an earlier step."""


class PassBack(NamedTuple):
    """The slopes [time, batch, ...] of a margin by the input. On paths also the shares [batch] that no input has."""

    slopes: np.ndarray
    bias_share: np.ndarray
    residual: np.ndarray


class Link(NamedTuple):
    """A connection into a layer, within one step. `back` takes relevance from the layer's input to what was sent.

    `arriving` is the spikes of `source` as they arrive, `delay` steps after they were sent. It is None for a membrane.
    `back` is given the spikes too if it need only be right where there are any.
    """

    source: str
    arriving: Tensor | None
    delay: int
    back: Callable[[Tensor, Tensor | None], Tensor]


class Rates(NamedTuple):
    """The mean activity over all steps of a static input, for some `rows` of a Run. Its own samples `taken` are those.

    Attributes:
        means: The mean input, and the mean spikes of each layer, as [batch, ...].
        into: Gives a layer's or a head's current from such means, and the summed size of its contributions, under
            autograd. It gives None if that is not the true mean current.
    """

    rows: np.ndarray
    taken: np.ndarray
    means: LayerTensors
    into: Callable[[str, LayerTensors], tuple[Tensor, Tensor] | None]


@dataclass(frozen=True, eq=False, kw_only=True)
class Run(ABC):
    """What a model decided for each sample of a batch, at that sample's step in `at`.

    Attributes:
        first: The first step that the readout covers, as in an Activity.
        neurons_of: The hidden layer whose spike counts are read in place of the output, or None.
        passes: Where a Run that is explained at every hidden layer keeps its passes back. Any other has None.
    """

    readout: Readout
    at: np.ndarray
    task: str = "auto"
    scaling: Scaling = field(default_factory=Scaling)
    device: Device = "cpu"
    first: Any = 0
    neurons_of: str | None = None
    passes: dict[Any, Any] | None = None

    @property
    @abstractmethod
    def inputs(self) -> np.ndarray:
        """[time, batch, ...]. A static input to a model that loops over it by its own operations has one step."""

    @property
    @abstractmethod
    def steps(self) -> int: ...

    @property
    @abstractmethod
    def activity(self) -> Activity:
        """What the readout reads."""

    @property
    def network(self) -> Network | None:
        return None

    @property
    @abstractmethod
    def layers(self) -> Mapping[str, Shape]:
        """The shape of each spiking layer, in signal order."""

    @property
    @abstractmethod
    def shapes(self) -> Mapping[str, Shape]:
        """The same, with the heads and sums that have no neurons."""

    @property
    @abstractmethod
    def output(self) -> str:
        """The name of the layer or head that is read."""

    @property
    @abstractmethod
    def fired(self) -> dict[str, bool]:
        """For each hidden layer that passes spikes on, whether it sent any."""

    @property
    @abstractmethod
    def recurrent(self) -> bool: ...

    @property
    @abstractmethod
    def capacity(self) -> int:
        """How many steps of all samples together a rerun should have at most."""

    @property
    def without_paths(self) -> str | None:
        """Why path attribution cannot be done, if it cannot."""
        return None

    @property
    def without_links(self) -> str | None:
        """Why TSA and SAM cannot be done, if they cannot."""
        return None

    @property
    def delay(self) -> int:
        """How many steps before its own first step a Run must begin, so that it sees what is still under way."""
        return 0

    @property
    def weights(self) -> list[np.ndarray]:
        """The learned weights, where `with_weights` can replace them."""
        return []

    def with_weights(self, weights: Sequence[np.ndarray]) -> "Run":
        """This Run, but with other `weights` in its reruns."""
        return self

    @abstractmethod
    def spikes(self, layer: str) -> np.ndarray:
        """[time, batch, ...]."""

    @abstractmethod
    def excess(self, layer: str) -> tuple[np.ndarray, float]:
        """A layer's membranes less their thresholds, [time, batch, ...], and the mean size of those thresholds."""

    @abstractmethod
    def recording(self) -> Recording: ...

    @abstractmethod
    def back(self, slopes: Slopes, rule: SpikeRule, layer: str | None = None, *, silences: bool = True) -> PassBack:
        """Carry `slopes` from the activity back to the input, or to the spikes of `layer`.

        Without `silences`, the result on paths need only be right where there are spikes.
        """

    @abstractmethod
    def back_to_layers(self, slopes: Slopes, rule: SpikeRule) -> ByLayer:
        """The slopes of `back` for several hidden layers from one pass, if the network has no loops."""

    def shared_back(self, slopes: Slopes, rule: SpikeRule, layer: str | None, *, silences: bool = True) -> PassBack:
        """`back`. A Run that keeps its `passes` makes one for all layers, and then gives only the slopes.

        A pass that tames only some samples is not shared, since those differ from layer to layer.
        """
        if self.passes is not None and not self.recurrent and isinstance(rule.tamed, bool):
            found = self.kept_pass("layers", slopes, partial(self.back_to_layers, slopes, rule))
            if layer in found:
                return PassBack(found[layer].copy(), *np.zeros((2, len(self.at))))
        return self.back(slopes, rule, layer, silences=silences)

    def unexplained(self, slopes: Slopes, found: np.ndarray, layer: str | None) -> np.ndarray:
        """What is left of each sample's margin, once the source has its shares by the slopes `found` on paths."""
        pairs = zip(slopes[:2], (self.activity.spikes, self.activity.membranes), strict=True)
        margin = slopes.constant + sum(_products(seed, values) for seed, values in pairs if seed is not None)
        return margin - _products(found, self.source(layer))

    def kept_pass(self, kind: str, slopes: Slopes, make: Callable[[], Any]) -> Any:
        """What `make` gives for a `kind` of pass from `slopes`. A Run that keeps its `passes` makes it once."""
        passes = {} if self.passes is None else self.passes
        key = kind, *(np.asarray(part).tobytes() for part in slopes)
        if key not in passes:
            passes[key] = make()
        return passes[key]

    @abstractmethod
    def rates(self) -> Iterator[Rates]:
        """What the pass over spike counts needs, for each part of the batch. Nothing, if that pass does not apply."""

    @abstractmethod
    def links(self, name: str, steps: Any, *, weighted: bool) -> list[Link]:
        """The connections from earlier layers into a layer at `steps`, with their weights or with all of them 1."""

    @abstractmethod
    def decay(self, layer: str) -> np.ndarray:
        """The share of its membrane that each neuron of a layer keeps from step to step."""

    @abstractmethod
    def rerun(self, inputs: np.ndarray, samples: np.ndarray | None = None) -> "Run":
        """The same model's decisions on other inputs. Input `i` takes the place of sample `samples[i]`."""

    @abstractmethod
    def silenced(self, kept: ByLayer) -> "Run":
        """The decisions when only those neurons of each layer that are `kept` pass their spikes on."""

    @abstractmethod
    def scores_if(self, layer: str, spikes: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """The scores of `samples` if `layer` had sent these `spikes`."""

    def until(self, at: np.ndarray) -> "Run":
        """The decisions at other steps."""
        return self if np.array_equal(at, self.at) else replace(self, at=at)

    def counting(self, layer: str, unit: str = "neuron") -> "Run":
        """The same run, with the spike counts of each "neuron" or "channel" of a hidden layer for its scores."""
        readout = ChannelCounts(channels_in(layer, self.layers[layer])) if unit == "channel" else COUNT
        return replace(self, neurons_of=layer, readout=readout, task="regression", scaling=Scaling())

    def source(self, layer: str | None) -> np.ndarray:
        """What a map attributes to: the input, or the spikes of `layer`."""
        return self.inputs if layer in (None, INPUT) else self.spikes(layer)

    @cached_property
    def objective(self) -> Objective:
        return objective_for(self.task, self._outputs.shape[1], self.scaling.squash)

    @cached_property
    def scores(self) -> np.ndarray:
        """[batch, outputs]."""
        return self.scores_from(self._outputs, self.at - self.first + 1)

    @property
    def end(self) -> int:
        """The step after the last one that can have had an effect on a decision."""
        return self.at.max() + 1

    @property
    def reads_spikes(self) -> bool:
        """Whether the scores come from the spikes of the `activity`, and not from its membranes."""
        return self.readout.reads_spikes(self.activity)

    @property
    def width(self) -> int:
        """The number of scores for each sample."""
        return self.scores.shape[1]

    @property
    def target(self) -> np.ndarray:
        """The output that is explained by default: the predicted class."""
        return self.objective.target(self.scores)

    def scores_from(self, outputs: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The scores for what the readout gives, [rows, outputs], over so many `steps` [rows]."""
        return self.objective.scores((outputs * self.scale(steps)).astype(outputs.dtype, copy=False))

    def slopes(self, weights: np.ndarray, *, surrogate: bool) -> Slopes:
        """`(weights * scores).sum(1)` as a linear form of the activity."""
        weights, intercept = self.on_readout(weights)
        slopes = self.readout.slopes(self.activity, weights, surrogate=surrogate)
        return slopes._replace(constant=slopes.constant + intercept)

    def on_readout(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """`(weights * scores).sum(1)` as weights on what the readout gives, and a constant."""
        scale = np.asarray(self.scale(self.at - self.first + 1), self._outputs.dtype)
        weights, intercept = self.objective.on_outputs(weights, self._outputs * scale)
        return weights * scale, intercept

    def timeline(self) -> np.ndarray:
        """The scores [time, batch, outputs] as if the input ended at each step."""
        steps = np.broadcast_to(np.arange(self.steps)[:, None], (self.steps, len(self.at)))
        scores = self.until(steps[-1]).scores_at(steps)
        return np.stack([self.until(at).scores for at in steps]) if scores is None else scores

    def scores_at(self, steps: np.ndarray) -> np.ndarray | None:
        """The scores [n, batch, outputs] at `steps` [n, batch] up to `at`, if the activity gives them all at once."""
        activity = self.activity
        readout = self.readout
        if not isinstance(readout, NamedReadout) or not np.array_equal(activity.at, self.at):
            return None
        outputs = readout.running(readout.signal(activity)[self.first :])[steps - self.first, np.arange(len(self.at))]
        outputs = outputs.reshape(steps.size, -1) + readout.offset(activity)
        return self.scores_from(outputs, steps.ravel() - self.first + 1).reshape(*steps.shape, -1)

    def check_route(self) -> None:  # noqa: B027
        """Refuse a model in which no slope can get from the scores to the input. A Network always has one."""

    def check_layer(self, layer: Any, *, hidden: bool) -> None:
        names = [name for name in self.layers if not (hidden and name == self.output)]
        check_choice(layer, f"layer, the name of a {'hidden layer' if hidden else 'layer'} of neurons,", names)

    def scale(self, steps: np.ndarray) -> np.ndarray:
        """The factor on what the readout gives over so many `steps`."""
        return self.scaling.factor * steps[:, None] ** float(self.scaling.power)

    @cached_property
    def _outputs(self) -> np.ndarray:
        return self.readout.scores(self.activity)


def decisions_over(objective: Objective, timeline: np.ndarray) -> np.ndarray | None:
    """The prediction [time, batch, ...] for scores [time, batch, outputs]. Scores of NaN give the class -1."""
    if (found := objective.prediction(timeline.reshape(-1, timeline.shape[2]))) is None:
        return None
    found = found.reshape(*timeline.shape[:2], *found.shape[1:])
    return np.where(np.isnan(timeline).any(2), -1, found) if objective.exclusive else found


def settled_steps(objective: Objective, timeline: np.ndarray, lasts: Any = -1) -> np.ndarray | None:
    """For each sample, the first step from which its decision at the step `lasts` holds. A regression has none."""
    steps, batch, _ = timeline.shape
    if (decisions := decisions_over(objective, timeline)) is None:
        return None
    decisions = by_cell(decisions)
    differs = (decisions != decisions[lasts, range(batch)]).any(2)
    following = np.arange(1, steps + 1)[:, None] * differs  # The step after each that decides otherwise.
    return following.max(0, where=following <= lasts % steps, initial=0)


def _products(a: np.ndarray, b: Any) -> Any:
    """For each sample, the sum of `a * b`. Both are [time, batch, ...]."""
    return np.einsum("tbn,tbn->tb", by_cell(a), by_cell(b)).sum(0, dtype=float)
