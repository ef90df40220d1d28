"""`timing`: how many steps a model needs, how far back it looks, and whether it uses timing or only rates."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from typing_extensions import Unpack

from snn_tsa.analysis.request import Checks, Request
from snn_tsa.capture.options import RunArguments, run_options, with_run_options
from snn_tsa.errors import InputError, UnsupportedModelError, check_cells
from snn_tsa.runs.run import NoDecisionYet, Run
from snn_tsa.runs.runner import Model, open_runner
from snn_tsa.values.objectives import Objective, accuracy_text, share_alike
from snn_tsa.values.results import Timing
from snn_tsa.values.tables import Table

Trials = Iterator[tuple[str, int, np.ndarray]]
"""For each test and size, the scores [batch, outputs]."""


@with_run_options()
def timing(
    model: Model,
    x: Any = None,
    labels: Any = None,
    *,
    classes: Sequence[str] | None = None,
    batch_size: int | None = None,
    **options: Unpack[RunArguments],
) -> Timing:
    """Test how many steps a model needs, how far back it looks, and whether it uses timing or only rates.

    The input is ended after each step, as in `timeline`. It is also run with its early steps set to zero, and with
    its steps shuffled, for sizes of 1, 2, 3, 4, 6, 8, 12 and so on. A static input is only ended early.

    Args:
        labels: The true class or value of each sample.
        seed: For the shuffling, and for a model that draws its spikes inside forward.

    The other arguments are those of `explain`.
    """
    request = Request(labels=labels, classes=classes)
    runner = open_runner(model, x, run_options(options, request.labels), batch_size)
    checks, trials, originals = Checks(), defaultdict(list), []
    for samples, run in runner.runs():
        if np.isnan(run.scores).any():
            raise InputError("The model's scores hold NaN at the last step, so there is no decision.")
        if (truth := request.true_labels(runner, run)) is not None:
            checks.note_labels(run, truth[samples], runner.rule_is_known)
        check_cells(run.steps * runner.batch * run.scores.shape[1], "The scores of all steps", "Pass fewer samples.")
        originals.append(run.scores)
        found = list(_ended_early(run))
        if run.steps > 1 and (runner.draws or not runner.is_static):
            found += _rearranged(run, range(runner.batch)[samples], runner.options.seed)
        for test, size, scores in found:
            trials[test, size].append(scores)
    checks.check_readout()

    original, objective = np.concatenate(originals), run.objective
    prediction, rows = objective.prediction(original), []
    for (test, size), parts in trials.items():
        if not np.isnan(scores := np.concatenate(parts)).any():  # A model may have no scores after very few steps.
            rows.append((test, size, _kept(objective, original, scores), _accuracy(objective, scores, truth)))
    if not rows:
        raise InputError("This model cannot run fewer steps, and its input has no steps to rearrange.")
    table = Table(rows, columns=["test", "size", "kept", "accuracy"])
    notes = _notes(set(table["test"]), prediction)
    result = "" if truth is None else accuracy_text(prediction, truth, original)
    accuracy = _accuracy(objective, original, truth)
    return Timing(table, run.steps, runner.batch, objective.decides, result, accuracy, notes)


def _ended_early(run: Run) -> Trials:
    with suppress(NoDecisionYet):
        for step, scores in enumerate(run.timeline()):
            yield "steps", step + 1, scores


def _rearranged(run: Run, samples: range, seed: int) -> Trials:
    """The tests "memory" and "shuffle". A Run whose input is tokens refuses them."""
    inputs = run.inputs
    doubled = (first << doublings for first in (1, 3) for doublings in range(len(inputs).bit_length()))
    sizes = sorted({min(size, len(inputs)) for size in doubled})
    with suppress(UnsupportedModelError):
        for size in sizes:
            recent = inputs.copy()
            recent[:-size] = 0
            yield "memory", size, run.rerun(recent).scores
        for size in sizes[1:]:
            each = [_shuffled(inputs[:, row], size, (seed, sample)) for row, sample in enumerate(samples)]
            yield "shuffle", size, run.rerun(np.stack(each, 1)).scores


def _shuffled(sample: np.ndarray, size: int, seed: tuple[int, int]) -> np.ndarray:
    """One sample [time, ...], with each channel in an order of its own within each block of `size` steps."""
    random, end = np.random.default_rng([*seed, size]), len(sample) // size * size
    blocks = random.permuted(sample[:end].reshape(-1, size, *sample.shape[1:]), axis=1)
    return np.concatenate([blocks.reshape(sample[:end].shape), random.permuted(sample[end:], axis=0)])


def _kept(objective: Objective, original: np.ndarray, scores: np.ndarray) -> float:
    if (share := share_alike(objective.prediction(original), objective.prediction(scores))) is not None:
        return share
    if not np.ptp(original, axis=0).any():
        raise InputError(
            "A regression's changes are held against how its outputs vary. Pass samples that differ in them."
        )
    return max(0.0, float(1 - np.square(scores - original).mean() / original.var(0).mean()))


def _accuracy(objective: Objective, scores: np.ndarray, truth: np.ndarray | None) -> float:
    share = share_alike(objective.prediction(scores), truth)
    return np.nan if share is None else share


def _notes(tests: set[str], prediction: np.ndarray | None) -> tuple[str, ...]:
    notes = []
    if "steps" not in tests:
        notes.append("Ending early was not tested, since the model has no scores before its last step.")
    if "shuffle" not in tests:
        notes.append(
            "Memory and shuffling were not tested, since the input is static, one step long, or made of tokens."
        )
    if prediction is not None and len(prediction) > 1 and (prediction == prediction[0]).all():
        notes.append("All samples get the same decision, so these figures say little about the model as a whole.")
    return tuple(notes)
