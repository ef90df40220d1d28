"""`explain_dataset`: many samples into one file, in bounded memory, with nothing lost if it is stopped."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from snn_tsa.analysis.request import NO_CONTRAST, Checks, Request
from snn_tsa.capture.options import method_options, run_options, with_run_options
from snn_tsa.datasets.journal import claimed, finish, finished_samples, provenance_of
from snn_tsa.datasets.samples import checked_length, for_each
from snn_tsa.datasets.schedule import Explained, Part, Schedule, Work
from snn_tsa.engine.tensors import one_thread
from snn_tsa.errors import InputError, SnnTsaError, UnsupportedModelError
from snn_tsa.files import FileName, as_path, interruptible
from snn_tsa.formats.datasets import ExplainedDataset, write_part
from snn_tsa.progress import progress_bar
from snn_tsa.runs.batching import threads_for
from snn_tsa.values.network import Network

Results = Generator[Explained, None, None]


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

    with interruptible() as stop_if_interrupted, claimed(path), progress_bar(count, "samples", progress) as bar:

        def advance(samples: int) -> None:
            stop_if_interrupted()
            bar.update(samples)

        schedule = Schedule(model, dataset, running, request, at)
        provenance = provenance_of(schedule)
        done = finished_samples(path, provenance, schedule, advance)
        checks = Checks()
        try:
            with closing(_explained(schedule.work, schedule.parts(done), executor)) as results:
                for explanation, contents, noted in results:
                    advance(len(explanation))
                    write_part(path, provenance, done, explanation, contents)
                    done += len(explanation)
                    checks.absorb(noted)
        except Exception as error:
            kept = f" The first {done:,} samples are kept, and the same call goes on from there." if done else ""
            if not isinstance(error, SnnTsaError):
                raise SnnTsaError(f"The work or its executor failed: {error!r}.{kept}") from error
            error.args = (error.args[0] + kept,)
            raise
        checks.report()
        finish(path, provenance)
        return ExplainedDataset(path)


def _explained(work: Work, parts: Iterable[Part], executor: Any) -> Results:
    """The result of each part, in order. Without an executor, compiled work runs on threads while this one writes."""
    if executor is None:
        if callable(work.model) or callable(work.options.readout) or (threads := threads_for(work.model)) == 1:
            yield from map(Part.explain, parts)
        else:
            with one_thread(), ThreadPoolExecutor(threads) as pool:
                yield from _results(parts, pool, threads)
    elif callable(work.model):
        raise UnsupportedModelError(
            "An executor is sent the model's Network, but this model has none, or draws its input spikes inside "
            "forward. Leave out executor=."
        )
    elif isinstance(executor, Executor):
        yield from _results(parts, executor, None)
    else:
        yield from _results(parts, executor.get_executor(pure=False), sum(executor.nthreads().values()))


def _results(parts: Iterable[Part], executor: Executor, workers: int | None) -> Results:
    """The results in order, with two parts under way for each worker, or for each core if those are not known."""
    most = 2 * (workers or os.cpu_count() or 1)
    pending: deque[Future] = deque()
    try:
        for part in parts:
            pending.append(executor.submit(_remotely, part, os.getpid()))
            if len(pending) == most:
                yield pending[0].result()
                pending.popleft()
    except Exception:
        # The parts before one that cannot be read or sent still count. One that has failed is first, and fails again.
        yield from map(Future.result, pending)
        raise
    else:
        yield from map(Future.result, pending)
    finally:
        for future in pending:
            future.cancel()


def _remotely(part: Part, caller: int) -> Explained:
    """Explain a part. Another process takes one thread: workers share the cores, and torch hangs after a fork."""
    with nullcontext() if os.getpid() == caller else one_thread():
        return part.explain()
