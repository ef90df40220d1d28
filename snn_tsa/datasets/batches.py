"""A dataset cut into batches, and the work on one batch. Both are plain data, which an executor can send."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import nn

from snn_tsa.analysis.explain import on_any
from snn_tsa.analysis.request import Doubts, Question, explain_batch
from snn_tsa.capture.driver import SEED_STRIDE, Calling
from snn_tsa.capture.readout_names import Readout
from snn_tsa.datasets.samples import Sample
from snn_tsa.formats.datasets import Roll
from snn_tsa.runs.subjects import Subject
from snn_tsa.runs.tracing import batch_for
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.network import Network


@dataclass(frozen=True)
class Job:
    """`model` is a module only where no Network can stand in for it."""

    model: Network | nn.Module
    calling: Calling
    readout: Readout
    question: Question

    @property
    def per_sample(self) -> dict[str, Any]:
        """The options that were given as an array with an entry for each sample."""
        given = {name: getattr(self.question, name) for name in ("target", "against", "at")}
        return {name: value for name, value in given.items() if isinstance(value, np.ndarray)}


@dataclass(frozen=True)
class Batch:
    """The samples from `start` on. `inputs` is [batch, time, ...] padded with zeros, or [batch, ...] if static."""

    start: int
    inputs: np.ndarray
    roll: Roll
    job: Job

    @property
    def name(self) -> str:
        last = self.start + len(self.inputs) - 1
        return f"sample {last}" if last == self.start else f"samples {self.start} to {last}"


def batch_of(job: Job, start: int, samples: list[Sample]) -> Batch:
    question, chosen = job.question, slice(start, start + len(samples))
    each = {name: value[chosen] for name, value in job.per_sample.items()}
    lengths = [len(sample.inputs) for sample in samples]
    dtype = np.result_type(*{sample.inputs.dtype for sample in samples})
    inputs = np.zeros((len(samples), max(lengths), *samples[0].inputs.shape[1:]), dtype)
    for row, sample in zip(inputs, samples, strict=True):
        row[: len(sample.inputs)] = sample.inputs
    if job.calling.time_axis is not None:
        each["at"] = each.get("at", question.at) % np.array(lengths)
    seed = job.calling.seed + start * SEED_STRIDE  # Draws must not repeat from batch to batch.
    job = replace(job, question=replace(question, **each), calling=replace(job.calling, seed=seed))
    return Batch(start, inputs, Roll(lengths, [s.label for s in samples], [s.checksum for s in samples]), job)


def explain_one(batch: Batch) -> tuple[Explanation, Doubts]:
    job, count = batch.job, len(batch.inputs)

    def work(subject: Subject) -> tuple[Explanation, Doubts]:
        ((samples, decision),) = subject.decisions(job.question.at, count)
        doubts = Doubts(job.question)
        doubts.note(decision)
        return explain_batch(decision, job.question, samples, count), doubts

    x = batch_for(batch.inputs, job.calling.time_axis)
    e, doubts = on_any(work, job.model, x, job.calling, job.readout)
    if job.calling.time_axis is None:
        return replace(e, time_axis=None), doubts
    if e.layer is not None:  # A hidden layer goes on firing in the padding.
        for sample, length in enumerate(batch.roll.lengths):
            e.inputs[length:, sample] = 0
    return replace(e, time_axis=0), doubts
