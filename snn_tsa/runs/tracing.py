"""The Network of a model, for the calls that go on without the model: `trace`, data sets and streams.

A tape proves a Network only at its own length. A long delay does not show in a short run, and a model may read its
last 20 steps, or divide by their number. So these calls lower the model again at another length, and compare.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from snn_tsa.capture.model import neurons_of
from snn_tsa.capture.options import RunOptions
from snn_tsa.errors import InputError, UntraceableError
from snn_tsa.runs.batching import TAPE_CELLS
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import ModelRunner, Runner, open_runner
from snn_tsa.values.network import Network

FURTHER_STEPS = 100
"""How far `trace` looks beyond the steps that it is given."""
COPIES = 3
"""The samples in a batch on which a model is traced. Fewer do not show that any batch will do."""


def network_of(run: Run) -> Any:
    """The Network of a Run, with the readout and the task by which that Run decides, or None if it has none."""
    return run.network and replace(run.network, readout=run.readout.name, scaling=run.scaling, task=run.task)


def first_run(runner: Runner) -> Run:
    """The Run of the first batch."""
    return runner.run(runner.batches[0])


def retraced(runner: Any, steps: int, network: bool | None = True) -> Run:
    """The model of `runner` on a few of its samples, which are cut or repeated to so many `steps`."""
    x = runner.x
    axis = runner.time_axis
    if runner.layout.batching != "whole" and not runner.options.forward_kwargs:
        x = x[:, :COPIES] if axis == 0 else x[:COPIES]
    if axis is not None:
        x = x.take(range(steps), axis, mode="wrap")
    options = replace(
        runner.options,
        time_axis=axis,
        loop=runner.layout.stepwise,
        steps=steps if axis is None else None,
        batch_size=COPIES,
    )
    other = open_runner(runner.model, x, options, network=network, decides=False)
    run = first_run(other)
    if run.steps != steps or other.interacts > runner.interacts:
        raise InputError(f"The model has a number of steps of its own, and does not take {steps:,}.")
    return run


def holds_at(runner: Any, network: Network, steps: int) -> bool:
    """Whether the model of `runner` has the same `network` on an input of so many `steps`.

    snnTorch's neurons can be watched without a tape, which is far faster, so that is tried first.

    Raises:
        InputError: The model does not take that length.
    """
    for proven in (None, True) if neurons_of(runner.sandbox.modules) else (True,):
        other = network_of(retraced(runner, steps, proven))
        if other and nearly_equal(network, replace(other, traced_on=network.traced_on)):
            return True
    return False


def traced(runner: Runner) -> Run:
    """A Run whose Network stands for the model on all of its input, and on longer ones."""
    if runner.refusal:
        raise runner.refusal
    if runner.draws:
        raise UntraceableError(
            "The model draws its input spikes inside forward, and a Network takes spikes that are already drawn. "
            "r = record(model, x) gives both, as r.network and r.inputs."
        )
    for samples in runner.batches:
        run = runner.run(samples)
    if run.steps == 1 and (runner.options.steps or not runner.is_static):
        raise InputError("A run of one step does not show delayed or recurrent connections. Trace with more steps.")
    if isinstance(runner, ModelRunner) and (runner.layout.stepwise or not runner.is_static):
        with suppress(InputError):  # A model of a fixed number of steps has no longer input.
            return _for_longer_input(runner, run)
    return run


def _for_longer_input(runner: ModelRunner, run: Run) -> Run:
    """`run`, or the same on the Network of a longer input if only that shows all connections."""
    # The tape of a wide model has room for few steps.
    affordable = TAPE_CELLS // (COPIES * runner.structure.cells) - run.steps
    further = max(min(FURTHER_STEPS, affordable), run.steps // 8 + 1)
    network = network_of(run)
    steps = run.steps + further
    if holds_at(runner, network, steps):
        return run
    if longer := network_of(retraced(runner, steps)):
        longer = replace(longer, traced_on=network.traced_on)
        again = open_runner(longer, run.inputs, for_network(runner.options)).run(slice(None))
        if nearly_equal(again.scores, run.scores) and holds_at(runner, longer, steps + further):
            return again
    raise UntraceableError(
        f"The model does something else on {steps} steps than on the {run.steps} of x, as it does if it reads only its "
        "last steps, or uses their number. record(model, x).network holds for this length alone."
    )


def batch_for(samples: np.ndarray, time_axis: int | None) -> np.ndarray:
    """`samples` [batch, time, ...], or static ones [batch, ...], in the layout that the model takes."""
    if time_axis is None:
        return samples
    if not -samples.ndim <= time_axis < samples.ndim:
        raise InputError(f"time_axis={time_axis} is not an axis of the model's input, which has {samples.ndim}.")
    return np.moveaxis(samples, 1, time_axis)


def runner_on_sample(model: Any, sample: np.ndarray, options: RunOptions, *, static: bool = True) -> Runner:
    """The module on a batch of copies of one `sample`, which has time first, or may be `static`.

    For `time_axis="auto"`, the batch is laid out in each way in turn, until the model's own reading agrees with one.
    """
    copies = np.stack([sample] * COPIES)
    options = replace(options, batch_size=None)
    if options.time_axis != "auto":
        return open_runner(model, batch_for(copies, options.time_axis), options, network=True)
    axes: list[int | None] = [0, 1, sample.ndim] if sample.ndim > 1 else []
    if static:  # Images of one channel are no sequences of one step.
        axes = [None, *axes] if options.steps or len(sample) == 1 else [*axes, None]
    failures = []
    for axis in axes:
        try:
            runner = open_runner(model, batch_for(copies, axis), options, network=True)
        except InputError as error:
            if axis is None and "steps=" in str(error):
                raise
            failures.append(error)
            continue
        if runner.time_axis == axis:
            return runner
    raise failures[0] if failures else InputError(f"Samples must have time first, and one of {sample.shape} does not.")


def for_network(options: RunOptions, time_axis: int | None = 0, steps: int | None = None) -> RunOptions:
    """The options that are left once a Network runs in place of its module. Only a static input has `steps`."""
    return replace(options, time_axis=time_axis, steps=steps, loop=None, forward_kwargs=None, scores=None)


def leaves(value: Any) -> Iterator[Any]:
    """Every array and plain value inside `value`, in a fixed order."""
    if is_dataclass(value):
        value = [type(value).__name__, *vars(value).values()]
    if isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def nearly_equal(first: Any, second: Any) -> bool:
    """Whether two values are the same but for rounding."""
    for a, b in zip_longest(leaves(first), leaves(second)):
        if isinstance(a, np.ndarray | float) and isinstance(b, np.ndarray | float):
            size = np.abs(a).max(where=np.isfinite(a), initial=0)
            if np.shape(a) != np.shape(b) or not np.allclose(a, b, rtol=1e-3, atol=1e-5 * size):
                return False
        elif type(a) is not type(b) or a != b:
            return False
    return True
