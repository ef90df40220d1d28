"""Localization: the mean share of a map's positive attribution that lies inside `truth`. Higher is better."""

from dataclasses import replace

import numpy as np

from snn_tsa.evaluation.batch import Batch, Settings, on_a_layer
from snn_tsa.evaluation.explainers import Explainer
from snn_tsa.evaluation.scores import Score, for_some, mean

HIGHER_IS_BETTER = True


def objection(settings: Settings) -> str | None:
    return "it needs truth=, a mask of the cells that matter" if settings.truth is None else on_a_layer(settings)


def observe(batch: Batch, values: np.ndarray, explainer: Explainer) -> list[tuple[float, float, int]]:
    assert batch.settings.truth is not None
    truth, positive = batch.fitted(batch.settings.truth[:, batch.samples]), np.maximum(values, 0)
    inside, total = positive.sum((0, 2), float, where=truth), positive.sum((0, 2), float)
    return list(zip(inside, total, truth.sum((0, 2)), strict=True))


def score(records: list[tuple[float, float, int]], settings: Settings) -> Score:
    inside, total, marked = np.transpose(records)
    shares = np.where(marked, np.minimum(inside / np.where(total > 0, total, 1), 1), np.nan)
    notes = (
        for_some(marked == 0, "truth marks no cell. They are left out."),
        for_some((total == 0) & (marked > 0), "the map has no positive value. They count as 0."),
    )
    return replace(mean(shares, settings.seed), note=" ".join(filter(None, notes)) or None)
