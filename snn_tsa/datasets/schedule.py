"""How a model meets a dataset: what runs the samples, how many at once, and the work on each part."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from snn_tsa.analysis.explain import explain_batch
from snn_tsa.analysis.request import Checks, Request
from snn_tsa.capture.options import RunOptions
from snn_tsa.capture.sandbox import SEED_STRIDE
from snn_tsa.datasets.samples import Sample, as_one_batch, check_sample, checksum, prefixed, read_sample
from snn_tsa.errors import InputError
from snn_tsa.formats.datasets import Contents
from snn_tsa.runs.batching import INPUT_BATCH, batch_steps
from snn_tsa.runs.run import settled_steps
from snn_tsa.runs.runner import open_runner
from snn_tsa.runs.tracing import first_run, for_network, holds_at, network_of, runner_on_sample, time_axis_for
from snn_tsa.values.arguments import label_array
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.objectives import checked_task

CANDIDATES = 8
"""A model is traced on the longest of this many samples."""

Explained = tuple[Explanation, Contents, Checks]


@dataclass(frozen=True, eq=False)
class Work:
    """What is done to each sample. `model` is a Network wherever one can stand in.

    `capacity` is the most steps that the samples of one part may have together.
    """

    model: Any
    options: RunOptions
    request: Request
    at: Any
    rule_is_known: bool = False
    capacity: int = 0

    @cached_property
    def per_sample(self) -> dict[str, Any]:
        """The arguments that were given as an array with an entry for each sample."""
        given = {"target": self.request.target, "against": self.request.against, "at": self.at}
        return {name: value for name, value in given.items() if isinstance(value, np.ndarray)}


class Part(NamedTuple):
    """The `samples` from number `start` on, with their `work`. It is plain data, which an executor can send."""

    work: Work
    start: int
    samples: list[Sample]

    def explain(self) -> Explained:
        """The samples' Explanation, what the file keeps beside it, and what the checks noted."""
        work, start, samples = self
        with prefixed(f"Explaining a batch of {len(samples)}, from sample {start} on, failed."):
            count = len(samples)
            own = {name: values[start : start + count] for name, values in work.per_sample.items()}
            x, at = as_one_batch(samples, work.options, own.pop("at", work.at))
            seed = work.options.seed + start * SEED_STRIDE  # Draws must not repeat.
            options = replace(work.options, seed=seed, batch_size=count)
            runner = open_runner(work.model, x, options)
            everything = slice(0, count)
            static = runner.is_static
            lengths = [len(sample.inputs) for sample in samples]
            settles = isinstance(at, str) and at == "settled" and not static
            run = runner.run(everything, -1 if settles else at)
            steps = np.arange(run.steps)[:, None]
            lasts = np.array(lengths) - 1
            if settles:  # A decision settles by the end of its own sample.
                settled = settled_steps(run.objective, run.timeline()[np.minimum(steps, lasts), np.arange(count)])
                run = runner.run(everything, at) if settled is None else run.until(settled)

            given = [sample.label for sample in samples]
            labels = None
            checks = Checks()
            with suppress(InputError):  # The data set's labels are kept even if they are not the model's classes.
                labels = replace(work.request, labels=given).true_labels(runner, run)
            checks.note(run, labels, work.rule_is_known)
            # Whatever layout the model takes, the samples themselves have time first.
            input_text = None if static else "each sample as [time, ...]"
            e = explain_batch(runner, replace(work.request, labels=labels, **own), everything, run, input_text)
            e = replace(e, labels=None, samples=e.samples + start, time_axis=None if static else 0)
            if static:
                lengths = [len(e.inputs)] * count
            elif e.layer is not None:  # A hidden layer goes on firing in the padding.
                e.inputs[steps > lasts] = 0
            return e, Contents(lengths, given, list(map(checksum, samples))), checks


class Schedule:
    """Cuts a dataset into Parts. `asked` holds the user's arguments, and `work` what is run for them."""

    def __init__(self, asked: Work, dataset: Any) -> None:
        self.work = asked
        self.count = len(dataset)
        self._dataset = dataset
        first = [self.sample(0)]
        for index in range(1, min(CANDIDATES, self.count)):
            with suppress(InputError):  # It is reported in its turn.
                first.append(self.sample(index))
        model = asked.model
        options = asked.options
        example = first[0].inputs
        with suppress(ValueError):  # Labels of all kinds are kept, and only numbers tell the task.
            options = replace(options, task=checked_task(options.task, label_array([sample.label for sample in first])))

        self._runner: Any = None  # That of the model, if its Network stands in for it.
        self._steps: int | None
        if callable(model):
            example = max((s.inputs for s in first if s.inputs.shape[1:] == example.shape[1:]), key=len)
            runner: Any = runner_on_sample(model, example, replace(options, silence=None))
            run = first_run(runner)
            self._static = runner.is_static
            self._steps = run.steps
            known = runner.rule_is_known
            self._shape = example.shape if self._static else example.shape[1:]
            loop = options.loop if self._static else runner.layout.stepwise  # One step would not show it.
            options = replace(options, time_axis=runner.time_axis, loop=loop)
            # Where samples affect each other, each is given to the model alone.
            capacity = 0 if runner.interacts else INPUT_BATCH // prod(self._shape)
            self.work = self._by_model = replace(asked, options=options, rule_is_known=known, capacity=capacity)
            if runner.draws or run.network is None:
                return
            self._runner = runner
            self._proven = {len(example)}
            self._disproven = set[int]()
            model = replace(network_of(run), traced_on=None)
        else:
            self._static = time_axis_for(model, example, options) is None
            known = options.readout != "auto"
            self._steps = options.steps or (model.traced_on[1] if model.traced_on else None)
        self._shape = model.input_shape
        options = for_network(options, self._static, self._steps)
        self.work = Work(model, options, asked.request, asked.at, known, batch_steps(model))

    def sample(self, index: int) -> Sample:
        """An item of the dataset, with the user's `labels=` in place of its own."""
        inputs, label, _ = read_sample(self._dataset, index)
        if (labels := self.work.request.labels) is not None:
            label = np.asarray(labels[index]).tolist()
        return Sample(inputs, label, {name: values[index] for name, values in self.work.per_sample.items()})

    def parts(self, start: int) -> Iterator[Part]:
        """The samples from `start` on, in order. Those before a bad one still come."""
        part = Part(self.work, start, [])
        longest = 0
        try:
            for index in range(start, self.count):
                sample = self.sample(index)
                check_sample(sample, index, self._shape, self._static, self.work.at)
                with prefixed(f"Cannot explain sample {index}."):
                    work = self._work_for(len(sample.inputs))
                steps = (self._steps or 1) if self._static else len(sample.inputs)
                room = work.options.batch_size or work.capacity // max(longest, steps)
                may_pad = not callable(work.model)  # Only a Network is known to be causal.
                if not (work is part.work and len(part.samples) < room and (may_pad or steps == longest)):
                    if part.samples:
                        yield part
                    part = Part(work, index, [])
                    longest = 0
                part.samples.append(sample)
                longest = max(longest, steps)
        except InputError:
            if part.samples:
                yield part
            raise
        if part.samples:
            yield part

    def _work_for(self, length: int) -> Work:
        """A model runs itself at a length at which its Network is another. The same at two stands for those between."""
        if self._runner is None:
            return self.work
        if length not in self._disproven and not min(self._proven) <= length <= max(self._proven):
            (self._proven if holds_at(self._runner, self.work.model, length) else self._disproven).add(length)
        return self._by_model if length in self._disproven else self.work
