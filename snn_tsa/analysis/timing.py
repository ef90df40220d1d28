"""`timing`: how many steps a model needs, how far back it looks, and whether it uses timing or only rates."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from snn_tsa.analysis.request import Request
from snn_tsa.capture.options import run_options, with_run_options
from snn_tsa.errors import InputError, UnsupportedModelError, check_cells
from snn_tsa.progress import with_progress
from snn_tsa.runs.run import NoDecisionYet
from snn_tsa.runs.runner import Model, open_runner
from snn_tsa.values.objectives import accuracy_text, share_alike
from snn_tsa.values.results import Timing
from snn_tsa.values.tables import Table


@with_run_options(but=("channels",))
def timing(model: Model, x: Any = None, labels: Any = None, **options: Any) -> Timing:
    """Test how many steps a model needs, how far back it looks, and whether it uses timing or only rates.

    The input is ended after each step, as in `timeline`. It is also run with its early steps set to zero, and with
    its steps shuffled, for sizes of 1, 2, 3, 4, 6, 8, 12 and so on. A static input is only ended early.

    Args:
        labels: The true class or value of each sample.
        seed: For the shuffling, and for a model that draws its spikes inside forward.

    The other arguments are those of `explain`.
    """
    request = Request(labels=labels)
    runner = open_runner(model, x, run_options(options, request.labels))
    trials = defaultdict(list)
    originals = []
    for samples, run in request.runs(runner):
        if np.isnan(run.scores).any():
            raise InputError("The model's scores hold NaN at the last step, so there is no decision.")
        check_cells(run.steps * runner.batch * run.width, "The scores of all steps", "Pass fewer samples.")
        originals.append(run.scores)
        with suppress(NoDecisionYet):
            for steps, scores in enumerate(run.timeline(), 1):
                trials["steps", steps].append(scores)
        if run.steps > 1 and (runner.draws or not runner.is_static):
            with suppress(UnsupportedModelError):  # A Run whose input is tokens refuses them.
                for test, inputs in with_progress(
                    _rearranged(run.inputs, samples.start, runner.options.seed), "Rerunning"
                ):
                    trials[test].append(run.rerun(inputs).scores)

    original = np.concatenate(originals)
    objective = run.objective
    truth = request.true_labels(runner, run)
    prediction = objective.prediction(original)
    rows = []
    if not objective.decides and not np.ptp(original, axis=0).any():
        raise InputError(
            "A regression's changes are held against how its outputs vary. Pass samples that differ in them."
        )
    for test, parts in trials.items():
        if not np.isnan(scores := np.concatenate(parts)).any():  # A model may have no scores after very few steps.
            decided = objective.prediction(scores)
            if (kept := share_alike(prediction, decided)) is None:
                kept = max(0.0, float(1 - np.square(scores - original).mean() / original.var(0).mean()))
            rows.append((*test, kept, share_alike(decided, truth)))
    if not rows:
        raise InputError("This model cannot run fewer steps, and its input has no steps to rearrange.")
    table = Table(rows, columns=["test", "size", "kept", "accuracy"]).astype({"accuracy": float})
    notes: tuple[str, ...] = ()
    if prediction is not None and runner.batch > 1 and (prediction == prediction[0]).all():
        notes = ("All samples get the same decision, so these figures say little about the model as a whole.",)
    result = accuracy_text(prediction, truth, original)
    accuracy = np.float64(share_alike(prediction, truth))  # None becomes NaN.
    return Timing(table, run.steps, runner.batch, objective.decides, result, accuracy, notes)


def _rearranged(inputs: np.ndarray, first: int, seed: int) -> Iterator[tuple[tuple[str, int], np.ndarray]]:
    """Each test and size of "memory" and "shuffle", with its input. The batch starts at sample `first`."""
    steps = len(inputs)
    sizes = sorted({min(start << doublings, steps) for start in (1, 3) for doublings in range(steps.bit_length())})
    for size in sizes:
        recent = inputs.copy()
        recent[:-size] = 0
        yield ("memory", size), recent
    for size in sizes[1:]:
        # Each channel of each sample gets an order of its own within each block. The last block may be shorter.
        shuffled = inputs.copy()
        end = steps - steps % size
        for number, sample in enumerate(shuffled.swapaxes(0, 1), first):
            random = np.random.default_rng([seed, number, size])
            for blocks in (sample[:end].reshape(-1, size, *sample.shape[1:]), sample[None, end:]):
                blocks[:] = random.permuted(blocks, axis=1)
        yield ("shuffle", size), shuffled
