"""How the decisions of many samples turned out: which are wrong or close, and how many are of each kind."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from snn_tsa.plots.panels import largest
from snn_tsa.values.explanation import Explanation, class_name, objective_of
from snn_tsa.values.objectives import alike

MOST_ROWS = 40
UNSURE = 0.25
"""A decision is unsure if its lead is at most this share of the median lead. Scores have no common unit."""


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


def leads(e: Explanation) -> np.ndarray | None:
    """How far each decision is from changing: the lead over the next class, or the smallest size of a label's logit."""
    objective = objective_of(e)
    if not objective.decides:
        return None
    return objective.lead(e.scores, objective.target(e.scores)) if objective.exclusive else np.abs(e.scores).min(1)


def errors(e: Explanation) -> np.ndarray | None:
    """For a regression with true values, each sample's mean absolute error."""
    if objective_of(e).decides or e.labels is None:
        return None
    return np.abs(e.scores - e.labels.reshape(e.scores.shape)).mean(1)


def kinds(e: Explanation) -> dict[str, np.ndarray]:
    """Masks of the "wrong", "right", "unsure" and "tied" samples, as far as the task and the labels tell."""
    found: dict[str, Any] = {}
    lead = leads(e)
    if lead is None:
        return {}
    if e.prediction is not None and e.labels is not None:
        found["wrong"] = ~alike(e.prediction, e.labels)
        found["right"] = ~found["wrong"]
    return found | {"unsure": lead <= UNSURE * np.median(lead), "tied": lead == 0}


def result_text(e: Explanation) -> str:
    """The result of all samples in a few words, or "" without labels."""
    if (error := errors(e)) is not None:
        return f"mean absolute error {error.mean():.3g}"
    if (right := kinds(e).get("right")) is None:
        return ""
    return f"{right.sum():,} of {len(e):,} right" + " in every label" * (not objective_of(e).exclusive)


def most_telling(e: Explanation) -> np.ndarray:
    """All samples, in the order in which a reader would miss them.

    First come the mistakes, taking turns among their kinds, then the ties, then the clearest sample of each decision,
    and then the closest calls. A regression goes by its errors, or else by the distance from the median output.
    """
    lead, error = leads(e), errors(e)
    if lead is None:
        size = np.abs(e.scores - np.median(e.scores, 0)).mean(1) if error is None else error
        return np.argsort(-size, kind="stable")
    found = kinds(e)
    outcome = np.column_stack([part for part in (e.prediction, e.labels) if part is not None])
    kind = np.unique(outcome, axis=0, return_inverse=True)[1].ravel()
    turn = pd.Series(lead).groupby(kind).rank(method="first", ascending=False).to_numpy()
    wrong = found.get("wrong", np.zeros(len(e), bool))
    return np.lexsort((lead, np.where(wrong, turn, 0), np.select([wrong, found["tied"], turn == 1], [0, 1, 2], 3)))


def tally(e: Explanation) -> Tally | None:
    """The confusion matrix, or what stands for it without labels or with several. A regression has none."""
    if e.prediction is None or not objective_of(e).decides:
        return None
    return (_of_classes if objective_of(e).exclusive else _of_labels)(e, e.prediction)


def _of_classes(e: Explanation, prediction: np.ndarray) -> Tally:
    count = e.scores.shape[1]
    truth = prediction if e.labels is None else e.labels
    both = np.concatenate([prediction, truth])
    shown = largest(np.bincount(both, np.tile(prediction != truth, 2) * len(both) + 1, count), MOST_ROWS)
    names = _names(e, shown) + ["all others"] * (len(shown) < count)
    place = np.full(count, len(shown))
    place[shown] = range(len(shown))
    if e.labels is None:
        mistaken = np.zeros((len(names), 1), bool)
        return Tally("Decisions", "Predicted", "", names, ["samples"], place[prediction, None], mistaken)
    cells = place[truth] * len(names) + place[prediction]
    return Tally("Confusion matrix", "True", "Predicted", names, names, cells[:, None], ~np.eye(len(names), dtype=bool))


def _of_labels(e: Explanation, prediction: np.ndarray) -> Tally:
    wrong = np.zeros_like(prediction) if e.labels is None else prediction != e.labels
    shown = largest(wrong.sum(0) * len(e) + prediction.sum(0), MOST_ROWS)
    columns = ["on", "off"] if e.labels is None else ["rightly on", "rightly off", "wrongly on", "wrongly off"]
    cells = (~prediction + 2 * wrong)[:, shown] + len(columns) * np.arange(len(shown))
    title = "Decisions by label" + f", for {len(shown)} of {wrong.shape[1]}" * (len(shown) < wrong.shape[1])
    mistaken = np.tile(np.arange(len(columns)) > 1, (len(shown), 1))
    return Tally(title, "Label", "Predicted", _names(e, shown), columns, cells, mistaken)


def _names(e: Explanation, indices: np.ndarray) -> list[str]:
    return [class_name(e, index) if e.classes else str(index) for index in indices]
