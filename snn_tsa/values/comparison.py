"""The Comparison of two models, and the measures of how far two runs are apart."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from snn_tsa.values.accuracy import accuracy_text, alike
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.recording import Recording

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class Difference(NamedTuple):
    """A spike that only one of two runs has. `neuron` is a flat index."""

    step: int
    layer: str
    sample: int
    neuron: int


class Decisions(NamedTuple):
    """One model's `scores` [batch, outputs], and its `prediction`, which is None for a regression."""

    scores: np.ndarray
    prediction: np.ndarray | None


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """How a model `b` differs from a model `a` on the same input. Each pair is in that order.

    Attributes:
        recordings: The two Recordings. An ANN has None.
        explanations: The two Explanations, both of the class that `a` predicts. An ANN has None.
        decision_agreement: The share of samples whose prediction stayed. It is None for a regression.
        accuracy: The two shares of right decisions. It is None without labels and for a regression.
        output_change: For a regression, the output of `b` less that of `a` at every step, [time, batch, outputs]. It
            has only the last step if the models do not both give an output at each of the same steps.
        first_difference: The `step`, `layer`, `sample` and `neuron` of the earliest spike that only one run has, or
            None if they have the same spikes, or if `spike_f1` is None.
        spike_f1: For each layer, the F1 score of the spikes of `b` against those of `a`, at exact times. It is None
            for an ANN, for runs of different lengths, and if no layers match.
        culprit: The layer that causes most of the changed decisions, or None if swapping spikes shows no such layer.
        layers: A DataFrame with a row for each layer of `a` that has a match in `b`. It gives that match as `in_b`,
            the mean rates `rate_a` and `rate_b`, the `correlation` of the rates over all samples and neurons, and the
            `spike_f1`. `kept_if_swapped` is the share of decisions that `b` keeps when this layer passes on the spikes
            that it has in `a`. A regression has `change_if_swapped`, the mean size of the last output's change.
            For an ANN, the rows are the layers of `b`, and `rate_a` is the mean activation.
    """

    recordings: tuple[Recording, Recording]
    explanations: tuple[Explanation, Explanation]
    decision_agreement: float | None
    accuracy: tuple[float, float] | None
    output_change: np.ndarray | None
    first_difference: Difference | None
    spike_f1: dict[str, float] | None
    culprit: str | None
    layers: "DataFrame"
    _decisions: tuple[Decisions, Decisions]
    _labels: np.ndarray | None
    _matches: dict[str, str]  # For each layer of `a` whose spikes can be compared, its name in `b`.
    _rates: dict[str, tuple[np.ndarray, np.ndarray]]  # For each row of `layers`, both rates [batch, neurons].
    _notes: tuple[str, ...]

    def plot(self, **options: Any) -> "Figure":
        """Draw one sample's two explanations, each layer's differing spikes, and the membrane where the runs part.

        By default `sample` is the first whose decision changed, or else the one that differs first. The options are
        those of `plots.plot_explanations`. With `ax` or `frames`, only the explanations are drawn.

        For an ANN, and for runs of different lengths, it draws each layer's rates in `b` against those in `a`. That
        takes only `ax`, with one Axes for each layer.
        """
        from snn_tsa.plots.comparison import plot_comparison

        return plot_comparison(self, **options)

    @property
    def _names(self) -> tuple[str, str]:
        """What sentences call the two models."""
        return "the ANN" if self.recordings[0] is None else "model a", "model b"

    @property
    def _titles(self) -> tuple[str, str]:
        return "Model a", "Model b"

    def __repr__(self) -> str:
        title = f"Comparison of {' and '.join(self._names)}, batch of {len(self._decisions[0].scores)}"
        lines = [title, *self._outcome(), *self._first_text()]
        if self.culprit:
            lines.append(f"most of the change arises in layer {self.culprit}")
        if len(self.layers):
            same = "in_b" in self.layers and (self.layers["in_b"] == self.layers.index).all()
            table = self.layers.drop(columns="in_b") if same else self.layers
            text = table.reset_index().to_string(index=False, na_rep="", float_format="{:.3f}".format)
            lines += map(str.rstrip, text.splitlines())
        return "\n  ".join([*lines, *self._notes])

    def _outcome(self) -> list[str]:
        """What became of the decisions or the outputs, and how right each model is."""
        a, b = self._decisions
        if self.output_change is None:
            assert a.prediction is not None and b.prediction is not None
            kept = alike(a.prediction, b.prediction)
            lines = [f"decisions kept: {kept.sum()} of {len(kept)} ({kept.mean():.1%})"]
        else:
            moved = np.abs(self.output_change)
            span = f"over all {len(moved)} steps" if len(moved) > 1 else "at the last step"
            lines = [
                f"{span}, the output moves by {np.nanmean(moved):.3g} on average and {np.nanmax(moved):.3g} at most; "
                f"it ends at a mean size of {np.abs(a.scores).mean():.3g}"
            ]
        if self._labels is not None:
            for name, (scores, prediction) in zip(self._names, self._decisions, strict=True):
                lines.append(f"{name}: {accuracy_text(prediction, self._labels, scores)}")
        return lines

    def _first_text(self) -> list[str]:
        if self.first_difference:
            return ["first difference: step {}, layer {}, sample {}, neuron {}".format(*self.first_difference)]
        return ["no spike differs"] if self.spike_f1 else []


def spike_counts(recording: Recording, layer: str) -> np.ndarray:
    """How often each neuron fires in each step, [time, batch, neurons], whatever size its Network gives a spike."""
    spikes = recording.spikes[layer]
    if np.any((size := spike_size(recording, layer)) != 1):
        spikes = spikes / np.where(size, size, 1).astype(spikes.dtype)
    return spikes.reshape(*spikes.shape[:2], -1)


def spike_size(recording: Recording, layer: str) -> np.ndarray:
    neuron = recording.network and recording.network.layers[layer].neuron
    return neuron.spike_size if neuron else np.ones((), np.float32)


def differing(a: Recording, b: Recording, names: tuple[str, str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Masks [time, batch, neurons] of where a layer fires in `a`, where its match does in `b`, and where they differ.

    A burst of two spikes differs from one of three, and a negative spike from a positive one.
    """
    first, second = map(spike_counts, (a, b), names)
    return first != 0, second != 0, np.abs(first - second) > 1e-3 * np.abs(first)


def first_difference(a: Recording, b: Recording, matches: Iterable[tuple[str, str]]) -> Difference | None:
    """The difference at the earliest step. Within a step it is that of the earliest layer."""
    found = []
    for names in matches:
        if (differs := differing(a, b, names)[2]).any():
            step, sample, neuron = map(int, np.unravel_index(differs.argmax(), differs.shape))
            found.append(Difference(step, names[0], sample, neuron))
    return min(found, key=lambda difference: difference.step, default=None)


def spike_f1(a: Recording, b: Recording, matches: Iterable[tuple[str, str]]) -> float:
    """The F1 score of the spikes of `b` against those of `a` in these layers, at exact times."""
    shared = total = 0
    for names in matches:
        first, second, differs = differing(a, b, names)
        shared += int((first & ~differs).sum())
        total += int(first.sum() + second.sum())
    return 2 * shared / total if total else 1.0
