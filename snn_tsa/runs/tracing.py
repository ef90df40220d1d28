"""The Network of a module, for the calls that go on without the module."""

from dataclasses import replace
from typing import Any

import numpy as np

from snn_tsa.capture.options import RunOptions
from snn_tsa.errors import InputError, UntraceableError
from snn_tsa.runs.runner import Runner, open_runner
from snn_tsa.values.network import Network


def require_network(runner: Runner) -> Runner:
    """Refuse a module for which no Network can stand in on other input."""
    if runner.refusal:
        raise runner.refusal
    if runner.draws:
        raise UntraceableError(
            "The model draws its input spikes inside forward, and a Network takes spikes that are already drawn. "
            "r = record(model, x) gives both, as r.network and r.inputs."
        )
    return runner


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
    copies, failures = np.stack([sample] * 3), []
    axes: list[int | None] = [0, 1, sample.ndim, None] if sample.ndim > 1 else [None]
    if options.time_axis != "auto":
        return open_runner(model, batch_for(copies, options.time_axis), options, network=True)
    if options.steps is not None or len(sample) == 1:  # Images of one channel are no sequences of one step.
        axes = [None, *axes]
    for axis in dict.fromkeys(axis for axis in axes if static or axis is not None):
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


def time_axis_for(network: Network, sample: np.ndarray, options: RunOptions) -> int | None:
    """0 if a Network takes `sample` as a sequence, and None if as a static input."""
    static = sample.shape == network.input_shape if options.time_axis == "auto" else options.time_axis is None
    return None if static else 0


def for_network(options: RunOptions, static: bool, steps: int | None) -> RunOptions:
    """The options that are left once a module's Network runs samples that have time first, or are static."""
    axis, steps = (None, steps) if static else (0, None)
    return replace(options, time_axis=axis, steps=steps, loop=None, forward_kwargs=None, scores=None)
