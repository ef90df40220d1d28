"""A batch of decisions, in the form that methods and measures work on."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from torch import Tensor

from snn_tsa.capture.readout_names import Readout
from snn_tsa.engine.backward import Gradients, backpropagate
from snn_tsa.engine.forward import Signals, run, signals_of
from snn_tsa.engine.tensors import Device, array, tensor
from snn_tsa.runs.verdict import Verdict
from snn_tsa.values.network import INPUT
from snn_tsa.values.recording import Recording


class Decision(ABC):
    """What a model decided for each of `inputs` [time, batch, ...] at its step in `at` [batch]."""

    at: np.ndarray

    @property
    @abstractmethod
    def inputs(self) -> np.ndarray: ...

    @property
    @abstractmethod
    def verdict(self) -> Verdict: ...

    @abstractmethod
    def gradient(self, weights: np.ndarray, layer: str | None = None) -> np.ndarray:
        """The surrogate gradient of `(weights * scores).sum(1)` by the input, or by the spikes of `layer`."""

    @abstractmethod
    def on(self, inputs: np.ndarray, samples: np.ndarray | None = None) -> "Decision":
        """The same model's decisions on other inputs. Input `i` takes the place of sample `samples[i]`."""

    @property
    def scores(self) -> np.ndarray:
        return self.verdict.scores

    @property
    def prediction(self) -> np.ndarray:
        return self.scores.argmax(1)


@dataclass(frozen=True)
class Recorded(Decision):
    """The decisions in a Recording."""

    recording: Recording
    readout: Readout
    at: np.ndarray
    device: Device = "cpu"
    ran: Signals | None = None
    """What the run that made this very recording left, so that a pass back need not compute it again."""

    @property
    def inputs(self) -> np.ndarray:
        return self.recording.inputs

    @cached_property
    def verdict(self) -> Verdict:
        recording, steps = self.recording, self.at.max() + 1
        membranes, spikes = recording.membranes[recording.output], recording.spikes.get(recording.output)
        shape = (steps, len(self.at), -1)
        return Verdict(
            self.readout,
            None if spikes is None else spikes[:steps].reshape(shape),
            membranes[:steps].reshape(shape),
            self.at,
            recording.network.score_offset,
        )

    @cached_property
    def signals(self) -> Signals:
        """The steps that can have had an effect, on the device."""
        steps = slice(self.at.max() + 1)
        if self.ran is None:
            return signals_of(self.recording, self.device, steps)
        if steps.stop == len(self.inputs):
            return self.ran
        return replace(self.ran.during(steps), operands=dict(self.ran.operands))

    def source(self, layer: str | None) -> np.ndarray:
        """What a map attributes to: the input, or the spikes of `layer`."""
        return self.inputs if layer is None else self.recording.spikes[layer]

    def backward(
        self, weights: np.ndarray, layer: str | None, *, surrogate: bool, silences: bool = True
    ) -> tuple[Tensor, Gradients]:
        """The gradient by `source(layer)` up to the last step explained, and all else that the pass finds."""
        output, dtype = self.recording.output, self.recording.network.dtype
        spikes, membranes, constant = self.verdict.seeds(weights, surrogate=surrogate)
        seeds = {
            (output, signal): tensor(seed, dtype, self.device).view_as(self.signals.membranes[output])
            for signal, seed in (("spikes", spikes), ("membranes", membranes))
            if seed is not None
        }
        stop_at = None if surrogate else layer
        gradients = backpropagate(
            self.recording, self.signals, seeds, surrogate=surrogate, stop_at=stop_at, silences=silences
        )
        gradients.bias_share[:] += constant
        found = gradients.by_signal.get((INPUT if layer is None else layer, "spikes"))
        sent = self.signals.inputs if layer is None else self.signals.spikes[layer]
        return sent.new_zeros(sent.shape) if found is None else found, gradients

    def gradient(self, weights: np.ndarray, layer: str | None = None) -> np.ndarray:
        return self.padded(self.backward(weights, layer, surrogate=True)[0])

    def padded(self, values: Tensor, start: int = 0) -> np.ndarray:
        """`values`, which begin at step `start`, with zeros at all other steps."""
        if len(values) == len(self.inputs):
            return array(values)
        result = np.zeros((len(self.inputs), *values.shape[1:]), self.recording.network.dtype)
        result[start : start + len(values)] = array(values)
        return result

    def on(self, inputs: np.ndarray, samples: np.ndarray | None = None) -> "Recorded":
        chosen = slice(None) if samples is None else samples
        state = {name: state[chosen] for name, state in self.recording.initial_state.items()}
        recording, signals = run(self.recording.network, inputs, state, self.device)
        return replace(self, recording=recording, at=self.at[chosen], ran=signals)
