"""Explain parts here or on an executor, in order, with only a few of them in memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from snn_tsa.analysis.request import Checks
from snn_tsa.datasets.parts import Part, Work, explain_part
from snn_tsa.engine.tensors import one_thread
from snn_tsa.errors import InputError, SnnTsaError, UnsupportedModelError
from snn_tsa.runs.batching import threads_for
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.network import Network

Done = tuple[Part, Explanation, Checks]


def check_executor(executor: Any) -> None:
    if not (executor is None or isinstance(executor, Executor) or hasattr(executor, "get_executor")):
        raise InputError(
            f"executor must be a concurrent.futures executor or a Dask client, not {type(executor).__name__}."
        )


def explained(work: Work, parts: Iterable[Part], executor: Any) -> Generator[Done, None, None]:
    """Without an executor, compiled work runs on threads, while this one reads and writes."""
    threads = threads_for(work.model) if isinstance(work.model, Network) and not callable(work.options.readout) else 1
    if executor is not None:
        yield from _explained_on(executor, map(_compact, parts))
    elif threads > 1:
        with one_thread(), ThreadPoolExecutor(threads) as pool:
            yield from _explained_on(pool, parts)
    else:
        yield from (_finished(part, partial(explain_part, part)) for part in parts)


def _explained_on(executor: Any, parts: Iterable[Part]) -> Generator[Done, None, None]:
    """If reading a part fails, the parts before it are still finished first."""
    if isinstance(executor, Executor):
        workers = getattr(executor, "_max_workers", 0)
    else:
        workers, executor = sum(executor.nthreads().values()), executor.get_executor(pure=False)
    most = 2 * (workers or os.cpu_count() or 1)
    submitted, failure = _submitted(parts, executor), None
    pending: deque[tuple[Part, Future]] = deque()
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


def _submitted(parts: Iterable[Part], executor: Executor) -> Iterator[tuple[Part, Future]]:
    for part in parts:
        try:
            future = executor.submit(_remotely, part, os.getpid())
        except Exception as error:
            raise SnnTsaError(f"The executor did not take {part.name}: {type(error).__name__}: {error}.") from error
        yield part, future


def _finished(part: Part, result: Callable[[], tuple[Explanation, Checks]]) -> Done:
    try:
        return part, *result()
    except (InputError, UnsupportedModelError) as error:
        kind = InputError if isinstance(error, InputError) else UnsupportedModelError
        raise kind(f"Explaining {part.name} failed. {error}") from error
    except Exception as error:
        raise SnnTsaError(f"Explaining {part.name} failed with {type(error).__name__}: {error}.") from error


def _compact(part: Part) -> Part:
    """Spikes and counts travel as bytes."""
    with np.errstate(invalid="ignore"):
        small = part.inputs.astype(np.uint8)
    return replace(part, inputs=small) if np.array_equal(small, part.inputs) else part


def _remotely(part: Part, caller: int) -> tuple[Explanation, Checks]:
    """Another process works on one thread: the workers share the cores, and torch's threads hang after a fork."""
    with nullcontext() if os.getpid() == caller else one_thread():
        return explain_part(part)
