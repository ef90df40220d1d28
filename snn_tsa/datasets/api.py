"""`explain_dataset`: many samples into one file, in bounded memory, with nothing lost if it is stopped."""

import os
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np
from torch import nn

from snn_tsa.analysis.request import Doubts, Question
from snn_tsa.capture.driver import Calling
from snn_tsa.capture.readout_names import Readout
from snn_tsa.datasets.batches import Job
from snn_tsa.datasets.journal import Journal, claimed
from snn_tsa.datasets.plans import Plan
from snn_tsa.datasets.samples import checked_length
from snn_tsa.datasets.workers import check_executor, explained
from snn_tsa.errors import InputError, SnnTsaError, UnsupportedModelError
from snn_tsa.files import as_path
from snn_tsa.formats.datasets import ExplainedDataset, open_dataset
from snn_tsa.progress import progress_bar
from snn_tsa.runs.subjects import check_call
from snn_tsa.values.arguments import whole_number
from snn_tsa.values.network import Network


def explain_dataset(
    model: nn.Module | Network,
    dataset: Any,
    path: str | os.PathLike[str],
    *,
    executor: Any = None,
    method: str = "tsa-ns",
    target: Any = None,
    against: Any = None,
    readout: Readout = "auto",
    at: Any = -1,
    layer: str | None = None,
    time_axis: int | None = 0,
    steps: int | None = None,
    loop: bool | None = None,
    forward_kwargs: dict[str, Any] | None = None,
    channels: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    progress: bool = True,
    **options: Any,
) -> ExplainedDataset:
    """Explain every sample of a dataset into one file, and return what `load` gives for it.

    If the call is stopped in any way, the same call again goes on from the finished work.

    Args:
        model: A torch module or a Network. A module is traced on one sample, and its Network runs them all.
        dataset: A torch or Tonic Dataset, or a list. Each item is an input [time, ...], or an input and its label.
            Samples may differ in length.
        path: The file to write. Unfinished work lies in a folder beside it, whose name ends in `.parts`.
        executor: A `concurrent.futures` executor or a Dask client, to explain batches in parallel.
        at: The step whose decision is explained, or one for each sample. A negative one counts from the sample's end.
        time_axis: Where a module takes time in its input, as in `explain`. Samples always have time first, unless
            this is None for static ones.
        progress: Whether a run of more than two seconds shows a bar on standard error.

    The other arguments are those of `explain`.

    Raises:
        InputError: A sample is bad, or `path` is in use or holds work with another model, dataset or options.
    """
    calling, count, path = Calling(time_axis, steps, loop, forward_kwargs, seed), checked_length(dataset), as_path(path)
    check_call(model, calling, readout)
    check_executor(executor)
    target, against = _for_each(target, "target", count), _for_each(against, "against", count)
    question = Question(method, target, against, _for_each(at, "at", count), layer, channels, classes, options)
    size = None if batch_size is None else whole_number(batch_size, "batch_size")
    plan = Plan(Job(model, calling, readout, question), dataset, count, size)
    if executor is not None and isinstance(plan.job.model, nn.Module):
        raise UnsupportedModelError(
            "An executor is sent the model's Network, but this model cannot be traced or draws its input spikes inside "
            "forward. Leave out executor=."
        )
    with claimed(path):
        journal = Journal(path, plan.recipe)
        journal.check(plan, progress)
        _fill(journal, plan, executor, progress)
        journal.finish()
        return open_dataset(path)


def _fill(journal: Journal, plan: Plan, executor: Any, progress: bool) -> None:
    doubts, count = Doubts(plan.job.question), journal.recipe["samples"]
    results = explained(plan.batches(journal.done), executor)
    try:
        with closing(results), progress_bar(count, "samples", progress, journal.done) as bar:
            for batch, explanation, found in results:
                journal.add(batch, explanation)
                doubts.absorb(found)
                bar.update(len(explanation))
    except SnnTsaError as error:
        if journal.done:
            error.args = (
                f"{error} The first {journal.done:,} samples are kept, and the same call goes on from there.",
            )
        raise
    doubts.report()


def _for_each(value: Any, name: str, count: int) -> Any:
    """One value for all samples, or an array of one for each."""
    if value is None or isinstance(value, str):
        return value
    array = np.asarray(value.cpu() if hasattr(value, "cpu") else value)
    if array.shape not in ((), (1,), (count,)):
        raise InputError(f"{name} must be one value, or one for each of {count} samples, not {array.shape}.")
    if name == "at" and array.dtype.kind not in "iu":
        raise InputError(f"at must be a whole number, or one for each sample, not {value!r}.")
    return array.item() if array.size == 1 else array
