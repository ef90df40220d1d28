"""Compactness (Nguyen et al., Equation 7): the mean sum of a map's absolute values. Lower is better.

A map that merely vanishes scores well, so the same is given for maps scaled to a Frobenius norm of 1. That is
`sqrt(k)` for `k` cells of equal size.
"""

from dataclasses import replace

import numpy as np

from snn_tsa.evaluation.batch import Batch, Settings
from snn_tsa.evaluation.explainers import Explainer
from snn_tsa.evaluation.scores import Score, for_some, mean


def objection(settings: Settings) -> None:
    return None


def observe(batch: Batch, values: np.ndarray, explainer: Explainer) -> list[tuple[float, float]]:
    sums, norms = np.abs(values).sum((0, 2), dtype=float), np.sqrt(np.einsum("tbc,tbc->b", values, values, dtype=float))
    return list(zip(sums, sums / np.where(norms > 0, norms, np.nan), strict=True))


def score(records: list[tuple[float, float]], settings: Settings) -> Score:
    sums, scaled = np.transpose(records)
    note = for_some(sums == 0, "the map is empty. They count as 0, and are left out when scaled.")
    return replace(mean(sums, settings.seed), details={"scaled": mean(scaled, settings.seed)}, note=note)
