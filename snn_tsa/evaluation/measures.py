"""The measures of `evaluate`, and their Scores with 95% intervals. Equations and algorithms are Nguyen et al.'s."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import nan, sqrt
from typing import Any

import numpy as np
from pandas import DataFrame, Series
from scipy.ndimage import minimum_filter1d
from scipy.stats import rankdata
from torch import nn

from snn_tsa.analysis.compare import correlation
from snn_tsa.capture.model import neurons_of, tensors_of
from snn_tsa.engine.tensors import array
from snn_tsa.evaluation.batch import NEVER, Batch, Settings
from snn_tsa.evaluation.explainers import UserFunction
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import ModelRunner
from snn_tsa.values.arguments import by_cell

FLIP_AMOUNTS = {"flip": (1, 2, 4, 8, 16, 32, 64), "remove": (1, 2, 5, 10, 20, 40)}
LONGEST_SEGMENT = 10
SHUFFLES = 8
STEPS_FOR_ONE = 10
"""The end of a run of spikes may move one step for every so many steps of that run."""

Columns = dict[Any, Any]
"""Named columns, each with an entry for each sample."""


@dataclass(frozen=True)
class Score:
    """How one method did by one measure.

    Attributes:
        value: The measure, or NaN where it could not be taken.
        interval: Its 95% interval (low, high), or None if it has none.
        details: Further scores that help to read this one, by name.
        curve: For a deletion measure, how much was changed and the share of decisions that survived it.
        note: What to know before trusting the value, or None.
    """

    value: float
    interval: tuple[float, float] | None = None
    details: dict[str, "Score"] = field(default_factory=dict, repr=False)
    curve: tuple[tuple[float, ...], tuple[float, ...]] | None = field(default=None, repr=False)
    note: str | None = field(default=None, repr=False)


def rate(value: float, samples: int, **more: Any) -> Score:
    """The Score of a share, by Equation 5: `value ± 1.96 sqrt(value (1 - value) / samples)`."""
    value = min(float(value), 1.0)
    half = 1.96 * sqrt(value * (1 - value) / samples)
    return Score(value, (max(value - half, 0.0), min(value + half, 1.0)), **more)


def balanced(classes: Any, hits: Any) -> float:
    """The balanced accuracy: the mean of `hits` in each class that occurs, averaged over those classes."""
    return float(Series(hits).groupby(classes).mean().mean())


def _for_some(flags: Any, text: str) -> str | None:
    """A note on the samples in `flags`, if there are any."""
    return f"For {flags.sum()} of {len(flags)} samples {text}" if flags.any() else None


@dataclass
class Measure(ABC):
    """A measure observes each batch's maps, and then makes one Score of all that it has observed."""

    settings: Settings
    better = "lower"

    @abstractmethod
    def observe(self, batch: Batch) -> Columns:
        """What the measure keeps of each sample."""

    @abstractmethod
    def score(self, table: DataFrame) -> Score:
        """The Score of a table that has the observed columns of all samples."""

    def mean(self, values: Series, **more: Any) -> Score:
        """The Score of the mean of those `values` that are not NaN, with a bootstrap of 2,000 resamples."""
        values = values.dropna()
        if values.empty:
            return Score(nan, **more)
        random = np.random.default_rng(self.settings.seed)
        value = float(values.mean())
        means = [random.choice(values, (100, len(values))).mean(1) for _ in range(20)]
        low, high = np.percentile(means, [2.5, 97.5]).tolist()
        return Score(value, (min(low, value), max(high, value)), **more)


class FlipArea(Measure):
    """The mean share of decisions that survive when the cells of highest attribution are changed.

    "flip" inverts the top 1, 2, 4 ... 64 cells. "remove" zeroes the top 1, 2, 5, 10, 20 and 40% of the nonzero cells,
    rounded up. Ties are broken at random.
    """

    def observe(self, batch: Batch) -> Columns:
        flips = self.settings.perturb == "flip"
        amounts = np.array(FLIP_AMOUNTS[self.settings.perturb])
        ranks = np.full(batch.cells.shape, NEVER, np.int32)
        counts = []
        for place, random in batch.draws("ties"):
            x = batch.cells[place]
            candidates = random.permutation(x.size if flips else np.flatnonzero(x))
            counts.append(amounts if flips else (amounts * len(candidates) + 99) // 100)
            order = np.argsort(-batch.maps[place].take(candidates), kind="stable")
            ranks[place].put(candidates[order], np.arange(len(order)))
        survived = np.transpose(batch.decisions_after(ranks, counts)) == batch.decided
        return dict(zip(amounts.tolist(), survived, strict=True))

    def score(self, table: DataFrame) -> Score:
        return self.mean(table.mean(axis=1), curve=(tuple(table), tuple(table.mean())))


class Correctness(Measure):
    """How soon the decisions change as ranked segments are inverted one after another (Algorithm 2).

    The curve is the balanced accuracy at each rank, and a sample that runs out of segments keeps its last prediction.
    The measure is the area under the curve, divided by the curve's length.
    """

    def observe(self, batch: Batch) -> Columns:
        ranks = np.full(batch.cells.shape, NEVER, np.int32)
        counts = []
        for place in batch.places:
            ranks[place], segments = ranked_segments(batch.maps[place])
            counts.append(self._ranks_to_run(max(segments, 1)))
        expected = batch.decided if batch.labels is None else batch.labels
        if expected.ndim > 1:  # Of several labels, the explained one counts.
            expected = expected[np.arange(len(batch)), batch.target]
        return {"expected": expected, "ranks": counts, "decisions": batch.decisions_after(ranks, counts)}

    def score(self, table: DataFrame) -> Score:
        ranks = np.arange(max(map(max, table.ranks))) + 1
        classes = table.expected.value_counts()
        shares = (
            np.interp(ranks, own_ranks, decisions == expected) / classes[expected]
            for expected, own_ranks, decisions in table.itertuples(index=False)
        )
        curve = np.round(sum(shares) / len(classes), 12)  # The shares add up to 1 only up to rounding.
        area = np.mean(curve[1:] + curve[:-1]) / 2 if len(curve) > 1 else curve[0]
        return rate(area, len(table), curve=(tuple(ranks.tolist()), tuple(curve.tolist())))

    def _ranks_to_run(self, segments: int) -> np.ndarray:
        """Every rank, or `max_ranks` of them at gaps that grow from 1, since a good curve falls early."""
        count = min(segments, self.settings.max_ranks or segments)
        return np.arange(count) + 1 + np.round((segments - count) * np.linspace(0, 1, count) ** 2).astype(int)


def ranked_segments(values: np.ndarray) -> tuple[np.ndarray, int]:
    """For a map [time, channels], the rank of each cell's segment, and the number of segments.

    Each channel's runs of one sign are cut into segments of at most 10 steps, from the run's end. They are ranked by
    signed mean, largest first. At a tie the later channel goes first, as in the authors' program.
    """
    backwards = np.flip(values).T
    signs = np.sign(backwards.astype(np.float32))
    steps = np.arange(len(values))
    run_start = np.maximum.accumulate(np.where(np.diff(signs, prepend=0), steps, 0), 1)
    inside = signs != 0
    begins = (steps - run_start)[inside] % LONGEST_SEGMENT == 0
    segment = begins.cumsum() - 1
    means = np.bincount(segment, backwards[inside]) / np.bincount(segment)
    ranks = np.full(backwards.shape, NEVER, np.int32)
    ranks[inside] = np.argsort(-means, kind="stable").argsort()[segment]
    return np.flip(ranks.T), len(means)


class Completeness(Measure):
    """Whether the cells that a map marks are enough for the decision (Algorithm 3).

    In each channel, the cells whose attribution is at most `epsilon` in size are shuffled in time. The measure is the
    balanced accuracy against the original predictions, averaged over 8 shuffles. A map that marks every cell scores 1,
    so the share of shuffled cells is given too.
    """

    better = "higher"

    def observe(self, batch: Batch) -> Columns:
        unmarked = abs(batch.maps.astype(np.float32)) <= self.settings.epsilon
        shuffled = [unmarked[place].mean() for place in batch.places]
        draws = batch.draws("shuffle")
        survived = []
        for _ in range(SHUFFLES if any(shuffled) else 1):
            cells = batch.cells.copy()
            for place, random in draws:
                shuffle(cells[place], unmarked[place], random)
            survived.append(batch.survives(cells))
        return {"decided": batch.decided, "survived": np.mean(survived, 0), "shuffled": shuffled}

    def score(self, table: DataFrame) -> Score:
        accuracy = balanced(table.decided, table.survived)
        return rate(accuracy, len(table), details={"shuffled": self.mean(table.shuffled)})


def shuffle(x: np.ndarray, where: np.ndarray, random: np.random.Generator) -> None:
    """In each channel of `x` [time, channels], put the cells in `where` in a random order."""
    channels, steps = where.T.nonzero()
    x[steps, channels] = x[steps[np.argsort(channels + random.random(len(steps)) / 2)], channels]


class Continuity(Measure):
    """How far a map moves when the input changes a little (Equation 6).

    One end of each run of spikes moves, either way, by up to 10% of the run's length. The measure is the largest
    Frobenius distance, over the samples, between the maps before and after. A map that merely vanishes scores well,
    so the distance between maps scaled to a norm of 1 is given too.
    """

    def observe(self, batch: Batch) -> Columns:
        cells = batch.cells.copy()
        for place, random in batch.draws("retime"):
            cells[place] = retimed(cells[place], random)
        before = batch.maps.astype(float)
        after = replace(batch, run=batch.run.rerun(cells.reshape(batch.source.shape)), draw=1).maps
        return {
            "moved": (cells != batch.cells).any((0, 2)),
            "distance": _norms(before - after),
            "scaled": _norms(_of_norm_1(before) - _of_norm_1(after)),
        }

    def score(self, table: DataFrame) -> Score:
        if not table.moved.any():
            return Score(nan, note="No run of spikes moved in this draw. Use more samples, or longer runs.")
        return Score(max(table.distance), details={"scaled": Score(max(table.scaled))})


def retimed(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """`x` [time, channels] with one end of each run of spikes moved. Runs that meet merge."""
    channels, steps = np.diff(x.T != 0, prepend=False, append=False).nonzero()
    ends = steps.reshape(-1, 2)  # Each run's first step, and the one after its last.
    reach = np.diff(ends).ravel() // STEPS_FOR_ONE
    ends[np.arange(len(ends)), random.integers(2, size=len(ends))] += random.integers(-reach, reach + 1)
    edges = np.zeros((len(x) + 1, x.shape[1]), int)
    np.add.at(edges, (ends.clip(0, len(x)), channels[::2, None]), [1, -1])
    return edges.cumsum(0)[:-1] > 0


def _norms(maps: np.ndarray) -> np.ndarray:
    """Each sample's Frobenius norm."""
    return np.sqrt(np.einsum("tbc,tbc->b", maps, maps, dtype=float))


def _of_norm_1(maps: np.ndarray) -> np.ndarray:
    norms = _norms(maps)
    return maps / np.where(norms, norms, 1)[:, None]


class Compactness(Measure):
    """The mean sum of a map's absolute values (Equation 7).

    A map that merely vanishes scores well, so the same is given for maps scaled to a Frobenius norm of 1. That is
    `sqrt(k)` for `k` cells of equal size.
    """

    def observe(self, batch: Batch) -> Columns:
        return {"total": abs(batch.maps).sum((0, 2), dtype=float), "norm": _norms(batch.maps)}

    def score(self, table: DataFrame) -> Score:
        note = _for_some(table.total == 0, "the map is empty. They count as 0, and are left out when scaled.")
        return self.mean(
            table.total, details={"scaled": self.mean(table.total / table.norm.replace(0, nan))}, note=note
        )


class Localization(Measure):
    """The mean share of a map's positive attribution that lies inside `truth`."""

    better = "higher"

    def observe(self, batch: Batch) -> Columns:
        truth = by_cell(self.settings.truth[:, batch.samples])
        positive = np.maximum(batch.maps, 0)
        return {
            "inside": positive.sum((0, 2), float, where=truth),
            "total": positive.sum((0, 2), float),
            "marked": truth.any((0, 2)),
        }

    def score(self, table: DataFrame) -> Score:
        shares = (table.inside / table.total).fillna(0).clip(0, 1)
        note = _for_some(
            ~table.marked | (table.total == 0),
            "truth marks no cell, and they are left out, or the map has no positive value, and they count as 0.",
        )
        return self.mean(shares[table.marked], note=note)


class Randomization(Measure):
    """Whether a map depends on the weights at all (Adebayo et al., 2018).

    The weights of one layer at a time are drawn anew. The measure is the absolute rank correlation between the maps
    before and after, on the nonzero inputs, averaged over layers and then over samples.
    """

    def observe(self, batch: Batch) -> Columns:
        """A column for each layer, or none at all if the new weights cannot reach the explainer."""
        if isinstance(batch.explainer, UserFunction) and not isinstance(self.settings.runner, ModelRunner):
            return {}
        correlations = np.full((1 + len(self._redrawn_layers), len(batch)), nan)
        for draw, (repeat, weights) in enumerate(self._redrawn_layers, 1):
            redrawn = replace(batch, run=repeat(batch.run), draw=draw, weights=weights)
            # Where the output is the same, a map has no reason to change.
            affected = (redrawn.run.activity.membranes != batch.run.activity.membranes).any((0, 2))
            for sample in np.flatnonzero(affected):
                place = batch.places[sample]
                spikes = batch.cells[place] != 0
                if spikes.sum() > 1:
                    ranks = (rankdata(each.maps[place][spikes]) for each in (batch, redrawn))
                    correlations[draw, sample] = abs(correlation(*ranks))
        return dict(enumerate(correlations))

    def score(self, table: DataFrame) -> Score:
        if table.empty:
            return Score(nan, note="A function sees redrawn weights only in a torch module. Pass the module it uses.")
        means = table.mean(axis=1)
        note = _for_some(
            means.isna(), "there are under two nonzero inputs, or no weight has an effect. They are left out."
        )
        return self.mean(means, note=note)

    @cached_property
    def _redrawn_layers(self) -> list[tuple[Callable[[Run], Run], Any]]:
        """For each weight matrix or kernel, a function that repeats a Run with a new one, and that one by its name."""
        runner = self.settings.runner
        if not isinstance(runner, ModelRunner):
            weights = self.settings.first.weights
            return [(partial(_with_weight, n, self._drawn_like(weight)), None) for n, weight in enumerate(weights)]
        layers = list[Any]()
        modules = runner.sandbox.modules
        seen = {tensor for _, tensor in tensors_of(neurons_of(modules))}
        for name, weight in tensors_of(modules):
            if isinstance(weight, nn.Parameter) and weight.ndim > 1 and weight.numel() > 1 and weight not in seen:
                seen.add(weight)
                drawn = {name: weight.new_tensor(self._drawn_like(array(weight)))}
                layers.append((runner.with_weights(drawn), drawn))
        return layers

    def _drawn_like(self, weight: np.ndarray) -> np.ndarray:
        """Normal values with the mean and deviation of `weight`, so that the layer goes on firing."""
        random = np.random.default_rng([self.settings.seed, *weight.shape])
        return random.normal(weight.mean(), weight.std(), weight.shape).astype(weight.dtype)


def _with_weight(number: int, weight: np.ndarray, run: Run) -> Run:
    weights = list(run.weights)
    weights[number] = weight
    return run.with_weights(weights).rerun(run.inputs)


def objection(measure: str, settings: Settings) -> str | None:
    """Why a measure does not suit the input, if it does not."""
    cells = settings.cells
    match measure:
        case "correctness" if settings.static or not settings.binary:
            return "it inverts stretches of spikes, so it needs zeros and ones over time. 'flip-area' suits any input"
        case "completeness" if (cells == cells[0]).all():
            return "it shuffles cells in time, and this input is the same at every step"
        case "flip-area" | "correctness" | "completeness" if not settings.first.objective.decides:
            return "it counts changed decisions, and a regression has none. For a single logit, pass task='classes'"
        case "continuity" if not (
            settings.changes_x
            and settings.binary
            and minimum_filter1d(cells != 0, STEPS_FOR_ONE, 0, mode="constant").any()
        ):
            return (
                "it moves the ends of the input's runs of spikes by up to 10%, so it needs zeros and ones with a run "
                "of 10 steps, no layer=, and no model that draws its spikes"
            )
        case "localization" if settings.truth is None:
            return "it needs truth=, a mask of the cells that matter"
        case "localization" | "randomization" if settings.layer:
            return "it needs maps of the input, and not of a layer"
    return None


MEASURES: dict[str, type[Measure]] = {
    "flip-area": FlipArea,
    "correctness": Correctness,
    "completeness": Completeness,
    "continuity": Continuity,
    "compactness": Compactness,
    "localization": Localization,
    "randomization": Randomization,
}
