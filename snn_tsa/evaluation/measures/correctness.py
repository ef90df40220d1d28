"""Correctness (Nguyen et al., Algorithm 2): how soon the decisions change as ranked segments are inverted.

Each channel's runs of one sign are cut into segments of at most 10 steps, from the run's end. They are inverted one
after another, by signed mean, largest first. At a tie the later channel goes first, as in the authors' program. The
curve is the balanced accuracy at each rank, and a sample that runs out of segments keeps its last prediction. The
measure is the area under the curve, divided by the curve's length. Lower is better.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from snn_tsa.evaluation.batch import Batch, Settings, no_decision
from snn_tsa.evaluation.explainers import Explainer
from snn_tsa.evaluation.reruns import NEVER
from snn_tsa.evaluation.scores import Score, class_weights, rate

LONGEST = 10


class Record(NamedTuple):
    """Whether the prediction was `expected`, at each of the `ranks` that were run."""

    expected: int
    ranks: np.ndarray
    hits: np.ndarray


def objection(settings: Settings) -> str | None:
    if settings.static or not settings.binary:
        return "it inverts stretches of spikes, so it needs zeros and ones over time. 'flip-area' suits any input"
    return no_decision(settings)


def observe(batch: Batch, values: np.ndarray, explainer: Explainer) -> list[Record]:
    settings, ranks, counts = batch.settings, np.full(values.shape, NEVER, np.int32), []
    for sample, end in enumerate(batch.ends):
        ranks[:end, sample], segments = ranked_segments(values[:end, sample])
        counts.append(_ranks_to_run(max(segments, 1), settings.max_ranks))
    expected = batch.decided if settings.labels is None else settings.labels[batch.samples]
    expected = expected if expected.ndim == 1 else expected[np.arange(len(batch)), batch.target].astype(np.int64)
    predictions = batch.reruns.after(ranks, counts)
    return [Record(c, ranks, found == c) for c, ranks, found in zip(expected, counts, predictions, strict=True)]


def score(records: list[Record], settings: Settings) -> Score:
    ranks = np.arange(1, max(record.ranks[-1] for record in records) + 1)
    weights = class_weights(np.array([record.expected for record in records]))
    curve = np.zeros(len(ranks))
    for weight, record in zip(weights, records, strict=True):
        curve += weight * np.interp(ranks, record.ranks, record.hits)
    curve = curve.round(12)  # The weights' sum is 1 only up to rounding.
    area = np.mean(curve[1:] + curve[:-1]) / 2 if len(curve) > 1 else curve[0]
    return replace(rate(area, len(records)), curve=(tuple(ranks.tolist()), tuple(curve.tolist())))


def ranked_segments(values: np.ndarray) -> tuple[np.ndarray, int]:
    """For a map [time, channels], the rank of each cell's segment, and the number of segments."""
    backwards = values[::-1].T
    signs, steps = np.sign(backwards.astype(np.float32)), np.arange(len(values))
    run_start = np.maximum.accumulate(np.where(np.diff(signs, prepend=0) != 0, steps, 0), 1)
    inside = signs != 0
    begins = (steps - run_start)[inside] % LONGEST == 0
    segment, channels = np.cumsum(begins) - 1, np.nonzero(inside)[0][begins]
    means = np.bincount(segment, backwards[inside]) / np.bincount(segment)
    ranks = np.full(backwards.shape, NEVER, np.int32)
    ranks[inside] = np.argsort(np.lexsort((-channels, -means)))[segment]
    return ranks.T[::-1], len(means)


def _ranks_to_run(segments: int, most: int | None) -> np.ndarray:
    """Every rank, or `most` of them at gaps that grow from 1, since a good curve falls early."""
    if most is None or segments <= most:
        return np.arange(1, segments + 1)
    return np.arange(1, most + 1) + np.round((segments - most) * np.linspace(0, 1, most) ** 2).astype(int)
