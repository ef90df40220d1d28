"""How a model meets a dataset: what runs the samples, which of them it can take, and how many at once."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from snn_tsa.capture.driver import Calling
from snn_tsa.capture.readout_names import FUNCTION
from snn_tsa.capture.refusal import UntraceableError
from snn_tsa.datasets.batches import Batch, Job, batch_of
from snn_tsa.datasets.recipes import alike, checksum, entry
from snn_tsa.datasets.samples import Sample, read_sample
from snn_tsa.errors import InputError
from snn_tsa.formats.datasets import Recipe
from snn_tsa.runs.subjects import UNTRACED_BATCH, batch_cells, traced
from snn_tsa.runs.tracing import network_of, telling, variety
from snn_tsa.values.arguments import indices
from snn_tsa.values.network import Network
from snn_tsa.values.network.graph import cells_per_step

FEWEST_STEPS = 3
"""A shorter run may not show delayed or recurrent connections."""
USUAL_STEPS = 100
"""Sizes the batches of a static input where only the module knows its steps."""
CANDIDATES = 8
"""A module is traced on the most telling of this many samples."""


class Plan:
    """`asked` holds the user's arguments, and `job` what is run for them."""

    def __init__(self, asked: Job, dataset: Any, count: int, batch_size: int | None) -> None:
        self._asked, self._dataset, self._count, self._batch_size = asked, dataset, count, batch_size
        self._static = asked.calling.time_axis is None
        model, calling = asked.model, asked.calling
        steps = calling.steps
        if isinstance(model, nn.Module):
            probe = self._probe()
            self._shape = probe.shape[not self._static :]
            self._traced_lengths, self._traced_variety = {len(probe)}, variety(probe)
            model = self._network(model, probe) or model
            if isinstance(model, Network) and self._static and steps is None:  # Only the model's own loop knows.
                steps = len(traced(asked.model, probe[None], calling).record(slice(0, 1)).inputs)
        if isinstance(model, Network):
            calling, self._shape = Calling(None if self._static else 0, steps), model.input_shape
        self.job = replace(asked, model=model, calling=calling)

    @property
    def recipe(self) -> Recipe:
        model, question, readout = self.job.model, self.job.question, self.job.readout
        channels, classes = question.channels, question.classes
        if isinstance(model, Network):
            readout = model.readout if readout == "auto" else readout
            channels, classes = channels or model.channels, classes or model.classes
            model = replace(model, readout="", channels=None, classes=None)
        options = {
            "method": question.method,
            "readout": readout if isinstance(readout, str) else FUNCTION,
            "layer": question.layer,
            "steps": self.job.calling.steps,
            "channels": channels,
            "classes": classes,
            "seed": self._asked.calling.seed,
            "target": question.target,
            "against": question.against,
            "at": question.at,
            # These are in each sample's checksum, so that a bad one can be repaired and the finished work kept.
            **dict.fromkeys(self.job.per_sample, "one for each sample"),
            **question.options,
        }
        entries = {name: entry(value) for name, value in options.items()}
        return {"samples": self._count, "model": checksum(model), **entries}

    def sample(self, index: int) -> Sample:
        with _about(index):
            sample = read_sample(self._dataset, index, self._static)
        return replace(sample, asked={name: values[index] for name, values in self._asked.per_sample.items()})

    def batches(self, start: int) -> Iterator[Batch]:
        """The samples from `start` on, in order. Those before a bad one still come."""
        gathered: list[Sample] = []
        longest = 0
        for index in range(start, self._count):
            try:
                sample = self.sample(index)
                with _about(index):
                    self._check(sample.inputs, index)
            except InputError:
                if gathered:
                    yield batch_of(self.job, index - len(gathered), gathered)
                raise
            if gathered and not self._has_room(len(gathered), longest, sample.inputs):
                yield batch_of(self.job, index - len(gathered), gathered)
                gathered, longest = [], 0
            gathered.append(sample)
            longest = max(longest, len(sample.inputs))
        if gathered:
            yield batch_of(self.job, self._count - len(gathered), gathered)

    def _has_room(self, count: int, longest: int, inputs: np.ndarray) -> bool:
        """A Network is causal, so its samples can be padded. A module's cannot."""
        model, steps = self.job.model, self.job.calling.steps
        if isinstance(model, nn.Module) and len(inputs) != longest:
            return False
        if self._batch_size is not None:
            return count < self._batch_size
        if isinstance(model, nn.Module):
            return (count + 1) * inputs.size * ((steps or USUAL_STEPS) if self._static else 1) <= UNTRACED_BATCH
        steps = (steps or 1) if self._static else max(longest, len(inputs))
        return (count + 1) * steps * cells_per_step(model) <= batch_cells(model)

    def _check(self, inputs: np.ndarray, index: int) -> None:
        if inputs.shape[not self._static :] != self._shape:
            raise InputError(f"Its input has the shape {inputs.shape}, but the model takes {self._shape} at each step.")
        if not self._static:
            at = self.job.question.at
            indices(at[index] if np.ndim(at) else at, "at", 1, len(inputs))
        if isinstance(self._asked.model, nn.Module) and isinstance(self.job.model, Network):
            self._check_trace(self._asked.model, inputs)

    def _check_trace(self, model: nn.Module, inputs: np.ndarray) -> None:
        """Trace again on new kinds of values, and at a second length. The same Network at two is taken for all."""
        lengths, found = self._traced_lengths, variety(inputs)
        if len(inputs) < min(FEWEST_STEPS, *lengths):
            return
        settled = sum(length >= FEWEST_STEPS for length in lengths) > 1
        if found <= self._traced_variety and (settled or len(inputs) in lengths):
            return
        if alike(self._network(model, inputs), self.job.model):
            lengths.add(len(inputs))
            self._traced_variety = max(found, self._traced_variety)
        elif found > self._traced_variety:
            raise InputError(
                "The model computes something else on its values than on those of the first samples: it may draw "
                "spikes from its input, or round it. Start afresh with this sample first."
            )
        else:
            raise InputError(
                f"The model computes something else on its {len(inputs)} steps than on {min(lengths)}. "
                "Give all samples one length, or pass the Network from snn_tsa.trace to run them all alike."
            )

    def _probe(self) -> np.ndarray:
        candidates = [self.sample(0).inputs]
        for index in range(1, min(CANDIDATES, self._count)):
            with suppress(InputError):  # It is reported in its turn.
                candidates.append(self.sample(index).inputs)
        fitting = (x for x in candidates if x.shape[not self._static :] == candidates[0].shape[not self._static :])
        return max(fitting, key=lambda x: (min(len(x), FEWEST_STEPS), telling(x)))

    def _network(self, model: nn.Module, inputs: np.ndarray) -> Network | None:
        try:
            return network_of(model, inputs, self._asked.calling, self._asked.readout)
        except UntraceableError:
            if self._asked.question.needs_network:
                raise
            return None


@contextmanager
def _about(index: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot explain sample {index}. {error}") from error.__cause__
