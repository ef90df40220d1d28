"""Output-completeness (Nguyen et al., Algorithm 3): whether the cells that a map marks are enough for the decision.

In each channel, the cells whose attribution is at most `epsilon` in size are shuffled in time. The measure is the
balanced accuracy against the original predictions, averaged over 8 shuffles. Higher is better. A map that marks every
cell scores 1, so the share of shuffled cells is given too.
"""

from dataclasses import replace

import numpy as np

from snn_tsa.capture.readout_names import covered
from snn_tsa.evaluation.batch import Study, Trial, one_output
from snn_tsa.evaluation.explainers import Explainer
from snn_tsa.evaluation.scores import Score, balanced, mean, rate

SHUFFLES = 8


def objection(study: Study) -> str | None:
    if (study.cells == study.cells[0]).all():
        return "it shuffles cells in time, and this input is the same at every step"
    return one_output(study)


def observe(trial: Trial, values: np.ndarray, explainer: Explainer) -> list[tuple[int, float, float]]:
    unmarked = (np.abs(values.astype(np.float32)) <= trial.study.epsilon) & covered(len(values), trial.decision.at)
    generators = [trial.generator("shuffle", sample) for sample in range(len(trial))]
    predictions = []
    for _ in range(SHUFFLES if unmarked.any() else 1):
        cells = trial.cells.copy()
        for sample, random in enumerate(generators):
            shuffle(cells[:, sample], unmarked[:, sample], random)
        predictions.append(trial.on(cells).decision.prediction)
        trial.study.pulse()
    shares = unmarked.sum((0, 2)) / (trial.ends * values.shape[2])
    return list(zip(trial.target, np.mean(np.array(predictions) == trial.target, 0), shares, strict=True))


def score(records: list[tuple[int, float, float]], study: Study) -> Score:
    classes, kept, shares = map(np.array, zip(*records, strict=True))
    return replace(rate(balanced(classes, kept), len(records)), details={"shuffled": mean(shares, study.seed)})


def shuffle(x: np.ndarray, where: np.ndarray, random: np.random.Generator) -> None:
    """In each channel of `x` [time, channels], put the cells in `where` in a random order."""
    channels, steps = np.nonzero(where.T)
    x[steps, channels] = x[steps[np.argsort(channels + random.random(len(steps)) / 2)], channels]
