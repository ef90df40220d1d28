"""Localization: the mean share of a map's positive attribution that lies inside `truth`. Higher is better."""

from dataclasses import replace

import numpy as np

from snn_tsa.evaluation.batch import Study, Trial
from snn_tsa.evaluation.explainers import Explainer
from snn_tsa.evaluation.scores import Score, for_some, mean


def objection(study: Study) -> str | None:
    return "it needs truth=, a mask of the cells that matter" if study.truth is None else None


def observe(trial: Trial, values: np.ndarray, explainer: Explainer) -> list[tuple[float, float, int]]:
    assert trial.study.truth is not None
    truth, positive = trial.fitted(trial.study.truth[:, trial.samples]), np.maximum(values, 0)
    inside, total = positive.sum((0, 2), float, where=truth), positive.sum((0, 2), float)
    return list(zip(inside, total, truth.sum((0, 2)), strict=True))


def score(records: list[tuple[float, float, int]], study: Study) -> Score:
    inside, total, marked = np.transpose(records)
    shares = np.where(marked, np.minimum(inside / np.where(total > 0, total, 1), 1), np.nan)
    notes = (
        for_some(marked == 0, "truth marks no cell. They are left out."),
        for_some((total == 0) & (marked > 0), "the map has no positive value. They count as 0."),
    )
    return replace(mean(shares, study.seed), note=" ".join(filter(None, notes)) or None)
