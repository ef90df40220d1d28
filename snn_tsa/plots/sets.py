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
    lines,
    method_text,
    samples_text,
    target_text,
)
from snn_tsa.values.explanation import Explanation, class_name, objective_of, target_name
from snn_tsa.values.tables import groups_of, summary_of_parts

Source = Explanation | ExplainedDataset

CELLS_AT_ONCE = 20_000_000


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
    groups: list[int]
    title: str


def sample_set(source: Any, shape: Any = None) -> SampleSet:
    """The samples of an Explanation or an explained data set, with each step laid out in `shape` if that is given."""
    if isinstance(source, ExplainedDataset):
        outline = checked_explanation(outline_of(source), shape)
        return SampleSet(outline, source.lengths, lambda: (checked_explanation(e, shape) for e in parts_of(source)))
    e = checked_explanation(source, shape)
    size = max(1, CELLS_AT_ONCE * len(e) // e.values.size)
    return SampleSet(e, np.full(len(e), len(e.inputs)), lambda: (e[n : n + size] for n in range(0, len(e), size)))


def usual_grouping(e: Explanation) -> str:
    """By true class if that is known, and else by what is explained."""
    return "label" if e.labels is not None and objective_of(e).exclusive else "class"


def means_of(samples: SampleSet, by: str, credit: Any = None) -> Means:
    e, parts = samples.outline, samples.parts()
    first = next(parts)
    kind = chosen_credit(credit, True, first.values, first.inputs)
    table, counts = summary_of_parts(chain([first], parts), by, kind).to_numpy(), np.zeros(0, int)
    if by in ("class", "label"):
        groups, counts = np.unique(groups_of(e, by), return_counts=True)
    else:
        table, groups = table.T, e.target[:, 0] if e.target.ndim == 2 else np.zeros(0, int)
        counts = np.full(len(groups), len(e))
    names = [(class_name if by == "label" else target_name)(e, group) for group in groups]
    title = f"{method_text(e)}: mean of {samples_text(len(e))}"
    if by in ("class", "label"):
        explained = "neuron" if e.target_layer else OUTPUT_WORDS[e.task][0]
        title += ", by true class" if by == "label" else f", by the {explained} explained"
    about = _target_text(e) if by == "label" or (e.target_layer and by != "class") else ""
    remark = "; ".join(filter(None, [about, credit_text(kind)]))
    return Means(table, names, counts.tolist(), groups.tolist(), lines(title, remark))


def _target_text(e: Explanation) -> str:
    """What the maps are about, where the names of the groups do not tell."""
    if e.target.ndim == 2:
        text = "the true class"
    elif all((each == each[0]).all() for each in (e.target, e.against) if each is not None):
        return f"each map explains {target_text(e, 0, 0)}"
    elif e.target_layer:
        text = f"a neuron of {e.target_layer}"
    else:
        named = (("the true class", e.labels), ("the predicted class", e.prediction))
        text = next((words for words, classes in named if (e.target == classes).all()), "its own target")
    rival = (
        "" if e.against is None else " against the true class" if (e.against == e.labels).all() else " against another"
    )
    return f"each map explains {text}{rival}"
