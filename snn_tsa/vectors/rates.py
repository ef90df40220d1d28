"""A spiking network as a hard classifier of its input's firing rates."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from snn_tsa.analysis.explain import on_any
from snn_tsa.analysis.request import names_for
from snn_tsa.capture.driver import Calling
from snn_tsa.capture.readout_names import Readout, covered
from snn_tsa.errors import InputError, warn
from snn_tsa.runs.subjects import Subject
from snn_tsa.values.recording import Recording


class Rates(NamedTuple):
    """Each sample's mean input [n, p] up to the step of its decision, and that decision [n]."""

    values: np.ndarray
    labels: np.ndarray
    features: tuple[str, ...] | None


def rates_of(
    model: Any,
    x: Any,
    seed: int,
    *,
    readout: Readout = "auto",
    at: Any = -1,
    time_axis: int | None = 0,
    steps: int | None = None,
    loop: bool | None = None,
    forward_kwargs: dict[str, Any] | None = None,
    channels: Any = None,
    classes: Any = None,
    batch_size: int | None = None,
    **unknown: Any,
) -> Rates:
    """A Recording as `x` gives its own decisions. Other input runs on `model`, or on its Network."""
    if unknown:
        raise InputError(
            f"Unknown option {', '.join(unknown)}. A spiking network takes the arguments of record, and at=."
        )
    if isinstance(x, Recording):
        model, x, forward_kwargs = x, None, None
    elif isinstance(model, Recording) and x is not None:
        model = model.network

    def work(subject: Subject) -> Rates:
        values, labels, undecided = [], [], 0
        for _, decision in subject.decisions(at, batch_size):
            if decision.scores.shape[1] == 1:
                raise InputError(
                    "For a spiking network, explanation_vectors needs a classifier, and this one has one output. Use "
                    "explain(method='gradient'), or pass a readout= function that gives two scores."
                )
            inputs = decision.inputs.reshape(*decision.inputs.shape[:2], -1)
            values.append(inputs.mean(0, np.float64, where=covered(len(inputs), decision.at)))
            labels.append(decision.prediction)
            undecided += int((~decision.scores.any(1)).sum()) * decision.verdict.reads_spikes
        if undecided:
            warn(f"No output neuron fires for {undecided} of {subject.batch} samples. They count as class 0.")
        shape, count = decision.inputs.shape[2:], decision.scores.shape[1]
        features, names = names_for(decision, channels, classes)
        known = np.array(names) if names and len(set(names)) == count else np.arange(count)
        return Rates(np.concatenate(values), known[np.concatenate(labels)], features if len(shape) == 1 else None)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*gradient comes from autograd")  # Only decisions are needed here.
        return on_any(work, model, x, Calling(time_axis, steps, loop, forward_kwargs, seed), readout)
