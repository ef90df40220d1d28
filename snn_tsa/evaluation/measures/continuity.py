"""Continuity (Nguyen et al., Equation 6): how far a map moves when the input changes a little.

One end of each run of spikes moves, either way, by up to 10% of the run's length. The measure is the largest
Frobenius distance, over the samples, between the maps before and after. Lower is better. A map that merely vanishes
scores well, so the distance between maps scaled to a norm of 1 is given too.
"""

import numpy as np

from snn_tsa.evaluation.batch import Batch, Settings, on_a_layer
from snn_tsa.evaluation.explainers import Explainer
from snn_tsa.evaluation.scores import Score

STEPS_FOR_ONE = 10
"""An end may move one step for every so many steps of its run."""


def objection(settings: Settings) -> str | None:
    if objection := on_a_layer(settings):
        return objection
    if settings.runner.draws:
        return "it moves the ends of runs of spikes, and this model draws its spikes at random"
    if settings.static or not settings.binary:
        return "it moves the ends of runs of spikes, so it needs zeros and ones over time"
    if not any(_can_move(settings.cells[:, sample]) for sample in range(settings.cells.shape[1])):
        return f"it moves the ends of runs of spikes by up to 10%, and no run here lasts {STEPS_FOR_ONE} steps"
    return None


def observe(batch: Batch, values: np.ndarray, explainer: Explainer) -> list[tuple[float, float, bool]]:
    cells = batch.cells.copy()
    for sample, end in enumerate(batch.ends):
        cells[:end, sample] = retimed(cells[:end, sample], batch.generator("retime", sample))
    moved, others = (cells != batch.cells).any((0, 2)), explainer(batch.on(cells), 1)
    return [(*_distances(values[:, sample], others[:, sample]), moved[sample]) for sample in range(len(batch))]


def score(records: list[tuple[float, float, bool]], settings: Settings) -> Score:
    plain, scaled, moved = np.max(records, 0).tolist()
    if not moved:
        return Score(np.nan, note="No run of spikes moved in this draw. Use more samples, or longer runs.")
    return Score(plain, details={"scaled": Score(scaled)})


def retimed(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """`x` [time, channels] with one end of each run moved. Runs that meet merge."""
    channels, ends = _runs(x)
    reach = (ends[:, 1] - ends[:, 0]) // STEPS_FOR_ONE
    ends[np.arange(len(ends)), random.integers(2, size=len(ends))] += random.integers(-reach, reach + 1)
    edges = np.zeros((len(x) + 1, x.shape[1]), int)
    np.add.at(edges, (ends.clip(0, len(x)), channels[:, None]), [1, -1])
    return edges.cumsum(0)[:-1] > 0


def _runs(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each run's channel, and its first step and the one after its last as [runs, 2]."""
    channels, steps = np.nonzero(np.diff(x.reshape(len(x), -1).T != 0, prepend=False, append=False))
    return channels[::2], steps.reshape(-1, 2)


def _can_move(x: np.ndarray) -> bool:
    return bool((np.diff(_runs(x)[1]) >= STEPS_FOR_ONE).any())


def _distances(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    a, b = first.astype(float), second.astype(float)
    scaled = a / (np.linalg.norm(a) or 1) - b / (np.linalg.norm(b) or 1)
    return float(np.linalg.norm(a - b)), float(np.linalg.norm(scaled))
