"""Output-completeness (Nguyen et al., Algorithm 3): whether the cells that a map marks are enough for the decision.

In each channel, the cells whose attribution is at most `epsilon` in size are shuffled in time. The measure is the
balanced accuracy against the original predictions. Higher is better. A map that marks every cell scores 1, so the
share of such cells is given too.
"""

from dataclasses import replace

import numpy as np

from snn_tsa.evaluation.explainers import Explainer
from snn_tsa.evaluation.scores import Score, balanced_accuracy, mean, rate
from snn_tsa.evaluation.trial import Study, Trial


def objection(study: Study) -> str | None:
    if (study.cells == study.cells[0]).all():
        return "it shuffles cells in time, and this input is the same at every step"
    return None


def observe(trial: Trial, values: np.ndarray, explainer: Explainer) -> list[tuple[int, int, float]]:
    cells, shares = trial.cells.copy(), []
    for sample, end in enumerate(trial.ends):
        unmarked = np.abs(values[:end, sample].astype(np.float32)) <= trial.study.epsilon
        cells[:end, sample] = shuffled(cells[:end, sample], unmarked, trial.generator("shuffle", sample))
        shares.append(unmarked.mean())
    return list(zip(trial.target, trial.on(cells).decision.prediction, shares, strict=True))


def score(records: list[tuple[int, int, float]], study: Study) -> Score:
    before, after, shares = map(np.array, zip(*records, strict=True))
    return replace(rate(balanced_accuracy(before, after), len(records)), details={"shuffled": mean(shares, study.seed)})


def shuffled(x: np.ndarray, where: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """`x` [time, channels] with each channel's cells in `where` in a random order."""
    in_order = np.argsort(~where, 0, kind="stable")
    at_random = np.argsort(np.where(where, random.random(x.shape), 1), 0, kind="stable")
    result = np.empty_like(x)
    np.put_along_axis(result, in_order, np.take_along_axis(x, at_random, 0), 0)
    return result
