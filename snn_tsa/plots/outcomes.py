"""How the decisions of many samples turned out, and the mean map of each outcome, for a figure or for the page."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
import pandas as pd

from snn_tsa.formats.datasets import ExplainedDataset, outline_of, parts_of
from snn_tsa.plots.panels import as_mask, credit_text, drawable, is_image, largest, question_text, shortened
from snn_tsa.values.explanation import Explanation, class_name, credit_to, joined, map_of, objective_of
from snn_tsa.values.objectives import accuracy_text, alike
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
        credit: Which cells count in a sum of maps.
    """

    def __init__(self, source: Any, shape: Any = None, credit: Any = None) -> None:
        self._source = source
        self._shape = shape
        in_file = isinstance(source, ExplainedDataset)
        self.outline = drawable(outline_of(source) if in_file else source, shape)
        self.lengths = source.lengths if in_file else np.full(len(source), len(source.inputs))
        self.credit = "spikes" if credit is None else credit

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
        tally: The confusion matrix, or what stands for it without labels or with several. A regression has None.
    """

    def __init__(self, e: Explanation) -> None:
        self.e = e
        self.verdict = accuracy_text(e.prediction, e.labels, e.scores)
        self.kinds: dict[str, np.ndarray] = {}
        self.tally = None
        objective = objective_of(e)
        if e.prediction is None or not objective.decides:
            self.measures = {"output": e.scores[:, 0]}
            if e.labels is not None:
                self.measures["error"] = np.abs(e.scores - e.labels.reshape(e.scores.shape)).mean(1)
            return
        lead = objective.lead(e.scores, e.scores.argmax(1)) if objective.exclusive else np.abs(e.scores).min(1)
        self.measures = {"lead": lead}
        self.tally = _tally(e, e.prediction)
        if e.labels is not None:
            right = alike(e.prediction, e.labels)
            self.kinds = {"wrong": ~right, "right": right}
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
        outcome = np.vstack([part.T for part in (e.prediction, e.labels) if part is not None])
        turn = pd.Series(lead).groupby(list(outcome)).rank("first", ascending=False).to_numpy()
        ordinary = (lead != 0) & (turn != 1)
        return np.lexsort((lead, ordinary, np.where(self.kinds.get("wrong", False), turn, np.inf)))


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


def _tally(e: Explanation, predicted: np.ndarray) -> Tally:
    """Return the counts of the `predicted` classes or labels. Of many, those with the most mistakes get a row."""
    outputs = e.scores.shape[1]
    truth = predicted if e.labels is None else e.labels
    on = as_mask(predicted, outputs)
    wrong = on != as_mask(truth, outputs)
    shown = largest(wrong.sum(0) * len(e) + on.sum(0), MOST_ROWS)
    rows = [e.classes[index] if e.classes else str(index) for index in shown]
    if e.task == "multilabel":
        columns = ["on", "off"] if e.labels is None else ["rightly on", "rightly off", "wrongly on", "wrongly off"]
        row, column = np.indices((len(shown), len(columns)))
        cells = row[:, 0] * len(columns) + (~on + 2 * wrong)[:, shown]
        title = "Decisions by label" + (f", for {len(shown)} of {outputs}" if len(shown) < outputs else "")
        return Tally(title, "Label", "Predicted", rows, columns, cells, column > 1)
    if len(shown) < outputs:
        rows.append("all others")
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
        members: A mask [targets, batch] of the maps, and `count` their number.
        who: The samples in words.
        mistaken: Whether their decision is wrong.
    """

    def __init__(self, e: Explanation, members: np.ndarray, outcome: list[int]) -> None:
        """`outcome` holds the true and the predicted class, or nothing."""
        place, sample = np.argwhere(members)[0]
        self.question = question_text(map_of(e, sample, place))
        self.members = members
        self.count = members.sum()
        self.who = counted(self.count)
        self.mistaken = len(set(outcome)) > 1
        if outcome:
            self.who += f" of {class_name(e, outcome[0])}"
        if self.mistaken:
            self.who += f", taken for {class_name(e, outcome[1])}"


def _largest_groups(e: Explanation, most: int) -> tuple[list[Group], int]:
    """Return the `most` largest Groups, and the number of all. Mistakes come last, with the most common first.

    Of a labelled sample's maps for every class, only that of the predicted class is in a group.
    """
    targets = np.atleast_2d(e.target)
    outcome: list[Any] = [e.labels, e.prediction] if e.task == "classes" and e.labels is not None else []
    traits = np.dstack(np.broadcast_arrays(*outcome, targets, targets if e.against is None else e.against))
    grouped = traits[targets == e.prediction] if outcome and len(targets) > 1 else np.concatenate(traits)
    kinds, counts = np.unique(grouped, axis=0, return_counts=True)
    groups = [Group(e, (traits == kind).all(2), list(kind[:-2])) for kind in kinds[largest(counts, most)]]
    return sorted(groups, key=lambda group: -group.count if group.mistaken else -np.inf), len(kinds)


class GroupMeans:
    """The mean maps of the `most` largest groups of samples.

    Attributes:
        groups: The Groups.
        maps: Their means [groups, rows, columns]. The rows are channels, and a column is the mean of `block` steps.
        block: None for an image, which is summed over steps and channels, and a static input, summed over steps.
        steps: The steps of the longest sample.
        title: What a reader must know of the maps.
    """

    def __init__(self, samples: SampleSet, most: int) -> None:
        e = shortened(samples.outline)
        self.groups, count = _largest_groups(e, most)
        self.steps = steps = samples.lengths.max()
        over_time = not is_image(e) and e.time_axis is not None and steps > 1
        columns = np.clip(MOST_MEAN_CELLS // e.inputs.shape[2], 10, MOST_COLUMNS) if over_time else 1
        block = ceil(steps / columns)
        firsts = np.arange(0, steps, block)
        means = np.zeros((len(self.groups), len(firsts), *e.inputs.shape[2:]))
        start = 0
        for part in samples.parts():
            values = credit_to(samples.credit, part.values.reshape(-1, *part.inputs.shape), part.inputs)
            blocks = np.add.reduceat(values, firsts[firsts < len(part.inputs)], 1).swapaxes(1, 2)
            for mean, group in zip(means, self.groups, strict=True):
                mean[: blocks.shape[2]] += blocks[group.members[:, start : start + len(part)]].sum(0) / group.count
            start += len(part)

        self.block = block if over_time else None
        self.maps = means.sum((1, 2)) if is_image(e) else means.swapaxes(1, 2)
        if over_time:
            self.maps /= np.diff(firsts, append=steps)
        self.title = joined(
            "each on its own scale",
            not over_time and "summed over steps",
            credit_text(samples.credit),
            count > most and f"the {most} largest of {count} groups",
            by="; ",
        )
