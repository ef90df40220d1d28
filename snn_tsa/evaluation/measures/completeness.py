"""Output-completeness (Nguyen et al., Algorithm 3): whether the cells that a map marks are enough for the decision.

In each channel, the cells whose attribution is at most `epsilon` in size are shuffled in time. The measure is the
balanced accuracy against the original predictions, averaged over 8 shuffles. Higher is better. A map that marks every
cell scores 1, so the share of shuffled cells is given too.
"""

from dataclasses import replace

import numpy as np

from snn_tsa.evaluation.batch import Batch, Settings, no_decision
from snn_tsa.evaluation.explainers import Explainer
from snn_tsa.evaluation.scores import Score, balanced, mean, rate
from snn_tsa.values.readouts import covered

HIGHER_IS_BETTER = True
SHUFFLES = 8


def objection(settings: Settings) -> str | None:
    if (settings.cells == settings.cells[0]).all():
        return "it shuffles cells in time, and this input is the same at every step"
    return no_decision(settings)


def observe(batch: Batch, values: np.ndarray, explainer: Explainer) -> list[tuple[int, float, float]]:
    unmarked = (np.abs(values.astype(np.float32)) <= batch.settings.epsilon) & covered(len(values), batch.run.at)
    generators = [batch.generator("shuffle", sample) for sample in range(len(batch))]
    predictions = []
    for _ in range(SHUFFLES if unmarked.any() else 1):
        cells = batch.cells.copy()
        for sample, random in enumerate(generators):
            shuffle(cells[:, sample], unmarked[:, sample], random)
        predictions.append(batch.reruns.decisions(cells, np.arange(len(batch))))
        batch.settings.pulse()
    shares = unmarked.sum((0, 2)) / (batch.ends * values.shape[2])
    return list(zip(batch.decided, np.mean(np.array(predictions) == batch.decided, 0), shares, strict=True))


def score(records: list[tuple[int, float, float]], settings: Settings) -> Score:
    classes, kept, shares = map(np.array, zip(*records, strict=True))
    return replace(rate(balanced(classes, kept), len(records)), details={"shuffled": mean(shares, settings.seed)})


def shuffle(x: np.ndarray, where: np.ndarray, random: np.random.Generator) -> None:
    """In each channel of `x` [time, channels], put the cells in `where` in a random order."""
    channels, steps = np.nonzero(where.T)
    x[steps, channels] = x[steps[np.argsort(channels + random.random(len(steps)) / 2)], channels]
