"""Objectives: which number is explained, and what it means that a decision changes.

All scores here are [batch, outputs]. `target` and `against` name an output for each sample. Where `against` is the
target itself there is no contrast, and the sample is treated as without `against`.
"""

from typing import Any

import numpy as np
from scipy.special import expit, softmax

from snn_tsa.errors import InputError, check_choice
from snn_tsa.values.readouts import CHANCES


class Objective:
    """How the scores of one kind of task are read."""

    task: str
    decides = True
    """Whether there is a decision that can change. The output of a regression only moves."""
    exclusive = False
    """Whether the outputs are rivals, of which one wins."""

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        """The scores, from what the readout gives."""
        return outputs

    def on_outputs(self, weights: np.ndarray, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """`(weights * scores).sum(1)` as weights on the `outputs`, and a constant."""
        return weights, 0.0

    def direction(self, scores: np.ndarray, target: np.ndarray) -> np.ndarray:
        """The outputs that speak for `target`, as 1, and those that speak against it, as -1."""
        return _chosen(scores, target).astype(scores.dtype)

    def prediction(self, scores: np.ndarray) -> np.ndarray | None:
        """What the model decided."""
        return None

    def probabilities(self, scores: np.ndarray) -> np.ndarray | None:
        """How likely the model holds each class or label to be."""
        return None

    def target(self, scores: np.ndarray) -> np.ndarray:
        """The output that is explained unless the user names one. Tied scores go to the lowest."""
        return scores.argmax(1)

    def weights(self, scores: np.ndarray, target: np.ndarray, against: np.ndarray | None = None) -> np.ndarray:
        """The weights for which `(weights * scores).sum(1)` is the margin, the number that is explained."""
        chosen = _chosen(scores, target)
        rivals = softmax(np.where(chosen, -np.inf, scores), axis=1) if self.exclusive else np.zeros_like(scores)
        if against is not None:
            rivals = np.where((against == target)[:, None], rivals, _chosen(scores, against))
        return chosen - rivals

    def rival(self, scores: np.ndarray, target: np.ndarray, against: np.ndarray | None = None) -> np.ndarray:
        """The output `against`, or else the strongest of the others. Where outputs do not compete, it is the target."""
        rival = np.where(_chosen(scores, target), -np.inf, scores).argmax(1) if self.exclusive else target
        return rival if against is None else np.where(against == target, rival, against)

    def lead(self, scores: np.ndarray, target: np.ndarray, against: np.ndarray | None = None) -> np.ndarray:
        """How far the decision for `target` is from changing. With `against`, how far it is ahead of that."""
        rows = np.arange(len(scores))
        rival = self.rival(scores, target, against)
        return scores[rows, target] - np.where(rival == target, 0, scores[rows, rival])

    def decision(self, scores: np.ndarray, target: np.ndarray) -> np.ndarray:
        """The decision that concerns `target`, as a whole number: the class, or whether that label is on."""
        return (self.lead(scores, target) > 0).astype(np.int64)

    def side(self, scores: np.ndarray, target: np.ndarray) -> np.ndarray:
        """1 where raising the margin of the default `target` strengthens the decision, and -1 where it weakens it."""
        return np.ones(len(scores), np.int64)

    def ties(self, scores: np.ndarray) -> np.ndarray:
        """Whether the decision rests on nothing but the rule for ties."""
        return self.exclusive & (self.lead(scores, self.target(scores)) == 0)


class Classes(Objective):
    """The highest score wins. The margin is the target's lead over the other classes, weighted by their softmax."""

    task = "classes"
    exclusive = True

    def prediction(self, scores: np.ndarray) -> np.ndarray:
        return self.target(scores)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return softmax(scores, axis=1)

    def decision(self, scores: np.ndarray, target: np.ndarray) -> np.ndarray:
        return self.prediction(scores)


class Chances(Classes):
    """The scores are sums or means of probabilities, so no further softmax applies."""

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return scores / scores.sum(1, keepdims=True)


class TwoClasses(Classes):
    """One logit decides between two classes. Class 0 has the score 0, so that the softmax is the logit's sigmoid."""

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        return np.concatenate([np.zeros_like(outputs), outputs], -1)

    def on_outputs(self, weights: np.ndarray, outputs: np.ndarray) -> tuple[np.ndarray, float]:
        return weights[:, 1:], 0.0

    def direction(self, scores: np.ndarray, target: np.ndarray) -> np.ndarray:
        return (2 * target[:, None] - 1).astype(scores.dtype)


class Multilabel(Objective):
    """Each score is the logit of a label, which is on if that is positive. The margin is one label's logit."""

    task = "multilabel"

    def prediction(self, scores: np.ndarray) -> np.ndarray:
        return scores > 0

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return expit(scores)

    def side(self, scores: np.ndarray, target: np.ndarray) -> np.ndarray:
        return 2 * self.decision(scores, target) - 1


class Regression(Objective):
    """The margin is one output's value."""

    task = "regression"
    decides = False

    def target(self, scores: np.ndarray) -> np.ndarray:
        return np.zeros(len(scores), np.int64)


class BoundedRegression(Regression):
    """A regression whose outputs pass a sigmoid. Its tangent stands for that, and the intercept counts as a bias."""

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        return expit(outputs)

    def on_outputs(self, weights: np.ndarray, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = expit(outputs)
        slopes = weights * values * (1 - values)
        return slopes, (weights * values - slopes * outputs).sum(1)


OBJECTIVES: dict[str, Objective] = {objective.task: objective for objective in (Classes(), Multilabel(), Regression())}


def objective_for(task: str, outputs: int, squash: str | None = None) -> Objective:
    """The objective of a readout with so many `outputs`, to which the model may have applied a `squash`."""
    if task == "auto":
        task = "classes" if outputs > 1 or squash == "sigmoid" else "regression"
    if squash == CHANCES:
        return Chances() if task == "classes" else OBJECTIVES[task]
    if task == "classes":
        return OBJECTIVES[task] if outputs > 1 else TwoClasses()
    if squash not in (None, "sigmoid"):
        raise InputError(f"The model ends in a {squash}, which chooses one class, so task={task!r} does not suit it.")
    return BoundedRegression() if task == "regression" and squash else OBJECTIVES[task]


def checked_task(task: Any, labels: np.ndarray | None = None) -> str:
    """The user's `task`. For "auto", labels that are no classes settle it."""
    check_choice(task, "task", ("auto", *OBJECTIVES))
    if task != "auto" or labels is None or labels.dtype.kind not in "biuf":
        return task
    several = labels.ndim > 1 and labels.shape[1] > 1
    if (labels % 1).any() or (several and not np.isin(labels, (0, 1)).all()):
        return "regression"
    return "multilabel" if several and (labels.sum(1) != 1).any() else task


def _chosen(scores: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """A mask [batch, outputs] of each sample's one output."""
    return np.arange(scores.shape[1]) == outputs[:, None]


def alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each sample, whether two decisions are the same: in the class, or in every one of several labels."""
    return (first == second).reshape(len(first), -1).all(1)


def share_alike(first: np.ndarray | None, second: np.ndarray | None) -> float | None:
    """The share of samples that are `alike`. It is None without labels, and for a regression, which decides nothing."""
    return None if first is None or second is None else float(alike(first, second).mean())


def accuracy_text(prediction: np.ndarray | None, labels: np.ndarray | None, scores: np.ndarray | None = None) -> str:
    """The accuracy in a few words, or "" without labels. For a regression, the `scores` give the error."""
    if labels is None or not len(labels):
        return ""
    if prediction is None:
        assert scores is not None
        return f"mean absolute error {np.abs(scores - labels.reshape(scores.shape)).mean():.3g}"
    right = alike(prediction, labels)
    several = " in every label" if prediction.ndim > 1 else ""
    return f"accuracy {right.mean():.1%} ({right.sum():,} of {len(right):,} right{several})"
