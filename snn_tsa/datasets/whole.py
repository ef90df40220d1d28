"""A whole data set as one input, for the calls that hold all samples in memory."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from snn_tsa.capture.options import RunOptions
from snn_tsa.datasets.samples import checked_length, read_sample, side_by_side
from snn_tsa.errors import InputError
from snn_tsa.runs.runner import check_model
from snn_tsa.runs.tracing import batch_for, runner_on_sample, time_axis_for
from snn_tsa.values.arguments import indices


def as_one_input(model: Any, dataset: Any, options: RunOptions, at: Any) -> tuple[np.ndarray, RunOptions, Any, Any]:
    """The samples in the model's layout, the options that say which that is, the steps `at`, and the labels or None."""
    check_model(model, options)
    samples = [read_sample(dataset, index) for index in range(checked_length(dataset))]
    first = samples[0].inputs
    axis = (
        runner_on_sample(model, first, options).time_axis
        if isinstance(model, nn.Module)
        else time_axis_for(model, first, options)
    )
    if odd := [
        n for n, s in enumerate(samples) if s.inputs.shape[axis is not None :] != first.shape[axis is not None :]
    ]:
        raise InputError(
            f"Sample {odd[0]} has the shape {samples[odd[0]].inputs.shape}, and sample 0 has {first.shape}."
        )
    if axis is not None and not isinstance(at, str):  # A step from the end counts from each sample's own end.
        each = zip(np.broadcast_to(at, len(samples)), samples, strict=True)
        at = np.concatenate([indices(step, "at", 1, len(sample.inputs)) for step, sample in each])
    labels = [sample.label for sample in samples]
    return (
        batch_for(side_by_side(samples), axis),
        replace(options, time_axis=axis),
        at,
        None if None in labels else labels,
    )
