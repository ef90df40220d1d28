"""How well decisions agree with other decisions, or with the labels."""

import numpy as np


def alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each sample, whether two decisions are the same: in the class, or in every one of several labels."""
    return np.asarray(np.reshape(first == second, (len(first), -1)).all(1))


def share_alike(first: np.ndarray | None, second: np.ndarray | None) -> float | None:
    """The share of samples that are `alike`. It is None without labels, and for a regression, which decides nothing."""
    return None if first is None or second is None else float(alike(first, second).mean())


def accuracy_text(prediction: np.ndarray | None, labels: np.ndarray, scores: np.ndarray | None = None) -> str:
    """The accuracy in a few words. A regression has no `prediction`, and its `scores` give the error."""
    if prediction is None:
        assert scores is not None
        return f"mean absolute error {np.abs(scores - labels.reshape(scores.shape)).mean():.3g}"
    right, several = alike(prediction, labels), " in every label" if prediction.ndim > 1 else ""
    return f"accuracy {right.mean():.1%} ({right.sum():,} of {len(right):,} right{several})"
