"""`explain_dataset`: many samples into one file, in bounded memory, with nothing lost if it is stopped."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from snn_tsa.analysis.request import NO_CONTRAST, Checks, Request
from snn_tsa.capture.options import method_options, run_options, with_run_options
from snn_tsa.datasets.journal import Journal, claimed
from snn_tsa.datasets.samples import checked_length, for_each
from snn_tsa.datasets.schedule import Explained, Part, Schedule, Work
from snn_tsa.engine.tensors import one_thread
from snn_tsa.errors import InputError, SnnTsaError, UnsupportedModelError
from snn_tsa.files import FileName, as_path, interruptible
from snn_tsa.formats.datasets import ExplainedDataset
from snn_tsa.progress import progress_bar
from snn_tsa.runs.batching import threads_for
from snn_tsa.runs.runner import check_model
from snn_tsa.values.network import Network
from snn_tsa.values.network.graph import in_order_of


@with_run_options(open_ended=True)
def explain_dataset(
    model: Network | Callable[..., Any],
    dataset: Any,
    path: FileName,
    *,
    executor: Any = None,
    method: str = "auto",
    target: Any = None,
    against: Any = None,
    labels: Any = None,
    at: Any = -1,
    layer: str | None = None,
    progress: bool = True,
    **options: Any,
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
    count = checked_length(dataset)
    path = as_path(path)
    request = Request(method, target, against, layer, labels, method_options(options))
    running = run_options(options, request.labels)
    check_model(model, running)
    if not (executor is None or isinstance(executor, Executor) or hasattr(executor, "get_executor")):
        raise InputError(f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}.")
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
    if isinstance(model, Network):
        model = in_order_of(model, running.channels)
    asked = Work(model, running, request, for_each(at, "at", count))

    with interruptible() as stop_if_interrupted, claimed(path), ExitStack() as stack:
        schedule = Schedule(asked, dataset)
        journal = Journal(path, schedule)
        checks = Checks()
        results = _explained(schedule.work, schedule.parts(journal.done), executor, stack)
        bar = stack.enter_context(progress_bar(count, "samples", progress))

        def advance(samples: int) -> None:
            stop_if_interrupted()
            bar.update(samples)

        journal.check(advance)
        try:
            for explanation, contents, noted in results:
                advance(len(explanation))
                journal.add(explanation, contents)
                checks.absorb(noted)
        except Exception as error:
            message = str(error) if isinstance(error, SnnTsaError) else f"The work or its executor failed: {error!r}."
            if journal.done:
                message += f" The first {journal.done:,} samples are kept, and the same call goes on from there."
            kind = next((kind for kind in (InputError, UnsupportedModelError) if isinstance(error, kind)), SnnTsaError)
            raise kind(message) from error
        checks.report()
        journal.finish()
        return ExplainedDataset(path)


def _explained(work: Work, parts: Iterable[Part], executor: Any, stack: ExitStack) -> Iterator[Explained]:
    """The result of each part, in order. Without an executor, compiled work runs on threads while this one writes."""
    workers = os.cpu_count() or 1  # A concurrent.futures executor does not tell its size.
    if executor is None:
        if callable(work.model) or callable(work.options.readout) or (workers := threads_for(work.model)) == 1:
            return map(Part.explain, parts)
        stack.enter_context(one_thread())
        executor = stack.enter_context(ThreadPoolExecutor(workers))
    elif callable(work.model):
        raise UnsupportedModelError(
            "An executor is sent the model's Network, but this model has none, or draws its input spikes inside "
            "forward. Leave out executor=."
        )
    elif not isinstance(executor, Executor):
        workers = sum(executor.nthreads().values()) or workers
        executor = executor.get_executor(pure=False)
    return stack.enter_context(closing(_results(_submitted(parts, executor), 2 * workers)))


def _submitted(parts: Iterable[Part], executor: Executor) -> Iterator[Future]:
    """A Future for each part. A failure to read or to send one comes as a Future too, so it waits for its turn."""
    try:
        for part in parts:
            yield executor.submit(_remotely, part, os.getpid())
    except Exception as error:
        failed: Future = Future()
        failed.set_exception(error)
        yield failed


def _results(futures: Iterator[Future], most: int) -> Generator[Explained, None, None]:
    """The results in order, with at most `most` of them under way."""
    pending = deque(islice(futures, most))
    try:
        while pending:
            yield pending.popleft().result()
            pending.extend(islice(futures, 1))
    finally:
        for future in pending:
            future.cancel()


def _remotely(part: Part, caller: int) -> Explained:
    """Explain a part. Another process takes one thread: workers share the cores, and torch hangs after a fork."""
    with nullcontext() if os.getpid() == caller else one_thread():
        return part.explain()
