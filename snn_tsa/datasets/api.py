"""`explain_dataset`: many samples into one file, in bounded memory, with nothing lost if it is stopped."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from typing_extensions import Unpack

from snn_tsa.analysis.request import NO_CONTRAST, Checks, Request
from snn_tsa.capture.options import (
    MethodArguments,
    method_options,
    run_options,
    with_run_options,
)
from snn_tsa.datasets.journal import Journal, claimed
from snn_tsa.datasets.parts import Work
from snn_tsa.datasets.samples import checked_length, for_each
from snn_tsa.datasets.schedule import Schedule
from snn_tsa.datasets.workers import check_executor, explained
from snn_tsa.errors import InputError, SnnTsaError, UnsupportedModelError
from snn_tsa.files import as_path, interruptible
from snn_tsa.formats.datasets import ExplainedDataset, open_dataset
from snn_tsa.progress import progress_bar
from snn_tsa.runs.runner import check_model
from snn_tsa.values.arguments import whole_number
from snn_tsa.values.network import Network


@with_run_options(open_ended=True)
def explain_dataset(
    model: Network | Callable[..., Any],
    dataset: Any,
    path: str | os.PathLike[str],
    *,
    executor: Any = None,
    method: str = "auto",
    target: Any = None,
    against: Any = None,
    labels: Any = None,
    at: Any = -1,
    layer: str | None = None,
    channels: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    batch_size: int | None = None,
    progress: bool = True,
    **options: Unpack[MethodArguments],
) -> ExplainedDataset:
    """Explain every sample of a dataset into one file, and return what `load` gives for it.

    If the call is stopped in any way, the same call again goes on from the finished work.

    Args:
        model: A torch module, a function or a Network. A model is traced on one sample, and its Network runs them all.
            A model that no Network describes runs them itself.
        dataset: A torch or Tonic Dataset, or a list. Each item is an input [time, ...], or an input and its label.
            Samples may differ in length.
        path: The file to write. Unfinished work lies in a folder beside it, whose name ends in `.parts`.
        executor: A `concurrent.futures` executor or a Dask client, to explain batches in parallel.
        labels: The true classes or values, in place of those in the items.
        at: The step whose decision is explained, or one for each sample. A negative one counts from the sample's end.
        time_axis: Where a module takes time in its input, as in `explain`. Samples always have time first, unless
            they are static.
        progress: Whether a run of more than two seconds shows a bar on standard error.

    The other arguments are those of `explain`.

    Raises:
        InputError: A sample is bad, or `path` is in use or holds work with another model, dataset or options.
    """
    count, path = checked_length(dataset), as_path(path)
    running = run_options(options)
    check_model(model, running)
    check_executor(executor)
    request = Request(method, target, against, layer, labels, channels, classes, method_options(options))
    if request.labels is not None and request.labels.shape[:1] != (count,):
        raise InputError(
            f"labels must have one entry for each of {count} samples, not the shape {request.labels.shape}."
        )
    if not request.target_layer:
        request = replace(
            request, target=for_each(target, "target", count), against=for_each(against, "against", count)
        )
    if against is not None and np.array_equal(request.target, request.against):
        raise InputError(NO_CONTRAST)
    size = None if batch_size is None else whole_number(batch_size, "batch_size")
    work = Work(request.matched(model), running, request, for_each(at, "at", count))
    with interruptible() as stop_if_interrupted, claimed(path):
        schedule = Schedule(work, dataset, count, size)
        if executor is not None and callable(schedule.work.model):
            raise UnsupportedModelError(
                "An executor is sent the model's Network, but this model has none, or draws its input spikes inside "
                "forward. Leave out executor=."
            )
        journal = Journal(path, schedule.provenance)
        journal.check(schedule, progress, stop_if_interrupted)
        _fill(journal, schedule, executor, progress, stop_if_interrupted)
        journal.finish()
        return open_dataset(path)


def _fill(
    journal: Journal, schedule: Schedule, executor: Any, progress: bool, stop_if_interrupted: Callable[[], None]
) -> None:
    checks, count = Checks(), journal.provenance["samples"]
    results = explained(schedule.work, schedule.parts(journal.done), executor)
    try:
        with closing(results), progress_bar(count, "samples", progress, journal.done) as bar:
            for part, explanation, found in results:
                stop_if_interrupted()
                journal.add(part, explanation)
                checks.absorb(found)
                bar.update(len(explanation))
    except SnnTsaError as error:
        if journal.done:
            error.args = (
                f"{error} The first {journal.done:,} samples are kept, and the same call goes on from there.",
            )
        raise
    checks.report()
