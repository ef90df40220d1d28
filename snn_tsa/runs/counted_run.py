"""A Run for the pass over spike counts that needs no tape of all steps: a short tape, and sums from one plain run."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snn_tsa.capture.layout import series_at
from snn_tsa.capture.sandbox import Layout
from snn_tsa.engine.tensors import array
from snn_tsa.runs.run import Rates, Run
from snn_tsa.runs.tape_run import HEAD, TapeRun
from snn_tsa.tape.responses import currents_of
from snn_tsa.values.readouts import COUNT, MEAN, Activity

SHORT_STEPS = 2


@dataclass(frozen=True, eq=False, kw_only=True)
class CountedRun(TapeRun):
    """A TapeRun of a static input that is taped only if its `short` Run and its means cannot answer.

    Attributes:
        short: The Run of the first steps.
        outputs: The head's activity, [time, batch, n].
        spike_means, current_means: Each layer's, over all steps.
    """

    short: TapeRun
    outputs: np.ndarray
    spike_means: dict[str, Tensor]
    current_means: dict[str, Tensor]

    @property
    def activity(self) -> Activity:
        return Activity(None, self.outputs[: self.at.max() + 1], self.at)

    @property
    def fired(self) -> dict[str, bool]:
        return {name: bool(self.spike_means[name].any()) for name in self.short.fired}

    @property
    def _first(self) -> Any:
        return self.short._first

    def ready(self, **changes: Any) -> TapeRun:
        """A changed Run has other means, so it is taped."""
        return TapeRun(**_fields_of(self)).ready(**changes)

    def counting(self, layer: str, unit: str = "neuron") -> Run:
        return self.ready().counting(layer, unit)

    def rates(self) -> Iterator[Rates]:
        if self.may_count:
            head = {HEAD: torch.from_numpy(self.outputs.mean(0)).to(self.device)}
            yield self._rates(next(self.short._passes()), self.spike_means, self.current_means | head)


def _fields_of(run: TapeRun) -> dict[str, Any]:
    return {field.name: getattr(run, field.name) for field in fields(TapeRun)}


def can_be_counted(short: TapeRun) -> bool:
    """Whether a Run of the first steps shows layers that hooks can follow, and a head that is summed over steps."""
    capture = short._first
    sandbox = short.sandbox
    hookable = all(
        name in sandbox.modules and currents_of(capture.flow, layer) and not layer.potentials.arrival
        for name, layer in capture.layers.items()
    )
    summed = short.output == HEAD and short.readout in (COUNT, MEAN)
    return hookable and summed and not (sandbox.random or short.structure.interacts or short.recurrent)


@torch.no_grad()
def is_unsteady(run: TapeRun) -> bool:
    """Whether the first steps fail to give the mean currents of all. Later ones may then have other layers or loops."""
    parts = run.rates() if isinstance(run, CountedRun) else ()
    return any(rates.into(name, rates.means) is None for rates in parts for name in run.shapes)


def counted(short: TapeRun, layout: Layout) -> TapeRun:
    """The Run of all steps of `layout`. `short` is that of the first few, which `can_be_counted`."""
    capture, sandbox, structure, steps = short._first, short.sandbox, copy(short.structure), layout.steps or 1
    structure.layout, given = layout, np.broadcast_to(short.given[0], (steps, *short.given.shape[1:]))
    whole = replace(
        short, structure=structure, given=given, length=steps, at=np.full_like(short.at, steps - 1), capture=None
    )
    spikes: dict[str, Any] = dict.fromkeys(capture.layers, 0)
    currents = dict(spikes)

    def add_current(name: str, module: Any, args: Any) -> None:  # The module may write to it.
        currents[name] += args[0]

    def add_spikes(name: str, module: Any, args: Any, output: Any) -> None:
        spikes[name] += output[0] if isinstance(output, tuple | list) else output

    with sandbox.running(layout, whole.samples) as ran:
        for name in capture.layers:
            ran.modules[name].register_forward_pre_hook(partial(add_current, name))
            ran.modules[name].register_forward_hook(partial(add_spikes, name))
        results = sandbox.call_model(ran.model, layout, whole.given, whole.samples, None)
    series = series_at(results[structure.decision.result or 0], structure.decision.place, len(whole.at))
    outputs = array(series.values.flatten(2))
    is_activity = np.array_equal(outputs[:SHORT_STEPS], short.activity.membranes)  # No squash or factor follows it.
    if not is_activity or len(short._groups()) > 1:
        return whole.ready()
    spikes, currents = (
        {
            name: capture.layers[name].spikes.one_snapshot.gather([total / whole.steps])[0]
            for name, total in sums.items()
        }
        for sums in (spikes, currents)
    )
    return CountedRun(**_fields_of(whole), short=short, outputs=outputs, spike_means=spikes, current_means=currents)
