"""The explanation of one step of a stream, by the window that ends there."""

import sys
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from snn_tsa.analysis.request import Question, explain_batch
from snn_tsa.capture.readout_names import Readout
from snn_tsa.methods import tsa
from snn_tsa.runs.chunks import Run
from snn_tsa.runs.decision import Recorded
from snn_tsa.runs.verdict import Verdict
from snn_tsa.streams.sums import SHARING
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.network import Network

RERUNNING = ("integrated-gradients", "lookahead")
"""The methods that change the input and run it again. To give what `explain` gives, they need all of the past."""


@dataclass(frozen=True)
class Windowed(Recorded):
    """A decision whose readout leaves out the first `lead` steps. They only show what is on its way into the window."""

    lead: int = 0

    @cached_property
    def verdict(self) -> Verdict:
        whole, lead = Recorded(self.recording, self.readout, self.at).verdict, self.lead
        if self.readout == "membrane" or not lead:
            return whole
        if self.readout in ("max", "first-spike"):  # These name a step, so the steps keep their numbers.
            signal = whole.signal.copy()
            signal[:lead] = -np.inf if self.readout == "max" else 0
            return replace(whole, spikes=signal) if whole.reads_spikes else replace(whole, membranes=signal)
        spikes = None if whole.spikes is None else whole.spikes[lead:]
        return replace(whole, spikes=spikes, membranes=whole.membranes[lead:], at=self.at - lead)


def decision_at(run: Run, step: int, window: int, readout: Readout, question: Question) -> Windowed:
    first = max(0, step - window + 1)
    lead = min(first, _lead(run.network, readout, question))
    return Windowed(run.stretch(first - lead, step + 1), readout, np.array([step - first + lead]), lead=lead)


def explain_window(decision: Windowed, question: Question) -> Explanation:
    e, lead = explain_batch(decision, question, slice(0, 1), 1), decision.lead
    values = e.values[:, lead:] if e.target.ndim == 2 else e.values[lead:]
    return replace(e, values=values.copy(), inputs=e.inputs[lead:].copy(), at=e.at - lead)


def _lead(network: Network, readout: Readout, question: Question) -> int:
    """How many steps before the window a method reads. Those that pass back through time need only the state."""
    gamma = question.options.get("gamma")
    if question.method == "sam-layer":
        return tsa.reach(np.exp(-(0.5 if gamma is None else gamma)), network.dtype)
    if question.method in RERUNNING and readout == "membrane":
        return sys.maxsize
    if question.method not in SHARING:
        return 0
    if not question.options.get("cumulative"):
        return 1
    if readout != "membrane":
        return 0
    betas = [
        np.ones(()) if layer.neuron is None else layer.neuron.beta if gamma is None else np.exp(-gamma)
        for layer in network.layers.values()
    ]
    return max(tsa.reach(beta, network.dtype) for beta in betas)
