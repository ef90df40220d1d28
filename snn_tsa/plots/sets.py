"""Many samples, in memory or in a file, behind one interface; and their mean maps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from snn_tsa.formats.datasets import ExplainedDataset, outline_of, parts_of
from snn_tsa.plots.panels import (
    OUTPUT_WORDS,
    checked_explanation,
    chosen_credit,
    credit_text,
    drawn_shape,
    is_image,
    largest,
    lines,
    method_text,
    question_text,
    samples_text,
    shortener,
    target_text,
)
from snn_tsa.values.explanation import (
    Explanation,
    by_target,
    class_name,
    credit_to,
    named_rival,
    objective_of,
    target_name,
)
from snn_tsa.values.tables import groups_of, summary_keys, summary_of_parts

Source = Explanation | ExplainedDataset

CELLS_AT_ONCE = 20_000_000
MOST_COLUMNS, MOST_MEAN_CELLS = 100, 20_000
"""A mean map over time joins steps until it has at most so many columns and, if that leaves ten columns, cells."""


@dataclass(frozen=True, eq=False)
class SampleSet:
    """`outline` holds the decisions of all samples, and `lengths` their steps. Their maps come from `parts()`."""

    outline: Explanation
    lengths: np.ndarray
    parts: Callable[[], Iterator[Explanation]]


@dataclass(frozen=True, eq=False)
class Means:
    """A summary as `maps` [groups, cells or steps]. The mean of all samples is one group without a name or a count."""

    maps: np.ndarray
    names: list[str]
    counts: list[int]
    title: str


@dataclass(frozen=True, eq=False)
class Group:
    """The samples whose maps answer the same `question`, and which with labels also have the same outcome.

    `members` is a mask of them, and `who` describes them in words.
    """

    question: str
    who: str
    mistaken: bool
    members: np.ndarray


@dataclass(frozen=True, eq=False)
class GroupMeans:
    """The mean map of each of `groups`, as `maps` [groups, rows, columns].

    The rows are channels, and a column is the mean of `block` steps. An image is summed over steps and channels, and
    a static input over steps. Their `block` is None.
    """

    groups: list[Group]
    maps: np.ndarray
    block: int | None
    title: str


def sample_set(source: Any, shape: Any = None) -> SampleSet:
    """The samples of an Explanation or an explained data set, with each step laid out in `shape` if that is given."""
    if isinstance(source, ExplainedDataset):
        outline = checked_explanation(outline_of(source), shape)
        return SampleSet(outline, source.lengths, lambda: (checked_explanation(e, shape) for e in parts_of(source)))
    e = checked_explanation(source, shape)
    size = max(1, CELLS_AT_ONCE * len(e) // e.values.size)
    return SampleSet(e, np.full(len(e), len(e.inputs)), lambda: (e[n : n + size] for n in range(0, len(e), size)))


def _credited_parts(samples: SampleSet, credit: Any) -> tuple[str, Iterator[Explanation]]:
    """Which cells count in a summary, and the parts of the samples."""
    parts = samples.parts()
    first = next(parts)
    return chosen_credit(credit, True, first.values, first.inputs), chain([first], parts)


def group_means(samples: SampleSet, most: int, credit: Any = None) -> GroupMeans:
    """The means of the `most` largest groups. Mistakes come last, with the most common first."""
    e, (kind, parts) = samples.outline, _credited_parts(samples, credit)
    numbers = _group_numbers(e)
    counts = np.bincount(numbers[numbers >= 0])
    groups = {number: _group(e, numbers == number) for number in largest(counts, most)}
    shown = sorted(groups, key=lambda number: -counts[number] if groups[number].mistaken else -np.inf)
    steps, shape = int(samples.lengths.max()), drawn_shape(e.inputs.shape[2:])
    over_time = not is_image(e) and e.time_axis is not None and steps > 1
    block = -(-steps // min(MOST_COLUMNS, max(10, MOST_MEAN_CELLS // shape[0]))) if over_time else steps
    firsts = np.arange(0, steps, block)
    sums, start = np.zeros((len(shown), len(firsts), *shape)), 0
    for part in parts:
        values, own = credit_to(kind, by_target(part)[0], part.inputs), numbers[:, start : start + len(part)]
        blocks = np.add.reduceat(values, firsts[firsts < len(part.inputs)], 1).swapaxes(1, 2)
        for total, number in zip(sums, shown, strict=True):
            total[: blocks.shape[2]] += blocks[own == number].sum(0).reshape(-1, *shape)
        start += len(part)
    maps = sums.sum((1, 2)) if is_image(e) else sums.swapaxes(1, 2)
    if over_time:
        maps /= np.diff(firsts, append=steps)
    remarks = [
        "each on its own scale",
        "" if over_time else "summed over steps",
        credit_text(kind),
        f"the {most} largest of {len(counts)} groups" if len(counts) > most else "",
    ]
    return GroupMeans(
        [groups[number] for number in shown],
        maps / counts[shown, None, None],
        block if over_time else None,
        "; ".join(filter(None, remarks)),
    )


def _true_classes(e: Explanation) -> np.ndarray | None:
    return e.labels if objective_of(e).exclusive else None


def _group_numbers(e: Explanation) -> np.ndarray:
    """The group of each map [targets, batch]. A map that is in no group has -1.

    Of a labelled sample's maps for every class, only that of the predicted class is in a group.
    """
    targets, truth = by_target(e)[1], _true_classes(e)
    traits = [targets, targets if e.against is None else e.against]
    counted = np.ones(targets.shape, bool)
    if truth is not None:
        traits = [truth, e.prediction, *traits]  # type: ignore[list-item]
        counted &= (targets == e.prediction) | (e.target.ndim == 1)
    numbers = np.full(targets.shape, -1)
    table = np.stack(np.broadcast_arrays(*traits), -1)[counted]
    numbers[counted] = np.unique(table, axis=0, return_inverse=True)[1].ravel()
    return numbers


def _group(e: Explanation, maps: np.ndarray) -> Group:
    """The group of the `maps` that this mask [targets, batch] marks."""
    place, sample = np.argwhere(maps)[0]
    who, mistaken, truth = samples_text(int(maps.sum())), False, _true_classes(e)
    if truth is not None and e.prediction is not None:
        target = None if e.target_layer else by_target(e)[1][place, sample]
        mistaken, short = bool(truth[sample] != e.prediction[sample]), shortener(e)
        if truth[sample] not in (target, named_rival(e, sample, place)) or target != e.prediction[sample]:
            who += f" of {short(class_name(e, truth[sample]))}"  # The question alone does not tell.
        if mistaken and target != e.prediction[sample]:
            who += f", taken for {short(class_name(e, e.prediction[sample]))}"
        else:
            who += ", wrong" if mistaken else ", right"
    return Group(question_text(e, sample, place), who, mistaken, np.asarray(maps.any(0)))


def means_of(samples: SampleSet, by: Any, credit: Any = None) -> Means:
    e, (kind, parts) = samples.outline, _credited_parts(samples, credit)
    table, counts = summary_of_parts(parts, by, kind).to_numpy(), np.zeros(0, int)
    by = summary_keys(by)[0]
    if by:
        groups, counts = np.unique(groups_of(e, by), return_counts=True)
    else:
        table, groups = table.T, e.target[:, 0] if e.target.ndim == 2 else np.zeros(0, int)
        counts = np.full(len(groups), len(e))
    names = [(class_name if by == "label" else target_name)(e, group) for group in groups]
    title = f"{method_text(e)}: mean of {samples_text(len(e))}"
    if by:
        explained = "neuron" if e.target_layer else OUTPUT_WORDS[e.task][0]
        title += ", by true class" if by == "label" else f", by the {explained} explained"
    contrasted = e.against is not None and (e.against != e.target).any()
    about = _target_text(e, by) if by == "label" or contrasted or (e.target_layer and by != "class") else ""
    remark = "; ".join(filter(None, [about, credit_text(kind)]))
    return Means(table, names, counts.tolist(), lines(title, remark))


def _target_text(e: Explanation, by: str | None) -> str:
    """What the maps are about, where the names of the groups do not tell."""
    if e.target.ndim == 2:
        text = "the true class" if by == "label" else "its own class"
    elif all((each == each[0]).all() for each in (e.target, e.against) if each is not None):
        return f"each map explains {target_text(e, 0, 0)}"
    elif e.target_layer:
        text = f"a neuron of {e.target_layer}"
    else:
        named = (("the true class", e.labels), ("the predicted class", e.prediction))
        text = next((words for words, classes in named if (e.target == classes).all()), "its own target")
    if e.against is not None and (e.against != e.target).any():
        text += " against the true class" if (e.against == e.labels).all() else " against another"
        text += ", where they differ" if (e.against == e.target).any() else ""
    return f"each map explains {text}"
