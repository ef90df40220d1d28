"""Objectives: which number is explained, and what it means that a decision changes.

All scores here are [batch, outputs]. `target` and `against` name an output for each sample.
"""

from abc import ABC, abstractmethod

import numpy as np


class Objective(ABC):
    """How the scores of one kind of task are read."""

    decides = True
    """Whether there is a decision that can change. The output of a regression only moves."""

    def prediction(self, scores: np.ndarray) -> np.ndarray:
        """What the model decided. Tied scores go to the lowest class."""
        return scores.argmax(1)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return softmax(scores)

    @abstractmethod
    def weights(self, scores: np.ndarray, target: np.ndarray, against: np.ndarray | None = None) -> np.ndarray:
        """The weights for which `(weights * scores).sum(1)` is the margin, the number that is explained."""

    def holds(self, scores: np.ndarray, target: np.ndarray, against: np.ndarray | None = None) -> np.ndarray:
        """Whether the decision is for `target`, or with `against`, whether `target` is ahead of it."""
        return self.prediction(scores) == target if against is None else self.lead(scores, target, against) > 0

    def lead(self, scores: np.ndarray, target: np.ndarray, against: np.ndarray | None = None) -> np.ndarray:
        """How far `target` is ahead of `against`, or else of the best other output."""
        rows, chosen = np.arange(len(scores)), _chosen(scores, target)
        rival = np.where(chosen, -np.inf, scores).max(1) if against is None else scores[rows, against]
        return scores[rows, target] - rival

    def ties(self, scores: np.ndarray) -> np.ndarray:
        """Whether the decision rests on nothing but the rule for ties."""
        return self.lead(scores, self.prediction(scores)) == 0


class Classes(Objective):
    """The highest score wins. The margin is the target's lead over the other classes, weighted by their softmax."""

    def weights(self, scores: np.ndarray, target: np.ndarray, against: np.ndarray | None = None) -> np.ndarray:
        chosen = _chosen(scores, target)
        rivals = softmax(np.where(chosen, -np.inf, scores)) if against is None else _chosen(scores, against)
        return chosen - rivals.astype(scores.dtype)


class Regression(Objective):
    """The margin is the output itself."""

    decides = False

    def weights(self, scores: np.ndarray, target: np.ndarray, against: np.ndarray | None = None) -> np.ndarray:
        return _chosen(scores, target).astype(scores.dtype) - (0 if against is None else _chosen(scores, against))


def objective_for(outputs: int) -> Objective:
    return Regression() if outputs == 1 else Classes()


def softmax(scores: np.ndarray) -> np.ndarray:
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _chosen(scores: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    return np.arange(scores.shape[1]) == outputs[:, None]
