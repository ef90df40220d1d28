"""Explain batches here or on an executor, in order, with only a few of them in memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from snn_tsa.analysis.request import Doubts
from snn_tsa.datasets.batches import Batch, explain_one
from snn_tsa.engine.tensors import one_thread
from snn_tsa.errors import InputError, SnnTsaError, UnsupportedModelError
from snn_tsa.values.explanation import Explanation

Done = tuple[Batch, Explanation, Doubts]


def check_executor(executor: Any) -> None:
    if not (executor is None or isinstance(executor, Executor) or hasattr(executor, "get_executor")):
        raise InputError(
            f"executor must be a concurrent.futures executor or a Dask client, not {type(executor).__name__}."
        )


def explained(batches: Iterable[Batch], executor: Any) -> Generator[Done, None, None]:
    """If reading a batch fails, the batches before it are still finished first."""
    if executor is None:
        for batch in batches:
            yield _finished(batch, partial(explain_one, batch))
        return
    if isinstance(executor, Executor):
        workers = getattr(executor, "_max_workers", 0)
    else:
        workers, executor = sum(executor.nthreads().values()), executor.get_executor(pure=False)
    most = 2 * (workers or os.cpu_count() or 1)
    submitted, failure = _submitted(batches, executor), None
    pending: deque[tuple[Batch, Future]] = deque()
    try:
        while True:
            try:
                for task in islice(submitted, most - len(pending)):
                    pending.append(task)
            except SnnTsaError as error:
                failure = error
            if not pending:
                break
            yield _finished(pending[0][0], pending[0][1].result)
            pending.popleft()
    finally:
        for _, future in pending:
            future.cancel()
    if failure:
        raise failure


def _submitted(batches: Iterable[Batch], executor: Executor) -> Iterator[tuple[Batch, Future]]:
    for batch in batches:
        try:
            future = executor.submit(_remotely, _compact(batch), os.getpid())
        except Exception as error:
            raise SnnTsaError(f"The executor did not take {batch.name}: {type(error).__name__}: {error}.") from error
        yield batch, future


def _finished(batch: Batch, result: Callable[[], tuple[Explanation, Doubts]]) -> Done:
    try:
        return batch, *result()
    except (InputError, UnsupportedModelError) as error:
        kind = InputError if isinstance(error, InputError) else UnsupportedModelError
        raise kind(f"Explaining {batch.name} failed. {error}") from error
    except Exception as error:
        raise SnnTsaError(f"Explaining {batch.name} failed with {type(error).__name__}: {error}.") from error


def _compact(batch: Batch) -> Batch:
    """Spikes and counts travel as bytes."""
    with np.errstate(invalid="ignore"):
        small = batch.inputs.astype(np.uint8)
    return replace(batch, inputs=small) if np.array_equal(small, batch.inputs) else batch


def _remotely(batch: Batch, caller: int) -> tuple[Explanation, Doubts]:
    """Another process works on one thread: the workers share the cores, and torch's threads hang after a fork."""
    with nullcontext() if os.getpid() == caller else one_thread():
        return explain_one(batch)
