"""How a model meets a dataset: what runs the samples, which of them it can take, and how many at once."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from snn_tsa.datasets.parts import Part, Work, part_of
from snn_tsa.datasets.provenance import alike, checksum, entry
from snn_tsa.datasets.samples import Sample, read_sample
from snn_tsa.errors import InputError
from snn_tsa.formats.datasets import Provenance
from snn_tsa.runs.batching import INPUT_BATCH, batch_steps
from snn_tsa.runs.run import Run
from snn_tsa.runs.runner import ModelRunner, Runner
from snn_tsa.runs.tracing import for_network, runner_on_sample, time_axis_for
from snn_tsa.values.arguments import indices, label_array, to_numpy
from snn_tsa.values.network import Network
from snn_tsa.values.objectives import checked_task
from snn_tsa.values.readouts import FUNCTION

CANDIDATES = 8
"""A model is traced on the longest of this many samples."""


class Schedule:
    """`asked` holds the user's arguments, and `work` what is run for them."""

    def __init__(self, asked: Work, dataset: Any, count: int, batch_size: int | None) -> None:
        self._asked, self._dataset, self._count, self._batch_size = asked, dataset, count, batch_size
        self._static = True  # Until the layout is known, a sample needs no time axis.
        first = [self.sample(0)]
        for index in range(1, min(CANDIDATES, count)):
            with suppress(InputError):  # It is reported in its turn.
                first.append(self.sample(index))
        labels = [sample.label for sample in first] if asked.request.labels is None else asked.request.labels
        with suppress(ValueError):  # Labels of all kinds are kept, and only numbers tell the task.
            task = checked_task(asked.options.task, label_array(labels))
            asked = replace(asked, options=replace(asked.options, task=task))
        model, options, known = asked.model, asked.options, asked.options.readout != "auto"
        self._steps, self._alone = options.steps, False
        if not isinstance(model, Network):
            fitting = (s.inputs for s in first if s.inputs.shape[1:] == first[0].inputs.shape[1:])
            probe = max(fitting, key=len)
            runner = runner_on_sample(model, probe, replace(options, silence=None))
            run = runner.run(runner.batches[0])
            assert isinstance(runner, ModelRunner)
            loop = options.loop if runner.is_static else runner.layout.stepwise  # One step would not show it.
            options = replace(options, time_axis=runner.time_axis, loop=loop, readout=runner.options.readout)
            known = runner.rule_is_known
            self._asked = replace(asked, options=replace(options, silence=None))
            self._static, self._steps, self._alone = runner.time_axis is None, run.steps, runner.interacts
            self._shape = probe.shape[not self._static :]
            self._proven, self._disproven = {len(probe)}, set[int]()
            self._own = replace(asked, options=options, rule_is_known=known)
            model = _network_of(runner, run) or model
        else:
            self._static = time_axis_for(model, first[0].inputs, options) is None
            self._steps = self._steps or (model.traced_on or (0, None))[1]
        if isinstance(model, Network):
            options, self._shape = for_network(options, self._static, self._steps), model.input_shape
        self.work = replace(asked, model=model, options=options, rule_is_known=known)

    @property
    def provenance(self) -> Provenance:
        model, request, running = self.work.model, self.work.request, self.work.options
        channels, classes, readout = request.channels, request.classes, running.readout
        if isinstance(model, Network):
            readout = model.readout if readout == "auto" else readout
            channels, classes = channels or model.channels, classes or model.classes
            model = replace(model, readout="", channels=None, classes=None)
        silence = running.silence and checksum({name: to_numpy(v).tolist() for name, v in running.silence.items()})
        options = {
            "method": request.method,
            "readout": readout if isinstance(readout, str) else FUNCTION,
            "layer": request.layer,
            "steps": running.steps,
            "task": running.task,
            "silence": silence,
            "channels": channels,
            "classes": classes,
            "seed": running.seed,
            "target": request.target,
            "against": request.against,
            "at": self.work.at,
            # These are in each sample's checksum, so that a bad one can be repaired and the finished work kept.
            **dict.fromkeys(self.work.per_sample, "one for each sample"),
            **request.options,
        }
        entries = {name: entry(value) for name, value in options.items()}
        return {"samples": self._count, "model": checksum(model), **entries}

    def sample(self, index: int) -> Sample:
        with _about(index):
            sample = read_sample(self._dataset, index, self._static)
        if (labels := self._asked.request.labels) is not None:
            sample = replace(sample, label=np.asarray(labels[index]).tolist())
        return replace(sample, asked={name: values[index] for name, values in self._asked.per_sample.items()})

    def parts(self, start: int) -> Iterator[Part]:
        """The samples from `start` on, in order. Those before a bad one still come."""
        gathered: list[Sample] = []
        longest, work = 0, self.work
        for index in range(start, self._count):
            try:
                sample = self.sample(index)
                with _about(index):
                    self._check(sample.inputs, index)
                    needed = self._work_for(sample.inputs)
            except InputError:
                if gathered:
                    yield part_of(work, index - len(gathered), gathered)
                raise
            if gathered and not (needed is work and self._has_room(work, len(gathered), longest, sample.inputs)):
                yield part_of(work, index - len(gathered), gathered)
                gathered, longest = [], 0
            gathered.append(sample)
            longest, work = max(longest, len(sample.inputs)), needed
        if gathered:
            yield part_of(work, self._count - len(gathered), gathered)

    def _has_room(self, work: Work, count: int, longest: int, inputs: np.ndarray) -> bool:
        """A Network is causal, so its samples can be padded. A module's cannot."""
        model, steps = work.model, (self._steps or 1) if self._static else max(longest, len(inputs))
        if callable(model) and len(inputs) != longest:
            return False
        if self._batch_size is not None:
            return count < self._batch_size
        if not isinstance(model, Network):  # Where samples affect each other, each is given to the model alone.
            return not self._alone and (count + 1) * steps * int(np.prod(self._shape)) <= INPUT_BATCH
        return (count + 1) * steps <= batch_steps(model)

    def _check(self, inputs: np.ndarray, index: int) -> None:
        if inputs.shape[not self._static :] != self._shape:
            raise InputError(f"Its input has the shape {inputs.shape}, but the model takes {self._shape} at each step.")
        if not self._static and not isinstance(at := self.work.at, str):
            indices(at[index] if np.ndim(at) else at, "at", 1, len(inputs))

    def _work_for(self, inputs: np.ndarray) -> Work:
        """A model runs itself at a length at which its Network is another. The same at two stands for those between."""
        steps = len(inputs)
        if self.work.model is self._asked.model or not callable(self._asked.model):
            return self.work
        if steps not in self._disproven and not min(self._proven) <= steps <= max(self._proven):
            runner = runner_on_sample(self._asked.model, inputs, self._asked.options)
            same = alike(_network_of(runner, runner.run(runner.batches[0])), self.work.model)
            (self._proven if same else self._disproven).add(steps)
        return self._own if steps in self._disproven else self.work


def _network_of(runner: Runner, run: Run) -> Network | None:
    """The Network that can stand in for a module on other samples, if there is one."""
    return None if runner.draws or run.network is None else replace(run.network, traced_on=None)


@contextmanager
def _about(index: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot explain sample {index}. {error}") from error.__cause__
