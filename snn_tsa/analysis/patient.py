"""The Patient: a model with its input, measured layer by layer, and measured again after a change to either."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from snn_tsa.analysis.checks import Checks
from snn_tsa.analysis.request import Request
from snn_tsa.capture.driver import Driver
from snn_tsa.capture.model import tensors_of
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import ModelRunner, Runner, open_runner
from snn_tsa.values.network import Connection, Network
from snn_tsa.values.network.graph import incoming, is_recurrent
from snn_tsa.values.network.operations import Bias
from snn_tsa.values.results import QUANTILES

SAMPLED_MEMBRANES = 4096
"""How many membranes of each batch the quartiles are taken from."""


class Vitals(NamedTuple):
    """One layer's `rates` [neurons] and spike `counts` [batch].

    `membranes` has the `QUANTILES`, in units of the mean size of its `threshold`.
    """

    rates: np.ndarray
    counts: np.ndarray
    membranes: dict[str, float]
    threshold: float

    @property
    def rate(self) -> float:
        return float(self.rates.mean())


@dataclass(eq=False)
class Patient:
    """Runs all batches of `runner` at once. `source` is the module or Network, and `x` its input as the user gave it.

    Attributes:
        replaced: The values that stand in for some of a module's tensors.
        run: The last batch.
        senders: The layers whose spikes are needed, by a later layer or by the readout.
        stimulated: Which samples have any input.
    """

    runner: Runner
    source: Any
    x: np.ndarray
    request: Request
    replaced: dict[str, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.checks, parts, scores, stimulated = Checks(), defaultdict(list), [], []
        for samples, run in self.runner.runs():
            self.labels = self.request.true_labels(self.runner, run)
            self.checks.note_labels(
                run, None if self.labels is None else self.labels[samples], self.runner.rule_is_known
            )
            scores.append(run.scores)
            stimulated.append(run.inputs.any((0, *range(2, run.inputs.ndim))))
            for name in run.layers:
                parts[name].append(_measured(run, name))
        self.run, self.scores, self.stimulated = run, np.concatenate(scores), np.concatenate(stimulated)
        self.vitals = {name: _joined(each) for name, each in parts.items()}
        # Behind a very high threshold the membranes are read by default, even if the model returns only the spikes.
        returns_spikes = isinstance(self.runner, ModelRunner) and self.runner.reader.decision.signal == "spikes"
        is_read = run.readout.reads_spikes(run.activity) or (returns_spikes and self.runner.options.readout == "auto")
        self.senders = [*run.fired, run.output] if is_read else list(run.fired)

    @property
    def has_tokens(self) -> bool:
        return isinstance(self.runner, ModelRunner) and self.runner.reader.tokens

    @property
    def accuracy(self) -> float | None:
        return self.accuracy_of(self.scores)

    def accuracy_of(self, scores: np.ndarray) -> float | None:
        prediction = self.run.objective.prediction(scores)
        if self.labels is None or prediction is None:
            return None
        return float((prediction == self.labels).reshape(len(scores), -1).all(1).mean())

    def changed(self, **changes: Any) -> "Patient":
        """The Patient with another `source`, `x` or `replaced`."""
        source, x, replaced = (changes.get(name, getattr(self, name)) for name in ("source", "x", "replaced"))
        options, size = self.runner.options, self.runner.batch_size
        if isinstance(source, Network):
            runner = open_runner(source, x, options, size)
        else:
            runner = ModelRunner(Driver(source, x, options, replaced), size)
        return Patient(runner, source, x, self.request, replaced)

    def weights_into(self, layer: str) -> list[str]:
        """The names of a module's weights into a layer, or for a Network those of the layers that they come from."""
        if isinstance(self.runner, ModelRunner):
            return [name for name in self.runner.reader.weights[layer] if not name.endswith("bias")]
        forward = (c for c in incoming(self.source, layer) if not is_recurrent(self.source, c))
        return [c.source for c in forward if any(operation.learned for operation in c.operations)]

    def with_gain(self, layer: str, gain: float, bias_gain: float) -> "Patient":
        """The Patient in which the weights into a layer, and the biases that go with them, are multiplied."""
        names = self.weights_into(layer)
        if isinstance(self.runner, ModelRunner):
            tensors = dict(tensors_of(self.runner.driver.modules))
            gains = {name: gain if name in names else bias_gain for name in self.runner.reader.weights[layer]}
            return self.changed(replaced=self.replaced | {name: gains[name] * tensors[name] for name in gains})
        connections = tuple(
            _amplified(c, gain, bias_gain) if c.target == layer and c.source in names else c
            for c in self.source.connections
        )
        return self.changed(source=replace(self.source, connections=connections))


def _amplified(connection: Connection, gain: float, bias_gain: float) -> Connection:
    """The connection with gains on its last weights, and on the biases after those."""
    operations = list(connection.operations)
    for place, operation in reversed(list(enumerate(operations))):
        if isinstance(operation, Bias):
            operations[place] = operation.with_fields(offset=bias_gain * operation.offset)
        elif operation.learned:
            operations[place] = operation.with_fields(weight=gain * operation.weight)
            break
    return replace(connection, operations=tuple(operations))


def _measured(run: Run, layer: str) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """One batch's sum of each neuron's rates, each sample's spike count, some membranes, and the threshold."""
    spikes = run.spikes(layer)
    fired = spikes > 0 if spikes.all() else spikes != 0  # Some neurons send -1 at rest.
    counts = fired.reshape(*fired.shape[:2], -1).sum(0, dtype=np.int32)
    excess, threshold = run.excess(layer)
    excess = excess.ravel("K")
    some = excess[np.random.default_rng(0).integers(len(excess), size=SAMPLED_MEMBRANES)]
    membranes = 1 + np.append(some, [excess.min(), excess.max()]).astype(float) / (threshold or 1)
    return counts.sum(0) / len(fired), counts.sum(1), membranes, threshold


def _joined(parts: list[tuple[np.ndarray, np.ndarray, np.ndarray, float]]) -> Vitals:
    rates, counts, membranes, thresholds = zip(*parts, strict=True)
    quantiles = np.quantile(np.concatenate(membranes), list(QUANTILES.values())).tolist()
    whole = np.concatenate(counts)
    return Vitals(np.sum(rates, 0) / len(whole), whole, dict(zip(QUANTILES, quantiles, strict=True)), thresholds[0])
