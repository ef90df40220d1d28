"""What `counterfactual`, `timeline`, `check`, `timing` and `compare` return, and how each tells its result in words."""

from collections.abc import Iterable
from dataclasses import dataclass
from textwrap import fill
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from snn_tsa.files import Saveable
from snn_tsa.values.arguments import by_cell
from snn_tsa.values.explanation import Explanation, decision_name, first_samples, joined
from snn_tsa.values.network.graph import Names
from snn_tsa.values.objectives import accuracy_text
from snn_tsa.values.recording import Recording

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Counterfactual(Saveable):
    """Inputs that differ from the given ones in few cells, and that the network decides otherwise.

    Attributes:
        inputs: The changed input, [time, batch, ...]. It is unchanged for a sample where nothing was found.
        original: The given input, in the same shape.
        found: Whether the decision changed, [batch].
        flips: The number of cells changed, [batch]. A cell of a static input counts once for all its steps.
        prediction: The class chosen for `original`, [batch]. For several labels, which are on, [batch, labels].
        new_prediction: The same for `inputs`.
        margin: How far the original decision is ahead of the next best for `original`, [batch].
        new_margin: The same for `inputs`. It is negative where a counterfactual was found.
        at: The step of the decision, [batch].
        channels: Names of the input channels, or None.
        classes: Names of the classes, or None.
        labels: The true classes, if they were given.
    """

    inputs: np.ndarray
    original: np.ndarray
    found: np.ndarray
    flips: np.ndarray
    prediction: np.ndarray
    new_prediction: np.ndarray
    margin: np.ndarray
    new_margin: np.ndarray
    at: np.ndarray
    channels: Names = None
    classes: Names = None
    labels: np.ndarray | None = None

    @property
    def tied(self) -> np.ndarray:
        """Whether the decision for `inputs` rests on a tie, [batch]. That is never so where one was `found`."""
        return self.new_margin == 0

    def plot(self, **options: Any) -> "Figure":
        """Draw one sample's input, with the added spikes in red and the removed ones in blue.

        It takes `sample`, `steps`, `start`, `step`, `shape` and `ax`, as in `Explanation.plot`.
        """
        from snn_tsa.plots.differences import plot_counterfactual

        return plot_counterfactual(self, **options)

    def __repr__(self) -> str:
        lines = [f"Counterfactual: found for {self.found.sum()} of {len(self.found)} samples"]
        if self.labels is not None:
            lines.append(f"on the original input, {accuracy_text(self.prediction, self.labels)}")
        lines += first_samples(self, len(self.found), lambda c, sample: f"sample {sample}: {outcome(c, sample)}")
        return "\n  ".join(lines)


def outcome(c: Counterfactual, sample: int) -> str:
    """One sample's result in words."""
    old, new = (decision_name(decisions[sample], c.classes) for decisions in (c.prediction, c.new_prediction))
    if not c.found[sample]:  # With against=, other changes may well overturn the decision.
        return f"nothing was found, so the decision stays {old}"
    return f"with {counted(c.flips[sample], 'change')}, {old} becomes {new}"


def counted(count: float, noun: str = "sample") -> str:
    """A number with its noun, such as "1 step" or "1,000 steps"."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


@dataclass(frozen=True, eq=False, repr=False)
class Timeline:
    """What a model would have decided if its input had ended at each step.

    Attributes:
        scores: [time, batch, outputs].
        prediction: The class, [time, batch], or -1 while the scores are NaN. For several labels, which are on,
            [time, batch, labels]. None for a regression.
        settled: The first step from which the final decision holds, [batch]. None for a regression.
        task: "classes", "multilabel" or "regression".
        readout: The readout's name.
        classes: Names of the classes or outputs, or None.
        labels: The true classes or values at each step, [time, batch, ...], or None.
    """

    scores: np.ndarray
    prediction: np.ndarray | None
    settled: np.ndarray | None
    task: str
    readout: str
    classes: Names = None
    labels: np.ndarray | None = None

    def plot(self, **options: Any) -> "Figure":
        """Draw one sample's scores over time, with the step at which its decision settled.

        It takes `sample`, `steps`, `start`, `step` and `ax`, as in `Explanation.plot`.
        """
        from snn_tsa.plots.timelines import plot_timeline

        return plot_timeline(self, **options)

    def __repr__(self) -> str:
        steps, batch, outputs = self.scores.shape
        text = f"Timeline, readout {self.readout!r}: {steps} steps, batch of {batch}, {outputs} outputs"
        if self.labels is not None:
            last = None if self.prediction is None else self.prediction[-1]
            text += f"\n  at the last step, {accuracy_text(last, self.labels[-1], self.scores[-1])}"
        if self.settled is not None:
            text += f"\n  settled at step {np.median(self.settled):g} (the median)"
        return text


QUANTILES = {"lowest": 0.0, "lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75, "highest": 1.0}
"""The columns of `Checkup.layers` that describe the membranes."""


@dataclass(frozen=True, eq=False, repr=False)
class Checkup:
    """What `check` found.

    Attributes:
        findings: A row for each fault, the likeliest root cause first: `kind`, `layer`, `evidence` and `advice`.
        layers: A row for each spiking `layer`. `rate` is the share of its `neurons` that fire in a step, and `unused`
            the share that never do. `lowest`, `lower_quartile`, `median`, `upper_quartile` and `highest` describe its
            membranes, in units in which the threshold is 1. `gradient` is the root mean square of the model's own
            gradient by the weights into the layer, or NaN if that was not measured.
        accuracy: The share of samples that are decided rightly. None without labels, and for a regression.
        notes: What could not be checked, and what was assumed.
    """

    findings: "DataFrame"
    layers: "DataFrame"
    accuracy: float | None
    notes: tuple[str, ...] = ()

    def plot(self, **options: Any) -> "Figure":
        """Draw each layer's firing rate, its membranes against the threshold, and the size of its gradient.

        Keyword Args:
            axes (list): Three Axes to draw on.
        """
        from snn_tsa.plots.diagnosis import plot_checkup

        return plot_checkup(self, **options)

    def __repr__(self) -> str:
        found = counted(len(self.findings), "finding") if len(self.findings) else "no findings"
        lines = [f"Checkup: {found}" + ("" if self.accuracy is None else f", accuracy {self.accuracy:.0%}")]
        for number, (kind, layer, *texts) in enumerate(self.findings.to_numpy(), 1):
            lines += [f"{number}. {kind}, in {layer!r}", *map(_paragraph, texts)]
        table = self.layers[["layer", "neurons", "rate", "unused", "highest", "gradient"]]
        text = _table_text(table.rename(columns={"highest": "peak/threshold"}))
        return "\n".join([*lines, "", text, *map(_paragraph, self.notes)])


def _paragraph(text: str) -> str:
    return fill(text, 100, initial_indent="   ", subsequent_indent="   ")


def _table_text(table: "DataFrame") -> str:
    return table.to_string(index=False, na_rep="", float_format="{:.3g}".format)


NEARLY_ALL = 0.95
"""The share of decisions that a test must keep, for the part of the input that it takes away to be of no account."""
NOTABLE = 0.03
"""The least loss of accuracy that shows a need for timing."""


@dataclass(frozen=True, eq=False, repr=False)
class Timing:
    """How many steps a model needs, how far back it looks, and whether it uses the timing of its input.

    Attributes:
        table: A DataFrame of `test`, `size`, `kept` and `accuracy`. Under the test "steps" the input ends after `size`
            steps. Under "memory" all but its last `size` steps are zero. Under "shuffle" each channel is shuffled
            within blocks of `size` steps, which keeps its count. `kept` is the share of decisions that are those on
            the whole input, and for a regression the share of the outputs' variance over samples that is kept.
            `accuracy` is NaN without labels and for a regression.
    """

    table: "DataFrame"
    _steps: int
    _samples: int
    _decides: bool
    _result: str  # The accuracy on the whole input in words, or "" without labels.
    _accuracy: float
    _notes: tuple[str, ...]

    def plot(self, **options: Any) -> "Figure":
        """Draw a panel for each test, with the decisions kept and the accuracy against its size.

        Keyword Args:
            ax (list): Where to draw: one Axes for each test in the table.
        """
        from snn_tsa.plots.diagnosis import plot_timing

        return plot_timing(self, **options)

    def __repr__(self) -> str:
        sentences = [self._sentence(*test) for test in self.table.groupby("test", sort=False)]
        title = f"Timing: {counted(self._steps, 'step')}, batch of {self._samples}"
        return joined(title, self._result, *sentences, *self._notes, by="\n  ")

    def _sentence(self, test: Any, rows: "DataFrame") -> str:
        """What a `test` shows, and the figures of the one of its `rows` that shows it."""
        # The smallest size from which on nearly all decisions are kept, or else the largest.
        losing = np.flatnonzero(rows["kept"] < NEARLY_ALL)
        row = rows.iloc[min(losing.max(initial=-1) + 1, len(rows) - 1)]
        if test == "steps":
            finding = f"It needs {row['size']} of the {self._steps} steps. Ending there"
        elif test == "memory":
            bound = "no more than"
            if row["size"] == self._steps:
                row = rows.iloc[-2]
                bound = "more than"
            finding = f"It looks back {bound} {counted(row['size'], 'step')}. Without earlier input it"
        else:
            row = rows.iloc[-1]
            # Decisions that change by chance turn right as often as wrong. This is twice the standard error of that.
            by_chance = 2 * np.sqrt((1 - row["kept"]) / self._samples)
            if row["kept"] >= NEARLY_ALL:
                finding = "It uses only rates: shuffling all steps"
            elif self._accuracy - row["accuracy"] >= max(NOTABLE, by_chance):
                finding = "It uses timing: shuffling all steps"
            else:
                finding = "It is sensitive to timing, but was not shown to need it: shuffling all steps"
        kept = "decisions" if self._decides else "outputs' variance"
        accuracy = "" if np.isnan(row["accuracy"]) else f", at an accuracy of {row['accuracy']:.0%}"
        return f"{finding} keeps {row['kept']:.0%} of the {kept}{accuracy}."


class Difference(NamedTuple):
    """A spike that only one of two runs has. `neuron` is a flat index."""

    step: int
    layer: str
    sample: int
    neuron: int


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
            that it has in `a`.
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
    _results: tuple[str, ...]  # With labels, how right each model is, in words.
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
        from snn_tsa.plots.differences import plot_comparison

        return plot_comparison(self, **options)

    @property
    def _names(self) -> tuple[str, str]:
        """What sentences call the two models."""
        return "the ANN" if self.recordings[0] is None else "model a", "model b"

    @property
    def _titles(self) -> tuple[str, str]:
        return "Model a", "Model b"

    def __repr__(self) -> str:
        batch = len(self.explanations[1])
        lines = [f"Comparison of {' and '.join(self._names)}, batch of {batch}"]
        if (kept := self.decision_agreement) is not None:
            lines.append(f"decisions kept: {round(kept * batch)} of {batch} ({kept:.1%})")
        if self.output_change is not None:
            moved = abs(self.output_change)
            lines.append(
                f"over the last {counted(len(moved), 'step')}, the output moves by {np.nanmean(moved):.3g} on average "
                f"and {np.nanmax(moved):.3g} at most"
            )
        lines += map("{}: {}".format, self._names, self._results)
        if self.first_difference:
            lines.append("first difference: step {}, layer {}, sample {}, neuron {}".format(*self.first_difference))
        elif self.spike_f1:
            lines.append("no spike differs")
        if self.culprit:
            lines.append(f"most of the change arises in layer {self.culprit}")
        if len(self.layers):
            lines += _table_text(self.layers.reset_index()).splitlines()
        return "\n  ".join([*lines, *self._notes])


def spike_counts(recording: Recording, layer: str) -> np.ndarray:
    """How often each neuron fires in each step, [time, batch, neurons], whatever size its Network gives a spike."""
    spikes = recording.spikes[layer]
    if np.any((size := spike_size(recording, layer)) != 1):
        spikes = spikes / np.where(size, size, 1).astype(spikes.dtype)
    return by_cell(spikes)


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
