"""A whole data set as one input, for the calls that hold all samples in memory."""

from dataclasses import replace
from typing import Any

import numpy as np

from snn_tsa.capture.options import RunOptions
from snn_tsa.datasets.samples import checked_length, for_each, read_sample, side_by_side
from snn_tsa.errors import InputError
from snn_tsa.runs.runner import check_model
from snn_tsa.runs.tracing import batch_for, runner_on_sample, time_axis_for
from snn_tsa.values.arguments import indices


def as_one_input(model: Any, dataset: Any, options: RunOptions, at: Any) -> tuple[np.ndarray, RunOptions, Any, Any]:
    """The samples in the model's layout, the options that say which that is, the steps `at`, and the labels or None."""
    check_model(model, options)
    samples = [read_sample(dataset, index) for index in range(checked_length(dataset))]
    first = samples[0].inputs
    if callable(model):
        axis = runner_on_sample(model, first, options).time_axis
    else:
        axis = time_axis_for(model, first, options)
    one_step = slice(0 if axis is None else 1, None)
    for index, sample in enumerate(samples):
        if sample.inputs.shape[one_step] != first.shape[one_step]:
            raise InputError(f"Sample {index} has the shape {sample.inputs.shape}, and sample 0 has {first.shape}.")
    if axis is not None and not isinstance(at, str):  # A step from the end counts from each sample's own end.
        each = zip(np.broadcast_to(for_each(at, "at", len(samples)), len(samples)), samples, strict=True)
        at = np.concatenate([indices(step, "at", 1, len(sample.inputs)) for step, sample in each])
    labels = [sample.label for sample in samples]
    x = batch_for(side_by_side(samples), axis)
    return x, replace(options, time_axis=axis), at, None if None in labels else labels
