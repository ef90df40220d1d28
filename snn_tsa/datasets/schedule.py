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
from snn_tsa.datasets.samples import Sample, as_one_batch, checked_length, checksum, for_each, prefixed, read_sample
from snn_tsa.errors import InputError
from snn_tsa.formats.datasets import Contents
from snn_tsa.runs.batching import INPUT_BATCH, batch_steps
from snn_tsa.runs.runner import check_model, open_runner
from snn_tsa.runs.tracing import first_run, for_network, holds_at, network_of, runner_on_sample
from snn_tsa.values.arguments import Keywords, indices, label_array
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.network.graph import in_order_of
from snn_tsa.values.objectives import checked_task

CANDIDATES = 8
"""A model is traced on the longest of this many samples."""

Explained = tuple[Explanation, Contents, Checks]


@dataclass(frozen=True, eq=False)
class Work:
    """What is done to each sample. `model` is a Network wherever one can stand in.

    `capacity` is the most steps that the samples of one part may have together. `pools` says that the model for which
    a Network stands has its decision rule in its own code.
    """

    model: Any
    options: RunOptions
    request: Request
    at: Any
    capacity: int
    pools: bool

    @cached_property
    def per_sample(self) -> Keywords:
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
            x, at = as_one_batch(samples, work.options.time_axis, own.pop("at", work.at))
            seed = work.options.seed + start * SEED_STRIDE  # Draws must not repeat.
            options = replace(work.options, seed=seed, batch_size=count)
            runner = open_runner(work.model, x, options)
            everything = slice(0, count)
            static = runner.is_static
            lengths = [len(sample.inputs) for sample in samples]
            lasts: Any = -1 if static else np.subtract(lengths, 1)
            run = runner.run(everything, at, lasts)

            given = [sample.label for sample in samples]
            labels = None
            checks = Checks()
            with suppress(InputError):  # The data set's labels are kept even if they are not the model's classes.
                labels = replace(work.request, labels=given).true_labels(runner, run)
            checks.note(run, labels, work.pools or runner.rule_is_known)
            # Whatever layout the model takes, the samples themselves have time first.
            input_text = None if static else "each sample as [time, ...]"
            e = explain_batch(runner, replace(work.request, labels=labels, **own), everything, run, input_text)
            e = replace(e, labels=None, samples=e.samples + start, time_axis=None if static else 0)
            if static:
                lengths = [len(e.inputs)] * count
            elif e.layer is not None:  # A hidden layer goes on firing in the padding.
                e.inputs[np.arange(run.steps)[:, None] > lasts] = 0
            return e, Contents(lengths, given, list(map(checksum, samples))), checks


class Schedule:
    """Checks the samples of a dataset, and cuts it into Parts.

    Attributes:
        count: The number of samples.
        time_axis: Where the user's model takes time in its input, or None if the samples are static.
        work: What is run for the samples.
    """

    def __init__(self, model: Any, dataset: Any, options: RunOptions, request: Request, at: Any) -> None:
        check_model(model, options)
        self.count = checked_length(dataset)
        self._dataset = dataset
        at = for_each(at, "at", self.count)
        first = [read_sample(dataset, 0)]
        for index in range(1, min(CANDIDATES, self.count)):
            with suppress(InputError):  # It is reported in its turn.
                first.append(read_sample(dataset, index))
        inputs, labels = zip(*first, strict=True)
        example = inputs[0]
        if request.labels is None:
            with suppress(ValueError):  # Labels of all kinds are kept, and only numbers tell the task.
                options = replace(options, task=checked_task(options.task, label_array(labels)))

        self._runner: Any = None  # That of the model, if its Network stands in for it.
        pools = False
        if callable(model):
            example = max((x for x in inputs if x.shape[1:] == example.shape[1:]), key=len)
            runner: Any = runner_on_sample(model, example, replace(options, silence=None))
            run = first_run(runner)
            static = runner.is_static
            pools = runner.rule_is_known
            self.time_axis = runner.time_axis
            self._steps: Any = run.steps
            self._shape = example.shape if static else example.shape[1:]
            loop = options.loop if static else runner.layout.stepwise  # One step would not show it.
            options = replace(options, time_axis=self.time_axis, loop=loop)
            # Where samples affect each other, each is given to the model alone.
            capacity = 0 if runner.interacts else INPUT_BATCH // prod(self._shape)
            self.work = self._by_model = Work(model, options, request, at, capacity, pools)
            if runner.draws or run.network is None:
                return
            self._runner = runner
            self._proven = {len(example)}
            self._disproven = set[int]()
            network = replace(network_of(run), traced_on=None)
        else:
            network = in_order_of(model, options.channels)
            static = example.shape == model.input_shape if options.time_axis == "auto" else options.time_axis is None
            self.time_axis = None if static else 0
            self._steps = options.steps or (model.traced_on[1] if model.traced_on else None)
        options = for_network(options, None, self._steps) if static else for_network(options)
        self._shape = network.input_shape
        self.work = Work(network, options, request, at, batch_steps(network), pools)

    def sample(self, index: int) -> Sample:
        """An item that suits the model and its step `at`, with the user's `labels=` in place of its own."""
        inputs, label = read_sample(self._dataset, index)
        work = self.work
        if (labels := work.request.labels) is not None:
            label = np.asarray(labels[index]).tolist()
        asked = {name: values[index] for name, values in work.per_sample.items()}
        static = self.time_axis is None
        with prefixed(f"Cannot explain sample {index}."):
            if (inputs.shape if static else inputs.shape[1:]) != self._shape:
                raise InputError(
                    f"Its input has the shape {inputs.shape}, but the model takes {self._shape} at each step."
                )
            if not static and not isinstance(work.at, str):
                indices(asked.get("at", work.at), "at", 1, len(inputs))
        return Sample(inputs, label, asked)

    def parts(self, start: int) -> Iterator[Part]:
        """The samples from `start` on, in order. Those before a bad one still come."""
        part = Part(self.work, start, [])
        longest = 0
        try:
            for index in range(start, self.count):
                sample = self.sample(index)
                with prefixed(f"Cannot explain sample {index}."):
                    work = self._work_for(len(sample.inputs))
                steps = (self._steps or 1) if self.time_axis is None else len(sample.inputs)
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
        if length in self._disproven:
            return self._by_model
        if not min(self._proven) <= length <= max(self._proven):
            if not holds_at(self._runner, self.work.model, length):
                self._disproven.add(length)
                return self._by_model
            self._proven.add(length)
        return self.work


def as_one_input(model: Any, dataset: Any, options: RunOptions, at: Any) -> tuple[np.ndarray, RunOptions, Any, Any]:
    """All samples in the model's layout, the options that say which that is, the steps `at`, and the labels or None."""
    schedule = Schedule(model, dataset, options, Request(), at)
    samples = list(map(schedule.sample, range(schedule.count)))
    x, at = as_one_batch(samples, schedule.time_axis, schedule.work.at)
    labels = [sample.label for sample in samples]
    return x, replace(options, time_axis=schedule.time_axis), at, None if None in labels else labels
