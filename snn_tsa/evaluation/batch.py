"""What the measures work on: the settings of a whole evaluation, and one batch with its maps and its reruns."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from zlib import crc32

import numpy as np

from snn_tsa.errors import InputError
from snn_tsa.methods.flips import changed, perturbation
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import Runner
from snn_tsa.values.arguments import as_array, by_cell, nonnegative, time_first, whole_number

NEVER = np.iinfo(np.int32).max
"""The rank of a cell that is never changed."""

TAPED_STEP = 1 << 22
"""The values in one step of a rerun under the tape, beyond which a larger batch costs memory and gains no time."""

Explainer = Callable[["Batch"], np.ndarray]
"""Gives the maps of a Batch, in the shape of its `cells`, and positive where they speak for the decision."""


class Settings:
    """The arguments of `evaluate`, which are checked here. `first` is the Run of the first batch.

    Attributes:
        inputs: `x`, or a Recording's input, as [time, batch, ...]. A static one has one step.
        changes_x: Whether the measures change `x`, and not a layer's spikes or those that the model draws.
        static: Whether a cell changes at all steps together.
        cells: What the measures change: the `inputs`, or else the first batch's spikes.
        summary: The `settings` of the Report.
        pulse: It is called during long work, to show that this goes on.
    """

    def __init__(
        self,
        runner: Runner,
        first: Run,
        x: Any,
        layer: str | None,
        perturb: Any,
        labels: np.ndarray | None,
        truth: Any,
        epsilon: float,
        max_ranks: int | None,
    ) -> None:
        self.runner = runner
        self.first = first
        self.x = x
        self.layer = layer
        self.labels = labels
        self.seed = runner.options.seed
        self.epsilon = nonnegative(epsilon, "epsilon")
        self.max_ranks = None if max_ranks is None else whole_number(max_ranks, "max_ranks", 2)
        self.pulse: Callable[[], Any] = lambda: None
        if layer is not None:
            first.check_layer(layer, hidden=True)

        self.time_axis = runner.time_axis
        if x is not None:
            self.inputs = time_first(as_array(x), self.time_axis, 1)
        elif runner.is_static and (runner.x == runner.x[0]).all():
            self.inputs = runner.x[:1]
        else:  # A Recording of a static input may hold spikes that were drawn from it.
            self.inputs = runner.x
            self.time_axis = self.time_axis or 0
        self.changes_x = layer is None and not runner.draws
        self.static = self.changes_x and self.time_axis is None
        cells = self.cells = self.inputs if self.changes_x else first.source(layer)
        self.binary = (cells == (cells != 0)).all()

        if perturb is None and (self.static or layer):
            perturb = "remove"
        self.perturb = perturbation(perturb, cells)
        self.truth: Any = None if truth is None else self._checked_mask(as_array(truth, "truth"))
        self.summary = {
            "seed": self.seed,
            "perturb": self.perturb,
            "epsilon": self.epsilon,
            "max_ranks": self.max_ranks,
            "readout": first.readout.name,
            "labels": labels is not None,
            "layer": layer,
        }

    def in_layout_of_x(self, inputs: np.ndarray) -> np.ndarray:
        """A view of `inputs` [time, batch, ...] with its axes where `x` has them."""
        return inputs[0] if self.time_axis is None else np.moveaxis(inputs, 0, self.time_axis)

    def _checked_mask(self, mask: np.ndarray) -> np.ndarray:
        """The user's `truth` as [time, batch, ...]."""
        shape = self.in_layout_of_x(self.inputs).shape
        if mask.ndim == len(shape) and np.isin(mask, (0, 1)).all() and mask.any():
            with suppress(ValueError):  # It does not broadcast.
                return time_first(np.broadcast_to(mask != 0, shape), self.time_axis, 1)
        raise InputError(
            f"truth must be a mask of zeros and ones that marks at least one cell, in the shape of x, {shape}. An axis "
            f"may have length 1. Its shape is {mask.shape}."
        )


@dataclass(eq=False)
class Batch:
    """Some `samples`, and the maps that one `explainer` gives of them.

    Attributes:
        original: The Run on the user's input. All maps are about the `target` that it predicted.
        run: The Run that is explained: the original, or one with other input or other weights.
        for_reruns: The original, or the same on a Network, which decides faster on changed input.
        draw: A number for each such change, by which the random maps differ.
        weights: The parameters of a module that were drawn anew for `run`, by name.
        source: The input or the layer's spikes, as [time, batch, ...].
        cells: `source` as [time, batch, channels]. A static input has one step.
        places: For each sample, the index of its `cells` [time, channels] that can have had an effect.
        decided: The original decision about the target: the class, or whether that label is on.
    """

    settings: Settings
    samples: slice
    original: Run
    run: Run
    for_reruns: Run
    explainer: Explainer
    draw: int = 0
    weights: Any = None

    def __post_init__(self) -> None:
        settings = self.settings
        original = self.original
        self.places = [np.s_[:end, sample] for sample, end in enumerate(original.at + 1)]
        self.source = self.run.source(settings.layer)
        self.cells = by_cell(self.source[:1] if settings.static else self.source)
        self.target = original.target
        self.decided = original.objective.decision(original.scores, self.target)
        self.labels = None if settings.labels is None else settings.labels[self.samples]
        ends_early = self.for_reruns.network and settings.layer is None  # A Network takes an input of any length.
        self._end = int(self.for_reruns.end) if ends_early else len(self.source)

    def __len__(self) -> int:
        return len(self.places)

    @cached_property
    def maps(self) -> np.ndarray:
        """The explainer's values, in the shape of `cells`."""
        return self.explainer(self)

    def draws(self, purpose: str) -> list[tuple[Any, np.random.Generator]]:
        """Each of the `places`, with a generator that depends on neither the batch nor the method."""
        return [
            (place, np.random.default_rng([self.settings.seed, crc32(purpose.encode()), sample]))
            for sample, place in enumerate(self.places, self.samples.start)
        ]

    def survives(self, cells: np.ndarray) -> np.ndarray:
        """For each sample, whether its decision stays the same with these `cells` in place of its own."""
        return self._decisions(cells, np.arange(len(self))) == self.decided

    def decisions_after(self, ranks: np.ndarray, counts: Sequence[np.ndarray]) -> list[np.ndarray]:
        """For each sample `i` and each `k` in `counts[i]`, the decision with the cells of rank below `k` changed.

        `ranks` has the shape of `cells`. The changed copies run together.
        """
        lengths = list(map(len, counts))
        samples = np.arange(len(self)).repeat(lengths)
        limits = np.concatenate(counts, dtype=ranks.dtype)
        most = len(samples) if self.for_reruns.network else TAPED_STEP * self.run.steps // self.settings.runner.cells
        decisions = np.empty_like(samples)
        size = max(1, min(self.for_reruns.capacity // self._end, most))
        for first in range(0, len(samples), size):
            copies = slice(first, first + size)
            cells, own_ranks = (part[: self._end].take(samples[copies], 1) for part in (self.cells, ranks))
            decisions[copies] = self._decisions(changed(cells, own_ranks < limits[copies, None]), samples[copies])
        return np.split(decisions, np.cumsum(lengths)[:-1])

    def _decisions(self, cells: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """The decision for each of `samples`, with these `cells`."""
        run = self.for_reruns
        layer = self.settings.layer
        shape = len(samples), *self.source.shape[2:]
        shaped = np.broadcast_to(cells[: self._end].reshape(-1, *shape), (self._end, *shape))  # Static input repeats.
        scores = run.rerun(shaped, samples).scores if layer is None else run.scores_if(layer, shaped, samples)
        self.settings.pulse()
        return run.objective.decision(scores, self.target[samples])
