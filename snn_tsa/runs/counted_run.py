"""A Run for the pass over spike counts that needs no tape of all steps: a short tape, and sums from one plain run."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from snn_tsa.capture.sandbox import Layout, Sandbox
from snn_tsa.capture.structure import Capture
from snn_tsa.engine.tensors import LayerTensors, array
from snn_tsa.runs.run import COUNTED_STEPS, DEEP, Rates, Run
from snn_tsa.runs.tape_run import HEAD, TapeRun
from snn_tsa.tape.responses import currents_of
from snn_tsa.values.readouts import COUNT, MEAN, Activity

SHORT_STEPS = 2


@dataclass(frozen=True, eq=False)
class CountedRun(TapeRun):
    """A TapeRun of a static input that is taped only if its `short` Run and its means cannot answer.

    Attributes:
        short: The Run of the first steps.
        outputs: The head's activity, [time, batch, n].
        spike_means, current_means: Each layer's, over all steps.
    """

    short: TapeRun
    outputs: np.ndarray
    spike_means: LayerTensors
    current_means: LayerTensors

    @property
    def activity(self) -> Activity:
        return Activity(None, self.outputs[: self.end], self.at)

    @property
    def fired(self) -> dict[str, bool]:
        return {name: bool(self.spike_means[name].any()) for name in self.short.fired}

    @property
    def capture(self) -> Capture:
        return self.short.capture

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


def is_worth_counting(sandbox: Sandbox, layout: Layout) -> bool:
    """Whether a deep convolutional model takes a static input one step at a time, and for many steps."""
    convolutions = sum(isinstance(module, nn.Conv1d | nn.Conv2d) for module in sandbox.modules.values())
    long = layout.stepwise and layout.time_axis is None and (layout.steps or 0) >= COUNTED_STEPS
    return long and convolutions >= DEEP and not (sandbox.options.scores or sandbox.options.silence)


@torch.no_grad()
def counted_if_possible(short: TapeRun) -> TapeRun | None:
    """What `counted` gives, if hooks can follow the layers of a `short` Run, and its head is summed over steps.

    The first steps must also give the mean currents of all. Later ones may otherwise have other layers or loops.
    """
    capture = short.capture
    hookable = all(
        name in short.sandbox.modules and currents_of(capture.flow, layer) and not layer.potentials.arrival
        for name, layer in capture.layers.items()
    )
    summed = short.output == HEAD and short.readout in (COUNT, MEAN)
    if not (hookable and summed) or short.sandbox.random or short.structure.interacts or short.recurrent:
        return None
    run = counted(short)
    parts = run.rates() if isinstance(run, CountedRun) else ()
    return run if all(rates.into(name, rates.means) for rates in parts for name in run.shapes) else None


def counted(short: TapeRun) -> TapeRun:
    """The Run of all steps, from the `short` one of the first few."""
    capture = short.capture
    decision = short.structure.decision
    layout = short.structure.layout
    given = short.sandbox.inputs(layout, short.samples)
    steps = len(given)
    whole = replace(short, given=given, length=steps, at=np.full_like(short.at, steps - 1), only=None)
    spikes: dict[nn.Module, Any] = defaultdict(int)
    currents = spikes.copy()

    def add_current(module: nn.Module, args: Any) -> None:  # The module may write to it.
        currents[module] += args[0]

    def add_spikes(module: nn.Module, args: Any, output: Any) -> None:
        spikes[module] += output[0] if isinstance(output, tuple | list) else output

    with short.sandbox.running(layout, short.samples) as ran:
        for name in capture.layers:
            ran.modules[name].register_forward_pre_hook(add_current)
            ran.modules[name].register_forward_hook(add_spikes)
        results = short.sandbox.call_model(ran.model, layout, given, short.samples, None)
    outputs = array(decision.series(results[decision.result or 0], len(short.at)).values.flatten(2))
    is_activity = np.array_equal(outputs[:SHORT_STEPS], short.activity.membranes)  # No squash or factor follows it.
    if not is_activity or len(list(short._groups())) > 1:
        return whole.ready()
    means = (
        {name: layer.spikes.gather([sums[ran.modules[name]] / steps])[0] for name, layer in capture.layers.items()}
        for sums in (spikes, currents)
    )
    return CountedRun(short, outputs, *means, **_fields_of(whole))
