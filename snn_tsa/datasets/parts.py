"""A part of a data set, and the work on it. Both are plain data, which an executor can send."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from snn_tsa.analysis.explain import explain_batch
from snn_tsa.analysis.request import Checks, Request
from snn_tsa.capture.driver import SEED_STRIDE
from snn_tsa.capture.options import RunOptions
from snn_tsa.datasets.samples import Sample, side_by_side
from snn_tsa.errors import InputError
from snn_tsa.formats.datasets import Contents
from snn_tsa.runs.run import settled_steps
from snn_tsa.runs.runner import open_runner
from snn_tsa.runs.tracing import batch_for
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.network import Network


@dataclass(frozen=True)
class Work:
    """`model` is a module only where no Network can stand in for it."""

    model: Network | Callable[..., Any]
    options: RunOptions
    request: Request
    at: Any
    rule_is_known: bool = False

    @property
    def per_sample(self) -> dict[str, Any]:
        """The arguments that were given as an array with an entry for each sample."""
        given = {"target": self.request.target, "against": self.request.against, "at": self.at}
        return {name: value for name, value in given.items() if isinstance(value, np.ndarray)}


@dataclass(frozen=True)
class Part:
    """The samples from `start` on. `inputs` is [batch, time, ...] padded with zeros, or [batch, ...] if static."""

    start: int
    inputs: np.ndarray
    contents: Contents
    work: Work

    @property
    def name(self) -> str:
        last = self.start + len(self.inputs) - 1
        return f"sample {last}" if last == self.start else f"samples {self.start} to {last}"


def part_of(work: Work, start: int, samples: list[Sample]) -> Part:
    each = {name: value[start : start + len(samples)] for name, value in work.per_sample.items()}
    contents = Contents([len(s.inputs) for s in samples], [s.label for s in samples], [s.checksum for s in samples])
    at = each.pop("at", work.at)
    if work.options.time_axis is not None and not isinstance(at, str):
        at = at % np.array(contents.lengths)
    options = replace(work.options, seed=work.options.seed + start * SEED_STRIDE)  # Draws must not repeat.
    own = replace(work, request=replace(work.request, **each), options=options, at=at)
    return Part(start, side_by_side(samples), contents, own)


def explain_part(part: Part) -> tuple[Explanation, Checks]:
    work, everything, lengths = part.work, slice(0, len(part.inputs)), part.contents.lengths
    axis = work.options.time_axis
    assert not isinstance(axis, str)
    runner = open_runner(work.model, batch_for(part.inputs, axis), work.options, len(part.inputs))
    if isinstance(work.at, str) and axis is not None:  # A decision settles by the end of its own sample.
        run = runner.run(everything)
        own = np.minimum(np.arange(run.steps)[:, None], np.array(lengths) - 1)
        settled = settled_steps(run.objective, run.timeline()[own, np.arange(len(lengths))])
        run = runner.run(everything, work.at) if settled is None else run.until(settled)
    else:
        run = runner.run(everything, work.at)
    request, checks = replace(work.request, labels=None), Checks()
    try:
        labels = replace(request, labels=part.contents.labels).true_labels(runner, run)
    except InputError:  # The data set's labels are kept, but they are not the model's classes.
        labels = None
    checks.note(run, labels, work.rule_is_known)
    # Whatever layout the model takes, the samples themselves have time first.
    input_text = None if axis is None else "each sample as [time, ...]"
    e = explain_batch(runner, replace(request, labels=labels), everything, run, input_text)
    e = replace(e, labels=None, samples=e.samples + part.start, time_axis=None if axis is None else 0)
    if e.layer is not None and axis is not None:  # A hidden layer goes on firing in the padding.
        for sample, length in enumerate(lengths):
            e.inputs[length:, sample] = 0
    return e, checks
