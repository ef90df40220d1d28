"""The pass over a whole stream, for its decisions and for each window's sums."""

from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain
from typing import NamedTuple

import numpy as np

from snn_tsa.analysis.request import Checks, Request
from snn_tsa.engine.tangents import matrices_of
from snn_tsa.engine.tensors import one_thread
from snn_tsa.methods import METHODS
from snn_tsa.progress import progress_bar
from snn_tsa.runs.batching import is_compiled
from snn_tsa.runs.run import Run
from snn_tsa.streams import carried
from snn_tsa.streams.decisions import decisions_of
from snn_tsa.streams.sums import TsaPass
from snn_tsa.streams.windows import Windows
from snn_tsa.values.explanation import Explanation


class Results(NamedTuple):
    """Each has a row for each step. `sums` is empty if it was not asked for."""

    prediction: np.ndarray | None
    default_target: np.ndarray
    sums: np.ndarray


def whole_pass(windows: Windows, request: Request, like: Explanation | None, progress: bool) -> Results:
    """`like` is the Explanation of any step, if the sums are wanted.

    All windows share one pass where they can. The others are explained on their own, in batches.
    """
    example, total, checks = windows.example, len(windows.inputs), Checks()
    objective, shape = example.objective, (0,) if like is None else like.values.shape[2:]
    sums, targets = np.zeros((total, np.prod(shape)), example.inputs.dtype), np.zeros(total, np.int64)
    decided = objective.prediction(example.scores)
    prediction = None if decided is None else np.zeros((total, *decided.shape[1:]), decided.dtype)
    target = None if like is None or request.target is None else int(like.target[0])
    against = None if like is None or like.against is None else int(like.against[0])
    shared = None if like is None else _shared_pass(windows, request, sums.shape[1])

    def note(steps: slice | np.ndarray, run: Run, scores: np.ndarray, outputs: np.ndarray) -> None:
        targets[steps] = objective.target(scores)
        if prediction is not None:
            prediction[steps] = objective.prediction(scores)
        checks.note_layers(run)
        checks.note_decisions(run, outputs)

    def left_over() -> Iterator[np.ndarray]:
        """Do what one run can do for many steps, and give the steps that need their own."""
        if not windows.slides:
            yield np.arange(total)
            return
        context = shared.context if shared else 0 if example.readout.last_step_only else windows.window
        for start, lead, run in windows.spans(context):
            decisions, steps = decisions_of(run, start, lead, windows.window, target, against), run.steps - lead
            note(slice(start, start + steps), run, decisions.scores, decisions.outputs)
            left = np.full(steps, like is not None)
            left = shared.add_sums(run, decisions, sums[start : start + steps]) if shared else left
            bar.update(steps - int(left.sum()))
            yield start + np.flatnonzero(left)

    # Between the kernels, torch's operations are too short for a second thread.
    compiled = example.network is not None and is_compiled(example.network)
    with progress_bar(total, "steps", progress) as bar, one_thread() if compiled else nullcontext():
        for steps, run in chain.from_iterable(map(windows.batches, left_over())):
            if not windows.slides:
                note(steps, run, run.scores, run.scores)
            if like is not None:
                sums[steps] = _window_sums(run, request, target, against, windows.window)
            bar.update(len(steps))
    checks.report("steps")
    return Results(prediction, targets, sums.reshape(total, *shape))


def _shared_pass(windows: Windows, request: Request, cells: int) -> TsaPass | carried.CarriedPass | None:
    example, method = windows.example, METHODS[request.method]
    if example.network is None:
        return None
    if method.window_sums:
        return TsaPass(example, request, windows.window, method.lead(example, request.options), **method.window_sums)
    # Each cell is carried on its own, which only pays if a window has more steps than cells.
    if example.readout not in carried.READOUTS or cells > windows.window or not method.linear_form:
        return None
    matrices = matrices_of(example.network)
    return (
        None if matrices is None else carried.CarriedPass(matrices, method.linear_form, request.layer, windows.window)
    )


def _window_sums(run: Run, request: Request, target: int | None, against: int | None, window: int) -> np.ndarray:
    """Each sample's map, summed over the `window` steps up to its decision, as [batch, cells]."""
    options = request.options | {"layer": request.layer}
    options |= {} if against is None else {"against": np.full_like(run.at, against)}
    targets = run.target if target is None else np.full_like(run.at, target)
    values = METHODS[request.method].attribute(run, targets, **options).values
    inside = np.arange(len(values))[:, None] > run.at - window
    return values.reshape(*inside.shape, -1).sum(0, where=inside[..., None], dtype=float)
