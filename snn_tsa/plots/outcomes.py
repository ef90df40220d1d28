"""How the decisions of many samples turned out, and the mean map of each outcome, for a figure or for the page."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
import pandas as pd

from snn_tsa.formats.datasets import ExplainedDataset, outline_of, parts_of
from snn_tsa.plots.panels import (
    credit_text,
    drawable,
    is_image,
    joined,
    largest,
    question_text,
    shortened,
    summed_credit,
)
from snn_tsa.values.explanation import Explanation, by_target, class_name, credit_to, objective_of
from snn_tsa.values.objectives import alike
from snn_tsa.values.results import counted

Source = Explanation | ExplainedDataset

CELLS_AT_ONCE = 20_000_000
MOST_COLUMNS, MOST_MEAN_CELLS = 100, 20_000
"""A mean map over time joins steps until it has at most so many columns and, if that leaves ten columns, cells."""
MOST_ROWS = 40
UNSURE = 0.25
"""A decision is unsure if its lead is at most this share of the median lead. Scores have no common unit."""


class SampleSet:
    """The samples of an Explanation or of an explained data set, whose maps need not fit in memory.

    Attributes:
        outline: An Explanation with the decisions of all samples. Their maps come from `parts()`.
        lengths: The steps of each sample.
        credit: Which cells count in a sum of maps, and `remark` says so where that leaves any credit out.
    """

    def __init__(self, source: Any, shape: Any = None, credit: Any = None) -> None:
        self._source = source
        self._shape = shape
        in_file = isinstance(source, ExplainedDataset)
        self.outline = drawable(outline_of(source) if in_file else source, shape)
        self.lengths = source.lengths if in_file else np.full(len(source), len(source.inputs))
        first = next(self.parts())
        self.credit = "spikes" if credit is None else credit
        self.remark = credit_text(summed_credit(credit, first.values, first.inputs))

    def parts(self) -> Iterator[Explanation]:
        """Return the samples with their maps, some at a time."""
        if isinstance(self._source, ExplainedDataset):
            return (drawable(part, self._shape) for part in parts_of(self._source))
        e = self.outline
        size = ceil(CELLS_AT_ONCE * len(e) / e.values.size)
        return iter([e]) if size >= len(e) else (e[n : n + size] for n in range(0, len(e), size))


class Outcomes:
    """How each decision of an Explanation turned out.

    Attributes:
        measures: A number for each sample. A decision has a "lead", which is how far it is from changing. A
            regression has its first "output" and, with true values, the mean absolute "error".
        kinds: Masks of the "wrong", "right", "unsure" and "tied" samples, as far as the task and the labels tell.
        verdict: The result of all samples in a few words, or "" without labels.
    """

    def __init__(self, e: Explanation) -> None:
        self.e, objective = e, objective_of(e)
        self.kinds: dict[str, np.ndarray] = {}
        self.verdict = ""
        if e.prediction is None or not objective.decides:
            self.measures = {"output": e.scores[:, 0]}
            if e.labels is not None:
                self.measures["error"] = error = np.abs(e.scores - e.labels.reshape(e.scores.shape)).mean(1)
                self.verdict = f"mean absolute error {error.mean():.3g}"
            return
        lead = objective.lead(e.scores, objective.target(e.scores)) if objective.exclusive else np.abs(e.scores).min(1)
        self.measures = {"lead": lead}
        if e.labels is not None:
            right = alike(e.prediction, e.labels)
            self.kinds = {"wrong": ~right, "right": right}
            self.verdict = f"{right.sum():,} of {len(e):,} right{'' if objective.exclusive else ' in every label'}"
        self.kinds |= {"unsure": lead <= UNSURE * np.median(lead), "tied": lead == 0}

    def most_telling(self) -> np.ndarray:
        """Return all samples in the order in which a reader would miss them.

        First come the mistakes, taking turns among their kinds, then the ties, then the clearest sample of each
        decision, and then the closest calls. A regression goes by its errors, or else by the distance from the median.
        """
        e = self.e
        if not self.kinds:
            unusual = np.abs(e.scores - np.median(e.scores, 0)).mean(1)
            return np.argsort(-self.measures.get("error", unusual), kind="stable")
        lead = self.measures["lead"]
        wrong = self.kinds.get("wrong", False)
        outcome = _numbered(np.column_stack([part for part in (e.prediction, e.labels) if part is not None]))
        turn = pd.Series(lead).groupby(outcome).rank("first", ascending=False).to_numpy()
        return np.lexsort((lead, wrong * turn, np.select([wrong, self.kinds["tied"], turn == 1], [0, 1, 2], 3)))


def _numbered(rows: np.ndarray) -> np.ndarray:
    """Return a number for each row, which equal rows share."""
    return np.unique(rows, axis=0, return_inverse=True)[1].ravel()


@dataclass(frozen=True, eq=False)
class Tally:
    """A table of counts. `cells` [samples, n] holds the flat index of each cell that a sample counts in.

    `mistaken` [rows, columns] marks the cells of mistakes.
    """

    title: str
    row_title: str
    column_title: str
    rows: list[str]
    columns: list[str]
    cells: np.ndarray
    mistaken: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.cells.ravel(), minlength=self.mistaken.size).reshape(self.mistaken.shape)


def tally(e: Explanation) -> Tally | None:
    """Return the confusion matrix, or what stands for it without labels or with several. A regression has none."""
    if e.prediction is None or not objective_of(e).decides:
        return None
    predicted = e.prediction
    outputs = e.scores.shape[1]
    truth = predicted if e.labels is None else e.labels
    wrong = predicted != truth
    names = np.array(e.classes or range(outputs), str)
    if predicted.ndim > 1:
        shown = largest(wrong.sum(0) * len(e) + predicted.sum(0), MOST_ROWS)
        columns = ["on", "off"] if e.labels is None else ["rightly on", "rightly off", "wrongly on", "wrongly off"]
        row, column = np.indices((len(shown), len(columns)))
        cells = row[:, 0] * len(columns) + (~predicted + 2 * wrong)[:, shown]
        title = "Decisions by label" + (f", for {len(shown)} of {outputs}" if len(shown) < outputs else "")
        return Tally(title, "Label", "Predicted", names[shown].tolist(), columns, cells, column > 1)
    both = np.concatenate([predicted, truth])
    shown = largest(np.bincount(both, np.tile(wrong, 2) * len(both) + 1, outputs), MOST_ROWS)
    rows = names[shown].tolist() + (["all others"] if len(shown) < outputs else [])
    place = np.full((outputs, 1), len(shown))
    place[shown, 0] = range(len(shown))
    if e.labels is None:
        return Tally("Decisions", "Predicted", "", rows, ["samples"], place[predicted], np.zeros((len(rows), 1), bool))
    cells = place[truth] * len(rows) + place[predicted]
    return Tally("Confusion matrix", "True", "Predicted", rows, rows, cells, np.eye(len(rows)) == 0)


class Group:
    """The samples whose maps answer the same question, and which with labels also have the same outcome.

    Attributes:
        question: What the maps answer.
        members: A mask of the samples, and `count` their number.
        who: The samples in words.
        mistaken: Whether their decision is wrong.
    """

    def __init__(self, e: Explanation, maps: np.ndarray) -> None:
        """`maps` is a mask [targets, batch] of the group's maps."""
        place, sample = np.argwhere(maps)[0]
        self.question, self.members, self.count = question_text(e, sample, place), np.asarray(maps.any(0)), maps.sum()
        self.who = counted(self.count)
        self.mistaken = False
        if e.task == "classes" and e.labels is not None and e.prediction is not None:
            truth = e.labels[sample]
            predicted = e.prediction[sample]
            self.mistaken = truth != predicted
            self.who += f" of {class_name(e, truth)}"
            if self.mistaken:
                self.who += f", taken for {class_name(e, predicted)}"


class GroupMeans:
    """The mean maps of the `most` largest groups of samples. Mistakes come last, with the most common first.

    Attributes:
        groups: The Groups.
        maps: Their means [groups, rows, columns]. The rows are channels, and a column is the mean of `block` steps.
        block: None for an image, which is summed over steps and channels, and a static input, summed over steps.
        steps: The steps of the longest sample.
        title: What a reader must know of the maps.
    """

    def __init__(self, samples: SampleSet, most: int) -> None:
        e = shortened(samples.outline)
        steps = samples.lengths.max()
        numbers = _group_numbers(e)
        counts = np.bincount(numbers[numbers >= 0])
        groups = {number: Group(e, numbers == number) for number in largest(counts, most)}
        shown = sorted(groups, key=lambda number: -counts[number] if groups[number].mistaken else -np.inf)

        over_time = not is_image(e) and e.time_axis is not None and steps > 1
        columns = np.clip(MOST_MEAN_CELLS // e.inputs.shape[2], 10, MOST_COLUMNS) if over_time else 1
        block = ceil(steps / columns)
        firsts = np.arange(0, steps, block)
        sums = np.zeros((len(shown), len(firsts), *e.inputs.shape[2:]))
        start = 0
        for part in samples.parts():
            values = credit_to(samples.credit, by_target(part)[0], part.inputs)
            blocks = np.add.reduceat(values, firsts[firsts < len(part.inputs)], 1).swapaxes(1, 2)
            for total, number in zip(sums, shown, strict=True):
                total[: blocks.shape[2]] += blocks[numbers[:, start : start + len(part)] == number].sum(0)
            start += len(part)

        self.groups = [groups[number] for number in shown]
        self.steps = steps
        self.block = block if over_time else None
        self.maps = (sums.sum((1, 2)) if is_image(e) else sums.swapaxes(1, 2)) / counts[shown, None, None]
        if over_time:
            self.maps /= np.diff(firsts, append=steps)
        self.title = joined(
            "each on its own scale",
            not over_time and "summed over steps",
            samples.remark,
            len(counts) > most and f"the {most} largest of {len(counts)} groups",
            by="; ",
        )


def _group_numbers(e: Explanation) -> np.ndarray:
    """Return the group of each map [targets, batch], or -1 for a map that is in none.

    Of a labelled sample's maps for every class, only that of the predicted class is in a group.
    """
    targets = by_target(e)[1]
    labelled = e.task == "classes" and e.labels is not None
    traits: list[Any] = [e.labels, e.prediction] if labelled else []
    traits += [targets, targets if e.against is None else e.against]
    counts = (targets == e.prediction) if labelled and len(targets) > 1 else np.full(targets.shape, True)
    numbers = np.full(targets.shape, -1)
    numbers[counts] = _numbered(np.stack(np.broadcast_arrays(*traits), -1)[counts])
    return numbers
